//! opencode's events, and their ids.

use serde::Serialize;
use tidecode_core::session::{Activity, AskId, MessageId, Millis, Seq, SessionId, Todo};
use tidecode_sys::Generate;

use super::ask::{PermissionReply, PermissionRequest, QuestionRequest};
use super::diff::Diff;
use super::id::derived_id;
use super::message::{Info, TurnError};
use super::part::Part;
use super::session::SessionInfo;
use crate::stream::SseEncoder;

/// An event's properties.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Event<'a> {
    Connected {},
    /// The stream cannot go on from this id: reload, then follow it from here.
    Gap {
        #[serde(rename = "lastSeen")]
        last_seen: &'a str,
    },
    SessionCreated {
        info: SessionInfo,
    },
    SessionUpdated {
        info: SessionInfo,
    },
    SessionDeleted {
        info: SessionInfo,
    },
    Status {
        status: &'a Activity,
    },
    Idle {},
    Compacted {},
    Error {
        error: TurnError<'a>,
    },
    Warning {
        message: &'a str,
    },
    Diff {
        #[serde(rename = "sessionID")]
        session_id: &'a SessionId,
        diff: Vec<Diff>,
    },
    Todos {
        todos: &'a [Todo],
    },
    Message {
        info: Info<'a>,
    },
    MessageRemoved {
        #[serde(rename = "messageID")]
        message_id: &'a MessageId,
    },
    Part {
        part: Part<'a>,
        time: Millis,
    },
    PartRemoved {
        #[serde(rename = "messageID")]
        message_id: &'a MessageId,
        #[serde(rename = "partID")]
        part_id: String,
    },
    Delta {
        #[serde(rename = "messageID")]
        message_id: &'a MessageId,
        #[serde(rename = "partID")]
        part_id: String,
        field: &'static str,
        delta: &'a str,
    },
    PermissionAsked(PermissionRequest<'a>),
    PermissionReplied {
        #[serde(rename = "requestID")]
        request_id: &'a AskId,
        reply: PermissionReply,
    },
    QuestionAsked(QuestionRequest<'a>),
    QuestionReplied {
        #[serde(rename = "requestID")]
        request_id: &'a AskId,
        answers: Vec<Vec<&'a str>>,
    },
    QuestionRejected {
        #[serde(rename = "requestID")]
        request_id: &'a AskId,
    },
}

#[derive(Serialize)]
struct Envelope<'a> {
    id: &'a str,
    r#type: &'static str,
    properties: Properties<'a>,
}

#[derive(Serialize)]
struct Properties<'a> {
    #[serde(rename = "sessionID", skip_serializing_if = "Option::is_none")]
    session_id: Option<&'a SessionId>,
    #[serde(flatten)]
    event: &'a Event<'a>,
}

impl Event<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Connected {} => "server.connected",
            Self::Gap { .. } => "stream.gap",
            Self::SessionCreated { .. } => "session.created",
            Self::SessionUpdated { .. } => "session.updated",
            Self::SessionDeleted { .. } => "session.deleted",
            Self::Status { .. } => "session.status",
            Self::Idle {} => "session.idle",
            Self::Compacted {} => "session.compacted",
            Self::Error { .. } => "session.error",
            Self::Warning { .. } => "session.warning",
            Self::Diff { .. } => "session.diff",
            Self::Todos { .. } => "todo.updated",
            Self::Message { .. } => "message.updated",
            Self::MessageRemoved { .. } => "message.removed",
            Self::Part { .. } => "message.part.updated",
            Self::PartRemoved { .. } => "message.part.removed",
            Self::Delta { .. } => "message.part.delta",
            Self::PermissionAsked(_) => "permission.asked",
            Self::PermissionReplied { .. } => "permission.replied",
            Self::QuestionAsked(_) => "question.asked",
            Self::QuestionReplied { .. } => "question.replied",
            Self::QuestionRejected { .. } => "question.rejected",
        }
    }

    /// Encodes it with an id from which a client can resume.
    pub fn encode(&self, id: &EventId, out: &mut SseEncoder) {
        // A request names its session itself.
        let session_id = (!matches!(self, Self::PermissionAsked(_) | Self::QuestionAsked(_))).then_some(&id.session);
        let id = id.text();
        let envelope = Envelope { id: &id, r#type: self.name(), properties: Properties { session_id, event: self } };
        out.push(Some(&id), &envelope);
    }

    /// Encodes it for one connection, with no id to resume from.
    pub fn encode_local(&self, out: &mut SseEncoder) {
        let id = MessageId::generate().as_str().replacen("msg", "evt", 1);
        let properties = Properties { session_id: None, event: self };
        out.push(None, &Envelope { id: &id, r#type: self.name(), properties });
    }
}

/// The `number`th event that a session's record `seq` gives. A session's ids sort by age.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventId {
    pub session: SessionId,
    pub seq: Seq,
    pub number: u32,
}

impl EventId {
    pub fn text(&self) -> String {
        derived_id("evt_", self.session.as_str(), "ses_", &[(self.seq, 10), (self.number.into(), 5)])
    }

    pub fn parse(id: &str) -> Option<Self> {
        let (rest, number) = id.strip_prefix("evt_")?.rsplit_once('_')?;
        let (session, seq) = rest.rsplit_once('_')?;
        Some(Self {
            session: format!("ses_{session}").as_str().into(),
            seq: Seq::from_str_radix(seq, 16).ok().filter(|&seq| seq > 0)?,
            number: u32::from_str_radix(number, 16).ok()?,
        })
    }
}
