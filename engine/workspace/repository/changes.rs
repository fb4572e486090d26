//! Which tracked files differ from the index, and which of its entries from the last commit.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use gix_hash::ObjectId;
use gix_index::Entry;
use gix_index::entry::{Flags, Mode, Stage};
use gix_index::extension::Tree;
use gix_object::bstr::ByteSlice;
use gix_object::{CommitRefIter, TreeRefIter};
use tidecode_core::session::FileKind;
use tidecode_sys::fs::{self, Stamp};

use super::objects::is_named;
use super::{Head, Index, Objects, Repository};

/// An index of about 10,000 files. A larger one would take longer to read than all else before a request.
const INDEX_BYTES_MAX: u64 = 1 << 20;
/// How much is hashed, in all, of files that were touched and kept their size.
const HASHED_BYTES_MAX: u64 = 8 << 20;
const DEPTH_MAX: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeKind {
    Conflicted,
    Modified,
    Deleted,
    New,
}

/// Each step gives `None` if it cannot be done within the limits.
pub struct Comparison<'a> {
    repository: &'a Repository,
    index: Arc<Index>,
    /// The directory that counts, as the index spells it: empty, or with a slash at its end.
    prefix: Vec<u8>,
    deadline: Instant,
    objects: Objects,
    hashed_bytes: u64,
    changes: BTreeMap<Vec<u8>, ChangeKind>,
}

impl<'a> Comparison<'a> {
    pub fn new(repository: &'a Repository, directory: &Path, deadline: Instant) -> Option<Self> {
        if Stamp::of_target(&repository.directories.own.join("index")).is_ok_and(|it| it.size > INDEX_BYTES_MAX) {
            return None;
        }
        let index = Some(repository.index()).filter(|index| !index.is_damaged)?;
        let name = repository.name(directory);
        let prefix = if name.is_empty() { Vec::new() } else { [name, b"/"].concat() };
        let objects = Objects::default();
        Some(Self { repository, index, prefix, deadline, objects, hashed_bytes: 0, changes: BTreeMap::new() })
    }

    pub fn into_changes(self) -> impl Iterator<Item = (PathBuf, ChangeKind)> {
        let top = &self.repository.top;
        self.changes.into_iter().map(|(name, kind)| (top.join(name.to_path_lossy()), kind))
    }

    /// Compares the files with the index. What is inside a submodule is not looked at.
    pub fn add_unstaged(&mut self) -> Option<()> {
        let index = Arc::clone(&self.index);
        let prefix = self.prefix.clone();
        for (entry, name) in index.entries_in(&prefix) {
            self.check_time()?;
            if entry.flags.intersects(Flags::SKIP_WORKTREE | Flags::ASSUME_VALID) || entry.mode.is_submodule() {
                continue;
            }
            let path = self.repository.top.join(name.to_path_lossy());
            let kind = match Stamp::at(&path).ok()?.filter(|stamp| stamp.kind() != FileKind::Directory) {
                _ if entry.stage() != Stage::Unconflicted => ChangeKind::Conflicted,
                None => ChangeKind::Deleted,
                Some(_) if entry.flags.contains(Flags::INTENT_TO_ADD) => ChangeKind::New,
                Some(stamp) if self.has_other_mode(entry, &stamp) => ChangeKind::Modified,
                Some(stamp) if index.is_clean(entry, &stamp) || self.has_content(entry, &path, &stamp)? => {
                    continue;
                }
                Some(_) => ChangeKind::Modified,
            };
            self.changes.insert(name.to_owned(), kind);
        }
        Some(())
    }

    fn has_other_mode(&self, entry: &Entry, stamp: &Stamp) -> bool {
        let is_executable = stamp.mode & 0o100 != 0;
        match stamp.kind() {
            FileKind::File if entry.mode == Mode::SYMLINK => self.repository.config.trusts_modes,
            FileKind::File => {
                self.repository.config.trusts_modes && is_executable != (entry.mode == Mode::FILE_EXECUTABLE)
            }
            FileKind::Symlink => entry.mode != Mode::SYMLINK,
            FileKind::Directory | FileKind::Other => true,
        }
    }

