//! Running commands.

pub mod backend;
mod capture;
mod companion;
mod jobs;
mod run;
mod running;

pub use capture::{Capture, OutputLimits};
pub use companion::Companion;
pub use jobs::{JobPoll, Jobs};
pub use run::{Asker, CallControl};
pub use running::{CommandEnd, CommandOutput, Running};
