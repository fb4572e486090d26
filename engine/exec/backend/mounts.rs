//! What a confined command may see of the file system, worked out afresh for each command.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tidecode_core::permission::{CREDENTIALS, GUARDED_NAMES, ReadFilter};
use tidecode_core::session::SessionId;
use tidecode_sys::fs::{load, real_path};
use tidecode_sys::jail::{Jail, within};
use tidecode_workspace::{GitDirs, worktree};

use super::survey::{Finding, Survey};
use super::{BackendSettings, CommandRequest, blocking};
use crate::CallControl;

/// Each is a mount, and bubblewrap takes only so many arguments.
const MOUNTS_MAX: usize = 2_000;
const GITDIR_BYTES_MAX: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MountAccess {
    Write,
    Read,
    HiddenFile,
    HiddenDir,
}

#[derive(PartialEq)]
pub struct Mounts {
    /// Real paths. In this order a directory comes before what is in it, and the later mount wins.
    pub paths: BTreeMap<PathBuf, MountAccess>,
    /// The git directory of a worktree, which lies outside the project.
    pub git: Option<PathBuf>,
    /// Stands in for `/tmp`.
    pub temporary: PathBuf,
}

/// The private `/tmp` of a session's commands. It goes with the session.
pub fn temporary_dir(data: &Path, session: &SessionId) -> PathBuf {
    data.join("tmp").join(session.as_str())
}

/// Holds what a session's commands have changed in the user's caches.
pub fn overlays_dir(data: &Path, session: &SessionId) -> PathBuf {
    data.join("tmp").join(format!("{session}-caches"))
}

/// Blocks.
pub fn remove_session_files(data: &Path, session: &SessionId) {
    for directory in [temporary_dir(data, session), overlays_dir(data, session)] {
        let _ = fs::remove_dir_all(&directory).or_else(|_| tidecode_sys::quota::remove_tree(&directory));
    }
}

/// An empty directory and an empty file, to mount over what is hidden. Blocks.
pub fn blanks(data: &Path) -> io::Result<[PathBuf; 2]> {
    let [directory, file] = ["empty", "blank"].map(|name| data.join("tmp").join(name));
    fs::create_dir_all(&directory)?;
    fs::File::options().append(true).create(true).open(&file)?;
    Ok([directory.canonicalize()?, file.canonicalize()?])
}

fn make_temporary_dir(site: &BackendSettings, session: &SessionId) -> io::Result<PathBuf> {
    let shared = temporary_dir(&site.paths.data, session);
    let Some(jail) = site.jail() else { return fs::create_dir_all(&shared).map(|()| shared) };
    let own = jail.tmp_of(session);
    if !own.is_dir() {
        fs::create_dir_all(&own)?;
        // Version 0.1 kept all users' in one place.
        if shared.is_dir() {
            fs::rename(shared, &own)?;
        }
    }
    Ok(own)
}

/// What no command is shown, whatever the rules say.
pub fn private_paths(site: &BackendSettings) -> Vec<PathBuf> {
    // A user's directory holds none of them, and nothing else is shown.
    if site.jail().is_some() {
        return Vec::new();
    }
    let credentials = CREDENTIALS.iter().map(|name| site.paths.home.join(name));
    let own = [&site.paths.data, &site.paths.config].map(PathBuf::clone);
    let agent = std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from);
    let worktrees = site.root.join(worktree::DIR);
    credentials.chain(own).chain(agent).chain([worktrees]).filter_map(|path| path.canonicalize().ok()).collect()
}

impl Mounts {
    pub fn hides(&self, path: &Path) -> bool {
        let mut above = path.ancestors().filter_map(|it| self.paths.get(it));
        above.any(|access| matches!(access, MountAccess::HiddenDir | MountAccess::HiddenFile))
    }

    pub fn hidden_files(&self) -> Vec<PathBuf> {
        let hidden = self.paths.iter().filter(|(_, access)| **access == MountAccess::HiddenFile);
        hidden.map(|(path, _)| path.clone()).collect()
    }

    pub async fn plan(site: &BackendSettings, request: &CommandRequest, run: &CallControl) -> Result<Self, String> {
        let site = site.clone();
        let directory = request.directory.clone();
        let readable = run.readable.clone();
        let added = run.terms.policy.as_ref().map(|policy| policy.rights.extra_dirs.clone()).unwrap_or_default();
        let session = request.session.clone();
        blocking(move || {
            let temporary = make_temporary_dir(&site, &session)?;
            let mut mounts = Self { paths: BTreeMap::new(), git: None, temporary: temporary.canonicalize()? };
            match site.jail() {
                Some(jail) => within(Some(&jail), || mounts.fill_jailed(&jail, &site.root, &readable))??,
                None => mounts.fill(&site, &directory, &added, &readable)?,
            }
            if mounts.paths.len() > MOUNTS_MAX {
                return Err(io::Error::other(format!(
                    "more than {MOUNTS_MAX} paths would have to be hidden; deny whole directories instead"
                )));
            }
            Ok(mounts)
        })
        .await
    }

