//! Under the `self_host` profile, the limits on what each user's commands take of the machine.
//!
//! A delegated cgroup enforces those on processes and memory. Without one, an rlimit and the watchdog do. The watchdog
//! always enforces the one on `/tmp`.

mod allowance;
mod cgroup;
mod launcher;
mod meter;
mod procfs;
mod tmp;
mod tree;
mod watchdog;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Thread;

use tidecode_core::session::SessionId;

use crate::signal::Signal;
use crate::sync::lock;
use crate::{SetupError, process};
pub use allowance::Allowance;
use cgroup::{Delegated, Hits};
use launcher::LimitWrapper;
pub use meter::Meter;
use meter::TrackedCommand;
pub use tree::remove as remove_tree;

/// The quotas of all users.
pub struct Quotas {
    pub(crate) allowance: Allowance,
    method: Method,
    /// Older versions of bubblewrap cannot give a tmpfs a size.
    can_size_tmpfs: bool,
    /// Holds a directory for each user.
    tmp: PathBuf,
    users: Mutex<HashMap<String, Arc<Quota>>>,
    watchdogs: OnceLock<Vec<Thread>>,
}

/// What enforces the limit on processes. The string says why no better method is available.
enum Method {
    Cgroup(Delegated),
    Rlimit(String),
    Watchdog(String),
}

/// One user's limits and running commands.
pub struct Quota {
    user: String,
    allowance: Allowance,
    launcher: LimitWrapper,
    commands: Mutex<Vec<Weak<TrackedCommand>>>,
    /// Whether any has run since `/tmp` was measured.
    has_new_commands: AtomicBool,
    /// Holds a directory for each session.
    tmp: PathBuf,
    tmp_usage: Mutex<tmp::TmpUsage>,
    watchdogs: Vec<Thread>,
}

/// A command that is about to start.
pub struct QuotaLaunch {
    /// Runs bubblewrap under the limits. Its options are to follow.
    pub argv: Vec<OsString>,
    quota: Arc<Quota>,
    hits_before: Hits,
}

impl Quotas {
    /// Reads the limits, and finds out how this machine can enforce them. Blocks.
    pub fn start(data: &Path) -> Result<Arc<Self>, SetupError> {
        let allowance = Allowance::from_env(data)?;
        let method = match Delegated::find()? {
            Ok(delegated) => Method::Cgroup(delegated),
            Err(no_cgroup) => match LimitWrapper::check_rlimit() {
                Ok(()) => Method::Rlimit(no_cgroup),
                Err(no_rlimit) => Method::Watchdog(format!("{no_cgroup}, and {no_rlimit}")),
            },
        };
        let quotas = Arc::new(Self {
            allowance,
            method,
            can_size_tmpfs: LimitWrapper::Plain.can_start(&["--size", "4096", "--tmpfs", "/dev"]).unwrap_or(false),
            tmp: data.join("tmp").join("users"),
            users: Mutex::default(),
            watchdogs: OnceLock::new(),
        });
        let start = |name, poll| {
            watchdog::start(name, Arc::downgrade(&quotas), poll)
                .map_err(|error| SetupError(format!("cannot start a thread: {error}")))
        };
        // Measuring a large `/tmp` takes long, so it has a thread of its own.
        let mut watchdogs = vec![start("watch-tmp", watchdog::poll_tmp)?];
        if !quotas.has_cgroup() {
            watchdogs.push(start("watch-processes", watchdog::poll_processes)?);
        }
        quotas.watchdogs.get_or_init(|| watchdogs);
        Ok(quotas)
    }

    pub fn has_cgroup(&self) -> bool {
        matches!(self.method, Method::Cgroup(_))
    }

    /// The limits, and what enforces them.
    pub fn describe(&self) -> String {
        let method = match &self.method {
            Method::Cgroup(Delegated { root }) => {
                format!("the cgroup {} limits processes and memory, and the node polls /tmp", root.display())
            }
            Method::Rlimit(why) => format!("an rlimit limits processes, and the node polls memory and /tmp ({why})"),
            Method::Watchdog(why) => format!("the node polls all three ({why})"),
        };
        let Allowance { processes, memory_bytes, tmp_bytes } = self.allowance;
        format!(
            "each user has {processes} processes, {} MiB of memory and {} MiB of /tmp; {method}",
            memory_bytes >> 20,
            tmp_bytes >> 20
        )
    }

