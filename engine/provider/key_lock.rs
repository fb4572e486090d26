//! A lock on one stored key, which holds across processes and across nodes. Taking and dropping it block.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tidecode_store::{Database, settings, transaction};

use crate::KeyError;

const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// Longer than a refresh may take. Whoever holds the lock for this long is frozen or dead.
const HOLD_MAX: Duration = Duration::from_secs(45);

pub(crate) enum KeyLock {
    /// The system releases it when the file is closed, or its process dies.
    File { _file: File },
    /// A row that names its holder. No transaction could stay open for as long.
    Lease { database: Arc<Database>, row: String, holder: String },
}

impl KeyLock {
    pub fn on_file(path: &Path) -> Result<Self, KeyError> {
        let failed = |cause: &dyn std::fmt::Display| KeyError::Storage(format!("{}: {cause}", path.display()));
        let file = File::create(path).map_err(|error| failed(&error))?;
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Self::File { _file: file }),
                Err(TryLockError::Error(error)) => return Err(failed(&error)),
                Err(TryLockError::WouldBlock) if start.elapsed() < HOLD_MAX => sleep(POLL_INTERVAL),
                Err(TryLockError::WouldBlock) => {
                    return Err(failed(&format!(
                        "another tidecode process has held this lock for {HOLD_MAX:?}: resume or end that process"
                    )));
                }
            }
        }
    }

    /// A lease is taken over once this node has seen one holder for too long, so the nodes' clocks need not agree.
    pub fn in_database(database: &Arc<Database>, name: &str) -> Result<Self, KeyError> {
        let row = format!("key-lock:{name}");
        let holder = format!("{:016x}", getrandom::u64().expect("the operating system gives random numbers"));
        let mut seen: Option<(String, Instant)> = None;
        loop {
            let dead = seen.as_ref().filter(|(_, since)| since.elapsed() > HOLD_MAX).map(|(other, _)| other);
            let other = database.with(|connection| {
                transaction(connection, &mut |connection| {
                    settings::lock(connection)?;
                    match settings::get(connection, &row)? {
                        Some(other) if other != holder && Some(&other) != dead => Ok(Some(other)),
                        _ => settings::put(connection, &row, &holder).map(|()| None),
                    }
                })
            })?;
            let Some(other) = other else { return Ok(Self::Lease { database: Arc::clone(database), row, holder }) };
            if seen.as_ref().is_none_or(|(known, _)| *known != other) {
                seen = Some((other, Instant::now()));
            }
            sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        let Self::Lease { database, row, holder } = self else { return };
        // A lease that cannot be released is taken over in time.
        let _ = database.with(|connection| {
            transaction(connection, &mut |connection| {
                settings::lock(connection)?;
                if settings::get(connection, row)?.as_ref() == Some(holder) {
                    settings::delete(connection, row)?;
                }
                Ok(())
            })
        });
    }
}
