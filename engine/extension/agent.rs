//! Agents: a prompt, a model and limits under one name.

use std::path::{Path, PathBuf};

use tidecode_config::{AgentConfig, Config, only_tools};
use tidecode_core::agent::AgentMode;
use tidecode_core::model::ModelKey;
use tidecode_core::permission::{Action, Rule, RuleSet};
use tidecode_core::session::{BUILD_AGENT, PLAN_AGENT};
use tidecode_provider::Provider;
use tidecode_sys::SetupError;

use crate::Project;
use crate::front_matter::is_misplaced_rule;
use crate::markdown::{self, Markdown};

#[derive(Clone, Debug, Default)]
pub struct Agent {
    pub name: String,
    pub description: String,
    pub mode: AgentMode,
    /// Stands in for the opening of the system prompt.
    pub prompt: Option<String>,
    pub model: Option<ModelKey>,
    /// A `model` that names no provider: an id, or a family such as `sonnet`.
    pub bare_model: Option<String>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub steps: Option<u32>,
    pub hidden: bool,
    pub color: Option<String>,
    pub permission: Vec<RuleSet>,
    /// It works in mode `plan`, whatever the session's mode.
    pub plans: bool,
    pub built_in: bool,
    /// It does the engine's own work, and is told nothing about the project.
    pub internal: bool,
    pub file: Option<PathBuf>,
}

/// Whose directory a file is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    Tidecode,
    Claude,
}

const GENERAL: &str = "You are a subagent of tidecode, a coding agent. Do the task that you were given, completely, \
with the tools. Only your last message reaches the agent that asked, so make it a full, short report: what you found \
or changed, with paths, and what is left.";

const SEARCH: &str = "You are a subagent of tidecode that finds things out. Search and read with the tools, several \
calls at once, and change nothing. Only your last message reaches the agent that asked: answer its question there, \
with paths and line numbers, and say what you could not find.";

const COMPACTION: &str = "Summarise this coding session so that an agent can go on with the summary alone: the goal, \
what is done, decisions and their reasons, what was learnt from files and commands, what was tried and failed, unsolved \
errors, and the next steps. Name files and symbols exactly. The user's messages and the to-do list are kept anyway. \
Write only the summary.";

const TITLE: &str = "Write a title of at most eight words for a conversation that starts with the user's message, in \
its language. Do not answer the message. Write only the title, with no quotes.";

const SUMMARY: &str = "Say in two or three sentences what was done in this coding session. Write only those.";

const SEARCH_TOOLS: [&str; 4] = ["read", "grep", "glob", "webfetch"];

/// A built-in agent only ever denies: whatever it leaves is still subject to the user's rules.
pub(crate) fn built_ins() -> Vec<Agent> {
    let agent = |name: &str, mode, description: &str, prompt: Option<&str>, denied: &[&str]| {
        let deny = |name: &&str| Rule { permission: (*name).into(), pattern: "*".into(), action: Action::Deny };
        Agent {
            name: name.into(),
            description: description.into(),
            mode,
            prompt: prompt.map(str::to_owned),
            permission: denied.iter().map(|name| RuleSet(vec![deny(name)])).collect(),
            built_in: true,
            ..Agent::default()
        }
    };
    let hidden = |name, about, prompt| Agent {
        hidden: true,
        internal: true,
        ..agent(name, AgentMode::Primary, about, Some(prompt), &["*"])
    };
    let searcher = |name, about, more: &[&str]| Agent {
        permission: only_tools(&[&SEARCH_TOOLS[..], more].concat()).expect("these names have no patterns"),
        ..agent(name, AgentMode::Subagent, about, Some(SEARCH), &[])
    };
    vec![
        agent(BUILD_AGENT, AgentMode::Primary, "Does the work, with every tool", None, &[]),
        // It has the prompt and the tools of `build`, so that a switch between them keeps the provider's cache.
        Agent { plans: true, ..agent(PLAN_AGENT, AgentMode::Primary, "Studies and plans; changes nothing", None, &[]) },
        agent("general", AgentMode::Subagent, "Any task of several steps", Some(GENERAL), &["todowrite"]),
        searcher("explore", "Searches code and runs commands; no edits", &["bash"]),
        searcher("scout", "Searches code and web pages; no commands", &[]),
        hidden("compaction", "Summarises a session that has grown too long", COMPACTION),
        hidden("title", "Names a session", TITLE),
        hidden("summary", "Says what a session did", SUMMARY),
    ]
}

