//! Every key of config, with its default. A key added here is known to all layers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use secrecy::SecretString;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{rules, tool_lists};
use crate::permission::RuleSet;
use crate::provider::{Effort, ModelKey};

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
    /// Part of `permission` once loaded.
    #[serde(deserialize_with = "tool_lists::allowed")]
    tools: Vec<RuleSet>,

    #[serde(alias = "agent")]
    pub agents: BTreeMap<String, AgentConfig>,
    pub default_agent: Option<String>,
    pub subagent_depth: u32,

    pub mcp: BTreeMap<String, McpConfig>,
    pub gateway: Option<GatewayConfig>,
    pub webfetch: super::WebFetchConfig,
    pub web_search: super::WebSearchConfig,

    pub plugins: Vec<PluginConfig>,
    #[serde(deserialize_with = "hooks")]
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
    pub exec: super::ExecConfig,

    pub effort: Option<Effort>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,

    #[serde(rename = "logLevel")]
    pub log_level: Option<String>,
}

impl Config {
    pub(super) fn fold_tool_lists(&mut self) {
        self.permission.append(&mut self.tools);
        self.agents.values_mut().for_each(AgentConfig::fold_tool_lists);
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
            tools: Vec::new(),

            agents: BTreeMap::new(),
            default_agent: None,
            subagent_depth: 5,

            mcp: BTreeMap::new(),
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProviderConfig {
    pub name: Option<String>,
    /// Chooses the protocol.
    pub npm: Option<String>,
    /// Variables that may hold the key.
    pub env: Vec<String>,
    pub options: ProviderOptions,
    pub models: BTreeMap<String, ModelConfig>,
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
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ModelConfig {
    pub name: Option<String>,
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

/// An entry of `agents`, or an agent file's front matter.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AgentConfig {
    pub description: Option<String>,
    pub mode: Option<AgentMode>,
    pub prompt: Option<String>,
    #[serde(deserialize_with = "model")]
    pub model: Option<ModelKey>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    #[serde(alias = "maxSteps", alias = "maxsteps", alias = "maxturns")]
    pub steps: Option<u32>,
    pub hidden: Option<bool>,
    pub color: Option<String>,
    #[serde(deserialize_with = "rules::deserialize")]
    pub permission: Vec<RuleSet>,
    /// These two are part of `permission` once loaded.
    #[serde(deserialize_with = "tool_lists::allowed")]
    pub(super) tools: Vec<RuleSet>,
    #[serde(rename = "disallowedTools", alias = "disallowedtools", deserialize_with = "tool_lists::disallowed")]
    pub(super) disallowed_tools: Vec<RuleSet>,
    /// Another program's. Only `plan` counts, as the others would widen what it may do.
    #[serde(rename = "permissionMode", alias = "permissionmode")]
    pub permission_mode: Option<String>,
    pub disable: bool,
    /// It holds only the deny rules of a project that is not trusted, which make no agent by themselves.
    #[serde(skip)]
    pub only_restricts: bool,
}

impl AgentConfig {
    pub(crate) fn fold_tool_lists(&mut self) {
        self.permission.extend(self.tools.drain(..).chain(self.disallowed_tools.drain(..)));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AgentMode {
    Primary,
    #[default]
    Subagent,
    All,
}

/// An MCP server: a `command` to start, or a `url` to call.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct McpConfig {
    /// Other programs' name for the transport, which `command` or `url` already tells.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub command: Option<CommandLine>,
    pub args: Vec<String>,
    #[serde(alias = "environment")]
    pub env: BTreeMap<String, String>,
    /// Variables to forward from tidecode's environment.
    pub env_from: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub url: Option<String>,
    /// Stands for `url`: an endpoint of the `gateway`.
    pub gateway_endpoint: Option<String>,
    pub bearer_token_env: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub enabled: Option<bool>,
    /// For one request, in milliseconds.
    pub timeout: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum CommandLine {
    Text(String),
    Words(Vec<String>),
}

/// Where `--gateway-endpoint` MCP servers are found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GatewayConfig {
    pub url: String,
    pub token_env: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected a name, or [name, options]")]
pub enum PluginConfig {
    Name(String),
    WithOptions(String, Value),
}

impl PluginConfig {
    pub fn name(&self) -> &str {
        let (Self::Name(name) | Self::WithOptions(name, _)) = self;
        name
    }
}

/// A moment at which plugins and the shell commands in `hooks` are called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Hook {
    #[serde(rename = "session.start")]
    SessionStart,
    #[serde(rename = "session.end")]
    SessionEnd,
    #[serde(rename = "permission.ask")]
    PermissionAsk,
    #[serde(rename = "shell.env")]
    ShellEnv,
    #[serde(rename = "tool.execute.before")]
    ToolBefore,
    #[serde(rename = "tool.execute.after")]
    ToolAfter,
    #[serde(rename = "turn.end")]
    TurnEnd,
    #[serde(rename = "ask.waiting")]
    AskWaiting,
    #[serde(rename = "dispose")]
    Dispose,
}

impl Hook {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }
}

/// Each hook takes one command, or a list of them.
fn hooks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Hook, Vec<String>>, D::Error> {
    let hooks = BTreeMap::<Hook, CommandLine>::deserialize(deserializer)?;
    if hooks.contains_key(&Hook::Dispose) {
        return Err(D::Error::custom("`dispose` is for plugins alone: use `session.end`"));
    }
    let listed = |commands| match commands {
        CommandLine::Text(command) => vec![command],
        CommandLine::Words(commands) => commands,
    };
    Ok(hooks.into_iter().map(|(hook, commands)| (hook, listed(commands))).collect())
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a template, or {template, description, agent, model, subtask}")]
pub enum CommandConfig {
    Template(String),
    Full {
        template: String,
        #[serde(flatten)]
        options: CommandOptions,
    },
}

/// Also a command file's front matter.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct CommandOptions {
    pub description: Option<String>,
    pub agent: Option<String>,
    #[serde(deserialize_with = "model")]
    pub model: Option<ModelKey>,
    pub subtask: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SkillsConfig {
    /// Absolute once loaded.
    pub paths: Vec<PathBuf>,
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
    pub preserve_recent_tokens: Option<u64>,
    /// 0 is off.
    pub max_messages: usize,
}

impl Default for CompactionConfig {
    fn default() -> Self {
        Self { auto: true, mask_observations: true, preserve_recent_tokens: None, max_messages: 0 }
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

fn secret<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<SecretString>, D::Error> {
    Ok(text(deserializer)?.map(SecretString::from))
}
