//! What a call shows before it runs, while it runs, and at its end.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Lines, SavedOutput, Whole};
use crate::session::{BlobId, Content, ProcessId};

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// The job started this process group, which must be ended if this process dies.
    Spawned(ProcessId),
    /// The latest few lines of a command's output. Sent a few times a second at most.
    Tail(String),
}

/// What an approval shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Preview {
    Command {
        command: String,
        cwd: PathBuf,
    },
    Edit {
        files: Vec<FileDiff>,
    },
    Path {
        path: PathBuf,
    },
    /// Any other call, by its arguments.
    Arguments {
        arguments: Value,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileDiff {
    pub path: PathBuf,
    pub change: Change,
    /// A unified diff.
    pub patch: String,
    pub additions: usize,
    pub deletions: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

/// How a call ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    /// What the model reads.
    pub output: String,
    /// A short label, such as the path or the command.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Detail>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Content>,
    /// The files that the call showed or changed, each with its hash.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<(PathBuf, String)>,
    /// The lines of those files that it did not show.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unread: Vec<(PathBuf, Vec<Lines>)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unrecorded: Option<Unrecorded>,
    /// The output ends with the instructions of a directory, whose key is the last in `seen`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_instructions: bool,
    /// Where all of the output is, if `output` is an excerpt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<SavedOutput>,
    /// The same, until it is saved.
    #[serde(skip)]
    pub whole: Option<Whole>,
}

/// Why a call may have changed files without a record for undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unrecorded {
    /// It left a command running.
    Job,
    CutShort,
}

impl Outcome {
    pub fn not_run() -> Self {
        Self::stopped(Detail::Interrupted, "Interrupted: this call did not run.")
    }

    pub fn cut_short() -> Self {
        let note =
            "Interrupted: this call was cut short and may have had part of its effect. Check before repeating it.";
        Self { unrecorded: Some(Unrecorded::CutShort), ..Self::stopped(Detail::Interrupted, note) }
    }

    /// The blob with all of the output, if `output` has only a part of it.
    pub fn blob(&self) -> Option<&BlobId> {
        match &self.detail {
            Some(Detail::Command { blob, .. }) => blob.as_ref(),
            _ => self.saved.as_ref().map(|saved| &saved.blob),
        }
    }

    pub fn completed(output: impl Into<String>) -> Self {
        Self { output: output.into(), ..Self::default() }
    }

    pub fn failed(output: impl Into<String>) -> Self {
        Self { status: Status::Failed, ..Self::completed(output) }
    }

    /// The failure of a call that did not run, or not to its end.
    pub fn stopped(detail: Detail, output: impl Into<String>) -> Self {
        Self { detail: Some(detail), ..Self::failed(output) }
    }
}

/// Ends a tool's output with a remark of the tool's own, in brackets on its own line.
pub fn add_note(output: &mut String, note: impl std::fmt::Display) {
    if !output.is_empty() && !output.ends_with('\n') {
        output.push('\n');
    }
    output.push_str(&format!("[{note}]"));
}

/// A command that ran to its end is `Completed`, whatever its exit code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Completed,
    Failed,
}

/// What a screen or a driver wants to know beyond the output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    /// `stdout` and `stderr` are byte ranges of the outcome's output. `stdout` has both streams, and `stderr` is empty
    /// at its end, except in what version 0.1 stored.
    Command {
        exit_code: Option<i32>,
        timed_out: bool,
        truncated: bool,
        /// How many lines it printed, cut ones included.
        #[serde(default)]
        lines: usize,
        stdout: std::ops::Range<usize>,
        stderr: std::ops::Range<usize>,
        /// What it printed, if that was cut for the model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        blob: Option<BlobId>,
    },
    Edit {
        files: Vec<FileDiff>,
    },
    /// A rule or the mode refused the call.
    Denied,
    /// Its ask was answered with no.
    Rejected,
    /// A cancel or a crash cut it short.
    Interrupted,
}

impl Detail {
    /// The note that tells the model how the call ended, where its output alone would not.
    pub fn ending_note(&self) -> Option<String> {
        match self {
            Self::Command { exit_code: Some(0), lines: 0, .. } => Some("no output".into()),
            Self::Command { exit_code: Some(code), .. } if *code != 0 => Some(format!("exit code {code}")),
            Self::Interrupted => Some("interrupted".into()),
            _ => None,
        }
    }
}
