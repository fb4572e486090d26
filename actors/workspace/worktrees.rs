//! The git worktrees of sessions.

use std::io;
use std::path::{Path, PathBuf};

use tidecode_config::Paths;
use tidecode_core::session::machine::TurnConfig;
use tidecode_core::session::{Content, Summary};
use tidecode_store::SessionQuery;
use tidecode_sys::jail::Jail;
use tidecode_workspace::worktree::{self, Worktree};

use crate::{Engine, Error, blocking};

pub async fn with_git<T: Send + 'static>(
    jail: Option<Jail>,
    work: impl FnOnce(Option<&Jail>) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    blocking(move || work(jail.as_ref())).await?.map_err(|error| Error::Invalid(error.to_string()))
}

impl Engine {
    /// Removes the worktree of a deleted session, unless it holds work or another session needs it.
    /// Gives a notice if it is left without a session.
    pub(crate) async fn close_worktree(&self, directory: &Path) -> Result<Option<String>, Error> {
        let Some(top) = worktree::containing(directory).map(Path::to_owned) else { return Ok(None) };
        if !top.exists() || !self.sessions_within(&top).await?.is_empty() {
            return Ok(None);
        }
        let shown = top.display().to_string();
        let close = move |jail: Option<&Jail>| match Worktree::at(jail, &top) {
            Worktree { unmerged: Some(work), .. } => Err(io::Error::other(format!("it has {work}"))),
            spent => spent.remove(jail),
        };
        let Err(reason) = with_git(self.paths.jail(directory), close).await else { return Ok(None) };
        let notice = format!("the worktree {shown} is kept: {reason}; see `tidecode worktree list`");
        tracing::warn!("{notice}");
        Ok(Some(notice))
    }

    async fn sessions_within(&self, top: &Path) -> Result<Vec<Summary>, Error> {
        self.sessions(SessionQuery { within: Some(top.to_owned()), archived: true, ..Default::default() }).await
    }

    pub async fn worktrees(&self, directory: PathBuf) -> Result<Vec<Worktree>, Error> {
        with_git(self.paths.jail(&directory), move |jail| worktree::list(jail, &directory)).await
    }

    /// Only `force` removes one with unmerged work.
    pub async fn remove_worktree(&self, directory: PathBuf, name: &str, force: bool) -> Result<(), Error> {
        let found = self.worktrees(directory).await?.into_iter().find(|worktree| worktree.name == name);
        let found = found.ok_or_else(|| {
            Error::NotFound(format!("there is no worktree {name}; `tidecode worktree list` shows them"))
        })?;
        if let Some(work) = found.unmerged.as_ref().filter(|_| !force) {
            return Err(Error::Busy(format!(
                "the worktree has {work}; merge {}, or give --force to discard them",
                found.branch
            )));
        }
        if let Some(busy) =
            self.sessions_within(&found.directory).await?.iter().find(|it| it.status != Default::default())
        {
            return Err(Error::Busy(format!("session {} is at work in the worktree; abort it first", busy.id)));
        }
        with_git(self.paths.jail(&found.directory), move |jail| found.remove(jail)).await
    }
}

/// Tells the user and the model what the session's worktree lacks, if it is in one.
pub async fn tell_worktree_gaps(paths: &Paths, directory: &Path, turn_config: &mut TurnConfig) {
    if worktree::containing(directory).is_none() {
        return;
    }
    let jail = paths.jail(directory);
    let directory = directory.to_owned();
    for gap in blocking(move || worktree::gaps(jail.as_ref(), &directory)).await.unwrap_or_default() {
        turn_config.notes.push(Content::Note { text: gap.clone() });
        turn_config.warnings.push(gap);
    }
}
