//! Arguments in other agents' spellings work, and unknown ones are named.

use serde_json::json;

use super::*;

#[test]
fn every_built_in_tool_refuses_an_unknown_argument_by_name() {
    let sandbox = obedient();
    sandbox.allow_all().configure(json!({ "web_search": { "provider": "searxng" } }));
    sandbox.write(sandbox.config.join("skills/tides/SKILL.md"), "---\ndescription: Tides\n---\nHigh water.");
    let agent = Agent::in_sandbox(sandbox);
    let tools = agent.offered();
    assert!(tools.contains(&"skill".to_owned()) && tools.contains(&"websearch".to_owned()), "{tools:?}");
    for tool in tools.iter().filter(|tool| *tool != "call_tool") {
        let result = agent.call(tool, json!({ "dry_run": true }));
        assert_contains(&result, "`dry_run` is unknown, so nothing was done. Known arguments: ");
    }
    assert_contains(&agent.call("call_tool", json!({ "name": "read", "dry_run": true })), "`dry_run` is no argument");
    let result = agent.call("bash", json!({ "command": "touch made", "sudo": true }));
    assert_contains(&result, "Known arguments: command, timeout, background, workdir");
    assert!(!agent.path("made").exists());

    let todo = json!({ "content": "a", "status": "pending", "due": "Monday" });
    assert_contains(&agent.call("todowrite", json!({ "todos": [todo] })), "`todos` item 1: `due` is unknown");
    let question = json!({ "question": "Which?", "options": [{ "label": "a" }, { "label": "b", "default": true }] });
    let result = agent.call("question", json!({ "questions": [question] }));
    assert_contains(&result, "`questions` item 1: `options` item 2: `default` is unknown");
}

#[test]
fn spellings_that_disagree_and_values_of_the_wrong_type_are_errors() {
    let agent = Agent::new();
    agent.write("a", "one\n");
    for (tool, arguments, error) in [
        ("read", json!({ "path": "a", "file_path": "b" }), "`path` and `file_path` disagree"),
        ("read", json!({ "path": "a", "limit": 1, "end_line": 5 }), "`limit` and `end_line` disagree"),
        ("read", json!({ "path": "a", "offset": -1 }), "`offset` must be a whole number"),
        ("bash", json!({ "command": "true", "cwd": ".", "workdir": ".." }), "`cwd` and `workdir` disagree"),
        ("grep", json!({ "pattern": "a", "-i": true, "case_sensitive": true }), "disagree"),
        ("grep", json!({ "pattern": "a", "-c": 1 }), "`-c` is unknown"),
        ("grep", json!({ "pattern": "a", "output_mode": "all" }), "must be one of content, files_with_matches, count"),
        ("task", json!({ "prompt": "a", "worktree": false, "isolation": "worktree" }), "disagree"),
    ] {
        assert_contains(&agent.call(tool, arguments), error);
    }
    assert_eq!(agent.call("read", json!({ "path": "a", "filePath": "a", "limit": 1.0 })), "1→one\n");
}

#[test]
fn no_alias_is_in_a_schema() {
    let agent = Agent::new();
    agent.offered();
    let request = agent.model.request(0);
    for alias in ["workdir", "run_in_background", "output_mode", "head_limit", "old_text", "active_form", "isolation"] {
        assert!(!request.contains(&format!("\"{alias}\"")), "{alias} costs tokens");
    }
}

#[test]
fn grep_takes_the_options_of_ripgrep() {
    let agent = Agent::new();
    agent.write("a.rs", "one\nTwo\nthree\nfour\ntwo(\n");
    agent.write("b.py", "two\n");
    agent.write("c.txt", "x\ry\rz\r");
    for (arguments, expected) in [
        (json!({ "pattern": "two", "-i": true, "type": "rust" }), "a.rs:2:Two\na.rs:5:two(\n"),
        (json!({ "pattern": "TWO", "case_sensitive": false, "max_matches_per_file": 1 }), "a.rs:2:Two\nb.py:1:two\n"),
        (json!({ "pattern": "two(", "literal": true, "-n": false }), "a.rs:two(\n"),
        (json!({ "pattern": "three", "-C": 1 }), "a.rs-2-Two\na.rs:3:three\na.rs-4-four\n"),
        (json!({ "pattern": "three", "-B": 2, "-A": 0, "-C": 1 }), "a.rs-1-one\na.rs-2-Two\na.rs:3:three\n"),
        (json!({ "pattern": "^y$", "-A": "1" }), "c.txt:2:y\nc.txt-3-z\n"),
        (json!({ "pattern": "one.Two", "multiline": true }), "a.rs:1:one\na.rs:2:Two\n"),
        (json!({ "pattern": "two", "ignoreCase": true, "output_mode": "files_with_matches" }), "a.rs\nb.py\n"),
        (json!({ "pattern": "two", "-i": true, "output_mode": "count" }), "a.rs:2\nb.py:1\n"),
        (
            json!({ "pattern": "o", "head_limit": 2, "offset": 1 }),
            "a.rs:2:Two\na.rs:4:four\n[stopped at 2 matches; narrow the search, or go on with offset 3]",
        ),
        (json!({ "pattern": "o", "offset": 3 }), "a.rs:5:two(\nb.py:1:two\n"),
    ] {
        assert_eq!(agent.call("grep", arguments.clone()), expected, "{arguments}");
    }
    assert_contains(&agent.call("glob", json!({ "pattern": "*", "limit": 1 })), "the newest 1 of 3 files");
}

