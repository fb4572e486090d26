//! A child process and its group, which are killed when their owner drops them.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpid};
use tokio::net::unix::pipe::Receiver;
use tokio::signal::unix::{SignalKind, signal};

use super::{ProcessCommand, spawn};
use crate::{advice, threads};

/// How long a process has to end after SIGTERM, and again after SIGKILL.
pub(crate) const GRACE: Duration = Duration::from_millis(500);
/// How often a group is looked at once its leader has gone: no event says that it is empty.
const GROUP_POLL: Duration = Duration::from_secs(1);

/// A pipe or a file that a child can be given.
pub trait Stdio: AsFd {}

impl<T: AsFd> Stdio for T {}

/// The leader of a session and process group of its own. Dropping it kills the group.
pub struct Child {
    pid: Pid,
    status: Option<ExitStatus>,
    /// Once the group is empty its number may be reused by another process, so it is never signalled again.
    group_gone: bool,
    die_with_parent: Option<Box<(Child, PipeWriter)>>,
}

impl Child {
    /// `stdio` becomes the child's stdin, stdout and stderr.
    pub fn spawn(command: &ProcessCommand, stdio: [&dyn Stdio; 3]) -> io::Result<Self> {
        let stdio = stdio.map(AsFd::as_fd);
        let pid = spawn::spawn(command, stdio).map_err(|error| {
            let program = command.argv.first().map(|program| program.to_string_lossy()).unwrap_or_default();
            let cause = if command.cwd.is_dir() {
                advice::on_program(&error)
            } else {
                format!("there is no directory {}", command.cwd.display())
            };
            io::Error::new(error.kind(), format!("cannot start {program}: {cause}"))
        })?;
        Ok(Self { pid, status: None, group_gone: false, die_with_parent: None })
    }

    /// As [`Self::spawn`]. Where the kernel has Landlock, it can write only to devices and temporary files.
    pub fn spawn_read_only(command: &ProcessCommand, stdio: [&dyn Stdio; 3]) -> io::Result<Self> {
        let stdio = stdio.map(AsFd::as_fd);
        let temporary = Some(std::env::temp_dir()).filter(|temporary| !command.cwd.starts_with(temporary));
        // The restriction cannot be lifted, so it gets a thread of its own, from which the child inherits it.
        let start = || {
            forbid_writes(temporary.into_iter().chain(["/dev".into()]))?;
            Self::spawn(command, stdio.each_ref().map(|it| it as &dyn Stdio))
        };
        std::thread::scope(|scope| threads::spawn(scope, start).and_then(threads::join))
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Makes the group die with this process, however that ends. A shell waits on a pipe that only we hold open.
    pub fn die_with_parent(&mut self) -> io::Result<()> {
        let (reader, writer) = io::pipe()?;
        let null = File::options().write(true).open("/dev/null")?;
        let script = format!("read _; kill -s KILL -- -{}", self.pid.as_raw_pid());
        let argv = ["/bin/sh", "-c", &script].map(Into::into).into();
        let command = ProcessCommand { argv, cwd: "/".into(), env: Default::default() };
        self.die_with_parent = Some(Box::new((Self::spawn(&command, [&reader, &null, &null])?, writer)));
        Ok(())
    }

    /// Waits for the leader alone. Safe to cancel.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        if let Some(status) = self.status {
            return Ok(status);
        }
        // A descriptor wakes only this waiter, where SIGCHLD wakes them all. Like a pipe, it turns readable.
        if let Ok(exit) = exit_descriptor(self.pid).and_then(Receiver::from_owned_fd_unchecked) {
            exit.readable().await?;
            if let Some(status) = self.reap()? {
                return Ok(status);
            }
        }
        let mut exits = signal(SignalKind::child())?;
        loop {
            if let Some(status) = self.reap()? {
                return Ok(status);
            }
            exits.recv().await;
        }
    }

    /// Whether any process of the group is left.
    pub fn group_lives(&mut self) -> bool {
        self.group_gone = self.group_gone || test_kill_process_group(self.pid).is_err();
        !self.group_gone
    }

    /// Waits for the leader and for all that it left in its group. Safe to cancel.
    pub async fn wait_group(&mut self) -> io::Result<ExitStatus> {
        let status = self.wait().await?;
        while self.group_lives() {
            tokio::time::sleep(GROUP_POLL).await;
        }
        Ok(status)
    }

    /// Asks the group to end, gives its leader a moment, then kills whatever is left.
    pub async fn terminate(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            self.signal(signal);
            let _ = tokio::time::timeout(GRACE, self.wait()).await;
        }
        self.group_gone = true;
    }

    fn signal(&self, signal: Signal) {
        if !self.group_gone {
            let _ = kill_process_group(self.pid, signal);
        }
    }

    fn reap(&mut self) -> io::Result<Option<ExitStatus>> {
        if self.status.is_none() {
            let ended = waitpid(Some(self.pid), WaitOptions::NOHANG)?;
            self.status = ended.map(|(_, status)| ExitStatus::from_raw(status.as_raw()));
        }
        Ok(self.status)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if let Ok(None) = self.reap() {
            // Dying can take long, on a stalled network file system for one, and the caller must not block.
            let pid = self.pid;
            let _ = std::thread::Builder::new()
                .spawn(move || rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).map(drop));
        }
    }
}

#[cfg(target_os = "linux")]
fn exit_descriptor(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

#[cfg(not(target_os = "linux"))]
fn exit_descriptor(_: Pid) -> io::Result<OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
fn forbid_writes(exceptions: impl Iterator<Item = PathBuf>) -> io::Result<()> {
    use landlock::{ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
    let writes = AccessFs::from_write(ABI::V3);
    let rules = path_beneath_rules(exceptions, writes);
    let restrict = || Ruleset::default().handle_access(writes)?.create()?.add_rules(rules)?.restrict_self();
    restrict().map(drop).map_err(io::Error::other)
}

#[cfg(not(target_os = "linux"))]
fn forbid_writes(_: impl Iterator<Item = PathBuf>) -> io::Result<()> {
    Ok(())
}
