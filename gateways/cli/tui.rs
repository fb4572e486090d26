//! `tidecode`, `tidecode DIR` and `tidecode tui`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use tidecode_client::Client;
use tidecode_config::Paths;
use tidecode_core::model::Effort;
use tidecode_core::session::{Settings, Summary};
use tidecode_tui::{Start, TuiOptions};

use super::connect::{connect, current_directory};
use super::output::printable;
use super::{BadUsage, Global, headless, sessions};

const MEMORY_FILE: &str = "terminal.json";

/// Open the terminal UI on the list of sessions; `tidecode` alone opens a new one
#[derive(Args, Default)]
#[command(after_help = "Example:\n  tidecode tui --continue")]
pub struct Tui {
    /// The directory to work in [default: the current one]
    #[arg(value_name = "DIR", value_parser = dir)]
    directory: Option<PathBuf>,

    /// Start a new session
    #[arg(long, group = "which")]
    new: bool,

    /// Continue this directory's latest session
    #[arg(short = 'c', long = "continue", group = "which")]
    continue_latest: bool,

    /// Continue the session with this id, title or slug
    #[arg(short, long, group = "which", value_name = "NAME")]
    resume: Option<String>,

    /// Continue the session with this id
    #[arg(long, group = "which", value_name = "ID")]
    chat: Option<String>,

    /// How hard the model should think in new sessions: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL", value_parser = headless::named::<Effort>)]
    effort: Option<Effort>,
}

fn dir(name: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(name)).filter(|path| path.is_dir()).ok_or("there is no such directory")
}

pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

impl Tui {
    /// For when `tui` itself was not typed.
    pub fn without_list(self) -> Self {
        Self { new: true, ..self }
    }

    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        if !has_terminal() {
            return Err(BadUsage::error(
                "the terminal UI needs a terminal on stdin and stdout; in a pipe, use `tidecode run`",
            ));
        }
        let settings = Settings {
            model: global.model_key()?,
            mode: global.permission_mode,
            effort: self.effort,
            ..Settings::default()
        };
        // An attached client leaves this machine's data directory alone.
        let memory = if global.is_attached() { None } else { Some(Paths::from_env()?.data.join(MEMORY_FILE)) };
        if let Some(directory) = &self.directory {
            std::env::set_current_dir(directory).with_context(|| format!("cannot enter {}", directory.display()))?;
        }
        let pick = !self.new && !self.continue_latest && self.resume.is_none() && self.chat.is_none();
        let start = async {
            let client = connect(global).await?;
            Ok(Start { session: self.session(&client).await?, client })
        };
        let options = TuiOptions { directory: current_directory()?, pick, settings, memory };
        let ending = tidecode_tui::run(options, start, async || connect(global).await).await?;
        if let Some(signal) = ending.signal {
            return Ok(ExitCode::from(128 + signal as u8));
        }
        if let Some(id) = ending.session {
            writeln!(io::stdout(), "To go on with this session: tidecode -r {}", printable(id.as_str()))?;
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn session(&self, client: &Client) -> Result<Option<Summary>> {
        Ok(match (&self.chat, &self.resume) {
            (Some(id), _) => Some(client.summary(&id.as_str().into()).await?),
            (None, Some(name)) => Some(sessions::find(client, name).await?),
            (None, None) if self.continue_latest => sessions::latest_readable(client).await?,
            (None, None) => None,
        })
    }
}
