//! The scripted model server, and the load generator that measures an agent against it.
//!
//! A [`workload`] scripts the [`model`], drives an [`agent`] and checks what comes back. Nothing here knows the engine:
//! the same code measures other agents. Those in [`hosted`] need tidecode's own routes and profiles.

pub mod agent;
pub mod bill;
pub mod endure;
pub mod hosted;
pub mod model;
mod postgres;
mod report;
mod scratch;
mod server;
pub mod workload;

pub use postgres::Postgres;
pub use report::{Better, Figure, Report, percentile};
pub use scratch::Scratch;
pub use server::{ServerProcess, TestServer};
pub use tidecode_sys::process::usage::ProcessTree;
