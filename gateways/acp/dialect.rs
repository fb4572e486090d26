//! The journal's events as `session/update` lines, and as signals where the connection has to act.

use agent_client_protocol::v1::schema::{
    self as acp, ContentChunk, PlanEntry, PlanEntryPriority, PlanEntryStatus, SessionInfoUpdate, SessionNotification,
    SessionUpdate, ToolCallStatus, ToolCallUpdateFields,
};
use bytes::Bytes;
use serde::Serialize;
use tidecode_core::model::ModelKey;
use tidecode_core::session::{
    Answer, Ask, AskId, Event, Failure, FailureKind, Frame, MessageId, Projection, SessionId, Settings, State, Step,
    Todo,
};

use crate::{asks, calls};

#[derive(Default)]
pub struct AcpProjection {
    items: Vec<AcpItem>,
    /// The lines after the last item.
    lines: Vec<u8>,
    bytes: usize,
}

pub enum AcpItem {
    /// Updates for the editor, ready to send.
    Lines(Bytes),
    Signal(EditorEvent),
}

/// An event whose meaning depends on the editor, or on what it has asked for.
#[derive(Clone)]
pub enum EditorEvent {
    TurnStarted(MessageId),
    /// A prompt joined the history without a turn of its own.
    Joined(MessageId),
    Withdrawn(MessageId),
    Asked(Ask),
    Settled(AskId),
    SettingsChanged(Settings),
    Spent(Spent),
    Notice(String),
    TurnEnded(TurnEnding),
}

#[derive(Clone)]
pub struct Spent {
    pub model: ModelKey,
    pub context_tokens: u64,
    pub cost: f64,
}

#[derive(Clone)]
pub enum TurnEnding {
    Completed,
    Refused,
    Failed(Failure),
}

impl Spent {
    /// As of the last reply that was counted.
    pub fn of(state: &State) -> Option<Self> {
        let step = state.steps().rfind(|step| step.usage.total_tokens() > 0)?;
        let is_current = state.position(&step.id).is_some_and(|at| at >= state.view.measured_from);
        let context_tokens = if is_current { step.usage.total_tokens() } else { state.next_request_tokens() };
        Some(Self { model: step.model.clone(), context_tokens, cost: state.summary.cost })
    }
}

pub fn wire_id(session: &SessionId) -> acp::SessionId {
    acp::SessionId::new(session.as_str())
}

pub fn write_update(session: &SessionId, update: SessionUpdate, out: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct Notification {
        jsonrpc: &'static str,
        method: &'static str,
        params: SessionNotification,
    }
    let params = SessionNotification::new(wire_id(session), update);
    let notification = Notification { jsonrpc: "2.0", method: "session/update", params };
    let start = out.len();
    match serde_json::to_writer(&mut *out, &notification) {
        Ok(()) => out.push(b'\n'),
        Err(_) => out.truncate(start),
    }
}

impl Projection for AcpProjection {
    type Output = Vec<AcpItem>;

    fn push(&mut self, Frame { record, state, .. }: Frame<'_>) {
        let event = &record.event;
        let updates = match (event, state.step()) {
            // Calls are shown once the reply is whole: until then a retry may take them back.
            (Event::ReplyFinished { .. }, Some(step)) => {
                step.calls().map(|call| SessionUpdate::ToolCall(calls::describe(call, state))).collect()
            }
            (event, step) => Vec::from_iter(update(event, state, step)),
        };
        for update in updates {
            write_update(state.id(), update, &mut self.lines);
        }
        for signal in notice(event).map(EditorEvent::Notice).into_iter().chain(signal_for(event, state)) {
            self.end_lines();
            self.bytes += event.bytes();
            self.items.push(AcpItem::Signal(signal));
        }
    }

    fn take(&mut self) -> Option<(Vec<AcpItem>, usize)> {
        self.end_lines();
        let Self { items, bytes, .. } = std::mem::take(self);
        (!items.is_empty()).then_some((items, bytes))
    }
}

impl AcpProjection {
    fn end_lines(&mut self) {
        if !self.lines.is_empty() {
            self.bytes += self.lines.capacity();
            self.items.push(AcpItem::Lines(std::mem::take(&mut self.lines).into()));
        }
    }
}

/// A piece of the step's reply. A retry's is a new message.
pub fn reply_chunk(step: &Step, text: &str) -> ContentChunk {
    let id = match step.discarded {
        0 => acp::MessageId::new(step.id.as_str()),
        discarded => acp::MessageId::new(format!("{}_{discarded}", step.id)),
    };
    ContentChunk::new(text.into()).message_id(id)
}