#[test]
fn the_pages_of_a_search_in_a_large_tree_fit_together() {
    let agent = Agent::new();
    let names: Vec<String> = (0..600).map(|n| format!("d{}/f{:03}", n / 100, n)).collect();
    for name in &names {
        agent.write(name, "common\n");
    }
    let mut found = Vec::new();
    for offset in [0, 250, 500] {
        let page = json!({ "pattern": "common", "names_only": true, "head_limit": 250, "offset": offset });
        found.extend(agent.call("grep", page).lines().filter(|line| !line.starts_with('[')).map(str::to_owned));
    }
    assert_eq!(found, names);
}

#[test]
fn file_tools_take_line_ranges_and_lists_of_edits() {
    let agent = Agent::new();
    agent.write("f", "a\nb\nb\nc\n");
    let page = agent.call("read", json!({ "absolute_path": agent.path("f"), "start_line": 2, "end_line": 3 }));
    assert_eq!(page, "2→b\nb\n[lines 2 to 3 of 4; read on with offset 4]");

    let edits = json!([{ "oldText": "a", "newText": "A" }, { "oldText": "z", "newText": "Z" }]);
    assert_contains(&agent.call("edit", json!({ "path": "f", "edits": edits })), "edit 2: old_string was not found");
    let counted = |count| json!({ "path": "f", "old_string": "b", "new_string": "B", "expected_replacements": count });
    assert_contains(&agent.call("edit", counted(3)), "occurs 2 time(s), not 3");
    assert_eq!(agent.read("f"), "a\nb\nb\nc\n");
    agent.call("edit", counted(2));
    let edits = json!([{ "oldText": "a", "newText": "A" }, { "oldText": "c", "newText": "C" }]);
    agent.call("edit", json!({ "path": "f", "edits": edits, "instruction": "Use capitals" }));
    assert_eq!(agent.read("f"), "A\nB\nB\nC\n");
}

#[test]
fn a_command_takes_a_directory_a_list_of_words_and_the_background() {
    let agent = Agent::new();
    agent.write("svc/only here", "found\n");
    let listed = json!({ "command": ["cat", "only here"], "workdir": "svc", "description": "Look" });
    assert_eq!(agent.call("bash", listed), "found\n");
    assert_contains(&agent.call("bash", json!({ "cmd": "touch made", "cwd": "nowhere" })), "is not a directory");
    assert_contains(&agent.call("bash", json!({ "cmd": "ls", "cwd": agent.data })), "data directory");
    assert_contains(&agent.call("bash", json!({ "cmd": "sleep 600", "timeout_ms": 50 })), "timed out after 50 ms");
    let started = agent.call("bash", json!({ "command": "sleep 600", "run_in_background": true }));
    let id = started.strip_prefix("[started as job ").expect(&started).trim_end_matches(']');
    assert_eq!(agent.call("job", json!({ "bash_id": id, "stop": true })), "[stopped]");
    let started = agent.call("bash", json!({ "command": "true", "background": true, "timeout": 50 }));
    assert_contains(&started, "timeout does not apply to a job");
}

#[test]
fn rules_and_approvals_see_the_directory_of_a_command() {
    let sandbox = obedient();
    sandbox.configure(json!({ "permission": { "bash": "allow", "read": { "vault/*": "deny" } } }));
    sandbox.write("vault/key", "secret");
    let agent = Agent::in_sandbox(sandbox);
    assert_contains(&agent.call("bash", json!({ "command": "cat key", "workdir": "vault" })), "Permission denied");

    agent.start("bash", json!({ "command": "touch made", "workdir": "~" }));
    let ask = wait_for("the ask", || agent.server.get("/permission").get(0).cloned());
    assert_eq!(ask["permission"], "external_directory");
    assert_eq!(ask["metadata"]["cwd"], json!(agent.home));
    agent.server.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), json!({ "reply": "once" }));
    agent.result();
    assert!(agent.home.join("made").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn in_the_sandbox_a_command_that_starts_elsewhere_cannot_change_the_projects_config() {
    let agent = Agent::with(json!({ "exec": { "provider": "sandbox" } }));
    let config = agent.write("tidecode.json", "{}");
    let command = format!("pwd; echo '{{ }}' > '{}'", config.display());
    let result = agent.call("bash", json!({ "command": command, "workdir": "/usr" }));
    assert!(result.starts_with("/usr\n") && result.contains("Read-only"), "{result}");
    assert_eq!(agent.read(config), "{}");
}

#[test]
fn undo_does_not_delete_an_ignored_file_that_a_command_moved_from_its_directory() {
    let agent = Agent::new();
    agent.write(".gitignore", "build/\n");
    agent.write("build/notes", "mine\n");
    agent.shell("git init -q; git add -A; git commit -qm first").success();
    agent.call("bash", json!({ "command": "mv notes ../kept", "workdir": "build" }));
    assert!(!agent.path("build/notes").exists());
    agent.server.post(&format!("/session/{}/revert", agent.session), json!({}));
    assert_eq!(agent.shell("cat kept build/notes").stdout, "mine\n");
}

#[test]
fn to_dos_and_questions_need_no_ids() {
    let agent = Agent::new();
    let todo = json!({ "id": 1, "content": "Test", "status": "in_progress", "activeForm": "Testing" });
    agent.call("TodoWrite", json!({ "todos": [todo] }));
    assert_eq!(agent.server.get(&format!("/session/{}/todo", agent.session))[0]["content"], "Test");

    let question =
        json!({ "question": "Which?", "multiSelect": true, "options": [{ "label": "a" }, { "label": "b" }] });
    agent.start("question", json!({ "questions": [question] }));
    let ask = wait_for("the question", || agent.server.get("/question").get(0).cloned());
    agent.server.post(&format!("/question/{}/reply", ask["id"].as_str().unwrap()), json!({ "answers": [["a", "b"]] }));
    assert_contains(&agent.result(), "a; b");
}
