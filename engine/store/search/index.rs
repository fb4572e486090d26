//! Keeping the index in step with the journal. A commit only puts its session in a queue.

use diesel::dsl::{exists, max, sql};
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use tidecode_core::session::{Millis, Seq, SessionId, State, UserName};

use super::terms::{fold_case, terms};
use super::text;
use crate::postgres::Lock;
use crate::schema::{search_entries, search_queue, search_texts, sessions};
use crate::sessions::of_user;
use crate::{Connection, Error, Row, damage, journal, settings, wholes};

/// A batch is one transaction, which the commits of turns may have to wait for.
pub const BATCH_SESSIONS_MAX: usize = 64;
const BATCH_BYTES_MAX: usize = 256 << 10;

const PARTS_PER_WRITE: usize = 32;
const PARTS_PER_PURGE: i64 = 64;
const PAGES_PER_MERGE: i64 = 256;

/// The setting that is there while SQLite's index holds terms of deleted sessions.
const MERGE: &str = "search:merge";
const MERGE_DUE: &str = "due";
const MERGE_BEGUN: &str = "begun";

/// A session as the index is to hold it.
pub struct IndexEntry {
    session: SessionId,
    seq: i64,
    /// Those that are still to be written. They follow the first `written`.
    parts: Vec<String>,
    written: usize,
    terms: String,
    is_damaged: bool,
}

impl IndexEntry {
    /// Splits off the start of a text that is too long for one transaction, for [`write_start`].
    pub fn take_start(&mut self) -> Option<Self> {
        let parts: Vec<_> =
            (self.parts.len() > PARTS_PER_WRITE).then(|| self.parts.drain(..PARTS_PER_WRITE))?.collect();
        let start = Self { session: self.session.clone(), parts, terms: self.terms.clone(), ..*self };
        self.written += PARTS_PER_WRITE;
        Some(start)
    }
}

/// False if another process indexes a later state, so that the rest must not be written. Needs a transaction.
pub fn write_start(connection: &mut Connection, start: &IndexEntry) -> Result<bool, Error> {
    Lock::Search.take(connection)?;
    if !is_current(connection, start)? {
        return Ok(false);
    }
    // The entry goes first, which stops whoever still writes an earlier state.
    if start.written == 0 {
        remove_entry(connection, &start.session)?;
        insert_entry(connection, start)?;
    }
    write_parts(connection, start)?;
    Ok(true)
}

/// The queued sessions that last changed before `until`. The oldest come first.
pub fn queued(connection: &mut Connection, user: Option<&UserName>, until: Millis) -> Result<Vec<SessionId>, Error> {
    let waiting = of_user(user).filter(sessions::id.eq_any(search_queue::table.select(search_queue::session)));
    // Not ordered in SQL, where that may walk the index of all sessions.
    let mut rows: Vec<(i64, String)> = waiting.select((sessions::updated, sessions::id)).load(connection)?;
    rows.retain(|(updated, _)| Millis::try_from(*updated).unwrap_or_default() < until);
    rows.sort_unstable();
    Ok(rows.iter().map(|(_, id)| id.as_str().into()).collect())
}

/// Folds the first few of these sessions, unless they have been indexed meanwhile. Also says how many it took.
pub fn read_batch(connection: &mut Connection, queued: &[SessionId]) -> Result<(Vec<IndexEntry>, usize), Error> {
    let mut entries = Vec::new();
    let mut bytes = 0;
    for (at, id) in queued.iter().enumerate() {
        let Some(entry) = read_entry(connection, id)? else { continue };
        bytes += entry.terms.len() + entry.parts.iter().map(String::len).sum::<usize>();
        entries.push(entry);
        if bytes >= BATCH_BYTES_MAX {
            return Ok((entries, at + 1));
        }
    }
    Ok((entries, queued.len()))
}

fn read_entry(connection: &mut Connection, id: &SessionId) -> Result<Option<IndexEntry>, Error> {
    let queue = search_queue::table.filter(search_queue::session.eq(id.as_str()));
    let Some(queued) = queue.select(max(search_queue::seq)).first::<Option<i64>>(connection)? else { return Ok(None) };
    let (state, is_damaged) = match fold(connection, id) {
        Ok(state) => (state, false),
        // Only its title is known: the unreadable event may have removed any message.
        Err(Error::Damaged(_)) => {
            let mut state = State::new(id.clone());
            state.summary = crate::sessions::get(connection, id)?.unwrap_or(state.summary);
            (state, true)
        }
        Err(error) => return Err(error),
    };
    let parts = text::parts(&state);
    let terms = terms(parts.iter().map(|part| fold_case(part))).join(" ");
    Ok(Some(IndexEntry {
        session: id.clone(),
        seq: queued.max(state.seq as i64),
        parts,
        written: 0,
        terms,
        is_damaged,
    }))
}

/// With the whole of each long prompt.
fn fold(connection: &mut Connection, id: &SessionId) -> Result<State, Error> {
    let mut state = State::new(id.clone());
    journal::read_pages(connection, id, |_, rows| Row::fold_through(rows, Seq::MAX, &mut state).map(drop))?;
    state.load(&wholes::load(connection, id, &state.unloaded_prompts())?);
    Ok(state)
}

/// Needs a transaction.
pub fn write_batch(connection: &mut Connection, entries: &[IndexEntry]) -> Result<(), Error> {
    Lock::Search.take(connection)?;
    let mut current = Vec::new();
    for entry in entries {
        if is_current(connection, entry)? {
            remove_entry(connection, &entry.session)?;
            current.push(entry);
        }
    }
    // Apart from the removals, so that FTS5 gets its ids in order and writes them all as one segment.
    for entry in current {
        insert_entry(connection, entry)?;
        write_parts(connection, entry)?;
        let texts = search_texts::table.filter(search_texts::session.eq(entry.session.as_str()));
        let count = (entry.written + entry.parts.len()) as i32;
        diesel::delete(texts.filter(search_texts::part.ge(count))).execute(connection)?;
        if entry.is_damaged {
            damage::mark(connection, &entry.session, true)?;
        }
        let queue = search_queue::table.filter(search_queue::session.eq(entry.session.as_str()));
        diesel::delete(queue.filter(search_queue::seq.le(entry.seq))).execute(connection)?;
    }
    Ok(())
}

