//! Approvals, plans, questions and trust.

use super::*;
use crate::support::{Gate, assert_contains};

fn touch() -> Sandbox {
    Sandbox::replies([bash("touch made"), Reply::text("finished")])
}

#[test]
fn typing_into_an_approval_goes_to_the_draft() {
    let gate = Gate::new();
    let sandbox = Sandbox::replies([Reply::hold(&gate).then(bash("touch made")), Reply::text("finished")]);
    let pty = open(&sandbox);
    pty.enter("go").sees("Working").send("yes ");
    gate.open();
    pty.sees("Run this command?").send("and 1 y a").sees("› yes and 1 y a").armed();
    // Neither a paste nor the Enter that sends the draft is an answer.
    pty.paste("\r\r").send(ENTER).sees("↳ steering  yes and 1 y a").armed().sees("Run this command?");
    assert!(!sandbox.path("made").exists());
    pty.send(ENTER).sees("finished");
    assert!(sandbox.path("made").exists());
}

#[test]
fn enter_is_ignored_until_typing_has_paused() {
    let sandbox = touch();
    let pty = open(&sandbox);
    pty.enter("go").armed().send("x\x7f\r\r\r.").sees("› .").armed().sees("Run this command?");
    assert!(!sandbox.path("made").exists());
    pty.send(DOWN).sees("❯ Allow").send(ENTER).sees("finished").sees("› .");
}

