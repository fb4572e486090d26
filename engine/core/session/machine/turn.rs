//! The life of a turn: its start, what follows each step, and its end.

use super::{InFlight, ModelLimits, PendingRequest, Tick, TurnConfig, TurnEffect};
use crate::billing::Billing;
use crate::model::{Finish, ModelKey, Usage};
use crate::permission::Mode;
use crate::preamble::RequestFacts;
use crate::session::{
    Content, Event, Failure, FailureKind, Message, MessageId, PLAN_AGENT, Prompt, PromptKind, RecipeChange, Reference,
    Turn, notes, typed_text,
};

impl Tick<'_> {
    /// Does the next thing that the state calls for. False when there is only waiting left.
    pub(super) fn advance(&mut self) -> bool {
        if self.state.turn.is_none() {
            return self.take_prompt();
        }
        if self.work.request.is_some() {
            return false;
        }
        if let Some(failure) = self.work.stopping.clone() {
            return self.work.calls.is_empty() && self.finish_stopping(failure);
        }
        if self.state.step().is_some_and(|step| step.ended.is_none()) {
            return self.drive_calls();
        }
        self.end_if_done() || (!*self.draining && self.ensure_prepared() && self.next_step())
    }

    fn take_prompt(&mut self) -> bool {
        let Some(queued) = self.state.queue.front() else { return false };
        let id = queued.prompt.message_id.clone();
        if queued.prompt.options.kind == PromptKind::NoReply {
            self.emit(Event::PromptNoted { message_id: id });
            return true;
        }
        if !self.me.runs(&queued.process, queued.resumable) {
            self.effect(TurnEffect::HandOver { prompt: id, process: queued.process.clone() });
        } else if self.work.preparing.is_none() && !*self.draining {
            self.prepare(id);
        }
        false
    }

    /// Asks for the running turn's turn config if it has none. Says whether it has one.
    pub(super) fn ensure_prepared(&mut self) -> bool {
        if let (None, None, Some(turn)) = (&self.work.turn_config, &self.work.preparing, &self.state.turn) {
            self.prepare(turn.id.clone());
        }
        self.work.turn_config.is_some()
    }

    pub(super) fn prepared(&mut self, turn_config: Result<Box<TurnConfig>, Failure>) {
        let Some(id) = self.work.preparing.take() else { return };
        let failure = match turn_config {
            Ok(mut turn_config) => {
                self.state.load(&std::mem::take(&mut turn_config.wholes));
                self.work.turn_config = Some(turn_config);
                None
            }
            Err(failure) => Some(failure),
        };
        if self.state.turn.is_none() {
            self.start_turn(&id);
        }
        self.announce_fallback();
        if let Some(failure) = failure {
            self.stop(failure);
        }
    }

    fn start_turn(&mut self, id: &MessageId) {
        let Some(queued) = self.state.queued(id) else { return };
        let options = &queued.prompt.options;
        let mut model = options.model.clone();
        let mut agent = options.agent.clone().unwrap_or_default();
        let mut added = Vec::new();
        let mut warnings = Vec::new();
        if let Some(turn_config) = &mut self.work.turn_config {
            model = turn_config.model.as_ref().map(|model| model.key.clone());
            agent.clone_from(&turn_config.agent);
            (added, warnings) = turn_config.take_additions();
        }
        let is_in_plan_mode = self.state.summary.settings.mode == Some(Mode::Plan) || agent == PLAN_AGENT;
        let plans = is_in_plan_mode && options.kind != PromptKind::Shell;
        let note = match options.kind {
            PromptKind::Shell => Some(notes::SHELL),
            _ if plans => Some(notes::PLAN_ON),
            _ => self.state.planning.then_some(notes::PLAN_OFF),
        };
        added.extend(note.map(|text| Content::Note { text: text.to_owned() }));
        added.extend(self.state.relocation_note());
        let environment = self.work.turn_config.as_mut().and_then(|turn_config| turn_config.environment.take());
        let (text, environment) = environment.map(|note| (note.text, note.hash)).unzip();
        added.extend(text.map(|text| Content::Note { text }));
        self.emit(Event::TurnStarted {
            turn_id: id.clone(),
            model: model.unwrap_or_default(),
            agent,
            notes: added,
            plans,
            environment,
        });
        for message in warnings {
            self.emit(Event::Warning { message });
        }
    }

    fn announce_fallback(&mut self) {
        if let (Some(failure), Some(model)) = (self.work.fallback_cause.take(), self.model()) {
            self.emit(Event::Warning { message: format!("falling back to {}: {failure}", model.key) });
        }
    }

    /// Ends the turn if its last step left nothing to do.
    fn end_if_done(&mut self) -> bool {
        let (Some(turn), Some(step)) = (&self.state.turn, self.state.step()) else { return false };
        let usage = turn.usage;
        let cost = turn.cost;
        let answered = step.finish.is_some() && step.calls().next().is_none();
        match step.finish {
            _ if turn.options.kind == PromptKind::Shell => self.end(Event::TurnCompleted { usage, cost }),
            Some(Finish::Refusal) => self.end(Event::TurnRefused { usage, cost }),
            Some(Finish::Length) if answered => self.stop(Failure::new(
                FailureKind::OutputLength,
                "the reply was cut off by the model's output limit; raise `max_tokens`, or ask it to go on",
            )),
            _ if !answered || self.next_steer().is_some() || self.was_steered() => return false,
            _ if step.is_empty() => self.retry_empty_reply(),
            _ if self.wrote_call(step) => self.retry_written_call(),
            _ => self.end(Event::TurnCompleted { usage, cost }),
        }
        true
    }

    fn next_steer(&self) -> Option<&Prompt> {
        self.state.queue.iter().map(|queued| &*queued.prompt).find(|prompt| prompt.options.kind == PromptKind::Steer)
    }

    /// Lets the steering prompts join. False if one must first wait for a turn config with the files that it names.
    fn take_steers(&mut self) -> bool {
        while let Some(prompt) = self.next_steer() {
            let message_id = prompt.message_id.clone();
            let text = typed_text(&prompt.content);
            let names_files = !Reference::all(&prompt.content).is_empty();
            if names_files && self.work.steering.replace(message_id.clone()).as_ref() != Some(&message_id) {
                self.work.turn_config = None;
                self.prepare(message_id);
                return false;
            }
            let turn_config = self.work.turn_config.as_mut().filter(|_| names_files);
            let (notes, warnings) = turn_config.map(|turn_config| turn_config.take_additions()).unwrap_or_default();
            self.emit(Event::UserSteered { message_id, text, notes });
            for message in warnings {
                self.emit(Event::Warning { message });
            }
        }
        true
    }

    /// Whether a prompt joined after the last step and has had no reply yet.
    fn was_steered(&self) -> bool {
        let after = self.state.turn.as_ref().and_then(|turn| turn.step).map_or(usize::MAX, |at| at + 1);
        let mut later = self.state.messages.iter().skip(after);
        later.any(|message| matches!(message, Message::User(user) if !user.hidden))
    }

    fn next_step(&mut self) -> bool {
        if self.lead_subtask() || self.guard_against_loops() {
            return true;
        }
        let (Some(turn), Some(turn_config)) = (&self.state.turn, &self.work.turn_config) else { return false };
        match turn.options.kind {
            PromptKind::Shell => self.start_shell_step(),
            PromptKind::Compact => self.compact_on_demand(),
            _ if turn.steps >= turn_config.max_steps => {
                let fix = "raise --max-iterations or the agent's `steps`, or send a prompt to go on";
                let message = format!("processor exceeded {} iterations; {fix}", turn_config.max_steps);
                self.stop(Failure::new(FailureKind::Limit, message));
            }
            _ => match over_budget(turn).or_else(|| turn_config.sizes.check_turn(self.state).err()) {
                Some(failure) => self.stop(failure),
                None => self.start_request(),
            },
        }
        true
    }

    fn start_request(&mut self) {
        self.remove_cut_reply();
        if !self.take_steers() || self.renew_preamble() || self.make_room() {
            return;
        }
        let model = self.model().map(|model| model.key.clone()).unwrap_or_default();
        let change = self.work.turn_config.as_mut().and_then(|turn_config| turn_config.preamble_change.take());
        let (preamble, note) = change.unzip();
        if let Some(text) = note.flatten() {
            self.emit(Event::NoteAdded { message_id: self.message_id(), text });
        }
        self.start_step(model, preamble, self.changed_request_facts());
        self.request(PendingRequest::Reply { bytes: 0, held: Vec::new() }, None);
    }

    /// Has the turn set up again once there is no reason left to keep an earlier preamble.
    fn renew_preamble(&mut self) -> bool {
        let is_outdated = |_: &mut _| self.state.recipe_in_force().is_some() && self.state.recipe_sent().is_none();
        let is_renewed = self.work.turn_config.as_ref().is_some_and(|it| it.preamble_change.is_some());
        !is_renewed && self.work.turn_config.take_if(is_outdated).is_some()
    }

    pub(super) fn model(&self) -> Option<&ModelLimits> {
        self.work.turn_config.as_ref()?.model.as_ref()
    }

    fn changed_request_facts(&self) -> Option<Box<RequestFacts>> {
        let turn_config = self.work.turn_config.as_ref()?;
        let ModelLimits { context: window, cache_lifetime_ms, rates, .. } = *self.model()?;
        let facts = RequestFacts { preamble: turn_config.preamble_facts, window, cache_lifetime_ms, rates };
        (self.state.request.as_deref() != Some(&facts)).then(|| Box::new(facts))
    }

    fn start_step(&mut self, model: ModelKey, preamble: Option<RecipeChange>, request: Option<Box<RequestFacts>>) {
        let iteration = self.state.turn.as_ref().map_or(0, |turn| turn.steps) + 1;
        self.emit(Event::StepStarted { message_id: self.message_id(), model, iteration, preamble, request });
    }

    /// Stands in for a reply that calls `bash` with the user's command.
    fn start_shell_step(&mut self) {
        let command = self.state.turn.as_ref().and_then(|turn| self.state.messages.get(turn.first));
        let Some(Message::User(command)) = command else { return };
        self.start_call_step("bash", serde_json::json!({ "command": typed_text(&command.content) }).to_string());
    }

    /// Stands in for a reply that calls `task`, and then asks the model to report. False once both are done.
    fn lead_subtask(&mut self) -> bool {
        let Some((steps, Some(task))) = self.state.turn.as_ref().map(|turn| (turn.steps, &turn.options.subtask)) else {
            return false;
        };
        if steps == 0 {
            let arguments = serde_json::json!({ "description": task.description, "prompt": task.prompt, "subagent_type": task.agent });
            self.start_call_step("task", arguments.to_string());
        } else if steps == 1 && matches!(self.state.messages.last(), Some(Message::Step(_))) {
            self.emit(Event::NoteAdded { message_id: self.message_id(), text: notes::SUBTASK_DONE.into() });
        } else {
            return false;
        }
        true
    }

    fn start_call_step(&mut self, tool: &str, arguments: String) {
        self.start_step(ModelKey::default(), None, None);
        let call_id = self.call_id(String::new());
        self.emit(Event::ToolCallStarted { call_id: call_id.clone(), tool: tool.into(), label: None });
        self.emit(Event::ToolCallArgsDelta { call_id, arguments, thought_signature: None, wrapped: None });
        self.emit(Event::ReplyFinished {
            finish: Finish::ToolCalls,
            usage: Usage::default(),
            cost: 0.0,
            billing: Billing::default(),
        });
    }

    /// Starts to end the turn: at once for its request, and for its calls as each reports back.
    pub(super) fn stop(&mut self, failure: Failure) {
        if self.state.turn.is_none() {
            return;
        }
        // An abort outranks a shutdown, after which the turn would go on.
        if self.work.stopping.as_ref().is_none_or(|earlier| earlier.kind == FailureKind::Interrupted) {
            if failure.kind != FailureKind::Interrupted && !self.work.calls.is_empty() {
                self.emit(Event::TurnStopping { failure: failure.clone() });
            }
            self.work.stopping = Some(failure);
        }
        self.work.preparing = None;
        self.charge_failed_try();
        self.stop_keep_alive();
        if self.work.request.take().is_some() {
            self.effect(TurnEffect::StopRequest);
        }
        if !self.work.calls.is_empty() {
            self.effect(TurnEffect::CancelCalls);
        }
    }

    fn finish_stopping(&mut self, failure: Failure) -> bool {
        let Some(turn) = &self.state.turn else { return false };
        if failure.kind == FailureKind::Interrupted && *self.draining && turn.resumable {
            self.work.stopping = None;
            self.settle_cut_step();
            return false;
        }
        // A turn's failure shows on its last step, so it needs one.
        if turn.step.is_none() && turn.options.kind != PromptKind::Compact {
            self.start_step(turn.model.clone(), None, None);
        }
        self.close_step(&failure);
        let (usage, cost) = self.state.turn.as_ref().map(|turn| (turn.usage, turn.cost)).unwrap_or_default();
        self.end(match failure.kind {
            FailureKind::Cancelled => Event::TurnCancelled { usage, cost },
            _ => Event::TurnFailed { failure, usage, cost },
        });
        true
    }

    pub(super) fn end(&mut self, event: Event) {
        self.emit(event);
        *self.work = InFlight::default();
    }
}

pub(super) fn over_budget(turn: &Turn) -> Option<Failure> {
    let spent = turn.usage.total_tokens();
    let message = match (turn.options.max_tokens, turn.options.max_cost) {
        (Some(max), _) if spent >= max => format!("the token budget of {max} is used up ({spent} spent)"),
        (_, Some(max)) if turn.cost >= max => format!("the cost budget of ${max} is used up (${:.4} spent)", turn.cost),
        _ => return None,
    };
    Some(Failure::new(FailureKind::Limit, message))
}
