//! Changing files: all of them or none, and never over someone else's change.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, PoisonError};

use tempfile::TempPath;
use tidecode_sys as sys;
use tidecode_sys::fs::{real_path, xattr};
use tidecode_sys::sync::lock;

use super::{FileChange, load_existing};

pub(super) const STALE: &str = "someone else changed it just now, so nothing was written. Read it again.";

/// Makes every change, or none. A file that is no longer as its change found it fails them all.
pub fn commit(changes: &[FileChange]) -> Result<(), String> {
    let _lock = PathLock::take(changes);
    commit_locked(changes)
}

pub(super) fn commit_locked(changes: &[FileChange]) -> Result<(), String> {
    let mut dirs = Vec::new();
    let result = apply(changes, &mut dirs);
    if result.is_err() {
        for dir in dirs.iter().rev() {
            drop(fs::remove_dir(dir));
        }
    }
    result
}

fn apply(changes: &[FileChange], dirs: &mut Vec<PathBuf>) -> Result<(), String> {
    let failed = |change: &FileChange, error: io::Error| change.target.error(format!("{error}. Nothing was changed."));
    // The slow part comes first, so that little time passes between the last look at a file and its replacement.
    let mut steps = Vec::new();
    for change in changes {
        steps.push(stage(change, dirs).map_err(|error| failed(change, error))?);
    }
    for change in changes {
        if load_existing(&change.target.path).map_err(|error| failed(change, error))? != change.before {
            return Err(change.target.error(STALE));
        }
    }
    let mut undos = Vec::new();
    for (change, step) in changes.iter().zip(steps) {
        let mode = fs::metadata(&change.target.path).ok().map(|metadata| sys::fs::mode(&metadata));
        if let Err(error) = step.perform(change) {
            let stuck: Vec<&str> = undos.into_iter().filter_map(|(change, mode)| undo(change, mode).err()).collect();
            return Err(match stuck.as_slice() {
                [] => failed(change, error),
                _ => change.target.error(format!("{error}. These were changed all the same: {}", stuck.join(", "))),
            });
        }
        undos.push((change, mode));
    }
    Ok(())
}

fn undo(change: &FileChange, mode: Option<u32>) -> Result<(), &str> {
    let before = change.after.clone();
    let after = change.before.clone();
    let reverse = FileChange { target: change.target.clone(), before, after, mode };
    stage(&reverse, &mut Vec::new()).and_then(|step| step.perform(&reverse)).map_err(|_| change.target.label.as_str())
}

enum Replacement {
    Remove,
    /// The new content is on disk, beside the file.
    Rename(TempPath),
    /// A new file would lose the other hard links, the owner or an attribute, or cannot be made in that directory.
    Overwrite,
}

pub(super) fn check_replaceable(change: &FileChange) -> io::Result<()> {
    let path = &change.target.path;
    if real_path(path)? != *path {
        return Err(io::Error::other("a symlink now leads it somewhere else"));
    }
    if change.after.is_some() && fs::metadata(path).is_ok_and(|old| old.permissions().readonly()) {
        return Err(io::Error::other("the file is read-only"));
    }
    Ok(())
}

fn stage(change: &FileChange, dirs: &mut Vec<PathBuf>) -> io::Result<Replacement> {
    check_replaceable(change)?;
    let path = &change.target.path;
    let Some(content) = &change.after else { return Ok(Replacement::Remove) };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| sys::fs::link_count(old) > 1) {
        return Ok(Replacement::Overwrite);
    }
    let dir = path.parent().ok_or(ErrorKind::IsADirectory)?;
    change.target.create_parents(dirs)?;

    let mode = change.mode.or(old.as_ref().map(sys::fs::mode));
    let created = tempfile::Builder::new()
        .prefix(".tidecode-")
        .permissions(sys::fs::permissions(if mode.is_some() { 0o600 } else { 0o666 }))
        .tempfile_in(dir)
        .and_then(|new| old.as_ref().map_or(Ok(()), |old| sys::fs::copy_owner(old, new.as_file())).and(Ok(new)));
    let (mut file, new) = match created {
        Err(error) if error.kind() == ErrorKind::PermissionDenied && old.is_some() => {
            return Ok(Replacement::Overwrite);
        }
        created => created?.into_parts(),
    };
    file.write_all(content)?;
    if old.is_some() && xattr::copy(path, &new).is_err() {
        return Ok(Replacement::Overwrite);
    }
    if let Some(mode) = mode {
        file.set_permissions(sys::fs::permissions(mode))?;
    }
    file.sync_data()?;
    Ok(Replacement::Rename(new))
}

impl Replacement {
    fn perform(self, change: &FileChange) -> io::Result<()> {
        let path = &change.target.path;
        match self {
            Self::Remove => fs::remove_file(path),
            Self::Rename(new) => match new.persist(path).map_err(io::Error::from) {
                // A single file mounted into a container cannot be replaced.
                Err(error) if error.kind() == ErrorKind::ResourceBusy => Self::Overwrite.perform(change),
                renamed => renamed,
            },
            Self::Overwrite => {
                let write = |content: &Option<Vec<u8>>| {
                    let content = content.as_deref().unwrap_or_default();
                    // A named pipe may have taken its place, and would wait for a reader.
                    let mut file = sys::fs::open_for_writing(path)?;
                    file.write_all(content)?;
                    file.set_len(content.len() as u64)?;
                    file.sync_data()
                };
                // The file is not emptied first, so the old bytes fit back in even on a full disk.
                write(&change.after).inspect_err(|_| drop(write(&change.before)))?;
                change.mode.map_or(Ok(()), |mode| fs::set_permissions(path, sys::fs::permissions(mode)))
            }
        }
    }
}

static LOCKED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

/// Keeps this process's other calls off some paths. They are taken together, so two calls cannot deadlock.
pub(super) struct PathLock(Vec<PathBuf>);

impl PathLock {
    pub fn take(changes: &[FileChange]) -> Self {
        let paths: Vec<_> = changes.iter().map(|change| change.target.path.clone()).collect();
        let locked = lock(&LOCKED);
        let free = RELEASED.wait_while(locked, |locked| locked.iter().any(|path| paths.contains(path)));
        free.unwrap_or_else(PoisonError::into_inner).extend(paths.iter().cloned());
        Self(paths)
    }
}

impl Drop for PathLock {
    fn drop(&mut self) {
        lock(&LOCKED).retain(|path| !self.0.contains(path));
        RELEASED.notify_all();
    }
}
