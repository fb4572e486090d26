//! Long runs amid faults, overload, and a machine that runs out of something.

#[cfg(target_os = "linux")]
mod exhaustion;
mod overload;
mod soak;

use crate::support::{Method, Response, Server, bash, prompt};

fn offer(server: &Server, session: &str, text: &str) -> Response {
    server.send(Method::POST, &format!("/session/{session}/prompt_async"), prompt(text))
}

/// The text of each message that has any.
fn texts(server: &Server, session: &str) -> Vec<String> {
    let messages = server.get(&format!("/session/{session}/message"));
    let parts = messages.as_array().unwrap().iter().flat_map(|message| message["parts"].as_array().unwrap());
    parts.filter_map(|part| Some(part["text"].as_str()?.to_owned())).collect()
}
