//! Finds the server that a command talks to.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use secrecy::SecretString;
use tidecode_actors::{Engine, ProcessRole};
use tidecode_client::Client;
use tidecode_config::{Paths, SelfHost};
use tidecode_core::model::ModelKey;
use tidecode_core::permission::Mode;
use tidecode_http::{HttpServer, ServerOptions};
use tidecode_sys::env;
use tidecode_sys::signal::Signal;
use tokio::sync::OnceCell;

use super::listen::Listen;
use super::log::Log;
use super::{BadUsage, Global, VERSION, waiting};

/// This process's own server, from the first `connect` that needs it.
static PRIVATE: OnceCell<(Engine, Client)> = OnceCell::const_new();
/// This process's engine, private or not.
static ENGINE: OnceLock<Engine> = OnceLock::new();

/// A client for the current directory: of the server that the flags name, or else of a private one in this process,
/// which is shut down when the command returns. The private server needs this thread's event loop, so never block it.
pub async fn connect(global: &Global) -> Result<Client> {
    let directory = current_directory()?;
    match (global.endpoint()?, &global.server_dir) {
        (Some((url, token)), None) => Ok(Client::new(&url, token, directory)?),
        (Some((url, token)), Some(named)) => Ok(Client::new(&url, token, directory)?.in_directory(named.clone())),
        (None, Some(_)) => Err(BadUsage::error("--server-dir needs --attach or --server")),
        (None, None) => Ok(PRIVATE.get_or_try_init(|| start_private(directory)).await?.1.clone()),
    }
}

async fn start_private(directory: PathBuf) -> Result<(Engine, Client)> {
    let engine = start_engine(Paths::from_env()?, ProcessRole::Local, &directory, None).await?;
    let listener = tidecode_http::bind((Ipv4Addr::LOCALHOST, 0).into()).context("cannot listen on 127.0.0.1")?;
    let token = Some(tidecode_http::random_token());
    let options = ServerOptions {
        token: token.clone(),
        directory: directory.clone(),
        model: None,
        version: VERSION,
        workers: 1,
        web: None,
    };
    let server = HttpServer::start(engine.clone(), listener, options)?;
    Ok((engine, Client::new(&server.url(), token, directory)?))
}

/// Shuts the private server down and commits its pending events. Its only client is done, so there is no grace period.
pub async fn disconnect() {
    if let Some((engine, _)) = PRIVATE.get() {
        engine.shutdown(Duration::ZERO).await;
    }
}

/// Starts the log and the engine. A process does this once.
pub async fn start_engine(paths: Paths, role: ProcessRole, directory: &Path, mode: Option<Mode>) -> Result<Engine> {
    let log = Log::start(&paths.data)?;
    let engine = Engine::builder(paths).role(role).default_mode(mode).start().await?;
    actix::spawn(stop_if_failed(ENGINE.get_or_init(|| engine.clone())));
    let directory = own_directory(&engine, directory);
    // Config that does not load is reported by whatever needs it.
    if let Ok(project) = engine.project(directory, false).await
        && let Some(level) = &project.config.log_level
    {
        log.set_level(level)?;
    }
    if role == ProcessRole::Server {
        waiting("starting the MCP servers", engine.start_required_mcp_servers(directory)).await?;
    }
    Ok(engine)
}

/// Uses SIGTERM, on which every command already shuts down cleanly and restores the terminal.
async fn stop_if_failed(engine: &Engine) {
    engine.failed().await;
    Signal::Terminate.send(std::process::id());
}

/// An error if the engine's failure is what ended the command.
pub fn check_engine() -> Result<()> {
    Ok(ENGINE.get().map_or(Ok(()), Engine::check_actors)?)
}

/// The directory whose config the server uses. A shared server never reads the one that it was started in.
pub fn own_directory<'a>(engine: &'a Engine, current: &'a Path) -> &'a Path {
    engine.paths().workspaces.as_ref().map_or(current, |workspaces| &workspaces.root)
}

pub fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().context("cannot read the current directory")
}

impl Global {
    pub fn model_key(&self) -> Result<Option<ModelKey>> {
        self.model.as_deref().map(str::parse).transpose().map_err(BadUsage::error)
    }

    /// Whether the command works through a server in another process.
    pub fn is_attached(&self) -> bool {
        self.attach || self.server_url().is_some()
    }

    /// For a command that is a server itself, or that works on this machine's files. `why` follows its name.
    pub fn refuse_attaching(&self, why: &str) -> Result<()> {
        if self.attach || self.server.is_some() || self.server_token_env.is_some() || self.server_dir.is_some() {
            return Err(BadUsage::error(format!("{why}, so it takes neither --attach nor --server and its options")));
        }
        Ok(())
    }

    fn server_url(&self) -> Option<String> {
        self.server.clone().or_else(|| env::var("SERVER_URL"))
    }

    fn endpoint(&self) -> Result<Option<(String, Option<SecretString>)>> {
        match (self.attach, self.server_url()) {
            (true, Some(_)) if self.server.is_some() => {
                Err(BadUsage::error("--attach conflicts with --server; pick one"))
            }
            (true, Some(_)) => {
                Err(BadUsage::error("--attach conflicts with TIDECODE_SERVER_URL; unset it, or drop --attach"))
            }
            (false, Some(url)) => Ok(Some((url, self.server_token()?))),
            (_, None) if self.server_token_env.is_some() => Err(BadUsage::error("--server-token-env needs --server")),
            (_, None) if SelfHost::is_selected()? => Err(BadUsage::error(
                "under the self_host profile a command works through a server, as one of its users: \
                 give --server URL, with your token in TIDECODE_SERVER_TOKEN",
            )),
            (true, None) => {
                let Listen { base_url, token } = Listen::read(&Paths::from_env()?)?;
                Ok(Some((base_url, (!token.is_empty()).then(|| token.into()))))
            }
            (false, None) => Ok(None),
        }
    }

    /// With no token at all the server decides: it may ask for none.
    fn server_token(&self) -> Result<Option<SecretString>> {
        let token = match &self.server_token_env {
            None => env::var("SERVER_TOKEN"),
            Some(name) => match std::env::var(name) {
                Ok(token) if !token.trim().is_empty() => Some(token),
                // The name is not repeated: it may be the token itself, given by mistake.
                _ => {
                    return Err(BadUsage::error(
                        "the variable that --server-token-env names is not set; export the token in it",
                    ));
                }
            },
        };
        Ok(token.map(|token| token.trim().into()))
    }
}
