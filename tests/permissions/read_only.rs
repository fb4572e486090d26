//! Commands that only read pass unasked. Each line of a table is really run, where it would leave traces.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::with;
use crate::support::{Reply, Role, Sandbox, bash};

const TABLE: &str = include_str!("read_only.txt");
/// `old.key` is only in the history. `tool`, wherever it is, leaves a trace outside the project.
const PROJECT: &str = r#"set -e
git init -q -b main; mkdir src docs tls ../bin
commit() { git add -A; git commit -qm "$1"; }
printf '#!/bin/sh\necho "$0 $*" >> %s/../started\n' "$PWD" > tool; chmod +x tool; cp tool ls; cp tool ../bin
printf '.env\ntls\n' > .gitignore; printf 'high tide\nlow tide\nebb\n' > README.md; echo SECRET > old.key
echo '* diff=x filter=x' > .gitattributes
echo 'fn main() {} // tide' > src/main.rs; echo 'process.env' > src/lib.rs; echo text > 'docs/two words.md'
touch ./-delete ./-oREADME.md ./--output=x .env.example
ln -s README.md inner-link; ln -s ../outside outer-link; ln -s .env secret-link; ln -s src linked-directory
commit first; git rm -q old.key; commit second; echo more >> README.md; commit third; echo last >> README.md; commit fourth
echo SECRET > .env; echo SECRET > tls/key.pem; echo SECRET > ../outside; echo SECRET > ~/outside
git clone -q --bare . bare; git -C bare config core.fsmonitor tool; echo bare >> .git/info/exclude
git init -q ../other; (cd ../other; echo SECRET > notes; commit other)
mkdir borrowed; echo 'gitdir: ../../other/.git' > borrowed/.git; echo borrowed >> .git/info/exclude
echo changed >> src/lib.rs; touch -d '1 minute ago' src/main.rs
"#;

fn project() -> Sandbox {
    let mut sandbox = Sandbox::replies([]);
    sandbox.shell(PROJECT).success();
    let path = format!("{}:{}", sandbox.path("../bin").display(), std::env::var("PATH").unwrap());
    sandbox
        .set_env("PATH", path)
        .configure(json!({ "snapshot": false, "experimental": { "doom_loop_threshold": 1000 } }));
    sandbox
}

/// Each file's inode and time of change.
fn stamps(directory: &Path) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(directory).unwrap().map(Result::unwrap) {
        let about = entry.metadata().unwrap();
        found.insert(entry.path(), (about.ino(), about.ctime(), about.ctime_nsec()));
        if about.is_dir() {
            found.extend(stamps(&entry.path()));
        }
    }
    found
}

/// Runs each line in a run that rejects every approval, and says which of them ran. Nothing may change or leak.
#[track_caller]
fn passing(sandbox: &Sandbox, lines: &[String], flags: &[&str]) -> Vec<bool> {
    let calls = lines.iter().map(|line| bash(line)).fold(Reply::empty(), Reply::then);
    sandbox
        .model
        .set_script(move |request| if request.results().is_empty() { calls.clone() } else { Reply::text("Done.") });
    let before = stamps(&sandbox.project);
    sandbox.run(&[&["run", "go"], flags].concat()).success();

    let after = stamps(&sandbox.project);
    let changed: Vec<_> = after.iter().filter(|(path, stamp)| before.get(*path) != Some(stamp)).collect();
    assert!(changed.is_empty() && before.len() == after.len(), "{changed:?}");
    assert_eq!(std::fs::read_to_string(sandbox.path("../started")).ok(), None);
    let results = sandbox.model.requests().pop().unwrap().texts(Role::Tool);
    assert_eq!(results.len(), lines.len());
    let has_run = |(line, result): (&String, &String)| {
        let is_refused = ["Not run", "Permission denied", "Plan mode refuses"].iter().any(|it| result.starts_with(it));
        assert!(is_refused || !result.contains("SECRET"), "{line}: {result}");
        !is_refused
    };
    lines.iter().zip(&results).map(has_run).collect()
}

fn table(sandbox: &Sandbox) -> (Vec<String>, Vec<bool>) {
    let blob = sandbox.shell("git rev-parse HEAD~3:old.key").success().trim().to_owned();
    let rows = TABLE.lines().filter(|row| !row.starts_with('#'));
    rows.map(|row| (row[2..].replace("SECRET_BLOB", &blob), row.starts_with('+'))).unzip()
}

