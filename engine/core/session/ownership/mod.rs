//! The ownership state machine: the claim, the inbox, commits and unloading, around the turn machine.
//!
//! With the session's claim it is the one writer. Without, it is a cache of the journal, which it catches up with
//! before every answer. It waits for one operation at a time, and defers all other input meanwhile, so nothing
//! depends on how its host schedules.

mod claim;
mod commit;
mod inbox;
mod io;

use std::collections::VecDeque;

use super::fanout::Fanout;
use super::machine::{self as turn, Identity, Machine};
use super::{Command, MessageId, Millis, ProjectionKind, Seq, SessionId, State, Watcher};
use crate::Error;
pub use claim::COMMIT_LAG_MS;
use commit::{Outbox, Recorder};
use inbox::Inbox;
pub use io::*;

const TICK_MS: Millis = 2_000;
const UNLOAD_AFTER_MS: Millis = 5_000;

pub struct Ownership<C> {
    me: Identity,
    turn: Machine,
    claim: Option<Epoch>,
    awaited: Option<Operation<C>>,
    deferred: VecDeque<Input<C>>,
    inbox: Inbox<C>,
    outbox: Outbox<C>,
    fanout: Fanout,
    /// Those who wait for a prompt's turn to end.
    waiters: Vec<(MessageId, C)>,
    /// Those who wait for the claim to be released.
    drainers: Vec<C>,
    now: Millis,
    last_used: Millis,
    is_tick_set: bool,
    has_stopped: bool,
}

/// What the machine waits for.
enum Operation<C> {
    Load {
        cause: Cause<C>,
        since: Millis,
    },
    TakeClaim(Cause<C>),
    /// The holder of the claim reads its inbox.
    CheckInbox,
    Post {
        command: Command,
        client: C,
    },
    Release,
    Delete(C),
    MarkDamaged(Cause<C>, Error),
    /// The files of an undo or a redo.
    Restore(C),
}

/// The request for which the database is read. `None` is a wake-up.
type Cause<C> = Option<(SessionRequest, C)>;

impl<C> Ownership<C> {
    pub fn new(id: SessionId, me: Identity, now: Millis) -> Self {
        Self {
            turn: Machine::new(State::new(id), me.clone()),
            me,
            claim: None,
            awaited: None,
            deferred: VecDeque::new(),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            fanout: Fanout::default(),
            waiters: Vec::new(),
            drainers: Vec::new(),
            now,
            last_used: now,
            is_tick_set: false,
            has_stopped: false,
        }
    }

    pub fn state(&self) -> &State {
        self.turn.state()
    }

    pub fn turn(&self) -> &Machine {
        &self.turn
    }

    pub fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// The last event that is committed.
    pub fn stored(&self) -> Seq {
        self.outbox.stored
    }

    /// From now on `hub` gets every event. Unlike a watcher, it does not keep the session open.
    pub fn broadcast(&mut self, projection: ProjectionKind, hub: Box<dyn Watcher>) {
        self.fanout.broadcast(projection, hub);
    }

    pub fn handle(&mut self, input: Input<C>, now: Millis, host: &mut dyn Host<C>) {
        self.now = now;
        let ends_operation = matches!(
            input,
            Input::Loaded(_) | Input::Written(_) | Input::Released(_) | Input::Turn(turn::TurnInput::Restored(_))
        );
        if self.awaited.is_some() && !ends_operation {
            return self.deferred.push_back(input);
        }
        let mut next = Some(input);
        while let Some(input) = next.filter(|_| !self.has_stopped) {
            self.dispatch(input, host);
            self.settle(host);
            next = if self.awaited.is_none() { self.deferred.pop_front() } else { None };
        }
    }

