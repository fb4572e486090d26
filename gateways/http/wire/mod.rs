//! Sessions, messages and events in opencode's shapes. Each is a view of the engine's state.

pub mod ask;
pub mod dialect;
pub mod diff;
pub mod event;
mod id;
pub mod message;
pub mod part;
pub mod prompt;
pub mod session;
