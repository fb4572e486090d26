//! `-p`: the journal's frames, and a run that nobody drives.

use serde_json::{Value, json};

use super::{all, ask_questions, bash, kind, propose_plan, session_in, write};
use crate::support::{Reply, Sandbox, assert_contains};

/// Asserts that the frame's event has these fields, among others.
#[track_caller]
fn assert_has(frame: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(frame["event"].get(name), Some(value), "`{name}` of {frame}");
    }
}

#[test]
fn frames_have_tidebreaks_fields_and_are_only_this_turns() {
    let calls =
        Reply::text("Hi.").then(bash("echo 'a b'")).then(bash("echo out; echo err >&2; exit 3")).then(write("a/b"));
    let sandbox = Sandbox::replies([Reply::text("Earlier."), calls, Reply::text("Done.")]);
    let earlier = sandbox.run(&["-p", "first", "--permission-mode", "allow"]);
    let output = sandbox.run(&["-p", "go", "--output-format", "json", "--chat", session_in(&earlier.stderr)]);
    assert!(!output.success().contains("Earlier") && !output.stdout.contains("replayed"));
    let frames = output.json_lines();
    assert!(frames.is_sorted_by(|before, after| before["seq"].as_u64().unwrap() < after["seq"].as_u64().unwrap()));
    assert!(kind(&frames[0]) == "turn_started" && frames[0]["event"]["turn_id"].is_string());
    assert_has(all(&frames, "text_delta")[0], json!({"text": "Hi."}));

    let (started, completed) = (all(&frames, "tool_call_started"), all(&frames, "tool_call_completed"));
    assert_eq!(started.iter().map(|frame| &frame["event"]["name"]).collect::<Vec<_>>(), ["exec", "exec", "write_file"]);
    let (call_id, cwd) = (&started[0]["event"]["call_id"], &sandbox.project);
    assert_has(all(&frames, "tool_call_args_delta")[0], json!({ "call_id": call_id }));
    let action = json!({"tool": "exec", "command": "echo", "args": ["a b"], "cwd": cwd, "files": []});
    assert_has(completed[0], json!({"call_id": call_id, "status": "completed", "action": action}));
    let action = json!({"tool": "exec", "command": "bash", "args": ["-c", "echo out; echo err >&2; exit 3"], "cwd": cwd, "files": []});
    let result = json!({"tool": "exec", "exit_code": 3, "timed_out": false, "output_truncated": false, "stdout": "out\nerr\n", "stderr": ""});
    assert_has(completed[1], json!({"action": action, "result": result}));
    assert_eq!(completed[2]["event"]["action"]["path"], "a/b");

    let last = frames.last().unwrap();
    let counts = ["input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    assert_eq!(kind(last), "turn_completed");
    assert_eq!(counts.map(|name| last["event"]["usage"][name].as_u64().unwrap()), [200, 20, 0, 0]);
}

#[test]
fn a_failure_or_a_refusal_names_its_category() {
    for (status, category) in [(401, "auth"), (429, "rate_limited"), (503, "transient"), (400, "unknown")] {
        let output = Sandbox::script(move |_| Reply::error(status, "no")).run(&["-p", "go", "--output-format", "json"]);
        let failed = json!({"type": "turn_failed", "category": category, "model": "mock::scripted"});
        assert_has(output.json_lines().last().unwrap(), failed);
        assert_eq!(output.code, Some(1));
    }
    let chunk = json!({"choices": [{"delta": {"content": "I"}, "finish_reason": "content_filter"}]});
    let sandbox = Sandbox::replies([Reply::raw([format!("data: {chunk}\n\ndata: [DONE]\n\n")])]);
    let output = sandbox.run(&["-p", "go", "--output-format", "json"]);
    let refused = json!({"type": "turn_refused", "refusal": {"category": null, "partial_output": true}});
    assert_has(output.json_lines().last().unwrap(), refused);
    assert_eq!(output.code, Some(1));
}

#[test]
fn each_mode_lets_its_classes_run() {
    for (mode, ran) in
        [("plan", [false, false]), ("ask", [false, false]), ("auto", [true, false]), ("allow", [true, true])]
    {
        let sandbox = Sandbox::replies([write("edited"), bash("touch ran"), Reply::text("ok")]);
        sandbox.configure(json!({"exec": {"auto_sandbox": false}}));
        let output = sandbox.run(&["-p", "go", "--output-format", "json", "--permission-mode", mode]);
        output.success();
        assert_eq!(["edited", "ran"].map(|name| sandbox.path(name).exists()), ran, "{mode}");
        let lines = output.json_lines();
        let classes: Vec<_> = all(&lines, "approval_required").iter().map(|frame| &frame["event"]["class"]).collect();
        let expected: &[&str] = match mode {
            "ask" => &["workspace", "sensitive"],
            "auto" => &["sensitive"],
            _ => &[],
        };
        assert_eq!(classes, expected, "{mode}");
    }
}

#[test]
fn undriven_approvals_are_rejected() {
    for format in ["text", "json"] {
        let sandbox = Sandbox::replies([bash("touch a"), Reply::text("I could not.")]);
        let output = sandbox.run(&["-p", "go", "--output-format", format]);
        assert_contains(output.success(), "I could not.");
        assert_contains(&sandbox.model.request(1).results()[0], "non-interactive print mode");
        assert_contains(&output.stderr, "bash: touch a");
        assert_contains(&output.stderr, "--permission-mode");
        assert!(!sandbox.path("a").exists());
        if format == "json" {
            let frames = output.json_lines();
            let required = all(&frames, "approval_required")[0];
            let call_id = &all(&frames, "tool_call_started")[0]["event"]["call_id"];
            assert_has(required, json!({"call_id": call_id, "action": "exec", "auto_judging": false}));
            assert_has(all(&frames, "approval_decided")[0], json!({"call_id": call_id, "approved": false}));
            assert_has(all(&frames, "tool_call_completed")[0], json!({"status": "failed"}));
        }
    }
}

#[test]
fn undriven_plans_and_questions_halt_with_3() {
    let asks = [
        (propose_plan(), "plan_proposed", "plan_undriven"),
        (ask_questions(), "user_questions_asked", "questions_undriven"),
    ];
    for (reply, parked, reason) in asks {
        let sandbox = Sandbox::script(move |_| reply.clone());
        let json = sandbox.run(&["-p", "go", "--permission-mode", "plan", "--output-format", "json"]);
        let mut lines = json.json_lines();
        let halted = lines.pop().unwrap();
        let (call_id, message) =
            (&all(&lines, "tool_call_started")[0]["event"]["call_id"], halted["message"].as_str().unwrap());
        let expected =
            json!({"tidebreak":"v1","type":"halted","reason":reason,"exit_code":3,"call_id":call_id,"message":message});
        assert_eq!((json.code, halted.to_string()), (Some(3), expected.to_string()));
        assert_has(all(&lines, parked)[0], json!({"call_id": call_id, "turn_id": lines[0]["event"]["turn_id"]}));
        assert_eq!(kind(lines.last().unwrap()), "turn_cancelled");

        let text = sandbox.spawn(&["-p", "go", "--permission-mode", "plan"]).wait();
        let halted: Value = serde_json::from_str(text.stderr.lines().last().unwrap()).unwrap();
        assert_eq!((text.code, &*text.stdout, &halted["reason"]), (Some(3), "", &json!(reason)));
    }
}
