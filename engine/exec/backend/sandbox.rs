//! Commands under bubblewrap: this machine's programs, with its files read-only and only the project writable.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use futures::future::LocalBoxFuture;
use tidecode_sys::jail::{ISOLATION, Jail};
use tidecode_sys::process::ProcessCommand;
use tidecode_workspace::worktree;
use tokio::sync::OnceCell;

use super::mounts::{MountAccess, Mounts};
use super::{Backend, BackendSettings, CommandRequest, Started, blocking, not_run, probe};
use crate::{CallControl, Running};

const WHOLE_MACHINE: [&str; 7] = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"];
/// Services listen in these, and a socket takes connections even on a read-only mount.
const EMPTIED: [&str; 2] = ["/run", "/var/tmp"];
/// Some systems keep programs and name servers under `/run`.
const KEPT: [&str; 3] =
    ["/run/current-system", "/run/systemd/resolve/stub-resolv.conf", "/run/systemd/resolve/resolv.conf"];
const TMPDIR: (&str, &str) = ("TMPDIR", "/tmp");

pub struct Sandbox {
    site: BackendSettings,
    /// The home directory with symlinks resolved, once bubblewrap is known to work.
    home: OnceCell<Option<PathBuf>>,
}

impl Sandbox {
    pub fn new(site: BackendSettings) -> Self {
        Self { site, home: OnceCell::new() }
    }

    async fn ready(&self) -> Result<Option<&Path>, String> {
        let ready = self.home.get_or_try_init(async || {
            probe(&[&["bwrap"][..], &ISOLATION, &WHOLE_MACHINE, &["/bin/sh", "-c", ":"]].concat()).await?;
            Ok(tokio::fs::canonicalize(&self.site.paths.home).await.ok())
        });
        let unavailable = |cause: String| {
            let fix = "install the package `bubblewrap`, or select another back end";
            format!("the sandbox needs bubblewrap on Linux, with user namespaces allowed ({cause}); {fix}")
        };
        ready.await.map(Option::as_deref).map_err(unavailable)
    }

    /// The arguments for bubblewrap.
    fn arguments(&self, mounts: &Mounts, home: Option<&Path>, request: &CommandRequest) -> Vec<OsString> {
        let network = self.site.config.network.then_some("--share-net");
        let start = ISOLATION.into_iter().chain(network).map(Into::into).collect();
        let view = self.site.jail().map_or_else(|| self.whole_view(mounts, home), |jail| jailed_view(&jail, mounts));
        let end = vec!["--chdir".into(), request.local.cwd.clone().into(), "--".into()];
        [start, view, end, request.local.argv.clone()].concat()
    }

    fn whole_view(&self, mounts: &Mounts, home: Option<&Path>) -> Vec<OsString> {
        let mut words: Vec<OsString> = WHOLE_MACHINE.map(Into::into).into();
        let mut add = |option: &str, paths: &[&Path]| {
            words.push(option.into());
            words.extend(paths.iter().map(Into::into));
        };
        for path in EMPTIED.map(Path::new).into_iter().filter(|path| path.is_dir()) {
            add("--tmpfs", &[path]);
        }
        for path in KEPT.map(Path::new) {
            add("--ro-bind-try", &[path, path]);
        }
        add("--bind", &[&mounts.temporary, "/tmp".as_ref()]);
        let is_covered =
            |path: &Path| EMPTIED.iter().chain(&["/tmp"]).any(|dir| path.starts_with(dir) && path != Path::new(dir));
        let home = home.filter(|home| is_covered(home));
        if let Some(home) = home {
            add("--ro-bind", &[home, home]);
        }
        // The checkout around a worktree has files that the rules hide only under the worktree's own names.
        let outer = worktree::containing(&self.site.root).and_then(|top| top.ancestors().nth(3));
        let is_shown = |path: &Path| {
            path.starts_with(&self.site.root)
                || !outer.is_some_and(|outer| path.starts_with(outer))
                    && (!is_covered(path) || home.is_some_and(|home| path.starts_with(home)))
        };
        if let Some(outer) = outer {
            add("--tmpfs", &[outer]);
        }
        if let Some(git) = &mounts.git {
            add("--ro-bind", &[git, git]);
        }
        words.extend(mounts.paths.iter().filter(|(path, _)| is_shown(path)).flat_map(mount));
        words
    }
}

fn jailed_view(jail: &Jail, mounts: &Mounts) -> Vec<OsString> {
    let mut words = jail.mounts(Some(&mounts.temporary));
    words.extend(mounts.paths.iter().filter(|(path, _)| **path != jail.dir).flat_map(mount));
    words
}

fn mount((path, access): (&PathBuf, &MountAccess)) -> Vec<OsString> {
    match access {
        MountAccess::Write => vec!["--bind".into(), path.into(), path.into()],
        MountAccess::Read => vec!["--ro-bind".into(), path.into(), path.into()],
        MountAccess::HiddenFile => vec!["--ro-bind".into(), "/dev/null".into(), path.into()],
        MountAccess::HiddenDir => vec!["--tmpfs".into(), path.into(), "--remount-ro".into(), path.into()],
    }
}

impl Backend for Sandbox {
    fn advice(&self) -> String {
        let writable = match self.site.jail() {
            Some(_) => "$HOME and /tmp can be written",
            None => "the project and /tmp can be written, .git is read-only",
        };
        let network = self.site.network_advice();
        format!(" It runs in a sandbox: only {writable}, and what it leaves running ends with it.{network}")
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { self.ready().await.map(drop) })
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async {
            let home = self.ready().await.map_err(not_run)?;
            let mounts = Mounts::plan(&self.site, request, &run.readable).await.map_err(not_run)?;
            let arguments = self.arguments(&mounts, home, request);
            let running = match self.site.jail() {
                Some(jail) => start_jailed(jail, arguments, request).await,
                None => {
                    let mut command = request.local.clone().with_env([TMPDIR]);
                    command.argv = [vec!["bwrap".into()], arguments].concat();
                    Running::start(&command, request.limits).map_err(|error| error.to_string())
                }
            };
            let mut running = running.map_err(not_run)?;
            running.hidden = mounts.hidden_files();
            Ok(Started::Enclosed(running))
        })
    }
}

/// With the user's environment, and under the user's limits.
async fn start_jailed(jail: Jail, arguments: Vec<OsString>, request: &CommandRequest) -> Result<Running, String> {
    let tmp = jail.tmp_of(&request.session);
    let env = jail.environment().collect();
    let launch = blocking(move || jail.launch()).await?;
    let command =
        ProcessCommand { argv: [launch.argv.clone(), arguments].concat(), cwd: request.local.cwd.clone(), env };
    let command = command.with_env(request.env.clone()).with_env([TMPDIR]);
    let mut running = Running::start(&command, request.limits).map_err(|error| error.to_string())?;
    running.meter = Some(launch.started(running.child.pid(), Some(tmp)).map_err(|error| error.to_string())?);
    Ok(running)
}
