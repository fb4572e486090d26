//! How much the process takes on, and counts of what it has done.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidecode_core::model::Usage;
use tidecode_core::session::{Millis, SizeLimits, UserName};
use tidecode_sys::env;
use tidecode_sys::sync::lock;
use tokio::sync::Semaphore;

use crate::Error;

const TURNS_MAX: usize = 4_096;
const USER_TURNS_MAX: usize = 64;
/// How long a count of the turns that a user runs on all nodes is relied on.
const COUNT_LIFETIME: Duration = Duration::from_secs(1);
const COMMANDS_MAX: usize = 1_024;
const QUEUED_PROMPTS_MAX: usize = 256;
const TREE_SESSIONS_MAX: usize = 512;
const TURN_MB_MAX: usize = 128;
const SESSION_MB_MAX: usize = 1_024;

pub struct Load {
    pub turns_max: usize,
    turns: AtomicUsize,
    commands_max: usize,
    /// A command beyond the limit waits here, since its turn has been accepted.
    pub commands: Semaphore,
    queued_max: usize,
    pub tree_max: usize,
    pub sizes: SizeLimits,
    stats: Mutex<Stats>,
    user_turns_max: usize,
    shares: Mutex<HashMap<UserName, Share>>,
}

/// One user's part of the load.
#[derive(Default)]
struct Share {
    stats: Stats,
    /// When their turns on all nodes were last counted, and how many more may start before the next count.
    room: Option<(Instant, usize)>,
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
        let limit = |name, default| env::limit_var(name).map(|set| set.map_or(default, |set| set as usize));
        let commands_max = limit("MAX_COMMANDS", COMMANDS_MAX)?;
        Ok(Self {
            turns_max: limit("MAX_TURNS", TURNS_MAX)?,
            turns: AtomicUsize::new(0),
            commands_max,
            commands: Semaphore::new(commands_max),
            queued_max: limit("MAX_QUEUED", QUEUED_PROMPTS_MAX)?,
            tree_max: limit("MAX_TREE", TREE_SESSIONS_MAX)?,
            sizes: SizeLimits {
                turn_bytes: limit("MAX_TURN_MB", TURN_MB_MAX)? << 20,
                session_bytes: limit("MAX_SESSION_MB", SESSION_MB_MAX)? << 20,
            },
            stats: Mutex::default(),
            user_turns_max: limit("MAX_USER_TURNS", USER_TURNS_MAX)?,
            shares: Mutex::default(),
        })
    }

    /// Admits a prompt to a session that has `ahead` prompts running or queued. The first gets a slot.
    pub fn admit(self: &Arc<Self>, ahead: usize, user: Option<&UserName>) -> Result<Option<TurnSlot>, Error> {
        let slot = (ahead == 0).then(|| self.slot(user));
        let is_over = |user: &&UserName| self.share(user, |share| share.stats.turns_running) > self.user_turns_max;
        if let Some(user) = user.filter(|_| slot.is_some()).filter(is_over) {
            return Err(self.refuse_user(user));
        }
        let (count, what, name) = if ahead > self.queued_max {
            (self.queued_max, "prompts are queued in this session", "QUEUED")
        } else if slot.is_some() && self.turns.load(Ordering::Relaxed) > self.turns_max {
            (self.turns_max, "turns are running", "TURNS")
        } else if slot.is_some() && self.commands.available_permits() == 0 {
            (self.commands_max, "commands are running", "COMMANDS")
        } else {
            return Ok(slot);
        };
        Err(self.refuse(user, count, what, name))
    }

    fn refuse(&self, user: Option<&UserName>, count: usize, what: &str, name: &str) -> Error {
        self.count_for(user, |stats| stats.prompts_refused += 1);
        Error::Overloaded(format!("{count} {what}; try again shortly, or raise TIDECODE_MAX_{name}"))
    }

    pub fn has_turns(&self) -> bool {
        self.turns.load(Ordering::Relaxed) > 0
    }

    pub fn refuse_user(&self, user: &UserName) -> Error {
        self.refuse(Some(user), self.user_turns_max, "of your turns are running", "USER_TURNS")
    }

    /// Reserves one more of the user's turns, if the cached count is fresh and leaves room.
    pub fn take_room(&self, user: &UserName) -> bool {
        self.share(user, |share| {
            share.room = share.room.and_then(|(counted, room)| Some((counted, room.checked_sub(1)?)));
            share.room.is_some_and(|(counted, _)| counted.elapsed() < COUNT_LIFETIME)
        })
    }

    /// Like `take_room`, with a new count of the user's running turns on all nodes.
    pub fn recount(&self, user: &UserName, running: usize) -> bool {
        let room = self.user_turns_max.checked_sub(running + 1);
        self.share(user, |share| share.room = room.map(|room| (Instant::now(), room)));
        room.is_some()
    }

    fn share<T>(&self, user: &UserName, change: impl FnOnce(&mut Share) -> T) -> T {
        change(lock(&self.shares).entry(user.clone()).or_default())
    }

    /// A slot whatever the limit, for work that was accepted earlier.
    pub fn slot(self: &Arc<Self>, user: Option<&UserName>) -> TurnSlot {
        self.turns.fetch_add(1, Ordering::Relaxed);
        if let Some(user) = user {
            self.share(user, |share| share.stats.turns_running += 1);
        }
        TurnSlot(Arc::clone(self), user.cloned())
    }

    pub fn turns(&self) -> usize {
        self.turns.load(Ordering::Relaxed)
    }

    pub fn count<T>(&self, change: impl FnOnce(&mut Stats) -> T) -> T {
        change(&mut lock(&self.stats))
    }

    /// Counts for the process, and for the user too.
    pub fn count_for(&self, user: Option<&UserName>, change: impl Fn(&mut Stats)) {
        self.count(&change);
        if let Some(user) = user {
            self.share(user, |share| change(&mut share.stats));
        }
    }

    /// Open sessions and running commands are not counted by user.
    pub fn stats_of(&self, user: &UserName) -> Stats {
        self.share(user, |share| share.stats.clone())
    }

    pub fn stats(&self) -> Stats {
        Stats {
            turns_running: self.turns(),
            commands_running: self.commands_max - self.commands.available_permits(),
            ..self.count(|stats| stats.clone())
        }
    }
}

pub struct TurnSlot(Arc<Load>, Option<UserName>);

impl Drop for TurnSlot {
    fn drop(&mut self) {
        self.0.turns.fetch_sub(1, Ordering::Relaxed);
        if let Some(user) = &self.1 {
            self.0.share(user, |share| share.stats.turns_running -= 1);
        }
    }
}
