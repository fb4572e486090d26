//! Which sessions have been warned of what undo does not cover, so that no warning repeats.

use std::collections::HashMap;
use std::sync::Mutex;

use tidecode_core::session::SessionId;
use tidecode_sys::sync::lock;

const SESSIONS_MAX: usize = 10_000;

/// How much undo does not cover.
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub paths: usize,
    /// One command could change more than is recorded.
    pub may_exceed: bool,
}

impl Extent {
    pub const ALL: Self = Self { paths: usize::MAX, may_exceed: true };
}

/// What each session has been told of.
#[derive(Default)]
pub struct Warned(Mutex<HashMap<SessionId, Extent>>);

impl Warned {
    /// False if the session has been told of as much already.
    pub fn raise(&self, session: &SessionId, extent: Extent) -> bool {
        let mut warned = lock(&self.0);
        let told = warned.get(session).copied().unwrap_or_default();
        if told.paths >= extent.paths && told.may_exceed >= extent.may_exceed {
            return false;
        }
        if warned.len() >= SESSIONS_MAX {
            warned.clear();
        }
        let all = Extent { paths: told.paths.max(extent.paths), may_exceed: told.may_exceed || extent.may_exceed };
        warned.insert(session.clone(), all);
        true
    }
}
