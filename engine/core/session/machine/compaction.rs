//! Keeping the conversation within the model's context: first by masking old tool outputs, then by a
//! summary. Both change only what the model sees.

use std::fmt::Write;

use super::{ModelLimits, PendingRequest, Tick};
use crate::billing::{Billing, UsageCause};
use crate::model::{Finish, ModelMessage, StreamEvent, Usage};
use crate::session::abridged::{EXCERPT_BYTES, excerpt};
use crate::session::view::{BYTES_PER_TOKEN, text_tokens, tokens};
use crate::session::{Compaction, Content, Event, Failure, FailureKind, Message, Part, PromptKind, State, typed_text};

const RESERVE_TOKENS: u64 = 20_000;
const RESERVE_TOKENS_MIN: u64 = 2_048;
const KEEP_TOKENS: std::ops::RangeInclusive<u64> = 2_000..=15_000;
/// Less than this is not worth a summary, which would be about as long.
const SUMMED_TOKENS_MIN: u64 = 500;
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
    source_bytes: usize,
    /// Set for a second try, once a summary has been cut off.
    words_max: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Asked,
    Tokens,
    Messages,
}

/// The request size at which a summary is due.
fn threshold(model: &ModelLimits) -> u64 {
    let wanted = RESERVE_TOKENS.max(model.output);
    let half = model.context / 2;
    model.context - if wanted <= half { wanted } else { (model.context / 5).max(RESERVE_TOKENS_MIN).min(half) }
}

