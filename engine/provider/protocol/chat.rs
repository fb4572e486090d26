//! Chat Completions, with the additions and mistakes of the many servers that copy it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tidecode_core::model::{Effort, Finish, Usage};

use super::{Reader, charged, data_url, gemini, list, system};
use crate::decode::{CALLS_MAX, Draft, count, parse, too_large};
use crate::entry::{Block, PastReply, Piece};
use crate::{Fault, Model, Preamble, Quirk, Tuning, cache};

/// Stands where two of the user's messages were joined.
const BETWEEN_MESSAGES: &str = "\n\n* * *\n\n";
const REASONING_CONTENT: &str = "reasoning_content";

pub fn request(model: &Model, preamble: &Preamble, tuning: Tuning) -> Value {
    let tools = preamble.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        json!({"type": "function", "function": function})
    });
    let tools = list(tools);
    let max_tokens = tuning.max_tokens.or(model.is_output_known.then_some(model.output));
    // OpenAI's reasoning models refuse the older name, and many other servers know no other.
    let limit_name = if model.has(Quirk::MaxCompletionTokens) { "max_completion_tokens" } else { "max_tokens" };
    // Whether reasoning is to be on or off, where the request says either.
    let switch = (tuning.reasons || tuning.effort.is_some()).then_some(tuning.reasons);
    let switch_for = |quirk| switch.filter(|_| model.has(quirk));
    let has_switch = Quirk::SWITCHES.iter().any(|&quirk| model.has(quirk));
    let level = tuning.effort.filter(|_| !model.has(Quirk::NoEffortLevels));
    let reasoning = match level {
        Some(effort) if model.has(Quirk::ReasoningObject) => Some(json!({"effort": effort})),
        _ => switch_for(Quirk::ReasoningObject).or(switch_for(Quirk::ReasoningSwitch)).map(|on| json!({"enabled": on})),
    };
    let level = level.filter(|&effort| !model.has(Quirk::ReasoningObject) && (effort != Effort::None || !has_switch));
    let thinking = switch_for(Quirk::ThinkingSwitch).map(|is_on| {
        let clears = (is_on && model.has(Quirk::PreservedThinking)).then_some(false);
        json!({"type": if is_on { "enabled" } else { "disabled" }, "clear_thinking": clears})
    });
    let marker = model.takes_cache_markers().then(cache::marker);
    // A marker of its own lets all sessions share the cache of the tools and the system prompt.
    let system = system(preamble).map(|text| match &marker {
        Some(marker) => json!([{"type": "text", "text": text, "cache_control": marker}]),
        None => text.into(),
    });
    json!({
        "model": model.key.model,
        "stream": true,
        "stream_options": (!model.has(Quirk::NoStreamOptions)).then(|| json!({"include_usage": true})),
        "temperature": tuning.temperature,
        "top_p": tuning.top_p,
        limit_name: max_tokens,
        "reasoning_effort": level,
        "reasoning": reasoning,
        "thinking": thinking,
        "enable_thinking": switch_for(Quirk::EnableThinking),
        "cache_control": marker.filter(|_| model.takes_top_level_marker()),
        "tool_stream": (tools.is_some() && model.has(Quirk::ToolStream)).then_some(true),
        "tools": tools,
        "messages": Vec::from_iter(system.map(|content| json!({"role": "system", "content": content}))),
    })
}

pub fn user(pieces: &[Piece]) -> Value {
    let texts = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => Some(*text),
        Piece::Image { .. } => None,
    });
    // A string is the one form that every server takes.
    let content = match texts.collect::<Option<Vec<_>>>() {
        Some(texts) => Value::from(texts.join("\n\n")),
        None => Value::from_iter(pieces.iter().map(|piece| match piece {
            Piece::Text(text) => json!({"type": "text", "text": text}),
            Piece::Image { mime, data } => json!({"type": "image_url", "image_url": {"url": data_url(mime, data)}}),
        })),
    };
    json!({"role": "user", "content": content})
}

/// Adds a later message of the user's to an earlier one.
pub fn join(earlier: &mut Value, mut later: Value) {
    let parts = |content: Value| match content {
        Value::Array(parts) => parts,
        text => vec![json!({"type": "text", "text": text})],
    };
    match (&mut earlier["content"], later["content"].take()) {
        (Value::String(text), Value::String(more)) => text.extend([BETWEEN_MESSAGES, &more]),
        (content, more) => {
            *content = [content.take(), BETWEEN_MESSAGES.into(), more].into_iter().flat_map(parts).collect()
        }
    }
}

/// What has to stand between a tool's result and a message of the user's, if anything.
pub fn filler_reply(model: &Model) -> Option<Value> {
    model.has(Quirk::AlternatingTurns).then(|| json!({"role": "assistant", "content": "Noted."}))
}

