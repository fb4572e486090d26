//! The terminal, and this process's standard streams.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::FileType;
use rustix::termios::{
    OptionalActions, QueueSelector, SpecialCodeIndex, Termios, tcflush, tcgetattr, tcgetwinsize, tcsetattr,
};
use tokio::io::Interest;
use tokio::net::unix::pipe::Receiver;

/// Columns and rows, if the terminal says.
pub fn size() -> Option<(usize, usize)> {
    let size = tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0)?;
    Some((size.ws_col.into(), size.ws_row.into()))
}

/// Whether stdin comes from another program, which may be slow to end it.
pub fn is_stdin_piped() -> bool {
    let kind = rustix::fs::fstat(io::stdin()).map(|stat| FileType::from_raw_mode(stat.st_mode));
    matches!(kind, Ok(FileType::Fifo | FileType::Socket))
}

/// The terminal that a person types at, whatever stdin is.
pub fn open() -> io::Result<File> {
    File::open("/dev/tty")
}

/// The terminal's queue of keys that were typed and not yet read.
pub struct TypeAhead(OwnedFd);

impl TypeAhead {
    pub fn of_stdin() -> Option<Self> {
        io::stdin().as_fd().try_clone_to_owned().ok().filter(OwnedFd::is_terminal).map(Self)
    }

    pub fn of_terminal() -> Option<Self> {
        Some(Self(open().ok()?.into()))
    }

    pub fn discard(&self) {
        // This fails only if the terminal has gone, which the next read finds out.
        let _ = tcflush(&self.0, QueueSelector::IFlush);
    }
}

/// Tells when the reader of stdout has gone, without a write.
pub struct StdoutWatch(Receiver);

impl StdoutWatch {
    pub fn start() -> io::Result<Self> {
        io::stdout().as_fd().try_clone_to_owned().and_then(Receiver::from_owned_fd_unchecked).map(Self)
    }

    pub async fn closed(&self) -> io::Result<()> {
        self.0.ready(Interest::ERROR).await.map(drop)
    }
}

/// Stdin, as a terminal whose keys are read one by one.
pub struct RawInput {
    /// Not a pipe, but this is the safe way to wait on a descriptor.
    stdin: Receiver,
    /// The settings to go back to, while raw mode is on.
    saved: Option<Termios>,
}

impl RawInput {
    pub fn open() -> io::Result<Self> {
        Ok(Self { stdin: Receiver::from_owned_fd_unchecked(io::stdin().as_fd().try_clone_to_owned()?)?, saved: None })
    }

    pub fn is_raw(&self) -> bool {
        self.saved.is_some()
    }

    pub fn enter_raw_mode(&mut self) -> io::Result<()> {
        let saved = tcgetattr(&self.stdin)?;
        let mut raw = saved.clone();
        raw.make_raw();
        // Reads return at once. `O_NONBLOCK` would do that too, but also for stdout and for the shell.
        raw.special_codes[SpecialCodeIndex::VMIN] = 0;
        raw.special_codes[SpecialCodeIndex::VTIME] = 0;
        // Not `Flush`, which would drop what has been typed already.
        tcsetattr(&self.stdin, OptionalActions::Now, &raw)?;
        self.saved = Some(saved);
        Ok(())
    }

    pub fn leave_raw_mode(&mut self) {
        if let Some(saved) = self.saved.take() {
            let _ = tcsetattr(&self.stdin, OptionalActions::Now, &saved);
        }
    }

    /// Waits for at least one byte. Fails once the terminal has closed. Safe to cancel.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let ready = self.stdin.ready(Interest::READABLE).await?;
            let read = self.stdin.try_io(|| match rustix::io::read(&self.stdin, &mut *buffer)? {
                0 if ready.is_read_closed() => Err(ErrorKind::UnexpectedEof.into()),
                0 => Err(ErrorKind::WouldBlock.into()),
                count => Ok(count),
            });
            if !read.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                return read;
            }
        }
    }
}

/// Whether stdin is `/dev/null`, from which no answer will ever come.
pub fn is_stdin_null() -> bool {
    let device = |found: rustix::io::Result<rustix::fs::Stat>| found.ok().map(|it| (it.st_mode, it.st_rdev));
    device(rustix::fs::fstat(std::io::stdin())) == device(rustix::fs::stat("/dev/null"))
}
