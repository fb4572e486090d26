//! The admin's page: every user's sessions, and the forms that abort and prune them.

use actix_web::web::{Form, Redirect};
use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_core::session::{Millis, SessionId, UserName};
use tidecode_store::admin::{Work, WorkQuery, WorkState};
use tidecode_sys::now;

use super::activity::{PAGE_ROWS, ago};
use super::page::{Page, badge, cell, code, dollars, table};
use crate::api::{Api, ApiError, Query};

const DAY_MS: Millis = 24 * 60 * 60 * 1000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct UsersPageQuery {
    user: Option<UserName>,
    /// Idle sessions too.
    all: bool,
    offset: usize,
    /// Offer to prune the sessions that have not changed for so many days.
    days: Option<u32>,
    /// Say that so many sessions were just stopped.
    stopped: Option<usize>,
    /// Say that so many sessions were just deleted.
    pruned: Option<usize>,
}

fn link(user: Option<&UserName>, all: bool) -> String {
    match user {
        Some(user) => format!("/users?all={all}&user={}", utf8_percent_encode(user.as_str(), NON_ALPHANUMERIC)),
        None => format!("/users?all={all}"),
    }
}

pub async fn page(app: Api, Query(listing): Query<UsersPageQuery>) -> Result<Page, ApiError> {
    let UsersPageQuery { user, all, offset, days, stopped, pruned } = listing;
    let admin = app.engine.admin()?;
    let query =
        WorkQuery { user: user.clone(), active: !all, limit: Some(PAGE_ROWS + 1), offset, ..WorkQuery::default() };
    let sessions = admin.list(query).await?;
    let prune_form = match days {
        Some(days) => {
            let before = now().saturating_sub(Millis::from(days) * DAY_MS);
            let count = admin.prune(user.clone(), before, true).await?.deleted.len();
            confirm_prune(user.as_ref(), before, days, count)
        }
        None => offer_prune(user.as_ref()),
    };
    let here = link(user.as_ref(), all);
    let heads = ["User", "Session", "State", "Cost", "Updated", ""];
    let empty = if all { "There are no sessions." } else { "No session is at work." };
    let content = html! {
        @if let Some(count) = stopped { p { "Stopped " (count) " session(s)." } }
        @if let Some(count) = pruned { p { "Deleted " (count) " session(s)." } }
        (table(heads, sessions.iter().take(PAGE_ROWS).map(row), empty))
        .pages {
            @if offset > 0 { a href={ (here) "&offset=" (offset.saturating_sub(PAGE_ROWS)) } { "← Newer" } }
            @if sessions.len() > PAGE_ROWS { a href={ (here) "&offset=" (offset + PAGE_ROWS) } { "Older →" } }
            a href=(link(user.as_ref(), !all)) { @if all { "Hide idle sessions" } @else { "Show idle sessions" } }
            @if user.is_some() { a href=(link(None, all)) { "All users" } }
        }
        h2 { "Prune" }
        (prune_form)
    };
    let whose = user.map_or("Every user's".to_owned(), |user| format!("{user}'s"));
    let about = format!("{whose} sessions on all nodes. A session's cost includes that of its subagents.");
    Ok(Page { about, content, live: days.is_none() })
}

fn row(session: &Work) -> [Markup; 6] {
    let tone = match session.state {
        WorkState::Running | WorkState::Background => "live",
        WorkState::Waiting => "warn",
        WorkState::Idle => "",
    };
    let abort = html! {
        @if session.state != WorkState::Idle {
            details {
                summary { "Abort" }
                form method="post" action="/users/abort" {
                    button name="session" value=(session.id) { "This session" }
                    @if let Some(user) = &session.user { " " button name="user" value=(user) { "All of " (user) "'s" } }
                }
            }
        }
    };
    [
        html! { @if let Some(user) = &session.user { a href=(link(Some(user), false)) { (user) } } },
        html! {
            (code(session.id.as_str()))
            @if let Some(parent) = &session.parent { br; span.quiet { "subagent of " (code(parent.as_str())) } }
        },
        badge(tone, session.state.word()),
        cell(session.cost.map_or("–".to_owned(), dollars)),
        cell(ago(session.updated)),
        abort,
    ]
}

fn user_field(user: Option<&UserName>) -> Markup {
    html! { @if let Some(user) = user { input type="hidden" name="user" value=(user); } }
}

fn offer_prune(user: Option<&UserName>) -> Markup {
    html! {
        details {
            summary { "Delete old sessions" }
            form method="get" action="/users" {
                (user_field(user))
                label { "Idle for " input type="number" name="days" value="30" min="0" max="36500" required; " days" }
                " " button { "Count them" }
            }
        }
    }
}

fn confirm_prune(user: Option<&UserName>, before: Millis, days: u32, count: usize) -> Markup {
    html! {
        form method="post" action="/users/prune" {
            (user_field(user))
            (count) " session(s) have been idle for " (days) " day(s). "
            @if count > 0 { button name="before" value=(before) { "Delete for good" } }
        }
    }
}

/// One of the two.
#[derive(Deserialize, JsonSchema)]
pub struct Abort {
    session: Option<SessionId>,
    user: Option<UserName>,
}

pub async fn abort(app: Api, form: Option<Form<Abort>>) -> Result<Redirect, ApiError> {
    let admin = app.engine.admin()?;
    let stopped = match form.map(Form::into_inner) {
        Some(Abort { session: Some(id), user: None }) => admin.abort_session(&id).await?,
        Some(Abort { session: None, user: Some(user) }) => admin.abort_user(user).await?,
        _ => return Err(ApiError::bad_request("send one form field: session=ID, or user=NAME")),
    };
    Ok(Redirect::to(format!("/users?stopped={}", stopped.len())).see_other())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prune {
    /// Sessions that have changed since this time stay.
    before: Millis,
    /// By default, every user's.
    user: Option<UserName>,
}

pub async fn prune(app: Api, form: Option<Form<Prune>>) -> Result<Redirect, ApiError> {
    let missing = || ApiError::bad_request("send the form field before=MILLISECONDS, and perhaps user=NAME");
    let Prune { before, user } = form.ok_or_else(missing)?.into_inner();
    let pruned = app.engine.admin()?.prune(user, before, false).await?;
    Ok(Redirect::to(format!("/users?pruned={}", pruned.deleted.len())).see_other())
}
