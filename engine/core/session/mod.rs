//! A session: its events, the state that they fold into, and the machine that runs its turns.

mod abridged;
mod ask;
mod cache_misses;
mod command;
mod context_report;
mod event;
mod failure;
mod fanout;
mod files;
mod fold;
mod fork;
pub(crate) mod format_1;
mod history;
mod id;
pub mod machine;
mod notes;
pub mod ownership;
mod prompt;
mod reference;
mod relocation;
mod size;
mod spending;
mod state;
mod storable;
mod summary;
mod transcript;
mod undo;
mod view;

pub use abridged::{InBlob, Unloaded, Wholes};
pub use ask::*;
pub use cache_misses::{CacheMiss, CacheMisses, MissCause};
pub use command::*;
pub use context_report::{ContextParts, ContextReport, ResultSize};
pub use event::*;
pub use failure::*;
pub use fanout::{AnyProjection, Batch, Frame, Projection, ProjectionKind, Records, Watcher};
pub use files::*;
pub use fork::fork;
pub use id::*;
pub use prompt::*;
pub use reference::Reference;
pub use relocation::Relocation;
pub use size::SizeLimits;
use size::content_bytes;
pub use spending::{PERIOD_MS, Purpose, Spending, SpendingKey, Tally};
pub use state::*;
pub use storable::{COST_MAX, bounded_cost};
pub use summary::*;
pub use transcript::*;

/// The agent that only plans, and the one that takes over when its plan is accepted.
pub const PLAN_AGENT: &str = "plan";
pub const BUILD_AGENT: &str = "build";