    /// Nothing below the user's directory is the source of a mount: another command of theirs could swap it for a symlink.
    fn fill_jailed(&mut self, jail: &Jail, root: &Path, readable: &ReadFilter) -> io::Result<()> {
        if !jail.holds(root) {
            return Err(io::Error::other(format!("{} has become a symlink", root.display())));
        }
        self.search(root, readable);
        self.paths.retain(|path, access| *access != MountAccess::Read && path.starts_with(&jail.dir));
        self.paths.insert(jail.dir.clone(), MountAccess::Write);
        Ok(())
    }

    /// The `added` directories count as part of the project.
    fn fill(
        &mut self,
        site: &BackendSettings,
        directory: &Path,
        added: &[PathBuf],
        readable: &ReadFilter,
    ) -> io::Result<()> {
        let root = &site.root;
        self.git = worktree_git(root);
        let added = added.iter().filter_map(|added| added.canonicalize().ok()).filter(|added| !added.starts_with(root));
        let tops: Vec<_> = added.chain([root.clone()]).collect();
        let is_writable = |path: &Path| tops.iter().any(|top| path.starts_with(top));
        // Only what exists can be made read-only. Config that a command makes anew counts only once it is trusted.
        let dirs =
            directory.ancestors().take_while(|dir| dir.starts_with(root)).chain(tops.iter().map(PathBuf::as_path));
        let guarded = dirs.flat_map(|dir| GUARDED_NAMES.iter().filter_map(|name| dir.join(name).canonicalize().ok()));
        self.paths.extend(guarded.filter(|path| is_writable(path)).map(|path| (path, MountAccess::Read)));
        for path in private_paths(site) {
            self.hide(path);
        }
        for top in &tops {
            self.search(top, readable);
        }
        let denied_roots = readable.denied_roots.iter().filter_map(|start| real_path(start).ok());
        for start in denied_roots.filter(|start| !is_writable(start)) {
            match start.metadata() {
                Ok(_) if !(readable.allows)(&start) => self.hide(start),
                Ok(found) if found.is_dir() => self.search(&start, readable),
                _ => {}
            }
        }
        if let Some(hidden) = root.ancestors().find(|dir| self.paths.get(*dir) == Some(&MountAccess::HiddenDir)) {
            return Err(io::Error::other(format!(
                "the project is in {}, which is hidden from commands",
                hidden.display()
            )));
        }
        // Nothing needs a mount inside a hidden directory, and outside the project all is read-only anyway.
        let known = self.paths.clone();
        self.paths.retain(|path, access| {
            (is_writable(path) || *access != MountAccess::Read)
                && !path.ancestors().skip(1).any(|above| known.get(above) == Some(&MountAccess::HiddenDir))
        });
        // Mount the parents too: a mount point cannot be renamed, so a hidden file cannot escape its deny rule.
        for path in self.paths.clone().into_keys() {
            let above = || path.ancestors().skip(1).take_while(|above| is_writable(above));
            let read_only = above().filter(|above| known.get(*above) == Some(&MountAccess::Read)).last();
            for pinned in above().filter(|above| read_only.is_none_or(|dir| !above.starts_with(dir))) {
                self.paths.entry(pinned.to_owned()).or_insert(MountAccess::Write);
            }
        }
        for top in &tops {
            if !top.ancestors().any(|above| known.get(above) == Some(&MountAccess::HiddenDir)) {
                self.paths.entry(top.clone()).or_insert(MountAccess::Write);
            }
        }
        Ok(())
    }

    fn hide(&mut self, path: PathBuf) {
        let access = if path.is_dir() { MountAccess::HiddenDir } else { MountAccess::HiddenFile };
        self.paths.insert(path, access);
    }

    /// Ignored files count too: that is where secrets are kept.
    fn search(&mut self, top: &Path, readable: &ReadFilter) {
        let mut survey = Survey::start(top, readable);
        let mut dirs = vec![top.to_owned()];
        while let Some(dir) = dirs.pop() {
            let listing = match survey.list(dir.clone()) {
                Ok(listing) => listing,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                // A command could make it readable again.
                Err(_) => {
                    self.hide(dir);
                    continue;
                }
            };
            for (path, finding) in listing.iter() {
                match finding {
                    Finding::Denied => self.hide(path.clone()),
                    // A symlink cannot be mounted over, so its target is hidden.
                    Finding::DeniedLink if path.is_file() => {
                        if let Ok(real) = real_path(path) {
                            self.hide(real);
                        }
                    }
                    Finding::DeniedLink => {}
                    Finding::Git => _ = self.paths.entry(path.clone()).or_insert(MountAccess::Read),
                    Finding::Dir if self.paths.get(path) == Some(&MountAccess::HiddenDir) => {}
                    Finding::Dir => dirs.push(path.clone()),
                }
            }
        }
        survey.finish();
    }
}

/// A `.git` file is believed only if the repository that it names points back at it.
fn worktree_git(root: &Path) -> Option<PathBuf> {
    let GitDirs { own, common } = GitDirs::of(root);
    if own.starts_with(root) || !own.starts_with(&common) {
        return None;
    }
    let back = String::from_utf8(load(&own.join("gitdir"), GITDIR_BYTES_MAX).ok()?).ok()?;
    (own.join(back.trim()).canonicalize().ok()? == root.join(".git") && common.join("objects").is_dir())
        .then_some(common)
}
