//! `apply_patch`, and the repair of a call's arguments.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tidecode_core::permission::ReadFilter;
use tidecode_core::tool::repair_arguments;
use tidecode_exec::backend::Local;
use tidecode_exec::{CallControl, Jobs};
use tidecode_tools::{Context, Environment, Job, Prepared, Toolbox};
use tidecode_workspace::file;

use super::{Mutator, fuzz, keep};
use crate::support::Sandbox;

/// Lines of a file that look like the syntax of a patch.
const LINES: &[&str] =
    &["a", "b", "é", "", " ", "-- a/f0", "++ b/f0", "@@", "\\", "```", "diff --git a/x b/x", "*** End"];
const SYNTAX: &[&str] = &[
    "\n--- a/f0\n+++ b/f1\n@@\n",
    "\n@@ -0,0 +1 @@\n",
    "\n@@ a\n",
    "\n*** Update File: f0\n",
    "\n*** Move to: f2\n",
    "\n*** Delete File: f1\n",
    "\ndiff --git a/f0 b/f0\n",
    "\nnew mode 100755\n",
    "\nrename to f1\n",
    "\n\\ No newline at end of file\n",
    "\n-a",
    "\n+a",
    "\n a",
    "\\303",
];

fn prepare(sandbox: &Sandbox, patch: &str) -> Result<Prepared, String> {
    let toolbox = Toolbox::new(Environment {
        jail: None,
        shell: "bash".into(),
        max_lines: 2_000,
        max_bytes: 50_000,
        hidden_env: Vec::new(),
        secret_dir: sandbox.data.clone(),
        small_context: false,
        jobs: Jobs::default(),
        backend: Arc::new(Local),
        auto_sandbox: None,
    });
    let (session, directory) = ("ses_1".into(), sandbox.project.clone());
    let context = Context { session, directory, seen: Arc::default(), editor: None, documents: None };
    toolbox.get("apply_patch").unwrap().prepare(json!({ "patch": patch }), &context)
}

fn content(random: &mut Mutator) -> Option<String> {
    let lines: Vec<_> = (0..random.usize(1..14)).map(|_| *random.pick(LINES)).collect();
    let end = *random.pick(&["\n", "\n", "z"]);
    (random.u8(..6) > 0).then(|| lines.join("\n") + end)
}

fn files(sandbox: &Sandbox) -> Vec<Option<String>> {
    (0..3).map(|number| fs::read_to_string(sandbox.path(format!("f{number}"))).ok()).collect()
}

/// Writes three files. Gives a patch for them, each part in one of the forms, and what it should leave.
fn change(sandbox: &Sandbox, random: &mut Mutator) -> (String, Vec<Option<String>>) {
    let (mut patch, mut expected) = (String::new(), Vec::new());
    for name in ["f0", "f1", "f2"] {
        let (before, after) = (content(random), content(random));
        let _ = fs::remove_file(sandbox.path(name));
        before.iter().for_each(|before| drop(sandbox.write(name, before)));
        let [old, new] = [&before, &after].map(|text| text.as_deref().map(str::as_bytes));
        let diff = file::diff(Path::new(name), name, old, new).patch;
        patch += &match (old, new, random.u8(..3)) {
            _ if old == new => String::new(),
            (Some(_), None, 0) => format!("*** Delete File: {name}\n"),
            (Some(_), None, 1) => format!("diff --git a/{name} b/{name}\ndeleted file mode 100644\n"),
            (_, _, 1) => format!("diff --git a/{name} b/{name}\nindex 1..2\n{diff}"),
            _ => diff,
        };
        expected.push(after);
    }
    keep(patch.as_bytes());
    (patch, expected)
}

fn apply(sandbox: &Sandbox, patch: &str) -> String {
    let Job::Blocking(job) = prepare(sandbox, patch).unwrap().job else { panic!("a patch blocks") };
    job(CallControl::unwatched(ReadFilter::everything())).output
}

#[test]
fn the_patch_between_any_two_texts_turns_one_into_the_other() {
    fuzz(100, || {
        let sandbox = Sandbox::bare();
        move |random: &mut Mutator| {
            let (patch, expected) = change(&sandbox, random);
            let result = if patch.is_empty() { String::new() } else { apply(&sandbox, &patch) };
            assert_eq!(files(&sandbox), expected, "{result}");
        }
    });
}

#[test]
fn a_git_header_with_no_hunk_is_not_swallowed_by_the_next_file() {
    let sandbox = Sandbox::bare();
    ["f0", "f1"].iter().for_each(|name| drop(sandbox.write(name, "a\n")));
    apply(&sandbox, "diff --git a/f0 b/f2\nrename from f0\nrename to f2\n--- a/f1\n+++ b/f1\n@@\n-a\n+b\n");
    assert_eq!(files(&sandbox), [None, Some("b\n".into()), Some("a\n".into())]);
}

#[test]
fn reading_a_damaged_patch_changes_no_file() {
    fuzz(400, || {
        let sandbox = Sandbox::bare();
        move |random: &mut Mutator| {
            let (patch, before) = (change(&sandbox, random).0, files(&sandbox));
            // It may name any path, so it is not carried out.
            drop(prepare(&sandbox, &random.text(&patch, SYNTAX)));
            assert_eq!(files(&sandbox), before);
        }
    });
}

#[test]
fn repaired_arguments_are_an_object_that_needs_no_more_repair() {
    fuzz(1_000, || {
        |random: &mut Mutator| {
            let text = "```json\n{\"a\": \"x,}\\\"\", \"b\": [1, {\"c\": null,},],}\n```";
            if let Ok(repaired) = repair_arguments(&random.text(text, &[",", "}", "]", "{", "[", "```", ", "])) {
                assert!(repaired.trim_start().starts_with('{'), "{repaired}");
                assert_eq!(repair_arguments(&repaired), Ok(repaired));
            }
        }
    });
}
