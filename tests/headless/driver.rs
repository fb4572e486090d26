//! `-p` with a driver on its stdin.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{PLAN, all, ask_questions, bash, kind, next, propose_plan, questions, write};
use crate::support::{Process, Reply, Sandbox, assert_contains};

fn drive(sandbox: &Sandbox, flags: &[&str]) -> Process {
    sandbox.spawn(&[&["-p", "go", "--output-format", "json"], flags].concat())
}

/// Sends a line in which `…` stands for the request's call.
fn decide(run: &mut Process, request: &Value, line: &str) {
    run.send(line.replace('…', request["call_id"].as_str().unwrap()));
}

#[test]
fn approvals_are_granted_or_rejected() {
    let sandbox = Sandbox::replies([bash("mktemp -p ."), bash("mktemp -p ."), bash("mktemp -d"), Reply::text("ok")]);
    let mut run = drive(&sandbox, &[]);
    let request = next(&mut run, "approval_request");
    let rungs = json!(["exact_action", {"command_prefix": {"tokens": 1}}, "whole_tool"]);
    let preview =
        json!({"tool": "exec", "command": "mktemp", "args": ["-p", "."], "cwd": sandbox.project, "files": []});
    let expected = json!({"tidebreak":"v1","type":"approval_request","call_id":request["call_id"],"action":"exec","approval":"exec_may_run_networked_command","grant_rungs":rungs,"preview":preview,"choices":request["choices"]});
    assert_eq!(request.to_string(), expected.to_string());
    decide(&mut run, &request, r#"{"type":"approval","call_id":"…","decision":"approve","grant":"exact_action"}"#);

    let request = next(&mut run, "approval_request");
    assert_eq!(request["preview"]["args"], json!(["-d"]));
    decide(&mut run, &request, r#"{"type":"approval","call_id":"…","decision":"reject","reason":"not in this run"}"#);
    run.wait().success();
    assert_eq!(std::fs::read_dir(&sandbox.project).unwrap().count(), 2);
    assert_contains(&sandbox.model.request(3).results()[2], "not in this run");
}

#[test]
fn a_grant_covers_its_rung_for_this_chat_only() {
    let sandbox =
        Sandbox::replies([write("a/b"), write("a/c"), write("d"), Reply::text("ok"), write("a/e"), Reply::text("ok")]);
    let decision = r#"{"type":"approval","decision":"approve","grant":{"path_prefix":{"segments":1}},"newer":true}"#;
    let lines = sandbox.run_with_stdin(&["-p", "go", "--output-format", "json"], decision).json_lines();
    let requests = all(&lines, "approval_request");
    assert_eq!((requests.len(), &requests[0]["approval"]), (2, &json!("workspace_may_modify_files")));
    assert_eq!(
        requests[0]["grant_rungs"],
        json!([{"path_prefix": {"segments": 2}}, {"path_prefix": {"segments": 1}}, "whole_tool"])
    );
    assert_eq!(requests[0]["preview"]["path"], "a/b");
    assert_contains(requests[0]["preview"]["diff"].as_str().unwrap(), "+new");
    sandbox.run(&["-p", "go"]).success();
    assert_eq!(["a/b", "a/c", "d", "a/e"].map(|name| sandbox.path(name).exists()), [true, true, false, false]);
}

#[test]
fn a_malformed_line_gets_an_error_and_decides_nothing() {
    let sandbox = Sandbox::replies([bash("touch a"), Reply::text("ok")]);
    let mut run = drive(&sandbox, &[]);
    next(&mut run, "approval_request");
    run.send(r#"{"type":"plan","decision":"accept"}"#);
    assert_eq!(
        run.line(),
        r#"{"tidebreak":"v1","type":"error","message":"a plan decision does not answer the pending approval request"}"#
    );
    let too_long = "a".repeat(9 << 20);
    for line in [
        &b"approve"[..],
        b"\xff{",
        b"[]",
        br#"{"type":"verdict","decision":"approve"}"#,
        br#"{"type":"approval"}"#,
        br#"{"type":"approval","decision":"accept"}"#,
        br#"{"type":"approval","decision":"approve","call_id":"another"}"#,
        br#"{"type":"approval","decision":"approve","grant":"everything"}"#,
        too_long.as_bytes(),
    ] {
        run.write([line, b"\n\n"].concat());
        assert_eq!(run.json_line()["type"], "error");
    }
    assert!(!sandbox.path("a").exists());
    run.write("{\"type\":\"approval\",\"decision\":\"approve\"}\r\n");
    run.wait().success();
    assert!(sandbox.path("a").exists());
}

#[test]
fn a_driver_sees_one_ask_at_a_time() {
    let read = |path| Reply::call("read", json!({ "file_path": path }));
    let sandbox = Sandbox::replies([read("a.pem").then(read("b.pem")).then(read("c.pem")), Reply::text("ok")]);
    ["a.pem", "b.pem", "c.pem"].iter().for_each(|name| drop(sandbox.write(name, format!("inside {name}"))));
    let mut run = drive(&sandbox, &[]);
    let mut shown = Vec::new();
    for verdict in ["approve", "reject"] {
        shown.push(next(&mut run, "approval_request")["preview"]["path"].as_str().unwrap().to_owned());
        run.send("{}");
        let until_heard = run.json_until(|line| kind(line) == "error");
        assert!(all(&until_heard, "approval_request").is_empty());
        run.send(json!({"type": "approval", "decision": verdict}));
    }
    run.finish().success();
    let request = sandbox.model.request(1);
    assert!(request.contains(&format!("inside {}", shown[0])));
    assert_eq!(request.results().iter().filter(|result| result.contains("inside")).count(), 1);
}

#[test]
fn a_plan_is_sent_back_or_accepted() {
    let replies = [propose_plan(), write("early"), propose_plan(), write("late"), Reply::text("ok")];
    let sandbox = Sandbox::replies(replies);
    let mut run = drive(&sandbox, &["--permission-mode", "plan"]);
    let request = next(&mut run, "plan_proposal");
    let expected = json!({"tidebreak":"v1","type":"plan_proposal","call_id":request["call_id"],"title":"Rewrite the importer","plan":PLAN});
    assert_eq!(request.to_string(), expected.to_string());
    decide(&mut run, &request, r#"{"type":"plan","call_id":"…","decision":"reject","feedback":"split it in two"}"#);
    let request = next(&mut run, "plan_proposal");
    decide(&mut run, &request, r#"{"type":"plan","call_id":"…","decision":"accept","permission_mode":"auto"}"#);
    run.wait().success();
    assert_contains(&sandbox.model.request(1).results()[0], "split it in two");
    assert_eq!(["early", "late"].map(|name| sandbox.path(name).exists()), [false, true]);
}

#[test]
fn questions_are_answered_or_skipped() {
    let sandbox = Sandbox::replies([ask_questions(), ask_questions(), Reply::text("ok")]);
    let mut run = drive(&sandbox, &[]);
    let request = next(&mut run, "questions_asked");
    let expected =
        json!({"tidebreak":"v1","type":"questions_asked","call_id":request["call_id"],"questions":questions()});
    assert_eq!(request.to_string(), expected.to_string());
    let line = r#"{"type":"questions","call_id":"…","answers":[{"question_id":"target","selected_option_ids":["staging"],"custom_answer":"canary first"}]}"#;
    decide(&mut run, &request, line);
    next(&mut run, "questions_asked");
    run.send(r#"{"type":"questions","answers":[]}"#);
    run.wait().success();
    let result = &sandbox.model.request(1).results()[0];
    assert_contains(result, "Staging");
    assert_contains(result, "canary first");
}

#[track_caller]
fn assert_halts_with_4(mut run: Process, reason: &str) {
    let output = run.finish();
    let mut lines = output.json_lines();
    let halted = lines.pop().unwrap();
    assert_eq!((output.code, &halted["exit_code"], &halted["reason"]), (Some(4), &json!(4), &json!(reason)));
    assert_eq!(halted["call_id"], all(&lines, "tool_call_started")[0]["event"]["call_id"]);
    assert_eq!(kind(lines.last().unwrap()), "turn_cancelled");
}

#[test]
fn a_decision_that_the_server_refuses_halts_with_4() {
    for (reply, decision) in [
        (bash("rm -rf a"), r#"{"type":"approval","decision":"approve","grant":"whole_tool"}"#),
        (propose_plan(), r#"{"type":"plan","decision":"accept","permission_mode":"plan"}"#),
        (
            ask_questions(),
            r#"{"type":"questions","answers":[{"question_id":"target","selected_option_ids":["moon"]}]}"#,
        ),
    ] {
        let sandbox = Sandbox::replies([reply]);
        let mut run = drive(&sandbox, &["--permission-mode", if decision.contains("plan") { "plan" } else { "ask" }]);
        run.send(decision);
        assert_halts_with_4(run, "decision_failed");
    }
}

/// A way to the server that answers 500 to each request that `fails` picks by its first line.
fn faulty_proxy(server_url: &str, fails: fn(&str) -> bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = server_url.trim_start_matches("http://").to_owned();
    let relay = move |mut client: TcpStream, mut server: TcpStream| {
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        let mut buffer = vec![0; 64 << 10];
        while let count @ 1.. = client.read(&mut buffer)? {
            if fails(String::from_utf8_lossy(&buffer[..count]).lines().next().unwrap_or_default()) {
                client.write_all(
                    b"HTTP/1.1 500 Internal Server Error\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
                )?;
                break;
            }
            server.write_all(&buffer[..count])?;
        }
        server.shutdown(Shutdown::Both)
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&address).unwrap();
            std::thread::spawn(move || relay(client, server));
        }
    });
    url
}

#[test]
fn an_ask_that_cannot_be_read_or_declined_halts_with_4() {
    let lookup: fn(&str) -> bool = |line| line.starts_with("GET /session/ses_") && line.contains("/summary");
    let answer: fn(&str) -> bool = |line| line.starts_with("POST") && line.contains("/ask/");
    let mut sandbox = Sandbox::script(|request| write(&request.prompt()));
    let server = sandbox.serve();
    sandbox.set_env("TIDEBREAK_SERVER_TOKEN", &server.token);
    for (path, fails, reason) in [
        ("a", lookup, "pending_lookup_failed"),
        ("a", answer, "decision_failed"),
        ("../a", answer, "folder_decline_failed"),
    ] {
        let url = faulty_proxy(&server.url, fails);
        assert_halts_with_4(sandbox.spawn(&["-p", path, "--output-format", "json", "--server", &url]), reason);
    }
}

#[test]
fn an_ask_that_somebody_else_answers_no_longer_waits_for_the_driver() {
    let sandbox = Sandbox::replies([bash("touch a"), Reply::text("ok")]);
    let server = sandbox.serve();
    let mut run = drive(&sandbox, &["--attach"]);
    next(&mut run, "approval_request");
    let id = server.get("/permission")[0]["id"].as_str().unwrap().to_owned();
    server.post(&format!("/permission/{id}/reply"), json!({"reply": "once"}));
    run.wait().success();
    assert!(sandbox.path("a").exists());
}

#[test]
fn the_asks_of_subagents_reach_the_driver_one_at_a_time() {
    let task =
        |name: &str| Reply::call("task", json!({"description": name, "prompt": name, "subagent_type": "general"}));
    let sandbox = Sandbox::script(move |request| match &*request.prompt() {
        _ if !request.results().is_empty() => Reply::text("ok"),
        "go" => task("a").then(task("b")),
        name => bash(&format!("touch {name}")),
    });
    let mut run = drive(&sandbox, &[]);
    let mut ran = Vec::new();
    for verdict in ["reject", "approve"] {
        let request = next(&mut run, "approval_request");
        run.send(json!({"type": "approval", "call_id": request["call_id"], "decision": verdict}));
        ran.push(request["preview"]["args"][0].as_str().unwrap().to_owned());
    }
    assert_contains(&run.wait().stderr, "1 call was rejected");
    assert_eq!(ran.iter().map(|name| sandbox.path(name).exists()).collect::<Vec<_>>(), [false, true]);
}
