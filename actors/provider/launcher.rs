//! The actor behind provider `local`: it runs a llama.cpp server for each model, and stops them at exit.

use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, MessageResult, ResponseFuture, WrapFuture};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use tidecode_core::session::Failure;
use tidecode_exec::{OutputLimits, Running};
use tidecode_provider::{
    AGENT_CONTEXT, ApiKey, KeyOrigin, LOAD_TIMEOUT, Model, ModelInfo, Provider, ProviderKind, Weights, http_client,
    setup_failure,
};
use tidecode_sys::process::ProcessCommand;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{ModelUser, Providers};

const PROGRAM: &str = "llama-server";
/// The two ways to start the same server: as a program of its own, or as a command of llama.cpp's combined program.
const COMMANDS: [(&str, &[&str]); 2] = [(PROGRAM, &[]), ("llama", &["serve"])];
const INSTALL: &str = "provider local needs llama.cpp, and neither llama-server nor llama is on the PATH. Install it \
    with `brew install llama.cpp`, or unpack a build from https://github.com/ggml-org/llama.cpp/releases";
/// A model and a small one beside it. Each takes gigabytes, so a third replaces the one used longest ago.
const SERVERS_MAX: usize = 2;
const HEALTH_POLL: Duration = Duration::from_millis(50);
const LOG_LIMITS: OutputLimits = OutputLimits { lines: 200, bytes: 32 << 10 };
const LOG_LINES_SHOWN: usize = 6;

impl Providers {
    pub(super) async fn launch(
        &self,
        caller: ModelUser<'_>,
        provider: Provider<'_>,
        name: &str,
    ) -> Result<Model, Failure> {
        let paths = &self.0.paths;
        if paths.workspaces.is_some() {
            return Err(setup_failure(format!(
                "a shared server starts no {PROGRAM}: run one beside it, and set TIDECODE_LLAMACPP_HOST"
            )));
        }
        let weights = Weights::named(name, paths, caller.directory).map_err(setup_failure)?;
        let launch = StartServer { weights, context: provider.facts(name, &[]).context };
        let launcher =
            self.0.launcher.get_or_init(|| Launcher { store: paths.data.join("models"), servers: Vec::new() }.start());
        let stopped = || setup_failure(format!("{PROGRAM} was stopped before it had loaded {name}"));
        let mut status = launcher.send(launch).await.map_err(|_| stopped())?;
        let (base, key) = loop {
            let now = status.borrow_and_update().clone();
            match now {
                ServerState::Starting => {}
                ServerState::Working(progress) => (caller.report)(progress),
                ServerState::Ready { base, key } => break (base, key),
                ServerState::Ended(cause) => return Err(cause.map_or_else(stopped, setup_failure)),
            }
            status.changed().await.map_err(|_| stopped())?;
        };
        let endpoint = provider.endpoint(base, Some(&ApiKey { key, origin: KeyOrigin::Config }))?;
        let listed = self.list(ProviderKind::Launched, &endpoint).await.unwrap_or_default();
        let facts = provider.facts(name, &listed);
        let context = provider.among(name, &listed).and_then(|loaded| loaded.context).or(facts.context);
        Ok(provider.model(ModelInfo { context, ..facts }, endpoint))
    }
}

/// The program that starts a server, and its first arguments.
pub(super) fn program() -> Result<Vec<OsString>, String> {
    let dirs = std::env::var_os("PATH").unwrap_or_default();
    let found = COMMANDS.iter().find_map(|(name, arguments)| {
        let mut paths = std::env::split_paths(&dirs).filter(|dir| dir.is_absolute()).map(|dir| dir.join(name));
        let path = paths.find(|path| path.is_file())?;
        Some([path.into()].into_iter().chain(arguments.iter().map(OsString::from)).collect())
    });
    found.ok_or_else(|| INSTALL.to_owned())
}

pub(super) struct Launcher {
    /// Where downloads go.
    store: PathBuf,
    /// The one used last is last.
    servers: Vec<LlamaServer>,
}

impl Actor for Launcher {
    type Context = Context<Self>;
}

#[derive(Clone)]
struct LlamaServer {
    launch: StartServer,
    status: watch::Sender<ServerState>,
    stop: CancellationToken,
}

#[derive(Clone)]
enum ServerState {
    Starting,
    Working(String),
    Ready {
        base: Url,
        key: SecretString,
    },
    /// With the cause, unless it was told to stop.
    Ended(Option<String>),
}

#[derive(Clone, PartialEq, Message)]
#[rtype(result = "watch::Receiver<ServerState>")]
struct StartServer {
    weights: Weights,
    context: Option<u64>,
}

impl Handler<StartServer> for Launcher {
    type Result = MessageResult<StartServer>;

