//! Which sessions have been warned of what undo does not cover, so that no warning repeats.

use std::collections::HashMap;
use std::sync::Mutex;

use tidecode_core::session::SessionId;
use tidecode_sys::sync::lock;

const SESSIONS_MAX: usize = 10_000;

/// How many uncovered paths each session has been told of.
#[derive(Default)]
pub struct Warned(Mutex<HashMap<SessionId, usize>>);

impl Warned {
    /// False if the session has been told of as many already.
    pub fn raise(&self, session: &SessionId, count: usize) -> bool {
        let mut warned = lock(&self.0);
        if warned.get(session).is_some_and(|told| *told >= count) {
            return false;
        }
        if warned.len() >= SESSIONS_MAX {
            warned.clear();
        }
        warned.insert(session.clone(), count);
        true
    }
}
