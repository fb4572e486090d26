//! Searching sessions, and indexing them for it.

use std::cmp::Reverse;

use tidecode_core::session::{Hit, Millis, UserName};
use tidecode_store::search::Search;
use tidecode_store::search::index::{self, IndexEntry};

use super::Engine;
use crate::Error;

impl Engine {
    /// The latest sessions that hold every word of `text`.
    pub async fn search(&self, text: String, limit: usize) -> Result<Vec<Hit>, Error> {
        self.update_index(self.user_name(), Millis::MAX).await?;
        let mut search = Search::new(self.user_name(), &text, limit);
        let mut hits = Vec::new();
        while !search.is_done() {
            let page;
            (page, search) = self.scan(move |connection| Ok((search.next_page(connection)?, search.clone()))).await?;
            hits.extend(page);
        }
        hits.sort_by_key(|hit| Reverse(hit.session.updated));
        Ok(hits)
    }

    /// Indexes the user's sessions, or else everybody's, that last changed before `until`. Returns whether there
    /// were any.
    pub(super) async fn update_index(&self, user: Option<UserName>, until: Millis) -> Result<bool, Error> {
        let owner = user.clone();
        let queued = self.scan(move |connection| index::queued(connection, owner.as_ref(), until)).await?;
        let mut left = queued.as_slice();
        while !left.is_empty() {
            // A batch at a time, so that no session is folded twice and no search waits for another's backlog.
            let _guard = self.upkeep.indexing.lock(user.clone()).await;
            let batch = left[..left.len().min(index::BATCH_SESSIONS_MAX)].to_vec();
            let (read, taken) = self.scan(move |connection| index::read_batch(connection, &batch)).await?;
            left = &left[taken..];
            let mut entries = Vec::new();
            for entry in read {
                entries.extend(self.write_long_text(entry).await?);
            }
            if !entries.is_empty() {
                self.write_aside(move |connection| index::write_batch(connection, &entries)).await?;
            }
        }
        Ok(!queued.is_empty())
    }

    /// Writes all but the end of a long text, in pieces. `None` if another process indexes a later state.
    async fn write_long_text(&self, mut entry: IndexEntry) -> Result<Option<IndexEntry>, Error> {
        while let Some(start) = entry.take_start() {
            if !self.write_aside(move |connection| index::write_start(connection, &start)).await? {
                return Ok(None);
            }
        }
        Ok(Some(entry))
    }
}
