//! How each agent is configured and started. The peers are tuned in their favour: no sandbox, titles, update checks
//! or login shell.

use std::fs;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tidecode_loadtest::agent::Api;
use tidecode_loadtest::model::{MODEL, PROVIDER, ScriptedProtocol};
use tidecode_loadtest::workload::{Rig, Workload};
use tidecode_loadtest::{Report, TestServer};

use super::codex::AppServer;
use super::{Kind, Peer};
use crate::support::Options;

impl Peer {
    pub fn speaking(&self, protocol: ScriptedProtocol) -> Self {
        Self { kind: self.kind, program: self.program.clone(), protocol }
    }

    /// A model, and a scratch home that is set up for this agent.
    pub fn rig(&self, options: &Options) -> Result<Rig> {
        let mut rig = Rig::new()?;
        ensure!(rig.scratch.command("git").args(["init", "--quiet"]).status()?.success(), "`git init` failed");
        match self.kind {
            Kind::Tidecode => {
                let mut config = rig.config(self.protocol);
                config["snapshot"] = options.snapshots.into();
                // As by default, and as for the peers, no model is asked for a title.
                config.as_object_mut().and_then(|config| config.remove("small_model"));
                rig.scratch.configure(&config)?;
            }
            Kind::Codex => codex(&mut rig, options)?,
            Kind::Opencode | Kind::Opencode2 => opencode(&mut rig, options)?,
            Kind::Crush => crush(&rig)?,
            Kind::Pi => pi(&mut rig)?,
        }
        Ok(rig)
    }

    /// The program, with no arguments yet.
    pub fn command(&self, rig: &Rig) -> Command {
        rig.scratch.command(&self.program)
    }

    /// The command that answers one prompt on stdout.
    pub fn oneshot(&self, rig: &Rig, prompt: &str) -> Command {
        let mut command = self.command(rig);
        match self.kind {
            Kind::Tidecode | Kind::Opencode => command.args(["run", prompt]),
            Kind::Codex => command.args(["exec", prompt]),
            Kind::Opencode2 => command.args(["run", "--standalone", "--auto", prompt]),
            Kind::Crush => command.args(["run", "--quiet", prompt]),
            Kind::Pi => command.args(["--provider", PROVIDER, "--model", MODEL, "--print", prompt]),
        };
        command
    }

    /// Runs the workload on a fresh server.
    pub async fn measure(&self, workload: Workload, options: &Options) -> Result<Report> {
        let rig = self.rig(options)?;
        let mut command = self.command(&rig);
        let server = match self.kind {
            Kind::Tidecode => TestServer::tidecode(&self.program, &rig.scratch).await?,
            Kind::Opencode => {
                command.args(["serve", "--port", "0"]);
                TestServer::start(command, &rig.scratch).await?
            }
            Kind::Codex => {
                let server = AppServer::start(command, &rig.scratch).await?;
                return workload.run(&rig, &server, Some(server.0.child.tree)).await;
            }
            Kind::Opencode2 | Kind::Crush | Kind::Pi => {
                bail!("there is no driver for a server of {}", self.kind.name())
            }
        };
        workload.run(&rig, &Api::of(&server).await?, Some(server.child.tree)).await
    }
}

fn codex(rig: &mut Rig, Options { snapshots, .. }: &Options) -> Result<()> {
    let home = rig.scratch.home.join(".codex");
    let config = format!(
        r#"model = "{MODEL}"
model_provider = "{PROVIDER}"
model_context_window = 1000000
approval_policy = "never"
sandbox_mode = "danger-full-access"
allow_login_shell = false
check_for_update_on_startup = false
features.shell_snapshot = {snapshots}
skills.bundled.enabled = false
analytics.enabled = false

[model_providers.{PROVIDER}]
name = "{PROVIDER}"
base_url = "{}"
"#,
        rig.model.base_url()
    );
    rig.scratch.write(home.join("config.toml"), config)?;
    rig.scratch.env.insert("CODEX_HOME".into(), home.into());
    Ok(())
}

fn opencode(rig: &mut Rig, options: &Options) -> Result<()> {
    let dir = rig.scratch.home.join(".config/opencode");
    let config = json!({
        "model": format!("{PROVIDER}/{MODEL}"),
        "provider": { PROVIDER: rig.model.provider(ScriptedProtocol::Chat) },
        "permission": "allow",
        "autoupdate": false,
        "snapshot": options.snapshots,
        "lsp": false,
        "formatter": false,
        "agent": { "title": { "disable": true } },
    });
    rig.scratch.write(dir.join("opencode.json"), config.to_string())?;
    // It installs its plugin SDK unless that seems to be there.
    let package = json!({ "dependencies": { "@opencode-ai/plugin": "*" } });
    rig.scratch.write(dir.join("package.json"), package.to_string())?;
    rig.scratch.write(dir.join("package-lock.json"), json!({ "packages": { "": package } }).to_string())?;
    fs::create_dir(dir.join("node_modules"))?;
    for switch in
        ["PURE", "DISABLE_AUTOUPDATE", "DISABLE_MODELS_FETCH", "DISABLE_DEFAULT_PLUGINS", "DISABLE_LSP_DOWNLOAD"]
    {
        rig.scratch.env.insert(format!("OPENCODE_{switch}"), "1".into());
    }
    Ok(())
}

fn crush(rig: &Rig) -> Result<()> {
    let models = json!([{ "id": MODEL, "name": MODEL, "context_window": 1_000_000, "default_max_tokens": 32_000 }]);
    let chosen = json!({ "provider": PROVIDER, "model": MODEL });
    let config = json!({
        "providers": { PROVIDER: { "type": "openai-compat", "base_url": rig.model.base_url(), "api_key": "none", "models": models } },
        "models": { "large": chosen, "small": chosen },
        "options": { "disable_metrics": true, "disable_provider_auto_update": true },
    });
    rig.scratch.write(rig.scratch.home.join(".config/crush/crush.json"), config.to_string())?;
    Ok(())
}

fn pi(rig: &mut Rig) -> Result<()> {
    let provider = json!({
        "baseUrl": rig.model.base_url(),
        "api": "openai-completions",
        "apiKey": "none",
        "models": [{ "id": MODEL, "contextWindow": 1_000_000, "maxTokens": 32_000 }],
    });
    let config = json!({ "providers": { PROVIDER: provider } });
    rig.scratch.write(rig.scratch.home.join(".pi/agent/models.json"), config.to_string())?;
    rig.scratch.env.insert("PI_OFFLINE".into(), "1".into());
    Ok(())
}
