//! Noticing a model that keeps fetching what was masked or summarised.

use super::window::WINDOW_STEPS;
use crate::session::view::result_tokens;
use crate::session::{Call, State};
use crate::tool::ToolKind;

/// This many within the last steps are more than chance.
const REFETCHES_MIN: usize = 3;
/// Bounds the search where results are small.
const SEARCHED_CALLS_MAX: usize = 1_000;
/// An abridged result has at least this much of the start and of the end.
const COMPARED_BYTES: usize = 600;

/// Whether the latest steps have fetched again several results that were among the newest `reach_tokens`.
pub(super) fn keeps_refetching(state: &State, reach_tokens: u64) -> bool {
    if state.view.masked_before.max(state.view.from) == 0 {
        return false;
    }
    let steps = || state.messages.iter().enumerate().rev().filter_map(|(at, message)| Some((at, message.as_step()?)));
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
    let count = |newest: usize| (0..newest.min(calls.len())).filter(is_refetch).count();
    // Only the latest step can have changed the answer.
    recent_calls.first().is_some_and(|latest| count(*latest) > 0) && count(recent_calls.iter().sum()) >= REFETCHES_MIN
}

fn is_gone(state: &State, at: usize, call: &Call) -> bool {
    let is_masked = at < state.view.masked_before && call.is_masked_with_step();
    !state.is_carried(at) && (at < state.view.from || is_masked)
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
