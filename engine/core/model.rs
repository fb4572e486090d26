//! Models, and what every provider's protocol has in common.

use std::fmt;
use std::ops::AddAssign;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::billing::Billing;
use crate::session::{Content, Part};

/// `provider/model`. The default, with both empty, marks a turn that failed before it had a model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ModelKey {
    pub provider: String,
    pub model: String,
}

impl FromStr for ModelKey {
    type Err = String;

    /// Splits at the first `/` or `::`. A bare provider leaves the model to that provider's default.
    fn from_str(key: &str) -> Result<Self, String> {
        let end = [key.find('/'), key.find("::")].into_iter().flatten().min().unwrap_or(key.len());
        let (provider, rest) = key.split_at(end);
        if provider.is_empty() {
            return Err(format!("`{key}` is not a model: write it as provider/model"));
        }
        let model = rest.strip_prefix("::").or_else(|| rest.strip_prefix('/')).unwrap_or(rest);
        Ok(Self { provider: provider.to_owned(), model: model.to_owned() })
    }
}

impl fmt::Display for ModelKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.model.is_empty() { f.write_str(&self.provider) } else { write!(f, "{}/{}", self.provider, self.model) }
    }
}

/// How hard the model should think. Each protocol maps it to its own setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    #[serde(rename = "xhigh")]
    XHigh,
    Max,
}

/// Token counts. The three input counts do not overlap; reasoning is part of the output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub cache_creation_input_tokens: u64,
}

impl Usage {
    /// The size of the request, cached or not.
    pub fn prompt_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.cache_read_input_tokens).saturating_add(self.cache_creation_input_tokens)
    }

    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens().saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        for (sum, count) in [
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.output_tokens, other.output_tokens),
            (&mut self.reasoning_tokens, other.reasoning_tokens),
            (&mut self.cache_read_input_tokens, other.cache_read_input_tokens),
            (&mut self.cache_creation_input_tokens, other.cache_creation_input_tokens),
        ] {
            *sum = sum.saturating_add(count);
        }
    }
}

/// Why a reply ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    Stop,
    ToolCalls,
    Length,
    Refusal,
}

/// One piece of a reply, whatever the protocol.
#[derive(Clone, Debug, PartialEq)]
pub enum StreamEvent {
    Text(String),
    Reasoning(String),
    /// Closes the reasoning so far (there may be none) with data, such as a signature, that only this
    /// model wants back.
    ThoughtSignature(Value),
    /// The id may be empty or used before; the session gives such a call one of its own.
    CallStarted {
        id: String,
        name: String,
    },
    /// All the arguments of the reply's `index`th started call, as the model wrote them.
    CallReady {
        index: usize,
        arguments: String,
        thought_signature: Option<Value>,
    },
    /// Takes back the text so far, which has proved to be reasoning and follows as that.
    Discard,
    /// Always last, and only when the reply really is whole. The cost is in US dollars.
    Finished {
        finish: Finish,
        usage: Usage,
        cost: f64,
        billing: Billing,
    },
}

/// One message as the model sees it.
#[derive(Clone, Copy, Debug)]
pub enum ModelMessage<'a> {
    /// With `images` off, a note stands in for each image.
    User { content: &'a [Content], images: bool },
    /// A reply with some text or a call. Each call has its outcome and arguments that are a JSON object.
    /// A short note stands in for each outcome for which `Call::is_masked(masked)` holds.
    Reply { model: &'a ModelKey, parts: &'a [Part], masked: bool, images: bool },
}
