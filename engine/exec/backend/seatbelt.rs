//! Commands under macOS's Seatbelt. They share the machine's network and `/tmp`, so they may connect only to the proxy,
//! and `TMPDIR` names a directory of their own.

use std::ffi::OsString;
use std::fmt::Write;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use tidecode_sys::sandbox;
use tidecode_workspace::worktree;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::caches::Caches;
use super::confinement::Bait;
use super::mounts::{MountAccess, Mounts};
use super::{Backend, BackendSettings, CommandRequest, PROBE_TIMEOUT, Started, blocking, not_run, probe};
use crate::network::{proxy_variables, serve_proxy};
use crate::{CallControl, Running};

/// By its whole path, since another on `PATH` could confine nothing.
const PROGRAM: &str = "/usr/bin/sandbox-exec";
/// Of the system's services, only those that tell names, settings and whom to trust. Others can start programs.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork file-read* sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty user-preference-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(deny process-info*)
(allow signal process-info* (target same-sandbox))
(allow file-write* file-ioctl (literal "/dev/null") (literal "/dev/ptmx") (regex #"^/dev/fd/[0-9]+$"))
(allow mach-lookup
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.cfprefsd.daemon")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.trustd.agent"))
"#;

pub struct Seatbelt {
    pub site: BackendSettings,
}

enum Network {
    Closed,
    Proxy(u16),
    Open,
}

/// The command up to the program to run. A later rule wins. Paths are parameters, so none is read as part of a rule.
fn arguments<'a>(paths: impl Iterator<Item = (&'a Path, MountAccess)>, network: &Network) -> Vec<OsString> {
    let mut profile = BASE.to_owned();
    let mut words = vec![OsString::from(PROGRAM)];
    for (number, (path, access)) in paths.enumerate() {
        let below = format!("(subpath (param \"P{number}\"))");
        let _ = match access {
            // If it could be renamed, what is hidden below it would escape its rule.
            MountAccess::Write => writeln!(
                profile,
                "(allow file-read* file-read-data file-write* file-link {below})\n\
                 (deny file-write-unlink (literal (param \"P{number}\")))"
            ),
            MountAccess::Read => writeln!(profile, "(allow file-read-data {below})\n(deny file-write* {below})"),
            MountAccess::HiddenFile | MountAccess::HiddenDir => {
                writeln!(profile, "(deny file-read-data file-write* file-link {below})")
            }
        };
        let mut definition = OsString::from(format!("-DP{number}="));
        definition.push(path);
        words.push(definition);
    }
    profile += &match network {
        Network::Closed => String::new(),
        Network::Proxy(port) => format!(
            "(allow network-bind network-inbound (local ip \"localhost:*\"))\n\
             (allow network-outbound (remote ip \"localhost:{port}\"))\n"
        ),
        Network::Open => "(allow network* system-socket)\n\
            (allow mach-lookup (global-name \"com.apple.SystemConfiguration.configd\"))\n"
            .to_owned(),
    };
    words.extend(["-p".into(), profile.into(), "--".into()]);
    words
}

impl Seatbelt {
    async fn probe(&self) -> Result<(), String> {
        let bait = Bait::new(&self.site.paths.data).map_err(|error| error.to_string())?;
        let mut argv = arguments(std::iter::empty(), &Network::Closed);
        argv.push(sandbox::program().map_err(|error| error.to_string())?.into());
        argv.extend(sandbox::probe_arguments(bait.file(), bait.port()));
        let printed = probe(&argv, PROBE_TIMEOUT).await;
        bait.judge(printed)
    }

    async fn run(&self, request: &CommandRequest, run: &CallControl) -> Result<Running, String> {
        self.check().await?;
        let mounts = Mounts::plan(&self.site, request, run).await?;
        let site = self.site.clone();
        let (caches, mounts) = blocking(move || Ok((Caches::plan(&site, &mounts, false)?, mounts))).await?;
        let gate = Arc::<crate::network::Gate>::default();
        gate.set_rules(run.terms.policy.clone(), &self.site.private_hosts);
        let mut command = request.local.clone().with_env(caches.variables(&caches.private));
        command = command.with_env([("TMPDIR", &mounts.temporary)]);

        let ended = CancellationToken::new();
        let mut network = Network::Open;
        if !self.site.config.network {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(|error| error.to_string())?;
            let port = listener.local_addr().map_err(|error| error.to_string())?.port();
            tokio::spawn(ended.clone().run_until_cancelled_owned(serve_proxy(listener, Arc::clone(&gate))));
            command = command.with_env(proxy_variables(port, ""));
            network = Network::Proxy(port);
        }
        // These lie in the data directory, which is hidden.
        let own: [&PathBuf; 2] = [&mounts.temporary, &caches.private];
        // The checkout around a worktree has files that the rules hide only under the worktree's own names.
        let outer = worktree::containing(&self.site.root).and_then(|top| top.ancestors().nth(3));
        let outer = outer.map(|outer| (outer, MountAccess::HiddenDir));
        let git = mounts.git.as_deref().map(|git| (git, MountAccess::Read));
        let paths = outer.into_iter().chain(git).chain(mounts.paths.iter().map(|(path, access)| (&**path, *access)));
        let paths = paths.chain(own.map(|path| (path.as_path(), MountAccess::Write)));
        command.argv = [arguments(paths, &network), command.argv].concat();

        let ending = ended.drop_guard();
        let mut running = Running::start(&command, request.limits).map_err(|error| error.to_string())?;
        running.hidden = mounts.hidden_files();
        running.gate = Some(gate);
        running.proxy = Some(ending);
        Ok(running)
    }
}

impl Backend for Seatbelt {
    fn advice(&self) -> String {
        let network = if self.site.config.network { "" } else { " Only allowed hosts can be reached, localhost too." };
        format!(" It runs in a sandbox: only the project and $TMPDIR can be written, and .git is read-only.{network}")
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(self.site.sandboxes.probes.once("seatbelt".into(), async || self.probe().await))
    }

    fn confines(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        self.check()
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async { self.run(request, run).await.map(Started::Open).map_err(not_run) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_never_part_of_the_profile_and_later_rules_narrow_earlier_ones() {
        let odd = "/p\") (allow default) (\"";
        let paths = [(Path::new(odd), MountAccess::Write), (Path::new("/p/.env"), MountAccess::HiddenFile)];
        let words = arguments(paths.into_iter(), &Network::Proxy(7));
        let profile = words[4].to_str().unwrap();
        assert_eq!(words[1], *format!("-DP0={odd}"));
        assert!(!profile.contains("allow default"));
        assert!(profile.find("file-link (subpath (param \"P0").unwrap() < profile.find("deny file-read-data").unwrap());
        assert_eq!(profile.matches("network-outbound").count(), 1);
        assert!(profile.contains("(remote ip \"localhost:7\")"));
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
    }
}
