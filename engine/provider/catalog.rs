//! What tidecode knows of providers and models without asking them.

mod family;
mod import;
mod quirk;
mod refresh;
mod table;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use tidecode_core::model::Effort;

use crate::{Price, Protocol};
pub(crate) use family::{Family, host_quirks};
pub use quirk::Quirk;
pub use refresh::{CatalogUpdate, refresh_catalog};
pub(crate) use table::ModelTable;
pub use table::use_refreshed_catalog;

#[derive(Deserialize)]
struct Catalog {
    providers: Vec<Builtin>,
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
    /// Corrections and additions to the generated table.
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelInfo {
    pub id: String,
    /// Only where one provider serves several protocols.
    pub protocol: Option<Protocol>,
    /// The levels of reasoning that it takes at this provider, lowest first. Empty if it does not reason.
    pub efforts: Option<Vec<Effort>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub quirks: BTreeSet<Quirk>,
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
            protocol: self.protocol.or(other.protocol),
            efforts: self.efforts.or(other.efforts),
            quirks: &self.quirks | &other.quirks,
            name: self.name.or(other.name),
            context: self.context.or(other.context),
            output: self.output.or(other.output),
            price: self.price.or(other.price),
            tools: self.tools.or(other.tools),
        }
    }
}

static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| serde_json::from_str(include_str!("catalog.json")).expect("the catalog is valid"));

pub(crate) fn builtins() -> &'static [Builtin] {
    &CATALOG.providers
}
