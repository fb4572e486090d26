//! Follows one prompt from the queue to the end of its turn, and gets its asks answered.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tidecode_client::{Client, JournalFrame, JournalReader};
use tidecode_core::model::Usage;
use tidecode_core::permission::{Approval, Permission};
use tidecode_core::session::{Answer, Ask, AskId, Event, Failure, FailureKind, Prompt, SessionId, Subject};
use tidecode_core::tool::Detail;

use super::refusals::Refusals;
use super::{Console, Halt, HaltReason, LineInput, Skin};

type NextFrame = Option<Result<JournalFrame, tidecode_client::Error>>;

pub struct TurnFollower<'a> {
    pub client: &'a Client,
    pub session: &'a SessionId,
    pub prompt: Prompt,
    pub skin: &'a mut dyn Skin,
    pub console: &'a mut Console,
    pub input: &'a mut LineInput,
    pub refusals: &'a mut Refusals,
    pub seen: TurnObservation,
}

/// What the journal has told of the turn so far.
#[derive(Default)]
pub struct TurnObservation {
    frames: Option<BoxStream<'static, Result<JournalFrame, tidecode_client::Error>>>,
    started: bool,
    phase: Phase,
    /// Oldest first. Only the first is ever put to anybody.
    asks: VecDeque<Ask>,
    presented: bool,
    /// The approvals whose answer is not in the journal yet.
    approvals: HashMap<AskId, Box<Approval>>,
    /// The text of the latest step.
    pub reply: String,
    pub usage: Usage,
    pub cost: f64,
    pub end: Option<Result<(), Failure>>,
}

/// What a silent turn waits for.
#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Start,
    Model,
    Thinking,
    Writing,
    Retry,
    Calls,
}

impl Phase {
    fn after(self, event: &Event) -> Self {
        match event {
            Event::TurnStarted { .. } | Event::StepStarted { .. } => Self::Model,
            Event::ReasoningDelta { .. } => Self::Thinking,
            Event::TextDelta { .. } | Event::ToolCallStarted { .. } => Self::Writing,
            Event::RetryScheduled { .. } => Self::Retry,
            Event::ToolCallRunning { .. } => Self::Calls,
            _ => self,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Start => "waiting for MCP servers, plugins or the model to start",
            Self::Model => "waiting for the model",
            Self::Thinking => "the model is thinking",
            Self::Writing => "the model is writing",
            Self::Retry => "trying the model again",
            Self::Calls => "running",
        }
    }
}

