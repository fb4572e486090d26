//! A connection's socket, and the counts of what passes over all of them.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix_web::http::StatusCode;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// How long a client may leave its pending output unread. It can resume its stream afterwards.
const STALL_MAX: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Traffic {
    pub connections: AtomicU64,
    /// Connections closed because the client stopped reading.
    pub stalled: AtomicU64,
    /// Answers by the first digit of their status, from 1xx.
    pub answers: [AtomicU64; 5],
}

impl Traffic {
    pub fn count(&self, status: StatusCode) {
        if let Some(count) = self.answers.get(usize::from(status.as_u16() / 100 - 1)) {
            count.fetch_add(1, Relaxed);
        }
    }
}

/// A socket whose writes fail once they have made no progress for [`STALL_MAX`]. The HTTP server alone would hold the
/// connection and its buffers for as long as the client liked.
pub struct Socket {
    stream: TcpStream,
    stall: Option<Pin<Box<Sleep>>>,
    traffic: Arc<Traffic>,
}

impl Socket {
    pub fn new(stream: TcpStream, traffic: Arc<Traffic>) -> Self {
        // A delta is a small write that must not wait for the next. This fails only for a socket that is closed already.
        let _ = stream.set_nodelay(true);
        traffic.connections.fetch_add(1, Relaxed);
        Self { stream, stall: None, traffic }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.traffic.connections.fetch_sub(1, Relaxed);
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(cx, bytes) {
            self.stall = None;
            return Poll::Ready(written);
        }
        ready!(self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_MAX))).as_mut().poll(cx));
        self.traffic.stalled.fetch_add(1, Relaxed);
        // Closing then resets the connection, which frees what the kernel still holds for it.
        self.stream.set_zero_linger()?;
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client stopped reading")))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
