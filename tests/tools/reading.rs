use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::*;

#[test]
fn read_numbers_lines_and_says_how_to_go_on() {
    let agent = Agent::new();
    let read = |path| agent.call("read", json!({ "file_path": path }));
    agent.write("d/a.txt", "\u{feff}one\r\ntwo\r\n\r\nfour");
    assert_eq!(read("d/a.txt"), "1→one\ntwo\n\nfour\n");
    assert_eq!(
        agent.call("read", json!({ "file_path": "d/a.txt", "offset": 2, "limit": 1 })),
        "2→two\n[lines 2 to 2 of 4; read on with offset 3]"
    );
    assert_contains(&agent.call("read", json!({ "file_path": "d/a.txt", "offset": 9 })), "there are 4 lines");
    agent.write("long", "x\n".repeat(2500));
    assert_contains(&read("long"), "[lines 1 to 2000 of 2500; read on with offset 2001]");
    agent.write("empty", "");
    assert_eq!(read("empty"), "[empty]");
    assert_eq!(read("."), "d/\nempty\nlong\n");
    assert_contains(&read("nowhere"), "nowhere: No such file");
    agent.write("a.out", b"\x7fELF\0\0");
    assert_contains(&read("a.out"), "binary");
}

#[test]
fn read_attaches_an_image() {
    let agent = Agent::new();
    agent.write("dot", b"GIF89a\x01\0\x01\0\0\0\0;");
    assert_contains(&agent.call("read", json!({ "file_path": "dot" })), "image/gif");
    assert!(agent.model.request(1).contains("data:image/gif;base64,R0lGODlhAQABAAAAADs="));
}

#[test]
fn a_huge_line_is_cut_and_special_files_are_refused() {
    let agent = Agent::new();
    agent.write("line", format!("{}needle{}", "é".repeat(13_000_000), "x".repeat(24_000_000)));
    agent.shell("mkfifo pipe").success();
    let read = agent.call("read", json!({ "file_path": "line" }));
    assert_eq!(read, format!("1→{} [line cut]\n", "é".repeat(2000)));
    let found = agent.call("grep", json!({ "pattern": "needle" }));
    assert!(found.len() < 400 && found.starts_with("line:1:[cut]é") && found.contains("needle"), "{found}");
    for path in ["pipe", "/dev/zero"] {
        for (tool, arguments) in calls_on(path) {
            assert_contains(&agent.call(tool, arguments), "not a regular file");
        }
    }
}

#[test]
fn grep_finds_lines_in_what_git_does_not_ignore() {
    let agent = Agent::new();
    for path in ["b.rs", "a/x.rs", "a/y.txt", ".github/ci.yml", "target/out.rs", ".git/config"] {
        agent.write(path, "first\r\nneedle\r\n");
    }
    agent.write(".gitignore", "target\n");
    agent.write("binary", "needle\0");
    let grep = |arguments| agent.call("grep", arguments);
    assert_eq!(
        grep(json!({ "pattern": "^needle$" })),
        ".github/ci.yml:2:needle\na/x.rs:2:needle\na/y.txt:2:needle\nb.rs:2:needle\n"
    );
    assert_eq!(grep(json!({ "pattern": "(?i)NEED", "include": "*.rs" })), "a/x.rs:2:needle\nb.rs:2:needle\n");
    assert_eq!(grep(json!({ "pattern": "needle", "path": "target" })), "target/out.rs:2:needle\n");
    assert_contains(&grep(json!({ "pattern": "needle", "max_count": 1 })), "needle\n[stopped at 1 match;");
    assert_contains(&grep(json!({ "pattern": "(" })), "Invalid regular expression");
    assert_contains(&grep(json!({ "pattern": "x", "path": "nowhere" })), "No such file");
}

#[test]
fn grep_parts_groups_of_context_and_keeps_leading_lines_with_their_match() {
    let agent = Agent::new();
    agent.write("f", "a\nhit\nb\nc\n".repeat(3));
    let page =
        |offset: usize| agent.call("grep", json!({ "pattern": "hit", "context": 1, "max_count": 2, "offset": offset }));
    assert_eq!(
        page(0),
        "f-1-a\nf:2:hit\nf-3-b\n--\nf-5-a\nf:6:hit\nf-7-b\n\
         [stopped at 2 matches; narrow the search, or go on with offset 6]"
    );
    assert_eq!(page(6), "f-9-a\nf:10:hit\nf-11-b\n");
    assert_contains(&agent.call("grep", json!({ "pattern": "hit", "context": 1, "head_limit": 1 })), "offset 1]");
}

