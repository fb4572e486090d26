//! Each screen, against its file in `screens/`. `UPDATE_SCREENS=1` writes the files anew.

use std::path::Path;

use super::*;

const ANSWER: &str = "## Timings\n\nThe **parser** is in `src/parse.rs`; see [the notes](https://example.com/n).\n\n\
    | Step | What it does | ms |\n|-|-|-:|\n| lex | Splits the text into tokens, one pass, without any copying | 4 |\n\
    | parse | Builds the tree | 120 |\n\n\
    ```rust\nlet tree = parse(&tokens).expect(\"the tokens were checked by the lexer\"); // cheap\n```";

const WIDE_TABLE: &str = "| Language | Compiler used | Standard library | Package manager | Formatter tool | Test runner |\n\
    |-|-|-|-|-|-|\n| Rust | rustc | std | cargo | rustfmt | cargo test |";

/// Without what differs from run to run: the scratch directory, the port, durations, and the size of the request.
fn steady(sandbox: &Sandbox, screen: &str) -> String {
    let screen = screen.replace(sandbox.root.to_str().unwrap(), "ROOT").replace(&sandbox.model.url(), "URL");
    let word = |word: &str| {
        let is_time = word.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok());
        if is_time { "TIME".to_owned() } else { word.to_owned() }
    };
    let gauge = |row: &str| match row.rsplit_once("  ").filter(|(_, right)| right.contains("/1.0M ")) {
        Some((left, _)) => format!("{}  GAUGE", left.trim_end()),
        None => row.to_owned(),
    };
    screen.lines().map(|row| gauge(row).split(' ').map(word).collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[track_caller]
fn check(sandbox: &Sandbox, pty: &Pty, name: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/terminal/screens/{name}.txt"));
    if std::env::var_os("UPDATE_SCREENS").is_some() {
        std::thread::sleep(std::time::Duration::from_secs(2));
        std::fs::write(&path, steady(sandbox, &pty.text())).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    pty.until(&format!("this screen:\n{expected}"), |seen| steady(sandbox, &seen.text()) == expected);
}

fn small(sandbox: &Sandbox) -> Pty {
    let pty = Pty::spawn(sandbox.command(&[]), SMALL);
    pty.sees("mock/scripted");
    pty
}

#[test]
fn welcome() {
    let sandbox = Sandbox::bare();
    check(&sandbox, start(&sandbox, &[]).sees("No model"), "welcome-without-model");
    let sandbox = echo();
    check(&sandbox, &open(&sandbox), "welcome");
}

#[test]
fn answers() {
    let sandbox = Sandbox::replies([Reply::text(ANSWER), Reply::text(WIDE_TABLE)]);
    let pty = open(&sandbox);
    check(&sandbox, pty.turn("How fast is it?", "cheap"), "answer");
    check(&sandbox, pty.resize(SMALL), "answer-small");
    check(&sandbox, pty.turn("And the tools?", "cargo test"), "records-small");
}

#[test]
fn edits_and_commands() {
    let read = Reply::reasoning("Look first.").then(Reply::call("read", json!({ "file_path": "sum.py" })));
    let edit = Reply::call(
        "edit",
        json!({ "file_path": "sum.py", "edits": [{ "old_string": "a - b", "new_string": "a * b" }, { "old_string": "*", "new_string": "+" }] }),
    );
    let sandbox = Sandbox::replies([read, edit, bash("seq 40"), Reply::text("Fixed.")]);
    sandbox.configure(json!({ "exec": { "auto_sandbox": false } }));
    sandbox.shell("git init -q").success();
    sandbox.write("sum.py", "def add(a, b):\n    return a - b\n");
    let pty = small(&sandbox);
    check(&sandbox, pty.enter("Fix add").armed(), "approve-edit-small");
    check(&sandbox, pty.send(ENTER).sees("Run this command?").armed(), "approve-command-small");
    check(&sandbox, pty.send(ENTER).sees("Fixed.").resize(SIZE).send(leader('b')), "calls-and-sidebar");
    check(&sandbox, pty.resize(SMALL).send(leader('d')), "diff-small");
}

#[test]
fn plans_questions_and_trust() {
    let options =
        json!([{ "id": "a", "label": "SQLite", "description": "One file" }, { "id": "b", "label": "PostgreSQL" }]);
    let question =
        json!({ "questions": [{ "id": "q", "header": "Storage", "question": "Which database?", "options": options }] });
    let plan = json!({ "title": "Add storage", "plan": "1. Write the schema for sessions and events\n2. Test it" });
    let sandbox = Sandbox::replies([Reply::call("question", question), Reply::call("plan_exit", plan)]);
    let pty = small(&sandbox);
    check(&sandbox, pty.send(leader('p').repeat(2)).enter("Store it").armed(), "question-small");
    check(&sandbox, pty.send(ENTER).sees("Plan: ").armed(), "plan-small");
    sandbox.write("tidecode.json", r#"{"permission": {"allow": ["*"]}}"#);
    check(&sandbox, open(&sandbox).armed(), "trust");
}

#[test]
fn dialogs() {
    let sandbox = echo();
    let pty = small(&sandbox);
    check(&sandbox, pty.turn("Hello", "re: Hello").send("/"), "commands-small");
    check(&sandbox, pty.send(ctrl('c')).send(ctrl('p')), "palette-small");
    check(&sandbox, pty.send(ESC).send(ctrl('o')), "sessions-small");
    check(&sandbox, pty.send(leader('m')).sees("❯ mock").send(ENTER), "models-small");
    check(&sandbox, pty.send(leader('?')), "help-small");
    check(&sandbox, pty.send(leader('n')).send(leader('i')).resize(SIZE).send(ESC).enter("/mode"), "modes");
}
