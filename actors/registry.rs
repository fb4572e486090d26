//! The actor that knows where each open session is. Every request passes through it, so a session can
//! be unloaded with no request on its way there.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use actix::{Actor, ActorFutureExt, Addr, Arbiter, ArbiterHandle, AsyncContext, Context, Handler, Message, WrapFuture};
use tidecode_core::session::ownership::{COMMIT_LAG_MS, Input, SessionRequest};
use tidecode_core::session::{Millis, ProjectionKind, Seq, SessionId, UserName};
use tidecode_store::claims;
use tidecode_sys::{memory, threads};
use tokio::sync::oneshot;

use crate::Error;
use crate::hub::Forget;
use crate::session::{Requester, Routed, Session, SessionServices};
use crate::vital::Vitals;

/// How often a server looks for work whose process has died.
const SWEEP: Duration = Duration::from_secs(2);
/// Keeps a session that fails at once, as on a full disk, from being rebuilt in a tight loop.
const REBUILD_AFTER: Duration = Duration::from_millis(500);
/// One pass then serves all the sessions that were unloaded meanwhile.
const RELEASE_MEMORY_AFTER: Duration = Duration::from_secs(10);
static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

pub struct Registry {
    services: Arc<SessionServices>,
    vitals: Vitals,
    open: HashMap<SessionId, Open>,
    /// One per core, each started when a session first falls to it. The first is the Registry's own.
    arbiters: Vec<ArbiterHandle>,
    opened: usize,
    broadcasts: Vec<ProjectionKind>,
    followed: HashMap<UserName, Weak<()>>,
    is_release_due: bool,
}

struct Open {
    address: Addr<Session>,
    sent: u64,
}

impl Actor for Registry {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.vitals.watch("Registry", self, context);
        if self.services.sessions.me.is_node {
            // Threads start now, since users' commands may later exhaust the limit on them.
            self.arbiters.extend((1..*CORES).flat_map(|_| Arbiter::try_new()).map(|arbiter| arbiter.handle()));
            for arbiter in &self.arbiters {
                arbiter.spawn(threads::keep_one_for_blocking());
            }
        }
        if self.services.sessions.me.server {
            let presence = self.services.sessions.storage.presence.clone();
            tokio::task::spawn_blocking(move || presence.sweep());
            self.sweep(context);
        }
    }
}

impl Registry {
    pub fn new(services: Arc<SessionServices>, vitals: Vitals) -> Self {
        Self {
            services,
            vitals,
            open: HashMap::new(),
            arbiters: vec![Arbiter::current()],
            opened: 0,
            broadcasts: Vec::new(),
            followed: HashMap::new(),
            is_release_due: false,
        }
    }

    fn send(&mut self, id: &SessionId, message: Routed) {
        if !self.open.get(id).is_some_and(|open| open.address.connected()) {
            let session = Session::new(Arc::clone(&self.services), id.clone(), &self.broadcasts);
            let address = Session::start_in_arbiter(&self.arbiter(), move |_| session);
            self.open.insert(id.clone(), Open { address, sent: 0 });
            self.count();
        }
        if let Some(open) = self.open.get_mut(id) {
            open.sent += 1;
            open.address.do_send(message);
        }
    }

    fn arbiter(&mut self) -> ArbiterHandle {
        let at = if self.opened == 0 { 0 } else { self.opened % *CORES };
        self.opened += 1;
        if at >= self.arbiters.len() {
            // If descriptors or threads have run out, the existing arbiters are used.
            self.arbiters.extend(Arbiter::try_new().map(|arbiter| arbiter.handle()));
        }
        self.arbiters[at % self.arbiters.len()].clone()
    }

    fn count(&self) {
        self.services.load.count(|stats| stats.sessions_open = self.open.len());
    }

