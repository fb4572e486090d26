//! The handle that gateways hold. Each method is a message or two to the actors.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Recipient};
use futures::StreamExt;
use futures::future::join_all;
use tidecode_engine::config::{Paths, SelfHost};
use tidecode_engine::exec::Jobs;
use tidecode_engine::exec::backend::Remotes;
use tidecode_engine::provider::Vault;
use tidecode_engine::session::machine::Identity;
use tidecode_engine::session::{
    self, Answer, AskId, Command, Event, MessageId, Prompt, Record, Removal, Seq, SessionId, Settings, State, Summary,
};
use tidecode_engine::store::{self, Connection, Database, Presence, Row, Rows, SessionQuery, postgres, sqlite};
use tidecode_engine::workspace::{Snapshots, Workspaces};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::editors::Editors;
use crate::extension::Plugins;
use crate::hub::{Hub, Scope, Subscribe};
use crate::intake::Intake;
use crate::journal::{Journal, Writer};
use crate::load::Load;
use crate::mcp::Mcp;
use crate::node::{Membership, Node};
use crate::projects::Projects;
use crate::registry::{Changed, Everyone, Follow, Registry, Route};
use crate::session::{Reply, Request};
use crate::{Broadcast, Deltas, Dialect, Error, Providers, Stats, User, Watch, executor, watch};

/// As many as the larger pool has connections.
const READERS_MAX: usize = 8;

pub struct Options {
    pub paths: Paths,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Goes on with the turns that an earlier server left, and leaves its own for the next.
    Server,
    /// Its turns end with it.
    Local,
}

#[derive(Clone, Debug, Default)]
pub struct NewSession {
    pub directory: PathBuf,
    pub parent: Option<SessionId>,
    pub settings: Settings,
}

/// With a user, it sees that user's sessions alone.
#[derive(Clone)]
pub struct Engine(Arc<Parts>, Option<Arc<User>>);

/// The addresses of the actors that there is one of, and what never changes.
pub struct Parts {
    pub(crate) paths: Paths,
    pub(crate) me: Identity,
    pub(crate) presence: Arc<Presence>,
    pub(crate) database: Arc<Database>,
    self_host: Option<SelfHost>,
    membership: Option<Membership>,
    pub(crate) snapshots: Snapshots,
    pub(crate) journal: Writer,
    pub(crate) registry: Addr<Registry>,
    pub(crate) hub: Addr<Hub>,
    pub(crate) projects: Addr<Projects>,
    providers: Providers,
    pub(crate) editors: Editors,
    pub(crate) jobs: Jobs,
    pub(crate) remotes: Remotes,
    pub(crate) plugins: Plugins,
    pub(crate) mcp: Mcp,
    pub(crate) load: Arc<Load>,
    intake: Intake,
    /// A burst of readers waits here, and not on a thread each.
    readers: Arc<Semaphore>,
    pub(crate) closing: CancellationToken,
}

impl Deref for Engine {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

struct Opened {
    database: Arc<Database>,
    /// For the Journal.
    connection: Connection,
    presence: Arc<Presence>,
    membership: Option<Membership>,
}

impl Opened {
    fn sqlite(paths: &Paths, role: Role) -> Result<Self, Error> {
        let (database, mut connection) = Database::open(&paths.data)?;
        if role == Role::Local {
            sqlite::keep_log_short(&mut connection)?;
        }
        let presence = Arc::new(Presence::announce(&paths.data)?);
        Ok(Self { database: Arc::new(database), connection, presence, membership: None })
    }

