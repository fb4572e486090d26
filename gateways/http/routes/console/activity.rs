//! The pages about what the server is doing.

use std::sync::atomic::Ordering::Relaxed;

use actix_web::web::{Form, Redirect};
use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_actors::{Latency, Stats};
use tidecode_core::session::{Activity, Ask, Millis, Subject, Summary};
use tidecode_store::SessionQuery;
use tidecode_sys::now;

use super::page::{Page, badge, cell, code, dollars, duration, number, prose, table};
use crate::api::{Api, ApiError, Describe, Operation, Query, SessionPath};
use crate::routes::sessions::active;
use crate::routes::{admin, asks};

const OVERVIEW_ROWS: usize = 20;
const RECENT_ROWS: usize = 5;
pub const PAGE_ROWS: usize = 50;

pub async fn overview(app: Api) -> Result<Page, ApiError> {
    let waiting = asks::waiting(&app, None).await?;
    let status = admin::status_with(&app, &waiting).await?;
    let stats = app.engine.stats();
    let asks = waiting.iter().flat_map(|summary| summary.asks.iter().map(move |(_, ask)| ask_row(summary, ask)));
    let live = app.engine.sessions(SessionQuery { limit: Some(OVERVIEW_ROWS), ..active(None) }).await?;
    let mut recent =
        app.engine.sessions(SessionQuery { limit: Some(OVERVIEW_ROWS), ..SessionQuery::default() }).await?;
    recent.retain(|summary| summary.status == Activity::Idle);
    let turns = stats.turn_latency.count();
    let content = html! {
        .tiles {
            (tile("Live sessions", &number(status.busy_sessions), &format!("of {} stored", number(status.sessions))))
            (tile("Pending asks", &number(status.pending_asks as u64), "waiting for an answer"))
            (tile("Turns", &number(turns), &format!("{} failed", number(stats.turns_failed))))
            (tile("Spend", &dollars(stats.cost), &format!("{} tokens", number(stats.usage.total_tokens()))))
            (tile("Mean turn", &mean(&stats.turn_latency), &format!("model reply {}", mean(&stats.reply_latency))))
        }
        h2 { "Pending asks" }
        (table(["Session", "Kind", "Subject", "Id"], asks.take(OVERVIEW_ROWS), "Nothing is waiting for an answer."))
        h2 { "Live sessions" }
        (table(SESSION_HEADS, live.iter().map(session_row), "No turn is running."))
        h2 { "Recent sessions" }
        (table(SESSION_HEADS, recent.iter().take(RECENT_ROWS).map(session_row), "None yet."))
        h2 { "Latency" }
        (latencies(&stats))
    };
    let uptime = duration(status.uptime_seconds as f64);
    let about = format!(
        "tidecode {} in {}. Turns, spend and latency cover the {uptime} since it started.",
        status.version, status.directory
    );
    Ok(Page { about, content, live: true })
}

fn tile(name: &str, value: &str, note: &str) -> Markup {
    html! { .tile { small { (name) } b { (value) } small { (note) } } }
}

fn ask_row(summary: &Summary, ask: &Ask) -> [Markup; 4] {
    let (kind, subject) = match &ask.subject {
        Subject::Approval(approval) => (approval.permission.as_str(), code(approval.patterns.join("\n"))),
        Subject::Plan(plan) => ("plan", cell(&plan.title)),
        Subject::Questions(all) => ("question", html! { @for one in all { (one.question) "\n" } }),
    };
    [prose(title(summary)), badge("warn", kind), prose(subject), code(ask.id.as_str())]
}

fn title(summary: &Summary) -> &str {
    summary.settings.title.as_deref().unwrap_or("(untitled)")
}

const SESSION_HEADS: [&str; 6] = ["Session", "State", "Directory", "Tokens", "Cost", "Updated"];

fn session_row(summary: &Summary) -> [Markup; 6] {
    let tone = match summary.status {
        Activity::Idle => "",
        Activity::Busy if summary.asks.is_empty() => "live",
        Activity::Busy | Activity::Retry { .. } => "warn",
    };
    [
        html! { (prose(title(summary))) code.quiet { (summary.id) } },
        badge(tone, summary.state_word()),
        prose(summary.directory.to_string_lossy()),
        cell(number(summary.usage.total_tokens())),
        cell(dollars(summary.cost)),
        cell(ago(summary.updated)),
    ]
}

pub fn ago(time: Millis) -> String {
    match now().saturating_sub(time) / 1000 {
        ..10 => "just now".into(),
        seconds => format!("{} ago", duration(seconds as f64)),
    }
}

fn mean(latency: &Latency) -> String {
    match latency.count() {
        0 => "–".into(),
        count => duration(latency.sum_ms as f64 / 1000.0 / count as f64),
    }
}

