//! Access to the database: the Journal for writes, and a pool for reads.

use std::io;
use std::sync::Arc;

use tidecode_core::session::{BlobId, Blobs, SessionId, State, Unloaded, Wholes};
use tidecode_store::{self as store, Connection, Database, Presence, checkpoints, damage};
use tokio::sync::Semaphore;

use crate::journal::JournalWriter;
use crate::{Error, blocking};

/// The size of the larger of the two databases' connection pools.
pub const READERS_MAX: usize = 8;

#[derive(Clone)]
pub struct Storage {
    pub database: Arc<Database>,
    pub presence: Arc<Presence>,
    pub journal: JournalWriter,
    /// A burst of readers waits here, and not on a thread each.
    pub readers: Arc<Semaphore>,
}

impl Storage {
    /// Runs `work` on the blocking pool, with a connection of its own. It runs again if that is lost.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let database = Arc::clone(&self.database);
        let permit = Arc::clone(&self.readers).acquire_owned().await;
        Ok(blocking(move || (database.with(work), permit).0).await??)
    }

    /// Blocks.
    pub fn read_blob(&self, id: &BlobId) -> io::Result<Vec<u8>> {
        self.database.with(|connection| store::blobs::get(connection, id)).map_err(io::Error::other)
    }

    /// An event may name a blob once this has returned.
    pub async fn put_blobs(&self, session: &SessionId, blobs: Blobs) -> Result<(), Error> {
        for piece in store::blobs::in_pieces(blobs) {
            let session = session.clone();
            self.journal.write(move |connection| store::blobs::put(connection, &session, &piece)).await?;
        }
        Ok(())
    }

    /// A few at a time, so that other readers get a connection in between.
    pub async fn wholes(&self, session: &SessionId, wanted: Vec<Unloaded>) -> Result<Wholes, Error> {
        const AT_ONCE: usize = 16;
        let mut wholes = Wholes::default();
        for some in wanted.chunks(AT_ONCE) {
            let some = some.to_vec();
            let id = session.clone();
            let load = move |connection: &mut Connection| {
                store::wholes::load(connection, &id, &some).map_err(|error| error.in_session(&id))
            };
            let read = self.read(load).await;
            if let Err(Error::Damaged(_)) = read {
                self.mark_damaged(session.clone(), true).await;
            }
            let read = read?;
            wholes.events.extend(read.events);
            wholes.steps.extend(read.steps);
        }
        Ok(wholes)
    }

    pub async fn put_checkpoint(&self, state: State) -> Result<(), Error> {
        for part in blocking(move || checkpoints::in_parts(&state)).await?? {
            self.journal.write(move |connection| checkpoints::put(connection, &part)).await?;
        }
        Ok(())
    }

    /// The write is queued at once. If it fails, the next reader finds the damage again.
    pub fn mark_damaged(&self, id: SessionId, is_damaged: bool) -> impl Future<Output = ()> + use<> {
        let marked = self.journal.write(move |connection| damage::mark(connection, &id, is_damaged));
        async { drop(marked.await) }
    }
}
