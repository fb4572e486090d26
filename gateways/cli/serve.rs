//! `tidecode serve`, and the server under `tidecode web`.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::num::NonZero;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use tidecode_actors::ProcessRole;
use tidecode_client::escape;
use tidecode_config::{Paths, SelfHost, ServerConfig, TokensFile};
use tidecode_http::{HttpServer, ServerOptions, WebApp};
use tidecode_provider::Provider;
use tidecode_store as store;
use tidecode_sys::env;
use tidecode_sys::process::raise_descriptor_limit;
use tidecode_sys::signal::Signal;

use super::connect::{current_directory, own_directory, start_engine};
use super::listen::Listen;
use super::output::notify;
use super::web::open_browser;
use super::{Global, VERSION};

const DEFAULT_PORT: u16 = 4096;
const LOCK_FILE: &str = "tidecode.lock";

/// Shorter than the ten seconds that container runtimes wait before they kill.
const GRACE_SECONDS: u64 = 5;

/// Run the HTTP API and the ops console
#[derive(Args, Default)]
#[command(after_help = "Example:\n  TIDECODE_AUTH_TOKEN=$(openssl rand -hex 24) tidecode serve --port 8080")]
pub struct Serve {
    /// The address to listen on [default: TIDECODE_HOST, else 127.0.0.1]
    #[arg(long, alias = "hostname")]
    host: Option<String>,

    /// The port; 0 takes any free one [default: TIDECODE_PORT, else 4096 if it is free]
    #[arg(long)]
    port: Option<u16>,

    /// How long running steps may go on after SIGINT or SIGTERM [default: 5]
    #[arg(long, value_name = "SECONDS")]
    grace: Option<u64>,
}

/// What a server shows at `/`.
pub enum Front {
    /// A data directory has one such server, to which commands attach.
    Console,
    /// Any number of these run beside it. `open_with` is the ticket for a browser that is to be started.
    App { app: WebApp, open_with: Option<SecretString> },
}

impl Serve {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        global.refuse_attaching("`serve` is a server itself")?;
        self.serve(global, Front::Console).await
    }

    pub async fn serve(self, global: &Global, front: Front) -> Result<ExitCode> {
        let (web, open_with) = match front {
            Front::Console => (None, None),
            Front::App { app, open_with } => (Some(app), open_with),
        };
        let is_main = web.is_none();
        let model = global.model_key()?;
        let paths = Paths::from_env()?;
        let directory = current_directory()?;
        let profile = SelfHost::from_env(&paths)?;
        let auth = profile.as_ref().map_or_else(Auth::from_env, Auth::of_users)?;
        // Nodes may share a data directory, and a command can attach to one only with a user's token.
        let owns_data = is_main && profile.is_none();
        paths.create_data()?;
        let _lock = owns_data.then(|| lock(&paths.data)).transpose()?;
        raise_descriptor_limit();
        let mut interrupt = Signal::Interrupt.listen()?;
        let mut terminate = Signal::Terminate.listen()?;

        let engine = start_engine(paths.clone(), ProcessRole::Server, &directory, global.permission_mode).await?;
        let directory = own_directory(&engine, &directory).to_owned();
        let project = engine.project(&directory, false).await?;
        for notice in &project.notices {
            notify(notice);
        }
        // Only a notice, because another directory's config may describe the provider.
        let with_provider = model.as_ref().filter(|key| !key.model.is_empty());
        if let Some(Err(unknown)) = with_provider.map(|key| Provider::find(&project.config, &key.provider)) {
            notify(&unknown.message);
        }
        // The configured port may be the main server's. A node stays where its proxy looks for it.
        let may_move = self.port.is_none() && profile.is_none() && (!is_main || project.config.server.port.is_none());
        let listener = self.bind(&project.config.server, may_move)?;
        if auth.token.is_none() && profile.is_none() && !listener.local_addr()?.ip().is_loopback() {
            notify("TIDECODE_NO_AUTH is set, so anybody who can reach this port can run commands as you");
        }
        let workers = std::thread::available_parallelism().map_or(1, NonZero::get);
        let options = ServerOptions { token: auth.token.clone(), directory, model, version: VERSION, workers, web };
        let server = HttpServer::start(engine.clone(), listener, options)?;

        let token = auth.token.as_ref().map(|token| token.expose_secret().to_owned()).unwrap_or_default();
        let _listen = owns_data.then(|| Listen { base_url: server.url(), token }.write(&paths)).transpose()?;
        tracing::info!(url = server.url(), version = VERSION, "listening");
        // Keep serving if stdout is closed, as by `| head -1`.
        let _ = io::stdout().write_all(auth.banner(&server.url(), if is_main { "console" } else { "app" }).as_bytes());
        if let Some(ticket) = open_with.filter(|_| profile.is_none()) {
            open_browser(&server.url(), &ticket);
        }

        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = server.disposed() => {}
        }
        tracing::info!("shutting down");
        // The server stays up meanwhile, so that watchers see the running steps end.
        tokio::select! {
            () = engine.shutdown(Duration::from_secs(self.grace.unwrap_or(GRACE_SECONDS))) => {}
            _ = interrupt.recv() => engine.shutdown(Duration::ZERO).await,
            _ = terminate.recv() => engine.shutdown(Duration::ZERO).await,
        }
        server.stop().await;
        Ok(ExitCode::SUCCESS)
    }

    fn bind(&self, config: &ServerConfig, may_move: bool) -> Result<TcpListener> {
        let host = self.host.as_ref().unwrap_or(&config.host).trim_matches(['[', ']']);
        let port = self.port.or(config.port);
        let addresses = (host, port.unwrap_or(DEFAULT_PORT)).to_socket_addrs();
        let address = addresses.ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
        let address = address.with_context(|| {
            format!("cannot listen on `{host}`: it is not an address or a known name; try --host 127.0.0.1")
        })?;
        let listener = match tidecode_http::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrInUse && may_move => {
                tidecode_http::bind((address.ip(), 0).into())
            }
            bound => bound,
        };
        listener.or_else(|error| bail!("cannot listen on {address}: {error}; choose another with --host or --port"))
    }
}

