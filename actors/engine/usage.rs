//! Where the money went: over all sessions, and in the context of one.

use std::time::Duration;

use tidecode_core::session::{CacheMisses, ContextReport, Event, Record, Seq, SessionId, State, UserName};
use tidecode_store::usage::{self, UsageQuery, UsageSum, ledger};
use tidecode_store::{self as store, Connection, Row};
use tidecode_sys::memory;

use super::Engine;
use crate::{Error, blocking};

/// A report counts whatever is left, so this only keeps that short.
const COUNT_EVERY: Duration = Duration::from_secs(300);

impl Engine {
    /// What this handle's sessions have spent, up to their last stored events. Deleted sessions count too.
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageSum>, Error> {
        let query = UsageQuery { user: self.user_name(), ..query };
        self.update_ledger(query.user.clone()).await?;
        self.scan(move |connection| usage::sums(connection, &query)).await
    }

    /// A server's background work.
    pub(super) async fn maintain_ledger(&self) {
        loop {
            tokio::time::sleep(COUNT_EVERY).await;
            match self.update_ledger(None).await {
                Ok(true) => drop(blocking(memory::release_spare_memory).await),
                Ok(false) => {}
                Err(error) => tracing::warn!("counting usage has failed, and will be tried again: {error}"),
            }
        }
    }

    /// Returns whether any session was behind.
    async fn update_ledger(&self, user: Option<UserName>) -> Result<bool, Error> {
        let owner = user.clone();
        let behind = self.scan(move |connection| ledger::behind(connection, owner.as_ref())).await?;
        for batch in behind.chunks(ledger::BATCH_SESSIONS_MAX) {
            // A batch at a time, so that two reports do not both read every journal.
            let _guard = self.upkeep.counting.lock(user.clone()).await;
            self.count_usage(batch.to_vec()).await?;
        }
        Ok(!behind.is_empty())
    }

    pub(super) async fn count_usage(&self, mut ids: Vec<SessionId>) -> Result<(), Error> {
        while !ids.is_empty() {
            let entries = self.scan(move |connection| ledger::read_batch(connection, &ids)).await?;
            if entries.is_empty() {
                break;
            }
            ids = self.write_aside(move |connection| ledger::write_batch(connection, &entries)).await?;
        }
        Ok(())
    }

    /// What the session's next request will hold, and the cache misses so far. It reads the whole journal.
    pub async fn context_report(&self, id: &SessionId) -> Result<ContextReport, Error> {
        self.summary(id).await?;
        let id = id.clone();
        self.scan(move |connection| read_context(connection, &id)).await
    }
}

fn read_context(connection: &mut Connection, id: &SessionId) -> Result<ContextReport, store::Error> {
    let mut state = State::new(id.clone());
    let mut misses = CacheMisses::default();
    store::journal::read_pages(connection, id, |_, rows| {
        for record in Row::join(rows, 0..=Seq::MAX)? {
            state.apply(&record);
            misses.add(&record);
        }
        Ok(())
    })?;
    // As the next prompt will do.
    let message_ids: Vec<_> = state.messages[state.not_undone()..].iter().map(|undone| undone.id().clone()).collect();
    if !message_ids.is_empty() {
        state.apply(&Record { seq: state.seq + 1, time: state.time, event: Event::MessagesRemoved { message_ids } });
    }
    let wholes = store::wholes::load(connection, id, &state.unloaded_for_turn());
    state.load(&wholes.map_err(|error| error.in_session(id))?);
    Ok(ContextReport::new(&state, misses))
}
