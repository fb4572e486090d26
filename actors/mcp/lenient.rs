//! Mends a program's JSON before rmcp parses it. rmcp drops a message that does not parse, and its call would wait in
//! vain.

use std::io;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::try_unfold;
use rmcp::transport::async_rw::DEFAULT_MAX_LINE_LENGTH;
use tidecode_core::lenient_json::mend;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::io::StreamReader;

/// A server's stdout. A line that is too long passes in pieces, for rmcp to refuse.
pub fn stdout(output: impl AsyncRead + Send + Unpin + 'static) -> impl AsyncRead + Send + Unpin {
    let lines = try_unfold(BufReader::new(output), async |mut output| {
        let mut line = Vec::new();
        let length = (&mut output).take(DEFAULT_MAX_LINE_LENGTH as u64).read_until(b'\n', &mut line).await?;
        io::Result::Ok((length > 0).then(|| (Bytes::from(mend(&String::from_utf8_lossy(&line))), output)))
    });
    StreamReader::new(lines.boxed())
}
