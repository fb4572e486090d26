use serde_json::json;
use tidecode_core::tool::repair_arguments;

use super::*;

#[track_caller]
fn check(text: &str, expected: Option<&str>) {
    assert_eq!(repair_arguments(text).ok().as_deref(), expected);
}

#[test]
fn fences_and_trailing_commas_are_repaired_and_nothing_is_completed() {
    check(r#" {"a": ",}"} "#, Some(r#" {"a": ",}"} "#));
    check(" ", Some("{}"));
    check("```json\n{\"a\": 1}\n```", Some(r#"{"a": 1}"#));
    check(r#"{"a": [1,], "b": "\",]\\",}"#, Some(r#"{"a": [1], "b": "\",]\\"}"#));
    for bad in ["{", r#"{"a": "cut"#, r#"{"a": 1,"#, "[1]", "```", r#"{"a":1}{"a":2}"#] {
        check(bad, None);
    }
}

#[test]
fn aliases_and_quoted_numbers_are_understood_and_other_mistakes_explained() {
    let agent = Agent::new();
    agent.write("a.txt", "one\ntwo\n");
    assert_eq!(agent.call("shell", json!({ "command": "echo hi" })), "hi\n");
    assert_eq!(agent.call("Read", json!({ "path": "a.txt", "offset": "2", "limit": null })), "2→two\n");
    assert_contains(&agent.call("read", json!({})), "missing field `file_path`");
    assert_contains(&agent.call("read", json!({ "path": "a.txt", "limit": "all" })), "Invalid arguments");
}
