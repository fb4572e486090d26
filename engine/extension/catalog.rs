//! Finds agents, skills and commands, and settles which of several with one name counts.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tidecode_config::trust::denies;
use tidecode_config::{CommandConfig, CommandOptions, Config, ConfigReader};
use tidecode_core::permission::RuleSet;
use tidecode_sys::SetupError;

use crate::agent::{self, Layout};
use crate::{Agent, Skill, SlashCommand, command, markdown};

/// How far below its directory an agent or a command may lie. It also ends a loop of symlinks.
const DIR_DEPTH_MAX: usize = 3;
/// For one such directory. A few hundred symlinks in a loop would otherwise make billions of paths.
const ENTRIES_MAX: usize = 50_000;

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) built_ins: Vec<Agent>,
    /// A broken file keeps its name taken, so that no other agent runs in its place.
    pub(crate) agents: BTreeMap<String, Result<Agent, SetupError>>,
    pub(crate) skills: BTreeMap<String, Skill>,
    pub(crate) commands: BTreeMap<String, SlashCommand>,
    notices: Vec<String>,
}

impl Catalog {
    /// Reads one of tidecode's own directories.
    pub fn scan(&mut self, reader: &mut ConfigReader, place: &Path) {
        self.scan_agents(reader, &place.join("agent"), Layout::Tidecode);
        self.scan_agents(reader, &place.join("agents"), Layout::Tidecode);
        self.scan_commands(reader, &place.join("command"));
        self.scan_shared(reader, place);
    }

    fn scan_agents(&mut self, reader: &mut ConfigReader, dir: &Path, layout: Layout) {
        for (mut name, file) in markdown_files(reader, dir) {
            let parse = |text: &str| {
                let agent = Agent::parse(&name, &file, text, layout);
                if let Some(given) = markdown::likely_name(text).filter(|_| agent.is_err() && layout == Layout::Claude)
                {
                    given.clone_into(&mut name);
                }
                agent
            };
            match read(reader, &file, parse) {
                Ok(None) => {}
                Ok(Some(Some(agent))) => drop(self.agents.insert(agent.name.clone(), Ok(agent))),
                Ok(Some(None)) => drop(self.agents.remove(&name)),
                Err(error) => {
                    self.notices.push(format!("{error}; agent `{name}` will not run"));
                    self.agents.insert(name, Err(error));
                }
            }
        }
    }

    /// Reads what a directory shared with other programs may hold.
    pub fn scan_shared(&mut self, reader: &mut ConfigReader, place: &Path) {
        if place.ends_with(".claude") {
            self.scan_agents(reader, &place.join("agents"), Layout::Claude);
        }
        self.scan_commands(reader, &place.join("commands"));
        self.scan_skills(reader, &place.join("skills"));
    }

    fn scan_commands(&mut self, reader: &mut ConfigReader, dir: &Path) {
        for (name, file) in markdown_files(reader, dir) {
            match read(reader, &file, |text| SlashCommand::parse(&name, &file, text)) {
                Ok(command) => self.commands.extend(command.map(|command| (name, command))),
                Err(error) => self.notices.push(format!("{error}; command `{name}` is left out")),
            }
        }
    }

    fn scan_skills(&mut self, reader: &mut ConfigReader, dir: &Path) {
        let skills = reader.list(dir);
        let jail = reader.jail.clone();
        let is_lazy = mem::replace(&mut reader.is_lazy, true);
        for skill in skills {
            let name = skill.file_name().unwrap_or_default().to_string_lossy();
            let found = ["SKILL.md", "skill.md", "Skill.md"].iter().find_map(|file| {
                let file = skill.join(file);
                read(reader, &file, |text| Skill::parse(&name, &file, text, jail.as_ref())).transpose()
            });
            match found.transpose() {
                Ok(skill) => self.skills.extend(skill.map(|skill| (skill.name.clone(), skill))),
                Err(error) => self.notices.push(format!("{error}; skill `{name}` is left out")),
            }
        }
        reader.is_lazy = is_lazy;
    }

    /// Whether an agent or a skill has this name.
    pub fn has(&self, name: &str) -> bool {
        self.agents.contains_key(name) || self.skills.contains_key(name)
    }

    pub fn is_empty(&self) -> bool {
        self.agents.is_empty() && self.skills.is_empty() && self.commands.is_empty() && self.notices.is_empty()
    }

