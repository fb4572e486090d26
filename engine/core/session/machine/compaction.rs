//! Writing a summary, which the model then sees in place of the older messages.

use std::fmt::Write;

use super::carry::Selection;
use super::{PendingRequest, SummarySource, Tick};
use crate::billing::{Billing, Charge, UsageCause};
use crate::model::{Finish, ModelMessage, StreamEvent, Usage};
use crate::session::abridged::{EXCERPT_BYTES, excerpt};
use crate::session::view::{text_tokens, tokens};
use crate::session::{Compaction, Content, Event, Failure, FailureKind, Message, Part, PromptKind, State, typed_text};

/// A summary is asked for within the conversation only if the context has this much left for it.
const SUMMARY_ROOM_TOKENS: u64 = 2_048;
/// A summary request that overflows is halved, down to this.
const SOURCE_BYTES_MIN: usize = 2_000;
/// A longer summary counts as cut off.
const SUMMARY_BYTES_MAX: usize = 1 << 20;
/// A summary that was cut off is asked for again at half its length, within these bounds.
const RETRY_WORDS: std::ops::RangeInclusive<usize> = 200..=2_000;

/// A summary being written.
pub(super) struct PendingSummary {
    pub text: String,
    trigger: Trigger,
    /// The place of the first message that stays.
    kept: usize,
    /// The request is the conversation itself, so that it reads the session's cache.
    pub is_in_conversation: bool,
    /// The most that any other request quotes of it.
    source_bytes: usize,
    /// Set for a second try, once a summary has been cut off.
    words_max: Option<usize>,
    running_jobs: Vec<(u32, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    Asked,
    /// It only saves money, so the turn can go on without it.
    Cost,
    Tokens,
    Overflow,
    Messages,
}

impl Tick<'_> {
    pub(super) fn compact_on_demand(&mut self) {
        let tail = self.tail_start();
        let kept = if head(self.state, tail).count() > 1 { tail } else { self.state.messages.len() };
        if self.work.tried.compaction || head(self.state, kept).next().is_none() {
            let (usage, cost) = self.state.turn.as_ref().map(|turn| (turn.usage, turn.cost)).unwrap_or_default();
            return self.end(Event::TurnCompleted { usage, cost });
        }
        self.start_summary(Trigger::Asked, kept);
    }

    pub(super) fn compact_after_overflow(&mut self, mut failure: Failure) {
        // The estimates have just proved too low, so keep less than usual.
        let kept = self.tail_start().max(self.last_exchange());
        let auto = self.work.turn_config.as_ref().is_some_and(|turn_config| turn_config.compaction.auto);
        if !auto || head(self.state, kept).next().is_none() {
            let fix = if auto { "shorten the prompt" } else { "compact the session" };
            failure.message =
                format!("the request is too large; {fix}, or use a model with a larger context ({failure})");
            return self.stop(failure);
        }
        self.give_up_step(failure);
        self.start_summary(Trigger::Overflow, kept);
    }

