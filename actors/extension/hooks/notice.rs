//! The hooks that are only told of something. No turn waits for them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use actix::ArbiterHandle;
use serde_json::{Value, json};
use tidecode_config::Hook;
use tidecode_core::session::{Event, SessionId, State, Step};
use tidecode_sys::sync::lock;
use tokio::sync::Semaphore;

use super::{Hooks, shell};

const WAITING_MAX: u32 = 16_384;
const AT_ONCE_MAX: usize = 32;

pub struct HookNotice {
    hooks: Hooks,
    hook: Hook,
    input: Value,
}

/// Delivers notices, and knows when it has none left.
#[derive(Clone)]
pub struct HookDispatcher {
    arbiter: ArbiterHandle,
    waiting: Arc<Semaphore>,
    at_once: Arc<Semaphore>,
    /// The sessions that end with this process.
    open: Arc<Mutex<HashMap<SessionId, Hooks>>>,
}

impl HookDispatcher {
    pub fn new(arbiter: ArbiterHandle) -> Self {
        let waiting = Arc::new(Semaphore::new(WAITING_MAX as usize));
        let at_once = Arc::new(Semaphore::new(AT_ONCE_MAX));
        Self { arbiter, waiting, at_once, open: Arc::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<SessionId, Hooks>> {
        lock(&self.open)
    }

    pub(super) fn take_open(&self, session: &SessionId) -> Option<Hooks> {
        self.open().remove(session)
    }

    /// Delivers what is due, and then ends the open sessions.
    pub async fn finish(&self) {
        let delivered = async || drop(tokio::time::timeout(shell::WAIT, self.waiting.acquire_many(WAITING_MAX)).await);
        delivered().await;
        let open = std::mem::take(&mut *self.open());
        for hooks in open.values() {
            hooks.end_session();
        }
        delivered().await;
    }
}

impl HookNotice {
    pub fn send(self) {
        let Self { hooks, hook, input } = self;
        let hook = hook.name();
        let dispatcher = hooks.0.dispatcher.clone();
        let Ok(place) = dispatcher.waiting.try_acquire_owned() else {
            return tracing::warn!("a {hook} hook is skipped: too many are waiting");
        };
        let lease = hooks.0.plugins.lease();
        dispatcher.arbiter.spawn(async move {
            let _lease = lease;
            let _permits = (place, dispatcher.at_once.acquire().await);
            for cause in hooks.invoke_all(&hook, &input).await.into_iter().filter_map(Result::err) {
                tracing::warn!("{cause}");
            }
        });
    }
}

impl Hooks {
    /// What the event calls for. A subagent's asks are also its parent's, and its turn is a part of its parent's.
    pub fn notice(&self, state: &State, event: &Event) -> Option<HookNotice> {
        let ended = |status: &str, error: Option<&str>| {
            // A compaction is a turn without steps.
            let text =
                state.steps().next_back().filter(|step| state.last_turn() == Some(&step.turn_id)).map(Step::text);
            (Hook::TurnEnd, json!({ "status": status, "text": text, "error": error }))
        };
        let (hook, input) = match event {
            _ if state.summary.parent.is_some() => return None,
            Event::TurnCompleted { .. } => ended("completed", None),
            Event::TurnCancelled { .. } => ended("cancelled", None),
            Event::TurnRefused { .. } => ended("refused", None),
            Event::TurnFailed { failure, .. } => ended("failed", Some(&failure.message)),
            event => (Hook::AskWaiting, json!({ "ask": event.ask()? })),
        };
        Some(HookNotice { hooks: self.clone(), hook, input })
    }

    /// Has `session.end` called when this process shuts down.
    pub fn end_with_process(&self) {
        self.0.dispatcher.open().insert(self.0.session.clone(), self.clone());
    }

    pub(super) fn end_session(&self) {
        HookNotice { hooks: self.clone(), hook: Hook::SessionEnd, input: json!({}) }.send();
    }
}
