//! What makes a provider's prompt cache hit, and what it is worth.

use reqwest::header::HeaderName;
use serde_json::{Value, json};
use tidecode_core::session::machine::ModelLimits;

use crate::{Model, Platform, Protocol, Quirk};

/// No agent's work fits below a lower edge.
const TIER_EDGE_TOKENS_MIN: u64 = 64_000;

impl Model {
    pub fn limits(&self) -> ModelLimits {
        let tier_edge = self.price.as_ref().and_then(|price| Some(price.above.as_ref()?.0));
        ModelLimits {
            key: self.key.clone(),
            context: self.context,
            output: self.output,
            rates: self.price.as_ref().map(|price| price.rates(0)),
            tier_edge: tier_edge.filter(|&tokens| tokens >= TIER_EDGE_TOKENS_MIN),
            cache_lifetime_ms: self.cache_lifetime_ms,
        }
    }

    /// The header by which a host sends a session's requests to the replica that has its cache.
    pub fn affinity_header(&self) -> HeaderName {
        HeaderName::from_static(if self.has(Quirk::SessionIdHeader) {
            "x-session-id"
        } else if self.has(Quirk::AffinityHeader) {
            "x-affinity"
        } else {
            "x-session-affinity"
        })
    }

    pub(crate) fn takes_cache_key(&self) -> bool {
        match self.endpoint.protocol {
            Protocol::Responses => !self.has(Quirk::NoCacheKey),
            Protocol::Chat => self.has(Quirk::CacheKey),
            Protocol::Messages | Protocol::Gemini | Protocol::Ollama => false,
        }
    }

    pub(crate) fn takes_cache_markers(&self) -> bool {
        match self.endpoint.protocol {
            Protocol::Messages => true,
            Protocol::Chat => self.has(Quirk::CacheMarkers),
            Protocol::Responses | Protocol::Gemini | Protocol::Ollama => false,
        }
    }

    /// Whether one marker on the request follows the conversation's end, so that no message has to change.
    pub(crate) fn takes_top_level_marker(&self) -> bool {
        match (&self.endpoint.platform, self.endpoint.protocol) {
            // These do not take it for all models.
            (Platform::BedrockInvoke { .. } | Platform::VertexClaude, _) => false,
            (_, Protocol::Messages) => !self.has(Quirk::PlainMessages),
            _ => self.takes_cache_markers() && self.has(Quirk::ReasoningObject),
        }
    }
}

pub(crate) fn marker() -> Value {
    json!({"type": "ephemeral"})
}

/// Puts a marker on the last block of a message of Messages or Chat Completions.
pub(crate) fn mark(message: &mut Value) {
    let content = &mut message["content"];
    if content.is_string() {
        *content = json!([{"type": "text", "text": content.take()}]);
    }
    if let Some(block) = content.as_array_mut().and_then(|blocks| blocks.last_mut()) {
        block["cache_control"] = marker();
    }
}
