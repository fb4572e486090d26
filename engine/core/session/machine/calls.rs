//! Running a step's calls: in order, with neighbours that change nothing side by side.

use std::sync::Arc;

use super::turn::over_budget;
use super::{CallUpdate, FilesUpdate, Tick, TurnEffect};
use crate::billing::{Billing, UsageCause};
use crate::model::Finish;
use crate::session::{Call, CallId, Event, Failure, MessageId, Subject, notes};
use crate::tool::{Class, Detail, Outcome, Progress, ToolKind};

const PARALLEL_CALLS_MAX: usize = 64;
/// Reads of files wait for nothing, so more at once would only keep other sessions off the thread.
const PARALLEL_READS_MAX: usize = 4;
/// After this many calls of one reply, reads go one at a time, which leaves other sessions most of the thread.
const UNPACED_CALLS_MAX: usize = 32;

impl Tick<'_> {
    pub(super) fn drive_calls(&mut self) -> bool {
        let Some(step) = self.state.step() else { return false };
        if step.calls().all(|call| call.outcome.is_some()) {
            self.emit(Event::StepFinished { failure: None });
            return true;
        }
        let malformed = step.calls().find(|call| call.outcome.is_none() && call.malformed.is_some());
        if let Some(call) = malformed {
            let reason = match step.finish {
                Some(Finish::Length) => notes::CUT_ARGUMENTS.to_owned(),
                _ => format!("Not run: {}", call.malformed.as_deref().unwrap_or_default()),
            };
            self.complete(call.id.clone(), Outcome::failed(reason));
            return true;
        }

        let waits = |call: &Call| call.ask.is_some() && call.answer.is_none();
        if self.work.calls.is_empty() && step.calls().any(waits) && !step.calls().any(is_approved) {
            // However long the wait, the turn goes on under the rules of that moment.
            self.work.turn_config = None;
            return false;
        }
        let Some(turn_config) = &self.work.turn_config else {
            if !*self.draining {
                self.ensure_prepared();
            }
            return false;
        };
        if let Err(failure) = turn_config.sizes.check_turn(self.state) {
            self.stop(failure);
            return true;
        }
        let alone = |call: &Call| {
            turn_config.tools.get(&call.tool).is_none_or(|tool| matches!(tool.class, Class::Effect | Class::Wait))
        };
        let mut open = step.calls().filter(|call| call.outcome.is_none());
        let first = open.next();
        let beside = open.take_while(|call| !alone(call) && !first.is_some_and(alone));
        let is_paced = step.calls().nth(UNPACED_CALLS_MAX - 1).is_some_and(|call| call.outcome.is_some());
        let reads_max = if is_paced { 1 } else { PARALLEL_READS_MAX };
        let mut reads = 0;
        let due = first.into_iter().chain(beside).take(PARALLEL_CALLS_MAX).filter(|call| {
            let is_read = call.kind() == ToolKind::Read && !waits(call);
            reads += usize::from(is_read);
            !is_read || reads <= reads_max
        });
        for call in due.filter(|call| !waits(call)) {
            // While draining, a subagent would get no step, and so never finish.
            let pointless =
                *self.draining && turn_config.tools.get(&call.tool).is_some_and(|tool| tool.class == Class::Delegate);
            if !pointless && self.work.calls.insert(call.id.clone()) {
                self.sink.effect(TurnEffect::StartCall {
                    id: call.id.clone(),
                    resources: Arc::clone(&turn_config.resources),
                });
            }
        }
        false
    }

    pub(super) fn call_update(&mut self, id: &CallId, update: CallUpdate) {
        if !self.work.calls.contains(id) {
            return;
        }
        if update.is_last() {
            self.work.calls.remove(id);
        }
        let call_id = id.clone();
        match update {
            CallUpdate::Finished(outcome) => self.finished(call_id, *outcome),
            CallUpdate::Progress(Progress::Spawned(process)) => self.emit(Event::CommandSpawned { call_id, process }),
            CallUpdate::Progress(Progress::Tail(tail)) => self.emit(Event::CommandOutput { call_id, tail }),
            CallUpdate::Files(FilesUpdate { changes, uncovered, publications, warnings }) => {
                if !changes.is_empty() || !uncovered.is_empty() {
                    self.emit(Event::FilesChanged { call_id, changes, uncovered });
                }
                for publication in publications {
                    self.emit(Event::OutputPublished { publication });
                }
                for message in warnings {
                    self.emit(Event::Warning { message });
                }
            }
            CallUpdate::SubagentStarted(session) => self.emit(Event::SubagentStarted { call_id, session }),
            CallUpdate::SubagentSpent(usage, cost) => {
                self.emit(Event::UsageAdded {
                    usage,
                    cost,
                    cause: Some(UsageCause::Subagent),
                    billing: Billing::default(),
                });
                if let Some(failure) = self.state.turn.as_ref().and_then(over_budget) {
                    self.stop(failure);
                }
            }
            CallUpdate::StopTurn(failure) => self.stop(failure),
            CallUpdate::SubagentAnswered(ask, answer) => self.record_answer(&ask, answer),
            CallUpdate::CloseAsk => self.drop_asks(|ask| ask.call_id == call_id),
            _ if self.work.stopping.is_some() => {}
            CallUpdate::AskWhileRunning(subject) => self.raise(call_id, subject),
            CallUpdate::SubagentAsks(asks) => self.relay_asks(&call_id, asks),
            CallUpdate::Cleared => self.emit(Event::ToolCallRunning { call_id }),
            CallUpdate::Ask(approval) => self.raise(call_id, Subject::Approval(approval)),
            CallUpdate::Action(action) => self.act(call_id, action),
        }
    }

    fn finished(&mut self, id: CallId, outcome: Outcome) {
        let call = self.state.step().and_then(|step| step.call(&id));
        let paused = *self.draining && outcome.detail == Some(Detail::Interrupted);
        // After a restart, the next server resumes the subagent.
        if !(paused && call.is_some_and(|call| call.subagent.is_some())) {
            self.complete(id, outcome);
        }
    }

    pub(super) fn complete(&mut self, call_id: CallId, outcome: Outcome) {
        self.drop_asks(|ask| ask.call_id == call_id);
        self.emit(Event::ToolCallCompleted { call_id, outcome: Box::new(outcome) });
    }

    /// Gives each chosen call that has no outcome an interrupted one.
    pub(super) fn interrupt_calls(&mut self, chosen: impl Fn(&Call) -> bool) {
        let Some(step) = self.state.step() else { return };
        let step_id = step.id.clone();
        let cut = step.calls().filter(|call| call.outcome.is_none() && chosen(call));
        let cut: Vec<_> = cut.map(|call| (call.id.clone(), call.started, call.subagent.clone())).collect();
        for (id, started, subagent) in cut {
            if let Some(session) = subagent {
                self.effect(TurnEffect::CancelSubagent { session, prompt: MessageId::of_task(&step_id, &id) });
            }
            self.complete(id, if started.is_some() { Outcome::cut_short() } else { Outcome::not_run() });
        }
    }

    /// Ends whatever is open, a summary or a step, so that each call has one outcome.
    pub(super) fn close_step(&mut self, failure: &Failure) {
        self.close_compaction();
        if self.state.step().is_some_and(|step| step.ended.is_none()) {
            self.interrupt_calls(|_| true);
            self.emit(Event::StepFinished { failure: Some(failure.clone()) });
        }
    }
}

pub(super) fn is_approved(call: &Call) -> bool {
    call.outcome.is_none() && call.answer.is_some()
}
