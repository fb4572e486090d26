//! What makes a provider's prompt cache hit, and what it is worth.

use reqwest::header::HeaderName;
use serde_json::{Value, json};
use tidecode_core::session::machine::TokenCosts;

use crate::{Model, Platform, Price, Protocol, Quirk};

/// Stands in for an unknown price. Only its proportions count, which are those of most hosted models.
const USUAL_PRICE: Price = Price { input: 1.0, output: 5.0, cache_read: Some(0.1), cache_write: None, above: None };
/// No agent's work fits below a lower edge.
const TIER_EDGE_TOKENS_MIN: u64 = 64_000;

impl Model {
    pub fn token_costs(&self) -> TokenCosts {
        let price = self.price.clone().unwrap_or(USUAL_PRICE);
        TokenCosts {
            cached: price.cache_read.unwrap_or(price.input) / 1e6,
            // A price of zero means that writing costs nothing extra.
            uncached: price.cache_write.unwrap_or_default().max(price.input) / 1e6,
            output: price.output / 1e6,
            tier_edge: price.above.map(|(tokens, _)| tokens).filter(|&tokens| tokens >= TIER_EDGE_TOKENS_MIN),
            is_assumed: self.price.is_none(),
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
