//! Commands in a Docker or Podman container, with the project at `/workspace`. Each command gets a new container,
//! so that it hides what the rules deny at that moment, and none is left behind by a crash.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::LocalBoxFuture;
use tidecode_config::ExecConfig;
use tidecode_sys::process;
use tidecode_sys::sandbox::PROBE_PASSED;
use tokio::sync::OnceCell;

use super::confinement::Bait;
use super::mounts::{MountAccess, Mounts, blanks};
use super::{Backend, BackendSettings, CommandRequest, PROBE_TIMEOUT, Started, blocking, not_run, probe};
use crate::{CallControl, Running};

const WORKSPACE: &str = "/workspace";
const PROGRAMS: [&str; 2] = ["docker", "podman"];
const OPTIONS: [&str; 11] = [
    "run",
    "--rm",
    "--init",
    "--interactive",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    // SELinux would refuse the project's files, and relabelling them would change the user's own.
    "--security-opt=label=disable",
    "--entrypoint=/bin/sh",
    "--env=HOME=/tmp",
    "--log-driver=none",
    "--stop-timeout=0",
];
/// Killing the client does not stop its container, but it does close the container's stdin. The engine would relay
/// stdout and stderr apart, so they are joined inside.
const SCRIPT: &str = r#"exec 3<&0 </dev/null 2>&1; ( (read _ <&3; kill -s KILL $$) & ); exec 3<&- "$(command -v bash || echo sh)" -c "$1""#;

/// Tries to write to the directory `/bait`, and to connect to the port `$1`. Without a route, no other host is reached.
const PROBE_SCRIPT: &str = r#"(: > /bait/written) 2> /dev/null && exit
if command -v bash > /dev/null; then bash -c ": > /dev/tcp/127.0.0.1/$1" 2> /dev/null && exit
else command -v nc > /dev/null && ! nc 127.0.0.1 "$1" < /dev/null 2> /dev/null || { echo it needs bash or nc; exit; }; fi
{ read _; read _ && { echo it has a network; exit; }; } < /proc/net/route; echo "$2""#;
const PULL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct Container {
    site: BackendSettings,
    engine: OnceCell<Engine>,
    has_image: OnceCell<()>,
}

/// A container engine that has answered.
struct Engine {
    program: String,
    /// The options with which the files that a command makes belong to the user.
    identity: Vec<String>,
}

impl Engine {
    /// A program called `docker` may be Podman, so the engine is asked what it is.
    async fn find(program: &str) -> Result<Self, String> {
        let ask = async |format: &str| probe(&[program, "info", "--format", format], PROBE_TIMEOUT).await;
        // Podman's stand-in for `docker` first prints a notice.
        let is_rootless_podman = ask("{{.Host.Security.Rootless}}").await.map(|printed| printed.ends_with("true"));
        let (user, group) = process::account();
        let own = format!("--user={user}:{group}");
        let identity = match is_rootless_podman {
            Ok(true) => vec![own, "--userns=keep-id".into()],
            Ok(false) => vec![own],
            // Rootless Docker maps its root to the user, and any other account to one that owns nothing here.
            Err(_) if ask("{{.SecurityOptions}}").await?.contains("name=rootless") => vec!["--user=0:0".into()],
            Err(_) => vec![own],
        };
        Ok(Self { program: program.to_owned(), identity })
    }

    fn start(&self, has_network: bool) -> Vec<String> {
        let network = (!has_network).then_some("--network=none");
        let words = [self.program.as_str()].into_iter().chain(OPTIONS).chain(network).map(Into::into);
        words.chain(self.identity.clone()).collect()
    }
}

impl Container {
    pub fn new(site: BackendSettings) -> Self {
        Self { site, engine: OnceCell::new(), has_image: OnceCell::new() }
    }

    async fn engine(&self) -> Result<&Engine, String> {
        let find = async || {
            let mut faults = Vec::new();
            for program in self.site.config.container_program.as_deref().map_or(PROGRAMS.to_vec(), |it| vec![it]) {
                let found = probe(&[program, "version"], PROBE_TIMEOUT).and_then(|_| Engine::find(program)).await;
                match found {
                    Ok(engine) => return Ok(engine),
                    Err(fault) => faults.push(fault),
                }
            }
            Err(format!("no container engine answers; install Docker or Podman, and start it ({})", faults.join("; ")))
        };
        self.engine.get_or_try_init(find).await
    }

    /// The download of the image does not count against a command's timeout.
    async fn engine_with_image(&self) -> Result<&Engine, String> {
        let engine = self.engine().await?;
        let (program, image) = (engine.program.as_str(), self.site.config.container_image.as_str());
        let fetch = async || {
            if probe(&[program, "image", "inspect", "--", image], PROBE_TIMEOUT).await.is_err() {
                probe(&[program, "pull", "--quiet", "--", image], PULL_TIMEOUT).await?;
            }
            Ok::<_, String>(())
        };
        self.has_image.get_or_try_init(fetch).await.map(|()| engine)
    }

