//! Whether the Journal's writes go through. It is shared, since a Journal that is stuck answers no message.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tidecode_store as store;
use tidecode_sys::sync::lock;

use crate::Error;

/// Transactions take milliseconds, so one this slow is blocked.
const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct WriteHealth(Arc<Mutex<WriteState>>);

#[derive(Default)]
struct WriteState {
    writing_since: Option<Instant>,
    /// Why the last probe failed.
    failure: Option<store::Error>,
}

impl WriteHealth {
    pub fn during<T>(&self, write: impl FnOnce() -> T) -> T {
        lock(&self.0).writing_since = Some(Instant::now());
        let result = write();
        lock(&self.0).writing_since = None;
        result
    }

    pub fn set_failure(&self, failure: Option<store::Error>) {
        lock(&self.0).failure = failure;
    }

    pub fn has_failure(&self) -> bool {
        lock(&self.0).failure.is_some()
    }

    pub fn check(&self) -> Result<(), Error> {
        let status = lock(&self.0);
        if let Some(failure) = &status.failure {
            return Err(Error::Unavailable(format!("nothing can be stored: {failure}")));
        }
        match status.writing_since.map(|since| since.elapsed()) {
            Some(waited) if waited >= STUCK_AFTER => Err(Error::Unavailable(format!(
                "the journal is stuck: a write has waited {} s for the database; look for a program that holds a \
                 lock on it, or a disk that hangs",
                waited.as_secs()
            ))),
            _ => Ok(()),
        }
    }
}
