//! Writing a fork in pieces. Until the last, it is listed among the deleted sessions, with a lease that each piece
//! renews. So nobody sees half a fork, and one that a crash cuts short is erased. Each step needs a transaction.

use diesel::prelude::*;
use tidecode_core::session::{BlobId, Millis, Seq, SessionId, Summary};
use tidecode_sys::now;

use crate::postgres::Lock;
use crate::schema::deleted_sessions;
use crate::{Connection, Error, Row, blobs, journal, pieces, sessions};

const LEASE_MS: Millis = 60_000;

pub enum Piece {
    Rows(Vec<Row>),
    /// The source's blobs, which the fork shares.
    Uses(Vec<BlobId>),
}

pub fn in_pieces(rows: Vec<Row>, blobs: Vec<BlobId>) -> impl Iterator<Item = Piece> {
    let rows = pieces::split(rows, |row| row.body.len()).into_iter().map(Piece::Rows);
    rows.chain(pieces::split(blobs, |_| 0).into_iter().map(Piece::Uses))
}

pub fn begin(connection: &mut Connection, id: &SessionId) -> Result<(), Error> {
    let row = (deleted_sessions::id.eq(id.as_str()), deleted_sessions::due.eq(lease_end()));
    execute_on_either!(diesel::insert_into(deleted_sessions::table).values(row).on_conflict_do_nothing(), connection)?;
    Ok(())
}

/// False, with nothing written, if the fork was abandoned, or its lease ran out and erasing has begun.
pub fn add(connection: &mut Connection, id: &SessionId, piece: &Piece) -> Result<bool, Error> {
    if !renew(connection, id)? {
        return Ok(false);
    }
    match piece {
        Piece::Rows(rows) => {
            journal::insert(connection, &rows.iter().map(|row| (id.as_str(), row)).collect::<Vec<_>>())?
        }
        Piece::Uses(ids) => {
            for blob in ids {
                blobs::add_use(connection, id, blob)?;
            }
        }
    }
    Ok(true)
}

/// Makes the fork a session. False if it was abandoned, or if its source was deleted, which may have taken some of
/// its rows and blobs along.
pub fn finish(connection: &mut Connection, source: &SessionId, fork: &Summary, last: Seq) -> Result<bool, Error> {
    // Idempotent: an earlier try may have committed just before its connection was lost.
    if sessions::exists(connection, &fork.id)? {
        return Ok(true);
    }
    if !renew(connection, &fork.id)? || !sessions::exists(connection, source)? {
        return Ok(false);
    }
    diesel::delete(deleted_sessions::table.find(fork.id.as_str())).execute(connection)?;
    journal::insert_session(connection, fork, last as i64)?;
    Ok(true)
}

/// Ends the lease now, so that what was written is erased without delay.
pub fn abandon(connection: &mut Connection, id: &SessionId) -> Result<(), Error> {
    diesel::update(deleted_sessions::table.find(id.as_str())).set(deleted_sessions::due.eq(0)).execute(connection)?;
    Ok(())
}

fn renew(connection: &mut Connection, id: &SessionId) -> Result<bool, Error> {
    // Before the row's lock, as in erasing, so that the two cannot deadlock.
    Lock::AddingBlobs.take(connection)?;
    let leased = deleted_sessions::table.find(id.as_str()).filter(deleted_sessions::due.gt(0));
    Ok(diesel::update(leased).set(deleted_sessions::due.eq(lease_end())).execute(connection)? == 1)
}

fn lease_end() -> i64 {
    (now() + LEASE_MS) as i64
}
