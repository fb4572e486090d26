//! A call that fails says where the text or the file really is.

use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use serde_json::json;

use super::*;

const SOURCE: &str = "\
function send(body) {
  const length = Buffer.byteLength(body);
  this.set('Content-Length', length);
  return this;
}
function json(value) {
  const body = JSON.stringify(value);
  this.set('Content-Type', 'application/json');
  return this;
}
";

fn patch(agent: &Agent, hunks: &str) -> String {
    agent.call("apply_patch", json!({ "patch": format!("--- a/f\n+++ b/f\n{hunks}") }))
}

#[test]
fn a_failed_edit_shows_the_nearest_text_or_the_lines_of_its_matches() {
    let agent = Agent::new();
    for file in [SOURCE.to_owned(), format!("\u{feff}{}", SOURCE.replace('\n', "\r\n"))] {
        agent.write("f", file);
        assert_eq!(
            agent.edit("f", "function json(value) {\n  const text = JSON.stringify(value);", "x"),
            "f: old_string was not found. The nearest text, which first differs at line 7:\n\
             6→function json(value) {\n7→  const body = JSON.stringify(value);\n"
        );
        assert_contains(
            &agent.edit("f", "Buffer.bytelength(body)", "x"),
            "text:\n2→  const length = Buffer.byteLength",
        );
        let result = agent.edit("f", "  return this;\n10→}", "x");
        assert_contains(&result, "not found. Leave out line numbers");
        assert_contains(&result, "  return this;\n");
        assert_contains(&agent.edit("f", "return this;", "x"), "occurs 2 times, at lines 4, 9.");
        assert_contains(&agent.edit("f", "return  this;\n}", "x"), "occurs 2 times, at lines 4, 9.");
        assert_contains(&agent.edit("f", "nothing of the kind", "x"), "not found. Read the file");
    }
    agent.write("f", "x\n".repeat(50));
    assert_contains(&agent.edit("f", "x", "y"), "50 times, at lines 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ...");
}

#[test]
fn of_a_long_text_or_line_only_the_part_that_matters_is_shown() {
    let agent = Agent::new();
    let file: String = (1..=100).map(|n| format!("let value_{n} = compute({n});\n")).collect();
    agent.write("f", &file);
    let result = agent.edit("f", &file.replace("compute(70)", "compute(seventy)"), "x");
    assert_contains(&result, "first differs at line 70:\n68→");
    assert_eq!(result.lines().count(), 13);

    agent.write("f", file.replace('\n', ""));
    let result = agent.edit("f", "let value_70 = compote(70);", "x");
    assert!(result.contains("1→[cut]") && result.contains("compute(70)") && result.len() < 400, "{result}");
}

#[test]
fn a_failed_hunk_shows_the_nearest_text_or_the_lines_where_it_fits() {
    let agent = Agent::new();
    agent.write("f", SOURCE);
    assert_eq!(
        patch(&agent, "@@\n function json(value) {\n-  const text = JSON.stringify(value);\n"),
        "f: hunk 1 does not match the file. The nearest text, which first differs at line 7:\n\
         6→function json(value) {\n7→  const body = JSON.stringify(value);\nNothing was changed."
    );
    assert_contains(&patch(&agent, "@@\n-  return this;\n"), "fits in several places, at lines 4, 9.");
    let unordered = patch(&agent, "@@\n-function json(value) {\n@@\n-function send(body) {\n");
    assert_contains(&unordered, "hunk 2 fits at line 1, which is above");
    let anchored = json!({ "patch": "*** Update File: f\n@@ function json(values)\n-  return this;\n" });
    assert_contains(&agent.call("apply_patch", anchored), "6→function json(value) {");
}

#[test]
fn a_failed_edit_shows_nothing_of_a_file_that_may_not_be_read() {
    let agent = Agent::with(json!({ "permission": { "edit": "allow", "read": { "f": "deny" } } }));
    agent.write("f", SOURCE);
    for result in [agent.edit("f", "function json(values)", "x"), patch(&agent, "@@\n-function json(values) {\n")] {
        assert!(result.contains("denied") && !result.contains("json(value)"), "{result}");
    }
}

