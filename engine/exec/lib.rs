//! Running commands.

pub mod backend;
mod capture;
mod companion;
mod jobs;
mod limits;
pub mod network;
mod process;
mod run;
mod running;
mod screen;

pub use capture::{Capture, Captured};
pub use companion::Companion;
pub use jobs::{JobPoll, Jobs};
pub use limits::OutputLimits;
pub use run::{Asker, CallControl, CommandTerms, Placement};
pub use running::{CommandEnd, CommandOutput, Running};
