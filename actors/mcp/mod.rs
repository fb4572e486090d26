//! The MCP client: which servers a project has, and the connections to them that its sessions share.

mod arguments;
mod cache;
mod connection;
mod content;
mod elicitation;
mod form;
mod handshake;
mod http;
mod inbound;
mod launch;
mod lenient;
mod listing;
mod manage;
mod oauth;
mod offer;
mod pool;
mod prompts;
mod request;
mod resources;
mod tool;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use actix::{Actor, Addr};
use futures::future::join_all;
use tidecode_config::{self as config, McpConfig};
use tidecode_core::session::SessionId;
use tidecode_core::tool::server::Health;
use tidecode_extension::Project;
use tidecode_provider::TokenStore;
use tidecode_sys::env;
use tidecode_sys::sync::lock;

use crate::companions::Capacity;
use crate::extension::Plugins;
use crate::sessions::Sessions;
use crate::{Engine, Error, settings};
use connection::LinkState;
use launch::{LaunchContext, McpLaunch};
pub use launch::{TIMEOUT_DEFAULT_MS, redact};
pub use manage::ServerStatus;
pub use oauth::{McpAuthorization, McpLoginPage};
pub(crate) use offer::{CallTool, MCP_FIND, Tools, unknown_tool};
use pool::{Close, CloseIdle, Directories, McpLink, OpenConnection, Pool, Retire};
pub use prompts::McpCommand;

const PROCESSES_MAX: usize = 256;
const USER_PROCESSES_MAX: usize = 64;

pub type Servers = BTreeMap<String, McpConfig>;

pub(crate) struct Mcp {
    pool: Addr<Pool>,
    plugins: Arc<Plugins>,
    sessions: Sessions,
    tokens: TokenStore,
    /// Those of the file that `MCP_CONFIG` names.
    from_file: Servers,
    by_session: Mutex<HashMap<SessionId, Servers>>,
}

/// Where a server is defined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Config,
    /// The file that `MCP_CONFIG` names. These servers must work.
    File,
    Plugin(String),
    Session(SessionId),
}

pub struct McpServer {
    pub name: String,
    pub config: McpConfig,
    pub source: Source,
}

impl Mcp {
    /// Starts no server.
    pub fn start(data: &Path, plugins: Arc<Plugins>, sessions: Sessions, tokens: TokenStore) -> Result<Self, Error> {
        let from_file = env::var("MCP_CONFIG").map(|path| config::read_mcp_file(path.as_ref())).transpose()?;
        let capacity = Capacity::from_env("MCP", PROCESSES_MAX, USER_PROCESSES_MAX)?;
        let pool = Pool::new(data.join("mcp-tools"), capacity, tokens.clone()).start();
        Ok(Self {
            pool,
            plugins,
            sessions,
            tokens,
            from_file: from_file.unwrap_or_default(),
            by_session: Mutex::default(),
        })
    }

    /// Stops the servers that match, and waits until they have gone.
    async fn close(&self, matches: impl Fn(&McpLaunch) -> bool + Send + 'static) {
        // A pool that is gone has taken its servers with it.
        let _ = self.pool.send(Close(Box::new(matches))).await;
    }

    /// A server may tie its session to the account, so a connection gets no new call once its sign-in has changed.
    async fn retire_signed_in(&self, token_name: String) {
        let _ = self.pool.send(Retire(token_name)).await;
    }

    /// The server's connection. One that lacked a sign-in starts afresh once any process has stored one.
    async fn open(&self, launch: Arc<McpLaunch>) -> Result<Arc<McpLink>, String> {
        let open = async || self.pool.send(OpenConnection(Arc::clone(&launch))).await.map_err(|e| e.to_string())?;
        let link = open().await?;
        let refused_at = link.status.borrow().refusal.as_ref().map(|refusal| refusal.at);
        if let Some((refused_at, name)) = refused_at.zip(launch.token_name())
            && self.tokens.get(&name).await.ok().flatten().is_some_and(|tokens| tokens.issued_at > refused_at)
        {
            let stale = Arc::clone(&launch);
            self.close(move |launch| *launch == *stale).await;
            return open().await;
        }
        Ok(link)
    }

    /// The projects that have processes of their own.
    pub async fn directories(&self) -> Vec<PathBuf> {
        self.pool.send(Directories).await.unwrap_or_default()
    }

    pub fn close_idle(&self, project: PathBuf) {
        self.pool.do_send(CloseIdle(project));
    }

    pub async fn shutdown(&self) {
        self.close(|_| true).await;
    }

    /// Stops and forgets the servers that only this session had.
    pub async fn end_session(&self, session: &SessionId) {
        if self.by_session().remove(session).is_some() {
            let session = session.clone();
            self.close(move |launch| launch.owner.as_ref() == Some(&session)).await;
        }
    }

