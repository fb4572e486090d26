//! `run`: who answers an ask, and what the answer covers.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{PLAN, all, ask_questions, bash, kind, next, propose_plan, write};
use crate::support::{Reply, Sandbox, assert_contains};

#[test]
fn by_default_asks_are_rejected_and_the_report_says_how_to_allow_them() {
    let calls = || [bash("touch a && touch '*'"), write("b"), Reply::text("I could not.")];
    let sandbox = Sandbox::replies(calls().into_iter().chain(calls()));
    sandbox.configure(json!({"exec": {"auto_sandbox": false}}));
    let output = sandbox.run(&["run", "go"]);
    assert_eq!(output.success(), "I could not.\n");
    assert!(!sandbox.path("a").exists() && !sandbox.path("b").exists());
    assert_contains(&sandbox.model.request(1).results()[0], "non-interactive");
    assert_contains(&output.stderr, "2 calls were rejected:\n  bash: touch a, touch '*'\n  edit: b\n");
    assert_contains(&output.stderr, "--dangerously-skip-permissions");

    let (_, config) = output.stderr.lines().find_map(|line| line.split_once("your config: ")).unwrap();
    sandbox.configure(serde_json::from_str(config).unwrap());
    assert!(!sandbox.run(&["run", "go"]).stderr.contains("rejected"));
    assert!(sandbox.path("*").exists() && sandbox.path("b").exists());
}

#[test]
fn config_rules_decide_without_an_ask_and_no_flag_passes_a_deny() {
    let calls = bash("git --version").then(write("/etc/tidecode-test/a"));
    let sandbox =
        Sandbox::script(move |request| if request.results().is_empty() { calls.clone() } else { Reply::text("ok") });
    sandbox.configure(json!({"permission": {"allow": ["read *", "bash git *"], "deny": ["edit /etc/*"]}}));
    let output = sandbox.run(&["run", "go", "--permissions", "json"]);
    assert_eq!(output.success(), "ok\n");
    let results = sandbox.model.request(1).results();
    assert_contains(&results[0], "git version");
    assert_contains(&results[1], "`edit /etc/*`");
    assert_contains(&output.stderr, "1 call was rejected");

    let sandbox =
        Sandbox::replies([write("a").then(bash("env touch b")), Reply::text("ok"), write("c"), Reply::text("ok")]);
    sandbox.configure(json!({"permission": {"deny": ["bash touch *"]}}));
    sandbox.run(&["run", "go", "--dangerously-skip-permissions"]).success();
    sandbox.run(&["run", "go", "--continue"]).success();
    assert_eq!(["a", "b", "c"].map(|name| sandbox.path(name).exists()), [true, false, false]);
}

#[test]
fn a_driver_replies_once_always_or_reject() {
    let status = || bash("uname -s");
    let sandbox =
        Sandbox::replies([status(), bash("touch a"), status(), Reply::text("Done."), status(), Reply::text("Again.")]);
    let mut run = sandbox.spawn(&["run", "go", "--permissions", "json", "--format", "json"]);
    let ask = next(&mut run, "permission");
    assert_eq!(
        ask,
        json!({"type":"permission","id":ask["id"],"permission":"bash","patterns":["uname -s"],"choices":ask["choices"]})
    );
    run.send(json!({"type":"permission_reply","id":ask["id"],"reply":"once"}));

    let ask = next(&mut run, "permission");
    let other = json!({"type":"permission_reply","id":"perm_abc","reply":"once"}).to_string();
    let unknown = json!({"type":"permission_reply","id":ask["id"],"reply":"yes"}).to_string();
    for malformed in [&other, &unknown, "once", "{"] {
        run.send(malformed);
        assert_eq!(kind(&run.json_line()), "error");
    }
    run.send(json!({"type":"permission_reply","id":ask["id"],"reply":"reject"}));

    let ask = next(&mut run, "permission");
    assert_eq!(ask["patterns"], json!(["uname -s"]));
    run.send(json!({"type":"permission_reply","id":ask["id"],"reply":"always"}));
    run.wait().success();
    assert!(!sandbox.path("a").exists());

    let later = sandbox.run(&["run", "go", "--format", "json"]).json_lines();
    assert_eq!(all(&later, "tool_end")[0]["isError"], false);
}

#[test]
fn prompts_sent_while_an_ask_waits_are_kept() {
    let sandbox = Sandbox::replies([bash("touch a"), Reply::text("one"), bash("touch b"), Reply::text("two")]);
    let mut run = sandbox.spawn(&["run", "first", "--multi-turn", "--permissions", "json", "--format", "json"]);
    let ask = next(&mut run, "permission");
    run.send(json!({"type": "prompt", "text": "second"}));
    run.send(json!({"type": "permission_reply", "id": ask["id"], "reply": "once"}));
    next(&mut run, "permission");
    run.finish().success();
    assert_eq!(sandbox.model.request(2).prompt(), "second");
    assert_eq!(["a", "b"].map(|name| sandbox.path(name).exists()), [true, false]);
}

#[test]
fn a_person_sees_the_command_or_the_diff() {
    let sandbox = Sandbox::replies([bash("touch a # \x1b[2J"), write("b"), write("c"), write("d"), Reply::text("ok")]);
    let output = sandbox.run_with_stdin(&["run", "-i", "go"], "maybe\nY\n\nalways\n");
    assert_eq!(output.success(), "ok\n");
    assert_eq!(["a", "b", "c", "d"].map(|name| sandbox.path(name).exists()), [true, false, true, false]);
    assert_contains(&output.stderr, &format!("in {}\n$ touch a # \\u{{1b}}[2J\n", sandbox.project.display()));
    assert_contains(&output.stderr, "+++ b/b\n@@ -0,0 +1 @@\n+new\n");
    assert_eq!(sandbox.model.request(0).prompt(), "go");
}

