//! A picture of a work tree. It shares with the one before all that has not changed, so that the next costs one
//! `stat` a file.

use std::cell::LazyCell;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use xxhash_rust::xxh3::xxh3_128;

use super::listing::{Inherited, Listing};
use super::objects::ObjectId;
use super::{Stamp, nanoseconds_now, read_content};

/// A larger file is not copied, so what a command does to it cannot be undone.
pub const FILE_BYTES_MAX: u64 = 32 << 20;
pub const COPIES_BYTES_MAX: u64 = 1 << 30;
/// Beyond this, the room is saved for files that git has no copy of at all.
const NESTED_BYTES_MAX: u64 = COPIES_BYTES_MAX / 8;
pub const FILES_MAX: usize = 500_000;
const DEPTH_MAX: usize = 128;
/// Fewer files are not worth a thread.
const FILES_PER_THREAD: usize = 2_000;

static THREADS: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8));

pub struct Tree {
    pub stamp: Stamp,
    /// Any later change is sure to change the stamp.
    settled: bool,
    pub listing: Arc<Listing>,
    /// These two follow the listing. `None` is what cannot be opened, or is neither a file nor a link.
    files: Vec<Option<File>>,
    folders: Vec<Option<Arc<Tree>>>,
    /// How many files there are, at any depth.
    size: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct File {
    pub stamp: Stamp,
    settled: bool,
    pub content: Content,
}

/// Where a file's bytes can be had once it has been overwritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Git(ObjectId),
    Copy { offset: u64, hash: [u8; 16] },
    Lost,
}

impl Tree {
    pub fn file(&self, name: &OsStr) -> Option<&File> {
        self.files[self.listing.files.binary_search_by(|known| known.as_os_str().cmp(name)).ok()?].as_ref()
    }

    pub fn folder(&self, name: &OsStr) -> Option<&Arc<Self>> {
        self.folders[self.listing.folders.binary_search_by(|known| known.0.as_os_str().cmp(name)).ok()?].as_ref()
    }
}

/// The bytes of the files that git has no copy of, in a nameless file that goes with this process.
pub struct Copies {
    /// The data directory. No scan enters it.
    folder: PathBuf,
    file: OnceLock<std::fs::File>,
    end: AtomicU64,
}

impl Copies {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: OnceLock::new(), end: AtomicU64::new(0) }
    }

    pub fn size(&self) -> u64 {
        self.end.load(Relaxed)
    }

    fn add(&self, bytes: &[u8]) -> Option<u64> {
        if self.file.get().is_none() {
            let _ = self.file.set(tempfile::tempfile_in(&self.folder).ok()?);
        }
        let file = self.file.get()?;
        let offset = self.end.fetch_add(bytes.len() as u64, Relaxed);
        file.write_all_at(bytes, offset).ok().map(|()| offset)
    }

    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.file.get()?.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

struct Scan<'a> {
    top: &'a Path,
    copies: &'a Copies,
    started: i64,
    files: AtomicUsize,
    /// How many threads are at work besides the first.
    helpers: AtomicUsize,
}

pub enum Unscanned {
    TooLarge,
    /// Perhaps only for now, as when no descriptor is left.
    Unreadable,
}

pub fn scan(top: &Path, copies: &Copies, old: Option<&Arc<Tree>>) -> Result<Arc<Tree>, Unscanned> {
    let scan =
        Scan { top, copies, started: nanoseconds_now(), files: AtomicUsize::new(0), helpers: AtomicUsize::new(0) };
    let tree = scan.folder(top, Inherited::default(), old, 0);
    if scan.files.load(Relaxed) > FILES_MAX { Err(Unscanned::TooLarge) } else { tree.ok_or(Unscanned::Unreadable) }
}

