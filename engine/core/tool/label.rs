//! How a tool's calls are shown.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::session::format_1;

/// What interfaces need to show a tool's calls. It is journaled with each call, so they keep no list of tools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Label {
    pub kind: ToolKind,
    /// What stands before the subject in an editor.
    pub title: Cow<'static, str>,
    /// The same in a terminal, until the call has succeeded.
    pub verb: Cow<'static, str>,
    /// The same afterwards.
    pub past: Cow<'static, str>,
    /// The argument that says what a call works on, or empty.
    pub subject: Cow<'static, str>,
}

/// What a tool does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Read,
    Search,
    Edit,
    /// Runs programs, which may change any file.
    Execute,
    Fetch,
    WebSearch,
    Skill,
    Delegate,
    Think,
    Question,
    SwitchMode,
    Other,
}

impl Label {
    /// For example `Label::new(ToolKind::Read, "Count words in", ["Count", "Counted"], "file_path")`.
    pub const fn new(
        kind: ToolKind,
        title: &'static str,
        [verb, past]: [&'static str; 2],
        subject: &'static str,
    ) -> Self {
        Self {
            kind,
            title: Cow::Borrowed(title),
            verb: Cow::Borrowed(verb),
            past: Cow::Borrowed(past),
            subject: Cow::Borrowed(subject),
        }
    }

    /// The label of a call of `tool`, given the one in its event.
    pub fn of<'a>(tool: &str, journaled: Option<&'a Self>) -> Option<&'a Self> {
        journaled.or_else(|| format_1::label(tool))
    }

    pub fn is_on_a_file(&self) -> bool {
        self.subject == "file_path"
    }

    pub fn subject_in<'a>(&self, arguments: &'a Value) -> Option<&'a str> {
        // The journal keeps these spellings as the model wrote them.
        let others: &[&str] = if self.is_on_a_file() { &["path", "filePath"] } else { &[] };
        [&*self.subject].iter().chain(others).find_map(|name| arguments[name].as_str())
    }
}
