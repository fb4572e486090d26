//! The bytes of the files that git cannot give back, in a nameless file that goes with this process.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tidecode_sys::fs;
use xxhash_rust::xxh3::xxh3_128;

use super::changes::read_content;
use super::tree::{File, GitStatus, SavedContent, SnapshotTree, TreeNode};

/// What one scan may copy of ignored files.
const IGNORED_BYTES_MAX: u64 = 8 << 20;
/// What one scan may copy of files that a clone inside the project has in its objects.
const NESTED_BYTES_MAX: u64 = 128 << 20;
/// Many tiny files weigh something too.
const BYTES_PER_FILE: u64 = 4096;

pub struct Copies {
    /// The data directory. No scan enters it.
    pub directory: PathBuf,
    bytes_max: u64,
    file: OnceLock<std::fs::File>,
    end: AtomicU64,
}

impl Copies {
    pub fn new(directory: PathBuf, bytes_max: u64) -> Self {
        Self { directory, bytes_max, file: OnceLock::new(), end: AtomicU64::new(0) }
    }

    pub fn size(&self) -> u64 {
        self.end.load(Relaxed)
    }

    /// What a scan may add when the limit has been reached, so that later changes are still covered.
    pub fn reserve(&self) -> u64 {
        self.bytes_max / 4
    }

    /// Copies the files of a new snapshot that want it, as far as there is room.
    pub fn fill(&self, top: &Path, tree: &mut Arc<SnapshotTree>) {
        let mut files = Vec::new();
        gather(top, tree, &mut files);
        let bulks = bulks(top, files.iter().map(|(path, file)| (path.as_path(), file.stamp.size)));
        let mut files: Vec<_> = bulks.into_iter().zip(files).collect();
        files.sort_by_key(|(bulk, (_, file))| (*bulk, file.stamp.size));

        let mut room = self.bytes_max.saturating_sub(self.size()).max(self.reserve());
        let mut ignored_room = IGNORED_BYTES_MAX;
        let mut nested_room = NESTED_BYTES_MAX;
        for (_, (path, file)) in files {
            let (room, otherwise) = match (file.content, file.status) {
                (stored @ SavedContent::Git(_), _) => (&mut nested_room, stored),
                (_, GitStatus::Ignored) => (&mut ignored_room, SavedContent::Lost),
                _ => (&mut room, SavedContent::Lost),
            };
            file.wants_copy = false;
            let copy = self.copy(&path, file, room);
            // A copy that failed, as on a full disk, is tried again.
            file.settled &= copy.is_ok();
            file.has_no_room = matches!(copy, Ok(None));
            file.content = copy.ok().flatten().unwrap_or(otherwise);
        }
    }

    /// `None` if there is no room. An earlier copy with the same bytes needs none.
    fn copy(&self, path: &Path, file: &File, room: &mut u64) -> io::Result<Option<SavedContent>> {
        let size = file.stamp.size;
        let earlier = if let SavedContent::Copy { hash, .. } = file.content { Some(hash) } else { None };
        if size > *room && earlier.is_none() {
            return Ok(None);
        }
        let bytes = read_content(path, &file.stamp)?;
        if bytes.len() as u64 != size {
            return Err(io::Error::other("the file is being written"));
        }
        let hash = xxh3_128(&bytes).to_le_bytes();
        if earlier == Some(hash) {
            return Ok(Some(file.content));
        }
        let Some(left) = room.checked_sub(size) else { return Ok(None) };
        *room = left;
        Ok(Some(SavedContent::Copy { offset: self.add(&bytes)?, hash }))
    }

    fn add(&self, bytes: &[u8]) -> io::Result<u64> {
        let file = match self.file.get() {
            Some(file) => file,
            None => {
                let new = tempfile::tempfile_in(&self.directory)?;
                self.file.get_or_init(|| new)
            }
        };
        let offset = self.size();
        fs::write_all_at(file, bytes, offset)?;
        self.end.store(offset + bytes.len() as u64, Relaxed);
        Ok(offset)
    }

    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        fs::read_exact_at(self.file.get()?, &mut bytes, offset).ok()?;
        Some(bytes)
    }
}

fn gather<'a>(path: &Path, tree: &'a mut Arc<SnapshotTree>, files: &mut Vec<(PathBuf, &'a mut File)>) {
    // What the snapshot shares with an earlier one has its copies.
    let Some(SnapshotTree { listing, nodes, .. }) = Arc::get_mut(tree) else { return };
    for (entry, node) in listing.entries.iter().zip(nodes) {
        match node {
            TreeNode::File(file) if file.wants_copy => files.push((path.join(&entry.name), file)),
            TreeNode::Directory(tree) => gather(&path.join(&entry.name), tree, files),
            _ => {}
        }
    }
}

/// For each file, the size of all its like: those with its extension, under the same directory of `top`.
/// Data comes in bulk and source does not, so where room is short the least bulk goes first.
pub fn bulks<'a>(top: &Path, files: impl Iterator<Item = (&'a Path, u64)> + Clone) -> Vec<u64> {
    let group = |path: &'a Path| {
        let directory = path.parent().and_then(|parent| parent.strip_prefix(top).ok()?.iter().next());
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        (directory, memchr::memrchr(b'.', name).map(|dot| &name[dot..]))
    };
    let mut totals: HashMap<_, u64> = HashMap::new();
    for (path, size) in files.clone() {
        let total = totals.entry(group(path)).or_default();
        *total = total.saturating_add(size).saturating_add(BYTES_PER_FILE);
    }
    files.map(|(path, _)| totals[&group(path)]).collect()
}
