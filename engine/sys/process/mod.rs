//! Starting, finding and ending processes.

mod child;
mod command;
mod id;
pub(crate) mod spawn;
pub mod usage;
mod variable_sets;

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::ExitStatus;

use rustix::process::{Resource, Rlimit, getegid, geteuid, getrlimit, setrlimit};

pub(crate) use child::GRACE;
pub use child::{Child, Stdio};
pub use command::ProcessCommand;
pub use id::{end_group, identify};

/// Each stream and each running command takes descriptors. The second is the most that macOS gives.
const DESCRIPTORS_WANTED: [u64; 2] = [65_536, 10_240];

/// As far as the system allows.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    for wanted in DESCRIPTORS_WANTED.map(|wanted| wanted.min(maximum.unwrap_or(wanted))) {
        let is_enough = current.is_none_or(|current| current >= wanted);
        if is_enough || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok() {
            return;
        }
    }
}

/// Death by a signal counts as 128 and its number, as in a shell.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Gives the program a process group of its own, which a Ctrl+C in the terminal does not reach.
pub fn detach(command: &mut std::process::Command) {
    command.process_group(0);
}

/// The ids of this process's user and group.
pub fn account() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

/// Only root can do this. The account's group has the same number.
pub fn run_as(command: &mut std::process::Command, account: u32) {
    command.uid(account).gid(account);
}

/// Only root can do this.
pub fn give_to(path: &Path, account: u32) -> io::Result<()> {
    std::os::unix::fs::chown(path, Some(account), Some(account))
}
