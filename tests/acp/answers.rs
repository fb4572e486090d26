//! What editors of two kinds show of an ask, and which answer their users can give.

use super::*;
use crate::support::{Reply, assert_contains, bash};

/// As CodeCompanion does: the first content block if it is a diff with any text, and otherwise the title.
fn in_codecompanion(ask: &Value) -> String {
    let call = &ask["params"]["toolCall"];
    let diff = sides(&call["content"][0]);
    if diff.trim().is_empty() { call["title"].as_str().unwrap().to_owned() } else { diff }
}

/// As Zed does: the title's first line, and every content block.
fn in_zed(ask: &Value) -> String {
    let call = &ask["params"]["toolCall"];
    let mut shown = call["title"].as_str().unwrap().lines().next().unwrap().to_owned();
    for block in call["content"].as_array().into_iter().flatten() {
        shown += &format!("\n{}{}", block["content"]["text"].as_str().unwrap_or_default(), sides(block));
    }
    shown
}

fn sides(block: &Value) -> String {
    ["oldText", "newText"].map(|side| block[side].as_str().unwrap_or_default()).join("\n")
}

impl Editor {
    /// CodeCompanion has one key for each kind, and the last option of a kind gets it.
    fn press(&mut self, ask: &Value, kind: &str) {
        let options = ask["params"]["options"].as_array().unwrap();
        let bound: Vec<_> = options.iter().filter(|option| option["kind"] == kind).collect();
        assert_eq!(bound.len(), 1, "the user cannot tell these apart: {bound:?}");
        self.choose(ask, bound[0]["optionId"].as_str().unwrap());
    }

    /// Zed has a button for each option, with its name.
    fn click(&mut self, ask: &Value, name: &str) {
        let options = ask["params"]["options"].as_array().unwrap();
        let button = options.iter().find(|option| option["name"] == name).unwrap();
        self.choose(ask, button["optionId"].as_str().unwrap());
    }
}

fn begin(sandbox: &Sandbox) -> Editor {
    let mut editor = Editor::start(sandbox);
    let session = editor.new_session();
    editor.begin(&session, "Go");
    editor
}

/// The approval of `call`, in a project with the files `a.txt` and `sub/b.txt`.
fn approval_of(call: Reply) -> Value {
    let sandbox = Sandbox::replies([call]);
    sandbox.write("a.txt", format!("old top\n{}old end\n", "same\n".repeat(40)));
    sandbox.write("sub/b.txt", "bee\n");
    begin(&sandbox).next_ask()
}

#[track_caller]
fn check(shown: &str, parts: &[&str]) {
    for part in parts {
        assert_contains(shown, part);
    }
}

#[test]
fn every_hunk_of_a_file_is_in_its_first_diff() {
    let edit = json!({ "file_path": "a.txt", "old_string": "old", "new_string": "new", "replace_all": true });
    let edits =
        ["top", "end"].map(|at| json!({ "old_string": format!("old {at}"), "new_string": format!("new {at}") }));
    for arguments in [edit, json!({ "file_path": "a.txt", "edits": edits })] {
        let ask = approval_of(Reply::call("edit", arguments));
        for shown in [in_codecompanion(&ask), in_zed(&ask)] {
            check(&shown, &["old top", "new top", "same\n⋮\nsame", "old end", "new end"]);
        }
    }
}

#[test]
fn a_patch_of_several_files_never_shows_as_one_of_them() {
    let patch = "--- a/a.txt\n+++ b/a.txt\n@@\n-old top\n+new top\n--- a/sub/b.txt\n+++ /dev/null\n@@\n-bee\n";
    let ask = approval_of(Reply::call("apply_patch", json!({ "patch": patch })));
    check(&in_codecompanion(&ask), &["a.txt (+1 -1)", "sub/b.txt (deleted, -1)"]);
    check(&in_zed(&ask), &["new top", "bee", "deleted"]);
}

#[test]
fn a_diff_that_is_cut_says_so() {
    let content = format!("{}\n", "x".repeat(999)).repeat(1100);
    let ask = approval_of(Reply::call("write", json!({ "file_path": "big.txt", "content": content })));
    for shown in [in_codecompanion(&ask), in_zed(&ask)] {
        check(&shown, &["big.txt (new, +1100, too long to show whole)"]);
    }
}

#[test]
fn a_command_shows_its_directory_and_its_hidden_characters() {
    let in_sub = approval_of(Reply::call("bash", json!({ "command": "touch made", "workdir": "sub" })));
    let disguised = approval_of(bash("touch \u{202e}a\r\x1b[2K ❤️"));
    for show in [in_codecompanion, in_zed] {
        check(&show(&in_sub), &["In sub: touch made"]);
        check(&show(&disguised), &[r"touch \u{202e}a\u{d}\u{1b}[2K ❤️"]);
        assert!(!show(&disguised).contains(['\u{202e}', '\r', '\x1b']));
    }
}

