//! The turn state machine: `(state, input) → events and effects`, with no I/O and no clock.
//!
//! An input only records what happened. `advance` then reads from the state what must come next, so a
//! turn folded from the journal after a crash goes on just as a live one does.

mod asks;
mod calls;
mod carry;
mod commands;
mod compaction;
mod context_policy;
mod dispatch;
mod failed_try;
mod io;
mod keep_alive;
mod loops;
mod recovery;
mod refetch;
mod refusals;
mod reply;
mod room;
#[cfg(test)]
mod tests;
mod turn;
mod window;

use std::collections::HashSet;
use std::sync::Arc;

use super::{CallId, Event, Failure, Message, MessageId, Millis, Record, State};
use crate::Error;
use crate::billing::PartialReply;
use crate::model::StreamEvent;
use crate::tool::Class;
pub use commands::title_from;
pub use io::*;
pub use recovery::UNSTORED_EVENTS_MAX;

pub struct Machine {
    state: State,
    me: Identity,
    work: InFlight,
    /// The process is shutting down: no further step starts.
    draining: bool,
    tickets: Tickets,
}

/// The latest of each kind.
#[derive(Default)]
struct Tickets {
    prepare: Ticket,
    request: Ticket,
}

/// What is under way in this process for the current turn. None of it is stored.
#[derive(Default)]
struct InFlight {
    /// The prompt whose turn config has been asked for.
    preparing: Option<MessageId>,
    turn_config: Option<Box<TurnConfig>>,
    /// The steering prompt for whose files a new turn config has been asked for.
    steering: Option<MessageId>,
    request: Option<PendingRequest>,
    /// What that request will cost if it gets no further.
    partial: Option<Box<PartialReply>>,
    /// The calls that have an executor.
    calls: HashSet<CallId>,
    /// The turn ends with this as soon as its calls have stopped.
    stopping: Option<Failure>,
    /// How many models have been given up on.
    fallback_index: usize,
    /// Why the last one was, until its fallback has been announced.
    fallback_cause: Option<Failure>,
    tried: Remedies,
    /// Masked results have come back since the last request.
    has_restored: bool,
    keep_alive: Option<keep_alive::KeepAlive>,
    /// The undo or redo whose files are being restored.
    reverting: Option<PendingRevert>,
}

struct PendingRevert {
    to: Option<MessageId>,
}

enum PendingRequest {
    Reply { bytes: usize, held: Vec<StreamEvent> },
    Summary(Box<compaction::PendingSummary>),
}

/// What has been tried since the last whole reply. Each is tried once.
#[derive(Default)]
struct Remedies {
    compaction: bool,
    overflow: bool,
    images: bool,
    reasoning: bool,
}

