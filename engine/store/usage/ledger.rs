//! Counting what journals have gained since they were last counted.

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Double, Text};
use tidecode_core::session::{Seq, SessionId, Tally, UserName};

use crate::postgres::Lock;
use crate::schema::{sessions, usage_sessions};
use crate::sessions::{clamped, lock_against_deletion, of_user, without_nul};
use crate::{Connection, Error, Row, journal};

/// A batch is one transaction, which the commits of turns may have to wait for.
pub const BATCH_SESSIONS_MAX: usize = 128;
/// The name is part of a key, and PostgreSQL refuses a long one.
const MODEL_BYTES_MAX: usize = 512;

const IS_BEHIND: &str =
    "NOT EXISTS (SELECT 1 FROM usage_sessions u WHERE u.session = sessions.id AND u.seq >= sessions.seq)";

const ADVANCE: &str = "
    INSERT INTO usage_sessions (seq, tally, session, parent, user_name, directory)
    SELECT $1, $2, id, parent, user_name, directory FROM sessions WHERE id = $3
    ON CONFLICT (session) DO UPDATE SET seq = excluded.seq, tally = excluded.tally, directory = excluded.directory";

const ADD: &str = "
    INSERT INTO usage_periods AS old
        (session, period, model, purpose, requests, unpriced, estimated, input, cache_read, cache_write, output, cost)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
    ON CONFLICT (session, period, model, purpose) DO UPDATE SET
        requests = old.requests + excluded.requests, unpriced = old.unpriced + excluded.unpriced,
        estimated = old.estimated + excluded.estimated, input = old.input + excluded.input,
        cache_read = old.cache_read + excluded.cache_read, cache_write = old.cache_write + excluded.cache_write,
        output = old.output + excluded.output, cost = old.cost + excluded.cost";

/// What a session has spent after the event `from`, up to the event `to`.
pub struct LedgerEntry {
    session: SessionId,
    from: i64,
    to: i64,
    tally: Tally,
}

/// The user's sessions, or else everybody's, that have events which are not counted.
pub fn behind(connection: &mut Connection, user: Option<&UserName>) -> Result<Vec<SessionId>, Error> {
    let ids = of_user(user).filter(sql::<Bool>(IS_BEHIND)).select(sessions::id).load::<String>(connection)?;
    Ok(ids.iter().map(|id| id.as_str().into()).collect())
}

/// Leaves out a session that is gone, or has been counted meanwhile.
pub fn read_batch(connection: &mut Connection, ids: &[SessionId]) -> Result<Vec<LedgerEntry>, Error> {
    let mut entries = Vec::new();
    for id in ids {
        match read_entry(connection, id) {
            Ok(entry) => entries.extend(entry),
            // It is no reason to keep the other sessions out of a report. `doctor` names it.
            Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

fn read_entry(connection: &mut Connection, id: &SessionId) -> Result<Option<LedgerEntry>, Error> {
    let last = sessions::table.find(id.as_str()).select(sessions::seq).first::<i64>(connection).optional()?;
    let (from, tally) = cursor(connection, id)?.unwrap_or_default();
    let Some(mut to) = last.filter(|last| *last > from) else { return Ok(None) };
    let mut tally: Tally = serde_json::from_str(&tally).unwrap_or_default();
    journal::read_pages_after(connection, id, from.cast_unsigned(), |_, rows| {
        for row in rows.iter().filter(|row| is_tallied(row)) {
            // An event that cannot be read is left out.
            for record in Row::join(std::slice::from_ref(row), 0..=Seq::MAX).unwrap_or_default() {
                tally.add(&record);
            }
        }
        to = rows.last().map_or(to, |row| to.max(row.seq));
        Ok(())
    })?;
    Ok(Some(LedgerEntry { session: id.clone(), from, to, tally }))
}

/// An event's JSON starts with its type, so most of a journal need not be parsed.
fn is_tallied(row: &Row) -> bool {
    let Some(rest) = row.body.strip_prefix(br#"{"type":""#) else { return false };
    row.deltas.is_none() && Tally::EVENT_TYPES.iter().any(|name| rest.starts_with(name.as_bytes()))
}

fn cursor(connection: &mut Connection, id: &SessionId) -> Result<Option<(i64, String)>, Error> {
    let row = usage_sessions::table.find(id.as_str()).select((usage_sessions::seq, usage_sessions::tally));
    Ok(row.first(connection).optional()?)
}

/// Gives the sessions that somebody has counted since they were read, which must be read again. So it is idempotent.
/// Needs a transaction.
pub fn write_batch(connection: &mut Connection, entries: &[LedgerEntry]) -> Result<Vec<SessionId>, Error> {
    Lock::Usage.take(connection)?;
    let mut overtaken = Vec::new();
    for entry in entries {
        if cursor(connection, &entry.session)?.map_or(0, |(seq, _)| seq) != entry.from {
            overtaken.push(entry.session.clone());
        } else if lock_against_deletion(connection, &entry.session)? {
            // Otherwise a part of its journal may have been erased before it was read.
            write_entry(connection, entry)?;
        }
    }
    Ok(overtaken)
}

fn write_entry(connection: &mut Connection, entry: &LedgerEntry) -> Result<(), Error> {
    let session = entry.session.as_str();
    diesel::sql_query(ADVANCE)
        .bind::<BigInt, _>(entry.to)
        .bind::<Text, _>(serde_json::to_string(&entry.tally)?)
        .bind::<Text, _>(session)
        .execute(connection)?;
    for (key, spending) in &entry.tally.spent {
        let mut model = without_nul(&key.model.to_string());
        model.truncate(model.floor_char_boundary(MODEL_BYTES_MAX));
        diesel::sql_query(ADD)
            .bind::<Text, _>(session)
            .bind::<BigInt, _>(clamped(key.period))
            .bind::<Text, _>(model)
            .bind::<Text, _>(key.purpose.name())
            .bind::<BigInt, _>(clamped(spending.requests))
            .bind::<BigInt, _>(clamped(spending.unpriced_requests))
            .bind::<BigInt, _>(clamped(spending.estimated_requests))
            .bind::<BigInt, _>(clamped(spending.usage.input_tokens))
            .bind::<BigInt, _>(clamped(spending.usage.cache_read_input_tokens))
            .bind::<BigInt, _>(clamped(spending.usage.cache_creation_input_tokens))
            .bind::<BigInt, _>(clamped(spending.usage.output_tokens))
            .bind::<Double, _>(spending.cost)
            .execute(connection)?;
    }
    Ok(())
}
