//! What a search skipped, and why.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tidecode_sys::sync::lock;

use crate::walk::{Visit, VisitKind};

const EXAMPLES_MAX: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    /// The permission rules forbid reading it.
    Forbidden,
    Unreadable,
    TooLarge,
    Ignored,
    Binary,
    Symlink,
}

#[derive(Default)]
pub struct Skipped(Mutex<BTreeMap<Skip, Tally>>);

#[derive(Clone, Default)]
pub struct Tally {
    pub count: usize,
    /// Those nearest the top, each after its depth.
    examples: BTreeSet<(usize, PathBuf)>,
}

impl Tally {
    pub fn examples(&self) -> impl Iterator<Item = &Path> {
        self.examples.iter().map(|(_, path)| path.as_path())
    }
}

impl Skipped {
    pub fn add(&self, why: Skip, path: &Path) {
        let example = (path.components().count(), path.to_owned());
        let mut tallies = lock(&self.0);
        let tally = tallies.entry(why).or_default();
        tally.count += 1;
        tally.examples.insert(example);
        if tally.examples.len() > EXAMPLES_MAX {
            tally.examples.pop_last();
        }
    }

    /// For what a walk found that is no regular file.
    pub fn add_visit(&self, Visit { path, kind }: &Visit) {
        match kind {
            VisitKind::File => {}
            VisitKind::Symlink => self.add(Skip::Symlink, path),
            VisitKind::IgnoredFile | VisitKind::IgnoredDirectory => self.add(Skip::Ignored, path),
            VisitKind::UnreadableDirectory => self.add(Skip::Unreadable, path),
        }
    }

    pub fn tallies(&self) -> BTreeMap<Skip, Tally> {
        lock(&self.0).clone()
    }
}
