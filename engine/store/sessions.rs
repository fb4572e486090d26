//! Listing and deleting sessions.

use std::collections::HashSet;
use std::path::PathBuf;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;

use super::schema::{events, inbox, sessions};
use super::{Connection, Error};
use crate::session::{Activity, Millis, SessionId, Summary, UserName};

/// The default is every session that is not archived.
#[derive(Clone, Debug, Default)]
pub struct SessionQuery {
    pub user: Option<UserName>,
    pub directory: Option<PathBuf>,
    /// Only those in this folder or below it.
    pub within: Option<PathBuf>,
    pub parent: Option<SessionId>,
    /// Only those without a parent.
    pub roots: bool,
    /// Archived ones too.
    pub archived: bool,
    pub busy: bool,
    /// Only those with an ask.
    pub waiting: bool,
    /// A part of the title, in any letter case.
    pub search: Option<String>,
    pub updated_before: Option<Millis>,
    pub limit: Option<usize>,
    pub offset: usize,
}

/// The columns that follow a session's summary.
#[derive(AsChangeset, Insertable)]
#[diesel(table_name = sessions, treat_none_as_default_value = false)]
pub(super) struct Listing {
    pub title: String,
    pub updated: i64,
    pub archived: bool,
    pub busy: bool,
    pub waiting: bool,
    pub summary: String,
}

impl Listing {
    pub fn of(summary: &Summary) -> Result<Self, Error> {
        Ok(Self {
            title: searchable(summary.settings.title.as_deref().unwrap_or_default()),
            updated: summary.updated as i64,
            archived: summary.settings.archived.is_some(),
            busy: summary.status != Activity::Idle,
            waiting: !summary.asks.is_empty(),
            summary: serde_json::to_string(summary)?,
        })
    }
}

fn searchable(title: &str) -> String {
    title.to_lowercase().replace('\0', " ")
}

/// Text as a part of a LIKE pattern.
fn literal(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

/// The user's sessions, or else everybody's.
pub(super) fn of_user(
    user: Option<&UserName>,
) -> sessions::BoxedQuery<'_, <Connection as diesel::Connection>::Backend> {
    user.into_iter().fold(sessions::table.into_boxed(), |all, user| all.filter(sessions::user_name.eq(user.as_str())))
}

/// Most recently updated first.
pub fn list(connection: &mut Connection, query: &SessionQuery) -> Result<Vec<Summary>, Error> {
    let mut rows = of_user(query.user.as_ref()).select(sessions::summary);
    let at_work = query.busy || query.waiting;
    if let Some(directory) = &query.directory {
        // The plus sign keeps SQLite to the far smaller index of sessions at work.
        let is_hinted = at_work && matches!(connection, Connection::Sqlite(_));
        let column = sql::<diesel::sql_types::Text>(if is_hinted { "+directory" } else { "directory" });
        rows = rows.filter(column.eq(directory.to_string_lossy().into_owned()));
    }
    if let Some(folder) = &query.within {
        let folder = folder.to_string_lossy().into_owned();
        // `0` follows `/`. LIKE would pass over letter case in SQLite.
        let stem = folder.trim_end_matches('/');
        let below = sessions::directory.ge(format!("{stem}/")).and(sessions::directory.lt(format!("{stem}0")));
        rows = rows.filter(sessions::directory.eq(folder).or(below));
    }
    if let Some(parent) = &query.parent {
        rows = rows.filter(sessions::parent.eq(parent.as_str()));
    }
    if let Some(text) = &query.search {
        let text = literal(&searchable(text));
        rows = rows.filter(sessions::title.like(format!("%{text}%")).escape('\\'));
    }
    if let Some(time) = query.updated_before {
        rows = rows.filter(sessions::updated.lt(clamped(time)));
    }
    let conditions = [
        (query.roots, "parent IS NULL"),
        (!query.archived, "NOT archived"),
        (at_work, "busy"),
        (query.waiting, "waiting"),
    ];
    for (_, condition) in conditions.into_iter().filter(|(wanted, _)| *wanted) {
        rows = rows.filter(sql::<Bool>(condition));
    }
    let page = rows.limit(clamped(query.limit.unwrap_or(usize::MAX))).offset(clamped(query.offset));
    let rows = page.order((sessions::updated.desc(), sessions::id.desc())).load::<String>(connection)?;
    rows.iter().map(|summary| Ok(serde_json::from_str(summary)?)).collect()
}

pub(super) fn get(connection: &mut Connection, id: &str) -> Result<Option<Summary>, Error> {
    let summary = sessions::table.find(id).select(sessions::summary).first::<String>(connection).optional()?;
    Ok(summary.as_deref().map(serde_json::from_str).transpose()?)
}

fn clamped(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub fn belongs_to(connection: &mut Connection, id: &SessionId, user: &UserName) -> Result<bool, Error> {
    // No id has one, and PostgreSQL refuses it in text.
    if id.as_str().contains('\0') {
        return Ok(false);
    }
    let owner = sessions::table.find(id.as_str()).select(sessions::user_name).first::<Option<String>>(connection);
    Ok(owner.optional()?.flatten().is_some_and(|owner| owner == user.as_str()))
}

/// All sessions, and the busy ones.
pub fn counts(connection: &mut Connection, user: Option<&UserName>) -> Result<(u64, u64), Error> {
    let all: i64 = of_user(user).count().get_result(connection)?;
    let busy: i64 = of_user(user).filter(sql::<Bool>("busy")).count().get_result(connection)?;
    Ok((all as u64, busy as u64))
}

/// The user's turns that wait on neither an ask nor a subagent.
pub fn count_running(connection: &mut Connection, user: &UserName) -> Result<usize, Error> {
    let at_work = of_user(Some(user)).filter(sql::<Bool>("busy AND NOT waiting"));
    let rows = at_work.select((sessions::id, sessions::parent)).load::<(String, Option<String>)>(connection)?;
    let parents: HashSet<_> = rows.iter().filter_map(|(_, parent)| parent.as_ref()).collect();
    Ok(rows.iter().filter(|(id, _)| !parents.contains(id)).count())
}

/// Needs a transaction. It also fences whoever has the claim.
pub fn delete(connection: &mut Connection, id: &SessionId) -> Result<(), Error> {
    let id = id.as_str();
    // First, so that no other node appends between these statements.
    diesel::delete(sessions::table.find(id)).execute(connection)?;
    diesel::delete(events::table.filter(events::session.eq(id))).execute(connection)?;
    diesel::delete(inbox::table.filter(inbox::session.eq(id))).execute(connection)?;
    super::blobs::release(connection, id)
}