    fn postgres(profile: &SelfHost, role: Role, changes: &Recipient<Changed>) -> Result<Self, Error> {
        if role == Role::Local {
            return Err(Error::Invalid(
                "under the self_host profile a command works through a server, as one of its users: \
                 give --server URL, with your token in TIDECODE_SERVER_TOKEN"
                    .into(),
            ));
        }
        let presence = Arc::new(Presence::node()?);
        let address = postgres::Address::new(&profile.database_url, presence.id())?;
        let (database, connection) = Database::open_postgres(address.clone())?;
        let membership = Node::join(address, changes.clone())?;
        Ok(Self { database: Arc::new(database), connection, presence, membership: Some(membership) })
    }
}

impl Engine {
    /// Opens the data directory. Needs a running actix system.
    pub async fn start(Options { mut paths, role }: Options) -> Result<Self, Error> {
        let load = Arc::new(Load::from_env()?);
        let mcp = Mcp::start(&paths.data)?;
        paths.create_data()?;
        let self_host = SelfHost::from_env(&paths)?;
        paths.workspaces =
            self_host.as_ref().map(|profile| Workspaces::open(profile, &paths)).transpose()?.map(Arc::new);
        let registry = Context::<Registry>::new();
        let changes = registry.address().recipient();
        let Opened { database, connection, presence, membership } = match &self_host {
            None => Opened::sqlite(&paths, role)?,
            Some(profile) => Opened::postgres(profile, role, &changes)?,
        };
        let vault = self_host.as_ref().map(|profile| Vault::new(Arc::clone(&database), profile.secret_key.as_ref()));
        let parts = Parts {
            me: Identity { process: Arc::clone(presence.id()), server: role == Role::Server },
            journal: Journal::start(Arc::clone(&database), connection, Arc::clone(&presence), changes),
            registry: registry.address(),
            hub: Hub::default().start(),
            projects: Projects::default().start(),
            providers: Providers::start(&paths, vault),
            editors: Editors::default(),
            jobs: Jobs::default(),
            remotes: Remotes::default(),
            plugins: Plugins::new(paths.clone()),
            mcp,
            intake: Intake::default(),
            readers: Arc::new(Semaphore::new(READERS_MAX)),
            closing: CancellationToken::new(),
            paths,
            presence,
            database,
            self_host,
            membership,
            snapshots: Snapshots::default(),
            load,
        };
        let engine = Self(Arc::new(parts), None);
        registry.run(Registry::new(engine.clone()));
        Ok(engine)
    }

    /// A handle for one user of a shared server, or else for the whole of it.
    pub fn for_user(&self, user: Option<User>) -> Self {
        Self(Arc::clone(&self.0), user.map(Arc::new))
    }

    pub fn user(&self) -> Option<&User> {
        self.1.as_deref()
    }

    pub fn paths(&self) -> &Paths {
        &self.0.paths
    }

    pub fn self_host(&self) -> Option<&SelfHost> {
        self.0.self_host.as_ref()
    }

    /// Whether this is one of the nodes on a PostgreSQL database.
    pub(crate) fn is_node(&self) -> bool {
        self.membership.is_some()
    }

    /// An error while the database is away. Work that has begun waits for it, so a gateway refuses new work.
    pub fn check_database(&self) -> Result<(), Error> {
        self.membership.as_ref().map_or(Ok(()), Membership::check)
    }

    pub fn providers(&self) -> &Providers {
        &self.0.providers
    }

    pub fn stats(&self) -> Stats {
        self.user().map_or_else(|| self.load.stats(), |user| self.load.stats_of(&user.name))
    }

    /// Runs `work` on the blocking pool, with a connection of its own. It runs again if that is lost.
    pub async fn store<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (engine, turn) = (self.clone(), Arc::clone(&self.readers).acquire_owned().await);
        let work = move || (engine.database.with(work), turn).0;
        Ok(tokio::task::spawn_blocking(work).await.map_err(Error::lost)??)
    }

    pub async fn create_session(&self, new: NewSession) -> Result<Summary, Error> {
        let NewSession { directory, parent, mut settings } = new;
        settings.check()?;
        let unusable = |cause: &dyn std::fmt::Display| Error::Invalid(format!("{}: {cause}", directory.display()));
        let mut real = tokio::fs::canonicalize(directory.join(".")).await.map_err(|error| unusable(&error))?;
        real.to_str().ok_or_else(|| unusable(&"a session's directory must have a UTF-8 path"))?;
        let user = match &parent {
            Some(parent) => self.summary(parent).await?.user,
            None => self.user_name(),
        };
        if let Some(workspaces) = &self.paths.workspaces
            && !user.as_ref().is_some_and(|user| real.starts_with(workspaces.root.join(user.as_str())))
        {
            return Err(unusable(&"is not in the folder of the session's user"));
        }
        let mut state = State::new(SessionId::generate());
        if std::mem::take(&mut settings.worktree) {
            real = self.open_worktree(real, state.id()).await?;
        }
        let record = Record {
            seq: 1,
            time: session::now(),
            event: Event::SessionCreated { directory: real, parent, user, settings },
        };
        state.apply(&record);
        self.add_session(state, &[record]).await
    }

    /// A new session with the messages before `before`, or with all of them.
    pub async fn fork(&self, id: &SessionId, before: Option<MessageId>) -> Result<Summary, Error> {
        self.summary(id).await?;
        let id = id.clone();
        let fork = self.store(move |connection| {
            let source = Row::join(&store::journal::read(connection, &id, 0, i64::MAX)?, 0..=Seq::MAX)?;
            Ok(session::fork(source, before.as_ref(), SessionId::generate(), session::now()))
        });
        let (state, records) = fork.await??;
        self.add_session(state, &records).await
    }

