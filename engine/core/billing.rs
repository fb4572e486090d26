//! What a request costs, also when it fails half way.

use serde::{Deserialize, Serialize};

use crate::model::{ModelKey, Usage};

/// What is known of a cost besides its amount. Storage format 1 recorded none of this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Billing {
    /// A reply leaves it out, since its step names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelKey>,
    /// The cost is known to be 0. Any other cost of 0 means that there was no price.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub free: bool,
    /// The provider did not report all of the token counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

/// Why a session paid for something that is no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageCause {
    /// The subagent's own journal has the same cost.
    Subagent,
    /// A request failed, timed out or was aborted after the provider had begun to answer.
    FailedTry,
    /// A summary reached the output limit, and was asked for again.
    CutSummary,
    /// A request whose only purpose was to keep the prompt cache alive.
    CacheRefresh,
}

/// US dollars for a million tokens, in one tier of a model's price.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

impl Rates {
    pub fn cost(&self, usage: &Usage) -> f64 {
        let millionths = usage.input_tokens as f64 * self.input
            + usage.output_tokens as f64 * self.output
            + usage.cache_read_input_tokens as f64 * self.cache_read
            + usage.cache_creation_input_tokens as f64 * self.cache_write;
        millionths / 1e6
    }

    /// For input that is not in the cache. A write price of zero means that writing costs nothing extra.
    pub fn uncached(&self) -> f64 {
        self.cache_write.max(self.input)
    }

    /// What a cache miss adds.
    pub fn miss(&self) -> f64 {
        (self.uncached() - self.cache_read).max(0.0)
    }
}

/// How far a reply has come. It is all there is to go by if the reply never ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartialReply {
    pub model: ModelKey,
    pub rates: Option<Rates>,
    /// The provider's counts so far. Most providers send none before the end.
    pub reported: Usage,
    /// What the provider says that it has charged.
    pub charged: Option<f64>,
    /// Estimated from the bytes of the request.
    pub request_tokens: u64,
    /// Estimated from the bytes of the reply.
    pub written_tokens: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub usage: Usage,
    pub cost: f64,
    pub billing: Billing,
}

impl PartialReply {
    /// `expected_input` stands in for input counts that were not reported. Without it, the request's bytes do.
    pub fn charge(self, expected_input: Option<Usage>) -> Charge {
        let mut usage = self.reported;
        if usage.prompt_tokens() == 0 {
            usage += expected_input.unwrap_or(Usage { input_tokens: self.request_tokens, ..Usage::default() });
        }
        // Messages reports a token or two of output at the start, and no more until the end.
        if self.written_tokens / 2 > usage.output_tokens {
            usage.output_tokens = self.written_tokens;
        }
        let known_cost = self.charged.or(self.rates.map(|rates| rates.cost(&usage)));
        let billing =
            Billing { model: Some(self.model), free: known_cost == Some(0.0), estimated: usage != self.reported };
        Charge { usage, cost: known_cost.unwrap_or(0.0), billing }
    }
}
