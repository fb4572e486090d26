//! What the server says of the project and its models, and what the UI remembers between runs.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tidecode_api::setup::{ModelRow, ProviderRow};
use tidecode_api::trust::Trust;
use tidecode_core::agent::AgentMode;
use tidecode_core::model::ModelKey;
use tidecode_core::session::{SessionId, Summary};

const HISTORY_MAX: usize = 200;
const HISTORY_ENTRY_BYTES_MAX: usize = 32 << 10;
const RECENT_MODELS_MAX: usize = 8;

pub struct ProjectInfo {
    pub directory: PathBuf,
    pub config: ConfigInfo,
    pub agents: Vec<AgentInfo>,
    pub commands: Vec<SlashCommand>,
    pub trust: Trust,
    pub sessions: Vec<Summary>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConfigInfo {
    pub keybinds: HashMap<String, String>,
    pub theme: Option<String>,
    pub default_agent: Option<String>,
}

#[derive(Deserialize)]
pub struct AgentInfo {
    pub name: String,
    pub description: String,
    pub mode: AgentMode,
    pub hidden: bool,
    pub model: Option<AgentModel>,
}

#[derive(Deserialize)]
pub struct AgentModel {
    #[serde(rename = "providerID")]
    pub provider: String,
    #[serde(rename = "modelID")]
    pub model: String,
}

/// A command or a skill, which the server carries out.
#[derive(Deserialize)]
pub struct SlashCommand {
    pub name: String,
    pub description: String,
}

pub struct DefaultModel {
    /// `None` if no provider can be used.
    pub key: Option<ModelKey>,
    /// The user picked it; otherwise it is the first that was found.
    pub chosen: bool,
}

#[derive(Deserialize)]
pub struct ProviderFacts {
    pub id: String,
    pub models: HashMap<String, ModelFacts>,
}

#[derive(Deserialize)]
pub struct ModelFacts {
    pub api: ServerAddress,
    pub limit: Limit,
}

#[derive(Deserialize)]
pub struct ServerAddress {
    pub url: String,
}

#[derive(Deserialize)]
pub struct Limit {
    pub context: u64,
}

pub struct Catalog {
    pub providers: Vec<ProviderRow>,
    pub models: Vec<ModelRow>,
}

#[derive(Deserialize)]
pub struct DiffInfo {
    pub file: String,
    pub patch: Option<String>,
    pub additions: usize,
    pub deletions: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Oldest first.
    pub history: Vec<String>,
    /// Newest first.
    pub recent_models: Vec<ModelKey>,
    pub favourite_models: Vec<ModelKey>,
    pub pinned: Vec<SessionId>,
}

impl Memory {
    pub fn add_prompt(&mut self, text: &str) {
        if !text.is_empty() && text.len() <= HISTORY_ENTRY_BYTES_MAX {
            self.history.retain(|old| old != text);
            self.history.push(text.to_owned());
            self.history.drain(..self.history.len().saturating_sub(HISTORY_MAX));
        }
    }

    pub fn add_model(&mut self, key: ModelKey) {
        self.recent_models.retain(|old| *old != key);
        self.recent_models.insert(0, key);
        self.recent_models.truncate(RECENT_MODELS_MAX);
    }
}

pub fn toggle<T: PartialEq>(list: &mut Vec<T>, item: T) {
    match list.iter().position(|old| *old == item) {
        Some(at) => drop(list.remove(at)),
        None => list.push(item),
    }
}
