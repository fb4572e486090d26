//! Following the journal, and taking and releasing the claim.

use super::{Cause, Effect, Holder, Host, Inbox, InboxEntry, Operation, Ownership, SessionRequest, Snapshot, refuse};
use crate::Error;
use crate::session::machine::{self as turn, Machine};
use crate::session::{Command, Event, Millis, Record, State};

/// An event's time is taken a little before it is committed, and perhaps on another machine.
pub const COMMIT_LAG_MS: Millis = 2_000;

type LoadResult = Result<Option<Snapshot>, Error>;

impl<C> Ownership<C> {
    /// Reads what is new, takes the claim if the request or abandoned work needs it, and serves the request.
    pub(super) fn catch_up(&mut self, cause: Cause<C>, since: Millis, host: &mut dyn Host<C>) {
        let after = self.state().seq;
        let is_prompt = matches!(cause, Some((SessionRequest::Command(Command::Prompt { .. }), _)));
        if after > 0 && !self.state().is_busy() && is_prompt {
            return self.take_claim(cause, host);
        }
        let since = match since {
            _ if after > 0 => 0,
            _ if !self.fanout.is_broadcast() => Millis::MAX,
            // Another node's notification may come after this load, and would then find nothing to broadcast.
            Millis::MAX if self.me.is_node => self.now.saturating_sub(COMMIT_LAG_MS),
            since => since,
        };
        self.begin(Operation::Load { cause, since }, Effect::Load { after, since }, host);
    }

    pub(super) fn loaded(&mut self, loaded: LoadResult, cause: Cause<C>, since: Millis, host: &mut dyn Host<C>) {
        match loaded {
            Ok(Some(snapshot)) => {
                let takes_claim = match self.follow(snapshot, since) {
                    Holder::Nobody => self.wants_claim(&cause, host),
                    // A failed commit left the claim here, where it keeps other processes out until it is released.
                    Holder::ThisProcess(_) => true,
                    Holder::AnotherProcess => false,
                };
                if takes_claim {
                    self.take_claim(cause, host);
                } else {
                    self.serve(cause, host);
                }
            }
            Ok(None) => self.session_gone(cause, host),
            // The journal cannot be folded, so all that can be done with the session is to delete it.
            Err(Error::Damaged(_)) if matches!(cause, Some((SessionRequest::Delete, _))) => self.serve(cause, host),
            Err(error @ Error::Damaged(_)) => {
                self.inbox.must_retry = false;
                self.fanout.fail(&error);
                self.fail_waiters(&error, host);
                self.begin(Operation::MarkDamaged(cause, error), Effect::MarkDamaged, host);
            }
            Err(error) => {
                self.inbox.must_retry |= cause.is_none();
                refuse(cause, error, host);
            }
        }
    }

    fn follow(&mut self, snapshot: Snapshot, since: Millis) -> Holder {
        if let Some(base) = snapshot.base {
            self.turn = Machine::new(*base, self.me.clone());
        }
        for record in &snapshot.records {
            self.turn.follow(record);
            if record.time >= since {
                self.fanout.push(self.turn.state(), record, self.outbox.gate);
            }
        }
        self.outbox.stored = self.state().seq;
        self.inbox.must_retry = false;
        self.inbox.waiting = snapshot.inbox;
        snapshot.holder
    }

    /// With nobody else holding the claim: is it for this process to take?
    fn wants_claim(&self, cause: &Cause<C>, host: &dyn Host<C>) -> bool {
        let state = self.state();
        let is_server_prompt = |command: &Command| matches!(command, Command::Prompt { resumable: true, .. });
        // A dead server's work is left for the next server, unless a user moves on without it.
        let is_left_for_server =
            !self.me.server && (state.is_resumable() || self.inbox.commands().any(is_server_prompt));
        if let Some((SessionRequest::Command(command), _)) = cause {
            let changes_something = state.is_busy() || (!command.is_done(state) && command.check(state).is_ok());
            return changes_something && (command.moves_on() || !is_left_for_server);
        }
        let next = state.queue.front().filter(|_| state.turn.is_none());
        let is_handed_over =
            next.is_some_and(|next| !self.me.runs(&next.process, next.resumable) && host.is_alive(&next.process));
        (state.is_busy() || self.inbox.commands().next().is_some())
            && (!is_left_for_server || self.has_own_prompt())
            && !is_handed_over
            && !host.is_closing()
    }

