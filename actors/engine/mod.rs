//! The handle that gateways hold. Each method is a message or two to the actors.

mod covered;
mod fork;
mod health;
mod messages;
mod search;
mod sessions;
mod start;
mod turns;
mod upkeep;
mod usage;

use std::ops::Deref;
use std::sync::Arc;

use actix::{Addr, System};
use futures::future::join_all;
use tidecode_config::{Paths, SelfHost};
use tidecode_core::session::{Command, Seq, SessionId};
use tidecode_exec::Jobs;
use tidecode_store::{self as store, Connection};
use tokio_util::sync::CancellationToken;

use crate::companions::Sweeper;
use crate::editors::Editors;
use crate::exec::Backends;
use crate::extension::Plugins;
use crate::factory::SessionFactory;
use crate::hub::Hub;
use crate::intake::Intake;
use crate::load::Load;
use crate::mcp::Mcp;
use crate::node::Membership;
use crate::progress::WriteHealth;
use crate::projects::Projects;
use crate::registry::Everyone;
use crate::sessions::Sessions;
use crate::storage::Storage;
use crate::vital::Vitals;
use crate::{Error, Providers, Roster, Stats, User};
pub use start::{Builder, ProcessRole};
use upkeep::Upkeep;

/// The handle on a running engine. Clones share it. With a user, it sees that user's sessions alone.
#[derive(Clone)]
pub struct Engine(Arc<EngineParts>, Option<Arc<User>>);

/// What all handles share: the addresses of the per-process actors, and the process's services.
pub struct EngineParts {
    pub(crate) paths: Paths,
    pub(crate) storage: Storage,
    pub(crate) sessions: Sessions,
    pub(crate) factory: Arc<SessionFactory>,
    self_host: Option<SelfHost>,
    pub(crate) roster: Arc<Roster>,
    membership: Option<Membership>,
    progress: WriteHealth,
    pub(crate) vitals: Vitals,
    pub(crate) hub: Addr<Hub>,
    pub(crate) projects: Addr<Projects>,
    providers: Providers,
    pub(crate) editors: Arc<Editors>,
    pub(crate) jobs: Jobs,
    pub(crate) backends: Arc<Backends>,
    pub(crate) plugins: Arc<Plugins>,
    pub(crate) mcp: Arc<Mcp>,
    pub(crate) sweeper: Sweeper,
    pub(crate) load: Arc<Load>,
    intake: Intake,
    upkeep: Upkeep,
    /// Set if the engine was started outside an actix system.
    /// The one on which the engine started.
    arbiter: actix::ArbiterHandle,
    own_system: Option<System>,
    pub(crate) closing: CancellationToken,
}

impl Deref for Engine {
    type Target = EngineParts;

    fn deref(&self) -> &EngineParts {
        &self.0
    }
}

impl Engine {
    /// A handle for one user of a shared server, or else for the whole of it.
    pub fn for_user(&self, user: Option<User>) -> Self {
        Self(Arc::clone(&self.0), user.map(Arc::new))
    }

    pub fn user(&self) -> Option<&User> {
        self.1.as_deref()
    }

    pub fn paths(&self) -> &Paths {
        &self.0.paths
    }

    pub fn self_host(&self) -> Option<&SelfHost> {
        self.0.self_host.as_ref()
    }

    /// Whether this is one of the nodes on a PostgreSQL database.
    pub(crate) fn is_node(&self) -> bool {
        self.membership.is_some()
    }

    pub fn providers(&self) -> &Providers {
        &self.0.providers
    }

    pub fn stats(&self) -> Stats {
        self.user().map_or_else(|| self.load.stats(), |user| self.load.stats_of(&user.name))
    }

    /// Runs `work` on the blocking pool, with a connection of its own. It runs again if that is lost.
    pub async fn store<T: Send + 'static>(
        &self,
        work: impl FnMut(&mut Connection) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.storage.read(work).await
    }

    async fn tell_everyone(&self, message: Everyone) {
        join_all(self.sessions.registry.send(message).await.unwrap_or_default()).await;
    }

    pub(crate) async fn command(&self, id: &SessionId, command: Command) -> Result<Seq, Error> {
        self.check_owner(id).await?;
        self.sessions.command(id, command).await
    }
}
