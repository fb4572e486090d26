//! `run --format json`: journal events as tinycode's lines.

use serde::Serialize;
use serde_json::value::RawValue;
use tidecode_core::session::{AskId, CallId, Event, MessageId, SessionId};
use tidecode_core::tool::Status;

use crate::cli::headless::{self, Console, Offers};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum RunLine {
    Session {
        #[serde(rename = "sessionID")]
        session: SessionId,
    },
    Text {
        text: String,
    },
    Reasoning {
        #[serde(rename = "sessionID")]
        session: SessionId,
        text: String,
    },
    /// The model began a call.
    ToolBegin {
        #[serde(flatten)]
        call: CallFields,
    },
    /// It has written all of the arguments.
    ToolCallEnd {
        #[serde(flatten)]
        call: CallFields,
        tool_args: String,
    },
    ToolEnd {
        #[serde(flatten)]
        call: CallFields,
        output: String,
        is_error: bool,
    },
    StepStart {
        #[serde(flatten)]
        step: StepFields,
        model: String,
    },
    StepFinish {
        #[serde(flatten)]
        step: StepFields,
        usage: TokenCounts,
        error: Option<String>,
    },
    /// What the step has said so far does not count: its text, its reasoning and its calls.
    StreamInterrupted {
        #[serde(flatten)]
        step: StepFields,
    },
    Warning {
        message: String,
    },
    Compacted {
        compaction_num: u32,
        pre_messages: usize,
        post_messages: usize,
    },
    Permission {
        id: AskId,
        permission: String,
        patterns: Vec<String>,
        #[serde(flatten)]
        offers: Offers,
    },
    /// The final answer, under `--output-schema`.
    Output {
        value: Box<RawValue>,
    },
    /// The next prompt may come.
    Ready,
    Done {
        #[serde(rename = "sessionID")]
        session: SessionId,
        ok: bool,
    },
    /// The id is empty if the run failed before it had a session.
    Error {
        #[serde(rename = "sessionID")]
        session: SessionId,
        message: String,
    },
}

#[derive(Clone, Serialize)]
pub struct CallFields {
    #[serde(rename = "toolName")]
    tool: String,
    #[serde(rename = "toolCallID")]
    id: CallId,
}

#[derive(Clone, Default, Serialize)]
pub struct StepFields {
    #[serde(rename = "stepID")]
    id: MessageId,
    iteration: u32,
}

#[derive(Default, Serialize)]
pub struct TokenCounts {
    input: u64,
    output: u64,
}

#[derive(Default)]
pub struct EventPrinter {
    step: StepFields,
    usage: TokenCounts,
    /// The calls that have not ended.
    calls: Vec<CallFields>,
    /// A part of the step's reply has been printed.
    has_printed: bool,
}

impl EventPrinter {
    pub fn show(&mut self, event: &Event, session: &SessionId, console: &mut Console) {
        let line = match event {
            Event::StepStarted { message_id, model, iteration, .. } => {
                self.step = StepFields { id: message_id.clone(), iteration: *iteration };
                self.has_printed = false;
                RunLine::StepStart { step: self.step.clone(), model: model.model.clone() }
            }
            Event::TextDelta { text } => RunLine::Text { text: text.clone() },
            Event::ReasoningDelta { text } => RunLine::Reasoning { session: session.clone(), text: text.clone() },
            Event::ToolCallStarted { call_id, tool, .. } => {
                let call = CallFields { tool: tool.clone(), id: call_id.clone() };
                self.calls.push(call.clone());
                RunLine::ToolBegin { call }
            }
            Event::ToolCallArgsDelta { call_id, arguments, .. } => {
                let Some(call) = self.calls.iter().find(|call| call.id == *call_id) else { return };
                RunLine::ToolCallEnd { call: call.clone(), tool_args: arguments.clone() }
            }
            // The event's count is of stored parts, and a server that died may have sent more than it stored.
            Event::StreamInterrupted { .. } if std::mem::take(&mut self.has_printed) => {
                self.end_calls(console);
                RunLine::StreamInterrupted { step: self.step.clone() }
            }
            Event::ReplyFinished { usage, .. } => {
                self.usage = TokenCounts { input: usage.prompt_tokens(), output: usage.output_tokens };
                return;
            }
            Event::ToolCallCompleted { call_id, outcome } => {
                let Some(at) = self.calls.iter().position(|call| call.id == *call_id) else { return };
                let is_error = outcome.status == Status::Failed;
                RunLine::ToolEnd { call: self.calls.remove(at), output: outcome.output.clone(), is_error }
            }
            Event::StepFinished { failure } => {
                self.end_calls(console);
                let error = failure.as_ref().map(ToString::to_string);
                RunLine::StepFinish { step: self.step.clone(), usage: std::mem::take(&mut self.usage), error }
            }
            Event::CompactionFinished { summary: Some(summary), .. } => RunLine::Compacted {
                compaction_num: summary.number,
                pre_messages: summary.messages_before,
                post_messages: summary.messages_after,
            },
            _ => match headless::warning(event) {
                Some(message) => RunLine::Warning { message },
                None => return,
            },
        };
        self.has_printed |=
            matches!(line, RunLine::Text { .. } | RunLine::Reasoning { .. } | RunLine::ToolBegin { .. });
        console.json(&line);
    }

    /// Every `tool_begin` gets its `tool_end`, even if its reply was cut.
    fn end_calls(&mut self, console: &mut Console) {
        for call in self.calls.drain(..) {
            console.json(&RunLine::ToolEnd { call, output: "Not run: the reply was cut off.".into(), is_error: true });
        }
    }
}
