//! Storing events, one append at a time, and what waits for that.

use std::mem::{Discriminant, discriminant, take};

use super::{Append, Effect, Host, Ownership, Timer};
use crate::Error;
use crate::permission::Rule;
use crate::session::fanout::Fanout;
use crate::session::machine::{self as turn, Sink, UNSTORED_EVENTS_MAX};
use crate::session::{Activity, Blobs, Millis, Record, Seq, State};

/// Deltas are flushed at multiples of this interval, so that all sessions share one commit.
const FLUSH_EVERY_MS: Millis = 250;

/// Events on their way into the journal.
pub(super) struct Outbox<C> {
    records: Vec<Record>,
    blobs: Blobs,
    rules: Vec<Rule>,
    /// The event of the latest answer that chose rules.
    rules_seq: Seq,
    /// A preparation that waits for that event.
    pub held: Option<turn::TurnEffect>,
    /// The last event that must be committed before anyone is told of it.
    pub gate: Seq,
    /// The last event that is committed.
    pub stored: Seq,
    /// The last event of the append under way.
    appending: Option<Seq>,
    flush: Flush,
    has_summary_changed: bool,
    activity: Discriminant<Activity>,
    /// `(awaited, client, answer)`: the client gets its answer once the event `awaited` is committed.
    answers: Vec<(Seq, C, Seq)>,
}

#[derive(PartialEq)]
enum Flush {
    Unscheduled,
    Scheduled,
    Due,
}

impl<C> Default for Outbox<C> {
    fn default() -> Self {
        Self {
            records: Vec::new(),
            blobs: Blobs::default(),
            rules: Vec::new(),
            rules_seq: 0,
            held: None,
            gate: 0,
            stored: 0,
            appending: None,
            flush: Flush::Unscheduled,
            has_summary_changed: false,
            activity: discriminant(&Activity::Idle),
            answers: Vec::new(),
        }
    }
}

impl<C> Outbox<C> {
    pub fn is_empty(&self) -> bool {
        self.appending.is_none() && self.records.is_empty()
    }

    pub fn flush_is_due(&mut self) {
        self.flush = if self.records.is_empty() { Flush::Unscheduled } else { Flush::Due };
    }

    pub fn save_rules(&mut self, rules: Vec<Rule>) {
        self.rules.extend(rules);
        self.rules_seq = self.gate;
    }

    pub fn has_unsaved_rules(&self) -> bool {
        self.rules_seq > self.stored
    }

    /// Drops all that is not stored.
    pub fn fail(&mut self, error: &Error, host: &mut dyn Host<C>) {
        for (_, client, _) in take(self).answers {
            host.answer(client, Err(error.clone()));
        }
    }
}

/// Takes the turn machine's output.
pub(super) struct Recorder<'a, C> {
    pub outbox: &'a mut Outbox<C>,
    pub fanout: &'a mut Fanout,
    pub effects: &'a mut Vec<turn::TurnEffect>,
    pub host: &'a mut dyn Host<C>,
}

impl<C> Sink for Recorder<'_, C> {
    fn record(&mut self, state: &mut State, mut record: Record) {
        let outbox = &mut *self.outbox;
        let is_streamed = record.event.is_streamed();
        if !is_streamed || record.seq - outbox.gate >= UNSTORED_EVENTS_MAX / 2 {
            outbox.gate = record.seq;
        }
        let activity = discriminant(&state.summary.status);
        outbox.has_summary_changed |= std::mem::replace(&mut outbox.activity, activity) != activity;
        if !is_streamed {
            outbox.has_summary_changed |= state.summary.updated == record.time
                || record.event.answer().is_some()
                || matches!(state.summary.status, Activity::Retry { .. });
            self.host.observe(state, &record);
        }
        self.fanout.push(state, &record, outbox.gate);
        if let Some(abridged) = record.event.abridge(&mut outbox.blobs) {
            if let Some(blob) = abridged.blob() {
                state.mark_in_blob(&record.event, (blob.clone(), record.event.bytes()), true);
            }
            record.event = abridged;
        }
        outbox.records.push(record);
    }

    fn effect(&mut self, effect: turn::TurnEffect) {
        self.effects.push(effect);
    }
}

impl<C> Ownership<C> {
    /// Gives the client `answer` once the event `seq` is committed.
    pub(super) fn answer_after(&mut self, seq: Seq, client: C, answer: Seq, host: &mut dyn Host<C>) {
        if seq <= self.outbox.stored {
            host.answer(client, Ok(answer));
        } else {
            self.outbox.answers.push((seq, client, answer));
        }
    }

    /// Starts an append if one is due.
    pub(super) fn commit(&mut self, host: &mut dyn Host<C>) {
        let outbox = &mut self.outbox;
        let state = self.turn.state();
        let Some(epoch) = self.claim.filter(|_| outbox.appending.is_none() && !outbox.records.is_empty()) else {
            return;
        };
        match outbox.flush {
            Flush::Due => outbox.flush = Flush::Unscheduled,
            _ if outbox.gate > outbox.stored || !outbox.answers.is_empty() => {}
            Flush::Scheduled => return,
            Flush::Unscheduled => {
                outbox.flush = Flush::Scheduled;
                let after_ms = FLUSH_EVERY_MS - self.now % FLUSH_EVERY_MS;
                return host.perform(state, Effect::SetTimer { timer: Timer::Flush, after_ms });
            }
        }
        outbox.appending = Some(state.seq);
        let append = Append {
            epoch,
            records: take(&mut outbox.records),
            blobs: take(&mut outbox.blobs),
            summary: take(&mut outbox.has_summary_changed).then(|| Box::new(state.summary.clone())),
            drained: take(&mut self.inbox.drained),
            rules: take(&mut outbox.rules),
        };
        host.perform(state, Effect::Append(append));
    }

    pub(super) fn appended(&mut self, appended: Result<bool, Error>, host: &mut dyn Host<C>) {
        // There is none if the session was deleted meanwhile.
        let Some(seq) = self.outbox.appending.take() else { return };
        match appended {
            Ok(true) => self.outbox.stored = seq,
            Ok(false) => return self.stop(None, host),
            Err(error) => return self.stop(Some(error), host),
        }
        self.fanout.deliver(self.turn.state(), self.outbox.gate, seq);
        for (_, client, answer) in self.outbox.answers.extract_if(.., |(awaited, ..)| *awaited <= seq) {
            host.answer(client, Ok(answer));
        }
        if !self.outbox.has_unsaved_rules()
            && let Some(effect @ turn::TurnEffect::Prepare { ticket, .. }) = self.outbox.held.take()
            && self.turn.awaits(ticket)
        {
            host.perform(self.state(), Effect::Turn(effect));
        }
    }
}
