//! Sessions whose directory was deleted or renamed.

use std::path::{Path, PathBuf};

use tidecode_config::Paths;
use tidecode_core::session::{Command, Relocation, SessionId, State, Summary};
use tidecode_workspace::{directory, worktree};

use crate::{Engine, Error, blocking};

impl Engine {
    /// Points an idle session, and the subagents that worked with it, at the new place of its directory. No file moves.
    pub async fn relocate(&self, id: &SessionId, directory: PathBuf) -> Result<Summary, Error> {
        let session = self.summary(id).await?;
        let new = self.factory.resolve_directory(&directory, session.user.as_ref()).await?;
        if new == session.directory {
            return Ok(session);
        }
        let relocation = Relocation::new(&session.directory, &new, |path| !directory::is_gone(path));
        let mut moves = vec![(id.clone(), relocation.clone())];
        for subagent in self.descendants(id).await?.into_iter().filter(|subagent| !subagent.damaged) {
            moves.extend(relocation.for_subagent(&subagent.directory).map(|moved| (subagent.id, moved)));
        }
        for (id, _) in &moves {
            self.read(id, State::check_idle).await??;
        }
        // The session itself comes last, so that the same request finishes a move that was cut short.
        for (id, relocation) in moves.into_iter().rev() {
            self.repair_worktree(&relocation).await?;
            self.command(&id, Command::Relocate(relocation)).await?;
        }
        self.summary(id).await
    }

    async fn descendants(&self, id: &SessionId) -> Result<Vec<Summary>, Error> {
        let mut found = Vec::new();
        let mut parents = vec![id.clone()];
        while let Some(parent) = parents.pop() {
            for child in self.children(parent).await? {
                parents.push(child.id.clone());
                found.push(child);
            }
        }
        Ok(found)
    }

    /// Git links a worktree and its repository by absolute paths. A copy is left alone: its links lead to the original.
    async fn repair_worktree(&self, relocation: &Relocation) -> Result<(), Error> {
        let Some(top) = worktree::containing(&relocation.directory).map(Path::to_owned) else { return Ok(()) };
        if directory::is_gone(&top) || !directory::is_gone(&relocation.from) {
            return Ok(());
        }
        let jail = self.paths.jail(&top);
        if let Err(error) = blocking(move || worktree::repair(jail.as_ref(), &top)).await? {
            tracing::warn!(user = self.log_name(), "cannot repair a moved worktree: {error}");
        }
        Ok(())
    }
}

/// Refuses work on the files of a session whose directory is gone, since that work could make it again.
pub fn check_directory(paths: &Paths, session: &SessionId, directory: &Path) -> Result<(), Error> {
    directory::check(session, directory, paths.jail(directory).as_ref()).map_err(Error::Invalid)
}
