//! `tidecode agent` and `tidecode plugin`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidecode_config::{Paths, PluginConfig};
use tidecode_extension::plugin;

use super::output::{OutputArgs, columns, notify};
use super::{Global, connect};

/// List the agents
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode agent")]
pub struct AgentCommand {
    #[arg(hide = true, value_parser = ["list"])]
    action: Option<String>,

    #[command(flatten)]
    output: OutputArgs,
}

impl AgentCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        for notice in client.trust(false).await?.notices {
            notify(&notice);
        }
        let mut agents: Vec<Value> = client.get("/agent").await?;
        agents.retain(|agent| agent["hidden"] != true);
        let rows =
            agents.iter().map(|agent| ["name", "mode", "description"].map(|key| agent[key].as_str().unwrap_or("")));
        self.output.print(&json!({ "agents": agents }), || columns(rows))
    }
}

/// List, install and uninstall plugins
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode plugin install guard --from ./guard")]
pub struct PluginCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Show which plugins are installed, and which config lists
    #[command(after_help = "Example:\n  tidecode plugin list")]
    List,

    /// Copy an executable into the config directory
    #[command(after_help = "Example:\n  tidecode plugin install guard --from ./guard")]
    Install {
        /// The name that config will list it by
        name: String,

        /// The executable
        #[arg(long, value_name = "PATH")]
        from: PathBuf,
    },

    /// Delete an installed plugin
    #[command(after_help = "Example:\n  tidecode plugin uninstall guard")]
    Uninstall {
        /// As `plugin list` shows it
        name: String,
    },
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Listed {
    name: String,
    /// `None` if it is not installed.
    path: Option<PathBuf>,
    configured: bool,
}

impl PluginCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let local = || global.refuse_attaching("this command works on this machine's files");
        let (name, path, said) = match &self.action {
            Action::List => return self.list(global).await,
            Action::Install { name, from } => {
                local()?;
                let path = plugin::install(&Paths::from_env()?, name, from)?;
                let said = format!("installed {}; to use it, add \"{name}\" to `plugins` in config", path.display());
                (name, path, said)
            }
            Action::Uninstall { name } => {
                local()?;
                let path = plugin::uninstall(&Paths::from_env()?, name)?;
                let said = format!("deleted {}; if `plugins` in config lists \"{name}\", take it out", path.display());
                (name, path, said)
            }
        };
        self.output.print(&json!({ "name": name, "path": path }), || said)
    }

    async fn list(&self, global: &Global) -> Result<ExitCode> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(default)]
            plugins: Vec<PluginConfig>,
        }
        let client = connect(global).await?;
        let installed: Vec<Listed> = client.get("/plugin/registry").await?;
        let mut all: BTreeMap<_, _> = installed.into_iter().map(|plugin| (plugin.name.clone(), plugin)).collect();
        for plugin in client.get::<Config>("/config").await?.plugins {
            let name = plugin.name().to_owned();
            all.entry(name.clone()).or_insert(Listed { name, ..Listed::default() }).configured = true;
        }
        let all: Vec<_> = all.into_values().collect();
        let row = |Listed { name, path, configured }: &Listed| {
            let place = path.as_ref().map_or("not installed".into(), |path| path.display().to_string());
            [name.clone(), if *configured { "configured" } else { "not configured" }.into(), place]
        };
        let none = "no plugins are installed or configured";
        self.output.print(&json!({ "plugins": all }), || {
            if all.is_empty() { none.into() } else { columns(all.iter().map(row)) }
        })
    }
}
