//! OpenAI Responses.

use serde_json::{Value, json};

use super::{Chunks, Encoder, Reason, ReplyEnd, RequestMessage, SIGNATURE, halves, items, message, role_of, text_of};
use crate::model::MODEL;

pub fn messages(body: &Value) -> Vec<RequestMessage> {
    let input = items(&body["input"]).iter().filter_map(|item| match item["type"].as_str() {
        Some("function_call_output" | "custom_tool_call_output") => message("tool", text_of(&item["output"])),
        Some("message") | None => message(role_of(item), text_of(&item["content"])),
        Some(_) => None,
    });
    message("system", text_of(&body["instructions"])).into_iter().chain(input).collect()
}

pub fn usage(ending: ReplyEnd) -> Value {
    let ReplyEnd { input_tokens: input, output_tokens: output, .. } = ending;
    json!({
        "input_tokens": input,
        "input_tokens_details": {
            "cached_tokens": ending.cache_read_tokens,
            "cache_write_tokens": ending.cache_write_tokens,
        },
        "output_tokens": output,
        "output_tokens_details": { "reasoning_tokens": 0 },
        "total_tokens": input + output,
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Reasoning,
}

pub struct ResponsesStream {
    request: usize,
    ending: ReplyEnd,
    sequence: usize,
    /// The item that is taking deltas, and its text so far.
    open: Option<(Kind, String)>,
    output: Vec<Value>,
}

impl ResponsesStream {
    pub fn new(request: usize, ending: ReplyEnd) -> Self {
        Self { request, ending, sequence: 0, open: None, output: Vec::new() }
    }

    fn response(&self, status: &str) -> Value {
        let id = format!("resp_{}", self.request);
        json!({ "id": id, "object": "response", "created_at": 1, "model": MODEL, "status": status, "output": self.output })
    }

    fn item_id(&self) -> String {
        format!("item_{}_{}", self.request, self.output.len())
    }

    fn emit(&mut self, out: &mut Chunks, mut event: Value) {
        if self.sequence == 0 {
            out.event(
                &json!({ "type": "response.created", "sequence_number": 0, "response": self.response("in_progress") }),
            );
        }
        self.sequence += 1;
        event["sequence_number"] = self.sequence.into();
        out.event(&event);
    }

    /// An event about the item that is being written.
    fn emit_within(&mut self, out: &mut Chunks, mut event: Value) {
        event["item_id"] = self.item_id().into();
        event["output_index"] = self.output.len().into();
        self.emit(out, event);
    }

    fn add(&mut self, out: &mut Chunks, mut item: Value) {
        item["id"] = self.item_id().into();
        self.emit(
            out,
            json!({ "type": "response.output_item.added", "output_index": self.output.len(), "item": item }),
        );
    }

    fn complete(&mut self, out: &mut Chunks, mut item: Value) {
        item["id"] = self.item_id().into();
        self.emit(out, json!({ "type": "response.output_item.done", "output_index": self.output.len(), "item": item }));
        self.output.push(item);
    }

    fn append(&mut self, out: &mut Chunks, kind: Kind, text: &str) {
        if let Some((_, so_far)) = self.open.as_mut().filter(|(open, _)| *open == kind) {
            return so_far.push_str(text);
        }
        self.close(out);
        self.open = Some((kind, text.to_owned()));
        if kind == Kind::Text {
            self.add(out, json!({ "type": "message", "role": "assistant", "status": "in_progress", "content": [] }));
            let part = json!({ "type": "output_text", "text": "", "annotations": [] });
            self.emit_within(out, json!({ "type": "response.content_part.added", "content_index": 0, "part": part }));
        } else {
            self.add(out, json!({ "type": "reasoning", "summary": [] }));
            let part = json!({ "type": "summary_text", "text": "" });
            self.emit_within(
                out,
                json!({ "type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part }),
            );
        }
    }

    fn function_call(&mut self, out: &mut Chunks, mut item: Value, arguments: &str) {
        self.close(out);
        item["arguments"] = "".into();
        item["status"] = "in_progress".into();
        self.add(out, item.clone());
        for half in halves(arguments) {
            self.emit_within(out, json!({ "type": "response.function_call_arguments.delta", "delta": half }));
        }
        self.emit_within(out, json!({ "type": "response.function_call_arguments.done", "arguments": arguments }));
        item["arguments"] = arguments.into();
        item["status"] = "completed".into();
        self.complete(out, item);
    }

    fn close(&mut self, out: &mut Chunks) {
        let item = match self.open.take() {
            Some((Kind::Text, text)) => {
                let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
                json!({ "type": "message", "role": "assistant", "status": "completed", "content": content })
            }
            Some((Kind::Reasoning, text)) => {
                json!({ "type": "reasoning", "summary": [{ "type": "summary_text", "text": text }], "encrypted_content": SIGNATURE })
            }
            None => return,
        };
        self.complete(out, item);
    }
}

impl Encoder for ResponsesStream {
    fn text(&mut self, out: &mut Chunks, text: &str) {
        self.append(out, Kind::Text, text);
        self.emit_within(out, json!({ "type": "response.output_text.delta", "content_index": 0, "delta": text }));
    }

    fn reasoning(&mut self, out: &mut Chunks, text: &str) {
        self.append(out, Kind::Reasoning, text);
        self.emit_within(
            out,
            json!({ "type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": text }),
        );
    }

    fn call(&mut self, out: &mut Chunks, id: &str, name: &str, arguments: &str) {
        self.function_call(out, json!({ "type": "function_call", "call_id": id, "name": name }), arguments);
    }

    fn namespaced_call(&mut self, out: &mut Chunks, id: &str, namespace: &str, name: &str, arguments: &str) {
        let item = json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name });
        self.function_call(out, item, arguments);
    }

    fn freeform_call(&mut self, out: &mut Chunks, id: &str, name: &str, input: &str) {
        let item = |input| json!({ "type": "custom_tool_call", "call_id": id, "name": name, "input": input });
        self.close(out);
        self.add(out, item(""));
        for half in halves(input) {
            self.emit_within(out, json!({ "type": "response.custom_tool_call_input.delta", "delta": half }));
        }
        self.complete(out, item(input));
    }

    fn overloaded(&mut self, out: &mut Chunks) {
        let mut response = self.response("failed");
        response["error"] = json!({ "code": "server_error", "message": "Overloaded" });
        self.emit(out, json!({ "type": "response.failed", "response": response }));
    }

    fn finish(&mut self, out: &mut Chunks, reason: Reason) {
        self.close(out);
        let status = if reason == Reason::Length { "incomplete" } else { "completed" };
        let mut response = self.response(status);
        if reason == Reason::Length {
            response["incomplete_details"] = json!({ "reason": "max_output_tokens" });
        }
        response["usage"] = usage(self.ending);
        self.emit(out, json!({ "type": format!("response.{status}"), "response": response }));
    }
}
