//! Limits that the kernel enforces, in a cgroup (version 2) that is delegated to the node.
//!
//! It is divided into `node` and `commands`. Each user has `commands/user-NAME`, which holds the limits.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::allowance::Allowance;
use super::procfs::field;
use crate::SetupError;
use crate::env::var;

const MOUNT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// Ten times what all commands have together.
const NODE_CPU_WEIGHT: u32 = 1_000;

pub struct Delegated {
    pub root: PathBuf,
}

pub struct UserCgroup(PathBuf);

/// How often a user's commands have met each limit.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    pub processes: u64,
    pub memory: u64,
}

/// The cgroup that this process is in.
pub fn own() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(MOUNT).join(memberships.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

pub fn task_limit(cgroup: &Path) -> Option<u64> {
    read(cgroup, "pids.max").trim().parse().ok()
}

pub fn memory_limit(cgroup: &Path) -> Option<u64> {
    cgroup.ancestors().filter_map(|above| read(above, "memory.max").trim().parse().ok()).min()
}

fn read(cgroup: &Path, file: &str) -> String {
    fs::read_to_string(cgroup.join(file)).unwrap_or_default()
}

fn write(cgroup: &Path, file: &str, value: impl Display) -> io::Result<()> {
    let path = cgroup.join(file);
    let written = fs::create_dir_all(cgroup).and_then(|()| fs::write(&path, value.to_string()));
    written.map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))
}

/// systemd marks what it delegates. It and container runtimes also hand the directory to an unprivileged account.
fn is_delegated(cgroup: &Path) -> bool {
    let account = rustix::process::geteuid();
    rustix::fs::getxattr(cgroup, "user.delegate", &mut [0u8; 1]).is_ok()
        || !account.is_root() && cgroup.metadata().is_ok_and(|about| about.uid() == account.as_raw())
}

impl Delegated {
    /// The inner error says why there is none. One that the operator names must work.
    pub fn find() -> Result<Result<Self, String>, SetupError> {
        if let Some(named) = var("CGROUP") {
            let divided = std::path::absolute(&named).and_then(Self::divide);
            return divided.map(Ok).map_err(|error| SetupError(format!("TIDECODE_CGROUP cannot be used: {error}")));
        }
        Ok(match own().filter(|own| is_delegated(own)) {
            Some(own) => Self::divide(own).map_err(|error| error.to_string()),
            None => Err("no cgroup is delegated to the node".into()),
        })
    }

    fn divide(root: PathBuf) -> io::Result<Self> {
        let offered = read(&root, "cgroup.controllers");
        if let Some(missing) = CONTROLLERS.iter().find(|name| !offered.split_whitespace().any(|it| it == **name)) {
            return Err(io::Error::other(format!("{} is not a cgroup with the {missing} controller", root.display())));
        }
        // A cgroup that has processes of its own can pass on no controller. Process 1 is a container's init.
        let members = read(&root, "cgroup.procs");
        if members.lines().any(|pid| pid != "1" && pid != std::process::id().to_string()) {
            return Err(io::Error::other(format!("{} holds other processes than the node", root.display())));
        }
        let node = root.join("node");
        for pid in members.lines() {
            write(&node, "cgroup.procs", pid)?;
        }
        let commands = root.join("commands");
        for parent in [&root, &commands] {
            write(parent, "cgroup.subtree_control", CONTROLLERS.map(|name| format!("+{name}")).join(" "))?;
        }
        write(&node, "cpu.weight", NODE_CPU_WEIGHT)?;
        // All users together leave the node some threads and some memory.
        if let Some(bytes) = memory_limit(&root) {
            write(&commands, "memory.max", bytes - bytes / 4)?;
        }
        if let Some(tasks) = task_limit(&root) {
            write(&commands, "pids.max", tasks - tasks / 4)?;
        }
        Ok(Self { root })
    }

    pub fn of_user(&self, name: &str, allowance: &Allowance) -> io::Result<UserCgroup> {
        // The prefix keeps a name such as `pids.max` apart from the kernel's files.
        let cgroup = UserCgroup(self.root.join("commands").join(format!("user-{name}")));
        write(&cgroup.0, "pids.max", allowance.processes)?;
        write(&cgroup.0, "memory.max", allowance.memory_bytes)?;
        if cgroup.0.join("memory.swap.max").exists() {
            write(&cgroup.0, "memory.swap.max", 0)?;
        }
        fs::create_dir_all(cgroup.leaf())?;
        Ok(cgroup)
    }
}

impl UserCgroup {
    /// Commands run one level below their limits, so that their cgroup namespace does not hold those files.
    pub fn leaf(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn hits(&self) -> Hits {
        Hits {
            processes: field(&read(&self.0, "pids.events"), "max").unwrap_or(0),
            memory: field(&read(&self.0, "memory.events"), "oom").unwrap_or(0),
        }
    }
}
