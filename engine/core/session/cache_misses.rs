//! The steps whose requests were not read from the provider's prompt cache, and why.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, MessageId, Millis, Record, bounded_cost};
use crate::billing::{Rates, UsageCause};
use crate::model::{ModelKey, Usage};
use crate::preamble::{PreambleFacts, RequestFacts};

/// How long a provider is taken to keep a prompt that is not used, where the catalog does not say.
pub(super) const CACHE_LIFETIME_MS: Millis = 5 * 60 * 1000;
/// Providers cache in blocks, and nothing much shorter than this.
const MISSED_TOKENS_MIN: u64 = 1_024;
/// A miss also loses at least this share of what could have been read.
const MISSED_ONE_IN: u64 = 10;

/// Where several apply, the first counts: it would have lost all that the later ones did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MissCause {
    ModelChanged,
    Expired,
    ToolsChanged,
    InstructionsChanged,
    SystemPromptChanged,
    EffortChanged,
    Summary,
    /// Masked ones came back.
    ResultsRestored,
    ResultsMasked,
    ImagesDropped,
    ReasoningDropped,
    /// By an undo too.
    MessagesRemoved,
    /// It was a fork's first request.
    Fork,
    /// Nothing changed, so the provider dropped it.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheMiss {
    pub step: MessageId,
    pub time: Millis,
    pub model: ModelKey,
    pub cause: MissCause,
    /// How long the cache had not been used.
    pub idle_ms: Millis,
    /// How many a hit would have read, and were not.
    pub tokens: u64,
    /// How many US dollars a hit would have saved. Null without a price.
    pub cost: Option<f64>,
}

/// Reads a journal in order.
#[derive(Default)]
pub struct CacheMisses {
    created: Millis,
    facts: Option<RequestFacts>,
    /// The latest step, and when its request was last sent.
    step: MessageId,
    model: ModelKey,
    sent: Millis,
    cached: Option<CachedPrompt>,
    /// What has happened since that was cached.
    change: Option<MissCause>,
    /// The models that have reported a read or a write of a cache.
    caching: HashSet<ModelKey>,
    misses: Vec<CacheMiss>,
}

/// The last request that had a whole reply.
struct CachedPrompt {
    model: ModelKey,
    preamble: Option<PreambleFacts>,
    tokens: u64,
    last_used: Millis,
}

impl CacheMisses {
    pub fn add(&mut self, record: &Record) {
        if record.ends_copy(self.created) {
            self.misses.clear();
            self.note(MissCause::Fork);
        }
        match &record.event {
            Event::SessionCreated { .. } => self.created = record.time,
            Event::StepStarted { message_id, model, request, .. } => {
                self.step = message_id.clone();
                self.model.clone_from(model);
                self.sent = record.time;
                self.facts = request.as_deref().copied().or(self.facts);
            }
            Event::RetryScheduled { next, .. } => self.sent = *next,
            Event::ReplyFinished { usage, cost, .. } if usage.prompt_tokens() > 0 => self.add_reply(usage, *cost),
            Event::UsageAdded { cause: Some(UsageCause::CacheRefresh), .. } => self.keep_alive(record.time),
            Event::CompactionFinished { summary, usage, billing, .. } => {
                // A summary's request may itself have read the session's cache.
                if usage.cache_read_input_tokens > 0 && billing.model.as_ref() == Some(&self.model) {
                    self.keep_alive(record.time);
                }
                if summary.is_some() {
                    self.note(MissCause::Summary);
                }
            }
            Event::ContextTruncated { restores: true, .. } => self.note(MissCause::ResultsRestored),
            Event::ContextTruncated { .. } | Event::ResultsDropped { .. } => self.note(MissCause::ResultsMasked),
            Event::ImagesDropped => self.note(MissCause::ImagesDropped),
            Event::ReasoningDropped => self.note(MissCause::ReasoningDropped),
            Event::MessagesRemoved { .. } => self.note(MissCause::MessagesRemoved),
            _ => {}
        }
    }

