//! Where the money went: `tidecode usage`, failed tries, and a session's context.

mod context;
mod failed_tries;
mod report;

use serde_json::{Value, json};

use crate::support::{Reply, Sandbox, Server};

/// A thousand tokens cost $1 as input, $0.10 from the cache and $2 as output. With `small`, $0.50 as input.
pub fn priced(sandbox: Sandbox) -> Sandbox {
    let models = json!({
        "scripted": { "cost": { "input": 1000, "cache_read": 100, "output": 2000 } },
        "small": { "limit": { "context": 100_000, "output": 1000 }, "cost": { "input": 500, "output": 0 } },
        "free": { "cost": { "input": 0, "output": 0 } },
        "unpriced": {},
    });
    sandbox.configure(json!({ "provider": { "mock": { "models": models } } }));
    sandbox
}

/// "ok", to a request of `prompt` tokens of which `read` came from the cache.
pub fn cached(prompt: u64, read: u64) -> Reply {
    let details = json!({ "cached_tokens": read });
    let chunk = json!({
        "choices": [{ "index": 0, "delta": { "content": "ok" }, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": prompt, "completion_tokens": 0, "prompt_tokens_details": details },
    });
    Reply::raw([format!("data: {chunk}\n\ndata: [DONE]\n\n")])
}

fn prompt_model(server: &Server, session: &str, model: &str) {
    let mut body = crate::support::prompt("go");
    body["model"] = json!({ "providerID": "mock", "modelID": model });
    server.post(&format!("/session/{session}/message"), body);
}

fn fork(server: &Server, session: &str) -> String {
    server.post(&format!("/session/{session}/fork"), json!({}))["id"].as_str().unwrap().to_owned()
}

/// The values at these JSON pointers, for each item of a list.
fn pick(list: &Value, pointers: &[&str]) -> Value {
    let values = |item: &Value| pointers.iter().map(|it| item.pointer(it).cloned().unwrap_or_default()).collect();
    list.as_array().unwrap().iter().map(values).collect::<Vec<Value>>().into()
}
