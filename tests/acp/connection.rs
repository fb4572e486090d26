//! The connection itself: bad messages, a slow reader, and its end.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{Editor, LONG_COMMAND, prompt, request, text};
use crate::support::{NOISY_SERVER, Reply, Sandbox, Signal, assert_contains, bash, is_running, wait_for, wait_until};

fn with_noisy_server(sandbox: &Sandbox) -> Value {
    let server = json!({ "name": "noisy", "command": "bash", "args": ["-c", NOISY_SERVER], "env": [] });
    json!({ "cwd": sandbox.project, "mcpServers": [server] })
}

#[test]
fn initialize_opens_nothing() {
    let sandbox = Sandbox::bare();
    sandbox.write(sandbox.config.join("config.json"), "{ broken");
    let mut editor = Editor::start(&sandbox);
    assert!(std::fs::read_dir(&sandbox.data).into_iter().flatten().next().is_none());
    let error = editor.error("session/new", json!({ "cwd": sandbox.project, "mcpServers": [] }));
    assert_contains(error["message"].as_str().unwrap(), "config.json");
    assert_eq!(editor.call("session/list", json!({}))["sessions"], json!([]));
}

#[test]
fn a_newer_editor_is_offered_version_1() {
    let sandbox = Sandbox::bare();
    let output =
        sandbox.run_with_stdin(&["acp"], request(1, "initialize", json!({ "protocolVersion": 9 })).to_string());
    assert_eq!(output.json()["result"]["protocolVersion"], 1);
}

#[test]
fn with_no_model_a_session_needs_authentication() {
    let sandbox = Sandbox::bare();
    let mut editor = Editor::start(&sandbox);
    let error = editor.error("session/new", json!({ "cwd": sandbox.project, "mcpServers": [] }));
    assert_eq!(error["code"], -32000);
    assert_contains(error["message"].as_str().unwrap(), "provider set-key");
    assert_eq!(editor.error("authenticate", json!({ "methodId": "provider-key" }))["code"], -32000);

    sandbox.configure(sandbox.model.config(crate::support::ScriptedProtocol::Chat));
    editor.call("authenticate", json!({ "methodId": "provider-key" }));
    editor.new_session();
}