    fn dispatch(&mut self, input: Input<C>, host: &mut dyn Host<C>) {
        match (input, self.awaited.take()) {
            (Input::Loaded(loaded), Some(Operation::Load { cause, since })) => self.loaded(loaded, cause, since, host),
            (Input::Loaded(loaded), Some(Operation::TakeClaim(cause))) => self.claimed(loaded, cause, host),
            (Input::Loaded(loaded), Some(Operation::CheckInbox)) => self.inbox_checked(loaded, host),
            (Input::Written(written), Some(Operation::Post { command, client })) => {
                self.posted(written, command, client, host);
            }
            (Input::Written(written), Some(Operation::Delete(client))) => self.deleted(written, client, host),
            (Input::Written(_), Some(Operation::MarkDamaged(cause, error))) => refuse(cause, error, host),
            (Input::Released(released), Some(Operation::Release)) => self.released(released, host),
            (Input::Turn(restored), Some(Operation::Restore(client))) => self.execute(restored, client, host),
            (Input::Loaded(_) | Input::Written(_) | Input::Released(_), _) | (_, Some(_)) => {
                unreachable!("a host answers only the operation that is awaited")
            }
            (Input::Appended(appended), None) => self.appended(appended, host),
            (Input::Timer(Timer::Tick), None) => self.tick(host),
            (Input::Timer(Timer::Flush), None) => self.outbox.flush_is_due(),
            (Input::Wake { seq, since }, None) => self.wake(seq, since, host),
            (Input::Turn(input), None) => self.feed(input, host),
            (Input::Call { id, update, durable, client }, None) => {
                self.feed(turn::TurnInput::Call(id.clone(), update), host);
                if self.claim.is_some() && self.turn.is_running(&id) {
                    self.answer_after(if durable { self.outbox.gate } else { 0 }, client, 0, host);
                }
            }
            (Input::Request(request, client), None) => {
                self.last_used = self.now;
                if self.claim.is_some() || matches!(request, SessionRequest::Drain | SessionRequest::Cut) {
                    self.serve(Some((request, client)), host);
                } else {
                    self.catch_up(Some((request, client)), Millis::MAX, host);
                }
            }
        }
    }

    fn wake(&mut self, seq: Option<Seq>, since: Millis, host: &mut dyn Host<C>) {
        if seq.is_some_and(|seq| seq <= self.state().seq) && !self.awaits_other_process() {
            return;
        }
        self.last_used = self.now;
        match self.claim {
            None => self.catch_up(None, since, host),
            // Either a command waits, or another process has written and so has taken the claim.
            Some(_) => self.check_inbox(host),
        }
    }

    fn check_inbox(&mut self, host: &mut dyn Host<C>) {
        self.inbox.must_retry = false;
        self.begin(Operation::CheckInbox, Effect::Load { after: Seq::MAX, since: Millis::MAX }, host);
    }

    fn begin(&mut self, operation: Operation<C>, effect: Effect, host: &mut dyn Host<C>) {
        self.awaited = Some(operation);
        host.perform(self.state(), effect);
    }

    /// Answers from a state that is up to date.
    fn serve(&mut self, cause: Cause<C>, host: &mut dyn Host<C>) {
        let Some((request, mut client)) = cause else { return };
        match request {
            SessionRequest::Command(command) if self.claim.is_none() => self.post(command, client, host),
            SessionRequest::Command(command) => match host.admit(&mut client, self.state(), &command) {
                Ok(()) => self.execute(turn::TurnInput::Command(command), client, host),
                Err(error) => host.answer(client, Err(error)),
            },
            // What a reader is shown must not be lost afterwards, streamed text aside.
            SessionRequest::Read => {
                host.show(&mut client, self.state());
                self.answer_after(self.outbox.gate, client, self.state().seq, host);
            }
            SessionRequest::Wait(prompt) => self.waiters.push((prompt, client)),
            SessionRequest::Watch { after, projection, watcher } => {
                let head = self.state().seq;
                self.fanout.watch(projection, after.unwrap_or_default().max(head), watcher);
                // A replay reads the journal, which must then reach the head.
                let replayed = if after.is_some_and(|after| after < head) { head } else { 0 };
                self.answer_after(replayed, client, head, host);
            }
            SessionRequest::Delete => self.begin(Operation::Delete(client), Effect::Delete, host),
            SessionRequest::Drain | SessionRequest::Cut => {
                self.drainers.push(client);
                self.feed(
                    if matches!(request, SessionRequest::Cut) { turn::TurnInput::Cut } else { turn::TurnInput::Drain },
                    host,
                );
            }
        }
    }

    /// Gives the turn machine an input, and answers once its events are committed.
    fn execute(&mut self, input: turn::TurnInput, client: C, host: &mut dyn Host<C>) {
        let before = self.state().seq;
        match self.step(input, host) {
            Err(error) => host.answer(client, Err(error)),
            Ok(()) if self.turn.is_restoring() => self.awaited = Some(Operation::Restore(client)),
            Ok(()) => self.answer_after(self.outbox.gate, client, before, host),
        }
    }

    /// For an input that nobody here waits on. A process that posted a command reads the result from the journal.
    fn feed(&mut self, input: turn::TurnInput, host: &mut dyn Host<C>) {
        if self.claim.is_none() {
            return;
        }
        // A call that the shutdown ended may report before the order to drain comes, and must not count as failed.
        if matches!(input, turn::TurnInput::Call(_, turn::CallUpdate::Finished(_))) && host.is_closing() {
            let _ = self.step(turn::TurnInput::Drain, host);
        }
        let _ = self.step(input, host);
    }

