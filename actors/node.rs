//! The actor that keeps this process one of the nodes on a PostgreSQL database: it renews the lease, removes
//! nodes whose lease has expired, and passes on what the others write. It has a thread of its own.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, Addr, Arbiter, AsyncContext, Context, Handler, Message, Recipient};
use tidecode_core::session::Millis;
use tidecode_store::postgres::{LEASE, Lease, Notice, PostgresUrl};
use tidecode_store::{self as store, Database};
use tidecode_sys::now;
use tidecode_sys::sync::lock;

use crate::Error;
use crate::progress::WriteHealth;
use crate::registry::OutsideChanges;

/// Diesel gives no socket to wait on, so notifications are polled.
const LISTEN_EVERY: Duration = Duration::from_millis(20);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RECONNECT_AFTER: Duration = Duration::from_millis(200);
/// A longer gap between two renewals may be a database outage, which delayed the other nodes' renewals too.
const STEADY_GAP_MAX: Duration = Duration::from_secs(3);

const AWAY: &str = "the database is away; turns wait for it, so try again shortly";

pub struct Node {
    address: PostgresUrl,
    database: Arc<Database>,
    lease: Option<Lease>,
    changes: Recipient<OutsideChanges>,
    progress: WriteHealth,
    renewed: Renewed,
    /// Since when every renewal has come on time.
    steady: Instant,
    listened: Millis,
    has_given_up: bool,
}

/// When the last renewal began, or why the lease is not held.
#[derive(Clone)]
struct Renewed(Arc<Mutex<Result<Instant, Error>>>);

impl Renewed {
    fn age(&self) -> Duration {
        lock(&self.0).as_ref().map_or(Duration::MAX, Instant::elapsed)
    }

    fn set(&self, renewal: Result<Instant, Error>) {
        *lock(&self.0) = renewal;
    }
}

impl Actor for Node {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.tick(context);
    }
}

impl Node {
    pub fn join(
        address: PostgresUrl,
        database: Arc<Database>,
        changes: Recipient<OutsideChanges>,
        progress: WriteHealth,
    ) -> Result<Membership, store::Error> {
        let steady = Instant::now();
        let mut lease = Lease::connect(&address)?;
        lease.renew()?;
        let renewed = Renewed(Arc::new(Mutex::new(Ok(steady))));
        let node = Self {
            address,
            database,
            lease: Some(lease),
            changes,
            progress,
            renewed: renewed.clone(),
            steady,
            listened: now(),
            has_given_up: false,
        };
        Ok(Membership { node: Self::start_in_arbiter(&Arbiter::new().handle(), |_| node), renewed })
    }

    fn tick(&mut self, context: &mut Context<Self>) {
        let was_connected = self.lease.is_some();
        match self.renew_and_listen() {
            Ok(lease) => self.lease = Some(lease),
            Err(error) => {
                if was_connected {
                    tracing::warn!("the database is away, so turns wait: {error}");
                } else {
                    tracing::debug!("{error}");
                }
                // Other causes may name the database's host, which is not for users to see.
                let is_read_only = matches!(error, store::Error::ReadOnly);
                self.renewed.set(Err(if is_read_only { error.into() } else { Error::Unavailable(AWAY.into()) }));
            }
        }
        context.run_later(if self.lease.is_some() { LISTEN_EVERY } else { RECONNECT_AFTER }, Self::tick);
    }

    fn connect(&self) -> Result<Lease, store::Error> {
        let lease = Lease::connect(&self.address)?;
        self.database.replace_readers();
        Ok(lease)
    }

    /// A node that cannot write must not keep its turns from one that can.
    fn give_up(&mut self, lease: &mut Lease, cause: Error) -> Result<(), store::Error> {
        if !std::mem::replace(&mut self.has_given_up, true) {
            tracing::warn!("this node gives up its lease: {cause}");
            lease.give_up()?;
        }
        self.renewed.set(Err(cause));
        lease.notices().map(drop)
    }

    fn renew_and_listen(&mut self) -> Result<Lease, store::Error> {
        let mut changed = OutsideChanges::after(self.listened);
        let time = now();
        changed.missed = self.lease.is_none();
        let mut lease = self.lease.take().map_or_else(|| self.connect(), Ok)?;
        if let Err(cause) = self.progress.check() {
            self.give_up(&mut lease, cause)?;
            return Ok(lease);
        }
        changed.missed |= std::mem::take(&mut self.has_given_up);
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
        self.listened = time;
        if let Some(renewal) = renewal {
            self.after_renewal(&mut lease, renewal);
        }
        Ok(lease)
    }

    /// After a database outage every lease has expired, so no node is removed until all have had time to renew.
    fn after_renewal(&mut self, lease: &mut Lease, renewal: Instant) {
        if self.renewed.age() > STEADY_GAP_MAX {
            self.steady = Instant::now();
        }
        self.renewed.set(Ok(renewal));
        if self.steady.elapsed() >= LEASE
            && let Err(error) = lease.remove_expired_nodes()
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
    /// An error while the database is away, or the lease is given up or may have run out.
    pub fn check(&self) -> Result<(), Error> {
        let renewed = lock(&self.renewed.0).clone()?;
        if renewed.elapsed() < LEASE { Ok(()) } else { Err(Error::Unavailable(AWAY.into())) }
    }

    pub async fn leave(&self) {
        let _ = self.node.send(Leave).timeout(RENEW_EVERY).await;
    }
}
