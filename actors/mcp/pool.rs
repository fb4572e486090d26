//! The actor that holds one connection for each server in use.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, ResponseFuture};
use futures::future::join_all;
use tidecode_core::tool::server::Health;
use tidecode_provider::TokenStore;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::cache::ListingCache;
use super::connection::{LinkState, McpConnection, Nudge};
use super::inbound::Inbound;
use super::launch::McpLaunch;
use super::oauth::Authorizer;
use super::request::ServerHandle;
use crate::companions::{Capacity, Occupant};

/// A server that no turn has wanted for this long is stopped. The next turn starts it again.
const IDLE_MAX: Duration = Duration::from_secs(30 * 60);
/// How long after its start a server is waited for, when nothing is known of its tools.
const START_WAIT: Duration = Duration::from_secs(10);
/// The same when its tools are known from an earlier run: a quick server can still correct them.
const KNOWN_WAIT: Duration = Duration::from_millis(100);
const RETIRED_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Pool {
    cache_dir: PathBuf,
    capacity: Capacity,
    tokens: TokenStore,
    links: HashMap<Arc<McpLaunch>, PoolEntry>,
    /// Connections that get no new calls, and close once those in flight have ended.
    retired: Vec<(Arc<McpLaunch>, PoolEntry)>,
}

struct PoolEntry {
    link: Arc<McpLink>,
    used: Instant,
}

impl PoolEntry {
    /// A call holds its link until it ends, as does a turn that waits for the server to start.
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.link) > 1
    }

    /// Stops the server at once. The future ends when it has gone.
    fn close(self) -> impl Future<Output = ()> {
        self.link.connection.do_send(Nudge::Close);
        let mut status = self.link.status.clone();
        async move { while status.changed().await.is_ok() {} }
    }
}

/// The handle on one connection.
pub struct McpLink {
    pub connection: Addr<McpConnection>,
    pub status: watch::Receiver<LinkState>,
    pub inbound: Arc<Inbound>,
    opened: Instant,
}

impl McpLink {
    /// The server's state once it has started or failed, or `START_WAIT` is over.
    pub async fn settled(&self) -> LinkState {
        self.until(START_WAIT, |_| false).await
    }

    /// Like `settled`, but sooner if its tools are known already.
    pub async fn offered(&self) -> LinkState {
        self.offered_within(START_WAIT).await
    }

    pub async fn offered_within(&self, wait: Duration) -> LinkState {
        self.until(KNOWN_WAIT, |_| false).await;
        self.until(wait, |status| status.tools.is_some()).await
    }

    /// Like `settled`, but limited only by the server's own timeout.
    pub async fn started(&self) -> LinkState {
        let _ = self.status.clone().wait_for(|status| status.health != Health::Initializing).await;
        self.status.borrow().clone()
    }

    async fn until(&self, wait: Duration, enough: impl Fn(&LinkState) -> bool) -> LinkState {
        let mut status = self.status.clone();
        let done = status.wait_for(|status| status.health != Health::Initializing || enough(status));
        let _ = timeout_at(self.opened + wait, done).await;
        self.status.borrow().clone()
    }
}

impl Pool {
    pub fn new(cache_dir: PathBuf, capacity: Capacity, tokens: TokenStore) -> Self {
        Self { cache_dir, capacity, tokens, links: HashMap::new(), retired: Vec::new() }
    }

    fn close_idle(&mut self, matches: impl Fn(&McpLaunch, &PoolEntry) -> bool) {
        for (_, entry) in self.links.extract_if(|launch, entry| !entry.is_busy() && matches(launch, entry)) {
            entry.link.connection.do_send(Nudge::Close);
        }
    }

    fn close_retired(&mut self, context: &mut Context<Self>) {
        for (_, entry) in self.retired.extract_if(.., |(_, entry)| !entry.is_busy()) {
            entry.link.connection.do_send(Nudge::Close);
        }
        if !self.retired.is_empty() {
            context.run_later(RETIRED_CHECK_INTERVAL, Self::close_retired);
        }
    }

