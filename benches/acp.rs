//! An editor's agent: the time from its start to `initialize`, and then the cost of ordinary turns.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidecode_loadtest::agent::{AgentUnderTest, Turns};
use tidecode_loadtest::workload::{Rig, Workload};
use tidecode_loadtest::{Better, Report, percentile};

use crate::peers::{self, Kind, Peer, Rpc};
use crate::support::Options;

pub fn run(options: &Options) -> Result<()> {
    let (sessions, turns, seconds) = options.size((8, 4, 3), (2, 2, 0));
    let workload = Workload::Turn { sessions, turns, at_least: Duration::from_secs(seconds) };
    peers::isolated("acp", options, &[Kind::Opencode], |installed| {
        let measure = async |peer: &Peer| measure(peer, workload, options).await;
        peers::compare(&format!("acp, {workload}"), installed, measure)
    })
}

async fn measure(peer: &Peer, workload: Workload, options: &Options) -> Result<Report> {
    let rig = peer.rig(options)?;
    // The first start is not timed: it may set up the agent's home.
    let editor = Editor::start(peer, &rig).await?;
    let mut report = workload.run(&rig, &editor, Some(editor.rpc.child.tree)).await?;
    drop(editor);

    let mut times = Vec::new();
    for _ in 0..options.size(if peer.kind == Kind::Opencode { 3 } else { 15 }, 1) {
        let start = Instant::now();
        let _editor = Editor::start(peer, &rig).await?;
        times.push(start.elapsed());
    }
    report.add_time("start to initialize", percentile(&mut times, 50), Better::Lower);
    Ok(report)
}

struct Editor {
    rpc: Rpc,
    project: PathBuf,
}

impl Editor {
    async fn start(peer: &Peer, rig: &Rig) -> Result<Self> {
        let mut command = peer.command(rig);
        command.arg("acp");
        let rpc = Rpc::start(command, &rig.scratch, listen)?;
        rpc.call("initialize", json!({ "protocolVersion": 1, "clientCapabilities": {} })).await?;
        Ok(Self { rpc, project: rig.scratch.project.clone() })
    }
}

impl AgentUnderTest for Editor {
    fn turns(&self) -> &Turns {
        &self.rpc.turns
    }

    async fn create_session(&self) -> Result<String> {
        let result = self.rpc.call("session/new", json!({ "cwd": self.project, "mcpServers": [] })).await?;
        Ok(result["sessionId"].as_str().context("the new session has no id")?.to_owned())
    }

    /// The protocol's only word on a prompt is the end of its turn.
    async fn prompt(&self, session: &str, text: &str) -> Result<()> {
        self.turns().started(session);
        let params = json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] });
        let reason = self.rpc.call("session/prompt", params).await?["stopReason"].take();
        ensure!(reason == "end_turn", "the turn stopped with {reason}");
        self.turns().finished(session);
        Ok(())
    }
}

fn listen(turns: &Turns, _: &str, params: &Value) {
    let update = &params["update"];
    if update["sessionUpdate"] == "agent_message_chunk"
        && let (Some(session), Some(text)) = (params["sessionId"].as_str(), update["content"]["text"].as_str())
    {
        turns.delta(session, text);
    }
}
