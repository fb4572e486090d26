//! What is particular to SQLite: its files, its pragmas, its migration, and freeing disk space.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::migration::MigrationSource;
use diesel::sql_types::{BigInt, Integer, Text};
use diesel::sqlite::Sqlite;
use diesel::{Connection as _, QueryableByName, RunQueryDsl, SqliteConnection};
use diesel_migrations::MigrationHarness;
use tidecode_sys::{self as sys, advice};

use crate::database::is_current;
use crate::{Connection, Error};

const FILE_NAME: &str = "tidecode.db";
const LOG_NAME: &str = "tidecode.db-wal";
const LOG_INDEX_NAME: &str = "tidecode.db-shm";
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// `journal_size_limit` cuts the write-ahead log back after a burst. Without `fullfsync`, macOS leaves a commit in the
/// drive's cache. Every commit empties a reader's cache, so that is small; a negative size is in kilobytes.
const PRAGMAS: &str = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON; \
                       PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -256";
const WRITER_PRAGMAS: &str = "PRAGMA cache_size = -1024";
/// The value of `auto_vacuum` under which free pages can be given back a few at a time.
const INCREMENTAL: i64 = 2;
const PAGES_PER_SHRINK: i64 = 512;

pub(crate) fn open(data: &Path) -> Result<(PathBuf, SqliteConnection), Error> {
    let file = data.join(FILE_NAME);
    check_log_has_database(data)?;
    // The data directory may be one that others can enter. SQLite reports whatever else is wrong here.
    let _ = sys::fs::private_options().write(true).create_new(true).open(&file);
    let opened = connect(&file).and_then(|mut connection| migrate(&mut connection, data).map(|()| connection));
    let mut connection = opened.map_err(|error| Error::at(&file, error))?;
    if let Err(error) = make_erasable(&mut connection, data) {
        tracing::warn!("cannot rebuild the database, so deleting sessions frees no disk space yet: {error}");
    }
    connection.batch_execute(WRITER_PRAGMAS)?;
    Ok((file, connection))
}

/// SQLite would take an empty or missing file for a new database, and delete the log.
fn check_log_has_database(data: &Path) -> Result<(), Error> {
    let has_bytes = |name| fs::metadata(data.join(name)).is_ok_and(|metadata| metadata.len() > 0);
    // In this order: a new database gets its first page before its log gets any.
    if has_bytes(LOG_NAME) && !has_bytes(FILE_NAME) {
        let reason = format!(
            "it is empty or missing, though its log {LOG_NAME} is not, so nothing was opened or changed. Put the file \
             back; or move {LOG_NAME} away, and then restore a backup or start with no sessions"
        );
        return Err(Error::at(&data.join(FILE_NAME), reason));
    }
    Ok(())
}

pub(crate) fn connect(file: &Path) -> Result<SqliteConnection, Error> {
    let mut connection = SqliteConnection::establish(utf8(file)?).map_err(|error| Error::Failed(error.to_string()))?;
    set_busy_timeout(&mut connection, BUSY_TIMEOUT)?;
    connection.batch_execute(PRAGMAS)?;
    Ok(connection)
}

fn set_busy_timeout(connection: &mut SqliteConnection, timeout: Duration) -> Result<(), Error> {
    Ok(connection.batch_execute(&format!("PRAGMA busy_timeout = {}", timeout.as_millis()))?)
}

/// Held while the database is set up, which may take longer than SQLite would make another process wait.
fn lock_setup(data: &Path) -> Result<File, Error> {
    let lock = File::open(data).and_then(|directory| directory.lock().map(|()| directory));
    lock.map_err(|error| Error::at(data, error))
}

