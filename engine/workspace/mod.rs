//! A project's files: as clients see them, and as sessions change, publish and take them in. Everything here blocks.

pub mod attachments;
mod fence;
mod find;
mod folder;
mod git;
pub mod outputs;
mod snapshot;
pub mod undo;
pub mod worktree;

pub use fence::{Fence, Workspaces, within};
pub use find::{Entry, Found};
pub use folder::{Folder, as_text};
pub use git::{Base, GitFolders};
pub(crate) use snapshot::Stamp;
pub use snapshot::{Baseline, Changes, Snapshots};
