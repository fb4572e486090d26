//! Starting turns, answering their asks, and ending them.

use futures::future::join_all;
use tidecode_core::session::{Answer, AskId, Command, MessageId, Prompt, Scope, Seq, SessionId};
use tidecode_store as store;
use tracing::info;

use super::Engine;
use crate::{Error, blocking};

impl Engine {
    /// Returns once the prompt is stored. All its events come after the number returned.
    pub async fn prompt(&self, id: &SessionId, prompt: Prompt) -> Result<Seq, Error> {
        self.check_owner(id).await?;
        self.check_trust(prompt.options.trust)?;
        let message = prompt.message_id.clone();
        self.check_turns(id, move |state| state.is_busy() || state.position(&message).is_some()).await?;
        let prompt = self.expand(id, prompt).await?;
        let _entry = self.intake.enter(&self.load)?;
        self.sessions.prompt(id, prompt).await
    }

    /// Returns once the prompt's turn has ended, or it is known to get none.
    pub async fn wait(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        self.check_owner(id).await?;
        self.sessions.wait(id, prompt).await
    }

    /// Withdraws every queued prompt, in child sessions too, and returns once the running turns have stopped.
    pub async fn abort(&self, id: &SessionId) -> Result<(), Error> {
        self.abort_alone(id).await?;
        // Its subagents have stopped with it. These are the children that a client prompted.
        let root = id.clone();
        let children = self.store(move |connection| store::trees::busy_below(connection, &root)).await?;
        for aborted in join_all(children.iter().map(|child| self.abort_alone(child))).await {
            match aborted {
                Ok(()) | Err(Error::NotFound(_) | Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub(super) async fn abort_alone(&self, id: &SessionId) -> Result<(), Error> {
        let turn = self.read(id, |state| state.turn.as_ref().map(|turn| turn.id.clone())).await?;
        self.command(id, Command::Abort).await?;
        let Some(turn) = turn else { return Ok(()) };
        info!(user = self.log_name(), session = %id, %turn, "abort requested");
        self.sessions.wait_for_stop(id, &turn).await
    }

    /// Withdraws one prompt or stops its turn, and returns once that is done. Other prompts go on.
    pub async fn cancel(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        self.command(id, Command::Cancel(prompt.clone())).await?;
        info!(user = self.log_name(), session = %id, turn = %prompt, "abort requested");
        self.sessions.wait_for_stop(id, prompt).await
    }

    /// Takes a prompt out of the queue, unless its turn has started.
    pub async fn withdraw(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        self.command(id, Command::Withdraw(prompt.clone())).await.map(drop)
    }

    /// Settles an ask, which lets its turn go on.
    pub async fn answer(&self, ask: &AskId, answer: Answer) -> Result<(), Error> {
        let id = ask.session().ok_or_else(|| Error::NotFound(format!("no ask {ask} is waiting")))?;
        // Otherwise any number of turns could be parked, and then let go together.
        let waiting = ask.clone();
        self.check_turns(&id, move |state| state.ask(&waiting).is_none()).await?;
        let decision = decision(&answer);
        let scope = if let Answer::Approve { scope } = &answer { scope.clone() } else { Scope::Once };
        self.command(&id, Command::Answer(ask.clone(), answer)).await?;
        info!(user = self.log_name(), session = %id, %ask, decision, "ask answered");
        if !matches!(scope, Scope::Once | Scope::Reply | Scope::Covered) {
            self.settle_covered(&id).await;
        }
        if matches!(scope, Scope::Always | Scope::Save(_) | Scope::Prefix { save: true, .. }) {
            let directory = self.sessions.summary(&id).await.map(|summary| summary.directory);
            let paths = self.paths.clone();
            if let Ok(Ok(root)) = blocking(move || directory.map(|directory| paths.project_root(&directory))).await {
                self.settle_all_covered(Some(root));
            }
        }
        Ok(())
    }
}

/// An answer for the log, without the user's words.
fn decision(answer: &Answer) -> &'static str {
    match answer {
        Answer::Approve { scope: Scope::Once | Scope::Covered } => "approved once",
        Answer::Approve { scope: Scope::Reply } => "approved with the rest of its reply",
        Answer::Approve { scope: Scope::Always | Scope::Save(_) | Scope::Prefix { save: true, .. } } => {
            "approved always"
        }
        Answer::Approve { scope: Scope::Grant(_) | Scope::Prefix { .. } } => "approved for the session",
        Answer::Approve { scope: Scope::Auto } => "approved, with mode auto",
        Answer::AcceptPlan { .. } => "accepted",
        Answer::Reply { .. } => "replied",
        Answer::Reject { .. } => "rejected",
    }
}
