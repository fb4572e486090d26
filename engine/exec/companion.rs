//! A long-lived child that is spoken to over its stdin and stdout, such as an MCP server.

use std::io;
use std::time::Duration;

use tidecode_sys::pipe::{self, Receiver, Sender};
use tidecode_sys::process::{Child, ProcessCommand};

use crate::running::OutputPipe;
use crate::{CommandEnd, OutputLimits};

/// How much of its stderr is kept, to explain a failure.
const STDERR_TAIL: OutputLimits = OutputLimits { lines: 5, bytes: 600 };
/// How long it has to end by itself once its stdin is closed.
const EXIT_GRACE: Duration = Duration::from_millis(300);

/// Its process group dies when this is dropped, and when this process dies.
pub struct Companion {
    child: Child,
    stderr: OutputPipe,
}

impl Companion {
    /// The child, its stdout and its stdin.
    pub fn start(command: &ProcessCommand) -> io::Result<(Self, Receiver, Sender)> {
        let (input, stdin) = io::pipe()?;
        let (stdout, output) = io::pipe()?;
        let (stderr, errors) = io::pipe()?;
        let stderr = OutputPipe::new(stderr, 2 * STDERR_TAIL.bytes)?;
        let mut child = Child::spawn(&command.clone().resolved(), [&input, &output, &errors])?;
        child.die_with_parent()?;
        Ok((Self { child, stderr }, pipe::receiver(stdout)?, pipe::sender(stdin)?))
    }

    /// Waits for its exit. Poll this all along: it also empties stderr, which would otherwise fill and stall it.
    pub async fn wait(&mut self) -> Option<CommandEnd> {
        tokio::select! {
            status = self.child.wait() => status.ok().map(CommandEnd::from),
            () = self.stderr.gather() => None,
        }
    }

    /// Ends it, once its stdin has been closed. Returns its exit code if it ended by itself, and the end of its stderr.
    pub async fn stop(mut self) -> (Option<i32>, String) {
        let ending = tokio::time::timeout(EXIT_GRACE, self.wait()).await;
        self.child.terminate().await;
        self.stderr.drain();
        let code = if let Ok(Some(CommandEnd::Exited(code))) = ending { Some(code) } else { None };
        (code, self.stderr.capture.tail(STDERR_TAIL))
    }
}