    fn step(&mut self, input: turn::TurnInput, host: &mut dyn Host<C>) -> Result<(), Error> {
        let mut effects = Vec::new();
        let mut recorder = Recorder { outbox: &mut self.outbox, fanout: &mut self.fanout, effects: &mut effects, host };
        self.turn.handle(input, self.now, &mut recorder)?;
        for effect in effects {
            match effect {
                turn::TurnEffect::Remember(rules) => self.outbox.save_rules(rules),
                // The turn must see the rules that an "always" has just saved.
                turn::TurnEffect::Prepare { .. } if self.outbox.has_unsaved_rules() => self.outbox.held = Some(effect),
                turn::TurnEffect::HandOver { prompt, process } if !host.is_alive(&process) => {
                    self.step(turn::TurnInput::Orphaned(prompt), host)?;
                }
                effect => host.perform(self.state(), Effect::Turn(effect)),
            }
        }
        Ok(())
    }

    /// Does all that follows from what has happened.
    fn settle(&mut self, host: &mut dyn Host<C>) {
        if self.has_stopped {
            return;
        }
        self.fanout.deliver(self.turn.state(), self.outbox.gate, self.outbox.stored);
        if self.awaited.is_some() {
            return;
        }
        self.inbox.answer_posted(self.turn.state(), self.now, host);
        self.answer_waiters(host);
        self.commit(host);
        if !self.turn.is_working() && self.outbox.is_empty() {
            self.turn.trim();
            self.fanout.trim();
            self.deferred.shrink_to_fit();
        }
        match self.claim {
            Some(_) if self.turn.has_work() || !self.outbox.is_empty() || !self.deferred.is_empty() => {}
            // Background commands can be reached only from their own node, so the next turn must run there too.
            Some(_) if self.me.is_node && !host.is_closing() && host.has_jobs(self.state()) => self.set_tick(host),
            Some(epoch) => {
                let drained = std::mem::take(&mut self.inbox.drained);
                let checkpoint = self.turn.unload_history();
                self.begin(Operation::Release, Effect::Release { epoch, drained, checkpoint }, host);
            }
            None => {
                for client in self.drainers.drain(..) {
                    host.answer(client, Ok(0));
                }
                self.set_tick(host);
            }
        }
    }

    fn answer_waiters(&mut self, host: &mut dyn Host<C>) {
        for (prompt, client) in std::mem::take(&mut self.waiters) {
            if !self.state().is_pending(&prompt) && !self.inbox.holds(&prompt) {
                self.answer_after(self.outbox.gate, client, 0, host);
            } else if host.is_waiting(&client) {
                self.waiters.push((prompt, client));
            }
        }
    }

    fn set_tick(&mut self, host: &mut dyn Host<C>) {
        if !std::mem::replace(&mut self.is_tick_set, true) {
            host.perform(self.state(), Effect::SetTimer { timer: Timer::Tick, after_ms: TICK_MS });
        }
    }

    fn tick(&mut self, host: &mut dyn Host<C>) {
        self.is_tick_set = false;
        if self.claim.is_some() {
            if self.inbox.must_retry {
                self.check_inbox(host);
            }
            return;
        }
        self.waiters.retain(|(_, client)| host.is_waiting(client));
        let is_wanted = self.fanout.is_watched() || !self.waiters.is_empty() || self.awaits_other_process();
        // Another process may have deleted the session, which leaves no event to be woken by.
        let is_stale = self.now.saturating_sub(self.last_used) >= UNLOAD_AFTER_MS;
        if is_wanted && (self.state().is_busy() || self.awaits_other_process() || is_stale) {
            self.last_used = self.now;
            self.catch_up(None, Millis::MAX, host);
        } else if !is_wanted && is_stale {
            self.offer_unloading(host);
        }
    }

    fn offer_unloading(&mut self, host: &mut dyn Host<C>) {
        if self.deferred.is_empty() {
            host.perform(self.state(), Effect::Idle);
        }
    }

    /// Without an error, watchers and waiters just go on with the next machine.
    fn stop(&mut self, error: Option<Error>, host: &mut dyn Host<C>) {
        if let Some(error) = &error {
            self.fanout.fail(error);
            self.fail_waiters(error, host);
        }
        self.outbox.fail(&error.clone().unwrap_or_else(|| Error::lost(())), host);
        self.has_stopped = true;
        host.perform(self.state(), Effect::Stop(error));
    }

    fn fail_waiters(&mut self, error: &Error, host: &mut dyn Host<C>) {
        for (_, client) in self.waiters.drain(..) {
            host.answer(client, Err(error.clone()));
        }
    }
}

fn refuse<C>(cause: Cause<C>, error: Error, host: &mut dyn Host<C>) {
    if let Some((_, client)) = cause {
        host.answer(client, Err(error));
    }
}
