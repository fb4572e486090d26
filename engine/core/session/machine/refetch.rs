//! Noticing a model that keeps fetching what was masked or summarised.

use super::window::WINDOW_STEPS;
use crate::session::view::result_tokens;
use crate::session::{Call, CallId, CallMasking, State};
use crate::tool::ToolKind;

/// So many within the last steps are more than chance.
const REFETCHES_MIN: usize = 3;
/// So are two, if they have this many times the tokens of all that was fetched between them.
const OUTWEIGHING: u64 = 2;
/// Bounds the search where results are small.
const SEARCHED_CALLS_MAX: usize = 1_000;
/// An abridged result has at least this much of the start and of the end.
const COMPARED_BYTES: usize = 600;

/// Whether the latest steps have fetched again several results that were among the newest `reach_tokens`.
pub(super) fn keeps_refetching(state: &State, reach_tokens: u64) -> bool {
    if state.view.masked_before.max(state.view.from) == 0 {
        return false;
    }
    let steps = || state.steps_from(0).rev();
    let recent = steps().take(WINDOW_STEPS).take_while(|(at, _)| *at >= state.view.measured_from);
    let recent_calls: Vec<usize> = recent.map(|(_, step)| step.calls().count()).collect();

    let mut tokens = 0;
    let newest_first = steps().flat_map(|(at, step)| step.calls().rev().map(move |call| (at, call)));
    let within_reach = newest_first.take(SEARCHED_CALLS_MAX).take_while(|(_, call)| {
        tokens += result_tokens(call, true);
        tokens <= reach_tokens
    });
    let calls: Vec<(usize, &Call)> = within_reach.collect();
    let is_refetch = |index: &usize| {
        let (_, call) = calls[*index];
        let earlier = || calls[index + 1..].iter().find(|(_, earlier)| repeats(call, earlier));
        call.is_maskable() && earlier().is_some_and(|(at, earlier)| is_gone(state, *at, earlier))
    };
    let refetches = |newest: usize| (0..newest.min(calls.len())).filter(is_refetch);
    // Only the latest step can have changed the answer.
    if recent_calls.first().is_none_or(|latest| refetches(*latest).next().is_none()) {
        return false;
    }
    let tokens_of = |index: usize| result_tokens(calls[index].1, true);
    let found: Vec<usize> = refetches(recent_calls.iter().sum()).take(REFETCHES_MIN).collect();
    if let [newer, older] = found[..] {
        let between: u64 = (newer + 1..older).map(tokens_of).sum();
        return tokens_of(newer) + tokens_of(older) >= OUTWEIGHING * between;
    }
    found.len() >= REFETCHES_MIN
}

/// The results from `start` on that are masked, and that the model has since fetched again.
pub(super) fn superseded(state: &State, start: usize) -> Vec<CallId> {
    let calls: Vec<_> =
        state.steps_from(start).flat_map(|(at, step)| step.calls().map(move |call| (at, call))).collect();
    let is_superseded = |index: &usize| {
        let (at, call) = calls[*index];
        let mut later = calls[index + 1..].iter().take(SEARCHED_CALLS_MAX);
        is_gone(state, at, call) && later.any(|(_, later)| repeats(later, call) && repeats(call, later))
    };
    (0..calls.len()).filter(is_superseded).map(|index| calls[index].1.id.clone()).collect()
}

fn is_gone(state: &State, at: usize, call: &Call) -> bool {
    let is_masked = call.is_masked(at < state.view.masked_before);
    // No window would have held one that was dropped.
    call.masking != CallMasking::Dropped && !state.is_carried(at) && (at < state.view.from || is_masked)
}

/// Whether `call` got nothing that `earlier` had not.
fn repeats(call: &Call, earlier: &Call) -> bool {
    let (Some(now), Some(then)) = (&call.outcome, &earlier.outcome) else { return false };
    if call.kind() == ToolKind::Read && earlier.kind() == ToolKind::Read && then.unread.is_empty() {
        return !now.seen.is_empty() && now.seen.first() == then.seen.first();
    }
    call.tool == earlier.tool && call.arguments == earlier.arguments && ends(&now.output) == ends(&then.output)
}

fn ends(text: &str) -> (&[u8], &[u8]) {
    let bytes = text.as_bytes();
    let count = COMPARED_BYTES.min(bytes.len());
    (&bytes[..count], &bytes[bytes.len() - count..])
}
