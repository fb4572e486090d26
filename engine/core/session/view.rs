//! The conversation as the model sees it, and roughly how many tokens that is.

use std::sync::LazyLock;

use super::{Call, Content, FailureKind, Message, Part, State, Step, notes};
use crate::model::{ModelKey, ModelMessage};

pub(super) const BYTES_PER_TOKEN: usize = 4;
const IMAGE_TOKENS: u64 = 1_200;
/// Roles, ids and punctuation, per message and per call.
const FRAMING_TOKENS: u64 = 16;

/// A reply attributed to this model is sent like another model's: without its reasoning.
static NO_MODEL: ModelKey = ModelKey { provider: String::new(), model: String::new() };

impl State {
    /// Within one `view.epoch`, each call yields what the last one did and perhaps more.
    pub fn entries(&self) -> impl Iterator<Item = ModelMessage<'_>> {
        self.placed_entries().map(|(_, entry)| entry)
    }

    /// The entries, each with its index in the messages.
    pub(super) fn placed_entries(&self) -> impl DoubleEndedIterator<Item = (usize, ModelMessage<'_>)> {
        self.carried_entries().chain(self.entries_from_summary())
    }

    pub(super) fn carried_entries(&self) -> impl DoubleEndedIterator<Item = (usize, ModelMessage<'_>)> {
        static LEAD: LazyLock<[Content; 1]> = LazyLock::new(|| [Content::Note { text: notes::LEFT_OUT.to_owned() }]);
        // Providers want a conversation to start with the user.
        let first_step = self.view.carried.first().filter(|(at, _)| self.messages[*at].as_step().is_some());
        let lead = first_step.map(|(at, _)| (*at, ModelMessage::User { content: &*LEAD, images: false }));
        let carried = self.view.carried.iter().filter_map(|&(at, parts)| Some((at, self.carried_entry(at, parts)?)));
        lead.into_iter().chain(carried)
    }

    /// The entries at which the masked part ended before it last grew, and ends now.
    pub fn masked_ends(&self) -> [Option<usize>; 2] {
        [self.view.masked_earlier, self.view.masked_before].map(|bound| {
            let masked = self.placed_entries().take_while(|(at, _)| *at < bound || Some(*at) == self.view.summary);
            (bound > self.view.from).then(|| masked.count().checked_sub(1)).flatten()
        })
    }

    /// Those that come after what the summary carries.
    pub(super) fn entries_from_summary(&self) -> impl DoubleEndedIterator<Item = (usize, ModelMessage<'_>)> {
        let rest =
            (self.view.from..self.messages.len()).filter(|&at| !matches!(self.messages[at], Message::Summary(_)));
        self.view.summary.into_iter().chain(rest).filter_map(|at| Some((at, self.entry(at)?)))
    }

    fn entry(&self, at: usize) -> Option<ModelMessage<'_>> {
        let images = at >= self.view.images_from;
        match &self.messages[at] {
            Message::User(user) => (!user.hidden).then_some(ModelMessage::User { content: &user.content, images }),
            Message::Summary(summary) => Some(ModelMessage::User { content: &summary.content, images }),
            Message::Step(step) => is_seen(step).then_some(ModelMessage::Reply {
                model: if at < self.view.reasoning_from { &NO_MODEL } else { &step.model },
                parts: &step.parts,
                masked: at < self.view.masked_before,
                images,
            }),
        }
    }

    /// A step goes without its reasoning, which providers tie to what came before it.
    pub(super) fn carried_entry(&self, at: usize, parts: usize) -> Option<ModelMessage<'_>> {
        Some(match self.entry(at)? {
            ModelMessage::User { content, images } => ModelMessage::User { content: content.get(..parts)?, images },
            ModelMessage::Reply { parts, masked, images, .. } => {
                ModelMessage::Reply { model: &NO_MODEL, parts, masked, images }
            }
        })
    }

    pub(super) fn is_carried(&self, at: usize) -> bool {
        self.view.carried.binary_search_by_key(&at, |(carried, _)| *carried).is_ok()
    }

    /// The size of the next request: the provider's last count, plus an estimate of what came since.
    pub fn context_tokens(&self, preamble_tokens: u64) -> u64 {
        let mut since = 0;
        for (at, entry) in self.placed_entries().rev() {
            since += tokens(entry);
            if let Message::Step(step) = &self.messages[at]
                && at >= self.view.measured_from
                && step.usage.prompt_tokens() > 0
            {
                return step.usage.prompt_tokens().saturating_add(since);
            }
        }
        preamble_tokens + since
    }
}

/// A reply that a fault cut is asked for again, but one that the user cut has been read, so it stays.
fn is_seen(step: &Step) -> bool {
    let cancelled = step.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Cancelled);
    step.ended.is_some() && (step.finish.is_some() || cancelled) && !step.is_empty()
}

pub(super) fn text_tokens(text: &str) -> u64 {
    text.len().div_ceil(BYTES_PER_TOKEN) as u64
}

pub(super) fn tokens(entry: ModelMessage<'_>) -> u64 {
    let body: u64 = match entry {
        ModelMessage::User { content, images } => content_tokens(content, images),
        ModelMessage::Reply { model, parts, masked, images } => {
            let part_tokens = |part: &Part| match part {
                Part::Reasoning(_) if *model == NO_MODEL => 0,
                Part::Text(prose) | Part::Reasoning(prose) => text_tokens(&prose.text),
                Part::Call(call) => {
                    let result = if call.is_masked(masked) { 0 } else { result_tokens(call, images) };
                    2 * FRAMING_TOKENS + text_tokens(call.as_written().1) + result
                }
            };
            parts.iter().map(part_tokens).sum()
        }
    };
    FRAMING_TOKENS + body
}

pub(super) fn result_tokens(call: &Call, images: bool) -> u64 {
    if let Some(bytes) = call.unloaded_bytes() {
        return (bytes / BYTES_PER_TOKEN).min(u32::MAX as usize) as u64;
    }
    call.outcome.as_ref().map_or(0, |outcome| text_tokens(&outcome.output) + content_tokens(&outcome.images, images))
}

fn content_tokens(content: &[Content], images: bool) -> u64 {
    let tokens = |content: &Content| match content {
        Content::Text { text } | Content::Note { text } => text_tokens(text),
        Content::Image { .. } if images => IMAGE_TOKENS,
        Content::Image { .. } => FRAMING_TOKENS,
    };
    content.iter().map(tokens).sum()
}
