//! An approval in the panel: what it shows, and a row for each lifetime of a yes.

use std::path::Path;

use tidecode_core::path::label;
use tidecode_core::permission::{Approval, ApprovalChoice, Lifetime, Permission};
use tidecode_core::reveal;
use tidecode_core::session::Scope;
use tidecode_core::tool::{Change, FileDiff, Preview};

use crate::text::{BAD, BOLD, FAINT, Line, WARN, diff, markdown, paragraphs};

/// The choices of one row, of which one is on show.
pub struct Row {
    pub label: &'static str,
    pub choices: Vec<ApprovalChoice>,
}

pub fn title(approval: &Approval) -> String {
    match &approval.preview {
        _ if approval.permission == Permission::Network => "Allow this host?".into(),
        Preview::Command { .. } if approval.is_unconfined => "Run this command outside the sandbox?".into(),
        Preview::Command { .. } => "Run this command?".into(),
        Preview::Edit { .. } => "Make this edit?".into(),
        Preview::Path { .. } | Preview::Arguments { .. } => format!("Allow {}?", approval.tool),
    }
}

/// Those between "Allow" and "Reject".
pub fn rows(approval: &Approval, directory: &Path) -> Vec<Row> {
    let mut rows =
        ["Allow All", "Always Allow", "Allow for Now", "Stop Asking"].map(|label| Row { label, choices: Vec::new() });
    for choice in approval.choices(directory) {
        let at = match choice.lifetime {
            _ if choice.scope == Scope::Auto => 3,
            Lifetime::Reply => 0,
            Lifetime::Project | Lifetime::AllProjects => 1,
            Lifetime::Session => 2,
        };
        rows[at].choices.push(choice);
    }
    rows.into_iter().filter(|row| !row.choices.is_empty()).collect()
}

pub fn describe(approval: &Approval, directory: &Path, columns: usize) -> Vec<Line> {
    let mut lines =
        approval.note.iter().flat_map(|note| paragraphs(&reveal::line(note), WARN, columns)).collect::<Vec<_>>();
    lines.extend(preview(&approval.preview, directory, columns));
    for other in &approval.others {
        lines.extend(paragraphs("Later in the same reply:", FAINT, columns));
        lines.extend(describe(&other.approval, directory, columns));
    }
    lines
}

fn preview(preview: &Preview, directory: &Path, columns: usize) -> Vec<Line> {
    match preview {
        Preview::Command { command, cwd } => {
            let place = format!("in {}", reveal::line(&cwd.to_string_lossy()));
            let mut lines = if cwd == directory { Vec::new() } else { paragraphs(&place, FAINT, columns) };
            // Not highlighted: a highlighter that misreads a quote would dim live code as a comment.
            lines.extend(markdown::code_block("", &reveal::text(command), columns));
            lines
        }
        Preview::Edit { files } => files.iter().flat_map(|file| file_preview(file, directory, columns)).collect(),
        Preview::Path { path } => paragraphs(&reveal::line(&path.to_string_lossy()), BOLD, columns),
        Preview::Arguments { arguments } => {
            markdown::code_block("json", &reveal::text(&format!("{arguments:#}")), columns)
        }
    }
}

fn file_preview(file: &FileDiff, directory: &Path, columns: usize) -> Vec<Line> {
    let mut heading = diff::heading(&reveal::line(&label(&file.path, directory)), file.additions, file.deletions);
    if file.change == Change::Deleted {
        heading.push("  deleted", BAD);
    }
    let mut lines = heading.chop(columns);
    lines.extend(diff::render(&reveal::patch(&file.patch), columns));
    lines
}
