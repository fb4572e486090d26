//! A request as the scripted model received it.

use std::sync::OnceLock;
use std::time::Instant;

use bytes::Bytes;
use serde_json::Value;

use super::ScriptedProtocol;

pub(super) const ENVIRONMENT_LEAD: &str = "[Environment: ";

#[derive(Debug)]
pub struct Request {
    /// Its place among the requests that the script answered, from 0.
    pub index: usize,
    pub method: String,
    pub path: String,
    pub query: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    /// When its last byte arrived.
    pub received: Instant,
    pub(super) parsed: OnceLock<Value>,
}

/// A piece of text in the conversation. Calls, reasoning, images and notes on the environment are left out: see
/// [`Request::json`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestMessage {
    pub role: Role,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
}

impl Request {
    /// `None` if this is not a request for a model.
    pub fn protocol(&self) -> Option<ScriptedProtocol> {
        ScriptedProtocol::of(&self.path)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The body; null if it is not JSON.
    pub fn json(&self) -> &Value {
        self.parsed.get_or_init(|| serde_json::from_slice(&self.body).unwrap_or_default())
    }

    /// Whether the body holds this text, as it is written in JSON.
    pub fn contains(&self, text: &str) -> bool {
        let quoted = Value::from(text).to_string();
        memchr::memmem::find(&self.body, &quoted.as_bytes()[1..quoted.len() - 1]).is_some()
    }

    /// The conversation, the same in every protocol.
    pub fn messages(&self) -> Vec<RequestMessage> {
        self.protocol().map(|protocol| protocol.messages(self.json())).unwrap_or_default()
    }

    /// The text of every message with this role.
    pub fn texts(&self, role: Role) -> Vec<String> {
        self.messages().into_iter().filter(|message| message.role == role).map(|message| message.text).collect()
    }

    pub fn system(&self) -> String {
        self.texts(Role::System).join("\n")
    }

    /// tidecode's notes on the environment, oldest first.
    pub fn environments(&self) -> Vec<&str> {
        fn gather<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
            match value {
                Value::String(text) => found.extend(text.lines().filter(|line| line.starts_with(ENVIRONMENT_LEAD))),
                Value::Array(items) => items.iter().for_each(|item| gather(item, found)),
                Value::Object(fields) => fields.values().for_each(|field| gather(field, found)),
                _ => {}
            }
        }
        let mut found = Vec::new();
        gather(self.json(), &mut found);
        found
    }

    /// What the user said last.
    pub fn prompt(&self) -> String {
        self.texts(Role::User).pop().unwrap_or_default()
    }

    /// The tool results since the user last spoke, so none in a turn's first step.
    pub fn results(&self) -> Vec<String> {
        let mut messages = self.messages();
        let start = messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
        messages.drain(start..).filter(|message| message.role == Role::Tool).map(|message| message.text).collect()
    }

    /// The names of the tools offered.
    pub fn tools(&self) -> Vec<&str> {
        self.declarations().filter_map(|tool| tool["name"].as_str()).collect()
    }

    /// Each tool's name, description and schema, without the protocol's wrapping.
    pub fn declarations(&self) -> impl Iterator<Item = &Value> {
        items(&self.json()["tools"]).iter().flat_map(|tool| match tool.get("functionDeclarations") {
            Some(declarations) => items(declarations),
            None => std::slice::from_ref(tool.get("function").unwrap_or(tool)),
        })
    }
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
