//! How much room the model's context has, and where the messages begin that stay.

use super::window::{Results, WINDOW_TOKENS};
use super::{CompactionRules, ModelLimits, Tick};
use crate::model::ModelMessage;
use crate::session::view::{BYTES_PER_TOKEN, tokens};

const RESERVE_TOKENS: u64 = 20_000;
const RESERVE_TOKENS_MIN: u64 = 2_048;
/// What a summary on demand leaves as it is, and what stays on a small context.
const TAIL_TOKENS: std::ops::RangeInclusive<u64> = 2_000..=15_000;
/// The window leaves this much free, so that making room is not due again at once.
const HEADROOM_TOKENS: u64 = 30_000;
/// A summary that must be written keeps at most this many windows' worth, where results are few and talk is much.
const KEPT_WINDOWS_MAX: u64 = 5;
/// A file counts as being edited until this many windows' worth of results have followed its last edit.
const EDITED_WINDOWS: u64 = 3;

/// The request size at which a summary is due.
pub(super) fn threshold(model: &ModelLimits) -> u64 {
    let wanted = RESERVE_TOKENS.max(model.output);
    let half = model.context / 2;
    model.context - if wanted <= half { wanted } else { (model.context / 5).max(RESERVE_TOKENS_MIN).min(half) }
}

impl Tick<'_> {
    pub(super) fn leaves_room_to_work(&self, tokens: u64) -> bool {
        self.preamble_tokens() + tokens < self.model().map_or(0, |model| model.context) / 4 * 3
    }

    pub(super) fn rules(&self) -> Option<CompactionRules> {
        Some(self.work.turn_config.as_ref()?.compaction)
    }

    pub(super) fn preamble_tokens(&self) -> u64 {
        self.work.turn_config.as_ref().map_or(0, |turn_config| (turn_config.preamble_bytes / BYTES_PER_TOKEN) as u64)
    }

    pub(super) fn tokens_from(&self, start: usize) -> u64 {
        let entries = self.state.entries_from_summary();
        entries.filter(|(at, _)| *at >= start).map(|(_, entry)| tokens(entry)).sum()
    }

    /// The tokens that the conversation may have.
    pub(super) fn room(&self) -> u64 {
        self.model().map_or(0, threshold).saturating_sub(self.preamble_tokens())
    }

    /// The most tokens that may stay from before the window.
    pub(super) fn carry_budget(&self) -> u64 {
        self.room() / 4
    }

    pub(super) fn window_tokens(&self) -> u64 {
        self.state.view.window_tokens.unwrap_or(WINDOW_TOKENS)
    }

    /// The most tokens that the window's messages may have in all.
    pub(super) fn window_cap(&self) -> u64 {
        self.room().saturating_sub(HEADROOM_TOKENS).max(self.usual_tail_tokens()).min(self.room() / 2)
    }

    fn usual_tail_tokens(&self) -> u64 {
        (self.room() / 4).clamp(*TAIL_TOKENS.start(), *TAIL_TOKENS.end())
    }

    /// Where the window begins, as far as the context has room for it.
    pub(super) fn window_start(&self, window_tokens: u64) -> usize {
        let wanted = Results::of(self.state, 0).window_start(window_tokens).unwrap_or_default();
        wanted.max(self.start_within(self.window_cap()))
    }

    /// Where the edits begin whose files count as being edited.
    pub(super) fn edits_start(&self) -> usize {
        let tokens = EDITED_WINDOWS * WINDOW_TOKENS;
        let results = Results::of(self.state, 0);
        // Until then, the edits that the summary carries count too.
        results.window_start(tokens).filter(|_| results.fills_window(tokens)).unwrap_or_default()
    }

    /// Where the messages begin that stay beside a summary that is needed for room.
    pub(super) fn summary_start(&self) -> usize {
        if self.rules().is_some_and(|rules| rules.keep_tokens.is_some()) {
            return self.tail_start();
        }
        let window = self.window_tokens();
        self.window_start(window).max(self.start_within(KEPT_WINDOWS_MAX * window))
    }

    /// The same for a summary that is to leave little.
    pub(super) fn tail_start(&self) -> usize {
        let budget = self.rules().and_then(|rules| rules.keep_tokens).unwrap_or(self.usual_tail_tokens());
        self.start_within(budget.min(self.room() / 2))
    }

    pub(super) fn last_exchange(&self) -> usize {
        self.state.entries_from_summary().next_back().map_or(0, |(at, _)| at)
    }

    /// Where the newest messages begin that have `budget` tokens. A step is one message, so no call is parted from its
    /// result.
    fn start_within(&self, budget: u64) -> usize {
        let end = self.state.messages.len();
        let mut start = end;
        let mut total = 0;
        for (at, entry) in self.state.entries_from_summary().rev() {
            total += tokens(entry);
            // The newest message has not been read yet, so it stays if it fits at all.
            let unread =
                start == end && (matches!(entry, ModelMessage::User { .. }) || self.leaves_room_to_work(total));
            if Some(at) == self.state.view.summary || (total > budget && !unread) {
                break;
            }
            start = at;
        }
        start
    }
}
