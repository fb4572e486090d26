//! The line on a terminal that says what a command waits for, and for how long it has.

use std::io::{self, IsTerminal, Write};
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const TICK: Duration = Duration::from_secs(1);
const ERASE: &str = "\r\x1b[K";

/// Gives the text to write to stderr, so that its owner can keep that in order with other output.
pub struct Waiting {
    /// A pipe or a log gets no such line.
    is_possible: bool,
    since: Instant,
    /// Above zero while the line is on the screen.
    seconds_shown: u32,
}

impl Waiting {
    pub fn new() -> Self {
        let is_possible = io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
        Self { is_possible, since: Instant::now(), seconds_shown: 0 }
    }

    /// Returns when the line is to be drawn, or drawn again.
    pub async fn due(&self) {
        if !self.is_possible {
            return std::future::pending().await;
        }
        sleep_until(self.since + TICK * (self.seconds_shown + 1)).await;
    }

    pub fn draw(&mut self, what: &str) -> String {
        self.seconds_shown = self.since.elapsed().as_secs().try_into().unwrap_or_default();
        // Wrapping is off meanwhile, since only one row can be erased.
        format!("{ERASE}\x1b[?7l{what} ({} s)\x1b[?7h", self.seconds_shown)
    }

    /// Starts the count again, and gives what erases the line if it is there.
    pub fn reset(&mut self) -> Option<&'static str> {
        self.since = Instant::now();
        (std::mem::take(&mut self.seconds_shown) > 0).then_some(ERASE)
    }
}

/// Does `work`, which must print nothing, and shows `what` if that takes more than a moment.
pub async fn waiting<T>(what: &str, work: impl Future<Output = T>) -> T {
    struct Shown(Waiting);

    impl Drop for Shown {
        fn drop(&mut self) {
            write(self.0.reset().unwrap_or_default());
        }
    }

    let mut shown = Shown(Waiting::new());
    let mut work = pin!(work);
    loop {
        tokio::select! {
            result = &mut work => return result,
            () = shown.0.due() => write(&shown.0.draw(what)),
        }
    }
}

/// A closed stderr must not fail the command.
fn write(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}
