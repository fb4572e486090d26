//! Keeps the values that come from outside to what the journal can hold, and every client can read.

use std::path::PathBuf;

use serde_json::Value;

use super::{Event, PathChange, Subject};
use crate::billing::Rates;
use crate::json::{VALUE_DEPTH_MAX, too_deep_at};
use crate::tool::{Detail, FileDiff, Preview};

/// In US dollars. No bill comes near it, and no sum of such costs overflows.
pub const COST_MAX: f64 = 1e12;

/// serde_json takes an object that starts with this key for JSON inside a string.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// JSON has no infinity and no NaN.
pub fn bounded_cost(cost: f64) -> f64 {
    if cost.is_nan() { 0.0 } else { cost.clamp(-COST_MAX, COST_MAX) }
}

impl Event {
    /// Every new event passes through here before it is folded, shown or stored, so that all three agree.
    pub fn make_storable(&mut self) {
        match self {
            Self::TitleWritten { cost, .. }
            | Self::ReplyFinished { cost, .. }
            | Self::UsageAdded { cost, .. }
            | Self::CompactionFinished { cost, .. }
            | Self::TurnCompleted { cost, .. }
            | Self::TurnCancelled { cost, .. }
            | Self::TurnRefused { cost, .. }
            | Self::TurnFailed { cost, .. } => *cost = bounded_cost(*cost),
            Self::StepStarted { request: Some(request), .. } => {
                if let Some(Rates { input, output, cache_read, cache_write }) = &mut request.rates {
                    for rate in [input, output, cache_read, cache_write] {
                        *rate = bounded_cost(*rate);
                    }
                }
            }
            Self::SessionCreated { directory, .. } => make_utf8(directory),
            Self::PromptQueued { prompt, .. } => {
                prompt.options.max_cost = prompt.options.max_cost.map(bounded_cost);
                for directory in &mut prompt.options.extra_dirs {
                    make_utf8(directory);
                }
            }
            Self::ReasoningSigned { thought_signature } => prune(thought_signature, VALUE_DEPTH_MAX),
            Self::ToolCallArgsDelta { arguments, thought_signature, .. } => {
                // Arguments that are cut off never run, and `repair_arguments` tells the model why.
                if let Some(bracket) = too_deep_at(arguments.as_bytes(), VALUE_DEPTH_MAX) {
                    arguments.truncate(bracket + 1);
                }
                if let Some(thought_signature) = thought_signature {
                    prune(thought_signature, VALUE_DEPTH_MAX);
                }
                // It would read back as no signature.
                thought_signature.take_if(|thought_signature| thought_signature.is_null());
            }
            Self::ApprovalRequired { ask } | Self::PlanProposed { ask } | Self::UserQuestionsAsked { ask } => {
                if let Subject::Approval(approval) = &mut ask.subject {
                    make_preview_storable(&mut approval.preview);
                    for other in &mut approval.others {
                        make_preview_storable(&mut other.approval.preview);
                    }
                }
            }
            Self::ToolCallCompleted { outcome, .. } => {
                outcome.seen.retain(|(path, _)| path.to_str().is_some());
                outcome.unread.retain(|(path, _)| path.to_str().is_some());
                if let Some(Detail::Edit { files }) = &mut outcome.detail {
                    make_diffs_storable(files);
                }
            }
            Self::SessionMoved { relocation } => {
                for path in [&mut relocation.directory, &mut relocation.from, &mut relocation.to] {
                    make_utf8(path);
                }
            }
            Self::FilesChanged { changes, .. } => {
                for change in changes {
                    make_change_storable(change);
                }
            }
            Self::Reverted { left, .. } => {
                for path in left {
                    make_utf8(path);
                }
            }
            _ => {}
        }
    }
}

/// A call runs only if it still has the preview that was approved, so one whose preview changes here never does.
fn make_preview_storable(preview: &mut Preview) {
    match preview {
        Preview::Command { cwd: path, .. } | Preview::Path { path } => make_utf8(path),
        Preview::Edit { files } => make_diffs_storable(files),
        Preview::Arguments { arguments } => prune(arguments, VALUE_DEPTH_MAX),
    }
}

fn make_diffs_storable(files: &mut [FileDiff]) {
    for file in files {
        make_utf8(&mut file.path);
    }
}

fn make_change_storable(change: &mut PathChange) {
    if change.path.to_str().is_none() {
        change.path_bytes = Some(change.path.as_os_str().as_encoded_bytes().to_vec());
        make_utf8(&mut change.path);
    }
}

fn make_utf8(path: &mut PathBuf) {
    if path.to_str().is_none() {
        *path = path.to_string_lossy().into_owned().into();
    }
}

/// Puts `null` in place of whatever nests more than `levels` deep.
fn prune(value: &mut Value, levels: usize) {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => *value = Value::Null,
        Value::Array(items) => {
            for item in items {
                prune(item, levels - 1);
            }
        }
        Value::Object(fields) => {
            if fields.keys().next().is_some_and(|key| key == RESERVED_KEY) {
                fields.shift_remove(RESERVED_KEY);
            }
            for field in fields.values_mut() {
                prune(field, levels - 1);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) | Value::String(_) => {}
    }
}
