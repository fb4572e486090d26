//! What a provider would charge an agent for a fixed list of actions. It measures overhead, not skill.
//!
//! A [`Shape`] and a seed give a [`Plan`]. [`run`] has an agent carry it out against a model that bills.

pub mod mcp;
mod plan;
mod project;
mod script;

use std::collections::HashSet;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidecode_sys::sync::lock;

use crate::model::{Charge, MODEL, Meter, PROVIDER, ScriptedProtocol, Tariff};
use crate::workload::Rig;
use crate::{Scratch, ServerProcess};
pub use plan::{Action, Plan, Shape, Turn, Work};
use project::Project;
use script::{Script, Tally};

/// How many times faster than real time the provider's clock runs in a wait or a pause. Otherwise it stands still.
pub const CLOCK_SPEED: u32 = 50;
/// Nine tenths of the cache's lifetime, on the provider's clock.
pub const REFRESH_INTERVAL: Duration = Duration::from_secs(270);
pub const OUTPUT_TOKENS_MAX: u64 = 32_000;
const THOUGHT_TOKENS: u64 = 200;
const STEPS_MAX: usize = 10_000;
const TURN_MAX: Duration = Duration::from_secs(1800);

/// The outcome of a run in which every action took effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bill {
    pub dollars: f64,
    /// With the summaries and the refreshes.
    pub requests: usize,
    pub summaries: usize,
    pub refreshes: usize,
    pub tokens_read: u64,
    /// Input that did not come from the cache.
    pub tokens_missed: u64,
    pub tokens_output: u64,
    pub largest_request_tokens: u64,
    pub files: usize,
    pub files_read_again: usize,
    /// A file may be read again more than once.
    pub repeated_reads: usize,
    /// The agent has no subagents, and took their actions itself.
    pub delegated_inline: bool,
}

pub fn tariff() -> Tariff {
    Tariff { thought_tokens: THOUGHT_TOKENS, ..Tariff::default() }
}

/// The model's entry in a config file of tidecode or opencode.
pub fn model_config(plan: &Plan) -> Value {
    let prices = tariff().prices;
    json!({
        "limit": { "context": plan.context_tokens, "output": OUTPUT_TOKENS_MAX },
        "cost": {
            "input": prices.input,
            "output": prices.output,
            "cache_read": prices.cache_read,
            "cache_write": prices.cache_write,
        },
    })
}

/// tidecode's defaults, with the facts about the model and no limit on steps that a plan could reach.
pub fn tidecode_config(plan: &Plan, rig: &Rig, protocol: ScriptedProtocol) -> Value {
    let mut config = rig.model.config(protocol);
    config["agent"] = json!({ "build": { "steps": STEPS_MAX }, "general": { "steps": STEPS_MAX } });
    let lifetime = tariff().lifetime / if plan.takes_time() { CLOCK_SPEED } else { 1 };
    let provider = &mut config["provider"][PROVIDER];
    provider["options"]["cacheLifetimeMs"] = json!(lifetime.as_millis());
    provider["models"][MODEL] = model_config(plan);
    if plan.mcp_tools > 0 {
        config["mcp"] = json!({ mcp::SERVER_NAME: { "command": ["bash", mcp::server_script(&rig.scratch)] } });
    }
    config
}

/// tidecode's arguments for a turn, less the prompt.
pub fn tidecode_arguments(turn: usize) -> Vec<&'static str> {
    let mut arguments = vec!["run", "--dangerously-skip-permissions"];
    if turn > 0 {
        arguments.push("--continue");
    }
    arguments
}

/// `command` is given a turn's index. It must answer the prompt that is added as its last argument, in the session
/// of the turn before, and exit.
pub async fn run(plan: &Plan, rig: &Rig, command: impl Fn(usize) -> Command) -> Result<Bill> {
    mcp::install(&rig.scratch, plan.mcp_tools)?;
    let meter = Meter::new(tariff());
    let script = Arc::new(Mutex::new(Script::new(Project::create(plan, &rig.scratch)?, meter.clone())));
    let served = Arc::clone(&script);
    rig.model.set_script(meter.bill(move |request| lock(&served).reply(request)));

    for (index, turn) in plan.turns.iter().enumerate() {
        // Real time passes too, for an agent that looks at its own clock.
        tokio::time::sleep(turn.pause / CLOCK_SPEED).await;
        meter.step_clock(turn.pause);
        let prompt = format!("Carry out part {} of the task.", index + 1);
        lock(&script).begin_turn(&prompt, &turn.actions);
        let mut command = command(index);
        command.arg(prompt);
        let exited = run_to_end(command, &rig.scratch).await;
        let mut script = lock(&script);
        script.failure.take().map_or(exited, Err)?;
        script.ensure_turn_ended()?;
    }
    ensure!(plan.mcp_tools == 0 || mcp::was_listed(&rig.scratch), "the agent never listed the MCP server's tools");
    let bill = add_up(plan, &meter.charges(), &lock(&script).tally);
    let largest = bill.largest_request_tokens;
    ensure!(largest <= plan.context_tokens, "a request of {largest} tokens does not fit the context");
    Ok(bill)
}

async fn run_to_end(command: Command, scratch: &Scratch) -> Result<()> {
    let (mut child, mut stdout) = ServerProcess::spawn(command, Stdio::null(), scratch)?;
    tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
    let status = tokio::time::timeout(TURN_MAX, child.process.wait()).await.context("the turn did not end")??;
    if status.success() { Ok(()) } else { Err(child.failure("the agent failed")) }
}

fn add_up(plan: &Plan, charges: &[Charge], tally: &Tally) -> Bill {
    let tokens = || charges.iter().map(|charge| charge.tokens);
    Bill {
        dollars: charges.iter().map(|charge| charge.dollars).sum(),
        requests: charges.len(),
        summaries: tally.summaries,
        refreshes: charges.iter().filter(|charge| charge.is_refresh).count(),
        tokens_read: tokens().map(|tokens| tokens.read).sum(),
        tokens_missed: tokens().map(|tokens| tokens.input() - tokens.read).sum(),
        tokens_output: tokens().map(|tokens| tokens.output).sum(),
        largest_request_tokens: tokens().map(|tokens| tokens.input()).max().unwrap_or(0),
        files: plan.files,
        files_read_again: tally.read_again.iter().collect::<HashSet<_>>().len(),
        repeated_reads: tally.read_again.len(),
        delegated_inline: tally.delegated_inline,
    }
}
