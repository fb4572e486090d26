//! Turns planned file changes into a call that shows their diff and, once permitted, makes them.

use std::path::PathBuf;
use std::sync::Arc;

use tidecode_core::permission::Intent;
use tidecode_core::tool::{ALL_LINES, Change, Detail, Knowledge, Outcome, Preview, add_note, hash};
use tidecode_workspace::file::{FileChange, Target, commit, commit_through, diff};

use crate::likely_path::{PathSearch, Wanted};
use crate::numbering::copied_number;
use crate::{Context, Environment, Job, Prepared};

#[derive(Default)]
pub struct ChangePlan {
    pub changes: Vec<FileChange>,
    /// Remarks for the model.
    pub notes: Vec<String>,
    /// New files that have the content of another, which the model need not have read.
    pub moved: Vec<PathBuf>,
}

/// Why no change can be made.
pub struct PlanError {
    reason: String,
    /// The file to change, if the reason is that there is none.
    missing: Option<PathBuf>,
}

impl PlanError {
    pub fn missing(target: &Target) -> Self {
        Self { reason: target.error("there is no such file."), missing: Some(target.path.clone()) }
    }

    /// For a call of several changes, of which the model might think that some were made.
    pub fn with_nothing_changed(mut self) -> Self {
        // A reason may end with lines of the file.
        let space = if self.reason.ends_with('\n') { "" } else { " " };
        self.reason.extend([space, "Nothing was changed."]);
        self
    }
}

impl From<String> for PlanError {
    fn from(reason: String) -> Self {
        Self { reason, missing: None }
    }
}

/// The call of `tool` that carries out `plan` on `targets`.
pub fn propose(
    tool: &str,
    targets: &[Target],
    plan: Result<ChangePlan, PlanError>,
    environment: &Arc<Environment>,
    context: &Context,
) -> Prepared {
    let title = targets.iter().map(|target| target.label.as_str()).collect::<Vec<_>>().join(", ");
    let ChangePlan { changes, mut notes, moved } = match plan {
        Ok(plan) => plan,
        // Why a plan failed tells something of the files, so seeing it takes permission to read them.
        Err(PlanError { mut reason, missing }) => {
            let needs = targets.iter().flat_map(Target::needs_to_fail).collect();
            let preview = Preview::Path { path: targets.first().map(|first| first.path.clone()).unwrap_or_default() };
            let paths = PathSearch::new(environment, &context.directory, Wanted::File);
            let job = Job::blocking(move |run| {
                reason.extend(missing.map(|path| paths.suggestion(&path, &run)));
                Outcome { title, ..Outcome::failed(reason) }
            });
            return Prepared { intent: Intent { tool: tool.into(), needs, preview }, job };
        }
    };
    notes.extend(targets.iter().filter_map(|target| target.note.clone()));
    let mut files = Vec::new();
    let mut summary = Vec::new();
    let mut seen = Vec::new();
    let mut unread = Vec::new();
    for change @ FileChange { target, before, after, .. } in &changes {
        let file = diff(&target.path, &target.label, before.as_deref(), after.as_deref());
        let verb = match file.change {
            Change::Added => "Created",
            Change::Modified => "Changed",
            Change::Deleted => "Deleted",
        };
        summary.push(format!("{verb} {} (+{} -{})", target.label, file.additions, file.deletions));
        if let Some(number) = copied_number(&file.patch) {
            let cause = format!("a new line starts with {number}→; remove such numbers if they came from read");
            notes.push(target.error(cause));
        }
        files.push(file);
        // A stale file keeps its old hash, so that the model cannot overwrite what it has not seen.
        let knowledge = change.knowledge(&context.seen);
        if knowledge == Knowledge::Outdated {
            notes.push(format!("{} has other changes since you read it; they were kept", target.label));
        } else if let Some(after) = after {
            seen.push((target.path.clone(), hash(after)));
            if knowledge != Knowledge::Whole || moved.contains(&target.path) {
                unread.push((target.path.clone(), vec![ALL_LINES]));
            }
        }
    }
    let mut output = summary.join("\n");
    for note in notes {
        add_note(&mut output, note);
    }
    let needs = changes.iter().flat_map(|change| change.target.needs_to_edit()).collect();
    let intent = Intent { tool: tool.into(), needs, preview: Preview::Edit { files: files.clone() } };
    let editor = context.editor.clone();
    let commit = move || match editor {
        Some(editor) => commit_through(&editor, changes),
        None => commit(&changes),
    };
    let job = Job::blocking(move |_| match commit() {
        Ok(()) => Outcome { title, detail: Some(Detail::Edit { files }), seen, unread, ..Outcome::completed(output) },
        Err(reason) => Outcome { title, ..Outcome::failed(reason) },
    });
    Prepared { intent, job }
}
