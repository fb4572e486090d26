//! Whether this process can do its work.

use std::time::Duration;

use super::Engine;
use crate::Error;

const LOG_CHECK_EVERY: Duration = Duration::from_secs(1);

impl Engine {
    /// An error while the database is away. Work that has begun waits for it, so a gateway refuses new work.
    pub fn check_database(&self) -> Result<(), Error> {
        self.storage.database.check_host()?;
        match &self.membership {
            Some(membership) => membership.check(),
            None => Ok(()),
        }
    }

    /// An error unless writes go through.
    pub fn check_health(&self) -> Result<(), Error> {
        self.check_actors()?;
        self.check_database()?;
        self.progress.check()
    }

    /// An error once the Journal, the Registry or the Hub has died. Only a restart fixes that.
    pub fn check_actors(&self) -> Result<(), Error> {
        match self.vitals.dead() {
            Some(name) => Err(Error::Unavailable(format!(
                "the {name} has died, which is a fault in tidecode; sessions are saved, so start it again"
            ))),
            None => Ok(()),
        }
    }

    /// Returns once [`Self::check_actors`] fails.
    pub async fn failed(&self) {
        self.vitals.failed().await;
    }

    /// A Journal that is stuck cannot log that itself.
    pub(super) async fn log_health(self) {
        let checks = async {
            let mut was_healthy = true;
            loop {
                tokio::time::sleep(LOG_CHECK_EVERY).await;
                let health = self.progress.check();
                match (&health, was_healthy) {
                    (Err(error), true) => tracing::error!("{error}"),
                    (Ok(()), false) => tracing::info!("writes go through again"),
                    _ => {}
                }
                was_healthy = health.is_ok();
            }
        };
        self.closing.run_until_cancelled(checks).await;
    }
}
