//! The wire protocols. Each module writes requests and reads replies.

pub(super) mod chat;
mod freeform;
mod gemini;
mod messages;
pub(super) mod ollama;
mod responses;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecode_core::model::Effort;

use crate::decode::Draft;
use crate::entry::{PastReply, Piece};
use crate::{Fault, Model, Preamble, Quirk, Tuning};

/// It means Responses: in Chat Completions, current GPT models refuse tools beside reasoning.
pub(crate) const AZURE_PACKAGE: &str = "@ai-sdk/azure";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// OpenAI's Chat Completions, which most other servers speak too.
    #[default]
    Chat,
    /// Anthropic's Messages.
    Messages,
    /// OpenAI's Responses.
    Responses,
    Gemini,
    Ollama,
}

pub(crate) trait Reader: Send {
    /// Takes the data of one event.
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Fault>;

    /// Emits what it held back, once the reply is whole.
    fn flush(&mut self, _draft: &mut Draft) {}

    /// Whether `[DONE]` says that the reply is whole.
    fn ends_with_done(&self) -> bool {
        false
    }
}

impl Protocol {
    /// Config names a protocol by the npm package that speaks it.
    pub fn from_package(package: &str) -> Self {
        if package == AZURE_PACKAGE {
            return Self::Responses;
        }
        let all = [Self::Messages, Self::Responses, Self::Gemini, Self::Ollama];
        all.into_iter().find(|protocol| protocol.package() == package).unwrap_or_default()
    }

    pub fn package(self) -> &'static str {
        match self {
            Self::Chat => "@ai-sdk/openai-compatible",
            Self::Messages => "@ai-sdk/anthropic",
            Self::Responses => "@ai-sdk/openai",
            Self::Gemini => "@ai-sdk/google",
            Self::Ollama => "ollama-ai-provider-v2",
        }
    }

    /// The headers that every request needs.
    pub(super) fn headers(self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let key = key.map(|key| match self {
            Self::Chat | Self::Responses | Self::Ollama => ("authorization", format!("Bearer {key}")),
            Self::Messages => ("x-api-key", key.to_owned()),
            Self::Gemini => ("x-goog-api-key", key.to_owned()),
        });
        let version = (self == Self::Messages).then(|| ("anthropic-version", "2023-06-01".to_owned()));
        key.into_iter().chain(version).collect()
    }

    pub(super) fn reader(self) -> Box<dyn Reader> {
        match self {
            Self::Chat => Box::<chat::ChatReader>::default(),
            Self::Messages => Box::<messages::MessagesReader>::default(),
            Self::Responses => Box::<responses::ResponsesReader>::default(),
            Self::Gemini => Box::<gemini::GeminiReader>::default(),
            Self::Ollama => Box::new(ollama::OllamaReader),
        }
    }

    /// A request with no conversation yet. Its last field is the array for one; null fields are left out.
    pub(super) fn request(self, model: &Model, preamble: &Preamble, tuning: Tuning) -> Value {
        match self {
            Self::Chat => chat::request(model, preamble, tuning),
            Self::Messages => messages::request(model, preamble, tuning),
            Self::Responses => responses::request(model, preamble, tuning),
            Self::Gemini => gemini::request(model, preamble, tuning),
            Self::Ollama => ollama::request(model, preamble, tuning),
        }
    }

    pub(super) fn user(self, pieces: &[Piece]) -> Option<Value> {
        (!pieces.is_empty()).then(|| match self {
            Self::Chat => chat::user(pieces),
            Self::Messages => messages::user(pieces),
            Self::Responses => responses::user(pieces),
            Self::Gemini => gemini::user(pieces),
            Self::Ollama => ollama::user(pieces),
        })
    }

    /// The messages for a reply and the results of its calls.
    pub(super) fn reply(self, reply: &PastReply) -> Vec<Value> {
        if reply.spoken().is_empty() {
            return Vec::new();
        }
        let mut messages = match self {
            Self::Chat => chat::reply(reply),
            Self::Messages => return messages::reply(reply),
            Self::Responses => responses::reply(reply),
            Self::Gemini => gemini::reply(reply),
            Self::Ollama => ollama::reply(reply),
        };
        let has_sent_images =
            matches!(self, Self::Responses | Self::Gemini) && reply.reader.has(Quirk::ImagesInResults);
        if !has_sent_images {
            messages.extend(self.user(&reply.images()));
        }
        messages
    }
}

impl Model {
    /// Where its requests go.
    pub fn url(&self) -> Url {
        let endpoint = &self.endpoint;
        if let Some(url) = endpoint.platform.url(self) {
            return url;
        }
        match endpoint.protocol {
            Protocol::Chat => endpoint.url("chat/completions"),
            Protocol::Messages => endpoint.url("messages"),
            Protocol::Responses => endpoint.url("responses"),
            Protocol::Ollama => endpoint.beside("api/chat"),
            Protocol::Gemini => {
                let name = self.key.model.trim_start_matches("models/");
                let mut url = endpoint.url(&format!("models/{name}:streamGenerateContent"));
                url.query_pairs_mut().append_pair("alt", "sse");
                url
            }
        }
    }
}

/// Null, and so left out, where there are none: providers refuse an empty list of tools.
fn list(items: impl Iterator<Item = Value>) -> Option<Vec<Value>> {
    Some(items.collect::<Vec<_>>()).filter(|items| !items.is_empty())
}

fn system(preamble: &Preamble) -> Option<&str> {
    Some(preamble.system.as_str()).filter(|system| !system.trim().is_empty())
}

fn data_url(mime: &str, data: &str) -> String {
    format!("data:{mime};base64,{data}")
}

/// Tokens of thinking, for models that take a number. The range is one that Claude and Gemini both allow.
fn budget(effort: Effort) -> u64 {
    match effort {
        Effort::None => 0,
        Effort::Minimal => 1024,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        Effort::XHigh | Effort::Max => 24_576,
    }
}

/// What OpenRouter, in dollars, or xAI, in ten-billionths of one, says that a reply cost.
fn charged(usage: &Value) -> Option<f64> {
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    let dollars = usage["cost"].as_f64().map(|cost| cost + upstream.unwrap_or(0.0));
    dollars.or_else(|| Some(usage["cost_in_usd_ticks"].as_f64()? / 1e10)).filter(|&cost| cost >= 0.0)
}
