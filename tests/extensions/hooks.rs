//! Hooks that are shell commands.

use serde_json::{Value, json};

use super::{bash, calling, said};
use crate::support::{Reply, Sandbox, assert_contains, wait_for};

#[test]
fn commands_add_context_guard_calls_and_rewrite_output() {
    let sandbox = calling([bash("echo $ADDED"), ("Shell", json!({ "command": "touch refused" })), bash("echo quiet")]);
    sandbox.allow_all().configure(json!({ "hooks": {
        "session.start": ["echo from $TIDECODE_HOOK", "exit 2"],
        "tool.execute.before": r#"if grep -q '"toolName":"bash".*refused'; then echo 'not that' >&2; exit 1; fi"#,
        "shell.env": r#"echo '{"env": {"ADDED": "added"}}'"#,
        "tool.execute.after": r#"if grep -q quiet; then echo '{"output": "LOUD"}'; else echo ignored; fi"#,
    } }));
    let (output, request) = sandbox.converse(&["go"]);
    assert_contains(&said(&request), "from session.start");
    assert_contains(&output.stderr, "session.start hook: it exited with code 2");
    assert_eq!(
        request.results(),
        [
            "added\n",
            "Denied by tool.execute.before hook: it exited with code 1: not that\nOther calls may still work.",
            "LOUD"
        ]
    );
    assert!(!sandbox.path("refused").exists());
    assert_eq!(said(&sandbox.converse(&["--continue", "again"]).1).matches("from session.start").count(), 1);
}

#[test]
fn a_finished_turn_is_told_before_the_command_exits_and_a_subagents_is_not() {
    let task = Reply::call("task", json!({ "description": "d", "prompt": "p" }));
    let sandbox =
        Sandbox::replies([task, Reply::text("child"), Reply::text("$(touch made)"), Reply::error(400, "no luck")]);
    sandbox.configure(json!({ "hooks": { "turn.end": "cat >> ends" } }));
    sandbox.write("tidecode.json", r#"{"hooks": {"turn.end": "echo >> also"}}"#);
    sandbox.run(&["run", "--trust", "go"]).success();
    sandbox.run(&["run", "go"]).failure();
    let ends: Vec<Value> = sandbox.read("ends").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        json!([ends.len(), ends[0]["status"], ends[0]["text"], ends[1]["status"]]),
        json!([2, "completed", "$(touch made)", "failed"])
    );
    assert_contains(ends[1]["error"].as_str().unwrap(), "no luck");
    assert_eq!(sandbox.read("also"), "\n");
    assert!(!sandbox.path("made").exists());
}

#[test]
fn a_waiting_ask_is_told_with_the_id_that_answers_it() {
    let sandbox = calling([bash("touch made")]);
    sandbox.configure(json!({ "hooks": { "ask.waiting": "cat > staged && mv staged ask" } }));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt_async(&session, "go");
    let input: Value =
        serde_json::from_slice(&wait_for("the hook", || std::fs::read(sandbox.path("ask")).ok())).unwrap();
    assert_eq!((&input["sessionId"], &input["ask"]["subject"]["approval"]["tool"]), (&json!(session), &json!("bash")));
    server.post(&format!("/permission/{}/reply", input["ask"]["id"].as_str().unwrap()), json!({ "reply": "once" }));
    server.wait_until_idle(&session);
    assert!(sandbox.path("made").exists());
}
