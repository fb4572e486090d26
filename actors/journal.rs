//! The actor that writes to the database. It has a thread of its own, and commits whatever has
//! gathered in its mailbox as one transaction, so that many sessions share one wait for the disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, Arbiter, AsyncContext, Context, Handler, Message, Recipient};
use tidecode_core::session::Millis;
use tidecode_store::journal::{self, RowAppend};
use tidecode_store::{self as store, Connection, Database, Presence, claims, sqlite};
use tidecode_sys::now;
use tokio::sync::oneshot;

use crate::Error;
use crate::progress::WriteHealth;
use crate::registry::OutsideChanges;
use crate::vital::Vitals;

/// How soon this process learns of what another has written to SQLite: quickly while anybody writes, and slowly
/// once the database has been quiet for a while, so that an idle process sleeps.
const POLL: Duration = Duration::from_millis(100);
const QUIET_POLL: Duration = Duration::from_secs(1);
const QUIET_AFTER_MS: Millis = 2_000;
const PROBE_EVERY: Duration = Duration::from_millis(500);
/// How long commits may wait while readers keep SQLite's log from being emptied.
const READER_PATIENCE: Duration = Duration::from_millis(100);
/// Rebuilding SQLite's file holds up every commit. Up to this size, that is too short to notice.
const QUICK_REBUILD_BYTES: u64 = 16 << 20;
/// A larger file waits for a second without commits for each megabyte: about a hundred times what its rebuild takes.
const REBUILD_BYTES_PER_QUIET_MS: u64 = 1 << 10;

type WriteReply<T> = oneshot::Sender<Result<T, store::Error>>;

trait WriteJob: Send {
    fn run(&mut self, connection: &mut Connection) -> Result<(), store::Error>;

    fn finish(self: Box<Self>, committed: Result<(), store::Error>);
}

struct ClosureJob<F, T> {
    work: F,
    value: Option<T>,
    reply: WriteReply<T>,
}

impl<T: Send, F: FnMut(&mut Connection) -> Result<T, store::Error> + Send> WriteJob for ClosureJob<F, T> {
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
    appends: Vec<RowAppend>,
    replies: Vec<WriteReply<bool>>,
    held: Vec<bool>,
}

impl Appends {
    /// A job for each append.
    fn split(self) -> impl Iterator<Item = Self> {
        let alone = |(append, reply)| Self { appends: vec![append], replies: vec![reply], held: Vec::new() };
        self.appends.into_iter().zip(self.replies).map(alone)
    }
}

impl WriteJob for Appends {
    fn run(&mut self, connection: &mut Connection) -> Result<(), store::Error> {
        if !self.appends.is_empty() {
            self.held = journal::append(connection, &self.appends)?;
        }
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
    batch: Vec<Box<dyn WriteJob>>,
    appends: Appends,
    presence: Arc<Presence>,
    changes: Recipient<OutsideChanges>,
    progress: WriteHealth,
    version: Option<i64>,
    polled: Millis,
    written: Millis,
    started: Millis,
    /// SQLite's log holds deleted text, and a reader has kept it from being emptied.
    must_empty_log: bool,
    /// After `connection`, so that it is dropped once that is closed.
    closed: Option<oneshot::Sender<()>>,
}

impl Actor for Journal {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_later(POLL, Self::keep_polling);
    }
}

impl Journal {
    pub fn new(
        database: Arc<Database>,
        connection: Connection,
        presence: Arc<Presence>,
        changes: Recipient<OutsideChanges>,
        progress: WriteHealth,
    ) -> Self {
        Self {
            database,
            connection,
            batch: Vec::new(),
            appends: Appends::default(),
            presence,
            changes,
            progress,
            version: None,
            polled: now(),
            written: 0,
            started: now(),
            must_empty_log: false,
            closed: None,
        }
    }

    pub fn start(self, vitals: Vitals) -> JournalWriter {
        JournalWriter(Self::start_in_arbiter(&Arbiter::new().handle(), move |context| {
            vitals.watch("Journal", &self, context);
            self
        }))
    }

