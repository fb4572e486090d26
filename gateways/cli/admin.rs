//! `tidecode status`, `doctor`, `debug` and `backup`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidecode_config::Paths;
use tidecode_extension::Origin;

use super::connect::{connect, current_directory};
use super::output::{OutputArgs, columns, notify};
use super::{BadUsage, Global, VERSION, log, waiting};

/// A value as a cell of a table.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// An object's fields, one on each line.
fn fields(object: &Value) -> String {
    columns(object.as_object().into_iter().flatten().map(|(name, value)| [name.replace('_', " "), plain(value)]))
}

/// Show whether a server runs on this data directory, and what it is doing
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode status --attach   # fails if no server runs")]
pub struct StatusCommand {
    #[command(flatten)]
    output: OutputArgs,
}

impl StatusCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let server = Global { attach: global.attach || !global.is_attached(), ..global.clone() };
        let ask = async || -> Result<Value> {
            let client = connect(&server).await?;
            let mut status = json!({ "server": "running", "url": client.base_url() });
            if let (Some(status), Value::Object(more)) = (status.as_object_mut(), client.get("/global/status").await?) {
                status.extend(more);
            }
            Ok(status)
        };
        let is_refusal =
            |error: &anyhow::Error| error.downcast_ref().and_then(tidecode_client::Error::status).is_some();
        let status = match ask().await {
            Err(error) if !global.is_attached() && !error.is::<BadUsage>() && !is_refusal(&error) => {
                json!({ "server": "not running", "version": VERSION, "data": Paths::from_env()?.data })
            }
            status => status?,
        };
        self.output.print(&status, || fields(&status))
    }
}

/// Check config, the database, providers, commands, agents, plugins and skills
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode doctor --output-format json")]
pub struct Doctor {
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Serialize, Deserialize)]
struct Check {
    name: String,
    status: String,
    detail: String,
}

impl Doctor {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let checks: Vec<Check> = waiting("checking", client.get("/global/doctor")).await?;
        let rows = checks.iter().map(|check| [&check.status, &check.name, &check.detail]);
        self.output.print(&json!({ "checks": checks }), || columns(rows))?;
        Ok(if checks.iter().any(|check| check.status == "fail") { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// Show config and where things are kept
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode debug config")]
pub struct Debug {
    #[command(subcommand)]
    subject: Subject,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Subject {
    /// Show each value of config, without secrets, and where it came from
    #[command(after_help = "Example:\n  tidecode debug config --output-format json")]
    Config,

    /// Show where config, data and logs are kept
    #[command(after_help = "Example:\n  tidecode debug paths")]
    Paths,
}

impl Debug {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        match self.subject {
            Subject::Config => self.config(global).await,
            Subject::Paths => self.paths(global).await,
        }
    }

    async fn config(self, global: &Global) -> Result<ExitCode> {
        #[derive(Deserialize)]
        struct Origins {
            origins: Vec<Origin>,
            notices: Vec<String>,
        }

        let client = connect(global).await?;
        let Origins { origins, notices } = client.get("/config/origins").await?;
        let config: Value = client.get("/config").await?;
        for notice in &notices {
            notify(notice);
        }
        if origins.is_empty() {
            notify("nothing is configured, so every key has its default");
        }
        let lines = origins.iter().map(|origin| format!("{} = {}  ({})\n", origin.key, origin.value, origin.source));
        self.output.print(&json!({ "config": config, "origins": origins }), || lines.collect())
    }

    /// Opens nothing, so it works when everything else is broken.
    async fn paths(self, global: &Global) -> Result<ExitCode> {
        let (paths, directory) = if global.is_attached() {
            let remote: Value = connect(global).await?.get("/path").await?;
            let path = |name| PathBuf::from(plain(&remote[name]));
            (
                Paths { home: path("home"), config: path("config"), data: path("state"), workspaces: None },
                path("directory"),
            )
        } else {
            (Paths::from_env()?, current_directory()?)
        };
        let shown = |path: &Path| path.display().to_string();
        let places = json!({
            "home": shown(&paths.home),
            "config": shown(&paths.config),
            "config_file": shown(&paths.config.join("config.json")),
            "data": shown(&paths.data),
            "log": shown(&log::path(&paths.data)),
            "directory": shown(&directory),
        });
        self.output.print(&places, || fields(&places))
    }
}

/// Copy the database to a new file, even while it is in use
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode backup ~/tidecode-$(date +%F).db")]
pub struct Backup {
    /// Where to write it, on the server's machine
    path: PathBuf,

    #[command(flatten)]
    output: OutputArgs,
}

impl Backup {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let body = json!({ "path": self.path.to_str() });
        let backup: Value = waiting("copying the database", client.post("/global/backup", &body)).await?;
        self.output.print(&backup, || format!("wrote {} ({} bytes)", plain(&backup["path"]), backup["bytes"]))
    }
}
