//! What file tools have changed lately, so that a command that ran meanwhile is not blamed for it.

use std::collections::VecDeque;
use std::sync::Mutex;

use tidecode_core::session::{Millis, PathChange};
use tidecode_sys::sync::lock;

const REMEMBERED_MAX: usize = 1_000;

#[derive(Default)]
pub struct RecentEdits(Mutex<VecDeque<PathChange>>);

impl RecentEdits {
    pub fn add(&self, edits: &[PathChange]) {
        let mut recent = lock(&self.0);
        recent.extend(edits.iter().cloned());
        let excess = recent.len().saturating_sub(REMEMBERED_MAX);
        recent.drain(..excess);
    }

    /// Drops each change that the edits since `began` explain whole.
    pub fn subtract(&self, changes: &mut Vec<PathChange>, began: Millis) {
        let recent = lock(&self.0);
        let meanwhile: Vec<&PathChange> = recent.iter().filter(|edit| edit.time > began).collect();
        changes.retain(|change| {
            let mut edits = meanwhile.iter().filter(|edit| edit.path == change.path);
            let ends = edits.clone().next().zip(edits.next_back());
            ends.is_none_or(|(first, last)| first.before != change.before || last.after != change.after)
        });
    }
}
