use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::SystemTime;

use serde_json::json;

use super::*;

#[track_caller]
fn check(agent: &Agent, before: &[u8], (old, new): (&str, &str), after: &[u8]) -> String {
    let path = agent.write("f.txt", before);
    let result = agent.edit("f.txt", old, new);
    assert_eq!(fs::read(path).unwrap().escape_ascii().to_string(), after.escape_ascii().to_string(), "{result}");
    result
}

#[test]
fn an_lf_edit_keeps_crlf_mixed_endings_and_the_bom() {
    let agent = Agent::new();
    check(&agent, b"a\r\nb\r\nc", ("a\nb", "a\nx\ny"), b"a\r\nx\r\ny\r\nc");
    check(&agent, b"a\r\nb\nc\r\nd\r\n", ("a\nb\nc\n", "a\nb\nnew\nc\n"), b"a\r\nb\nnew\r\nc\r\nd\r\n");
    check(&agent, b"a\nb\r\nc\n", ("b", "B"), b"a\nB\r\nc\n");
    check(&agent, b"\xef\xbb\xbfa\r\nb\r\n", ("a\n", "z\n"), b"\xef\xbb\xbfz\r\nb\r\n");
    check(&agent, b"a\nb\n", ("a\r\nb", "c\r\nd"), b"c\nd\n");
    check(&agent, b"a\rb\rc\r", ("a\nb", "a\nx\ny"), b"a\rx\ry\rc\r");
    assert_eq!(agent.call("read", json!({ "file_path": "f.txt", "offset": 3 })), "3→y\nc\n");
    assert_eq!(agent.call("grep", json!({ "pattern": "^y$" })), "f.txt:3:y\n");
    agent.call("apply_patch", json!({ "patch": "--- a/f.txt\n+++ b/f.txt\n@@\n x\n-y\n+z\n" }));
    assert_eq!(agent.read("f.txt"), "a\rx\rz\rc\r");
    check(&agent, b"10%\r20%\nb\n", ("10%\r20%", "done"), b"done\nb\n");

    agent.write("w.txt", "\u{feff}old\r\n");
    agent.call("read", json!({ "file_path": "w.txt" }));
    agent.call("write", json!({ "file_path": "w.txt", "content": "one\ntwo\n" }));
    assert_eq!(agent.read("w.txt"), "\u{feff}one\r\ntwo\r\n");
}

#[test]
fn bytes_that_are_not_utf8_stay() {
    let agent = Agent::new();
    check(&agent, b"caf\xe9\nold\n", ("old", "new"), b"caf\xe9\nnew\n");
    agent.call("read", json!({ "file_path": "f.txt" }));
    assert_contains(&agent.call("write", json!({ "file_path": "f.txt", "content": "caf\u{fffd}\n" })), "would lose");
    check(&agent, b"\xff\xfea\0\r\0\n\0b\0", ("a\nb", "é\nb"), b"\xff\xfe\xe9\0\r\0\n\0b\0");
    assert_eq!(agent.call("read", json!({ "file_path": "f.txt" })), "1→é\nb\n");
    check(&agent, b"\xfe\xff\0a\0b", ("a", "c"), b"\xfe\xff\0c\0b");
    let broken = b"\xff\xfea\0\0\xd8b\0";
    assert_contains(&check(&agent, broken, ("a", "c"), broken), "binary");
}

#[test]
fn edit_through_a_symlink_keeps_link_and_mode() {
    let agent = Agent::new();
    let script = agent.write("bin/run.sh", "echo old\n");
    fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
    symlink("bin/run.sh", agent.path("link")).unwrap();
    assert_contains(&agent.edit("link", "old", "new"), "bin/run.sh");
    assert_eq!(agent.read("bin/run.sh"), "echo new\n");
    assert!(agent.path("link").is_symlink());
    assert_eq!(fs::metadata(&script).unwrap().permissions().mode() & 0o777, 0o755);

    fs::hard_link(&script, agent.path("twin")).unwrap();
    agent.edit("twin", "echo new", "true");
    assert_eq!(agent.read("bin/run.sh"), "true\n");

    symlink("later/made.txt", agent.path("dangling")).unwrap();
    agent.call("write", json!({ "file_path": "dangling", "content": "x" }));
    assert_eq!(agent.read("later/made.txt"), "x");
    assert!(agent.path("dangling").is_symlink());

    symlink("loop", agent.path("loop")).unwrap();
    assert_contains(&agent.edit("loop", "a", "b"), "symbolic links");
    fs::set_permissions(agent.write("locked", "a"), Permissions::from_mode(0o444)).unwrap();
    assert_contains(&agent.edit("locked", "a", "b"), "read-only");
}

