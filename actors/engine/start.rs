//! Starting the actors, and shutting them down.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Recipient, System};
use tidecode_config::{Paths, SelfHost};
use tidecode_core::permission::Mode;
use tidecode_core::session::machine::Identity;
use tidecode_exec::Jobs;
use tidecode_exec::backend::Remotes;
use tidecode_provider::Vault;
use tidecode_store::{Connection, Database, Presence, postgres, sqlite};
use tidecode_sys::jail::{ServerFiles, Workspaces};
use tidecode_tools::Tool;
use tidecode_workspace::Snapshots;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::upkeep::Upkeep;
use super::{Engine, EngineParts};
use crate::companions::Sweeper;
use crate::exec::Backends;
use crate::executor::{self, CallServices};
use crate::extension::Plugins;
use crate::factory::SessionFactory;
use crate::hub::Hub;
use crate::intake::Intake;
use crate::journal::{Journal, SlowRebuild};
use crate::load::Load;
use crate::mcp::Mcp;
use crate::node::{Membership, Node};
use crate::progress::WriteHealth;
use crate::projects::Projects;
use crate::registry::{Everyone, OutsideChanges, Registry};
use crate::session::SessionServices;
use crate::sessions::Sessions;
use crate::setup::Preparer;
use crate::storage::{READERS_MAX, Storage};
use crate::trees::Trees;
use crate::vital::Vitals;
use crate::{Error, Providers};

/// How long each step of closing the database may hold up a server's stop. What it leaves is done after the next start.
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

/// Chooses how an [`Engine`] starts.
pub struct Builder {
    paths: Paths,
    role: ProcessRole,
    tools: Vec<Arc<dyn Tool>>,
    default_mode: Option<Mode>,
}

/// What becomes of a process's turns when it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessRole {
    /// Goes on with the turns that an earlier server left, and leaves its own for the next.
    Server,
    /// Its turns end with it.
    Local,
}

struct Opened {
    database: Arc<Database>,
    /// For the Journal.
    connection: Connection,
    presence: Arc<Presence>,
    membership: Option<Membership>,
}

impl Opened {
    fn sqlite(paths: &Paths, role: ProcessRole) -> Result<Self, Error> {
        let (database, mut connection) = Database::open(&paths.data)?;
        if role == ProcessRole::Local {
            sqlite::keep_log_short(&mut connection)?;
        }
        let presence = Arc::new(Presence::announce(&paths.data)?);
        Ok(Self { database: Arc::new(database), connection, presence, membership: None })
    }

    fn postgres(
        profile: &SelfHost,
        role: ProcessRole,
        changes: &Recipient<OutsideChanges>,
        progress: &WriteHealth,
    ) -> Result<Self, Error> {
        if role == ProcessRole::Local {
            return Err(Error::Invalid(
                "under the self_host profile a command works through a server, as one of its users: \
                 give --server URL, with your token in TIDECODE_SERVER_TOKEN"
                    .into(),
            ));
        }
        let presence = Arc::new(Presence::node()?);
        let address = postgres::PostgresUrl::new(&profile.database_url, presence.id())?;
        let (database, connection) = Database::open_postgres(address.clone())?;
        let database = Arc::new(database);
        let membership = Node::join(address, Arc::clone(&database), changes.clone(), progress.clone())?;
        Ok(Self { database, connection, presence, membership: Some(membership) })
    }
}

impl Builder {
    /// The default is [`Role::Local`].
    pub fn role(self, role: ProcessRole) -> Self {
        Self { role, ..self }
    }

    /// The permission mode of new sessions that name none, in place of the one that config or the project has.
    pub fn default_mode(self, default_mode: Option<Mode>) -> Self {
        Self { default_mode, ..self }
    }

    /// Offers a tool of your own to every session, in place of any built-in one of the same name.
    pub fn tool(mut self, tool: impl Tool + 'static) -> Self {
        self.tools.push(Arc::new(tool));
        self
    }

    /// Opens the data directory and starts the actors. Needs a tokio runtime. Outside an actix system, the engine
    /// gets one of its own, which ends with [`Engine::shutdown`].
    pub async fn start(self) -> Result<Engine, Error> {
        if System::try_current().is_some() {
            return self.start_in(None);
        }
        let (sender, started) = oneshot::channel();
        let run = move || {
            let system = System::new();
            let engine = system.block_on(async { self.start_in(Some(System::current())) });
            if sender.send(engine.clone()).is_ok() && engine.is_ok() {
                drop(engine);
                let _ = system.run();
            }
        };
        std::thread::Builder::new().name("tidecode".into()).spawn(run).map_err(Error::unavailable)?;
        started.await.map_err(Error::lost)?
    }