#[test]
fn a_diff_shows_hidden_characters_but_not_a_file_s_own_line_endings() {
    let write = |content| approval_of(Reply::call("write", json!({ "file_path": "c.txt", "content": content })));
    assert_eq!(in_codecompanion(&write("\u{feff}one\r\ntwo\r\nend")), "\none\ntwo\nend");
    assert_eq!(in_codecompanion(&write("one\r\n\u{2067}two\n")), "\none\\u{d}\n\\u{2067}two\n");
}

fn questions() -> Sandbox {
    let options = ["Red", "Green", "Blue"].map(|label| json!({ "id": label.to_lowercase(), "label": label }));
    let questions = json!({ "questions": [
        { "id": "one", "question": "Which one?", "options": options },
        { "id": "many", "question": "Which ones?", "question_type": "multi_select", "options": options },
    ] });
    Sandbox::replies([Reply::call("question", questions), Reply::text("Done.")])
}

#[test]
fn keys_that_are_bound_by_kind_can_choose_any_option() {
    let sandbox = questions();
    let mut editor = begin(&sandbox);
    for (offered, kind) in [
        ("Which one? Answer \"Red\"?", "reject_once"),
        ("Which one? Answer \"Green\"?", "allow_once"),
        ("Which ones? Answer \"Red\"?", "allow_once"),
        ("Which ones? Answer \"Green\"?", "reject_once"),
        ("Which ones? Answer \"Blue\"?", "allow_once"),
    ] {
        let ask = editor.next_ask();
        check(&in_codecompanion(&ask), &[offered, "1. Red\n2. Green\n3. Blue"]);
        editor.press(&ask, kind);
    }
    check(&sandbox.model.request(1).results()[0], &["one? Green\n", "ones? Red; Blue"]);
}

#[test]
fn buttons_name_the_option_that_they_take_or_leave() {
    let sandbox = questions();
    let mut editor = begin(&sandbox);
    for button in ["Not Red", "Not Green", "Blue", "Not Red", "Not Green", "Not Blue"] {
        let ask = editor.next_ask();
        check(&in_zed(&ask), &["Which one", "3. Blue"]);
        editor.click(&ask, button);
    }
    check(&sandbox.model.request(1).results()[0], &["one? Blue\n", "ones? (skipped)"]);
}

#[test]
fn an_editor_that_shows_names_is_offered_the_grants_for_the_session() {
    for name in ["zed", "CodeCompanion.nvim"] {
        let sandbox =
            Sandbox::replies([bash("git tag one"), bash("git tag two"), bash("git gc"), Reply::text("Done.")]);
        let mut editor = Editor::start(&sandbox);
        editor.call("initialize", json!({ "protocolVersion": 1, "clientInfo": { "name": name, "version": "1" } }));
        let session = editor.new_session();
        editor.begin(&session, "Go");
        let ask = editor.next_ask();
        if name != "zed" {
            editor.press(&ask, "allow_always");
            assert_eq!(in_codecompanion(&editor.next_ask()), "git tag two");
            continue;
        }
        let options = ask["params"]["options"].as_array().unwrap();
        let lasting: Vec<_> = options.iter().filter(|it| it["kind"] == "allow_always").map(|it| &it["name"]).collect();
        assert_eq!(lasting[0], "Always allow in this project: run `git tag one`");
        assert_eq!(lasting[lasting.len() - 1], "Allow in this session: run `git tag one`");
        editor.click(&ask, "Allow in this session: run `git tag *`");
        assert_contains(&in_zed(&editor.next_ask()), "git gc");
    }
}

#[test]
fn a_plan_is_shown_and_each_way_to_accept_it_has_its_own_key() {
    let plan = "First rename the function, then fix its callers, and then run the tests.";
    for (kind, mode) in [("allow_once", "ask"), ("allow_always", "auto")] {
        let propose = Reply::call("plan_exit", json!({ "title": "Rename it", "plan": plan }));
        let sandbox = Sandbox::replies([Reply::call("plan_enter", json!({})), propose, Reply::text("Done.")]);
        let mut editor = begin(&sandbox);
        let ask = editor.next_ask();
        check(&in_codecompanion(&ask), &[plan, "Accept once to be asked before each edit"]);
        check(&in_zed(&ask), &["Plan: Rename it", plan]);
        editor.press(&ask, kind);
        editor.next(|message| message["params"]["update"]["currentModeId"] == mode);
    }
}
