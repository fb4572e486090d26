//! The provider's time, by which cache entries expire.

use std::time::{Duration, Instant};

/// It stands still until it is stepped or set running, so a slow agent or machine loses no entry.
#[derive(Default)]
pub struct Clock {
    passed: Duration,
    /// Since when it runs, and how many times faster than real time.
    running: Option<(Instant, u32)>,
}

impl Clock {
    pub fn now(&self) -> Duration {
        self.passed + self.running.map_or(Duration::ZERO, |(since, speed)| since.elapsed() * speed)
    }

    pub fn step(&mut self, time: Duration) {
        self.passed += time;
    }

    pub fn set_speed(&mut self, speed: u32) {
        self.passed = self.now();
        self.running = Some((Instant::now(), speed));
    }
}