impl Scan<'_> {
    fn folder(&self, path: &Path, inherited: Inherited, old: Option<&Arc<Tree>>, depth: usize) -> Option<Arc<Tree>> {
        if depth > DEPTH_MAX || self.files.load(Relaxed) > FILES_MAX || path.as_os_str() == self.copies.folder {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let handle = rustix::fs::open(path, flags, Mode::empty()).ok()?;
        let stamp = Stamp::from(rustix::fs::fstat(&handle).ok()?);
        let same = old.filter(|old| old.settled && old.stamp == stamp && old.listing.still_holds(path, inherited));
        let listing = match same {
            Some(same) => Arc::clone(&same.listing),
            None => Listing::read(path, inherited, old.map(|old| &old.listing))?,
        };
        self.files.fetch_add(listing.files.len(), Relaxed);
        let files = self.files(path, handle, &listing, old);
        let known = |name: &OsStr| old.and_then(|old| old.folder(name));
        let folders = self.side_by_side(
            &listing.folders,
            &|(name, _)| known(name).map_or(0, |it| it.size),
            &|(name, ignored)| {
                let inherited = Inherited { rules: Some(&listing.rules), ignored: *ignored };
                self.folder(&path.join(name), inherited, known(name), depth + 1)
            },
        );
        let address = |folder: &Option<Arc<Tree>>| folder.as_ref().map(Arc::as_ptr);
        if let Some(same) = same
            && same.files == files
            && same.folders.iter().map(address).eq(folders.iter().map(address))
        {
            return Some(Arc::clone(same));
        }
        let size = files.len() + folders.iter().flatten().map(|folder| folder.size).sum::<usize>();
        Some(Arc::new(Tree { stamp, settled: stamp.is_older_than(self.started), listing, files, folders, size }))
    }

    fn files(
        &self,
        folder: &Path,
        handle: OwnedFd,
        listing: &Arc<Listing>,
        old: Option<&Arc<Tree>>,
    ) -> Vec<Option<File>> {
        let repository = &listing.rules.repository;
        let tracked = LazyCell::new(|| repository.tracked());
        let is_nested = repository.is_nested_in(self.top);
        let look = |(at, name): (usize, &std::ffi::OsString)| {
            let stamp = Stamp::from(rustix::fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW).ok()?);
            let known =
                old.and_then(
                    |old| if Arc::ptr_eq(&old.listing, listing) { old.files[at].as_ref() } else { old.file(name) },
                );
            // A file in another repository's care may not be among this one's objects.
            let known = known.filter(|_| old.is_some_and(|old| Arc::ptr_eq(&old.listing.rules.repository, repository)));
            if let Some(known) = known.filter(|known| known.settled && known.stamp == stamp) {
                return Some(*known);
            }
            let path = folder.join(name);
            let content = match stamp.kind() {
                FileType::RegularFile | FileType::Symlink if stamp.size > FILE_BYTES_MAX => Content::Lost,
                FileType::RegularFile | FileType::Symlink => match repository.copy_of(&tracked, &path, &stamp) {
                    Some(id) if is_nested && self.copies.size() < NESTED_BYTES_MAX => {
                        self.copy(&path, &stamp, known).unwrap_or(Content::Git(id))
                    }
                    Some(id) => Content::Git(id),
                    None => self.copy(&path, &stamp, known).unwrap_or(Content::Lost),
                },
                _ => return None,
            };
            // A copy that failed, as on a full disk, is tried again.
            let has_failed = content == Content::Lost && stamp.size <= FILE_BYTES_MAX;
            Some(File { stamp, settled: stamp.is_older_than(self.started) && !has_failed, content })
        };
        listing.files.iter().enumerate().map(look).collect()
    }

    fn copy(&self, path: &Path, stamp: &Stamp, known: Option<&File>) -> Option<Content> {
        if self.copies.size() > COPIES_BYTES_MAX {
            return None;
        }
        let bytes = read_content(path, stamp.kind()).ok().filter(|bytes| bytes.len() as u64 == stamp.size)?;
        let hash = xxh3_128(&bytes).to_le_bytes();
        match known.map(|known| known.content) {
            Some(same @ Content::Copy { hash: known, .. }) if known == hash => Some(same),
            _ => Some(Content::Copy { offset: self.copies.add(&bytes)?, hash }),
        }
    }

    /// Maps `items`, handing half of their weight to another thread where that pays.
    fn side_by_side<I: Sync, T: Send>(
        &self,
        items: &[I],
        weight: &(dyn Fn(&I) -> usize + Sync),
        work: &(dyn Fn(&I) -> T + Sync),
    ) -> Vec<T> {
        let total: usize = items.iter().map(weight).sum();
        let hire = |helpers: usize| (helpers + 1 < *THREADS).then_some(helpers + 1);
        if items.len() < 2 || total < 2 * FILES_PER_THREAD || self.helpers.fetch_update(Relaxed, Relaxed, hire).is_err()
        {
            return items.iter().map(work).collect();
        }
        let mut sum = 0;
        let light = items.iter().map(weight).take_while(|weight| {
            sum += weight;
            sum <= total / 2
        });
        let (first, second) = items.split_at(light.count().clamp(1, items.len() - 1));
        // Whichever half ends first frees its core for the other to split again.
        let done = std::sync::Once::new();
        let half = |items| {
            let results = self.side_by_side(items, weight, work);
            done.call_once(|| _ = self.helpers.fetch_sub(1, Relaxed));
            results
        };
        std::thread::scope(|scope| {
            let helper = scope.spawn(|| half(second));
            let mut results = half(first);
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            results
        })
    }
}
