//! `tidecode chat`: sessions in Tidebreak's words.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;
use serde_json::json;
use tidecode_client::ListFilter;
use tidecode_core::permission::Mode;
use tidecode_core::session::{SessionId, Settings, Summary};
use tidecode_http::tidebreak::wire_key;

use super::output::{OutputArgs, columns};
use super::sessions::{UNTITLED, pages, timestamp};
use super::{Global, connect};

/// List and create sessions, under Tidebreak's name for them
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode -p \"fix the build\" --chat \"$(tidecode chat create)\"")]
pub struct Chat {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the chats of every directory
    #[command(after_help = "Example:\n  tidecode chat list --output-format json")]
    List,

    /// Create a chat in this directory, and print its id
    #[command(after_help = "Example:\n  CHAT=$(tidecode chat create)")]
    Create {
        /// Give it a git worktree and a branch of its own
        #[arg(long)]
        worktree: bool,
    },
}

#[derive(Serialize)]
struct Row {
    id: SessionId,
    title: Option<String>,
    model: Option<String>,
    permission_mode: Mode,
    created_at: String,
}

impl Chat {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let model = global.model_key()?;
        let client = connect(global).await?;
        if let Action::Create { worktree } = self.action {
            let id = client
                .create_session(&Settings { model, worktree, mode: global.permission_mode, ..Settings::default() })
                .await?
                .id;
            return self.output.print(&json!({ "id": id }), || id.to_string());
        }
        let row = |Summary { id, settings, created, .. }| Row {
            id,
            title: settings.title,
            model: settings.model.as_ref().map(wire_key),
            permission_mode: settings.mode.unwrap_or_default(),
            created_at: timestamp(created).to_string(),
        };
        let sessions = pages(&client, ListFilter { all: true, roots: true, ..ListFilter::default() }).await?;
        let chats: Vec<_> = sessions.into_iter().map(row).collect();
        let cells = chats.iter().map(|chat| {
            [chat.id.as_str(), chat.title.as_deref().unwrap_or(UNTITLED), chat.model.as_deref().unwrap_or("-")]
        });
        self.output.print(&json!({ "chats": chats }), || columns(cells))
    }
}