    /// Takes out the server that must end before this one starts, if any must.
    fn make_room(&mut self, launch: &McpLaunch) -> Result<Option<PoolEntry>, String> {
        if !launch.is_program() {
            return Ok(None);
        }
        let programs = self.links.iter().filter(|(launch, _)| launch.is_program()).map(|(launch, entry)| Occupant {
            key: launch,
            user: launch.user.as_deref(),
            used: entry.used.into_std(),
            is_busy: entry.is_busy(),
        });
        let oldest = self.capacity.make_room(launch.user.as_deref(), &programs.collect::<Vec<_>>())?;
        Ok(oldest.and_then(|launch| self.links.remove(&launch)))
    }
}

impl Actor for Pool {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(IDLE_MAX / 4, |this, _| this.close_idle(|_, entry| entry.used.elapsed() >= IDLE_MAX));
    }
}

/// Finds the launch's connection, or starts one. An error says that there is no room for it.
#[derive(Message)]
#[rtype(result = "Result<Arc<McpLink>, String>")]
pub struct OpenConnection(pub Arc<McpLaunch>);

impl Handler<OpenConnection> for Pool {
    type Result = Result<Arc<McpLink>, String>;

    fn handle(&mut self, OpenConnection(launch): OpenConnection, context: &mut Context<Self>) -> Self::Result {
        if let Some(entry) = self.links.get_mut(&launch).filter(|entry| entry.link.connection.connected()) {
            entry.used = Instant::now();
            entry.link.connection.do_send(Nudge::TurnStarts);
            return Ok(Arc::clone(&entry.link));
        }
        self.links.remove(&launch);
        let evicted = self.make_room(&launch)?.map(PoolEntry::close);
        let (sender, status) = watch::channel(LinkState::default());
        let inbound = Arc::default();
        let connection = McpConnection::new(
            ServerHandle { launch: Arc::clone(&launch), pool: context.address().downgrade() },
            ListingCache::of(&launch, &self.cache_dir),
            Authorizer::of(&launch, &self.tokens),
            Arc::clone(&inbound),
            sender,
        );
        let mailbox = Context::new();
        let link = Arc::new(McpLink { connection: mailbox.address(), status, inbound, opened: Instant::now() });
        actix::spawn(async move {
            if let Some(gone) = evicted {
                gone.await;
            }
            mailbox.run(connection);
        });
        self.links.insert(launch, PoolEntry { link: Arc::clone(&link), used: link.opened });
        Ok(link)
    }
}

/// Closes the connections that match, and answers once their servers have gone.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Close(pub Box<dyn Fn(&McpLaunch) -> bool + Send>);

impl Handler<Close> for Pool {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Close(matches): Close, _: &mut Context<Self>) -> Self::Result {
        let current = self.links.extract_if(|launch, _| matches(launch));
        let retired = self.retired.extract_if(.., |(launch, _)| matches(launch));
        let closing = join_all(current.chain(retired).map(|(_, entry)| entry.close()));
        Box::pin(async move {
            closing.await;
        })
    }
}

/// Gives later calls a new connection in place of each that uses this token name. Calls in flight go on.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Retire(pub String);

impl Handler<Retire> for Pool {
    type Result = ();

    fn handle(&mut self, Retire(token_name): Retire, context: &mut Context<Self>) {
        self.retired.extend(self.links.extract_if(|launch, _| launch.token_name().as_ref() == Some(&token_name)));
        self.close_retired(context);
    }
}

/// Stops a project's own servers, but none that is in use.
#[derive(Message)]
#[rtype(result = "()")]
pub struct CloseIdle(pub PathBuf);

impl Handler<CloseIdle> for Pool {
    type Result = ();

    fn handle(&mut self, CloseIdle(project): CloseIdle, _: &mut Context<Self>) {
        self.close_idle(|launch, _| launch.project.as_ref() == Some(&project));
    }
}

/// Asks for the project of each server that runs for one.
#[derive(Message)]
#[rtype(result = "Vec<PathBuf>")]
pub struct Directories;

impl Handler<Directories> for Pool {
    type Result = Vec<PathBuf>;

    fn handle(&mut self, _: Directories, _: &mut Context<Self>) -> Vec<PathBuf> {
        self.links.keys().filter_map(|launch| launch.project.clone()).collect()
    }
}
