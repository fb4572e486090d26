//! What stays when older results are masked: the newest ones, and those that the work still needs.

use std::collections::HashSet;
use std::path::Path;

use crate::model::ModelMessage;
use crate::session::transcript::calls;
use crate::session::view::result_tokens;
use crate::session::{Call, State};
use crate::tool::{Outcome, ToolKind};

/// At least this many tokens of the newest results stay.
pub(super) const WINDOW_TOKENS: u64 = 20_000;
/// So do this many steps.
pub(super) const WINDOW_STEPS: usize = 10;
/// A command that changes more files is a formatter or a build, and no edit.
const EDITED_BY_COMMAND_MAX: usize = 3;

/// The steps since the summary, with a running total of their results' tokens.
pub(super) struct Results {
    /// Each step's place in the messages.
    places: Vec<usize>,
    /// The tokens before each step, and then those of all.
    totals: Vec<u64>,
}

impl Results {
    /// Of the steps from the place `from` on.
    pub fn of(state: &State, from: usize) -> Self {
        let mut results = Self { places: Vec::new(), totals: vec![0] };
        let mut total = 0;
        for (at, entry) in state.entries_from_summary().filter(|(at, _)| *at >= from) {
            if let ModelMessage::Reply { parts, images, .. } = entry {
                let maskable = calls(parts).filter(|call| call.is_maskable() && !call.is_masked(false));
                total += maskable.map(|call| result_tokens(call, images)).sum::<u64>();
                results.places.push(at);
                results.totals.push(total);
            }
        }
        results
    }

    /// How many steps lay before the window when there were `steps` in all.
    fn steps_before_window(&self, steps: usize, window_tokens: u64) -> usize {
        let older_tokens = self.totals[steps].saturating_sub(window_tokens);
        let by_tokens = self.totals[..=steps].partition_point(|total| *total <= older_tokens) - 1;
        by_tokens.min(steps.saturating_sub(WINDOW_STEPS))
    }

    /// The place of the window's first step.
    pub fn window_start(&self, window_tokens: u64) -> Option<usize> {
        self.places.get(self.steps_before_window(self.places.len(), window_tokens)).copied()
    }

    pub fn fills_window(&self, window_tokens: u64) -> bool {
        self.places.len() >= WINDOW_STEPS && self.totals[self.places.len()] >= window_tokens
    }

    /// The tokens of results that lay before the window, added up over every request so far.
    pub fn tokens_read_in_vain(&self, window_tokens: u64) -> u64 {
        (0..=self.places.len()).map(|steps| self.totals[self.steps_before_window(steps, window_tokens)]).sum()
    }
}

/// The calls before `start` that the work still needs, newest first, each with its step's place. They hold the text of
/// the files that the steps from `edited_from` on have edited, and directories' instructions.
pub(super) fn needed_calls(state: &State, start: usize, edited_from: usize) -> Vec<(usize, &Call)> {
    let recent =
        state.placed_entries().filter(|(at, _)| *at >= edited_from).filter_map(|(at, _)| state.messages[at].as_step());
    let mut incomplete: HashSet<&Path> = recent.flat_map(|step| step.calls()).flat_map(edited_files).collect();
    let mut instructions = HashSet::new();
    let mut needed = Vec::new();
    for (at, entry) in state.placed_entries().rev() {
        let ModelMessage::Reply { parts, masked, .. } = entry else { continue };
        for call in calls(parts).rev().filter(|call| !call.is_masked(masked)) {
            let Some(outcome) = &call.outcome else { continue };
            let has_instructions = call.instructions_key().is_some_and(|key| instructions.insert(key));
            let has_text = outcome.seen.iter().any(|(path, _)| incomplete.contains(path.as_path()));
            if let Some(path) = whole_file(call, outcome) {
                incomplete.remove(path);
            }
            if at < start && (has_text || has_instructions) {
                needed.push((at, call));
            }
        }
    }
    needed
}

fn edited_files(call: &Call) -> Vec<&Path> {
    match &call.outcome {
        Some(outcome) if call.kind() == ToolKind::Edit => outcome.seen.iter().map(|(path, _)| path.as_path()).collect(),
        _ if call.changes.len() <= EDITED_BY_COMMAND_MAX => call.changes.iter().map(|it| it.path.as_path()).collect(),
        _ => Vec::new(),
    }
}

/// The file that the call showed in full, so that nothing earlier is needed to know it.
fn whole_file<'a>(call: &Call, outcome: &'a Outcome) -> Option<&'a Path> {
    let (path, _) = outcome.seen.first()?;
    (call.kind() == ToolKind::Read && outcome.unread.is_empty()).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(tokens: &[u64]) -> Results {
        let totals = (0..=tokens.len()).map(|steps| tokens[..steps].iter().sum()).collect();
        Results { places: (0..tokens.len()).collect(), totals }
    }

    #[test]
    fn the_window_is_the_shortest_that_has_enough_steps_and_tokens() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let size = |random: &mut fastrand::Rng| [0, 100, 2_000, 30_000][random.usize(..4)] * random.u64(..2);
            let tokens: Vec<u64> = (0..random.usize(1..80)).map(|_| size(&mut random)).collect();
            let wanted = WINDOW_TOKENS.min(tokens.iter().sum());
            let is_enough = |start: &usize| {
                tokens.len() - start >= WINDOW_STEPS.min(tokens.len()) && tokens[*start..].iter().sum::<u64>() >= wanted
            };
            assert_eq!(results(&tokens).window_start(WINDOW_TOKENS), (0..tokens.len()).rfind(is_enough), "{tokens:?}");
        }
    }

    #[test]
    fn a_result_counts_for_each_request_since_it_left_the_window() {
        let mut tokens = vec![0; WINDOW_STEPS + 3];
        tokens[0] = 5_000;
        tokens[1] = WINDOW_TOKENS;
        assert_eq!(results(&tokens).tokens_read_in_vain(WINDOW_TOKENS), 3 * 5_000);
    }
}
