//! `run`: its output, its flags and its budgets.

use serde_json::{Value, json};

use super::{all, bash, kind, next, session_in};
use crate::support::{Reply, Role, Sandbox, assert_contains};

fn read(path: &str) -> Reply {
    Reply::call("read", json!({ "path": path }))
}

#[test]
fn text_goes_to_stdout_and_progress_to_stderr() {
    let first = Reply::reasoning("Hm.").then(Reply::deltas(["Let me ", "look."])).then(read("a")).then(read("missing"));
    let sandbox = Sandbox::replies([first, Reply::text("Done.\n")]);
    sandbox.write("a", "hello");
    let output = sandbox.run(&["run", "look", "at", "a"]);
    assert_eq!(output.success(), "Let me look.\nDone.\n");
    let mut progress: Vec<_> = output.stderr.lines().collect();
    assert_eq!(progress.remove(0), format!("session: {}", session_in(&output.stderr)));
    assert_eq!(progress.pop(), Some("cost: 220 tokens"));
    progress.sort_unstable();
    assert_eq!(progress, ["tool read begin", "tool read begin", "tool read end (error)", "tool read end (ok)"]);
    assert_eq!(sandbox.model.request(0).prompt(), "look at a");
}

#[test]
fn json_events_have_exactly_their_fields() {
    let first = Reply::text("I'll read the file first.\n").then(read("main.go")).usage(1200, 350);
    let sandbox = Sandbox::replies([first, Reply::reasoning("Short.").then(Reply::text("The file contains..."))]);
    sandbox.write("main.go", "file contents...");
    let output = sandbox.run(&["run", "--format", "json", "go"]);
    output.success();
    let lines = output.json_lines();
    let (session, first, second) = (&lines[0]["sessionID"], &lines[1]["stepID"], &lines[7]["stepID"]);
    let (call, read) = (&lines[3]["toolCallID"], &lines[5]["output"]);
    assert_contains(read.as_str().unwrap(), "file contents...");
    assert_ne!(first, second);
    let expected = [
        json!({"type":"session","sessionID":session}),
        json!({"type":"step_start","stepID":first,"iteration":1,"model":"scripted"}),
        json!({"type":"text","text":"I'll read the file first.\n"}),
        json!({"type":"tool_begin","toolName":"read","toolCallID":call}),
        json!({"type":"tool_call_end","toolName":"read","toolCallID":call,"toolArgs":"{\"path\":\"main.go\"}"}),
        json!({"type":"tool_end","toolName":"read","toolCallID":call,"output":read,"isError":false}),
        json!({"type":"step_finish","stepID":first,"iteration":1,"usage":{"input":1200,"output":350},"error":null}),
        json!({"type":"step_start","stepID":second,"iteration":2,"model":"scripted"}),
        json!({"type":"reasoning","sessionID":session,"text":"Short."}),
        json!({"type":"text","text":"The file contains..."}),
        json!({"type":"step_finish","stepID":second,"iteration":2,"usage":{"input":100,"output":10},"error":null}),
        json!({"type":"done","sessionID":session,"ok":true}),
    ];
    assert_eq!(output.stdout, expected.map(|line| format!("{line}\n")).concat());
}

#[test]
fn a_loop_brings_a_warning_event() {
    let sandbox = Sandbox::script(|request| if request.index < 3 { read("a") } else { Reply::text("Done.") });
    sandbox.write("a", "hello");
    let lines = sandbox.run(&["run", "--format", "json", "go"]).json_lines();
    let [warning] = all(&lines, "warning")[..] else { panic!("{lines:?}") };
    assert_eq!(warning, &json!({"type": "warning", "message": warning["message"].as_str().unwrap()}));
}

#[test]
fn a_compaction_brings_its_event() {
    let sandbox = Sandbox::script(|_| Reply::text("word ".repeat(8000)));
    sandbox.configure(json!({"compaction": {"max_messages": 4, "preserve_recent_tokens": 2000}}));
    let prompts = format!("{}\n", json!({"type": "prompt", "text": "more"})).repeat(4);
    let output = sandbox.run_with_stdin(&["run", "--format", "json", "--multi-turn"], prompts);
    output.success();
    let lines = output.json_lines();
    let line = all(&lines, "compacted")[0];
    let (before, after) = (line["preMessages"].as_u64().unwrap(), line["postMessages"].as_u64().unwrap());
    assert_eq!(line, &json!({"type": "compacted", "compactionNum": 1, "preMessages": before, "postMessages": after}));
    assert!(after < before, "{line}");
}

#[test]
fn flags_reach_the_request() {
    let sandbox = Sandbox::script(|_| Reply::text("ok"));
    sandbox.configure(json!({
        "agents": {"poet": {"prompt": "You write verse.", "mode": "primary"}},
        "provider": {"mock": {"models": {"other": {}}}},
    }));
    sandbox.write("extra.md", "\u{feff}From a file.\r\n");
    let flags = ["--append-system-prompt", "From a flag.", "--append-system-prompt-file", "extra.md"];
    sandbox
        .run(&[&["run", "go", "--agent", "poet", "-m", "mock/other", "--effort", "high"], &flags[..]].concat())
        .success();
    let request = sandbox.model.request(0);
    assert_contains(&request.system(), "You write verse.");
    assert_contains(&request.system(), "From a flag.\n\nFrom a file.");
    assert_eq!((&request.json()["model"], &request.json()["reasoning_effort"]), (&json!("other"), &json!("high")));
    assert_contains(sandbox.run(&["run", "go", "--agent", "poet", "--safe-mode"]).failure(), "poet");
}

