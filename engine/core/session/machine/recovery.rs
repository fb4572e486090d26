//! Turns that a crash or a shutdown cut.

use super::calls::is_approved;
use super::{Tick, TurnEffect};
use crate::session::{Call, CallId, Event, Failure, FailureKind, MessageId, Millis, Queued, Seq};
use crate::tool::Detail;

/// Watchers never get further ahead of the journal than this, so after a crash these numbers are skipped.
pub const UNSTORED_EVENTS_MAX: Seq = 65_536;
/// After this long, nobody expects an interrupted step to resume.
const RESUME_WITHIN_MS: Millis = 15 * 60 * 1000;
/// The turn itself may be what kills the process.
const CRASHES_MAX: u32 = 3;

fn interrupted(message: &str) -> Failure {
    Failure::new(FailureKind::Interrupted, message)
}

impl Tick<'_> {
    pub(super) fn recover(&mut self) {
        let Some(turn) = &self.state.turn else { return };
        let ours = self.me.server && turn.resumable;
        let stopping = turn.stopping.clone();
        let stale = self.now.saturating_sub(self.state.time) >= RESUME_WITHIN_MS;
        let open = self.state.step().filter(|step| step.ended.is_none());
        let calls = || open.into_iter().flat_map(|step| step.calls());
        let decided = calls().any(|call| is_approved(call) && call.started.is_none());
        // The questions of a call that was running end with it.
        let is_cut =
            |id: &CallId| calls().any(|call| call.id == *id && call.started.is_some() && call.subagent.is_none());
        let parked = decided || self.state.summary.asks.iter().any(|(_, ask)| !is_cut(&ask.call_id));

        for process in calls().filter(|call| call.outcome.is_none()).filter_map(|call| call.process.clone()) {
            self.sink.effect(TurnEffect::EndProcess(process));
        }
        if open.is_some_and(|step| step.finish.is_none()) {
            self.state.seq += UNSTORED_EVENTS_MAX;
            self.emit(Event::StreamInterrupted { discarded: 0 });
        }
        if let Some(failure) = stopping {
            return self.stop(*failure);
        }
        if !ours {
            return self.stop(interrupted("the turn was interrupted: its process ended; send a prompt to go on"));
        }
        if stale && !parked {
            return self.stop(interrupted("the turn was interrupted too long ago to resume; send a prompt to go on"));
        }
        self.settle_cut_step();
        if self.state.turn.as_ref().is_some_and(|turn| turn.crashes >= CRASHES_MAX) {
            self.stop(interrupted("the turn was interrupted three times without progress; send a prompt to go on"));
        }
    }

    /// Leaves the turn so that it can go on. A call that ran is never started again.
    pub(super) fn settle_cut_step(&mut self) {
        self.close_compaction();
        let Some(step) = self.state.step().filter(|step| step.ended.is_none()) else { return };
        let open = || step.calls().filter(|call| call.outcome.is_none());
        let was_running = |call: &Call| call.started.is_some() && call.subagent.is_none();
        let was_cut = |call: &Call| call.outcome.as_ref().is_some_and(|it| it.detail == Some(Detail::Interrupted));
        let goes_on = open().any(|call| call.subagent.is_some() || (call.ask.is_some() && call.started.is_none()));
        if goes_on {
            self.interrupt_calls(was_running);
        } else if step.finish.is_none() || open().any(was_running) || step.calls().any(was_cut) {
            self.close_step(&interrupted("the step was cut short when its process ended"));
        }
    }

    /// Before a request. A reply that the end of its process cut is replaced by the new one. The whole message goes,
    /// because watchers may have been shown parts of it that were never stored.
    pub(super) fn remove_cut_reply(&mut self) {
        let Some(step) = self.state.step().filter(|step| step.finish.is_none()) else { return };
        if step.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Interrupted) {
            let message_ids = vec![step.id.clone()];
            self.discard_reply();
            self.emit(Event::MessagesRemoved { message_ids });
        }
    }

    pub(super) fn cut(&mut self) {
        *self.draining = true;
        let is_own = |queued: &&Queued| !queued.resumable && *queued.process == *self.me.process;
        let own: Vec<_> = self.state.queue.iter().filter(is_own).map(|it| it.prompt.message_id.clone()).collect();
        for id in own {
            self.withdraw(id);
        }
        self.work.preparing = None;
        self.stop(interrupted("the turn was interrupted: tidecode shut down; send a prompt to go on"));
    }

    pub(super) fn orphaned(&mut self, id: MessageId) {
        if self.state.queued(&id).is_some() {
            self.withdraw(id);
            let message = "a queued prompt got no turn, because the process that accepted it has ended".to_owned();
            self.emit(Event::Warning { message });
        }
    }
}
