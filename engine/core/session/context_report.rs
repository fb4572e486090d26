//! What fills the model's context, and what its cache misses have cost.

use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::view::{BYTES_PER_TOKEN, result_tokens, tokens};
use super::{CacheMiss, CacheMisses, Call, Part, State, bounded_cost};
use crate::model::ModelMessage;
use crate::preamble::Fingerprint;

const LARGEST_RESULTS_MAX: usize = 5;
const MISSES_MAX: usize = 100;
const TITLE_BYTES_MAX: usize = 200;
/// About the size of the note that stands in for a masked result.
const MASKED_RESULT_TOKENS: u64 = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextReport {
    /// The size of the next request, without its prompt.
    pub tokens: u64,
    /// The context of the model that was used last.
    pub window: Option<u64>,
    pub parts: ContextParts,
    /// The largest first.
    pub largest_results: Vec<ResultSize>,
    /// How many results are masked.
    pub masked_count: usize,
    /// False if no reply has reported a use of a cache, so that no miss can be seen.
    pub is_cache_reported: bool,
    /// The latest 100, oldest first.
    pub misses: Vec<CacheMiss>,
    /// Of all misses.
    pub miss_count: usize,
    /// Of all misses whose cost is known, in US dollars.
    pub miss_cost: f64,
}

/// Estimated tokens, scaled so that they add up to the provider's count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContextParts {
    pub system_prompt: u64,
    pub instructions: u64,
    pub tools: u64,
    pub mcp: u64,
    pub summary: u64,
    /// With the files and notes that came with them.
    pub user_messages: u64,
    /// With their reasoning and their calls' arguments.
    pub replies: u64,
    pub results: u64,
    /// The notes that stand in for them.
    pub masked_results: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResultSize {
    pub tool: String,
    pub title: String,
    pub tokens: u64,
}

impl State {
    /// Like [`Self::context_tokens`], with the system prompt and the tools of the last request.
    pub fn next_request_tokens(&self) -> u64 {
        self.context_tokens(self.request.as_ref().map_or(0, |facts| (facts.preamble.bytes() / BYTES_PER_TOKEN) as u64))
    }
}

impl ContextReport {
    /// `state` must have all that the model sees loaded, and `misses` must have read its journal.
    pub fn new(state: &State, misses: CacheMisses) -> Self {
        let mut report = Self {
            tokens: state.next_request_tokens(),
            window: state.request.as_ref().map(|facts| facts.window),
            is_cache_reported: misses.is_cache_reported(),
            misses: misses.finish(),
            ..Self::default()
        };
        report.miss_count = report.misses.len();
        report.miss_cost = report.misses.iter().filter_map(|miss| miss.cost).fold(0.0, |a, b| bounded_cost(a + b));
        report.misses.drain(..report.miss_count.saturating_sub(MISSES_MAX));
        report.measure(state);
        report.largest_results.sort_by_key(|result| Reverse(result.tokens));
        report.largest_results.truncate(LARGEST_RESULTS_MAX);
        // In a session of format 1, the provider's count includes a system prompt and tools of unknown size.
        if state.request.is_some() {
            report.scale();
        } else {
            report.parts.system_prompt = report.tokens.saturating_sub(report.parts.total());
        }
        report
    }

    fn measure(&mut self, state: &State) {
        if let Some(facts) = &state.request {
            let size = |part: Fingerprint| (part.bytes / BYTES_PER_TOKEN) as u64;
            self.parts.system_prompt = size(facts.preamble.system);
            self.parts.instructions = size(facts.preamble.instructions);
            self.parts.tools = size(facts.preamble.tools);
            self.parts.mcp = size(facts.preamble.mcp);
        }
        for (at, entry) in state.placed_entries() {
            match entry {
                ModelMessage::User { .. } if Some(at) == state.view.summary => self.parts.summary += tokens(entry),
                ModelMessage::User { .. } => self.parts.user_messages += tokens(entry),
                ModelMessage::Reply { parts, masked, images, .. } => {
                    let mut rest = tokens(entry);
                    for part in parts {
                        if let Part::Call(call) = part {
                            rest = rest.saturating_sub(self.measure_result(call, call.is_masked(masked), images));
                        }
                    }
                    self.parts.replies += rest;
                }
            }
        }
    }

    /// Gives its tokens.
    fn measure_result(&mut self, call: &Call, is_masked: bool, images: bool) -> u64 {
        let Some(outcome) = &call.outcome else { return 0 };
        if is_masked {
            self.masked_count += 1;
            self.parts.masked_results += MASKED_RESULT_TOKENS;
            return MASKED_RESULT_TOKENS;
        }
        let tokens = result_tokens(call, images);
        let title = outcome.title.lines().next().unwrap_or_default();
        let title = title[..title.floor_char_boundary(TITLE_BYTES_MAX)].to_owned();
        self.parts.results += tokens;
        self.largest_results.push(ResultSize { tool: call.tool.clone(), title, tokens });
        tokens
    }

    fn scale(&mut self) {
        let estimate = u128::from(self.parts.total().max(1));
        let count = u128::from(self.tokens);
        let results = self.largest_results.iter_mut().map(|result| &mut result.tokens);
        for size in self.parts.each().into_iter().chain(results) {
            *size = (u128::from(*size) * count / estimate) as u64;
        }
        let rounded_off = self.tokens.saturating_sub(self.parts.total());
        if let Some(largest) = self.parts.each().into_iter().max() {
            *largest += rounded_off;
        }
    }
}

impl ContextParts {
    fn each(&mut self) -> [&mut u64; 9] {
        let Self { system_prompt, instructions, tools, mcp, summary, user_messages, replies, results, masked_results } =
            self;
        [system_prompt, instructions, tools, mcp, summary, user_messages, replies, results, masked_results]
    }

    fn total(&self) -> u64 {
        self.clone().each().into_iter().fold(0, |sum, tokens| sum.saturating_add(*tokens))
    }
}