    fn release_memory_soon(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_release_due, true) {
            context.run_later(RELEASE_MEMORY_AFTER, |registry, _| {
                registry.is_release_due = false;
                tokio::task::spawn_blocking(memory::release_spare_memory);
            });
        }
    }

    fn sweep(&mut self, context: &mut Context<Self>) {
        let storage = self.services.sessions.storage.clone();
        let presence = Arc::clone(&storage.presence);
        let abandoned = async move { storage.read(move |connection| claims::abandoned(connection, &presence)).await };
        context.spawn(abandoned.into_actor(self).map(|abandoned, registry, context| {
            if registry.services.closing.is_cancelled() {
                return;
            }
            let abandoned = abandoned.inspect_err(|error| tracing::warn!("cannot look for abandoned turns: {error}"));
            for id in abandoned.unwrap_or_default() {
                registry.send(&id, Routed::Input(Input::wake()));
            }
            context.run_later(SWEEP, Self::sweep);
        }));
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Route(pub SessionId, pub Input<Requester>);

impl Handler<Route> for Registry {
    type Result = ();

    fn handle(&mut self, Route(id, input): Route, _: &mut Context<Self>) {
        self.send(&id, Routed::Input(input));
    }
}

/// Sends a request to every open session. Each receiver ends when its session is done with it.
#[derive(Message)]
#[rtype(result = "Vec<oneshot::Receiver<Result<Seq, Error>>>")]
pub enum Everyone {
    Broadcast(ProjectionKind),
    Drain,
    Cut,
}

impl Handler<Everyone> for Registry {
    type Result = Vec<oneshot::Receiver<Result<Seq, Error>>>;

    fn handle(&mut self, message: Everyone, _: &mut Context<Self>) -> Self::Result {
        if let Everyone::Broadcast(projection) = message {
            if self.broadcasts.iter().any(|known| known.id == projection.id) {
                return Vec::new();
            }
            self.broadcasts.push(projection);
        }
        let send = |open: &mut Open| {
            let (client, receiver) = Requester::new();
            open.sent += 1;
            open.address.do_send(match message {
                Everyone::Broadcast(projection) => Routed::Broadcast(projection, client),
                Everyone::Drain => Routed::Input(Input::Request(SessionRequest::Drain, client)),
                Everyone::Cut => Routed::Input(Input::Request(SessionRequest::Cut, client)),
            });
            receiver
        };
        self.open.values_mut().map(send).collect()
    }
}

/// Another process has committed.
#[derive(Default, Message)]
#[rtype(result = "()")]
pub struct OutsideChanges {
    /// Each with its last event, and its user.
    pub sessions: Vec<(SessionId, Seq, Option<UserName>)>,
    /// A command waits in their inbox, or they are deleted.
    pub touched: Vec<SessionId>,
    pub abandoned: Vec<SessionId>,
    /// The lists may be incomplete: this node was disconnected, or was taken for dead.
    pub missed: bool,
    /// Watchers may not have seen the events from this time on.
    pub since: Millis,
}

impl OutsideChanges {
    pub fn after(last_look: Millis) -> Self {
        Self { since: last_look.saturating_sub(COMMIT_LAG_MS), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty() && self.touched.is_empty() && self.abandoned.is_empty() && !self.missed
    }
}

impl Handler<OutsideChanges> for Registry {
    type Result = ();

    fn handle(
        &mut self,
        OutsideChanges { sessions, mut touched, abandoned, missed, since }: OutsideChanges,
        _: &mut Context<Self>,
    ) {
        touched.retain(|id| self.open.contains_key(id));
        if missed {
            self.services.hub.do_send(Forget);
            touched = self.open.keys().cloned().collect();
        }
        for (id, seq, user) in sessions {
            let is_followed = |user| self.followed.get(&user).is_some_and(|watchers| watchers.strong_count() > 0);
            if user.map_or(!self.broadcasts.is_empty(), is_followed) || self.open.contains_key(&id) {
                self.send(&id, Routed::Input(Input::Wake { seq: Some(seq), since }));
            }
        }
        if !self.services.closing.is_cancelled() {
            touched.extend(abandoned);
        }
        for id in &touched {
            self.send(id, Routed::Input(Input::wake()));
        }
    }
}

/// Follows the user's sessions on other nodes for as long as the answer is kept. No node could follow everybody's.
#[derive(Message)]
#[rtype(result = "Arc<()>")]
pub struct Follow(pub UserName);

impl Handler<Follow> for Registry {
    type Result = Arc<()>;

    fn handle(&mut self, Follow(user): Follow, _: &mut Context<Self>) -> Arc<()> {
        let watchers = self.followed.get(&user).and_then(Weak::upgrade).unwrap_or_default();
        self.followed.insert(user, Arc::downgrade(&watchers));
        watchers
    }
}

/// A session is idle, having received this many messages. It is unloaded unless more are on their way.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Idle(pub SessionId, pub u64);

impl Handler<Idle> for Registry {
    type Result = ();

    fn handle(&mut self, Idle(id, received): Idle, context: &mut Context<Self>) {
        if self.open.get(&id).is_some_and(|open| open.sent == received) {
            self.send(&id, Routed::Unload);
            self.open.remove(&id);
            self.count();
            self.release_memory_soon(context);
        }
    }
}

/// A session's actor ended unasked: it panicked, lost its claim, or could not write.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Failed {
    pub id: SessionId,
    pub may_hold_claim: bool,
}

impl Handler<Failed> for Registry {
    type Result = ();

    fn handle(&mut self, Failed { id, may_hold_claim }: Failed, context: &mut Context<Self>) {
        context.run_later(REBUILD_AFTER, move |registry, _| {
            if may_hold_claim && !registry.services.closing.is_cancelled() {
                registry.send(&id, Routed::Input(Input::wake()));
            } else if registry.open.get(&id).is_some_and(|open| !open.address.connected()) {
                registry.open.remove(&id);
                registry.count();
            }
        });
    }
}
