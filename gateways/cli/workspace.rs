//! `tidecode attach`, `undo`, `redo` and `worktree`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use serde::de::IgnoredAny;
use serde_json::json;
use tidecode_client::{Client, ListFilter, RevertResult, escape};
use tidecode_core::session::{MessageId, SessionId, Summary};
use tidecode_sys::advice;
use tidecode_workspace::attachments::{BYTES_MAX, check_size};
use tidecode_workspace::worktree::{self, Worktree};

use super::output::{OutputArgs, columns, notify};
use super::{Global, connect, waiting};

/// Attach an image, a text file or a PDF to a session, for its next turn
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode attach ses_1a2b3c ./contract.pdf")]
pub struct Attach {
    /// The session's id
    #[arg(value_name = "SESSION")]
    chat: String,

    /// The file, of at most 16 MiB
    file: PathBuf,

    #[command(flatten)]
    output: OutputArgs,
}

/// The name and the bytes of a file to attach.
pub fn read_attachment(path: &Path) -> Result<(String, Vec<u8>)> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(BYTES_MAX as u64 + 1).read_to_end(&mut bytes));
    let checked = read.map_err(|error| advice::on_path(&error)).and_then(check_size);
    checked.map_err(|reason| anyhow!("{} cannot be attached: {reason}", path.display()))?;
    Ok((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), bytes))
}

impl Attach {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let (filename, bytes) = read_attachment(&self.file)?;
        let attachment = connect(global).await?.attach(&self.chat.as_str().into(), &filename, &bytes).await?;
        self.output.print(&attachment, || attachment.id.to_string())
    }
}

/// Take back a session's last turn: its files and its messages
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode undo")]
pub struct Undo {
    /// Go back to before this message
    #[arg(long, value_name = "MESSAGE")]
    to: Option<String>,

    #[command(flatten)]
    target: Target,
}

/// Bring back what was undone
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode redo")]
pub struct Redo {
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
struct Target {
    /// The session's id [default: this directory's most recently updated]
    session: Option<String>,

    #[command(flatten)]
    output: OutputArgs,
}

impl Target {
    async fn find(&self, client: &Client) -> Result<Summary> {
        if let Some(id) = &self.session {
            return Ok(client.summary(&id.as_str().into()).await?);
        }
        let own = client.latest_session().await?.context("this directory has no session; give a session's id")?;
        let filter = ListFilter { roots: true, all: true, ..ListFilter::default() };
        let is_in_worktree = |other: &&Summary| {
            let checkout = worktree::containing(&other.directory).and_then(|top| top.ancestors().nth(3));
            other.directory != own.directory && checkout.is_some_and(|checkout| own.directory.starts_with(checkout))
        };
        let recent = client.sessions(&filter).await?;
        let is_main = worktree::containing(&own.directory).is_none();
        if let Some(later) = recent.iter().filter(|other| is_main && other.updated > own.updated).find(is_in_worktree) {
            bail!(
                "give a session's id: {} is this directory's latest, but {} in a worktree is later",
                own.id,
                later.id
            );
        }
        Ok(own)
    }

    fn report(&self, id: &SessionId, reverted: &RevertResult, done: &str) -> Result<ExitCode> {
        for warning in reverted.warnings() {
            notify(&warning);
        }
        let RevertResult { left, uncovered } = reverted;
        self.output
            .print(&json!({ "id": id, "left": left, "uncovered": uncovered }), || format!("{done} in session {id}."))
    }
}

impl Undo {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let id = self.target.find(&client).await?.id;
        let to = self.to.as_deref().map(MessageId::from);
        let reverted = waiting("undoing", client.revert(&id, to.as_ref())).await?;
        self.target.report(&id, &reverted, "Undone")
    }
}

impl Redo {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let Summary { id, revert, .. } = self.target.find(&client).await?;
        revert.context("there is nothing to redo; a new prompt drops what was undone")?;
        self.target.report(&id, &waiting("redoing", client.unrevert(&id)).await?, "Redone")
    }
}

/// List and remove the worktrees that were made for sessions
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode worktree list")]
pub struct Worktrees {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List this repository's, and the work in each that is not merged
    #[command(after_help = "Example:\n  tidecode worktree list")]
    List,

    /// Remove one, with its branch
    #[command(after_help = "Example:\n  tidecode worktree remove 9f3c21ab")]
    Remove {
        /// Its name, as the list shows it
        name: String,

        /// Even if it has unmerged work, which is then lost
        #[arg(long)]
        force: bool,
    },
}

impl Worktrees {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        match self.action {
            Action::List => {
                let worktrees: Vec<Worktree> = client.get("/worktree").await?;
                if worktrees.is_empty() {
                    notify("this repository has no worktree of tidecode's; `tidecode run --worktree` makes one");
                }
                let row = |Worktree { name, directory, branch, unmerged }| {
                    [name, branch, unmerged.unwrap_or("merged".into()), directory.display().to_string()]
                };
                self.output.print(&json!({ "worktrees": worktrees }), || columns(worktrees.iter().cloned().map(row)))
            }
            Action::Remove { name, force } => {
                let IgnoredAny = client.delete(&format!("/worktree/{}?force={force}", escape(&name))).await?;
                self.output.print(&json!({ "removed": name }), || format!("Removed the worktree {name}."))
            }
        }
    }
}