    /// Bubblewrap's options for a writable file system in memory.
    pub fn tmpfs(&self, target: &str) -> Vec<OsString> {
        let size = ["--size".into(), self.allowance.memory_bytes.to_string().into()];
        size.into_iter().filter(|_| self.can_size_tmpfs).chain(["--tmpfs".into(), target.into()]).collect()
    }

    /// The private `/tmp` of one of a user's sessions.
    pub fn tmp_of(&self, user: &str, session: &SessionId) -> PathBuf {
        self.tmp.join(user).join(session.as_str())
    }

    /// Blocks.
    pub fn remove_tmp(&self, user: &str, session: &SessionId) -> io::Result<()> {
        let directory = self.tmp_of(user, session);
        let _ = std::fs::remove_file(tmp::emptied_mark(&directory));
        tree::remove(&directory)
    }

    /// Blocks.
    pub fn launch(&self, user: &str) -> io::Result<QuotaLaunch> {
        let quota = self.of_user(user)?;
        Ok(QuotaLaunch { argv: quota.launcher.argv()?, hits_before: quota.hits(), quota })
    }

    fn of_user(&self, user: &str) -> io::Result<Arc<Quota>> {
        if let Some(known) = lock(&self.users).get(user) {
            return Ok(Arc::clone(known));
        }
        let launcher = match &self.method {
            Method::Cgroup(delegated) => LimitWrapper::Cgroup(delegated.of_user(user, &self.allowance)?),
            Method::Rlimit(_) => LimitWrapper::rlimit(self.allowance.processes)?,
            Method::Watchdog(_) => LimitWrapper::Plain,
        };
        let quota = Arc::new(Quota {
            user: user.to_owned(),
            allowance: self.allowance,
            launcher,
            commands: Mutex::default(),
            has_new_commands: AtomicBool::new(false),
            tmp: self.tmp.join(user),
            tmp_usage: Mutex::default(),
            watchdogs: self.watchdogs.get().cloned().unwrap_or_default(),
        });
        std::fs::create_dir_all(&quota.tmp)?;
        // The first look at the disk is what later ones are compared with.
        quota.check_tmp_growth();
        Ok(Arc::clone(lock(&self.users).entry(user.to_owned()).or_insert(quota)))
    }

    fn users(&self) -> Vec<Arc<Quota>> {
        lock(&self.users).values().cloned().collect()
    }
}

impl QuotaLaunch {
    /// Counts the process, which has not been waited for yet, among its user's. `tmp` is the directory of its `/tmp`.
    pub fn started(self, pid: u32, tmp: Option<PathBuf>) -> io::Result<Meter> {
        let Self { quota, hits_before, .. } = self;
        let command = Arc::new(TrackedCommand {
            process: process::identify(pid).ok_or_else(|| io::Error::other("its process cannot be found in /proc"))?,
            tmp,
            peak_processes: Default::default(),
            notes: Mutex::default(),
        });
        lock(&quota.commands).push(Arc::downgrade(&command));
        quota.has_new_commands.store(true, Ordering::Relaxed);
        for watchdog in &quota.watchdogs {
            watchdog.unpark();
        }
        Ok(Meter { notes: command.listen(), quota, command, hits_before })
    }
}

impl Quota {
    fn commands(&self) -> Vec<Arc<TrackedCommand>> {
        let mut commands = lock(&self.commands);
        commands.retain(|command| command.strong_count() > 0);
        commands.iter().filter_map(Weak::upgrade).collect()
    }

    fn hits(&self) -> Hits {
        if let LimitWrapper::Cgroup(cgroup) = &self.launcher { cgroup.hits() } else { Hits::default() }
    }

    /// Tells the command's user and the operator that a limit was met.
    fn report(&self, command: &TrackedCommand, note: String) {
        if command.note(&note) {
            tracing::warn!(user = self.user, "a command was told: {note}");
        }
    }

    /// All in a sandbox dies with its bubblewrap.
    fn kill(&self, command: &TrackedCommand, note: String) {
        self.report(command, note);
        if process::identify(command.process.pid).as_ref() == Some(&command.process) {
            Signal::Kill.send(command.process.pid);
        }
    }
}
