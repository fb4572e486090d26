//! Finding what to hide in a tree. A directory is read again only if it, or the rules, changed since the last command.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use tidecode_core::permission::{FilterKey, PACKAGE_DIRECTORIES, ReadFilter, is_secret_file};
use tidecode_sys::fs::{Stamp, is_dependable};
use tidecode_sys::now;
use tidecode_sys::sync::lock;

const CACHED_MAX: usize = 16;

/// The latest first.
static CACHE: Mutex<Vec<Arc<CachedSurvey>>> = Mutex::new(Vec::new());

pub enum Finding {
    Denied,
    /// A denied symlink. Its target may change while its directory does not, so the target is not cached.
    DeniedLink,
    Git,
    Dir,
}

/// A directory's entries, without the files and symlinks that may be read.
pub type Findings = Arc<[(PathBuf, Finding)]>;

struct CachedSurvey {
    top: PathBuf,
    filter_key: Option<Arc<FilterKey>>,
    dirs: HashMap<OsString, (Stamp, Findings)>,
}

impl CachedSurvey {
    fn is_like(&self, other: &Self) -> bool {
        self.top == other.top && self.filter_key == other.filter_key
    }
}

pub struct Survey<'a> {
    readable: &'a ReadFilter,
    started_ns: i64,
    old: Option<Arc<CachedSurvey>>,
    new: CachedSurvey,
}

impl<'a> Survey<'a> {
    pub fn start(top: &Path, readable: &'a ReadFilter) -> Self {
        let new = CachedSurvey { top: top.to_owned(), filter_key: readable.cache_key.clone(), dirs: HashMap::new() };
        let old = lock(&CACHE).iter().find(|it| it.is_like(&new)).cloned();
        Self { readable, started_ns: now().cast_signed() * 1_000_000, old, new }
    }

    pub fn list(&mut self, dir: PathBuf) -> io::Result<Findings> {
        let stamp = Stamp::at(&dir)?.ok_or(io::ErrorKind::NotFound)?;
        let known = self.old.as_ref().and_then(|old| old.dirs.get(dir.as_os_str()));
        let (listing, is_cacheable) = match known {
            Some((known, listing)) if *known == stamp => (Arc::clone(listing), true),
            _ => (self.read(&dir)?, stamp.is_older_than(self.started_ns) && is_dependable(&dir)),
        };
        if is_cacheable {
            self.new.dirs.insert(dir.into(), (stamp, Arc::clone(&listing)));
        }
        Ok(listing)
    }

    fn read(&self, dir: &Path) -> io::Result<Findings> {
        let mut listing = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let Ok(kind) = entry.file_type() else { continue };
            let path = entry.path();
            let name = entry.file_name();
            let readable = &self.readable.allows;
            // A directory called `.env` is Python's, and no secret.
            let is_venv = || kind.is_dir() && is_secret_file(&name.to_string_lossy()) && readable(&path.join("bin"));
            if !readable(&path) && !is_venv() {
                listing.push((path, if kind.is_symlink() { Finding::DeniedLink } else { Finding::Denied }));
            } else if name == ".git" && !kind.is_symlink() {
                listing.push((path, Finding::Git));
            } else if kind.is_dir() && !(self.readable.only_secrets && PACKAGE_DIRECTORIES.iter().any(|it| name == *it))
            {
                listing.push((path, Finding::Dir));
            }
        }
        Ok(listing.into())
    }

    /// Keeps what was found for the next command.
    pub fn finish(self) {
        if self.new.filter_key.is_some() {
            let mut cache = lock(&CACHE);
            cache.retain(|known| !known.is_like(&self.new));
            cache.insert(0, Arc::new(self.new));
            cache.truncate(CACHED_MAX);
        }
    }
}
