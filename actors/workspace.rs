//! The engine's calls for undo, outputs, attachments and worktrees.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecode_engine::session::{
    Attachment, AttachmentId, BlobId, Blobs, Command, Content, Message, MessageId, Output, OutputId, Revision,
    RevisionId, SessionId, State, Summary, changes_of,
};
use tidecode_engine::store::{self, SessionQuery};
use tidecode_engine::tool::{Documents, FileDiff};
use tidecode_engine::workspace::worktree::{self, Worktree};
use tidecode_engine::workspace::{Fence, attachments, outputs, undo, within};

use crate::{Engine, Error};

const ATTACHMENTS_MAX: usize = 1_000;

/// A session after an undo or a redo, and the files that were left as they are.
pub struct Reverted {
    pub summary: Summary,
    pub left: Vec<PathBuf>,
    /// What the undone calls may have done that is not taken back.
    pub uncovered: Vec<String>,
}

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::lost)
}

async fn with_git<T: Send + 'static>(
    fence: Option<Fence>,
    work: impl FnOnce(Option<&Fence>) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    blocking(move || work(fence.as_ref())).await?.map_err(|error| Error::Invalid(error.to_string()))
}

impl Engine {
    /// Blocks.
    pub(crate) fn read_blob(&self, id: &BlobId) -> Result<Vec<u8>, store::Error> {
        self.database.with(|connection| store::blobs::get(connection, id))
    }

    pub async fn blob(&self, id: BlobId) -> Result<Vec<u8>, Error> {
        self.store(move |connection| store::blobs::get(connection, &id)).await
    }

    /// An event may name a blob once this has returned.
    pub(crate) async fn put_blobs(&self, session: &SessionId, blobs: Blobs) -> Result<(), Error> {
        if blobs.is_empty() {
            return Ok(());
        }
        let session = session.clone();
        self.journal.write(move |connection| store::blobs::put(connection, &session, &blobs)).await
    }

    /// Puts files and conversation back to before a message, or else to before the last turn that still stands.
    pub async fn revert(&self, id: &SessionId, to: Option<MessageId>) -> Result<Reverted, Error> {
        let find =
            |state: &State| to.or_else(|| state.turn.as_ref().map(|turn| &turn.id).or(state.last_turn()).cloned());
        let to = self.read(id, find).await?.ok_or_else(|| Error::Invalid("there is no turn to undo".into()))?;
        self.move_to(id, Some(to)).await
    }

    /// Brings back all that was undone.
    pub async fn unrevert(&self, id: &SessionId) -> Result<Reverted, Error> {
        self.move_to(id, None).await
    }

    async fn move_to(&self, id: &SessionId, to: Option<MessageId>) -> Result<Reverted, Error> {
        let (stood, directory) = self.read(id, |state| (state.standing(), state.summary.directory.clone())).await?;
        let project = self.project(&directory, false).await.ok();
        let before = self.command(id, Command::Revert { to, left: Vec::new() }).await?;
        let look = move |state: &State| {
            let undone = state.messages.get(state.standing()..stood).unwrap_or_default();
            let calls = undone.iter().filter_map(Message::as_step).flat_map(|step| step.calls());
            Reverted {
                summary: state.summary.clone(),
                left: if state.seq > before { state.files.left.clone() } else { Vec::new() },
                uncovered: project.map(|project| undo::uncovered(calls, &project)).unwrap_or_default(),
            }
        };
        self.read(id, look).await
    }

    /// What the session has done to files and not undone, or what the turn of one message did.
    pub async fn diff(&self, id: &SessionId, message: Option<MessageId>) -> Result<Vec<FileDiff>, Error> {
        let gather = move |state: &State| {
            let changes = match message.map(|id| state.message(&id).ok_or(id)) {
                None => changes_of(state.messages[..state.standing()].iter().filter_map(Message::as_step)),
                Some(Ok(message)) => {
                    let turn = message.as_step().map_or(message.id(), |step| &step.turn_id);
                    changes_of(state.steps().filter(|step| step.turn_id == *turn))
                }
                Some(Err(id)) => return Err(Error::NotFound(format!("the session has no message {id}"))),
            };
            Ok((changes, state.summary.directory.clone()))
        };
        let ((changes, directory), engine) = (self.read(id, gather).await??, self.clone());
        Ok(blocking(move || undo::diff(&changes, &directory, &|id| engine.read_blob(id))).await??)
    }

    pub async fn outputs(&self, id: &SessionId) -> Result<Arc<Vec<Output>>, Error> {
        self.read(id, |state| Arc::clone(&state.files.outputs)).await
    }

    /// An output, by its id or its file name, with the revision named or else its current one.
    pub async fn output(
        &self,
        id: &SessionId,
        name: &OutputId,
        revision: Option<&RevisionId>,
    ) -> Result<(Output, Revision), Error> {
        let outputs = self.outputs(id).await?;
        let output = outputs.iter().find(|output| output.id == *name || output.filename == name.as_str());
        let output = output.ok_or_else(|| {
            Error::NotFound(format!("the session has no output {name}; `tidecode output list` shows them"))
        })?;
        let revision = revision.map_or(Ok(output.current()), |id| {
            let missing = || {
                Error::NotFound(format!(
                    "{} has no revision {id}; `tidecode output revisions` shows them",
                    output.filename
                ))
            };
            output.revisions.iter().find(|revision| revision.id == *id).ok_or_else(missing)
        });
        Ok((output.clone(), revision?.clone()))
    }

