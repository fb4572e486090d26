//! `tidecode admin`: the sessions of every user of a shared server.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use jiff::tz::TimeZone;
use serde_json::json;
use tidecode_actors::Pruned;
use tidecode_client::{Client, escape};
use tidecode_core::session::Millis;
use tidecode_store::admin::Work;

use super::output::{OutputArgs, columns, notify};
use super::sessions::{PAGE, parse_age, timestamp};
use super::{Global, connect, waiting};

/// List, abort and prune the sessions of every user of a shared server
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode admin list")]
pub struct AdminCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List the sessions that are at work: id, user, time, state, cost and parent
    #[command(after_help = "Example:\n  tidecode admin list --user bo --all")]
    List(List),

    /// Stop the turns and background jobs of a session and its subagents, or of a user
    #[command(after_help = "Example:\n  tidecode admin abort --user bo")]
    Abort(Abort),

    /// Delete idle sessions that have not changed for some time
    #[command(after_help = "Example:\n  tidecode admin prune --older-than 90d --dry-run")]
    Prune(Prune),
}

#[derive(Args)]
struct List {
    /// Only this user's
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,

    /// Idle sessions too
    #[arg(long)]
    all: bool,

    /// Show at most so many
    #[arg(long)]
    limit: Option<usize>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Abort {
    /// An id from `tidecode admin list`
    #[arg(value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,

    /// All of this user's sessions
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
}

#[derive(Args)]
struct Prune {
    /// Such as 12h, 30d, 2w or 6mo
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Millis,

    /// Only this user's
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,

    /// Only list what would be deleted
    #[arg(long)]
    dry_run: bool,
}

impl AdminCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        match self.action {
            Action::List(list) => list.run(&client, self.output).await,
            Action::Abort(abort) => abort.run(&client, self.output).await,
            Action::Prune(prune) => prune.run(&client, self.output).await,
        }
    }
}

impl List {
    async fn run(self, client: &Client, output: OutputArgs) -> Result<ExitCode> {
        let user = self.user.map(|user| format!("&user={}", escape(&user))).unwrap_or_default();
        let wanted = self.limit.unwrap_or(usize::MAX);
        let mut sessions: Vec<Work> = Vec::new();
        for offset in (0..wanted).step_by(PAGE) {
            let limit = PAGE.min(wanted - offset);
            let route = format!("/admin/session?all={}&limit={limit}&offset={offset}{user}", self.all);
            sessions.extend(client.get::<Vec<Work>>(&route).await?);
            if sessions.len() < offset + limit {
                break;
            }
        }
        // An update between two requests shifts the pages, so a session can appear twice.
        let mut seen = HashSet::new();
        sessions.retain(|session| seen.insert(session.id.clone()));
        if sessions.is_empty() && !self.all {
            notify("no session is at work; --all lists the idle ones too");
        }
        output.print(&json!({ "sessions": sessions }), || table(&sessions))
    }
}

impl Abort {
    async fn run(self, client: &Client, output: OutputArgs) -> Result<ExitCode> {
        let route = match self.user {
            Some(user) => format!("/admin/user/{}/abort", escape(&user)),
            None => format!("/admin/session/{}/abort", escape(&self.id.unwrap_or_default())),
        };
        let stopped: Vec<Work> = waiting("stopping", client.post(&route, &json!({}))).await?;
        let text = || format!("{}stopped {} session(s)", table(&stopped), stopped.len());
        output.print(&json!({ "stopped": stopped }), text)
    }
}

impl Prune {
    async fn run(self, client: &Client, output: OutputArgs) -> Result<ExitCode> {
        let body = json!({ "before": self.older_than, "user": self.user, "dry_run": self.dry_run });
        let Pruned { deleted, worktrees_kept } = waiting("pruning", client.post("/admin/prune", &body)).await?;
        if worktrees_kept > 0 {
            notify(&format!("{worktrees_kept} worktree(s) with unmerged work are kept in their users' directories"));
        }
        let ids: Vec<_> = deleted.iter().map(|session| &session.id).collect();
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        let text = || format!("{}{verb} {} session(s)", table(&deleted), ids.len());
        output.print(&json!({ "deleted": ids, "dry_run": self.dry_run }), text)
    }
}

fn table(sessions: &[Work]) -> String {
    let zone = TimeZone::system();
    columns(sessions.iter().map(|session| {
        [
            session.id.to_string(),
            session.user.as_ref().map_or("-".to_owned(), ToString::to_string),
            timestamp(session.updated).to_zoned_datetime(zone.clone()).strftime("%F %R").to_string(),
            session.state.word().to_owned(),
            session.cost.map_or("-".to_owned(), |cost| format!("${cost:.4}")),
            session.parent.as_ref().map(|parent| format!("subagent of {parent}")).unwrap_or_default(),
        ]
    }))
}
