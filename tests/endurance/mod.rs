//! Long runs amid faults, overload, and a machine that runs out of something.

#[cfg(target_os = "linux")]
mod exhaustion;
mod overload;
mod soak;

use serde_json::json;

use crate::support::{Method, Reply, Response, Server};

fn bash(command: &str) -> Reply {
    Reply::call("bash", json!({ "command": command }))
}

fn offer(server: &Server, session: &str, text: &str) -> Response {
    let prompt = json!({ "parts": [{ "type": "text", "text": text }] });
    server.send(Method::POST, &format!("/session/{session}/prompt_async"), prompt)
}

/// The text of each message that has any.
fn texts(server: &Server, session: &str) -> Vec<String> {
    let messages = server.get(&format!("/session/{session}/message"));
    let parts = messages.as_array().unwrap().iter().flat_map(|message| message["parts"].as_array().unwrap());
    parts.filter_map(|part| Some(part["text"].as_str()?.to_owned())).collect()
}
