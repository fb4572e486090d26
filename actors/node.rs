//! The actor that keeps this process one of the nodes on a PostgreSQL database: it renews the lease, buries
//! nodes that have let theirs run out, and passes on what the others write. It has a thread of its own.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, Addr, Arbiter, AsyncContext, Context, Handler, Message, Recipient};
use tidecode_engine::session::{Millis, now};
use tidecode_engine::store;
use tidecode_engine::store::postgres::{Address, LEASE, Lease, Notice};
use tidecode_engine::sync::lock;

use crate::Error;
use crate::registry::Changed;

/// Diesel gives no socket to wait on, so notifications are looked for.
const LISTEN_EVERY: Duration = Duration::from_millis(20);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);
/// A longer gap between two renewals may have been the database's, and then other nodes have had it too.
const STEADY_GAP_MAX: Duration = Duration::from_secs(3);

pub struct Node {
    address: Address,
    lease: Option<Lease>,
    changes: Recipient<Changed>,
    renewed: Renewed,
    /// Since when every renewal has come on time.
    steady: Instant,
    heard: Millis,
}

/// When the last renewal began, unless the connection has been lost since.
#[derive(Clone)]
struct Renewed(Arc<Mutex<Option<Instant>>>);

impl Renewed {
    fn age(&self) -> Duration {
        lock(&self.0).map_or(Duration::MAX, |time| time.elapsed())
    }

    fn set(&self, time: Option<Instant>) {
        *lock(&self.0) = time;
    }
}

impl Actor for Node {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.tick(context);
    }
}

impl Node {
    pub fn join(address: Address, changes: Recipient<Changed>) -> Result<Membership, store::Error> {
        let (steady, mut lease) = (Instant::now(), Lease::connect(&address)?);
        lease.renew()?;
        let renewed = Renewed(Arc::new(Mutex::new(Some(steady))));
        let (lease, heard) = (Some(lease), now());
        let node = Self { address, lease, changes, renewed: renewed.clone(), steady, heard };
        Ok(Membership { node: Self::start_in_arbiter(&Arbiter::new().handle(), |_| node), renewed })
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let was_connected = self.lease.is_some();
        match (self.keep_up(), was_connected) {
            (Ok(lease), _) => self.lease = Some(lease),
            (Err(error), true) => {
                self.renewed.set(None);
                tracing::warn!("the database is away, so turns wait: {error}");
            }
            (Err(error), false) => tracing::debug!("{error}"),
        }
        context.run_later(if self.lease.is_some() { LISTEN_EVERY } else { RECONNECT_AFTER }, Self::tick);
    }

    fn keep_up(&mut self) -> Result<Lease, store::Error> {
        let (mut changed, time) = (Changed::after(self.heard), now());
        changed.missed = self.lease.is_none();
        let mut lease = self.lease.take().map_or_else(|| Lease::connect(&self.address), Ok)?;
        let renewal = (self.renewed.age() >= RENEW_EVERY).then(Instant::now);
        if renewal.is_some() && !lease.renew()? {
            tracing::warn!("this node was taken for dead, and other nodes have its turns");
            changed.missed = true;
        } else if changed.missed {
            tracing::info!("the database is back");
        }
        for (id, notice) in lease.notices()? {
            match notice {
                Notice::Events(seq, user) => changed.sessions.push((id, seq, user)),
                Notice::Touched => changed.touched.push(id),
                Notice::Abandoned => changed.abandoned.push(id),
            }
        }
        // Before requests are let in again, so that none is answered from a session that has changed hands.
        if !changed.is_empty() {
            self.changes.do_send(changed);
        }
        self.heard = time;
        if renewal.is_some() {
            self.after_renewal(&mut lease, renewal);
        }
        Ok(lease)
    }

    /// After the database was away every lease has run out, so a node buries none until all have had time to renew.
    fn after_renewal(&mut self, lease: &mut Lease, renewal: Option<Instant>) {
        if self.renewed.age() > STEADY_GAP_MAX {
            self.steady = Instant::now();
        }
        self.renewed.set(renewal);
        if self.steady.elapsed() >= LEASE
            && let Err(error) = lease.bury_the_dead()
        {
            tracing::warn!("cannot free the claims of dead nodes: {error}");
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Leave;

impl Handler<Leave> for Node {
    type Result = ();

    fn handle(&mut self, _: Leave, context: &mut Context<Self>) {
        if let Some(Err(error)) = self.lease.take().map(Lease::end) {
            tracing::warn!("cannot end this node's lease, which will run out: {error}");
        }
        context.terminate();
    }
}

pub struct Membership {
    node: Addr<Node>,
    renewed: Renewed,
}

impl Membership {
    /// An error while the database is away, or the lease may have run out.
    pub fn check(&self) -> Result<(), Error> {
        if self.renewed.age() < LEASE {
            return Ok(());
        }
        Err(Error::Unavailable("the database is away; turns wait for it, so try again shortly".into()))
    }

    pub async fn leave(&self) {
        let _ = self.node.send(Leave).timeout(RENEW_EVERY).await;
    }
}