    /// SQLite's data version changes with every commit but a connection's own, so the writer polls it.
    fn keep_polling(&mut self, context: &mut Context<Self>) {
        let Connection::Sqlite(connection) = &mut self.connection else { return };
        let time = now();
        if self.database.check_host().is_ok() {
            if let Err(error) = sqlite::outside_version(connection).and_then(|version| self.tell_changes(version, time))
            {
                tracing::warn!("cannot look for other processes' events: {error}");
            }
            self.empty_log_if_due(Duration::ZERO);
        }
        let is_quiet = now().saturating_sub(self.written) >= QUIET_AFTER_MS;
        context.run_later(if is_quiet { QUIET_POLL } else { POLL }, Self::keep_polling);
    }

    fn empty_log_if_due(&mut self, timeout: Duration) {
        if let (true, Connection::Sqlite(connection)) = (self.must_empty_log, &mut self.connection) {
            self.must_empty_log = !sqlite::empty_log(connection, timeout).unwrap_or(false);
        }
    }

    fn tell_changes(&mut self, version: i64, time: Millis) -> Result<(), store::Error> {
        if Some(version) != self.version {
            if self.version.is_some() {
                self.written = time;
            }
            let mut changed = OutsideChanges::after(self.polled);
            let sessions = claims::changed(&mut self.connection, &self.presence, changed.since)?;
            changed.sessions = sessions.into_iter().map(|(id, seq)| (id, seq, None)).collect();
            changed.touched = claims::with_commands(&mut self.connection)?;
            self.changes.do_send(changed);
        }
        self.polled = time;
        self.version = Some(version);
        Ok(())
    }

    fn commit(&mut self, context: &mut Context<Self>) {
        self.written = now();
        let mut jobs = std::mem::take(&mut self.batch);
        let mut appends = std::mem::take(&mut self.appends);
        let committed = self.write(&mut |connection| {
            for job in &mut jobs {
                job.run(connection)?;
            }
            appends.run(connection)
        });
        let try_alone = match &committed {
            Ok(()) => false,
            Err(_) if jobs.len() + appends.replies.len() == 1 => {
                context.run_later(Duration::ZERO, |journal, context| _ = journal.probe(context));
                false
            }
            Err(store::Error::Damaged(_)) => true,
            // If a probe write succeeds, the cause was one of these writes or a deadlock, so each is tried alone.
            Err(_) => self.probe(context),
        };
        if try_alone {
            jobs.extend(appends.split().map(|append| Box::new(append) as Box<dyn WriteJob>));
        } else {
            jobs.push(Box::new(appends));
        }
        for mut job in jobs {
            let committed =
                if try_alone { self.write(&mut |connection| job.run(connection)) } else { committed.clone() };
            job.finish(committed);
        }
    }

    /// Whether anything can be written. If not, it is tried again until something can.
    fn probe(&mut self, context: &mut Context<Self>) -> bool {
        if self.progress.has_failure() {
            return false;
        }
        self.probe_again(context);
        !self.progress.has_failure()
    }

    fn probe_again(&mut self, context: &mut Context<Self>) {
        let process = Arc::clone(self.presence.id());
        let failure = self.write(&mut |connection| journal::probe(connection, &process)).err();
        if failure.is_some() {
            context.run_later(PROBE_EVERY, Self::probe_again);
        }
        self.progress.set_failure(failure);
    }

    fn write(&mut self, work: &mut dyn FnMut(&mut Connection) -> Result<(), store::Error>) -> Result<(), store::Error> {
        self.progress.during(|| self.database.write(&mut self.connection, work))
    }
}

#[derive(Message)]
#[rtype(result = "()")]
enum Write {
    Job(Box<dyn WriteJob>),
    Append(RowAppend, WriteReply<bool>),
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

