//! Processes, terminals, signals and file modes: the only code that knows the operating system.

pub mod advice;
mod clock;
pub mod env;
mod error;
pub mod fs;
pub mod host;
mod id;
pub mod jail;
pub mod memory;
pub mod pipe;
pub mod process;
pub mod quota;
pub mod sandbox;
pub mod signal;
pub mod sync;
pub mod terminal;
pub mod threads;

pub use clock::{now, today};
pub use error::SetupError;
pub use id::Generate;