    fn take_claim(&mut self, cause: Cause<C>, host: &mut dyn Host<C>) {
        self.begin(Operation::TakeClaim(cause), Effect::TakeClaim { after: self.state().seq }, host);
    }

    pub(super) fn claimed(&mut self, loaded: LoadResult, cause: Cause<C>, host: &mut dyn Host<C>) {
        let snapshot = match loaded {
            Ok(Some(snapshot)) => snapshot,
            Ok(None) => return self.session_gone(cause, host),
            Err(error @ Error::Damaged(_)) => {
                refuse(cause, error.clone(), host);
                return self.stop(Some(error), host);
            }
            Err(error) => {
                self.inbox.must_retry = true;
                // A full disk is no reason to refuse a reader.
                return match cause {
                    Some((SessionRequest::Command(_), _)) => refuse(cause, error, host),
                    _ => self.serve(cause, host),
                };
            }
        };
        if let Holder::ThisProcess(epoch) = self.follow(snapshot, 0) {
            self.claim = Some(epoch);
            self.feed(turn::TurnInput::Recover { draining: host.is_closing() }, host);
            let entries = std::mem::take(&mut self.inbox.waiting);
            self.drain_inbox(entries, host);
        }
        self.serve(cause, host);
    }

    pub(super) fn inbox_checked(&mut self, loaded: LoadResult, host: &mut dyn Host<C>) {
        match loaded {
            Ok(Some(snapshot)) if Some(snapshot.holder) == self.claim.map(Holder::ThisProcess) => {
                self.drain_inbox(snapshot.inbox, host)
            }
            Ok(Some(_)) => self.stop(None, host),
            Ok(None) => self.session_gone(None, host),
            // A turn that waits on an ask writes nothing, so nothing else would show that its claim is gone.
            Err(_) => {
                self.inbox.must_retry = true;
                self.set_tick(host);
            }
        }
    }

    pub(super) fn released(&mut self, released: Result<Vec<InboxEntry>, Error>, host: &mut dyn Host<C>) {
        match released {
            Ok(entries) if entries.is_empty() => {
                self.claim = None;
                self.inbox.executed.clear();
                self.last_used = self.now;
            }
            Ok(entries) => self.drain_inbox(entries, host),
            Err(error) => self.stop(Some(error), host),
        }
    }

    pub(super) fn deleted(&mut self, deleted: Result<(), Error>, client: C, host: &mut dyn Host<C>) {
        if deleted.is_ok() {
            self.session_gone(None, host);
        }
        host.answer(client, deleted.map(|()| 0));
    }

    /// The session is not in the database, or no longer.
    fn session_gone(&mut self, cause: Cause<C>, host: &mut dyn Host<C>) {
        let id = self.state().id().clone();
        let error = Error::no_session(&id);
        if self.state().seq > 0 {
            let record = Record { seq: self.state().seq + 1, time: self.now, event: Event::SessionDeleted };
            self.fanout.close(self.turn.state(), &record);
        }
        self.turn = Machine::new(State::new(id), self.me.clone());
        self.claim = None;
        self.inbox = Inbox::default();
        self.outbox.fail(&error, host);
        self.fail_waiters(&error, host);
        host.perform(self.state(), Effect::Turn(turn::TurnEffect::EndJobs));
        self.offer_unloading(host);
        refuse(cause, error, host);
    }
}
