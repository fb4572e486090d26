//! When a reply's events go to its session. Each message has a cost, so the events of a burst share one.

use std::time::Duration;

use tidecode_core::model::StreamEvent;
use tokio::time::Instant;

/// How long an event may wait for the next.
const WAIT_MAX: Duration = Duration::from_millis(2);
/// Keeps one hand-over from holding up the other sessions of its thread.
const EVENTS_MAX: usize = 64;

#[derive(Default)]
pub(super) struct EventBatch {
    events: Vec<StreamEvent>,
    /// When the oldest of them must go.
    due: Option<Instant>,
    /// When events came last.
    last: Option<Instant>,
    taken: usize,
}

pub(super) enum Timing {
    Now,
    By(Instant),
    Unchanged,
}

impl EventBatch {
    /// Events wait only if the reply's pace promises more before they are due. So the first never does, nor does a
    /// stream at a model's pace.
    pub fn add(&mut self, mut events: Vec<StreamEvent>, now: Instant) -> Timing {
        if events.is_empty() {
            return Timing::Unchanged;
        }
        let is_first = self.events.is_empty();
        if is_first {
            self.events = events;
        } else {
            self.events.append(&mut events);
        }
        let due = *self.due.get_or_insert(now + WAIT_MAX);
        let next = self.last.replace(now).map(|last| now + (now - last));
        match next.is_some_and(|next| next < due) && self.events.len() < EVENTS_MAX {
            true if is_first => Timing::By(due),
            true => Timing::Unchanged,
            false => Timing::Now,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn take(&mut self) -> Vec<StreamEvent> {
        self.due = None;
        self.taken += 1;
        std::mem::take(&mut self.events)
    }

    /// How many batches there have been.
    pub fn taken(&self) -> usize {
        self.taken
    }
}
