//! The engine's side of a sandbox: its helper, and the commands that the helper has started.

use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream as Socket;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, UnixStream};

use super::{HELPER_FLAG, ports, wire};
use crate::process::{Child, GRACE, ProcessCommand};

/// The helper is started from its stdout, since the sandbox need not show the program's file.
const HELPER: &str = "/proc/self/fd/1";
const ERROR_BYTES_MAX: u64 = 2048;

/// The sandbox ends when this is dropped, and when this process dies.
pub struct Link {
    control: Socket,
}

impl Link {
    /// `bubblewrap` has all its options. An error has what it printed.
    pub async fn start(mut bubblewrap: ProcessCommand) -> io::Result<(Self, Child)> {
        bubblewrap.argv.extend(["--as-pid-1", "--", HELPER, HELPER_FLAG].map(Into::into));
        let (control, helpers_end) = Socket::pair()?;
        let (errors, errors_end) = io::pipe()?;
        let mut child = Child::spawn(&bubblewrap, [&helpers_end, &File::open(super::program()?)?, &errors_end])?;
        drop((helpers_end, errors_end));
        if wire::stream(control.try_clone()?)?.read_u8().await.is_ok() {
            return Ok((Self { control }, child));
        }
        child.terminate().await;
        rustix::io::ioctl_fionbio(&errors, true)?;
        let mut printed = Vec::new();
        let _ = errors.take(ERROR_BYTES_MAX).read_to_end(&mut printed);
        Err(io::Error::other(String::from_utf8_lossy(&printed).trim().to_owned()))
    }

    fn request(&self, kind: u8, extra: Option<BorrowedFd>) -> io::Result<UnixStream> {
        let (channel, helpers_end) = Socket::pair()?;
        let descriptors: Vec<_> = [helpers_end.as_fd()].into_iter().chain(extra).collect();
        wire::send(&self.control, kind, &descriptors)?;
        wire::stream(channel)
    }

    /// `None` if the sandbox has ended or must no longer be used. Then nothing was started.
    pub async fn spawn(&self, command: &ProcessCommand, output: &PipeWriter) -> io::Result<Option<ConfinedChild>> {
        let bytes = wire::encode(command)?;
        let channel = match self.request(wire::SPAWN, Some(output.as_fd())) {
            Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                return Ok(None);
            }
            channel => channel?,
        };
        let mut child = ConfinedChild { channel, unread: Vec::new(), pid: 0, status: None, group_lives: true };
        let _ = child.channel.write_all(&[&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()).await;
        match child.reply().await {
            Some((wire::STARTED, pid)) => Ok(Some(ConfinedChild { pid: pid.cast_unsigned(), ..child })),
            Some((wire::NOT_STARTED, code)) => Err(io::Error::from_raw_os_error(code)),
            _ => Ok(None),
        }
    }

    /// A socket that listens or connects in the sandbox's network, for addresses of the same family as `address`.
    pub async fn socket(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let channel = self.request(if address.is_ipv4() { wire::SOCKET_V4 } else { wire::SOCKET_V6 }, None)?;
        let socket = wire::receive(&channel).await?.and_then(|(_, mut descriptors)| descriptors.pop());
        let socket = std::net::TcpStream::from(socket.ok_or(io::ErrorKind::ConnectionAborted)?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    /// The loopback addresses on which something listens in the sandbox.
    pub async fn ports(&self) -> io::Result<Vec<SocketAddr>> {
        let mut table = String::new();
        self.request(wire::PORTS, None)?.read_to_string(&mut table).await?;
        Ok(ports::listening(&table))
    }

    /// The sandbox ends as soon as nothing runs in it.
    pub fn retire(&self) {
        let _ = self.request(wire::RETIRE, None);
    }
}

/// As [`Child`], in a sandbox. Dropping it kills the group.
pub struct ConfinedChild {
    channel: UnixStream,
    unread: Vec<u8>,
    /// As the sandbox numbers it.
    pid: u32,
    status: Option<ExitStatus>,
    group_lives: bool,
}

impl ConfinedChild {
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// `None` once the helper has closed the socket. Safe to cancel.
    async fn reply(&mut self) -> Option<(u8, i32)> {
        while self.unread.len() < wire::REPLY_BYTES {
            self.channel.read_buf(&mut self.unread).await.ok().filter(|&count| count > 0)?;
        }
        let reply: Vec<_> = self.unread.drain(..wire::REPLY_BYTES).collect();
        Some((reply[0], i32::from_le_bytes(reply[1..].try_into().ok()?)))
    }

    /// Waits for the leader alone. Safe to cancel.
    pub async fn wait(&mut self) -> ExitStatus {
        if let Some(status) = self.status {
            return status;
        }
        // Without a reply, it was killed with its sandbox.
        let (kind, status) = self.reply().await.unwrap_or((wire::EXITED, Signal::KILL.as_raw()));
        self.group_lives = kind == wire::EXITED_LEAVING_OTHERS;
        *self.status.insert(ExitStatus::from_raw(status))
    }

    pub fn group_lives(&self) -> bool {
        self.group_lives
    }

    /// Safe to cancel.
    pub async fn wait_group(&mut self) -> ExitStatus {
        let status = self.wait().await;
        while self.reply().await.is_some() {}
        self.group_lives = false;
        status
    }

    pub async fn terminate(&mut self) {
        for signal in [Signal::TERM, Signal::KILL] {
            let _ = self.channel.write_u8(signal.as_raw() as u8).await;
            let _ = tokio::time::timeout(GRACE, self.wait()).await;
        }
        self.group_lives = false;
    }
}
