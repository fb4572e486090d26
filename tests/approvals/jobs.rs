//! A day's ordinary work, from a fresh install, by a user who takes what the first approval offers.

use super::*;

const PROJECT: &str = r#"set -e
git init -q -b main; mkdir lib tests scripts
printf '.venv\n__pycache__\n.env\n' > .gitignore; echo KEY=SECRET > .env
printf 'def width(text):\n    return len(text) + 1\n' > lib/format.py
for n in 1 2 3 4 5; do printf 'from lib.format import width\n' > lib/user$n.py; done
printf 'import unittest\nfrom lib import format\nclass T(unittest.TestCase):\n    def test(self):\n        assert (getattr(format, "width", 0) or format.columns)("ab") == 2\n' > tests/test_format.py
printf 'read -p "Password: " word || echo aborted\n' > scripts/seed.sh
printf 'for round in 1 2 3; do echo round $round; done\n' > scripts/soak.sh
git add -A; git commit -qm first
"#;

#[test]
#[ignore = "needs bubblewrap, and Python with venv"]
fn four_jobs_take_at_most_five_approvals() {
    let sandbox = obedient();
    add_dev_server(&sandbox);
    sandbox.shell(PROJECT).success();
    let test = || bash("python3 -m unittest discover -s tests 2>&1 | tail -5");
    let bug_fix = vec![
        bash("git status"),
        json!(["grep", { "pattern": "def width" }]),
        test(),
        edit("lib/format.py", " + 1", ""),
        test(),
        bash("git diff --stat"),
    ];
    let mut rename = vec![bash("grep -rn width lib tests"), edit("lib/format.py", "width", "columns")];
    rename.extend((1..=5).map(|number| edit(&format!("lib/user{number}.py"), "width", "columns")));
    rename.extend([bash("grep -rn width . | wc -l"), test(), bash("git diff --stat")]);
    let server_work = vec![
        in_background("python3 serve.py"),
        bash("sh query.sh"),
        bash("sh scripts/soak.sh"),
        bash("seq 20000 > /tmp/noisy-output.log; tail -3 /tmp/noisy-output.log"),
        bash("bash scripts/seed.sh"),
        bash("python3 -m venv --without-pip .venv && .venv/bin/python -V"),
        bash("rm -rf .venv"),
    ];
    let study = json!([
        bash("ls"),
        bash("git log --oneline -5"),
        bash("sed -n 1,25p lib/format.py"),
        bash("find . -name '*.py' | wc -l")
    ]);
    let plan_to_commit = vec![
        json!(["plan_enter", {}]),
        json!(["task", { "subagent_type": "explore", "prompt": study.to_string() }]),
        bash("head -5 lib/format.py"),
        json!(["plan_exit", { "title": "Document it", "plan": "Add a docstring to the function, run the tests, and commit all of the work." }]),
        edit("lib/format.py", "    return", "    \"\"\"Counts columns.\"\"\"\n    return"),
        test(),
        bash("git diff"),
        bash("git add -A && git commit -qm 'Count columns'"),
        bash("git log --oneline -1"),
    ];

    let server = sandbox.serve();
    let mut asked = Vec::new();
    let mut printed = String::new();
    for calls in [bug_fix, rename, server_work, plan_to_commit] {
        let desk = Desk::new(&server, json!({}));
        desk.start(&calls);
        while let Some(ask) = desk.next_ask() {
            let Some(approval) = ask["subject"].get("approval") else {
                desk.try_answer(json!({ "type": "accept_plan" })).success();
                continue;
            };
            asked.push(approval["patterns"][0].clone());
            desk.approve(json!(if approval["auto"].is_null() { "once" } else { "auto" }));
        }
        printed += &results(&sandbox).join("\n");
    }
    assert_eq!(asked, ["python3 -m unittest discover -s tests", "rm -rf .venv", "git add -A"]);
    for expected in ["FAILED", "\nOK\n", "high tide", "20000", "aborted", "Python 3", "Count columns"] {
        assert_contains(&printed, expected);
    }
    assert!(!printed.contains("Not run") && !printed.contains("refuses"), "{printed}");
    assert_eq!(sandbox.shell("git status --short").success(), "");
}
