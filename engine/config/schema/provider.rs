//! The `provider` key.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::{Deserialize, Deserializer};

use super::text;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProviderConfig {
    pub name: Option<String>,
    /// The name of an AI SDK package, which chooses the protocol.
    pub npm: Option<String>,
    /// Variables that may hold the key.
    pub env: Vec<String>,
    pub options: ProviderOptions,
    pub models: BTreeMap<String, ModelConfig>,
    /// Turns quirks on or off for all its models, by their names in the catalog.
    pub quirks: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderOptions {
    #[serde(rename = "baseURL", alias = "baseUrl")]
    pub base_url: Option<String>,
    /// An empty key counts as none.
    #[serde(deserialize_with = "secret")]
    pub api_key: Option<SecretString>,
    pub headers: BTreeMap<String, String>,
    pub max_concurrent: Option<usize>,
    pub idle_timeout_ms: Option<u64>,
    pub retry_delay_ms: Option<u64>,
    /// 0 means that no cache is kept alive.
    pub cache_lifetime_ms: Option<u64>,
    /// Amazon Bedrock's.
    pub region: Option<String>,
    pub profile: Option<String>,
    /// Google Vertex's.
    pub project: Option<String>,
    pub location: Option<String>,
    /// Azure OpenAI's.
    pub resource_name: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ModelConfig {
    pub name: Option<String>,
    /// The model, or the family of models, that a deployment of any name really is.
    pub family: Option<String>,
    pub limit: ModelLimit,
    pub cost: Option<ModelCost>,
}

/// In tokens.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ModelLimit {
    pub context: Option<u64>,
    pub output: Option<u64>,
}

/// In US dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ModelCost {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

fn secret<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SecretString>, D::Error> {
    Ok(text(deserializer)?.map(SecretString::from))
}
