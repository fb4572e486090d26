//! The things that end a run from outside its turn.

use std::future::pending;
use std::io::{self, IsTerminal};
use std::pin::Pin;
use std::time::Duration;

use anyhow::Result;
use tidecode_core::session::CallId;
use tidecode_sys::signal::{Listener, Signal};
use tidecode_sys::terminal::StdoutWatch;
use tokio::time::Sleep;

/// How long a halted run waits for its turn to end, and then for its reader.
const GRACE: Duration = Duration::from_secs(5);

/// The run cancelled its turn.
#[derive(Debug)]
pub struct Halt {
    pub reason: HaltReason,
    pub call_id: Option<CallId>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HaltReason {
    UnansweredPlan,
    UnansweredQuestions,
    /// The server would not take an answer.
    AnswerRefused,
    /// The server would not take the rejection of a path outside the project.
    FolderAnswerRefused,
    AskLookupFailed,
    Signal(Signal),
    Timeout,
    OutputClosed,
}

impl Halt {
    pub fn exit_code(&self) -> u8 {
        match self.reason {
            HaltReason::Timeout | HaltReason::OutputClosed => 1,
            HaltReason::UnansweredPlan | HaltReason::UnansweredQuestions => 3,
            HaltReason::AnswerRefused | HaltReason::FolderAnswerRefused | HaltReason::AskLookupFailed => 4,
            HaltReason::Signal(signal) => 128 + signal.number() as u8,
        }
    }

    pub fn unwritable(error: io::Error) -> Self {
        Self { reason: HaltReason::OutputClosed, call_id: None, message: format!("cannot write to stdout: {error}") }
    }
}

impl std::fmt::Display for Halt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Halt {}

pub struct Stop {
    signals: Vec<(Signal, Listener)>,
    deadline: Option<(Duration, Pin<Box<Sleep>>)>,
    /// Detects a closed stdout even while the turn prints nothing.
    stdout: Option<StdoutWatch>,
}

impl Stop {
    pub fn new(timeout: Option<Duration>) -> Result<Self> {
        // Under `nohup` stdout is never a terminal, and a hangup must stay ignored.
        let hangup = io::stdout().is_terminal().then_some(Signal::Hangup);
        let kinds = [Signal::Interrupt, Signal::Terminate].into_iter().chain(hangup);
        Ok(Self {
            signals: kinds.map(|kind| Ok((kind, kind.listen()?))).collect::<io::Result<_>>()?,
            deadline: timeout.map(|timeout| (timeout, Box::pin(tokio::time::sleep(timeout)))),
            stdout: StdoutWatch::start().ok(),
        })
    }

    /// Does `work` unless the run is halted first.
    pub async fn guard<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let halt = |reason, message| Err(Halt { reason, call_id: None, message }.into());
        let deadline = async {
            let Some((timeout, sleep)) = &mut self.deadline else { return pending().await };
            sleep.await;
            timeout.as_secs_f64()
        };
        let closed = async {
            let Some(stdout) = &self.stdout else { return pending().await };
            stdout.closed().await
        };
        tokio::select! {
            biased;
            signal = next_signal(&mut self.signals) => halt(HaltReason::Signal(signal), "interrupted".into()),
            seconds = deadline => halt(HaltReason::Timeout, format!("timed out after {seconds} s; raise --timeout")),
            result = work => result,
            Ok(()) = closed => Err(Halt::unwritable(io::ErrorKind::BrokenPipe.into()).into()),
        }
    }

    /// The same for work that may block for ever, as on a named pipe. Nothing waits for its thread.
    pub async fn guard_blocking<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = tokio::sync::oneshot::channel();
        std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
        self.guard(async { result.await? }).await
    }

    /// Gives `work` a little time after a halt, unless another signal comes.
    pub async fn grace<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = tokio::time::timeout(GRACE, work) => done.ok(),
            _ = next_signal(&mut self.signals) => None,
        }
    }
}

async fn next_signal(signals: &mut [(Signal, Listener)]) -> Signal {
    std::future::poll_fn(|context| {
        let arrived =
            signals.iter_mut().find_map(|(kind, signal)| signal.poll_recv(context).is_ready().then_some(*kind));
        arrived.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
    })
    .await
}
