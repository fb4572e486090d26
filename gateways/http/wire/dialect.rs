//! Turns records into opencode's events. They are a function of one record and the state after it, so a replay
//! writes the same events, under the same ids, as the live stream did.

use std::sync::Arc;

use tidecode_core::session::{
    self, Activity, Answer, AskId, CallId, Event as Stored, Frame, MessageId, Millis, Projection, PromptKind, State,
    Step,
};
use tokio::sync::OnceCell;

use super::ask::{AskRequest, PermissionReply, labels_of};
use super::event::{Event, EventId};
use super::message::{Info, Msg, TurnError};
use super::part::{Part, Parts};
use crate::stream::{Messages, SseEncoder};

#[derive(Default)]
pub struct EventProjection {
    encoder: SseEncoder,
    diff_at: Option<usize>,
}

pub struct EncodedEvents {
    pub messages: Messages,
    /// Where in `messages` to insert `session.diff`: before the last record that may have changed it.
    /// With it, that event, which the first watcher to need it encodes for all.
    pub diff: Option<(usize, Arc<OnceCell<Messages>>)>,
}

impl Projection for EventProjection {
    type Output = EncodedEvents;

    fn push(&mut self, Frame { record, state, .. }: Frame<'_>) {
        let id = EventId { session: state.id().clone(), seq: record.seq, number: 0 };
        let start = self.encoder.bytes();
        let mut writer = EventWriter { out: &mut self.encoder, state, time: record.time, id };
        if let Some(step) = state.step() {
            writer.of_step(&record.event, step);
        }
        if !record.event.is_streamed() {
            writer.of_session(&record.event);
        }
        if self.encoder.bytes() > start && state.alters_diff(&record.event) {
            self.diff_at = Some(start);
        }
    }

    fn take(&mut self) -> Option<(EncodedEvents, usize)> {
        let bytes = self.encoder.bytes();
        let diff = self.diff_at.take().map(|at| (at, Arc::default()));
        (bytes > 0).then(|| (EncodedEvents { messages: self.encoder.take(), diff }, bytes))
    }
}

struct EventWriter<'a> {
    out: &'a mut SseEncoder,
    state: &'a State,
    time: Millis,
    /// The id of the next event.
    id: EventId,
}

impl<'a> EventWriter<'a> {
    fn of_session(&mut self, event: &Stored) {
        let state = self.state;
        let info = || state.summary.clone().into();
        match event {
            Stored::SessionCreated { .. } => self.emit(Event::SessionCreated { info: info() }),
            Stored::SessionUpdated { .. } | Stored::SessionMoved { .. } | Stored::Reverted { .. } => {
                self.emit(Event::SessionUpdated { info: info() })
            }
            Stored::SessionDeleted => self.emit(Event::SessionDeleted { info: info() }),
            Stored::PromptQueued { prompt, .. } => {
                if let Some(queued) = state.queued(&prompt.message_id) {
                    self.message(Msg::user(state, &queued.message()), 0);
                }
            }
            Stored::PromptWithdrawn { message_id } => {
                self.stored_message(message_id, |parts| parts);
                self.idle_if_done();
            }
            Stored::UserSteered { message_id, notes, .. } => {
                self.stored_message(message_id, |parts| parts.saturating_sub(notes.len()));
            }
            Stored::NoteAdded { message_id, .. } => self.stored_message(message_id, |_| 0),
            Stored::TurnStarted { turn_id, notes, environment, .. } => {
                let shown = notes.len().saturating_sub(usize::from(environment.is_some()));
                // Only now are the prompt's agent and model known.
                self.stored_message(turn_id, |parts| parts.saturating_sub(shown));
                self.emit(Event::Status { status: &Activity::Busy });
            }
            Stored::RetryScheduled { .. } => self.emit(Event::Status { status: &state.summary.status }),
            Stored::TaskPlanUpdated { todos } => self.emit(Event::Todos { todos }),
            Stored::Warning { message } => self.emit(Event::Warning { message }),
            Stored::CompactionFinished { summary: Some(summary), .. } => {
                self.stored_message(&summary.message_id, |_| 0);
                self.emit(Event::Compacted {});
            }
            Stored::MessagesRemoved { message_ids } => {
                for message_id in message_ids {
                    self.emit(Event::MessageRemoved { message_id });
                }
            }
            Stored::TurnCompleted { .. } => self.end_turn(None),
            Stored::TurnCancelled { .. } => self.end_turn(Some(TurnError::Aborted { message: "the turn was aborted" })),
            Stored::TurnRefused { .. } => {
                self.end_turn(Some(TurnError::Unknown { message: "the model refused to answer" }))
            }
            Stored::TurnFailed { failure, .. } => {
                let step = state.steps().next_back();
                // A step whose reply was whole may get its error only now.
                if let Some(step) = step.filter(|step| step.finish.is_some() && step.failure.is_some()) {
                    self.emit(Event::Message { info: Info::step(state, step) });
                }
                let model = step.map(|step| step.model.clone()).unwrap_or_default();
                self.end_turn(Some(TurnError::new(failure, &model)));
            }
            _ => {}
        }
    }

