//! Deleting what a deleted session or an abandoned fork leaves behind, in pieces.

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use tidecode_core::session::SessionId;
use tidecode_sys::now;

use crate::postgres::Lock;
use crate::schema::{deleted_sessions, events};
use crate::{Connection, Error, blobs, checkpoints, pieces, search, settings};

/// When SQLite moves a row between pages, it may leave a copy in the unused middle of one, where `secure_delete` does
/// not reach. Only a rebuild removes those. Until then, this setting holds the id of the session deleted last.
const REBUILD: &str = "erase:rebuild";

/// The deleted sessions of which something is left.
pub fn pending(connection: &mut Connection) -> Result<Vec<SessionId>, Error> {
    let due = deleted_sessions::table.filter(deleted_sessions::due.le(now() as i64));
    let ids = due.select(deleted_sessions::id).load::<String>(connection)?;
    Ok(ids.iter().map(|id| id.as_str().into()).collect())
}

/// Deletes a piece of a [`pending`] session. True if more is left. Needs a transaction.
pub fn piece(connection: &mut Connection, id: &SessionId) -> Result<bool, Error> {
    // First, so that two nodes at the same work take turns and cannot deadlock.
    Lock::FreeingBlobs.take(connection)?;
    // A fork may have gone on since it was found pending. From here on it cannot.
    let due = deleted_sessions::table.find(id.as_str()).filter(deleted_sessions::due.le(now() as i64));
    if diesel::update(due).set(deleted_sessions::due.eq(0)).execute(connection)? == 0 {
        return Ok(false);
    }
    if search::index::purge(connection, id)?
        || checkpoints::purge(connection, id)?
        || delete_events(connection, id)?
        || blobs::release(connection, id)?
    {
        return Ok(true);
    }
    diesel::delete(deleted_sessions::table.find(id.as_str())).execute(connection)?;
    if matches!(connection, Connection::Sqlite(_)) {
        settings::put(connection, REBUILD, id.as_str())?;
    }
    Ok(false)
}

/// If a session has been deleted since SQLite's file was last rebuilt, a token for [`note_rebuilt`].
pub fn rebuild_due(connection: &mut Connection) -> Result<Option<String>, Error> {
    settings::get(connection, REBUILD)
}

/// A deletion since the token was given leaves a rebuild due. Needs a transaction.
pub fn note_rebuilt(connection: &mut Connection, token: &str) -> Result<(), Error> {
    if rebuild_due(connection)?.is_some_and(|due| due == token) {
        settings::delete(connection, REBUILD)?;
    }
    Ok(())
}

/// From the last one back, so that a reader who is under way finds a journal that is short but whole.
fn delete_events(connection: &mut Connection, id: &SessionId) -> Result<bool, Error> {
    let own = events::table.filter(events::session.eq(id.as_str()));
    let sizes = own.select((events::seq, sql::<BigInt>("CAST(length(body) AS BIGINT)")));
    let rows = sizes.order(events::seq.desc()).limit(pieces::ROWS_MAX as i64).load::<(i64, i64)>(connection)?;
    let (piece, has_more) = pieces::first(rows);
    if let Some(first) = piece.last() {
        diesel::delete(own.filter(events::seq.ge(first))).execute(connection)?;
    }
    Ok(has_more)
}
