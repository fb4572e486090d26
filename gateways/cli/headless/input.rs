//! Stdin, as one piped message or as lines. It is read on a plain thread, which does not hold up the exit.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tidecode_sys::terminal;
use tidecode_workspace::file;
use tokio::sync::{mpsc, oneshot};

use super::Console;

const INPUT_BYTES_MAX: u64 = 8 << 20;
const SILENCE_BEFORE_NOTICE: Duration = Duration::from_secs(1);

type InputLine = Result<String, String>;

/// Lines are read only when one is wanted, so that answers written ahead wait for their asks.
pub enum LineInput {
    Closed,
    Unread(Box<dyn Read + Send>),
    Reading(mpsc::Receiver<InputLine>),
}

impl LineInput {
    pub fn stdin() -> Self {
        Self::Unread(Box::new(io::stdin()))
    }

    /// The controlling terminal, for answers when stdin is a pipe or a file.
    pub fn keyboard() -> Option<Self> {
        let piped = io::stderr().is_terminal() && !io::stdin().is_terminal();
        piped.then(|| terminal::open().ok()).flatten().map(|tty| Self::Unread(Box::new(tty)))
    }

    /// `None` at the end of the input. Safe to cancel.
    pub async fn line(&mut self) -> Option<InputLine> {
        *self = match std::mem::replace(self, Self::Closed) {
            Self::Unread(source) => {
                let (sender, lines) = mpsc::channel(1);
                std::thread::spawn(move || {
                    let mut source = BufReader::new(source);
                    while read_line(&mut source).is_some_and(|line| sender.blocking_send(line).is_ok()) {}
                });
                Self::Reading(lines)
            }
            other => other,
        };
        if let Self::Reading(lines) = self { lines.recv().await } else { None }
    }
}

fn read_line(source: &mut impl BufRead) -> Option<InputLine> {
    let mut bytes = Vec::new();
    source.take(INPUT_BYTES_MAX + 1).read_until(b'\n', &mut bytes).ok().filter(|&count| count > 0)?;
    if bytes.len() as u64 > INPUT_BYTES_MAX && !bytes.ends_with(b"\n") {
        source.skip_until(b'\n').ok()?;
        return Some(Err(format!("a line of more than {} MiB was skipped", INPUT_BYTES_MAX >> 20)));
    }
    Some(Ok(text(&bytes).trim().to_owned()))
}

/// All that is piped to stdin, however late it comes.
pub async fn piped_text(console: &mut Console) -> Result<String> {
    if io::stdin().is_terminal() {
        return Ok(String::new());
    }
    let read = || {
        let mut bytes = Vec::new();
        io::stdin().take(INPUT_BYTES_MAX + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = if terminal::is_stdin_piped() {
        let (sender, mut piped) = oneshot::channel();
        std::thread::spawn(move || sender.send(read()));
        match tokio::time::timeout(SILENCE_BEFORE_NOTICE, &mut piped).await {
            Ok(piped) => piped?,
            Err(_) => {
                console.notice("waiting for stdin to end; pass --no-stdin or add `< /dev/null` if nothing is coming");
                console.flush().await?;
                piped.await?
            }
        }
    } else {
        read()
    };
    let bytes = bytes.context("cannot read stdin")?;
    ensure!(
        bytes.len() as u64 <= INPUT_BYTES_MAX,
        "stdin holds more than {} MiB; save it to a file and name the file in the message",
        INPUT_BYTES_MAX >> 20
    );
    Ok(text(&bytes))
}

pub fn text(bytes: &[u8]) -> String {
    let bytes = file::narrowed(bytes);
    String::from_utf8_lossy(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).into_owned()
}
