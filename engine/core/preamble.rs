//! What the journal records of the part of a request that comes before the conversation.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::billing::Rates;
use crate::model::Effort;

/// The size of some text, and a hash by which to notice that it has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub bytes: usize,
    pub hash: u32,
}

impl Fingerprint {
    pub fn add(&mut self, text: &str) {
        self.bytes += text.len();
        self.hash = xxh3_64_with_seed(text.as_bytes(), self.hash.into()) as u32;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreambleFacts {
    /// Its size leaves out the instructions and what MCP servers add. Its hash covers them.
    pub system: Fingerprint,
    /// `AGENTS.md` and the like.
    pub instructions: Fingerprint,
    /// All but those of MCP servers.
    pub tools: Fingerprint,
    /// The servers' tools, and what they say of them.
    pub mcp: Fingerprint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
}

impl PreambleFacts {
    pub fn bytes(&self) -> usize {
        [self.system, self.instructions, self.tools, self.mcp]
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.bytes))
    }
}

/// How a step's request was set up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestFacts {
    pub preamble: PreambleFacts,
    /// The model's context, in tokens.
    pub window: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_lifetime_ms: Option<u64>,
    /// Those of the model's lowest tier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rates: Option<Rates>,
}
