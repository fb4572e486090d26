//! Drives `codex app-server`.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tidecode_loadtest::Scratch;
use tidecode_loadtest::agent::{AgentUnderTest, Turns};

use super::rpc::Rpc;

pub struct AppServer(pub Rpc);

impl AppServer {
    pub async fn start(mut codex: Command, scratch: &Scratch) -> Result<Self> {
        codex.arg("app-server");
        let rpc = Rpc::start(codex, scratch, listen)?;
        rpc.call("initialize", json!({ "clientInfo": { "name": "tidecode-bench", "version": "1" } })).await?;
        rpc.send(json!({ "method": "initialized" })).await?;
        Ok(Self(rpc))
    }
}

impl AgentUnderTest for AppServer {
    fn turns(&self) -> &Turns {
        &self.0.turns
    }

    async fn create_session(&self) -> Result<String> {
        let result = self.0.call("thread/start", json!({})).await?;
        Ok(result["thread"]["id"].as_str().context("the new thread has no id")?.to_owned())
    }

    async fn prompt(&self, session: &str, text: &str) -> Result<()> {
        let params = json!({ "threadId": session, "input": [{ "type": "text", "text": text }] });
        self.0.call("turn/start", params).await.map(drop)
    }
}

fn listen(turns: &Turns, method: &str, params: &Value) {
    let thread = params["threadId"].as_str().unwrap_or_default();
    match method {
        "item/agentMessage/delta" => turns.delta(thread, params["delta"].as_str().unwrap_or_default()),
        "turn/started" => turns.started(thread),
        "turn/completed" => match params["turn"]["error"]["message"].as_str() {
            Some(error) => turns.failed(thread, error),
            None => turns.finished(thread),
        },
        _ => {}
    }
}