#[test]
fn bad_messages_get_their_errors_and_the_connection_lives() {
    let sandbox = Sandbox::replies([Reply::text("Fine.")]);
    let mut editor = Editor::start(&sandbox);
    let session = editor.new_session();
    let huge = vec![b' '; 65 << 20];
    let lines: [(&[u8], i32); 6] = [
        (b"{ not json", -32700),
        (b"\"\xff\"", -32700),
        (&huge, -32700),
        (b"[]", -32600),
        (b"42", -32600),
        (br#"{"jsonrpc":"2.0","id":"x","method":7}"#, -32600),
    ];
    for (line, code) in lines {
        editor.process.write([line, b"\n"].concat());
        assert_eq!(editor.next(|message| !message["error"].is_null())["error"]["code"], code);
    }
    let block = |block: Value| json!({ "sessionId": session, "prompt": [block] });
    let option = |id: &str, value: &str| json!({ "sessionId": session, "configId": id, "value": value });
    let sse = json!({ "type": "sse", "name": "old", "url": sandbox.dead_url, "headers": [] });
    for (method, params, code) in [
        ("session/dance", json!({ "sessionId": session }), -32601),
        ("_vendor/dance", json!({}), -32601),
        ("_vendor/dance", Value::Null, -32601),
        ("logout", json!({}), -32601),
        ("authenticate", json!({ "methodId": "password" }), -32602),
        ("session/new", json!({ "cwd": 7 }), -32602),
        ("session/new", json!({ "cwd": "relative", "mcpServers": [] }), -32602),
        ("session/new", json!({ "cwd": sandbox.path("missing"), "mcpServers": [] }), -32602),
        ("session/new", json!({ "cwd": sandbox.project, "mcpServers": [sse] }), -32602),
        ("session/load", json!({ "sessionId": "ses_0", "cwd": sandbox.project, "mcpServers": [] }), -32002),
        ("session/list", json!({ "cursor": "-1" }), -32602),
        ("session/prompt", prompt("ses_0", "Hello"), -32002),
        ("session/prompt", prompt(&session, " "), -32602),
        ("session/prompt", block(json!({ "type": "image", "mimeType": "image/png", "data": "%" })), -32602),
        ("session/prompt", block(json!({ "type": "image", "mimeType": "image/png", "data": "YWJj" })), -32602),
        ("session/prompt", block(json!({ "type": "audio", "mimeType": "audio/wav", "data": "" })), -32602),
        ("session/set_mode", json!({ "sessionId": session, "modeId": "wild" }), -32602),
        ("session/set_config_option", option("model", "nobody/x"), -32602),
        ("session/set_config_option", option("agent", "title"), -32602),
        ("session/set_config_option", option("colour", "red"), -32602),
    ] {
        assert_eq!(editor.error(method, params.clone())["code"], code, "{method} {params}");
    }

    // None of these has an answer.
    let heard = editor.heard.len();
    editor.process.write("\r\n\n");
    editor.cancel("ses_0");
    editor.process.send(json!({ "jsonrpc": "2.0", "method": "session/dance", "params": {} }));
    editor.process.send(json!({ "jsonrpc": "2.0", "method": "session/cancel", "params": [7] }));
    editor.process.send(json!({ "jsonrpc": "2.0", "id": 999, "result": {} }));
    editor.process.write(format!("\u{feff}{}\r\n", request(100, "session/prompt", prompt(&session, "Hello"))));
    assert_eq!(editor.stop_reason(100), "end_turn");
    assert!(editor.heard[heard..].iter().all(|message| message["error"].is_null()));
}

#[test]
fn a_slow_reader_gets_every_line_and_only_protocol() {
    // More than a watcher may fall behind, so that part of it comes from the journal.
    let words: Vec<_> = (0..12_000).map(|number| format!("{number:900} ")).collect();
    let mut sandbox = Sandbox::replies([Reply::deltas(words.clone())]);
    sandbox.set_env("TIDECODE_LOG_LEVEL", "debug").set_env("TIDECODE_LOG", "stderr");
    let log = std::fs::File::create(sandbox.root.join("stderr")).unwrap();
    let mut child = sandbox.command(&["acp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut messages = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    writeln!(stdin, "{}", request(1, "initialize", json!({ "protocolVersion": 1 }))).unwrap();
    writeln!(stdin, "{}", request(2, "session/new", with_noisy_server(&sandbox))).unwrap();
    let created = messages.find(|message| message["id"] == 2).unwrap();
    let session = created["result"]["sessionId"].as_str().unwrap();
    writeln!(stdin, "{}", request(3, "session/prompt", prompt(session, "Count"))).unwrap();

    sandbox.model.request(0);
    sandbox.serve().wait_until_idle(session);
    drop(stdin);
    let messages: Vec<_> = messages.collect();
    assert!(child.wait().unwrap().success());
    assert!(messages.iter().all(|message| message["jsonrpc"] == "2.0"));
    assert!(text(&messages, "agent_message_chunk") == words.concat(), "the reply is not whole");
    assert_eq!(messages.last().unwrap()["result"]["stopReason"], "end_turn");
    assert_contains(&sandbox.read(sandbox.root.join("stderr")), session);
    sandbox.process_id("server-pid");
}

#[test]
fn requests_just_before_the_end_of_stdin_are_answered() {
    let sandbox = Sandbox::replies([]);
    let initialize = request(1, "initialize", json!({ "protocolVersion": 1 }));
    let create = request(2, "session/new", json!({ "cwd": sandbox.project, "mcpServers": [] }));
    let output = sandbox.run_with_stdin(&["acp"], format!("{initialize}\n{create}"));
    output.success();
    assert!(output.json_lines()[1]["result"]["sessionId"].is_string(), "{}", output.stdout);
}

fn check_end(end: impl FnOnce(&mut Editor)) {
    let job = json!({ "command": "echo $$ > job-pid; exec sleep 600", "background": true });
    let sandbox = Sandbox::replies([Reply::call("bash", job), bash(LONG_COMMAND), Reply::stall()]);
    sandbox.allow_all();
    let mut editor = Editor::start(&sandbox);
    let session = editor.call("session/new", with_noisy_server(&sandbox))["sessionId"].as_str().unwrap().to_owned();
    let running = editor.begin(&session, "Run");
    let children = ["server-pid", "job-pid", "pid"].map(|file| sandbox.process_id(file));
    let queued = editor.begin(&session, "Later");
    let other = editor.new_session();
    let streaming = editor.begin(&other, "Talk");
    sandbox.model.request(2);

    end(&mut editor);
    editor.process.wait().success();
    for prompt in [running, queued, streaming] {
        assert_eq!(editor.stop_reason(prompt), "cancelled");
    }
    wait_until("the children to end", || children.iter().all(|child| !is_running(*child)));
    assert_eq!(sandbox.model.requests().len(), 3);
}

#[test]
fn the_end_of_stdin_ends_turns_and_children() {
    check_end(|editor| editor.process.close_stdin());
}

#[test]
fn a_signal_ends_turns_and_children() {
    check_end(|editor| editor.process.signal(Signal::TERM));
}

#[test]
fn an_editor_that_stops_reading_for_good_ends_the_process() {
    let sandbox = Sandbox::bare();
    let mut child = sandbox.command(&["acp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let mut stdin = child.stdin.take().unwrap();
    // A child that another test is starting may hold the pipe for a moment, so one write is not enough.
    wait_for("the process to exit", || {
        let _ = writeln!(stdin, "{}", request(1, "session/dance", json!({})));
        child.try_wait().unwrap()
    });
    assert!(child.wait().unwrap().success());
}
