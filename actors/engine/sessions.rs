//! Making, finding, reading, watching and deleting sessions.

use std::marker::PhantomData;
use std::path::PathBuf;

use tidecode_core::session::ownership::SessionRequest;
use tidecode_core::session::{Command, Projection, ProjectionKind, Removal, Seq, SessionId, Settings, State, Summary};
use tidecode_store::{self as store, SessionQuery};

use super::Engine;
use crate::hub::{SessionFilter, Subscribe, Subscription};
use crate::registry::{Everyone, Follow};
use crate::{Broadcast, Deltas, Error, NewSession, Watch};

impl Engine {
    /// Returns once the session is stored.
    pub async fn create_session(&self, new: NewSession) -> Result<Summary, Error> {
        let created = match &new.parent {
            Some(parent) => {
                self.check_owner(parent).await?;
                self.factory.create_child(&mut self.factory.reserve_child(parent).await?, new).await?
            }
            None => self.factory.create(new, self.user_name(), None).await?,
        };
        if let Some(user) = self.user() {
            user.remember(&created.id);
        }
        Ok(created)
    }

    /// A page of the stored sessions.
    pub async fn sessions(&self, query: SessionQuery) -> Result<Vec<Summary>, Error> {
        let query = SessionQuery { user: self.user_name(), ..query };
        self.store(move |connection| store::sessions::list(connection, &query)).await
    }

    pub(crate) async fn children(&self, parent: SessionId) -> Result<Vec<Summary>, Error> {
        self.sessions(SessionQuery { parent: Some(parent), archived: true, ..Default::default() }).await
    }

    /// How many sessions there are, and how many of them are busy.
    pub async fn count_sessions(&self) -> Result<(u64, u64), Error> {
        let user = self.user_name();
        self.store(move |connection| store::sessions::counts(connection, user.as_ref())).await
    }

    /// What a list shows of the session.
    pub async fn summary(&self, id: &SessionId) -> Result<Summary, Error> {
        self.read(id, |state| state.summary.clone()).await
    }

    /// Looks at the session as it is now, with the text that has streamed so far. `look` runs on its actor.
    pub async fn read<T: Send + 'static>(
        &self,
        id: &SessionId,
        look: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.check_owner(id).await?;
        self.sessions.read(id, look).await
    }

    /// Changes the settings that `change` has, and keeps the rest.
    pub async fn update(&self, id: &SessionId, change: Settings) -> Result<Summary, Error> {
        let changes_rights = change.mode.is_some() || change.rules.is_some();
        self.command(id, Command::Update(change)).await?;
        if changes_rights {
            self.settle_covered(id).await;
        }
        self.summary(id).await
    }

    pub async fn remove_messages(&self, id: &SessionId, removal: Removal) -> Result<(), Error> {
        self.command(id, Command::Remove(removal)).await.map(drop)
    }

    /// Aborts the session and deletes it, with its children. Gives a notice for each of their worktrees that stays.
    pub async fn delete(&self, id: &SessionId) -> Result<Vec<String>, Error> {
        let notices = self.delete_tree(id).await?;
        self.erase_deleted_or_warn().await;
        Ok(notices)
    }

    /// A failure is only logged: the sessions are already deleted, and the next delete or shutdown erases them.
    pub(crate) async fn erase_deleted_or_warn(&self) {
        if let Err(error) = self.erase_deleted().await {
            tracing::warn!("cannot erase deleted sessions yet: {error}");
        }
    }

    /// Needs no more of a session than its row in the list, so a damaged one goes too.
    pub(crate) async fn delete_tree(&self, id: &SessionId) -> Result<Vec<String>, Error> {
        match self.abort_alone(id).await {
            Ok(()) | Err(Error::Damaged(_)) => {}
            Err(error) => return Err(error),
        }
        let mut notices = Vec::new();
        for child in self.children(id.clone()).await? {
            match Box::pin(self.delete_tree(&child.id)).await {
                Ok(kept) => notices.extend(kept),
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let session = id.clone();
        let listed = self.store(move |connection| store::sessions::get(connection, &session)).await?;
        let directory = listed.ok_or_else(|| Error::no_session(id))?.directory;
        self.end_commands(id, &directory).await;
        self.end_session_hooks(id).await;
        self.mcp.end_session(id).await;
        // Deleting must work on a full disk too.
        if let Err(error) = self.count_usage(vec![id.clone()]).await {
            tracing::warn!(session = %id, "usage reports will lack what a deleted session spent last: {error}");
        }
        self.sessions.request(id, SessionRequest::Delete).await?;
        self.sweeper.session_deleted();
        notices.extend(self.close_worktree(&directory).await?);
        Ok(notices)
    }

    /// The session's events after `after`, or else from now on, as the projection `P` gives them.
    /// [`Records`](tidecode_core::session::Records) gives them as they are.
    pub async fn watch<P: Projection>(
        &self,
        id: &SessionId,
        after: Option<Seq>,
        deltas: Deltas,
    ) -> Result<Watch<P>, Error> {
        self.check_owner(id).await?;
        self.sessions.watch(id, after, deltas).await
    }

    /// The events of every session, or of those in `directory`. With `since`, they start at the batch that holds
    /// that event.
    pub async fn watch_all<P: Projection>(
        &self,
        directory: Option<PathBuf>,
        since: Option<(SessionId, Seq)>,
    ) -> Result<Broadcast<P>, Error> {
        // Each node sees sessions' events in a different order, so a node cannot resume from one.
        let (cannot_resume, since) = if self.is_node() { (since.is_some(), None) } else { (false, since) };
        let projection = ProjectionKind::of::<P>();
        let scope = SessionFilter { projection: projection.id, user: self.user_name(), directory };
        let Subscription { gap, missed, live } =
            self.hub.send(Subscribe { scope, since }).await.map_err(Error::lost)?;
        self.tell_everyone(Everyone::Broadcast(projection)).await;
        let _following = match self.user_name() {
            Some(user) => Some(self.sessions.registry.send(Follow(user)).await.map_err(Error::lost)?),
            None => None,
        };
        Ok(Broadcast {
            gap: gap || cannot_resume,
            missed: missed.into_iter(),
            live,
            _following,
            projection: PhantomData,
        })
    }
}
