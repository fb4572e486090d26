//! The ownership machine's database operations. Each future resolves to the input that reports its result.

use std::sync::Arc;

use futures::FutureExt;
use tidecode_core::session::ownership::{Append, Input, Snapshot};
use tidecode_core::session::{Command, Millis, Seq, SessionId, State};
use tidecode_store::claims::{self, Claim, ClaimStatus};
use tidecode_store::{self as store, Connection, Row, Rows, checkpoints, journal, wholes};

use super::{Requester, SessionServices};
use crate::storage::Storage;
use crate::{Error, blocking, settings};

pub async fn load(storage: Storage, id: SessionId, after: Seq, since: Millis) -> Input<Requester> {
    let presence = Arc::clone(&storage.presence);
    let load = move |connection: &mut Connection| {
        let mut base = None;
        if after == 0 {
            let checkpoint = checkpoints::get(connection, &id, Seq::MAX)?.filter(|state| state.time < since);
            base = Some(Box::new(checkpoint.unwrap_or_else(|| State::new(id.clone()))));
        }
        let after = base.as_ref().map_or(after, |base| base.seq);
        let status = claims::look(connection, &presence, &id, after);
        let decode = |status: Option<_>| status.map(|it| decode(connection, it, base, after, since)).transpose();
        status.and_then(decode).map_err(|error| error.in_session(&id))
    };
    Input::Loaded(storage.read(load).await)
}

/// The rows from before the time `since` are folded into `base`, if there is one.
fn decode(
    connection: &mut Connection,
    ClaimStatus { holder, rows, inbox, .. }: ClaimStatus,
    mut base: Option<Box<State>>,
    after: Seq,
    since: Millis,
) -> Result<Snapshot, store::Error> {
    let rest = match &mut base {
        Some(state) => Row::fold(&rows, since, state)?,
        None => &rows,
    };
    if let Some(state) = base.as_mut().filter(|state| state.is_busy()) {
        state.load(&wholes::load(connection, state.id(), &state.unloaded_for_turn())?);
    }
    let mut records = Row::decode(rest, after)?;
    // A new fork's copied events are older, and nobody is told of them.
    for record in records.iter_mut().filter(|record| record.time >= since) {
        wholes::expand(connection, record)?;
    }
    Ok(Snapshot { base, records, inbox, holder })
}

pub fn take_claim(storage: &Storage, id: SessionId, after: Seq) -> impl Future<Output = Input<Requester>> + use<> {
    let presence = Arc::clone(&storage.presence);
    let taken = storage.journal.write(move |connection| {
        let taken = claims::take(connection, &presence, &id, after)?;
        // A damaged row is this session's error, and not that of the whole commit.
        let snapshot = taken.map(|(status, _)| decode(connection, status, None, after, 0));
        Ok(snapshot.transpose().map_err(|error| Error::from(error.in_session(&id))))
    });
    taken.map(|taken| Input::Loaded(taken.flatten()))
}

pub fn post(storage: &Storage, id: SessionId, command: Command) -> impl Future<Output = Input<Requester>> + use<> {
    storage.journal.write(move |connection| claims::post(connection, &id, &command)).map(Input::Written)
}

pub fn release(
    storage: &Storage,
    claim: Claim,
    drained: Vec<i64>,
    checkpoint: Option<Box<State>>,
) -> impl Future<Output = Input<Requester>> + use<> {
    let release = move |connection: &mut Connection| claims::release(connection, &claim, &drained);
    let Some(state) = checkpoint else { return storage.journal.write(release).map(Input::Released).left_future() };
    let storage = storage.clone();
    let with_checkpoint = async move {
        if let Err(error) = storage.put_checkpoint(*state).await {
            tracing::warn!("a session's checkpoint is not stored, so it will take longer to open: {error}");
        }
        storage.journal.write(release).await
    };
    Box::pin(with_checkpoint).map(Input::Released).right_future()
}

pub fn delete(storage: &Storage, id: SessionId) -> impl Future<Output = Input<Requester>> + use<> {
    storage.journal.write(move |connection| store::sessions::delete(connection, &id)).map(Input::Written)
}

pub fn mark_damaged(storage: &Storage, id: SessionId) -> impl Future<Output = Input<Requester>> + use<> {
    storage.mark_damaged(id, true).map(|()| Input::Written(Ok(())))
}

pub fn append(
    services: &Arc<SessionServices>,
    state: &State,
    append: Append,
) -> impl Future<Output = Input<Requester>> + use<> {
    let Append { epoch, records, blobs, summary, drained, rules } = append;
    let mut rows = Rows::default();
    for record in &records {
        rows.push(record);
    }
    let append = journal::RowAppend { claim: Claim { session: state.id().clone(), epoch }, rows, summary, drained };
    if rules.is_empty() && blobs.is_empty() {
        return services.sessions.storage.journal.append(append).map(Input::Appended).left_future();
    }
    let services = Arc::clone(services);
    let directory = state.summary.directory.clone();
    let with_extras = async move {
        let storage = &services.sessions.storage;
        storage.put_blobs(&append.claim.session, blobs).await?;
        if rules.is_empty() {
            return storage.journal.append(append).await;
        }
        let paths = services.preparer.paths.clone();
        let root = blocking(move || paths.project_root(&directory)).await?;
        // The rules share the append's transaction, so that no "always" is acknowledged and then lost.
        let write = move |connection: &mut Connection| {
            let is_held = journal::append(connection, std::slice::from_ref(&append))? == [true];
            if is_held {
                settings::add_always(connection, &root, &rules)?;
            }
            Ok(is_held)
        };
        storage.journal.write(write).await
    };
    Box::pin(with_extras).map(Input::Appended).right_future()
}
