//! Bills a script's requests as a provider would, and reports the tokens in each reply's usage.
//!
//! `ScriptedModel::new(meter.bill(script))` serves the script, and the [`Meter`] then has the bill and the clock.

mod blocks;
mod cache;
mod clock;
mod tariff;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidecode_sys::sync::lock;

use super::{Reply, Request, ScriptedProtocol};
use cache::Cache;
use clock::Clock;
use tariff::tokens_in;
pub use tariff::{Prices, Tariff, Tokens};

const MARKERS_MAX: usize = 4;
/// The least output that Responses lets a request ask for. Such a request is there to keep the cache alive.
const REFRESH_TOKENS_MAX: u64 = 16;

/// What one request cost.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    /// The request's index.
    pub request: usize,
    pub tokens: Tokens,
    pub dollars: f64,
    /// It asked for almost no output, and the script did not see it.
    pub is_refresh: bool,
}

/// Clones share the bill, the cache and the clock.
#[derive(Clone, Default)]
pub struct Meter {
    tariff: Tariff,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    clock: Clock,
    /// By model and cache key.
    caches: HashMap<(String, String), Cache>,
    charges: Vec<Charge>,
}

impl Meter {
    pub fn new(tariff: Tariff) -> Self {
        Self { tariff, state: Arc::default() }
    }

    /// The same script, billed. A reply with an error status costs nothing and caches nothing.
    pub fn bill<S: FnMut(&Request) -> Reply>(&self, mut script: S) -> impl FnMut(&Request) -> Reply + use<S> {
        let meter = self.clone();
        move |request| meter.answer(request, &mut script)
    }

    /// The bill so far.
    pub fn dollars(&self) -> f64 {
        lock(&self.state).charges.iter().map(|charge| charge.dollars).sum()
    }

    /// Each billed request so far, in order.
    pub fn charges(&self) -> Vec<Charge> {
        lock(&self.state).charges.clone()
    }

    pub fn step_clock(&self, time: Duration) {
        lock(&self.state).clock.step(time);
    }

    /// Runs the clock at `speed` times real time. It starts out stopped.
    pub fn run_clock(&self, speed: u32) {
        lock(&self.state).clock.set_speed(speed);
    }

    pub fn stop_clock(&self) {
        self.run_clock(0);
    }

    fn answer(&self, request: &Request, script: &mut impl FnMut(&Request) -> Reply) -> Reply {
        let now = lock(&self.state).clock.now();
        let blocks = if blocks::needs_markers(request) {
            let blocks = blocks::by_marker(request.json());
            if blocks.iter().filter(|block| block.breakpoint.is_some()).count() > MARKERS_MAX {
                return Reply::error(400, "A maximum of 4 blocks with cache_control may be provided.");
            }
            blocks
        } else {
            blocks::by_message(request.json())
        };
        let refresh_limit = output_limit(request).filter(|limit| *limit <= REFRESH_TOKENS_MAX);
        let reply = match refresh_limit {
            Some(0) => Reply::empty().finish_length(),
            Some(_) => Reply::text("I").finish_length(),
            None => script(request),
        };
        if reply.plain.is_some() {
            return reply;
        }

        let mut state = lock(&self.state);
        let mut tokens = match self.cache_name(request) {
            Some(name) => state.caches.entry(name).or_default().serve(blocks, now, self.tariff.lifetime),
            None => Cache::default().serve(blocks, now, self.tariff.lifetime),
        };
        tokens.output = refresh_limit.unwrap_or_else(|| tokens_in(reply.output_bytes()) + self.tariff.thought_tokens);
        let protocol = request.protocol().unwrap_or(ScriptedProtocol::Chat);
        if protocol == ScriptedProtocol::Gemini {
            // Its implicit cache has no price for a write.
            tokens.uncached += std::mem::take(&mut tokens.written);
        }
        let is_refresh = refresh_limit.is_some();
        let dollars = self.tariff.dollars(&tokens);
        state.charges.push(Charge { request: request.index, tokens, dollars, is_refresh });

        let written = tokens.written + tokens.written_for_an_hour;
        let reply = reply.usage(tokens.input(), tokens.output).cached(tokens.read, written);
        if is_refresh && protocol != ScriptedProtocol::Gemini && request.json()["stream"] != true {
            return Reply::json(protocol.cut_short(reply.ending));
        }
        reply
    }

    /// `None` if the request reaches no cache that a later one could find.
    fn cache_name(&self, request: &Request) -> Option<(String, String)> {
        let body = request.json();
        // Gemini names the model in the path.
        let model = body["model"].as_str().unwrap_or(&request.path).to_owned();
        if !self.tariff.needs_key {
            return Some((model, String::new()));
        }
        let header = || ["x-session-affinity", "x-session-id"].into_iter().find_map(|name| request.header(name));
        Some((model, body["prompt_cache_key"].as_str().or_else(header)?.to_owned()))
    }
}

fn output_limit(request: &Request) -> Option<u64> {
    let places = ["/max_tokens", "/max_completion_tokens", "/max_output_tokens", "/generationConfig/maxOutputTokens"];
    places.into_iter().find_map(|place| request.json().pointer(place)?.as_u64())
}
