//! One running command, as its user's limits see it.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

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
    pub has_low_autogroup: AtomicBool,
    pub notes: Mutex<Vec<String>>,
}

/// The command counts for its user until the last clone is dropped.
#[derive(Clone)]
pub struct Meter {
    pub(super) quota: Arc<Quota>,
    pub(super) command: Arc<TrackedCommand>,
    pub(super) hits_before: Hits,
}

impl TrackedCommand {
    /// Says whether the note is new.
    pub fn note(&self, note: String) -> bool {
        let mut notes = lock(&self.notes);
        let is_new = !notes.contains(&note);
        if is_new {
            notes.push(note);
        }
        is_new
    }
}

impl Meter {
    /// For the next command of a sandbox that is already counted.
    pub fn renewed(&self) -> Self {
        self.command.peak_processes.store(0, Relaxed);
        self.quota.has_new_commands.store(true, Relaxed);
        Self { hits_before: self.quota.hits(), ..self.clone() }
    }

    /// Finds out which limits a command that has ended met. Blocks.
    pub fn finish(&self, has_failed: bool) {
        let Self { quota, command, hits_before } = self;
        if let Some(tmp) = &command.tmp {
            quota.check_tmp_growth();
            if std::fs::remove_file(emptied_mark(tmp)).is_ok() {
                command.note(quota.allowance.out_of_tmp());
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
            command.note(quota.allowance.near_process_limit(peak));
        }
    }

    /// What the command's user has not been told yet.
    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.command.notes))
    }
}
