//! Copying a session, without holding up others.

use tidecode_core::session::{self, MessageId, Record, Seq, SessionId, Summary};
use tidecode_store::forks::{self, Piece};
use tidecode_store::{self as store, Row, Rows};
use tidecode_sys::{self as sys, Generate};

use super::Engine;
use crate::{Error, blocking};

/// A fork that is still to be stored.
struct Fork {
    summary: Summary,
    last: Seq,
    pieces: Vec<Piece>,
}

impl Fork {
    fn of(source: Vec<Record>, before: Option<&MessageId>) -> Result<Self, Error> {
        let (state, records) = session::fork(source, before, SessionId::generate(), sys::now())?;
        let mut blobs = state.blobs();
        let mut rows = Rows::default();
        for record in records {
            blobs.extend(record.event.blob().cloned());
            rows.push(&record);
        }
        rows.check()?;
        Ok(Self { last: state.seq, summary: state.summary, pieces: forks::in_pieces(rows.rows, blobs).collect() })
    }
}

impl Engine {
    /// A new session with the messages before `before`, or with all of them.
    pub async fn fork(&self, source: &SessionId, before: Option<MessageId>) -> Result<Summary, Error> {
        // The whole journal is in memory meanwhile.
        let _guard = self.upkeep.forking.lock(self.summary(source).await?.user).await;
        let records = self.records_of(source.clone()).await?;
        let fork = blocking(move || Fork::of(records, before.as_ref())).await??;
        let summary = fork.summary.clone();
        if let Err(error) = self.store_fork(source, fork).await {
            // If this fails too, the fork's lease runs out.
            let _ = self.write_aside(move |connection| forks::abandon(connection, &summary.id)).await;
            self.erase_deleted_or_warn().await;
            return Err(error);
        }
        self.factory.announce(&summary);
        Ok(summary)
    }

    async fn records_of(&self, id: SessionId) -> Result<Vec<Record>, Error> {
        self.scan(move |connection| {
            let mut records = Vec::new();
            store::journal::read_pages(connection, &id, |_, rows| {
                records.extend(Row::join(rows, 0..=Seq::MAX)?);
                Ok(())
            })?;
            Ok(records)
        })
        .await
    }

    async fn store_fork(&self, source: &SessionId, Fork { summary, last, pieces }: Fork) -> Result<(), Error> {
        let id = summary.id.clone();
        self.write_aside(move |connection| forks::begin(connection, &id)).await?;
        for piece in pieces {
            let id = summary.id.clone();
            if !self.write_aside(move |connection| forks::add(connection, &id, &piece)).await? {
                break;
            }
        }
        let id = source.clone();
        if self.write_aside(move |connection| forks::finish(connection, &id, &summary, last)).await? {
            return Ok(());
        }
        // If the source has been deleted, that is the cause.
        self.summary(source).await?;
        Err(Error::Unavailable("the database held up the fork for over a minute; try again".into()))
    }
}
