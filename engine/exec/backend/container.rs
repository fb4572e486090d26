//! Commands in a Docker or Podman container, with the project at `/workspace`. Each command gets a new container,
//! so that it hides what the rules deny at that moment, and none is left behind by a crash.

use std::path::{Path, PathBuf};

use futures::future::LocalBoxFuture;
use tidecode_sys::process;
use tokio::sync::OnceCell;

use super::mounts::{MountAccess, Mounts};
use super::{Backend, BackendSettings, CommandRequest, Started, not_run, probe};
use crate::{CallControl, Running};

const WORKSPACE: &str = "/workspace";
const PROGRAMS: [&str; 2] = ["docker", "podman"];
const OPTIONS: [&str; 10] = [
    "run",
    "--rm",
    "--init",
    "--interactive",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--entrypoint=/bin/sh",
    "--env=HOME=/tmp",
    "--log-driver=none",
    "--stop-timeout=0",
];
/// Killing the client does not stop its container, but it does close the container's stdin. The engine would relay
/// stdout and stderr apart, so they are joined inside.
const SCRIPT: &str = r#"exec 3<&0 </dev/null 2>&1; ( (read _ <&3; kill -s KILL $$) & ); exec 3<&- "$(command -v bash || echo sh)" -c "$1""#;

pub struct Container {
    site: BackendSettings,
    /// The program whose engine has answered.
    program: OnceCell<String>,
}

impl Container {
    pub fn new(site: BackendSettings) -> Self {
        Self { site, program: OnceCell::new() }
    }

    async fn program(&self) -> Result<&String, String> {
        let find = async || {
            let mut faults = Vec::new();
            for program in self.site.config.container_program.as_deref().map_or(PROGRAMS.to_vec(), |it| vec![it]) {
                match probe(&[program, "version"]).await {
                    Ok(()) => return Ok(program.to_owned()),
                    Err(fault) => faults.push(fault),
                }
            }
            Err(format!("no container engine answers; install Docker or Podman, and start it ({})", faults.join("; ")))
        };
        self.program.get_or_try_init(find).await
    }

    fn inside(&self, path: &Path) -> Option<PathBuf> {
        let top = self.site.jail().map_or_else(|| self.site.root.clone(), |jail| jail.dir);
        Some(Path::new(WORKSPACE).join(path.strip_prefix(top).ok()?))
    }

    fn arguments(
        &self,
        program: &str,
        mounts: &Mounts,
        empty: &Path,
        request: &CommandRequest,
    ) -> Result<Vec<String>, String> {
        let mut words: Vec<String> = [program].into_iter().chain(OPTIONS).map(Into::into).collect();
        if !self.site.config.network {
            words.push("--network=none".into());
        }
        // A container's processes are not this one's children, so only its engine can limit them.
        if let Some(jail) = self.site.jail() {
            let allowance = jail.allowance();
            words.push(format!("--pids-limit={}", allowance.processes));
            words.push(format!("--memory={}", allowance.memory_bytes));
        }
        // Files that the command makes belong to the user.
        let (user, group) = process::account();
        words.push(format!("--user={user}:{group}"));
        if program.ends_with("podman") && user != 0 {
            words.push("--userns=keep-id".into());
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
        Box::pin(async { self.program().await.map(drop) })
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async {
            let program = self.program().await.map_err(not_run)?;
            let mounts = Mounts::plan(&self.site, request, &run.readable).await.map_err(not_run)?;
            let empty = mounts.temporary.with_file_name("empty");
            tokio::fs::create_dir_all(&empty).await.map_err(not_run)?;
            let arguments = self.arguments(program, &mounts, &empty, request).map_err(not_run)?;
            let mut command = request.local.clone();
            command.argv = arguments.into_iter().map(Into::into).collect();
            Running::start_with_lifeline(&command, request.limits).map(Started::Enclosed).map_err(not_run)
        })
    }
}
