//! A local command with no input, whose output is gathered while it runs.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use tidecode_core::tool::{Progress, add_note};
use tidecode_sys::pipe;
use tidecode_sys::process::{self, Child, ProcessCommand, Stdio};
use tidecode_sys::quota::Meter;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep_until};

use crate::{CallControl, Capture, OutputLimits};

const TAIL_EVERY: Duration = Duration::from_millis(300);
const TAIL: OutputLimits = OutputLimits { lines: 5, bytes: 1024 };
/// The most that a pipe can hold, and so the most that is read once the command has ended: what it left running
/// may never stop printing.
const PIPE_BYTES_MAX: u64 = 1024 * 1024;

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

/// What a command printed: stdout, then stderr.
pub struct CommandOutput {
    pub text: String,
    pub stdout: Range<usize>,
    pub stderr: Range<usize>,
    pub truncated: bool,
    /// How many lines were printed, cut ones included.
    pub lines: usize,
    /// If `text` was cut, the same within the wider limits of what is kept for the user.
    pub whole: Option<String>,
}

/// Dropping it kills the command's process group.
pub struct Running {
    pub child: Child,
    stdout: OutputPipe,
    stderr: OutputPipe,
    limits: OutputLimits,
    /// If its user has limits.
    pub(crate) meter: Option<Meter>,
    /// The files that its sandbox hides.
    pub(crate) hidden: Vec<PathBuf>,
    _lifeline: Option<PipeWriter>,
}

impl Running {
    pub fn start(command: &ProcessCommand, limits: OutputLimits) -> io::Result<Self> {
        Self::spawn(command, limits, &File::open("/dev/null")?, None)
    }

    /// Its stdin stays silent, and closes when this is dropped or this process dies.
    pub(crate) fn start_with_lifeline(command: &ProcessCommand, limits: OutputLimits) -> io::Result<Self> {
        let (input, lifeline) = io::pipe()?;
        Self::spawn(command, limits, &input, Some(lifeline))
    }

    fn spawn(
        command: &ProcessCommand,
        limits: OutputLimits,
        input: &dyn Stdio,
        lifeline: Option<PipeWriter>,
    ) -> io::Result<Self> {
        let (stdout, out) = io::pipe()?;
        let (stderr, err) = io::pipe()?;
        let stdout = OutputPipe::new(stdout, limits.whole())?;
        let stderr = OutputPipe::new(stderr, limits.whole())?;
        let child = Child::spawn(command, [input, &out, &err])?;
        Ok(Self { child, stdout, stderr, limits, meter: None, hidden: Vec::new(), _lifeline: lifeline })
    }

    /// Waits until the command itself exits, whatever it left running. On a timeout or a cancel its group is ended.
    pub async fn finish(&mut self, timeout: Duration, run: &CallControl) -> io::Result<CommandEnd> {
        match process::identify(self.child.pid()) {
            Some(id) => (run.report)(Progress::Spawned(id)),
            // Without `/proc`, as on macOS, nobody could find the command after a crash, so it dies with this process.
            None => self.child.die_with_parent()?,
        }
        let deadline = Instant::now() + timeout;
        let mut reported = (0, 0);
        let ending = loop {
            let wake = deadline.min(Instant::now() + TAIL_EVERY);
            tokio::select! {
                status = self.child.wait() => break status?.into(),
                () = run.cancel.cancelled() => break CommandEnd::Cancelled,
                () = sleep_until(wake) => if wake == deadline { break CommandEnd::TimedOut },
                () = self.stdout.gather() => {}
                () = self.stderr.gather() => {}
            }
            let totals = (self.stdout.capture.total(), self.stderr.capture.total());
            if totals != reported {
                let latest = if totals.0 == reported.0 { &self.stderr } else { &self.stdout };
                (run.report)(Progress::Tail(latest.capture.tail(TAIL)));
                reported = totals;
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
            _ = async { tokio::join!(self.stdout.gather(), self.stderr.gather()) } => unreachable!("gathering never ends"),
        };
        self.check_limits(ending).await;
        Ok(ending)
    }

    /// What was printed since the last call.
    pub fn take_output(&mut self) -> CommandOutput {
        self.stdout.drain();
        self.stderr.drain();
        let mut output = CommandOutput::take(&mut self.stdout.capture, &mut self.stderr.capture, self.limits);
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
    /// Empties both captures.
    pub(crate) fn take(out: &mut Capture, err: &mut Capture, limits: OutputLimits) -> Self {
        let mut output = Self::within(out, err, limits);
        output.whole = output.truncated.then(|| Self::within(out, err, limits.whole()).text);
        out.clear();
        err.clear();
        output
    }

    fn within(out: &Capture, err: &Capture, limits: OutputLimits) -> Self {
        // The shorter stream gets up to half of the room, and the longer one the rest.
        let share = |short: &Capture, long: &Capture| {
            let short = short.render(limits.half());
            let long = long.render(limits.less(&short.0));
            (short, long)
        };
        let ((mut text, out_cut), (errors, err_cut)) = if out.total() < err.total() {
            share(out, err)
        } else {
            let (err, out) = share(err, out);
            (out, err)
        };
        let lines = out.lines() + err.lines();
        let stdout = 0..text.len();
        if !text.is_empty() && !errors.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let stderr = text.len()..text.len() + errors.len();
        Self { text: text + &errors, stdout, stderr, truncated: out_cut || err_cut, lines, whole: None }
    }
}

/// One output of a child.
pub(crate) struct OutputPipe {
    /// `None` once it has ended.
    pipe: Option<pipe::Receiver>,
    pub capture: Capture,
}

impl OutputPipe {
    pub fn new(reader: PipeReader, limits: OutputLimits) -> io::Result<Self> {
        Ok(Self { pipe: Some(pipe::receiver(reader)?), capture: Capture::new(limits) })
    }

    /// Reads for as long as it is polled, and never returns.
    pub async fn gather(&mut self) {
        while let Some(pipe) = &mut self.pipe {
            if !matches!(pipe.read_buf(self.capture.buffer()).await, Ok(1..)) {
                self.pipe = None;
            }
        }
        std::future::pending().await
    }

    /// Reads what is in the pipe now.
    pub fn drain(&mut self) {
        let Some(pipe) = &self.pipe else { return };
        let most = self.capture.total() + PIPE_BYTES_MAX;
        while self.capture.total() < most && matches!(pipe::read_now(pipe, self.capture.buffer()), Ok(1..)) {}
    }
}
