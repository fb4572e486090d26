//! A deterministic simulation of several processes, sessions and clients, on the ownership and turn machines.
//!
//! One seed picks every action, delay and fault. `TIDECODE_SEED` sets the first seed, and `TIDECODE_SEEDS` how many
//! are run. With one seed, every step is printed.

mod checks;
mod clients;
mod faults;
mod process;
mod store;
mod work;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use fastrand::Rng;

use crate::session::{Millis, SessionId};
use checks::History;
use clients::SimulatedWatch;
use process::Process;
use store::Store;
pub use work::turn_config;

/// Clients act and faults happen for this long.
const BUSY_MS: Millis = 12_000;
/// Then all work must end within this time.
const CALM_MS: Millis = 120_000;
const START: Millis = 1_700_000_000_000;

type Action = Box<dyn FnOnce(&mut World)>;

struct World {
    random: Rng,
    now: Millis,
    /// By time, and then by the order in which they were scheduled.
    agenda: BTreeMap<(Millis, u64), Action>,
    counter: u64,
    /// Nodes with leases, or else processes on one machine, which hold file locks.
    is_cluster: bool,
    is_calm: bool,
    is_traced: bool,
    store: Store,
    processes: Vec<Process>,
    watches: Vec<SimulatedWatch>,
    history: History,
}

impl World {
    fn run(seed: u64, is_traced: bool) -> History {
        let mut random = Rng::with_seed(seed).fork();
        let mut world = Self {
            is_cluster: random.bool(),
            random,
            now: START,
            agenda: BTreeMap::new(),
            counter: 0,
            is_calm: false,
            is_traced,
            store: Store::default(),
            processes: Vec::new(),
            watches: Vec::new(),
            history: History::default(),
        };
        world.start_process(true);
        for _ in 0..2 {
            world.start_process(world.is_cluster);
            world.create_session();
        }
        world.after(0, World::act_as_client);
        world.after(1_000, World::inject_fault);
        world.advance(BUSY_MS);

        world.is_calm = true;
        world.ensure_server();
        for _ in 0..CALM_MS / 1_000 {
            world.answer_every_ask();
            world.advance(1_000);
            if world.unfinished().is_none() {
                break;
            }
        }
        world.check_end();
        world.history
    }

    fn advance(&mut self, duration: Millis) {
        let end = self.now + duration;
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end) {
            self.now = entry.key().0;
            entry.remove()(self);
        }
        self.now = end;
    }

    fn after(&mut self, delay: Millis, action: impl FnOnce(&mut Self) + 'static) {
        let number = self.next_number();
        self.agenda.insert((self.now + delay, number), Box::new(action));
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Mostly short, with a long tail.
    fn latency(&mut self) -> Millis {
        let most = if self.chance(8) { 600 } else { 12 };
        self.random.u64(..most)
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    fn fault(&mut self, percent: u32) -> bool {
        !self.is_calm && self.chance(percent)
    }

    fn any_session(&mut self) -> SessionId {
        self.random.choice(self.store.sessions.keys()).expect("there is a session").clone()
    }

    fn trace(&self, step: std::fmt::Arguments) {
        if self.is_traced {
            println!("{:>6} {step}", self.now - START);
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

#[test]
fn no_seed_breaks_an_invariant() {
    let first = setting("TIDECODE_SEED", 0);
    let count = setting("TIDECODE_SEEDS", 1_000);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run_share = |share: u64| {
        let mut seen = BTreeMap::<&str, u64>::new();
        for seed in (first + share..first + count).step_by(threads) {
            let Ok(history) = catch_unwind(|| World::run(seed, count == 1)) else {
                panic!("to replay: TIDECODE_SEED={seed} TIDECODE_SEEDS=1 cargo test -p tidecode-core no_seed");
            };
            for (what, times) in history.counts {
                *seen.entry(what).or_default() += times;
            }
        }
        seen
    };
    let shares: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads as u64).map(|share| scope.spawn(move || run_share(share))).collect();
        running.into_iter().map(|thread| thread.join().expect("every seed passes")).collect()
    });
    for what in checks::SITUATIONS {
        let times: u64 = shares.iter().filter_map(|seen| seen.get(what)).sum();
        println!("{times:>10} {what}");
        assert!(times > 0 || count < 1_000, "no seed had this: {what}");
    }
}

#[test]
fn a_seed_gives_the_same_run_each_time() {
    assert_eq!(World::run(7, false), World::run(7, false));
}