impl Tick<'_> {
    /// Before a request. True if a summary must come first.
    pub(super) fn make_room(&mut self) -> bool {
        let (Some(turn_config), Some(model)) = (&self.work.turn_config, self.model()) else { return false };
        let rules = turn_config.compaction;
        let threshold = threshold(model);
        if !rules.auto || self.work.tried.compaction {
            return false;
        }
        if rules.max_messages > 0 && self.state.entries().count() >= rules.max_messages {
            let newest = self.state.placed_entries().rev().take((rules.max_messages / 2).max(1));
            let kept = newest.last().map_or(0, |(at, _)| at).max(self.tail_start());
            if head(self.state, kept).count() > 1 {
                self.start_summary(Trigger::Messages, kept);
                return true;
            }
        }
        let mut size = self.state.context_tokens(self.preamble_tokens());
        if size < threshold / 5 * 4 {
            return false;
        }
        let kept = self.tail_start();
        let freed: u64 = head(self.state, kept).map(|entry| tokens(entry) - tokens(masked(entry))).sum();
        // Masking costs the provider's prompt cache, so it waits until it frees a good deal.
        if let Some(first_kept) = self.state.messages.get(kept).filter(|_| rules.mask && freed >= threshold / 10) {
            self.emit(Event::ContextTruncated { before: first_kept.id().clone() });
            size = size.saturating_sub(freed);
        }
        // The provider's count may show that the estimates are far too low.
        let estimate = self.preamble_tokens() + self.state.entries().map(tokens).sum::<u64>();
        let summed = head(self.state, kept).map(tokens).sum::<u64>();
        let kept = if size > 2 * estimate && summed < SUMMED_TOKENS_MIN { self.last_exchange() } else { kept };
        let worthwhile = head(self.state, kept).map(tokens).sum::<u64>().saturating_mul(size) / estimate.max(1);
        if size >= threshold && worthwhile >= SUMMED_TOKENS_MIN {
            self.start_summary(Trigger::Tokens, kept);
        }
        self.work.request.is_some()
    }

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
        self.start_summary(Trigger::Tokens, kept);
    }

    fn preamble_tokens(&self) -> u64 {
        self.work.turn_config.as_ref().map_or(0, |turn_config| (turn_config.preamble_bytes / BYTES_PER_TOKEN) as u64)
    }

    fn last_exchange(&self) -> usize {
        self.state.placed_entries().next_back().map_or(0, |(at, _)| at)
    }

    /// Where the recent messages begin that stay word for word. A step is one message, so no call is
    /// parted from its result.
    fn tail_start(&self) -> usize {
        let (Some(turn_config), Some(model)) = (&self.work.turn_config, self.model()) else { return 0 };
        let room = threshold(model).saturating_sub(self.preamble_tokens());
        let usual = (room / 4).clamp(*KEEP_TOKENS.start(), *KEEP_TOKENS.end());
        let budget = turn_config.compaction.keep_tokens.unwrap_or(usual).min(room / 2);
        let end = self.state.messages.len();
        let mut start = end;
        let mut total = 0;
        for (at, entry) in self.state.placed_entries().rev() {
            total += tokens(entry);
            // The newest message has not been read yet, so it stays if it fits at all.
            let unread = start == end
                && (matches!(entry, ModelMessage::User { .. })
                    || self.preamble_tokens() + total < model.context / 4 * 3);
            if Some(at) == self.state.view.summary || (total > budget && !unread) {
                break;
            }
            start = at;
        }
        start
    }

    fn start_summary(&mut self, trigger: Trigger, kept: usize) {
        let context = self.work.turn_config.as_ref().map_or(0, |turn_config| turn_config.summariser_context);
        self.work.tried.compaction = true;
        self.emit(Event::CompactionStarted { auto: trigger != Trigger::Asked });
        // Two bytes a token leaves room for dense text and for the summary itself.
        let source_bytes = 2 * context as usize;
        self.request_summary(PendingSummary { text: String::new(), trigger, kept, source_bytes, words_max: None });
    }

    fn request_summary(&mut self, mut pending: PendingSummary) {
        let mut text = excerpt(&render(self.state, pending.kept), pending.source_bytes);
        pending.source_bytes = text.len();
        if let Some(instructions) = instructions(self.state) {
            let _ = writeln!(text, "[the user's instructions for this summary]\n{instructions}\n");
        }
        if let Some(words) = pending.words_max {
            let _ = writeln!(text, "[limit]\nYour last summary was cut off. Write at most {words} words.");
        }
        self.request(PendingRequest::Summary(Box::new(pending)), Some(text));
    }

    pub(super) fn summary_event(&mut self, event: StreamEvent) {
        let Some(PendingRequest::Summary(pending)) = &mut self.work.request else { return };
        match event {
            StreamEvent::Text(text) if pending.text.len() < SUMMARY_BYTES_MAX => pending.text += &text,
            StreamEvent::Discard => pending.text.clear(),
            StreamEvent::Finished { finish, usage, cost, billing } => {
                let Some(PendingRequest::Summary(mut pending)) = self.work.request.take() else { return };
                let finish = if pending.text.len() < SUMMARY_BYTES_MAX { finish } else { Finish::Length };
                if finish == Finish::Length && pending.words_max.is_none() {
                    let words = std::mem::take(&mut pending.text).split_whitespace().count();
                    pending.words_max = Some((words / 2).clamp(*RETRY_WORDS.start(), *RETRY_WORDS.end()));
                    self.emit(Event::UsageAdded { usage, cost, cause: Some(UsageCause::CutSummary), billing });
                    return self.request_summary(*pending);
                }
                let summary = self.summary_of(*pending, finish);
                let failure = summary.as_ref().err().cloned();
                self.emit(Event::CompactionFinished {
                    compacted: summary.is_ok(),
                    summary: summary.ok(),
                    usage,
                    cost,
                    billing,
                });
                if let Some(failure) = failure {
                    self.stop(failure);
                }
            }
            _ => {}
        }
    }

    fn summary_of(&self, pending: PendingSummary, finish: Finish) -> Result<Box<Compaction>, Failure> {
        let text = pending.text.trim();
        if finish == Finish::Length {
            let message = "compaction failed, and the history is unchanged: the summary was cut off twice by the \
                           model's output limit; raise the model's `limit.output`, or choose another `small_model`";
            return Err(Failure::new(FailureKind::OutputLength, message));
        }
        if text.is_empty() || finish == Finish::Refusal {
            return Err(Failure::new(FailureKind::Provider, "compaction failed: the model wrote no summary"));
        }
        if pending.trigger == Trigger::Tokens && text_tokens(text) >= head(self.state, pending.kept).map(tokens).sum() {
            let message = "compaction freed nothing; start a new session, or use a model with a larger context";
            return Err(Failure::new(FailureKind::Overflow, message));
        }
        let messages_before = self.state.entries().count();
        Ok(Box::new(Compaction {
            message_id: self.message_id(),
            text: text.to_owned(),
            kept_from: self.state.messages.get(pending.kept).map(Message::id).cloned(),
            number: self.state.view.compactions + 1,
            messages_before,
            messages_after: messages_before - head(self.state, pending.kept).count() + 1,
            auto: pending.trigger != Trigger::Asked,
        }))
    }

    pub(super) fn summary_failed(&mut self, mut pending: PendingSummary, mut failure: Failure) {
        if failure.kind == FailureKind::Overflow && pending.source_bytes / 2 >= SOURCE_BYTES_MIN {
            pending.source_bytes /= 2;
            pending.text.clear();
            return self.request_summary(pending);
        }
        if self.fall_back(&failure) {
            return self.close_compaction();
        }
        failure.message = format!("compaction failed, and the history is unchanged: {failure}");
        self.stop(failure);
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

/// What a summary would replace, if the messages from `kept` on stay.
fn head(state: &State, kept: usize) -> impl Iterator<Item = ModelMessage<'_>> {
    let replaced = move |at: usize| at < kept || Some(at) == state.view.summary;
    state.placed_entries().take_while(move |(at, _)| replaced(*at)).map(|(_, entry)| entry)
}

/// What the user typed after `/compact`.
fn instructions(state: &State) -> Option<String> {
    let Message::User(prompt) = state.messages.get(state.turn.as_ref()?.first)? else { return None };
    Some(typed_text(&prompt.content)).filter(|text| prompt.kind == PromptKind::Compact && !text.trim().is_empty())
}

fn masked(entry: ModelMessage<'_>) -> ModelMessage<'_> {
    match entry {
        ModelMessage::Reply { model, parts, images, .. } => ModelMessage::Reply { model, parts, masked: true, images },
        user @ ModelMessage::User { .. } => user,
    }
}

/// The messages as plain text, so that any model can read them and none is tempted to call a tool.
fn render(state: &State, kept: usize) -> String {
    let mut text = String::new();
    let mut add = |label: &str, body: &str| {
        let _ = writeln!(text, "[{label}]\n{body}\n");
    };
    for entry in head(state, kept) {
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
