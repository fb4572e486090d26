//! Answers that reach beyond one call.

use super::*;

#[test]
fn the_proposed_prefix_says_what_a_command_does_and_not_to_what() {
    let sandbox = obedient();
    let server = sandbox.serve();
    for (command, expected) in [
        (".venv/bin/python -m pytest -q 2>&1 | tail -5", "run `.venv/bin/python -m pytest *`"),
        ("node scripts/dev.js --port 1", "run `node scripts/dev.js *`"),
        ("npm run test -- a", "run `npm run test *`"),
        ("pytest tests/a.py", "run `pytest *`"),
        ("git add -A && git commit -m 'Fix it'", "run `git add *`, run `git commit *`"),
        ("python3 -c 'print(1)'", "run `python3 -c 'print(1)'`"),
        ("uv run python a.py", "run `uv run python a.py`"),
        ("rm old.txt", "run `rm old.txt`"),
    ] {
        let desk = Desk::new(&server, json!({}));
        let choices = desk.start(&[bash(command)]).choices();
        let first = |lifetime: &str| &choices.iter().find(|it| it["lifetime"] == lifetime).unwrap()["covers"];
        assert_eq!([first("session"), first("project")], [expected, expected], "{command}");
    }
}

#[test]
fn a_prefix_lasts_for_the_session_or_the_project_until_it_is_removed() {
    let sandbox = obedient();
    let mut server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    desk.start(&[bash("touch a | tail -1"), bash("touch b"), bash("mkdir c"), bash("mkdir d")]);
    assert_eq!([desk.choose("session"), desk.choose("project")], ["run `touch *`", "run `mkdir *`"]);
    desk.finishes_unasked();
    server.stop();

    let server = sandbox.serve();
    let other = Desk::new(&server, json!({}));
    assert_eq!(other.start(&[bash("mkdir e"), bash("touch f")]).approval()["patterns"], json!(["touch f"]));
    other.approve(json!("always")).finishes_unasked();
    assert_eq!(
        sandbox.run(&["permissions"]).success(),
        "1  in this project  bash mkdir *\n2  in this project  bash touch f\n"
    );
    sandbox.run(&["permissions", "remove", "bash mkdir *"]).success();
    assert_contains(sandbox.run(&["permissions", "remove", "2"]).failure(), "no rule `2` is saved");
    assert_eq!(other.start(&[bash("touch f"), bash("mkdir g")]).approval()["patterns"], json!(["mkdir g"]));
}

#[test]
fn an_edited_prefix_must_start_the_command() {
    let sandbox = obedient();
    let server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    desk.start(&[bash("mkdir -p a"), bash("mkdir -p b"), bash("mkdir c")]);
    assert_eq!(desk.approval()["prefix"], "mkdir");
    for wrong in ["", "*", "mk", "rm", "mkdir -*"] {
        let answer = json!({ "type": "approve", "scope": { "prefix": { "prefix": wrong } } });
        assert_eq!(desk.try_answer(answer).status, 400, "{wrong}");
    }
    desk.approve(json!({ "prefix": { "prefix": " mkdir -p * ", "save": true } }));
    assert_eq!(desk.approval()["patterns"], json!(["mkdir c"]));
    assert_eq!(server.get("/permission/saved")[0]["pattern"], "mkdir -p *");
}

#[test]
fn all_edits_are_those_of_the_projects_ordinary_files() {
    let sandbox = obedient();
    let server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    desk.start(&[write("src/a", "a"), write("docs/b", "b"), write(".git/hooks/pre-commit", "c"), write("../d", "d")]);
    assert_eq!(desk.choose("session"), "all edits");
    assert_eq!(desk.approval()["patterns"], json!([".git/hooks/pre-commit"]));
    assert_eq!(desk.approve(json!("once")).approval()["permission"], "external_directory");
    assert!(sandbox.path("docs/b").exists());
}

#[test]
fn one_answer_covers_the_calls_that_were_shown_with_it() {
    let sandbox = hasty();
    sandbox.write("a", "one\n\n\n\n\n\n\n\ntwo\n");
    let server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    // The last cannot be shown before the one that it builds on has run.
    desk.start(&[edit("a", "one", "1\n1"), edit("a", "two", "2"), bash("ls"), bash("touch b"), edit("a", "2", "3")]);
    let others = desk.approval()["others"].take();
    let shown: Vec<_> = others.as_array().unwrap().iter().map(|it| &it["approval"]["patterns"][0]).collect();
    assert_eq!(shown, ["a", "touch b"]);
    assert_eq!(desk.choose("reply"), "all 3 calls of this reply");
    assert_contains(desk.approval()["preview"]["files"][0]["patch"].as_str().unwrap(), "+3");
    assert!(sandbox.path("b").exists() && sandbox.read("a").ends_with("\n2\n"));
    desk.reject().finishes_unasked();
    assert_eq!(desk.start(&[bash("touch b")]).approval()["patterns"], json!(["touch b"]));
}

