//! Runs whose stdin, stdout and stderr are a terminal, which util-linux's `script` provides.

use super::{bash, propose_plan, write};
use crate::support::{BINARY, Gate, Process, Reply, Sandbox, assert_contains};

/// `line` is for a shell, in which `$BINARY` is the binary.
fn in_terminal(sandbox: &Sandbox, line: &str) -> Process {
    Process::spawn(sandbox.program("script").env("BINARY", BINARY).args(["-qec", line, "/dev/null"]))
}

#[test]
#[ignore = "needs script"]
fn a_terminal_gets_text_as_it_streams_and_no_escape_codes() {
    let gate = Gate::new();
    let rest = Reply::deltas(["\x1b", "]0;title\x07\u{9b}2J\rlater"]);
    let sandbox = Sandbox::replies([Reply::text("early").then(Reply::hold(&gate)).then(rest)]);
    let mut run = in_terminal(&sandbox, "\"$BINARY\" run go");
    run.wait_for_stdout("early");
    gate.open();
    assert_contains(run.wait().success(), "early]0;title2Jlater\r\n");
}

#[test]
#[ignore = "needs script"]
fn a_person_who_pipes_a_message_answers_at_the_keyboard() {
    let sandbox = Sandbox::replies([bash("touch a"), Reply::text("ok")]);
    let mut run = in_terminal(&sandbox, "echo piped | \"$BINARY\" run -i go");
    run.wait_for_stdout("Allow?");
    run.send("y");
    run.wait().success();
    assert_eq!(sandbox.model.request(0).prompt(), "go\n\npiped");
    assert!(sandbox.path("a").exists());
}

#[test]
#[ignore = "needs script"]
fn a_terminal_on_stdin_is_no_driver() {
    let sandbox = Sandbox::replies([bash("touch a"), propose_plan()]);
    let output = in_terminal(&sandbox, "\"$BINARY\" -p go --output-format json").wait();
    assert_eq!(output.code, Some(3));
    assert!(!output.stdout.contains("approval_request") && !sandbox.path("a").exists());
}

#[test]
#[ignore = "needs script"]
fn a_terminal_is_shown_what_each_call_does() {
    let mut sandbox = Sandbox::replies([bash("seq 8; printf '\\033[2J'"), write("a.txt"), Reply::text("ok")]);
    sandbox.set_env("NO_COLOR", "1").allow_all();
    let shown = in_terminal(&sandbox, "\"$BINARY\" run go").wait().success().replace('\r', "");
    assert_contains(&shown, "tool bash begin seq 8; printf '\\033[2J'\n  … 2 earlier line(s)\n  3\n");
    assert_contains(&shown, "tool bash end (ok)\ntool write begin a.txt\n  +new\ntool write end (ok)\nok\n");
    assert!(!shown.contains('\x1b'), "{shown}");
}

#[test]
#[ignore = "needs script"]
fn a_retry_replaces_a_cut_reply_that_is_still_on_the_screen() {
    let screen_after = |cut: String| {
        let gate = Gate::new();
        let first = Reply::text(cut + "END").then(Reply::hold(&gate)).then(Reply::cut());
        let mut sandbox = Sandbox::replies([first, Reply::text("whole")]);
        sandbox.set_env("TERM", "xterm");
        let mut run = in_terminal(&sandbox, "stty rows 12 cols 40; echo above; \"$BINARY\" run go");
        run.wait_for_stdout("END");
        gate.open();
        let mut terminal = vt100::Parser::new(12.try_into().unwrap(), 40.try_into().unwrap(), 0);
        terminal.process(run.wait().success().as_bytes());
        terminal.screen().contents()
    };
    let screen = screen_after(format!("cut\t{}\n\n", "潮".repeat(40)));
    let lines: Vec<_> = screen.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(lines, ["above", "session:", "tidecode:", "whole", "cost:"]);
    assert_contains(&screen_after("cut\n".repeat(20)), "the reply above was cut off");
}

#[test]
fn a_run_that_waits_for_a_named_pipe_can_time_out() {
    let sandbox = Sandbox::replies([]);
    sandbox.shell("mkfifo pipe").success();
    for flag in ["--file", "--output-schema", "--append-system-prompt-file"] {
        assert_contains(sandbox.run(&["run", "--timeout", "1", flag, "pipe", "hi"]).failure(), "timed out");
    }
}
