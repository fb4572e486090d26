//! A model that is ready to be called, and the endpoint that serves it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tidecode_core::billing::Rates;
use tidecode_core::model::{Effort, ModelKey, Usage};

use crate::{Authorizer, Platform, Protocol, Quirk};

/// Shorter values are placeholders, and hiding them would garble ordinary words.
const SECRET_BYTES_MIN: usize = 6;

#[derive(Clone, Debug)]
pub struct Model {
    pub key: ModelKey,
    /// Tokens of request and reply together.
    pub context: u64,
    /// Tokens of one reply.
    pub output: u64,
    /// Whether a remote host is known to allow `output`. Requests then ask for it, because some hosts' defaults are
    /// tiny. Local servers need no limit, and vLLM refuses one that does not fit beside the prompt.
    pub is_output_known: bool,
    /// What the user should know before relying on this model.
    pub warning: Option<String>,
    /// Without one, a reply costs what the provider says it did, or else nothing.
    pub price: Option<Price>,
    /// How long a prompt stays cached after its last use, if that is known.
    pub cache_lifetime_ms: Option<u64>,
    pub thinking: Thinking,
    pub quirks: BTreeSet<Quirk>,
    pub endpoint: Endpoint,
}

impl Model {
    pub fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }

    /// Whether the cost of its replies is known: by its price, or because its provider states it.
    pub fn has_cost(&self) -> bool {
        self.price.is_some() || ["openrouter", "xai"].contains(&self.key.provider.as_str())
    }
}

/// How a model's reasoning is steered.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Thinking {
    /// The efforts that it takes, lowest first. Empty if it does not reason.
    pub efforts: Vec<Effort>,
    /// It takes a number of tokens rather than a level.
    #[serde(default)]
    pub budget: bool,
    /// It refuses a temperature, as most reasoning models do.
    #[serde(default)]
    pub fixed_sampling: bool,
    /// It is known to reason, and how to ask it to. Any other model is asked only if the user sets an effort.
    #[serde(skip)]
    pub is_known: bool,
    /// The effort to ask for when none is set, because it would not reason otherwise.
    #[serde(default)]
    pub default: Option<Effort>,
}

impl Default for Thinking {
    fn default() -> Self {
        Self {
            efforts: vec![Effort::None, Effort::Low, Effort::Medium, Effort::High],
            budget: false,
            fixed_sampling: false,
            is_known: false,
            default: None,
        }
    }
}

impl Thinking {
    /// The lowest effort that the model takes and that is at least `wanted`, or else its highest.
    pub fn nearest(&self, wanted: Effort) -> Option<Effort> {
        self.efforts.iter().find(|&&effort| effort >= wanted).or(self.efforts.last()).copied()
    }
}

/// US dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    /// Cached tokens cost the same as others unless a price is given.
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    /// The price of a request that has more than this many tokens.
    pub above: Option<(u64, Box<Price>)>,
}

impl Price {
    pub fn cost(&self, usage: &Usage) -> f64 {
        self.rates(usage.prompt_tokens()).cost(usage)
    }

    /// Those of the tier that a request of this size is in.
    pub fn rates(&self, prompt_tokens: u64) -> Rates {
        match &self.above {
            Some((tokens, price)) if prompt_tokens > *tokens => price.rates(prompt_tokens),
            _ => Rates {
                input: self.input,
                output: self.output,
                cache_read: self.cache_read.unwrap_or(self.input),
                cache_write: self.cache_write.unwrap_or(self.input),
            },
        }
    }
}

/// Where a provider is, and how to talk to it.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub provider: String,
    pub protocol: Protocol,
    pub platform: Platform,
    pub base: Url,
    /// `base` as it was before a cloud gave the model an address of its own.
    pub unrouted_base: Url,
    /// Sent with every request, the key among them. All are marked sensitive.
    pub headers: HeaderMap,
    /// Gives each request its credentials, where they expire.
    pub authorizer: Option<Arc<Authorizer>>,
    /// What must never be shown: the key, and whatever else in the config may be one.
    pub secrets: Vec<SecretString>,
    /// What to tell a user whose key is refused.
    pub key_advice: String,
    pub idle_timeout: Duration,
    pub retry_delay: Duration,
    pub max_concurrent: Option<usize>,
}

impl Endpoint {
    /// `path` under the base, whose query is kept.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        url
    }

    pub fn address(&self) -> String {
        Self::shown(&self.base)
    }

    /// A base without its password or query, either of which may hold a key.
    pub fn shown(base: &Url) -> String {
        format!("{}{}", base.origin().ascii_serialization(), base.path().trim_end_matches('/'))
    }

    pub fn is_at(&self, host: &str) -> bool {
        self.base.host_str().is_some_and(|own| own.ends_with(host))
    }

    /// Some providers quote the key in their errors.
    pub fn redact(&self, text: &str) -> String {
        let tokens = self.authorizer.as_ref().map(|authorizer| authorizer.tokens()).unwrap_or_default();
        let secrets = self.secrets.iter().chain(&tokens).map(ExposeSecret::expose_secret);
        secrets
            .filter(|secret| secret.len() >= SECRET_BYTES_MIN)
            .fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
    }
}
