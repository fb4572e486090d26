//! The tools that a model can call.

mod arguments;
pub mod ask;
mod bash;
mod edit;
pub mod file;
mod patch;
mod read;
mod search;
mod toolbox;
mod types;
pub mod web;
mod write;

pub(crate) use arguments::quotable;
pub use arguments::{parse_arguments, repair_arguments, unfenced};
pub use bash::{COMMAND_TIMEOUT_DEFAULT_MS, left_a_job};
pub use read::{IMAGE_BYTES_MAX, image_type};
pub use toolbox::{Environment, Toolbox};
pub use types::*;