struct Auth {
    token: Option<SecretString>,
    /// The user chose the token, so it outlives this launch.
    supplied: bool,
}

fn wants_no_auth() -> bool {
    let is_off = |value: String| ["0", "false", "no", "off"].iter().any(|off| value.trim().eq_ignore_ascii_case(off));
    !env::var("NO_AUTH").is_none_or(is_off)
}

impl Auth {
    /// The server has no token of its own. A bad file stops it here, before it takes over any turn.
    fn of_users(profile: &SelfHost) -> Result<Self> {
        if wants_no_auth() {
            bail!("the self_host profile tells its users apart by their tokens; unset TIDECODE_NO_AUTH");
        }
        if env::var("AUTH_TOKEN").is_some() {
            notify("TIDECODE_AUTH_TOKEN is ignored: the self_host profile takes only the tokens file's tokens");
        }
        TokensFile::read(&profile.tokens_file)?.accounts(&profile.tokens_file)?;
        Ok(Self { token: None, supplied: false })
    }

    fn from_env() -> Result<Self> {
        if wants_no_auth() {
            return Ok(Self { token: None, supplied: false });
        }
        let older = || {
            env::var("SERVER_PASSWORD").inspect(|_| notify("SERVER_PASSWORD is deprecated: set TIDECODE_AUTH_TOKEN"))
        };
        match env::var("AUTH_TOKEN").or_else(older).as_deref().map(str::trim) {
            None => Ok(Self { token: Some(tidecode_http::random_token()), supplied: false }),
            Some(token) if token.is_empty() || token.contains(char::is_control) => {
                bail!("TIDECODE_AUTH_TOKEN must be one line of text; unset it to get a random token")
            }
            Some(token) => Ok(Self { token: Some(token.into()), supplied: true }),
        }
    }

    fn banner(&self, url: &str, page: &str) -> String {
        // Stdout may be a log file, which must not get a long-lived token.
        let shown = self.token.as_ref().filter(|_| !self.supplied || io::stdout().is_terminal());
        let (token, query) = shown.map(ExposeSecret::expose_secret).map_or_else(Default::default, |token| {
            (format!("tidecode: token {token}\n"), format!("?auth_token={}", escape(token)))
        });
        format!("tidecode: listening on {url}\n{token}tidecode: {page} {url}/{query}\n")
    }
}

/// The operating system releases the lock when the process ends, however it ends.
fn lock(data: &Path) -> Result<File> {
    let path = data.join(LOCK_FILE);
    let file = fs::OpenOptions::new().create(true).append(true).open(&path);
    let file = file.with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            // On a network file system the lock may be another host's, where --attach does not reach.
            store::check_host(data)?;
            bail!(
                "another tidecode server is already running on the data directory {}. Connect to it with --attach, as in \
                 `tidecode --attach status`, or set TIDECODE_DATA_DIR to another directory",
                data.display()
            )
        }
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}
