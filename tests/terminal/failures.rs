//! Hostile text, long sessions, and every way of ending.

use super::*;
use crate::support::{Gate, Signal};

#[test]
fn a_paste_of_500_lines_is_one_draft() {
    let sandbox = echo();
    let pty = open(&sandbox);
    pty.paste(&numbered(500).replace('\n', "\r")).paste(&numbered(500).replace('\n', "\r\n")).send("end");
    pty.sees("› [Pasted 500 lines][Pasted 500 lines]end");
    assert!(sandbox.model.requests().is_empty());
    pty.send(ENTER);
    assert_eq!(sandbox.model.request(0).prompt(), numbered(500).repeat(2) + "end");
}

#[test]
fn wide_letters_at_a_wrap_or_a_cut_keep_the_columns() {
    let wide = "漢字🙂e\u{301}".repeat(20);
    let table =
        format!("| 名前 | n |\n|-|-:|\n| 漢字🙂 | 1 |\n| abc | 22 |\n\n```\nx{wide}\n```\n\nक्ष्म्य्र्क्ष्म्य 👩‍👩‍👧‍👦\n\nover");
    let sandbox = Sandbox::replies([bash(&format!("echo x{wide}")), Reply::text(table)]);
    let pty = open(sandbox.allow_all());
    pty.turn(&wide, "over").sees(" 漢字🙂   1\n").sees(" abc     22\n").sees("↪ ").send(format!("x{wide}$"));
    for columns in 60..67 {
        pty.resize((columns, 20)).until("the prompt's box to close on each row", |seen| {
            let edge = |row| seen.screen().cell(row, columns - 1).unwrap().contents().to_owned();
            (15..19).map(edge).collect::<String>() == "│││╯" && seen.text().contains('$')
        });
    }
    pty.send(ENTER);
    assert_eq!(sandbox.model.request(2).prompt(), format!("x{wide}$"));
}

#[test]
fn escape_codes_cannot_drive_the_terminal() {
    let codes = "\x1b]0;owned\x07\x1b]52;c;b3duZWQ=\x07\x1b[?1049l\u{9b}2J\x1bP+q\x1b\\\x1bc";
    let sandbox = Sandbox::replies([
        bash(&format!("cat codes; touch a # {codes}")),
        Reply::text(format!("{codes}\n\n`{codes}` over")),
    ]);
    sandbox.write("codes", format!("\x1b[31mred\x1b[0m\n10%\r100%\n{codes}"));
    let pty = open(&sandbox);
    pty.send("go ").paste(codes).send(ENTER).armed().sees("␛]0;owned␇").sees(r"\u{1b}]0;owned\u{7}").send(ENTER);
    pty.sees("over").sees("│ red\n").sees("│ 100%\n").send(ctrl('t')).sees("other calls");
    let raw = pty.look(|seen| seen.raw());
    for code in ["\x1b]", "\x1b[?1049l", "\u{9b}", "\x1bP", "\x1bc", "\x1b[31m"] {
        assert!(!raw.contains(code), "{code:?} reached the terminal");
    }
}

#[track_caller]
fn assert_restored(pty: &Pty) {
    assert!(pty.drain().is_cooked());
    pty.look(|seen| {
        let screen = seen.screen();
        assert!(!screen.alternate_screen() && !screen.bracketed_paste() && !screen.hide_cursor());
        assert_eq!(screen.mouse_protocol_mode(), vt100::MouseProtocolMode::None);
        assert_eq!(seen.raw().matches("\x1b[>1u").count(), seen.raw().matches("\x1b[<u").count());
    });
}

#[test]
fn quitting_and_signals_restore_the_terminal() {
    let sandbox = Sandbox::script(|_| Reply::text("begun").then(Reply::stall()));
    for (signal, code) in [(None, 0), (Some(Signal::TERM), 143), (Some(Signal::HUP), 129), (Some(Signal::INT), 130)] {
        let mut pty = open(&sandbox);
        pty.enter("go").sees("begun");
        assert!(
            !pty.is_cooked() && pty.look(|seen| seen.screen().alternate_screen() && seen.screen().bracketed_paste())
        );
        match signal {
            Some(signal) => pty.signal(signal),
            None => drop(pty.enter("/quit")),
        }
        assert_eq!(pty.exit_code(), Some(code));
        assert_restored(&pty);
    }
}

#[test]
#[cfg(debug_assertions)]
fn a_panic_restores_the_terminal_and_ends_the_process_and_its_commands() {
    let mut sandbox = Sandbox::replies([bash("echo $$ > pid; echo started; sleep 600")]);
    let mut pty = open(sandbox.set_env("TIDECODE_PANIC_ON_REPAINT", "1").allow_all());
    pty.enter("go").sees("│ started").send(ctrl('l'));
    assert_eq!(pty.exit_code(), Some(1));
    assert_restored(pty.sees("the terminal UI failed"));
    let pid = sandbox.read("pid").trim().parse().unwrap();
    crate::support::wait_until("the command to end", || !crate::support::is_running(pid));
}

#[test]
fn a_failure_at_the_start_restores_the_terminal_and_is_readable() {
    let sandbox = echo();
    let mut pty = start(&sandbox, &["-r", "nothing"]);
    assert_eq!(pty.exit_code(), Some(1));
    assert_restored(pty.sees("no session here"));
    sandbox.write(sandbox.config.join("config.json"), "{ broken");
    let mut pty = start(&sandbox, &[]);
    assert_eq!(pty.exit_code(), Some(1));
    assert_restored(pty.sees("config.json"));
}

#[test]
fn a_closed_terminal_ends_the_process_and_its_commands() {
    let sandbox = Sandbox::replies([bash("echo $$ > pid; echo started; sleep 600")]);
    let mut pty = open(sandbox.allow_all());
    pty.enter("go").sees("│ started");
    pty.hang_up();
    assert_eq!(pty.exit_code(), Some(129));
    let pid = sandbox.read("pid").trim().parse().unwrap();
    crate::support::wait_until("the command to end", || !crate::support::is_running(pid));
}

/// The benchmark has the times. Here, a key must repaint as little as in a new session.
#[test]
fn a_session_of_2000_messages_types_streams_and_scrolls() {
    let gate = Gate::new();
    let sandbox =
        Sandbox::replies([Reply::text("streaming").then(Reply::hold(&gate)).then(Reply::text(" to the end"))]);
    let server = sandbox.serve();
    let id = server.create_session();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let note = json!({ "noReply": true, "parts": [{ "type": "text", "text": "old" }] });
                (0..250).for_each(|_| drop(server.post(&format!("/session/{id}/message"), note.clone())));
            });
        }
    });
    let pty = start(&sandbox, &["--attach", "-c"]);
    pty.sees("┃ old").enter("go").sees("streaming").send("typed meanwhile").sees("› typed meanwhile");
    gate.open();
    pty.sees("streaming to the end")
        .loses("Working")
        .send(PAGE_UP)
        .loses("streaming")
        .send(PAGE_DOWN)
        .sees("streaming");
    let before = pty.look(|seen| seen.bytes.len());
    let after = pty.send("!").sees("meanwhile!").look(|seen| seen.bytes.len());
    assert!(after - before < 200, "one key wrote {} bytes", after - before);
}
