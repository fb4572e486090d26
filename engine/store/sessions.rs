//! Listing and deleting sessions.

use std::path::PathBuf;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;

use super::schema::{events, inbox, sessions};
use super::{Connection, Error};
use crate::session::{Activity, Millis, SessionId, Summary};

/// The default is every session that is not archived.
#[derive(Clone, Debug, Default)]
pub struct SessionQuery {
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

/// Most recently updated first.
pub fn list(connection: &mut Connection, query: &SessionQuery) -> Result<Vec<Summary>, Error> {
    let mut rows = sessions::table.select(sessions::summary).into_boxed();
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

pub fn count(connection: &mut Connection) -> Result<u64, Error> {
    Ok(sessions::table.count().get_result::<i64>(connection)? as u64)
}

pub fn count_busy(connection: &mut Connection) -> Result<u64, Error> {
    Ok(sessions::table.filter(sql::<Bool>("busy")).count().get_result::<i64>(connection)? as u64)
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
