//! One writer per session: who has it, how it changes hands, and the inbox through which others reach it.

use std::collections::HashMap;

use diesel::dsl::{self, sql};
use diesel::prelude::*;
use diesel::sql_types::Bool;
use tidecode_core::session::ownership::{Epoch, Holder, InboxEntry};
use tidecode_core::session::{Command, Millis, Seq, SessionId};

use crate::schema::{inbox, sessions};
use crate::{Connection, Error, Presence, Row, journal};

/// The right to append. The epoch rises whenever the claim is taken, so it is a fencing token against the last holder.
#[derive(Clone, Debug)]
pub struct Claim {
    pub session: SessionId,
    pub epoch: Epoch,
}

type HeldFilter<'a> =
    dsl::And<dsl::And<dsl::Eq<sessions::id, &'a str>, dsl::Eq<sessions::epoch, i64>>, dsl::IsNotNull<sessions::owner>>;

impl Claim {
    /// True of the session's row, for as long as the claim is good.
    pub(crate) fn held(&self) -> HeldFilter<'_> {
        sessions::id.eq(self.session.as_str()).and(sessions::epoch.eq(self.epoch)).and(sessions::owner.is_not_null())
    }
}

/// Who holds a session's claim, and what is new in its journal and inbox.
pub struct ClaimStatus {
    pub holder: Holder,
    /// What the caller has not seen yet.
    pub rows: Vec<Row>,
    pub inbox: Vec<InboxEntry>,
    epoch: Epoch,
}

/// `None` if there is no such session.
pub fn look(
    connection: &mut Connection,
    me: &Presence,
    id: &SessionId,
    after: Seq,
) -> Result<Option<ClaimStatus>, Error> {
    // PostgreSQL refuses to compare such text.
    if id.as_str().contains('\0') {
        return Ok(None);
    }
    // The inbox is read first, so a command that is drained meanwhile shows up in the journal's rows.
    let inbox = read_inbox(connection, id)?;
    let row = sessions::table.find(id.as_str()).select((sessions::owner, sessions::epoch, sessions::seq));
    let Some((owner, epoch, seq)) = row.first::<(Option<String>, i64, i64)>(connection).optional()? else {
        return Ok(None);
    };
    let rows = if seq as Seq > after { journal::read(connection, id, after, i64::MAX)? } else { Vec::new() };
    let holder = match owner {
        Some(owner) if *owner == **me.id() => Holder::ThisProcess(epoch),
        Some(owner) if me.is_alive(&owner) => Holder::AnotherProcess,
        _ => Holder::Nobody,
    };
    Ok(Some(ClaimStatus { holder, rows, inbox, epoch }))
}

/// Like `look`, and takes the claim unless another process has it. Needs a transaction.
pub fn take(
    connection: &mut Connection,
    me: &Presence,
    id: &SessionId,
    after: Seq,
) -> Result<Option<(ClaimStatus, Option<Claim>)>, Error> {
    let is_locked = lock_if_free(connection, me, id)?;
    let Some(status) = look(connection, me, id, after)? else { return Ok(None) };
    if status.holder == Holder::AnotherProcess || !is_locked {
        return Ok(Some((ClaimStatus { holder: Holder::AnotherProcess, ..status }, None)));
    }
    let claim = Claim { session: id.clone(), epoch: status.epoch + 1 };
    let taken = (sessions::owner.eq(&**me.id()), sessions::epoch.eq(claim.epoch));
    diesel::update(sessions::table.find(id.as_str())).set(taken).execute(connection)?;
    Ok(Some((ClaimStatus { holder: Holder::ThisProcess(claim.epoch), ..status }, Some(claim))))
}

/// Waits for no other node, so nodes that take over the same sessions in any order cannot deadlock.
fn lock_if_free(connection: &mut Connection, me: &Presence, id: &SessionId) -> Result<bool, Error> {
    let Connection::Postgres(connection) = connection else { return Ok(true) };
    let free = sessions::table.find(id.as_str()).filter(sessions::owner.is_null().or(sessions::owner.eq(&**me.id())));
    Ok(!free.select(sessions::epoch).for_no_key_update().skip_locked().load::<i64>(connection)?.is_empty())
}