impl Machine {
    pub fn new(state: State, me: Identity) -> Self {
        Self { state, me, work: InFlight::default(), draining: false, tickets: Tickets::default() }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Follows a record that another process wrote.
    pub fn follow(&mut self, record: &Record) {
        self.state.apply(record);
    }

    /// Only the holder of the session's claim may call this.
    pub fn handle(&mut self, input: TurnInput, now: Millis, sink: &mut dyn Sink) -> Result<(), Error> {
        let mut tick = Tick {
            state: &mut self.state,
            work: &mut self.work,
            me: &self.me,
            draining: &mut self.draining,
            tickets: &mut self.tickets,
            now,
            sink,
        };
        match input {
            TurnInput::Command(command) => tick.command(command)?,
            TurnInput::Prepared(ticket, _) | TurnInput::Preparing(ticket, _) if ticket != tick.tickets.prepare => {}
            TurnInput::Prepared(_, turn_config) => tick.prepared(turn_config),
            TurnInput::Preparing(..) if tick.work.preparing.is_none() => {}
            TurnInput::Preparing(_, message) => tick.emit(Event::Warning { message }),
            TurnInput::Stream(ticket, _) | TurnInput::CacheDue(ticket) if ticket != tick.tickets.request => {}
            TurnInput::CacheDue(_) => tick.refresh_cache(),
            TurnInput::CacheRefreshed(ticket, refresh) => tick.cache_refreshed(ticket, refresh),
            TurnInput::RunningJobs(jobs) => tick.note_running_jobs(jobs),
            TurnInput::Stream(_, StreamUpdate::Events(events)) => tick.stream(events),
            TurnInput::Stream(_, StreamUpdate::Partial(_)) if tick.work.request.is_none() => {}
            TurnInput::Stream(_, StreamUpdate::Partial(partial)) => tick.work.partial = Some(partial),
            TurnInput::Stream(_, StreamUpdate::Retry { attempt, message, delay }) => {
                tick.retry(attempt, message, now + delay.as_millis() as Millis);
            }
            TurnInput::Stream(_, StreamUpdate::Failed(failure)) => tick.request_failed(failure),
            TurnInput::Restored(restored) => tick.restored(restored)?,
            TurnInput::Call(id, update) => tick.call_update(&id, update),
            TurnInput::Warning(message) => tick.emit(Event::Warning { message }),
            TurnInput::Orphaned(id) => tick.orphaned(id),
            TurnInput::Recover { draining } => {
                *tick.draining |= draining;
                tick.recover();
            }
            TurnInput::Drain => *tick.draining = true,
            TurnInput::Cut => tick.cut(),
        }
        while tick.advance() {}
        Ok(())
    }

    /// See [`State::unload_history`].
    pub fn unload_history(&mut self) -> bool {
        self.state.unload_history()
    }

    /// Frees the spare room of a turn that waits on an ask, as thousands may do for hours.
    pub fn trim(&mut self) {
        let state = &mut self.state;
        let Some(step) = state.turn.as_ref().and_then(|turn| turn.step) else { return };
        if let Some(Message::Step(step)) = state.messages.get_mut(step) {
            step.parts.shrink_to_fit();
        }
        state.messages.shrink_to_fit();
        state.queue.shrink_to_fit();
        state.summary.asks.shrink_to_fit();
    }

    /// Whether anything runs here: a turn config being made, a request or a call.
    pub fn is_working(&self) -> bool {
        self.work.preparing.is_some() || self.work.request.is_some() || !self.work.calls.is_empty()
    }

    /// Whether the turn takes up a slot. One that waits on asks or subagents does not.
    pub fn is_active(&self) -> bool {
        let class = |tool| Some(&self.work.turn_config.as_ref()?.tools.get(tool)?.class);
        let waits = |id| {
            let call = self.state.step().and_then(|step| step.call(id));
            call.is_some_and(|call| {
                let is_asking = call.ask.is_some() && call.answer.is_none();
                is_asking || call.subagent.is_some() || class(&call.tool) == Some(&Class::Delegate)
            })
        };
        self.work.preparing.is_some() || self.work.request.is_some() || !self.work.calls.iter().all(waits)
    }

    /// Whether the claim is still needed.
    pub fn has_work(&self) -> bool {
        self.is_working() || (self.state.turn.is_some() && !self.draining)
    }

    /// Whether the answer to this `Effect::Prepare` is still wanted.
    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.work.preparing.is_some() && ticket == self.tickets.prepare
    }

    /// While it is, the machine must get no input but `Input::Restored`.
    pub fn is_restoring(&self) -> bool {
        self.work.reverting.is_some()
    }

    /// Whether the call may go ahead, now that it has reported `CallUpdate::Cleared`.
    pub fn is_running(&self, id: &CallId) -> bool {
        self.work.stopping.is_none() && self.work.calls.contains(id)
    }
}

/// The handling of one input.
struct Tick<'a> {
    state: &'a mut State,
    work: &'a mut InFlight,
    me: &'a Identity,
    draining: &'a mut bool,
    tickets: &'a mut Tickets,
    now: Millis,
    sink: &'a mut dyn Sink,
}

impl Tick<'_> {
    fn emit(&mut self, mut event: Event) {
        event.make_storable();
        let record = Record { seq: self.state.seq + 1, time: self.now, event };
        self.state.apply(&record);
        self.sink.record(self.state, record);
    }

    fn prepare(&mut self, prompt: MessageId) {
        self.tickets.prepare += 1;
        self.work.preparing = Some(prompt.clone());
        self.effect(TurnEffect::Prepare {
            ticket: self.tickets.prepare,
            prompt,
            fallback_index: self.work.fallback_index,
        });
    }

    /// Asks for the next reply or, given a `source`, for a summary of it.
    fn request(&mut self, request: PendingRequest, source: Option<SummarySource>) {
        let turn_config = self.work.turn_config.as_ref().expect("a turn is prepared before its requests");
        let resources = Arc::clone(&turn_config.resources);
        self.tickets.request += 1;
        self.work.request = Some(request);
        let ticket = self.tickets.request;
        self.effect(match source {
            Some(source) => TurnEffect::Summarise { ticket, resources, source },
            None => TurnEffect::Request { ticket, resources },
        });
    }

    fn effect(&mut self, effect: TurnEffect) {
        self.sink.effect(effect);
    }

    /// An id for the message that the next event adds.
    fn message_id(&self) -> MessageId {
        MessageId::derive(self.state.id(), self.now, self.state.seq + 1)
    }
}
