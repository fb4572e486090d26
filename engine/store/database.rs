//! Connections to either database, and retries after one is lost.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::r2d2::{ManageConnection, NopErrorHandler, Pool};
use diesel::{PgConnection, SqliteConnection};
use scheduled_thread_pool::ScheduledThreadPool;
use tidecode_sys::sync::lock;

use crate::host::HostLease;
use crate::{Error, postgres, sqlite};

#[derive(diesel::MultiConnection)]
pub enum Connection {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
}

/// The pool's size, and how long to wait for a connection.
const SQLITE_POOL: (u32, Duration) = (4, Duration::from_secs(30));
/// The wait is short because it also bounds the pause between the pool's tries to connect.
const POSTGRES_POOL: (u32, Duration) = (8, Duration::from_secs(1));
const RECONNECT_AFTER: Duration = Duration::from_millis(100);
/// Work that loses this many new connections is taken to be the cause, and fails.
const LOSSES_MAX: u32 = 3;

pub struct Database {
    location: Location,
    readers: Mutex<Readers>,
    closed: AtomicBool,
    /// For SQLite.
    host: Option<HostLease>,
}

enum Readers {
    NotYetNeeded,
    Pool(Pool<Location>),
    Disconnected,
}

#[derive(Clone)]
enum Location {
    File(PathBuf),
    Server(postgres::PostgresUrl),
}

impl Database {
    /// Creates or migrates the SQLite database in `data`. The connection is for the journal's writer.
    pub fn open(data: &Path) -> Result<(Self, Connection), Error> {
        let host = HostLease::take(data)?;
        let (file, connection) = sqlite::open(data)?;
        Ok((Self::at(Location::File(file), Some(host)), Connection::Sqlite(connection)))
    }

    /// The same for a PostgreSQL database, which must exist.
    pub fn open_postgres(address: postgres::PostgresUrl) -> Result<(Self, Connection), Error> {
        let mut connection = address.connect()?;
        postgres::check_session_is_kept(&mut connection, &mut address.connect()?)?;
        postgres::migrate(&mut connection)?;
        Ok((Self::at(Location::Server(address), None), Connection::Postgres(connection)))
    }

    fn at(location: Location, host: Option<HostLease>) -> Self {
        Self { location, readers: Mutex::new(Readers::NotYetNeeded), closed: AtomicBool::new(false), host }
    }

    /// An error if another host may have taken the database over. No connection may be used then.
    pub fn check_host(&self) -> Result<(), Error> {
        self.host.as_ref().map_or(Ok(()), HostLease::check)
    }

    /// Lends a connection from the pool. While PostgreSQL is unreachable this waits, and runs `work` again.
    pub fn with<T>(&self, mut work: impl FnMut(&mut Connection) -> Result<T, Error>) -> Result<T, Error> {
        let mut losses = 0;
        loop {
            self.check_host()?;
            match (self.pool()?.get(), &self.location) {
                (Ok(mut connection), _) => {
                    let result = work(&mut connection);
                    // Each connection of the pool may date from before a restart of the server.
                    if !is_lost(&mut connection) || losses == POSTGRES_POOL.0 + LOSSES_MAX {
                        return result;
                    }
                    losses += 1;
                }
                (Err(error), Location::File(path)) => return Err(Error::at(path, error)),
                (Err(_), Location::Server(_)) => {}
            }
            self.pause()?;
        }
    }

    /// Runs `work` in a transaction. While PostgreSQL is unreachable or read-only this waits, and retries on a new
    /// connection. The commit may have gone through before the loss, so `work` must be idempotent.
    pub fn write(
        &self,
        connection: &mut Connection,
        work: &mut dyn FnMut(&mut Connection) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut losses = 0;
        loop {
            self.check_host()?;
            let result = transaction(connection, work);
            let must_reconnect = result.as_ref().is_err_and(|it| matches!(it, Error::ReadOnly) || is_lost(connection));
            if !must_reconnect || losses == LOSSES_MAX {
                return result;
            }
            losses += 1;
            *connection = self.reconnect()?;
        }
    }

    fn reconnect(&self) -> Result<Connection, Error> {
        loop {
            self.pause()?;
            if let Ok(connection) = self.location.connect() {
                self.replace_readers();
                return Ok(connection);
            }
        }
    }

