//! When old results are masked and when a summary is written: to save money, to stay below a dearer tier, and to fit
//! the model's context. Both change only what the model sees.

use super::compaction::{Trigger, head};
use super::refetch::{keeps_refetching, superseded};
use super::room::threshold;
use super::window::{Results, WINDOW_TOKENS, needed_calls};
use super::{CompactionRules, ModelLimits, Tick};
use crate::model::ModelMessage;
use crate::session::transcript::calls;
use crate::session::view::{result_tokens, tokens};
use crate::session::{CallId, CallMasking, Event, Message, Step};

/// Less than this is not worth a summary, which would be about as long.
const SUMMED_TOKENS_MIN: u64 = 500;
const SUMMARY_TOKENS: u64 = 2_000;
/// A summary loses detail, so one that only saves money waits until it replaces this many steps or windows' worth.
const SUMMED_STEPS_MIN: usize = 100;
const SUMMED_WINDOWS_MIN: u64 = 2;
/// A change waits until keeping things has cost this many times its price, since the session may end at any step.
const PAYBACK: f64 = 1.5;
/// After a summary has failed, none is tried for money until this many more messages have come.
const MESSAGES_AFTER_FAILURE: usize = 100;
const WIDENING: u64 = 4;

/// What masking everything before the window would do.
struct Masking {
    /// The place of the window's first message.
    start: usize,
    spared: Vec<CallId>,
    freed: u64,
    /// The tokens after the first change, which the provider's cache would no longer have.
    rewritten: u64,
}

