//! The process under test.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::RequestBuilder;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::ChildStdout;

use crate::agent::{Requests, loopback_client};
use crate::{Postgres, ProcessTree, Scratch};

const START_MAX: Duration = Duration::from_secs(60);
const LOG_LINES_SHOWN: usize = 10;

/// A program with its stdout piped and its stderr in a file. Dropping it kills it and its descendants.
pub struct ServerProcess {
    pub process: tokio::process::Child,
    pub tree: ProcessTree,
    log: PathBuf,
}

impl ServerProcess {
    pub fn spawn(command: Command, stdin: Stdio, scratch: &Scratch) -> Result<(Self, ChildStdout)> {
        let log = scratch.root.join("stderr");
        let program = command.get_program().to_owned();
        let mut command = tokio::process::Command::from(command);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(fs::File::create(&log)?);
        let mut process = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;
        let (id, stdout) = process.id().zip(process.stdout.take()).context("the process is gone")?;
        Ok((Self { process, tree: ProcessTree(id), log }, stdout))
    }

    /// An error that quotes the end of stderr.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        anyhow!("{what}: {}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"))
    }
}

impl Drop for ServerProcess {
    fn drop(&mut self) {
        if self.process.id().is_some() {
            self.tree.kill();
            // Until it is gone it could still write to the scratch directory, which is removed next.
            while matches!(self.process.try_wait(), Ok(None)) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

/// A program that serves the HTTP API.
pub struct TestServer {
    pub url: String,
    pub token: Option<String>,
    pub child: ServerProcess,
    /// Stays open, so that the server's later output does not fail.
    stdout: Lines<BufReader<ChildStdout>>,
}

impl TestServer {
    pub async fn tidecode(binary: &Path, scratch: &Scratch) -> Result<Self> {
        let mut command = scratch.command(binary);
        command.arg("serve");
        let mut server = Self::start(command, scratch).await?;
        server.token = Some(server.read_after("tidecode: token ").await?);
        Ok(server)
    }

    /// For a scratch home that `postgres` has adopted. Its requests are the first user's.
    pub async fn node(binary: &Path, scratch: &Scratch, postgres: &Postgres) -> Result<Self> {
        let mut command = scratch.command(binary);
        command.arg("serve");
        let mut server = Self::start(command, scratch).await?;
        server.token = Some(postgres.tokens[0].clone());
        Ok(server)
    }

    /// Waits until the program says where it listens.
    pub async fn start(command: Command, scratch: &Scratch) -> Result<Self> {
        let (child, stdout) = ServerProcess::spawn(command, Stdio::null(), scratch)?;
        let mut server = Self { url: String::new(), token: None, child, stdout: BufReader::new(stdout).lines() };
        server.url = server.read_after("listening on ").await?;
        Ok(server)
    }

    /// They work in the directory where the server started.
    pub fn requests(&self) -> Result<Requests> {
        self.requests_as(self.token.clone())
    }

    pub(crate) fn requests_as(&self, token: Option<String>) -> Result<Requests> {
        let client = loopback_client()?;
        let url = self.url.clone();
        Ok(Arc::new(move |method, path| {
            token.iter().fold(client.request(method, format!("{url}{path}")), RequestBuilder::bearer_auth)
        }))
    }

    async fn read_after(&mut self, marker: &str) -> Result<String> {
        let find = async {
            loop {
                if let Some((_, rest)) = self.stdout.next_line().await.ok()??.split_once(marker) {
                    return Some(rest.trim().to_owned());
                }
            }
        };
        let found = tokio::time::timeout(START_MAX, find).await;
        found.ok().flatten().ok_or_else(|| self.child.failure("the server did not start"))
    }
}
