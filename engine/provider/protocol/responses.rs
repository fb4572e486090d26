//! OpenAI's Responses, with nothing stored on the provider's side.

use serde::Deserialize;
use serde_json::{Value, json};
use tidecode_core::model::{Finish, Usage};

use super::{Reader, charged, data_url, freeform, list, system};
use crate::decode::{Draft, count, parse};
use crate::entry::{Block, PastReply, Piece, SettledCall};
use crate::{Fault, Model, Preamble, Quirk, Tuning};

pub fn request(model: &Model, preamble: &Preamble, tuning: Tuning) -> Value {
    let tools = preamble.tools.iter().map(|tool| {
        if freeform::applies(model, &tool.name) {
            return freeform::declaration(tool);
        }
        // Tools are strict unless they say otherwise, which would make every optional argument required.
        json!({"type": "function", "name": tool.name, "description": tool.description,
               "parameters": tool.parameters, "strict": false})
    });
    let thinks = tuning.reasons;
    let summary = (thinks && !model.has(Quirk::NoReasoningSummary)).then_some("auto");
    let reasoning = json!({"effort": tuning.effort, "summary": summary});
    json!({
        "model": model.key.model,
        "stream": true,
        "store": false,
        "include": (!model.thinking.efforts.is_empty()).then_some(["reasoning.encrypted_content"]),
        "reasoning": (tuning.effort.is_some() || summary.is_some()).then_some(reasoning),
        "temperature": tuning.temperature.filter(|_| !thinks),
        "top_p": tuning.top_p.filter(|_| !thinks),
        "max_output_tokens": tuning.max_tokens,
        "tools": list(tools),
        "input": Vec::from_iter(system(preamble).map(|text| json!({"role": "system", "content": text}))),
    })
}

fn part(piece: &Piece) -> Value {
    match piece {
        Piece::Text(text) => json!({"type": "input_text", "text": text}),
        Piece::Image { mime, data } => {
            json!({"type": "input_image", "image_url": data_url(mime, data), "detail": "auto"})
        }
    }
}

pub fn user(pieces: &[Piece]) -> Value {
    json!({"role": "user", "content": Value::from_iter(pieces.iter().map(part))})
}

pub fn reply(reply: &PastReply) -> Vec<Value> {
    let mut items: Vec<Value> = Vec::new();
    for (at, block) in reply.blocks.iter().enumerate() {
        match block {
            Block::Text(text) => items.push(json!({"role": "assistant", "content": text})),
            Block::Reasoning { text, thought_signature } => {
                let message = items.last_mut().filter(|item| item["role"] == "assistant");
                if let (Some(message), Some(phase)) = (message, thought_signature.get("phase")) {
                    message["phase"] = phase.clone();
                }
                items.extend(reasoning(text, thought_signature).filter(|_| at < reply.spoken().len()));
            }
            Block::Call(call) if freeform::applies(reply.reader, &call.tool) => items.push(freeform::call(call)),
            Block::Call(call) => items.push(
                json!({"type": "function_call", "call_id": call.id, "name": call.tool, "arguments": call.arguments}),
            ),
        }
    }
    items.into_iter().chain(reply.calls().map(|call| result(reply.reader, call))).collect()
}

fn result(model: &Model, call: &SettledCall) -> Value {
    let kind = if freeform::applies(model, &call.tool) { "custom_tool_call_output" } else { "function_call_output" };
    let output = if model.has(Quirk::ImagesInResults) && !call.images.is_empty() {
        [Piece::Text(&call.output)].iter().chain(&call.images).map(part).collect()
    } else {
        Value::from(&*call.output)
    };
    json!({"type": kind, "call_id": call.id, "output": output})
}

fn reasoning(text: &str, thought_signature: &Value) -> Option<Value> {
    let summary = Vec::from_iter((!text.is_empty()).then(|| json!({"type": "summary_text", "text": text})));
    let mut item = json!({"type": "reasoning", "summary": summary, "encrypted_content": thought_signature.get("encrypted_content")?});
    if thought_signature["id"].is_string() {
        item["id"] = thought_signature["id"].clone();
    }
    Some(item)
}

/// Every kind of event in one flat shape, which is read in a single pass.
#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", default)]
    kind: &'a str,
    delta: Option<String>,
    output_index: Option<u64>,
    #[serde(default)]
    summary_index: u64,
    item: Option<Box<Item>>,
    response: Option<Box<Response>>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(rename = "type")]
    kind: String,
    id: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<String>,
    /// What a custom tool has in place of arguments.
    input: Option<String>,
    status: Option<String>,
    encrypted_content: Option<String>,
    /// Whether a message is a remark on the way or the answer. The model wants it back.
    phase: Option<String>,
    #[serde(default)]
    content: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    usage: Value,
    incomplete_details: Value,
}

