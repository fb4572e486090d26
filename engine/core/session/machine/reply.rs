//! A reply as it streams in, and what is tried when its request fails.

use super::dispatch::starts_dispatch;
use super::turn::over_budget;
use super::{PendingRequest, Remedies, Tick};
use crate::billing::Billing;
use crate::model::StreamEvent;
use crate::session::{CallId, Event, Failure, FailureKind, Millis};
use crate::tool::Label;

/// Far above any model's output limit: only a broken server gets here.
const REPLY_BYTES_MAX: usize = 64 << 20;
const REPLY_CALLS_MAX: usize = 1_024;

impl Tick<'_> {
    pub(super) fn stream(&mut self, events: Vec<StreamEvent>) {
        for event in events {
            if matches!(event, StreamEvent::Finished { .. }) {
                self.work.partial = None;
            }
            match &mut self.work.request {
                Some(PendingRequest::Reply { bytes, held }) => {
                    *bytes += weight(&event);
                    if *bytes > REPLY_BYTES_MAX {
                        let message =
                            format!("the reply passed {} MB, or {REPLY_CALLS_MAX} calls", REPLY_BYTES_MAX >> 20);
                        return self.stop(Failure::new(FailureKind::OutputLength, message));
                    }
                    if held.is_empty() && !starts_dispatch(&event) {
                        self.reply_event(event, None);
                        continue;
                    }
                    held.push(event);
                    if let Some(StreamEvent::Finished { .. }) = held.last() {
                        let held = std::mem::take(held);
                        self.release_held(held);
                    }
                }
                Some(PendingRequest::Summary(_)) => self.summary_event(event),
                None => return,
            }
        }
    }

    pub(super) fn reply_event(&mut self, event: StreamEvent, wrapped: Option<String>) {
        let event = match event {
            StreamEvent::Text(text) | StreamEvent::Reasoning(text) if text.is_empty() => return,
            StreamEvent::Text(text) => Event::TextDelta { text },
            StreamEvent::Reasoning(text) => Event::ReasoningDelta { text },
            StreamEvent::ThoughtSignature(thought_signature) => Event::ReasoningSigned { thought_signature },
            StreamEvent::CallStarted { id, name } => {
                let name = self.own_spelling(name);
                let declared =
                    self.work.turn_config.as_ref().and_then(|turn_config| turn_config.tools.get(&name)?.label.as_ref());
                let label = declared.filter(|label| Label::of(&name, None) != Some(label)).cloned().map(Box::new);
                Event::ToolCallStarted { call_id: self.call_id(id), tool: name, label }
            }
            StreamEvent::CallReady { index, arguments, thought_signature } => {
                let Some(call) = self.state.step().and_then(|step| step.calls().nth(index)) else { return };
                Event::ToolCallArgsDelta { call_id: call.id.clone(), arguments, thought_signature, wrapped }
            }
            StreamEvent::Discard => return self.discard_reply(),
            StreamEvent::Finished { finish, usage, cost, billing } => {
                self.work.request = None;
                self.work.tried = Remedies::default();
                self.work.has_restored = false;
                self.keep_cache_alive(&usage);
                Event::ReplyFinished { finish, usage, cost, billing: Billing { model: None, ..billing } }
            }
        };
        self.emit(event);
    }

    /// The model's own id if it is new to the session, else one made from the next event's number.
    pub(super) fn call_id(&self, given: String) -> CallId {
        let id = CallId::from(given.as_str());
        if given.is_empty() || self.state.call_ids.contains(&id) {
            return CallId::from(format!("call_t{:08}", self.state.seq + 1).as_str());
        }
        id
    }

    pub(super) fn retry(&mut self, attempt: u32, message: String, next: Millis) {
        let was_charged = self.charge_failed_try();
        match &mut self.work.request {
            Some(PendingRequest::Reply { bytes, held }) => {
                *bytes = 0;
                held.clear();
                self.discard_reply();
            }
            Some(PendingRequest::Summary(pending)) => pending.text.clear(),
            None => return,
        }
        match self.state.turn.as_ref().filter(|_| was_charged).and_then(over_budget) {
            Some(failure) => self.stop(failure),
            None => self.emit(Event::RetryScheduled { attempt, message, next }),
        }
    }

    pub(super) fn discard_reply(&mut self) {
        let discarded = self.state.step().map_or(0, |step| step.parts.len() as u32);
        if discarded > 0 {
            self.emit(Event::StreamInterrupted { discarded });
        }
    }

    pub(super) fn request_failed(&mut self, failure: Failure) {
        self.charge_failed_try();
        match self.work.request.take() {
            Some(PendingRequest::Reply { .. }) => self.remedy(failure),
            Some(PendingRequest::Summary(pending)) => self.summary_failed(*pending, failure),
            None => {}
        }
    }

    /// Ends the step and tries another way, where there is one; else ends the turn.
    fn remedy(&mut self, mut failure: Failure) {
        if self.fall_back(&failure) {
            return self.give_up_step(failure);
        }
        match failure.kind {
            FailureKind::Overflow if self.work.tried.overflow => {
                failure.message = format!(
                    "the request is still too large after compaction; shorten the prompt, start a new session or \
                     use a model with a larger context ({failure})"
                );
                self.stop(failure);
            }
            FailureKind::Overflow => {
                self.work.tried.overflow = true;
                self.compact_after_overflow(failure);
            }
            FailureKind::BadSignature if !self.work.tried.reasoning => {
                self.work.tried.reasoning = true;
                self.give_up_step(failure);
                self.emit(Event::ReasoningDropped);
            }
            FailureKind::BadImage if !self.work.tried.images => {
                self.work.tried.images = true;
                let message = format!("the provider refused an image, so notes now stand in for them ({failure})");
                self.give_up_step(failure);
                self.emit(Event::ImagesDropped);
                self.emit(Event::Warning { message });
            }
            _ => self.stop(failure),
        }
    }

    /// Moves on to the next model, if there is one and this one is down. Each remedy may be tried anew on it.
    pub(super) fn fall_back(&mut self, failure: &Failure) -> bool {
        let is_down = matches!(failure.kind, FailureKind::RateLimited | FailureKind::Transient);
        let Some(turn_config) = self.work.turn_config.take_if(|turn_config| is_down && turn_config.has_fallback) else {
            return false;
        };
        self.work.fallback_index = turn_config.fallback_index + 1;
        self.work.fallback_cause = Some(failure.clone());
        self.work.tried = Remedies::default();
        true
    }

    /// Ends a step that another will replace.
    pub(super) fn give_up_step(&mut self, failure: Failure) {
        self.discard_reply();
        self.emit(Event::StepFinished { failure: Some(failure) });
    }
}

fn weight(event: &StreamEvent) -> usize {
    match event {
        StreamEvent::Text(text) | StreamEvent::Reasoning(text) => text.len(),
        StreamEvent::CallReady { arguments, .. } => arguments.len(),
        StreamEvent::CallStarted { .. } | StreamEvent::ThoughtSignature(_) => REPLY_BYTES_MAX / REPLY_CALLS_MAX,
        StreamEvent::Discard | StreamEvent::Finished { .. } => 0,
    }
}