/// A histogram knows only which bucket the value is in.
fn percentile(latency: &Latency, percent: u64) -> String {
    let rank = (latency.count() * percent).div_ceil(100);
    let mut seen = 0;
    let bucket = Latency::BOUNDS_MS.iter().zip(latency.buckets).find(|(_, count)| {
        seen += count;
        seen >= rank
    });
    match bucket {
        _ if rank == 0 => "–".into(),
        Some((&bound, _)) => format!("≤ {}", duration(bound as f64 / 1000.0)),
        None => format!("> {}", duration(Latency::BOUNDS_MS[Latency::BOUNDS_MS.len() - 1] as f64 / 1000.0)),
    }
}

fn latencies(stats: &Stats) -> Markup {
    let all =
        [("Turn", &stats.turn_latency), ("Model reply", &stats.reply_latency), ("Tool call", &stats.call_latency)];
    let row = |(name, latency): (&str, &Latency)| {
        let [median, slow, slowest] = [50, 95, 99].map(|percent| percentile(latency, percent));
        [name.to_owned(), number(latency.count()), mean(latency), median, slow, slowest].map(cell)
    };
    table(["", "Count", "Mean", "Median", "95th percentile", "99th percentile"], all.map(row), "")
}

pub async fn status(app: Api) -> Result<Page, ApiError> {
    let status = admin::status(app.clone()).await?;
    let stats = app.engine.stats();
    let needs_token = app.options.token.is_some() || app.users.is_some();
    let health = match app.engine.check_health() {
        Ok(()) => badge("good", "healthy"),
        Err(cause) => html! { (badge("bad", "unhealthy")) " " (prose(cause.to_string())) },
    };
    let facts = [
        ("Health", health),
        ("Version", cell(status.version)),
        ("Process", cell(status.pid)),
        ("Uptime", cell(duration(status.uptime_seconds as f64))),
        ("Directory", prose(&status.directory)),
        ("Data", prose(&status.data)),
        ("Token", if needs_token { badge("good", "required") } else { badge("warn", "not required") }),
        ("Sessions stored", cell(number(status.sessions))),
        ("Turns running", cell(stats.turns_running)),
        ("Model requests retried", cell(stats.retries)),
        ("Prompts refused by a limit", cell(stats.prompts_refused)),
    ];
    let more = match app.engine.user() {
        Some(user) => vec![("User", cell(user.name.as_str()))],
        None => vec![
            ("Sessions in memory", cell(stats.sessions_open)),
            ("Commands running", cell(stats.commands_running)),
            ("Connections", cell(app.traffic.connections.load(Relaxed))),
        ],
    };
    let content = html! {
        (table(["Server", ""], facts.into_iter().chain(more).map(|(name, value)| [cell(name), value]), ""))
        .pages { a href="/metrics" { "Prometheus metrics" } a href="/openapi.json" { "OpenAPI document" } }
    };
    Ok(Page { about: "This process, and its load.".into(), content, live: true })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SessionsPageQuery {
    offset: usize,
    /// Say that the session just deleted has left a worktree.
    kept: bool,
}

pub async fn sessions(
    app: Api,
    Query(SessionsPageQuery { offset, kept }): Query<SessionsPageQuery>,
) -> Result<Page, ApiError> {
    let query = SessionQuery { archived: true, limit: Some(PAGE_ROWS + 1), offset, ..SessionQuery::default() };
    let sessions = app.engine.sessions(query).await?;
    let rows = sessions.iter().take(PAGE_ROWS).map(|summary| {
        let [session, state, directory, tokens, cost, updated] = session_row(summary);
        let delete = html! {
            details {
                summary { "Delete" }
                form method="post" action={ "/sessions/" (summary.id) "/delete" } {
                    button name="confirm" value="delete" { "Delete for good" }
                }
            }
        };
        [session, state, directory, tokens, cost, updated, delete]
    });
    let content = html! {
        @if kept { p { "A worktree with unmerged work is kept. See " code { "tidecode worktree list" } "." } }
        (table(["Session", "State", "Directory", "Tokens", "Cost", "Updated", ""], rows, "There are no sessions."))
        .pages {
            @if offset > 0 { a href={ "?offset=" (offset.saturating_sub(PAGE_ROWS)) } { "← Newer" } }
            @if sessions.len() > PAGE_ROWS { a href={ "?offset=" (offset + PAGE_ROWS) } { "Older →" } }
        }
    };
    Ok(Page { about: "Of every directory, the most recently updated first.".into(), content, live: true })
}

#[derive(Deserialize, JsonSchema)]
pub struct Confirmation {
    /// Must be `delete`.
    confirm: String,
}

impl<T: JsonSchema> Describe for Option<Form<T>> {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>("application/x-www-form-urlencoded");
    }
}

impl Describe for Redirect {
    fn describe(operation: &mut Operation<'_>) {
        operation.status(303, "Done");
    }
}

pub async fn delete(
    app: Api,
    SessionPath(id): SessionPath,
    form: Option<Form<Confirmation>>,
) -> Result<Redirect, ApiError> {
    if form.is_none_or(|form| form.confirm != "delete") {
        return Err(ApiError::bad_request("to delete the session, send the form field confirm=delete"));
    }
    let kept = app.engine.delete(&id).await?;
    Ok(Redirect::to(if kept.is_empty() { "/sessions" } else { "/sessions?kept=true" }).see_other())
}
