//! Commands in E2B's cloud. A session has one sandbox, which gets the project's changes before each command and
//! gives back its own afterwards.

mod api;
mod mirror;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::{LocalBoxFuture, join_all};
use reqwest::Url;
use secrecy::SecretString;
use tidecode_core::session::SessionId;
use tidecode_provider::KeyLookup;
use tidecode_sys::sandbox::PROBE_PASSED;
use tidecode_sys::sync::lock;

use super::confinement::Bait;
use super::{Backend, BackendSettings, CommandRequest, Started, blocking, not_run};
use crate::{CallControl, Capture, CommandEnd, CommandOutput};
use api::{ProcessEvent, RemoteSandbox};
use mirror::{Mirror, MirrorScope, WORKSPACE};

/// A firewall may take the connection and then drop it, so only an answer counts.
const PROBE_SCRIPT: &str = r#"(: > "$1") 2> /dev/null
timeout 3 bash -c 'exec 3<> "/dev/tcp/$0/$1" && printf "HEAD / HTTP/1.0\r\n\r\n" >&3 && read -n 1 <&3' "$2" "$3" 2> /dev/null &&
    echo it has a network || echo "$4""#;
const NOTES_MAX: usize = 20;

/// Each session's sandbox, while no command is using it.
#[derive(Clone, Default)]
pub struct Remotes(Arc<Mutex<HashMap<SessionId, (RemoteSandbox, Mirror)>>>);

impl Remotes {
    pub async fn end_session(&self, session: &SessionId) {
        let remote = self.table().remove(session);
        if let Some((sandbox, _)) = remote {
            sandbox.delete().await;
        }
    }

    pub async fn end_all(&self) {
        let all = std::mem::take(&mut *self.table());
        join_all(all.values().map(|(sandbox, _)| sandbox.delete())).await;
    }

    fn table(&self) -> MutexGuard<'_, HashMap<SessionId, (RemoteSandbox, Mirror)>> {
        lock(&self.0)
    }
}

pub struct E2b {
    pub site: BackendSettings,
    pub remotes: Remotes,
    pub key: KeyLookup,
}

impl E2b {
    async fn key(&self) -> Result<SecretString, String> {
        let source = Arc::clone(&self.key);
        blocking(move || Ok(source()))
            .await??
            .ok_or("e2b has no key; store one with `tidecode settings exec set-key e2b`".into())
    }

    async fn open(&self, session: &SessionId) -> Result<(RemoteSandbox, Mirror), String> {
        let known = self.remotes.table().remove(session);
        match known {
            Some(known) if known.0.renew(&self.site.config).await? => Ok(known),
            _ => Ok((RemoteSandbox::create(&self.site.config, self.key().await?).await?, Mirror::default())),
        }
    }

    /// In a sandbox of its own. The one host that it tries is the service's, which is sure to be up.
    async fn probe(&self) -> Result<(), String> {
        let bait = Bait::new(&self.site.paths.data).map_err(|error| error.to_string())?;
        let service = Url::parse(&self.site.config.e2b_api_url).map_err(|error| error.to_string())?;
        let host = service.host_str().unwrap_or_default();
        let port = service.port_or_known_default().unwrap_or_default().to_string();
        let sandbox = RemoteSandbox::create(&self.site.config, self.key().await?).await?;
        let printed =
            sandbox.script(PROBE_SCRIPT, "/", &[&bait.file().to_string_lossy(), host, &port, PROBE_PASSED]).await;
        sandbox.delete().await;
        bait.judge(printed.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()))
    }

    async fn run(
        &self,
        (sandbox, mirror): &mut (RemoteSandbox, Mirror),
        request: &CommandRequest,
        timeout: Duration,
        run: &CallControl,
    ) -> Result<Started, String> {
        let site = self.site.clone();
        let directory = request.directory.clone();
        let readable = run.readable.clone();
        let scope = Arc::new(blocking(move || Ok(MirrorScope::new(&site, &directory, readable))).await?);
        let cwd = request.local.cwd.strip_prefix(&self.site.root);
        let cwd = cwd.map_err(|_| not_run("on e2b, workdir must be in the project"))?.to_string_lossy();
        let pushed = run.cancel.run_until_cancelled(mirror.push(sandbox, &scope, &cwd)).await;
        let before = pushed.unwrap_or_else(|| Err("it was interrupted".into())).map_err(not_run)?;

        let cwd = format!("{WORKSPACE}/{cwd}");
        // The service would relay stdout and stderr apart, and so out of order.
        let line = format!("exec 2>&1; {}", request.line);
        let mut process = sandbox.start(&["-l", "-c", &line], &cwd, &request.env).await.map_err(not_run)?;
        let mut capture = Capture::new(request.limits.saved_bytes());
        let gather = async {
            loop {
                match process.next().await? {
                    ProcessEvent::Stdout(bytes) | ProcessEvent::Stderr(bytes) => capture.feed(&bytes),
                    ProcessEvent::Exit(code) => return Ok::<_, String>(code),
                }
            }
        };
        let ending = match run.cancel.run_until_cancelled(tokio::time::timeout(timeout, gather)).await {
            Some(Ok(code)) => CommandEnd::Exited(code.map_err(|fault| format!("{fault}. No file was brought back."))?),
            Some(Err(_)) => CommandEnd::TimedOut,
            None => CommandEnd::Cancelled,
        };
        if !matches!(ending, CommandEnd::Exited(_)) {
            sandbox.kill(&process).await;
        }
        let output = CommandOutput::take(&mut capture, request.limits);
        let mut notes = match mirror.pull(sandbox, &scope, &before).await {
            Ok(notes) => notes,
            Err(fault) => {
                return Err(format!("{}\n[the command ran, but no file was brought back: {fault}]", output.text));
            }
        };
        if notes.len() > NOTES_MAX {
            let more = notes.split_off(NOTES_MAX).len();
            notes.push(format!("nor were {more} more files"));
        }
        Ok(Started::Ended(output, ending, notes))
    }
}

impl Backend for E2b {
    fn advice(&self) -> String {
        format!(
            " It runs on another machine, in a copy of the project without .git, symlinks, ignored files or files \
             over 32 MiB, so use relative paths. The files that it changes come back. Nothing can run in the background.{}",
            self.site.network_advice()
        )
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { self.key().await.map(drop) })
    }

    fn confines(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        let name = format!("{} {}", self.site.config.e2b_api_url, self.site.config.e2b_template);
        Box::pin(self.site.sandboxes.probes.once(name, async || self.probe().await))
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async {
            let timeout = request.timeout.ok_or_else(|| not_run("on e2b, no command can run in the background"))?;
            let mut remote = self.open(&request.session).await.map_err(not_run)?;
            let ended = self.run(&mut remote, request, timeout, run).await;
            match ended {
                Ok(_) => drop(self.remotes.table().insert(request.session.clone(), remote)),
                // There is no telling how its files stand, so the next command starts afresh.
                Err(_) => remote.0.delete().await,
            }
            ended
        })
    }
}
