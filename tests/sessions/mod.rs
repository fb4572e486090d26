//! Turns, the journal, and what happens when processes share a session, die or run out of room.

mod blobs;
mod checkpoints;
mod crashes;
mod damage;
mod endings;
mod erasure;
mod health;
mod history;
mod hosts;
mod kills;
mod limits;
mod processes;
mod search;
mod self_host;
mod storage;
mod totals;
mod turns;

use serde_json::{Value, json};

use crate::support::{Reply, Server, bash, journal, prompt, until};

fn read(path: &str) -> Reply {
    Reply::call("read", json!({ "file_path": path }))
}

fn of_type<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["type"] == kind)
}

fn streamed_text(events: &[Value]) -> String {
    of_type(events, "text_delta").map(|delta| delta["text"].as_str().unwrap()).collect()
}

/// The text of each message that has any, as `role: text`.
fn history(server: &Server, session: &str) -> Vec<String> {
    let messages = server.get(&format!("/session/{session}/message"));
    let line = |message: &Value| {
        let parts = message["parts"].as_array().unwrap();
        let text: String = of_type(parts, "text").map(|part| part["text"].as_str().unwrap()).collect();
        (!text.is_empty()).then(|| format!("{}: {text}", message["info"]["role"].as_str().unwrap()))
    };
    messages.as_array().unwrap().iter().filter_map(line).collect()
}

/// A shell command that writes its child's id to `pid` and waits for it for good.
const HANG: &str = "sleep 600 & echo $! > pid.new; mv pid.new pid; wait";
