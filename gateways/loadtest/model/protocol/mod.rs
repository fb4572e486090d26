//! The four wire protocols, from the server's side.

mod chat;
mod gemini;
mod messages;
mod responses;

use std::fmt::Display;

use serde_json::{Value, json};

use super::reply::{Reason, ReplyEnd};
use super::request::{ENVIRONMENT_LEAD, RequestMessage, Role, items};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScriptedProtocol {
    Chat,
    Responses,
    Messages,
    Gemini,
}

impl ScriptedProtocol {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];

    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "chat",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Gemini => "gemini",
        }
    }

    /// The value of `provider.ID.npm` that selects it.
    pub fn npm(self) -> &'static str {
        match self {
            Self::Chat => "@ai-sdk/openai-compatible",
            Self::Responses => "@ai-sdk/openai",
            Self::Messages => "@ai-sdk/anthropic",
            Self::Gemini => "@ai-sdk/google",
        }
    }

    pub(super) fn of(path: &str) -> Option<Self> {
        let endings = ["/chat/completions", "/responses", "/messages", ":streamGenerateContent"];
        Self::ALL.into_iter().zip(endings).find(|(_, ending)| path.ends_with(ending)).map(|(protocol, _)| protocol)
    }

    pub(super) fn messages(self, body: &Value) -> Vec<RequestMessage> {
        match self {
            Self::Chat => chat::messages(body),
            Self::Responses => responses::messages(body),
            Self::Messages => messages::messages(body),
            Self::Gemini => gemini::messages(body),
        }
    }

    /// A reply that is not streamed, and that reached its limit before it said anything.
    pub(super) fn cut_short(self, ending: ReplyEnd) -> Value {
        match self {
            Self::Chat => {
                let message = json!({ "role": "assistant", "content": "" });
                let choice = json!({ "index": 0, "message": message, "finish_reason": "length" });
                json!({ "object": "chat.completion", "choices": [choice], "usage": chat::usage(ending) })
            }
            Self::Responses => {
                json!({ "object": "response", "status": "incomplete", "output": [], "usage": responses::usage(ending) })
            }
            Self::Messages => json!({
                "type": "message",
                "role": "assistant",
                "content": [],
                "stop_reason": "max_tokens",
                "usage": messages::usage(ending),
            }),
            Self::Gemini => {
                json!({ "candidates": [{ "finishReason": "MAX_TOKENS" }], "usageMetadata": gemini::usage(ending) })
            }
        }
    }

    pub(super) fn encoder(self, request: usize, ending: ReplyEnd) -> Box<dyn Encoder> {
        match self {
            Self::Chat => Box::new(chat::ChatStream::new(request, ending)),
            Self::Responses => Box::new(responses::ResponsesStream::new(request, ending)),
            Self::Messages => Box::new(messages::MessagesStream::new(request, ending)),
            Self::Gemini => Box::new(gemini::GeminiStream::new(ending)),
        }
    }
}

/// Turns the steps of one reply into events.
pub(super) trait Encoder: Send {
    fn text(&mut self, out: &mut Chunks, text: &str);
    fn reasoning(&mut self, out: &mut Chunks, text: &str);
    fn call(&mut self, out: &mut Chunks, id: &str, name: &str, arguments: &str);
    fn namespaced_call(&mut self, out: &mut Chunks, id: &str, _namespace: &str, name: &str, arguments: &str) {
        self.call(out, id, name, arguments);
    }
    fn freeform_call(&mut self, out: &mut Chunks, id: &str, name: &str, input: &str) {
        self.call(out, id, name, input);
    }
    fn overloaded(&mut self, out: &mut Chunks);
    fn finish(&mut self, out: &mut Chunks, reason: Reason);
}

/// A chunked HTTP body. Each event is one chunk, as providers send them.
#[derive(Default)]
pub(super) struct Chunks {
    pub bytes: Vec<u8>,
}

impl Chunks {
    pub fn chunk(&mut self, data: &[u8]) {
        // An empty chunk would end the body.
        if !data.is_empty() {
            for piece in [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"] {
                self.bytes.extend_from_slice(piece);
            }
        }
    }

    fn data(&mut self, data: impl Display) {
        self.chunk(format!("data: {data}\n\n").as_bytes());
    }

    /// An event that is named after its `type`.
    fn event(&mut self, data: &Value) {
        self.chunk(format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or_default()).as_bytes());
    }
}

pub const SIGNATURE: &str = "c2NyaXB0ZWQ=";

/// Arguments arrive in two deltas, so that a client has to join them.
fn halves(arguments: &str) -> [&str; 2] {
    arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2)).into()
}

/// Content that is a string, or a list of parts of which some have `text`.
fn text_of(content: &Value) -> String {
    match content.as_str() {
        Some(text) => text.to_owned(),
        None => items(content).iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n"),
    }
}

/// tidecode's note on the date and the checkout is a line of its own, and is not what the user said.
fn without_environment(mut text: String) -> String {
    while let Some(start) = text.rfind(ENVIRONMENT_LEAD) {
        let end = text[start..].find('\n').map_or(text.len(), |length| start + length);
        let before = &text[..start];
        let before = before.strip_suffix("\n\n").or(before.strip_suffix('\n')).unwrap_or(before);
        text.replace_range(before.len()..end, "");
    }
    text
}

/// Nothing if there is no text, as in a message that holds only calls. A tool's result may be empty.
fn message(role: &str, text: String) -> Option<RequestMessage> {
    let role = match role {
        "system" | "developer" => Role::System,
        "assistant" | "model" => Role::Assistant,
        "tool" => Role::Tool,
        _ => Role::User,
    };
    let text = if role == Role::User { without_environment(text) } else { text };
    (role == Role::Tool || !text.is_empty()).then_some(RequestMessage { role, text })
}

fn role_of(message: &Value) -> &str {
    message["role"].as_str().unwrap_or_default()
}
