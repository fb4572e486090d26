//! What the file tools share: real paths, safe opening, line endings and all-or-nothing writes.

mod change;
mod commit;
mod editor;
pub mod lookalike;
mod text;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tidecode_core::path::label;
use tidecode_core::permission::Need;
use tidecode_sys::fs::{link_name, load, real_path};

pub use change::{FileChange, diff};
pub use commit::commit;
pub use editor::{Buffers, Editor, commit_through, load_buffer, load_current};
pub use text::{NOT_UTF8, Text, line_end, lines, narrowed, wide_encoding, with_lf};

/// The largest file that is loaded whole, to be changed.
pub const FILE_BYTES_MAX: u64 = 128 * 1024 * 1024;

/// A file that a call names.
#[derive(Clone, Debug)]
pub struct Target {
    /// Absolute, with symlinks resolved.
    pub path: PathBuf,
    /// How to name it to the model.
    pub label: String,
    /// The symlink that the call named it by.
    link: Option<PathBuf>,
    /// For the model, if the call's name for it only looked like its own.
    pub note: Option<String>,
    /// The session's directory. If that is gone, writing this file must not make it again.
    directory: PathBuf,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Target {
    /// The file at a real path, for a session in `directory`.
    pub fn new(path: PathBuf, label: String, directory: &Path) -> Self {
        Self { path, label, link: None, note: None, directory: directory.to_owned() }
    }

    /// Makes the missing directories above the file, and adds them to `made`.
    pub(crate) fn create_parents(&self, made: &mut Vec<PathBuf>) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), |parent| create_directories(parent, &self.directory, made))
    }

    pub fn needs_to_read(&self) -> Vec<Need> {
        let link = self.link.clone().map(|path| Need::Symlink { path, edits: false });
        [Need::Read(self.path.clone())].into_iter().chain(link).collect()
    }

    pub fn needs_to_edit(&self) -> Vec<Need> {
        let link = self.link.clone().map(|path| Need::Symlink { path, edits: true });
        [Need::Edit(self.path.clone())].into_iter().chain(link).collect()
    }

    /// For a change that cannot be made: a deny on editing is a truer answer than its cause, but nobody is asked.
    pub fn needs_to_fail(&self) -> Vec<Need> {
        let names = self.link.iter().chain([&self.path]).map(|path| Need::Symlink { path: path.clone(), edits: true });
        self.needs_to_read().into_iter().chain(names).collect()
    }

    /// The file at `written`, which was called `name`. Both directories are real paths.
    pub fn at(name: &str, written: &Path, directory: &Path, secret_dir: &Path) -> Result<Self, String> {
        let path = real_path(written).map_err(|error| format!("{name}: {error}"))?;
        if path.starts_with(secret_dir) {
            return Err(format!("{name} is in tidecode's data directory, which holds keys. Tools do not open it."));
        }
        Self::resolved(name, written, path, directory)
    }

    /// Rules, approvals and the journal hold paths as text.
    pub fn resolved(name: &str, written: &Path, path: PathBuf, directory: &Path) -> Result<Self, String> {
        if path.to_str().is_none() {
            return Err(format!("{name}: its real path is not UTF-8, so only a shell command can reach it."));
        }
        let label = label(&path, directory);
        Ok(Self { link: link_name(written, &path), ..Self::new(path, label, directory) })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", self.label)
    }
}

/// Makes `path` and what is missing above it, and adds those to `made`. A `project` that is gone is not made again.
pub(crate) fn create_directories(path: &Path, project: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|directory| !directory.exists()).collect();
    if missing.iter().any(|directory| project.starts_with(directory)) {
        return Err(io::Error::other(format!("{} was deleted or renamed", project.display())));
    }
    // One at a time, where `create_dir_all` would make again a parent that has gone since the check.
    for directory in missing.into_iter().rev() {
        match fs::create_dir(directory) {
            Ok(()) => made.push(directory.to_owned()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// The bytes on disk of a file that is about to be changed, or `None` if there is none.
pub fn load_existing(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match load(path, FILE_BYTES_MAX) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        loaded => loaded.map(Some),
    }
}

/// A directory's entries in order, those of directories ending in `/`.
pub fn list(path: &Path, mut keep: impl FnMut(&Path) -> bool) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if keep(&entry.path()) {
            let slash = if entry.file_type()?.is_dir() { "/" } else { "" };
            names.push(format!("{}{slash}", entry.file_name().to_string_lossy()));
        }
    }
    names.sort_unstable();
    Ok(names)
}

/// Whether a file that starts with these bytes is something other than text.
pub fn is_binary(bytes: &[u8]) -> bool {
    memchr::memchr(0, &bytes[..bytes.len().min(8192)]).is_some()
}
