//! Which session a run goes on with, and what it keeps from earlier runs.

use serde_json::{Value, json};

use super::{session_in, write};
use crate::support::{Output, Reply, Role, Sandbox, assert_contains};

/// Its model answers with all the prompts of the session.
fn recalling() -> Sandbox {
    Sandbox::script(|request| Reply::text(request.texts(Role::User).join(" ")))
}

#[test]
fn a_session_is_found_by_id_title_or_slug() {
    let sandbox = recalling();
    let first = sandbox.run(&["run", "a", "--title", "Fix the Parser"]);
    let id = session_in(&first.stderr);
    sandbox.run(&["run", "other"]).success();
    assert_eq!(sandbox.run(&["run", "-s", id, "b"]).success(), "a b\n");
    assert_eq!(sandbox.run(&["run", "-r", id, "c"]).success(), "a b c\n");
    assert_eq!(sandbox.run(&["run", "--resume", "fix the parser", "d"]).success(), "a b c d\n");
    assert_eq!(sandbox.run(&["run", "-c", "--title", "New name", "e"]).success(), "a b c d e\n");
    assert_eq!(sandbox.run(&["run", "-r", "new-name", "f"]).success(), "a b c d e f\n");
    // A note on the tools that `-p` adds follows.
    assert!(sandbox.run(&["-p", "g", "--chat", id]).success().starts_with("a b c d e f g"));
    assert_contains(sandbox.run(&["run", "-r", "fix-the-parser", "h"]).failure(), "`fix-the-parser`");
    assert_contains(sandbox.run(&["run", "--session", &id[..id.len() - 1], "h"]).failure(), &id[..id.len() - 1]);
}

#[test]
fn continue_picks_this_directorys_session() {
    let sandbox = recalling();
    sandbox
        .shell("git init -q && git commit -qm first --allow-empty && git worktree add -q ../tree && mkdir ../other")
        .success();
    sandbox.run(&["run", "here"]).success();
    for dir in ["../tree", "../other"] {
        let output = Output::of(sandbox.command(&["run", "-c", "there"]).current_dir(sandbox.path(dir)));
        assert_eq!(output.success(), "there\n");
        assert_contains(&output.stderr, "no session to continue");
    }
    assert_eq!(sandbox.run(&["run", "--continue", "again"]).success(), "here again\n");
}

#[test]
fn a_mode_stays_on_the_session_and_is_announced() {
    let sandbox = Sandbox::script(|request| match request.index % 2 {
        0 => write(&format!("file{}", request.index / 2)),
        _ => Reply::text("ok"),
    });
    let first = sandbox.run(&["-p", "go", "--permission-mode", "auto"]);
    let id = session_in(&first.stderr);
    assert_contains(&sandbox.run(&["-p", "go", "--chat", id]).stderr, "permission mode, auto");
    assert_contains(&sandbox.run(&["run", "go", "-s", id]).stderr, "permission mode, auto");
    sandbox.run(&["-p", "go", "--chat", id, "--permission-mode", "ask"]).success();
    assert_eq!([0, 1, 2, 3].map(|run| sandbox.path(format!("file{run}")).exists()), [true, true, true, false]);
}

#[test]
fn a_model_is_pinned_on_the_chat_unless_it_is_unavailable() {
    let sandbox = Sandbox::script(|request| Reply::text(request.json()["model"].as_str().unwrap()));
    sandbox.configure(json!({"provider": {"mock": {"models": {"other": {}}}}}));
    let first = sandbox.run(&["-p", "go", "--model", "mock::other"]);
    let chat = |flags: &[&str]| sandbox.run(&[&["-p", "go", "--chat", session_in(&first.stderr)], flags].concat());
    assert_eq!(chat(&[]).success(), "other\n");
    assert_contains(chat(&["--model", "nowhere::none"]).failure(), "nowhere");
    assert_eq!(chat(&[]).success(), "other\n");
    chat(&["--model", "mock/scripted"]).success();
    assert_eq!(chat(&[]).success(), "scripted\n");
}

#[test]
fn a_switch_from_plan_to_build_keeps_the_bytes_of_earlier_turns() {
    let switches: [[&[&str]; 2]; 2] = [
        [&["run", "think", "--agent", "plan"], &["run", "act", "--agent", "build", "-s"]],
        [&["-p", "think", "--permission-mode", "plan"], &["-p", "act", "--permission-mode", "auto", "--chat"]],
    ];
    for [plan, build] in switches {
        let sandbox = Sandbox::replies([write("a"), Reply::text("A plan."), Reply::text("Done.")]);
        let planned = sandbox.run(plan);
        sandbox.run(&[build, &[session_in(&planned.stderr)]].concat()).success();
        assert!(!sandbox.path("a").exists());
        let (before, after) = (sandbox.model.request(1), sandbox.model.request(2));
        let messages =
            |body: &Value| body["messages"].as_array().unwrap().iter().map(Value::to_string).collect::<Vec<_>>();
        let (earlier, later) = (messages(before.json()), messages(after.json()));
        assert_eq!(earlier, later[..earlier.len()]);
        assert_eq!(before.json()["tools"], after.json()["tools"]);
        assert_eq!(after.texts(Role::System).len(), 1);
        assert_eq!(after.messages()[0].role, Role::System);
    }
}
