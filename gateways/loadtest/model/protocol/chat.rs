//! OpenAI Chat Completions.

use std::fmt::Display;

use serde_json::{Value, json};

use super::{Chunks, Encoder, Reason, ReplyEnd, RequestMessage, halves, items, message, role_of, text_of};
use crate::model::MODEL;

const BETWEEN_MESSAGES: &str = "\n\n* * *\n\n";

pub fn messages(body: &Value) -> Vec<RequestMessage> {
    let apart = |item: &Value| {
        let role = role_of(item);
        let text = text_of(&item["content"]);
        // The user's messages arrive joined in this protocol alone.
        let texts = if role == "user" { text.split(BETWEEN_MESSAGES).map(str::to_owned).collect() } else { vec![text] };
        texts.into_iter().filter_map(|text| message(role, text)).collect::<Vec<_>>()
    };
    items(&body["messages"]).iter().flat_map(apart).collect()
}

pub fn usage(ending: ReplyEnd) -> Value {
    let ReplyEnd { input_tokens: input, output_tokens: output, .. } = ending;
    json!({
        "prompt_tokens": input,
        "prompt_tokens_details": {
            "cached_tokens": ending.cache_read_tokens,
            "cache_write_tokens": ending.cache_write_tokens,
        },
        "completion_tokens": output,
        "total_tokens": input + output,
    })
}

pub struct ChatStream {
    /// The fields that every chunk repeats.
    common: String,
    ending: ReplyEnd,
    started: bool,
    calls: usize,
}

impl ChatStream {
    pub fn new(request: usize, ending: ReplyEnd) -> Self {
        let common =
            format!(r#""id":"chatcmpl-{request}","object":"chat.completion.chunk","created":1,"model":"{MODEL}""#);
        Self { common, ending, started: false, calls: 0 }
    }

    fn delta(&mut self, out: &mut Chunks, delta: impl Display, finish: &str) {
        if !std::mem::replace(&mut self.started, true) {
            self.delta(out, r#"{"role":"assistant","content":""}"#, "null");
        }
        out.data(format_args!(
            r#"{{{},"choices":[{{"index":0,"delta":{delta},"finish_reason":{finish}}}]}}"#,
            self.common
        ));
    }
}

impl Encoder for ChatStream {
    fn text(&mut self, out: &mut Chunks, text: &str) {
        self.delta(out, format_args!(r#"{{"content":{}}}"#, Value::from(text)), "null");
    }

    fn reasoning(&mut self, out: &mut Chunks, text: &str) {
        self.delta(out, json!({ "reasoning_content": text }), "null");
    }

    fn call(&mut self, out: &mut Chunks, id: &str, name: &str, arguments: &str) {
        let index = self.calls;
        self.calls += 1;
        let start =
            json!({ "index": index, "id": id, "type": "function", "function": { "name": name, "arguments": "" } });
        self.delta(out, json!({ "tool_calls": [start] }), "null");
        for half in halves(arguments) {
            self.delta(out, json!({ "tool_calls": [{ "index": index, "function": { "arguments": half } }] }), "null");
        }
    }

    fn overloaded(&mut self, out: &mut Chunks) {
        out.data(json!({ "error": { "message": "Overloaded", "type": "server_error", "code": 503 } }));
    }

    fn finish(&mut self, out: &mut Chunks, reason: Reason) {
        let reason = match reason {
            Reason::Stop => r#""stop""#,
            Reason::Calls => r#""tool_calls""#,
            Reason::Length => r#""length""#,
        };
        self.delta(out, "{}", reason);
        let usage = usage(self.ending);
        out.data(format_args!(r#"{{{},"choices":[],"usage":{usage}}}"#, self.common));
        out.data("[DONE]");
    }
}
