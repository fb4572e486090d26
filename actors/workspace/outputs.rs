//! The files that a session has published.

use std::sync::Arc;

use tidecode_core::session::{Command, OutputId, PublishedFile, Revision, RevisionId, SessionId};
use tidecode_sys::jail::within;
use tidecode_workspace::outputs;

use crate::{Engine, Error, blocking};

impl Engine {
    pub async fn outputs(&self, id: &SessionId) -> Result<Arc<Vec<PublishedFile>>, Error> {
        self.read(id, |state| Arc::clone(&state.files.outputs)).await
    }

    /// An output, by its id or its file name, with the revision named or else its current one.
    pub async fn output(
        &self,
        id: &SessionId,
        name: &OutputId,
        revision: Option<&RevisionId>,
    ) -> Result<(PublishedFile, Revision), Error> {
        let outputs = self.outputs(id).await?;
        let output = outputs.iter().find(|output| output.id == *name || output.filename == name.as_str());
        let output = output.ok_or_else(|| {
            Error::NotFound(format!("the session has no output {name}; `tidecode output list` shows them"))
        })?;
        let Some(id) = revision else { return Ok((output.clone(), output.current().clone())) };
        let revision = output.revisions.iter().find(|revision| revision.id == *id).ok_or_else(|| {
            Error::NotFound(format!("{} has no revision {id}; `tidecode output revisions` shows them", output.filename))
        })?;
        Ok((output.clone(), revision.clone()))
    }

    /// Makes an earlier revision's bytes the current ones, in a new revision and in `output/`.
    pub async fn restore_output(&self, id: &SessionId, name: &OutputId, revision: &RevisionId) -> Result<(), Error> {
        let (output, revision) = self.output(id, name, Some(revision)).await?;
        let directory = self.read(id, |state| state.check_idle().map(|()| state.summary.directory.clone())).await??;
        super::check_directory(&self.paths, id, &directory)?;
        let bytes = self.blob(revision.blob).await?;
        let jail = self.paths.jail(&directory);
        let restore = move || within(jail.as_ref(), || outputs::restore(&directory, &output, bytes));
        let publication = blocking(restore).await?.map_err(Error::unavailable)?.map_err(Error::Invalid)?;
        self.command(id, Command::Publish(publication)).await.map(drop)
    }
}
