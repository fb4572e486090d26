//! A local command with no input, whose output is gathered while it runs.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tidecode_core::tool::{Progress, Whole, add_note};
use tidecode_sys::pipe;
use tidecode_sys::process::{self, Child, ProcessCommand, Stdio};
use tidecode_sys::quota::Meter;
use tidecode_sys::sandbox::Link;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::DropGuard;

use crate::network::Gate;
use crate::process::Process;
use crate::{CallControl, Capture, Captured, OutputLimits};

const TAIL_EVERY: Duration = Duration::from_millis(300);
const TAIL: OutputLimits = OutputLimits { lines: 5, bytes: 1024 };
/// The most that a pipe can hold, and so the most that is read once the command has ended: what it left running
/// may never stop printing.
const PIPE_BYTES_MAX: u64 = 1024 * 1024;
/// How much is rendered before other sessions get the thread.
const CHUNK_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandEnd {
    /// Death by a signal counts as 128 and its number, as in a shell.
    Exited(i32),
    TimedOut,
    Cancelled,
}

impl From<ExitStatus> for CommandEnd {
    fn from(status: ExitStatus) -> Self {
        Self::Exited(process::exit_code(status))
    }
}

/// What a command printed on both of its streams.
pub struct CommandOutput {
    pub text: String,
    /// Where the notes in `text` begin.
    pub printed_bytes: usize,
    /// How many lines were printed, cut ones included.
    pub lines: usize,
    /// Set if `text` is an excerpt.
    pub whole: Option<Whole>,
}

/// Dropping it kills the command's process group.
pub struct Running {
    pub child: Process,
    output: OutputPipe,
    limits: OutputLimits,
    /// If its user has limits.
    pub(crate) meter: Option<Meter>,
    /// The files that its sandbox hides.
    pub(crate) hidden: Vec<PathBuf>,
    /// Decides on its connections, if it is in a sandbox.
    pub gate: Option<Arc<Gate>>,
    /// Ends the proxy, if the command has one of its own.
    pub(crate) proxy: Option<DropGuard>,
    _lifeline: Option<PipeWriter>,
}

impl Running {
    pub fn start(command: &ProcessCommand, limits: OutputLimits) -> io::Result<Self> {
        Self::spawn(command, limits, &File::open("/dev/null")?)
    }

