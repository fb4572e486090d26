//! Every key of config, with its default. A key added here is known to all layers.

mod exec;
mod extension;
mod mcp;
mod provider;
mod web;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use tidecode_core::model::{Effort, ModelKey};
use tidecode_core::permission::{Mode, ProjectRules, RuleSet};

use crate::rules;
use crate::tool_lists::ToolList;
pub use exec::*;
pub use extension::*;
pub use mcp::*;
pub use provider::*;
pub use web::*;

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Config {
    #[serde(deserialize_with = "model")]
    pub model: Option<ModelKey>,
    #[serde(deserialize_with = "model")]
    pub small_model: Option<ModelKey>,
    /// Tried in order when the model fails.
    #[serde(deserialize_with = "models")]
    pub fallback_models: Vec<ModelKey>,
    pub provider: BTreeMap<String, ProviderConfig>,
    /// When given, only these.
    pub enabled_providers: Option<Vec<String>>,
    pub disabled_providers: Vec<String>,

    /// Each layer's rules, earliest first.
    #[serde(deserialize_with = "rules::deserialize")]
    pub permission: Vec<RuleSet>,
    /// The mode of a new session.
    pub permission_mode: Option<Mode>,
    /// Its rules are part of `permission` once loaded.
    tools: ToolList,
    /// The files from which `{file:…}` took a key or a token.
    #[serde(skip)]
    pub credential_files: Vec<PathBuf>,

    #[serde(alias = "agent")]
    pub agents: BTreeMap<String, AgentConfig>,
    pub default_agent: Option<String>,
    pub subagent_depth: u32,

    pub mcp: BTreeMap<String, McpConfig>,
    /// The tokens that MCP tools may take in a request. `None` goes by the size of the context.
    pub mcp_tool_budget: Option<u64>,
    pub gateway: Option<GatewayConfig>,
    pub webfetch: WebFetchConfig,
    pub web_search: WebSearchConfig,

    pub plugins: Vec<PluginConfig>,
    #[serde(deserialize_with = "extension::hooks")]
    pub hooks: BTreeMap<Hook, Vec<String>>,
    pub command: BTreeMap<String, CommandConfig>,
    /// Absolute once loaded.
    pub instructions: Vec<PathBuf>,
    pub skills: SkillsConfig,

    pub keybinds: Keybinds,
    pub theme: Option<String>,

    pub compaction: CompactionConfig,
    pub tool_output: ToolOutput,
    pub experimental: Experimental,

    pub server: ServerConfig,

    pub shell: Option<String>,
    pub snapshot: bool,
    pub exec: ExecConfig,

    pub effort: Option<Effort>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,

    #[serde(rename = "logLevel")]
    pub log_level: Option<String>,
}

impl Config {
    /// `shell`, or else bash where there is one.
    pub fn shell_program(&self) -> &str {
        self.shell.as_deref().unwrap_or_else(|| {
            let path = std::env::var_os("PATH").unwrap_or_default();
            if std::env::split_paths(&path).any(|dir| dir.join("bash").exists()) { "bash" } else { "sh" }
        })
    }

    /// The tools that `tools` sets to `true`.
    pub fn tools_on(&self) -> &[String] {
        &self.tools.on
    }

    pub fn fold_tool_lists(&mut self) {
        self.permission.append(&mut self.tools.rules);
        for agent in self.agents.values_mut() {
            agent.fold_tool_lists();
        }
    }

    pub fn rules(&self) -> ProjectRules {
        ProjectRules {
            sets: self.permission.clone(),
            is_sandboxed: self.exec.provider.encloses(),
            is_confined: false,
            has_private_tmp: false,
            allow_hosts: self.exec.allow_hosts.clone(),
            asks_for_hosts: true,
            credential_files: self.credential_files.clone(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model: None,
            small_model: None,
            fallback_models: Vec::new(),
            provider: BTreeMap::new(),
            enabled_providers: None,
            disabled_providers: Vec::new(),

            permission: Vec::new(),
            permission_mode: None,
            tools: ToolList::default(),
            credential_files: Vec::new(),

            agents: BTreeMap::new(),
            default_agent: None,
            subagent_depth: 5,

            mcp: BTreeMap::new(),
            mcp_tool_budget: None,
            gateway: None,
            webfetch: Default::default(),
            web_search: Default::default(),

            plugins: Vec::new(),
            hooks: BTreeMap::new(),
            command: BTreeMap::new(),
            instructions: Vec::new(),
            skills: SkillsConfig::default(),

            keybinds: Keybinds::default(),
            theme: None,

            compaction: CompactionConfig::default(),
            tool_output: ToolOutput::default(),
            experimental: Experimental::default(),

            server: ServerConfig::default(),

            shell: None,
            snapshot: true,
            exec: Default::default(),

            effort: None,
            temperature: None,
            top_p: None,
            max_tokens: None,

            log_level: None,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Keybinds {
    pub leader: String,
}

impl Default for Keybinds {
    fn default() -> Self {
        Self { leader: "ctrl+x".into() }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct CompactionConfig {
    pub auto: bool,
    pub mask_observations: bool,
    pub keep_history: bool,
    pub preserve_recent_tokens: Option<u64>,
    /// 0 is off.
    pub max_messages: usize,
}

impl Default for CompactionConfig {
    fn default() -> Self {
        Self { auto: true, mask_observations: true, keep_history: false, preserve_recent_tokens: None, max_messages: 0 }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct ToolOutput {
    pub max_lines: usize,
    pub max_bytes: usize,
}

impl Default for ToolOutput {
    fn default() -> Self {
        Self { max_lines: 2000, max_bytes: 51_200 }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct Experimental {
    pub doom_loop_threshold: u32,
}

impl Default for Experimental {
    fn default() -> Self {
        Self { doom_loop_threshold: 3 }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct ServerConfig {
    #[serde(alias = "hostname")]
    pub host: String,
    /// `None` means the default port, or any free one if that is taken.
    pub port: Option<u16>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self { host: "127.0.0.1".into(), port: None }
    }
}

/// An empty string, as an unset `{env:X}` leaves, counts as no value.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty()))
}

fn model<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ModelKey>, D::Error> {
    text(deserializer)?.map(|key| key.parse().map_err(D::Error::custom)).transpose()
}

fn models<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ModelKey>, D::Error> {
    Vec::<String>::deserialize(deserializer)?.iter().map(|key| key.parse().map_err(D::Error::custom)).collect()
}
