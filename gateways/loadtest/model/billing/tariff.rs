//! What a provider charges, and on what terms it caches.

use std::time::Duration;

/// US dollars for a million tokens.
#[derive(Clone, Copy, Debug)]
pub struct Prices {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Tariff {
    pub prices: Prices,
    /// The prices of a whole request whose input has more than this many tokens.
    pub above: Option<(u64, Prices)>,
    /// How long a cache entry lasts after its last use, unless its marker asks for an hour.
    pub lifetime: Duration,
    /// A request finds only what was cached under its cache key, and nothing if it has none.
    pub needs_key: bool,
    /// Hidden reasoning, which is billed as output with every reply.
    pub thought_tokens: u64,
}

impl Default for Tariff {
    fn default() -> Self {
        Self {
            prices: Prices { input: 5.0, output: 25.0, cache_read: 0.5, cache_write: 6.25 },
            above: None,
            lifetime: Duration::from_secs(300),
            needs_key: false,
            thought_tokens: 0,
        }
    }
}

/// The tokens of one request. Each is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Input that was neither read from the cache nor written to it.
    pub uncached: u64,
    pub read: u64,
    pub written: u64,
    /// Written to an entry that lasts an hour, at twice the price of input.
    pub written_for_an_hour: u64,
    pub output: u64,
}

impl Tokens {
    pub fn input(&self) -> u64 {
        self.uncached + self.read + self.written + self.written_for_an_hour
    }
}

impl Tariff {
    pub fn dollars(&self, tokens: &Tokens) -> f64 {
        let dearer = self.above.filter(|(edge, _)| tokens.input() > *edge);
        let prices = dearer.map_or(self.prices, |(_, prices)| prices);
        let millionths = tokens.uncached as f64 * prices.input
            + tokens.read as f64 * prices.cache_read
            + tokens.written as f64 * prices.cache_write
            + tokens.written_for_an_hour as f64 * prices.input * 2.0
            + tokens.output as f64 * prices.output;
        millionths / 1e6
    }
}

/// A token is four bytes.
pub(super) fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}
