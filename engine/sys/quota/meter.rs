//! One sandbox and its commands, as its user's limits see it.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use tidecode_core::session::ProcessId;

use super::Quota;
use super::cgroup::Hits;
use super::launcher::LimitWrapper;
use super::tmp::emptied_mark;
use crate::sync::lock;

pub(super) struct TrackedCommand {
    /// Its bubblewrap.
    pub process: ProcessId,
    /// The directory that is its `/tmp`, if that is on disk.
    pub tmp: Option<PathBuf>,
    /// The most processes and threads that its user was seen to have while it ran.
    pub peak_processes: AtomicU64,
    /// Those of each command that runs in it.
    pub notes: Mutex<Vec<Weak<Notes>>>,
}

/// What a command's user has not been told yet.
pub(super) type Notes = Mutex<Vec<String>>;

/// The command counts for its user until the last clone is dropped.
#[derive(Clone)]
pub struct Meter {
    pub(super) quota: Arc<Quota>,
    pub(super) command: Arc<TrackedCommand>,
    pub(super) hits_before: Hits,
    pub(super) notes: Arc<Notes>,
}

impl TrackedCommand {
    /// Tells every command in it. Says whether the note is new.
    pub fn note(&self, note: &str) -> bool {
        let told = lock(&self.notes).iter().filter_map(Weak::upgrade).filter(|notes| !add(notes, note)).count();
        told == 0
    }

    /// The notes of one more command.
    pub fn listen(&self) -> Arc<Notes> {
        let new = Arc::default();
        let mut all = lock(&self.notes);
        all.retain(|notes| notes.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }
}

/// Says whether the note is new.
fn add(notes: &Notes, note: &str) -> bool {
    let mut notes = lock(notes);
    let is_new = !notes.iter().any(|known| known == note);
    notes.extend(is_new.then(|| note.to_owned()));
    is_new
}

impl Meter {
    /// For the sandbox itself, whose notes nobody reads.
    pub fn without_notes(self) -> Self {
        Self { notes: Arc::default(), ..self }
    }

    /// For the next command of a sandbox that is already counted.
    pub fn renewed(&self) -> Self {
        self.command.peak_processes.store(0, Relaxed);
        self.quota.has_new_commands.store(true, Relaxed);
        Self { hits_before: self.quota.hits(), notes: self.command.listen(), ..self.clone() }
    }

    /// Finds out which limits a command that has ended met. Blocks.
    pub fn finish(&self, has_failed: bool) {
        let Self { quota, command, hits_before, notes } = self;
        if let Some(tmp) = &command.tmp {
            quota.check_tmp_growth();
            if std::fs::remove_file(emptied_mark(tmp)).is_ok() {
                add(notes, &quota.allowance.out_of_tmp());
            }
        }
        let hits = quota.hits();
        if hits.processes > hits_before.processes {
            quota.report(command, quota.allowance.out_of_processes());
        }
        if hits.memory > hits_before.memory {
            quota.report(command, quota.allowance.out_of_memory());
        }
        // Nothing counts the forks that an rlimit refuses, and a command may give up between two polls.
        let peak = command.peak_processes.load(Relaxed);
        let processes = quota.allowance.processes;
        if has_failed
            && matches!(quota.launcher, LimitWrapper::Rlimit { .. })
            && (processes / 2..processes).contains(&peak)
        {
            add(notes, &quota.allowance.near_process_limit(peak));
        }
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.notes))
    }
}