#[test]
fn calls_that_wait_side_by_side_are_answered_together_even_after_a_restart() {
    let sandbox = hasty();
    let reads = ["one", "two", "three"]
        .map(|name| json!(["read", { "file_path": sandbox.write(sandbox.home.join(name), name) }]));
    let mut server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    desk.start(&reads);
    wait_for("three asks", || desk.summary()["asks"].get(2).map(drop));
    let id = desk.id;
    server.stop();

    let server = sandbox.serve();
    let desk = Desk { server: &server, id };
    let asks = desk.summary()["asks"].take();
    let has_both = |ask: &&Value| ask[1]["subject"]["approval"]["others"].get(1).is_some();
    let first = &asks.as_array().unwrap().iter().find(has_both).unwrap()[1]["id"];
    server.post(
        &desk.route(&format!("/ask/{}", first.as_str().unwrap())),
        json!({ "type": "approve", "scope": "reply" }),
    );
    desk.finishes_unasked();
    assert_eq!(results(&sandbox), ["1→one\n", "1→two\n", "1→three\n"]);
}

#[test]
fn a_change_of_mode_or_rule_settles_the_asks_that_it_covers_and_no_others() {
    let sandbox = obedient();
    sandbox.configure(json!({ "exec": { "auto_sandbox": false } }));
    let server = sandbox.serve();
    let waiting = |call: Value| {
        let desk = Desk::new(&server, json!({}));
        desk.start(&[call]).approval();
        desk
    };
    let set = |desk: &Desk, change: Value| server.patch(&desk.route("/summary"), change);

    let desk = waiting(write("a", "a"));
    set(&desk, json!({ "mode": "auto" }));
    desk.finishes_unasked();
    assert!(sandbox.path("a").exists());

    let desk = waiting(bash("touch b"));
    let before = desk.next_ask();
    set(&desk, json!({ "mode": "auto" }));
    assert_eq!(desk.next_ask(), before);
    set(&desk, json!({ "mode": "plan" }));
    desk.finishes_unasked();
    assert_contains(&results(&sandbox)[0], "the rules changed while this call waited: Plan mode refuses");

    // A rule that one session saves, and one that config gains.
    let [first, second, third] = ["touch c", "touch d", "mkdir e"].map(|command| waiting(bash(command)));
    first.choose("project");
    server.wait_until_idle(&second.id);
    assert!(sandbox.path("d").exists() && third.next_ask().is_some());
    server.patch("/config", json!({ "permission": { "allow": ["bash mkdir *"] } }));
    server.wait_until_idle(&third.id);
    assert!(sandbox.path("e").exists() && !sandbox.path("b").exists());
}

#[test]
fn a_subagents_ask_says_so_and_its_parents_mode_settles_it() {
    let sandbox = obedient();
    let server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    let task = json!(["task", { "subagent_type": "general", "prompt": json!([write("a", "a")]).to_string() }]);
    let approval = desk.start(&[task]).approval();
    assert_eq!([&approval["note"], &approval["auto"]], [&json!("The subagent `general` asks."), &Value::Null]);
    server.patch(&desk.route("/summary"), json!({ "mode": "auto" }));
    server.wait_until_idle(&desk.id);
    assert!(sandbox.path("a").exists());
}

#[test]
fn run_takes_a_prefix_from_a_person_and_a_scope_from_a_driver() {
    let sandbox = obedient();
    let calls = json!([bash("mkdir -p a"), bash("mkdir -p b")]).to_string();
    let person = sandbox.run_with_stdin(&["run", "-i", &calls], "session rm\nsession mkdir -p\n");
    assert_contains(&person.stderr, "a prefix must be the first whole words");
    assert!(sandbox.path("b").exists());

    let calls = json!([bash("touch c"), bash("touch d")]).to_string();
    let mut driven = sandbox.spawn(&["-p", &calls, "--output-format", "json"]);
    let request = driven.json_until(|line| line["type"] == "approval_request").pop().unwrap();
    driven.send(json!({ "type": "approval", "decision": "approve", "scope": request["choices"][0]["scope"] }));
    driven.finish().success();
    assert!(sandbox.path("d").exists());
}