#[test]
fn a_save_after_the_read_survives_and_a_new_mtime_blocks_nothing() {
    let agent = Agent::new();
    let read = || agent.call("read", json!({ "file_path": "f.txt" }));
    let write = |content| agent.call("write", json!({ "file_path": "f.txt", "content": content }));
    let path = agent.write("f.txt", "a\nb\n");
    read();
    agent.write("f.txt", "a\nb\nmine\n");
    assert_contains(&write("theirs"), "changed since you read it");
    assert_contains(&agent.edit("f.txt", "a", "A"), "other changes since you read it");
    assert_contains(&write("theirs again"), "changed since you read it");
    assert_eq!(agent.read("f.txt"), "A\nb\nmine\n");

    read();
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    write("first");
    write("second");
    assert_eq!(agent.read("f.txt"), "second");
}

#[test]
fn a_save_during_the_approval_survives() {
    let agent = Agent::in_sandbox(obedient());
    for (name, before) in [("old.txt", Some("before\n")), ("new.txt", None)] {
        if let Some(before) = before {
            agent.write(name, before);
            agent.call("read", json!({ "file_path": name }));
        }
        agent.start("write", json!({ "file_path": name, "content": "theirs\n" }));
        let ask = wait_for("the ask", || Some(agent.server.get("/permission")[0]["id"].as_str()?.to_owned()));
        agent.write(name, "mine\n");
        agent.server.post(&format!("/permission/{ask}/reply"), json!({ "reply": "once" }));
        assert_contains(&agent.result(), "changed");
        assert_eq!(agent.read(name), "mine\n");
    }
}

