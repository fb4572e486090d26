//! What a run tells a pipeline.

use super::*;

#[test]
fn fail_on_reject_fails_a_run_that_completed_without_its_calls() {
    let sandbox = obedient();
    sandbox.configure(json!({ "permission": { "deny": ["bash curl *"] } }));
    for (command, code) in [("ls", 0), ("touch a", 5), ("curl x", 5)] {
        let calls = json!([bash(command)]).to_string();
        for start in ["run", "-p"] {
            assert_eq!(sandbox.run(&[start, &calls, "--fail-on-reject"]).code, Some(code), "{start} {command}");
            sandbox.run(&[start, &calls]).success();
        }
    }
}

#[test]
fn the_log_has_each_command_its_exit_code_and_the_cost() {
    let sandbox = obedient();
    let price = json!({ "scripted": { "cost": { "input": 1000, "output": 1000 } } });
    sandbox.allow_all().configure(json!({ "snapshot": false, "provider": { "mock": { "models": price } } }));
    let output = sandbox.run(&["run", &json!([bash("echo one\nexit 3")]).to_string()]);
    let log = "tool bash begin\n  $ echo one\n  > exit 3\n  exit code 3\ntool bash end (ok)\n";
    assert_contains(&output.stderr, log);
    assert!(output.stderr.ends_with("cost: $0.2200, 220 tokens\n"), "{}", output.stderr);
}

#[test]
fn a_run_that_nobody_drives_is_offered_no_question_tool() {
    let sandbox = obedient();
    let asking_tools = || {
        let request = sandbox.model.requests().pop().unwrap();
        request
            .tools()
            .into_iter()
            .filter(|it| *it == "question" || it.starts_with("plan_"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    for (flags, expected) in
        [(&[][..], ""), (&["--output-format", "json"], ""), (&["--permission-mode", "plan"], "plan_exit")]
    {
        sandbox.run(&[&["-p", "go"], flags].concat()).success();
        assert_eq!(asking_tools(), expected, "{flags:?}");
    }
    sandbox.run_with_stdin(&["-p", "go", "--output-format", "json"], "").success();
    assert_eq!(asking_tools(), "question plan_enter plan_exit");
}