impl TurnFollower<'_> {
    /// Returns when the turn has ended, one way or another. After an error it may still be running.
    pub async fn follow(&mut self, journal: JournalReader) -> Result<()> {
        let after = self.client.prompt(self.session, &self.prompt).await?;
        self.seen.frames = Some(journal.after(after));
        while self.seen.end.is_none() {
            // Whatever has arrived is taken in first, so that it costs one write.
            let ready = if self.console.is_full() { None } else { self.seen.next().now_or_never() };
            if let Some(frame) = ready {
                self.take(frame)?;
                continue;
            }
            self.raise_ask().await?;
            self.console.flush().await.map_err(Halt::unwritable)?;
            let listening = self.seen.presented;
            tokio::select! {
                frame = self.seen.next() => self.take(frame)?,
                line = self.input.line(), if listening => self.handle_line(line).await?,
                () = self.console.silence(), if !listening => self.console.show_waiting(self.seen.phase.words()),
            }
        }
        Ok(())
    }

    /// Stops this prompt, and no other that shares its session.
    pub async fn cancel(&mut self) -> Result<()> {
        // Cancelling rejects pending approvals, which must not be reported as refusals.
        self.seen.approvals.clear();
        self.client.cancel(self.session, &self.prompt.message_id).await?;
        while self.seen.frames.is_some() && self.seen.end.is_none() {
            let frame = self.seen.next().await;
            self.take(frame)?;
        }
        Ok(())
    }

    fn take(&mut self, frame: NextFrame) -> Result<()> {
        let frame = frame.context("the session was deleted")??;
        let event = &frame.record.event;
        let seen = &mut self.seen;
        let failed = |kind, message| Some(Err(Failure::new(kind, message)));
        match event {
            Event::TurnStarted { turn_id, .. } => seen.started = *turn_id == self.prompt.message_id,
            Event::PromptWithdrawn { message_id } if *message_id == self.prompt.message_id => {
                seen.end = failed(FailureKind::Cancelled, "the prompt was withdrawn before its turn");
            }
            // A model may have to be downloaded before the turn can start.
            Event::Warning { message } if !seen.started => self.console.notice(message),
            _ => {}
        }
        if !seen.started {
            return Ok(());
        }
        seen.phase = seen.phase.after(event);
        self.skin.show(&frame, self.console);
        seen.asks.extend(event.ask().cloned());
        if let Some(Ask { id, subject: Subject::Approval(approval), .. }) = event.ask() {
            seen.approvals.insert(id.clone(), approval.clone());
        }
        if let Some((id, answer)) = event.answer() {
            seen.settled(id);
            if let (Some(approval), Answer::Reject { .. }) = (seen.approvals.remove(id), answer) {
                self.refusals.rejected(&approval);
            }
        }
        match event {
            Event::StepStarted { .. } | Event::StreamInterrupted { .. } => seen.reply.clear(),
            Event::TextDelta { text } => seen.reply.push_str(text),
            Event::ToolCallCompleted { outcome, .. } if outcome.detail == Some(Detail::Denied) => {
                self.refusals.denied(&outcome.output);
            }
            Event::TurnCompleted { usage, cost }
            | Event::TurnCancelled { usage, cost }
            | Event::TurnRefused { usage, cost }
            | Event::TurnFailed { usage, cost, .. } => {
                seen.usage = *usage;
                seen.cost = *cost;
                seen.end = match event {
                    Event::TurnCancelled { .. } => failed(FailureKind::Cancelled, "the turn was cancelled"),
                    Event::TurnRefused { .. } => failed(FailureKind::Provider, "the model refused to answer"),
                    Event::TurnFailed { failure, .. } => Some(Err(failure.clone())),
                    _ => Some(Ok(())),
                };
            }
            _ => {}
        }
        Ok(())
    }

    /// Presents the oldest ask. If nobody can answer it, the skin's default answer applies.
    async fn raise_ask(&mut self) -> Result<()> {
        while let Some(ask) = self.seen.asks.front().filter(|_| !self.seen.presented).cloned() {
            if !self.skin.is_attended(&ask) {
                let answer = self.skin.unanswered(&ask)?;
                self.answer(&ask, answer).await?;
                continue;
            }
            // The answer to an earlier ask may have settled this one too.
            let pending = self.is_pending(&ask).await;
            if pending
                .map_err(|error| halt(HaltReason::AskLookupFailed, &ask, "cannot read the pending request", error))?
            {
                self.skin.present(&ask, self.console);
                self.seen.presented = true;
            } else {
                self.seen.settled(&ask.id);
            }
        }
        Ok(())
    }

    async fn handle_line(&mut self, line: Option<Result<String, String>>) -> Result<()> {
        let Some(ask) = self.seen.asks.front().cloned() else { return Ok(()) };
        let heard = match line {
            Some(line) => line.and_then(|line| self.skin.handle_line(&ask, &line, self.console)),
            None => Ok(Some(self.skin.unanswered(&ask)?)),
        };
        match heard {
            Ok(Some(answer)) => self.answer(&ask, answer).await?,
            Ok(None) => {}
            Err(message) => self.skin.report_bad_line(&message, self.console),
        }
        Ok(())
    }

    async fn answer(&mut self, ask: &Ask, answer: Answer) -> Result<(), Halt> {
        if let Err(error) = self.client.answer(&ask.id, &answer).await
            && self.is_pending(ask).await.unwrap_or(true)
        {
            let dir = matches!(&ask.subject, Subject::Approval(approval) if approval.permission == Permission::ExternalDirectory);
            let declined = dir && matches!(answer, Answer::Reject { .. });
            let reason = if declined { HaltReason::FolderAnswerRefused } else { HaltReason::AnswerRefused };
            return Err(halt(reason, ask, "the server did not take the answer", error));
        }
        self.seen.settled(&ask.id);
        Ok(())
    }

    /// Asks the session that owns the ask: a subagent's parent learns of the answer later.
    async fn is_pending(&self, ask: &Ask) -> Result<bool, tidecode_client::Error> {
        let owner = ask.id.session().unwrap_or_default();
        Ok(self.client.summary(&owner).await?.asks.iter().any(|(_, pending)| pending.id == ask.id))
    }
}

impl TurnObservation {
    /// Forgets an ask that no longer waits, whoever answered it.
    fn settled(&mut self, id: &AskId) {
        self.presented &= self.asks.front().is_some_and(|ask| ask.id != *id);
        self.asks.retain(|ask| ask.id != *id);
    }

    async fn next(&mut self) -> NextFrame {
        self.frames.as_mut()?.next().await
    }
}

fn halt(reason: HaltReason, ask: &Ask, what: &str, error: tidecode_client::Error) -> Halt {
    Halt { reason, call_id: Some(ask.call_id.clone()), message: format!("{what}: {error}") }
}