    /// Each agent's rules.
    pub fn rules_mut(&mut self) -> impl Iterator<Item = &mut Vec<RuleSet>> {
        self.built_ins.iter_mut().chain(self.agents.values_mut().flatten()).map(|agent| &mut agent.permission)
    }

    pub fn overlay(&mut self, later: Self) {
        self.agents.extend(later.agents);
        self.skills.extend(later.skills);
        self.commands.extend(later.commands);
        self.notices.extend(later.notices);
    }

    /// What its entries allow, and which models they send to. An agent counts even with neither,
    /// because it may replace one of the user's that has deny rules.
    pub fn powers(&self) -> impl Iterator<Item = (&str, Value)> {
        let agents = self.agents.values().flatten().map(|a| (a.name.as_str(), json!([a.permission, a.model])));
        let commands = self.commands.values().filter(|c| c.options.model.is_some() || c.options.agent.is_some());
        agents.chain(commands.map(|c| (c.name.as_str(), json!({ "model": c.options.model, "agent": c.options.agent }))))
    }

    /// Adds the built-ins, and what config says.
    pub fn finish(&mut self, reader: &mut ConfigReader, config: &Config) {
        for dir in &config.skills.paths {
            if !reader.is_dir(dir) {
                self.notices.push(SetupError::file(dir, "is listed in `skills.paths`, but is not a directory").0);
            }
            self.scan_skills(reader, dir);
        }
        self.finish_agents(config);
        for (name, entry) in &config.command {
            let (template, options) = match entry.clone() {
                CommandConfig::Template(template) => (template, CommandOptions::default()),
                CommandConfig::Full { template, options } => (template, options),
            };
            self.commands.entry(name.clone()).or_insert(SlashCommand {
                name: name.clone(),
                template,
                options,
                file: None,
            });
        }
        for command in command::built_ins() {
            if let Some(SlashCommand { name, .. }) = self.commands.insert(command.name.clone(), command) {
                self.notices.push(format!("command `{name}` is built in, so yours is left out: rename it"));
            }
        }
        reader.notices.append(&mut self.notices);
    }

    fn finish_agents(&mut self, config: &Config) {
        self.built_ins = agent::built_ins();
        for Agent { name, internal, permission: rules, .. } in &mut self.built_ins {
            // A broken file may hold deny rules, so it stops a built-in agent too.
            if !*internal && self.agents.get(name).is_some_and(Result::is_err) {
                continue;
            }
            if let Some(Ok(Agent { file: Some(file), permission, .. })) = self.agents.remove(name) {
                rules.extend(denies(&permission));
                let cause = format!(
                    "agent `{name}` is built in, so only deny rules are taken from this file: rename it, or set `agents.{name}` in config"
                );
                self.notices.push(SetupError::file(&file, cause).0);
            }
        }
        for (name, entry) in &config.agents {
            if entry.disable {
                self.built_ins.retain(|agent| agent.name != *name || agent.internal);
                self.agents.remove(name);
            } else if let Some(agent) = self.built_ins.iter_mut().find(|agent| agent.name == *name) {
                agent.apply(entry);
            } else if (!entry.only_restricts || self.agents.contains_key(name))
                && let Ok(agent) = self
                    .agents
                    .entry(name.clone())
                    .or_insert_with(|| Ok(Agent { name: name.clone(), ..Agent::default() }))
            {
                agent.apply(entry);
            }
        }
    }
}

fn read<T>(
    reader: &mut ConfigReader,
    file: &Path,
    parse: impl FnOnce(&str) -> Result<T, SetupError>,
) -> Result<Option<T>, SetupError> {
    reader.text(file)?.map(|text| parse(&text)).transpose()
}

/// Each with its name: its path below `dir`, without the extension.
pub(crate) fn markdown_files(reader: &mut ConfigReader, dir: &Path) -> Vec<(String, PathBuf)> {
    let mut files = Vec::new();
    let mut stack = reader.list(dir);
    stack.reverse();
    for _ in 0..ENTRIES_MAX {
        let Some(entry) = stack.pop() else { break };
        let below = entry.strip_prefix(dir).unwrap_or(&entry);
        if markdown::is_markdown(&entry) {
            let name = below.with_extension("").to_string_lossy().into_owned();
            files.push((name, entry));
        } else if below.iter().count() <= DIR_DEPTH_MAX {
            stack.extend(reader.list(&entry).into_iter().rev());
        }
    }
    if !stack.is_empty() {
        let cause = format!("holds more than {ENTRIES_MAX} files and directories, so the rest are left out");
        reader.notices.push(SetupError::file(dir, cause).0);
    }
    files
}
