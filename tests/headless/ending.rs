//! How a run ends when something goes wrong.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use super::{all, bash, kind, next, session_in};
use crate::support::{NOISY_SERVER, Reply, Sandbox, Signal, assert_contains, is_running, wait_for, wait_until};

const TEXT: [&[&str]; 2] = [&["run", "go", "--no-stdin"], &["-p", "go"]];
const JSON: [&[&str]; 2] = [&["run", "go", "--no-stdin", "--format", "json"], &["-p", "go", "--output-format", "json"]];

/// Its model prints a line, then runs a command that does not end.
fn stuck() -> Sandbox {
    let sandbox =
        Sandbox::replies([Reply::text("first\n").then(bash("sleep 600 & echo $! > pid; wait")), Reply::text("later")]);
    sandbox.allow_all();
    sandbox
}

#[test]
fn usage_errors_exit_with_2_and_store_nothing() {
    let sandbox = Sandbox::replies([]);
    sandbox.write("schema.json", r#"{"type": "nothing"}"#);
    let mistakes: [(&[&str], &str); 12] = [
        (&["run"], "no message"),
        (&["run", "go", "--format", "xml"], "--format"),
        (&["run", "go", "--max-iterations", "many"], "--max-iterations"),
        (&["run", "go", "--timeout", "0"], "--timeout"),
        (&["run", "go", "--add-dir", "missing"], "--add-dir missing"),
        (&["run", "go", "--append-system-prompt-file", "missing"], "missing"),
        (&["run", "go", "--output-schema", "schema.json"], "schema.json"),
        (&["-p"], "--print"),
        (&["-p", " "], "needs a prompt"),
        (&["-p", "go", "--permission-mode", "yolo"], "`allow`"),
        (&["-p", "go", "--nonsense"], "--nonsense"),
        (&["--add-dir", "."], "needs a prompt"),
    ];
    for (args, complaint) in mistakes {
        let output = sandbox.run(args);
        assert_eq!(output.code, Some(2), "{args:?}");
        assert_contains(&output.stderr, complaint);
    }
    assert!(!sandbox.data.exists());
}

#[test]
fn a_failure_exits_with_1_and_gives_its_reason() {
    let sandbox = Sandbox::script(|_| Reply::error(401, "that key is wrong"));
    for (index, session_flag) in ["--session", "--chat"].into_iter().enumerate() {
        let faults = [
            (&[][..], "that key is wrong"),
            (&["-m", "nowhere/none"], "nowhere"),
            (&[session_flag, "ses_none"], "ses_none"),
        ];
        for (flags, reason) in faults {
            let text = sandbox.run(&[TEXT[index], flags].concat());
            assert_eq!((text.code, &*text.stdout), (Some(1), ""));
            assert_contains(&text.stderr, reason);
            let json = sandbox.run(&[JSON[index], flags].concat());
            let last = json.json_lines().pop().unwrap();
            assert_eq!(json.code, Some(1));
            assert!(["error", "turn_failed"].contains(&kind(&last)), "{last}");
            assert_contains(&last.to_string(), reason);
        }
    }
}

#[test]
fn a_retry_that_recovers_exits_with_0_and_prints_its_text_once() {
    let sandbox = Sandbox::script(|request| match request.index % 2 {
        0 => Reply::text("Hel").then(Reply::pause(Duration::from_millis(20))).then(Reply::cut()),
        _ => Reply::text("Hello"),
    });
    for args in TEXT {
        let output = sandbox.run(args);
        assert_eq!(output.success(), "Hello\n");
        assert_contains(&output.stderr, "retry 1");
    }
    let lines = sandbox.run(JSON[0]).json_lines();
    let after_cut = lines.rsplit(|line| kind(line) == "stream_interrupted").next().unwrap();
    assert_eq!(all(after_cut, "text"), [&json!({"type": "text", "text": "Hello"})]);
    assert_eq!(kind(lines.last().unwrap()), "done");
}

#[test]
fn a_slow_reader_gets_every_line_and_nothing_else() {
    const DELTAS: usize = 3000;
    let mut sandbox = Sandbox::script(|_| Reply::deltas((0..DELTAS).map(|index| format!("{index:0100}"))));
    sandbox
        .set_env("TIDECODE_LOG", "stderr")
        .set_env("TIDECODE_LOG_LEVEL", "trace")
        .configure(json!({"logLevel": "debug", "unknown": 1}))
        .configure(json!({"mcp": {"noisy": {"command": "bash", "args": ["-c", NOISY_SERVER]}}}));
    for (index, (args, last)) in JSON.into_iter().zip(["done", "turn_completed"]).enumerate() {
        let mut child =
            sandbox.command(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        sandbox.model.request(index);
        let slowly = BufReader::with_capacity(256, child.stdout.take().unwrap()).lines();
        let lines: Vec<Value> = slowly.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        let texts = lines.iter().filter_map(|line| line["text"].as_str().or(line["event"]["text"].as_str()));
        assert_eq!(texts.collect::<String>(), (0..DELTAS).map(|index| format!("{index:0100}")).collect::<String>());
        assert_eq!(kind(lines.last().unwrap()), last);
        assert!(child.wait().unwrap().success());
        std::fs::remove_file(sandbox.path("server-pid")).expect("the noisy server was started");
    }
}

#[test]
fn a_closed_pipe_stops_the_turn_and_its_children() {
    for args in TEXT.into_iter().chain(JSON) {
        let sandbox = stuck();
        let reader = "{ head -1; until [ -s pid ]; do sleep 0.01; done; }";
        let output = sandbox.shell(&format!("\"$BINARY\" {} | {reader}; exit ${{PIPESTATUS[0]}}", args.join(" ")));
        output.failure();
        wait_until("the command to end", || !is_running(sandbox.process_id("pid")));
        assert_eq!(sandbox.model.requests().len(), 1);
    }
}

#[test]
fn a_full_disk_under_stdout_fails_the_run() {
    if !std::path::Path::new("/dev/full").exists() {
        return eprintln!("skipped: there is no /dev/full");
    }
    let sandbox = Sandbox::replies([Reply::text("lost")]);
    assert_contains(sandbox.shell("\"$BINARY\" run go > /dev/full").failure(), "cannot write to stdout");
}

#[test]
fn a_signal_during_a_tool_ends_its_children() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        for args in JSON {
            let sandbox = stuck();
            let mut run = sandbox.spawn(args);
            let child = sandbox.process_id("pid");
            run.signal(signal);
            let output = run.wait();
            assert_eq!(output.code, Some(code));
            wait_until("the command to end", || !is_running(child));
            let mut lines = output.json_lines();
            let last = lines.pop().unwrap();
            if args[0] == "run" {
                assert_eq!(
                    last,
                    json!({"type": "error", "sessionID": lines[0]["sessionID"], "message": "interrupted"})
                );
                continue;
            }
            let halted = json!({"tidebreak":"v1","type":"halted","reason":"interrupted","exit_code":code,"call_id":null,"message":"interrupted"});
            assert_eq!((kind(lines.last().unwrap()), last), ("turn_cancelled", halted));
            assert_eq!(sandbox.run(&["-p", "go on", "--chat", session_in(&output.stderr)]).success(), "later\n");
        }
    }
}

