//! Keeping the provider's prompt cache alive while a step waits for a command, an ask or a subagent.

use super::turn::over_budget;
use super::{CacheRefresh, Tick, Ticket, TurnEffect};
use crate::billing::{Billing, Charge, UsageCause};
use crate::model::Usage;
use crate::session::{Event, Millis};

/// The time that a refresh gets to reach the provider, unless the lifetime is very short.
const MARGIN_MS: Millis = 30_000;
/// For prices by which a refresh is nearly free.
const REFRESHES_MAX: u32 = 50;

pub(super) struct KeepAlive {
    /// That of the request whose prompt is kept.
    ticket: Ticket,
    lifetime_ms: Millis,
    /// When the latest request that used the cache was sent.
    pub used: Millis,
    refreshes_left: u32,
    /// What a refresh should take and cost.
    estimate: Charge,
    /// When the refresh under way was sent.
    sent: Option<Millis>,
}

impl Tick<'_> {
    /// After a whole reply. Refreshes go on until they have cost as much as losing the cache would.
    pub(super) fn keep_cache_alive(&mut self, usage: &Usage) {
        self.stop_keep_alive();
        let (Some(model), Some(step)) = (self.model(), self.state.step()) else { return };
        let Some(lifetime_ms) = model.cache_lifetime_ms else { return };
        let is_cached = usage.cache_read_input_tokens > 0 || usage.cache_creation_input_tokens > 0;
        if !is_cached || step.calls().next().is_none() {
            return;
        }
        let tokens = usage.prompt_tokens();
        let rates = model.rates_or_usual();
        let usage = Usage { cache_read_input_tokens: tokens, output_tokens: 1, ..Usage::default() };
        let loss = tokens as f64 * rates.miss() / 1e6;
        let estimate = Charge {
            usage,
            cost: model.rates.map_or(0.0, |rates| rates.cost(&usage)),
            billing: Billing { model: Some(model.key.clone()), free: false, estimated: true },
        };
        self.work.keep_alive = Some(KeepAlive {
            ticket: self.tickets.request,
            lifetime_ms,
            used: step.started,
            refreshes_left: ((loss / rates.cost(&usage)) as u32).min(REFRESHES_MAX),
            estimate,
            sent: None,
        });
        self.schedule_refresh();
    }

    fn schedule_refresh(&mut self) {
        let Some(keep_alive) = self.work.keep_alive.as_ref().filter(|it| it.refreshes_left > 0) else { return };
        let due = keep_alive.used + keep_alive.lifetime_ms - MARGIN_MS.min(keep_alive.lifetime_ms / 4);
        self.effect(TurnEffect::WakeForCache { ticket: keep_alive.ticket, after_ms: due.saturating_sub(self.now) });
    }

    pub(super) fn refresh_cache(&mut self) {
        let is_waiting = self.state.step().is_some_and(|step| step.ended.is_none());
        let has_next_request = self.state.turn.as_ref().is_some_and(|turn| over_budget(turn).is_none());
        let Some(keep_alive) = &mut self.work.keep_alive else { return };
        // After a long reply, or on a machine that slept, there is nothing left to keep.
        let has_expired = self.now >= keep_alive.used + keep_alive.lifetime_ms;
        if !is_waiting || !has_next_request || has_expired || *self.draining {
            return;
        }
        keep_alive.refreshes_left = keep_alive.refreshes_left.saturating_sub(1);
        keep_alive.sent = Some(self.now);
        self.sink.effect(TurnEffect::RefreshCache(keep_alive.ticket));
    }

    pub(super) fn cache_refreshed(&mut self, ticket: Ticket, refresh: CacheRefresh) {
        let Some(keep_alive) = self.work.keep_alive.as_mut().filter(|it| it.ticket == ticket) else { return };
        let Some(sent) = keep_alive.sent.take() else { return };
        let has_failed = matches!(refresh, CacheRefresh::Failed(_));
        let charge = match refresh {
            CacheRefresh::Counted(charge) => charge,
            CacheRefresh::HungUp(partial) | CacheRefresh::Failed(Some(partial)) => {
                partial.charge(Some(keep_alive.estimate.usage))
            }
            CacheRefresh::Failed(None) => return,
        };
        keep_alive.used = sent;
        // A refresh that missed has paid for the whole prompt, and so might the next.
        let has_hit = !has_failed && charge.usage.cache_read_input_tokens >= charge.usage.prompt_tokens() / 2;
        self.add_refresh_cost(charge);
        if has_hit && ticket == self.tickets.request {
            self.schedule_refresh();
        }
    }

    /// A refresh that is still under way counts by its estimate.
    pub(super) fn stop_keep_alive(&mut self) {
        if let Some(KeepAlive { estimate, sent: Some(_), .. }) = self.work.keep_alive.take() {
            self.add_refresh_cost(estimate);
        }
    }

    fn add_refresh_cost(&mut self, Charge { usage, cost, billing }: Charge) {
        self.emit(Event::UsageAdded { usage, cost, cause: Some(UsageCause::CacheRefresh), billing });
    }
}
