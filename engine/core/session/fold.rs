//! How each event changes the state.

use std::collections::HashSet;
use std::sync::Arc;

use super::undo::{ModeSwitch, SideEffect};
use super::{
    Activity, Answer, Ask, AskId, BUILD_AGENT, Call, CallId, Content, ContextView, Event, Failure, FailureKind,
    Message, MessageId, Millis, PLAN_AGENT, Part, PromptKind, Prose, Queued, Record, State, Step, Subject, Turn,
    UserMessage, bounded_cost, format_1,
};
use crate::model::{ModelKey, Usage};
use crate::permission::Mode;
use crate::tool::{Outcome, repair_arguments};

impl State {
    pub fn apply(&mut self, record: &Record) {
        let time = record.time;
        self.seq = record.seq;
        self.time = time;
        self.bytes += record.event.bytes();
        match record.event.inner() {
            Event::TextDelta { text } => self.extend(time, text, Part::Text),
            Event::ReasoningDelta { text } => self.extend(time, text, Part::Reasoning),
            event => {
                self.apply_to_session(event, time);
                self.apply_to_step(event, time);
                self.apply_to_call(event, time);
                self.apply_to_files(event);
            }
        }
        if let Event::Abridged { event, blob, bytes } = &record.event {
            self.mark_in_blob(event, (blob.clone(), *bytes), false);
        }
        self.summary.status = match &record.event {
            Event::RetryScheduled { attempt, message, next } => {
                Activity::Retry { attempt: *attempt, message: message.clone(), next: *next }
            }
            _ if self.is_busy() => Activity::Busy,
            _ => Activity::Idle,
        };
    }

    fn apply_to_session(&mut self, event: &Event, time: Millis) {
        match event {
            Event::SessionCreated { directory, parent, user, settings } => {
                self.summary.user.clone_from(user);
                self.summary.directory.clone_from(directory);
                self.summary.parent.clone_from(parent);
                self.summary.settings.merge(settings.clone());
                self.summary.created = time;
            }
            Event::SessionUpdated { settings } => {
                self.planning |= self.turn.is_some() && settings.mode == Some(Mode::Plan);
                if settings.mode.is_some() && !std::mem::take(&mut self.expects_mode) {
                    self.forget_mode_switches();
                }
                self.summary.settings.merge(settings.clone());
            }
            Event::SessionMoved { relocation } => self.relocate(relocation),
            Event::PromptQueued { prompt, process, resumable } => {
                self.prompt_ids.insert(prompt.message_id.clone());
                let mut prompt = prompt.clone();
                let process = process.clone();
                self.take_attachments(&mut prompt);
                self.queue.push_back(Queued { prompt, time, process, resumable: *resumable, in_blob: None });
            }
            Event::PromptWithdrawn { message_id } => self.dequeue(message_id, |user| user.hidden = true),
            Event::PromptNoted { message_id } => self.dequeue(message_id, |_| ()),
            Event::UserSteered { message_id, notes, .. } => {
                self.dequeue(message_id, |user| user.content.extend_from_slice(notes));
            }
            Event::TaskPlanUpdated { todos } => return self.todos.clone_from(todos),
            Event::TitleWritten { usage, cost, .. } => self.spend(*usage, *cost),
            Event::Forked => {
                self.summary.usage = Usage::default();
                self.summary.cost = 0.0;
            }
            Event::TurnStarted { turn_id, model, agent, notes, plans, environment } => {
                self.start_turn(turn_id, model, agent, notes, *plans || format_1::has_plan_note(notes));
                if let Some(Message::User(user)) = self.messages.last_mut() {
                    user.environment.clone_from(environment);
                }
            }
            Event::MessagesRemoved { message_ids } => self.remove(&message_ids.iter().collect()),
            Event::TurnCompleted { .. }
            | Event::TurnCancelled { .. }
            | Event::TurnRefused { .. }
            | Event::TurnFailed { .. } => {
                // A limit may end the turn after a step that went well.
                if let Event::TurnFailed { failure, .. } = event {
                    self.change_step(|step| step.failure = step.failure.take().or(Some(failure.clone())));
                }
                let failure = match event {
                    Event::TurnFailed { failure, .. } => Some(failure.clone()),
                    Event::TurnCancelled { .. } => Some(Failure::aborted()),
                    _ => None,
                };
                self.last_failure = self.turn.take().map(|turn| turn.id).zip(failure).or(self.last_failure.take());
                self.summary.asks.clear();
            }
            // These change a step, a call or the files, and not the session's summary.
            Event::SessionDeleted
            | Event::NoteAdded { .. }
            | Event::StepStarted { .. }
            | Event::TextDelta { .. }
            | Event::ReasoningDelta { .. }
            | Event::ReasoningSigned { .. }
            | Event::ToolCallStarted { .. }
            | Event::ToolCallArgsDelta { .. }
            | Event::StreamInterrupted { .. }
            | Event::RetryScheduled { .. }
            | Event::ReplyFinished { .. }
            | Event::ApprovalRequired { .. }
            | Event::PlanProposed { .. }
            | Event::UserQuestionsAsked { .. }
            | Event::ApprovalDecided { .. }
            | Event::PlanDecided { .. }
            | Event::UserQuestionsAnswered { .. }
            | Event::ToolCallRunning { .. }
            | Event::CommandSpawned { .. }
            | Event::CommandOutput { .. }
            | Event::SubagentStarted { .. }
            | Event::UsageAdded { .. }
            | Event::ToolCallCompleted { .. }
            | Event::ModeSwitched { .. }
            | Event::StepFinished { .. }
            | Event::Warning { .. }
            | Event::ContextTruncated { .. }
            | Event::ResultsDropped { .. }
            | Event::ImagesDropped
            | Event::ReasoningDropped
            | Event::CompactionStarted { .. }
            | Event::CompactionFinished { .. }
            | Event::FilesChanged { .. }
            | Event::Reverted { .. }
            | Event::OutputPublished { .. }
            | Event::Attached { .. }
            | Event::Abridged { .. }
            | Event::TurnStopping { .. } => return,
        }
        self.summary.updated = time;
    }

