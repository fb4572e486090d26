//! How much the process takes on, and counts of what it has done.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tidecode_engine::config;
use tidecode_engine::provider::Usage;
use tidecode_engine::session::Millis;
use tokio::sync::Semaphore;

use crate::Error;

const TURNS_MAX: usize = 4_096;
const COMMANDS_MAX: usize = 1_024;
const QUEUED_PROMPTS_MAX: usize = 256;

pub struct Load {
    pub turns_max: usize,
    turns: AtomicUsize,
    commands_max: usize,
    /// A command beyond the limit waits here, since its turn has been accepted.
    pub commands: Semaphore,
    queued_max: usize,
    stats: Mutex<Stats>,
}

/// Since the process started.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub sessions_open: usize,
    /// Turns that hold a slot: not those that wait on an ask or a subagent.
    pub turns_running: usize,
    pub commands_running: usize,
    pub turns_completed: u64,
    pub turns_cancelled: u64,
    pub turns_failed: u64,
    pub prompts_refused: u64,
    pub retries: u64,
    pub usage: Usage,
    pub cost: f64,
    pub turn_latency: Latency,
    /// From a request to the end of its reply.
    pub reply_latency: Latency,
    pub call_latency: Latency,
}

/// A histogram.
#[derive(Clone, Debug, Default)]
pub struct Latency {
    /// How many fell in each of `BOUNDS_MS` and above the one before; the last is for all longer ones.
    pub buckets: [u64; Self::BOUNDS_MS.len() + 1],
    pub sum_ms: Millis,
}

impl Latency {
    pub const BOUNDS_MS: [Millis; 14] =
        [5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000, 120_000, 600_000];

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub(crate) fn add(&mut self, ms: Millis) {
        self.buckets[Self::BOUNDS_MS.partition_point(|bound| *bound < ms)] += 1;
        self.sum_ms += ms;
    }
}

impl Load {
    pub fn from_env() -> Result<Self, Error> {
        let limit = |name: &str, default| match config::var(name) {
            None => Ok(default),
            Some(text) => {
                text.parse::<u32>().ok().filter(|limit| *limit > 0).map(|limit| limit as usize).ok_or_else(|| {
                    Error::Invalid(format!("TIDECODE_{name} is `{text}`; set it to a whole number above 0"))
                })
            }
        };
        let commands_max = limit("MAX_COMMANDS", COMMANDS_MAX)?;
        Ok(Self {
            turns_max: limit("MAX_TURNS", TURNS_MAX)?,
            turns: AtomicUsize::new(0),
            commands_max,
            commands: Semaphore::new(commands_max),
            queued_max: limit("MAX_QUEUED", QUEUED_PROMPTS_MAX)?,
            stats: Mutex::default(),
        })
    }

    /// Admits a prompt to a session that has `ahead` prompts running or queued. The first gets a slot.
    pub fn admit(self: &Arc<Self>, ahead: usize) -> Result<Option<Slot>, Error> {
        let slot = (ahead == 0).then(|| self.slot());
        let (count, what, name) = if ahead > self.queued_max {
            (self.queued_max, "prompts are queued in this session", "QUEUED")
        } else if slot.is_some() && self.turns.load(Ordering::Relaxed) > self.turns_max {
            (self.turns_max, "turns are running", "TURNS")
        } else if slot.is_some() && self.commands.available_permits() == 0 {
            (self.commands_max, "commands are running", "COMMANDS")
        } else {
            return Ok(slot);
        };
        self.count(|stats| stats.prompts_refused += 1);
        Err(Error::Overloaded(format!("{count} {what}; try again shortly, or raise TIDECODE_MAX_{name}")))
    }

    /// A slot whatever the limit, for work that was accepted earlier.
    pub fn slot(self: &Arc<Self>) -> Slot {
        self.turns.fetch_add(1, Ordering::Relaxed);
        Slot(Arc::clone(self))
    }

    pub fn turns(&self) -> usize {
        self.turns.load(Ordering::Relaxed)
    }

    pub fn count<T>(&self, change: impl FnOnce(&mut Stats) -> T) -> T {
        change(&mut self.stats.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn stats(&self) -> Stats {
        Stats {
            turns_running: self.turns(),
            commands_running: self.commands_max - self.commands.available_permits(),
            ..self.count(|stats| stats.clone())
        }
    }
}

pub struct Slot(Arc<Load>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.turns.fetch_sub(1, Ordering::Relaxed);
    }
}
