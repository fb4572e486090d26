//! What sessions have spent, summed up from their journals. No commit touches these tables: they are brought up to
//! date before they are read. They hold no text of a session, and outlast it.

pub mod ledger;

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Binary, Double, Text};
use tidecode_core::model::Usage;
use tidecode_core::session::{Millis, Purpose, SessionId, Spending, UserName};

use crate::schema::usage_sessions;
use crate::sessions::{among, clamped};
use crate::{Connection, Error};

/// Stays below both databases' limits on a statement's parameters.
const IDS_PER_QUERY: usize = 500;

/// Sums are always kept apart by model and purpose. Each flag splits them further.
#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub user: Option<UserName>,
    pub times: Range<Millis>,
    pub by_period: bool,
    pub by_directory: bool,
    pub by_session: bool,
}

/// What the query does not split by has its default.
pub struct UsageSum {
    pub period: Millis,
    pub directory: PathBuf,
    /// A subagent's spending stands under the session at the top of its tree.
    pub session: SessionId,
    /// `provider/model`, or empty where it was not recorded.
    pub model: String,
    pub purpose: Purpose,
    pub spending: Spending,
}

#[derive(QueryableByName)]
struct SumRow {
    #[diesel(sql_type = BigInt)]
    period: i64,
    /// As text, one that is damaged would fail the whole query.
    #[diesel(sql_type = Binary)]
    directory: Vec<u8>,
    #[diesel(sql_type = Text)]
    session: String,
    #[diesel(sql_type = Text)]
    model: String,
    #[diesel(sql_type = Text)]
    purpose: String,
    #[diesel(sql_type = BigInt)]
    requests: i64,
    #[diesel(sql_type = BigInt)]
    unpriced: i64,
    #[diesel(sql_type = BigInt)]
    estimated: i64,
    #[diesel(sql_type = BigInt)]
    input: i64,
    #[diesel(sql_type = BigInt)]
    cache_read: i64,
    #[diesel(sql_type = BigInt)]
    cache_write: i64,
    #[diesel(sql_type = BigInt)]
    output: i64,
    #[diesel(sql_type = Double)]
    cost: f64,
}

pub fn sums(connection: &mut Connection, query: &UsageQuery) -> Result<Vec<UsageSum>, Error> {
    let statement = diesel::sql_query(statement(query))
        .bind::<BigInt, _>(clamped(query.times.start))
        .bind::<BigInt, _>(clamped(query.times.end));
    let rows: Vec<SumRow> = match &query.user {
        Some(user) => statement.bind::<Text, _>(user.as_str()).load(connection)?,
        None => statement.load(connection)?,
    };
    let parents = if query.by_session { parents(connection, query.user.as_ref())? } else { HashMap::new() };
    Ok(rows.into_iter().filter_map(|row| row.into_sum(&parents)).collect())
}

fn statement(query: &UsageQuery) -> String {
    let keys = [
        (query.by_session, "u.session", "CAST('' AS TEXT)", "session"),
        (query.by_period, "u.period", "CAST(0 AS BIGINT)", "period"),
        (query.by_directory, "s.directory", "CAST('' AS TEXT)", "directory"),
    ];
    let mut columns = String::new();
    let mut groups = String::new();
    for (is_wanted, column, default, name) in keys {
        columns += &format!("{} AS {name}, ", if is_wanted { column } else { default });
        if is_wanted {
            groups += &format!("{column}, ");
        }
    }
    for count in ["requests", "unpriced", "estimated", "input", "cache_read", "cache_write", "output"] {
        columns += &format!("CAST(sum(u.{count}) AS BIGINT) AS {count}, ");
    }
    let is_joined = query.by_directory || query.user.is_some();
    let join = if is_joined { "JOIN usage_sessions s ON s.session = u.session" } else { "" };
    let of_user = if query.user.is_some() { "AND s.user_name = $3" } else { "" };
    format!(
        "SELECT {columns}sum(u.cost) AS cost, u.model, u.purpose FROM usage_periods u {join}
         WHERE u.period >= $1 AND u.period < $2 {of_user} GROUP BY {groups}u.model, u.purpose"
    )
}

fn parents(connection: &mut Connection, user: Option<&UserName>) -> Result<HashMap<String, String>, Error> {
    let mut children = usage_sessions::table.filter(usage_sessions::parent.is_not_null()).into_boxed();
    if let Some(user) = user {
        children = children.filter(usage_sessions::user_name.eq(user.as_str()));
    }
    let pairs = children.select((usage_sessions::session, usage_sessions::parent.assume_not_null()));
    Ok(pairs.load::<(String, String)>(connection)?.into_iter().collect())
}

impl SumRow {
    fn into_sum(self, parents: &HashMap<String, String>) -> Option<UsageSum> {
        let ancestors = std::iter::successors(Some(&self.session), |id| parents.get(*id));
        let usage = Usage {
            input_tokens: self.input.unsigned_abs(),
            cache_read_input_tokens: self.cache_read.unsigned_abs(),
            cache_creation_input_tokens: self.cache_write.unsigned_abs(),
            output_tokens: self.output.unsigned_abs(),
            ..Usage::default()
        };
        Some(UsageSum {
            period: self.period.unsigned_abs(),
            directory: String::from_utf8_lossy(&self.directory).into_owned().into(),
            // The bound ends a cycle, which only damage could make.
            session: ancestors.take(parents.len() + 1).last()?.as_str().into(),
            purpose: Purpose::ALL.into_iter().find(|purpose| purpose.name() == self.purpose)?,
            model: self.model,
            spending: Spending {
                requests: self.requests.unsigned_abs(),
                unpriced_requests: self.unpriced.unsigned_abs(),
                estimated_requests: self.estimated.unsigned_abs(),
                usage,
                cost: self.cost,
            },
        })
    }
}

/// The title of each of these sessions that has not been deleted.
pub fn titles(connection: &mut Connection, ids: &[SessionId]) -> Result<HashMap<SessionId, String>, Error> {
    let mut titles = HashMap::new();
    for ids in ids.chunks(IDS_PER_QUERY) {
        let ids: Vec<_> = ids.iter().map(SessionId::as_str).collect();
        for summary in among(connection, None, &ids)? {
            titles.insert(summary.id, summary.settings.title.unwrap_or_default());
        }
    }
    Ok(titles)
}
