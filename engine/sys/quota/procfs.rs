//! What `/proc` says of processes. One that ends while it is read counts as nothing.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

pub struct ProcessStatus {
    pub pid: u32,
    pub leads_a_session: bool,
    pub threads: u64,
    /// Counts a shared page once for each process that has it.
    pub resident_bytes: u64,
}

/// The processes of the node's account, by their parent.
pub struct ProcessTable(HashMap<u32, Vec<ProcessStatus>>);

/// The number that follows `name` at the start of a line.
pub fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        if words.next()? == name { words.next()?.parse().ok() } else { None }
    })
}

/// A field that is in kilobytes, in bytes.
fn size(text: &str, name: &str) -> u64 {
    field(text, name).unwrap_or(0) << 10
}

pub fn machine_memory() -> u64 {
    size(&fs::read_to_string("/proc/meminfo").unwrap_or_default(), "MemTotal:")
}

impl ProcessTable {
    pub fn read() -> Self {
        let account = rustix::process::geteuid().as_raw();
        let read = |entry: fs::DirEntry| {
            let pid = entry.file_name().to_str()?.parse().ok()?;
            entry.metadata().ok().filter(|about| about.uid() == account)?;
            // A process may give itself a name that is not UTF-8.
            let status = fs::read(entry.path().join("status")).ok()?;
            let status = String::from_utf8_lossy(&status);
            let resident_bytes = size(&status, "VmRSS:") + size(&status, "VmSwap:");
            let leads_a_session = field(&status, "NSsid:") == Some(u64::from(pid));
            Some((
                field(&status, "PPid:")? as u32,
                ProcessStatus { pid, leads_a_session, threads: field(&status, "Threads:")?, resident_bytes },
            ))
        };
        let mut children = HashMap::<_, Vec<_>>::new();
        for (parent, process) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
            children.entry(parent).or_default().push(process);
        }
        Self(children)
    }

    /// All that runs under one bubblewrap, its init first. That adopts orphans, so none gets away.
    pub fn take_sandbox(&mut self, bubblewrap: u32) -> Vec<ProcessStatus> {
        let mut found = self.0.remove(&bubblewrap).unwrap_or_default();
        let mut next = 0;
        while let Some(parent) = found.get(next) {
            found.extend(self.0.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        found
    }
}

/// The bytes in a sandbox's `/dev/shm`.
pub fn shm_bytes(sandbox: &[ProcessStatus]) -> u64 {
    let Some(init) = sandbox.first() else { return 0 };
    let shm = format!("/proc/{}/root/dev/shm", init.pid);
    // While the sandbox is being built, its init still sees the machine's own.
    let machines = fs::metadata("/dev/shm").ok().map(|about| about.dev());
    if !fs::metadata(&shm).is_ok_and(|about| Some(about.dev()) != machines) {
        return 0;
    }
    rustix::fs::statvfs(shm).map_or(0, |shm| (shm.f_blocks - shm.f_bfree) * shm.f_frsize)
}

/// The memory that ending a sandbox would free: shared pages count once, and cached files not at all. Slow.
pub fn memory_bytes(sandbox: &[ProcessStatus]) -> u64 {
    let mut private = 0;
    let mut shared = 0;
    for process in sandbox {
        match fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)) {
            Ok(text) => {
                let shmem = size(&text, "Pss_Shmem:");
                private +=
                    size(&text, "Pss:").saturating_sub(size(&text, "Pss_File:") + shmem) + size(&text, "SwapPss:");
                shared += shmem;
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => private += process.resident_bytes,
            Err(_) => {}
        }
    }
    // A mapped file of `/dev/shm` is in both.
    private + shared.max(shm_bytes(sandbox))
}

/// The bytes of the files in a sandbox's `/tmp` that are deleted but still open.
pub fn deleted_tmp_bytes(sandbox: &[ProcessStatus]) -> u64 {
    let mut by_inode = HashMap::new();
    for process in sandbox {
        for descriptor in fs::read_dir(format!("/proc/{}/fd", process.pid)).into_iter().flatten().flatten() {
            if fs::read_link(descriptor.path()).is_ok_and(|file| file.starts_with("/tmp"))
                && let Ok(about) = fs::metadata(descriptor.path())
                && about.nlink() == 0
            {
                by_inode.insert(about.ino(), about.blocks() * 512);
            }
        }
    }
    by_inode.values().sum()
}
