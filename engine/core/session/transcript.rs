//! The messages of a session.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Answer, Ask, CallId, CallMasking, Compaction, Content, Failure, InBlob, MessageId, Millis, PathChange, ProcessId,
    PromptKind, Seq, SessionId, format_1,
};
use crate::model::{Finish, ModelKey, Usage};
use crate::tool::{CALL_TOOL, Label, Outcome, ToolKind, Unrecorded};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    User(UserMessage),
    Step(Step),
    Summary(SummaryMessage),
}

impl Message {
    pub fn id(&self) -> &MessageId {
        match self {
            Self::User(user) => &user.id,
            Self::Step(step) => &step.id,
            Self::Summary(summary) => &summary.compaction.message_id,
        }
    }

    pub(super) fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        let parts = if let Self::Step(step) = self { &mut step.parts[..] } else { &mut [] };
        parts.iter_mut().filter_map(|part| if let Part::Call(call) = part { Some(&mut **call) } else { None })
    }

    pub fn as_step(&self) -> Option<&Step> {
        match self {
            Self::Step(step) => Some(step),
            Self::User(_) | Self::Summary(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UserMessage {
    pub id: MessageId,
    pub time: Millis,
    pub content: Vec<Content>,
    /// How many parts of the content came with the prompt. The engine added the rest.
    pub own_parts: usize,
    /// Empty where none was named and the prompt has had no turn.
    pub agent: String,
    pub model: ModelKey,
    /// The model does not see it: it was withdrawn, or only asked for a compaction.
    pub hidden: bool,
    pub kind: PromptKind,
    pub in_blobs: Vec<InBlob>,
    /// Set if its content ends with the note on the environment. See [`super::Event::TurnStarted`].
    pub environment: Option<String>,
}

impl UserMessage {
    /// Its content without the note on the environment, which is for the model alone.
    pub fn shown(&self) -> &[Content] {
        &self.content[..self.content.len().saturating_sub(usize::from(self.environment.is_some()))]
    }
}

/// One model request and its calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: MessageId,
    pub turn_id: MessageId,
    pub model: ModelKey,
    pub agent: String,
    pub started: Millis,
    pub ended: Option<Millis>,
    pub parts: Vec<Part>,
    /// How many parts retries have removed, so that no part's number is used twice.
    pub discarded: u32,
    /// How often its request was sent again.
    pub retries: u32,
    /// Set once the reply is whole.
    pub finish: Option<Finish>,
    pub usage: Usage,
    pub cost: f64,
    pub failure: Option<Failure>,
    /// The numbers of its events, once it has ended.
    pub span: Range<Seq>,
    /// Its texts, arguments and results have been dropped, and can be read again from its `span`.
    pub is_unloaded: bool,
}

pub(super) fn calls(parts: &[Part]) -> impl DoubleEndedIterator<Item = &Call> {
    parts.iter().filter_map(|part| match part {
        Part::Call(call) => Some(&**call),
        Part::Text(_) | Part::Reasoning(_) => None,
    })
}

impl Step {
    pub fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        calls(&self.parts)
    }

    pub fn call(&self, id: &CallId) -> Option<&Call> {
        self.calls().find(|call| call.id == *id)
    }

    /// Whether it has no call, and no text but white space.
    pub fn is_empty(&self) -> bool {
        self.parts.iter().all(|part| match part {
            Part::Text(prose) => prose.text.trim().is_empty(),
            Part::Reasoning(_) => true,
            Part::Call(_) => false,
        })
    }

    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(prose) => Some(prose.text.as_str()),
            Part::Reasoning(_) | Part::Call(_) => None,
        });
        texts.collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Part {
    Text(Prose),
    Reasoning(Prose),
    Call(Box<Call>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prose {
    pub text: String,
    pub started: Millis,
    /// Set when the next part starts or the reply ends.
    pub ended: Option<Millis>,
    /// What the model that wrote this reasoning wants back with it.
    pub thought_signature: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: CallId,
    pub tool: String,
    /// As its event has it. See [`Call::label`].
    pub own_label: Option<Box<Label>>,
    /// Always a JSON object: `{}` until the arguments arrive, and where they are `malformed`.
    pub arguments: String,
    /// As its event has it. See [`Call::as_written`].
    pub wrapped: Option<String>,
    /// Why the model's arguments cannot be used.
    pub malformed: Option<String>,
    pub thought_signature: Option<Value>,
    /// The call's own ask, and its answer.
    pub ask: Option<Ask>,
    pub answer: Option<Answer>,
    pub started: Option<Millis>,
    pub process: Option<ProcessId>,
    pub tail: String,
    pub subagent: Option<SessionId>,
    pub changes: Vec<PathChange>,
    pub uncovered: Vec<String>,
    pub ended: Option<Millis>,
    pub outcome: Option<Outcome>,
    pub in_blob: Option<InBlob>,
    pub masking: CallMasking,
}

impl Call {
    /// The tool and the arguments that go back to the model. A thought signature covers them as they were written.
    pub fn as_written(&self) -> (&str, &str) {
        match &self.wrapped {
            Some(arguments) => (CALL_TOOL, arguments),
            None => (&self.tool, &self.arguments),
        }
    }

    pub fn label(&self) -> Option<&Label> {
        Label::of(&self.tool, self.own_label.as_deref())
    }

    pub fn kind(&self) -> ToolKind {
        self.label().map_or(ToolKind::Other, |label| label.kind)
    }

    /// Why it may have changed files without a record for undo.
    pub fn unrecorded(&self) -> Option<Unrecorded> {
        let outcome = self.outcome.as_ref()?;
        outcome.unrecorded.or_else(|| format_1::unrecorded(outcome))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SummaryMessage {
    pub compaction: Compaction,
    pub turn_id: MessageId,
    pub time: Millis,
    pub model: ModelKey,
    pub usage: Usage,
    pub cost: f64,
    /// What the model sees in place of the messages summed up.
    pub content: Vec<Content>,
    pub in_blobs: Vec<InBlob>,
}
