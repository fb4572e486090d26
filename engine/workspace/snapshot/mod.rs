//! Finding what a call did to files: a baseline before it, and the changes after it. No process is started.

mod compare;
mod index;
mod listing;
mod objects;
mod repository;
mod scan;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};

use crate::permission::moved_paths;
use crate::session::{BlobId, Blobs, Changed, Version, now};
use crate::sync::lock;
use crate::tool::file;
use scan::{COPIES_BYTES_MAX, Copies, FILES_MAX, Tree, Unscanned, scan};

/// How many work trees are remembered.
const TRACKERS_MAX: usize = 32;

/// The latest picture of each work tree in use, which all its sessions share.
#[derive(Default)]
pub struct Snapshots(Mutex<Vec<Arc<Tracker>>>);

struct Tracker {
    top: PathBuf,
    copies: Copies,
    /// The size of the copies after the first scan, or `None` if the tree is too large.
    first: OnceLock<Option<u64>>,
    latest: Mutex<Option<Arc<Tree>>>,
}

impl Tracker {
    fn scan(&self) -> Option<Arc<Tree>> {
        let mut latest = lock(&self.latest);
        if self.first.get() == Some(&None) {
            return None;
        }
        let tree = scan(&self.top, &self.copies, latest.as_ref());
        if !matches!(tree, Err(Unscanned::Unreadable)) {
            self.first.get_or_init(|| tree.is_ok().then(|| self.copies.size()));
        }
        *latest = tree.ok();
        latest.clone()
    }

    /// Copies are only ever added, so in time most are of no use and it is better to start again.
    fn is_worn(&self) -> bool {
        self.first
            .get()
            .copied()
            .flatten()
            .is_some_and(|first| self.copies.size() > (2 * first).max(COPIES_BYTES_MAX / 4))
    }
}

impl Snapshots {
    /// Before a command in the project at `top`. Outside a git repository there is no baseline.
    pub fn baseline(&self, top: &Path, data: &Path) -> Option<Baseline> {
        top.join(".git").symlink_metadata().ok()?;
        let mut trackers = lock(&self.0);
        let known = trackers.iter().position(|tracker| tracker.top == top).map(|at| trackers.remove(at));
        let tracker = known.filter(|tracker| !tracker.is_worn()).unwrap_or_else(|| {
            let copies = Copies::new(data.canonicalize().unwrap_or_else(|_| data.to_owned()));
            Arc::new(Tracker { top: top.to_owned(), copies, first: OnceLock::new(), latest: Mutex::default() })
        });
        trackers.insert(0, Arc::clone(&tracker));
        trackers.truncate(TRACKERS_MAX);
        drop(trackers);
        let (began, is_new) = (SystemTime::now(), tracker.first.get().is_none());
        let tree = tracker.scan();
        (tree.is_some() || is_new).then_some(Baseline(Kind::Tree { tracker, tree, began, moved: Vec::new() }))
    }
}

pub struct Baseline(Kind);

enum Kind {
    Paths(Vec<(PathBuf, Option<Item>)>),
    Tree { tracker: Arc<Tracker>, tree: Option<Arc<Tree>>, began: SystemTime, moved: Vec<Option<PathBuf>> },
}

impl Baseline {
    /// Before a change to these files, which may make folders above them.
    pub fn of_files(files: &[PathBuf]) -> Self {
        let missing = files.iter().flat_map(|file| file.ancestors().take_while(|path| !path.exists()));
        let paths: BTreeSet<&Path> = files.iter().map(PathBuf::as_path).chain(missing).collect();
        Self(Kind::Paths(paths.into_iter().filter_map(|path| Some((path.to_owned(), Item::at(path).ok()?))).collect()))
    }

