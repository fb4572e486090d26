//! Encodings, characters that look alike, and names that are not UTF-8.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;

/// "表示 = 1" in Shift JIS. The second byte of the first character is a backslash.
const SHIFT_JIS: &[u8] = b"\x95\x5c\x8e\xa6 = 1\nend\n";

#[test]
fn a_change_that_a_files_encoding_may_not_hold_is_refused() {
    let agent = Agent::new();
    for before in [SHIFT_JIS, b"caf\xe9 = 1\nend\n", b"\x1b$BI=\x1b(B = 1\nend\n"] {
        let path = agent.write("f", before);
        agent.call("read", json!({ "path": "f" }));
        for (tool, arguments) in [
            ("edit", json!({ "path": "f", "old_string": "end", "new_string": "終" })),
            ("write", json!({ "path": "f", "content": "終\n" })),
            ("write", json!({ "path": "f", "content": "é\r\n" })),
            ("apply_patch", json!({ "patch": "*** Update File: f\n@@\n-end\n+終\n" })),
            ("apply_patch", json!({ "patch": "*** Delete File: f\n*** Add File: f\n+終\n" })),
        ] {
            assert_contains(&agent.call(tool, arguments), "it is not UTF-8");
            assert_eq!(fs::read(&path).unwrap(), before);
        }
        agent.edit("f", "= 1\nend", "= 2");
        assert_eq!(fs::read(&path).unwrap(), [before.strip_suffix(b"1\nend\n").unwrap(), b"2\n"].concat());
    }
    agent.write("f", SHIFT_JIS);
    assert_contains(&agent.edit("f", "\\", "/"), "it is not UTF-8");
    agent.write("f", b"a\0\n\0");
    assert_contains(&agent.call("apply_patch", json!({ "patch": "*** Update File: f\n@@\n+b\n" })), "binary");
}

#[test]
fn text_that_is_copied_as_shown_from_latin_1_is_refused_with_the_reason() {
    let agent = Agent::new();
    agent.write("f", b"name = \"Jos\xe9 Garc\xeda\"\nx = 1\n");
    let shown = "name = \"Jos\u{fffd} Garc\u{fffd}a\"";
    assert_contains(&agent.edit("f", shown, "name = 0"), "Edit only its ASCII text");
    for hunk in [format!("@@\n {shown}\n"), format!("@@ {shown}\n")] {
        let patch = format!("*** Update File: f\n{hunk}-x = 1\n+x = 2\n");
        assert_contains(&agent.call("apply_patch", json!({ "patch": patch })), "Edit only its ASCII text");
    }
    assert_contains(&agent.edit("f", "x = 3", "x = 2"), "not found");
}

#[test]
fn a_wildcard_matches_a_byte_that_is_not_utf8_and_never_half_a_character() {
    let agent = Agent::new();
    agent.write("f", b"caf\xe9 = 1\ncaf\xc3\xa9 = 2\n");
    let (latin, sound) = ("f:1:caf\u{fffd} = 1\n", "f:2:café = 2\n");
    for multiline in [false, true] {
        let grep = |pattern: &str| agent.call("grep", json!({ "pattern": pattern, "multiline": multiline }));
        for pattern in ["caf.*1", "caf[^ ] = 1", "caf\u{fffd}", r"(?-u:\xe9).="] {
            assert_eq!(grep(pattern), latin, "{pattern}");
        }
        assert_eq!(grep("caf. ="), [latin, sound].concat());
        assert_eq!(grep("caf.. ="), "[no matches]");
    }
}

#[test]
fn a_write_keeps_utf16_and_the_byte_order_mark_whatever_its_line_endings() {
    let agent = Agent::new();
    let cases: [(&[u8], &str, &[u8]); 3] = [
        (b"\xff\xfea\0\n\0", "é\r\n", b"\xff\xfe\xe9\0\r\0\n\0"),
        (b"\xfe\xff\0a", "\u{feff}b", b"\xfe\xff\0b"),
        (b"\xef\xbb\xbfa\n", "b\r\n", b"\xef\xbb\xbfb\r\n"),
    ];
    for (before, content, after) in cases {
        let path = agent.write("f", before);
        agent.call("read", json!({ "path": "f" }));
        agent.call("write", json!({ "path": "f", "content": content }));
        assert_eq!(fs::read(path).unwrap(), after);
    }
}

