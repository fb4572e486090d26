//! A handle that acts for one user of a shared server. Request handlers get nothing else, so its checks cover every
//! route.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use tidecode_core::session::{SessionId, State, UserName};
use tidecode_store as store;
use tidecode_sys::sync::lock;

use crate::{Engine, Error};

const KNOWN_SESSIONS_MAX: usize = 16_384;

/// What a user may do to the server as a whole. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UserRole {
    Member,
    /// May change the settings and keys that all share.
    Steward,
    /// May also do what runs a program outside the sandbox.
    Admin,
}

pub struct User {
    pub name: UserName,
    /// With symlinks resolved.
    pub dir: PathBuf,
    pub role: UserRole,
    /// A cache of ownership checks. A session's user never changes.
    known: Mutex<HashSet<SessionId>>,
}

impl User {
    pub fn new(name: UserName, dir: PathBuf, role: UserRole) -> Self {
        Self { name, dir, role, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashSet<SessionId>> {
        lock(&self.known)
    }

    pub(crate) fn remember(&self, session: &SessionId) {
        let mut known = self.known();
        if known.len() >= KNOWN_SESSIONS_MAX {
            known.clear();
        }
        known.insert(session.clone());
    }
}

impl Engine {
    pub fn user_name(&self) -> Option<UserName> {
        self.user().map(|user| user.name.clone())
    }

    /// The `user` field of a line in the log, which is left out if there is no user.
    pub fn log_name(&self) -> Option<&str> {
        self.user().map(|user| user.name.as_str())
    }

    /// `what` starts the sentence of the refusal.
    pub fn require(&self, role: UserRole, what: impl std::fmt::Display) -> Result<(), Error> {
        match self.user() {
            Some(user) if user.role < role => Err(Error::Forbidden(format!(
                "{what} needs a token that has `admin` in the server's tokens file, and {}'s has not",
                user.name
            ))),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_trust(&self, trust: bool) -> Result<(), Error> {
        if trust { self.require(UserRole::Admin, "trusting a project") } else { Ok(()) }
    }

    /// Another user's session is one that does not exist.
    pub(crate) async fn check_owner(&self, id: &SessionId) -> Result<(), Error> {
        let Some(user) = self.user().filter(|user| !user.known().contains(id)) else { return Ok(()) };
        let session = id.clone();
        let name = user.name.clone();
        if !self.store(move |connection| store::sessions::belongs_to(connection, &session, &name)).await? {
            return Err(Error::no_session(id));
        }
        user.remember(id);
        Ok(())
    }

    /// Enforces the limit on a user's running turns across all nodes. `starts_none` exempts a request that adds none.
    pub(crate) async fn check_turns(
        &self,
        id: &SessionId,
        starts_none: impl FnOnce(&State) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let Some(user) = self.user().filter(|user| !self.load.take_room(&user.name)) else { return Ok(()) };
        let name = user.name.clone();
        let running = self.store(move |connection| store::sessions::count_running(connection, &name)).await?;
        if self.load.recount(&user.name, running) || self.read(id, starts_none).await? {
            return Ok(());
        }
        Err(self.load.refuse_user(&user.name))
    }
}
