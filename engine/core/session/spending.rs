//! What a session has spent itself, by time, model and purpose. Each cost is counted in one journal only: a fork
//! leaves out what it copied, and a parent what its subagents spent.

use std::collections::HashMap;
use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Event, Millis, Record, bounded_cost, format_1};
use crate::billing::{Billing, UsageCause};
use crate::model::{ModelKey, Usage};

/// A quarter of an hour. Every time zone's days begin at a multiple of it.
pub const PERIOD_MS: Millis = 15 * 60 * 1000;
/// No real count comes near it, and a database can sum billions of them.
const TOKENS_MAX: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Reply,
    Summary,
    Title,
    FailedTry,
    CacheRefresh,
}

impl Purpose {
    pub const ALL: [Self; 5] = [Self::Reply, Self::Summary, Self::Title, Self::FailedTry, Self::CacheRefresh];

    /// As in JSON, and as the database has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reply => "reply",
            Self::Summary => "summary",
            Self::Title => "title",
            Self::FailedTry => "failed_try",
            Self::CacheRefresh => "cache_refresh",
        }
    }
}

/// A sum over some requests.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spending {
    pub requests: u64,
    /// Those whose cost is not known, and so is missing from `cost`.
    pub unpriced_requests: u64,
    /// Those whose tokens were estimated.
    pub estimated_requests: u64,
    pub usage: Usage,
    pub cost: f64,
}

impl AddAssign for Spending {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.unpriced_requests += other.unpriced_requests;
        self.estimated_requests += other.estimated_requests;
        self.usage += other.usage;
        self.cost = bounded_cost(self.cost + other.cost);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpendingKey {
    /// When its [`PERIOD_MS`] began.
    pub period: Millis,
    /// The default where it was not recorded.
    pub model: ModelKey,
    pub purpose: Purpose,
}

/// Reads a journal in order. It can be stored, to go on later from where it was.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    created: Millis,
    /// That of the latest step.
    model: ModelKey,
    is_compacting: bool,
    /// What has been read since it was last stored.
    #[serde(skip)]
    pub spent: HashMap<SpendingKey, Spending>,
}

impl Tally {
    /// The types of the events that [`Self::add`] needs. A reader may pass over all others.
    pub const EVENT_TYPES: [&str; 9] = [
        "session_created",
        "session_updated",
        "forked",
        "step_started",
        "reply_finished",
        "title_written",
        "usage_added",
        "compaction_started",
        "compaction_finished",
    ];

    /// All that a fork has copied must be added before the tally is first stored.
    pub fn add(&mut self, record: &Record) {
        if record.ends_copy(self.created) {
            self.spent.clear();
        }
        let (purpose, billing) = match &record.event {
            Event::SessionCreated { .. } => return self.created = record.time,
            Event::StepStarted { model, .. } => return self.model.clone_from(model),
            Event::CompactionStarted { .. } => return self.is_compacting = true,
            Event::ReplyFinished { billing, .. } => (Purpose::Reply, billing),
            Event::TitleWritten { billing, .. } => (Purpose::Title, billing),
            Event::CompactionFinished { billing, .. } => {
                self.is_compacting = false;
                (Purpose::Summary, billing)
            }
            Event::UsageAdded { cause, billing, .. } => match cause {
                Some(UsageCause::FailedTry) => (Purpose::FailedTry, billing),
                Some(UsageCause::CacheRefresh) => (Purpose::CacheRefresh, billing),
                Some(UsageCause::CutSummary) => (Purpose::Summary, billing),
                // Format 1 gave no cause, but no subagent runs while a summary is written.
                None if self.is_compacting => (Purpose::Summary, billing),
                Some(UsageCause::Subagent) | None => return,
            },
            _ => return,
        };
        self.count(record, purpose, billing);
    }

    fn count(&mut self, record: &Record, purpose: Purpose, billing: &Billing) {
        let Some((usage, cost)) = record.event.spent() else { return };
        let model = if purpose == Purpose::Reply { Some(&self.model) } else { billing.model.as_ref() };
        let model = model.cloned().unwrap_or_default();
        // No request was made: the step ran the user's own command, or the summary was given up.
        if model == ModelKey::default() && usage == Usage::default() && cost == 0.0 {
            return;
        }
        let key = SpendingKey { period: record.time - record.time % PERIOD_MS, model, purpose };
        *self.spent.entry(key).or_default() += Spending {
            requests: 1,
            unpriced_requests: u64::from(cost == 0.0 && !billing.free),
            estimated_requests: u64::from(billing.estimated),
            usage: bounded_usage(usage),
            cost,
        };
    }
}

impl Record {
    /// Whether all before it was copied from the source of a fork, in a session that was `created` then.
    pub(super) fn ends_copy(&self, created: Millis) -> bool {
        matches!(self.event, Event::Forked) || format_1::ends_copy(self, created)
    }
}

fn bounded_usage(usage: Usage) -> Usage {
    Usage {
        input_tokens: usage.input_tokens.min(TOKENS_MAX),
        output_tokens: usage.output_tokens.min(TOKENS_MAX),
        reasoning_tokens: usage.reasoning_tokens.min(TOKENS_MAX),
        cache_read_input_tokens: usage.cache_read_input_tokens.min(TOKENS_MAX),
        cache_creation_input_tokens: usage.cache_creation_input_tokens.min(TOKENS_MAX),
    }
}
