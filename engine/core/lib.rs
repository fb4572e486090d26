//! Events and their fold, the turn and ownership machines, and permission rules. No I/O, clock or thread.

pub mod agent;
pub mod billing;
mod error;
pub mod image;
pub mod json;
pub mod key;
pub mod lenient_json;
pub mod model;
pub mod path;
pub mod permission;
pub mod preamble;
pub mod provider_test;
pub mod reveal;
pub mod session;
pub mod tool;

pub use error::Error;

#[cfg(test)]
mod simulator;
