//! Providers, their keys and their models.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::key::KeyPlace;
use tidecode_core::model::Effort;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ProviderList {
    pub providers: Vec<ProviderRow>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ProviderRow {
    pub kind: String,
    pub enabled: bool,
    pub has_credential: bool,
    /// `api_key`, or null for a provider that has none and needs none.
    pub auth_mode: Option<String>,
    pub base_url: Option<String>,
    /// `config`, `stored`, `sign-in`, `cloud`, or the name of a variable.
    pub credential_source: Option<String>,
    /// Why it is not ready: it lacks something, or has refused or failed.
    pub obstacle: Option<String>,
    /// It has only failed, which may pass, so its models can still be chosen.
    #[serde(default)]
    pub may_recover: bool,
    #[serde(default)]
    pub is_key_refused: bool,
    pub model_count: usize,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderTestRequest {
    /// Null is the chosen model if it is this provider's, or else the provider's default.
    #[serde(default)]
    pub model: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyStored {
    #[serde(flatten)]
    pub provider: ProviderRow,
    pub models: Vec<ModelRow>,
    pub stored_in: KeyPlace,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct KeyRemoved {
    pub kind: String,
    /// Config or a variable may still give it one.
    pub has_credential: bool,
    pub credential_source: Option<String>,
    /// Whether a key was stored.
    pub removed: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ModelList {
    pub models: Vec<ModelRow>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ModelRow {
    /// `provider::id`
    pub key: String,
    pub id: String,
    pub display_name: String,
    pub provider: String,
    pub available: bool,
    pub context_window: u64,
    pub reasoning_efforts: Vec<Effort>,
    /// Whether it can call tools, where that is known.
    pub tools: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ModelRole")]
pub enum Role {
    Chat,
    Utility,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RoleList {
    pub roles: Vec<RoleRow>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RoleRow {
    pub role: Role,
    /// Null is automatic.
    pub selection: Option<String>,
    pub resolved_key: Option<String>,
    /// What may surprise whoever made the choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// Null forgets the choice.
    pub selection: Option<String>,
}

impl ProviderRow {
    /// tidecode starts its server.
    pub fn is_launched(&self) -> bool {
        self.kind == "local" && self.base_url.is_none()
    }
}