    async fn add_session(&self, state: State, records: &[Record]) -> Result<Summary, Error> {
        let (blobs, summary) = (state.blobs(), state.summary);
        let mut rows = Rows::default();
        records.iter().for_each(|record| rows.push(record));
        let create = move |connection: &mut Connection| {
            store::journal::create(connection, &summary, &rows)?;
            store::blobs::share(connection, &summary.id, &blobs).map(|()| summary.clone())
        };
        let summary = self.journal.write(create).await?;
        self.user().inspect(|user| user.remember(&summary.id));
        self.registry.do_send(Route(summary.id.clone(), Request::Wake { seq: None, since: summary.created }));
        Ok(summary)
    }

    pub async fn sessions(&self, query: SessionQuery) -> Result<Vec<Summary>, Error> {
        let query = SessionQuery { user: self.user_name(), ..query };
        self.store(move |connection| store::sessions::list(connection, &query)).await
    }

    /// The latest sessions whose title, prompts or replies hold `text`.
    pub async fn search(&self, text: String, limit: usize) -> Result<Vec<store::Hit>, Error> {
        let user = self.user_name();
        self.store(move |connection| store::search(connection, user.as_ref(), &text, limit)).await
    }

    /// How many sessions there are, and how many of them are busy.
    pub async fn count_sessions(&self) -> Result<(u64, u64), Error> {
        let user = self.user_name();
        self.store(move |connection| store::sessions::counts(connection, user.as_ref())).await
    }

    pub async fn summary(&self, id: &SessionId) -> Result<Summary, Error> {
        self.read(id, |state| state.summary.clone()).await
    }

