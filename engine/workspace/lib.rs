//! A project's files: as clients see them, and as sessions change, publish and take them in. Everything here blocks.

pub mod attachments;
mod checkout;
mod dir;
pub mod directory;
pub mod file;
mod find;
mod git;
pub mod git_reading;
mod ignore;
pub mod images;
mod listing;
pub mod outputs;
mod repository;
mod search_filter;
mod skipped;
mod snapshot;
mod sqlite;
mod status;
pub mod undo;
pub mod walk;
pub mod worktree;

pub use checkout::{ChangedPath, Checkout};
pub use dir::{Dir, as_text};
pub use find::{Found, FoundEntry};
pub use ignore::IgnoreScope;
pub use repository::{ChangeKind, GitDirs, Head};
pub use search_filter::SearchFilter;
pub use skipped::{Skip, Skipped, Tally};
pub use snapshot::{Baseline, Changes, LinePaths, PathContent, SnapshotLimits, Snapshots};
pub use status::Base;
