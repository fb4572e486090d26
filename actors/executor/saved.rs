//! Saving the whole of an output that was cut for the model, and finding it again by its name.

use std::sync::Arc;

use tidecode_core::session::{BlobId, Blobs, SessionId, State, Step};
use tidecode_core::tool::{Detail, Outcome, SavedOutput, Whole};

use super::CallContext;
use crate::{Error, blocking};

/// A session's saved outputs may take this share of its size limit, in addition to it.
const SAVED_ONE_IN: usize = 4;
/// How many of a session's latest subagents are asked for an output that one of them has named in its report.
const SUBAGENTS_MAX: usize = 16;
/// A call has one path, but its pattern may look like a name too.
const NAMES_MAX: usize = 2;

/// The sessions whose outputs are open to one.
#[derive(Default)]
struct Relatives {
    parent: Option<SessionId>,
    subagents: Vec<SessionId>,
}

impl CallContext {
    /// Stores the whole, and has the outcome's marker say where it is, unless it is for the user alone.
    pub(super) async fn save_whole(&self, outcome: &mut Outcome) {
        let Some(whole) = outcome.whole.take() else { return };
        let old = whole.marker.clone();
        let cut_bytes = whole.cut.len();
        match self.store(whole).await {
            Ok((saved, marker)) => {
                if !saved.is_for_user {
                    outcome.replace_in_excerpt(old, &marker);
                }
                if let Some(Detail::Command { blob, .. }) = &mut outcome.detail {
                    *blob = Some(saved.blob.clone());
                }
                outcome.saved = Some(saved);
            }
            Err(error) => outcome.replace_in_excerpt(old, &format!("[{cut_bytes} bytes cut and not saved: {error}]")),
        }
    }

    async fn store(&self, whole: Whole) -> Result<(SavedOutput, String), Error> {
        let sessions = &self.services.sessions;
        let used = |state: &State| state.saved_outputs().map(|saved| saved.bytes).fold(0, usize::saturating_add);
        let used = sessions.read(&self.context.session, used).await?;
        let bytes_max = self.services.load.sizes.session_bytes / SAVED_ONE_IN;
        if used.saturating_add(whole.text.len()) > bytes_max {
            return Err(Error::Invalid(format!("a session's saved outputs may hold {} MiB", bytes_max >> 20)));
        }
        let hash = move || {
            let mut blobs = Blobs::default();
            let blob = blobs.add(whole.text.clone().into_bytes());
            let saved = SavedOutput { blob, bytes: whole.text.len(), is_for_user: whole.is_for_user };
            (whole.marker_for(&saved), saved, blobs)
        };
        let (marker, saved, blobs) = blocking(hash).await?;
        sessions.storage.put_blobs(&self.context.session, blobs).await?;
        Ok((saved, marker))
    }

    /// Adds the saved outputs that the arguments name to the call's documents.
    pub(super) async fn open_saved_outputs(&mut self) {
        let mut found = Vec::new();
        for name in SavedOutput::names_in(&self.arguments).take(NAMES_MAX) {
            found.extend(self.find_saved(name).await.map(|blob| (name.to_owned(), blob)));
        }
        if found.is_empty() {
            return;
        }
        let storage = self.services.sessions.storage.clone();
        let others = self.context.documents.take();
        self.context.documents = Some(Arc::new(move |name: &str| match found.iter().find(|it| it.0 == name) {
            Some((_, blob)) => Some(storage.read_blob(blob)),
            None => others.as_ref()?(name),
        }));
    }

    /// Looks in this session, then in those above it, and then in the subagents of each.
    async fn find_saved(&self, name: &str) -> Option<BlobId> {
        let (mut blob, Relatives { mut parent, mut subagents }) = self.look_in(&self.context.session, name).await;
        while let Some(above) = parent.take().filter(|_| blob.is_none()) {
            let (found, relatives) = self.look_in(&above, name).await;
            blob = found;
            parent = relatives.parent;
            subagents.extend(relatives.subagents);
        }
        for subagent in &subagents {
            if blob.is_none() {
                blob = self.look_in(subagent, name).await.0;
            }
        }
        blob
    }

    /// A session that has been deleted has nothing.
    async fn look_in(&self, session: &SessionId, name: &str) -> (Option<BlobId>, Relatives) {
        let name = name.to_owned();
        let look = move |state: &State| {
            let found = state.saved_outputs().rfind(|saved| !saved.is_for_user && saved.name() == name);
            let blob = found.map(|saved| saved.blob.clone());
            let subagents = state.steps().flat_map(Step::calls).rev().filter_map(|call| call.subagent.clone());
            let subagents = subagents.take(SUBAGENTS_MAX).collect();
            (blob, Relatives { parent: state.summary.parent.clone(), subagents })
        };
        self.services.sessions.read(session, look).await.unwrap_or_default()
    }
}
