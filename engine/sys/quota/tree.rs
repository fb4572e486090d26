//! Measuring and removing a directory that commands write to, whatever permissions they leave on it.
//!
//! A command may swap a directory for a symlink at any moment, so each is opened once and then reached by its descriptor.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// The least that an entry counts for, so that empty files cannot use up the inodes.
const ENTRY_BYTES_MIN: u64 = 4_096;
/// Each level holds two descriptors.
const DEPTH_MAX: usize = 256;
/// Opens a directory whatever its mode. A node runs on Linux alone, but this must compile elsewhere.
#[cfg(target_os = "linux")]
const O_PATH: i32 = libc::O_PATH;
#[cfg(not(target_os = "linux"))]
const O_PATH: i32 = 0;

struct OpenDirectory {
    _file: File,
    /// Leads to the open directory, wherever that is now.
    path: PathBuf,
    mode: u32,
}

impl OpenDirectory {
    fn open(path: &Path) -> io::Result<Self> {
        let flags = O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        Ok(Self {
            path: format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
            mode: file.metadata()?.mode(),
            _file: file,
        })
    }

    fn set_mode(&self, mode: u32) {
        let _ = fs::set_permissions(&self.path, Permissions::from_mode(mode));
    }

    fn entries(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.path).into_iter().flatten().flatten()
    }
}

/// The disk space of all that is in a directory. Counting stops once it has passed `limit`.
pub fn size(path: &Path, limit: u64) -> u64 {
    size_below(path, limit, 0)
}

fn size_below(path: &Path, limit: u64, depth: usize) -> u64 {
    if depth > DEPTH_MAX {
        return limit + 1;
    }
    let Ok(directory) = OpenDirectory::open(path) else { return 0 };
    let is_unreadable = directory.mode & 0o500 != 0o500;
    if is_unreadable {
        directory.set_mode(directory.mode | 0o500);
    }
    let mut total = 0;
    for entry in directory.entries() {
        let Ok(about) = entry.metadata() else { continue };
        // The hard links of a file share its size.
        total += (about.blocks() * 512 / about.nlink().max(1)).max(ENTRY_BYTES_MIN);
        if about.is_dir() {
            total += size_below(&entry.path(), limit.saturating_sub(total), depth + 1);
        }
        if total > limit {
            break;
        }
    }
    if is_unreadable {
        directory.set_mode(directory.mode);
    }
    total
}

/// Removes read-only directories too, such as those of Go's module cache, and a tree of any depth.
pub fn remove(path: &Path) -> io::Result<()> {
    let top = match OpenDirectory::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    while clear(&top, &top, 0)? {}
    fs::remove_dir(path)
}

/// Removes what is in `directory`. What lies too deep is moved up into `top`, and then this returns true.
fn clear(directory: &OpenDirectory, top: &OpenDirectory, depth: usize) -> io::Result<bool> {
    directory.set_mode(0o700);
    let mut has_moved = false;
    for entry in directory.entries() {
        if !entry.file_type()?.is_dir() {
            fs::remove_file(entry.path())?;
            continue;
        }
        let child = OpenDirectory::open(&entry.path())?;
        if depth < DEPTH_MAX {
            has_moved |= clear(&child, top, depth + 1)?;
            fs::remove_dir(entry.path())?;
        } else {
            child.set_mode(0o700);
            fs::rename(entry.path(), tempfile::tempdir_in(&top.path)?.keep())?;
            has_moved = true;
        }
    }
    Ok(has_moved)
}