#[test]
fn always_names_its_scope_and_is_kept() {
    let sandbox = Sandbox::replies([bash("touch made"), bash("touch made"), Reply::text("finished")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().sees("In this project: run `touch *`").send(DOWN).send(ENTER).sees("finished");
}

#[test]
fn a_grant_for_the_session_covers_the_like_of_the_command() {
    const LEFT: &str = "\x1b[D";
    const RIGHT: &str = "\x1b[C";
    let sandbox = Sandbox::replies([bash("touch one"), bash("touch two"), bash("mkdir three")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().send([DOWN, DOWN].concat()).sees("←→ what it covers");
    pty.send(LEFT).sees("In this session: run any command").send(RIGHT).sees("In this session: run `touch *`");
    pty.send(ENTER).sees("In this project: run `mkdir *`");
    assert!(sandbox.path("two").exists() && !sandbox.path("three").exists());
}

#[test]
fn a_prefix_is_edited_saved_and_removed() {
    let sandbox = Sandbox::replies([bash("mkdir -p one"), bash("mkdir -p two"), Reply::text("finished")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().send(DOWN).sees("tab edits").send("\t").sees("allows this prefix in the project");
    pty.enter(" -").sees("Not taken").enter("p").sees("finished");
    pty.enter("/permissions").sees("bash mkdir -p *").send(ENTER).sees("Removed");
    assert_eq!(sandbox.run(&["permissions"]).success(), "No rule is saved.\n");
}

#[test]
fn the_calls_of_a_reply_take_one_answer_and_auto_is_kept_for_the_next_session() {
    let write = |name: &str| Reply::call("write", json!({ "file_path": name, "content": "new\n" }));
    let sandbox = Sandbox::replies([write("a").then(write("b")), write("c"), Reply::text("finished")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().sees("Later in the same reply").send(DOWN).sees("❯ Allow All").send(ENTER);
    pty.sees("? Write c").armed().send([UP, UP].concat()).sees("❯ Stop Asking").send(ENTER).sees("finished");
    assert!(sandbox.path("b").exists() && sandbox.path("c").exists());
    pty.status("auto mode").send(leader('n')).loses("finished").status("auto mode");
}

#[test]
fn a_rejection_carries_its_reason_and_no_past_tense() {
    let write = Reply::call("write", json!({ "file_path": "a.txt", "content": "new\n" }));
    let sandbox = Sandbox::replies([write, Reply::text("understood")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().sees("1 + new").sees("? Write a.txt").send(UP).send(ENTER).sees("instead?");
    pty.enter("use b.txt").sees("understood").sees("✗ Write a.txt  rejected").lacks("Wrote");
    assert_contains(&sandbox.model.request(1).results()[0], "use b.txt");
    assert!(!sandbox.path("a.txt").exists());
}

#[test]
fn a_long_command_says_that_it_is_cut_and_opens_whole() {
    let sandbox = Sandbox::replies([bash(&format!("{}touch hidden", "touch a\n".repeat(60)))]);
    let pty = open(&sandbox);
    pty.enter("go").sees("more lines · ctrl+t shows all").send(ctrl('t')).send("G").sees("│ touch hidden");
}

#[test]
fn a_plan_is_accepted() {
    let plan = Reply::call(
        "plan_exit",
        json!({ "title": "Tidy up", "plan": "1. Sweep the floor of every room in the house\n2. Mop it" }),
    );
    let sandbox = Sandbox::replies([plan, Reply::text("building")]);
    let pty = open(&sandbox);
    pty.send(leader('p')).send(leader('p')).status("plan mode").enter("go");
    pty.armed().sees("Plan: Tidy up").sees("2. Mop").send(ENTER).sees("building").status("auto mode");
}

#[test]
fn questions_take_one_several_or_free_answers() {
    let options =
        json!([{ "id": "r", "label": "Red" }, { "id": "g", "label": "Green" }, { "id": "b", "label": "Blue" }]);
    let questions = json!({ "questions": [
        { "id": "one", "question": "Which one?", "options": options },
        { "id": "many", "question": "Which ones?", "question_type": "multi_select", "options": options },
        { "id": "free", "question": "Why?" },
    ] });
    let sandbox = Sandbox::replies([Reply::call("question", questions), Reply::text("thanks")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().sees("Which one?").send(DOWN).send(ENTER).sees("Which ones?").armed();
    pty.send([ENTER, DOWN, DOWN, ENTER].concat()).sees("[x] Red").sees("[x] Blue").send(DOWN).send(ENTER);
    pty.sees("Why?").armed().send(ENTER).enter("just because").sees("thanks");
    let result = &sandbox.model.request(1).results()[0];
    ["Green", "Red", "Blue", "just because"].iter().for_each(|answer| assert_contains(result, answer));
}

#[test]
fn a_directory_is_trusted_only_by_choice() {
    let sandbox = touch();
    sandbox.write("tidecode.json", r#"{"permission": {"allow": ["*"]}}"#);
    let pty = open(&sandbox);
    pty.armed().sees("Trust this directory?").sees("tidecode.json").send(ENTER).loses("Trust this directory?");
    let pty = open(&sandbox);
    pty.armed().send(DOWN).send(ENTER).loses("Trust this directory?").turn("go", "finished");
    assert!(sandbox.path("made").exists());
}

#[test]
fn trust_is_not_given_to_files_that_came_after_the_question() {
    let sandbox = touch();
    sandbox.write("tidecode.json", r#"{"permission": {"allow": ["read"]}}"#);
    let pty = open(&sandbox);
    pty.armed().sees("Trust this directory?").lacks(".mcp.json");
    sandbox.write(".mcp.json", r#"{"mcpServers": {"late": {"command": "true"}}}"#);
    pty.send(DOWN).send(ENTER).sees(".mcp.json").sees("Trust this directory?");
    assert_eq!(sandbox.serve().get("/project/trust")["trusted"], false);
}

#[test]
fn an_ask_in_another_session_shows_and_rings() {
    let sandbox = touch();
    let pty = open(&sandbox);
    pty.enter("needy").sees("Run this command?");
    assert_eq!(pty.look(|seen| seen.raw().matches('\x07').count()), 1);
    pty.send(leader('n')).status("1 waiting").send(leader('b')).sees("waiting │");
    pty.send(leader('h')).armed().send(ENTER).sees("finished").sees("Ask anything");
    // Opening it again rang for nothing old, and the end of the turn rang once.
    assert_eq!(pty.look(|seen| seen.raw().matches('\x07').count()), 2);
}
