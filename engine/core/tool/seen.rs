//! What a session knows of files, from the results of its own calls.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Outcome;

/// Line numbers, from 1.
pub type Lines = Range<u32>;

pub const ALL_LINES: Lines = 1..u32::MAX;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SeenFiles {
    /// A hash of each file as the model last saw any of it.
    pub hashes: HashMap<PathBuf, String>,
    /// The lines of that content which no call has shown.
    unread: HashMap<PathBuf, Vec<Lines>>,
}

/// How much the model knows of a file's present content.
#[derive(PartialEq)]
pub enum Knowledge {
    Whole,
    /// This is the first line that it was not shown, or not to its end.
    UnreadFrom(u32),
    Outdated,
    Nothing,
}

impl SeenFiles {
    pub fn add(&mut self, outcome: &Outcome) {
        for (path, hash) in &outcome.seen {
            let left_out = outcome.unread.iter().find(|(partial, _)| partial == path);
            let mut unread = left_out.map(|(_, lines)| lines.clone()).unwrap_or_default();
            let earlier = self.unread.remove(path).unwrap_or_default();
            // Pages of the same content add up.
            if self.hashes.insert(path.clone(), hash.clone()).as_ref() == Some(hash) {
                unread = common(&unread, &earlier);
            }
            if !unread.is_empty() {
                self.unread.insert(path.clone(), unread);
            }
        }
    }

    pub fn knowledge(&self, path: &Path, content: &[u8]) -> Knowledge {
        let unread = self.unread.get(path).and_then(|unread| unread.first());
        match (self.hashes.get(path), unread) {
            (None, _) => Knowledge::Nothing,
            (Some(known), _) if *known != hash(content) => Knowledge::Outdated,
            (Some(_), Some(lines)) => Knowledge::UnreadFrom(lines.start),
            (Some(_), None) => Knowledge::Whole,
        }
    }
}

impl<'a> FromIterator<&'a Outcome> for SeenFiles {
    fn from_iter<I: IntoIterator<Item = &'a Outcome>>(outcomes: I) -> Self {
        let mut seen = Self::default();
        for outcome in outcomes {
            seen.add(outcome);
        }
        seen
    }
}

/// The lines that are in both lists, each of which is in order.
fn common(first: &[Lines], second: &[Lines]) -> Vec<Lines> {
    let pairs = first.iter().flat_map(|a| second.iter().map(move |b| a.start.max(b.start)..a.end.min(b.end)));
    pairs.filter(|lines| !lines.is_empty()).collect()
}

/// The hash by which a session remembers a file's content.
pub fn hash(bytes: &[u8]) -> String {
    hash_text(xxhash_rust::xxh3::xxh3_64(bytes))
}

pub fn hash_text(hash: u64) -> String {
    format!("{hash:016x}")
}
