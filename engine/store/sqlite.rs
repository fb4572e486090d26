//! What is particular to SQLite: its file, its pragmas and its migration.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use diesel::connection::SimpleConnection;
use diesel::migration::MigrationSource;
use diesel::sql_types::{BigInt, Text};
use diesel::sqlite::Sqlite;
use diesel::{Connection as _, RunQueryDsl, SqliteConnection};
use diesel_migrations::MigrationHarness;

use super::Error;
use super::database::is_current;

const FILE_NAME: &str = "tidecode.db";
/// `journal_size_limit` cuts the write-ahead log back after a burst. Without `fullfsync`, macOS leaves a commit in the
/// drive's cache. Every commit empties a reader's cache, so that is small; a negative size is in kilobytes.
const PRAGMAS: &str = "PRAGMA busy_timeout = 30000; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; \
                       PRAGMA journal_size_limit = 8388608; PRAGMA cache_size = -256";
const WRITER_PRAGMAS: &str = "PRAGMA cache_size = -1024";

pub(super) fn open(data: &Path) -> Result<(PathBuf, SqliteConnection), Error> {
    let file = data.join(FILE_NAME);
    // The data directory may be one that others can enter. SQLite reports whatever else is wrong here.
    let _ = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&file);
    let opened = connect(&file).and_then(|mut connection| migrate(&mut connection, data).map(|()| connection));
    let mut connection = opened.map_err(|error| Error::at(&file, error))?;
    connection.batch_execute(WRITER_PRAGMAS)?;
    Ok((file, connection))
}

pub(super) fn connect(file: &Path) -> Result<SqliteConnection, Error> {
    let mut connection = SqliteConnection::establish(utf8(file)?).map_err(|error| Error(error.to_string()))?;
    connection.batch_execute(PRAGMAS)?;
    Ok(connection)
}

fn migrate(connection: &mut SqliteConnection, data: &Path) -> Result<(), Error> {
    let migrations = MigrationSource::<Sqlite>::migrations(&tidecode_migrations::SQLITE);
    let known = migrations.map_err(|error| Error(error.to_string()))?.len();
    if is_current(pragma(connection, "user_version")?, known)? {
        return Ok(());
    }
    // SQLite does not make a second process wait its turn to switch on the write-ahead log.
    let turn = File::open(data).and_then(|folder| folder.lock().map(|()| folder));
    let _turn = turn.map_err(|error| Error::at(data, error))?;
    if is_current(pragma(connection, "user_version")?, known)? {
        return Ok(());
    }
    connection.batch_execute("PRAGMA journal_mode = WAL")?;
    // Diesel's own, so that each migration's transaction nests in it.
    connection.immediate_transaction(|connection| {
        connection.run_pending_migrations(tidecode_migrations::SQLITE).map_err(|error| Error(error.to_string()))?;
        Ok(connection.batch_execute(&format!("PRAGMA user_version = {known}"))?)
    })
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

pub(super) fn backup(connection: &mut SqliteConnection, path: &Path) -> Result<(), Error> {
    let (name, failed) = (utf8(path)?, |error| Error::at(path, crate::advice::on_path(&error)));
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(failed)?;
    let copied = diesel::sql_query("VACUUM INTO ?").bind::<Text, _>(name).execute(connection).map_err(Error::from);
    let synced = copied.and_then(|_| File::open(path).and_then(|file| file.sync_all()).map_err(failed));
    synced.inspect_err(|_| drop(std::fs::remove_file(path)))
}

fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::at(path, "the path is not UTF-8"))
}

/// Reads the whole file.
pub(super) fn check(connection: &mut SqliteConnection) -> Result<(), Error> {
    let first_fault = diesel::dsl::sql::<Text>("(SELECT quick_check FROM pragma_quick_check LIMIT 1)");
    match diesel::select(first_fault).get_result::<String>(connection)?.as_str() {
        "ok" => Ok(()),
        fault => Err(Error(format!("the database is damaged: {fault}; restore it from a backup"))),
    }
}
