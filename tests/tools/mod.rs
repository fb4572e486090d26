//! The agent's tools, called through a real server by a model that does as it is told.

mod arguments;
mod characters;
mod declarations;
mod editing;
mod leads;
mod long_output;
pub mod mcp_client;
mod mcp_offers;
mod mcp_on_demand;
mod mcp_server;
mod mcp_setup;
mod mcp_sign_in;
mod mcp_slips;
mod overwriting;
mod patches;
mod reading;
mod rendering;
mod replacements;
mod replies;
mod settings;
mod shell;
mod spellings;
mod web;

use serde_json::{Value, json};

use crate::support::*;

/// A prompt of the form `[TOOL, ARGUMENTS]` makes the model call that tool, and then repeat the result.
fn obedient() -> Sandbox {
    let order_in = |request: &Request| {
        let prompt = request.texts(Role::User).into_iter().rfind(|text| !text.starts_with("Your setup has changed"));
        serde_json::from_str::<(String, Value)>(&prompt?).ok()
    };
    Sandbox::script(move |request| match order_in(request) {
        Some((tool, arguments)) if request.results().is_empty() => Reply::call(&tool, arguments),
        _ => Reply::text(request.texts(Role::Tool).pop().unwrap_or("no call".into())),
    })
}

fn order(tool: &str, arguments: Value) -> String {
    json!([tool, arguments]).to_string()
}

/// A call of each file tool on `path`.
fn calls_on(path: &str) -> [(&'static str, Value); 6] {
    [
        ("read", json!({ "path": path })),
        ("write", json!({ "path": path, "content": "new" })),
        ("edit", json!({ "path": path, "old_string": "old", "new_string": "new" })),
        ("apply_patch", json!({ "patch": format!("*** Update File: {path}\n@@\n-old\n+new\n") })),
        ("grep", json!({ "path": path, "pattern": "old" })),
        ("glob", json!({ "path": path, "pattern": "*" })),
    ]
}

/// One session of a server.
struct Agent {
    server: Server,
    session: String,
    sandbox: Sandbox,
}

impl Agent {
    /// Every call is allowed.
    fn new() -> Self {
        Self::with(json!({}))
    }

    fn with(config: Value) -> Self {
        let sandbox = obedient();
        sandbox.allow_all().configure(config);
        Self::in_sandbox(sandbox)
    }

    fn in_sandbox(sandbox: Sandbox) -> Self {
        let server = sandbox.serve();
        Self { session: server.create_session(), server, sandbox }
    }

    /// What the model reads after the call.
    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> String {
        self.call_in(&self.session, tool, arguments)
    }

    #[track_caller]
    fn call_in(&self, session: &str, tool: &str, arguments: Value) -> String {
        let message = self.server.prompt(session, &order(tool, arguments));
        let text = message["parts"].as_array().into_iter().flatten().find(|part| part["type"] == "text");
        text.and_then(|part| part["text"].as_str()).unwrap_or_else(|| panic!("no text in {message}")).to_owned()
    }

    #[track_caller]
    fn bash(&self, command: &str) -> String {
        self.call("bash", json!({ "command": command }))
    }

    #[track_caller]
    fn edit(&self, path: &str, old: &str, new: &str) -> String {
        self.call("edit", json!({ "file_path": path, "old_string": old, "new_string": new }))
    }

    /// Starts a call without waiting for it.
    fn start(&self, tool: &str, arguments: Value) {
        self.server.prompt_async(&self.session, &order(tool, arguments));
    }

    /// The names of the tools that the next turn is offered.
    fn offered(&self) -> Vec<String> {
        self.server.prompt(&self.session, "hello");
        self.sandbox.model.requests().last().unwrap().tools().into_iter().map(str::to_owned).collect()
    }

    /// The result of the call that was started, once its turn has ended.
    fn result(&self) -> String {
        self.server.wait_until_idle(&self.session);
        self.server.prompt(&self.session, "hello");
        self.sandbox.model.requests().last().unwrap().texts(Role::Tool).pop().unwrap()
    }
}

impl std::ops::Deref for Agent {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

#[track_caller]
fn wait_for_exit(pid: u32) {
    wait_until("the process to end", || !is_running(pid));
}
