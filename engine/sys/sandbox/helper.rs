//! The first process of a sandbox. No process inside can kill it, and all of them end when it exits.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, Signal, WaitOptions, getpgid, getsid, kill_process_group, test_kill_process_group, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, oneshot};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

use super::{ports, wire};
use crate::process::spawn::spawn;

/// How long an empty sandbox waits for the next command.
const IDLE_MAX: Duration = Duration::from_secs(60);
/// The last of a group may be another process's child, and then no signal tells of its end.
const GROUP_POLL: Duration = Duration::from_secs(1);
const MOUNTS: &str = "/proc/self/mountinfo";

struct Helper {
    /// As they were at the start. Removing or renaming a hidden file outside takes its mount away in here too.
    mounts: Vec<u8>,
    exits: RefCell<HashMap<Pid, oneshot::Sender<i32>>>,
    reaped: Notify,
}

pub fn serve() -> io::Result<()> {
    // Otherwise a command could trace it, or open its descriptors through `/proc`.
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let helper = Helper { mounts: fs::read(MOUNTS)?, exits: RefCell::default(), reaped: Notify::new() };
    LocalSet::new().block_on(&runtime, Rc::new(helper).take_requests())
}

impl Helper {
    async fn take_requests(self: Rc<Self>) -> io::Result<()> {
        let mut control = wire::stream(io::stdin().as_fd().try_clone_to_owned()?)?;
        let mut deaths = signal(SignalKind::child())?;
        let mut tasks = JoinSet::new();
        let mut patience = IDLE_MAX;
        control.write_u8(wire::STARTED).await?;
        loop {
            let is_empty = !self.reap() && tasks.is_empty();
            tokio::select! {
                biased;
                request = wire::receive(&control) => match request? {
                    None => return Ok(()),
                    Some((wire::RETIRE, _)) => patience = Duration::ZERO,
                    Some((kind, descriptors)) => drop(tasks.spawn_local(Rc::clone(&self).handle(kind, descriptors))),
                },
                _ = deaths.recv() => {}
                Some(_) = tasks.join_next() => {}
                () = sleep(patience), if is_empty => return Ok(()),
            }
        }
    }

    /// Says whether any process is left. Orphans become this one's children too.
    fn reap(&self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(exit) = self.exits.borrow_mut().remove(&pid) {
                        let _ = exit.send(status.as_raw());
                    }
                    self.reaped.notify_waiters();
                }
                found => return found.is_ok(),
            }
        }
    }

    async fn handle(self: Rc<Self>, kind: u8, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        let mut descriptors = descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(io::ErrorKind::InvalidInput);
        let mut channel = wire::stream(next()?)?;
        let family = match kind {
            wire::SPAWN => return self.run(channel, next()?).await,
            wire::PORTS => return channel.write_all(ports::table().as_bytes()).await,
            wire::SOCKET_V6 => AddressFamily::INET6,
            _ => AddressFamily::INET,
        };
        wire::send(channel, kind, &[rustix::net::socket(family, SocketType::STREAM, None)?.as_fd()])
    }

    async fn run(&self, mut channel: UnixStream, output: OwnedFd) -> io::Result<()> {
        let mut bytes = vec![0; channel.read_u32().await? as usize];
        channel.read_exact(&mut bytes).await?;
        let mut command = wire::decode(&bytes).ok_or(io::ErrorKind::InvalidData)?;
        if fs::read(MOUNTS)? != self.mounts {
            return channel.write_all(&wire::reply(wire::STALE, 0)).await;
        }
        command = command.resolved();
        let pid = match spawn(&command, [File::open("/dev/null")?.as_fd(), output.as_fd(), output.as_fd()]) {
            Ok(pid) => pid,
            Err(error) => {
                let code = error.raw_os_error().unwrap_or(libc::EINVAL);
                return channel.write_all(&wire::reply(wire::NOT_STARTED, code)).await;
            }
        };
        drop((output, command, bytes));
        let (exit, exited) = oneshot::channel();
        self.exits.borrow_mut().insert(pid, exit);

        let (mut signals, mut replies) = channel.split();
        let relay_signals = async {
            while let Ok(number) = signals.read_u8().await {
                signal_session(pid, Signal::from_named_raw(number.into()).unwrap_or(Signal::KILL));
            }
        };
        let follow = async {
            replies.write_all(&wire::reply(wire::STARTED, pid.as_raw_pid())).await?;
            let status = exited.await.map_err(io::Error::other)?;
            let lives = || test_kill_process_group(pid).is_ok() || session_members(pid).next().is_some();
            let kind = if lives() { wire::EXITED_LEAVING_OTHERS } else { wire::EXITED };
            replies.write_all(&wire::reply(kind, status)).await?;
            while lives() {
                let _ = tokio::time::timeout(GROUP_POLL, self.reaped.notified()).await;
            }
            io::Result::Ok(())
        };
        let has_ended = tokio::select! {
            biased;
            followed = follow => followed.is_ok(),
            () = relay_signals => false,
        };
        if !has_ended {
            signal_session(pid, Signal::KILL);
        }
        Ok(())
    }
}

/// Programs such as `timeout` leave the command's process group, but not its session.
fn session_members(leader: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    // This process's own session lies outside the sandbox, where it has no number.
    pids.filter(move |&pid| !pid.is_init() && getsid(Some(pid)) == Ok(leader))
}

fn signal_session(leader: Pid, signal: Signal) {
    let groups = session_members(leader).filter_map(|pid| getpgid(Some(pid)).ok());
    for group in groups.chain([leader]).collect::<HashSet<_>>() {
        let _ = kill_process_group(group, signal);
    }
}
