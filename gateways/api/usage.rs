//! Reports of tokens and cost.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::session::{Purpose, SessionId, Spending};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsageReport {
    /// The time zone of its days, if that has a name.
    pub zone: Option<String>,
    /// By day, oldest first, and then the dearest first.
    pub rows: Vec<UsageRow>,
    /// How many rows the limit has left out: the oldest, and then the cheapest. All that follows counts them.
    pub omitted_rows: usize,
    pub total: UsageTotals,
    pub purposes: Vec<PurposeTotals>,
    /// The models of the requests whose cost is not known.
    pub unpriced_models: Vec<String>,
}

/// It has the keys that the report is split by.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsageRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<PathBuf>,
    /// `provider/model`, or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<UsageSession>,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsageSession {
    pub id: SessionId,
    /// Null once it is deleted.
    pub title: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PurposeTotals {
    pub purpose: Purpose,
    #[serde(flatten)]
    pub totals: UsageTotals,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UsageTotals {
    pub requests: u64,
    /// The three counts of input do not overlap.
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    /// With reasoning.
    pub output_tokens: u64,
    /// The share of all input that was read from a cache, from 0 to 1. Null without input.
    pub cache_hit_rate: Option<f64>,
    /// In US dollars. Null if no request's cost is known.
    pub cost: Option<f64>,
    /// Those that `cost` leaves out.
    pub unpriced_requests: u64,
    /// Those whose tokens were estimated: failed tries, and refreshes that were cut short.
    pub estimated_requests: u64,
}

impl From<Spending> for UsageTotals {
    fn from(Spending { requests, unpriced_requests, estimated_requests, usage, cost }: Spending) -> Self {
        let all_input = usage.prompt_tokens();
        Self {
            requests,
            input_tokens: usage.input_tokens,
            cache_read_tokens: usage.cache_read_input_tokens,
            cache_write_tokens: usage.cache_creation_input_tokens,
            output_tokens: usage.output_tokens,
            cache_hit_rate: (all_input > 0).then(|| usage.cache_read_input_tokens as f64 / all_input as f64),
            cost: (requests == 0 || unpriced_requests < requests).then_some(cost),
            unpriced_requests,
            estimated_requests,
        }
    }
}
