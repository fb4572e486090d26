//! What `stat` says of a file: enough to tell that it has changed.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, Stat};
use tidecode_core::session::FileKind;

/// Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub mtime: i64,
    pub ctime: i64,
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
    /// `None` if nothing is there. A symlink is not followed.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        match rustix::fs::lstat(path).map_err(io::Error::from) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            found => Ok(Some(Self::from(found?))),
        }
    }

    /// That of the file that a symlink leads to.
    pub fn of_target(path: &Path) -> io::Result<Self> {
        Ok(rustix::fs::stat(path)?.into())
    }

    pub fn kind(&self) -> FileKind {
        FileKind::of_mode(self.mode)
    }

    /// Whether the last change surely came before `time`, allowing for the tick of the file system's clock.
    pub fn is_older_than(&self, time: i64) -> bool {
        let tick = if self.ctime % 1_000_000_000 == 0 { 2_000_000_000 } else { 20_000_000 };
        self.ctime.saturating_add(tick) < time
    }
}

/// An open directory, which stays the same one when it is renamed.
pub struct Directory(OwnedFd);

impl Directory {
    /// A symlink is not followed.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path, flags, Mode::empty())?))
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Ok(rustix::fs::fstat(&self.0)?.into())
    }

    pub fn stamp_of(&self, name: &OsStr) -> io::Result<Stamp> {
        Ok(rustix::fs::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?.into())
    }

    pub fn exists(&self) -> bool {
        rustix::fs::fstat(&self.0).is_ok_and(|stat| stat.st_nlink > 0)
    }
}
