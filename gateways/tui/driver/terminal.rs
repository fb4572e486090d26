//! The terminal's modes, and its input.

use std::io::{self, Write};

use tidecode_sys::terminal::{self, RawInput};
use tokio::time::{Instant, timeout_at};

use crate::input::{InputDecoder, TerminalInput};

/// Alternate screen, no autowrap, bracketed paste, mouse reporting, and xterm's and kitty's keyboard modes for Shift+Enter.
const ENTER: &str = "\x1b[?1049h\x1b[?7l\x1b[?2004h\x1b[?1000h\x1b[?1006h\x1b[>4;1m\x1b[>1u";
const LEAVE: &str = "\x1b[<u\x1b[>4m\x1b[?1006l\x1b[?1000l\x1b[?2004l\x1b[?7h\x1b[0m\x1b[?25h\x1b[?1049l";

/// For a terminal that reports no size.
const DEFAULT_SIZE: (usize, usize) = (80, 24);

/// Dropping it, in a panic too, puts everything back.
pub struct Terminal {
    stdin: RawInput,
    decoder: InputDecoder,
    last_read: Instant,
}

pub fn size() -> (usize, usize) {
    terminal::size().unwrap_or(DEFAULT_SIZE)
}

impl Terminal {
    pub fn enter() -> io::Result<Self> {
        let mut terminal =
            Self { stdin: RawInput::open()?, decoder: InputDecoder::default(), last_read: Instant::now() };
        terminal.resume()?;
        Ok(terminal)
    }

    pub fn resume(&mut self) -> io::Result<()> {
        self.stdin.enter_raw_mode()?;
        self.write(ENTER);
        Ok(())
    }

    pub fn leave(&mut self) {
        if self.stdin.is_raw() {
            self.write(LEAVE);
            self.stdin.leave_raw_mode();
        }
    }

    /// A terminal that has closed is noticed by `read`.
    pub fn write(&mut self, text: &str) {
        let mut stdout = io::stdout().lock();
        let _ = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    }

    /// Fails once the terminal has closed. Safe to cancel.
    pub async fn read(&mut self) -> io::Result<Vec<TerminalInput>> {
        let mut buffer = [0; 4096];
        loop {
            let read = self.stdin.read(&mut buffer);
            let read = match self.decoder.patience() {
                Some(patience) => timeout_at(self.last_read + patience, read).await.ok(),
                None => Some(read.await),
            };
            let Some(count) = read.transpose()? else { return Ok(self.decoder.flush()) };
            self.last_read = Instant::now();
            let inputs = self.decoder.feed(&buffer[..count]);
            if !inputs.is_empty() {
                return Ok(inputs);
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.leave();
    }
}
