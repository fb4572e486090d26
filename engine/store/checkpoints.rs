//! A session's state at some event, so that opening it need not fold the whole journal. A checkpoint is only a cache:
//! one that is incomplete, damaged or of another version is ignored.

use diesel::prelude::*;
use tidecode_core::session::{Seq, SessionId, State};

use crate::schema::checkpoints;
use crate::{Connection, Error, codec, pieces, sessions};

/// Another version may fold the same events to another state.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What one transaction writes of a checkpoint.
pub struct CheckpointPart {
    session: SessionId,
    seq: i64,
    number: i32,
    is_last: bool,
    bytes: Vec<u8>,
}

/// What to [`put`], in order.
pub fn in_parts(state: &State) -> Result<Vec<CheckpointPart>, Error> {
    let mut bytes = serde_json::to_vec(&(VERSION, state))?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    let count = bytes.len().div_ceil(pieces::BYTES_MAX) as i32;
    let part = |(number, bytes): (i32, &[u8])| CheckpointPart {
        session: state.id().clone(),
        seq: state.seq as i64,
        number,
        is_last: number + 1 == count,
        bytes: bytes.to_vec(),
    };
    Ok((0..).zip(bytes.chunks(pieces::BYTES_MAX)).map(part).collect())
}

/// Stores nothing for a session that has been deleted. Needs a transaction.
pub fn put(connection: &mut Connection, part: &CheckpointPart) -> Result<(), Error> {
    if !sessions::lock_against_deletion(connection, &part.session)? {
        return Ok(());
    }
    let session = checkpoints::session.eq(part.session.as_str());
    let replaced = checkpoints::part.between(part.number, if part.is_last { i32::MAX } else { part.number });
    diesel::delete(checkpoints::table.filter(session.and(replaced))).execute(connection)?;
    let key = (session, checkpoints::part.eq(part.number));
    let row = (key, checkpoints::seq.eq(part.seq), checkpoints::bytes.eq(&part.bytes));
    diesel::insert_into(checkpoints::table).values(row).execute(connection)?;
    Ok(())
}

/// The session's checkpoint, unless it includes events after `last`.
pub fn get(connection: &mut Connection, session: &SessionId, last: Seq) -> Result<Option<State>, Error> {
    // PostgreSQL refuses to compare such text.
    if session.as_str().contains('\0') {
        return Ok(None);
    }
    let own = checkpoints::table.filter(checkpoints::session.eq(session.as_str()));
    let early = own.filter(checkpoints::seq.le(i64::try_from(last).unwrap_or(i64::MAX)));
    let parts: Vec<Vec<u8>> = early.order(checkpoints::part).select(checkpoints::bytes).load(connection)?;
    Ok(decode(&parts.concat()))
}

/// The checksum also fails while a checkpoint is being replaced, when there are parts of two.
fn decode(bytes: &[u8]) -> Option<State> {
    let (json, _) = bytes.split_last_chunk().filter(|(json, sum)| crc32fast::hash(json).to_le_bytes() == **sum)?;
    let (version, state): (String, State) = codec::decode(json).ok()?;
    (version == VERSION).then_some(state)
}

/// Deletes one part of a deleted session's checkpoint. False if there was none.
pub(crate) fn purge(connection: &mut Connection, session: &SessionId) -> Result<bool, Error> {
    let own = checkpoints::table.filter(checkpoints::session.eq(session.as_str()));
    let Some(part) = own.select(checkpoints::part).first::<i32>(connection).optional()? else { return Ok(false) };
    diesel::delete(own.filter(checkpoints::part.eq(part))).execute(connection)?;
    Ok(true)
}
