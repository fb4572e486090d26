//! Several replacements in one call of `edit`.

use serde_json::json;

use super::*;

fn edits(pairs: &[(&str, &str)]) -> Value {
    let edits: Vec<Value> = pairs.iter().map(|(old, new)| json!({ "old_string": old, "new_string": new })).collect();
    json!({ "file_path": "f", "edits": edits })
}

#[track_caller]
fn check(agent: &Agent, before: &str, pairs: &[(&str, &str)], after: &str) -> String {
    agent.write("f", before);
    let result = agent.call("edit", edits(pairs));
    assert_eq!(agent.read("f"), after, "{result}");
    result
}

#[test]
fn a_replacement_works_on_the_result_of_the_last_or_else_on_the_original() {
    let agent = Agent::new();
    check(&agent, "a\nb\n", &[("b", "B"), ("a", "A")], "A\nB\n");
    check(&agent, "a\n", &[("a", "b"), ("b", "c")], "c\n");
    check(&agent, "x 1\nx 2\n", &[("x 1", "y 1"), ("x", "z")], "y 1\nz 2\n");
    check(&agent, "left\nright\n", &[("left", "right"), ("right", "left")], "right\nleft\n");
    check(&agent, "\u{feff}a\r\nb\r\nc\r\n", &[("a\nb", "A"), ("c", "C\nD")], "\u{feff}A\r\nC\r\nD\r\n");
    let result = check(&agent, "a  b\nc  d\n", &[("a b", "1"), ("c d", "2")], "1\n2\n");
    assert_eq!(result.matches("loose match").count(), 1, "{result}");
}

#[test]
fn a_replacement_of_both_original_and_new_text_says_so() {
    let agent = Agent::new();
    let replace_all = |pairs: &[(&str, &str)]| {
        agent.write("f", "foo()\nbar()\nbar()\n");
        let mut arguments = edits(pairs);
        for edit in arguments["edits"].as_array_mut().unwrap() {
            edit["replace_all"] = json!(true);
        }
        agent.call("edit", arguments)
    };
    let result = replace_all(&[("foo", "bar"), ("bar", "foo")]);
    assert_contains(&result, "edit 2 also replaced text that an earlier edit wrote");
    let result = replace_all(&[("bar", "third"), ("foo", "bar"), ("third", "foo")]);
    assert!(!result.contains("earlier edit"), "{result}");
    assert_eq!(agent.read("f"), "bar()\nfoo()\nfoo()\n");
}

#[test]
fn a_replacement_that_fails_is_named_with_the_files_own_lines_and_nothing_changes() {
    let agent = Agent::new();
    let file = "first\nlet total = count + 1;\nsame\nsame\n";
    let longer = ("first", "1\n2\n3");
    for (second, error) in [
        (("same", "x"), "f: edit 2: old_string occurs 2 times, at lines 3, 4."),
        (
            ("let total = count + 2;", "x"),
            "edit 2: old_string was not found. The nearest text:\n2→let total = count + 1;\n",
        ),
        (("first\nlet", "x"), "edit 2: old_string overlaps text that an earlier edit replaces."),
        (("", "x"), "edit 2: after the edits before it, old_string is empty"),
    ] {
        let result = check(&agent, file, &[longer, second], file);
        assert_contains(&result, error);
        assert!(result.ends_with("Nothing was changed."), "{result}");
    }
    assert_contains(
        &check(&agent, file, &[longer, ("a", "a")], file),
        "edit 2: old_string and new_string are the same",
    );
    assert_contains(&check(&agent, file, &[], file), "`edits` needs an item");
    assert_contains(&check(&agent, file, &[longer; 501], file), "`edits` has at most 500 items");
}

#[test]
fn the_calls_of_pi_and_of_multi_edit_work() {
    let agent = Agent::new();
    let all = json!({ "old_string": "a", "new_string": "b", "replace_all": true });
    let creating = json!({ "file_path": "f", "edits": [{ "old_string": "", "new_string": "a a" }, all] });
    assert_contains(&agent.call("MultiEdit", creating), "Created f");
    agent.call("edit", json!({ "path": "f", "edits": r#"[{"oldText": "b b", "newText": "c"}]"# }));
    agent.call("edit", json!({ "path": "f", "edits": { "oldText": "c", "newText": "cd" } }));
    assert_eq!(agent.read("f"), "cd");
}

#[test]
fn all_replacements_have_one_approval_one_diff_and_one_undo() {
    let agent = Agent::in_sandbox(obedient());
    let file = format!("top\n{}end\n", "same\n".repeat(20));
    agent.write("f", &file);
    agent.start("edit", edits(&[("top", "TOP"), ("end", "END")]));
    let ask = wait_for("the ask", || agent.server.get("/permission").get(0).cloned());
    for change in ["-top\\n+TOP", "-end\\n+END"] {
        assert_contains(&ask["metadata"].to_string(), change);
    }
    agent.server.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), json!({ "reply": "once" }));
    agent.server.wait_until_idle(&agent.session);
    assert_eq!(agent.read("f"), file.replace("top", "TOP").replace("end", "END"));
    agent.server.post(&format!("/session/{}/revert", agent.session), json!({}));
    assert_eq!(agent.read("f"), file);
}

#[test]
fn a_hook_that_can_refuse_sees_each_replacement_as_if_it_stood_alone() {
    for hook in ["permission.ask", "tool.execute.before"] {
        let agent = Agent::with(json!({ "hooks": { hook: "cat >> inputs; ! tail -n 1 inputs | grep -q forbidden" } }));
        let result = check(&agent, "a b\n", &[("a", "A"), ("b", "forbidden")], "a b\n");
        assert_contains(&result, "Denied by");
        let arguments = |line: &str| -> Value {
            let input: Value = serde_json::from_str(line).unwrap();
            serde_json::from_str(input["toolArgs"].as_str().unwrap()).unwrap()
        };
        let alone = |old: &str, new: &str| json!({ "file_path": "f", "old_string": old, "new_string": new });
        let seen: Vec<Value> = agent.read("inputs").lines().map(arguments).collect();
        assert_eq!(seen, [alone("a", "A"), alone("b", "forbidden")], "{hook}");
        check(&agent, "a b\n", &[("a", "A"), ("b", "B")], "A B\n");
    }
}
