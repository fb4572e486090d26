//! Lines in and lines out, each on a thread of its own, so that a stalled editor blocks no arbiter.

use std::io::{self, BufRead, BufWriter, ErrorKind, Read, Write};
use std::thread;

use bytes::Bytes;
use futures::{Sink, Stream, sink, stream};
use tokio::sync::{mpsc, oneshot};

/// Room for a prompt with many images.
const MESSAGE_BYTES_MAX: u64 = 64 << 20;
const QUEUED_MAX: usize = 64;
const BATCH_BYTES: usize = 64 << 10;

/// The messages on stdin.
pub fn input() -> impl Stream<Item = io::Result<String>> + Send {
    let (sender, mut lines) = mpsc::channel(QUEUED_MAX);
    thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        while let Some(line) = read_message(&mut stdin).transpose() {
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    stream::poll_fn(move |context| lines.poll_recv(context))
}

/// The next line that is not blank. One that cannot be used is replaced by the reason, which is no JSON either and
/// so comes back to the editor in a parse error.
fn read_message(stdin: &mut impl BufRead) -> io::Result<Option<String>> {
    loop {
        let mut line = Vec::new();
        let length = stdin.take(MESSAGE_BYTES_MAX + 1).read_until(b'\n', &mut line)?;
        if length == 0 {
            return Ok(None);
        }
        if length as u64 > MESSAGE_BYTES_MAX && !line.ends_with(b"\n") {
            stdin.skip_until(b'\n')?;
            return Ok(Some(format!("A message may have {} MB at most.", MESSAGE_BYTES_MAX >> 20)));
        }
        let line = str::from_utf8(&line).unwrap_or("A message must be UTF-8.").trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            return Ok(Some(line.to_owned()));
        }
    }
}

/// The one queue to stdout, which keeps the order of all that is sent. `None` ends it.
#[derive(Clone)]
pub struct StdoutQueue(mpsc::Sender<Option<Bytes>>);

impl StdoutQueue {
    /// The receiver tells when all has been written, or no more can be.
    pub fn start() -> (Self, oneshot::Receiver<()>) {
        let (sender, queue) = mpsc::channel(QUEUED_MAX);
        let (done, written) = oneshot::channel();
        thread::spawn(move || {
            if let Err(error) = write_all(queue) {
                tracing::debug!(%error, "the editor no longer reads");
            }
            let _ = done.send(());
        });
        (Self(sender), written)
    }

    /// Takes whole lines, and waits while the editor is behind. False if it no longer reads at all.
    pub async fn send(&self, lines: Bytes) -> bool {
        lines.is_empty() || self.0.send(Some(lines)).await.is_ok()
    }

    pub async fn broken(&self) {
        self.0.closed().await;
    }

    pub async fn close(&self) {
        let _ = self.0.send(None).await;
    }

    pub fn into_sink(self) -> impl Sink<String, Error = io::Error> + Send {
        sink::unfold(self, |output, line: String| async move {
            if output.send((line + "\n").into()).await { Ok(output) } else { Err(ErrorKind::BrokenPipe.into()) }
        })
    }
}

fn write_all(mut queue: mpsc::Receiver<Option<Bytes>>) -> io::Result<()> {
    let mut stdout = BufWriter::with_capacity(BATCH_BYTES, io::stdout());
    while let Some(Some(lines)) = queue.blocking_recv() {
        stdout.write_all(&lines)?;
        if queue.is_empty() {
            stdout.flush()?;
        }
    }
    stdout.flush()
}
