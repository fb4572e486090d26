//! A request that only renews the provider's prompt cache.

use std::sync::Arc;

use tidecode_core::model::StreamEvent;
use tidecode_core::session::Summary;
use tidecode_core::session::machine::{CacheRefresh, StreamUpdate};
use tidecode_provider::{Model, RequestBody};

use super::Providers;
use super::whole_reply::relay;

impl Providers {
    /// It is tried once. Unless the body limits the reply, the connection is closed as soon as that begins.
    pub fn refresh_cache(
        &self,
        session: &Summary,
        request: (Arc<Model>, RequestBody),
        is_limited: bool,
    ) -> impl Future<Output = CacheRefresh> + use<> {
        let (recipient, mut updates) = relay();
        let stream = self.stream(session, request, recipient, 0);
        async move {
            let _stream = stream;
            while let Some(StreamUpdate::Events(events)) = updates.recv().await {
                match events.last() {
                    Some(StreamEvent::Finished { usage, cost, .. }) => return CacheRefresh::Counted(*usage, *cost),
                    _ if !is_limited => return CacheRefresh::Uncounted,
                    _ => {}
                }
            }
            CacheRefresh::Failed
        }
    }
}
