//! Appending to a session's journal, and reading it back.

use std::ops::Range;

use diesel::prelude::*;
use diesel::query_builder::{AstPass, QueryFragment, QueryId};
use diesel::sqlite::Sqlite;
use tidecode_core::session::{Seq, SessionId, Summary, UserName};

use crate::claims::{self, Claim};
use crate::postgres::batch;
use crate::schema::{events, sessions};
use crate::sessions::SummaryColumns;
use crate::{Connection, Error, Row, Rows};

const COLUMNS: (events::seq, events::time, events::kind, events::body, events::deltas) =
    (events::seq, events::time, events::kind, events::body, events::deltas);
const ROWS_PER_PAGE: i64 = 1_000;
/// More than a full disk leaves room for in pages that are there already.
const PROBE_BYTES: usize = 64 << 10;

pub struct RowAppend {
    pub claim: Claim,
    pub rows: Rows,
    /// The new summary, if it has changed.
    pub summary: Option<Box<Summary>>,
    /// The commands of the inbox that have been carried out.
    pub drained: Vec<i64>,
}

pub fn create(connection: &mut Connection, summary: &Summary, rows: &Rows) -> Result<(), Error> {
    rows.check()?;
    insert_session(connection, summary, last_seq(rows))?;
    insert(connection, &rows.rows.iter().map(|row| (summary.id.as_str(), row)).collect::<Vec<_>>())
}

pub(crate) fn insert_session(connection: &mut Connection, summary: &Summary, last_seq: i64) -> Result<(), Error> {
    let fixed = (
        sessions::id.eq(summary.id.as_str()),
        sessions::parent.eq(summary.parent.as_ref().map(SessionId::as_str)),
        sessions::user_name.eq(summary.user.as_ref().map(UserName::as_str)),
        sessions::seq.eq(last_seq),
        sessions::epoch.eq(0),
    );
    let values = (fixed, SummaryColumns::of(summary)?);
    execute_on_either!(diesel::insert_into(sessions::table).values(values).on_conflict_do_nothing(), connection)?;
    Ok(())
}

/// Tries a write as an append would make it, and leaves nothing. Needs a transaction.
pub fn probe(connection: &mut Connection, process: &str) -> Result<(), Error> {
    let row = Row { seq: 1, time: 0, kind: 0, body: vec![0; PROBE_BYTES], deltas: None };
    insert(connection, &[(process, &row)])?;
    diesel::delete(events::table.filter(events::session.eq(process))).execute(connection)?;
    Ok(())
}

/// For each append, whether its claim was still good. If not, nothing of it is written.
pub fn append(connection: &mut Connection, appends: &[RowAppend]) -> Result<Vec<bool>, Error> {
    let advances = appends.iter().map(|RowAppend { claim, rows, summary, .. }| {
        rows.check()?;
        Ok(Advance { claim, seq: last_seq(rows), summary: summary.as_deref().map(SummaryColumns::of).transpose()? })
    });
    let advances = advances.collect::<Result<Vec<_>, Error>>()?;
    let held = match connection {
        Connection::Postgres(connection) => batch::advance(connection, &advances)?,
        Connection::Sqlite(connection) => advances.iter().map(|it| it.run(connection)).collect::<Result<_, _>>()?,
    };
    let mut rows = Vec::new();
    for (append, _) in appends.iter().zip(&held).filter(|(_, held)| **held) {
        rows.extend(append.rows.rows.iter().map(|row| (append.claim.session.as_str(), row)));
        claims::clear_inbox(connection, &append.drained)?;
    }
    insert(connection, &rows).map(|()| held)
}

/// What an append changes in its session's row.
pub(crate) struct Advance<'a> {
    pub claim: &'a Claim,
    pub seq: i64,
    pub summary: Option<SummaryColumns>,
}