    /// Whether any of the session's models has said that it caches. If not, no miss can be seen.
    pub fn is_cache_reported(&self) -> bool {
        !self.caching.is_empty()
    }

    /// Oldest first.
    pub fn finish(mut self) -> Vec<CacheMiss> {
        // Some providers report nothing at a model's first request, since they read nothing and write for free.
        let provider_caches = |miss: &CacheMiss| self.caching.iter().any(|key| key.provider == miss.model.provider);
        self.misses.retain(|miss| {
            self.caching.contains(&miss.model) || (miss.cause == MissCause::ModelChanged && provider_caches(miss))
        });
        self.misses
    }

    fn note(&mut self, cause: MissCause) {
        self.change = Some(self.change.map_or(cause, |earlier| earlier.min(cause)));
    }

    fn keep_alive(&mut self, time: Millis) {
        if let Some(cached) = &mut self.cached {
            cached.last_used = time;
        }
    }

    fn add_reply(&mut self, usage: &Usage, cost: f64) {
        if usage.prompt_tokens() > usage.input_tokens {
            self.caching.insert(self.model.clone());
        }
        let change = self.change.take();
        let current = CachedPrompt {
            model: self.model.clone(),
            preamble: self.facts.map(|facts| facts.preamble),
            tokens: usage.prompt_tokens(),
            last_used: self.sent,
        };
        if let Some(before) = &self.cached {
            let readable = before.tokens.min(current.tokens);
            let tokens = readable.saturating_sub(usage.cache_read_input_tokens);
            if tokens >= MISSED_TOKENS_MIN.max(readable / MISSED_ONE_IN) {
                let idle_ms = self.sent.saturating_sub(before.last_used);
                let lifetime_ms = self.facts.and_then(|facts| facts.cache_lifetime_ms).unwrap_or(CACHE_LIFETIME_MS);
                self.misses.push(CacheMiss {
                    step: self.step.clone(),
                    time: self.sent,
                    model: self.model.clone(),
                    cause: setup_cause(before, &current, idle_ms > lifetime_ms)
                        .or(change)
                        .unwrap_or(MissCause::Unknown),
                    idle_ms,
                    tokens,
                    cost: self.facts.and_then(|facts| facts.rates).map(|rates| lost(&rates, usage, cost, tokens)),
                });
            }
        }
        self.cached = Some(current);
    }
}

/// The first cause that lies outside the conversation.
fn setup_cause(before: &CachedPrompt, now: &CachedPrompt, has_expired: bool) -> Option<MissCause> {
    if before.model != now.model {
        return Some(MissCause::ModelChanged);
    }
    if has_expired {
        return Some(MissCause::Expired);
    }
    let (before, now) = before.preamble.zip(now.preamble)?;
    let changes = [
        (before.tools != now.tools || before.mcp != now.mcp, MissCause::ToolsChanged),
        (before.instructions != now.instructions, MissCause::InstructionsChanged),
        (before.system != now.system, MissCause::SystemPromptChanged),
        (before.effort != now.effort, MissCause::EffortChanged),
    ];
    changes.into_iter().find_map(|(has_changed, cause)| has_changed.then_some(cause))
}

/// What reading `missed` more tokens from the cache would have saved. It is taken as a share of the real `cost`, which
/// may come from a dearer tier or from the provider itself.
fn lost(rates: &Rates, usage: &Usage, cost: f64, missed: u64) -> f64 {
    let rewritten = missed.min(usage.cache_creation_input_tokens);
    let with_hit = Usage {
        cache_read_input_tokens: usage.cache_read_input_tokens.saturating_add(missed),
        cache_creation_input_tokens: usage.cache_creation_input_tokens - rewritten,
        input_tokens: usage.input_tokens.saturating_sub(missed - rewritten),
        ..*usage
    };
    // For a free model this is 0 / 0, which `bounded_cost` makes 0.
    bounded_cost(cost * (1.0 - rates.cost(&with_hit) / rates.cost(usage)))
}