    async fn probe(&self) -> Result<(), String> {
        let mut words = self.engine_with_image().await?.start(false);
        let bait = Bait::new(&self.site.paths.data).map_err(|error| error.to_string())?;
        words.push(mount(bait.directory(), "/bait".as_ref(), MountAccess::Read)?);
        let port = bait.port().to_string();
        words.extend(
            ["--", &self.site.config.container_image, "-c", PROBE_SCRIPT, "sh", &port, PROBE_PASSED].map(Into::into),
        );
        let printed = probe(&words, PROBE_TIMEOUT).await;
        bait.judge(printed)
    }

    fn inside(&self, path: &Path) -> Option<PathBuf> {
        let top = self.site.jail().map_or_else(|| self.site.root.clone(), |jail| jail.dir);
        Some(Path::new(WORKSPACE).join(path.strip_prefix(top).ok()?))
    }

    fn arguments(
        &self,
        engine: &Engine,
        mounts: &Mounts,
        empty: &Path,
        request: &CommandRequest,
    ) -> Result<Vec<String>, String> {
        let mut words = engine.start(self.site.config.network);
        // A container's processes are not this one's children, so only its engine can limit them.
        if let Some(jail) = self.site.jail() {
            let allowance = jail.allowance();
            words.push(format!("--pids-limit={}", allowance.processes));
            words.push(format!("--memory={}", allowance.memory_bytes));
        }
        words.push(mount(&mounts.temporary, "/tmp".as_ref(), MountAccess::Write)?);
        words.extend(mounts.git.as_deref().map(|git| mount(git, git, MountAccess::Read)).transpose()?);
        for (path, &access) in &mounts.paths {
            let source = match access {
                MountAccess::Write | MountAccess::Read => path,
                MountAccess::HiddenFile => Path::new("/dev/null"),
                MountAccess::HiddenDir => empty,
            };
            words.extend(self.inside(path).map(|target| mount(source, &target, access)).transpose()?);
        }
        let cwd = self.inside(&request.local.cwd).ok_or("in a container, workdir must be in the project")?;
        words.push(format!("--workdir={}", cwd.display()));
        // Their values come from the client's environment, and so are in no argument list.
        words.extend(request.env.iter().map(|(name, _)| format!("--env={name}")));
        words.extend(["--", &self.site.config.container_image, "-c", SCRIPT, "sh", &request.line].map(Into::into));
        Ok(words)
    }
}

/// The option is one record of CSV.
fn mount(source: &Path, target: &Path, access: MountAccess) -> Result<String, String> {
    let field = |name: &str, path: &Path| {
        let text =
            path.to_str().ok_or_else(|| format!("{} cannot be mounted: its name is not UTF-8", path.display()))?;
        Ok::<_, String>(format!("\"{name}={}\"", text.replace('"', "\"\"")))
    };
    let mode = if access == MountAccess::Write { "" } else { ",readonly" };
    Ok(format!("--mount=type=bind,{},{}{mode}", field("source", source)?, field("target", target)?))
}

impl Backend for Container {
    fn advice(&self) -> String {
        let (top, git) =
            if self.site.jail().is_some() { ("user's directory", "") } else { ("project", ", and .git is read-only") };
        format!(
            " It runs in a new container of {}, where the {top} is at {WORKSPACE}, so use relative paths. Only the \
             {top} and /tmp last{git}.{}",
            self.site.config.container_image,
            self.site.network_advice()
        )
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { self.engine().await.map(drop) })
    }

    fn confines(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        let ExecConfig { container_program, container_image, .. } = &self.site.config;
        let name = format!("{container_program:?} {container_image}");
        Box::pin(self.site.sandboxes.probes.once(name, async || self.probe().await))
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async {
            let engine = run.cancel.run_until_cancelled(self.engine_with_image()).await;
            let engine = engine.unwrap_or_else(|| Err("it was interrupted".into())).map_err(not_run)?;
            let mounts = Mounts::plan(&self.site, request, run).await.map_err(not_run)?;
            let data = self.site.paths.data.clone();
            let [empty, _] = blocking(move || blanks(&data)).await.map_err(not_run)?;
            let arguments = self.arguments(engine, &mounts, &empty, request).map_err(not_run)?;
            let mut command = request.local.clone();
            command.argv = arguments.into_iter().map(Into::into).collect();
            Running::start_with_lifeline(&command, request.limits).map(Started::Enclosed).map_err(not_run)
        })
    }
}
