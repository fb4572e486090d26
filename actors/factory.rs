//! Making sessions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix::Addr;
use tidecode_config::Paths;
use tidecode_core::permission::{Mode, Rule};
use tidecode_core::session::ownership::Input;
use tidecode_core::session::{Event, Record, SessionId, Settings, State, Summary, UserName};
use tidecode_store::{self as store, Rows};
use tidecode_sys::{self as sys, Generate};
use tidecode_workspace::worktree::{self, Worktree};

use crate::broker::SavedRules;
use crate::load::Load;
use crate::projects::{self, LoadProject, Projects};
use crate::sessions::Sessions;
use crate::settings::save_trust;
use crate::trees::{self, Reservation, Trees};
use crate::workspace::with_git;
use crate::{Error, blocking};

/// What a session starts with.
#[derive(Clone, Debug, Default)]
pub struct NewSession {
    /// Where it works. The project is the git work tree around it, if there is one.
    pub directory: PathBuf,
    /// A child session has at most its parent's rights.
    pub parent: Option<SessionId>,
    /// What is left unset comes from config.
    pub settings: Settings,
}

pub struct SessionFactory {
    pub paths: Paths,
    pub sessions: Sessions,
    pub projects: Addr<Projects>,
    pub load: Arc<Load>,
    pub trees: Trees,
    /// The one that this process was started with.
    pub default_mode: Option<Mode>,
}

impl SessionFactory {
    pub async fn create_child(&self, reservation: &mut Reservation, new: NewSession) -> Result<Summary, Error> {
        // Reservations know nothing of other nodes.
        let shared_root = self.sessions.me.is_node.then(|| reservation.root.clone());
        self.create(new, None, shared_root).await.inspect(|_| reservation.mark_used())
    }

    /// A child has its parent's user. The tree of `shared_root` is counted again as the session is stored.
    pub async fn create(
        &self,
        new: NewSession,
        user: Option<UserName>,
        shared_root: Option<SessionId>,
    ) -> Result<Summary, Error> {
        let NewSession { directory, parent, mut settings } = new;
        settings.check()?;
        let user = match &parent {
            Some(parent) => self.sessions.summary(parent).await?.user,
            None => user,
        };
        let mut real = self.resolve_directory(&directory, user.as_ref()).await?;
        if settings.mode.is_none() && parent.is_none() {
            // Config that does not load is reported by the first turn.
            settings.mode = self.starting_mode(&real).await.unwrap_or_default();
        }
        let mut state = State::new(SessionId::generate());
        let has_worktree = std::mem::take(&mut settings.worktree);
        if has_worktree {
            real = self.open_worktree(real, state.id()).await?;
        }
        let record = Record {
            seq: 1,
            time: sys::now(),
            event: Event::SessionCreated { directory: real, parent, user, settings },
        };
        state.apply(&record);
        let mut rows = Rows::default();
        rows.push(&record);
        rows.check()?;
        let summary = state.summary.clone();
        let tree_max = self.load.tree_max;
        let create = move |connection: &mut store::Connection| {
            if let Some(root) = &shared_root
                && store::trees::locked_size(connection, root)? >= tree_max
            {
                return Ok(false);
            }
            store::journal::create(connection, &state.summary, &rows).map(|()| true)
        };
        let created = self.sessions.storage.journal.write(create).await;
        if let Err(error) = created.and_then(|fits| if fits { Ok(()) } else { Err(trees::full(tree_max)) }) {
            if has_worktree {
                self.remove_worktree(summary.directory).await;
            }
            return Err(error);
        }
        self.announce(&summary);
        Ok(summary)
    }

    /// The mode of a new session that names none, unless that is left at `ask`.
    pub async fn starting_mode(&self, directory: &Path) -> Result<Option<Mode>, Error> {
        if self.default_mode.is_some() {
            return Ok(self.default_mode);
        }
        let load = self.projects.send(LoadProject { directory: directory.to_owned(), trust: false });
        let (loaded, broker) = load.await.map_err(Error::lost)??;
        let keeps_auto = broker.send(SavedRules).await.map_err(Error::lost)?.contains(&Rule::auto_mode());
        Ok(keeps_auto.then_some(Mode::Auto).or(loaded.project.config.permission_mode))
    }

    /// The real path of a directory, if a session of `user` may work there.
    pub async fn resolve_directory(&self, directory: &Path, user: Option<&UserName>) -> Result<PathBuf, Error> {
        let unusable = |cause: &dyn std::fmt::Display| Error::Invalid(format!("{}: {cause}", directory.display()));
        let real = tokio::fs::canonicalize(directory.join(".")).await.map_err(|error| unusable(&error))?;
        real.to_str().ok_or_else(|| unusable(&"a session's directory must have a UTF-8 path"))?;
        if let Some(workspaces) = &self.paths.workspaces
            && !user.is_some_and(|user| real.starts_with(workspaces.root.join(user.as_str())))
        {
            return Err(unusable(&"is not in the directory of the session's user"));
        }
        Ok(real)
    }

    /// For a session that could not be stored.
    async fn remove_worktree(&self, directory: PathBuf) {
        let jail = self.paths.jail(&directory);
        let remove =
            move || worktree::containing(&directory).map(|top| Worktree::at(jail.as_ref(), top).remove(jail.as_ref()));
        if let Ok(Some(Err(error))) = blocking(remove).await {
            tracing::warn!("the worktree of a session that was not stored is left: {error}");
        }
    }

    /// Makes a worktree for a new session, and gives the directory that it is to work in.
    async fn open_worktree(&self, directory: PathBuf, session: &SessionId) -> Result<PathBuf, Error> {
        let trusted = projects::load(&self.projects, &directory, false).await?.trusted;
        // The end of an id is its random part.
        let name = session.as_str()[session.as_str().len() - 8..].to_owned();
        let checkout =
            with_git(self.paths.jail(&directory), move |jail| worktree::create(jail, &directory, &name)).await?;
        if trusted && checkout.same_config {
            let project = projects::load(&self.projects, &checkout.directory, false).await?;
            save_trust(&self.sessions.storage, &self.projects, project, true).await?;
        }
        Ok(checkout.directory)
    }

    /// Tells watchers of a session that has just been stored.
    pub fn announce(&self, summary: &Summary) {
        self.sessions.tell(&summary.id, Input::Wake { seq: None, since: summary.created });
    }
}
