//! Load shedding: refusing prompts while the process is behind with the turns that it has.
//!
//! No fixed number of turns says that: thousands may wait on their models, while a few hundred that do not fill two
//! cores. But a prompt passes the same queues as a turn's steps, so the time that it takes to be stored does.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tidecode_sys::sync::lock;

use crate::Error;
use crate::load::Load;

/// Below this many running turns nothing is refused: they finish soon even on a slow machine or disk.
const TURNS_ALWAYS_TAKEN: usize = 512;
const STORED_WITHIN: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Intake(Mutex<IntakeState>);

#[derive(Default)]
struct IntakeState {
    /// When each prompt came that is not stored yet, oldest first.
    waiting: Vec<Instant>,
    last_was_late: bool,
}

/// Counts a prompt from its arrival until it is committed.
pub struct IntakeSlot<'a>(&'a Intake, Instant);

impl Intake {
    fn lock(&self) -> MutexGuard<'_, IntakeState> {
        lock(&self.0)
    }

    /// While prompts are late, one at a time gets in. Once one is stored on time, all get in again.
    pub fn enter(&self, load: &Load) -> Result<IntakeSlot<'_>, Error> {
        let mut state = self.lock();
        let now = Instant::now();
        let is_behind = state.waiting.first().is_some_and(|came| state.last_was_late || now - *came > STORED_WITHIN);
        if is_behind && load.turns() >= TURNS_ALWAYS_TAKEN.min(load.turns_max / 2) {
            load.count(|stats| stats.prompts_refused += 1);
            return Err(Error::Overloaded("the server is behind with the turns that it has; try again shortly".into()));
        }
        state.waiting.push(now);
        Ok(IntakeSlot(self, now))
    }
}

impl Drop for IntakeSlot<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        if let Ok(at) = state.waiting.binary_search(&self.1) {
            state.waiting.remove(at);
        }
        state.last_was_late = self.1.elapsed() > STORED_WITHIN;
    }
}
