//! The limit on the private `/tmp` directories of one user's sessions.
//!
//! An unprivileged process cannot give a directory a quota, so the node measures them, and empties the largest.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::procfs::{self, ProcessTable};
use super::{Quota, tree};
use crate::sync::lock;

/// The disk's free space shows most growth at once. This catches what others' deletions hid.
const MEASURE_EVERY: Duration = Duration::from_secs(5);
/// A large tree is measured less often, so that this takes at most 1/50 of a core.
const MEASURE_SHARE: u32 = 50;

#[derive(Default)]
pub(super) struct TmpUsage {
    bytes: u64,
    /// How much was written to the whole disk since `bytes` was measured.
    growth: u64,
    free: u64,
    next_measure: Option<Instant>,
}

/// A file that tells a session's next command, on any node, that its `/tmp` was emptied.
pub(super) fn emptied_mark(directory: &Path) -> PathBuf {
    directory.with_extension("emptied")
}

impl Quota {
    /// Measures if the disk has filled by enough for the user to be over the limit. Blocks.
    pub(super) fn check_tmp_growth(&self) {
        let mut usage = lock(&self.tmp_usage);
        if let Ok(disk) = rustix::fs::statvfs(&self.tmp) {
            let free = disk.f_bfree.saturating_mul(disk.f_frsize);
            usage.growth += usage.free.saturating_sub(free);
            usage.free = free;
        }
        if usage.bytes + usage.growth > self.allowance.tmp_bytes {
            self.enforce_tmp(&mut usage);
        }
    }

    /// Measures if it is time to. Says whether it did.
    pub(super) fn check_tmp_if_due(&self) -> bool {
        let mut usage = lock(&self.tmp_usage);
        let is_due = usage.next_measure.is_none_or(|next| Instant::now() >= next);
        if is_due {
            self.enforce_tmp(&mut usage);
        }
        is_due
    }

    fn enforce_tmp(&self, usage: &mut TmpUsage) {
        let started = Instant::now();
        let mut sizes = self.measure_tmp();
        sizes.sort();
        usage.bytes = sizes.iter().map(|(bytes, _)| bytes).sum();
        usage.growth = 0;
        usage.next_measure = Some(Instant::now() + MEASURE_EVERY.max(started.elapsed() * MEASURE_SHARE));
        while usage.bytes > self.allowance.tmp_bytes
            && let Some((bytes, directory)) = sizes.pop()
        {
            self.empty_tmp(&directory);
            usage.bytes -= bytes;
        }
    }

    fn measure_tmp(&self) -> Vec<(u64, PathBuf)> {
        let commands = self.commands();
        let mut table = ProcessTable::read();
        let mut sizes = Vec::new();
        for entry in fs::read_dir(&self.tmp).into_iter().flatten().flatten() {
            let directory = entry.path();
            let mut bytes = tree::size(&directory, self.allowance.tmp_bytes);
            for command in commands.iter().filter(|command| command.tmp.as_ref() == Some(&directory)) {
                bytes += procfs::deleted_tmp_bytes(&table.take_sandbox(command.process.pid));
            }
            sizes.push((bytes, directory));
        }
        sizes
    }

    fn empty_tmp(&self, directory: &Path) {
        let mut commands = self.commands();
        commands.retain(|command| command.tmp.as_deref() == Some(directory));
        for command in &commands {
            self.kill(command, self.allowance.out_of_tmp());
        }
        // A dying command may add one more file, which makes the first try fail.
        if let Err(error) = tree::remove(directory).or_else(|_| tree::remove(directory)) {
            tracing::warn!(user = self.user, "cannot empty {}: {error}", directory.display());
        }
        tracing::warn!(user = self.user, "{} was emptied: the user's /tmp is over its limit", directory.display());
        let _ = fs::write(emptied_mark(directory), "");
    }
}
