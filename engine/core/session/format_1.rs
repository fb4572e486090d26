//! What storage format 1 records only in words, or not at all. These texts are frozen, so rewording a note changes no fold.

use super::{Content, Event, Millis, Record};
use crate::tool::{Label, Outcome, ToolKind, Unrecorded};

/// A call whose event has no label has its tool's from here.
static LABELS: [(&str, Label); 18] = [
    ("read", Label::new(ToolKind::Read, "Read", ["Read", "Read"], "file_path")),
    ("list", Label::new(ToolKind::Read, "List", ["List", "List"], "file_path")),
    ("write", Label::new(ToolKind::Edit, "Write", ["Write", "Wrote"], "file_path")),
    ("edit", Label::new(ToolKind::Edit, "Edit", ["Edit", "Edited"], "file_path")),
    ("apply_patch", Label::new(ToolKind::Edit, "Apply a patch", ["Patch", "Patched"], "")),
    ("bash", Label::new(ToolKind::Execute, "", ["Run", "Ran"], "command")),
    ("shell", Label::new(ToolKind::Execute, "", ["Run", "Ran"], "command")),
    (
        "job",
        Label::new(
            ToolKind::Execute,
            "Check a background command",
            ["Check a background command", "Checked a background command"],
            "",
        ),
    ),
    ("grep", Label::new(ToolKind::Search, "Search for", ["Search", "Searched"], "pattern")),
    ("glob", Label::new(ToolKind::Search, "Find", ["List", "Listed"], "pattern")),
    ("webfetch", Label::new(ToolKind::Fetch, "Fetch", ["Fetch", "Fetched"], "url")),
    (
        "websearch",
        Label::new(ToolKind::WebSearch, "Search the web for", ["Search the web for", "Searched the web for"], "query"),
    ),
    ("task", Label::new(ToolKind::Delegate, "Subagent:", ["Delegate", "Delegated"], "description")),
    ("skill", Label::new(ToolKind::Skill, "Load the skill", ["Load the skill", "Loaded the skill"], "name")),
    ("todowrite", Label::new(ToolKind::Think, "Update the to-do list", ["Update the tasks", "Updated the tasks"], "")),
    ("question", Label::new(ToolKind::Question, "Ask you", ["Question", "Question"], "")),
    ("plan_enter", Label::new(ToolKind::SwitchMode, "Enter plan mode", ["Start planning", "Started planning"], "")),
    ("plan_exit", Label::new(ToolKind::SwitchMode, "Plan:", ["Propose a plan", "Proposed a plan"], "title")),
];

pub fn label(tool: &str) -> Option<&'static Label> {
    LABELS.iter().find(|(name, _)| name.eq_ignore_ascii_case(tool)).map(|(_, label)| label)
}

pub fn has_plan_note(notes: &[Content]) -> bool {
    notes.iter().any(|note| matches!(note, Content::Note { text } if text.starts_with("Plan mode is on: read")))
}

pub fn unrecorded(outcome: &Outcome) -> Option<Unrecorded> {
    let mut last_notes = outcome.output.lines().rev().take_while(|line| line.starts_with('['));
    let names_a_job =
        |note: &str| note.starts_with("[started as job ") || note.starts_with("[what it left running is job ");
    if outcome.output.starts_with("Interrupted: this call was cut short") {
        return Some(Unrecorded::CutShort);
    }
    last_notes.any(names_a_job).then_some(Unrecorded::Job)
}

/// A fork's copy ended with an update that has the very time of its creation. Any other session has made no request
/// by then.
pub fn ends_copy(record: &Record, created: Millis) -> bool {
    record.time == created && matches!(record.event, Event::SessionUpdated { .. })
}
