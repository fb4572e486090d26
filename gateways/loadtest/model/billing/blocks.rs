//! A request's input, cut into the pieces that a prefix cache compares.

use serde_json::{Value, json};

use crate::model::request::items;
use crate::model::{Request, ScriptedProtocol};

const MARKER: &str = "cache_control";

pub struct Block {
    /// Its size is that of its JSON.
    pub content: Value,
    /// What else must be the same for a hit. It costs nothing.
    pub settings: Value,
    /// Set if the provider caches the prefix that ends here.
    pub breakpoint: Option<Breakpoint>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Breakpoint {
    Usual,
    Hour,
}

/// Claude caches only where a request has markers, whichever protocol reaches it.
pub fn needs_markers(request: &Request) -> bool {
    let is_claude = request.json()["model"].as_str().is_some_and(|model| model.to_lowercase().contains("claude"));
    match request.protocol() {
        Some(ScriptedProtocol::Messages) => true,
        Some(ScriptedProtocol::Chat) => is_claude,
        _ => false,
    }
}

/// For a provider that caches by itself: the tools, the system prompt and each message, all of them breakpoints.
pub fn by_message(body: &Value) -> Vec<Block> {
    let breakpoint = Some(Breakpoint::Usual);
    let tools = body.get("tools").map(|tools| Block { breakpoint, ..tool(tools) });
    let system = ["instructions", "systemInstruction"].into_iter().filter_map(|key| body.get(key));
    let messages = ["messages", "input", "contents"].into_iter().flat_map(|key| items(&body[key]));
    let rest = system.chain(messages).map(|message| {
        let mut content = message.clone();
        take_marker(&mut content);
        // The id of an item of Responses does not reach the model.
        take(&mut content, "id");
        Block { content, settings: Value::Null, breakpoint }
    });
    tools.into_iter().chain(rest).collect()
}

/// For Claude: each tool and each content block, of which those with a marker are breakpoints.
pub fn by_marker(body: &Value) -> Vec<Block> {
    let mut blocks: Vec<Block> = items(&body["tools"]).iter().map(tool).collect();
    blocks.extend(split(json!({ "role": "system", "content": body["system"] }), &Value::Null));
    // A change to these keeps the tools and the system prompt cached, but not the conversation.
    let settings = json!([body["tool_choice"], body["thinking"]]);
    for message in items(&body["messages"]) {
        let settings = if message["role"] == "system" { &Value::Null } else { &settings };
        blocks.extend(split(message.clone(), settings));
    }
    mark_last(&mut blocks, breakpoint(&body[MARKER]));
    blocks
}

fn tool(declaration: &Value) -> Block {
    let mut content = declaration.clone();
    let breakpoint = take_marker(&mut content);
    // The model reads a schema as text, so the order of its keys counts.
    Block { settings: content.to_string().into(), content, breakpoint }
}

fn split(mut message: Value, settings: &Value) -> Vec<Block> {
    let mut parts = match take(&mut message, "content") {
        Value::Array(parts) => parts,
        Value::String(text) => vec![json!({ "type": "text", "text": text })],
        _ => Vec::new(),
    };
    parts.extend_from_slice(items(&take(&mut message, "tool_calls")));
    let at_end = take_marker(&mut message);
    let block = |mut part: Value| {
        let breakpoint = take_marker(&mut part);
        Block { content: Value::Array(vec![message.clone(), part]), settings: settings.clone(), breakpoint }
    };
    let mut blocks: Vec<Block> = parts.into_iter().map(block).collect();
    mark_last(&mut blocks, at_end);
    blocks
}

fn mark_last(blocks: &mut [Block], breakpoint: Option<Breakpoint>) {
    if let Some(last) = blocks.last_mut() {
        last.breakpoint = last.breakpoint.or(breakpoint);
    }
}

/// A marker is no part of the prompt, so it may move from one request to the next.
fn take_marker(block: &mut Value) -> Option<Breakpoint> {
    let mut found = breakpoint(&take(block, MARKER));
    for part in block.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
        found = found.or(take_marker(part));
    }
    found
}

fn breakpoint(marker: &Value) -> Option<Breakpoint> {
    let kind = if marker["ttl"] == "1h" { Breakpoint::Hour } else { Breakpoint::Usual };
    marker.is_object().then_some(kind)
}

fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default()
}
