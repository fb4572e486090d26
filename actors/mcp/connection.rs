//! The actor that keeps one server connected, and publishes its state.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WeakAddr, WrapFuture};
use rmcp::{Peer, RoleClient};
use tidecode_core::tool::server::Health;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::launch::{McpLaunch, Transport};
use super::listing::ToolListing;
use super::pool::Pool;
use super::tool::ServerTools;
use super::wire;

/// The pause before a reconnect doubles from this.
const RETRY_FIRST: Duration = Duration::from_millis(250);
const RETRIES_MAX: u32 = 5;
/// A connection that lasted this long starts its retries anew. After this long, a failed one is tried again.
const SETTLED: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct LinkState {
    pub health: Health,
    /// Why the last connection ended.
    pub diagnostic: Option<String>,
    /// While it is initializing, those that it had in an earlier run.
    pub tools: Option<Arc<ServerTools>>,
    pub peer: Option<Peer<RoleClient>>,
}

pub struct McpConnection {
    launch: Arc<McpLaunch>,
    pool: WeakAddr<Pool>,
    /// Where its tools are remembered between runs.
    cache: Option<PathBuf>,
    status: watch::Sender<LinkState>,
    relist: Arc<Notify>,
    stop: CancellationToken,
    is_running: bool,
    retries: u32,
    changed: Instant,
}

#[derive(Message)]
#[rtype(result = "()")]
pub enum Nudge {
    /// A turn starts: a server that failed long ago gets another try.
    TurnStarts,
    /// A call waits: a server that is not connected is tried at once.
    CallWaits,
    /// A call failed: later ones wait until the server has shown that it is still there.
    CallFailed,
    /// The status channel closes once the server has gone.
    Close,
}

#[derive(Message)]
#[rtype(result = "()")]
struct ToolsListed(Peer<RoleClient>, ToolListing);

impl McpConnection {
    pub fn new(
        launch: Arc<McpLaunch>,
        pool: WeakAddr<Pool>,
        cache_dir: &Path,
        status: watch::Sender<LinkState>,
    ) -> Self {
        // Without the secrets, which change while the tools stay.
        let mut hasher = DefaultHasher::new();
        match &launch.transport {
            Transport::Stdio { argv, cwd, .. } => (argv, cwd).hash(&mut hasher),
            Transport::Http { url, .. } => url.hash(&mut hasher),
        }
        let cache = launch.owner.is_none().then(|| cache_dir.join(format!("{:016x}.json", hasher.finish())));
        let relist = Arc::default();
        let stop = CancellationToken::new();
        let changed = Instant::now();
        Self { launch, pool, cache, status, relist, stop, is_running: false, retries: 0, changed }
    }

    fn connect(&mut self, context: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_running, true) {
            return;
        }
        self.status.send_if_modified(|status| {
            let failed = status.health == Health::Degraded;
            if failed {
                status.health = Health::Reconnecting;
            }
            failed
        });
        let launch = Arc::clone(&self.launch);
        let relist = Arc::clone(&self.relist);
        let stop = self.stop.clone();
        let me = context.address();
        let listed = move |peer: &Peer<RoleClient>, tools| me.do_send(ToolsListed(peer.clone(), tools));
        let serving = async move { wire::run_connection(&launch, relist, stop, listed).await };
        context.spawn(serving.into_actor(self).map(|reason, this, context| this.ended(reason, context)));
    }

    fn ended(&mut self, reason: String, context: &mut Context<Self>) {
        if self.stop.is_cancelled() {
            return context.stop();
        }
        tracing::warn!("MCP server {}: {reason}", self.launch.name);
        let was_healthy = self.status.borrow().health == Health::Healthy;
        if was_healthy && self.changed.elapsed() > SETTLED {
            self.retries = 0;
        }
        // A server that never worked is not tried over and over: its config is the likely fault.
        let retry = (was_healthy || self.retries > 0) && self.retries < RETRIES_MAX;
        if retry {
            context.run_later(RETRY_FIRST * 2u32.pow(self.retries), Self::connect);
            self.retries += 1;
        }
        self.is_running = false;
        self.changed = Instant::now();
        let tools = self.status.borrow().tools.clone().filter(|_| retry);
        let health = if retry { Health::Reconnecting } else { Health::Degraded };
        self.status.send_replace(LinkState { health, diagnostic: Some(reason), tools, peer: None });
    }

    fn wrap(&self, listing: ToolListing) -> Arc<ServerTools> {
        Arc::new(ServerTools::new(listing, &self.launch, &self.pool))
    }
}

impl Actor for McpConnection {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.connect(context);
        let Some(cache) = self.cache.clone() else { return };
        let recall = tokio::task::spawn_blocking(move || serde_json::from_slice(&std::fs::read(cache).ok()?).ok());
        context.spawn(recall.into_actor(self).map(|tools, this, _| {
            if let Ok(Some(tools)) = tools
                && this.status.borrow().health == Health::Initializing
            {
                this.status.send_modify(|status| status.tools = Some(this.wrap(tools)));
            }
        }));
    }
}

impl Handler<ToolsListed> for McpConnection {
    type Result = ();

    fn handle(&mut self, ToolsListed(peer, tools): ToolsListed, _: &mut Context<Self>) {
        if !self.is_running {
            return;
        }
        // The cache only saves a wait: one that is missing or cut short is ignored.
        if let Some((cache, json)) = self.cache.clone().zip(serde_json::to_vec(&tools).ok()) {
            tokio::task::spawn_blocking(move || {
                cache.parent().map(std::fs::create_dir);
                std::fs::write(cache, json)
            });
        }
        if self.status.borrow().health != Health::Healthy {
            self.changed = Instant::now();
        }
        let tools = Some(self.wrap(tools));
        self.status.send_replace(LinkState { health: Health::Healthy, diagnostic: None, tools, peer: Some(peer) });
    }
}

impl Handler<Nudge> for McpConnection {
    type Result = ();

    fn handle(&mut self, nudge: Nudge, context: &mut Context<Self>) {
        match nudge {
            Nudge::TurnStarts if self.changed.elapsed() < SETTLED => {}
            Nudge::TurnStarts | Nudge::CallWaits => self.connect(context),
            Nudge::CallFailed => {
                if self.status.send_if_modified(|status| status.peer.take().is_some()) {
                    self.relist.notify_one();
                }
            }
            Nudge::Close if self.is_running => self.stop.cancel(),
            Nudge::Close => context.stop(),
        }
    }
}
