//! An answer applies only to what the screen showed.

use super::*;
use crate::support::{Gate, Server, assert_contains};

fn two_commands() -> Sandbox {
    Sandbox::replies([bash("touch first").then(bash("touch second")), Reply::text("finished")])
}

fn made(sandbox: &Sandbox) -> [bool; 2] {
    ["first", "second"].map(|name| sandbox.path(name).exists())
}

fn attached(sandbox: &Sandbox) -> (Server, Pty) {
    let server = sandbox.serve();
    let pty = start(sandbox, &["tui", "--attach"]);
    pty.sees("mock/scripted");
    (server, pty)
}

fn approve_elsewhere(server: &Server) {
    let id = server.get("/permission")[0]["id"].as_str().unwrap().to_owned();
    server.post(&format!("/permission/{id}/reply"), json!({ "reply": "once" }));
}

fn colours(ids: &[&str]) -> Reply {
    let options = json!([{ "id": "r", "label": "Red" }, { "id": "g", "label": "Green" }]);
    let question = |id: &&str| json!({ "id": id, "question": format!("Which for the {id}?"), "options": options });
    Reply::call("question", json!({ "questions": ids.iter().map(question).collect::<Vec<_>>() }))
}

#[test]
fn a_command_is_shown_in_one_colour() {
    let sandbox = Sandbox::replies([bash("echo \"a\n #\"; touch live")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().look(|seen| {
        let colour_of = |text: &str| {
            let screen = seen.text();
            let (row, line) =
                (0..).zip(screen.lines()).find(|(_, it)| it.starts_with("│ │") && it.contains(text)).unwrap();
            let column = line[..line.find(text).unwrap()].chars().count();
            seen.screen().cell(row, column as u16).unwrap().fgcolor()
        };
        assert_eq!(colour_of("touch live"), colour_of("echo"));
    });
}

#[test]
fn characters_that_cannot_be_seen_are_spelled_out() {
    let write = Reply::call("write", json!({ "file_path": "a\u{200b}.txt", "content": "one\r\n\u{2066}two\n" }));
    let sandbox = Sandbox::replies([bash("echo \u{202e}a\u{a0}# \\\r\ntouch b"), write]);
    let pty = open(&sandbox);
    pty.enter("go").armed().sees(r"│ │ echo \u{202e}a\u{a0}# \\u{d}").send(ENTER);
    pty.sees(r"│ a\u{200b}.txt  +2 -0").sees(r"1 + one\u{d}").sees(r"2 + \u{2066}two");
}

#[test]
fn a_second_enter_neither_answers_the_next_ask_nor_sends_the_draft() {
    let sandbox = two_commands();
    let pty = open(&sandbox);
    pty.enter("go").armed().send("draft").sees("› draft").armed().send(DOWN).sees("❯ Allow");
    pty.send(ENTER.repeat(5))
        .loses("Later in the same reply")
        .sees("│ │ touch second")
        .send("!")
        .sees("› draft!")
        .lacks("↳");
    assert_eq!(made(&sandbox), [true, false]);
}

#[test]
fn a_second_enter_neither_answers_nor_skips_the_next_question() {
    let sandbox = Sandbox::replies([colours(&["door", "roof", "wall"]), Reply::text("thanks")]);
    let pty = open(&sandbox);
    pty.enter("go").armed().send(ENTER.repeat(3)).sees("Which for the roof?").armed();
    // An empty answer of the user's own is none.
    pty.send([DOWN, DOWN, ENTER, ENTER].concat()).enter("slate").sees("Which for the wall?").armed();
    pty.send([UP, UP].concat()).sees("❯ Skip").send(ENTER).sees("thanks");
    let result = &sandbox.model.request(1).results()[0];
    for answer in ["door? Red", "roof? slate", "wall? (skipped)"] {
        assert_contains(result, answer);
    }
}

#[test]
fn a_second_escape_after_closing_something_leaves_the_turn_running() {
    let sandbox = two_commands();
    let pty = open(&sandbox);
    pty.enter("go").armed().send(ctrl('t')).sees("esc closes").send(ESC.repeat(3)).armed();
    pty.send([UP, ENTER].concat()).sees("instead?").send(ESC.repeat(3)).loses("instead?").armed().send(ENTER);
    pty.loses("Later in the same reply").sees("│ │ touch second");
    assert_eq!(made(&sandbox), [true, false]);
}

#[test]
fn the_pager_closes_when_another_client_settles_its_ask() {
    let sandbox = two_commands();
    let (server, pty) = attached(&sandbox);
    pty.enter("go").armed().send(ctrl('t')).sees("esc closes");
    approve_elsewhere(&server);
    pty.sees("settled elsewhere").sees("│ │ touch second").lacks("esc closes");
    assert_eq!(made(&sandbox), [true, false]);
}

#[test]
fn a_reason_for_an_ask_that_another_client_settles_moves_to_the_draft() {
    let sandbox = two_commands();
    let (server, pty) = attached(&sandbox);
    pty.enter("go").armed().send([UP, ENTER].concat()).send("not that").sees("› not that");
    approve_elsewhere(&server);
    pty.sees("│ │ touch second").armed().send(" one").sees("› not that one");
    assert_eq!(made(&sandbox), [true, false]);
}

#[test]
fn an_ask_that_does_not_fit_the_window_takes_no_answer() {
    let sandbox = two_commands();
    let pty = open(&sandbox);
    pty.enter("go").armed().resize((60, 11)).sees("Make the window larger").send(ENTER).send("x");
    pty.resize((60, 13)).sees("› x").armed().sees("Run this command?").sees("│ │ touch first");
    assert_eq!(made(&sandbox), [false, false]);
}

#[test]
fn escape_stops_a_prompt_that_is_still_on_its_way() {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::script(move |request| match request.prompt().as_str() {
        "one" => Reply::text("first answer"),
        _ => Reply::hold(&held),
    });
    let (server, pty) = attached(&sandbox);
    pty.turn("one", "first answer").send(["two", ENTER, ESC].concat());
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
    crate::support::wait_until("the prompt to arrive", || {
        server.get(&format!("/session/{session}/message")).as_array().unwrap().len() > 2
    });
    server.wait_until_idle(&session);
}

#[test]
fn cancelling_a_queued_prompt_twice_leaves_the_turn_running() {
    let gate = Gate::new();
    let sandbox = Sandbox::replies([Reply::hold(&gate).then(Reply::text("finished"))]);
    let (server, pty) = attached(&sandbox);
    pty.enter("go").sees("Working").send("later\t").sees("↳ queued");
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
    let queued = server.get(&format!("/session/{session}/queue"))[0]["message_id"].as_str().unwrap().to_owned();
    for _ in 0..2 {
        server.post(&format!("/session/{session}/abort?messageID={queued}"), json!({}));
    }
    gate.open();
    pty.loses("↳ queued").sees("finished").lacks("Stopped");
}

#[test]
fn run_takes_no_line_that_was_typed_before_its_ask() {
    let gate = Gate::new();
    let sandbox = Sandbox::replies([Reply::hold(&gate).then(bash("touch first")), Reply::text("finished")]);
    let pty = start(&sandbox, &["run", "-i", "go"]);
    sandbox.model.request(0);
    pty.enter("yes").sees("yes");
    gate.open();
    pty.sees("Allow?").enter("n").sees("finished");
    assert_eq!(made(&sandbox), [false, false]);
}

#[test]
fn run_does_not_take_a_repeated_yes_for_the_next_ask() {
    let sandbox = two_commands();
    let pty = start(&sandbox, &["run", "-i", "go"]);
    pty.sees("Allow?").enter("y").sees("$ touch second").enter("y").sees("too soon");
    assert_eq!(made(&sandbox), [true, false]);
    // After the pause, it listens again.
    crate::support::wait_until("an answer to count", || pty.enter("n").text().contains("finished"));
    assert_eq!(made(&sandbox), [true, false]);
}

#[test]
fn run_says_when_another_client_settles_its_ask() {
    let sandbox = two_commands();
    let server = sandbox.serve();
    let pty = start(&sandbox, &["run", "--attach", "-i", "go"]);
    pty.sees("Allow?");
    approve_elsewhere(&server);
    pty.sees("settled elsewhere").sees("$ touch second").enter("y").sees("too soon");
    assert_eq!(made(&sandbox), [true, false]);
}
