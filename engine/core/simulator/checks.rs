//! The invariants.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use super::clients::SimulatedWatch;
use super::process::SimulatedAddress;
use crate::session::machine::UNSTORED_EVENTS_MAX;
use crate::session::{CallId, Command, Event, MessageId, Record, SessionId};

/// A run of many seeds must meet each of these.
pub const SITUATIONS: [&str; 17] = [
    "turn",
    "effect",
    "ask",
    "cancel",
    "undo or redo",
    "fork",
    "posted command",
    "resumed watch",
    "unloaded session",
    "crash",
    "freeze",
    "shutdown",
    "lost lease",
    "failed commit",
    "doubtful commit",
    "fenced append",
    "recovered reply",
];

#[derive(Debug, Default, PartialEq)]
pub struct History {
    pub counts: BTreeMap<&'static str, u64>,
    /// Each with whether it was acknowledged.
    pub prompts: BTreeMap<(SessionId, MessageId), bool>,
    pub cancelled: BTreeSet<SessionId>,
    effects: BTreeSet<CallId>,
}

impl World {
    pub fn count(&mut self, situation: &'static str) {
        self.trace(format_args!("{situation}"));
        *self.history.counts.entry(situation).or_default() += 1;
    }

    /// There is one writer: an append comes from the owner, and goes on where the journal ends.
    pub fn check_append(&mut self, writer: &SimulatedAddress, records: &[Record]) {
        let stored = &self.store.sessions[&writer.session];
        assert_eq!(stored.owner, Some(writer.process), "another process has the claim");
        let mut last = stored.state.seq;
        for record in records {
            let skips = record.seq == last + 1 + UNSTORED_EVENTS_MAX;
            let is_recovery = skips && matches!(record.event, Event::StreamInterrupted { .. });
            assert!(record.seq == last + 1 || is_recovery, "event {} follows event {last}", record.seq);
            last = record.seq;
            if is_recovery {
                self.count("recovered reply");
            } else if record.event.ends_turn() {
                self.count("turn");
            }
        }
    }

    /// An effect happens once, and only after the journal says that it may have.
    pub fn check_effect(&mut self, session: &SessionId, call: &CallId) {
        self.count("effect");
        assert!(self.history.effects.insert(call.clone()), "{call} ran twice");
        let records = &self.store.sessions[session].records;
        let is_start = |record: &Record| matches!(&record.event, Event::ToolCallRunning { call_id } if call_id == call);
        assert!(records.iter().rev().any(is_start), "{call} ran before its start was stored");
    }

    /// A prompt is acknowledged only once it is in the journal or in the inbox.
    pub fn check_acknowledged(&self, session: &SessionId, id: &MessageId) {
        let stored = &self.store.sessions[session];
        let is_posted = stored
            .inbox
            .iter()
            .any(|entry| matches!(&entry.command, Ok(Command::Prompt { prompt, .. }) if prompt.message_id == *id));
        assert!(is_posted || count_queued(&stored.records, id) > 0, "{id} was acknowledged and is not stored");
    }

    /// What is still to happen, if anything.
    pub fn unfinished(&self) -> Option<String> {
        for (id, stored) in &self.store.sessions {
            let is_claimed = stored.owner.is_some_and(|owner| self.processes[owner].is_alive);
            if stored.state.is_busy() || !stored.inbox.is_empty() {
                return Some(format!("{id} still has work"));
            }
            if is_claimed {
                return Some(format!("{id} is idle and still claimed"));
            }
        }
        let is_behind = |watch: &&SimulatedWatch| {
            watch.seen.last().is_none_or(|last| last.seq < self.store.sessions[&watch.session].state.seq)
        };
        self.watches.iter().find(is_behind).map(|watch| format!("a watcher of {} is behind", watch.session))
    }

    pub fn check_end(&self) {
        assert_eq!(self.unfinished(), None);
        for ((session, id), is_acknowledged) in &self.history.prompts {
            self.check_prompt(session, id, *is_acknowledged);
        }
        for (id, stored) in &self.store.sessions {
            let count = |is_it: fn(&Event) -> bool| stored.records.iter().filter(|it| is_it(&it.event)).count();
            let started = count(|event| matches!(event, Event::TurnStarted { .. }));
            assert_eq!(started, count(Event::ends_turn), "a turn of {id} has no end, or two");
            for call in stored.state.steps().flat_map(|step| step.calls()) {
                assert!(call.outcome.is_some(), "{} has no outcome", call.id);
            }
        }
        for watch in &self.watches {
            check_seen(&watch.seen, &self.store.sessions[&watch.session].records);
        }
    }

    /// No acknowledged prompt is lost, and none is run twice.
    fn check_prompt(&self, session: &SessionId, id: &MessageId, is_acknowledged: bool) {
        let records = &self.store.sessions[session].records;
        let queued = count_queued(records, id);
        assert!(queued == 1 || queued == 0 && !is_acknowledged, "{id} was queued {queued} times");
        let mut may_be_withdrawn = self.history.cancelled.contains(session);
        let mut endings = 0;
        for record in records {
            match &record.event {
                // On one machine, a prompt whose process has ended may give way to a user who has moved on.
                Event::PromptQueued { prompt, process, .. } if prompt.message_id == *id => {
                    let accepter = &self.processes[process.parse::<usize>().unwrap()];
                    may_be_withdrawn |= !self.is_cluster && (!accepter.is_alive || accepter.is_closing);
                }
                Event::PromptWithdrawn { message_id } if message_id == id => {
                    assert!(may_be_withdrawn, "{id} was withdrawn for no reason");
                    endings += 1;
                }
                Event::TurnStarted { turn_id: other, .. } | Event::UserSteered { message_id: other, .. } => {
                    endings += usize::from(other == id);
                }
                _ => {}
            }
        }
        assert_eq!(endings, queued, "{id} left the queue {endings} times");
    }
}

fn count_queued(records: &[Record], id: &MessageId) -> usize {
    let is_it =
        |record: &&Record| matches!(&record.event, Event::PromptQueued { prompt, .. } if prompt.message_id == *id);
    records.iter().filter(is_it).count()
}

/// A watcher sees each stored event once and in order. Besides those, it sees only deltas that a crash has cut.
fn check_seen(seen: &[Record], journal: &[Record]) {
    assert!(seen.is_sorted_by(|one, next| one.seq < next.seq), "a watcher saw an event twice, or out of order");
    let mut stored = journal.iter().peekable();
    for record in seen {
        match stored.next_if(|stored| stored.seq <= record.seq) {
            Some(stored) => assert_eq!(record, stored, "a watcher missed an event, or saw another"),
            None => {
                let is_cut = stored.peek().is_some_and(|next| matches!(next.event, Event::StreamInterrupted { .. }));
                assert!(record.event.is_streamed() && is_cut, "a watcher saw {record:?}, which was never stored");
            }
        }
    }
    assert_eq!(stored.next(), None, "a watcher missed an event");
}
