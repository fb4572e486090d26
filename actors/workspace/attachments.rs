//! The files that a user has given to a session.

use std::sync::Arc;

use tidecode_core::session::{Attachment, Blobs, Command, Content, SessionId, State};
use tidecode_tools::Documents;
use tidecode_workspace::attachments;

use crate::storage::Storage;
use crate::{Engine, Error, blocking};

const ATTACHMENTS_MAX: usize = 1_000;

impl Engine {
    /// The session's next turn takes it, unless its prompt cites others.
    pub async fn attach(&self, id: &SessionId, filename: String, bytes: Vec<u8>) -> Result<Attachment, Error> {
        if self.read(id, |state| state.files.attachments.len()).await? >= ATTACHMENTS_MAX {
            return Err(Error::Invalid(format!("the session has {ATTACHMENTS_MAX} attachments, which is the limit")));
        }
        let sizes = self.load.sizes;
        let size = bytes.len();
        self.read(id, move |state| sizes.check_session(state, size)).await?.map_err(Error::Invalid)?;
        let ingest = move || {
            let mut blobs = Blobs::default();
            attachments::ingest(&filename, bytes, &mut blobs).map(|attachment| (attachment, blobs))
        };
        let ingested =
            blocking(ingest).await.unwrap_or_else(|_| Err("the file cannot be attached: it is damaged".into()));
        let (attachment, blobs) = ingested.map_err(Error::Invalid)?;
        self.storage.put_blobs(id, blobs).await?;
        self.command(id, Command::Attach(attachment.clone())).await?;
        Ok(attachment)
    }
}

impl Storage {
    /// The content that these attachments add to a prompt.
    pub async fn present(&self, attached: Vec<Attachment>) -> Result<Vec<Content>, Error> {
        let mut content = Vec::new();
        for attachment in attached {
            let storage = self.clone();
            content.push(match attachment.text {
                Some(_) => attachments::document_note(&attachment),
                None => {
                    blocking(move || storage.read_blob(&attachment.blob).map(|it| attachments::image(&attachment, &it)))
                        .await?
                        .map_err(Error::unavailable)?
                }
            });
        }
        Ok(content)
    }

    pub fn documents(&self, state: &State) -> Option<Documents> {
        if state.files.attachments.is_empty() {
            return None;
        }
        let storage = self.clone();
        let files = Arc::clone(&state.files.attachments);
        Some(Arc::new(move |name: &str| {
            let id = name.strip_prefix(attachments::SCHEME)?.trim();
            let text = files.iter().find(|attachment| attachment.id.as_str() == id)?.text.as_ref()?;
            Some(storage.read_blob(text))
        }))
    }
}