    fn apply_to_step(&mut self, event: &Event, time: Millis) {
        let Some(turn) = &mut self.turn else { return };
        match event {
            Event::NoteAdded { message_id, text } => self.messages.push(Message::User(UserMessage {
                id: message_id.clone(),
                time,
                content: vec![Content::Note { text: text.clone() }],
                own_parts: 0,
                agent: turn.agent.clone(),
                model: turn.model.clone(),
                hidden: false,
                kind: PromptKind::NoReply,
                in_blobs: Vec::new(),
                environment: None,
            })),
            Event::StepStarted { message_id, model, iteration, preamble, request } => {
                if request.is_some() {
                    self.request.clone_from(request);
                }
                // It goes with its note, the message before the step, which stays if a crash cuts the step.
                if let Some((change, note)) = preamble.as_ref().zip(self.messages.last()) {
                    self.side_effects.push((note.id().clone(), SideEffect::Recipe(change.clone())));
                }
                turn.steps = *iteration;
                turn.step = Some(self.messages.len());
                turn.model = model.clone();
                self.messages.push(Message::Step(Step {
                    id: message_id.clone(),
                    turn_id: turn.id.clone(),
                    model: model.clone(),
                    agent: turn.agent.clone(),
                    started: time,
                    span: self.seq..self.seq,
                    ..Step::default()
                }));
            }
            Event::ReasoningSigned { thought_signature } => {
                self.extend(time, "", Part::Reasoning);
                if let Some(Part::Reasoning(prose)) = self.step_mut().and_then(|step| step.parts.last_mut()) {
                    prose.thought_signature = Some(thought_signature.clone());
                    prose.ended = Some(time);
                }
            }
            Event::StreamInterrupted { discarded } => self.change_step(|step| {
                step.parts.truncate(step.parts.len().saturating_sub(*discarded as usize));
                step.discarded += discarded;
            }),
            Event::RetryScheduled { .. } => self.change_step(|step| step.retries += 1),
            Event::ReplyFinished { finish, usage, cost, .. } => {
                self.spend(*usage, *cost);
                self.change_step(|step| {
                    close_prose(step, time);
                    step.finish = Some(*finish);
                    step.usage = *usage;
                    step.cost = *cost;
                });
            }
            Event::StepFinished { failure } => {
                let crashed = failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Interrupted);
                turn.crashes = if crashed { turn.crashes + 1 } else { 0 };
                let seq = self.seq;
                self.change_step(|step| {
                    step.span.end = seq.saturating_add(1);
                    close_prose(step, time);
                    step.parts.shrink_to_fit();
                    step.ended = Some(time);
                    step.failure.clone_from(failure);
                });
            }
            Event::UsageAdded { usage, cost, .. } => self.spend(*usage, *cost),
            Event::TaskPlanUpdated { todos } => self.note_side_effect(SideEffect::Todos(todos.clone())),
            Event::ModeSwitched { before, after } => {
                let switch = ModeSwitch { before: (**before).clone(), after: (**after).clone() };
                self.note_side_effect(SideEffect::Mode(Box::new(switch)));
                self.expects_mode = true;
            }
            Event::ContextTruncated { before, spared, superseded, window_tokens, .. } => {
                self.mask(before, spared, superseded, *window_tokens);
            }
            Event::ResultsDropped { call_ids } => self.drop_results(call_ids),
            Event::ReasoningDropped => {
                self.view.reasoning_from = self.messages.len();
                self.view_changed();
            }
            Event::ImagesDropped => {
                self.view.images_from = self.messages.len();
                self.view_changed();
            }
            Event::TurnStopping { failure } => turn.stopping = Some(Box::new(failure.clone())),
            Event::CompactionStarted { auto } => turn.compacting = Some(*auto),
            Event::CompactionFinished { summary, usage, cost, .. } => {
                turn.compacting = None;
                turn.crashes += u32::from(summary.is_none());
                self.view.failed_summary = summary.is_none().then_some(self.messages.len());
                self.spend(*usage, *cost);
                if let Some(compaction) = summary {
                    self.compact(compaction, *usage, *cost);
                }
            }
            _ => {}
        }
    }

    fn apply_to_call(&mut self, event: &Event, time: Millis) {
        match event {
            Event::ToolCallStarted { call_id, tool, label } => {
                self.call_ids.insert(call_id.clone());
                let call = Call {
                    id: call_id.clone(),
                    tool: tool.clone(),
                    own_label: label.clone(),
                    arguments: "{}".into(),
                    ..Call::default()
                };
                self.change_step(|step| {
                    close_prose(step, time);
                    step.parts.push(Part::Call(Box::new(call)));
                });
            }
            Event::ToolCallArgsDelta { call_id, arguments, thought_signature, wrapped } => {
                self.change_call(call_id, |call| {
                    call.wrapped.clone_from(wrapped);
                    call.thought_signature.clone_from(thought_signature);
                    match repair_arguments(arguments) {
                        Ok(arguments) => call.arguments = arguments,
                        Err(reason) => call.malformed = Some(reason),
                    }
                })
            }
            Event::ToolCallRunning { call_id } => self.change_call(call_id, |call| call.started = Some(time)),
            Event::CommandSpawned { call_id, process } => {
                self.change_call(call_id, |call| call.process = Some(process.clone()));
            }
            Event::CommandOutput { call_id, tail } => self.change_call(call_id, |call| call.tail.clone_from(tail)),
            Event::SubagentStarted { call_id, session } => {
                self.change_call(call_id, |call| call.subagent = Some(session.clone()));
            }
            Event::FilesChanged { call_id, changes, uncovered } => self.change_call(call_id, |call| {
                call.changes.extend_from_slice(changes);
                call.uncovered.extend_from_slice(uncovered);
            }),
            Event::ToolCallCompleted { call_id, outcome } => self.complete(call_id, outcome),
            event => {
                if let Some(ask) = event.ask() {
                    self.raise(ask);
                } else if let Some((ask_id, answer)) = event.answer() {
                    self.settle(ask_id, answer);
                }
            }
        }
    }

    fn dequeue(&mut self, id: &MessageId, change: impl FnOnce(&mut UserMessage)) {
        let at = self.queue.iter().position(|queued| queued.prompt.message_id == *id);
        let Some(queued) = at.and_then(|at| self.queue.remove(at)) else { return };
        let mut user = queued.message();
        change(&mut user);
        self.messages.push(Message::User(user));
    }

    fn start_turn(&mut self, id: &MessageId, model: &ModelKey, agent: &str, added: &[Content], plans: bool) {
        let Some(queued) = self.queued(id) else { return };
        let turn = Turn {
            id: id.clone(),
            options: queued.prompt.options.clone(),
            resumable: queued.resumable,
            model: model.clone(),
            agent: agent.to_owned(),
            started: self.time,
            first: self.messages.len(),
            bytes_before: self.bytes,
            ..Turn::default()
        };
        self.dequeue(id, |user| {
            user.content.extend_from_slice(added);
            user.model = model.clone();
            user.agent = agent.to_owned();
            user.hidden = user.kind == PromptKind::Compact;
        });
        let calls_model = matches!(turn.options.kind, PromptKind::Turn | PromptKind::Steer);
        self.turn = Some(turn);
        if calls_model {
            if self.planning && !plans {
                self.note_side_effect(SideEffect::LeftPlanMode);
            }
            self.planning = plans;
        }
    }

    /// Adds to the open part of this kind, or opens one.
    fn extend(&mut self, time: Millis, text: &str, kind: fn(Prose) -> Part) {
        let Some(step) = self.step_mut() else { return };
        match (step.parts.last_mut(), kind(Prose::default())) {
            (Some(Part::Text(open)), Part::Text(_)) | (Some(Part::Reasoning(open)), Part::Reasoning(_))
                if open.ended.is_none() =>
            {
                open.text.push_str(text);
            }
            _ => {
                close_prose(step, time);
                step.parts.push(kind(Prose { text: text.to_owned(), started: time, ..Prose::default() }));
            }
        }
    }

    fn raise(&mut self, ask: &Ask) {
        let Some(step) = self.step() else { return };
        self.summary.asks.push((step.id.clone(), ask.clone()));
        self.summary.updated = self.time;
        if ask.id.session().as_ref() == Some(self.id()) {
            self.change_call(&ask.call_id, |call| {
                call.ask = Some(ask.clone());
                call.answer = None;
            });
        }
    }

    fn settle(&mut self, id: &AskId, answer: &Answer) {
        let Some(at) = self.summary.asks.iter().position(|(_, ask)| ask.id == *id) else { return };
        let (_, ask) = self.summary.asks.remove(at);
        match (&ask.subject, answer, &mut self.turn) {
            (Subject::Approval(approval), Answer::Approve { scope }, _) => {
                self.grants.extend(approval.new_rules(scope).unwrap_or_default().for_session);
            }
            (_, Answer::AcceptPlan { .. }, Some(turn)) if turn.agent == PLAN_AGENT => {
                turn.agent = BUILD_AGENT.to_owned();
            }
            _ => {}
        }
        self.change_call(&ask.call_id, |call| {
            if call.ask.as_ref().is_some_and(|own| own.id == *id) {
                call.answer = Some(answer.clone());
            }
        });
    }

    fn complete(&mut self, id: &CallId, outcome: &Outcome) {
        if !outcome.seen.is_empty() {
            Arc::make_mut(&mut self.seen).add(outcome);
        }
        let time = self.time;
        self.change_call(id, |call| {
            call.ended = Some(time);
            call.outcome = Some(outcome.clone());
            call.tail = String::new();
        });
    }

    fn remove(&mut self, ids: &HashSet<&MessageId>) {
        let goes = |message: &Message| ids.contains(message.id());
        // Masking spared the newest messages. Without those, it would hide what is now the newest.
        self.view.is_shortened |= self.turn.is_none();
        if self.turn.is_none() && self.messages.get(self.view.masked_before).is_some_and(goes) {
            self.view.masked_before = 0;
            self.view.masked_earlier = 0;
        }
        let ContextView { masked_before, masked_earlier, images_from, reasoning_from, .. } = &mut self.view;
        for bound in [masked_before, masked_earlier, images_from, reasoning_from] {
            *bound -= self.messages[..*bound].iter().filter(|message| goes(message)).count();
        }
        for at in 0..self.messages.len() {
            let Message::Summary(summary) = &self.messages[at] else { continue };
            let from = summary.compaction.kept_from.as_ref().and_then(|id| self.position(id)).unwrap_or(at);
            let survivor =
                self.messages[from.min(at)..at].iter().find(|kept| !goes(kept)).map(|kept| kept.id().clone());
            if let Message::Summary(summary) = &mut self.messages[at] {
                summary.compaction.kept_from = survivor;
            }
        }
        if let Some(turn) = &mut self.turn {
            turn.first -= self.messages.iter().take(turn.first).filter(|message| goes(message)).count();
        }
        self.messages.retain(|message| !goes(message));
        if let Some(turn) = &mut self.turn {
            let is_own = |message: &Message| message.as_step().is_some_and(|step| step.turn_id == turn.id);
            turn.step = self.messages.iter().rposition(is_own);
        }
        self.forget_side_effects(ids);
        self.find_summary();
    }

    fn spend(&mut self, usage: Usage, cost: f64) {
        self.summary.usage += usage;
        self.summary.cost = bounded_cost(self.summary.cost + cost);
        if let Some(turn) = &mut self.turn {
            turn.usage += usage;
            turn.cost = bounded_cost(turn.cost + cost);
        }
    }

    fn step_mut(&mut self) -> Option<&mut Step> {
        match self.messages.get_mut(self.turn.as_ref()?.step?)? {
            Message::Step(step) => Some(step),
            Message::User(_) | Message::Summary(_) => None,
        }
    }

    fn change_step(&mut self, change: impl FnOnce(&mut Step)) {
        if let Some(step) = self.step_mut() {
            change(step);
        }
    }

    pub(super) fn change_call(&mut self, id: &CallId, change: impl FnOnce(&mut Call)) {
        let mut parts = self.step_mut().into_iter().flat_map(|step| &mut step.parts);
        if let Some(Part::Call(call)) = parts.rfind(|part| matches!(part, Part::Call(call) if call.id == *id)) {
            change(call);
        }
    }
}

fn close_prose(step: &mut Step, time: Millis) {
    if let Some(Part::Text(prose) | Part::Reasoning(prose)) = step.parts.last_mut() {
        prose.ended.get_or_insert(time);
        prose.text.shrink_to_fit();
    }
}
