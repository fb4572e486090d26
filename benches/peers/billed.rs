//! How each agent runs a plan of the bill. Each is told the context size, and the prices and the cache's lifetime if
//! its config has a place for them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tidecode_loadtest::bill::{self, Bill, CLOCK_SPEED, Plan, REFRESH_INTERVAL, mcp};
use tidecode_loadtest::model::{MODEL, PROVIDER};
use tidecode_loadtest::workload::Rig;

use super::{Kind, Peer};
use crate::support::Options;

/// pi refreshes after nine tenths of the lifetime, but at least this long before its end.
const PI_REFRESH_MARGIN: Duration = Duration::from_secs(10);

impl Peer {
    pub async fn bill(&self, plan: &Plan, options: &Options) -> Result<Bill> {
        let rig = self.rig(options)?;
        match self.kind {
            Kind::Tidecode => rig.scratch.configure(&bill::tidecode_config(plan, &rig, self.protocol))?,
            Kind::Codex => codex(plan, &rig)?,
            Kind::Opencode2 => opencode(plan, &rig)?,
            Kind::Pi => pi(plan, &rig)?,
            Kind::Opencode | Kind::Crush => bail!("{} is no part of the bill", self.kind.name()),
        }
        bill::run(plan, &rig, |turn| self.turn(&rig, turn)).await
    }

    fn turn(&self, rig: &Rig, turn: usize) -> Command {
        let mut command = self.command(rig);
        let resume = |arguments: &'static [&'static str]| if turn > 0 { arguments } else { &[] };
        match self.kind {
            Kind::Codex => command.arg("exec").args(resume(&["resume", "--last"])),
            Kind::Opencode2 => command.args(["run", "--standalone", "--auto"]).args(resume(&["-c"])),
            Kind::Pi => command.args(["--provider", PROVIDER, "--model", MODEL]).args(resume(&["-c"])).arg("--print"),
            _ => command.args(bill::tidecode_arguments(turn)),
        };
        command
    }
}

fn amend(file: &Path, change: impl FnOnce(&mut Value)) -> Result<()> {
    let mut config = serde_json::from_slice(&fs::read(file)?)?;
    change(&mut config);
    Ok(fs::write(file, config.to_string())?)
}

fn codex(plan: &Plan, rig: &Rig) -> Result<()> {
    let file = rig.scratch.home.join(".codex/config.toml");
    let window = format!("model_context_window = {}", plan.context_tokens);
    let mut config = fs::read_to_string(&file)?.replace("model_context_window = 1000000", &window);
    if plan.mcp_tools > 0 {
        let arguments = json!([mcp::server_script(&rig.scratch)]);
        config += &format!("\n[mcp_servers.{}]\ncommand = \"bash\"\nargs = {arguments}\n", mcp::SERVER_NAME);
    }
    Ok(fs::write(file, config)?)
}

fn opencode(plan: &Plan, rig: &Rig) -> Result<()> {
    amend(&rig.scratch.home.join(".config/opencode/opencode.json"), |config| {
        config["provider"][PROVIDER]["models"][MODEL] = bill::model_config(plan);
        if plan.mcp_tools > 0 {
            let server = json!({ "type": "local", "command": ["bash", mcp::server_script(&rig.scratch)] });
            config["mcp"] = json!({ mcp::SERVER_NAME: server });
        }
    })
}

fn pi(plan: &Plan, rig: &Rig) -> Result<()> {
    let dir = rig.scratch.home.join(".pi/agent");
    if plan.mcp_tools > 0 {
        let server = json!({ "command": "bash", "args": [mcp::server_script(&rig.scratch)] });
        fs::write(dir.join("mcp.json"), json!({ "mcpServers": { mcp::SERVER_NAME: server } }).to_string())?;
    }
    let tariff = bill::tariff();
    // pi's margin does not shrink with the fast clock. With this lifetime it refreshes when it would in real time.
    let lifetime = if plan.takes_time() { REFRESH_INTERVAL / CLOCK_SPEED + PI_REFRESH_MARGIN } else { tariff.lifetime };
    amend(&dir.join("models.json"), |config| {
        let model = &mut config["providers"][PROVIDER]["models"][0];
        model["contextWindow"] = plan.context_tokens.into();
        model["promptCache"] = json!({ "short": lifetime.as_secs_f64() });
        model["cost"] = json!({
            "input": tariff.prices.input,
            "output": tariff.prices.output,
            "cacheRead": tariff.prices.cache_read,
            "cacheWrite": tariff.prices.cache_write,
        });
    })
}
