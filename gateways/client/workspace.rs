//! The calls on a session's files.

use std::path::PathBuf;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::json;
use tidecode_core::session::{Attachment, MessageId, SessionId};

use crate::{Client, Error};

/// What an undo or a redo did not do.
#[derive(Deserialize)]
pub struct RevertResult {
    pub left: Vec<PathBuf>,
    pub uncovered: Vec<String>,
}

impl RevertResult {
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let why = "is left as it is: someone else has changed it, or it may be the only copy, or none was kept";
        self.left.iter().map(move |path| format!("{} {why}", path.display())).chain(self.uncovered.iter().cloned())
    }
}

impl Client {
    /// Undoes files and conversation, back to before a message or else the last turn. `Summary::revert` then names
    /// the first message that is undone.
    pub async fn revert(&self, id: &SessionId, to: Option<&MessageId>) -> Result<RevertResult, Error> {
        self.post(&Self::session_path(id, "/revert"), &json!({ "messageID": to })).await
    }

    /// Brings back all that was undone.
    pub async fn unrevert(&self, id: &SessionId) -> Result<RevertResult, Error> {
        self.post(&Self::session_path(id, "/unrevert"), &json!({})).await
    }

    pub async fn attach(&self, id: &SessionId, filename: &str, bytes: &[u8]) -> Result<Attachment, Error> {
        let upload = json!({ "filename": filename, "data": BASE64_STANDARD.encode(bytes) });
        self.post(&Self::session_path(id, "/attachment"), &upload).await
    }
}
