//! Slash commands: prompts with a name and arguments.

use std::path::{Path, PathBuf};

use tidecode_config::CommandOptions;
use tidecode_core::agent::AgentMode;
use tidecode_core::session::{Content, Prompt, PromptKind, Task, invocation};
use tidecode_sys::SetupError;

use crate::Project;
use crate::markdown::{self, Markdown};
use crate::task::DEFAULT_SUBAGENT;
use crate::template::Template;

#[derive(Clone, Debug)]
pub struct SlashCommand {
    pub name: String,
    pub template: String,
    pub options: CommandOptions,
    pub file: Option<PathBuf>,
}

const INIT: &str = "Study this project and write AGENTS.md in its root, for coding agents that will work here. If \
there is one, improve it and keep what is still true. Give the commands that build, lint and test it, and the one \
that runs a single test; the layout; and the conventions that a newcomer would get wrong. Take in the rules that \
other agents' files hold. State only what you checked in the project's files, in at most 60 lines.\n\n$ARGUMENTS";

const REVIEW: &str = "Review code changes, and change nothing. With no target below, review what is uncommitted, \
untracked files included; a commit means that commit, a branch the changes since it forked, a path that path. Read \
the code around each change. Report bugs first, then risks and missing tests, each with path:line and the case in \
which it goes wrong. If you find nothing, say so.\n\nTarget: $ARGUMENTS";

pub(crate) fn built_ins() -> [SlashCommand; 3] {
    let command = |name: &str, description: &str, template: &str| SlashCommand {
        name: name.into(),
        template: template.into(),
        options: CommandOptions { description: Some(description.into()), ..CommandOptions::default() },
        file: None,
    };
    [
        command("init", "Write AGENTS.md for this project", INIT),
        command("review", "Review uncommitted changes, a commit or a branch", REVIEW),
        command("ask", "Give a prompt to one agent: /ask AGENT PROMPT", "$ARGUMENTS"),
    ]
}

impl SlashCommand {
    pub(crate) fn parse(name: &str, file: &Path, text: &str) -> Result<Self, SetupError> {
        let Markdown { mut front, body, .. } = markdown::parse::<CommandOptions>(file, text)?;
        front.description = front.description.as_deref().map(markdown::one_line);
        Ok(Self { name: name.to_owned(), template: body.to_owned(), options: front, file: Some(file.to_owned()) })
    }

    pub fn placeholders(&self) -> Vec<String> {
        self.as_template().placeholders()
    }

    fn as_template(&self) -> Template<'_> {
        let CommandOptions { params, arguments: names, .. } = &self.options;
        Template { text: &self.template, file: self.file.as_deref(), is_command: true, params, names }
    }
}

impl Project {
    /// By name. Skills can be run like commands too.
    pub fn commands(&self) -> impl Iterator<Item = &SlashCommand> {
        self.catalog.commands.values()
    }

    /// An error unless `/name` is a command or a skill.
    pub fn require_command(&self, name: &str) -> Result<(), String> {
        if self.catalog.commands.contains_key(name) || self.catalog.skills.contains_key(name) {
            return Ok(());
        }
        Err(format!("there is no command or skill `{name}`{}", self.trust_hint()))
    }

    /// Carries out the slash command that the prompt starts with. What the user typed stays, and the command's text
    /// follows it. A name that is no command, such as a path, is left alone. Blocks.
    pub fn expand(&self, prompt: &mut Prompt) -> Result<(), String> {
        let Some((name, arguments)) = invocation(&prompt.content) else { return Ok(()) };
        let (text, options) = match (self.catalog.commands.get(name), self.catalog.skills.get(name)) {
            (Some(_), _) if name == "ask" => {
                let usage = "/ask needs an agent and a prompt, as in: /ask explore where is main?";
                let (agent, text) = arguments.split_once(char::is_whitespace).ok_or(usage)?;
                (text.trim_start().to_owned(), CommandOptions { agent: Some(agent.into()), ..Default::default() })
            }
            (Some(command), _) => (command.as_template().fill(arguments, &self.root), command.options.clone()),
            (None, Some(skill)) => {
                (skill.load(arguments, &self.root).map_err(|error| error.0)?, CommandOptions::default())
            }
            (None, None) => return Ok(()),
        };
        let agent =
            options.agent.as_deref().map(|agent| self.agent(Some(agent), prompt.options.safe_mode)).transpose()?;
        let subtask = options.subtask.unwrap_or(agent.is_some_and(|agent| agent.mode == AgentMode::Subagent));
        if subtask || agent.is_some() || options.model.is_some() {
            // A turn that is running cannot change these.
            prompt.options.kind = PromptKind::Turn;
        }
        prompt.options.model = options.model.or(prompt.options.model.take());
        if subtask {
            let description = format!("/{name}");
            let agent = options.agent.unwrap_or_else(|| DEFAULT_SUBAGENT.into());
            prompt.options.subtask =
                Some(Box::new(Task { description, prompt: text, agent, resume: None, worktree: false }));
        } else {
            prompt.options.agent = options.agent.or(prompt.options.agent.take());
            prompt.content.insert(1, Content::Note { text });
        }
        Ok(())
    }
}
