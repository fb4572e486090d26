//! What passes between the engine and the helper.
//!
//! A request is one byte on the helper's stdin, with a new socket for all that follows. So requests never interleave.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::process::ProcessCommand;

/// Starts a command. The request also has the pipe for its output. Each later byte is a signal for its group.
pub const SPAWN: u8 = b's';
/// Gives a TCP socket of the sandbox's network.
pub const SOCKET_V4: u8 = b'4';
pub const SOCKET_V6: u8 = b'6';
/// Gives the kernel's table of the sandbox's TCP sockets.
pub const PORTS: u8 = b'p';
/// Has the helper exit as soon as nothing runs.
pub const RETIRE: u8 = b'r';

/// The replies to [`SPAWN`], each followed by a number. The socket closes when the command's group has ended.
pub const STARTED: u8 = b'S';
pub const NOT_STARTED: u8 = b'N';
/// The sandbox's mounts have changed, so it may show what it should hide. Nothing was started.
pub const STALE: u8 = b'M';
pub const EXITED: u8 = b'E';
pub const EXITED_LEAVING_OTHERS: u8 = b'L';
pub const REPLY_BYTES: usize = 5;

#[cfg(target_os = "linux")]
const CLOSE_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;
#[cfg(not(target_os = "linux"))]
const CLOSE_ON_EXEC: RecvFlags = RecvFlags::empty();

pub fn reply(kind: u8, number: i32) -> Vec<u8> {
    [&[kind][..], &number.to_le_bytes()].concat()
}

pub fn send(socket: impl AsFd, byte: u8, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(&[byte])], &mut control, SendFlags::DONTWAIT).map(drop)?)
}

/// `None` once the other end has closed. Safe to cancel.
pub async fn receive(socket: &UnixStream) -> io::Result<Option<(u8, Vec<OwnedFd>)>> {
    let once = || {
        let mut byte = [0];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut byte)], &mut control, CLOSE_ON_EXEC)?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(passed) = message {
                descriptors.extend(passed);
            }
        }
        Ok((received.bytes > 0).then_some((byte[0], descriptors)))
    };
    socket.async_io(Interest::READABLE, once).await
}

pub fn stream(socket: impl Into<OwnedFd>) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(socket.into());
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

/// The number of arguments, the directory, the arguments, and each variable's name and value. A NUL ends each.
pub fn encode(command: &ProcessCommand) -> io::Result<Vec<u8>> {
    let count = OsString::from(command.argv.len().to_string());
    let start = [count.as_os_str(), command.cwd.as_os_str()];
    let env = command.env.iter().flat_map(|(name, value)| [name, value]);
    let mut bytes = Vec::new();
    for field in start.into_iter().chain(command.argv.iter().chain(env).map(OsString::as_os_str)) {
        bytes.extend(std::ffi::CString::new(field.as_bytes())?.as_bytes_with_nul());
    }
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Option<ProcessCommand> {
    let mut fields = bytes.strip_suffix(&[0])?.split(|&byte| byte == 0).map(|it| OsString::from_vec(it.to_vec()));
    let count = fields.next()?.to_str()?.parse().ok()?;
    let cwd = fields.next()?.into();
    let argv = fields.by_ref().take(count).collect();
    Some(ProcessCommand { argv, cwd, env: std::iter::from_fn(|| fields.next().zip(fields.next())).collect() })
}