    fn handle(&mut self, _: Commit, context: &mut Context<Self>) {
        self.commit(context);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct EmptyLog;

impl Handler<EmptyLog> for Journal {
    type Result = ();

    fn handle(&mut self, _: EmptyLog, _: &mut Context<Self>) {
        self.must_empty_log = true;
        self.empty_log_if_due(READER_PATIENCE);
    }
}

/// When a file that is too large for a quick rebuild gets one.
#[derive(Clone, Copy)]
pub enum SlowRebuild {
    Now,
    OnceQuiet,
    Never,
}

#[derive(Message)]
#[rtype(result = "Result<bool, store::Error>")]
struct Rebuild {
    data: PathBuf,
    slow: SlowRebuild,
}

impl Handler<Rebuild> for Journal {
    type Result = Result<bool, store::Error>;

    fn handle(&mut self, Rebuild { data, slow }: Rebuild, _: &mut Context<Self>) -> Self::Result {
        let Connection::Sqlite(connection) = &mut self.connection else { return Ok(false) };
        self.database.check_host()?;
        let quiet_ms = now().saturating_sub(self.written.max(self.started));
        let bytes_max = match slow {
            SlowRebuild::Now => u64::MAX,
            SlowRebuild::OnceQuiet => QUICK_REBUILD_BYTES.max(quiet_ms * REBUILD_BYTES_PER_QUIET_MS),
            SlowRebuild::Never => QUICK_REBUILD_BYTES,
        };
        if sqlite::used_bytes(connection)? > bytes_max {
            return Ok(false);
        }
        // After a failure, the next try waits a full interval.
        self.written = now();
        sqlite::rebuild(connection, &data).map(|()| true)
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Close(oneshot::Sender<()>);

impl Handler<Close> for Journal {
    type Result = ();

    fn handle(&mut self, Close(closed): Close, context: &mut Context<Self>) {
        // Closing a connection writes to the file, which may be another host's by now.
        if self.database.check_host().is_err() {
            return;
        }
        if !self.batch.is_empty() || !self.appends.replies.is_empty() {
            self.commit(context);
        }
        self.database.disconnect();
        self.empty_log_if_due(READER_PATIENCE);
        // SQLite does this itself only for the last connection, and two processes may stop at once.
        if let Connection::Sqlite(connection) = &mut self.connection
            && let Err(error) = sqlite::checkpoint(connection)
        {
            tracing::warn!("cannot move the write-ahead log into the database: {error}");
        }
        self.closed = Some(closed);
        context.terminate();
    }
}

#[derive(Clone)]
pub struct JournalWriter(Addr<Journal>);

impl JournalWriter {
    /// Queues `work` for the next commit. Its error has the whole batch run again, a job at a time, so an expected
    /// refusal belongs in `T`. It must be idempotent: see [`Database::write`].
    pub fn write<T: Send + 'static, F>(&self, work: F) -> impl Future<Output = Result<T, Error>> + use<T, F>
    where
        F: FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    {
        let (reply, result) = oneshot::channel();
        self.0.do_send(Write::Job(Box::new(ClosureJob { work, value: None, reply })));
        outcome(result)
    }

    /// False, with nothing written, if the claim is no longer good.
    pub fn append(&self, append: RowAppend) -> impl Future<Output = Result<bool, Error>> + use<> {
        let (reply, result) = oneshot::channel();
        match append.rows.check() {
            Ok(()) => self.0.do_send(Write::Append(append, reply)),
            // Here it fails alone, and not with the other sessions of its commit.
            Err(refusal) => drop(reply.send(Err(refusal))),
        }
        outcome(result)
    }

    /// Leaves no deleted text in SQLite's log: now or, if a reader is in the way, as soon as that is done.
    pub async fn empty_log(&self) -> Result<(), Error> {
        self.0.send(EmptyLog).await.map_err(Error::lost)
    }

    /// Rebuilds SQLite's file in the directory `data`. False if that has to wait.
    pub async fn rebuild(&self, data: PathBuf, slow: SlowRebuild) -> Result<bool, Error> {
        Ok(self.0.send(Rebuild { data, slow }).await.map_err(Error::lost)??)
    }

    /// Commits what is queued, and closes every connection. Later writes fail.
    pub async fn close(&self) {
        let (closed, done) = oneshot::channel();
        self.0.do_send(Close(closed));
        let _ = done.await;
    }
}

async fn outcome<T>(result: oneshot::Receiver<Result<T, store::Error>>) -> Result<T, Error> {
    Ok(result.await.map_err(Error::lost)??)
}
