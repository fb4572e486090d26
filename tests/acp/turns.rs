//! Turns: how they end, and how they are shown again.

use serde_json::json;

use super::{Editor, LONG_COMMAND, prompt};
use crate::support::{Process, Reply, Sandbox, assert_contains, bash, is_running, wait_until};

/// Cancels the turn that `reply` starts once `reached` returns, and then runs another.
fn check_cancel(sandbox: &Sandbox, replies: Vec<Reply>, reached: impl FnOnce(&mut Editor)) -> Editor {
    let mut replies = replies.into_iter();
    sandbox.model.set_script(move |request| match request.contains("And now?") {
        true => Reply::text("Still here."),
        false => replies.next().unwrap_or_else(|| Reply::error(400, "the turn went on")),
    });
    let mut editor = Editor::start(sandbox);
    let session = editor.new_session();
    let first = editor.begin(&session, "Go");
    reached(&mut editor);
    // The next prompt does not wait for the response, and the cancel must not catch it.
    editor.cancel(&session);
    let second = editor.begin(&session, "And now?");
    assert_eq!(editor.stop_reason(first), "cancelled");
    assert_eq!(editor.stop_reason(second), "end_turn");
    assert!(editor.text("agent_message_chunk").ends_with("Still here."));
    editor
}

#[test]
fn cancel_during_a_stream() {
    let sandbox = Sandbox::replies([]);
    check_cancel(&sandbox, vec![Reply::text("So").then(Reply::stall())], |editor| editor.wait_for_text("So"));
    sandbox.model.wait_for_disconnect(0);
}

#[test]
fn cancel_right_behind_the_prompt() {
    check_cancel(&Sandbox::replies([]), vec![Reply::stall()], |_| {});
}

#[test]
fn cancel_during_a_tool() {
    let sandbox = Sandbox::replies([]);
    sandbox.allow_all();
    let editor = check_cancel(&sandbox, vec![bash(LONG_COMMAND)], |_| _ = sandbox.process_id("pid"));
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "failed");
    wait_until("the command to end", || !is_running(sandbox.process_id("pid")));
}

#[test]
fn cancel_during_a_subagent() {
    let sandbox = Sandbox::replies([]);
    sandbox.allow_all();
    let task = Reply::call("task", json!({ "description": "Wait", "prompt": "Wait", "subagent_type": "general" }));
    check_cancel(&sandbox, vec![task, bash(LONG_COMMAND)], |_| _ = sandbox.process_id("pid"));
    wait_until("the subagent's command to end", || !is_running(sandbox.process_id("pid")));
}

#[test]
fn cancel_during_an_ask() {
    let sandbox = Sandbox::replies([]);
    let mut ask = json!(null);
    let touch = bash("touch made");
    let mut editor = check_cancel(&sandbox, vec![touch], |editor| ask = editor.next_ask());
    editor.wait_until_withdrawn(&ask);
    editor.choose(&ask, "once");
    editor.process.finish().success();
    assert!(!sandbox.path("made").exists());
}

#[test]
fn a_cancelled_permission_request_ends_the_turn() {
    let sandbox = Sandbox::replies([bash("touch made")]);
    let mut editor = Editor::start(&sandbox);
    let session = editor.new_session();
    let turn = editor.begin(&session, "Go");
    let ask = editor.next_ask();
    editor.respond(&ask, json!({ "outcome": { "outcome": "cancelled" } }));
    assert_eq!(editor.stop_reason(turn), "cancelled");
    assert_eq!(sandbox.model.requests().len(), 1);
}

#[test]
fn an_answer_that_was_not_offered_is_a_no() {
    let touch = || bash("touch made");
    let sandbox = Sandbox::replies([touch(), touch(), Reply::text("Fine.")]);
    let mut editor = Editor::start(&sandbox);
    let session = editor.new_session();
    let turn = editor.begin(&session, "Go");
    let ask = editor.next_ask();
    editor.choose(&ask, "sure");
    let ask = editor.next_ask();
    editor.process.send(json!({ "jsonrpc": "2.0", "id": ask["id"], "error": { "code": -32601, "message": "No" } }));
    assert_eq!(editor.stop_reason(turn), "end_turn");
    assert!(!sandbox.path("made").exists());
}

