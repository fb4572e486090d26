//! A change to one file, and its diff.

use std::path::Path;

use memchr::{memchr_iter, memrchr_iter};
use similar::udiff::UnifiedHunkHeader;
use similar::{DiffOp, DiffTag, TextDiff};
use tidecode_core::tool::{Change, FileDiff, Knowledge, SeenFiles, add_note, hash};

use super::{Target, Text, is_binary, narrowed};

/// A diff is stored and sent to every watcher, so that of a huge file is cut.
const PATCH_BYTES_MAX: usize = 1024 * 1024;

/// How many equal lines are compared on each side of a change: its context, and room for a hunk to move.
const MARGIN_LINES: usize = 64;

/// One file's bytes before and after. `None` means that there is no file.
pub struct FileChange {
    pub target: Target,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    /// Permission bits to set. Otherwise the file keeps its own, or a new one gets the usual.
    pub mode: Option<u32>,
}

impl FileChange {
    /// Only content counts, not times.
    pub fn knowledge(&self, seen: &SeenFiles) -> Knowledge {
        match self.before.as_deref() {
            None => Knowledge::Whole,
            Some(content) => match seen.knowledge(&self.target.path, content) {
                Knowledge::Nothing if content.is_empty() => Knowledge::Whole,
                knowledge => knowledge,
            },
        }
    }

    /// Whether the file is no longer as the model last saw it.
    pub fn is_stale(&self, seen: &SeenFiles) -> bool {
        self.knowledge(seen) == Knowledge::Outdated
    }

    /// The bytes for `content` in place of the whole file, in the file's encoding. Refuses to lose unread text.
    pub fn replacement(&self, content: Vec<u8>, seen: &SeenFiles) -> Result<Vec<u8>, String> {
        let Some(text) = self.before.as_deref().map(Text::new) else { return Ok(content) };
        let cause: String = match self.knowledge(seen) {
            Knowledge::Whole => return text.rewrite(&content).map_err(|cause| self.target.error(cause)),
            _ if is_binary(&text.plain) => "it exists, and is a binary file. To replace it, delete it first.".into(),
            Knowledge::Nothing | Knowledge::UnreadFrom(1) => {
                "it exists, and you have not read all of it. Read it first, or change only a part.".into()
            }
            Knowledge::UnreadFrom(line) => {
                format!("you have not read all of it, from line {line} on. Read the rest first, or change only a part.")
            }
            Knowledge::Outdated => "it has changed since you read it. Read it again.".into(),
        };
        Err(self.target.error(cause))
    }
}

/// The unified diff of one file, which its header calls `label`.
pub fn diff(path: &Path, label: &str, before: Option<&[u8]>, after: Option<&[u8]>) -> FileDiff {
    let name = label.trim_start_matches('/');
    let (change, from, to) = match (before, after) {
        (None, _) => (Change::Added, "/dev/null".to_owned(), format!("b/{name}")),
        (_, None) => (Change::Deleted, format!("a/{name}"), "/dev/null".to_owned()),
        _ => (Change::Modified, format!("a/{name}"), format!("b/{name}")),
    };
    let [old, new] = [before, after].map(|bytes| narrowed(bytes.unwrap_or_default()));
    let (skipped, sides) = differing_part(&old, &new);
    let [old, new] = sides.map(String::from_utf8_lossy);
    let lines = TextDiff::from_lines(&*old, &*new);
    let changed = || lines.ops().iter().filter(|op| op.tag() != DiffTag::Equal);
    let mut patch = changed().next().map(|_| format!("--- {from}\n+++ {to}\n")).unwrap_or_default();
    for hunk in lines.unified_diff().iter_hunks() {
        let in_file = |op: &DiffOp| {
            let old = op.old_range();
            let new = op.new_range();
            let old_index = skipped + old.start;
            let new_index = skipped + new.start;
            DiffOp::Replace { old_index, old_len: old.len(), new_index, new_len: new.len() }
        };
        let header = UnifiedHunkHeader::new(&hunk.ops().iter().map(in_file).collect::<Vec<_>>());
        patch += &hunk.to_string().replacen(&hunk.header().to_string(), &header.to_string(), 1);
    }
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

/// Two texts without most of the lines that both start and end with, and how many lines are gone from the start.
fn differing_part<'a>(old: &'a [u8], new: &'a [u8]) -> (usize, [&'a [u8]; 2]) {
    const BLOCK: usize = 64;
    fn equal<'b>(pairs: impl Iterator<Item = (&'b [u8], &'b [u8])>) -> usize {
        pairs.take_while(|(old, new)| old == new).map(|(block, _)| block.len()).sum()
    }
    let head = equal(old.chunks(BLOCK).zip(new.chunks(BLOCK)));
    let tail = equal(old[head..].rchunks(BLOCK).zip(new[head..].rchunks(BLOCK)));
    let start = memrchr_iter(b'\n', &old[..head]).nth(MARGIN_LINES).map_or(0, |at| at + 1);
    let dropped = memchr_iter(b'\n', &old[old.len() - tail..]).nth(MARGIN_LINES).map_or(0, |at| tail - at - 1);
    (memchr_iter(b'\n', &old[..start]).count(), [old, new].map(|text| &text[start..text.len() - dropped]))
}
