//! Finds the path that a model most likely meant by one that does not exist.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidecode_core::path::label;
use tidecode_exec::CallControl;
use tidecode_workspace::file::Target;
use tidecode_workspace::walk::{VisitKind, Walk};

use crate::Environment;

/// After this, the best so far is the answer.
const SEARCH_TIME_MAX: Duration = Duration::from_millis(500);
const SUGGESTIONS_MAX: usize = 3;
/// A name in another directory may have one typo.
const COST_MAX: usize = 3;
const TYPOS_MAX: usize = 2;
const LETTERS_PER_TYPO: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    File,
    FileOrDirectory,
}

/// Looks only in the session's directory, and names only what the call may read.
pub struct PathSearch {
    environment: Arc<Environment>,
    directory: PathBuf,
    wanted: Wanted,
}

/// The cost of the differences, then how many directories' names are shared. Less is more likely.
type Rank = (usize, Reverse<usize>);

impl PathSearch {
    pub fn new(environment: &Arc<Environment>, directory: &Path, wanted: Wanted) -> Self {
        Self { environment: Arc::clone(environment), directory: directory.to_owned(), wanted }
    }

    /// Why `target` could not be opened.
    pub fn explain(&self, target: &Target, error: &io::Error, run: &CallControl) -> String {
        if error.kind() != ErrorKind::NotFound {
            return target.error(error);
        }
        target.error(format_args!("No such file or directory.{}", self.suggestion(&target.path, run)))
    }

    /// A sentence with a space before it, or nothing if no path is alike.
    pub fn suggestion(&self, missing: &Path, run: &CallControl) -> String {
        let found = self.search(missing, run);
        let best = found.first().map(|(rank, _)| rank);
        let equals = found.iter().filter(|(rank, _)| Some(rank) == best);
        let names: Vec<String> = equals.map(|(_, path)| label(path, &self.directory)).collect();
        if names.is_empty() { String::new() } else { format!(" Did you mean {}?", names.join(" or ")) }
    }

    fn search(&self, missing: &Path, run: &CallControl) -> BTreeSet<(Rank, PathBuf)> {
        let deadline = Instant::now() + SEARCH_TIME_MAX;
        let cancel = &run.cancel;
        let is_over = || cancel.is_cancelled() || Instant::now() > deadline;
        let mut found = BTreeSet::new();
        let mut walk = |root: &Path, enters: &(dyn Fn(&Path) -> bool + Sync)| {
            let enters = |path: &Path| path != self.environment.secret_dir && !is_over() && enters(path);
            let walk = Walk { root, base: &self.directory, jail: self.environment.jail.as_ref(), enters: &enters };
            let visits = walk.in_order().take_while(|_| !is_over());
            let files = visits.filter(|visit| matches!(visit.kind, VisitKind::File | VisitKind::IgnoredFile));
            self.gather(files.map(|visit| visit.path), missing, &*run.readable.allows, &mut found);
        };
        // First along the path itself, which finds a typo at once in any tree, and even in an ignored directory.
        if let Some(nearest) = missing.ancestors().find(|it| it.is_dir()).filter(|it| it.starts_with(&self.directory)) {
            walk(nearest, &|directory| is_alike_so_far(missing, directory));
        }
        walk(&self.directory, &|_| true);
        found
    }

    /// Keeps the most likely of `files` and their directories. A directory is named only for a readable file in it.
    fn gather(
        &self,
        files: impl Iterator<Item = PathBuf>,
        missing: &Path,
        readable: &dyn Fn(&Path) -> bool,
        found: &mut BTreeSet<(Rank, PathBuf)>,
    ) {
        let missing = missing.strip_prefix(&self.directory).unwrap_or(missing);
        let depth = if self.wanted == Wanted::File { 1 } else { usize::MAX };
        // The directories above this path have been ranked.
        let mut last = self.directory.clone();
        for file in files {
            let new = file.ancestors().take(depth).take_while(|path| !last.starts_with(path));
            let ranked = new.filter_map(|path| Some((rank(missing, path.strip_prefix(&self.directory).ok()?)?, path)));
            let ranked: Vec<_> = ranked.collect();
            if !ranked.is_empty() && !readable(&file) {
                continue;
            }
            for (rank, path) in ranked.into_iter().filter(|(_, path)| readable(path)) {
                found.insert((rank, path.to_owned()));
                if found.len() > SUGGESTIONS_MAX {
                    found.pop_last();
                }
            }
            last = file;
        }
    }
}

/// `None` if the two names are not alike.
fn rank(missing: &Path, candidate: &Path) -> Option<Rank> {
    let name = name_cost(missing.file_name()?, candidate.file_name()?)?;
    let [wanted, found] = [missing.parent()?, candidate.parent()?];
    let place = if wanted == found {
        0
    } else if wanted.iter().count() == found.iter().count() && is_alike_so_far(wanted, found) {
        1
    } else {
        2
    };
    let shared = wanted.iter().filter(|name| found.iter().any(|other| other == *name)).count();
    (name + place <= COST_MAX).then_some((name + place, Reverse(shared)))
}

/// Whether each name in `start` is like the one at its place in `path`.
fn is_alike_so_far(path: &Path, start: &Path) -> bool {
    let mut names = path.iter();
    start.iter().all(|found| names.next().is_some_and(|wanted| name_cost(wanted, found).is_some()))
}

/// Letter case costs nothing, and a typo or another extension one.
fn name_cost(wanted: &OsStr, found: &OsStr) -> Option<usize> {
    let [wanted, found] = [wanted.to_str()?, found.to_str()?].map(str::to_lowercase);
    let stem = Path::new(&wanted).file_stem().unwrap_or_default();
    if wanted == found {
        return Some(0);
    }
    if Path::new(&found).file_stem() == Some(stem) {
        return Some(1);
    }
    let most = (stem.len() / LETTERS_PER_TYPO).min(TYPOS_MAX);
    if wanted.chars().count().abs_diff(found.chars().count()) > most {
        return None;
    }
    Some(strsim::osa_distance(&wanted, &found)).filter(|&typos| typos <= most)
}
