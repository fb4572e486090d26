//! Google's Gemini API.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tidecode_core::model::{Effort, Finish, Usage};

use super::{Reader, budget, list, system};
use crate::decode::{Draft, parse};
use crate::entry::{Block, PastReply, Piece, SettledCall};
use crate::{Fault, Model, Preamble, Quirk, Tuning};

const SIGNATURE: &str = "thoughtSignature";
/// Gemini 3 refuses a step whose first call has no signature. This is Google's stand-in for another model's calls.
const FOREIGN_SIGNATURE: &str = "skip_thought_signature_validator";

pub fn request(model: &Model, preamble: &Preamble, tuning: Tuning) -> Value {
    let functions = preamble.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": schema(&tool.parameters)})
    });
    let level = tuning.effort.map(|effort| match effort {
        Effort::None | Effort::Minimal => "MINIMAL",
        Effort::Low => "LOW",
        Effort::Medium => "MEDIUM",
        Effort::High => "HIGH",
        Effort::XHigh | Effort::Max => "XHIGH",
    });
    let thinking = (tuning.reasons || tuning.effort.is_some()).then(|| {
        json!({
            "includeThoughts": tuning.reasons,
            "thinkingBudget": tuning.effort.filter(|_| model.thinking.budget).map(budget),
            "thinkingLevel": level.filter(|_| !model.thinking.budget),
        })
    });
    json!({
        "generationConfig": {
            "temperature": tuning.temperature,
            "topP": tuning.top_p,
            "maxOutputTokens": tuning.max_tokens,
            "thinkingConfig": thinking,
        },
        "tools": list(functions).map(|functions| json!([{"functionDeclarations": functions}])),
        "systemInstruction": system(preamble).map(|text| json!({"parts": [{"text": text}]})),
        "contents": [],
    })
}

/// Gemini ignores `const`, but keeps to an `enum` of one string or number.
fn schema(original: &Value) -> Value {
    let fields = match original {
        Value::Object(fields) => fields,
        Value::Array(schemas) => return schemas.iter().map(schema).collect(),
        other => return other.clone(),
    };
    let rewrite = |(keyword, value): (&String, &Value)| match (keyword.as_str(), value) {
        ("const", Value::String(_) | Value::Number(_)) if !fields.contains_key("enum") => {
            ("enum".to_owned(), json!([value]))
        }
        // These hold data, not schemas.
        ("const" | "enum" | "default" | "examples", _) => (keyword.clone(), value.clone()),
        // These hold schemas under names, which are not keywords.
        ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
            (keyword.clone(), named.iter().map(|(name, inner)| (name.clone(), schema(inner))).collect())
        }
        _ => (keyword.clone(), schema(value)),
    };
    fields.iter().map(rewrite).collect()
}

fn part(piece: &Piece) -> Value {
    match piece {
        Piece::Text(text) => json!({"text": text}),
        Piece::Image { mime, data } => json!({"inlineData": {"mimeType": mime, "data": data}}),
    }
}

pub fn user(pieces: &[Piece]) -> Value {
    json!({"role": "user", "parts": Value::from_iter(pieces.iter().map(part))})
}

pub fn reply(reply: &PastReply) -> Vec<Value> {
    let mut parts = Vec::new();
    let mut substitute = (!reply.own).then(|| Value::from(FOREIGN_SIGNATURE));
    for block in &reply.blocks {
        match block {
            Block::Text(text) => parts.push(json!({"text": text})),
            Block::Call(call) => {
                let mut part = json!({"functionCall": {"id": call.id, "name": call.tool, "args": call.input()}});
                if let Some(signature) = call.thought_signature.get(SIGNATURE).cloned().or(substitute.take()) {
                    part[SIGNATURE] = signature;
                }
                parts.push(part);
            }
            // Thoughts are summaries for people. The model needs only the signature that came with its text.
            Block::Reasoning { thought_signature, .. } => {
                let text = parts.iter().rposition(|part| part.get("text").is_some());
                if let (Some(signature), Some(Value::Object(part))) =
                    (thought_signature.get(SIGNATURE), parts.get_mut(text.unwrap_or(0)))
                {
                    part.entry(SIGNATURE).or_insert_with(|| signature.clone());
                }
            }
        }
    }
    let results = reply.calls().map(|call| result(reply.reader, call));
    let mut contents = vec![json!({"role": "model", "parts": parts})];
    contents.extend(list(results).map(|results| json!({"role": "user", "parts": results})));
    contents
}

