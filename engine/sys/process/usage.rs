//! The CPU time and the memory of a process and its descendants, from `/proc`. Other systems give `None`.

use std::fs;
use std::time::Duration;

use crate::signal::Signal;

/// The unit of the times in `/proc/PID/stat`.
const TICK: Duration = Duration::from_millis(10);
/// The flag there of a process that has started no program since it was forked.
const FORK_NO_EXEC: u32 = 0x40;

/// A process, by its id, with all that descend from it.
#[derive(Clone, Copy)]
pub struct ProcessTree(pub u32);

impl ProcessTree {
    /// Counts the children that have exited too.
    pub fn cpu(self) -> Option<Duration> {
        self.members().iter().map(|stat| stat.own + stat.reaped).reduce(|sum, time| sum + time)
    }

    /// Proportional set size in bytes: a page that several processes share is split between them.
    pub fn memory(self) -> Option<u64> {
        let pss = |stat: &Stat| {
            let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", stat.id)).ok()?;
            bytes_of("Pss:", &rollup)
        };
        // Until it starts its program, a spawned child runs in its parent's memory, and reports all of that as its own.
        let members = self.members();
        let counted = members.iter().filter(|stat| stat.id == self.0 || !stat.is_fork);
        counted.filter_map(pss).reduce(|sum, bytes| sum + bytes)
    }

    /// The root's resident set size in bytes. Unlike [`Self::memory`], it does not change as other processes come and go.
    pub fn resident(self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).ok()?;
        bytes_of("VmRSS:", &status)
    }

    pub fn processes(self) -> Option<usize> {
        Some(self.members().len()).filter(|count| *count > 0)
    }

    /// Of the root alone.
    pub fn descriptors(self) -> Option<usize> {
        Some(fs::read_dir(format!("/proc/{}/fd", self.0)).ok()?.count())
    }

    /// Kills every process in the tree. The root must be a child that has not been reaped, so that its id is still its own.
    pub fn kill(self) {
        let descendants = self.members().into_iter().skip(1).map(|stat| stat.id);
        for id in [self.0].into_iter().chain(descendants) {
            Signal::Kill.send(id);
        }
    }

    /// The root first.
    fn members(self) -> Vec<Stat> {
        let ids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = ids.filter_map(|entry| Stat::read(entry.file_name().to_str()?.parse().ok()?));
        let (mut members, mut others): (Vec<_>, Vec<_>) = all.partition(|stat| stat.id == self.0);
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|stat| stat.id) {
            members.extend(others.extract_if(.., |stat| stat.parent == parent));
            next += 1;
        }
        members
    }
}

/// Reads a line such as `Pss: 12 kB`.
fn bytes_of(field: &str, text: &str) -> Option<u64> {
    let line = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// The CPU time of this process, without its children.
pub fn own_cpu() -> Option<Duration> {
    Stat::read(std::process::id()).map(|stat| stat.own)
}

struct Stat {
    id: u32,
    parent: u32,
    own: Duration,
    reaped: Duration,
    is_fork: bool,
}

impl Stat {
    fn read(id: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // Field 2 is the program's name, which may hold anything.
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u32>().ok();
        let own = field(14)? + field(15)?;
        let reaped = field(16)? + field(17)?;
        Some(Self {
            id,
            parent: field(4)?,
            own: TICK * own,
            reaped: TICK * reaped,
            is_fork: field(9)? & FORK_NO_EXEC != 0,
        })
    }
}
