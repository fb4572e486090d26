//! The tools that a model can call.

pub mod ask;
mod bash;
mod document;
mod edit;
mod likely_path;
mod locate;
mod matching;
mod numbering;
mod patch;
mod propose;
mod read;
mod search;
mod toolbox;
mod types;
pub mod web;
mod write;

pub use bash::COMMAND_TIMEOUT_DEFAULT_MS;
pub use toolbox::{Environment, Toolbox};
pub use types::*;
