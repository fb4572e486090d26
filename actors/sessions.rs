//! Requests to any session's actor, through the Registry. Users' access is not checked here.

use std::time::Duration;

use actix::Addr;
use tidecode_core::session::machine::Identity;
use tidecode_core::session::ownership::{Input, SessionRequest};
use tidecode_core::session::{Command, MessageId, Projection, ProjectionKind, Prompt, Seq, SessionId, State, Summary};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::Error;
use crate::executor::CANCEL_GRACE;
use crate::load::TurnSlot;
use crate::registry::{Registry, Route};
use crate::session::Requester;
use crate::storage::Storage;
use crate::watch::{self, Deltas, Watch};

#[derive(Clone)]
pub struct Sessions {
    pub registry: Addr<Registry>,
    pub storage: Storage,
    pub me: Identity,
}

impl Sessions {
    pub fn tell(&self, id: &SessionId, input: Input<Requester>) {
        self.registry.do_send(Route(id.clone(), input));
    }

    pub async fn request(&self, id: &SessionId, request: SessionRequest) -> Result<Seq, Error> {
        let (client, answer) = Requester::new();
        self.tell(id, Input::Request(request, client));
        answer.await.map_err(Error::lost)?
    }

    /// Returns once the command is stored. All its events come after the number returned.
    pub async fn command(&self, id: &SessionId, command: Command) -> Result<Seq, Error> {
        self.request(id, SessionRequest::Command(command)).await
    }

    /// Does not expand slash commands.
    pub async fn prompt(&self, id: &SessionId, prompt: Prompt) -> Result<Seq, Error> {
        self.prompt_with_slot(id, prompt, None).await
    }

    /// The prompt's turn takes over `slot`, so that no other turn can take its place meanwhile.
    pub async fn prompt_with_slot(&self, id: &SessionId, prompt: Prompt, slot: Option<TurnSlot>) -> Result<Seq, Error> {
        let process = self.me.process.to_string();
        let command = Command::Prompt { prompt: Box::new(prompt), process, resumable: self.me.server };
        let (client, answer) = Requester::new();
        self.tell(id, Input::Request(SessionRequest::Command(command), Requester { slot, ..client }));
        answer.await.map_err(Error::lost)?
    }

    /// `look` runs on the session's actor.
    pub async fn read<T: Send + 'static>(
        &self,
        id: &SessionId,
        look: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, value) = oneshot::channel();
        let (client, answer) = Requester::new();
        let look = Box::new(move |state: &State| drop(sender.send(look(state))));
        self.tell(id, Input::Request(SessionRequest::Read, Requester { look: Some(look), ..client }));
        answer.await.map_err(Error::lost)??;
        value.await.map_err(Error::lost)
    }

    pub async fn summary(&self, id: &SessionId) -> Result<Summary, Error> {
        self.read(id, |state| state.summary.clone()).await
    }

    pub async fn watch<P: Projection>(
        &self,
        id: &SessionId,
        after: Option<Seq>,
        deltas: Deltas,
    ) -> Result<Watch<P>, Error> {
        let (watcher, live) = watch::queue();
        let request =
            SessionRequest::Watch { after, projection: ProjectionKind::of::<P>(), watcher: Box::new(watcher) };
        let head = self.request(id, request).await?;
        let missed = after.filter(|after| *after < head).map(|after| after + 1..=head);
        let replay = missed.map(|missed| watch::replay::<P>(self.storage.clone(), id.clone(), deltas, missed));
        Ok(Watch::new(head, replay, live))
    }

    pub async fn wait(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        loop {
            let (client, answer) = Requester::new();
            self.tell(id, Input::Request(SessionRequest::Wait(prompt.clone()), client));
            match answer.await {
                Ok(ended) => return ended.map(drop),
                Err(lost) if !self.registry.connected() => return Err(Error::lost(lost)),
                // The session's actor failed. Its turn goes on in the next.
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    pub async fn cancel(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        self.command(id, Command::Cancel(prompt.clone())).await?;
        self.wait_for_stop(id, prompt).await
    }

    /// The command is stored, so it holds even if the turn's process is too busy to act on it now.
    pub async fn wait_for_stop(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        timeout(2 * CANCEL_GRACE, self.wait(id, prompt)).await.unwrap_or(Ok(()))
    }

    /// Whether a `task` call sent `prompt` to a child of `parent`, and a turn above has stopped waiting for it.
    /// A crash may have kept that stop from reaching the child.
    pub async fn is_task_abandoned(&self, mut parent: SessionId, mut prompt: MessageId) -> Result<bool, Error> {
        loop {
            let look = move |state: &State| {
                let turn = state.turn.as_ref().map(|turn| turn.id.clone());
                (state.waits_for_task(&prompt), state.summary.parent.clone().zip(turn))
            };
            match self.read(&parent, look).await? {
                (Some(true), Some(above)) => (parent, prompt) = above,
                (waits, _) => return Ok(waits == Some(false)),
            }
        }
    }
}
