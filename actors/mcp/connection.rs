//! The actor that keeps one server connected, and publishes its state.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use rmcp::{Peer, RoleClient};
use tidecode_core::tool::server::Health;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::cache::ListingCache;
use super::inbound::Inbound;
use super::listing::ToolListing;
use super::oauth::{Authorizer, SignInNeeded};
use super::request::ServerHandle;
use super::tool::ServerTools;
use super::wire::{self, ConnectionFault};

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
    /// Set if it ended for want of a sign-in.
    pub refusal: Option<SignInNeeded>,
    /// While it is initializing, those that it had in an earlier run.
    pub tools: Option<Arc<ServerTools>>,
    pub peer: Option<Peer<RoleClient>>,
}

pub struct McpConnection {
    server: ServerHandle,
    cache: Option<ListingCache>,
    authorizer: Option<Authorizer>,
    status: watch::Sender<LinkState>,
    inbound: Arc<Inbound>,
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
        server: ServerHandle,
        cache: Option<ListingCache>,
        authorizer: Option<Authorizer>,
        inbound: Arc<Inbound>,
        status: watch::Sender<LinkState>,
    ) -> Self {
        let stop = CancellationToken::new();
        let changed = Instant::now();
        Self { server, cache, authorizer, status, inbound, stop, is_running: false, retries: 0, changed }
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
        let launch = Arc::clone(&self.server.launch);
        let inbound = Arc::clone(&self.inbound);
        let authorizer = self.authorizer.clone();
        let stop = self.stop.clone();
        let me = context.address();
        let listed = move |peer: &Peer<RoleClient>, tools| me.do_send(ToolsListed(peer.clone(), tools));
        let serving = async move { wire::run_connection(&launch, inbound, authorizer, stop, listed).await };
        context.spawn(serving.into_actor(self).map(|fault, this, context| this.ended(fault, context)));
    }

    fn ended(&mut self, ConnectionFault { reason, refusal }: ConnectionFault, context: &mut Context<Self>) {
        if self.stop.is_cancelled() {
            return context.stop();
        }
        tracing::warn!("MCP server {}: {reason}", self.server.launch.name);
        let was_healthy = self.status.borrow().health == Health::Healthy;
        if was_healthy && self.changed.elapsed() > SETTLED {
            self.retries = 0;
        }
        // A server that never worked is not tried over and over: its config is the likely fault.
        let retry = (was_healthy || self.retries > 0) && self.retries < RETRIES_MAX && refusal.is_none();
        if retry {
            context.run_later(RETRY_FIRST * 2u32.pow(self.retries), Self::connect);
            self.retries += 1;
        }
        self.is_running = false;
        self.changed = Instant::now();
        let tools = self.status.borrow().tools.clone().filter(|_| retry);
        let health = if retry { Health::Reconnecting } else { Health::Degraded };
        self.status.send_replace(LinkState { health, diagnostic: Some(reason), refusal, tools, peer: None });
    }

    fn wrap(&self, listing: ToolListing) -> Arc<ServerTools> {
        Arc::new(ServerTools::new(listing, self.server.clone()))
    }
}

impl Actor for McpConnection {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.connect(context);
        let Some(cache) = self.cache.clone() else { return };
        let recall = tokio::task::spawn_blocking(move || cache.read());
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
        if let Some((cache, json)) = self.cache.clone().zip(serde_json::to_vec(&tools).ok()) {
            tokio::task::spawn_blocking(move || cache.write(&json));
        }
        if self.status.borrow().health != Health::Healthy {
            self.changed = Instant::now();
        }
        let tools = Some(self.wrap(tools));
        self.status.send_replace(LinkState {
            health: Health::Healthy,
            tools,
            peer: Some(peer),
            ..LinkState::default()
        });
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
                    self.inbound.relist.notify_one();
                }
            }
            Nudge::Close if self.is_running => self.stop.cancel(),
            Nudge::Close => context.stop(),
        }
    }
}