    /// Looks at the session as it is now, with the text that has streamed so far. `look` runs on its actor.
    pub async fn read<T: Send + 'static>(
        &self,
        id: &SessionId,
        look: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let read = |reply: Reply<T>| {
            Request::Read(Box::new(move |state| match state {
                Ok(state) => {
                    let value = look(state);
                    Box::new(move |stored: Result<(), Error>| drop(reply.send(stored.map(|()| value))))
                }
                Err(error) => Box::new(move |_| drop(reply.send(Err(error)))),
            }))
        };
        self.request(id, read).await
    }

    pub async fn update(&self, id: &SessionId, change: Settings) -> Result<Summary, Error> {
        self.command(id, Command::Update(change)).await?;
        self.summary(id).await
    }

    /// Returns once the prompt is stored. All its events come after the number returned.
    pub async fn prompt(&self, id: &SessionId, prompt: Prompt) -> Result<Seq, Error> {
        self.check_owner(id).await?;
        self.check_trust(prompt.options.trust)?;
        let message = prompt.message_id.clone();
        self.check_turns(id, move |state| state.is_busy() || state.position(&message).is_some()).await?;
        let prompt = self.expand(id, prompt).await?;
        let _entry = self.intake.enter(&self.load)?;
        self.prompt_as_written(id, prompt).await
    }

    /// For a prompt that no user typed, so that a slash at its start means nothing.
    pub(crate) async fn prompt_as_written(&self, id: &SessionId, prompt: Prompt) -> Result<Seq, Error> {
        let (process, resumable) = (self.me.process.to_string(), self.me.server);
        self.command(id, Command::Prompt { prompt: Box::new(prompt), process, resumable }).await
    }

    /// Returns once the prompt's turn has ended, or it is known to get none.
    pub async fn wait(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        self.check_owner(id).await?;
        loop {
            let (reply, ended) = oneshot::channel();
            self.registry.do_send(Route(id.clone(), Request::Wait(prompt.clone(), reply)));
            // With no answer, the session's actor failed; its turn goes on in the next.
            if let Ok(ended) = ended.await {
                return ended;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    /// Returns once the running turn has stopped.
    pub async fn abort(&self, id: &SessionId) -> Result<(), Error> {
        let turn = self.read(id, |state| state.turn.as_ref().map(|turn| turn.id.clone())).await?;
        self.command(id, Command::Abort).await?;
        let Some(turn) = turn else { return Ok(()) };
        // The abort is stored, so it holds even if the turn's process is too busy to act on it now.
        timeout(2 * executor::CANCEL_GRACE, self.wait(id, &turn)).await.unwrap_or(Ok(()))
    }

    pub async fn withdraw(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        self.command(id, Command::Withdraw(prompt.clone())).await.map(drop)
    }

    pub async fn answer(&self, ask: &AskId, answer: Answer) -> Result<(), Error> {
        let id = ask.session().ok_or_else(|| Error::NotFound(format!("no ask {ask} is waiting")))?;
        // Otherwise any number of turns could be parked, and then let go together.
        let waiting = ask.clone();
        self.check_turns(&id, move |state| state.ask(&waiting).is_none()).await?;
        self.command(&id, Command::Answer(ask.clone(), answer)).await.map(drop)
    }

    pub async fn remove_messages(&self, id: &SessionId, removal: Removal) -> Result<(), Error> {
        self.command(id, Command::Remove(removal)).await.map(drop)
    }

    /// Aborts the session and deletes it, with its children. Gives a notice for each of their worktrees that stays.
    pub async fn delete(&self, id: &SessionId) -> Result<Vec<String>, Error> {
        self.abort(id).await?;
        let mut notices = Vec::new();
        for child in
            self.sessions(SessionQuery { parent: Some(id.clone()), archived: true, ..Default::default() }).await?
        {
            match Box::pin(self.delete(&child.id)).await {
                Ok(kept) => notices.extend(kept),
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        self.end_commands(id).await;
        self.end_session_hooks(id).await;
        self.mcp.end_session(id).await;
        let directory = self.summary(id).await?.directory;
        self.request(id, Request::Delete).await?;
        notices.extend(self.close_worktree(&directory).await?);
        Ok(notices)
    }

    /// The session's events after `after`, or else from now on.
    pub async fn watch(&self, id: &SessionId, after: Option<Seq>, dialect: &'static Dialect) -> Result<Watch, Error> {
        self.watch_with(id, after, dialect, Deltas::Apart).await
    }

    pub async fn watch_with(
        &self,
        id: &SessionId,
        after: Option<Seq>,
        dialect: &'static Dialect,
        deltas: Deltas,
    ) -> Result<Watch, Error> {
        let (feed, live) = watch::feed();
        let head = self.request(id, |reply| Request::Watch { after, dialect, feed, reply }).await?;
        let chunks = match after.filter(|after| *after < head) {
            Some(after) => {
                watch::replay(self.clone(), id.clone(), (dialect, deltas), (after, head)).chain(live).boxed()
            }
            None => live.boxed(),
        };
        Ok(Watch { head, chunks })
    }

    /// The events of every session, or of those in `directory`. A process has one dialect for this. With
    /// `since`, they start at the chunk that holds that event.
    pub async fn watch_all(
        &self,
        dialect: &'static Dialect,
        directory: Option<PathBuf>,
        since: Option<(SessionId, Seq)>,
    ) -> Result<Broadcast, Error> {
        // Each node has other nodes' sessions in an order of its own, so there an event marks no place.
        let (gap, since) = if self.is_node() { (since.is_some(), None) } else { (false, since) };
        let mut broadcast =
            self.hub.send(Subscribe { scope: Scope { user: self.user_name(), directory }, since }).await?;
        broadcast.gap |= gap;
        self.tell_everyone(Everyone::Broadcast(dialect)).await;
        if let Some(user) = self.user_name() {
            broadcast.following = Some(self.registry.send(Follow(user)).await?);
        }
        Ok(broadcast)
    }

    /// Stops intake, lets running steps finish for `grace`, and then cuts them. A server's turns are left
    /// ready to go on.
    pub async fn shutdown(&self, grace: Duration) {
        self.closing.cancel();
        if self.me.server && !grace.is_zero() {
            let _ = timeout(grace, self.tell_everyone(Everyone::Drain)).await;
        }
        let _ = timeout(2 * executor::CANCEL_GRACE, self.tell_everyone(Everyone::Cut)).await;
        futures::join!(self.providers().shutdown(), self.mcp.shutdown(), self.remotes.end_all());
        self.plugins.shutdown().await;
        self.presence.leave();
        self.database.close();
        if let Some(membership) = &self.membership {
            membership.leave().await;
        }
    }

    async fn tell_everyone(&self, message: Everyone) {
        join_all(self.registry.send(message).await.unwrap_or_default()).await;
    }

    pub(crate) async fn command(&self, id: &SessionId, command: Command) -> Result<Seq, Error> {
        self.request(id, |reply| Request::Command(command, reply)).await
    }

    async fn request<T>(&self, id: &SessionId, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Error> {
        self.check_owner(id).await?;
        let (reply, result) = oneshot::channel();
        self.registry.do_send(Route(id.clone(), request(reply)));
        result.await.map_err(Error::lost)?
    }
}