    /// No filter is run, so a touched file that git would filter counts as modified.
    fn has_content(&mut self, entry: &Entry, path: &Path, stamp: &Stamp) -> Option<bool> {
        // Git writes a size of 0 where it could not trust the file's times.
        if entry.stat.size != 0 && entry.stat.size != stamp.size as u32 {
            return Some(false);
        }
        self.hashed_bytes = Some(self.hashed_bytes + stamp.size).filter(|bytes| *bytes <= HASHED_BYTES_MAX)?;
        let bytes = match stamp.kind() {
            FileKind::Symlink => path.read_link().map(|target| target.into_os_string().into_encoded_bytes()),
            _ => fs::load(path, stamp.size),
        };
        Some(bytes.is_ok_and(|bytes| is_named(entry.id, &bytes) || is_named(entry.id, &bytes.replace("\r\n", "\n"))))
    }

    /// Compares the index with the commit.
    pub fn add_staged(&mut self, head: &Head) -> Option<()> {
        let tree = match self.repository.commit_of(head)? {
            Some(commit) => {
                let commit = self.objects.object(self.repository, commit)?;
                Some(CommitRefIter::from_bytes(&commit, self.repository.config.hash).tree_id().ok()?)
            }
            None => None,
        };
        let index = Arc::clone(&self.index);
        self.compare_tree(tree, b"", index.trees.as_ref(), 0)
    }

    /// `directory` is empty or ends with a slash. `noted` is what the index knows of it as a tree.
    fn compare_tree(
        &mut self,
        id: Option<ObjectId>,
        directory: &[u8],
        noted: Option<&Tree>,
        depth: usize,
    ) -> Option<()> {
        self.check_time().filter(|()| depth < DEPTH_MAX)?;
        let index = Arc::clone(&self.index);
        let is_same = noted.is_some_and(|noted| noted.num_entries.is_some() && Some(noted.id) == id);
        let is_outside = !directory.starts_with(&self.prefix) && !self.prefix.starts_with(directory);
        // A sparse index has one entry for a directory that is not checked out.
        if is_same || is_outside || index.has_file(directory) {
            return Some(());
        }
        let tree = id.map_or(Some(Vec::new()), |id| self.objects.object(self.repository, id))?;
        let mut committed = HashSet::new();
        for entry in TreeRefIter::from_bytes(&tree, self.repository.config.hash) {
            let entry = entry.ok()?;
            let mut name = [directory, entry.filename.as_bytes()].concat();
            if entry.mode.is_tree() {
                name.push(b'/');
                let noted = noted.and_then(|noted| noted.children.iter().find(|it| it.name[..] == entry.filename[..]));
                self.compare_tree(Some(entry.oid.to_owned()), &name, noted, depth + 1)?;
            } else {
                let is_executable = entry.mode.is_executable();
                match index.entry(&name) {
                    None => self.add(&name, ChangeKind::Deleted),
                    Some(staged)
                        if staged.id == entry.oid && is_executable == (staged.mode == Mode::FILE_EXECUTABLE) => {}
                    Some(_) => self.add(&name, ChangeKind::Modified),
                }
            }
            committed.insert(name);
        }
        for (_, name) in index.entries_in(directory) {
            let end = name[directory.len()..].find_byte(b'/').map_or(name.len(), |at| directory.len() + at + 1);
            if !committed.contains(&name[..end]) {
                self.add(name, ChangeKind::New);
            }
        }
        Some(())
    }

    /// A file that is new stays so when it is edited.
    fn add(&mut self, name: &[u8], staged: ChangeKind) {
        if name.starts_with(&self.prefix) {
            let kind = self.changes.entry(name.to_owned()).or_insert(staged);
            if *kind == ChangeKind::Modified {
                *kind = staged;
            }
        }
    }

    fn check_time(&self) -> Option<()> {
        (Instant::now() < self.deadline).then_some(())
    }
}
