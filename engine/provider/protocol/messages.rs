//! Anthropic's Messages.

use serde::Deserialize;
use serde_json::{Value, json};
use tidecode_core::model::{Effort, Finish};

use super::{Reader, budget, list, system};
use crate::decode::{Draft, parse};
use crate::entry::{Block, PastReply, Piece};
use crate::{Fault, Model, Preamble, Quirk, Tuning, cache};

const BUDGET_TOKENS_MIN: u64 = 1024;

pub fn request(model: &Model, preamble: &Preamble, tuning: Tuning) -> Value {
    let tools = preamble.tools.iter().map(|tool| {
        let mut wire = json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters});
        // Otherwise a long argument comes all at once, after minutes of silence.
        if model.has(Quirk::EagerToolInput) {
            wire["eager_input_streaming"] = true.into();
        }
        wire
    });
    let max_tokens = tuning.max_tokens.unwrap_or(model.output);
    let is_plain = model.has(Quirk::PlainMessages);
    let (thinking, level) = match tuning.effort {
        // Claude with a budget reasons only when asked. The others may do so unless told not to.
        Some(Effort::None) => ((is_plain || !model.thinking.budget).then(|| json!({"type": "disabled"})), None),
        Some(effort) if model.thinking.budget => {
            // Thinking counts towards `max_tokens`, and must leave room for the answer.
            let tokens = Some(budget(effort).min(max_tokens / 2)).filter(|&tokens| tokens >= BUDGET_TOKENS_MIN);
            (tokens.map(|tokens| json!({"type": "enabled", "budget_tokens": tokens})), None)
        }
        effort if tuning.reasons => {
            let thinking = json!({"type": "adaptive", "display": (!is_plain).then_some("summarized")});
            (Some(thinking), effort.map(|effort| json!({"effort": effort.max(Effort::Low)})))
        }
        _ => (None, None),
    };
    let thinks = tuning.reasons && thinking.is_some();
    // Sampling settings are refused beside thinking, and beside each other.
    let temperature = tuning.temperature.filter(|_| !thinks);
    let top_p = tuning.top_p.filter(|_| !thinks && temperature.is_none());
    // A marker of its own lets all sessions share the cache of the tools and the system prompt.
    let marker = cache::marker();
    json!({
        "model": model.key.model,
        "stream": true,
        "max_tokens": max_tokens,
        "temperature": temperature,
        "top_p": top_p,
        "thinking": thinking,
        "output_config": level,
        "cache_control": model.takes_top_level_marker().then_some(&marker),
        "tools": list(tools),
        "system": system(preamble).map(|text| json!([{"type": "text", "text": text, "cache_control": marker}])),
        "messages": [],
    })
}

fn block(piece: &Piece) -> Value {
    match piece {
        Piece::Text(text) => json!({"type": "text", "text": text}),
        Piece::Image { mime, data } => {
            json!({"type": "image", "source": {"type": "base64", "media_type": mime, "data": data}})
        }
    }
}

pub fn user(pieces: &[Piece]) -> Value {
    json!({"role": "user", "content": Value::from_iter(pieces.iter().map(block))})
}

pub fn reply(reply: &PastReply) -> Vec<Value> {
    let content = reply.spoken().iter().filter_map(|spoken| match spoken {
        Block::Text(text) => Some(block(&Piece::Text(text))),
        Block::Reasoning { text, thought_signature } => {
            match (thought_signature.get("signature"), thought_signature.get("redacted")) {
                (Some(signature), _) => Some(json!({"type": "thinking", "thinking": text, "signature": signature})),
                (None, data) => data.map(|data| json!({"type": "redacted_thinking", "data": data})),
            }
        }
        Block::Call(call) => Some(json!({"type": "tool_use", "id": call.id, "name": call.tool, "input": call.input()})),
    });
    let results = reply.calls().map(|call| {
        let content = Value::from_iter([Piece::Text(&call.output)].iter().chain(&call.images).map(block));
        let mut result = json!({"type": "tool_result", "tool_use_id": call.id, "content": content});
        if call.failed {
            result["is_error"] = true.into();
        }
        result
    });
    let mut messages = vec![json!({"role": "assistant", "content": Value::from_iter(content)})];
    messages.extend(list(results).map(|results| json!({"role": "user", "content": results})));
    messages
}

/// Every kind of event in one flat shape, which is read in a single pass.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", default)]
    kind: &'a str,
    #[serde(default)]
    index: u64,
    delta: Option<Delta>,
    content_block: Option<Box<Start>>,
    message: Option<Box<Value>>,
    usage: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Delta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
    stop_details: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct Start {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    name: Option<String>,
    input: Option<Value>,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    data: Option<String>,
}

