//! Everybody's sessions as an admin sees them: whose they are, their state and their cost, and nothing of their content.

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::Bool;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::session::{Millis, SessionId, UserName};

use crate::schema::sessions;
use crate::sessions::{clamped, of_user, summary_bytes};
use crate::{Connection, Error, Presence};

/// Stays below both databases' limits on a statement's parameters.
const PARENTS_PER_QUERY: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    pub id: SessionId,
    pub user: Option<UserName>,
    pub parent: Option<SessionId>,
    pub state: WorkState,
    /// In US dollars, with that of its subagents. Unknown if the session's record is damaged.
    pub cost: Option<f64>,
    pub updated: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkState {
    Running,
    /// For the answer to an ask.
    Waiting,
    /// No turn runs, but a node keeps background jobs for it.
    Background,
    Idle,
}

impl WorkState {
    pub fn word(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Background => "background",
            Self::Idle => "idle",
        }
    }
}

/// The default is every session.
#[derive(Clone, Debug, Default)]
pub struct WorkQuery {
    pub user: Option<UserName>,
    /// Only those that are not idle.
    pub active: bool,
    /// Only those whose claim this process has.
    pub owner: Option<String>,
    /// Only those without a parent.
    pub roots: bool,
    pub updated_before: Option<Millis>,
    pub limit: Option<usize>,
    pub offset: usize,
}

type WorkRows<'a> = sessions::BoxedQuery<'a, <Connection as diesel::Connection>::Backend>;

/// Most recently updated first.
pub fn list(connection: &mut Connection, query: &WorkQuery) -> Result<Vec<Work>, Error> {
    let mut rows = of_user(query.user.as_ref());
    if query.active {
        rows = rows.filter(sql::<Bool>(active_condition(connection)));
    }
    if let Some(owner) = &query.owner {
        rows = rows.filter(sessions::owner.eq(owner));
    }
    if query.roots {
        rows = rows.filter(sessions::parent.is_null());
    }
    if let Some(time) = query.updated_before {
        rows = rows.filter(sessions::updated.lt(clamped(time)));
    }
    let page = rows.limit(clamped(query.limit.unwrap_or(usize::MAX))).offset(clamped(query.offset));
    load(connection, page.order((sessions::updated.desc(), sessions::id.desc())))
}

/// The session and all below it, each after its parent. Empty if there is no such session.
pub fn tree(connection: &mut Connection, root: &SessionId) -> Result<Vec<Work>, Error> {
    // No id has one, and PostgreSQL refuses it in text.
    if root.as_str().contains('\0') {
        return Ok(Vec::new());
    }
    let mut tree = load(connection, of_user(None).filter(sessions::id.eq(root.as_str())))?;
    let mut expanded = 0;
    while expanded < tree.len() {
        let parents: Vec<_> = tree[expanded..].iter().take(PARENTS_PER_QUERY).map(|it| it.id.to_string()).collect();
        expanded += parents.len();
        tree.extend(load(connection, of_user(None).filter(sessions::parent.eq_any(parents)))?);
    }
    Ok(tree)
}

/// The users of the sessions whose claim this process has.
pub fn users_served_by(connection: &mut Connection, me: &Presence) -> Result<Vec<UserName>, Error> {
    let held = sessions::table.filter(sessions::owner.eq(&**me.id()));
    let users = held.select(sessions::user_name).distinct().load::<Option<String>>(connection)?;
    Ok(users.iter().flatten().map(|user| user.as_str().into()).collect())
}

/// A node keeps the claim of a session that has background jobs. With SQLite, an idle session's claim means nothing.
/// None of a damaged session's work can go on.
fn active_condition(connection: &Connection) -> &'static str {
    match connection {
        Connection::Postgres(_) => "((busy OR owner IS NOT NULL) AND NOT damaged)",
        Connection::Sqlite(_) => "(busy AND NOT damaged)",
    }
}

#[derive(Queryable)]
struct WorkRow {
    id: String,
    user: Option<String>,
    parent: Option<String>,
    updated: i64,
    busy: bool,
    waiting: bool,
    active: bool,
    summary: Vec<u8>,
}

/// All that is read of a summary.
#[derive(Deserialize)]
struct Spend {
    cost: f64,
}

fn load(connection: &mut Connection, rows: WorkRows<'_>) -> Result<Vec<Work>, Error> {
    use sessions::{busy, id, parent, updated, user_name, waiting};
    let active = sql::<Bool>(active_condition(connection));
    let rows = rows
        .select((id, user_name, parent, updated, busy, waiting, active, summary_bytes()))
        .load::<WorkRow>(connection)?;
    Ok(rows.into_iter().map(Work::from).collect())
}

impl From<WorkRow> for Work {
    fn from(row: WorkRow) -> Self {
        let state = match row {
            WorkRow { active: false, .. } => WorkState::Idle,
            WorkRow { waiting: true, .. } => WorkState::Waiting,
            WorkRow { busy: true, .. } => WorkState::Running,
            _ => WorkState::Background,
        };
        Self {
            id: row.id.as_str().into(),
            user: row.user.as_deref().map(Into::into),
            parent: row.parent.as_deref().map(Into::into),
            state,
            cost: serde_json::from_slice(&row.summary).ok().map(|Spend { cost }| cost),
            updated: row.updated as Millis,
        }
    }
}
