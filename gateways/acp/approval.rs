//! How a call that waits for approval looks in an editor.
//!
//! Some editors show only the first content block if that is a diff, and otherwise only the title. So whichever of the
//! two they show must cover the whole call.

use std::path::Path;

use agent_client_protocol::v1::schema::{ToolCall, ToolCallLocation};
use serde_json::{Value, json};
use tidecode_core::path::label;
use tidecode_core::permission::Approval;
use tidecode_core::reveal;
use tidecode_core::tool::{Change, FileDiff, Preview};

use crate::calls::{outline, verbatim};
use crate::diff;

/// A title has this much of a call's arguments. Its content has them all.
const ARGUMENT_BYTES_MAX: usize = 2000;

/// From the approval alone, since that is what the user says yes to.
pub fn describe(id: &str, approval: &Approval, directory: &Path) -> ToolCall {
    let mut call = describe_one(id, approval, directory);
    if let Some(note) = approval.note.as_deref().map(reveal::line) {
        call.title = format!("{}\n\n{note}", call.title);
        call.content.push(verbatim(&note));
    }
    for other in approval.others.iter().map(|other| describe(id, &other.approval, directory)) {
        call.content.push(verbatim(&format!("Later in the same reply: {}", other.title)));
        call.content.extend(other.content);
    }
    call
}

fn describe_one(id: &str, approval: &Approval, directory: &Path) -> ToolCall {
    let outlined = |arguments| outline(id, &approval.tool, None, arguments, directory);
    let mut call = match &approval.preview {
        Preview::Command { command, cwd } => {
            with_command(outlined(json!({ "command": command })), command, cwd, directory)
        }
        Preview::Edit { files } => with_edits(outlined(json!({})), files, directory),
        Preview::Path { path } => {
            let mut call = outlined(json!({ "path": path.to_string_lossy() }));
            let name = label(path, directory);
            if !call.title.ends_with(&name) {
                call.title = format!("{} {name}", call.title);
            }
            call.title = reveal::line(&call.title);
            call.locations(vec![ToolCallLocation::new(path)])
        }
        Preview::Arguments { arguments } => with_arguments(outlined(arguments.clone()), &approval.tool, arguments),
    };
    call.title = reveal::text(&call.title).into_owned();
    call
}

fn with_command(mut call: ToolCall, command: &str, cwd: &Path, directory: &Path) -> ToolCall {
    // Editors may cut a title, or read it as Markdown.
    call.content = vec![verbatim(&reveal::text(command))];
    call.title = command.to_owned();
    if cwd != directory {
        let place = format!("In {}:", reveal::line(&label(cwd, directory)));
        call.title = format!("{place} {command}");
        call.content.push(verbatim(place.trim_end_matches(':')));
    }
    call
}

fn with_edits(mut call: ToolCall, files: &[FileDiff], directory: &Path) -> ToolCall {
    let revealed: Vec<_> =
        files.iter().map(|file| FileDiff { patch: reveal::patch(&file.patch), ..file.clone() }).collect();
    call.update(diff::show(&revealed));
    call.raw_input = None;
    let name = |file: &FileDiff| reveal::line(&label(&file.path, directory));
    match files {
        [file] if file.change != Change::Deleted && diff::cut_note(&file.patch).is_none() => {
            call.title = format!("{} {}", call.title, name(file));
        }
        // One diff does not tell it all. With text before it, no editor shows that diff alone.
        _ => {
            let list: Vec<_> = files.iter().map(|file| format!("{} ({})", name(file), extent(file))).collect();
            call.title = format!("{} {}", call.title, list.join(", "));
            call.content.insert(0, verbatim(&list.join("\n")));
        }
    }
    call
}

fn extent(file: &FileDiff) -> String {
    let counts = match file.change {
        Change::Added => format!("new, +{}", file.additions),
        Change::Modified => format!("+{} -{}", file.additions, file.deletions),
        Change::Deleted => format!("deleted, -{}", file.deletions),
    };
    if diff::cut_note(&file.patch).is_some() { format!("{counts}, too long to show whole") } else { counts }
}

fn with_arguments(mut call: ToolCall, tool: &str, arguments: &Value) -> ToolCall {
    call.content = vec![verbatim(&reveal::text(&format!("{arguments:#}")))];
    // A built-in tool's title has its main argument already.
    if call.title == tool {
        let text = arguments.to_string();
        let (shown, rest) = text.split_at(text.floor_char_boundary(ARGUMENT_BYTES_MAX));
        let more = if rest.is_empty() { String::new() } else { format!("… and {} more bytes", rest.len()) };
        call.title = format!("{tool} {shown}{more}");
    }
    call
}
