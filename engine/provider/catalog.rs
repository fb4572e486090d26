//! What tidecode knows of providers and models without asking them.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::{Price, Protocol, Thinking};

#[derive(Deserialize)]
struct Catalog {
    providers: Vec<Builtin>,
    families: Vec<Family>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Builtin {
    pub id: String,
    pub name: String,
    pub kind: ProviderKind,
    pub protocol: Protocol,
    pub base: Option<String>,
    pub env: Vec<String>,
    /// The model that it picks by itself.
    pub chat: Option<String>,
    pub models: Vec<ModelInfo>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    /// A service, or any endpoint that config describes.
    #[default]
    Remote,
    Ollama,
    LlamaCpp,
    LmStudio,
    Vllm,
    /// A llama.cpp server that tidecode starts.
    Launched,
}

impl ProviderKind {
    /// Whether it is a server that may be found running on this machine.
    pub fn is_discovered(self) -> bool {
        !matches!(self, Self::Remote | Self::Launched)
    }
}

/// What the catalog, the config or a provider's own list says of a model.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ModelInfo {
    pub id: String,
    pub name: Option<String>,
    pub context: Option<u64>,
    pub output: Option<u64>,
    pub price: Option<Price>,
    /// Whether it can call tools.
    pub tools: Option<bool>,
}

impl ModelInfo {
    /// Fills the gaps from a source of lower priority.
    pub(crate) fn or(self, other: Option<&Self>) -> Self {
        let other = other.cloned().unwrap_or_default();
        Self {
            id: self.id,
            name: self.name.or(other.name),
            context: self.context.or(other.context),
            output: self.output.or(other.output),
            price: self.price.or(other.price),
            tools: self.tools.or(other.tools),
        }
    }
}

#[derive(Deserialize)]
struct Family {
    prefixes: Vec<String>,
    thinking: Thinking,
}

static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| serde_json::from_str(include_str!("catalog.json")).expect("the catalog is valid"));

pub(crate) fn builtins() -> &'static [Builtin] {
    &CATALOG.providers
}

/// By the first family that the model's name fits, so that a model newer than the catalog gets its family's settings.
pub(crate) fn thinking(model: &str) -> Thinking {
    let name = model.rsplit('/').next().unwrap_or(model).to_lowercase();
    let family = CATALOG.families.iter().find(|family| family.prefixes.iter().any(|prefix| name.starts_with(prefix)));
    family.map(|family| family.thinking.clone()).unwrap_or_default()
}