impl Agent {
    /// `None` if the file disables it. In Claude Code's directories the front matter names the agent, and not the file.
    pub(crate) fn parse(name: &str, file: &Path, text: &str, layout: Layout) -> Result<Option<Self>, SetupError> {
        let Markdown { mut front, unknown_keys, name: given, bare_model, body } =
            markdown::parse::<AgentConfig>(file, text)?;
        front.fold_tool_lists();
        // Going on without a misspelt or misplaced `permission` would drop its denies.
        let opens_rules = |line: &str| ["permission:", "tools:"].iter().any(|key| line.starts_with(key));
        let has_keys = markdown::split(file, text)?.0.contains(':');
        if !has_keys && body.contains("\n---") && body.lines().any(opens_rules) {
            return Err(SetupError::file(file, "line 1: the front matter must come first, between two lines of `---`"));
        }
        if let Some(key) = unknown_keys.iter().find(|key| is_misplaced_rule(key)) {
            let line = text.lines().position(|line| line.to_ascii_lowercase().contains(key)).unwrap_or(0) + 1;
            return Err(SetupError::file(
                file,
                format!("line {line}: unknown key `{key}`: the key for rules is `permission`"),
            ));
        }
        // People keep a README there too.
        if layout == Layout::Claude && body == text.trim() {
            return Ok(None);
        }
        let name = given.filter(|_| layout == Layout::Claude).unwrap_or_else(|| name.to_owned());
        let mut agent = Self { name, file: Some(file.to_owned()), bare_model, ..Self::default() };
        agent.apply(&front);
        agent.prompt = Some(body.to_owned()).filter(|body| !body.is_empty()).or(agent.prompt);
        Ok((!front.disable).then_some(agent))
    }

    /// What its bare model means at the provider of the `current` model, if that is another model. Such a name never
    /// sends the conversation to another provider.
    pub fn preferred_model(&self, config: &Config, current: &ModelKey) -> Option<ModelKey> {
        let name = self.bare_model.as_deref()?;
        let model = Provider::find(config, &current.provider).ok()?.model_called(name, &current.model)?;
        (model != current.model).then(|| ModelKey { provider: current.provider.clone(), model })
    }

    pub(crate) fn apply(&mut self, config: &AgentConfig) {
        let config = config.clone();
        if let Some(description) = config.description {
            self.description = markdown::one_line(&description);
        }
        self.mode = config.mode.unwrap_or(self.mode);
        self.prompt = config.prompt.or(self.prompt.take());
        self.model = config.model.or(self.model.take());
        self.temperature = config.temperature.or(self.temperature);
        self.top_p = config.top_p.or(self.top_p);
        self.steps = config.steps.filter(|&steps| steps > 0).or(self.steps);
        self.hidden = config.hidden.unwrap_or(self.hidden);
        self.color = config.color.or(self.color.take());
        self.plans |= config.permission_mode.is_some_and(|mode| mode.eq_ignore_ascii_case("plan"));
        self.permission.extend(config.permission);
    }
}

impl Project {
    /// Those that can run, hidden ones included: the built-in ones, then the others by name.
    pub fn agents(&self, safe_mode: bool) -> impl Iterator<Item = &Agent> {
        let own = self.catalog.agents.values().flatten().filter(move |_| !safe_mode);
        let runs = move |agent: &&Agent| safe_mode || !self.catalog.agents.contains_key(&agent.name);
        self.catalog.built_ins.iter().filter(runs).chain(own)
    }

    /// `None` is the default agent.
    pub fn agent(&self, name: Option<&str>, safe_mode: bool) -> Result<&Agent, String> {
        let skipped = |name: &str| safe_mode && self.catalog.agents.contains_key(name);
        let default = self.config.default_agent.as_deref().filter(|name| !skipped(name));
        let name = name.or(default).unwrap_or(BUILD_AGENT);
        if let Some(agent) = self.agents(safe_mode).find(|agent| agent.name == name) {
            return Ok(agent);
        }
        Err(match self.catalog.agents.get(name) {
            _ if skipped(name) => format!("agent `{name}` is not built in, and --safe-mode skips it"),
            Some(Err(error)) => format!("agent `{name}` does not run until its file is fixed: {error}"),
            _ => {
                let names: Vec<_> = self.agents(safe_mode).filter(|a| !a.hidden).map(|a| a.name.as_str()).collect();
                format!("unknown agent `{name}`: use one of {}{}", names.join(", "), self.trust_hint())
            }
        })
    }

    pub(crate) fn trust_hint(&self) -> &'static str {
        if self.trusted || self.needs_trust.is_empty() { "" } else { " (this directory's own need `tidecode trust`)" }
    }
}