#[test]
fn glob_lists_the_newest_first() {
    let agent = Agent::new();
    for (age, path) in (0..).zip(["src/deep/new.rs", "top.rs", "src/old.rs", "notes.md"]) {
        let time = SystemTime::now() - Duration::from_secs(age * 100);
        File::open(agent.write(path, "")).unwrap().set_modified(time).unwrap();
    }
    let glob = |pattern: &str| agent.call("glob", json!({ "pattern": pattern }));
    assert_eq!(glob("*.rs"), "src/deep/new.rs\ntop.rs\nsrc/old.rs\n");
    assert_eq!(glob("src/*.rs"), "src/old.rs\n");
    assert_eq!(glob(&format!("{}/**/*.{{md,txt}}", agent.project.display())), "notes.md\n");
    assert_eq!(glob("*.go"), "[no files]");
}

#[test]
fn a_large_tree_is_searched_whole_and_its_results_are_bounded() {
    let agent = Agent::new();
    for n in 0..1100 {
        agent.write(format!("d{}/f{n}", n % 7), format!("common\nrare{n}\n"));
    }
    assert_eq!(agent.call("grep", json!({ "pattern": "rare.?77$" })).lines().count(), 10);
    assert_contains(&agent.call("grep", json!({ "pattern": "common" })), "[stopped at 500 matches");
    assert_contains(&agent.call("glob", json!({ "pattern": "f*" })), "[the newest 1000 of 1100 files");
}

#[test]
fn grep_shows_no_line_of_a_file_that_may_not_be_read() {
    // A deny rule, and with no rules the default for secrets.
    for permission in [json!({ "allow": ["*"], "deny": ["read *.env"] }), json!({})] {
        let sandbox = obedient();
        sandbox.configure(json!({ "permission": permission }));
        let agent = Agent::in_sandbox(sandbox);
        agent.write(".env", "KEY=hunter2\n");
        agent.write("deep/.env", "KEY=hunter2\n");
        agent.write("main.rs", "KEY\n");
        std::os::unix::fs::symlink(".env", agent.path("innocent.txt")).unwrap();
        let skipped = "[skipped 2 file(s) that you may not read]";
        assert_eq!(agent.call("grep", json!({ "pattern": "KEY" })), format!("main.rs:1:KEY\n{skipped}"));
        assert_contains(&agent.call("grep", json!({ "pattern": "KEY", "include": ".env" })), skipped);
        if permission.get("deny").is_some() {
            assert_contains(&agent.call("grep", json!({ "pattern": "KEY", "path": "innocent.txt" })), "denied");
        }
        assert!(!agent.model.requests().iter().any(|request| request.contains("hunter2")));
    }
}

#[test]
fn read_numbers_the_first_and_every_tenth_line_and_a_copied_number_is_pointed_out() {
    let agent = Agent::new();
    agent.write("source", format!("{}\n", "x".repeat(39)).repeat(150));
    let page = agent.call("read", json!({ "file_path": "source" }));
    let numbers: Vec<&str> = page.lines().filter_map(|line| Some(line.split_once('→')?.0)).collect();
    assert_eq!(numbers.join(" "), "1 10 20 30 40 50 60 70 80 90 100 110 120 130 140 150");
    assert_eq!(page.len(), 6_085);

    let copy = page.split_inclusive('\n').skip(15).collect::<String>();
    let result = agent.call("write", json!({ "file_path": "copy", "content": copy }));
    assert_contains(&result, "copy: a new line starts with 20→");
    for (offset, limit, number) in [(37, 2, 37), (19, 15, 30)] {
        let page = agent.call("read", json!({ "file_path": "source", "offset": offset, "limit": limit }));
        let result = agent.call("write", json!({ "file_path": format!("from{offset}"), "content": page }));
        assert_contains(&result, &format!("a new line starts with {number}→"));
    }

    let table = "id\tname\n10→ten\n20→twenty\n";
    assert_eq!(agent.call("write", json!({ "file_path": "table", "content": table })), "Created table (+3 -0)");
    assert_eq!(agent.call("read", json!({ "file_path": "table" })), "1→id\tname\n2→10→ten\n3→20→twenty\n");
}
