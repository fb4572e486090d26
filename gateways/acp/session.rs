//! A session that the editor has open, and what it asks of it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::v1::schema::{ContentBlock, StopReason};
use agent_client_protocol::{RequestCancellation, Result};
use tidecode_actors::{Engine, Error};
use tidecode_core::session::{
    Answer, AskId, Content, MessageId, Prompt, PromptKind, PromptOptions, SessionId, Settings, State, invocation,
};
use tidecode_sys::Generate;
use tokio::sync::{Mutex, RwLock, oneshot};
use tokio_util::sync::CancellationToken;

use crate::client::EditorClient;
use crate::content;
use crate::error::{internal, refused};
use crate::files::EditorFiles;
use crate::options::{COMPACT, Menu};

/// How long after a cancel the editor may still finish reading or writing a file.
const EDITOR_GRACE: Duration = Duration::from_secs(1);

pub struct AcpSession {
    pub id: SessionId,
    pub engine: Engine,
    pub client: EditorClient,
    pub menu: Menu,
    pub extra_dirs: Vec<PathBuf>,
    pub files: Arc<EditorFiles>,
    /// The editor is leaving: its prompts are to end.
    pub leaving: CancellationToken,
    /// The session's events are no longer followed.
    pub unfollowed: CancellationToken,
    pub prompts: Prompts,
}

/// The editor's prompts that have no response yet.
#[derive(Default)]
pub struct Prompts {
    waiting: RefCell<HashMap<MessageId, Waiter>>,
    /// Held while a request changes the session, so that requests take effect in the order they came.
    order: Mutex<()>,
    /// Each holds it for reading.
    unanswered: RwLock<()>,
}

struct Waiter {
    ended: oneshot::Sender<Result<StopReason>>,
    cancelled: bool,
}

impl Prompts {
    pub fn contains(&self, id: &MessageId) -> bool {
        self.waiting.borrow().contains_key(id)
    }

    pub fn end(&self, id: &MessageId, result: Result<StopReason>) {
        if let Some(Waiter { ended, cancelled }) = self.waiting.borrow_mut().remove(id) {
            // After a cancel the protocol wants no other ending, whichever came first.
            let _ = ended.send(if cancelled { Ok(StopReason::Cancelled) } else { result });
        }
    }

    pub fn fail_all(&self, error: &Error) {
        for (_, waiter) in self.waiting.take() {
            let _ = waiter.ended.send(Err(refused(error.clone())));
        }
    }
}

impl AcpSession {
    /// Returns once the turn has ended and all of its updates are on their way.
    pub async fn prompt(&self, blocks: Vec<ContentBlock>, request: RequestCancellation) -> Result<StopReason> {
        let _unanswered = self.prompts.unanswered.read().await;
        let mut content = content::from_blocks(blocks)?;
        let mut kind = PromptKind::Turn;
        if let Some((COMPACT, instructions)) = invocation(&content) {
            kind = PromptKind::Compact;
            content[0] = Content::Text { text: instructions.to_owned() };
        }
        let options = PromptOptions { kind, extra_dirs: self.extra_dirs.clone(), ..PromptOptions::default() };
        let prompt = Prompt::new(MessageId::generate(), content, options);
        let id = prompt.message_id.clone();

        let (ended, result) = oneshot::channel();
        let order = self.prompts.order.lock().await;
        self.prompts.waiting.borrow_mut().insert(id.clone(), Waiter { ended, cancelled: false });
        if let Err(error) = self.engine.prompt(&self.id, prompt).await {
            self.prompts.end(&id, Err(refused(error)));
        }
        drop(order);

        let give_up = async {
            self.leaving.run_until_cancelled(request.cancelled()).await;
            self.withdraw(&id).await;
            std::future::pending().await
        };
        let lost = || internal("the session's events cannot be followed; load it again");
        tokio::select! {
            biased;
            result = result => result.unwrap_or_else(|_| Err(lost())),
            () = self.unfollowed.cancelled() => Err(lost()),
            never = give_up => never,
        }
    }

    /// Ends one prompt of the editor's, or all of them if it is leaving, and no turn that somebody else started.
    async fn withdraw(&self, id: &MessageId) {
        let _order = self.prompts.order.lock().await;
        if self.leaving.is_cancelled() { self.cancel_own_prompts().await } else { self.cancel_prompt(id).await }
    }

    /// Ends the editor's prompts. With none, it ends the turn that the editor is being shown.
    pub async fn cancel(&self) {
        let _order = self.prompts.order.lock().await;
        for waiter in self.prompts.waiting.borrow_mut().values_mut() {
            waiter.cancelled = true;
        }
        if !self.prompts.waiting.borrow().is_empty() {
            self.cancel_own_prompts().await;
        } else if let Some(turn) = self.running_turn(|_| true).await {
            self.cancel_prompt(&turn).await;
        }
    }

    /// Newest first, so that no queued prompt starts when the one before it ends.
    async fn cancel_own_prompts(&self) {
        let mut prompts: Vec<_> = self.prompts.waiting.borrow().keys().cloned().collect();
        prompts.sort_unstable();
        for id in prompts.iter().rev() {
            self.cancel_prompt(id).await;
        }
    }

    /// The user cancelled the turn instead of answering. A later turn is not meant.
    pub async fn cancel_at(&self, ask: AskId) {
        let _order = self.prompts.order.lock().await;
        if let Some(turn) = self.running_turn(move |state| state.ask(&ask).is_some()).await {
            self.cancel_prompt(&turn).await;
        }
    }

    async fn running_turn(&self, is_meant: impl FnOnce(&State) -> bool + Send + 'static) -> Option<MessageId> {
        let look = |state: &State| state.turn.as_ref().filter(|_| is_meant(state)).map(|turn| turn.id.clone());
        self.engine.read(&self.id, look).await.ok().flatten()
    }

    async fn cancel_prompt(&self, id: &MessageId) {
        let cancelled = self.engine.cancel(&self.id, id);
        let interrupt = async {
            tokio::time::sleep(EDITOR_GRACE).await;
            self.files.interrupt();
            std::future::pending().await
        };
        if let Err(error) = tokio::select! { cancelled = cancelled => cancelled, never = interrupt => never } {
            tracing::warn!(%error, session = %self.id, "cannot cancel the turn");
        }
    }

    /// The first answer wins, so one that comes too late is no error. One that does not fit counts as a no.
    pub async fn answer(&self, ask: &AskId, answer: Answer) {
        let result = match self.engine.answer(ask, answer).await {
            Err(Error::Invalid(reason)) => {
                self.engine.answer(ask, Answer::unattended(format!("the editor's answer did not fit: {reason}"))).await
            }
            result => result,
        };
        match result {
            Ok(()) | Err(Error::NotFound(_)) => {}
            Err(error) => self.client.notice(&self.id, format!("your answer was not stored: {error}")).await,
        }
    }

    /// Gives the settings as they then are.
    pub async fn set_option(&self, option: &str, value: &str) -> Result<Settings> {
        let _order = self.prompts.order.lock().await;
        let now = self.engine.summary(&self.id).await.map_err(refused)?.settings;
        let change = self.menu.choose(option, value, &now)?;
        Ok(self.engine.update(&self.id, change).await.map_err(refused)?.settings)
    }

    /// Ends the editor's prompts, and detaches its files and MCP servers from the session.
    pub async fn close(&self) {
        self.leaving.cancel();
        drop(self.prompts.unanswered.write().await);
        self.unfollowed.cancel();
        self.engine.set_editor(&self.id, None);
        self.engine.set_session_mcp_servers(&self.id, Default::default()).await;
    }
}
