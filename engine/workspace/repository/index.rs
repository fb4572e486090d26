//! Git's index: which files are tracked, and which are still as git last saw them.

use gix_hash::{Kind, ObjectId};
use gix_index::entry::stat::Time;
use gix_index::entry::{Flags, Stage};
use gix_index::extension::Tree;
use gix_index::{Entry, PathStorage, State, decode};
use tidecode_sys::fs::Stamp;

use super::{Repository, read};

/// The most that an index may take, on disk and for its paths in memory.
const BYTES_MAX: usize = 512 << 20;

/// One that is missing or damaged tracks nothing.
#[derive(Default)]
pub struct Index {
    pub stamp: Option<Stamp>,
    /// Sorted by path.
    entries: Vec<Entry>,
    paths: PathStorage,
    /// The ids that its directories would have as trees, where git has noted them.
    pub(super) trees: Option<Tree>,
    pub is_damaged: bool,
}

impl Index {
    pub(super) fn read(repository: &Repository, stamp: Option<Stamp>) -> Self {
        let Some(mut state) = whole(repository) else {
            return Self { stamp, is_damaged: stamp.is_some(), ..Self::default() };
        };
        let trees = state.remove_tree();
        let (entries, paths) = state.into_entries();
        Self { stamp, entries, paths, trees, is_damaged: false }
    }

    /// The entries whose paths start with `prefix`, with those paths.
    pub(super) fn entries_in<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a Entry, &'a [u8])> {
        let path_of = |entry: &Entry| -> &'a [u8] { entry.path_in(&self.paths) };
        let first = self.entries.partition_point(|entry| path_of(entry) < prefix);
        self.entries[first..]
            .iter()
            .map(move |entry| (entry, path_of(entry)))
            .take_while(move |(_, path)| path.starts_with(prefix))
    }

    fn first_from(&self, path: &[u8]) -> Option<(&Entry, &[u8])> {
        let path_of = |entry: &Entry| -> &[u8] { entry.path_in(&self.paths) };
        let entry = self.entries.get(self.entries.partition_point(|entry| path_of(entry) < path))?;
        Some((entry, path_of(entry)))
    }

    pub(super) fn entry(&self, path: &[u8]) -> Option<&Entry> {
        self.first_from(path).filter(|(_, found)| *found == path).map(|(entry, _)| entry)
    }

    pub fn has_file(&self, path: &[u8]) -> bool {
        self.entry(path).is_some()
    }

    pub fn has_submodule(&self, path: &[u8]) -> bool {
        self.entry(path).is_some_and(|entry| entry.mode.is_submodule())
    }

    pub fn has_files_in(&self, directory: &[u8]) -> bool {
        let prefix = [directory, b"/"].concat();
        self.first_from(&prefix).is_some_and(|(_, found)| found.starts_with(&prefix))
    }

    /// Each submodule's path and commit.
    pub fn submodules(&self) -> impl Iterator<Item = (&[u8], ObjectId)> {
        let entries = self.entries.iter().filter(|entry| entry.mode.is_submodule());
        entries.map(|entry| (&**entry.path_in(&self.paths), entry.id))
    }

    pub fn is_within(&self, files_max: usize, bytes_max: u64) -> bool {
        let sizes = self.entries.iter().map(|entry| u64::from(entry.stat.size));
        self.entries.len() <= files_max && sizes.sum::<u64>() <= bytes_max
    }

    /// The file's object, if the file is as git last saw it. One that is as young as the index may have changed
    /// since, within the same tick of the clock.
    pub fn clean(&self, path: &[u8], now: &Stamp) -> Option<ObjectId> {
        self.entry(path).filter(|entry| self.is_clean(entry, now)).map(|entry| entry.id)
    }

    pub(super) fn is_clean(&self, Entry { stat, flags, .. }: &Entry, now: &Stamp) -> bool {
        let nanoseconds = |time: Time| i64::from(time.secs) * 1_000_000_000 + i64::from(time.nsecs);
        let is_staged = flags.stage() == Stage::Unconflicted && !flags.contains(Flags::INTENT_TO_ADD);
        let is_same = nanoseconds(stat.ctime) == now.ctime
            && nanoseconds(stat.mtime) == now.mtime
            && stat.ino == now.inode as u32
            && stat.size == now.size as u32;
        is_staged && is_same && self.stamp.is_some_and(|index| now.ctime < index.mtime)
    }
}

/// gix can join a split index itself, but only by mapping the files, and a mapped file that is cut ends the process.
fn whole(repository: &Repository) -> Option<State> {
    let own = decode(repository, "index")?;
    let Some(link) = own.link().filter(|link| !link.shared_index_checksum.is_null()) else { return Some(own) };
    let mut shared = decode(repository, &format!("sharedindex.{}", link.shared_index_checksum))?;
    let mut newer = own.entries().iter();
    if let Some(bitmaps) = &link.bitmaps {
        bitmaps.replace.for_each_set_bit(|at| {
            let old = shared.entries_mut().get_mut(at)?;
            let new = newer.next()?;
            old.stat = new.stat;
            old.id = new.id;
            old.flags = new.flags;
            old.mode = new.mode;
            Some(())
        })?;
        bitmaps.delete.for_each_set_bit(|at| {
            shared.entries_mut().get_mut(at)?.flags.insert(Flags::REMOVE);
            Some(())
        })?;
    }
    shared.remove_entries(|_, _, entry| entry.flags.contains(Flags::REMOVE));
    for entry in newer {
        shared.dangerously_push_entry(entry.stat, entry.id, entry.flags, entry.mode, entry.path(&own));
    }
    shared.sort_entries();
    shared.remove_tree();
    Some(shared)
}

fn decode(repository: &Repository, name: &str) -> Option<State> {
    let hash = repository.config.hash;
    let bytes = read(&repository.directories.own.join(name), BYTES_MAX as u64, repository.jail.as_ref())?;
    if compressed_paths_bytes(&bytes, hash)? > BYTES_MAX {
        return None;
    }
    let options = decode::Options { thread_limit: Some(1), alloc_limit_bytes: Some(BYTES_MAX), ..Default::default() };
    let decoded = std::panic::catch_unwind(|| State::from_bytes(&bytes, std::time::UNIX_EPOCH.into(), hash, options));
    Some(decoded.ok()?.ok()?.0)
}

/// In version 4 each path may repeat the one before, so a small file can stand for gigabytes. gix's limit misses that.
fn compressed_paths_bytes(index: &[u8], hash: Kind) -> Option<usize> {
    const STAT_BYTES: usize = 40;
    const HAS_MORE_FLAGS: u8 = 0x40;
    let Some(rest) = index.strip_prefix(b"DIRC\0\0\0\x04") else { return Some(0) };
    let (count, mut rest) = rest.split_first_chunk()?;
    let mut length = 0usize;
    let mut total = 0usize;
    for _ in 0..u32::from_be_bytes(*count) {
        let flags = STAT_BYTES + hash.len_in_bytes();
        rest = rest.get(flags + if rest.get(flags)? & HAS_MORE_FLAGS == 0 { 2 } else { 4 }..)?;
        let (dropped, _) = gix_utils::decode::leb64_from_read(&mut rest).ok()?;
        let added = memchr::memchr(0, rest)?;
        rest = &rest[added + 1..];
        length = length.saturating_sub(dropped as usize) + added;
        total = total.saturating_add(length);
    }
    Some(total)
}
