//! What a tool is to the model and to the journal: its name, its arguments and its outcome.

mod arguments;
mod dispatch;
mod foreign;
mod label;
mod outcome;
mod parameters;
mod saved;
mod seen;
pub mod server;
mod spec;
mod spelling;
mod written;

pub use arguments::{repair_arguments, unfenced};
pub use dispatch::{CALL_TOOL, Dispatch, is_mcp_name};
pub use foreign::{foreign_name, is_valid_name};
pub use label::{Label, ToolKind};
pub use outcome::{Change, Detail, FileDiff, Outcome, Preview, Progress, Status, Unrecorded, add_note};
pub use parameters::{Parameters, agreed, invalid, parse_arguments};
pub use saved::{OUTPUT_SCHEME, SavedOutput, Whole, folded_lines};
pub use seen::{ALL_LINES, Knowledge, Lines, SeenFiles, hash, hash_text};
pub use spec::{Class, Spec, Traits};
pub use spelling::{CallSpelling, find};
pub use written::is_written_call;
