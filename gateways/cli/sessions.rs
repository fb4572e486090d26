//! `tidecode session`, and how commands find sessions.

use std::collections::{HashMap, HashSet};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Subcommand};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use serde_json::{Value, json};
use tidecode_client::{Client, Error, ListFilter, escape};
use tidecode_core::session::{Activity, Hit, Millis, SessionId, Summary, slug};

use super::output::{OutputArgs, columns, notify};
use super::{Global, connect, waiting};

/// The most that the server gives at once.
pub const PAGE: usize = 1000;

pub const UNTITLED: &str = "(untitled)";

/// List, search, move and delete sessions
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode session list --all")]
pub struct SessionCommand {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List this directory's sessions, the most recently updated first
    #[command(after_help = "Example:\n  tidecode session list --limit 10")]
    List(List),

    /// Delete sessions, with their subagents' sessions
    #[command(after_help = "Example:\n  tidecode session delete ses_1a2b3c")]
    Delete {
        /// Ids from `tidecode session list`
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },

    /// Point sessions at the new place of a directory that was renamed. No file is moved
    #[command(after_help = "Example:\n  tidecode session move ses_1a2b3c --to .")]
    Move {
        /// Ids from `tidecode session list --all`
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,

        /// Their new directory, on the server's machine
        #[arg(long, value_name = "DIRECTORY", value_parser = NonEmptyStringValueParser::new())]
        to: String,
    },

    /// Find the sessions, of any directory, in which some text was written
    #[command(after_help = "Example:\n  tidecode session search \"race condition\"")]
    Search {
        /// The words to find, in any order and letter case
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        text: String,

        /// Show at most so many
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },

    /// Delete this directory's idle sessions that have not changed for some time
    #[command(after_help = "Example:\n  tidecode session prune --older-than 30d --dry-run")]
    Prune(Prune),
}

#[derive(Args, Default)]
struct List {
    /// Those of every directory
    #[arg(long)]
    all: bool,

    /// Archived sessions too
    #[arg(long)]
    archived: bool,

    /// Show at most so many
    #[arg(long)]
    limit: Option<usize>,
}

#[derive(Args)]
struct Prune {
    /// Such as 12h, 30d, 2w or 6mo
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Millis,

    /// Those of every directory
    #[arg(long)]
    all: bool,

    /// Only list what would be deleted
    #[arg(long)]
    dry_run: bool,
}

/// Parses an age such as `30d` into the time that long ago.
pub fn parse_age(age: &str) -> Result<Millis, String> {
    let span = age.parse::<Span>().ok().filter(|span| !span.is_negative());
    let time =
        span.and_then(|span| ZonedDateTime::now().checked_sub(span).ok()).ok_or("write it as 12h, 30d, 2w or 6mo")?;
    Ok(time.timestamp().as_millisecond().try_into().unwrap_or(0))
}

