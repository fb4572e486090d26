//! A request that only renews the provider's prompt cache.

use std::sync::Arc;

use tidecode_core::billing::Charge;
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
            let mut latest = None;
            while let Some(update) = updates.recv().await {
                match update {
                    StreamUpdate::Events(mut events) => match events.pop() {
                        Some(StreamEvent::Finished { usage, cost, billing, .. }) => {
                            return CacheRefresh::Counted(Charge { usage, cost, billing });
                        }
                        _ => {
                            if let Some(partial) = latest.take_if(|_| !is_limited) {
                                return CacheRefresh::HungUp(partial);
                            }
                        }
                    },
                    StreamUpdate::Partial(partial) => latest = Some(partial),
                    StreamUpdate::Retry { .. } | StreamUpdate::Failed(_) => break,
                }
            }
            CacheRefresh::Failed(latest)
        }
    }
}