    pub(super) fn selection(&self, kept: usize) -> Selection<'_> {
        Selection::new(self.state, kept, self.edits_start(), self.carry_budget())
    }

    /// The tokens that a summary would replace, if the messages from `kept` on stay.
    pub(super) fn freed_by_summary(&self, kept: usize) -> u64 {
        let carried_so_far = self.state.carried_entries().map(|(_, entry)| entry);
        let before: u64 = carried_so_far.chain(head(self.state, kept)).map(tokens).sum();
        before.saturating_sub(self.selection(kept).tokens())
    }

    pub(super) fn start_summary(&mut self, trigger: Trigger, kept: usize) {
        let context = self.model().map_or(0, |model| model.context);
        let other_context = self.work.turn_config.as_ref().and_then(|turn_config| turn_config.summariser_context);
        let fits = self.state.context_tokens(self.preamble_tokens()) <= context.saturating_sub(SUMMARY_ROOM_TOKENS);
        self.work.tried.compaction = true;
        self.emit(Event::CompactionStarted { auto: trigger != Trigger::Asked });
        self.request_summary(PendingSummary {
            text: String::new(),
            trigger,
            kept,
            is_in_conversation: fits && other_context.is_none() && trigger != Trigger::Overflow,
            // Two bytes a token leaves room for dense text and for the summary itself.
            source_bytes: 2 * other_context.unwrap_or(context) as usize,
            words_max: None,
            running_jobs: Vec::new(),
        });
    }

    fn request_summary(&mut self, mut pending: PendingSummary) {
        let mut text = String::new();
        if !pending.is_in_conversation {
            text = excerpt(&render(self.state, pending.kept), pending.source_bytes);
            pending.source_bytes = text.len();
        }
        if let Some(instructions) = instructions(self.state) {
            let _ = writeln!(text, "[the user's instructions for this summary]\n{instructions}\n");
        }
        if let Some(words) = pending.words_max {
            let _ = writeln!(text, "[limit]\nYour last summary was cut off. Write at most {words} words.");
        }
        pending.text.clear();
        let source = if pending.is_in_conversation { SummarySource::Conversation } else { SummarySource::Text };
        self.request(PendingRequest::Summary(Box::new(pending)), Some(source(text)));
    }

    pub(super) fn note_running_jobs(&mut self, jobs: Vec<(u32, String)>) {
        if let Some(PendingRequest::Summary(pending)) = &mut self.work.request {
            pending.running_jobs = jobs;
        }
    }

    pub(super) fn summary_event(&mut self, event: StreamEvent) {
        let Some(PendingRequest::Summary(pending)) = &mut self.work.request else { return };
        match event {
            StreamEvent::Text(text) if pending.text.len() < SUMMARY_BYTES_MAX => pending.text += &text,
            StreamEvent::Discard => pending.text.clear(),
            StreamEvent::Finished { finish, usage, cost, billing } => {
                let Some(PendingRequest::Summary(pending)) = self.work.request.take() else { return };
                self.summary_finished(*pending, finish, Charge { usage, cost, billing });
            }
            _ => {}
        }
    }

    fn summary_finished(&mut self, mut pending: PendingSummary, finish: Finish, charge: Charge) {
        let Charge { usage, cost, billing } = charge;
        let finish = if pending.text.len() < SUMMARY_BYTES_MAX { finish } else { Finish::Length };
        let is_first_cut = finish == Finish::Length && pending.words_max.is_none();
        if is_first_cut {
            let words = pending.text.split_whitespace().count();
            pending.words_max = Some((words / 2).clamp(*RETRY_WORDS.start(), *RETRY_WORDS.end()));
        }
        // Within the conversation the model has its tools, and may go on with the work instead.
        let has_strayed = pending.is_in_conversation && (finish != Finish::Stop || pending.text.trim().is_empty());
        if is_first_cut || has_strayed {
            pending.is_in_conversation = false;
            let cause = if is_first_cut { UsageCause::CutSummary } else { UsageCause::FailedTry };
            self.emit(Event::UsageAdded { usage, cost, cause: Some(cause), billing });
            return self.request_summary(pending);
        }
        let summary = self.summary_of(&pending, finish);
        let failure = summary.as_ref().err().cloned();
        self.emit(Event::CompactionFinished {
            compacted: summary.is_ok(),
            summary: summary.ok(),
            usage,
            cost,
            billing,
        });
        match failure {
            Some(failure) => self.go_on_without_summary(pending.trigger, failure),
            None => self.drop_bound_reasoning(),
        }
    }

    fn go_on_without_summary(&mut self, trigger: Trigger, failure: Failure) {
        if trigger != Trigger::Cost {
            return self.stop(failure);
        }
        self.close_compaction();
        self.work.tried.compaction = false;
        self.emit(Event::Warning { message: format!("the turn goes on without a summary: {failure}") });
    }

    fn summary_of(&self, pending: &PendingSummary, finish: Finish) -> Result<Box<Compaction>, Failure> {
        let text = pending.text.trim();
        if finish == Finish::Length {
            let message = "compaction failed, and the history is unchanged: the summary was cut off twice by the \
                           model's output limit; raise the model's `limit.output`, or choose another `small_model`";
            return Err(Failure::new(FailureKind::OutputLength, message));
        }
        if text.is_empty() || finish == Finish::Refusal {
            return Err(Failure::new(FailureKind::Provider, "compaction failed: the model wrote no summary"));
        }
        let is_for_room = !matches!(pending.trigger, Trigger::Asked | Trigger::Messages);
        if is_for_room && text_tokens(text) >= head(self.state, pending.kept).map(tokens).sum() {
            let message = "compaction freed nothing; start a new session, or use a model with a larger context";
            return Err(Failure::new(FailureKind::Overflow, message));
        }
        let messages_before = self.state.entries_from_summary().count();
        Ok(Box::new(Compaction {
            message_id: self.message_id(),
            text: text.to_owned(),
            kept_from: self.state.messages.get(pending.kept).map(Message::id).cloned(),
            number: self.state.view.compactions + 1,
            messages_before,
            messages_after: messages_before - head(self.state, pending.kept).count() + 1,
            auto: pending.trigger != Trigger::Asked,
            carried: Some(self.selection(pending.kept).with_facts(&pending.running_jobs)),
        }))
    }

    pub(super) fn summary_failed(&mut self, mut pending: PendingSummary, mut failure: Failure) {
        let is_refused_content =
            matches!(failure.kind, FailureKind::Overflow | FailureKind::BadSignature | FailureKind::BadImage);
        if is_refused_content && std::mem::take(&mut pending.is_in_conversation) {
            return self.request_summary(pending);
        }
        if failure.kind == FailureKind::Overflow && pending.source_bytes / 2 >= SOURCE_BYTES_MIN {
            pending.source_bytes /= 2;
            return self.request_summary(pending);
        }
        if pending.trigger != Trigger::Cost && self.fall_back(&failure) {
            return self.close_compaction();
        }
        failure.message = format!("compaction failed, and the history is unchanged: {failure}");
        self.go_on_without_summary(pending.trigger, failure);
    }

    pub(super) fn close_compaction(&mut self) {
        if self.state.turn.as_ref().is_some_and(|turn| turn.compacting.is_some()) {
            self.emit(Event::CompactionFinished {
                compacted: false,
                summary: None,
                usage: Usage::default(),
                cost: 0.0,
                billing: Billing::default(),
            });
        }
    }
}

