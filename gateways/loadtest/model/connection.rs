//! HTTP/1.1 on one socket. A framework would hide what scripts must control: where writes end, and how a reply breaks.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::protocol::{Chunks, ScriptedProtocol};
use super::reply::{Reason, Step};
use super::{Reply, Request, Shared};

const HEADERS_MAX: usize = 64;
const REQUEST_BYTES_MAX: usize = 256 << 20;
const READ_BYTES: usize = 16 << 10;
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_millis(20);

pub(super) async fn serve(socket: TcpStream, shared: Arc<Shared>) {
    let _ = socket.set_nodelay(true);
    let mut connection = Connection { socket, input: BytesMut::new(), head: Vec::new(), output: Chunks::default() };
    while let Ok(request) = connection.read_request().await {
        let protocol = request.protocol().unwrap_or(ScriptedProtocol::Chat);
        let (reply, index) = shared.answer(request);
        let sent = connection.send(reply, protocol, index.unwrap_or(0)).await;
        if let Some(index) = index {
            shared.finish(index, sent.is_err());
        }
        if !matches!(sent, Ok(Sent::Whole)) {
            return;
        }
    }
}

enum Sent {
    Whole,
    Cut,
}

struct Connection {
    socket: TcpStream,
    input: BytesMut,
    /// The response's head, until something follows it.
    head: Vec<u8>,
    output: Chunks,
}

impl Connection {
    async fn fill(&mut self) -> io::Result<()> {
        self.input.reserve(READ_BYTES);
        if self.input.len() > REQUEST_BYTES_MAX || self.socket.read_buf(&mut self.input).await? == 0 {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }

    async fn take(&mut self, length: usize) -> io::Result<BytesMut> {
        while self.input.len() < length {
            self.fill().await?;
        }
        Ok(self.input.split_to(length))
    }

    async fn read_request(&mut self) -> io::Result<Request> {
        let mut request = loop {
            if let Some((request, length)) = parse_head(&self.input)? {
                self.input.advance(length);
                break request;
            }
            self.fill().await?;
        };
        let body = match request.header("content-length") {
            Some(length) => self.take(length.parse().map_err(io::Error::other)?).await?,
            None if request.header("transfer-encoding").is_some() => self.read_chunks().await?,
            None => BytesMut::new(),
        };
        request.body = body.freeze();
        request.received = Instant::now();
        Ok(request)
    }

    async fn read_chunks(&mut self) -> io::Result<BytesMut> {
        let mut body = BytesMut::new();
        loop {
            match httparse::parse_chunk_size(&self.input) {
                Ok(Status::Partial) => self.fill().await?,
                Ok(Status::Complete((start, size))) if size <= (REQUEST_BYTES_MAX - body.len()) as u64 => {
                    let end = start + size as usize;
                    body.extend_from_slice(&self.take(end + 2).await?[start..end]);
                    if size == 0 {
                        return Ok(body);
                    }
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.output.bytes.is_empty() {
            self.socket.write_all_buf(&mut Buf::chain(&self.head[..], &self.output.bytes[..])).await?;
            self.head.clear();
            self.output.bytes.clear();
        }
        Ok(())
    }

    /// Sends what is ready and waits. Fails as soon as the client hangs up.
    async fn wait(&mut self, until: impl Future<Output = ()>) -> io::Result<()> {
        self.flush().await?;
        let mut byte = [0];
        tokio::select! {
            biased;
            () = until => Ok(()),
            _ = self.socket.read(&mut byte) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    async fn send(&mut self, reply: Reply, protocol: ScriptedProtocol, index: usize) -> io::Result<Sent> {
        self.head = head(&reply)?;
        let mut encoder = protocol.encoder(index, reply.ending);
        let mut calls = 0;
        let mut finished = true;
        for step in reply.steps {
            let out = &mut self.output;
            match step {
                Step::Text(text) => encoder.text(out, &text),
                Step::Reasoning(text) => encoder.reasoning(out, &text),
                Step::Call { name, arguments } => {
                    encoder.call(out, &format!("call_{index}_{calls}"), &name, &arguments);
                    calls += 1;
                }
                Step::NamespacedCall { namespace, name, arguments } => {
                    encoder.namespaced_call(out, &format!("call_{index}_{calls}"), &namespace, &name, &arguments);
                    calls += 1;
                }
                Step::FreeformCall { name, input } => {
                    encoder.freeform_call(out, &format!("call_{index}_{calls}"), &name, &input);
                    calls += 1;
                }
                Step::Generated { count, interval, make } => {
                    let mut ticks = tokio::time::interval(interval.max(Duration::from_nanos(1)));
                    for delta in 0..count {
                        self.wait(async { _ = ticks.tick().await }).await?;
                        encoder.text(&mut self.output, &make(delta));
                    }
                }
                Step::Raw(bytes) => {
                    out.chunk(&bytes);
                    self.flush().await?;
                }
                Step::Pause(duration) => self.wait(tokio::time::sleep(duration)).await?,
                Step::Hold(gate) => self.wait(gate.opened()).await?,
                Step::KeepAlive => loop {
                    self.output.chunk(b": keep-alive\n\n");
                    self.wait(tokio::time::sleep(KEEP_ALIVE_INTERVAL)).await?;
                },
                Step::Overloaded => encoder.overloaded(out),
                Step::Eof => {
                    finished = false;
                    break;
                }
                Step::Cut => return self.flush().await.map(|()| Sent::Cut),
            }
        }
        if let Some((_, body)) = reply.plain {
            self.socket.write_all_buf(&mut Buf::chain(&self.head[..], body)).await?;
            return Ok(Sent::Whole);
        }
        if finished {
            let natural = if calls > 0 { Reason::Calls } else { Reason::Stop };
            encoder.finish(&mut self.output, reply.ending.reason.unwrap_or(natural));
        }
        self.output.bytes.extend_from_slice(b"0\r\n\r\n");
        self.flush().await.map(|()| Sent::Whole)
    }
}

/// The request without its body, and the length of its head, once that has arrived.
fn parse_head(input: &[u8]) -> io::Result<Option<(Request, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut head = httparse::Request::new(&mut headers);
    let Status::Complete(length) = head.parse(input).map_err(io::Error::other)? else { return Ok(None) };
    let target = head.path.unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let headers = head.headers.iter().map(|h| (h.name.to_ascii_lowercase(), String::from_utf8_lossy(h.value).into()));
    let request = Request {
        index: 0,
        method: head.method.unwrap_or_default().to_owned(),
        path: path.to_owned(),
        query: query.to_owned(),
        headers: headers.collect(),
        body: Bytes::new(),
        received: Instant::now(),
        parsed: OnceLock::new(),
    };
    Ok(Some((request, length)))
}

fn head(reply: &Reply) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let (status, kind, framing) = match &reply.plain {
        Some((status, body)) => (*status, "application/json", format!("content-length: {}", body.len())),
        None => (200, "text/event-stream", "transfer-encoding: chunked".to_owned()),
    };
    write!(head, "HTTP/1.1 {status} \r\n{framing}\r\n")?;
    if !reply.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("content-type")) {
        write!(head, "content-type: {kind}\r\n")?;
    }
    for (name, value) in &reply.headers {
        write!(head, "{name}: {value}\r\n")?;
    }
    head.extend_from_slice(b"\r\n");
    Ok(head)
}