    fn of_step(&mut self, event: &Stored, step: &'a Step) {
        let parts = self.parts(step);
        let last = step.parts.len().saturating_sub(1);
        match event {
            Stored::StepStarted { .. } => {
                self.emit(Event::Message { info: Info::step(self.state, step) });
                self.part(Some(parts.step_start()));
            }
            Stored::TextDelta { text } | Stored::ReasoningDelta { text } => {
                if prose(step, last).is_some_and(|prose| prose.text.len() == text.len()) {
                    self.open_part(step);
                }
                let part_id = parts.id(Parts::number(step, last));
                self.emit(Event::Delta { message_id: &step.id, part_id, field: "text", delta: text });
            }
            Stored::ReasoningSigned { .. } if prose(step, last).is_some_and(|prose| prose.text.is_empty()) => {
                self.open_part(step)
            }
            Stored::ToolCallStarted { .. } => self.open_part(step),
            Stored::StreamInterrupted { discarded } => {
                let first_kept = Parts::number(step, 0);
                for number in first_kept.saturating_sub(*discarded as usize)..first_kept {
                    self.emit(Event::PartRemoved { message_id: &step.id, part_id: parts.id(number) });
                }
            }
            Stored::ReplyFinished { .. } => self.close_prose(step, last),
            Stored::ToolCallArgsDelta { call_id, .. }
            | Stored::ToolCallRunning { call_id }
            | Stored::CommandOutput { call_id, .. }
            | Stored::SubagentStarted { call_id, .. }
            | Stored::ToolCallCompleted { call_id, .. } => {
                let at =
                    step.parts.iter().position(|part| matches!(part, session::Part::Call(call) if call.id == *call_id));
                self.part(at.and_then(|at| parts.of_reply(step, at)));
            }
            Stored::ApprovalRequired { ask } | Stored::PlanProposed { ask } | Stored::UserQuestionsAsked { ask } => {
                self.emit(match AskRequest::new(self.state.id(), &step.id, ask) {
                    AskRequest::Permission(request) => Event::PermissionAsked(request),
                    AskRequest::Question(request) => Event::QuestionAsked(request),
                });
            }
            Stored::ApprovalDecided { ask_id, answer, .. } => {
                self.emit(Event::PermissionReplied { request_id: ask_id, reply: PermissionReply::of(answer) });
            }
            Stored::PlanDecided { ask_id, call_id, answer }
            | Stored::UserQuestionsAnswered { ask_id, call_id, answer } => {
                self.question_settled(step, call_id, ask_id, answer);
            }
            Stored::StepFinished { .. } => {
                if step.finish.is_none() {
                    self.close_prose(step, last);
                }
                self.part(parts.patch(step));
                self.part(Some(parts.step_finish(step)));
                self.emit(Event::Message { info: Info::step(self.state, step) });
            }
            _ => {}
        }
    }

    /// The step has a new last part, so the one before it is whole.
    fn open_part(&mut self, step: &'a Step) {
        match step.parts.len() {
            0 => return,
            1 if step.retries > 0 => self.emit(Event::Status { status: &Activity::Busy }),
            1 => {}
            count => self.close_prose(step, count - 2),
        }
        self.part(self.parts(step).of_reply(step, step.parts.len() - 1).map(Part::emptied));
    }

    fn close_prose(&mut self, step: &'a Step, at: usize) {
        self.part(prose(step, at).and_then(|_| self.parts(step).of_reply(step, at)));
    }

    fn question_settled(&mut self, step: &Step, call_id: &CallId, request_id: &AskId, answer: &Answer) {
        let ask = step.call(call_id).and_then(|call| call.ask.as_ref()).filter(|ask| ask.id == *request_id);
        self.emit(match labels_of(ask.map(|ask| &ask.subject), answer) {
            Some(answers) => Event::QuestionReplied { request_id, answers },
            None => Event::QuestionRejected { request_id },
        });
    }

    fn end_turn(&mut self, error: Option<TurnError<'_>>) {
        self.emit(Event::SessionUpdated { info: self.state.summary.clone().into() });
        if let Some(error) = error {
            self.emit(Event::Error { error });
        }
        self.idle_if_done();
    }

    fn idle_if_done(&mut self) {
        let mut queue = self.state.queue.iter();
        if self.state.turn.is_none() && queue.all(|queued| queued.prompt.options.kind == PromptKind::NoReply) {
            self.emit(Event::Status { status: &Activity::Idle });
            self.emit(Event::Idle {});
        }
    }

    /// `known` says how many of the message's parts, given their count, have been sent before.
    fn stored_message(&mut self, id: &MessageId, known: impl FnOnce(usize) -> usize) {
        if let Some(message) = self.state.message(id) {
            let message = Msg::new(self.state, message);
            let known = known(message.parts.len());
            self.message(message, known);
        }
    }

    fn message(&mut self, Msg { info, parts }: Msg<'_>, known: usize) {
        self.emit(Event::Message { info });
        for part in parts.into_iter().skip(known) {
            self.part(Some(part));
        }
    }

    fn parts(&self, step: &'a Step) -> Parts<'a> {
        Parts { session: self.state.id(), message: &step.id }
    }

    fn part(&mut self, part: Option<Part<'_>>) {
        if let Some(part) = part {
            self.emit(Event::Part { part, time: self.time });
        }
    }

    fn emit(&mut self, event: Event<'_>) {
        event.encode(&self.id, self.out);
        self.id.number += 1;
    }
}

fn prose(step: &Step, at: usize) -> Option<&session::Prose> {
    match step.parts.get(at)? {
        session::Part::Text(prose) | session::Part::Reasoning(prose) => Some(prose),
        session::Part::Call(_) => None,
    }
}
