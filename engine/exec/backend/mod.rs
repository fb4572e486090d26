//! Where the `bash` tool's commands run. A back end that cannot run one says why; none stands in for another.

mod caches;
mod confinement;
mod container;
mod e2b;
mod mounts;
mod sandbox;
mod seatbelt;
mod survey;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use tidecode_config::{ExecConfig, ExecProvider, Paths};
use tidecode_core::permission::ReadFilter;
use tidecode_core::session::SessionId;
use tidecode_provider::KeyLookup;
use tidecode_sys::jail::Jail;
use tidecode_sys::process::ProcessCommand;
use tidecode_sys::sandbox::Kind;

use crate::{CallControl, CommandEnd, CommandOutput, OutputLimits, Placement, Running};
pub use e2b::Remotes;
pub use mounts::{remove_session_files, temporary_dir};
pub use sandbox::Sandboxes;

const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_OUTPUT: OutputLimits = OutputLimits { lines: 6, bytes: 800 };

pub trait Backend: Send + Sync {
    /// What the model must know about it.
    fn advice(&self) -> String;

    /// An error says why it is unavailable, and what to do about that.
    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>>;

    /// Whether a probe has seen it refuse a write outside the project, and a connection. An error says why not.
    fn confines(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { Err("this back end does not confine commands".into()) })
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>>;
}

pub struct CommandRequest {
    pub session: SessionId,
    /// The session's directory, which decides what is protected, wherever the command starts.
    pub directory: PathBuf,
    pub line: String,
    /// The line as it would run here.
    pub local: ProcessCommand,
    /// The variables that are set for it, beyond those that it would inherit.
    pub env: Vec<(String, String)>,
    pub limits: OutputLimits,
    /// A background command has none.
    pub timeout: Option<Duration>,
}

pub enum Started {
    /// What it leaves running goes on.
    Open(Running),
    /// What it leaves running ends with it.
    Enclosed(Running),
    /// It ran elsewhere, to its end. The notes are for the model.
    Ended(CommandOutput, CommandEnd, Vec<String>),
}

/// The project and the settings that a back end runs commands with.
#[derive(Clone)]
pub struct BackendSettings {
    pub config: ExecConfig,
    /// The project, with symlinks resolved.
    pub root: PathBuf,
    pub paths: Paths,
    /// Those that may be reached although their addresses are not public.
    pub private_hosts: Vec<String>,
    pub sandboxes: Sandboxes,
}

impl BackendSettings {
    fn jail(&self) -> Option<Jail> {
        self.paths.jail(&self.root)
    }

    fn network_advice(&self) -> &'static str {
        if self.config.network { "" } else { " There is no network." }
    }
}

pub fn backend(site: BackendSettings, remotes: &Remotes, key: KeyLookup) -> Arc<dyn Backend> {
    match site.config.provider {
        ExecProvider::Local => Arc::new(Local),
        ExecProvider::Sandbox => sandbox(site),
        ExecProvider::Docker => Arc::new(container::Container::new(site)),
        ExecProvider::E2b => Arc::new(e2b::E2b { site, remotes: remotes.clone(), key }),
        ExecProvider::Off => Arc::new(Off),
    }
}

/// This system's own way to confine commands.
pub fn sandbox(site: BackendSettings) -> Arc<dyn Backend> {
    match tidecode_sys::sandbox::KIND {
        Kind::Bubblewrap => Arc::new(sandbox::Bubblewrap { site }),
        Kind::Seatbelt => Arc::new(seatbelt::Seatbelt { site }),
    }
}

/// A child process with all the user's rights.
pub struct Local;

impl Backend for Local {
    fn advice(&self) -> String {
        String::new()
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { Ok(()) })
    }

    fn start<'a>(
        &'a self,
        request: &'a CommandRequest,
        run: &'a CallControl,
    ) -> LocalBoxFuture<'a, Result<Started, String>> {
        let start = if run.terms.placement == Placement::ReadOnly { Running::start_read_only } else { Running::start };
        Box::pin(async move { start(&request.local, request.limits).map(Started::Open).map_err(|it| it.to_string()) })
    }
}

struct Off;

impl Backend for Off {
    fn advice(&self) -> String {
        " Commands are turned off, so do not call this.".into()
    }

    fn check(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { Err("commands are turned off; `tidecode settings exec select local` turns them on".into()) })
    }

    fn start<'a>(&'a self, _: &'a CommandRequest, _: &'a CallControl) -> LocalBoxFuture<'a, Result<Started, String>> {
        Box::pin(async { Err(not_run(self.check().await.err().unwrap_or_default())) })
    }
}

fn not_run(reason: impl std::fmt::Display) -> String {
    format!("Not run: {reason}.")
}

/// Runs a program to see whether it works, and gives what it printed. So does an error.
async fn probe(argv: &[impl AsRef<OsStr>], timeout: Duration) -> Result<String, String> {
    let command = ProcessCommand::new(argv.iter().map(AsRef::as_ref), "/".into(), &[]);
    let program = argv[0].as_ref().display();
    let mut running = Running::start(&command, PROBE_OUTPUT).map_err(|error| error.to_string())?;
    let run = CallControl::unwatched(ReadFilter::everything());
    let ending = running.finish(timeout, &run).await.map_err(|error| error.to_string())?;
    let printed = running.take_output().text.trim().to_owned();
    match ending {
        CommandEnd::Exited(0) => Ok(printed),
        CommandEnd::Exited(_) => Err(format!("{program} failed: {printed}")),
        CommandEnd::TimedOut | CommandEnd::Cancelled => Err(format!("{program} did not answer")),
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}