fn result(model: &Model, call: &SettledCall) -> Value {
    let inside = if model.has(Quirk::ImagesInResults) { &call.images[..] } else { &[] };
    // A result's parts may be only media, so the notes that stand in for images join its text.
    let mut text = call.output.to_string();
    for piece in inside {
        if let Piece::Text(note) = piece {
            text.extend(["\n", note]);
        }
    }
    let response = if call.failed { json!({"error": text}) } else { json!({"output": text}) };
    let mut result = json!({"id": call.id, "name": call.tool, "response": response});
    if let Some(images) = list(inside.iter().filter(|piece| piece.is_image()).map(part)) {
        result["parts"] = images.into();
    }
    json!({"functionResponse": result})
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chunk<'a> {
    #[serde(borrow, default)]
    candidates: Vec<Candidate<'a>>,
    usage_metadata: Option<Counts>,
    prompt_feedback: Option<Value>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Candidate<'a> {
    #[serde(borrow)]
    content: Option<Content<'a>>,
    finish_reason: Option<&'a str>,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow, default)]
    parts: Vec<Part<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part<'a> {
    text: Option<String>,
    #[serde(default)]
    thought: bool,
    thought_signature: Option<String>,
    #[serde(borrow)]
    function_call: Option<FunctionCall<'a>>,
}

#[derive(Deserialize)]
struct FunctionCall<'a> {
    #[serde(default)]
    id: String,
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    args: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    #[serde(rename = "promptTokenCount")]
    prompt: u64,
    #[serde(rename = "cachedContentTokenCount")]
    cached: u64,
    #[serde(rename = "candidatesTokenCount")]
    answer: u64,
    #[serde(rename = "thoughtsTokenCount")]
    thoughts: u64,
}

#[derive(Default)]
pub struct GeminiReader {
    /// The signature on the text, held back so that it does not split the text in two.
    signature: Option<String>,
}

/// A fault if Gemini gave up on the reply for a reason that another try may get past.
pub(super) fn check_finish_reason(reason: &str) -> Result<(), Fault> {
    let what = || format!("gave up on the reply: {reason}");
    match reason {
        "MALFORMED_FUNCTION_CALL" | "MALFORMED_RESPONSE" | "UNEXPECTED_TOOL_CALL" | "TOO_MANY_TOOL_CALLS" | "OTHER" => {
            Err(Fault::broken(what()))
        }
        "MISSING_THOUGHT_SIGNATURE" => Err(Fault::bad_signature(what())),
        _ => Ok(()),
    }
}

impl Reader for GeminiReader {
    fn read(&mut self, data: &str, draft: &mut Draft) -> Result<(), Fault> {
        let chunk: Chunk = parse(data)?;
        if chunk.error.is_some() {
            return Err(Fault::in_stream(data));
        }
        if let Some(counts) = chunk.usage_metadata.filter(|counts| counts.prompt > 0) {
            draft.usage = Usage {
                input_tokens: counts.prompt.saturating_sub(counts.cached),
                output_tokens: counts.answer.saturating_add(counts.thoughts),
                reasoning_tokens: counts.thoughts,
                cache_read_input_tokens: counts.cached,
                cache_creation_input_tokens: 0,
            };
        }
        if chunk.prompt_feedback.is_some_and(|feedback| feedback["blockReason"].is_string()) {
            draft.finish = Some(Finish::Refusal);
        }
        let Some(candidate) = chunk.candidates.into_iter().next() else { return Ok(()) };
        for part in candidate.content.into_iter().flat_map(|content| content.parts) {
            self.part(part, draft);
        }
        draft.finish = Some(match candidate.finish_reason {
            None | Some("FINISH_REASON_UNSPECIFIED") => return Ok(()),
            Some("STOP") => Finish::Stop,
            Some("MAX_TOKENS" | "CONTINUATION") => Finish::Length,
            Some(reason) => {
                check_finish_reason(reason)?;
                Finish::Refusal
            }
        });
        Ok(())
    }

    fn flush(&mut self, draft: &mut Draft) {
        if let Some(signature) = self.signature.take() {
            draft.thought_signature(json!({SIGNATURE: signature}));
        }
    }
}

impl GeminiReader {
    fn part(&mut self, part: Part, draft: &mut Draft) {
        if let Some(call) = part.function_call {
            let place = draft.start_call(call.id, call.name);
            draft.arguments(place, call.args.map_or("{}", RawValue::get));
            draft.calls[place].thought_signature =
                part.thought_signature.map(|signature| json!({SIGNATURE: signature}));
            return;
        }
        self.signature = part.thought_signature.or(self.signature.take());
        let text = part.text.unwrap_or_default();
        if part.thought { draft.reasoning(text) } else { draft.text(text) }
    }
}