/// Whether the session is still there, and no other process has indexed a later state of it.
fn is_current(connection: &mut Connection, entry: &IndexEntry) -> Result<bool, Error> {
    let session = sessions::table.find(entry.session.as_str()).select(sessions::epoch);
    let found = match connection {
        // The lock blocks a deletion, but not an append.
        Connection::Postgres(connection) => session.for_key_share().skip_locked().load::<i64>(connection)?,
        Connection::Sqlite(connection) => session.load::<i64>(connection)?,
    };
    let entries = search_entries::table.filter(search_entries::session.eq(entry.session.as_str()));
    let later = exists(entries.filter(search_entries::seq.gt(entry.seq)));
    Ok(!found.is_empty() && !diesel::select(later).get_result::<bool>(connection)?)
}

fn insert_entry(connection: &mut Connection, entry: &IndexEntry) -> Result<(), Error> {
    let session = entry.session.as_str();
    match connection {
        Connection::Postgres(connection) => {
            let insert = "INSERT INTO search_entries (session, seq, user_name, terms)
                SELECT id, $2, user_name, $3::tsvector FROM sessions WHERE id = $1";
            let insert = diesel::sql_query(insert).bind::<Text, _>(session).bind::<BigInt, _>(entry.seq);
            insert.bind::<Text, _>(&entry.terms).execute(connection)?;
        }
        Connection::Sqlite(connection) => {
            let row = (search_entries::session.eq(session), search_entries::seq.eq(entry.seq));
            diesel::insert_into(search_entries::table).values(row).execute(connection)?;
            let insert = diesel::sql_query("INSERT INTO search_terms (rowid, terms) VALUES (last_insert_rowid(), ?)");
            insert.bind::<Text, _>(&entry.terms).execute(connection)?;
        }
    }
    Ok(())
}

/// Whether there was one.
fn remove_entry(connection: &mut Connection, session: &SessionId) -> Result<bool, Error> {
    let entry = search_entries::table.filter(search_entries::session.eq(session.as_str()));
    let Some(id) = entry.select(search_entries::id).first::<i64>(connection).optional()? else { return Ok(false) };
    if let Connection::Sqlite(connection) = connection {
        diesel::sql_query("DELETE FROM search_terms WHERE rowid = ?").bind::<BigInt, _>(id).execute(connection)?;
    }
    diesel::delete(search_entries::table.find(id)).execute(connection)?;
    Ok(true)
}

/// A part that has not changed is not written again.
fn write_parts(connection: &mut Connection, entry: &IndexEntry) -> Result<(), Error> {
    use diesel::query_dsl::methods::FilterDsl;

    let session = search_texts::session.eq(entry.session.as_str());
    for (number, part) in (entry.written as i32..).zip(&entry.parts) {
        let text = search_texts::text.eq(part);
        let insert = diesel::insert_into(search_texts::table).values((session, search_texts::part.eq(number), text));
        let upsert = insert.on_conflict((search_texts::session, search_texts::part)).do_update().set(text);
        execute_on_either!(FilterDsl::filter(upsert, search_texts::text.ne(part)), &mut *connection)?;
    }
    Ok(())
}

/// Takes a piece of a deleted session out of the index. True if more is left.
pub(crate) fn purge(connection: &mut Connection, session: &SessionId) -> Result<bool, Error> {
    if remove_entry(connection, session)? && matches!(connection, Connection::Sqlite(_)) {
        settings::put(connection, MERGE, MERGE_DUE)?;
    }
    diesel::delete(search_queue::table.filter(search_queue::session.eq(session.as_str()))).execute(connection)?;
    let texts = search_texts::table.filter(search_texts::session.eq(session.as_str()));
    let beyond = texts.select(search_texts::part).order(search_texts::part).offset(PARTS_PER_PURGE);
    let kept = beyond.first::<i32>(connection).optional()?;
    diesel::delete(texts.filter(search_texts::part.lt(kept.unwrap_or(i32::MAX)))).execute(connection)?;
    Ok(kept.is_some())
}

pub fn is_merge_due(connection: &mut Connection) -> Result<bool, Error> {
    Ok(settings::get(connection, MERGE)?.is_some())
}

/// FTS5 only marks a deleted entry's terms, which go when their segment is merged. This does a piece of merging
/// all segments, and is true if more is left. Needs a transaction.
pub fn merge(connection: &mut Connection) -> Result<bool, Error> {
    let Some(stage) = settings::get(connection, MERGE)? else { return Ok(false) };
    let changes = |connection: &mut Connection| diesel::select(sql::<BigInt>("total_changes()")).get_result(connection);
    // A negative count starts a merge of everything, and a positive one goes on with it.
    let pages = if stage == MERGE_DUE { -PAGES_PER_MERGE } else { PAGES_PER_MERGE };
    let before: i64 = changes(connection)?;
    diesel::sql_query(format!("INSERT INTO search_terms (search_terms, rank) VALUES ('merge', {pages})"))
        .execute(connection)?;
    // The statement itself counts as one change.
    let has_worked = changes(connection)? - before > 1;
    if has_worked {
        settings::put(connection, MERGE, MERGE_BEGUN)?;
    } else {
        settings::delete(connection, MERGE)?;
    }
    Ok(has_worked)
}
