//! An agent that speaks JSON-RPC on stdio, one message on each line.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use tidecode_loadtest::agent::Turns;
use tidecode_loadtest::{Scratch, ServerProcess};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::oneshot;

const ANSWER_MAX: Duration = Duration::from_secs(120);

type Pending = Arc<Mutex<HashMap<u64, oneshot::Sender<Value>>>>;

/// Tells the turns what a notification, given by its method and its parameters, says of them.
pub type Listener = fn(&Turns, &str, &Value);

pub struct Rpc {
    pub child: ServerProcess,
    pub turns: Turns,
    stdin: tokio::sync::Mutex<ChildStdin>,
    pending: Pending,
    next_id: AtomicU64,
}

impl Rpc {
    pub fn start(command: Command, scratch: &Scratch, listener: Listener) -> Result<Self> {
        let (mut child, stdout) = ServerProcess::spawn(command, Stdio::piped(), scratch)?;
        let stdin = child.process.stdin.take().context("stdin is not piped")?.into();
        let rpc = Self { child, stdin, pending: Pending::default(), next_id: 0.into(), turns: Turns::default() };
        tokio::spawn(read(stdout, Arc::clone(&rpc.pending), rpc.turns.clone(), listener));
        Ok(rpc)
    }

    pub async fn send(&self, mut message: Value) -> Result<()> {
        message["jsonrpc"] = "2.0".into();
        Ok(self.stdin.lock().await.write_all(format!("{message}\n").as_bytes()).await?)
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, answer) = oneshot::channel();
        self.pending.lock().unwrap().insert(id, sender);
        self.send(json!({ "id": id, "method": method, "params": params })).await?;
        let Ok(Ok(mut answer)) = tokio::time::timeout(ANSWER_MAX, answer).await else {
            return Err(self.child.failure(&format!("no answer to {method}")));
        };
        if let Some(message) = answer["error"]["message"].as_str() {
            bail!("{method}: {message}");
        }
        Ok(answer["result"].take())
    }
}

async fn read(stdout: ChildStdout, pending: Pending, turns: Turns, listener: Listener) {
    let mut lines = BufReader::with_capacity(64 << 10, stdout).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let message: Value = serde_json::from_str(&line).unwrap_or_default();
        if let Some(method) = message["method"].as_str() {
            listener(&turns, method, &message["params"]);
        } else if let Some(caller) = message["id"].as_u64().and_then(|id| pending.lock().unwrap().remove(&id)) {
            let _ = caller.send(message);
        }
    }
    pending.lock().unwrap().clear();
    turns.broken("the agent exited");
}
