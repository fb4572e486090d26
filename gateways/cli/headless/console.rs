//! Stdout and stderr, written so that a slow reader never blocks the event loop that serves the turn.

use std::env;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use tokio::task::JoinHandle;

use crate::cli::output::printable;
use crate::cli::waiting::Waiting;

/// This much fits in any pipe buffer without blocking, so a short run needs no writer thread.
const DIRECT_BYTES_MAX: usize = 4096;
const PENDING_BYTES_MAX: usize = 64 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stream {
    Out,
    Err,
}

/// The values are ANSI SGR codes.
#[derive(Clone, Copy)]
pub enum Tint {
    Dim = 2,
    Red = 31,
    Green = 32,
    Cyan = 36,
}

pub struct Console {
    /// Stdout is a terminal.
    pub terminal: bool,
    pending: Vec<(Stream, String)>,
    pending_bytes: usize,
    total_bytes: usize,
    writing: Option<JoinHandle<io::Result<()>>>,
    waiting: Waiting,
    /// The terminal has text on its last line, which the waiting line would overwrite.
    line_is_open: bool,
}

impl Console {
    pub fn new() -> Self {
        let terminal = io::stdout().is_terminal();
        Self {
            terminal,
            pending: Vec::new(),
            pending_bytes: 0,
            total_bytes: 0,
            writing: None,
            waiting: Waiting::new(),
            line_is_open: false,
        }
    }

    /// A pipe gets the text as it is, a terminal gets it without control characters.
    pub fn print(&mut self, text: &str) {
        self.push(Stream::Out, &if self.terminal { printable(text) } else { text.into() });
    }

    /// Erases the rows above the cursor, which is at the start of a row of the terminal.
    pub fn erase_rows(&mut self, rows: usize) {
        self.end_waiting();
        self.queue(Stream::Out, &format!("\x1b[{rows}A\x1b[J"));
    }

    pub fn json(&mut self, value: &impl Serialize) {
        self.print(&serde_json::to_string(value).expect("events have only text keys"));
        self.print("\n");
    }

    /// Writes to stderr, and leaves the line open.
    pub fn prompt(&mut self, text: &str) {
        self.push(Stream::Err, &printable(text));
    }

    /// Writes a line to stderr.
    pub fn status(&mut self, line: impl Display) {
        self.prompt(&format!("{line}\n"));
    }

    /// Writes a line to stderr, which must be a terminal.
    pub fn tinted(&mut self, tint: Tint, line: &str) {
        let plain = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        if plain || env::var_os("TERM").is_none_or(|name| name == "dumb") {
            return self.status(line);
        }
        self.push(Stream::Err, &format!("\x1b[{}m{}\x1b[0m\n", tint as u8, printable(line)));
    }

    pub fn notice(&mut self, message: impl Display) {
        self.status(format_args!("tidecode: {message}"));
    }

    /// Returns once the terminal has had nothing new for a moment.
    pub async fn silence(&self) {
        if self.line_is_open {
            return std::future::pending().await;
        }
        self.waiting.due().await;
    }

    /// Says what the run waits for, until anything else is written.
    pub fn show_waiting(&mut self, what: &str) {
        let line = self.waiting.draw(what);
        self.queue(Stream::Err, &line);
    }

    pub fn end_waiting(&mut self) {
        if let Some(erase) = self.waiting.reset() {
            self.queue(Stream::Err, erase);
        }
    }

    pub fn is_full(&self) -> bool {
        self.pending_bytes >= PENDING_BYTES_MAX
    }

    /// Safe to cancel: the next call goes on where this one stopped.
    pub async fn flush(&mut self) -> io::Result<()> {
        loop {
            if let Some(writing) = &mut self.writing {
                let written = writing.await;
                self.writing = None;
                written??;
            }
            if self.pending.is_empty() {
                return Ok(());
            }
            let pending = std::mem::take(&mut self.pending);
            self.total_bytes += std::mem::take(&mut self.pending_bytes);
            if self.total_bytes <= DIRECT_BYTES_MAX {
                return write(pending);
            }
            self.writing = Some(tokio::task::spawn_blocking(|| write(pending)));
        }
    }

    fn push(&mut self, stream: Stream, text: &str) {
        self.end_waiting();
        if !text.is_empty() && (self.terminal || stream == Stream::Err) {
            self.line_is_open = !text.ends_with('\n');
        }
        self.queue(stream, text);
    }

    fn queue(&mut self, stream: Stream, text: &str) {
        self.pending_bytes += text.len();
        match self.pending.last_mut() {
            Some((last, run)) if *last == stream => run.push_str(text),
            _ => self.pending.push((stream, text.to_owned())),
        }
    }
}

fn write(pending: Vec<(Stream, String)>) -> io::Result<()> {
    for (stream, text) in pending {
        match stream {
            Stream::Out => io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())?,
            // A closed stderr must not fail the run.
            Stream::Err => drop(io::stderr().write_all(text.as_bytes())),
        }
    }
    Ok(())
}
