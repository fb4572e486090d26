//! Recognising a process after the one that started it has died.

use std::sync::LazyLock;

use tidecode_core::session::ProcessId;

use crate::signal::Signal;

/// `None` if there is no such process, or no `/proc` to ask.
pub fn identify(pid: u32) -> Option<ProcessId> {
    static BOOT_ID: LazyLock<Option<String>> =
        LazyLock::new(|| Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned()));
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The start time is field 22. Field 2, the name in brackets, may itself hold spaces and brackets.
    let start_time = String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    Some(ProcessId { pid, boot_id: BOOT_ID.clone()?, start_time })
}

/// Kills the group that `leader` leads, if its pid still names the same process.
pub fn end_group(leader: &ProcessId) {
    if identify(leader.pid).as_ref() == Some(leader) {
        Signal::Kill.send_to_group(leader.pid);
    }
}
