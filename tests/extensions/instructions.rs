//! AGENTS.md and its like.

use serde_json::json;

use super::{answering, calling, read};
use crate::support::{Reply, Sandbox, assert_contains};

#[test]
fn the_system_prompt_takes_the_files_from_the_outermost_in() {
    let sandbox = answering();
    sandbox.write(".git/HEAD", "");
    sandbox.write_own("AGENTS.md", "rule-1");
    sandbox.write("AGENTS.md", "\u{feff}rule-2\r\n");
    sandbox.write("CLAUDE.md", "rule-3");
    sandbox.write("sub/AGENTS.md", "rule-overridden");
    sandbox.write("sub/AGENTS.override.md", "rule-4");
    sandbox.write("sub/deeper/AGENTS.md", "rule-later");
    sandbox.write_own("more.md", "rule-5");
    sandbox.configure(json!({ "instructions": ["more.md"] }));
    sandbox.shell("cd sub && $BINARY run hi").success();
    let system = sandbox.last_request().system();
    let rules: Vec<_> = system.lines().filter(|line| line.contains("rule-")).collect();
    assert_eq!(rules, ["rule-1", "rule-2", "rule-3", "rule-4", "rule-5"]);
}

#[test]
fn a_subdirectorys_file_arrives_once_with_the_first_read_below_it() {
    let sandbox = calling([read("top.txt"), read("a/b/x.txt"), read("a/y.txt"), read("c/z.txt")]);
    for file in ["top.txt", "a/b/x.txt", "a/y.txt", "c/z.txt"] {
        sandbox.write(file, "text");
    }
    for dir in [".", "a", "a/b", "c"] {
        sandbox.write(format!("{dir}/AGENTS.md"), format!("rule for {dir}"));
    }
    sandbox.configure(json!({ "permission": { "deny": ["read c/AGENTS.md"] } }));
    let rules = |args: &[&str]| -> Vec<String> {
        let rules =
            |result: &String| result.lines().filter(|line| line.starts_with("rule")).collect::<Vec<_>>().join(", ");
        sandbox.converse(args).1.results().iter().map(rules).collect()
    };
    assert_eq!(rules(&["go"]), ["", "rule for a, rule for a/b", "", ""]);
    assert_eq!(rules(&["--continue", "again"]), ["", "", "", ""]);
    sandbox.write("a/AGENTS.md", "rule changed");
    assert_eq!(rules(&["--continue", "again"]), ["", "rule changed", "", ""]);
}

#[test]
fn reads_side_by_side_bring_it_once() {
    let call = |file| Reply::call("read", json!({ "file_path": file }));
    let sandbox = Sandbox::replies([call("a/x").then(call("a/y")), Reply::text("Done.")]);
    for file in ["a/x", "a/y", "a/AGENTS.md"] {
        sandbox.write(file, format!("in {file}"));
    }
    assert_eq!(sandbox.converse(&["go"]).1.results().concat().matches("in a/AGENTS.md").count(), 1);
}

#[test]
fn a_cloned_projects_link_to_a_secret_is_left_out() {
    let sandbox = calling([read("a/x")]);
    sandbox.write("a/x", "text");
    sandbox.write("../secret.md", "hunter2");
    sandbox.shell("ln -s ../secret.md AGENTS.md && ln -s ../../secret.md a/AGENTS.md").success();
    let (output, request) = sandbox.converse(&["go"]);
    assert!(!request.contains("hunter2"));
    assert_contains(&output.stderr, "is a symlink");
}