#[test]
fn of_edits_to_one_file_at_once_each_lands_or_says_that_it_did_not() {
    let agent = Agent::new();
    let padding = "padding\n".repeat(20_000);
    agent.write("f.txt", (0..8).map(|n| format!("old{n}\n")).collect::<String>() + &padding);
    let results: Vec<String> = std::thread::scope(|scope| {
        let agent = &agent;
        let edit = move |n| {
            let edit = json!({ "path": "f.txt", "old_string": format!("old{n}"), "new_string": format!("new{n}") });
            scope.spawn(move || agent.call_in(&agent.server.create_session(), "edit", edit))
        };
        (0..8).map(edit).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let content = agent.read("f.txt");
    for (n, result) in results.iter().enumerate() {
        assert_eq!(content.contains(&format!("new{n}")), result.starts_with("Changed"), "{result}");
    }
    assert!(content.contains("new") && content.ends_with(&padding));
}

#[test]
fn ambiguity_is_an_error_and_a_loose_match_keeps_the_indentation() {
    let agent = Agent::new();
    assert_contains(&check(&agent, b"x\nx\n", ("x", "y"), b"x\nx\n"), "occurs 2 times");
    assert_contains(&check(&agent, b"aaa", ("aa", "b"), b"aaa"), "occurs 2 times");
    assert_contains(&check(&agent, b" a\n b\n  a\n  b\n", ("a\nb", "c"), b" a\n b\n  a\n  b\n"), "occurs 2 times");
    assert_contains(&check(&agent, b"x\n", ("z", "y"), b"x\n"), "not found");

    let change = ("if a:\n    b()", "if a:\n    if c:\n        b()\nd()");
    let result = check(&agent, b"  if a:\n      b()\n", change, b"  if a:\n      if c:\n          b()\n  d()\n");
    assert_contains(&result, "loose");
    check(&agent, b"\tif a:\r\n\t\tb()\r\n", change, b"\tif a:\r\n\t\tif c:\r\n\t\t\tb()\r\n\td()\r\n");

    agent.write("f.txt", "x\nx\n");
    agent.call("edit", json!({ "file_path": "f.txt", "old_string": "x", "new_string": "$0", "replace_all": true }));
    assert_eq!(agent.read("f.txt"), "$0\n$0\n");
}

#[test]
fn a_loose_match_moves_no_line_to_another_block() {
    let agent = Agent::new();
    let file = b"def f():\n    if a:\n        x()\n    y()\n";
    for old in ["    if a:\n        x()\n        y()", "if a:\nx()\ny()", "x()\n        y()"] {
        let result = check(&agent, file, (old, &old.replace("y()", "y(1)")), file);
        assert_contains(&result, "differs from the file in relative indentation");
    }
    assert_contains(&agent.edit("f.txt", "    if a:\n        x()\n        y()", "z()"), "4→    y()\n");
    for old in ["if a:\n    x()\ny()", "\tif a:\n\t\tx()\n\ty()", "def f():\n  if a:\n    x()\n  y()"] {
        check(&agent, file, (old, &old.replace("y()", "y(1)")), b"def f():\n    if a:\n        x()\n    y(1)\n");
    }
}

/// A limit on the size of files stands in for the full disk: both fail a write part of the way through.
#[test]
fn a_write_that_runs_out_of_room_leaves_the_old_content() {
    let sandbox = obedient();
    sandbox.allow_all();
    let big = format!("old\n{}", format!("{}\n", "x".repeat(999)).repeat(5000));
    sandbox.write("big.txt", &big);
    let mut limited = sandbox.program("bash");
    let server = Server::start(limited.args(["-c", "trap '' XFSZ; ulimit -f 4096; exec \"$0\" serve", BINARY]));
    let agent = Agent { session: server.create_session(), server, sandbox };
    assert_contains(&agent.edit("big.txt", "old", "new"), "File too large");

    let patch = "--- /dev/null\n+++ b/made/a.txt\n@@\n+a\n--- a/big.txt\n+++ b/big.txt\n@@\n-old\n+new\n";
    assert_contains(&agent.call("apply_patch", json!({ "patch": patch })), "Nothing was changed");
    assert!(agent.read("big.txt") == big);
    assert_eq!(fs::read_dir(&agent.project).unwrap().count(), 1, "a staged file or directory was left");
}

#[test]
fn no_file_tool_opens_the_data_directory() {
    let agent = Agent::new();
    symlink(&agent.data, agent.path("data")).unwrap();
    for path in ["data/listen.json", "~/.local/share/tidecode/listen.json", "missing/../data/listen.json"] {
        for (tool, arguments) in calls_on(path) {
            assert_contains(&agent.call(tool, arguments), "data directory");
        }
    }
    assert_eq!(agent.call("grep", json!({ "pattern": "base_url", "path": "~" })), "[no matches]");
}

#[test]
fn a_failed_edit_tells_nothing_of_a_file_that_may_not_be_read() {
    let agent = Agent::with(json!({ "permission": { "deny": ["read *.env", "edit *.env"] } }));
    agent.write(".env", "KEY=abc\n");
    for guess in ["KEY=a", "KEY=z"] {
        assert_contains(&agent.edit(".env", guess, "x"), "Permission denied");
    }
}

#[test]
fn an_edit_keeps_extended_attributes() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    let agent = Agent::new();
    let path = agent.write("tagged.txt", "old\n");
    match setxattr(&path, "user.origin", b"the harbour", XattrFlags::empty()) {
        Err(rustix::io::Errno::NOTSUP) => return eprintln!("skipped: this file system has no extended attributes"),
        set => set.unwrap(),
    }
    agent.edit("tagged.txt", "old", "new");
    assert_eq!(agent.read("tagged.txt"), "new\n");
    let mut value = [0_u8; 32];
    let length = getxattr(&path, "user.origin", &mut value[..]).unwrap();
    assert_eq!(&value[..length], b"the harbour");
}