pub fn reply(reply: &PastReply) -> Vec<Value> {
    let mut content = String::new();
    let mut reasoning = String::new();
    let mut field = REASONING_CONTENT;
    let mut details = Vec::new();
    let mut calls = Vec::new();
    for block in &reply.blocks {
        match block {
            Block::Text(text) => content += text,
            Block::Reasoning { text, thought_signature } => {
                reasoning += text;
                field = thought_signature["field"].as_str().unwrap_or(field);
                for detail in thought_signature["details"].as_array().into_iter().flatten() {
                    add_detail(&mut details, detail.clone());
                }
            }
            Block::Call(call) => {
                let function = json!({"name": call.tool, "arguments": call.arguments});
                let mut wire = json!({"id": call.id, "type": "function", "function": function});
                if let Some(extra) = call.thought_signature.get("extra_content") {
                    wire["extra_content"] = extra.clone();
                }
                calls.push(wire);
            }
        }
    }
    let model = reply.reader;
    let content = Some(content).filter(|text| !text.is_empty());
    let mut message = json!({"role": "assistant", "content": content});
    let is_always_wanted = model.has(Quirk::ReasoningOnEveryReply);
    let is_refused =
        |field: &str| field.is_empty() || (field == REASONING_CONTENT && model.has(Quirk::NoReasoningContent));
    // OpenRouter takes the reasoning from its details, and passes the field on as it is.
    if is_always_wanted && !is_refused(REASONING_CONTENT) && (reasoning.is_empty() || !details.is_empty()) {
        message[REASONING_CONTENT] = "".into();
    }
    if !reasoning.is_empty() && model.has(Quirk::ThinkingChunks) {
        let part = |text| json!({"type": "text", "text": text});
        let thinking = json!({"type": "thinking", "thinking": [part(reasoning)]});
        message["content"] = [thinking].into_iter().chain(content.map(part)).collect();
    } else if !reasoning.is_empty() && !is_refused(field) && (is_always_wanted || !calls.is_empty()) {
        // Most models need their reasoning only on the way to a call, and some servers refuse it elsewhere.
        message[field] = reasoning.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    if !details.is_empty() {
        message["reasoning_details"] = details.into();
    }
    let results = reply.calls().map(|call| json!({"role": "tool", "tool_call_id": call.id, "content": call.output}));
    [message].into_iter().chain(results).collect()
}

/// OpenRouter streams each block of reasoning in fragments, and wants it back whole.
fn add_detail(details: &mut Vec<Value>, detail: Value) {
    let continues = |last: &&mut Value| {
        last["type"] == detail["type"] && last["index"] == detail["index"] && detail["type"] != "reasoning.encrypted"
    };
    match (details.last_mut().filter(continues), detail) {
        (Some(Value::Object(last)), Value::Object(fields)) => {
            for (name, value) in fields.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
                match (last.get_mut(&name), value) {
                    (Some(Value::String(text)), Value::String(more)) if name == "text" || name == "summary" => {
                        *text += &more;
                    }
                    (_, value) => drop(last.insert(name, value)),
                }
            }
        }
        (_, detail) => details.push(detail),
    }
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Box<Value>>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
    /// The maker's own word, which OpenRouter may report as `stop` even if it names a fault.
    native_finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta {
    /// A string by the specification, and a list of parts from Mistral's reasoning models.
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<Fragment>>,
}

#[derive(Deserialize)]
struct Fragment {
    index: Option<i64>,
    id: Option<String>,
    function: Option<Function>,
    /// Gemini's signature, when it is spoken to in this protocol.
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    /// A string by the specification, and an object from some servers.
    arguments: Option<Value>,
}

struct OpenCall {
    index: Option<i64>,
    id: String,
    name: String,
    /// Its place in the draft, which it gets once it has a name. Until then its arguments wait here.
    place: Option<usize>,
    early: String,
}

#[derive(Default)]
pub struct ChatReader {
    calls: Vec<OpenCall>,
    /// The name that reasoning must go back under, if not the usual. Empty where it must not go back.
    field: Option<&'static str>,
    details: Vec<Value>,
    refused: bool,
}

impl Reader for ChatReader {
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Fault> {
        let chunk: Chunk = parse(data)?;
        if chunk.error.is_some() {
            return Err(Fault::in_stream(data));
        }
        if let Some(usage) = chunk.usage {
            read_usage(&usage, draft);
        }
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if let Some(delta) = choice.delta {
            self.delta(delta, draft)?;
        }
        if let Some(reason) = &choice.native_finish_reason {
            gemini::check_finish_reason(reason)?;
        }
        draft.finish = match choice.finish_reason.as_deref() {
            None | Some("") => return Ok(()),
            Some("error" | "network_error" | "abort" | "insufficient_system_resource") => {
                return Err(Fault::in_stream(data));
            }
            Some("model_context_window_exceeded") => return Err(Fault::overflow("ran out of context")),
            Some("length") => Some(Finish::Length),
            Some(reason) if self.refused || reason == "content_filter" => Some(Finish::Refusal),
            Some(_) => Some(Finish::Stop),
        };
        Ok(())
    }

    fn flush(&mut self, draft: &mut Draft) {
        self.thought_signature(draft);
        for call in self.calls.iter_mut().filter(|call| call.place.is_none() && !call.early.is_empty()) {
            call.start(draft);
        }
    }

    fn ends_with_done(&self) -> bool {
        true
    }
}

impl ChatReader {
    fn delta(&mut self, delta: Delta, draft: &mut Draft) -> Result<(), Fault> {
        let filled = |text: &String| !text.is_empty();
        if let Some(text) = delta.reasoning_content.filter(filled) {
            draft.reasoning(text);
        } else if let Some(text) = delta.reasoning.filter(filled) {
            self.field = Some("reasoning");
            draft.reasoning(text);
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            draft.advance(detail.to_string().len());
            add_detail(&mut self.details, detail);
        }
        let refusal = delta.refusal.filter(filled);
        self.refused |= refusal.is_some();
        let content = match delta.content {
            Some(Value::String(text)) => Some(text),
            Some(Value::Array(parts)) => Some(self.parts(&parts, draft)),
            _ => None,
        };
        if let Some(text) = content.filter(filled).or(refusal) {
            self.thought_signature(draft);
            draft.text(text);
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.thought_signature(draft);
            self.fragment(fragment, draft);
            // The draft knows only the calls that have a name.
            if self.calls.len() > CALLS_MAX {
                return Err(too_large());
            }
        }
        Ok(())
    }

    /// Takes the reasoning among them, and returns the text.
    fn parts(&mut self, parts: &[Value], draft: &mut Draft) -> String {
        let text = |parts: &[Value]| parts.iter().filter_map(|part| part["text"].as_str()).collect();
        for thinking in parts.iter().filter_map(|part| part["thinking"].as_array()) {
            self.field = Some("");
            draft.reasoning(text(thinking));
        }
        text(parts)
    }

    fn thought_signature(&mut self, draft: &mut Draft) {
        if let Some(field) = self.field.take().or((!self.details.is_empty()).then_some("reasoning")) {
            draft.thought_signature(json!({"field": field, "details": std::mem::take(&mut self.details)}));
        }
    }

    /// Servers leave out the index, give every call index 0, leave out the id, or repeat id and name throughout.
    fn fragment(&mut self, fragment: Fragment, draft: &mut Draft) {
        let Function { name, arguments } = fragment.function.unwrap_or_default();
        let id = fragment.id.unwrap_or_default();
        let name = name.unwrap_or_default();
        let arguments = match arguments {
            Some(Value::String(text)) => text,
            other => other.map(|object| object.to_string()).unwrap_or_default(),
        };
        let at_index = |call: &OpenCall| fragment.index.is_none() || call.index == fragment.index;
        let by_id = self.calls.iter().rposition(|call| at_index(call) && !id.is_empty() && call.id == id);
        let known = by_id.or_else(|| self.calls.iter().rposition(at_index)).filter(|&at| {
            let call = &self.calls[at];
            let Some(place) = call.place.filter(|_| !name.is_empty()) else { return true };
            let is_whole = || {
                let so_far = draft.calls[place].arguments.trim_end();
                so_far.ends_with('}') && serde_json::from_str::<IgnoredAny>(so_far).is_ok()
            };
            let echo = !id.is_empty() && arguments.trim().is_empty();
            name == call.name && (id.is_empty() || id == call.id) && (echo || !is_whole())
        });
        let at = known.unwrap_or_else(|| {
            draft.advance(1);
            self.calls.push(OpenCall {
                index: fragment.index,
                id,
                name: String::new(),
                place: None,
                early: String::new(),
            });
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        if call.place.is_none() && !name.is_empty() {
            call.name = name;
            call.start(draft);
        }
        let Some(place) = call.place else {
            draft.advance(arguments.len());
            call.early += &arguments;
            return;
        };
        draft.arguments(place, &arguments);
        if let Some(extra) = fragment.extra_content {
            draft.calls[place].thought_signature = Some(json!({"extra_content": extra}));
        }
    }
}

impl OpenCall {
    fn start(&mut self, draft: &mut Draft) {
        let place = draft.start_call(self.id.clone(), self.name.clone());
        draft.arguments(place, &self.early);
        self.place = Some(place);
    }
}

fn read_usage(usage: &Value, draft: &mut Draft) {
    let prompt = count(&usage["prompt_tokens"]);
    let details = &usage["prompt_tokens_details"];
    let read = count(&details["cached_tokens"]).max(count(&usage["prompt_cache_hit_tokens"]));
    let written = count(&details["cache_write_tokens"]);
    draft.usage = Usage {
        input_tokens: prompt.saturating_sub(read).saturating_sub(written),
        // xAI counts reasoning in the total, but not in the completion.
        output_tokens: count(&usage["completion_tokens"]).max(count(&usage["total_tokens"]).saturating_sub(prompt)),
        reasoning_tokens: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
        cache_read_input_tokens: read,
        cache_creation_input_tokens: written,
    };
    draft.cost = charged(usage);
}
