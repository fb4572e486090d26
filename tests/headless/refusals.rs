//! A refusal tells the model who refused, and what still works.

use serde_json::json;

use super::{bash, write};
use crate::support::{Reply, Sandbox, assert_contains, prompt, results, wait_for};

fn calling(calls: Reply) -> Sandbox {
    Sandbox::script(move |request| if request.results().is_empty() { calls.clone() } else { Reply::text("Done.") })
}

#[test]
fn a_run_without_a_person_never_blames_the_user() {
    let sandbox = calling(bash("touch a"));
    for arguments in [["run", "go"], ["-p", "go"]] {
        sandbox.run(&arguments).success();
        let result = results(&sandbox).remove(0);
        assert!(result.starts_with("Not run: this call needs approval, and nobody can give it: "), "{result}");
        assert_eq!(result.matches("nobody").count(), 1, "{result}");
        assert!(result.contains("read or search") && !result.contains("user"), "{result}");
    }
    let decision = r#"{"type":"approval","decision":"reject","reason":"not in CI"}"#;
    sandbox.run_with_stdin(&["-p", "go", "--output-format", "json"], decision).success();
    let expected = "The program that drives this session rejected this call, so it did not run: not in CI\nOther calls";
    assert_contains(&results(&sandbox)[0], expected);
}

#[test]
fn a_persons_no_is_theirs_only_for_the_call_that_they_saw() {
    let read = |path| Reply::call("read", json!({ "file_path": path }));
    let sandbox = calling(read("a").then(read("b")));
    sandbox.configure(json!({ "permission": { "read": "ask" } }));
    let server = sandbox.serve();
    let session = server.create_session();
    server.post(&format!("/session/{session}/prompt_async"), prompt("go"));
    let first =
        wait_for("both asks", || server.get("/permission").as_array().filter(|it| it.len() == 2)?.first().cloned());
    server.post(&format!("/permission/{}/reply", first["id"].as_str().unwrap()), json!({ "reply": "reject" }));
    server.wait_until_idle(&session);
    let mut results = results(&sandbox);
    results.sort();
    assert!(results[0].starts_with("The user rejected another call of this step"), "{results:?}");
    assert_eq!(results[1], "The user rejected this call, so it did not run. Other calls still work.");
}

#[test]
fn a_rule_and_plan_mode_are_named() {
    let sandbox = calling(bash("touch a").then(write("b")));
    let rules = json!({ "bash": { "touch *": "deny" } });
    sandbox.configure(json!({ "permission": rules, "agent": { "build": { "permission": { "edit": "deny" } } } }));
    sandbox.run(&["run", "go"]).success();
    assert_contains(&results(&sandbox)[0], "the config's rule `bash touch *` refuses `touch a`");
    assert_contains(&results(&sandbox)[1], "the agent's rule `edit *` refuses every call of `write`");

    let sandbox = calling(bash("sed -i 1p a"));
    sandbox.run(&["-p", "go", "--permission-mode", "plan"]).success();
    assert_contains(&results(&sandbox)[0], "Plan mode refuses `bash sed -i 1p a`");
    assert_contains(&results(&sandbox)[0], "read, grep and glob still work");
    assert_contains(&results(&sandbox)[0], "plain commands such as ls");
}

#[test]
fn the_hint_names_a_mode_that_would_have_helped() {
    let hint = |call| calling(call).run(&["-p", "go"]).stderr;
    assert_contains(&hint(write("a")), "pass --permission-mode auto");
    assert_contains(&hint(bash("git commit")), "pass --permission-mode allow");
}

#[test]
fn the_report_tells_denied_calls_from_unanswered_ones() {
    let sandbox = calling(bash("touch a").then(write("b")));
    sandbox.configure(json!({ "permission": { "bash": { "touch *": "deny" } } }));
    let report = sandbox.run(&["-p", "go"]).stderr;
    assert_contains(&report, "  Permission denied: the config's rule `bash touch *` refuses `touch a`.\n");
    assert_contains(&report, "no flag passes a deny rule");
    assert_contains(&report, "to allow those that needed approval, pass ");
}
