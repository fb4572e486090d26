//! How many MCP servers and plugins may run, and when those of a directory are no longer needed.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidecode_store::SessionQuery;
use tidecode_sys::env::limit_var;

use crate::{Engine, Error, blocking};

const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// A node is not notified of every session that another deletes, so it asks the database this often.
const SESSIONS_CHECK_EVERY: Duration = Duration::from_secs(60);

/// The limits on one kind of process.
pub struct Capacity {
    /// `MCP` or `PLUGIN`, as in the names of the environment variables.
    kind: &'static str,
    total: usize,
    per_user: usize,
}

/// A process that is running or starting.
pub struct Occupant<'a, K> {
    pub key: &'a K,
    /// Its user's directory, under `self_host`.
    pub user: Option<&'a Path>,
    pub used: Instant,
    pub is_busy: bool,
}

impl Capacity {
    /// `total` and `per_user` are the defaults.
    pub fn from_env(kind: &'static str, total: usize, per_user: usize) -> Result<Self, Error> {
        let limit = |name: String, default| limit_var(&name).map(|set| set.map_or(default, |set| set as usize));
        Ok(Self {
            kind,
            total: limit(format!("MAX_{kind}_PROCESSES"), total)?,
            per_user: limit(format!("MAX_USER_{kind}_PROCESSES"), per_user)?,
        })
    }

    /// The process that must end before `user` starts one more, if any must. An error if none can.
    pub fn make_room<K: Clone>(&self, user: Option<&Path>, all: &[Occupant<K>]) -> Result<Option<K>, String> {
        let own: Vec<_> = all.iter().filter(|occupant| user.is_some() && occupant.user == user).collect();
        let (candidates, whose, scope) = if own.len() >= self.per_user {
            (own, "your", "USER_")
        } else if all.len() >= self.total {
            (all.iter().collect(), "tidecode's", "")
        } else {
            return Ok(None);
        };
        match candidates.iter().filter(|occupant| !occupant.is_busy).min_by_key(|occupant| occupant.used) {
            Some(oldest) => Ok(Some(oldest.key.clone())),
            None => Err(format!(
                "{whose} limit of {} such processes is reached (TIDECODE_MAX_{scope}{}_PROCESSES), and all are in use; \
                 try again when a turn has ended",
                candidates.len(),
                self.kind
            )),
        }
    }
}

/// Ends the idle processes of directories that are gone, or have no session left.
#[derive(Default)]
pub struct Sweeper {
    has_deleted: AtomicBool,
}

impl Sweeper {
    pub fn session_deleted(&self) {
        self.has_deleted.store(true, Ordering::Relaxed);
    }

    /// Runs until the engine shuts down.
    pub async fn run(engine: Engine) {
        let mut sessions_checked = Instant::now();
        // Directories whose processes may have been busy are checked again in the next sweep.
        let mut unused = BTreeSet::new();
        while engine.closing.run_until_cancelled(tokio::time::sleep(SWEEP_EVERY)).await.is_some() {
            let has_deleted = engine.sweeper.has_deleted.swap(false, Ordering::Relaxed);
            let checks_all = has_deleted || engine.is_node() && sessions_checked.elapsed() >= SESSIONS_CHECK_EVERY;
            if checks_all {
                sessions_checked = Instant::now();
            }
            let mut directories = engine.plugins.directories();
            directories.extend(engine.mcp.directories().await);
            let suspects = std::mem::take(&mut unused);
            for directory in directories {
                let checks_sessions = checks_all || suspects.contains(&directory);
                if is_gone(directory.clone()).await || checks_sessions && has_no_session(&engine, &directory).await {
                    engine.mcp.close_idle(directory.clone());
                    engine.plugins.stop_idle(&directory);
                    unused.insert(directory);
                }
            }
        }
    }
}

async fn is_gone(directory: PathBuf) -> bool {
    let is_gone = move || directory.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    blocking(is_gone).await.unwrap_or(false)
}

async fn has_no_session(engine: &Engine, directory: &Path) -> bool {
    let query =
        SessionQuery { within: Some(directory.to_owned()), archived: true, limit: Some(1), ..Default::default() };
    engine.sessions(query).await.is_ok_and(|sessions| sessions.is_empty())
}