    /// Where the system can, the command is kept from writing files.
    pub(crate) fn start_read_only(command: &ProcessCommand, limits: OutputLimits) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let child = Child::spawn_read_only(command, [&File::open("/dev/null")?, &writer, &writer])?;
        Self::new(Process::Local(child), reader, limits)
    }

    /// `None` if that sandbox can no longer be used.
    pub(crate) async fn start_in(
        link: &Link,
        command: &ProcessCommand,
        limits: OutputLimits,
    ) -> io::Result<Option<Self>> {
        let (reader, writer) = io::pipe()?;
        link.spawn(command, &writer).await?.map(|child| Self::new(Process::Confined(child), reader, limits)).transpose()
    }

    /// Its stdin stays silent, and closes when this is dropped or this process dies.
    pub(crate) fn start_with_lifeline(command: &ProcessCommand, limits: OutputLimits) -> io::Result<Self> {
        let (input, lifeline) = io::pipe()?;
        Ok(Self { _lifeline: Some(lifeline), ..Self::spawn(command, limits, &input)? })
    }

    fn spawn(command: &ProcessCommand, limits: OutputLimits, input: &dyn Stdio) -> io::Result<Self> {
        // Stdout and stderr share a pipe, since two would not tell which was written first.
        let (reader, writer) = io::pipe()?;
        Self::new(Process::Local(Child::spawn(command, [input, &writer, &writer])?), reader, limits)
    }

    fn new(child: Process, output: PipeReader, limits: OutputLimits) -> io::Result<Self> {
        let output = OutputPipe::new(output, limits.saved_bytes())?;
        Ok(Self { child, output, limits, meter: None, hidden: Vec::new(), gate: None, proxy: None, _lifeline: None })
    }

    /// Waits until the command itself exits, whatever it left running. On a timeout or a cancel its group is ended.
    pub async fn finish(&mut self, timeout: Duration, run: &CallControl) -> io::Result<CommandEnd> {
        let is_local = matches!(self.child, Process::Local(_));
        match is_local.then(|| process::identify(self.child.pid())).flatten() {
            Some(id) => (run.report)(Progress::Spawned(id)),
            // Without `/proc`, as on macOS, nobody could find the command after a crash, so it dies with this process.
            None => self.child.die_with_parent()?,
        }
        let mut deadline = Instant::now() + timeout;
        let mut reported = 0;
        let ending = loop {
            // The time that a person takes to answer is not the command's.
            if self.gate.as_ref().is_some_and(|gate| gate.is_asking()) {
                deadline += TAIL_EVERY;
            }
            let wake = deadline.min(Instant::now() + TAIL_EVERY);
            tokio::select! {
                status = self.child.wait() => break status?.into(),
                () = run.cancel.cancelled() => break CommandEnd::Cancelled,
                () = sleep_until(wake) => if wake == deadline { break CommandEnd::TimedOut },
                () = self.output.gather() => {}
            }
            let capture = &self.output.capture;
            if capture.total() != reported {
                (run.report)(Progress::Tail(capture.tail(TAIL)));
                reported = capture.total();
            }
        };
        if !matches!(ending, CommandEnd::Exited(_)) {
            self.child.terminate().await;
        }
        if ending != CommandEnd::Cancelled {
            self.check_limits(ending).await;
        }
        Ok(ending)
    }

    /// Safe to cancel.
    async fn check_limits(&self, ending: CommandEnd) {
        if let Some(meter) = self.meter.clone() {
            let _ = tokio::task::spawn_blocking(move || meter.finish(ending != CommandEnd::Exited(0))).await;
        }
    }

    /// Gathers output until the whole group has ended. Safe to cancel.
    pub async fn finish_group(&mut self) -> io::Result<CommandEnd> {
        let ending = tokio::select! {
            status = self.child.wait_group() => status?.into(),
            () = self.output.gather() => unreachable!("gathering never ends"),
        };
        self.check_limits(ending).await;
        Ok(ending)
    }

    /// What was printed since the last call.
    pub fn take_output(&mut self) -> CommandOutput {
        self.output.drain();
        let mut output = CommandOutput::take(&mut self.output.capture, self.limits);
        for note in self.meter.iter().flat_map(Meter::take_notes) {
            add_note(&mut output.text, note);
        }
        // Git takes a hidden file for changed, or fails on it.
        let mut names = self.hidden.iter().filter_map(|path| path.file_name()?.to_str());
        if let Some(name) = names.find(|name| output.text.split([' ', '/', '\n', '\t', ':']).any(|word| word == *name))
        {
            add_note(&mut output.text, format_args!("the sandbox hides {name}; outside, the file is as it was"));
        }
        output
    }
}

impl CommandOutput {
    /// Empties the capture.
    pub(crate) fn take(capture: &mut Capture, limits: OutputLimits) -> Self {
        let Captured { text, lines, has_gap, has_overwritten, has_controls } = capture.take();
        let (mut text, whole) = limits.excerpt(text, has_gap);
        let printed_bytes = text.len();
        if has_overwritten {
            add_note(&mut text, "carriage returns overwrote text; cat -v shows it all");
        }
        if has_controls {
            add_note(&mut text, "NULs or other control bytes were dropped; cat -v shows them");
        }
        Self { text, printed_bytes, lines, whole }
    }
}

/// The output of a child.
pub(crate) struct OutputPipe {
    /// `None` once it has ended.
    pipe: Option<pipe::Receiver>,
    chunk: Vec<u8>,
    pub capture: Capture,
}

impl OutputPipe {
    pub fn new(reader: PipeReader, bytes_max: usize) -> io::Result<Self> {
        let pipe = Some(pipe::receiver(reader)?);
        Ok(Self { pipe, chunk: Vec::with_capacity(CHUNK_BYTES), capture: Capture::new(bytes_max) })
    }

    /// Reads for as long as it is polled, and never returns.
    pub async fn gather(&mut self) {
        while let Some(pipe) = &mut self.pipe {
            match pipe.read_buf(&mut self.chunk).await {
                Ok(1..) => self.render_chunk(),
                _ => self.pipe = None,
            }
            tokio::task::yield_now().await;
        }
        std::future::pending().await
    }

    /// Reads what is in the pipe now.
    pub fn drain(&mut self) {
        let most = self.capture.total() + PIPE_BYTES_MAX;
        while let Some(pipe) = &self.pipe
            && self.capture.total() < most
            && matches!(pipe::read_now(pipe, &mut self.chunk), Ok(1..))
        {
            self.render_chunk();
        }
    }

    fn render_chunk(&mut self) {
        self.capture.feed(&self.chunk);
        self.chunk.clear();
    }
}