    /// Makes an earlier revision's bytes the current ones, in a new revision and in `output/`.
    pub async fn restore_output(&self, id: &SessionId, name: &OutputId, revision: &RevisionId) -> Result<(), Error> {
        let (output, revision) = self.output(id, name, Some(revision)).await?;
        let (directory, is_busy) = self.read(id, |state| (state.summary.directory.clone(), state.is_busy())).await?;
        if is_busy {
            return Err(Error::Busy("the session is busy: wait for its turn to end, or abort it".into()));
        }
        let bytes = self.blob(revision.blob).await?;
        let fence = self.paths.fence(&directory);
        let restore = move || within(fence.as_ref(), || outputs::restore(&directory, &output, bytes));
        let publication = blocking(restore).await?.map_err(Error::Invalid)?;
        self.command(id, Command::Publish(publication)).await.map(drop)
    }

    /// The session's next turn takes it, unless its prompt cites others.
    pub async fn attach(&self, id: &SessionId, filename: String, bytes: Vec<u8>) -> Result<Attachment, Error> {
        if self.read(id, |state| state.files.attachments.len()).await? >= ATTACHMENTS_MAX {
            return Err(Error::Invalid(format!("the session has {ATTACHMENTS_MAX} attachments, which is the limit")));
        }
        let ingest = move || {
            let mut blobs = Blobs::default();
            attachments::ingest(&filename, bytes, &mut blobs).map(|attachment| (attachment, blobs))
        };
        let ingested =
            blocking(ingest).await.unwrap_or_else(|_| Err("the file cannot be attached: it is damaged".into()));
        let (attachment, blobs) = ingested.map_err(Error::Invalid)?;
        self.put_blobs(id, blobs).await?;
        self.command(id, Command::Attach(attachment.clone())).await?;
        Ok(attachment)
    }

    /// What joins a prompt for its attachments.
    pub(crate) async fn present(&self, attached: Vec<Attachment>) -> Result<Vec<Content>, Error> {
        let mut content = Vec::new();
        for attachment in attached {
            let engine = self.clone();
            content.push(match attachment.text {
                Some(_) => attachments::document_note(&attachment),
                None => {
                    blocking(move || engine.read_blob(&attachment.blob).map(|it| attachments::image(&attachment, &it)))
                        .await??
                }
            });
        }
        Ok(content)
    }

    pub(crate) fn documents(&self, state: &State) -> Option<Documents> {
        let (engine, files) =
            (!state.files.attachments.is_empty()).then(|| (self.clone(), Arc::clone(&state.files.attachments)))?;
        Some(Arc::new(move |id: &AttachmentId| {
            let text = files.iter().find(|attachment| attachment.id == *id)?.text.as_ref()?;
            Some(engine.read_blob(text).map_err(io::Error::other))
        }))
    }

    /// Makes a worktree for a new session, and gives the directory that it is to work in.
    pub(crate) async fn open_worktree(&self, directory: PathBuf, session: &SessionId) -> Result<PathBuf, Error> {
        let trusted = self.project(&directory, false).await?.trusted;
        // The end of an id is its random part.
        let name = session.as_str()[session.as_str().len() - 8..].to_owned();
        let checkout =
            with_git(self.paths.fence(&directory), move |fence| worktree::create(fence, &directory, &name)).await?;
        if trusted && checkout.same_config {
            self.set_trust(&checkout.directory, true).await?;
        }
        Ok(checkout.directory)
    }

    /// Removes the worktree of a deleted session, unless it holds work or another session needs it.
    /// Gives a notice if it is left without a session.
    pub(crate) async fn close_worktree(&self, directory: &Path) -> Result<Option<String>, Error> {
        let Some(top) = worktree::containing(directory).map(Path::to_owned) else { return Ok(None) };
        if !top.exists() || !self.sessions_within(&top).await?.is_empty() {
            return Ok(None);
        }
        let shown = top.display().to_string();
        let close = move |fence: Option<&Fence>| match Worktree::at(fence, &top) {
            Worktree { unmerged: Some(work), .. } => Err(io::Error::other(format!("it has {work}"))),
            spent => spent.remove(fence),
        };
        let notice = |reason| format!("the worktree {shown} is kept: {reason}; see `tidecode worktree list`");
        Ok(with_git(self.paths.fence(directory), close)
            .await
            .err()
            .map(notice)
            .inspect(|notice| tracing::warn!("{notice}")))
    }

    async fn sessions_within(&self, top: &Path) -> Result<Vec<Summary>, Error> {
        self.sessions(SessionQuery { within: Some(top.to_owned()), archived: true, ..Default::default() }).await
    }

    pub async fn worktrees(&self, directory: PathBuf) -> Result<Vec<Worktree>, Error> {
        with_git(self.paths.fence(&directory), move |fence| worktree::list(fence, &directory)).await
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
        with_git(self.paths.fence(&found.directory), move |fence| found.remove(fence)).await
    }
}
