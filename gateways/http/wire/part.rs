//! The parts of a message. A part's id follows from its message and its place there, so it is never stored.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};
use tidecode_core::session::{
    self, BlobId, Call, CallId, Content, MessageId, Millis, PathChange, PromptKind, SessionId, Step, SummaryMessage,
    UserMessage,
};
use tidecode_core::tool::{Detail, FileDiff, Status};

use super::id::derived_id;
use super::message::finish;
use super::session::Tokens;

/// Step-finish sorts after every other part.
const LAST: usize = 0xff_ffff;

#[derive(Serialize, JsonSchema)]
pub struct Part<'a> {
    id: String,
    #[serde(rename = "sessionID")]
    session_id: &'a SessionId,
    #[serde(rename = "messageID")]
    message_id: &'a MessageId,
    #[serde(flatten)]
    kind: Kind<'a>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
enum Kind<'a> {
    Text {
        text: &'a str,
        time: Span,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        synthetic: bool,
    },
    Reasoning {
        text: &'a str,
        time: Span,
    },
    File {
        mime: &'a str,
        url: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        filename: Option<&'a str>,
    },
    Tool {
        #[serde(rename = "callID")]
        call_id: &'a CallId,
        tool: &'a str,
        state: Box<ToolState<'a>>,
    },
    StepStart,
    StepFinish {
        reason: &'static str,
        cost: f64,
        tokens: Tokens,
    },
    /// The paths that the step's calls changed. `hash` stands for their bytes before and after.
    Patch {
        hash: BlobId,
        files: BTreeSet<&'a Path>,
    },
    Compaction {
        auto: bool,
    },
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
struct Span {
    start: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    end: Option<Millis>,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "lowercase")]
enum ToolState<'a> {
    Pending { input: Input, raw: &'a str },
    Running { input: Input, metadata: ToolMetadata<'a>, time: Span },
    Completed { input: Input, output: &'a str, title: &'a str, metadata: ToolMetadata<'a>, time: Span },
    Error { input: Input, error: &'a str, metadata: ToolMetadata<'a>, time: Span },
}

/// Parsed, because the model's own text of it may hold line breaks, which a frame must not.
type Input = Map<String, Value>;

#[derive(Default, Serialize, JsonSchema)]
pub struct ToolMetadata<'a> {
    /// The latest lines of a running command.
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exit: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<Cow<'a, str>>,
    /// A subagent's session.
    #[serde(rename = "sessionId", skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a SessionId>,
}

/// Makes the parts of one message.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub session: &'a SessionId,
    pub message: &'a MessageId,
}

impl<'a> Parts<'a> {
    pub fn id(self, number: usize) -> String {
        derived_id("prt_", self.message.as_str(), "msg_", &[(number as u64, 6)])
    }

    /// The number of a step's `at`th part. It follows step-start and the parts that retries removed.
    pub fn number(step: &Step, at: usize) -> usize {
        1 + step.discarded as usize + at
    }

