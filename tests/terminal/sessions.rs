//! Starting, resuming, picking and attaching.

use super::*;
use crate::support::{Gate, assert_contains};

fn with_two_sessions() -> Sandbox {
    let sandbox =
        Sandbox::script(|request| Reply::text(format!("re: {}", request.prompt().replace("Older", "walrus"))));
    sandbox.run(&["run", "Older work"]).success();
    sandbox.run(&["run", "Newer work"]).success();
    sandbox
}

#[test]
fn flags_choose_the_session() {
    let sandbox = with_two_sessions();
    start(&sandbox, &["-c"]).sees("re: Newer work");
    let mut pty = start(&sandbox, &["-r", "older-work"]);
    pty.sees("re: walrus work").send(ctrl('d'));
    pty.exit_code();
    let id = pty.sees("tidecode -r ses_").text().split_whitespace().next_back().unwrap().to_owned();
    start(&sandbox, &["tui", "--chat", &id]).sees("re: walrus work");
    start(&sandbox, &["tui", "--new", "-m", "mock/other"]).status("mock/other").turn("n", "re: n");
    assert_contains(sandbox.run(&["tui", "--new", "-c"]).failure(), "cannot be used with");
}

#[test]
fn tui_opens_on_the_list_unless_it_is_empty() {
    start(&echo(), &["tui"]).sees("mock/scripted").turn("new", "re: new");
    let sandbox = with_two_sessions();
    start(&sandbox, &["tui"]).sees("❯ Newer work").send(DOWN).send(ENTER).loses("Sessions").sees("re: walrus work");
    start(&sandbox, &["tui"]).sees("❯ Newer work").send("n").loses("Sessions").turn("fresh", "re: fresh").lacks("work");
    let mut pty = start(&sandbox, &["tui"]);
    pty.sees("Sessions").send(ESC);
    assert_eq!(pty.exit_code(), Some(0));
}

#[test]
fn the_list_searches_previews_pins_renames_and_deletes() {
    let sandbox = with_two_sessions();
    let pty = open(&sandbox);
    pty.enter("/chats").sees("┃ Newer work").sees("re: Newer work");
    pty.send("/walrus")
        .sees("❯ Older work")
        .sees("found: Older work re: walrus")
        .lacks("Newer")
        .send(ESC)
        .sees("❯ Newer work");
    pty.send(DOWN).send("p").sees("pinned").sees("❯ Older work").send("r").enter("Kept");
    pty.send(ctrl('o')).sees("❯ Kept").send(DOWN).send("d").sees("Delete \"Newer work\"?").send(DOWN).send(ENTER);
    pty.sees("Deleted the session");
    let list = sandbox.run(&["session", "list"]);
    assert!(list.success().contains("Kept") && !list.success().contains("Newer"));
}

#[test]
fn a_directory_is_worked_in_and_its_sessions_can_be_reached_from_another() {
    let sandbox = echo();
    sandbox.write("sub/only-here.txt", "");
    start(&sandbox, &["sub"]).sees("project/sub").turn("!ls", "│ only-here.txt");
    let pty = open(&sandbox);
    pty.send(ctrl('o')).sees("Nothing matches").send("a").sees("❯ ls").send(ENTER).sees("│ only-here.txt");
    pty.send("@only").sees("❯ @only-here.txt");
}

#[test]
fn outside_a_terminal_or_mistyped_it_says_what_to_do() {
    let sandbox = echo();
    assert_contains(sandbox.run(&["tui"]).failure(), "needs a terminal");
    assert_contains(sandbox.run(&["."]).failure(), "needs a terminal");
    assert_contains(sandbox.run(&["sevre"]).failure(), "'serve'");
    assert_contains(sandbox.run(&["tui", "missing"]).failure(), "no such directory");
}

#[test]
fn an_attached_ui_outlives_a_restart_of_its_server() {
    let gate = Gate::new();
    let sandbox =
        Sandbox::replies([Reply::text("before"), Reply::hold(&gate), Reply::text("resumed"), Reply::text("after")]);
    let server = sandbox.serve();
    let pty = start(&sandbox, &["tui", "--attach"]);
    pty.sees("mock/scripted").turn("one", "before").enter("two").sees("Working");
    sandbox.model.request(1);
    drop(server);
    pty.status("reconnecting").enter("three").sees("cannot reach").sees("› three");
    let _server = sandbox.serve();
    pty.sees("resumed").loses("reconnecting").loses("Working").send(ENTER).sees("after");
    assert_eq!(pty.text().matches("before").count(), 1);
}

#[test]
fn deleting_a_session_says_that_its_worktree_is_kept() {
    let sandbox = echo();
    let script = "git init -q; git commit -qm first --allow-empty; $BINARY run --worktree Work; \
                  cd .tidecode/worktrees/*; touch unmerged";
    sandbox.shell(script).success();
    let pty = open(&sandbox);
    pty.send(ctrl('o')).sees("Nothing matches").send("a").sees("❯ Work").send("d").sees("Delete \"Work\"?");
    pty.send(DOWN).send(ENTER).sees("Deleted the session, but the worktree");
}