#[test]
fn question_and_plan_tools_are_offered_only_to_someone_who_can_answer() {
    let sandbox = Sandbox::script(|_| Reply::text("ok"));
    let runs =
        [(&["run", "go"][..], false), (&["run", "--permissions", "json", "go"], false), (&["run", "-i", "go"], true)];
    for (index, (args, offered)) in runs.into_iter().enumerate() {
        sandbox.run(args).success();
        let request = sandbox.model.request(index);
        assert!(request.tools().contains(&"todowrite"));
        for tool in ["question", "plan_enter", "plan_exit"] {
            assert_eq!(request.tools().contains(&tool), offered, "{tool} with {args:?}");
        }
    }
}

#[test]
fn the_iteration_budget_counts_for_each_prompt() {
    let sandbox = Sandbox::script(|request| bash(&format!("echo {}", request.index)));
    sandbox.allow_all();
    let output = sandbox.run_with_stdin(&["run", "--max-iterations", "2", "--multi-turn"], "one\ntwo\n");
    assert_contains(output.failure(), "processor exceeded 2 iterations");
    assert_eq!(sandbox.model.requests().len(), 4);

    let sandbox = Sandbox::replies([bash("true"), Reply::text("ok")]);
    assert_eq!(sandbox.allow_all().run(&["run", "--max-iterations", "0", "go"]).success(), "ok\n");
}

#[test]
fn the_token_budget_counts_for_the_whole_run() {
    let sandbox = Sandbox::script(|request| bash(&format!("echo {}", request.index)).usage(100, 10));
    assert_contains(sandbox.allow_all().run(&["run", "--max-tokens", "200", "go"]).failure(), "token");
    assert_eq!(sandbox.model.requests().len(), 2);

    let sandbox = Sandbox::script(|_| Reply::text("ok").usage(100, 10));
    let output = sandbox.run_with_stdin(&["run", "--max-tokens", "220", "--multi-turn"], "one\ntwo\nthree\n");
    assert_contains(output.failure(), "--max-tokens");
    assert_eq!(sandbox.model.requests().len(), 2);
}

#[test]
fn the_cost_budget_ends_the_run() {
    let sandbox = Sandbox::script(|request| bash(&format!("echo {}", request.index)).usage(100_000, 0));
    sandbox
        .allow_all()
        .configure(json!({"provider": {"mock": {"models": {"scripted": {"cost": {"input": 10, "output": 10}}}}}}));
    assert_contains(sandbox.run(&["run", "--max-cost", "1.5", "go"]).failure(), "cost");
    assert_eq!(sandbox.model.requests().len(), 2);
}

#[test]
fn text_multi_turn_takes_a_prompt_from_each_line() {
    for end in ["exit\nnever\n", "quit\r\nnever\n", ""] {
        let sandbox = Sandbox::script(|request| Reply::text(request.prompt().to_uppercase()));
        let output =
            sandbox.run_with_stdin(&["run", "--multi-turn", "one"], format!("\u{feff}two\r\n\n  \nthree\n{end}"));
        assert_eq!(output.success(), "ONE\nTWO\nTHREE\n");
        assert_eq!(sandbox.model.request(2).texts(Role::User), ["one", "two", "three"]);
    }
}

#[test]
fn json_multi_turn_says_when_it_is_ready() {
    let sandbox = Sandbox::script(|request| Reply::text(request.prompt().to_uppercase()));
    let mut run = sandbox.spawn(&["run", "--multi-turn", "--format", "json"]);
    assert_eq!(next(&mut run, "ready"), json!({"type": "ready"}));
    for malformed in ["hello", r#"{"type":"prompt"}"#, r#"{"type":"permission_reply","id":"a","reply":"once"}"#] {
        run.send(malformed);
        assert_eq!(kind(&run.json_line()), "error");
    }
    for text in ["one", "two"] {
        run.send(json!({"type": "prompt", "text": text}));
        let turn = run.json_until(|line| kind(line) == "ready");
        assert_eq!(turn.iter().map(kind).collect::<Vec<_>>(), ["step_start", "text", "step_finish", "ready"]);
        assert_eq!((&turn[0]["iteration"], &turn[1]["text"]), (&json!(1), &Value::from(text.to_uppercase())));
    }
    run.send(r#"{"type":"exit"}"#);
    assert_eq!(run.json_line()["ok"], true);
    run.wait().success();
}

#[test]
fn a_failed_turn_fails_the_run_after_the_loop_or_at_once() {
    for (flag, requests) in [("--safe-mode", 2), ("--fail-fast", 1)] {
        let sandbox = Sandbox::replies([Reply::error(400, "no such luck"), Reply::text("fine")]);
        let prompts = format!("{}\n", json!({"type": "prompt", "text": "go"})).repeat(2);
        let output = sandbox.run_with_stdin(&["run", "--multi-turn", "--format", "json", flag], prompts);
        let lines = output.json_lines();
        assert_eq!((output.code, sandbox.model.requests().len()), (Some(1), requests));
        assert_contains(all(&lines, "error")[0]["message"].as_str().unwrap(), "no such luck");
        assert_contains(all(&lines, "step_finish")[0]["error"].as_str().unwrap(), "no such luck");
        assert!(all(&lines, "done").is_empty());
    }
}