    fn part(self, number: usize, kind: Kind<'a>) -> Part<'a> {
        Part { id: self.id(number), session_id: self.session, message_id: self.message, kind }
    }

    pub fn of_user(self, user: &'a UserMessage) -> Vec<Part<'a>> {
        if user.kind == PromptKind::Compact {
            return vec![self.part(0, Kind::Compaction { auto: false })];
        }
        let time = Span { start: user.time, end: Some(user.time) };
        let kind = |content: &'a Content| match content {
            Content::Text { text } => Kind::Text { text, time, synthetic: false },
            Content::Note { text } => Kind::Text { text, time, synthetic: true },
            Content::Image { mime, data, filename } => {
                Kind::File { mime, url: format!("data:{mime};base64,{data}"), filename: filename.as_deref() }
            }
        };
        user.shown().iter().enumerate().map(|(number, content)| self.part(number, kind(content))).collect()
    }

    pub fn of_summary(self, summary: &'a SummaryMessage) -> Vec<Part<'a>> {
        let time = Span { start: summary.time, end: Some(summary.time) };
        let text = Kind::Text { text: &summary.compaction.text, time, synthetic: false };
        // A compaction that the user asked for is a part of their message.
        let cause = summary.compaction.auto.then(|| self.part(0, Kind::Compaction { auto: true }));
        cause.into_iter().chain([self.part(1, text)]).collect()
    }

    pub fn of_step(self, step: &'a Step) -> Vec<Part<'a>> {
        let mut parts = vec![self.step_start()];
        parts.extend((0..step.parts.len()).filter_map(|at| self.of_reply(step, at)));
        if step.ended.is_some() {
            parts.extend(self.patch(step));
            parts.push(self.step_finish(step));
        }
        parts
    }

    pub fn step_start(self) -> Part<'a> {
        self.part(0, Kind::StepStart)
    }

    pub fn patch(self, step: &'a Step) -> Option<Part<'a>> {
        let changes = || step.calls().flat_map(|call| &call.changes);
        changes().next()?;
        let versions: String = changes().flat_map(PathChange::blobs).map(|blob| blob.to_string()).collect();
        let files = changes().map(|change| change.path.as_path()).collect();
        Some(self.part(LAST - 1, Kind::Patch { hash: BlobId::of(versions.as_bytes()), files }))
    }

    pub fn step_finish(self, step: &Step) -> Part<'a> {
        let reason = step.finish.map_or("error", finish);
        self.part(LAST, Kind::StepFinish { reason, cost: step.cost, tokens: step.usage.into() })
    }

    /// The step's `at`th part. Reasoning that is only a signature has nothing to show.
    pub fn of_reply(self, step: &'a Step, at: usize) -> Option<Part<'a>> {
        let span = |prose: &session::Prose| Span { start: prose.started, end: prose.ended };
        let kind = match step.parts.get(at)? {
            session::Part::Reasoning(prose) if prose.text.is_empty() => return None,
            session::Part::Reasoning(prose) => Kind::Reasoning { text: &prose.text, time: span(prose) },
            session::Part::Text(prose) => Kind::Text { text: &prose.text, time: span(prose), synthetic: false },
            session::Part::Call(call) => {
                Kind::Tool { call_id: &call.id, tool: &call.tool, state: Box::new(state(call)) }
            }
        };
        Some(self.part(Self::number(step, at), kind))
    }
}

impl Part<'_> {
    /// The part as it was before its first delta.
    pub fn emptied(mut self) -> Self {
        if let Kind::Text { text, .. } | Kind::Reasoning { text, .. } = &mut self.kind {
            *text = "";
        }
        self
    }
}

fn state(call: &Call) -> ToolState<'_> {
    let input = serde_json::from_str(&call.arguments).unwrap_or_default();
    let mut metadata = ToolMetadata { session_id: call.subagent.as_ref(), ..ToolMetadata::default() };
    let Some(start) = call.started.or(call.ended) else {
        return ToolState::Pending { input, raw: &call.arguments };
    };
    let time = Span { start, end: call.ended };
    let Some(outcome) = &call.outcome else {
        metadata.output = Some(call.tail.as_str()).filter(|tail| !tail.is_empty());
        return ToolState::Running { input, metadata, time };
    };
    match &outcome.detail {
        Some(Detail::Command { exit_code, truncated, .. }) => {
            metadata.exit = *exit_code;
            metadata.truncated = Some(*truncated);
        }
        Some(Detail::Edit { files }) => metadata.diff = Some(patch(files)),
        _ => {}
    }
    match outcome.status {
        Status::Completed => {
            ToolState::Completed { input, output: &outcome.output, title: &outcome.title, metadata, time }
        }
        Status::Failed => ToolState::Error { input, error: &outcome.output, metadata, time },
    }
}

/// One unified diff of all the files.
pub fn patch(files: &[FileDiff]) -> Cow<'_, str> {
    match files {
        [file] => Cow::Borrowed(&file.patch),
        _ => files.iter().map(|file| file.patch.as_str()).collect(),
    }
}
