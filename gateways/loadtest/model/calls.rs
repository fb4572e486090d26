//! Calls that suit any agent: each uses whichever tool the request offers, with the argument names of its schema.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::request::items;
use super::{Reply, Request, Role};

const PATH_KEYS: [&str; 3] = ["file_path", "filePath", "path"];
const SUBAGENT_WAIT_MS: u64 = 600_000;

struct Tool<'a> {
    name: &'a str,
    /// Null for a tool that takes free text.
    schema: &'a Value,
}

impl<'a> Tool<'a> {
    fn find(request: &'a Request, names: &[&str]) -> Option<Self> {
        request.declarations().find_map(|tool| {
            let name = tool["name"].as_str().filter(|name| names.contains(name))?;
            let schema = ["parameters", "input_schema", "parametersJsonSchema"].iter().find_map(|key| tool.get(key));
            Some(Self { name, schema: schema.unwrap_or(&Value::Null) })
        })
    }

    fn requires(&self, key: &str) -> bool {
        items(&self.schema["required"]).iter().any(|required| required == key)
    }

    fn path_key(&self) -> &'static str {
        key_among(self.schema, &PATH_KEYS).unwrap_or(PATH_KEYS[0])
    }
}

fn key_among(schema: &Value, keys: &[&'static str]) -> Option<&'static str> {
    keys.iter().copied().find(|key| schema["properties"].get(key).is_some())
}

pub fn read(request: &Request, path: &Path) -> Reply {
    match Tool::find(request, &["read", "view"]) {
        Some(tool) => Reply::call(tool.name, json!({ tool.path_key(): path.to_string_lossy() })),
        None => shell(request, &format!("cat '{}'", path.display())),
    }
}

pub fn shell(request: &Request, command: &str) -> Reply {
    if request.tools().contains(&"exec_command") {
        return Reply::call("exec_command", json!({ "cmd": command }));
    }
    let tool = Tool::find(request, &["bash", "shell"]).unwrap_or(Tool { name: "bash", schema: &Value::Null });
    let mut arguments = json!({ "command": command });
    if tool.requires("description") {
        arguments["description"] = "Run a command".into();
    }
    Reply::call(tool.name, arguments)
}

/// Like [`shell`]. A tool that returns while its command runs is told to do so after `patience`.
pub fn slow_shell(request: &Request, command: &str, patience: Duration) -> Reply {
    if request.tools().contains(&"exec_command") {
        return Reply::call("exec_command", json!({ "cmd": command, "yield_time_ms": patience.as_millis() }));
    }
    shell(request, command)
}

/// Replaces whole lines. Neither text ends in a newline.
pub fn edit(request: &Request, path: &str, old: &str, new: &str) -> Reply {
    let replacement = |schema: &Value| {
        let old_key = key_among(schema, &["old_string", "oldString", "oldText"])?;
        let new_key = key_among(schema, &["new_string", "newString", "newText"])?;
        Some(json!({ old_key: old, new_key: new }))
    };
    if let Some(tool) = Tool::find(request, &["edit"]) {
        let listed = || Some(json!({ "edits": [replacement(&tool.schema["properties"]["edits"]["items"])?] }));
        if let Some(mut arguments) = replacement(tool.schema).or_else(listed) {
            arguments[tool.path_key()] = path.into();
            return Reply::call(tool.name, arguments);
        }
    }
    let removed = old.replace('\n', "\n-");
    let added = new.replace('\n', "\n+");
    let patch = format!("*** Begin Patch\n*** Update File: {path}\n@@\n-{removed}\n+{added}\n*** End Patch");
    match Tool::find(request, &["apply_patch"]) {
        Some(tool) => match key_among(tool.schema, &["patch", "patchText", "input"]) {
            Some(key) => Reply::call(tool.name, json!({ key: patch })),
            None => Reply::freeform_call(tool.name, patch),
        },
        // codex takes this command as a call of its patch tool.
        None => shell(request, &format!("apply_patch <<'EOF'\n{patch}\nEOF")),
    }
}

/// Gives `prompt` to a subagent. `None` if the agent has none.
pub fn delegate(request: &Request, prompt: &str) -> Option<Reply> {
    let Some(tool) = Tool::find(request, &["task", "subagent"]) else {
        return in_namespace(request, "spawn_agent", json!({ "message": prompt }));
    };
    let mut arguments = json!({ "description": "Do a subtask", "prompt": prompt });
    for key in ["subagent_type", "agent"].into_iter().filter(|key| tool.requires(key)) {
        arguments[key] = "general".into();
    }
    Some(Reply::call(tool.name, arguments))
}

/// If the last call returned while its command or subagent was still at work, as codex's do: a call that waits for
/// it. The wait for a command ends after `patience`.
pub fn keep_waiting(request: &Request, patience: Duration) -> Option<Reply> {
    let result = request.texts(Role::Tool).pop()?;
    if let Some(session) = result.lines().find_map(|line| line.strip_prefix("Process running with session ID ")) {
        let arguments = json!({ "session_id": session.parse::<u64>().ok()?, "yield_time_ms": patience.as_millis() });
        return Some(Reply::call("write_stdin", arguments));
    }
    let spawned: Value = serde_json::from_str(&result).ok()?;
    in_namespace(
        request,
        "wait_agent",
        json!({ "targets": [spawned.get("agent_id")?], "timeout_ms": SUBAGENT_WAIT_MS }),
    )
}

fn in_namespace(request: &Request, name: &str, arguments: Value) -> Option<Reply> {
    let has_it = |namespace: &&Value| items(&namespace["tools"]).iter().any(|tool| tool["name"] == name);
    let namespace = request.declarations().find(has_it)?["name"].as_str()?;
    Some(Reply::namespaced_call(namespace, name, arguments))
}
