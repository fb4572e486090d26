//! Paying for a request that the provider began to answer, and that never finished.

use super::{PendingRequest, Tick};
use crate::billing::{Charge, UsageCause};
use crate::model::{ModelKey, Usage};
use crate::session::cache_misses::CACHE_LIFETIME_MS;
use crate::session::{Event, Millis, State, Step};

impl Tick<'_> {
    /// Call this while the request is still pending. False if the provider had not begun to answer it.
    pub(super) fn charge_failed_try(&mut self) -> bool {
        let Some(partial) = self.work.partial.take() else { return false };
        let sent = match &self.work.request {
            Some(PendingRequest::Reply { .. }) => self.state.step().map(|step| step.started),
            Some(PendingRequest::Summary(pending)) => pending.is_in_conversation.then_some(self.now),
            None => None,
        };
        let refreshed = self.work.keep_alive.as_ref().map_or(0, |keep_alive| keep_alive.used);
        let expected = sent.map(|sent| expected_input(self.state, &partial.model, sent, refreshed));
        let Charge { usage, cost, billing } = partial.charge(expected);
        self.emit(Event::UsageAdded { usage, cost, cause: Some(UsageCause::FailedTry), billing });
        true
    }
}

/// The size of a request that holds the conversation. What the last one left in the provider's cache counts as read
/// from there, if that request or a refresh came within the cache's lifetime.
fn expected_input(state: &State, model: &ModelKey, sent: Millis, refreshed: Millis) -> Usage {
    let tokens = state.next_request_tokens();
    let lifetime_ms = state.request.as_ref().and_then(|facts| facts.cache_lifetime_ms).unwrap_or(CACHE_LIFETIME_MS);
    let is_cached = |step: &&Step| {
        let uses_cache = step.usage.prompt_tokens() > step.usage.input_tokens;
        uses_cache && step.model == *model && sent.saturating_sub(step.started.max(refreshed)) <= lifetime_ms
    };
    let same_view = state.messages.iter().skip(state.view.measured_from).filter_map(|message| message.as_step());
    let last = same_view.rev().find(|step| step.usage.prompt_tokens() > 0);
    let cached = last.filter(is_cached).map_or(0, |step| step.usage.prompt_tokens().min(tokens));
    Usage { input_tokens: tokens - cached, cache_read_input_tokens: cached, ..Usage::default() }
}