#[test]
fn a_person_gives_a_grant_for_the_session_by_its_number() {
    let sandbox = Sandbox::replies([bash("touch a"), bash("touch b"), bash("mkdir c"), Reply::text("ok")]);
    let output = sandbox.run_with_stdin(&["run", "-i", "go"], "9\n1\nn\n");

    assert_contains(&output.stderr, "[1] in this session: run `touch *`\n");
    assert_eq!(["a", "b", "c"].map(|name| sandbox.path(name).exists()), [true, true, false]);
    assert!(!output.stderr.contains("pass -i"));
}

#[test]
fn a_person_answers_questions_and_plans() {
    let enter = Reply::call("plan_enter", json!({}));
    let replies = [ask_questions(), enter, write("a"), propose_plan(), propose_plan(), write("b"), Reply::text("ok")];
    let sandbox = Sandbox::replies(replies);
    let output = sandbox.run_with_stdin(&["run", "-i", "go"], "1\nadd a test\ny\n");
    output.success();
    assert_contains(&output.stderr, "Which environment?\n  1. Staging\n");
    assert_contains(&output.stderr, PLAN);
    let results = sandbox.model.request(6).results();
    assert_contains(&results[0], "Staging");
    assert_contains(&results[3], "add a test");
    assert_eq!(["a", "b"].map(|name| sandbox.path(name).exists()), [false, true]);
}

#[test]
fn the_real_path_is_judged_and_shown() {
    let calls = [write("../outside/a"), write("link/new/b"), write("dangling"), bash("echo a > link/d")];
    let sandbox = Sandbox::replies(calls.into_iter().chain([Reply::text("ok")]));
    let outside = sandbox.root.join("outside");
    std::fs::create_dir(&outside).unwrap();
    symlink(&outside, sandbox.path("link")).unwrap();
    symlink("../outside/c", sandbox.path("dangling")).unwrap();
    sandbox.configure(json!({"permission": {"allow": ["edit *", "bash echo *"]}}));
    let lines = sandbox.run(&["run", "go", "--permissions", "json", "--format", "json"]).json_lines();
    let asked: Vec<_> =
        all(&lines, "permission").iter().map(|ask| json!([ask["permission"], ask["patterns"]])).collect();
    assert_eq!(asked, ["a", "new/b", "c", "d"].map(|name| json!(["external_directory", [outside.join(name)]])));
    assert_eq!(std::fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn add_dir_makes_a_directory_part_of_the_project() {
    let read = |path| Reply::call("read", json!({ "file_path": path }));
    let sandbox = Sandbox::replies([read("../lib/a").then(read("../other/a")), Reply::text("ok")]);
    sandbox.write("../lib/a", "in lib");
    sandbox.write("../other/a", "in other");
    sandbox.run(&["run", "go", "--add-dir", "../lib"]).success();
    let request = sandbox.model.request(1);
    assert!(request.contains("in lib") && !request.contains("in other"));
}

#[test]
fn todowrite_replaces_the_list_and_bad_arguments_go_back_to_the_model() {
    let todos = |status| Reply::call("todowrite", json!({"todos": [{"content": "Test", "status": status}]}));
    let empty_plan = Reply::call("plan_exit", json!({"title": "A", "plan": " "}));
    let no_questions = Reply::call("question", json!({"questions": []}));
    let sandbox =
        Sandbox::replies([todos("pending").then(todos("soon")).then(empty_plan).then(no_questions), Reply::text("ok")]);
    let output = sandbox.run(&["-p", "go", "--output-format", "json"]);
    output.success();
    let lines = output.json_lines();
    let lists: Vec<_> = all(&lines, "task_plan_updated").iter().map(|frame| &frame["event"]["todos"]).collect();
    assert_eq!(lists, [&json!([{"content": "Test", "status": "pending", "priority": "medium"}])]);
    for (result, complaint) in
        sandbox.model.request(1).results()[1..].iter().zip(["`status`", "`plan` is empty", "1 to 3"])
    {
        assert_contains(result, complaint);
    }
}

#[test]
fn a_deny_that_names_a_link_covers_its_target() {
    let read = |path| Reply::call("read", json!({ "file_path": path }));
    let calls = read("settings").then(read("real/a")).then(read("vault/b")).then(read("open"));
    let sandbox = Sandbox::replies([calls, Reply::text("ok")]);
    for (path, content) in [("real/a", "hidden"), ("../home/store/b", "hidden"), ("open", "shown")] {
        sandbox.write(path, content);
    }
    symlink("real/a", sandbox.path("settings")).unwrap();
    symlink("store", sandbox.home.join("vault")).unwrap();
    symlink("../home/vault", sandbox.path("vault")).unwrap();
    sandbox.configure(json!({"permission": {"deny": ["read settings", "read ~/vault/*"]}}));
    sandbox.run(&["run", "go", "--dangerously-skip-permissions"]).success();
    let results = sandbox.model.request(1).results().concat();
    assert!(results.contains("shown") && !results.contains("hidden"), "{results}");
}
