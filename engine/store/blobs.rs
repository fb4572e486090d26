//! Bytes by their hash. Each is stored once, and lasts for as long as a session uses it. Writes need a transaction.

use bytes::Bytes;
use diesel::dsl::{exists, sql};
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use tidecode_core::session::{BlobId, Blobs, SessionId};

use crate::postgres::Lock;
use crate::schema::{blob_chunks, blob_uses, blobs};
use crate::{Connection, Error, pieces, sessions};

/// Some of a blob's bytes.
pub struct Chunk {
    blob: BlobId,
    /// Chunk 0 goes into the blob's own row.
    number: i32,
    last: i32,
    bytes: Bytes,
}

/// What each transaction is to [`put`], in order. A blob's own row comes last, so no reader finds half a blob.
pub fn in_pieces(new: Blobs) -> Vec<Vec<Chunk>> {
    let chunks = new.into_iter().flat_map(|(blob, bytes)| {
        let bytes = Bytes::from(bytes);
        let last = bytes.len().saturating_sub(1) / pieces::BYTES_MAX;
        (1..=last).chain([0]).map(move |number| {
            let start = number * pieces::BYTES_MAX;
            let bytes = bytes.slice(start..bytes.len().min(start + pieces::BYTES_MAX));
            Chunk { blob: blob.clone(), number: number as i32, last: last as i32, bytes }
        })
    });
    pieces::split(chunks, |chunk| chunk.bytes.len())
}

pub fn get(connection: &mut Connection, id: &BlobId) -> Result<Vec<u8>, Error> {
    let missing = || Error::Damaged(format!("the database has no blob {id}; its session may have been deleted"));
    let row = blobs::table.find(id.as_str()).select((blobs::bytes, blobs::chunks));
    let (mut bytes, chunks): (Vec<u8>, i32) = row.first(connection).optional()?.ok_or_else(missing)?;
    for number in 1..=chunks {
        let chunk = blob_chunks::table.find((id.as_str(), number)).select(blob_chunks::bytes);
        bytes.extend(chunk.first::<Vec<u8>>(connection).optional()?.ok_or_else(missing)?);
    }
    Ok(bytes)
}

/// Stores nothing for a session that has been deleted, since nothing would ever free it.
pub fn put(connection: &mut Connection, session: &SessionId, piece: &[Chunk]) -> Result<(), Error> {
    if !may_add(connection, session)? {
        return Ok(());
    }
    for Chunk { blob, number, last, bytes } in piece {
        add_use(connection, session, blob)?;
        if *number == 0 {
            let row = (blobs::id.eq(blob.as_str()), blobs::bytes.eq(&bytes[..]), blobs::chunks.eq(last));
            let insert = diesel::insert_into(blobs::table).values(row);
            execute_on_either!(insert.on_conflict_do_nothing(), &mut *connection)?;
        } else if !diesel::select(exists(blobs::table.find(blob.as_str()))).get_result(connection)? {
            let key = (blob_chunks::blob.eq(blob.as_str()), blob_chunks::number.eq(number));
            let insert = diesel::insert_into(blob_chunks::table).values((key, blob_chunks::bytes.eq(&bytes[..])));
            execute_on_either!(insert.on_conflict_do_nothing(), &mut *connection)?;
        }
    }
    Ok(())
}

/// Lets a session use blobs that another has stored.
pub fn share(connection: &mut Connection, session: &SessionId, ids: &[BlobId]) -> Result<(), Error> {
    if ids.is_empty() || !may_add(connection, session)? {
        return Ok(());
    }
    ids.iter().try_for_each(|id| add_use(connection, session, id))
}

/// Frees a piece of what only this session used. True if more is left. Needs [`Lock::FreeingBlobs`].
pub(crate) fn release(connection: &mut Connection, session: &SessionId) -> Result<bool, Error> {
    let uses = blob_uses::table.filter(blob_uses::session.eq(session.as_str()));
    let size = sql::<BigInt>("coalesce((SELECT CAST(length(bytes) AS BIGINT) FROM blobs WHERE id = blob), 0)");
    let used = uses.select((blob_uses::blob, size)).limit(pieces::ROWS_MAX as i64).load::<(String, i64)>(connection)?;
    let (piece, has_more) = pieces::first(used);
    for id in &piece {
        let others = blob_uses::table.filter(blob_uses::blob.eq(id)).filter(blob_uses::session.ne(session.as_str()));
        if !diesel::select(exists(others)).get_result(connection)? {
            diesel::delete(blobs::table.find(id)).execute(connection)?;
            // The reference stays until the last chunk is gone, so that a crash leaves none behind.
            if delete_chunk(connection, id)? {
                return Ok(true);
            }
        }
        diesel::delete(uses.filter(blob_uses::blob.eq(id))).execute(connection)?;
    }
    Ok(has_more)
}

/// False if the blob has none.
fn delete_chunk(connection: &mut Connection, blob: &str) -> Result<bool, Error> {
    let chunks = blob_chunks::table.filter(blob_chunks::blob.eq(blob)).select(blob_chunks::number);
    let Some(number) = chunks.first::<i32>(connection).optional()? else { return Ok(false) };
    diesel::delete(blob_chunks::table.find((blob, number))).execute(connection)?;
    Ok(true)
}

fn may_add(connection: &mut Connection, session: &SessionId) -> Result<bool, Error> {
    Lock::AddingBlobs.take(connection)?;
    sessions::exists(connection, session)
}

pub(crate) fn add_use(connection: &mut Connection, session: &SessionId, id: &BlobId) -> Result<(), Error> {
    let row = (blob_uses::session.eq(session.as_str()), blob_uses::blob.eq(id.as_str()));
    execute_on_either!(diesel::insert_into(blob_uses::table).values(row).on_conflict_do_nothing(), connection)?;
    Ok(())
}