fn migrate(connection: &mut SqliteConnection, data: &Path) -> Result<(), Error> {
    let migrations = MigrationSource::<Sqlite>::migrations(&tidecode_migrations::SQLITE);
    let known = migrations.map_err(|error| Error::Failed(error.to_string()))?.len();
    if is_current(pragma(connection, "user_version")?, known)? {
        return Ok(());
    }
    // SQLite does not make a second process wait its turn to switch on the write-ahead log.
    let _lock = lock_setup(data)?;
    if is_current(pragma(connection, "user_version")?, known)? {
        return Ok(());
    }
    connection.batch_execute("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
    // Diesel's own, so that each migration's transaction nests in it.
    connection.immediate_transaction(|connection| {
        connection
            .run_pending_migrations(tidecode_migrations::SQLITE)
            .map_err(|error| Error::Failed(error.to_string()))?;
        Ok(connection.batch_execute(&format!("PRAGMA user_version = {known}"))?)
    })
}

/// Format 1 could not give pages back, and left copies of text in unused space. One rebuild mends both. It is done
/// before any session runs, and tried again at each start until it has worked.
fn make_erasable(connection: &mut SqliteConnection, data: &Path) -> Result<(), Error> {
    if is_erasable(connection)? {
        return Ok(());
    }
    let _lock = lock_setup(data)?;
    if is_erasable(connection)? {
        return Ok(());
    }
    rebuild(connection, data)?;
    empty_log(connection, Duration::from_secs(1)).map(drop)
}

/// Writes the database anew, with nothing in it but its rows. Every other writer waits meanwhile.
pub fn rebuild(connection: &mut SqliteConnection, data: &Path) -> Result<(), Error> {
    let needed = 2 * used_bytes(connection)?;
    if sys::fs::free_bytes(data).map_err(|error| Error::at(data, error))? < needed {
        return Err(Error::at(data, format!("a rebuild takes {} MB of free space", needed.div_ceil(1 << 20))));
    }
    Ok(connection.batch_execute("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?)
}

pub fn used_bytes(connection: &mut SqliteConnection) -> Result<u64, Error> {
    let pages = pragma(connection, "page_count")? - pragma(connection, "freelist_count")?;
    Ok((pages * pragma(connection, "page_size")?).unsigned_abs())
}

/// Whether deleting a session frees its disk space at once.
pub fn is_erasable(connection: &mut SqliteConnection) -> Result<bool, Error> {
    Ok(pragma(connection, "auto_vacuum")? == INCREMENTAL)
}

/// Cuts some free pages off the file. True if more are left. Needs a transaction.
pub fn shrink(connection: &mut Connection) -> Result<bool, Error> {
    let Connection::Sqlite(connection) = connection else { return Ok(false) };
    connection.batch_execute(&format!("PRAGMA incremental_vacuum({PAGES_PER_SHRINK})"))?;
    Ok(is_erasable(connection)? && pragma(connection, "freelist_count")? > 0)
}

/// Moves the write-ahead log into the file, and cuts it to nothing. False if a reader outlasted `timeout`.
pub fn empty_log(connection: &mut SqliteConnection, timeout: Duration) -> Result<bool, Error> {
    #[derive(QueryableByName)]
    struct Checkpoint {
        #[diesel(sql_type = Integer)]
        busy: i32,
    }

    set_busy_timeout(connection, timeout)?;
    let checkpoint = diesel::sql_query("PRAGMA wal_checkpoint(TRUNCATE)").get_result::<Checkpoint>(connection);
    set_busy_timeout(connection, BUSY_TIMEOUT)?;
    Ok(checkpoint?.busy == 0)
}

/// Copies into the file what it can of the log, without making anybody wait.
pub fn checkpoint(connection: &mut SqliteConnection) -> Result<(), Error> {
    Ok(connection.batch_execute("PRAGMA wal_checkpoint(PASSIVE)")?)
}

/// Puts copies in place of the database and its log, which no process of this host may have open. The bytes stay
/// the same, so a crash on the way does no harm.
pub(crate) fn replace_files(data: &Path) -> io::Result<()> {
    let unless_missing = |done: io::Result<()>| match done {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        done => done,
    };
    unless_missing(fs::remove_file(data.join(LOG_INDEX_NAME)))?;
    let copy = data.join("tidecode.db-copy");
    for name in [FILE_NAME, LOG_NAME] {
        let replace = || {
            fs::copy(data.join(name), &copy)?;
            File::open(&copy)?.sync_all()?;
            fs::rename(&copy, data.join(name))
        };
        unless_missing(replace()).inspect_err(|_| drop(fs::remove_file(&copy)))?;
    }
    File::open(data)?.sync_all()
}

/// For a process that may be short-lived. The first to open the database reads the whole write-ahead log,
/// so this keeps it to half a megabyte, at the cost of more frequent checkpoints.
pub fn keep_log_short(connection: &mut impl SimpleConnection) -> Result<(), Error> {
    Ok(connection.batch_execute("PRAGMA wal_autocheckpoint = 128")?)
}

/// A number that changes whenever another connection commits.
pub fn outside_version(connection: &mut SqliteConnection) -> Result<i64, Error> {
    pragma(connection, "data_version")
}

fn pragma(connection: &mut SqliteConnection, name: &str) -> Result<i64, Error> {
    let value = diesel::dsl::sql::<BigInt>(&format!("(SELECT {name} FROM pragma_{name})"));
    Ok(diesel::select(value).get_result(connection)?)
}

pub(crate) fn backup(connection: &mut SqliteConnection, path: &Path) -> Result<(), Error> {
    let name = utf8(path)?;
    let failed = |error| Error::at(path, advice::on_path(&error));
    sys::fs::private_options().write(true).create_new(true).open(path).map_err(failed)?;
    let copied = diesel::sql_query("VACUUM INTO ?").bind::<Text, _>(name).execute(connection).map_err(Error::from);
    let synced = copied.and_then(|_| File::open(path).and_then(|file| file.sync_all()).map_err(failed));
    synced.inspect_err(|_| drop(fs::remove_file(path)))
}

fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::at(path, "the path is not UTF-8"))
}

/// Reads the whole file.
pub(crate) fn check(connection: &mut SqliteConnection) -> Result<(), Error> {
    let first_fault = diesel::dsl::sql::<Text>("(SELECT quick_check FROM pragma_quick_check LIMIT 1)");
    match diesel::select(first_fault).get_result::<String>(connection)?.as_str() {
        "ok" => Ok(()),
        fault => Err(Error::Failed(format!("the database is damaged: {fault}; restore it from a backup"))),
    }
}