/// Releases the claim, unless the inbox holds commands: those come back, and the claim stays. Needs a transaction.
pub fn release(connection: &mut Connection, claim: &Claim, drained: &[i64]) -> Result<Vec<InboxEntry>, Error> {
    let mut entries = read_inbox(connection, &claim.session)?;
    // Once the claim is lost, the inbox is the next holder's.
    if !entries.is_empty() && sessions::table.filter(claim.held()).count().get_result::<i64>(connection)? == 0 {
        return Ok(Vec::new());
    }
    clear_inbox(connection, drained)?;
    entries.retain(|entry| !drained.contains(&entry.number));
    if entries.is_empty() {
        diesel::update(sessions::table.filter(claim.held()))
            .set(sessions::owner.eq(None::<String>))
            .execute(connection)?;
    }
    Ok(entries)
}

/// Leaves a command for whoever has the claim, or takes it next.
pub fn post(connection: &mut Connection, id: &SessionId, command: &Command) -> Result<(), Error> {
    // Nothing would ever drain or erase the inbox of a session that was deleted meanwhile.
    if !crate::sessions::lock_against_deletion(connection, id)? {
        return Ok(());
    }
    let entry = (inbox::session.eq(id.as_str()), inbox::command.eq(serde_json::to_string(command)?));
    diesel::insert_into(inbox::table).values(entry).execute(connection)?;
    Ok(())
}

pub fn read_inbox(connection: &mut Connection, id: &SessionId) -> Result<Vec<InboxEntry>, Error> {
    let entries = inbox::table.filter(inbox::session.eq(id.as_str())).order(inbox::id);
    let rows: Vec<(i64, String)> = entries.select((inbox::id, inbox::command)).load(connection)?;
    let parse = |text: &str| serde_json::from_str(text).map_err(|error| error.to_string());
    Ok(rows.into_iter().map(|(number, text)| InboxEntry { number, command: parse(&text) }).collect())
}

/// Each by its number, since in PostgreSQL a lower number may be committed later.
pub(crate) fn clear_inbox(connection: &mut Connection, drained: &[i64]) -> Result<(), Error> {
    for number in drained {
        diesel::delete(inbox::table.find(number)).execute(connection)?;
    }
    Ok(())
}

/// The sessions that have commands waiting, apart from those too damaged to carry them out.
pub fn with_commands(connection: &mut Connection) -> Result<Vec<SessionId>, Error> {
    let is_undamaged = sql::<Bool>("NOT EXISTS (SELECT 1 FROM sessions WHERE sessions.id = inbox.session AND damaged)");
    let ids = inbox::table.filter(is_undamaged).select(inbox::session).distinct().load::<String>(connection)?;
    Ok(ids.iter().map(|id| id.as_str().into()).collect())
}

/// The sessions that other processes may have written to since `since`, each with its last event.
pub fn changed(connection: &mut Connection, me: &Presence, since: Millis) -> Result<Vec<(SessionId, Seq)>, Error> {
    let me = &**me.id();
    // Two ranges, where `<>` would read every claim of this process too.
    let others = sessions::owner.lt(me).or(sessions::owner.gt(me));
    let released = sessions::updated.ge(since as i64).and(sessions::owner.is_null());
    let rows = sessions::table.filter(others.or(released)).select((sessions::id, sessions::seq));
    Ok(rows.load::<(String, i64)>(connection)?.iter().map(|(id, seq)| (id.as_str().into(), *seq as Seq)).collect())
}

/// The sessions that have work and no live process to do it.
pub fn abandoned(connection: &mut Connection, me: &Presence) -> Result<Vec<SessionId>, Error> {
    let busy = sessions::table.filter(sql::<Bool>("busy AND NOT damaged")).select((sessions::id, sessions::owner));
    let mut busy: Vec<(String, Option<String>)> = match connection {
        Connection::Postgres(connection) => busy.filter(sessions::owner.is_null()).load(connection)?,
        Connection::Sqlite(connection) => busy.filter(sessions::owner.is_not(&**me.id())).load(connection)?,
    };
    let mut is_alive = HashMap::new();
    busy.retain(|(_, owner)| match owner {
        Some(owner) => !*is_alive.entry(owner.clone()).or_insert_with(|| me.is_alive(owner)),
        None => true,
    });
    Ok(busy.iter().map(|(id, _)| id.as_str().into()).chain(with_commands(connection)?).collect())
}
