//! A session: its events, the state that they fold into, and the machine that runs its turns.

mod abridged;
mod ask;
mod command;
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
mod masking;
mod notes;
pub mod ownership;
mod preamble_recipe;
mod prompt;
mod reference;
mod relocation;
mod size;
mod state;
mod storable;
mod summary;
mod transcript;
mod undo;
mod view;
mod view_changes;

pub use abridged::{InBlob, Unloaded, Wholes};
pub use ask::*;
pub use command::*;
pub use event::*;
pub use failure::*;
pub use fanout::{AnyProjection, Batch, Frame, Projection, ProjectionKind, Records, Watcher};
pub use files::*;
pub use fork::fork;
pub use id::*;
pub use preamble_recipe::{DeclaredTool, PreambleRecipe, RecipeChange};
pub use prompt::*;
pub use reference::Reference;
pub use relocation::Relocation;
pub use size::SizeLimits;
use size::content_bytes;
pub use state::*;
pub use storable::{COST_MAX, bounded_cost};
pub use summary::*;
pub use transcript::*;

/// The agent that only plans, and the one that takes over when its plan is accepted.
pub const PLAN_AGENT: &str = "plan";
pub const BUILD_AGENT: &str = "build";
