//! Ollama's own chat API. Its copy of Chat Completions can neither set the context's size nor turn truncation off.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tidecode_core::model::{Effort, Finish, Usage};

use super::{Reader, list, system};
use crate::decode::{Draft, parse};
use crate::entry::{Block, PastReply, Piece};
use crate::{Fault, Model, Preamble, Tuning};

/// The efforts of a model whose thinking is either on or off. Some versions of Ollama refuse a level for it.
pub const ON_OR_OFF: [Effort; 2] = [Effort::None, Effort::Medium];

pub fn request(model: &Model, preamble: &Preamble, tuning: Tuning) -> Value {
    let tools = preamble.tools.iter().map(|tool| {
        let mut parameters = tool.parameters.clone();
        fit_schema(&mut parameters);
        let function = json!({"name": tool.name, "description": tool.description, "parameters": parameters});
        json!({"type": "function", "function": function})
    });
    let think = tuning.effort.map(|effort| match effort {
        Effort::None => json!(false),
        _ if model.thinking.efforts == ON_OR_OFF => json!(true),
        level => json!(level),
    });
    json!({
        "model": model.key.model,
        "stream": true,
        "think": think,
        // Left on, these drop the oldest messages without a word: before the reply, and during it.
        "truncate": false,
        "shift": false,
        "options": {
            "num_ctx": model.context,
            "num_predict": tuning.max_tokens,
            "temperature": tuning.temperature,
            "top_p": tuning.top_p,
        },
        "tools": list(tools),
        "messages": Vec::from_iter(system(preamble).map(|text| json!({"role": "system", "content": text}))),
    })
}

/// Ollama reads a schema into fixed types, and refuses the whole request for one that does not fit them.
fn fit_schema(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return *schema = json!({}) };
    keywords.retain(|keyword, value| match keyword.as_str() {
        "required" | "enum" | "anyOf" => value.is_array(),
        "properties" => value.is_object(),
        "description" => value.is_string(),
        _ => true,
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(fit_schema),
            ("anyOf", Value::Array(choices)) => choices.iter_mut().for_each(fit_schema),
            _ => {}
        }
    }
}

pub fn user(pieces: &[Piece]) -> Value {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for piece in pieces {
        match piece {
            Piece::Text(text) => texts.push(*text),
            Piece::Image { data, .. } => images.push(json!(data)),
        }
    }
    let mut message = json!({"role": "user", "content": texts.join("\n\n")});
    if !images.is_empty() {
        message["images"] = images.into();
    }
    message
}

pub fn reply(reply: &PastReply) -> Vec<Value> {
    let mut content = String::new();
    let mut thinking = String::new();
    let mut calls = Vec::new();
    for block in &reply.blocks {
        match block {
            Block::Text(text) => content += text,
            Block::Reasoning { text, .. } => thinking += text,
            Block::Call(call) => {
                let function = json!({"index": calls.len(), "name": call.tool, "arguments": call.input()});
                calls.push(json!({"id": call.id, "function": function}));
            }
        }
    }
    let mut message = json!({"role": "assistant", "content": content});
    if !thinking.is_empty() {
        message["thinking"] = thinking.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let results = reply
        .calls()
        .map(|call| json!({"role": "tool", "content": call.output, "tool_name": call.tool, "tool_call_id": call.id}));
    [message].into_iter().chain(results).collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    message: Option<Delta>,
    done: bool,
    done_reason: Option<String>,
    /// Cached tokens included.
    prompt_eval_count: Option<u64>,
    prompt_eval_cached_count: Option<u64>,
    eval_count: Option<u64>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Delta {
    content: Option<String>,
    thinking: Option<String>,
    tool_calls: Option<Vec<WholeCall>>,
}

#[derive(Deserialize)]
struct WholeCall {
    id: Option<String>,
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    arguments: Option<Value>,
}

pub struct OllamaReader;

impl Reader for OllamaReader {
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Fault> {
        let chunk: Chunk = parse(data)?;
        if chunk.error.is_some() {
            return Err(Fault::in_stream(data));
        }
        if let Some(delta) = chunk.message {
            draft.reasoning(delta.thinking.unwrap_or_default());
            draft.text(delta.content.unwrap_or_default());
            for WholeCall { id, function } in delta.tool_calls.into_iter().flatten() {
                let place = draft.start_call(id.unwrap_or_default(), function.name);
                draft.arguments(place, &function.arguments.unwrap_or_else(|| json!({})).to_string());
            }
        }
        if chunk.done {
            let cached = chunk.prompt_eval_cached_count.unwrap_or(0);
            draft.usage = Usage {
                input_tokens: chunk.prompt_eval_count.unwrap_or(0).saturating_sub(cached),
                cache_read_input_tokens: cached,
                output_tokens: chunk.eval_count.unwrap_or(0),
                ..Usage::default()
            };
            let is_cut = chunk.done_reason.as_deref() == Some("length");
            draft.finish = Some(if is_cut { Finish::Length } else { Finish::Stop });
            draft.ended = true;
        }
        Ok(())
    }
}