#[derive(Default)]
pub struct ResponsesReader {
    /// The output index of each call that is not done, and its place in the draft.
    calls: Vec<(Option<u64>, usize)>,
    /// The open message has come in deltas.
    streamed: bool,
    refused: bool,
}

impl Reader for ResponsesReader {
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Fault> {
        let Event { kind, delta, output_index, summary_index, item, response } = parse(data)?;
        let delta = delta.unwrap_or_default();
        match (kind.strip_prefix("response.").unwrap_or(kind), item) {
            (kind @ ("output_text.delta" | "refusal.delta"), _) => {
                self.streamed = true;
                self.refused |= kind == "refusal.delta";
                draft.text(delta);
            }
            ("reasoning_summary_text.delta" | "reasoning_text.delta", _) => draft.reasoning(delta),
            ("reasoning_summary_part.added", _) if summary_index > 0 => draft.reasoning("\n\n".into()),
            ("function_call_arguments.delta", _) => {
                if let Some(&(_, place)) = self.calls.iter().rfind(|(index, _)| *index == output_index) {
                    draft.arguments(place, &delta);
                }
            }
            ("custom_tool_call_input.delta", _) => draft.advance(delta.len()),
            ("keepalive", _) => draft.pings += 1,
            ("output_item.added", Some(item)) if item.is_call() => {
                self.calls.push((output_index, start_call(&item, draft)));
            }
            ("output_item.added", _) => draft.advance(1),
            ("output_item.done", Some(item)) => self.done(output_index, *item, draft),
            (kind @ ("completed" | "incomplete"), _) => {
                self.end(&response.unwrap_or_default(), draft);
                // The reason is optional.
                if kind == "incomplete" && draft.finish == Some(Finish::Stop) {
                    draft.finish = Some(Finish::Length);
                }
            }
            ("failed" | "error" | "", _) => return Err(Fault::in_stream(data)),
            _ => {}
        }
        Ok(())
    }
}

impl Item {
    fn is_call(&self) -> bool {
        self.kind == "function_call" || self.is_custom_call()
    }

    fn is_custom_call(&self) -> bool {
        self.kind == "custom_tool_call"
    }
}

fn start_call(item: &Item, draft: &mut Draft) -> usize {
    let place = draft.start_call(item.call_id.clone().unwrap_or_default(), item.name.clone().unwrap_or_default());
    if item.is_custom_call() {
        draft.arguments(place, freeform::UNFINISHED);
    }
    place
}

impl ResponsesReader {
    /// A finished item is the truth, and some servers send nothing else.
    fn done(&mut self, output_index: Option<u64>, item: Item, draft: &mut Draft) {
        match item.kind.as_str() {
            _ if item.is_call() => {
                let open = self.calls.iter().position(|(index, _)| *index == output_index);
                let place = open.map_or_else(|| start_call(&item, draft), |at| self.calls.remove(at).1);
                let custom = item.input.and_then(|input| freeform::arguments(&input, item.status.as_deref()));
                if let Some(arguments) = custom.or(item.arguments).filter(|arguments| !arguments.is_empty()) {
                    draft.calls[place].arguments.clear();
                    draft.arguments(place, &arguments);
                }
            }
            "reasoning" => {
                if let Some(encrypted) = item.encrypted_content {
                    draft.thought_signature(json!({"id": item.id, "encrypted_content": encrypted}));
                }
            }
            "message" => {
                if !std::mem::take(&mut self.streamed) {
                    let parts = item.content.as_array().into_iter().flatten();
                    draft.text(parts.filter_map(|part| part["text"].as_str()).collect());
                }
                if let Some(phase) = item.phase {
                    draft.thought_signature(json!({"phase": phase}));
                }
            }
            _ => {}
        }
    }

    fn end(&self, response: &Response, draft: &mut Draft) {
        let usage = &response.usage;
        let details = &usage["input_tokens_details"];
        let read = count(&details["cached_tokens"]);
        let written = count(&details["cache_write_tokens"]);
        draft.usage = Usage {
            input_tokens: count(&usage["input_tokens"]).saturating_sub(read).saturating_sub(written),
            output_tokens: count(&usage["output_tokens"]),
            reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
            cache_read_input_tokens: read,
            cache_creation_input_tokens: written,
        };
        draft.cost = charged(usage);
        draft.finish = Some(match response.incomplete_details["reason"].as_str() {
            Some("content_filter") => Finish::Refusal,
            Some(_) => Finish::Length,
            None if self.refused => Finish::Refusal,
            None => Finish::Stop,
        });
        draft.ended = true;
    }
}
