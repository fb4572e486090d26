//! Asks, their answers, and the other things that a tool can want of its session.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::prompt::is_default;
use super::{AskId, CallId, SessionId};
use crate::permission::{Approval, GrantScope, Mode};

/// Something that only a person or a driver can settle. A subagent's ask also stands in its parent's
/// journal, under the same id and the parent's `task` call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ask {
    pub id: AskId,
    pub call_id: CallId,
    pub subject: Subject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Approval(Box<Approval>),
    Plan(Plan),
    Questions(Vec<Question>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub title: String,
    pub plan: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub id: String,
    pub question: String,
    #[serde(default)]
    pub header: String,
    /// `single_select`, `single` or `multi_select`, as the model wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question_type: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_free_form: Option<bool>,
    #[serde(default)]
    pub options: Vec<Choice>,
}

impl Question {
    pub fn takes_several(&self) -> bool {
        self.question_type.as_deref() == Some("multi_select")
    }

    pub fn takes_free_form(&self) -> bool {
        self.allow_free_form.unwrap_or(true) || self.options.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Choice {
    pub id: String,
    pub label: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Answer {
    Approve {
        #[serde(default)]
        scope: Scope,
    },
    /// Ends plan mode; without a mode, in `auto`.
    AcceptPlan {
        mode: Option<Mode>,
    },
    Reply {
        answers: Vec<QuestionAnswer>,
    },
    /// A no, to an ask of any kind. The reason reaches the model.
    Reject {
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        by: Refuser,
    },
}

impl Answer {
    /// A person's no.
    pub const fn reject(reason: Option<String>) -> Self {
        Self::Reject { reason, by: Refuser::User }
    }

    /// The no that stands in when nobody can be asked.
    pub fn unattended(cause: impl Into<String>) -> Self {
        Self::Reject { reason: Some(cause.into()), by: Refuser::Nobody }
    }
}

/// Who said no, as the model is told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Refuser {
    #[default]
    User,
    /// A program that answers in a person's place.
    Driver,
    /// Nobody could be asked.
    Nobody,
    /// The rules or the mode changed while the call waited.
    Rules,
}

/// How far an approval reaches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    #[default]
    Once,
    /// Saves the approval's `always` rules for the project.
    Always,
    /// Saves the rules of one of its grants for the session.
    Grant(GrantScope),
    /// Saves them for the project.
    Save(GrantScope),
    /// Allows every command that starts with these words: for the session or, with `save`, for the project.
    Prefix {
        prefix: String,
        #[serde(default)]
        save: bool,
    },
    /// Also allows the approval's `others`, each once.
    Reply,
    /// Also switches the session to mode `auto`, and saves that for the project.
    Auto,
    /// Nobody answered: the rules or the mode have come to cover the call. It is judged again before it runs.
    Covered,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct QuestionAnswer {
    pub question_id: String,
    #[serde(default)]
    pub selected_option_ids: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_answer: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Todo {
    pub content: String,
    pub status: String,
    pub priority: String,
}

/// A call that its session carries out.
#[derive(Clone, Debug, PartialEq)]
pub enum SessionAction {
    SetTodos(Vec<Todo>),
    AskQuestions(Vec<Question>),
    EnterPlan,
    ProposePlan(Plan),
}

/// Work for a subagent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub description: String,
    pub prompt: String,
    pub agent: String,
    /// An earlier child session to go on with.
    pub resume: Option<SessionId>,
    /// A new child works in a git worktree of its own.
    #[serde(default)]
    pub worktree: bool,
}
