//! The keys for agents, plugins, hooks, commands and skills.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tidecode_core::agent::AgentMode;
use tidecode_core::model::ModelKey;
use tidecode_core::permission::RuleSet;

use super::model;
use crate::{CommandLine, rules, tool_lists};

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
    /// This and `disallowed_tools` are moved into `permission` once loaded.
    pub(crate) tools: tool_lists::ToolList,
    #[serde(rename = "disallowedTools", alias = "disallowedtools", deserialize_with = "tool_lists::disallowed")]
    pub(crate) disallowed_tools: Vec<RuleSet>,
    /// Another program's. Only `plan` counts, as the others would widen what it may do.
    #[serde(rename = "permissionMode", alias = "permissionmode")]
    pub permission_mode: Option<String>,
    pub disable: bool,
    /// It holds only the deny rules of a project that is not trusted, which make no agent by themselves.
    #[serde(skip)]
    pub only_restricts: bool,
}

impl AgentConfig {
    pub fn fold_tool_lists(&mut self) {
        self.permission.extend(self.tools.rules.drain(..).chain(self.disallowed_tools.drain(..)));
    }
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
pub(super) fn hooks<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<Hook, Vec<String>>, D::Error> {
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
    #[serde(deserialize_with = "names")]
    pub params: Vec<String>,
    #[serde(deserialize_with = "names")]
    pub arguments: Vec<String>,
}

/// The names of a template's parameters: a list of names or of `{name}`, a map by name, or one text.
pub fn names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let name = |item: &Value| item.as_str().or(item["name"].as_str()).map(str::to_owned);
    Ok(match Value::deserialize(deserializer)? {
        Value::Array(items) => items.iter().filter_map(name).collect(),
        Value::Object(map) => map.keys().cloned().collect(),
        Value::String(text) => text.split([',', ' ']).filter(|name| !name.is_empty()).map(str::to_owned).collect(),
        _ => Vec::new(),
    })
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SkillsConfig {
    /// Absolute once loaded.
    pub paths: Vec<PathBuf>,
}
