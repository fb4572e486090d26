//! The database's maintenance: erasing deleted sessions, indexing, and looking for damage. All of it goes in pieces,
//! and leaves most connections to the turns.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidecode_core::session::{Millis, SessionId, UserName};
use tidecode_store::search::index;
use tidecode_store::{self as store, Connection, damage, purge, sqlite};
use tidecode_sys::sync::lock;
use tidecode_sys::{memory, now};
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};

use super::Engine;
use crate::journal::SlowRebuild;
use crate::{Error, blocking};

const EVERY: Duration = Duration::from_secs(5);
/// Between two pieces of large work on SQLite, while turns run.
const PAUSE_MAX: Duration = Duration::from_millis(100);
/// A session in use would be indexed again after each turn. A search indexes it at once.
const INDEX_AFTER_MS: Millis = 10_000;
/// Half of the smaller of the two databases' connection pools.
const SCANS_MAX: usize = 2;

pub(super) struct Upkeep {
    scans: Arc<Semaphore>,
    pub indexing: PerUserLock,
    pub counting: PerUserLock,
    pub forking: PerUserLock,
    erasing: Mutex<()>,
}

impl Default for Upkeep {
    fn default() -> Self {
        Self {
            scans: Arc::new(Semaphore::new(SCANS_MAX)),
            indexing: PerUserLock::default(),
            counting: PerUserLock::default(),
            forking: PerUserLock::default(),
            erasing: Mutex::default(),
        }
    }
}

/// Lets each user do one piece of large work at a time, and nobody wait for another user's.
#[derive(Default)]
pub(super) struct PerUserLock(std::sync::Mutex<HashMap<Option<UserName>, Arc<Mutex<()>>>>);

impl PerUserLock {
    pub async fn lock(&self, user: Option<UserName>) -> OwnedMutexGuard<()> {
        let own = Arc::clone(lock(&self.0).entry(user).or_default());
        own.lock_owned().await
    }
}

impl Engine {
    /// A server's background work. Other processes index when they search, and erase when they delete or stop.
    pub(super) async fn maintain_database(self) {
        let round = async || {
            let erased = self.erase_every_trace(SlowRebuild::OnceQuiet).await;
            if self.update_index(None, now().saturating_sub(INDEX_AFTER_MS)).await? {
                // Indexing reads a session again, after the memory of its turns has been given back.
                blocking(memory::release_spare_memory).await?;
            }
            erased
        };
        let rounds = async {
            let mut has_failed = false;
            loop {
                tokio::time::sleep(EVERY).await;
                let result = round().await;
                if let (Err(error), false) = (&result, has_failed) {
                    tracing::warn!("the database's upkeep has failed, and will be tried again: {error}");
                }
                has_failed = result.is_err();
            }
        };
        self.closing.run_until_cancelled(futures::future::join(rounds, self.maintain_ledger())).await;
    }

    /// Deletes the rows that deleted sessions have left. SQLite then gives their room back, and empties its log.
    pub(super) async fn erase_deleted(&self) -> Result<(), Error> {
        let _guard = self.upkeep.erasing.lock().await;
        let mut has_erased = false;
        for id in self.store(purge::pending).await? {
            match self.purge(id).await {
                Ok(()) => has_erased = true,
                // Its pages cannot be freed, which is no reason to keep the other sessions'. `doctor` reports it.
                Err(Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if has_erased { self.reclaim().await } else { Ok(()) }
    }

    async fn purge(&self, id: SessionId) -> Result<(), Error> {
        loop {
            let id = id.clone();
            if !self.write_aside(move |connection| purge::piece(connection, &id)).await? {
                return Ok(());
            }
        }
    }

    /// Also merges the search index and rebuilds SQLite's file. Those are slow, so one pass serves many deletions.
    pub(super) async fn erase_every_trace(&self, slow: SlowRebuild) -> Result<(), Error> {
        self.erase_deleted().await?;
        let Some(token) = self.store(purge::rebuild_due).await? else { return Ok(()) };
        if self.store(index::is_merge_due).await? {
            while self.write_aside(index::merge).await? {}
            self.reclaim().await?;
        }
        if self.storage.journal.rebuild(self.paths.data.clone(), slow).await? {
            self.storage.journal.write(move |connection| purge::note_rebuilt(connection, &token)).await?;
            self.storage.journal.empty_log().await?;
        }
        Ok(())
    }

    async fn reclaim(&self) -> Result<(), Error> {
        if self.is_node() {
            return Ok(());
        }
        while self.write_aside(sqlite::shrink).await? {}
        self.storage.journal.empty_log().await
    }

    /// Reads all of every session that this handle sees, and describes each that is damaged.
    pub async fn find_damage(&self) -> Result<Vec<String>, Error> {
        let mut faults = Vec::new();
        let mut after = SessionId::default();
        loop {
            let user = self.user_name();
            let findings = self.scan(move |connection| damage::inspect(connection, user.as_ref(), &after)).await?;
            let Some(last) = findings.last() else { return Ok(faults) };
            after = last.session.clone();
            for finding in findings {
                faults.extend(finding.fault);
                if let Some(is_damaged) = finding.mark {
                    self.storage.mark_damaged(finding.session, is_damaged).await;
                }
            }
        }
    }

    /// Like `store`, for reading that may take long. However many do so, turns still get connections.
    pub async fn scan<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = Arc::clone(&self.upkeep.scans).acquire_owned().await;
        // The work keeps the permit, since it goes on when its caller gives up.
        self.store(move |connection| {
            let _permit = &permit;
            work(connection)
        })
        .await
    }

    /// A transaction that no turn depends on. SQLite has one writer, but PostgreSQL need not make the Journal wait.
    pub(super) async fn write_aside<T: Send + 'static>(
        &self,
        mut work: impl FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        if !self.is_node() {
            let began = Instant::now();
            let written = self.storage.journal.write(work).await;
            // A turn commits several times in a row, and would otherwise wait for a piece each time.
            if self.load.has_turns() {
                tokio::time::sleep(PAUSE_MAX.min(2 * began.elapsed())).await;
            }
            return written;
        }
        self.scan(move |connection| store::transaction(connection, &mut work)).await
    }
}