    fn start_in(self, own_system: Option<System>) -> Result<Engine, Error> {
        let Self { mut paths, role, tools, default_mode } = self;
        let load = Arc::new(Load::from_env()?);
        paths.create_data()?;
        let self_host = SelfHost::from_env(&paths)?;
        if let Some(profile) = &self_host {
            let files = ServerFiles { tokens: &profile.tokens_file, data: &paths.data, config: &paths.config };
            paths.workspaces = Some(Arc::new(Workspaces::open(&profile.workspace_root, files)?));
        }
        let registry = Context::<Registry>::new();
        let changes = registry.address().recipient();
        let progress = WriteHealth::default();
        let closing = CancellationToken::new();
        let vitals = Vitals::new(closing.clone());
        let Opened { database, connection, presence, membership } = match &self_host {
            None => Opened::sqlite(&paths, role)?,
            Some(profile) => Opened::postgres(profile, role, &changes, &progress)?,
        };
        let vault = self_host.as_ref().map(|profile| Vault::new(Arc::clone(&database), profile.secret_key.as_ref()));
        let journal = Journal::new(Arc::clone(&database), connection, Arc::clone(&presence), changes, progress.clone());
        let hub = Hub::create(|context| {
            let hub = Hub::default();
            vitals.watch("Hub", &hub, context);
            hub
        });
        let me = Identity {
            process: Arc::clone(presence.id()),
            server: role == ProcessRole::Server,
            is_node: membership.is_some(),
        };
        let readers = Arc::new(Semaphore::new(READERS_MAX));
        let storage = Storage { database, presence, journal: journal.start(vitals.clone()), readers };
        let sessions = Sessions { registry: registry.address(), storage: storage.clone(), me };
        let projects = Projects::new(storage.clone(), paths.clone()).start();
        let providers = Providers::start(&paths, vault);
        let plugins = Arc::new(Plugins::new(paths.clone())?);
        let factory = SessionFactory {
            paths: paths.clone(),
            sessions: sessions.clone(),
            projects: projects.clone(),
            load: Arc::clone(&load),
            trees: Trees::default(),
            default_mode,
        };
        let jobs = Jobs::default();
        let parts = EngineParts {
            mcp: Arc::new(Mcp::start(&paths.data, Arc::clone(&plugins), sessions.clone(), providers.tokens().clone())?),
            backends: Arc::new(Backends {
                paths: paths.clone(),
                providers: providers.clone(),
                remotes: Remotes::default(),
                sandboxes: jobs.sandboxes.clone(),
            }),
            factory: Arc::new(factory),
            editors: Arc::default(),
            roster: Arc::default(),
            jobs,
            sweeper: Sweeper::default(),
            intake: Intake::default(),
            upkeep: Upkeep::default(),
            arbiter: actix::Arbiter::current(),
            own_system,
            storage,
            sessions,
            progress,
            vitals,
            hub,
            projects,
            providers,
            plugins,
            closing,
            paths,
            self_host,
            membership,
            load,
        };
        registry.run(Registry::new(Arc::new(parts.session_services(tools)), parts.vitals.clone()));
        let engine = Engine(Arc::new(parts), None);
        engine.start_maintenance();
        Ok(engine)
    }
}

impl EngineParts {
    fn session_services(&self, tools: Vec<Arc<dyn Tool>>) -> SessionServices {
        let calls = CallServices {
            paths: self.paths.clone(),
            sessions: self.sessions.clone(),
            factory: Arc::clone(&self.factory),
            backends: Arc::clone(&self.backends),
            snapshots: Snapshots::default(),
            editors: Arc::clone(&self.editors),
            load: Arc::clone(&self.load),
            closing: self.closing.clone(),
        };
        let preparer = Preparer {
            paths: self.paths.clone(),
            sessions: self.sessions.clone(),
            projects: self.projects.clone(),
            providers: self.providers.clone(),
            plugins: Arc::clone(&self.plugins),
            mcp: Arc::clone(&self.mcp),
            roster: Arc::clone(&self.roster),
            backends: Arc::clone(&self.backends),
            jobs: self.jobs.clone(),
            sizes: self.load.sizes,
            tools,
            calls: Arc::new(calls),
        };
        SessionServices {
            sessions: self.sessions.clone(),
            hub: self.hub.clone(),
            preparer,
            load: Arc::clone(&self.load),
            jobs: self.jobs.clone(),
            closing: self.closing.clone(),
        }
    }
}

impl Engine {
    /// For an engine that keeps its config and data at `paths`. [`Paths::from_env`] gives those of the program.
    pub fn builder(paths: Paths) -> Builder {
        Builder { paths, role: ProcessRole::Local, tools: Vec::new(), default_mode: None }
    }

    fn start_maintenance(&self) {
        actix::spawn(Sweeper::run(self.clone()));
        if self.sessions.me.server {
            actix::spawn(self.clone().maintain_database());
            actix::spawn(self.clone().log_health());
        }
        if self.self_host().is_some() {
            actix::spawn(self.clone().enforce_roster());
        }
    }

    /// Stops intake, lets running steps finish for `grace`, and then cuts them. A server's turns are left
    /// ready to go on.
    pub async fn shutdown(&self, grace: Duration) {
        self.closing.cancel();
        if self.sessions.me.server && !grace.is_zero() {
            let _ = timeout(grace, self.tell_everyone(Everyone::Drain)).await;
        }
        let _ = timeout(2 * executor::CANCEL_GRACE, self.tell_everyone(Everyone::Cut)).await;
        futures::join!(self.providers().shutdown(), self.mcp.shutdown(), self.backends.remotes.end_all());
        self.plugins.shutdown().await;
        self.storage.presence.leave();
        self.storage.database.close();
        match &self.membership {
            Some(membership) => membership.leave().await,
            None => self.close_sqlite().await,
        }
        if let Some(system) = &self.own_system {
            system.stop();
        }
    }

    /// The last process to do so leaves one file, with nothing of a deleted session in it.
    async fn close_sqlite(&self) {
        let erased = if self.sessions.me.server {
            timeout(CLOSE_PATIENCE, self.erase_every_trace(SlowRebuild::Never)).await.unwrap_or(Ok(()))
        } else {
            self.erase_every_trace(if self.storage.database.is_alone() { SlowRebuild::Now } else { SlowRebuild::Never })
                .await
        };
        if let Err(error) = erased {
            tracing::warn!("cannot finish erasing deleted sessions: {error}");
        }
        // SQLite removes its log with the last connection, so those that are lent out must come back first.
        let _readers = timeout(CLOSE_PATIENCE, self.storage.readers.acquire_many(READERS_MAX as u32)).await;
        // The wait is long only while another program holds the database, which then has the log to close.
        if timeout(5 * CLOSE_PATIENCE, self.storage.journal.close()).await.is_ok() {
            self.storage.database.leave();
        }
    }
}