fn update(event: &Event, state: &State, step: Option<&Step>) -> Option<SessionUpdate> {
    let fields = ToolCallUpdateFields::new;
    Some(match event {
        Event::TextDelta { text } => SessionUpdate::AgentMessageChunk(reply_chunk(step?, text)),
        Event::ReasoningDelta { text } => SessionUpdate::AgentThoughtChunk(reply_chunk(step?, text)),
        Event::ToolCallRunning { call_id } => {
            calls::update(call_id.as_str(), fields().status(ToolCallStatus::InProgress))
        }
        Event::CommandOutput { call_id, tail } => {
            calls::update(call_id.as_str(), fields().content(vec![calls::verbatim(tail)]))
        }
        Event::ToolCallCompleted { call_id, .. } => match (step?.finish, step?.call(call_id)?) {
            (Some(_), call) => calls::update(call_id.as_str(), calls::progress(call)),
            (None, call) => SessionUpdate::ToolCall(calls::describe(call, state)),
        },
        Event::TaskPlanUpdated { todos } => plan(todos),
        Event::SessionUpdated { settings } => {
            SessionUpdate::SessionInfoUpdate(SessionInfoUpdate::new().title(settings.title.clone()?))
        }
        // A subagent's ask is shown as a call of its own, which ends with its answer.
        event => {
            let (ask, answer) = event.answer().filter(|(ask, _)| asks::is_relayed(ask, state.id()))?;
            let rejected = matches!(answer, Answer::Reject { .. });
            let status = if rejected { ToolCallStatus::Failed } else { ToolCallStatus::Completed };
            calls::update(ask.as_str(), fields().status(status))
        }
    })
}

fn notice(event: &Event) -> Option<String> {
    Some(match event {
        Event::Warning { message } => message.clone(),
        Event::RetryScheduled { attempt, message, .. } => format!("retry {attempt}: {message}"),
        Event::StreamInterrupted { discarded: 1.. } => "the reply above was cut off, and does not count".into(),
        Event::CompactionFinished { compacted: true, .. } => "the conversation so far was summarised".into(),
        // The stop reason alone would not say which limit.
        Event::TurnFailed { failure, .. } if failure.kind == FailureKind::Limit => failure.message.clone(),
        _ => return None,
    })
}

fn signal_for(event: &Event, state: &State) -> Option<EditorEvent> {
    Some(match event {
        Event::TurnStarted { turn_id, .. } => EditorEvent::TurnStarted(turn_id.clone()),
        Event::UserSteered { message_id, .. } | Event::PromptNoted { message_id } => {
            EditorEvent::Joined(message_id.clone())
        }
        Event::PromptWithdrawn { message_id } => EditorEvent::Withdrawn(message_id.clone()),
        Event::SessionUpdated {
            settings: Settings { mode: None, model: None, effort: None, reset_effort: false, agent: None, .. },
        } => {
            return None;
        }
        Event::SessionUpdated { .. } => EditorEvent::SettingsChanged(state.summary.settings.clone()),
        event if event.spent().is_some() => EditorEvent::Spent(Spent::of(state)?),
        Event::TurnCompleted { .. } => EditorEvent::TurnEnded(TurnEnding::Completed),
        Event::TurnRefused { .. } => EditorEvent::TurnEnded(TurnEnding::Refused),
        Event::TurnCancelled { .. } => EditorEvent::TurnEnded(TurnEnding::Failed(Failure::aborted())),
        Event::TurnFailed { failure, .. } => EditorEvent::TurnEnded(TurnEnding::Failed(failure.clone())),
        event => match event.ask() {
            Some(ask) => EditorEvent::Asked(ask.clone()),
            None => EditorEvent::Settled(event.answer()?.0.clone()),
        },
    })
}

/// The protocol has no cancelled entries, so they are left out.
pub fn plan(todos: &[Todo]) -> SessionUpdate {
    let entry = |todo: &Todo| {
        let status = match todo.status.as_str() {
            "cancelled" => return None,
            "completed" => PlanEntryStatus::Completed,
            "in_progress" => PlanEntryStatus::InProgress,
            _ => PlanEntryStatus::Pending,
        };
        let priority = match todo.priority.as_str() {
            "high" => PlanEntryPriority::High,
            "low" => PlanEntryPriority::Low,
            _ => PlanEntryPriority::Medium,
        };
        Some(PlanEntry::new(&todo.content, priority, status))
    };
    SessionUpdate::Plan(acp::Plan::new(todos.iter().filter_map(entry).collect()))
}
