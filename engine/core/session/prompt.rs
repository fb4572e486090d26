//! What a user sends, and how the session is set up to answer it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AttachmentId, MessageId, Task};
use crate::model::{Effort, ModelKey};
use crate::permission::{Mode, Rule};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Prompt {
    pub message_id: MessageId,
    pub content: Vec<Content>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: PromptOptions,
}

impl Prompt {
    pub fn new(message_id: MessageId, content: Vec<Content>, options: PromptOptions) -> Self {
        Self { message_id, content, options }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Content {
    Text {
        text: String,
    },
    /// Text for the model that the user did not type, such as a referenced file or a reminder.
    Note {
        text: String,
    },
    /// `data` is base64.
    Image {
        mime: String,
        data: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        filename: Option<String>,
    },
}

/// The text that the user typed.
pub fn typed_text(content: &[Content]) -> String {
    let texts = content.iter().filter_map(|part| match part {
        Content::Text { text } => Some(text.as_str()),
        Content::Note { .. } | Content::Image { .. } => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

/// Choices that last for one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PromptOptions {
    #[serde(skip_serializing_if = "is_default")]
    pub kind: PromptKind,
    /// A model named here or on the session is pinned: no fallback replaces it.
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<ModelKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<Effort>,
    /// Appended to the system prompt.
    #[serde(skip_serializing_if = "is_default")]
    pub system: Option<String>,
    /// A tool mapped to `false` is not offered. `true` adds an edit tool that the model's family does not get.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: BTreeMap<String, bool>,
    /// Tools that the model is not told of, though a call of one still runs.
    #[serde(skip_serializing_if = "is_default")]
    pub undeclared_tools: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_steps: Option<u32>,
    /// Input and output tokens together, subagents included.
    #[serde(skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// In US dollars, subagents included.
    #[serde(skip_serializing_if = "is_default")]
    pub max_cost: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_asks: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_dirs: Vec<PathBuf>,
    /// No plugins, MCP servers or user agents.
    #[serde(skip_serializing_if = "is_default")]
    pub safe_mode: bool,
    /// Project config counts as trusted.
    #[serde(skip_serializing_if = "is_default")]
    pub trust: bool,
    /// The turn starts by giving this to a subagent, as a slash command can ask.
    #[serde(skip_serializing_if = "is_default")]
    pub subtask: Option<Box<Task>>,
    /// A model wrote the prompt, so `@file` in it is plain text.
    #[serde(skip_serializing_if = "is_default")]
    pub from_model: bool,
    /// Without a list, the prompt takes whatever was attached since the last.
    #[serde(skip_serializing_if = "is_default")]
    pub attachments: Option<Vec<AttachmentId>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PromptKind {
    /// Gets a turn of its own.
    #[default]
    Turn,
    /// Joins the running turn at its next step, or else gets a turn of its own.
    Steer,
    /// Joins the history, and gets no reply.
    NoReply,
    /// Its text is a command line that the user wants run. No model is called.
    Shell,
    /// Compacts the conversation. Its text, if any, tells the summariser what to keep.
    Compact,
}

/// Choices that last for the session. As a change, `None` leaves a value as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    #[serde(skip_serializing_if = "is_default")]
    pub title: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub model: Option<ModelKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub effort: Option<Effort>,
    /// Only as a change: the session forgets its effort, so that config's or the provider's applies again.
    #[serde(skip_serializing_if = "is_default")]
    pub reset_effort: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Option<Vec<Rule>>,
    /// When the session was archived; 0 brings it back.
    #[serde(skip_serializing_if = "is_default")]
    pub archived: Option<u64>,
    /// Only for a new session: it works in a git worktree and on a branch of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub worktree: bool,
}

impl Settings {
    pub fn merge(&mut self, change: Self) {
        self.title = change.title.or(self.title.take()).filter(|title| !title.is_empty());
        self.agent = change.agent.or(self.agent.take());
        self.model = change.model.or(self.model.take());
        self.effort = change.effort.or(self.effort.filter(|_| !change.reset_effort));
        self.mode = change.mode.or(self.mode);
        self.rules = change.rules.or(self.rules.take());
        self.archived = change.archived.or(self.archived).filter(|&time| time > 0);
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The name and the arguments, if the content starts like a slash command.
pub fn invocation(content: &[Content]) -> Option<(&str, &str)> {
    let Some(Content::Text { text }) = content.first() else { return None };
    let line = text.trim().strip_prefix('/')?;
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    Some((name, arguments.trim_start()))
}