    /// Notes which of the files that exist now the command line is about to move.
    pub fn before_line(mut self, line: &str, directory: &Path, home: &Path) -> Self {
        if let Kind::Tree { moved, .. } = &mut self.0 {
            let paths = moved_paths(line, &home.to_string_lossy()).into_iter();
            let real = |path: PathBuf| Some(file::real_path(path.parent()?).ok()?.join(path.file_name()?));
            *moved = paths.map(|path| real(directory.join(path?))).collect();
            moved.retain(|path| path.as_ref().is_none_or(|path| path.exists()));
        }
        self
    }

    /// What has changed since.
    pub fn changes(self) -> Changes {
        let mut changes = Changes::default();
        match self.0 {
            Kind::Paths(paths) => {
                for (path, before) in paths {
                    Item::at(&path)
                        .into_iter()
                        .zip([before])
                        .for_each(|(after, before)| changes.note(&path, before, after));
                }
            }
            Kind::Tree { tracker, tree, began, moved } => match tree.zip(tracker.scan()) {
                Some((before, after)) => {
                    return compare::compare(&tracker.top, [&before, &after], &tracker.copies, began, &moved);
                }
                None => {
                    let top = tracker.top.display();
                    changes.warning = Some(format!(
                        "what commands do cannot be undone: {top} cannot be read, or has more than {FILES_MAX} files \
                         that git does not ignore"
                    ));
                }
            },
        }
        changes
    }
}

#[derive(Default)]
pub struct Changes {
    pub files: Vec<Changed>,
    pub blobs: Blobs,
    pub warning: Option<String>,
}

impl Changes {
    fn note(&mut self, path: &Path, before: Option<Item>, after: Option<Item>) {
        if before == after && before.as_ref().is_none_or(|item| !item.version().is_lost()) {
            return;
        }
        // The journal holds only UTF-8, so any other name can be shown but not restored.
        let exact = path.to_str().is_some();
        let [before, after] = [before, after].map(|item| {
            let Item { mode, bytes } = item?;
            Some(Version { mode, blob: bytes.filter(|_| exact).map(|bytes| self.blobs.add(bytes)) })
        });
        self.files.push(Changed { path: path.to_string_lossy().into_owned().into(), before, after, time: now() });
    }
}

/// A version with its bytes.
#[derive(PartialEq, Eq)]
pub(super) struct Item {
    pub mode: u32,
    pub bytes: Option<Vec<u8>>,
}

impl Item {
    /// What stands at `path` now. A link there is not followed.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let stamp = match rustix::fs::lstat(path).map_err(io::Error::from) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
            found => Stamp::from(found?),
        };
        let bytes = (!stamp.kind().is_dir()).then(|| read_content(path, stamp.kind())).transpose()?;
        Ok(Some(Self { mode: stamp.mode, bytes }))
    }

    pub fn version(&self) -> Version {
        Version { mode: self.mode, blob: self.bytes.as_deref().map(BlobId::of) }
    }
}

fn read_content(path: &Path, kind: FileType) -> io::Result<Vec<u8>> {
    match kind {
        FileType::Symlink => Ok(std::fs::read_link(path)?.into_os_string().into_vec()),
        _ => file::load(path, file::FILE_BYTES_MAX),
    }
}

/// What `stat` says. Times are in nanoseconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub mode: u32,
    pub size: u64,
    inode: u64,
    mtime: i64,
    ctime: i64,
}

impl From<Stat> for Stamp {
    fn from(stat: Stat) -> Self {
        let time = |seconds: i64, nanoseconds: i64| seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds);
        Self {
            mode: stat.st_mode as _,
            size: stat.st_size as _,
            inode: stat.st_ino as _,
            mtime: time(stat.st_mtime as _, stat.st_mtime_nsec as _),
            ctime: time(stat.st_ctime as _, stat.st_ctime_nsec as _),
        }
    }
}

impl Stamp {
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// Whether the last change surely came before `time`, allowing for the tick of the file system's clock.
    pub fn is_older_than(&self, time: i64) -> bool {
        let tick = if self.ctime % 1_000_000_000 == 0 { 2_000_000_000 } else { 20_000_000 };
        self.ctime.saturating_add(tick) < time
    }
}

fn nanoseconds_now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64)
}
