//! The editor's buffers under the file tools.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::Editor;
use crate::support::{Reply, Sandbox, assert_contains, bash};

/// An editor that holds these buffers, saves nothing, and refuses to write a file called `locked`.
struct Buffers {
    held: HashMap<PathBuf, String>,
    editor: Editor,
}

impl Buffers {
    fn new(sandbox: &Sandbox, writes: bool, held: &[(&str, &str)]) -> Self {
        let capabilities = json!({ "fs": { "readTextFile": true, "writeTextFile": writes } });
        let held = held.iter().map(|(name, text)| (sandbox.path(name), (*text).to_owned())).collect();
        Self { held, editor: Editor::of(sandbox.spawn(&["acp"]), sandbox, capabilities) }
    }

    /// Runs a turn in a new session, and approves every call.
    fn run(&mut self) {
        let Self { held, editor } = self;
        let session = editor.new_session();
        editor.begin(&session, "Go");
        loop {
            let message = editor.next(|message| !message["id"].is_null());
            let path = PathBuf::from(message["params"]["path"].as_str().unwrap_or_default());
            match (message["method"].as_str(), held.get(&path)) {
                (None, _) => return assert_eq!(message["result"]["stopReason"], "end_turn"),
                (Some("session/request_permission"), _) => editor.choose(&message, "once"),
                (Some("fs/read_text_file"), Some(text)) => editor.respond(&message, json!({ "content": text })),
                (Some("fs/write_text_file"), _) if !path.ends_with("locked") => {
                    held.insert(path, message["params"]["content"].as_str().unwrap().to_owned());
                    editor.respond(&message, Value::Null);
                }
                _ => editor.process.send(
                    json!({ "jsonrpc": "2.0", "id": message["id"], "error": { "code": -32002, "message": "Not here" } }),
                ),
            }
        }
    }
}

fn edit(file: &str, old: &str, new: &str) -> Reply {
    Reply::call("edit", json!({ "file_path": file, "old_string": old, "new_string": new }))
}

fn read(file: &str) -> Reply {
    Reply::call("read", json!({ "file_path": file }))
}

#[test]
fn unsaved_text_is_read_and_edited_in_the_editors_own_form() {
    let write = Reply::call("write", json!({ "file_path": "a.txt", "content": "all\nnew\n" }));
    let sandbox = Sandbox::replies([read("a.txt"), edit("a.txt", "typed", "edited"), write, Reply::text("Done.")]);
    sandbox.write("a.txt", "\u{feff}saved\r\n");
    let mut buffers = Buffers::new(&sandbox, true, &[("a.txt", "saved\ntyped\n")]);
    buffers.run();
    assert_contains(&sandbox.model.request(1).results()[0], "saved\ntyped");
    let writes = buffers.editor.heard.iter().filter_map(|message| message["params"]["content"].as_str());
    assert_eq!(writes.collect::<Vec<_>>(), ["saved\nedited\n", "all\nnew\n"]);
    assert_eq!(sandbox.read("a.txt"), "\u{feff}saved\r\n");
}

#[test]
fn undo_goes_back_to_the_buffer_with_its_unsaved_text() {
    for writes in [true, false] {
        let sandbox = Sandbox::replies([edit("a.txt", "saved", "edited"), Reply::text("Done.")]);
        sandbox.write("a.txt", "saved\r\n");
        Buffers::new(&sandbox, writes, &[("a.txt", "saved\ntyped\n")]).run();
        // The editor saves.
        sandbox.write("a.txt", "edited\r\ntyped\r\n");
        assert_eq!(sandbox.run(&["undo"]).stderr, "");
        assert_eq!(sandbox.read("a.txt"), "saved\r\ntyped\r\n");
    }
}

#[test]
fn without_writes_through_the_editor_the_file_keeps_its_form() {
    let sandbox = Sandbox::replies([edit("a.txt", "typed", "edited"), Reply::text("Done.")]);
    sandbox.write("a.txt", "\u{feff}saved\r\n");
    Buffers::new(&sandbox, false, &[("a.txt", "saved\ntyped\n")]).run();
    assert_eq!(sandbox.read("a.txt"), "\u{feff}saved\r\nedited\r\n");
}

