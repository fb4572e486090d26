//! A quick `git status`: it runs no program, and gives up on a large repository.

use std::path::{Path, PathBuf};
use std::time::Instant;

use tidecode_sys::jail::within;

use crate::listing::{IgnoreStatus, Listing};
use crate::repository::{Comparison, Repository};
use crate::{ChangeKind, Dir, Head, IgnoreScope};

/// How many names are read in the search for untracked files.
const ENTRIES_MAX: usize = 20_000;

pub struct Checkout {
    pub head: Head,
    /// Those in the directory, by kind and then by path. `None` if they could not be counted within the limits.
    pub changes: Option<Vec<ChangedPath>>,
    /// Whether `changes` has those that are only staged.
    pub has_staged: bool,
    /// Whether the directory is the repository's root.
    pub is_top: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangedPath {
    pub kind: ChangeKind,
    pub path: PathBuf,
    /// Set for a directory in which nothing is tracked.
    pub first_file: Option<PathBuf>,
}

impl ChangedPath {
    pub fn file(&self) -> &Path {
        self.first_file.as_ref().unwrap_or(&self.path)
    }
}

impl Dir {
    /// `None` outside a repository.
    pub fn checkout(&self, deadline: Instant) -> Option<Checkout> {
        let jail = self.jail.as_ref();
        let look = || {
            Repository::find(&self.root, jail)?;
            let scope = IgnoreScope::above(&self.root, &self.root, jail);
            let head = scope.repository.head();
            let (changes, has_staged) = self.changed_paths(&scope, &head, deadline).unzip();
            let is_top = scope.repository.top == self.root;
            Some(Checkout { head, changes, has_staged: has_staged.unwrap_or_default(), is_top })
        };
        within(jail, look).ok()?
    }

    fn changed_paths(&self, scope: &IgnoreScope, head: &Head, deadline: Instant) -> Option<(Vec<ChangedPath>, bool)> {
        let mut comparison = Comparison::new(&scope.repository, &self.root, deadline)?;
        comparison.add_unstaged()?;
        // Objects are mapped into memory, so one user who cut a pack short could end a shared server.
        let has_staged = self.jail.is_none() && comparison.add_staged(head).is_some();
        let mut changes = Untracked { entries_left: ENTRIES_MAX, deadline }.find(&self.root, scope.clone())?;
        changes.extend(comparison.into_changes().map(|(path, kind)| ChangedPath { kind, path, first_file: None }));
        changes.retain(|change| self.shows(change.file()));
        changes.sort();
        Some((changes, has_staged))
    }
}

/// Each search gives `None` once a limit is reached.
struct Untracked {
    entries_left: usize,
    deadline: Instant,
}

impl Untracked {
    fn find(&mut self, root: &Path, scope: IgnoreScope) -> Option<Vec<ChangedPath>> {
        let repository = scope.repository.clone();
        let index = repository.index();
        let mut found = Vec::new();
        let mut directories = vec![(root.to_owned(), scope)];
        while let Some((directory, scope)) = directories.pop() {
            let Some(listing) = self.list(&directory, scope)? else { continue };
            for entry in listing.entries.iter().filter(|entry| entry.status == IgnoreStatus::Visible) {
                let path = directory.join(&entry.name);
                let name = repository.name(&path);
                if entry.kind.is_dir() && index.has_files_in(name) {
                    directories.push((path, listing.scope_of(entry)));
                } else if entry.kind.is_dir() && !index.has_submodule(name) {
                    if let first_file @ Some(_) = self.first_file(&path, listing.scope_of(entry))? {
                        found.push(ChangedPath { kind: ChangeKind::New, path, first_file });
                    }
                } else if (entry.kind.is_file() || entry.kind.is_symlink()) && !index.has_file(name) {
                    found.push(ChangedPath { kind: ChangeKind::New, path, first_file: None });
                }
            }
        }
        Some(found)
    }

    /// Git names an untracked directory only if something in it is not ignored.
    fn first_file(&mut self, top: &Path, scope: IgnoreScope) -> Option<Option<PathBuf>> {
        let mut directories = vec![(top.to_owned(), scope)];
        while let Some((directory, scope)) = directories.pop() {
            let Some(listing) = self.list(&directory, scope)? else { continue };
            for entry in listing.entries.iter().filter(|entry| entry.status == IgnoreStatus::Visible) {
                let path = directory.join(&entry.name);
                if !entry.kind.is_dir() {
                    return Some(Some(path));
                }
                directories.push((path, listing.scope_of(entry)));
            }
        }
        Some(None)
    }

    /// A directory that cannot be read has no listing.
    fn list(&mut self, directory: &Path, scope: IgnoreScope) -> Option<Option<Listing>> {
        let listing = Listing::read(directory, scope, None).ok();
        self.entries_left = self.entries_left.checked_sub(listing.as_ref().map_or(0, |it| it.entries.len()))?;
        (Instant::now() < self.deadline).then_some(listing)
    }
}
