//! A node's lease, on the database's clock, and its notifications of other nodes' writes.

use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::{Double, Text};
use tidecode_core::session::{Seq, SessionId, UserName};

use super::PostgresUrl;
use crate::Error;

/// A node that has not been heard from for this long is taken for dead.
pub const LEASE: Duration = Duration::from_secs(5);

/// Ends the connections of nodes whose lease has run out, with whatever they hold, and then frees their claims.
/// A row that such a connection still locks is left for the next time.
const EVICT_EXPIRED: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = session_user AND application_name IN (SELECT id FROM nodes WHERE expires < now());
    DELETE FROM nodes WHERE id IN (SELECT id FROM nodes WHERE expires < now() FOR UPDATE SKIP LOCKED)";

pub enum Notice {
    /// Up to this one, in a session of this user.
    Events(Seq, Option<UserName>),
    /// A command waits in the inbox, or the session is deleted.
    Touched,
    /// The session has work and no owner.
    Abandoned,
}

/// A connection that listens. After an error it is of no more use.
pub struct Lease {
    connection: PgConnection,
    node: String,
}

impl Lease {
    pub fn connect(address: &PostgresUrl) -> Result<Self, Error> {
        let mut connection = address.connect()?;
        // Waiting long for a lock would cost this node its own lease.
        connection.batch_execute("SET lock_timeout = '1s'; LISTEN tidecode")?;
        Ok(Self { connection, node: address.node.clone() })
    }

    /// False if the node had no lease: it is new, or was evicted and has lost its claims.
    pub fn renew(&mut self) -> Result<bool, Error> {
        let mut run = |statement| {
            let statement = diesel::sql_query(statement).bind::<Text, _>(&self.node);
            statement.bind::<Double, _>(LEASE.as_secs_f64()).execute(&mut self.connection)
        };
        let had_one = run("UPDATE nodes SET expires = now() + make_interval(secs => $2) WHERE id = $1")? == 1;
        if !had_one {
            run("INSERT INTO nodes VALUES ($1, now() + make_interval(secs => $2))")?;
        }
        Ok(had_one)
    }

    /// Lets the lease run out now, so that another node ends this one's connections and takes its claims.
    pub fn give_up(&mut self) -> Result<(), Error> {
        let statement = diesel::sql_query("UPDATE nodes SET expires = least(expires, now()) WHERE id = $1");
        statement.bind::<Text, _>(&self.node).execute(&mut self.connection)?;
        Ok(())
    }

    pub fn remove_expired_nodes(&mut self) -> Result<(), Error> {
        Ok(self.connection.batch_execute(EVICT_EXPIRED)?)
    }

    /// Frees this node's claims at once.
    pub fn end(mut self) -> Result<(), Error> {
        diesel::sql_query("DELETE FROM nodes WHERE id = $1")
            .bind::<Text, _>(self.node)
            .execute(&mut self.connection)?;
        Ok(())
    }

    /// What has come since the last call, without waiting.
    pub fn notices(&mut self) -> Result<Vec<(SessionId, Notice)>, Error> {
        let mut notices = Vec::new();
        for notification in self.connection.notifications_iter() {
            notices.extend(parse(&notification?.payload, &self.node));
        }
        Ok(notices)
    }
}

/// The migration's triggers write these.
fn parse(payload: &str, me: &str) -> Option<(SessionId, Notice)> {
    let mut words = payload.split(' ');
    let session = words.next()?;
    let what = words.next()?;
    let writer = words.next()?;
    let notice = match what {
        // The node that evicts another takes its share of the work too.
        "abandoned" => Notice::Abandoned,
        _ if writer == me => return None,
        _ => what.parse().map_or(Notice::Touched, |seq| Notice::Events(seq, words.next().map(UserName::from))),
    };
    Some((session.into(), notice))
}
