//! The names in a directory, and which of them git ignores. Searches and snapshots both start here.

use std::cell::LazyCell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io;
use std::path::Path;

use tidecode_sys::fs::Stamp;

use crate::IgnoreScope;
use crate::ignore::IGNORE_FILE;

const GIT: &str = ".git";
/// Only a pattern such as `*` matches this name.
const ANY_NAME: &str = "\u{1}any\u{1}";

pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
    pub status: IgnoreStatus,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IgnoreStatus {
    /// No rule ignores it.
    Visible,
    /// A rule matches, but git tracks it, or something in it.
    Tracked,
    Ignored,
    /// `.git` itself.
    Git,
}

pub struct Listing {
    pub scope: IgnoreScope,
    /// Sorted by name.
    pub entries: Vec<Entry>,
    /// The index that was asked, if a rule matched.
    asked: Option<Option<Stamp>>,
}

impl Listing {
    /// `old` is an earlier listing of the directory, whose rules are shared if they have not changed.
    pub fn read(directory: &Path, inherited: IgnoreScope, old: Option<&Self>) -> io::Result<Self> {
        let entries = entries(directory)?;
        let scope = enter(directory, &entries, inherited, old.map(|old| &old.scope));
        Ok(Self::judge(directory, entries, scope))
    }

    /// For the directory where a search starts. Rules that would hide all of it are set aside.
    pub fn read_root(directory: &Path, inherited: IgnoreScope, is_named: bool) -> io::Result<Self> {
        let entries = entries(directory)?;
        let hides_all = |scope: &IgnoreScope| {
            (is_named && scope.ignores(&directory.join(ANY_NAME), false))
                || entries.iter().all(|entry| scope.ignores(&directory.join(&entry.name), entry.kind.is_dir()))
        };
        let mut scope = enter(directory, &entries, inherited.clone(), None);
        if position(&entries, GIT.as_ref()).is_none() && hides_all(&scope) {
            let own = enter(directory, &entries, inherited.without_rules(), None);
            scope = if hides_all(&own) { own.without_rules() } else { own };
        }
        Ok(Self::judge(directory, entries, scope))
    }

    fn judge(directory: &Path, mut entries: Vec<Entry>, scope: IgnoreScope) -> Self {
        let repository = &scope.repository;
        let index = LazyCell::new(|| repository.index());
        let mut asked = None;
        let mut path = directory.to_owned();
        for entry in &mut entries {
            path.push(&entry.name);
            if entry.name == GIT {
                entry.status = IgnoreStatus::Git;
            } else if scope.ignores(&path, entry.kind.is_dir()) {
                let name = repository.name(&path);
                let is_tracked = match entry.kind.is_dir() {
                    true => index.has_files_in(name) || index.has_submodule(name),
                    false => index.has_file(name),
                };
                entry.status = if is_tracked { IgnoreStatus::Tracked } else { IgnoreStatus::Ignored };
                asked = Some(index.stamp);
            }
            path.pop();
        }
        Self { scope, entries, asked }
    }

    /// For a directory whose names are as they were: whether the rules and the index are too.
    pub fn still_holds(&self, directory: &Path, inherited: IgnoreScope) -> bool {
        enter(directory, &self.entries, inherited, Some(&self.scope)) == self.scope
            && self.asked.is_none_or(|then| then == self.scope.repository.index().stamp)
    }

    pub fn position(&self, name: &OsStr) -> Option<usize> {
        position(&self.entries, name)
    }

    /// What a directory among the entries inherits.
    pub fn scope_of(&self, entry: &Entry) -> IgnoreScope {
        self.scope.for_child(entry.status != IgnoreStatus::Visible)
    }
}

fn entries(directory: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        // It may have gone in the meantime.
        if let Ok(kind) = entry.file_type() {
            entries.push(Entry { name: entry.file_name(), kind, status: IgnoreStatus::Visible });
        }
    }
    entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Ok(entries)
}

fn position(entries: &[Entry], name: &OsStr) -> Option<usize> {
    entries.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok()
}

fn enter(directory: &Path, entries: &[Entry], mut scope: IgnoreScope, old: Option<&IgnoreScope>) -> IgnoreScope {
    if position(entries, GIT.as_ref()).is_some() {
        scope = scope.with_repository(directory, old);
    }
    if position(entries, IGNORE_FILE.as_ref()).is_some() {
        scope = scope.with_ignore_file(directory, old);
    }
    scope
}