#[test]
fn load_from_a_process_started_elsewhere() {
    let sandbox = Sandbox::replies([
        Reply::reasoning("Hm.").then(Reply::call("read", json!({ "file_path": "a.txt" }))),
        Reply::text("Lost").then(Reply::cut()),
        Reply::deltas(["It ", "says ", "one."]),
        Reply::call("read", json!({ "file_path": "a.txt" })),
        Reply::text("Two."),
    ]);
    sandbox.write("a.txt", "one");
    let mut first = Editor::start(&sandbox);
    let session = first.new_session();
    first.turn(&session, "Read a.txt");
    first.process.finish().success();

    let elsewhere = sandbox.write(sandbox.root.join("elsewhere/a.txt"), "the wrong file").with_file_name("");
    sandbox.write("a.txt", "two");
    let mut editor = Editor::of(Process::spawn(sandbox.command(&["acp"]).current_dir(elsewhere)), &sandbox, json!({}));
    editor.load(&session);
    let kinds: Vec<_> = editor.heard.iter().filter_map(|it| it["params"]["update"]["sessionUpdate"].as_str()).collect();
    assert_eq!(
        kinds,
        ["user_message_chunk", "agent_thought_chunk", "tool_call", "agent_message_chunk", "usage_update"]
    );
    assert_eq!(editor.text("user_message_chunk"), "Read a.txt");
    assert_eq!(editor.text("agent_message_chunk"), "It says one.");
    let call = editor.updates("tool_call")[0];
    assert_eq!((&call["status"], &call["locations"][0]["path"]), (&json!("completed"), &json!(sandbox.path("a.txt"))));

    editor.turn(&session, "Again");
    assert_contains(sandbox.model.request(4).results().last().unwrap(), "two");
}

#[test]
fn every_update_precedes_the_response() {
    let words: Vec<_> = (0..2_000).map(|number| format!("{number} ")).collect();
    let reply = Reply::deltas(words.clone());
    let sandbox = Sandbox::script(move |_| reply.clone());
    let mut editor = Editor::start(&sandbox);
    let session = editor.new_session();
    for turns in 1..=3 {
        editor.turn(&session, "Count");
        assert_eq!(editor.text("agent_message_chunk"), words.concat().repeat(turns));
    }
    assert!(editor.updates("user_message_chunk").is_empty());
    editor.process.close_stdin();
    assert_eq!(editor.process.next_line(), None);
}

#[test]
fn a_failure_is_an_error_and_a_limit_is_a_reason() {
    let sandbox = Sandbox::replies([
        Reply::text("Looking.").then(Reply::call("glob", json!({ "pattern": "*" }))),
        Reply::error(400, "no such parameter"),
        Reply::error(401, "bad key"),
        Reply::text("Cut").finish_length(),
        Reply::call("glob", json!({ "pattern": "a" })),
    ]);
    let mut editor = Editor::start(&sandbox);
    let session = editor.new_session();
    let error = editor.error("session/prompt", prompt(&session, "Go"));
    assert_eq!((&error["code"], &error["data"]["status"]), (&json!(-32603), &json!(400)));
    assert_contains(error["message"].as_str().unwrap(), "no such parameter");
    assert_eq!(editor.text("agent_message_chunk"), "Looking.");
    assert_eq!(editor.updates("tool_call_update").last().unwrap()["status"], "completed");

    let refused = editor.error("session/prompt", prompt(&session, "Go"));
    assert_eq!(refused["code"], -32000);
    assert_contains(refused["message"].as_str().unwrap(), "in a terminal on the machine that runs tidecode");
    assert_eq!(editor.call("session/prompt", prompt(&session, "Go"))["stopReason"], "max_tokens");
    sandbox.configure(json!({ "agent": { "build": { "steps": 1 } } }));
    assert_eq!(editor.call("session/prompt", prompt(&session, "Go"))["stopReason"], "max_turn_requests");
}

#[test]
fn a_chosen_effort_can_be_set_back_to_the_default() {
    let sandbox = Sandbox::script(|_| Reply::text("Done."));
    let mut editor = Editor::start(&sandbox);
    let session = editor.new_session();
    for (value, sent) in [("high", json!("high")), ("default", json!(null))] {
        let change = json!({ "sessionId": session, "configId": "effort", "value": value });
        let set = editor.call("session/set_config_option", change);
        let effort = &set["configOptions"][2];
        assert_eq!((&effort["currentValue"], &effort["options"][0]["value"]), (&json!(value), &json!("default")));
        editor.turn(&session, "Go");
        assert_eq!(sandbox.model.requests().last().unwrap().json()["reasoning_effort"], sent);
    }
    assert_eq!(editor.updates("config_option_update").len(), 2);
}