    fn handle(&mut self, launch: StartServer, context: &mut Context<Self>) -> Self::Result {
        self.servers.retain(|server| !matches!(*server.status.borrow(), ServerState::Ended(_)));
        let running = self.servers.iter().position(|server| server.launch == launch);
        let server = running.map(|at| self.servers.remove(at)).unwrap_or_else(|| {
            let server = LlamaServer {
                launch,
                status: watch::Sender::new(ServerState::Starting),
                stop: CancellationToken::new(),
            };
            context.spawn(server.clone().run(self.store.clone()).into_actor(self));
            server
        });
        let status = server.status.subscribe();
        self.servers.push(server);
        if self.servers.len() > SERVERS_MAX {
            self.servers.remove(0).stop.cancel();
        }
        MessageResult(status)
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct StopAll;

impl Handler<StopAll> for Launcher {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: StopAll, _: &mut Context<Self>) -> Self::Result {
        let ends = std::mem::take(&mut self.servers).into_iter().map(async |server| {
            server.stop.cancel();
            let _ = server.status.subscribe().wait_for(|status| matches!(status, ServerState::Ended(_))).await;
        });
        Box::pin(async { drop(futures::future::join_all(ends).await) })
    }
}

impl LlamaServer {
    async fn run(self, store: PathBuf) {
        let started = tokio::select! {
            started = self.start(&store) => started.map_err(Some),
            // Whoever waited for the download has given up.
            () = self.status.closed() => Err(None),
            () = self.stop.cancelled() => Err(None),
        };
        let cause = match started {
            Ok(mut running) => match self.stop.run_until_cancelled(running.finish_group()).await {
                Some(_) => Some(exit_message(&mut running)).inspect(|cause| tracing::warn!("{cause}")),
                None => {
                    running.child.terminate().await;
                    None
                }
            },
            Err(cause) => cause,
        };
        self.status.send_replace(ServerState::Ended(cause));
    }

    async fn start(&self, store: &Path) -> Result<Running, String> {
        let program = program()?;
        let file = self.launch.weights.fetch(store, &|progress| self.report(progress)).await?;
        self.report(format!("loading {}", file.display()));
        let failed = |error: io::Error| format!("cannot start {}: {error}", program[0].display());
        let port =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr()).map_err(failed)?.port();
        // Other users of this machine, and web pages, can reach a port on loopback.
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| failed(io::Error::other(error.to_string())))?;
        let key = SecretString::from(format!("{:032x}", u128::from_le_bytes(random)));

        let mut running =
            Running::start(&self.command(&program, &file, port, &key).map_err(failed)?, LOG_LIMITS).map_err(failed)?;
        running.child.die_with_parent().map_err(failed)?;
        let address = format!("http://127.0.0.1:{port}");
        tokio::select! {
            _ = running.finish_group() => return Err(exit_message(&mut running)),
            loaded = timeout(LOAD_TIMEOUT, until_healthy(&address)) => {
                loaded.map_err(|_| format!("{PROGRAM} did not load {} in {LOAD_TIMEOUT:?}", file.display()))?;
            }
        }
        let base = Url::parse(&format!("{address}/v1")).expect("a port on loopback is a URL");
        self.status.send_replace(ServerState::Ready { base, key });
        Ok(running)
    }

    /// The user's own `LLAMA_ARG_*` variables reach the server, and win over the defaults here.
    fn command(&self, program: &[OsString], file: &Path, port: u16, key: &SecretString) -> io::Result<ProcessCommand> {
        let flags = ["--host", "127.0.0.1", "--port", &port.to_string(), "--jinja", "--model"].map(OsString::from);
        let argv = program.iter().cloned().chain(flags).chain([std::path::absolute(file)?.into()]);
        let command = ProcessCommand::new(argv, std::env::current_dir()?, &[]);
        let mut command = command.with_env([("LLAMA_API_KEY", key.expose_secret())]);
        for (name, default) in [("LLAMA_ARG_CTX_SIZE", AGENT_CONTEXT), ("LLAMA_ARG_N_PARALLEL", 1)] {
            command.env.entry(name.into()).or_insert_with(|| default.to_string().into());
        }
        Ok(command.with_env(self.launch.context.map(|tokens| ("LLAMA_ARG_CTX_SIZE", tokens.to_string()))))
    }

    fn report(&self, progress: String) {
        if !matches!(&*self.status.borrow(), ServerState::Working(last) if *last == progress) {
            self.status.send_replace(ServerState::Working(progress));
        }
    }
}

/// The server answers 503 while it loads.
async fn until_healthy(address: &str) {
    let url = format!("{address}/health");
    while !http_client(&url).get(&url).send().await.is_ok_and(|response| response.status().is_success()) {
        sleep(HEALTH_POLL).await;
    }
}

fn exit_message(running: &mut Running) -> String {
    let output = running.take_output().text;
    let lines: Vec<_> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    format!("{PROGRAM} exited. It last said:\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"))
}
