//! Listing and deleting sessions.

use std::collections::HashSet;
use std::path::PathBuf;

use diesel::dsl::{self, sql};
use diesel::expression::SqlLiteral;
use diesel::prelude::*;
use diesel::sql_types::{Binary, Bool, Text};
use tidecode_core::session::{Activity, Millis, SessionId, Settings, Summary, UserName};

use crate::schema::{inbox, sessions};
use crate::{Connection, Error, codec};

/// The default is every session that is not archived.
#[derive(Clone, Debug, Default)]
pub struct SessionQuery {
    pub user: Option<UserName>,
    pub directory: Option<PathBuf>,
    /// Only those in this directory or below it.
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

/// The columns that are derived from a session's summary.
#[derive(AsChangeset, Insertable)]
#[diesel(table_name = sessions, treat_none_as_default_value = false, treat_none_as_null = true)]
pub(crate) struct SummaryColumns {
    pub directory: String,
    pub title: String,
    pub updated: i64,
    pub archived: bool,
    pub busy: bool,
    pub waiting: bool,
    pub summary: String,
}

impl SummaryColumns {
    pub fn of(summary: &Summary) -> Result<Self, Error> {
        Ok(Self {
            directory: without_nul(&summary.directory.to_string_lossy()),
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
    without_nul(&title.to_lowercase())
}

/// PostgreSQL's text cannot hold NUL.
pub(crate) fn without_nul(text: &str) -> String {
    text.replace('\0', " ")
}

/// Text as a part of a LIKE pattern.
fn literal(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

/// The user's sessions, or else everybody's.
pub(crate) fn of_user(
    user: Option<&UserName>,
) -> sessions::BoxedQuery<'_, <Connection as diesel::Connection>::Backend> {
    match user {
        Some(user) => sessions::table.filter(sessions::user_name.eq(user.as_str())).into_boxed(),
        None => sessions::table.into_boxed(),
    }
}

/// Most recently updated first.
pub fn list(connection: &mut Connection, query: &SessionQuery) -> Result<Vec<Summary>, Error> {
    let mut rows = of_user(query.user.as_ref()).select((sessions::id, summary_bytes(), sessions::damaged));
    let at_work = query.busy || query.waiting;
    if let Some(directory) = &query.directory {
        // The plus sign keeps SQLite to the far smaller index of sessions at work.
        let is_hinted = at_work && matches!(connection, Connection::Sqlite(_));
        let column = sql::<Text>(if is_hinted { "+directory" } else { "directory" });
        rows = rows.filter(column.eq(without_nul(&directory.to_string_lossy())));
    }
    if let Some(dir) = &query.within {
        let dir = without_nul(&dir.to_string_lossy());
        // `0` follows `/`. LIKE would pass over letter case in SQLite.
        let stem = dir.trim_end_matches('/');
        let below = sessions::directory.ge(format!("{stem}/")).and(sessions::directory.lt(format!("{stem}0")));
        rows = rows.filter(sessions::directory.eq(dir).or(below));
    }
    if let Some(parent) = &query.parent {
        rows = rows.filter(sessions::parent.eq(without_nul(parent.as_str())));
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
        (at_work, "busy AND NOT damaged"),
        (query.waiting, "waiting"),
    ];
    for (_, condition) in conditions.into_iter().filter(|(wanted, _)| *wanted) {
        rows = rows.filter(sql::<Bool>(condition));
    }
    let page = rows.limit(clamped(query.limit.unwrap_or(usize::MAX))).offset(clamped(query.offset));
    let rows = page.order((sessions::updated.desc(), sessions::id.desc())).load(connection)?;
    let mut summaries = decode(connection, rows)?;
    summaries.retain(|summary| !(at_work && summary.damaged));
    Ok(summaries)
}

pub(crate) fn exists(connection: &mut Connection, id: &SessionId) -> Result<bool, Error> {
    Ok(diesel::select(dsl::exists(sessions::table.find(id.as_str()))).get_result::<bool>(connection)?)
}

/// Whether the session exists. If so, nobody deletes it until this transaction has ended.
pub(crate) fn lock_against_deletion(connection: &mut Connection, id: &SessionId) -> Result<bool, Error> {
    let Connection::Postgres(connection) = connection else { return exists(connection, id) };
    let row = sessions::table.find(id.as_str()).select(sessions::epoch);
    Ok(!row.for_key_share().load::<i64>(connection)?.is_empty())
}

/// What lists show of the session. Its journal is not read.
pub fn get(connection: &mut Connection, id: &SessionId) -> Result<Option<Summary>, Error> {
    Ok(among(connection, None, &[id.as_str()])?.pop())
}

/// Those of the user's sessions that have these ids, the most recently updated first.
pub(crate) fn among(connection: &mut Connection, user: Option<&UserName>, ids: &[&str]) -> Result<Vec<Summary>, Error> {
    let rows = of_user(user).filter(sessions::id.eq_any(ids));
    let rows = rows.select((sessions::id, summary_bytes(), sessions::damaged)).load(connection)?;
    let mut summaries = decode(connection, rows)?;
    summaries.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
    Ok(summaries)
}

/// As text, one damaged summary that is not UTF-8 would fail the whole query.
pub(crate) fn summary_bytes() -> SqlLiteral<Binary> {
    sql("summary")
}

/// Each row is an id, a summary and the mark of damage.
fn decode(connection: &mut Connection, rows: Vec<(String, Vec<u8>, bool)>) -> Result<Vec<Summary>, Error> {
    let mut summaries = Vec::with_capacity(rows.len());
    for (id, summary, is_marked) in rows {
        match codec::decode::<Summary>(&summary) {
            // None of its work can go on, and none of its asks can be answered.
            Ok(summary) if is_marked => {
                summaries.push(Summary { damaged: true, status: Activity::Idle, asks: Vec::new(), ..summary });
            }
            Ok(summary) => summaries.push(summary),
            Err(_) => summaries.extend(from_columns(connection, &id)?),
        }
    }
    Ok(summaries)
}

/// Stands in for a summary that cannot be read.
fn from_columns(connection: &mut Connection, id: &str) -> Result<Option<Summary>, Error> {
    #[derive(Queryable)]
    struct Columns {
        directory: Vec<u8>,
        parent: Option<String>,
        user: Option<String>,
        title: Vec<u8>,
        updated: i64,
        archived: bool,
    }

    let columns = (
        sql::<Binary>("directory"),
        sessions::parent,
        sessions::user_name,
        sql::<Binary>("title"),
        sessions::updated,
        sessions::archived,
    );
    let Some(row) = sessions::table.find(id).select(columns).first::<Columns>(connection).optional()? else {
        return Ok(None);
    };
    let updated = row.updated as Millis;
    Ok(Some(Summary {
        id: id.into(),
        directory: String::from_utf8_lossy(&row.directory).into_owned().into(),
        parent: row.parent.as_deref().map(SessionId::from),
        user: row.user.as_deref().map(UserName::from),
        settings: Settings {
            title: Some(String::from_utf8_lossy(&row.title).into_owned()),
            archived: row.archived.then_some(updated),
            ..Settings::default()
        },
        created: updated,
        updated,
        damaged: true,
        ..Summary::default()
    }))
}

pub(crate) fn clamped(number: impl TryInto<i64>) -> i64 {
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
    let busy: i64 = of_user(user).filter(sql::<Bool>("busy AND NOT damaged")).count().get_result(connection)?;
    Ok((all as u64, busy as u64))
}

/// The user's turns that wait on neither an ask nor a subagent.
pub fn count_running(connection: &mut Connection, user: &UserName) -> Result<usize, Error> {
    let at_work = of_user(Some(user)).filter(sql::<Bool>("busy AND NOT waiting AND NOT damaged"));
    let rows = at_work.select((sessions::id, sessions::parent)).load::<(String, Option<String>)>(connection)?;
    let parents: HashSet<_> = rows.iter().filter_map(|(_, parent)| parent.as_ref()).collect();
    Ok(rows.iter().filter(|(id, _)| !parents.contains(id)).count())
}

/// Needs a transaction. It also fences whoever has the claim. A trigger leaves the session's other rows to `purge`.
pub fn delete(connection: &mut Connection, id: &SessionId) -> Result<(), Error> {
    diesel::delete(sessions::table.find(id.as_str())).execute(connection)?;
    diesel::delete(inbox::table.filter(inbox::session.eq(id.as_str()))).execute(connection)?;
    Ok(())
}