impl SessionCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        match self.action.unwrap_or(Action::List(List::default())) {
            Action::List(List { all, archived, limit }) => {
                let filter =
                    ListFilter { all, roots: true, include_archived: archived, limit, ..ListFilter::default() };
                let sessions = pages(&client, filter).await?;
                if sessions.is_empty() && !all {
                    notify("this directory has no sessions; --all lists those of every directory");
                }
                self.output.print(&json!({ "sessions": sessions }), || table(&sessions, all))
            }
            Action::Delete { ids } => {
                // A mistyped id deletes nothing.
                let sessions: Vec<SessionId> = ids.iter().map(|id| id.as_str().into()).collect();
                for id in &sessions {
                    match client.summary(id).await {
                        Ok(_) | Err(Error::Damaged(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                delete(&client, &sessions).await?;
                self.output
                    .print(&json!({ "deleted": ids }), || columns(ids.iter().map(|id| [format!("deleted {id}")])))
            }
            Action::Move { ids, to } => relocate(&client, &ids, &to, self.output).await,
            Action::Search { text, limit } => search(&client, &text, limit, self.output).await,
            Action::Prune(prune) => prune.run(&client, self.output).await,
        }
    }
}

/// Fetches page after page, up to the filter's limit if it has one.
pub async fn pages(client: &Client, mut filter: ListFilter) -> Result<Vec<Summary>> {
    let wanted = filter.limit.unwrap_or(usize::MAX);
    let mut sessions = Vec::new();
    let mut seen = HashSet::new();
    while sessions.len() < wanted {
        filter.limit = Some(PAGE.min(wanted - sessions.len()));
        let page = client.sessions(&filter).await?;
        let is_last = Some(page.len()) < filter.limit;
        filter.offset += page.len();
        // An update between two requests shifts the pages, so a session can appear twice.
        sessions.extend(page.into_iter().filter(|summary| seen.insert(summary.id.clone())));
        if is_last {
            break;
        }
    }
    Ok(sessions)
}

fn table(sessions: &[Summary], with_directory: bool) -> String {
    let zone = TimeZone::system();
    columns(sessions.iter().map(|summary| {
        let updated = timestamp(summary.updated).to_zoned_datetime(zone.clone()).strftime("%F %R").to_string();
        let directory = with_directory.then(|| summary.directory.display().to_string());
        let cells = [summary.id.to_string(), updated, summary.state_word().to_owned(), title(summary).to_owned()];
        cells.into_iter().chain(directory)
    }))
}

fn title(summary: &Summary) -> &str {
    summary.settings.title.as_deref().filter(|title| !title.is_empty()).unwrap_or(UNTITLED)
}

pub fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(time.cast_signed()).unwrap_or_default()
}

/// A session that was already deleted along with its parent is no error.
async fn delete(client: &Client, sessions: &[SessionId]) -> Result<()> {
    for id in sessions {
        match client.delete_session(id).await {
            Ok(notices) => {
                for notice in notices {
                    notify(&notice);
                }
            }
            Err(error) if error.status() == Some(404) => {}
            Err(error) => return Err(error).context(format!("cannot delete {id}")),
        }
    }
    Ok(())
}

/// This directory's most recently updated session that can go on. Damaged ones are passed over, with a notice.
pub async fn latest_readable(client: &Client) -> Result<Option<Summary>> {
    let mut filter = ListFilter { roots: true, limit: Some(1), ..ListFilter::default() };
    while let Some(listed) = client.sessions(&filter).await?.pop() {
        match client.summary(&listed.id).await {
            Err(Error::Damaged(fault)) => notify(&format!("not continued: {fault}")),
            found => return Ok(Some(found?)),
        }
        filter.offset += 1;
    }
    Ok(None)
}

/// The session with this id, or else this directory's latest with this title or slug.
pub async fn find(client: &Client, name: &str) -> Result<Summary> {
    match client.summary(&SessionId::from(name)).await {
        Err(error) if error.status() == Some(404) => {}
        found => return Ok(found?),
    }
    let unknown = || anyhow!("no session here has the id, title or slug `{name}`; `tidecode session list` shows them");
    let mut filter = ListFilter { roots: true, ..ListFilter::default() };
    let mut by_slug = None;
    loop {
        let page = client.sessions(&filter).await.context("cannot list the sessions")?;
        if page.is_empty() {
            return by_slug.ok_or_else(unknown);
        }
        filter.offset += page.len();
        for session in page {
            let title = session.settings.title.as_deref().unwrap_or_default();
            if title.to_lowercase() == name.to_lowercase() {
                return Ok(session);
            }
            if by_slug.is_none() && slug(title).is_some_and(|slug| slug == name) {
                by_slug = Some(session);
            }
        }
    }
}

async fn relocate(client: &Client, ids: &[String], to: &str, output: OutputArgs) -> Result<ExitCode> {
    let mut directory = String::new();
    for id in ids {
        let route = Client::session_path(&id.as_str().into(), "/move");
        let moved: Value =
            client.post(&route, &json!({ "directory": to })).await.context(format!("cannot move {id}"))?;
        moved["directory"].as_str().unwrap_or_default().clone_into(&mut directory);
    }
    let text = || columns(ids.iter().map(|id| [format!("{id} now works in {directory}")]));
    output.print(&json!({ "moved": ids, "directory": directory }), text)
}

async fn search(client: &Client, text: &str, limit: usize, output: OutputArgs) -> Result<ExitCode> {
    let route = format!("/session/search?text={}&limit={limit}", escape(text));
    let hits: Vec<Hit> = waiting("searching", client.get(&route)).await?;
    if hits.is_empty() {
        notify("no session holds that text");
    }
    let rows = hits.iter().map(|hit| [hit.session.id.as_str(), title(&hit.session), &hit.excerpt]);
    output.print(&json!({ "matches": hits }), || columns(rows))
}

impl Prune {
    async fn run(self, client: &Client, output: OutputArgs) -> Result<ExitCode> {
        // Children may work in other directories, so all are looked at.
        let every = ListFilter { all: true, include_archived: true, ..ListFilter::default() };
        let mut sessions = pages(client, every).await?;
        let here: Value = if self.all { Value::Null } else { client.get("/path").await? };

        // Deleting a session takes its children along, so one that stays keeps its ancestors.
        let parents: HashMap<_, _> = sessions.iter().map(|summary| (&summary.id, summary.parent.as_ref())).collect();
        let stays = |summary: &&Summary| summary.updated >= self.older_than || summary.status != Activity::Idle;
        let lineage = |summary: &Summary| {
            std::iter::successors(Some(summary.id.clone()), |id| parents.get(id).copied().flatten().cloned())
        };
        let kept: HashSet<SessionId> = sessions.iter().filter(stays).flat_map(lineage).collect();
        sessions.retain(|summary| {
            let is_here = self.all || here["directory"].as_str() == summary.directory.to_str();
            is_here && summary.parent.is_none() && !kept.contains(&summary.id)
        });

        let ids: Vec<_> = sessions.iter().map(|summary| summary.id.clone()).collect();
        if !self.dry_run {
            waiting("deleting", delete(client, &ids)).await?;
        }
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        let text = || format!("{}{verb} {} session(s)", table(&sessions, self.all), ids.len());
        output.print(&json!({ "deleted": ids, "dry_run": self.dry_run }), text)
    }
}