impl Tick<'_> {
    /// Before a request. True if something else must come first: a summary, or loading results that are back.
    pub(super) fn make_room(&mut self) -> bool {
        let Some(rules) = self.rules().filter(|rules| rules.auto && !self.work.tried.compaction) else { return false };
        if rules.mask {
            self.drop_excess_results();
        }
        if rules.max_messages > 0 && self.state.entries_from_summary().count() >= rules.max_messages {
            let newest = self.state.entries_from_summary().rev().take((rules.max_messages / 2).max(1));
            let kept = newest.last().map_or(0, |(at, _)| at).max(self.tail_start());
            if head(self.state, kept).count() > 1 {
                self.start_summary(Trigger::Messages, kept);
                return true;
            }
        }
        if self.restore_results() {
            return true;
        }
        if !rules.keep_history {
            self.save_money(rules);
        }
        if self.work.request.is_none() {
            self.fit_context(rules);
        }
        self.work.request.is_some()
    }

    /// A step whose results fill the context would be summarised away unread, and the model would make it again.
    fn drop_excess_results(&mut self) {
        let Some(step) = self.state.step() else { return };
        let shown = || step.calls().filter(|call| call.is_maskable() && !call.is_masked(false));
        if self.leaves_room_to_work(shown().map(|call| result_tokens(call, true)).sum()) {
            return;
        }
        let mut tokens_left = self.room() / 2;
        let mut call_ids = Vec::new();
        for call in shown() {
            match tokens_left.checked_sub(result_tokens(call, true)) {
                Some(left) => tokens_left = left,
                None => call_ids.push(call.id.clone()),
            }
        }
        if !call_ids.is_empty() {
            self.emit(Event::ResultsDropped { call_ids });
        }
    }

    /// Brings masked results back if the model keeps fetching them, or if an undo has left too few.
    fn restore_results(&mut self) -> bool {
        let view = &self.state.view;
        let mut window = self.window_tokens();
        let is_short = || !Results::of(self.state, view.masked_before).fills_window(window);
        // The call that fetched one of these again may be gone.
        let has_superseded = || {
            let steps = self.state.messages[view.from..].iter().filter_map(Message::as_step);
            steps.flat_map(Step::calls).any(|call| call.masking == CallMasking::Always)
        };
        if window < self.window_cap() && keeps_refetching(self.state, window * WIDENING) {
            window = (window * WIDENING).min(self.window_cap());
        } else if !(view.is_shortened && (has_superseded() || (view.masked_before > view.from && is_short()))) {
            return false;
        }
        let start = self.window_start(window).min(self.state.view.masked_before);
        let spared = self.spared(start).0;
        self.mask(start, spared, window, true);
        self.work.has_restored = true;
        // Large results lie in blobs, which are read as a turn is set up.
        self.work.turn_config = None;
        true
    }

    fn save_money(&mut self, rules: CompactionRules) {
        let Some(model) = self.model() else { return };
        let rates = model.rates_or_usual();
        let near_edge = model.tier_edge.map_or(u64::MAX, |edge| edge / 10 * 9);
        let window = self.window_tokens();
        let size = self.state.context_tokens(self.preamble_tokens());
        if rates.cache_read <= 0.0 || size <= window {
            return;
        }
        let results = Results::of(self.state, self.state.view.masked_before);
        let masking = self.masking(results.window_start(window).unwrap_or_default());
        let is_cold = self.is_cache_cold();
        let is_masking_due = if is_cold || size >= near_edge {
            masking.freed >= window / 4
        } else {
            let wasted = results.tokens_read_in_vain(window) as f64 * rates.cache_read;
            masking.freed >= window && wasted >= PAYBACK * masking.rewritten as f64 * rates.miss()
        };
        let is_masking_due = is_masking_due && rules.mask;

        let start = Results::of(self.state, 0).window_start(window).unwrap_or_default();
        let left = size.saturating_sub(if is_masking_due { masking.freed } else { 0 });
        // Masking would lose the cache anyway.
        let rewritten = if is_masking_due || is_cold { 0 } else { self.tokens_from(start) };
        let since_failure = self.state.view.failed_summary.map(|at| self.state.messages.len().abs_diff(at));
        if since_failure.is_none_or(|messages| messages >= MESSAGES_AFTER_FAILURE) {
            let kept = (left >= near_edge).then(|| self.summary_start());
            if let Some(kept) = kept.filter(|kept| self.freed_by_summary(*kept) >= window) {
                return self.start_summary(Trigger::Cost, kept);
            }
            if rules.mask && self.summary_pays(start, size, rewritten) {
                return self.start_summary(Trigger::Cost, start);
            }
        }
        if is_masking_due {
            self.mask_batch(masking);
        }
    }

    /// Weighs what masking leaves of the steps before `start`, read again by each later request, against a summary.
    fn summary_pays(&self, start: usize, size: u64, rewritten: u64) -> bool {
        let Some(rates) = self.model().map(ModelLimits::rates_or_usual) else { return false };
        let price = size as f64 * rates.cache_read
            + SUMMARY_TOKENS as f64 * (rates.output + rates.uncached())
            + rewritten as f64 * rates.miss();
        let pays_without = |is_carried: &dyn Fn(usize) -> bool| {
            let mut steps = 0;
            let mut residue = 0;
            let mut read_in_vain = 0;
            for (_, entry) in self.state.entries_from_summary().filter(|(at, _)| *at < start && !is_carried(*at)) {
                if let ModelMessage::Reply { model, parts, images, .. } = entry {
                    steps += 1;
                    residue += tokens(ModelMessage::Reply { model, parts, masked: true, images });
                    read_in_vain += residue;
                }
            }
            (steps >= SUMMED_STEPS_MIN || residue >= SUMMED_WINDOWS_MIN * self.window_tokens())
                && residue >= 2 * SUMMARY_TOKENS
                && read_in_vain as f64 * rates.cache_read >= PAYBACK * price
        };
        // Finding what a summary would carry takes longer, so that comes second.
        pays_without(&|_| false) && {
            let selection = self.selection(start);
            pays_without(&|at| selection.has(at))
        }
    }

    fn fit_context(&mut self, rules: CompactionRules) {
        let Some(threshold) = self.model().map(threshold) else { return };
        let mut size = self.state.context_tokens(self.preamble_tokens());
        if size < threshold / 5 * 4 {
            return;
        }
        let window = self.window_tokens();
        let masking = self.masking(self.window_start(window).max(self.state.view.masked_before));
        // Masking costs the provider's prompt cache, so it waits until it frees a good deal.
        let has_window = masking.start < self.state.messages.len();
        if rules.mask && has_window && masking.freed >= threshold / 10 {
            size = size.saturating_sub(masking.freed);
            self.mask_batch(masking);
        }
        if size < threshold {
            return;
        }
        // The provider's count may show that the estimates are far too low.
        let estimate = self.preamble_tokens() + self.state.entries().map(tokens).sum::<u64>();
        let mut kept = self.summary_start();
        if size > 2 * estimate && self.freed_by_summary(kept) < SUMMED_TOKENS_MIN {
            kept = self.last_exchange();
        }
        if self.freed_by_summary(kept).saturating_mul(size) / estimate.max(1) >= SUMMED_TOKENS_MIN {
            self.start_summary(Trigger::Tokens, kept);
        }
    }

    fn masking(&self, start: usize) -> Masking {
        let (spared, spared_tokens) = self.spared(start);
        let mut freed = 0;
        let mut first_change = start;
        for (at, entry) in self.state.entries_from_summary().filter(|(at, _)| *at < start) {
            let ModelMessage::Reply { parts, masked, images, .. } = entry else { continue };
            for call in calls(parts).filter(|call| call.is_maskable() && !call.is_masked(masked)) {
                freed += result_tokens(call, images);
                if at < first_change && !spared.contains(&call.id) {
                    first_change = at;
                }
            }
        }
        let freed = freed.saturating_sub(spared_tokens);
        Masking { start, spared, freed, rewritten: self.tokens_from(first_change).saturating_sub(freed) }
    }

    /// The results before `start` that stay, and their tokens.
    fn spared(&self, start: usize) -> (Vec<CallId>, u64) {
        let mut spared = Vec::new();
        let mut total = 0;
        for (at, call) in needed_calls(self.state, start, self.edits_start()) {
            let tokens = result_tokens(call, true);
            if at >= self.state.view.from && call.is_maskable() && total + tokens <= self.carry_budget() {
                spared.push(call.id.clone());
                total += tokens;
            }
        }
        (spared, total)
    }

    fn mask_batch(&mut self, masking: Masking) {
        // A window that was widened shrinks again, or it would stay wide after the work has moved on.
        let window = if self.work.has_restored { self.window_tokens() } else { self.window_tokens() / 2 };
        self.mask(masking.start, masking.spared, window, false);
    }

    fn mask(&mut self, start: usize, spared: Vec<CallId>, window_tokens: u64, restores: bool) {
        let Some(first_kept) = self.state.messages.get(start) else { return };
        let window_tokens = Some(window_tokens).filter(|tokens| *tokens > WINDOW_TOKENS);
        let superseded = superseded(self.state, start.max(self.state.view.from));
        self.emit(Event::ContextTruncated {
            before: first_kept.id().clone(),
            spared,
            superseded,
            window_tokens,
            restores,
        });
        self.drop_bound_reasoning();
    }

    /// A provider that has refused reasoning after a change to what came before it would do so again.
    pub(super) fn drop_bound_reasoning(&mut self) {
        if self.state.view.reasoning_from > 0 {
            self.emit(Event::ReasoningDropped);
        }
    }

    /// Whether the next request misses the provider's cache whatever it holds.
    fn is_cache_cold(&self) -> bool {
        let refreshed = self.work.keep_alive.as_ref().map_or(0, |keep_alive| keep_alive.used);
        let is_warm = |model: &ModelLimits| {
            let latest = self.state.steps().rev().find(|step| step.model == model.key && step.finish.is_some());
            latest.is_some_and(|step| model.may_have_cached(step.started.max(refreshed), self.now))
        };
        self.work.has_restored || !self.model().is_some_and(is_warm)
    }
}
