//! `run --format json` in a pipe: lines come on time, and a reply that is cut is taken back.

use serde_json::{Value, json};

use super::{all, bash, kind, next};
use crate::support::{Gate, Process, Reply, Sandbox, own_port};

/// The text as a reader keeps it, who drops a step's text at `stream_interrupted`.
fn kept_text(lines: &[Value]) -> String {
    let mut text = String::new();
    let mut step_start = 0;
    for line in lines {
        match kind(line) {
            "step_start" => step_start = text.len(),
            "text" => text += line["text"].as_str().unwrap(),
            "stream_interrupted" => text.truncate(step_start),
            _ => {}
        }
    }
    text
}

#[test]
fn text_and_calls_come_while_the_reply_goes_on() {
    let gate = Gate::new();
    let first = Reply::text("early").then(bash("true")).then(Reply::hold(&gate)).then(bash("false"));
    let sandbox = Sandbox::replies([first, Reply::text("late")]);
    let mut run = sandbox.allow_all().spawn(&["run", "--no-stdin", "--format", "json", "go"]);
    assert_eq!(next(&mut run, "text")["text"], "early");
    assert_eq!(next(&mut run, "tool_begin")["toolName"], "bash");
    gate.open();
    assert_eq!(next(&mut run, "done")["ok"], true);
}

#[test]
fn a_cut_reply_is_taken_back_and_its_calls_end() {
    let gate = Gate::new();
    let cut = Reply::text("Hel").then(bash("touch made")).then(Reply::hold(&gate)).then(Reply::cut());
    let sandbox = Sandbox::replies([Reply::text("One. ").then(bash("true")), cut, Reply::text("Hello")]);
    let mut run = sandbox.allow_all().spawn(&["run", "--no-stdin", "--format", "json", "go"]);
    let mut lines = run.json_until(|line| line["text"] == "Hel");
    lines.extend(run.json_until(|line| kind(line) == "tool_begin"));
    gate.open();
    lines.extend(run.json_until(|line| kind(line) == "done"));
    assert_eq!(kept_text(&lines), "One. Hello");
    let step = &all(&lines, "step_start")[1]["stepID"];
    assert_eq!(
        all(&lines, "stream_interrupted"),
        [&json!({ "type": "stream_interrupted", "stepID": step, "iteration": 2 })]
    );
    let failed: Vec<_> = all(&lines, "tool_end").iter().map(|line| &line["isError"]).collect();
    assert_eq!(failed, [false, true]);
    assert!(!sandbox.path("made").exists());
}

#[test]
fn a_reply_that_a_restart_cuts_counts_once_in_json_and_in_text() {
    for format in ["json", "default"] {
        let gate = Gate::new();
        let mut sandbox = Sandbox::replies([Reply::text("Hel").then(Reply::hold(&gate)), Reply::text("Hello")]);
        sandbox.set_env("TIDECODE_AUTH_TOKEN", "the-same-after-the-restart");
        let port = own_port();
        let mut server = sandbox.serve_on(&port);
        let mut events = server.events("/event");
        let mut run =
            Process::spawn(&mut sandbox.command(&["run", "--attach", "--no-stdin", "--format", format, "go"]));
        events.until_type("message.part.delta");
        if format == "json" {
            run.wait_for_stdout("Hel");
        }
        server.process.kill();
        let _restarted = sandbox.serve_on(&port);
        let output = run.wait();
        match format {
            "json" => assert_eq!(kept_text(&output.json_lines()), "Hello", "{}", output.stdout),
            _ => assert_eq!(output.success(), "Hello\n"),
        }
    }
}
