//! The threads that poll running commands, for the limits that the kernel does not enforce.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::launcher::NICENESS;
use super::meter::TrackedCommand;
use super::procfs::{self, ProcessStatus, ProcessTable};
use super::{Quota, Quotas};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(1);
/// On a large machine the pause grows, so that polling takes about 1/25 of a core.
const POLL_SHARE: u32 = 25;

/// Repeats `poll` for as long as it says that there is more to watch, and again once the thread is unparked.
pub(super) fn start(name: &str, quotas: Weak<Quotas>, poll: fn(&[Arc<Quota>]) -> bool) -> io::Result<Thread> {
    let watch = move || {
        let mut pause = PAUSE_MIN;
        loop {
            thread::sleep(pause);
            let Some(users) = quotas.upgrade().map(|quotas| quotas.users()) else { return };
            let started = Instant::now();
            let has_more = poll(&users);
            pause = (started.elapsed() * POLL_SHARE).clamp(PAUSE_MIN, PAUSE_MAX);
            if !has_more {
                pause = PAUSE_MIN;
                thread::park();
            }
        }
    };
    Ok(thread::Builder::new().name(name.into()).spawn(watch)?.thread().clone())
}

pub(super) fn poll_tmp(users: &[Arc<Quota>]) -> bool {
    let mut has_more = false;
    for user in users {
        // What a command left is measured once more after its end.
        let is_running = !user.commands().is_empty();
        if user.has_new_commands.swap(false, Relaxed) || is_running {
            user.check_tmp_growth();
            if !user.check_tmp_if_due() || is_running {
                user.has_new_commands.store(true, Relaxed);
                has_more = true;
            }
        }
    }
    has_more
}

pub(super) fn poll_processes(users: &[Arc<Quota>]) -> bool {
    let mut table = None;
    for user in users {
        let mut sandboxes = Vec::new();
        for command in user.commands() {
            let processes = table.get_or_insert_with(ProcessTable::read).take_sandbox(command.process.pid);
            for process in processes.iter().filter(|process| process.leads_a_session) {
                lower_autogroup(process.pid);
            }
            sandboxes.push((command, processes));
        }
        check_processes(user, &sandboxes);
        check_memory(user, &sandboxes);
    }
    table.is_some()
}

type CommandProcesses = (Arc<TrackedCommand>, Vec<ProcessStatus>);

fn check_processes(user: &Quota, sandboxes: &[CommandProcesses]) {
    // Bubblewrap itself is one more.
    let count = |(_, processes): &CommandProcesses| 1 + processes.iter().map(|process| process.threads).sum::<u64>();
    let total = sandboxes.iter().map(count).sum();
    for (command, _) in sandboxes {
        command.peak_processes.fetch_max(total, Relaxed);
    }
    if total >= user.allowance.processes
        && let Some((largest, _)) = sandboxes.iter().max_by_key(|sandbox| count(sandbox))
    {
        user.kill(largest, user.allowance.out_of_processes());
    }
}

fn check_memory(user: &Quota, sandboxes: &[CommandProcesses]) {
    let upper_bound = |(_, processes): &CommandProcesses| {
        processes.iter().map(|process| process.resident_bytes).sum::<u64>() + procfs::shm_bytes(processes)
    };
    if sandboxes.iter().map(upper_bound).sum::<u64>() < user.allowance.memory_bytes {
        return;
    }
    let sizes: Vec<_> =
        sandboxes.iter().map(|(command, processes)| (procfs::memory_bytes(processes), command)).collect();
    if sizes.iter().map(|(bytes, _)| bytes).sum::<u64>() >= user.allowance.memory_bytes
        && let Some((_, largest)) = sizes.iter().max_by_key(|(bytes, _)| bytes)
    {
        user.kill(largest, user.allowance.out_of_memory());
    }
}

/// Where the scheduler groups tasks by session, a task's niceness only counts within its group. The kernel takes ten
/// changes of a group's niceness a second, so this is tried until it works.
fn lower_autogroup(pid: u32) {
    let file = format!("/proc/{pid}/autogroup");
    if std::fs::read_to_string(&file).is_ok_and(|group| group.trim_end().ends_with(" nice 0")) {
        let _ = std::fs::write(file, NICENESS);
    }
}
