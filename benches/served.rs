//! A running tidecode server, and the ways to it.

use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tidecode_client::Client;
use tidecode_core::session::{SessionId, Settings};
use tidecode_loadtest::{Scratch, TestServer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::growth::{Cost, check, holds};
use crate::support::binary;

const SILENCE_MAX: Duration = Duration::from_secs(120);

/// The body of a request that sends a prompt.
pub fn prompt(text: &str) -> Value {
    json!({ "parts": [{ "type": "text", "text": text }] })
}

pub struct Served {
    pub server: TestServer,
    pub client: Client,
}

impl Served {
    pub async fn start(scratch: &Scratch) -> Result<Self> {
        Self::new(TestServer::tidecode(&binary(), scratch).await?, scratch)
    }

    pub fn new(server: TestServer, scratch: &Scratch) -> Result<Self> {
        let client = Client::new(&server.url, server.token.clone().map(Into::into), scratch.project.clone())?;
        Ok(Self { server, client })
    }

    pub async fn stop(mut self) -> Result<()> {
        self.post("/global/dispose", "true").await?;
        ensure!(self.server.child.process.wait().await?.success(), "the server did not stop cleanly");
        Ok(())
    }

    pub async fn session(&self) -> Result<SessionId> {
        Ok(self.client.create_session(&Settings::default()).await?.id)
    }

    pub async fn cost(&self, runs: u32, work: impl AsyncFnMut() -> Result<()>) -> Result<Cost> {
        Cost::within(self.server.child.tree, runs, work).await
    }

    async fn answers(&self, request: RequestBuilder, expected: &str) -> Result<()> {
        check(&self.client.send(request).await?.bytes().await?, expected)
    }

    pub async fn get(&self, path: &str, expected: &str) -> Result<()> {
        self.answers(self.client.request(Method::GET, path), expected).await
    }

    pub async fn post(&self, path: &str, expected: &str) -> Result<()> {
        self.answers(self.client.request(Method::POST, path), expected).await
    }

    pub async fn turn(&self, session: &SessionId, text: &str, expected: &str) -> Result<()> {
        let request = self.client.request(Method::POST, &Client::session_path(session, "/message"));
        self.answers(request.json(&prompt(text)), expected).await
    }

    /// Opens a stream, whose frames are read as plain bytes: parsing them would cost more than sending them does.
    pub async fn watch(&self, path: &str, transport: Transport) -> Result<Watcher> {
        let (host, token) = (self.server.url.trim_start_matches("http://"), self.server.token.as_deref());
        let (headers, status) = match transport {
            Transport::Sse => ("", " 200 "),
            Transport::WebSocket => (UPGRADE, " 101 "),
        };
        let token = token.unwrap_or_default();
        let request = format!("GET {path} HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {token}\r\n{headers}\r\n");
        let mut socket = TcpStream::connect(host).await?;
        socket.write_all(request.as_bytes()).await?;
        let mut start = [0; 13];
        socket.read_exact(&mut start).await?;
        check(&start, status).map(|()| Watcher(socket))
    }
}

const UPGRADE: &str = "connection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
                       sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

#[derive(Clone, Copy)]
pub enum Transport {
    Sse,
    WebSocket,
}

impl Transport {
    pub const ALL: [(&str, Self); 2] = [("SSE", Self::Sse), ("WebSocket", Self::WebSocket)];
}

pub struct Watcher(TcpStream);

impl Watcher {
    pub async fn until(&mut self, text: &str) -> Result<()> {
        let mut bytes = Vec::with_capacity(32 << 10);
        while !holds(&bytes, text) {
            bytes.drain(..bytes.len().saturating_sub(text.len()));
            let count = tokio::time::timeout(SILENCE_MAX, self.0.read_buf(&mut bytes)).await??;
            ensure!(count > 0, "the stream ended before {text:?}");
        }
        Ok(())
    }
}
