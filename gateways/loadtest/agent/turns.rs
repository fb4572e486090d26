//! The turns in flight, as the client sees them.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tidecode_sys::sync::lock;
use tokio::sync::oneshot;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Marks a word with the present time. [`Turns`] takes the mark off again, and notes how long it travelled.
pub fn stamp(word: &str) -> String {
    format!("{word}@{} ", EPOCH.elapsed().as_micros())
}

/// Clones share their state. Events of a session with no turn in flight are ignored.
#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    live: HashMap<String, Turn>,
    delays: Vec<Duration>,
    asks: Vec<String>,
    events: u64,
    broken: Option<String>,
}

struct Turn {
    text: String,
    /// Where the last word starts, which the next delta may continue.
    word: usize,
    started: bool,
    done: oneshot::Sender<Result<String, String>>,
}

impl Turns {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub fn started(&self, session: &str) {
        if let Some(turn) = self.lock().live.get_mut(session) {
            turn.started = true;
        }
    }

    pub fn delta(&self, session: &str, delta: &str) {
        let state = &mut *self.lock();
        let Some(turn) = state.live.get_mut(session) else { return };
        state.events += 1;
        for piece in delta.split_inclusive(' ') {
            turn.text.push_str(piece);
            let Some(word) = turn.text[turn.word..].strip_suffix(' ') else { continue };
            if let Some((word, Ok(sent))) = word.split_once('@').map(|(word, sent)| (word, sent.parse())) {
                state.delays.push(EPOCH.elapsed().saturating_sub(Duration::from_micros(sent)));
                turn.text.truncate(turn.word + word.len());
                turn.text.push(' ');
            }
            turn.word = turn.text.len();
        }
    }

    pub fn asked(&self, session: &str, ask: &str) {
        let mut state = self.lock();
        if state.live.contains_key(session) {
            state.events += 1;
            state.asks.push(ask.to_owned());
        }
    }

    /// Counts only after [`Self::started`]: an agent may say more than once that the turn before has ended.
    pub fn finished(&self, session: &str) {
        let mut state = self.lock();
        if state.live.get(session).is_some_and(|turn| turn.started)
            && let Some(turn) = state.live.remove(session)
        {
            let _ = turn.done.send(Ok(turn.text));
        }
    }

    pub fn failed(&self, session: &str, reason: &str) {
        if let Some(turn) = self.lock().live.remove(session) {
            let _ = turn.done.send(Err(reason.to_owned()));
        }
    }

    /// Fails every turn in flight, and every later one.
    pub fn broken(&self, reason: &str) {
        let mut state = self.lock();
        state.broken = Some(reason.to_owned());
        for (_, turn) in state.live.drain() {
            let _ = turn.done.send(Err(reason.to_owned()));
        }
    }

    /// Call before the prompt is sent. Gives the turn's text, or why it failed.
    pub(crate) fn expect(&self, session: &str) -> Result<oneshot::Receiver<Result<String, String>>, String> {
        let mut state = self.lock();
        if let Some(reason) = &state.broken {
            return Err(reason.clone());
        }
        let (done, outcome) = oneshot::channel();
        state.events += 1;
        state.live.insert(session.to_owned(), Turn { text: String::new(), word: 0, started: false, done });
        Ok(outcome)
    }

    /// Grows for as long as the agent makes progress.
    pub(crate) fn events(&self) -> u64 {
        self.lock().events
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.lock().live.len()
    }

    pub(crate) fn stamps_seen(&self) -> usize {
        self.lock().delays.len()
    }

    pub(crate) fn take_delays(&self) -> Vec<Duration> {
        std::mem::take(&mut self.lock().delays)
    }

    pub(crate) fn asks_seen(&self) -> usize {
        self.lock().asks.len()
    }

    pub(crate) fn take_asks(&self) -> Vec<String> {
        std::mem::take(&mut self.lock().asks)
    }
}