    fn by_session(&self) -> MutexGuard<'_, HashMap<SessionId, Servers>> {
        lock(&self.by_session)
    }

    /// The server's state once `wait` is over. It is started if it is not running.
    async fn status(
        &self,
        project: &Project,
        server: &McpServer,
        wait: impl AsyncFnOnce(&McpLink) -> LinkState,
    ) -> LinkState {
        if server.config.enabled == Some(false) {
            return LinkState { health: Health::Disabled, ..LinkState::default() };
        }
        let open = async { self.open(server.launch(project)?.into()).await };
        match open.await {
            Ok(link) => wait(&link).await,
            Err(reason) => LinkState { health: Health::Degraded, diagnostic: Some(reason), ..LinkState::default() },
        }
    }

    /// The server's state for a turn. One from `MCP_CONFIG` is waited for, and is an error if it fails.
    async fn status_for_turn(&self, project: &Project, server: &McpServer) -> Result<LinkState, Error> {
        if server.source != Source::File {
            return Ok(self.status(project, server, McpLink::offered).await);
        }
        match self.status(project, server, McpLink::started).await {
            LinkState { health: Health::Degraded, diagnostic, .. } => Err(Error::Invalid(format!(
                "MCP server {} of MCP_CONFIG: {}",
                server.name,
                diagnostic.unwrap_or_default()
            ))),
            status => Ok(status),
        }
    }
}

impl McpServer {
    fn launch(&self, project: &Project) -> Result<McpLaunch, String> {
        let hidden_env = project.secret_variables();
        let context = LaunchContext {
            root: &project.root,
            dir: project.start_dir(&project.root),
            user: project.jail.as_ref().map(|jail| jail.dir.as_path()),
            gateway: project.config.gateway.as_ref(),
            hidden_env: &hidden_env,
        };
        let owner = if let Source::Session(session) = &self.source { Some(session.clone()) } else { None };
        Ok(McpLaunch { owner, ..McpLaunch::new(&self.name, &self.config, &context)? })
    }
}

/// Adds `more` to `servers`, in place of any of the same name.
fn overlay(servers: &mut Vec<McpServer>, more: Servers, source: &Source) {
    servers.retain(|server| !more.contains_key(&server.name));
    servers.extend(more.into_iter().map(|(name, config)| McpServer { name, config, source: source.clone() }));
}

impl Engine {
    /// Gives one session, and its subagents, servers of their own in place of any earlier ones. They last until the
    /// session is deleted or this process ends, and start with its next turn.
    pub async fn set_session_mcp_servers(&self, session: &SessionId, servers: Servers) {
        self.mcp.end_session(session).await;
        if !servers.is_empty() {
            self.mcp.by_session().insert(session.clone(), servers);
        }
    }

    /// Starts the servers of `MCP_CONFIG`, and fails if one of them does.
    pub async fn start_required_mcp_servers(&self, directory: &Path) -> Result<(), Error> {
        if self.mcp.from_file.is_empty() {
            return Ok(());
        }
        let project = self.project(directory, false).await?;
        let servers = self.mcp.servers(&project).await?;
        let required = servers.iter().filter(|server| server.source == Source::File);
        let statuses = join_all(required.map(|server| self.mcp.status_for_turn(&project, server))).await;
        statuses.into_iter().try_for_each(|status| status.map(drop))
    }
}

impl Mcp {
    /// The servers that every session of the project has.
    async fn servers(&self, project: &Arc<Project>) -> Result<Vec<McpServer>, Error> {
        let mut servers = Vec::new();
        let (plugins, _) = self.plugins.running(project, &mut Vec::new()).await;
        for plugin in plugins.0 {
            overlay(&mut servers, plugin.servers.clone(), &Source::Plugin(plugin.name.clone()));
        }
        if !self.from_file.is_empty() && self.saved_names().await?.is_empty() {
            overlay(&mut servers, self.from_file.clone(), &Source::File);
        }
        overlay(&mut servers, project.config.mcp.clone(), &Source::Config);
        Ok(servers)
    }

    /// The project's servers, and those of the session or the nearest one above it.
    async fn servers_for(&self, project: &Arc<Project>, session: Option<&SessionId>) -> Result<Vec<McpServer>, Error> {
        let mut servers = self.servers(project).await?;
        let mut next = session.cloned().filter(|_| !self.by_session().is_empty());
        while let Some(session) = next.take() {
            let own = self.by_session().get(&session).cloned();
            match own {
                Some(own) => overlay(&mut servers, own, &Source::Session(session)),
                None => next = self.sessions.summary(&session).await?.parent,
            }
        }
        Ok(servers)
    }

    /// The tools for one turn. Each server that has none to give adds a warning.
    pub async fn tools(
        &self,
        project: &Arc<Project>,
        session: &SessionId,
        warnings: &mut Vec<String>,
    ) -> Result<Tools, Error> {
        let servers = self.servers_for(project, Some(session)).await?;
        let statuses = join_all(servers.iter().map(|server| self.status_for_turn(project, server))).await;
        let mut tools = Tools::default();
        for (McpServer { name, config, .. }, status) in servers.iter().zip(statuses) {
            match status? {
                LinkState { tools: Some(own), .. } => tools.add(own, config.always_load),
                LinkState { health: Health::Disabled, .. } => {}
                LinkState { diagnostic, .. } => {
                    let reason = diagnostic.as_deref().unwrap_or("it is still starting");
                    warnings.push(format!("MCP server {name} is not used in this turn: {reason}"));
                }
            }
        }
        Ok(tools)
    }

    async fn saved_names(&self) -> Result<Vec<String>, Error> {
        let config = self.sessions.storage.read(settings::config).await?;
        Ok(config["mcp"].as_object().into_iter().flat_map(|saved| saved.keys().cloned()).collect())
    }
}