/// The last summary and what follows it, up to the messages from `kept` on.
pub(super) fn head(state: &State, kept: usize) -> impl Iterator<Item = ModelMessage<'_>> {
    let replaced = move |at: usize| at < kept || Some(at) == state.view.summary;
    state.entries_from_summary().take_while(move |(at, _)| replaced(*at)).map(|(_, entry)| entry)
}

/// What the user typed after `/compact`.
fn instructions(state: &State) -> Option<String> {
    let Message::User(prompt) = state.messages.get(state.turn.as_ref()?.first)? else { return None };
    Some(typed_text(&prompt.content)).filter(|text| prompt.kind == PromptKind::Compact && !text.trim().is_empty())
}

/// The messages as plain text, so that any model can read them and none is tempted to call a tool.
fn render(state: &State, kept: usize) -> String {
    let mut text = String::new();
    let mut add = |label: &str, body: &str| {
        let _ = writeln!(text, "[{label}]\n{body}\n");
    };
    for entry in state.carried_entries().map(|(_, entry)| entry).chain(head(state, kept)) {
        match entry {
            ModelMessage::User { content, .. } => {
                for part in content {
                    match part {
                        Content::Text { text } => add("user", text),
                        Content::Note { text } => add("context", text),
                        Content::Image { .. } => add("user", "(an image)"),
                    }
                }
            }
            ModelMessage::Reply { parts, .. } => {
                for part in parts {
                    match part {
                        Part::Text(prose) => add("assistant", &prose.text),
                        Part::Reasoning(_) => {}
                        Part::Call(call) => {
                            add(&format!("call {}", call.tool), &excerpt(&call.arguments, EXCERPT_BYTES));
                            add("result", &excerpt(call.outcome.as_ref().map_or("", |it| &it.output), EXCERPT_BYTES));
                        }
                    }
                }
            }
        }
    }
    for todo in &state.todos {
        add("todo", &format!("{} ({})", todo.content, todo.status));
    }
    text
}