    /// After a failover the pool's connections may still work, and read what the old primary last knew.
    pub fn replace_readers(&self) {
        let mut readers = lock(&self.readers);
        if matches!(*readers, Readers::Pool(_)) {
            *readers = Readers::NotYetNeeded;
        }
    }

    /// From now on nothing waits for an unreachable database.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// Closes the pool's connections, and lends no more.
    pub fn disconnect(&self) {
        *lock(&self.readers) = Readers::Disconnected;
    }

    /// Whether it is a file that no other process has open.
    pub fn is_alone(&self) -> bool {
        self.host.as_ref().is_some_and(HostLease::is_alone)
    }

    /// Releases the host lease. Every connection must be closed first.
    pub fn leave(&self) {
        if let Some(host) = &self.host {
            host.end();
        }
    }

    fn pause(&self) -> Result<(), Error> {
        if self.closed.load(Ordering::Relaxed) {
            return Err(Error::Failed("tidecode shut down while the database was away; send the request again".into()));
        }
        std::thread::sleep(RECONNECT_AFTER);
        Ok(())
    }

    fn pool(&self) -> Result<Pool<Location>, Error> {
        let mut readers = lock(&self.readers);
        match &*readers {
            Readers::Pool(pool) => return Ok(pool.clone()),
            Readers::Disconnected => {
                return Err(Error::Failed("tidecode is shutting down; send the request again once it is back".into()));
            }
            Readers::NotYetNeeded => {}
        }
        let (size, wait) = if matches!(self.location, Location::File(_)) { SQLITE_POOL } else { POSTGRES_POOL };
        let pool = Pool::builder()
            .max_size(size)
            .min_idle(Some(0))
            .idle_timeout(None)
            .max_lifetime(None)
            .test_on_check_out(false)
            .connection_timeout(wait)
            .error_handler(Box::new(NopErrorHandler))
            .thread_pool(Arc::new(ScheduledThreadPool::new(1)))
            .build_unchecked(self.location.clone());
        *readers = Readers::Pool(pool.clone());
        Ok(pool)
    }
}

impl ManageConnection for Location {
    type Connection = Connection;
    type Error = Error;

    fn connect(&self) -> Result<Connection, Error> {
        match self {
            Self::File(path) => sqlite::connect(path).map(Connection::Sqlite),
            Self::Server(address) => address.connect().map(Connection::Postgres),
        }
    }

    fn is_valid(&self, _: &mut Connection) -> Result<(), Error> {
        Ok(())
    }

    fn has_broken(&self, connection: &mut Connection) -> bool {
        is_lost(connection)
    }
}

fn is_lost(connection: &mut Connection) -> bool {
    let Connection::Postgres(connection) = connection else { return false };
    // This reads the socket without waiting, which fails once it is closed.
    connection.notifications_iter().any(|notification| notification.is_err())
}

pub fn transaction<T>(
    connection: &mut Connection,
    work: &mut dyn FnMut(&mut Connection) -> Result<T, Error>,
) -> Result<T, Error> {
    let begin = if matches!(connection, Connection::Sqlite(_)) { "BEGIN IMMEDIATE" } else { "BEGIN" };
    connection.batch_execute(begin)?;
    let done = work(connection).and_then(|value| Ok(connection.batch_execute("COMMIT").map(|()| value)?));
    if done.is_err() {
        // After a full disk SQLite has rolled back already, and says so; the first error is the one to report.
        let _ = connection.batch_execute("ROLLBACK");
    }
    done
}

/// Whether a database of storage format `found` needs no migration. A newer one is refused.
pub(crate) fn is_current(found: i64, known: usize) -> Result<bool, Error> {
    if found > known as i64 {
        return Err(Error::Failed(format!(
            "it was written by a newer tidecode (storage format {found}, and this one knows {known}); upgrade tidecode"
        )));
    }
    Ok(found == known as i64)
}

/// Writes a consistent copy to a new file, while others go on writing.
pub fn backup(connection: &mut Connection, path: &Path) -> Result<(), Error> {
    match connection {
        Connection::Postgres(_) => Err(Error::Failed("the database is PostgreSQL; back it up with pg_dump".into())),
        Connection::Sqlite(connection) => sqlite::backup(connection, path),
    }
}

/// Checks the integrity of SQLite's file. Does nothing on PostgreSQL.
pub fn check(connection: &mut Connection) -> Result<(), Error> {
    if let Connection::Sqlite(connection) = connection { sqlite::check(connection) } else { Ok(()) }
}
