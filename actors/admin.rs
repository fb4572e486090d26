//! What an admin may do to any user's sessions: list, stop and prune them. No answer holds any of their content.

use std::collections::HashSet;

use futures::future::join_all;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::session::{Command, Millis, SessionId, UserName};
use tidecode_store::admin::{self, Work, WorkQuery, WorkState};
use tracing::info;

use crate::{Engine, Error, UserRole};

const STOPPED_BY_ADMIN: &str = "an admin stopped this session's turn and background jobs";

/// The only way to another user's sessions.
pub struct Admin {
    /// Acts for the whole server.
    engine: Engine,
    name: Option<UserName>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Pruned {
    /// Each went with its subagents' sessions.
    pub deleted: Vec<Work>,
    /// Worktrees that stay, because they hold unmerged work.
    pub worktrees_kept: usize,
}

impl Engine {
    pub fn admin(&self) -> Result<Admin, Error> {
        self.require(UserRole::Admin, "managing other users' sessions")?;
        Ok(Admin { engine: self.for_user(None), name: self.user_name() })
    }

    /// Ends the turns, queued prompts and background jobs of these sessions, wherever they run, and tells their users
    /// `reason`. Returns once the turns have ended.
    pub(crate) async fn stop_all(&self, mut sessions: Vec<Work>, reason: &str) -> Result<Vec<Work>, Error> {
        sessions.sort_by(|a, b| a.id.cmp(&b.id));
        let mut left: Vec<&Work> = sessions.iter().collect();
        while !left.is_empty() {
            // A parent must stop first, or it would answer its subagent's end with another step.
            let running: HashSet<&SessionId> = left.iter().map(|session| &session.id).collect();
            let is_top = |session: &&Work| session.parent.as_ref().is_none_or(|parent| !running.contains(parent));
            let tops: Vec<&Work>;
            (tops, left) = left.iter().copied().partition(is_top);
            for stopped in join_all(tops.iter().map(|session| self.stop(&session.id, reason))).await {
                match stopped {
                    Ok(()) | Err(Error::NotFound(_) | Error::Damaged(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(sessions)
    }

    async fn stop(&self, id: &SessionId, reason: &str) -> Result<(), Error> {
        self.command(id, Command::Stop { reason: reason.to_owned() }).await?;
        match self.read(id, |state| state.turn.as_ref().map(|turn| turn.id.clone())).await? {
            Some(turn) => self.sessions.wait_for_stop(id, &turn).await,
            None => Ok(()),
        }
    }
}

impl Admin {
    pub async fn list(&self, mut query: WorkQuery) -> Result<Vec<Work>, Error> {
        if let Some(user) = &query.user {
            query.user = Some(self.find_user(user).await?);
        }
        self.query(query).await
    }

    /// Stops a session and its subagents. Gives those that were not idle.
    pub async fn abort_session(&self, id: &SessionId) -> Result<Vec<Work>, Error> {
        let mut tree = self.tree(id).await?;
        if tree.is_empty() {
            return Err(Error::NotFound(format!("there is no session {id}; `tidecode admin list` shows them")));
        }
        tree.retain(|session| session.state != WorkState::Idle || self.engine.jobs.has_any(&session.id));
        self.abort(tree).await
    }

    /// Stops all of a user's sessions. Gives those that were not idle.
    pub async fn abort_user(&self, user: UserName) -> Result<Vec<Work>, Error> {
        self.abort(self.list(WorkQuery { user: Some(user), active: true, ..WorkQuery::default() }).await?).await
    }

    async fn abort(&self, sessions: Vec<Work>) -> Result<Vec<Work>, Error> {
        for session in &sessions {
            self.log(session, "an admin aborts a session");
        }
        self.engine.stop_all(sessions, STOPPED_BY_ADMIN).await
    }

    /// Deletes the sessions, of one user or of all, that are idle and unchanged since `before`, as are all their
    /// subagents'.
    pub async fn prune(&self, user: Option<UserName>, before: Millis, dry_run: bool) -> Result<Pruned, Error> {
        let is_stale = |session: &Work| session.state == WorkState::Idle && session.updated < before;
        let query = WorkQuery { user, roots: true, updated_before: Some(before), ..WorkQuery::default() };
        let mut pruned = Pruned::default();
        for root in self.list(query).await? {
            // Read only now: its user may have come back to it while others were being deleted.
            if !self.tree(&root.id).await?.iter().all(is_stale) {
                continue;
            }
            if !dry_run {
                match self.engine.delete_tree(&root.id).await {
                    // The notices name paths in the user's directory, so the admin gets only their number.
                    Ok(notices) => pruned.worktrees_kept += notices.len(),
                    Err(Error::NotFound(_)) => continue,
                    Err(error) => return Err(error),
                }
                self.log(&root, "an admin pruned a session");
            }
            pruned.deleted.push(root);
        }
        if !dry_run {
            self.engine.erase_deleted_or_warn().await;
        }
        Ok(pruned)
    }

    /// The name as sessions store it. A mistyped one must not pass for a user who has nothing running.
    async fn find_user(&self, typed: &UserName) -> Result<UserName, Error> {
        let user = UserName::from(typed.as_str().to_ascii_lowercase().as_str());
        let any_session = WorkQuery { user: Some(user.clone()), limit: Some(1), ..WorkQuery::default() };
        // PostgreSQL refuses to compare text with a NUL.
        let is_known = self.engine.roster.contains(&user)
            || (!user.as_str().contains('\0') && !self.query(any_session).await?.is_empty());
        if !is_known {
            return Err(Error::NotFound(format!("there is no user `{typed}`: the name has no token and no session")));
        }
        Ok(user)
    }

    async fn query(&self, query: WorkQuery) -> Result<Vec<Work>, Error> {
        self.engine.store(move |connection| admin::list(connection, &query)).await
    }

    async fn tree(&self, root: &SessionId) -> Result<Vec<Work>, Error> {
        let root = root.clone();
        self.engine.store(move |connection| admin::tree(connection, &root)).await
    }

    fn log(&self, session: &Work, what: &str) {
        let admin = self.name.as_ref().map(UserName::as_str);
        let user = session.user.as_ref().map(UserName::as_str);
        info!(admin, user, session = %session.id, "{what}");
    }
}
