//! The actor that writes to the database. It has a thread of its own, and commits whatever has
//! gathered in its mailbox as one transaction, so that many sessions share one wait for the disk.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Arbiter, AsyncContext, Context, Handler, Message, Recipient};
use tidecode_engine::session::{Millis, now};
use tidecode_engine::store::journal::{self, Append};
use tidecode_engine::store::{self, Connection, Database, Presence, claims, sqlite};
use tokio::sync::oneshot;

use crate::Error;
use crate::registry::Changed;

/// How soon this process learns of what another has written to SQLite: quickly while anybody writes, and slowly
/// once the database has been quiet for a while, so that an idle process sleeps.
const POLL: Duration = Duration::from_millis(100);
const QUIET_POLL: Duration = Duration::from_secs(1);
const QUIET_AFTER_MS: Millis = 2_000;

type Outcome<T> = oneshot::Sender<Result<T, store::Error>>;

trait Job: Send {
    fn run(&mut self, connection: &mut Connection) -> Result<(), store::Error>;

    fn finish(self: Box<Self>, committed: Result<(), store::Error>);
}

struct Typed<F, T> {
    work: F,
    value: Option<T>,
    reply: Outcome<T>,
}

impl<T: Send, F: FnMut(&mut Connection) -> Result<T, store::Error> + Send> Job for Typed<F, T> {
    fn run(&mut self, connection: &mut Connection) -> Result<(), store::Error> {
        self.value = Some((self.work)(connection)?);
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<(), store::Error>) {
        let Self { value, reply, .. } = *self;
        if let Some(result) = committed.map(|()| value).transpose() {
            let _ = reply.send(result);
        }
    }
}

/// All the appends of a commit, which the store writes together.
#[derive(Default)]
struct Appends {
    appends: Vec<Append>,
    replies: Vec<Outcome<bool>>,
    held: Vec<bool>,
}

impl Job for Appends {
    fn run(&mut self, connection: &mut Connection) -> Result<(), store::Error> {
        self.held = journal::append(connection, &self.appends)?;
        Ok(())
    }

    fn finish(self: Box<Self>, committed: Result<(), store::Error>) {
        for (at, reply) in self.replies.into_iter().enumerate() {
            let _ = reply.send(committed.clone().map(|()| self.held[at]));
        }
    }
}

pub struct Journal {
    database: Arc<Database>,
    connection: Connection,
    batch: Vec<Box<dyn Job>>,
    appends: Appends,
    presence: Arc<Presence>,
    changes: Recipient<Changed>,
    version: Option<i64>,
    polled: Millis,
    written: Millis,
}

impl Actor for Journal {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_later(POLL, Self::keep_polling);
    }
}

impl Journal {
    pub fn start(
        database: Arc<Database>,
        connection: Connection,
        presence: Arc<Presence>,
        changes: Recipient<Changed>,
    ) -> Writer {
        let (batch, appends) = Default::default();
        let journal =
            Self { database, connection, batch, appends, presence, changes, version: None, polled: now(), written: 0 };
        Writer(Self::start_in_arbiter(&Arbiter::new().handle(), |_| journal))
    }

    /// SQLite tells a connection of all commits but its own, so the writer is the one to ask.
    fn keep_polling(&mut self, context: &mut Context<Self>) {
        let Connection::Sqlite(connection) = &mut self.connection else { return };
        let time = now();
        if let Err(error) = sqlite::outside_version(connection).and_then(|version| self.tell_changes(version, time)) {
            tracing::warn!("cannot look for other processes' events: {error}");
        }
        let is_quiet = now().saturating_sub(self.written) >= QUIET_AFTER_MS;
        context.run_later(if is_quiet { QUIET_POLL } else { POLL }, Self::keep_polling);
    }

    fn tell_changes(&mut self, version: i64, time: Millis) -> Result<(), store::Error> {
        if Some(version) != self.version {
            if self.version.is_some() {
                self.written = time;
            }
            let mut changed = Changed::after(self.polled);
            let sessions = claims::changed(&mut self.connection, &self.presence, changed.since)?;
            changed.sessions = sessions.into_iter().map(|(id, seq)| (id, seq, None)).collect();
            changed.touched = claims::with_letters(&mut self.connection)?;
            self.changes.do_send(changed);
        }
        (self.polled, self.version) = (time, Some(version));
        Ok(())
    }

    fn commit(&mut self) {
        self.written = now();
        let mut batch = std::mem::take(&mut self.batch);
        if !self.appends.replies.is_empty() {
            batch.push(Box::new(std::mem::take(&mut self.appends)));
        }
        let committed = self.write(&mut batch);
        // SQLite fails for all alike, as on a full disk. PostgreSQL may have minded one job, or a deadlock.
        let try_alone = committed.is_err() && matches!(self.connection, Connection::Postgres(_));
        for mut job in batch {
            let committed = if try_alone { self.write(std::slice::from_mut(&mut job)) } else { committed.clone() };
            job.finish(committed);
        }
    }

    fn write(&mut self, jobs: &mut [Box<dyn Job>]) -> Result<(), store::Error> {
        self.database
            .write(&mut self.connection, &mut |connection| jobs.iter_mut().try_for_each(|it| it.run(connection)))
    }
}

#[derive(Message)]
#[rtype(result = "()")]
enum Write {
    Job(Box<dyn Job>),
    Append(Append, Outcome<bool>),
}

impl Handler<Write> for Journal {
    type Result = ();

    fn handle(&mut self, write: Write, context: &mut Context<Self>) {
        if self.batch.is_empty() && self.appends.replies.is_empty() {
            // A context empties its mailbox before it runs a notification.
            context.notify(Commit);
        }
        match write {
            Write::Job(job) => self.batch.push(job),
            Write::Append(append, reply) => {
                self.appends.appends.push(append);
                self.appends.replies.push(reply);
            }
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Commit;

impl Handler<Commit> for Journal {
    type Result = ();

    fn handle(&mut self, _: Commit, _: &mut Context<Self>) {
        self.commit();
    }
}

#[derive(Clone)]
pub struct Writer(Addr<Journal>);

impl Writer {
    /// Queues `work` for the next commit. Its error fails the whole batch, so what concerns one session
    /// alone belongs in `T`. It must be safe to repeat: see [`Database::write`].
    pub fn write<T: Send + 'static, F>(&self, work: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        F: FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        self.0.do_send(Write::Job(Box::new(Typed { work, value: None, reply })));
        outcome(result)
    }

    /// False, with nothing written, if the claim is no longer good.
    pub fn append(&self, append: Append) -> impl Future<Output = Result<bool, Error>> + use<> {
        let (reply, result) = oneshot::channel();
        self.0.do_send(Write::Append(append, reply));
        outcome(result)
    }
}

async fn outcome<T>(result: oneshot::Receiver<Result<T, store::Error>>) -> Result<T, Error> {
    Ok(result.await.map_err(Error::lost)??)
}
