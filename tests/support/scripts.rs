//! What the model says, and what it is asked, in tests of many subjects.

use serde_json::{Value, json};

use super::{Reply, Request, Sandbox};

pub fn bash(command: &str) -> Reply {
    Reply::call("bash", json!({ "command": command }))
}

/// The body of a request that sends a prompt.
pub fn prompt(text: &str) -> Value {
    json!({ "parts": [{ "type": "text", "text": text }] })
}

/// Its model answers "re: PROMPT".
pub fn echo() -> Sandbox {
    Sandbox::script(|request| Reply::text(format!("re: {}", request.prompt())))
}

/// Its model takes a prompt that is a JSON list of `[tool, arguments]`, and makes those calls, one a step.
pub fn obedient() -> Sandbox {
    Sandbox::script(|request| {
        let prompt = request.prompt();
        let calls = serde_json::Deserializer::from_str(&prompt).into_iter::<Vec<(String, Value)>>().next();
        match calls.and_then(Result::ok).unwrap_or_default().get(request.results().len()) {
            Some((tool, arguments)) => Reply::call(tool, arguments.clone()),
            None => Reply::text("Done."),
        }
    })
}

/// What the calls of the latest turn told the model.
pub fn results(sandbox: &Sandbox) -> Vec<String> {
    sandbox.model.requests().last().unwrap().results()
}

/// Whether the request asks for a summary, within the conversation or on its own.
pub fn wants_summary(request: &Request) -> bool {
    request.prompt().contains("Write a summary of this session") || request.system().starts_with("Summarise")
}
