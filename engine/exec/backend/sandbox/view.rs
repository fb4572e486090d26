//! Bubblewrap's options for what a sandbox shows: this machine's files read-only, and only the project writable.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tidecode_core::session::SessionId;
use tidecode_core::tool::hash;
use tidecode_sys::jail::Jail;
use tidecode_sys::sandbox::host_sockets;
use tidecode_workspace::worktree;

use crate::backend::BackendSettings;
use crate::backend::caches::Caches;
use crate::backend::mounts::{MountAccess, Mounts, blanks, overlays_dir};

pub const WHOLE_MACHINE: [&str; 7] = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"];
/// Services listen in these, and a socket takes connections even on a read-only mount.
const EMPTIED: [&str; 2] = ["/run", "/var/tmp"];
/// NixOS keeps its programs here.
const KEPT: &str = "/run/current-system";
const PRIVATE_CACHES: &str = "/run/tidecode/caches";
/// How long an idle sandbox is given to end, so that the next one gets what it has put in the caches.
const ENDING_MAX: Duration = Duration::from_millis(100);

/// The options, and the variables that commands need with them.
#[derive(Default)]
pub struct View {
    pub options: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// The lock on the directories that take the overlays' changes, if there are any.
    pub layers: Option<File>,
}

impl View {
    fn add(&mut self, option: &str, paths: &[&Path]) {
        self.options.push(option.into());
        self.options.extend(paths.iter().map(Into::into));
    }

    /// Reading a hidden file fails, unless a `blank` one stands in for it.
    fn mount(&mut self, path: &Path, access: MountAccess, blank: Option<&Path>) {
        match access {
            MountAccess::Write => self.add("--bind", &[path, path]),
            MountAccess::Read => self.add("--ro-bind", &[path, path]),
            MountAccess::HiddenFile => self.add("--ro-bind", &[blank.unwrap_or("/dev/null".as_ref()), path]),
            MountAccess::HiddenDir => {
                self.add("--tmpfs", &[path]);
                self.add("--remount-ro", &[path]);
            }
        }
    }

    /// Blocks.
    pub fn of_jail(jail: &Jail, mounts: &Mounts, also_shown: &[PathBuf]) -> io::Result<Self> {
        for path in also_shown {
            jail.check_shown(path).map_err(|error| io::Error::other(format!("exec.read_paths: {error}")))?;
        }
        let mut view = Self { options: jail.mounts(Some(&mounts.temporary), also_shown), ..Self::default() };
        for (path, access) in mounts.paths.iter().filter(|(path, _)| **path != jail.dir) {
            view.mount(path, *access, None);
        }
        Ok(view)
    }

    /// Blocks.
    pub fn of_machine(
        site: &BackendSettings,
        session: &SessionId,
        mounts: &Mounts,
        may_overlay: bool,
    ) -> io::Result<Self> {
        let mut view = Self { options: WHOLE_MACHINE.map(Into::into).into(), ..Self::default() };
        for path in EMPTIED.map(Path::new).into_iter().filter(|path| path.is_dir()) {
            view.add("--tmpfs", &[path]);
        }
        let name_servers = fs::canonicalize("/etc/resolv.conf").ok().filter(|path| path.starts_with("/run"));
        for path in name_servers.as_deref().into_iter().chain([KEPT.as_ref()]) {
            view.add("--ro-bind-try", &[path, path]);
        }
        view.add("--bind", &[&mounts.temporary, "/tmp".as_ref()]);
        let is_covered =
            |path: &Path| EMPTIED.iter().chain(&["/tmp"]).any(|dir| path.starts_with(dir) && path != Path::new(dir));
        let home = site.paths.home.canonicalize().ok().filter(|home| is_covered(home));
        if let Some(home) = &home {
            view.add("--ro-bind", &[home, home]);
        }
        view.add_caches(&Caches::plan(site, mounts, may_overlay)?, &overlays_dir(&site.paths.data, session))?;

        // The checkout around a worktree has files that the rules hide only under the worktree's own names.
        let outer = worktree::containing(&site.root).and_then(|top| top.ancestors().nth(3));
        let is_writable = |path: &Path| path.ancestors().any(|it| mounts.paths.get(it) == Some(&MountAccess::Write));
        let is_shown = |path: &Path| {
            is_writable(path)
                || !outer.is_some_and(|outer| path.starts_with(outer))
                    && (!is_covered(path) || home.as_ref().is_some_and(|home| path.starts_with(home)))
        };
        if let Some(outer) = outer {
            view.add("--tmpfs", &[outer]);
        }
        if let Some(git) = &mounts.git {
            view.add("--ro-bind", &[git, git]);
        }
        // Programs stop at a file of logins that they cannot read, and not at an empty one.
        let [_, blank] = blanks(&site.paths.data)?;
        for (path, access) in mounts.paths.iter().filter(|(path, _)| is_shown(path)) {
            view.mount(path, *access, (!is_writable(path)).then_some(&blank));
        }
        let is_open = |socket: &PathBuf| {
            is_shown(socket) && !mounts.hides(socket) && !is_writable(socket) && !socket.starts_with("/dev")
        };
        for socket in host_sockets().into_iter().filter(is_open).filter(|_| !site.config.network) {
            view.mount(&socket, MountAccess::HiddenFile, None);
        }
        Ok(view)
    }

    fn add_caches(&mut self, caches: &Caches, overlays: &Path) -> io::Result<()> {
        self.add("--bind", &[&caches.private, PRIVATE_CACHES.as_ref()]);
        self.variables = caches.variables(PRIVATE_CACHES.as_ref());
        if caches.overlaid.is_empty() {
            return Ok(());
        }
        let (layers, lock) = claim_layers(overlays)?;
        self.layers = Some(lock);
        for own in &caches.overlaid {
            let layer = layers.join(hash(own.as_os_str().as_encoded_bytes()));
            let [changes, work] = ["changes", "work"].map(|name| layer.join(name));
            fs::create_dir_all(&changes)?;
            fs::create_dir_all(&work)?;
            self.add("--overlay-src", &[own]);
            self.add("--overlay", &[&changes, &work, own]);
        }
        Ok(())
    }
}

/// Two overlays must never write to one directory, and an earlier sandbox of the session may still be running.
fn claim_layers(overlays: &Path) -> io::Result<(PathBuf, File)> {
    let deadline = Instant::now() + ENDING_MAX;
    let mut number = 0;
    loop {
        let layers = overlays.join(number.to_string());
        fs::create_dir_all(&layers)?;
        let lock = File::open(&layers)?;
        match lock.try_lock() {
            Ok(()) => return Ok((layers, lock)),
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(ENDING_MAX / 20),
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}