impl Advance<'_> {
    fn run(&self, connection: &mut SqliteConnection) -> QueryResult<bool> {
        let filter = self.claim.held();
        let seq = sessions::seq.eq(self.seq);
        let updated = match &self.summary {
            Some(summary) => {
                Update::<0, _, _> { changes: (seq, summary).as_changeset(), filter }.execute(connection)?
            }
            None => Update::<1, _, _> { changes: seq.as_changeset(), filter }.execute(connection)?,
        };
        Ok(updated == 1)
    }
}

/// An update of `sessions` that is prepared once. Diesel's own are parsed anew each time, which costs more than
/// running them. `ID` must differ for each text of SQL.
struct Update<const ID: usize, C, F> {
    changes: C,
    filter: F,
}

impl<const ID: usize, C: QueryFragment<Sqlite>, F: QueryFragment<Sqlite>> QueryFragment<Sqlite> for Update<ID, C, F> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Sqlite>) -> QueryResult<()> {
        out.push_sql("UPDATE sessions SET ");
        self.changes.walk_ast(out.reborrow())?;
        out.push_sql(" WHERE ");
        self.filter.walk_ast(out)
    }
}

impl<const ID: usize, C, F> QueryId for Update<ID, C, F> {
    type QueryId = Update<ID, (), ()>;
}

impl<const ID: usize, C, F> RunQueryDsl<SqliteConnection> for Update<ID, C, F> {}

fn last_seq(rows: &Rows) -> i64 {
    rows.rows.last().map_or(0, |row| row.seq)
}

pub(crate) fn insert(connection: &mut Connection, rows: &[(&str, &Row)]) -> Result<(), Error> {
    let connection = match connection {
        Connection::Postgres(connection) => return batch::insert(connection, rows),
        Connection::Sqlite(connection) => connection,
    };
    // One statement a row: its text never changes, so it is prepared once.
    for (session, row) in rows {
        let values = (
            events::session.eq(session),
            events::seq.eq(row.seq),
            events::time.eq(row.time),
            events::kind.eq(row.kind),
            events::body.eq(&row.body),
            events::deltas.eq(&row.deltas),
        );
        diesel::insert_into(events::table).values(values).execute(connection)?;
    }
    Ok(())
}

/// Up to `limit` rows that hold events after `after`, oldest first.
pub fn read(connection: &mut Connection, session: &SessionId, after: Seq, limit: i64) -> Result<Vec<Row>, Error> {
    let later = events::table.filter(events::session.eq(session.as_str())).filter(events::seq.gt(after as i64));
    Ok(later.order(events::seq).limit(limit).select(COLUMNS).load(connection)?)
}

/// The rows whose last events have these numbers, oldest first.
pub(crate) fn read_span(
    connection: &mut Connection,
    session: &SessionId,
    span: &Range<Seq>,
) -> Result<Vec<Row>, Error> {
    let own = events::table.filter(events::session.eq(session.as_str()));
    let within = own.filter(events::seq.between(span.start as i64, span.end as i64 - 1));
    Ok(within.order(events::seq).select(COLUMNS).load(connection)?)
}

/// Shows `visit` all of the session's rows, a page at a time.
pub fn read_pages(
    connection: &mut Connection,
    session: &SessionId,
    visit: impl FnMut(&mut Connection, &[Row]) -> Result<(), Error>,
) -> Result<(), Error> {
    read_pages_after(connection, session, 0, visit)
}

/// The same for the rows that hold events after `after`.
pub(crate) fn read_pages_after(
    connection: &mut Connection,
    session: &SessionId,
    mut after: Seq,
    mut visit: impl FnMut(&mut Connection, &[Row]) -> Result<(), Error>,
) -> Result<(), Error> {
    loop {
        let rows = read(connection, session, after, ROWS_PER_PAGE).map_err(|error| error.in_session(session))?;
        visit(connection, &rows).map_err(|error| error.in_session(session))?;
        match rows.last() {
            Some(last) if rows.len() as i64 == ROWS_PER_PAGE => after = last.seq as Seq,
            _ => return Ok(()),
        }
    }
}
