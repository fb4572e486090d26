//! The editor: what it can do, and the two ways to it.

use agent_client_protocol::v1::schema::{ClientCapabilities, ContentChunk, Notice, NoticeSeverity, SessionUpdate};
use tidecode_core::session::{MessageId, SessionId};
use tidecode_sys::Generate;

use crate::Link;
use crate::dialect::write_update;
use crate::stdio::StdoutQueue;

#[derive(Clone)]
pub struct EditorClient {
    /// For requests, and for an update that must come after a response.
    pub link: Link,
    pub output: StdoutQueue,
    pub capabilities: ClientCapabilities,
    pub name: Option<String>,
}

impl EditorClient {
    /// These come before any response that is given later.
    pub async fn update(&self, session: &SessionId, updates: impl IntoIterator<Item = SessionUpdate>) {
        let mut lines = Vec::new();
        for update in updates {
            write_update(session, update, &mut lines);
        }
        self.output.send(lines.into()).await;
    }

    /// Tells the user something that the model did not say.
    pub async fn notice(&self, session: &SessionId, text: String) {
        let update = if self.capabilities.session.as_ref().is_some_and(|session| session.notices.is_some()) {
            SessionUpdate::Notice(Notice::new(NoticeSeverity::Info, text))
        } else {
            let chunk = ContentChunk::new(format!("\n\n> tidecode: {text}\n\n").into());
            SessionUpdate::AgentMessageChunk(chunk.message_id(MessageId::generate().as_str()))
        };
        self.update(session, [update]).await;
    }

    /// Neovim's plugins label and bind options by their kind alone, and an editor without a name may be one of them.
    pub fn shows_option_names(&self) -> bool {
        let name = self.name.as_deref().map(str::to_lowercase);
        name.is_some_and(|name| !["avante", "codecompanion", "nvim"].iter().any(|it| name.contains(it)))
    }

    pub fn has_forms(&self) -> bool {
        self.capabilities.elicitation.as_ref().is_some_and(|elicitation| elicitation.supports_form())
    }
}