#[test]
fn a_name_that_only_looks_like_one_files_reaches_that_file() {
    let agent = Agent::new();
    let real = "Cafe\u{301}/Ann\u{2019}s 9\u{202f}AM.txt";
    let typed = "Caf\u{e9}/Ann's 9 AM.txt";
    agent.write(real, "old\n");
    let result = agent.call("read", json!({ "path": typed }));
    assert!(result.starts_with("1→old\n[the real name is") && result.contains("\\u{202f}"), "{result}");
    assert_contains(&agent.call("grep", json!({ "path": typed, "pattern": "old" })), real);
    agent.edit(typed, "old", "edited");
    assert_eq!(agent.read(real), "edited\n");
    agent.call("write", json!({ "path": typed, "content": "written\n" }));
    assert_eq!(agent.read(real), "written\n");

    agent.write("a\u{a0}b", "1\n");
    agent.write("a\u{202f}b", "2\n");
    assert_contains(&agent.call("read", json!({ "path": "a b" })), "several look like it");
    agent.call("apply_patch", json!({ "patch": "*** Update File: a\u{a0}b\n*** Move to: a b\n" }));
    assert_eq!(agent.call("read", json!({ "path": "a b" })), "1→1\n");
}

#[test]
fn rules_judge_the_file_that_a_look_alike_name_reaches() {
    let agent = Agent::with(json!({ "permission": { "deny": ["read my\u{2013}keys"] } }));
    agent.write("my\u{2013}keys", "secret");
    assert_contains(&agent.call("read", json!({ "path": "my-keys" })), "Permission denied");
}

#[test]
fn text_that_only_looks_like_the_files_is_matched_and_its_characters_stay() {
    let agent = Agent::new();
    agent.write("f", "It\u{2019}s \u{201c}low\u{201d}\u{a0}tide \u{2014} cafe\u{301}\nend\n");
    let result = agent.edit("f", "It's \"low\" tide - caf\u{e9}", "It's \"high\" tide - caf\u{e9}!");
    assert_contains(&result, "look alike");
    let edited = "It\u{2019}s \u{201c}high\u{201d}\u{a0}tide \u{2014} cafe\u{301}!\n";
    assert_eq!(agent.read("f"), format!("{edited}end\n"));
    agent.call("apply_patch", json!({ "patch": "*** Update File: f\n@@\n It's \"high\" tide - caf\u{e9}!\n-end\n" }));
    assert_eq!(agent.read("f"), edited);

    agent.write("f", "a\u{a0}b a\u{2009}b caf\u{e9}\n");
    assert_contains(&agent.edit("f", "a b", "c"), "occurs 2 times");
    assert_contains(&agent.edit("f", "cafe", "tea"), "not found");
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "its file systems take only UTF-8 names")]
fn a_name_that_is_not_utf8_stops_no_session() {
    let agent = Agent::new();
    let name = OsStr::from_bytes(b"caf\xe9.txt");
    agent.write(name, "old\n");
    symlink(name, agent.path("link")).unwrap();
    agent.shell("git init -q; git add -A; git commit -qm first").success();
    for path in ["link", "caf\u{fffd}.txt"] {
        for (tool, arguments) in calls_on(path) {
            assert_contains(&agent.call(tool, arguments), "its real path is not UTF-8");
        }
    }
    assert_contains(&agent.call("read", json!({ "path": "." })), "caf\u{fffd}.txt");
    assert_contains(&agent.call("grep", json!({ "pattern": "old" })), "caf\u{fffd}.txt:1:old");
    assert_contains(&agent.call("glob", json!({ "pattern": "*.txt" })), "caf\u{fffd}.txt");
    let command =
        r"echo new > link; mkdir -p output $'d\xe9'; ln -s $'d\xe9' to; touch output/$'\xff' $'d\xe9'/a; echo ok";
    assert!(agent.bash(command).starts_with("ok\n"));
    assert_contains(&agent.call("bash", json!({ "command": "ls", "workdir": "to" })), "not UTF-8");
    assert!(agent.bash("cd to; rm a ../caf*; echo ok").starts_with("ok\n"));
}
