use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

fn apply(agent: &Agent, patch: &str) -> String {
    agent.call("apply_patch", json!({ "patch": patch }))
}

#[track_caller]
fn check(agent: &Agent, before: &str, hunks: &str, after: &str) -> String {
    agent.write("f", before);
    let result = apply(agent, &format!("--- a/f\n+++ b/f\n{hunks}"));
    assert_eq!(agent.read("f"), after, "{result}");
    result
}

#[test]
fn hunks_apply_despite_wrong_counts_and_never_to_a_guessed_place() {
    let agent = Agent::new();
    check(&agent, "a\nb\nc\n", "@@ -40,9 +40,1 @@\n a\n-b\n+B\n", "a\nB\nc\n");
    check(&agent, "\u{feff}a\r\n\r\nb\r\n", "@@\r\n a\r\n\r\n+x\r\n b\r\n\r\n", "\u{feff}a\r\n\r\nx\r\nb\r\n");
    check(&agent, "x\nx\nx\n", "@@ -2 +2 @@\n-x\n+y\n", "x\ny\nx\n");
    check(&agent, "a\nb\n", "@@ -1,0 +2 @@\n+x\n", "a\nx\nb\n");
    check(&agent, "a", "@@\n a\n+b\n\\ No newline at end of file\n", "a\nb");
    check(&agent, "-- a\nz\n", "@@\n--- a\n+++ b\n z\n", "++ b\nz\n");
    assert_contains(&check(&agent, "x\nx\n", "@@ -9 +9 @@\n-x\n+y\n", "x\nx\n"), "several places");
    assert_contains(&check(&agent, "a\n", "@@\n-b\n+c\n", "a\n"), "hunk 1 does not match");
    assert_contains(&check(&agent, "a\n", "@@\n-a\nc\n", "a\n"), "Line 5");
    assert_contains(&apply(&agent, "please change a to b"), "names no file");
}

#[test]
fn a_patch_changes_all_files_or_none() {
    let agent = Agent::new();
    agent.write("one", "1\n");
    agent.write("two", "2\n");
    let first = "--- a/one\n+++ b/one\n@@\n-1\n+one\n";
    for second in ["--- a/two\n+++ b/two\n@@\n-3\n+three\n", "--- /dev/null\n+++ b/two\n@@\n+new\n"] {
        assert_contains(&apply(&agent, &format!("{first}{second}")), "Nothing was changed");
        assert_eq!([agent.read("one"), agent.read("two")], ["1\n", "2\n"]);
    }
}

#[test]
fn what_git_diff_prints_is_applied() {
    let agent = Agent::new();
    let script = "git init -q; seq 30 > 'long one'; seq 9 > moved; echo x > gone; echo s > run; printf e > end
        git add -A; git commit -qm a
        seq 30 | sed 's/^2$/two/; s/^28$/late/' > 'long one'; mkdir d; git mv moved d/here; rm gone; chmod +x run
        echo f > end; echo n > café; touch empty
        git add -A; git write-tree > ../tree; git diff --cached -M; git reset -q --hard";
    let result = apply(&agent, agent.shell(script).success());
    assert_eq!(agent.shell("git add -A; git write-tree").success(), agent.read("../tree"), "{result}");
}

#[test]
fn the_begin_patch_form_is_applied() {
    let agent = Agent::new();
    fs::set_permissions(agent.write("a.py", "def f():\n  x\ndef g():\n  x\n"), PermissionsExt::from_mode(0o750))
        .unwrap();
    agent.write("old", "");
    let patch = "*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n@@ def g():\n-  x\n+  y\n\
                 *** Add File: new\n+hello\n*** Delete File: old\n*** End Patch";
    apply(&agent, patch);
    assert_eq!([agent.read("b.py"), agent.read("new")], ["def f():\n  x\ndef g():\n  y\n", "hello\n"]);
    assert_eq!(fs::metadata(agent.path("b.py")).unwrap().permissions().mode() & 0o777, 0o750);
    assert!(!agent.path("a.py").exists() && !agent.path("old").exists());
}

#[test]
fn in_the_begin_patch_form_a_hunk_goes_to_its_first_fit_or_to_the_end_of_the_file() {
    let agent = Agent::new();
    let check = |hunks: &str, after: &str| {
        agent.write("f", "x\na\nx\n");
        let result = apply(&agent, &format!("*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch"));
        assert_eq!(agent.read("f"), after, "{result}");
        result
    };
    assert_contains(&check("@@\n-x\n+y\n", "y\na\nx\n"), "went to the first, at line 1");
    check("@@\n-x\n+y\n@@\n-x\n+z\n", "y\na\nz\n");
    check("@@\n-x\n+y\n*** End of File\n", "x\na\ny\n");
    check("@@ a\n+y\n*** End of File\n", "x\na\nx\ny\n");
}
