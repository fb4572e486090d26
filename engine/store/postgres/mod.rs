//! What is particular to PostgreSQL: connecting, migrating, and the locks that SQLite's one writer makes needless.

pub(super) mod batch;
mod lease;

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::migration::MigrationSource;
use diesel::pg::Pg;
use diesel::sql_types::{BigInt, Bool, Integer};
use diesel::{Connection as _, PgConnection, QueryResult, RunQueryDsl};
use diesel_migrations::MigrationHarness;
use secrecy::{ExposeSecret, SecretString};

use crate::database::is_current;
use crate::{Connection, Error};
pub use lease::{LEASE, Lease, Notice};

/// Without these, a connection to a host that has gone silent would hang for minutes. The URL can override them.
const DEFAULTS: &str = "connect_timeout=3&keepalives_idle=5&keepalives_interval=1&keepalives_count=3\
    &tcp_user_timeout=8000&target_session_attrs=read-write";
/// A frozen node's transaction is ended for it, and no commit is acknowledged before it is on disk.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '3s';
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Where a node connects, and under what name.
#[derive(Clone)]
pub struct PostgresUrl {
    url: SecretString,
    node: String,
}

impl PostgresUrl {
    pub fn new(url: &SecretString, node: &str) -> Result<Self, Error> {
        let url = url.expose_secret().trim();
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let Some(rest) = base.strip_prefix("postgres://").or(base.strip_prefix("postgresql://")) else {
            return Err(Error::Failed(
                "TIDECODE_DATABASE_URL must look like postgres://USER:PASSWORD@HOST/DATABASE".into(),
            ));
        };
        // libpq would take a piece of such a password for the host or the port, and repeat it in its error.
        let is_split = |(user, _): (&str, &str)| user.contains(['@', '/']);
        if rest.rsplit_once('@').map_or(query.contains('@') && !rest.contains('/'), is_split) {
            return Err(Error::Failed(
                "TIDECODE_DATABASE_URL: write @, / and ? in the password as %40, %2F and %3F".into(),
            ));
        }
        let separator = if query.is_empty() { "" } else { "&" };
        Ok(Self { url: format!("{base}?{DEFAULTS}{separator}{query}").into(), node: node.to_owned() })
    }

    pub(super) fn connect(&self) -> Result<PgConnection, Error> {
        let mut connection = PgConnection::establish(self.url.expose_secret()).map_err(|error| refused(&error))?;
        connection.batch_execute(&format!("SET application_name = '{}'; {SETTINGS}", self.node))?;
        Ok(connection)
    }
}

fn refused(error: &diesel::ConnectionError) -> Error {
    let cause = error.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
    // Where libpq cannot parse the URL, it quotes it, password and all.
    if cause.contains("URI") || cause.contains("percent-encoded") || cause.contains("unexpected spaces") {
        let cause = cause.split('"').next().unwrap_or_default().trim_end_matches([':', ' ']);
        return Error::Failed(format!(
            "TIDECODE_DATABASE_URL is not valid: {cause}; percent-encode its special characters"
        ));
    }
    // libpq's words for a server that `target_session_attrs` rules out.
    if cause.contains("session is read-only") {
        return Error::ReadOnly;
    }
    let fix = match cause.contains("SSL support is not compiled in") {
        true => "use a release archive, or build with `--features postgres-tls`",
        false => "check TIDECODE_DATABASE_URL, and that the server is up",
    };
    Error::Failed(format!("cannot connect to PostgreSQL: {cause}; {fix}"))
}

/// Fails behind a connection pooler in transaction mode, which would lose settings, prepared statements and `LISTEN`.
pub(crate) fn check_session_is_kept(one: &mut PgConnection, other: &mut PgConnection) -> Result<(), Error> {
    let backend = |connection: &mut PgConnection| {
        diesel::select(sql::<Integer>("pg_backend_pid()")).get_result::<i32>(connection)
    };
    let first = one.transaction(backend)?;
    // Such a pooler either lends `other` the backend that `one` has just used, or in turn lends `one` a third.
    let is_kept =
        other.transaction(|other| QueryResult::Ok(backend(other)? != first && one.transaction(backend)? == first))?;
    if is_kept {
        return Ok(());
    }
    Err(Error::Failed(
        "TIDECODE_DATABASE_URL leads to a pooler in transaction mode; set `pool_mode = session`, or connect to PostgreSQL itself"
            .into(),
    ))
}

/// The storage format is the number of migrations that have run.
pub(crate) fn migrate(connection: &mut PgConnection) -> Result<(), Error> {
    let migrations = MigrationSource::<Pg>::migrations(&tidecode_migrations::POSTGRES);
    let known = migrations.map_err(|error| Error::Failed(error.to_string()))?.len();
    let migrated = connection.transaction(|connection| {
        Lock::Migration.take_on(connection)?;
        let holds = |connection: &mut PgConnection, it| diesel::select(sql::<Bool>(it)).get_result::<bool>(connection);
        if !holds(connection, "current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII')")? {
            return Err(Error::Failed(
                "it cannot hold all text; create one with `createdb -E UTF8 -T template0`".into(),
            ));
        }
        let count = diesel::select(sql::<BigInt>("(SELECT count(*) FROM __diesel_schema_migrations)"));
        let is_new = holds(connection, "to_regclass('__diesel_schema_migrations') IS NULL")?;
        if is_new || !is_current(count.get_result(connection)?, known)? {
            connection
                .run_pending_migrations(tidecode_migrations::POSTGRES)
                .map_err(|it| Error::Failed(it.to_string()))?;
        }
        Ok(())
    });
    migrated.map_err(|error: Error| Error::Failed(format!("the database of TIDECODE_DATABASE_URL: {error}")))
}

/// An advisory lock, held until the transaction ends.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Migration,
    Settings,
    /// Many may add blobs at once, but not while one frees those that nobody uses.
    AddingBlobs,
    FreeingBlobs,
    Search,
    Trees,
    Usage,
}

impl Lock {
    pub fn take(self, connection: &mut Connection) -> Result<(), Error> {
        if let Connection::Postgres(connection) = connection { self.take_on(connection) } else { Ok(()) }
    }

    fn take_on(self, connection: &mut PgConnection) -> Result<(), Error> {
        // The first number, "tide" in ASCII, keeps these apart from other programs' locks.
        Ok(connection.batch_execute(match self {
            Self::Migration => "SELECT pg_advisory_xact_lock(1953064037, 0)",
            Self::Settings => "SELECT pg_advisory_xact_lock(1953064037, 1)",
            Self::AddingBlobs => "SELECT pg_advisory_xact_lock_shared(1953064037, 2)",
            Self::FreeingBlobs => "SELECT pg_advisory_xact_lock(1953064037, 2)",
            Self::Search => "SELECT pg_advisory_xact_lock(1953064037, 3)",
            Self::Trees => "SELECT pg_advisory_xact_lock(1953064037, 4)",
            Self::Usage => "SELECT pg_advisory_xact_lock(1953064037, 5)",
        })?)
    }
}
