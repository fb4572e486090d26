//! A git repository, read with gix. Nothing is written, and no program is run.

mod attributes;
mod changes;
mod config;
mod head;
mod index;
mod objects;
mod stall;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub use gix_hash::ObjectId;
use gix_object::bstr::ByteSlice;
use tidecode_sys::fs::{self, Stamp};
use tidecode_sys::jail::Jail;
use tidecode_sys::sync::lock;

use crate::ignore::Rules;
pub use attributes::{Attributes, Conversion};
pub use changes::{ChangeKind, Comparison};
use config::GitConfig;
pub use head::Head;
pub use index::Index;
pub use objects::Objects;

/// Git ignores a larger list of patterns.
const LIST_BYTES_MAX: u64 = 100 << 20;
const PATH_FILE_BYTES_MAX: u64 = 4096;

/// Where git keeps a checkout's own files, and those that it shares with its worktrees.
#[derive(PartialEq, Eq)]
pub struct GitDirs {
    pub own: PathBuf,
    pub common: PathBuf,
}

impl GitDirs {
    pub fn of(top: &Path) -> Self {
        // gix's own functions for these files would wait for ever on a named pipe.
        let load = |path: PathBuf| fs::load(&path, PATH_FILE_BYTES_MAX).ok();
        let named = load(top.join(".git")).and_then(|file| gix_discover::parse::gitdir(&file).ok());
        let own = named.and_then(|path| top.join(path).canonicalize().ok()).unwrap_or_else(|| top.join(".git"));
        let named = load(own.join("commondir")).map(|path| own.join(path.trim_ascii_end().to_path_lossy()));
        Self { common: named.and_then(|path| path.canonicalize().ok()).unwrap_or_else(|| own.clone()), own }
    }
}

/// A directory that is in no repository counts as one that tracks nothing.
pub struct Repository {
    pub top: PathBuf,
    pub jail: Option<Jail>,
    /// `core.excludesFile` and `info/exclude`, which apply below every `.gitignore`.
    pub excludes: Arc<Rules>,
    pub config: GitConfig,
    directories: GitDirs,
    index: Mutex<Arc<Index>>,
}

impl Repository {
    /// Gives `old` again if nothing has changed.
    pub fn open(top: &Path, jail: Option<&Jail>, old: Option<&Arc<Self>>) -> Arc<Self> {
        let directories = GitDirs::of(top);
        let config = GitConfig::read(top, &directories, jail);
        let old = old.filter(|old| old.top == top && old.directories == directories && old.config == config);
        let lists = [&config.excludes_file, &directories.common.join("info/exclude")];
        let lists = lists.map(|path| read(path, LIST_BYTES_MAX, jail).unwrap_or_default());
        let excludes = Rules::new(top, lists.into(), None, old.map(|old| &old.excludes));
        match old {
            Some(old) if Arc::ptr_eq(&old.excludes, &excludes) => Arc::clone(old),
            _ => {
                let index = Mutex::default();
                Arc::new(Self { top: top.to_owned(), jail: jail.cloned(), excludes, config, directories, index })
            }
        }
    }

    /// Whether `directory` is the top of a checkout. A stray `.git` does not make it one.
    pub fn is_at(directory: &Path) -> bool {
        GitDirs::of(directory).own.join("HEAD").symlink_metadata().is_ok()
    }

    /// The top of the checkout that `directory` is in.
    pub fn find<'a>(directory: &'a Path, jail: Option<&Jail>) -> Option<&'a Path> {
        let mut inside = directory.ancestors().take_while(|it| jail.is_none_or(|jail| it.starts_with(&jail.dir)));
        inside.find(|directory| Self::is_at(directory))
    }

    /// Whether its objects go when its directory is removed. Those of a submodule or a worktree do not.
    pub fn holds_its_objects(&self) -> bool {
        self.directories.common.starts_with(&self.top)
    }

    /// One of git's own files that is a named pipe. Git would wait on it for ever.
    pub fn named_pipe(&self) -> Option<PathBuf> {
        let GitConfig { files, excludes_file, attributes_file, .. } = &self.config;
        let info = ["info/exclude", "info/attributes"].map(|name| self.directories.common.join(name));
        let top_attributes = self.top.join(".gitattributes");
        let mut all = files.iter().chain(&info).chain([excludes_file, attributes_file, &top_attributes]);
        let is_inside = |path: &Path| self.jail.as_ref().is_none_or(|jail| jail.resolve(path).is_ok());
        all.find(|path| path.metadata().is_ok_and(|it| fs::is_named_pipe(it.file_type())) && is_inside(path)).cloned()
    }

    /// A path in the checkout, as the index spells it.
    pub fn name<'a>(&self, path: &'a Path) -> &'a [u8] {
        below(&self.top, path)
    }

    /// The index as it is now.
    pub fn index(&self) -> Arc<Index> {
        let stamp = Stamp::of_target(&self.directories.own.join("index")).ok();
        let mut index = lock(&self.index);
        if index.stamp != stamp {
            *index = Arc::new(Index::read(self, stamp));
        }
        Arc::clone(&index)
    }
}

/// The part of `path` after `directory`, which it starts with.
pub fn below<'a>(directory: &Path, path: &'a Path) -> &'a [u8] {
    let rest = &path.as_os_str().as_encoded_bytes()[directory.as_os_str().len()..];
    rest.strip_prefix(b"/").unwrap_or(rest)
}

/// A `.gitignore` or `.gitattributes`. Like git, this follows no symlink.
pub fn read_list(path: &Path) -> Vec<u8> {
    fs::load(path, LIST_BYTES_MAX).unwrap_or_default()
}

/// A file that git's config or layout names. Anything but a regular file inside the jail counts as missing.
fn read(path: &Path, bytes_max: u64, jail: Option<&Jail>) -> Option<Vec<u8>> {
    path.symlink_metadata().ok()?;
    let real = jail.map_or_else(|| fs::real_path(path), |jail| jail.resolve(path));
    fs::load(&real.ok()?, bytes_max).ok()
}
