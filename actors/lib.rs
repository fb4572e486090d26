//! The actors that run sessions, and the handle that gateways hold.

mod admin;
mod broker;
mod companions;
mod editors;
mod engine;
mod exec;
mod executor;
mod extension;
mod factory;
mod hub;
mod intake;
mod journal;
mod judge;
mod load;
pub mod mcp;
mod node;
mod progress;
mod projects;
pub mod provider;
mod registry;
mod roster;
mod session;
mod sessions;
mod settings;
mod setup;
mod storage;
mod title;
mod trees;
mod user;
mod vital;
mod watch;
mod web;
mod workspace;

pub use admin::{Admin, Pruned};
pub use engine::{Builder, Engine, ProcessRole};
pub use exec::E2B_KEY;
pub use extension::Plugin;
pub use factory::NewSession;
pub use load::{Latency, Stats};
pub use provider::Providers;
pub use roster::Roster;
pub use tidecode_core::Error;
pub use user::{User, UserRole};
pub use watch::{Broadcast, Deltas, Projected, Watch};
pub use web::search_key_name;
pub use workspace::Reverted;

/// Runs `work` on the blocking pool.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::lost)
}
