//! `--output-schema`.

use serde_json::json;

use super::{all, bash, kind};
use crate::support::{Reply, Sandbox, assert_contains};

fn with_schema(replies: impl IntoIterator<Item = Reply>) -> Sandbox {
    let sandbox = Sandbox::replies(replies);
    let schema = json!({"type": "object", "properties": {"count": {"$ref": "count.json"}}, "required": ["count"]});
    sandbox.write("schemas/answer.json", format!("\u{feff}{schema:#}\r\n"));
    sandbox.write("schemas/count.json", r#"{"type": "integer", "minimum": 1}"#);
    sandbox.allow_all();
    sandbox
}

#[test]
fn stdout_is_only_the_answer_that_fits() {
    for command in ["run", "-p"] {
        let work = Reply::text("Counting.").then(bash("true"));
        let sandbox = with_schema([
            work,
            Reply::text("Three."),
            Reply::text(r#"{"count": 0}"#),
            Reply::text("```json\n{\"count\": 3}\n```"),
        ]);
        assert_eq!(
            sandbox.run(&[command, "count", "--output-schema", "schemas/answer.json"]).success(),
            "{\"count\":3}\n"
        );
        assert_contains(&sandbox.model.request(0).system(), r#""required":["count"]"#);
        assert_contains(&sandbox.model.request(2).prompt(), "not JSON");
        assert_contains(&sandbox.model.request(3).prompt(), "/count");
    }
}

#[test]
fn json_output_has_the_answer_as_an_event() {
    for args in [["run", "count", "--format", "json"], ["-p", "count", "--output-format", "json"]] {
        let sandbox = with_schema([Reply::text(r#"{"count": 3}"#)]);
        let lines = sandbox.run(&[&args[..], &["--output-schema", "schemas/answer.json"]].concat()).json_lines();
        assert_eq!(all(&lines, "output")[0]["value"], json!({"count": 3}));
    }
}

#[test]
fn the_run_fails_when_repairs_do_not_help() {
    let sandbox = with_schema((0..9).map(|_| Reply::text("{}")));
    let output = sandbox.run(&["run", "count", "--output-schema", "schemas/answer.json"]);
    assert_contains(output.failure(), "missing properties 'count'");
    assert_eq!((&*output.stdout, sandbox.model.requests().len()), ("", 3));
    let output = sandbox.run(&["run", "count", "--format", "json", "--output-schema", "schemas/answer.json"]);
    assert_eq!((output.code, kind(output.json_lines().last().unwrap())), (Some(1), "error"));
}

#[test]
fn long_numbers_keep_every_digit() {
    let answer = "{\n  \"count\": 12345678901234567890123,\r\n  \"a \\\" b\\\\\": [0.10, 0.12345678901234567890]\n}";
    let printed = r#"{"count":12345678901234567890123,"a \" b\\":[0.10,0.12345678901234567890]}"#;
    for args in [&["run", "go"][..], &["run", "go", "--format", "json"], &["-p", "go", "--output-format", "json"]] {
        let output =
            with_schema([Reply::text(answer)]).run(&[args, &["--output-schema", "schemas/answer.json"]].concat());
        assert_contains(output.success(), printed);
    }
}

#[test]
fn a_schema_and_what_it_refers_to_may_be_saved_as_windows_does() {
    let sandbox = Sandbox::replies([Reply::text("[]"), Reply::text("7")]);
    let wide = "\u{feff}{\"$ref\": \"part.json\"}\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    sandbox.write("schema.json", wide.collect::<Vec<_>>());
    sandbox.write("part.json", "\u{feff}{\"type\": \"integer\"}\r\n");
    assert_eq!(sandbox.run(&["run", "go", "--output-schema", "schema.json"]).success(), "7\n");
}
