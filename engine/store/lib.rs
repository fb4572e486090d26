//! The database: the journal, and the few tables beside it, in SQLite or PostgreSQL. Everything here blocks.

/// Runs a statement that diesel has for each database, but not for both at once.
macro_rules! execute_on_either {
    ($statement:expr, $connection:expr) => {
        match $connection {
            Connection::Postgres(connection) => $statement.execute(connection),
            Connection::Sqlite(connection) => $statement.execute(connection),
        }
    };
}

pub mod admin;
pub mod blobs;
pub mod checkpoints;
pub mod claims;
mod codec;
pub mod damage;
mod database;
pub mod forks;
mod host;
pub mod journal;
mod pieces;
pub mod postgres;
mod presence;
pub mod purge;
mod rows;
mod schema;
pub mod search;
pub mod sessions;
pub mod settings;
pub mod sqlite;
pub mod trees;
pub mod usage;
pub mod wholes;

use std::fmt::Display;
use std::path::Path;

use diesel::result::DatabaseErrorKind;
use diesel::result::Error::{DatabaseError, DeserializationError};
use tidecode_core::session::SessionId;

pub use database::{Connection, Database, backup, check, transaction};
pub use host::check_host;
pub use presence::Presence;
pub use rows::{Row, Rows};
pub use sessions::SessionQuery;

/// Each message names the cause and, where it is known, the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    /// Some rows cannot be read. Trying again will not help, and other rows may be fine.
    #[error("{0}")]
    Damaged(String),
    /// The server is a standby, or has been told to take no writes.
    #[error("PostgreSQL is read-only; make it writable, or name the primary in TIDECODE_DATABASE_URL")]
    ReadOnly,
}

impl Error {
    fn at(path: &Path, cause: impl Display) -> Self {
        Self::Failed(format!("{}: {cause}", path.display()))
    }

    /// Adds the session whose rows were being read, and the fix, to an error of damage.
    pub fn in_session(self, id: &SessionId) -> Self {
        match self {
            Self::Damaged(cause) => Self::Damaged(format!(
                "session {id} is damaged ({cause}); other sessions go on, and `tidecode session delete {id}` removes it"
            )),
            failed => failed,
        }
    }
}

impl From<diesel::result::Error> for Error {
    fn from(error: diesel::result::Error) -> Self {
        // Diesel passes on none of SQLite's result codes, only the fixed text that stands for each.
        let cause = error.to_string();
        let message = |fix| format!("the database failed: {cause}{fix}");
        match cause.as_str() {
            _ if matches!(error, DeserializationError(_)) => Self::Damaged(message("")),
            _ if matches!(error, DatabaseError(DatabaseErrorKind::ReadOnlyTransaction, _)) => Self::ReadOnly,
            "database or disk is full" | "disk I/O error" => {
                Self::Failed(message("; free some space on the data directory's disk"))
            }
            "database is locked" => {
                Self::Failed(message("; another program is holding it, so close that and try again"))
            }
            "file is not a database" => Self::Failed(message("; restore it from a backup")),
            "database disk image is malformed" => Self::Damaged(message("; restore it from a backup")),
            _ => Self::Failed(message("")),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("the database holds a damaged record: {error}"))
    }
}

impl From<Error> for tidecode_core::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Failed(message) => Self::Unavailable(message),
            Error::Damaged(message) => Self::Damaged(message),
            Error::ReadOnly => Self::unavailable(error),
        }
    }
}
