//! Gemini's `streamGenerateContent`.

use serde_json::{Value, json};

use super::{Chunks, Encoder, Reason, ReplyEnd, RequestMessage, SIGNATURE, items, message, role_of, text_of};
use crate::model::MODEL;

pub fn messages(body: &Value) -> Vec<RequestMessage> {
    let turns = items(&body["contents"]).iter().flat_map(|item| {
        let parts = items(&item["parts"]);
        let results = parts.iter().filter_map(|part| part.get("functionResponse"));
        let said = parts.iter().filter(|part| part["thought"] != true).filter_map(|part| part["text"].as_str());
        let results = results.filter_map(|result| message("tool", result_text(&result["response"])));
        results.chain(message(role_of(item), said.collect::<Vec<_>>().join("\n")))
    });
    message("system", text_of(&body["systemInstruction"]["parts"])).into_iter().chain(turns).collect()
}

/// A function's response is any object; clients put their text under one of these keys.
fn result_text(response: &Value) -> String {
    let text = ["output", "error", "content", "result"].iter().find_map(|key| response[key].as_str());
    text.map_or_else(|| response.to_string(), str::to_owned)
}

pub fn usage(ending: ReplyEnd) -> Value {
    let ReplyEnd { input_tokens: input, output_tokens: output, .. } = ending;
    json!({
        "promptTokenCount": input,
        "cachedContentTokenCount": ending.cache_read_tokens,
        "candidatesTokenCount": output,
        "totalTokenCount": input + output,
    })
}

pub struct GeminiStream {
    ending: ReplyEnd,
    /// The part that follows a thought carries its signature.
    owes_signature: bool,
}

impl GeminiStream {
    pub fn new(ending: ReplyEnd) -> Self {
        Self { ending, owes_signature: false }
    }

    fn chunk(&mut self, mut part: Value) -> Value {
        if std::mem::take(&mut self.owes_signature) {
            part["thoughtSignature"] = SIGNATURE.into();
        }
        json!({ "candidates": [{ "content": { "role": "model", "parts": [part] }, "index": 0 }], "modelVersion": MODEL })
    }
}

impl Encoder for GeminiStream {
    fn text(&mut self, out: &mut Chunks, text: &str) {
        out.data(self.chunk(json!({ "text": text })));
    }

    fn reasoning(&mut self, out: &mut Chunks, text: &str) {
        self.owes_signature = false;
        out.data(self.chunk(json!({ "text": text, "thought": true })));
        self.owes_signature = true;
    }

    fn call(&mut self, out: &mut Chunks, id: &str, name: &str, arguments: &str) {
        let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| Value::from(arguments));
        out.data(self.chunk(json!({ "functionCall": { "id": id, "name": name, "args": arguments } })));
    }

    fn overloaded(&mut self, out: &mut Chunks) {
        out.data(json!({ "error": { "code": 503, "message": "Overloaded", "status": "UNAVAILABLE" } }));
    }

    fn finish(&mut self, out: &mut Chunks, reason: Reason) {
        let mut chunk = self.chunk(json!({ "text": "" }));
        chunk["candidates"][0]["finishReason"] = if reason == Reason::Length { "MAX_TOKENS" } else { "STOP" }.into();
        chunk["usageMetadata"] = usage(self.ending);
        out.data(chunk);
    }
}