/// Comparing the quoted lines at every start would take hours here.
#[test]
#[ignore = "writes 100 MB"]
fn a_failed_edit_of_100_mb_of_repeated_lines_ends_in_time() {
    let agent = Agent::new();
    let line = format!("{}\n", "0123456789".repeat(20));
    agent.write("f", line.repeat(500_000) + "the very last line of them all\n");
    let quoted = line.repeat(500) + "the very last lime of them all\n";
    let removed: String = quoted.lines().map(|line| format!("-{line}\n")).collect();
    let started = Instant::now();
    assert_contains(&agent.edit("f", &quoted, "x"), "The nearest text");
    assert_contains(&patch(&agent, &format!("@@\n{removed}")), "The nearest text");
    assert_contains(&agent.edit("f", "the very last lime", "x"), "500001→the very last line");
    assert!(started.elapsed() < Duration::from_secs(150), "{:?}", started.elapsed());
    eprintln!("three failures took {:?}", started.elapsed());
}

#[test]
fn a_wrong_path_names_the_likely_one() {
    let agent = Agent::new();
    for path in ["lib/response.js", "lib/router/index.js", "test/index.js", "README.md", "vendor/left-pad/main.js"] {
        agent.write(path, "old\n");
    }
    agent.write(".gitignore", "vendor/\n");
    for (tool, arguments) in calls_on("lib/reponse.js").into_iter().filter(|(tool, _)| *tool != "write") {
        assert_contains(&agent.call(tool, arguments), ". Did you mean lib/response.js?");
    }
    for (wrong, likely) in [
        ("lib/response.ts", "lib/response.js"),
        ("src/response.js", "lib/response.js"),
        ("readme.md", "README.md"),
        ("router/index.js", "lib/router/index.js"),
        ("index.js", "lib/router/index.js or test/index.js"),
        ("tests/index.js", "test/index.js"),
        ("lib/routers", "lib/router"),
        ("vendor/leftpad/main.js", "vendor/left-pad/main.js"),
    ] {
        let expected = format!("{wrong}: No such file or directory. Did you mean {likely}?");
        assert_eq!(agent.call("read", json!({ "path": wrong })), expected);
    }
    assert_contains(&agent.call("glob", json!({ "pattern": "tests/**/*.js" })), "Did you mean test?");
    assert_eq!(agent.call("read", json!({ "path": "other.js" })), "other.js: No such file or directory.");
    assert_eq!(agent.edit("lib/routers", "a", "b"), "lib/routers: there is no such file.");
}

#[test]
fn no_path_is_suggested_that_is_denied_secret_or_elsewhere() {
    let sandbox = obedient();
    let rules = json!({ "edit": "allow", "external_directory": "allow", "read": { "vault/*": "deny" } });
    sandbox.configure(json!({ "permission": rules }));
    sandbox.write("vault/salaries.csv", "old\n");
    sandbox.write(".env", "old\n");
    sandbox.write(sandbox.home.join("outside/diary.txt"), "old\n");
    symlink(sandbox.home.join("outside"), sandbox.path("linked")).unwrap();
    let agent = Agent::in_sandbox(sandbox);
    for wrong in ["salaries.csv", "vaults", ".enw", "diary.txt", "linked/dairy.txt", "~/outside/dairy.txt"] {
        for (tool, arguments) in calls_on(wrong).into_iter().filter(|(tool, _)| *tool != "write") {
            let result = agent.call(tool, arguments);
            assert!(result.contains("o such file") && !result.contains("Did you mean"), "{tool} {wrong}: {result}");
        }
    }
}

#[test]
fn a_wrong_path_among_100_000_files_is_answered_in_time() {
    let agent = Agent::with(json!({ "snapshot": false }));
    for package in 0..1_000 {
        let first = agent.write(format!("packages/p{package}/response.js"), "");
        for file in 1..100 {
            std::fs::hard_link(&first, first.with_file_name(format!("module{file}.js"))).unwrap();
        }
    }
    let started = Instant::now();
    let result = agent.call("read", json!({ "path": "packages/p999/reponse.js" }));
    assert_contains(&result, "Did you mean packages/p999/response.js?");
    assert!(started.elapsed() < Duration::from_secs(10), "{:?}", started.elapsed());
    eprintln!("the suggestion took {:?}", started.elapsed());
}
