//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Chunks, Encoder, Reason, ReplyEnd, RequestMessage, SIGNATURE, halves, items, message, role_of, text_of};
use crate::model::MODEL;

pub fn messages(body: &Value) -> Vec<RequestMessage> {
    let turns = items(&body["messages"]).iter().flat_map(|item| {
        let results = items(&item["content"]).iter().filter(|block| block["type"] == "tool_result");
        let results = results.filter_map(|block| message("tool", text_of(&block["content"])));
        results.chain(message(role_of(item), text_of(&item["content"])))
    });
    message("system", text_of(&body["system"])).into_iter().chain(turns).collect()
}

pub fn usage(ending: ReplyEnd) -> Value {
    json!({
        "input_tokens": ending.input_tokens - ending.cache_read_tokens - ending.cache_write_tokens,
        "cache_read_input_tokens": ending.cache_read_tokens,
        "cache_creation_input_tokens": ending.cache_write_tokens,
        "output_tokens": ending.output_tokens,
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Thinking,
    Call,
}

pub struct MessagesStream {
    request: usize,
    ending: ReplyEnd,
    started: bool,
    index: usize,
    open: Option<Kind>,
}

impl MessagesStream {
    pub fn new(request: usize, ending: ReplyEnd) -> Self {
        Self { request, ending, started: false, index: 0, open: None }
    }

    fn emit(&mut self, out: &mut Chunks, event: &Value) {
        if !std::mem::replace(&mut self.started, true) {
            let message = json!({
                "id": format!("msg_{}", self.request),
                "type": "message",
                "role": "assistant",
                "model": MODEL,
                "content": [],
                "stop_reason": null,
                "usage": usage(ReplyEnd { output_tokens: 1, ..self.ending }),
            });
            out.event(&json!({ "type": "message_start", "message": message }));
        }
        out.event(event);
    }

    fn start(&mut self, out: &mut Chunks, kind: Kind, block: &Value) {
        self.close(out);
        self.open = Some(kind);
        self.emit(out, &json!({ "type": "content_block_start", "index": self.index, "content_block": block }));
    }

    fn delta(&mut self, out: &mut Chunks, delta: &Value) {
        self.emit(out, &json!({ "type": "content_block_delta", "index": self.index, "delta": delta }));
    }

    fn close(&mut self, out: &mut Chunks) {
        let Some(kind) = self.open.take() else { return };
        if kind == Kind::Thinking {
            self.delta(out, &json!({ "type": "signature_delta", "signature": SIGNATURE }));
        }
        self.emit(out, &json!({ "type": "content_block_stop", "index": self.index }));
        self.index += 1;
    }
}

impl Encoder for MessagesStream {
    fn text(&mut self, out: &mut Chunks, text: &str) {
        if self.open != Some(Kind::Text) {
            self.start(out, Kind::Text, &json!({ "type": "text", "text": "" }));
        }
        self.delta(out, &json!({ "type": "text_delta", "text": text }));
    }

    fn reasoning(&mut self, out: &mut Chunks, text: &str) {
        if self.open != Some(Kind::Thinking) {
            self.start(out, Kind::Thinking, &json!({ "type": "thinking", "thinking": "", "signature": "" }));
        }
        self.delta(out, &json!({ "type": "thinking_delta", "thinking": text }));
    }

    fn call(&mut self, out: &mut Chunks, id: &str, name: &str, arguments: &str) {
        self.start(out, Kind::Call, &json!({ "type": "tool_use", "id": id, "name": name, "input": {} }));
        for half in halves(arguments) {
            self.delta(out, &json!({ "type": "input_json_delta", "partial_json": half }));
        }
        self.close(out);
    }

    fn overloaded(&mut self, out: &mut Chunks) {
        self.emit(out, &json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } }));
    }

    fn finish(&mut self, out: &mut Chunks, reason: Reason) {
        self.close(out);
        let reason = match reason {
            Reason::Stop => "end_turn",
            Reason::Calls => "tool_use",
            Reason::Length => "max_tokens",
        };
        let usage = json!({ "output_tokens": self.ending.output_tokens });
        self.emit(out, &json!({ "type": "message_delta", "delta": { "stop_reason": reason, "stop_sequence": null }, "usage": usage }));
        self.emit(out, &json!({ "type": "message_stop" }));
    }
}
