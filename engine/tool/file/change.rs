//! From planned changes of files to a call that shows its diff and, once allowed, makes them.

use std::path::Path;

use similar::{DiffTag, TextDiff};

use super::editor::commit_through;
use super::{Target, commit, hash, narrowed};
use crate::permission::Intent;
use crate::tool::{Change, Context, Detail, FileDiff, Job, Outcome, Prepared, Preview, add_note};

/// A diff is stored and sent to every watcher, so that of a huge file is cut.
const PATCH_BYTES_MAX: usize = 1024 * 1024;

/// One file's bytes before and after. `None` means that there is no file.
pub struct FileChange {
    pub target: Target,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    /// Permission bits to set. Otherwise the file keeps its own, or a new one gets the usual.
    pub mode: Option<u32>,
}

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<FileChange>,
    /// Remarks for the model.
    pub notes: Vec<String>,
}

impl FileChange {
    /// Whether the file is no longer as the model last saw it. Only content counts, not times.
    pub fn is_stale(&self, context: &Context) -> bool {
        context.seen.get(&self.target.path).zip(self.before.as_deref()).is_some_and(|(seen, now)| *seen != hash(now))
    }
}

/// The call of `tool` that carries out `plan` on `targets`.
pub fn propose(tool: &str, targets: &[Target], plan: Result<Plan, String>, context: &Context) -> Prepared {
    let title = targets.iter().map(|target| target.label.as_str()).collect::<Vec<_>>().join(", ");
    let Plan { changes, mut notes } = match plan {
        Ok(plan) => plan,
        // Why a plan failed tells something of the files, so hearing it takes leave to read them.
        Err(reason) => {
            let needs = targets.iter().flat_map(Target::needs_to_read).collect();
            let preview = Preview::Path { path: targets.first().map(|first| first.path.clone()).unwrap_or_default() };
            let job = Job::blocking(move |_| Outcome { title, ..Outcome::failed(reason) });
            return Prepared { intent: Intent { tool: tool.into(), needs, preview }, job };
        }
    };
    let (mut files, mut summary, mut seen) = (Vec::new(), Vec::new(), Vec::new());
    for change @ FileChange { target, before, after, .. } in &changes {
        let file = diff(&target.path, &target.label, before.as_deref(), after.as_deref());
        let verb = match file.change {
            Change::Added => "Created",
            Change::Modified => "Changed",
            Change::Deleted => "Deleted",
        };
        summary.push(format!("{verb} {} (+{} -{})", target.label, file.additions, file.deletions));
        files.push(file);
        // A stale file keeps its old hash, so that the model cannot overwrite what it has not seen.
        if change.is_stale(context) {
            notes.push(format!("{} has other changes since you read it; they were kept", target.label));
        } else if let Some(after) = after {
            seen.push((target.path.clone(), hash(after)));
        }
    }
    let mut output = summary.join("\n");
    notes.iter().for_each(|note| add_note(&mut output, note));
    let needs = changes.iter().flat_map(|change| change.target.needs_to_edit()).collect();
    let intent = Intent { tool: tool.into(), needs, preview: Preview::Edit { files: files.clone() } };
    let editor = context.editor.clone();
    let commit = move || match editor {
        Some(editor) => commit_through(&editor, changes),
        None => commit(&changes),
    };
    let job = Job::blocking(move |_| match commit() {
        Ok(()) => Outcome { title, detail: Some(Detail::Edit { files }), seen, ..Outcome::completed(output) },
        Err(reason) => Outcome { title, ..Outcome::failed(reason) },
    });
    Prepared { intent, job }
}

/// The unified diff of one file, which its header calls `label`.
pub fn diff(path: &Path, label: &str, before: Option<&[u8]>, after: Option<&[u8]>) -> FileDiff {
    let name = label.trim_start_matches('/');
    let (change, from, to) = match (before, after) {
        (None, _) => (Change::Added, "/dev/null".to_owned(), format!("b/{name}")),
        (_, None) => (Change::Deleted, format!("a/{name}"), "/dev/null".to_owned()),
        _ => (Change::Modified, format!("a/{name}"), format!("b/{name}")),
    };
    let sides = [before, after].map(|bytes| narrowed(bytes.unwrap_or_default()));
    let [old, new] = sides.each_ref().map(|bytes| String::from_utf8_lossy(bytes));
    let lines = TextDiff::from_lines(&*old, &*new);
    let changed = || lines.ops().iter().filter(|op| op.tag() != DiffTag::Equal);
    let mut patch = lines.unified_diff().header(&from, &to).to_string();
    if patch.len() > PATCH_BYTES_MAX {
        // The hash keeps two long diffs apart when they differ only in what is cut.
        let note = format!("cut: the diff has {} bytes, hash {}", patch.len(), hash(patch.as_bytes()));
        patch.truncate(patch.floor_char_boundary(PATCH_BYTES_MAX));
        patch.shrink_to_fit();
        add_note(&mut patch, note);
    }
    FileDiff {
        path: path.to_owned(),
        change,
        patch,
        additions: changed().map(|op| op.new_range().len()).sum(),
        deletions: changed().map(|op| op.old_range().len()).sum(),
    }
}
