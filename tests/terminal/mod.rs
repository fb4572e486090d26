//! The terminal UI: the real binary in a pseudo-terminal.

mod answers;
mod asks;
mod bindings;
mod context;
mod conversation;
mod failures;
mod mcp;
mod prompt;
mod screens;
mod sessions;
mod setup;
mod undo;

use serde_json::json;

use crate::support::{Pty, Reply, Sandbox, bash, echo, wait_for};

const SIZE: (u16, u16) = (100, 30);
const SMALL: (u16, u16) = (60, 20);

const ENTER: &str = "\r";
/// In kitty's form, which cannot be taken for the start of the next key.
const ESC: &str = "\x1b[27u";
const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const PAGE_UP: &str = "\x1b[5~";
const PAGE_DOWN: &str = "\x1b[6~";

fn ctrl(letter: char) -> String {
    char::from(letter as u8 & 0x1f).into()
}

/// One write, so that the leader's time cannot run out in between.
fn leader(key: char) -> String {
    format!("{}{key}", ctrl('x'))
}

fn start(sandbox: &Sandbox, args: &[&str]) -> Pty {
    Pty::spawn(sandbox.command(args), SIZE)
}

/// A new session, once its model is known.
fn open(sandbox: &Sandbox) -> Pty {
    let pty = start(sandbox, &[]);
    pty.sees("mock/scripted");
    pty
}

fn task(description: &str) -> Reply {
    Reply::call("task", json!({ "description": description, "prompt": description, "subagent_type": "general" }))
}

fn numbered(count: usize) -> String {
    (1..=count).map(|number| format!("line {number}.\n")).collect()
}

impl Pty {
    fn enter(&self, text: &str) -> &Self {
        self.send(text).send(ENTER)
    }

    /// Sends a prompt, and waits for its answer and the end of its turn.
    #[track_caller]
    fn turn(&self, prompt: &str, answer: &str) -> &Self {
        self.enter(prompt).sees(answer).sees("Ask anything")
    }

    /// Waits until the ask takes keys.
    #[track_caller]
    fn armed(&self) -> &Self {
        self.sees("↑↓ choose")
    }

    #[track_caller]
    fn status(&self, text: &str) -> &Self {
        self.until(text, |seen| seen.text().lines().next_back().is_some_and(|row| row.contains(text)))
    }

    #[track_caller]
    fn lacks(&self, text: &str) -> &Self {
        let screen = self.text();
        assert!(!screen.contains(text), "did not expect {text:?} in:\n{screen}");
        self
    }

    #[track_caller]
    fn exit_code(&mut self) -> Option<i32> {
        wait_for("the UI to exit", || self.child.try_wait().unwrap()).code()
    }
}