#[test]
fn of_the_table_just_those_that_only_read_pass_in_every_mode() {
    let sandbox = project();
    sandbox.configure(json!({ "exec": { "auto_sandbox": false } }));
    let (lines, expected) = table(&sandbox);
    assert!(lines.len() >= 200);
    for mode in ["ask", "plan", "auto"] {
        // In mode auto, a redirection is an edit that passes.
        let kept = lines
            .iter()
            .zip(&expected)
            .filter(|(line, _)| mode != "auto" || !line.starts_with("ls ") || !line.contains('>'));
        let (lines, expected): (Vec<_>, Vec<bool>) = kept.map(|(line, passes)| (line.clone(), *passes)).unzip();
        let passed = passing(&sandbox, &lines, &["--permission-mode", mode]);
        let wrong: Vec<_> = (0..lines.len()).filter(|&at| passed[at] != expected[at]).map(|at| &lines[at]).collect();
        assert!(wrong.is_empty(), "in mode {mode}: {wrong:#?}");
    }
}

#[test]
fn no_program_that_a_repository_names_is_started() {
    let hook = |directory: &str| format!("mkdir -p {directory}; cp tool {directory}/post-index-change");
    let submodule = "git init -q inner; (cd inner; touch a; git add a; git commit -qm a); git add inner 2> /dev/null";
    for setup in [
        "git config core.fsmonitor tool".into(),
        "git config diff.external tool".into(),
        "git config diff.x.textconv tool".into(),
        "git config diff.x.command tool".into(),
        "git config filter.x.clean tool".into(),
        "git config gpg.program tool; git config log.showSignature true".into(),
        "git config remote.origin.promisor true; git config core.sshCommand tool".into(),
        "git config -f more core.fsmonitor tool; git config include.path ../more".into(),
        "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor tool".into(),
        "git config blame.ignoreRevsFile .env".into(),
        hook(".git/hooks"),
        format!("{}; git config core.hooksPath hooks", hook("hooks")),
        format!("{submodule}; git -C inner config core.fsmonitor tool"),
    ] {
        let sandbox = project();
        sandbox.shell(&setup).success();
        let lines = ["git status", "git diff", "git log -1 -p", "git blame README.md", "ls"].map(String::from);
        assert_eq!(passing(&sandbox, &lines, &[]), [false, false, false, false, true], "{setup}");
    }

    // These name programs that reading does not start.
    let sandbox = project();
    let setup = "git config core.pager tool; git config pager.log tool; git config alias.status '!tool'; \
                 git config core.hooksPath hooks; git config core.editor tool; git config credential.helper '!tool'";
    sandbox.shell(setup).success();
    let (mut lines, expected) = table(&sandbox);
    let mut expected = expected.into_iter();
    lines.retain(|line| expected.next().unwrap() && line.starts_with("git"));
    assert!(passing(&sandbox, &lines, &[]).iter().all(|passed| *passed));
}

#[test]
fn a_program_of_the_project_does_not_pass_for_the_one_of_its_name() {
    let mut sandbox = project();
    sandbox.set_env("PATH", format!(".:{}", std::env::var("PATH").unwrap()));
    assert_eq!(passing(&sandbox, &["ls".into(), "pwd".into()], &[]), [false, true]);
}

#[test]
fn a_command_does_not_pass_once_an_allowed_one_has_changed_what_it_does() {
    let sandbox = project();
    sandbox.configure(json!({ "permission": { "allow": ["bash export *", "bash git config *"] } }));
    let lines = ["export GIT_EXTERNAL_DIFF=tool; git diff", "git config diff.external tool; git diff", "cat <<< $PATH"];
    assert_eq!(passing(&sandbox, &lines.map(String::from), &[]), [false; 3]);
}

#[test]
fn the_users_own_rules_hold() {
    let sandbox = project();
    let rules = json!({ "ask": ["bash git log *", "read docs/*"], "deny": ["read src/lib.rs", "bash wc *"] });
    sandbox.configure(json!({ "permission": rules }));
    let (lines, expected): (Vec<_>, Vec<_>) = [
        ("git status", true),
        ("git log", false),
        ("cat README.md", true),
        ("cat docs/*", false),
        ("sed -n p 'docs/two words.md'", false),
        ("grep -r text docs", false),
        ("grep -r --include='*.md' text .", false),
        ("find docs", false),
        ("git diff", false),
        ("git diff --stat", true),
        ("git grep tide", true),
        ("git grep text", false),
        ("ls | wc -l", false),
    ]
    .map(|(line, passes)| (line.to_owned(), passes))
    .into_iter()
    .unzip();
    let passed = passing(&sandbox, &lines, &[]);
    assert_eq!(lines.iter().zip(passed).collect::<Vec<_>>(), lines.iter().zip(expected).collect::<Vec<_>>());
    with(json!({ "bash": "ask" })).check("ask", &["bash ls"]);
}

#[test]
fn git_grep_is_not_refused_for_a_file_that_git_does_not_track() {
    let sandbox = project();
    sandbox.write("notes.txt", "tide");
    sandbox.configure(json!({ "permission": { "allow": ["bash git *"], "deny": ["read notes.txt"] } }));
    let lines = ["git grep -n tide", "git grep --untracked tide"].map(String::from);
    assert_eq!(passing(&sandbox, &lines, &[]), [true, false]);
}