#[test]
fn a_commands_change_that_the_editor_has_not_reloaded_is_kept() {
    let format = bash("echo formatted >> a.txt");
    let sandbox = Sandbox::replies([read("a.txt"), format, edit("a.txt", "one", "two"), Reply::text("Done.")]);
    sandbox.write("a.txt", "one\n");
    let mut buffers = Buffers::new(&sandbox, true, &[("a.txt", "one\n")]);
    buffers.run();
    assert_eq!(buffers.held[&sandbox.path("a.txt")], "two\nformatted\n");
}

#[test]
fn denies_hold_for_buffers() {
    let sandbox = Sandbox::replies([read("secret.txt"), edit("kept.txt", "one", "two"), Reply::text("Done.")]);
    sandbox.configure(json!({ "permission": { "read": { "secret.txt": "deny" }, "edit": { "kept.txt": "deny" } } }));
    let mut buffers = Buffers::new(&sandbox, true, &[("secret.txt", "swordfish"), ("kept.txt", "one")]);
    buffers.run();
    assert!(!sandbox.model.request(2).contains("swordfish"));
    assert_eq!(buffers.held[&sandbox.path("kept.txt")], "one");
    let ends = buffers.editor.updates("tool_call_update");
    assert_eq!(ends.iter().map(|update| &update["status"]).collect::<Vec<_>>(), ["failed", "failed"]);
}

#[test]
fn a_patch_that_the_editor_refuses_in_part_changes_nothing() {
    let hunk = |name: &str| format!("--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-one\n+two\n");
    let patch = Reply::call("apply_patch", json!({ "patch": hunk("a.txt") + &hunk("locked") }));
    let sandbox = Sandbox::replies([patch, Reply::text("Done.")]);
    sandbox.write("locked", "one\n");
    let mut buffers = Buffers::new(&sandbox, true, &[("a.txt", "one\n")]);
    buffers.run();
    assert_contains(&sandbox.model.request(1).results()[0], "the editor did not write it");
    assert_eq!((&*buffers.held[&sandbox.path("a.txt")], &*sandbox.read("locked")), ("one\n", "one\n"));
}

#[test]
fn a_subagent_sees_the_buffers_under_the_editors_own_path() {
    let task = Reply::call("task", json!({ "description": "Look", "prompt": "Look", "subagent_type": "general" }));
    let sandbox = Sandbox::replies([task, edit("a.txt", "typed", "edited"), Reply::text("Did."), Reply::text("Done.")]);
    let link = sandbox.root.join("link");
    std::os::unix::fs::symlink(&sandbox.project, &link).unwrap();
    let mut buffers = Buffers::new(&sandbox, true, &[(link.join("a.txt").to_str().unwrap(), "typed")]);
    buffers.editor.cwd = json!(link);
    buffers.run();
    assert_eq!(buffers.held[&link.join("a.txt")], "edited");
    let calls = buffers.editor.updates("tool_call");
    assert_eq!(
        calls.iter().map(|call| &call["title"]).collect::<Vec<_>>(),
        ["Subagent: Look", "Edit a.txt\n\nThe subagent `general` asks."]
    );
}

#[test]
fn text_typed_while_an_edit_waits_for_approval_is_kept() {
    let sandbox = Sandbox::replies([edit("a.txt", "one", "two"), Reply::text("Done.")]);
    let mut editor = Buffers::new(&sandbox, true, &[]).editor;
    let session = editor.new_session();
    let turn = editor.begin(&session, "Go");
    let first_look = editor.next(|message| message["method"] == "fs/read_text_file");
    editor.respond(&first_look, json!({ "content": "one\n" }));
    let ask = editor.next_ask();
    editor.choose(&ask, "once");
    let second_look = editor.next(|message| message["method"] == "fs/read_text_file");
    editor.respond(&second_look, json!({ "content": "one\nmore\n" }));
    assert_eq!(editor.stop_reason(turn), "end_turn");
    assert_contains(&sandbox.model.request(1).results()[0], "Read the file again");
}

#[test]
fn cancel_while_the_editor_does_not_answer() {
    let sandbox = Sandbox::replies([read("a.txt")]);
    let mut editor = Buffers::new(&sandbox, true, &[]).editor;
    let session = editor.new_session();
    let turn = editor.begin(&session, "Go");
    let look = editor.next(|message| message["method"] == "fs/read_text_file");
    editor.cancel(&session);
    assert_eq!(editor.stop_reason(turn), "cancelled");
    editor.wait_until_withdrawn(&look);
}