#[test]
fn sigint_ends_a_run_that_waits_for_stdin_or_for_its_reader() {
    let sandbox = Sandbox::script(|_| Reply::text("a".repeat(1 << 20)));
    let mut piped = sandbox.spawn(&["run", "go"]);
    piped.wait_for_stderr("waiting for stdin");
    let mut between_turns = sandbox.spawn(&["run", "--multi-turn", "--format", "json"]);
    next(&mut between_turns, "ready");
    for run in [&mut piped, &mut between_turns] {
        run.signal(Signal::INT);
        assert_eq!(run.wait().code, Some(130));
    }

    let mut unread = sandbox.command(TEXT[0]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut stdout = BufReader::new(unread.stdout.take().unwrap());
    stdout.fill_buf().unwrap();
    let status = wait_for("the run to end", || {
        kill_process(Pid::from_child(&unread), Signal::INT).unwrap();
        unread.try_wait().unwrap()
    });
    assert_eq!(status.code(), Some(130));
}

#[test]
fn a_timeout_cancels_the_turn() {
    let sandbox = Sandbox::script(|_| Reply::stall());
    for (args, last) in JSON.into_iter().zip(["error", "halted"]) {
        let output = sandbox.run(&[args, &["--timeout", "0.5"]].concat());
        let line = output.json_lines().pop().unwrap();
        assert_eq!((output.code, kind(&line)), (Some(1), last));
        assert_contains(line["message"].as_str().unwrap(), "--timeout");
    }
}

#[test]
fn an_attached_run_cancels_only_its_own_prompt() {
    let sandbox = stuck();
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt_async(&session, "first");
    let child = sandbox.process_id("pid");
    let mut run = sandbox.spawn(&["-p", "second", "--attach", "--chat", &session]);
    run.wait_for_stderr("waits for its turn");
    run.signal(Signal::INT);
    assert_eq!((run.wait().code, is_running(child)), (Some(130), true));
    assert_eq!(server.get(&format!("/session/{session}/queue")), json!([]));
    server.post(&format!("/session/{session}/abort"), Value::Null);
    wait_until("the command to end", || !is_running(child));
}

#[test]
fn a_turn_that_somebody_else_aborts_exits_with_1() {
    let sandbox = Sandbox::replies([Reply::stall()]);
    let server = sandbox.serve();
    let session = server.create_session();
    let mut run = sandbox.spawn(&["-p", "go", "--attach", "--chat", &session]);
    sandbox.model.request(0);
    server.post(&format!("/session/{session}/abort"), Value::Null);
    let output = run.wait();
    assert_eq!(output.code, Some(1));
    assert_contains(&output.stderr, "cancelled");
}