struct OpenCall {
    index: u64,
    place: usize,
    /// The arguments if no delta follows.
    input: Option<Value>,
}

#[derive(Default)]
pub struct MessagesReader {
    calls: Vec<OpenCall>,
    /// Of the thinking block that is open.
    signature: Option<String>,
}

impl Reader for MessagesReader {
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Fault> {
        let event: Event = parse(data)?;
        if let Some(usage) = event.usage.as_deref().or_else(|| event.message.as_ref()?.get("usage")) {
            read_usage(usage, draft);
        }
        match (event.kind, event.content_block, event.delta) {
            ("content_block_delta", _, Some(delta)) => self.delta(event.index, delta, draft),
            ("content_block_start", Some(start), _) => self.start(event.index, *start, draft),
            ("content_block_stop", ..) => self.stop(event.index, draft),
            ("message_delta", _, Some(Delta { stop_reason: Some(reason), stop_details, .. })) => {
                if let Some(details) = stop_details.filter(|_| reason == "refusal") {
                    explain_refusal(&details, draft);
                }
                draft.finish = Some(match reason.as_str() {
                    "model_context_window_exceeded" => return Err(Fault::overflow("ran out of context")),
                    "schema_enforcement_failed" => {
                        return Err(Fault::broken("withdrew the reply, which fit no schema"));
                    }
                    "max_tokens" => Finish::Length,
                    "refusal" => Finish::Refusal,
                    _ => Finish::Stop,
                });
            }
            ("ping", ..) => draft.pings += 1,
            ("message_stop", ..) => draft.ended = true,
            ("error" | "", ..) => return Err(Fault::in_stream(data)),
            _ => {}
        }
        Ok(())
    }
}

impl MessagesReader {
    fn start(&mut self, index: u64, start: Start, draft: &mut Draft) {
        match start.kind.as_str() {
            "text" => draft.text(start.text.unwrap_or_default()),
            "thinking" => {
                self.signature = Some(start.signature.unwrap_or_default());
                draft.advance(1);
                draft.reasoning(start.thinking.unwrap_or_default());
            }
            "redacted_thinking" => draft.thought_signature(json!({"redacted": start.data})),
            "tool_use" => {
                let place = draft.start_call(start.id.unwrap_or_default(), start.name.unwrap_or_default());
                self.calls.push(OpenCall { index, place, input: start.input });
            }
            _ => {}
        }
    }

    fn delta(&mut self, index: u64, delta: Delta, draft: &mut Draft) {
        draft.text(delta.text.unwrap_or_default());
        draft.reasoning(delta.thinking.unwrap_or_default());
        if let Some(signature) = delta.signature {
            draft.advance(signature.len());
            self.signature.get_or_insert_default().push_str(&signature);
        }
        if let (Some(fragment), Some(call)) = (delta.partial_json, self.calls.iter().rfind(|call| call.index == index))
        {
            draft.arguments(call.place, &fragment);
        }
    }

    fn stop(&mut self, index: u64, draft: &mut Draft) {
        if let Some(signature) = self.signature.take() {
            draft.thought_signature(json!({"signature": signature}));
        }
        if let Some(OpenCall { place, input: Some(input), .. }) = self.calls.iter().rfind(|call| call.index == index)
            && draft.calls[*place].arguments.is_empty()
        {
            draft.arguments(*place, &input.to_string());
        }
    }
}

/// Shown as the reply's last text, which is where OpenAI's protocols put the words of a refusal.
fn explain_refusal(details: &Value, draft: &mut Draft) {
    let said: Vec<_> = ["category", "explanation"].iter().filter_map(|field| details[field].as_str()).collect();
    if !said.is_empty() {
        draft.text(format!("\n\n[Refused: {}]", said.join(": ")));
    }
}

/// Counts are totals so far, and each event has only some of them.
fn read_usage(wire: &Value, draft: &mut Draft) {
    let usage = &mut draft.usage;
    for (total, count) in [
        (&mut usage.input_tokens, &wire["input_tokens"]),
        (&mut usage.output_tokens, &wire["output_tokens"]),
        (&mut usage.reasoning_tokens, &wire["output_tokens_details"]["thinking_tokens"]),
        (&mut usage.cache_read_input_tokens, &wire["cache_read_input_tokens"]),
        (&mut usage.cache_creation_input_tokens, &wire["cache_creation_input_tokens"]),
    ] {
        *total = count.as_u64().filter(|&count| count > 0).unwrap_or(*total);
    }
}
