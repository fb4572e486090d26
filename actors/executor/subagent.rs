//! A `task` call: a turn in a child session, whose asks and spending are passed up to the parent.

use futures::{FutureExt, StreamExt};
use tidecode_core::agent::AgentMode;
use tidecode_core::model::Finish;
use tidecode_core::session::machine::CallUpdate;
use tidecode_core::session::{
    Command, Content, Event, Failure, FailureKind, Frame, MessageId, Projection, Prompt, PromptOptions, Removal,
    SessionId, Settings, State, Summary, Task,
};
use tidecode_core::tool::{Outcome, add_note};
use tidecode_tools::Job;
use tidecode_workspace::worktree;

use super::{CallContext, interrupted};
use crate::trees::Reservation;
use crate::{Deltas, Error, NewSession};

/// What a parent must hear of its subagent. Every batch is also a reason to look at the subagent's state.
#[derive(Default)]
struct ForParent(Option<Vec<Event>>);

impl Projection for ForParent {
    type Output = Vec<Event>;

    fn push(&mut self, Frame { record, .. }: Frame<'_>) {
        let event = &record.event;
        if event.spent().is_some() || event.answer().is_some() {
            self.0.get_or_insert_default().push(event.clone());
        } else if event.ends_turn() || event.ask().is_some() || matches!(event, Event::PromptWithdrawn { .. }) {
            self.0.get_or_insert_default();
        }
    }

    fn take(&mut self) -> Option<(Vec<Event>, usize)> {
        let events = self.0.take()?;
        let bytes = events.iter().map(Event::bytes).sum();
        Some((events, bytes))
    }
}

impl CallContext {
    /// Room in the tree, if the job needs a new session. It comes before any other work for the call.
    pub(super) async fn reserve_child(&self, job: &Job) -> Result<Option<Reservation>, Outcome> {
        let Job::Delegate(task) = job else { return Ok(None) };
        if task.resume.is_some() || self.subagent.is_some() {
            return Ok(None);
        }
        let error = match self.services.factory.reserve_child(&self.context.session).await {
            Ok(mut reservation) => {
                reservation.wait_for_turn().await;
                return Ok(Some(reservation));
            }
            Err(error) => error,
        };
        // Nobody watches a subagent, and hundreds that each tried again would cost a great deal.
        if matches!(error, Error::Invalid(_)) && self.session_rights.parent.is_some() {
            self.report(CallUpdate::StopTurn(Failure::new(FailureKind::Limit, error.to_string())));
        }
        Err(not_started(error))
    }

    pub(super) async fn delegate(
        &self,
        mut task: Task,
        mut reservation: Option<Reservation>,
    ) -> Result<Outcome, Outcome> {
        let child = match &self.subagent {
            Some(child) => child.clone(),
            None => self.start_child(&task, reservation.as_mut()).await?,
        };
        // A resumed subagent keeps its agent.
        if task.resume.is_some()
            && let Ok(summary) = self.services.sessions.summary(&child).await
        {
            task.agent = summary.settings.agent.unwrap_or(task.agent);
        }
        let message_id = MessageId::of_task(&self.step, &self.call);
        let prompt = Prompt {
            message_id: message_id.clone(),
            options: self.child_options(&task),
            content: vec![Content::Text { text: task.prompt }],
        };
        let outcome = tokio::select! {
            biased;
            // The child shuts down by itself, and a server's is left to go on.
            () = self.services.closing.cancelled() => return Err(interrupted("Interrupted: tidecode shut down.")),
            () = self.cancel.cancelled() => {
                // A session that has failed or lost its claim goes on elsewhere, and waits there for this child.
                if !self.session.connected() {
                    return Err(interrupted("Interrupted: the session has moved."));
                }
                self.stop_child(&child, &message_id).await;
                self.adopt_changes(&child, message_id).await;
                return Err(interrupted(&format!("Interrupted: the subagent was stopped (task_id: {child}).")));
            }
            outcome = self.follow(&child, prompt, reservation) => outcome,
        };
        self.adopt_changes(&child, message_id).await;
        let outcome = outcome.unwrap_or_else(|error| Outcome::failed(format!("The subagent failed: {error}")));
        let mut output = format!(
            "{}\n\n(task_id: {child})",
            self.setup.tool_set.toolbox.environment().limits().clip(&outcome.output)
        );
        if let Ok(Summary { directory, .. }) = self.services.sessions.summary(&child).await
            && let Some(top) = worktree::containing(&directory).filter(|_| directory != self.context.directory)
        {
            add_note(&mut output, format_args!("its work is not merged; it is in the git worktree {}", top.display()));
        }
        Ok(Outcome { title: task.description, output, ..outcome })
    }

    async fn start_child(&self, task: &Task, reservation: Option<&mut Reservation>) -> Result<SessionId, Outcome> {
        let depth_max = self.setup.project.config.subagent_depth as usize;
        if self.session_rights.ancestors(&self.services.sessions).await.map_err(Outcome::failed)?.len() >= depth_max {
            return Err(Outcome::failed(format!("Subagents nest {depth_max} deep at most. Do this work yourself.")));
        }
        // A slash command may name any agent, but the model only a subagent.
        let agent = self.setup.project.agent(Some(&task.agent), self.session_rights.options.safe_mode);
        if agent.is_ok_and(|it| it.mode == AgentMode::Primary)
            && self.session_rights.options.subtask.as_deref() != Some(task)
        {
            return Err(Outcome::failed(format!("`{}` is not a subagent. Use one that is listed.", task.agent)));
        }
        let parent = Some(self.context.session.clone());
        if let Some(child) = &task.resume
            && !self.services.sessions.summary(child).await.is_ok_and(|child| child.parent == parent)
        {
            return Err(Outcome::failed(format!("{child} is not the task_id of an earlier task in this session.")));
        }
        self.report_and_wait(CallUpdate::Cleared, false).await?;
        let child = match reservation {
            None => {
                let child = task.resume.clone().ok_or_else(Outcome::not_run)?;
                self.forget_undone_turns(&child).await.map_err(not_started)?;
                child
            }
            Some(reservation) => {
                // No session is made for a turn that would be refused.
                let user = self.services.sessions.summary(&self.context.session).await.map_err(not_started)?.user;
                reservation.slot = self.services.load.admit(0, user.as_ref()).map_err(not_started)?;
                let title = Some(task.description.clone());
                let agent = Some(task.agent.clone());
                let settings = Settings { title, agent, worktree: task.worktree, ..Settings::default() };
                let new = NewSession { directory: self.context.directory.clone(), parent, settings };
                self.services.factory.create_child(reservation, new).await.map_err(not_started)?.id
            }
        };
        self.report_and_wait(CallUpdate::SubagentStarted(child.clone()), true).await?;
        Ok(child)
    }

    /// An undo in the parent also reverted the files of the child's turns, so those turns leave its history.
    async fn forget_undone_turns(&self, child: &SessionId) -> Result<(), Error> {
        let ids = |state: &State| state.messages.iter().map(|message| message.id().clone()).collect::<Vec<_>>();
        let ids = self.services.sessions.read(child, ids).await?;
        let last_kept =
            move |parent: &State| ids.windows(2).find(|pair| parent.has_dropped_task(&pair[1])).map(|it| it[0].clone());
        match self.services.sessions.read(&self.context.session, last_kept).await? {
            Some(last) => self.services.sessions.command(child, Command::Remove(Removal::After(last))).await.map(drop),
            None => Ok(()),
        }
    }

    fn child_options(&self, task: &Task) -> PromptOptions {
        let parent = self.session_rights.options.clone();
        let settings = &self.session_rights.settings;
        let model_of = |agent: Option<&str>| self.setup.project.agent(agent, parent.safe_mode).ok()?.model.clone();
        let has_own_model = model_of(Some(&task.agent)).is_some();
        let inherited = model_of(self.session_rights.agent.as_deref());
        let agent = self.setup.project.agent(Some(&task.agent), parent.safe_mode).ok();
        let current = self.setup.model.as_ref().map(|model| &model.key);
        let preferred =
            agent.zip(current).and_then(|(agent, current)| agent.preferred_model(&self.setup.project.config, current));
        let mut tools = parent.tools;
        tools.extend(["plan_enter", "plan_exit"].map(|tool| (tool.to_owned(), false)));
        PromptOptions {
            agent: Some(task.agent.clone()),
            model: preferred.or(parent.model).or(settings.model.clone()).or(inherited).filter(|_| !has_own_model),
            effort: parent.effort.or(settings.effort),
            tools,
            undeclared_tools: parent.undeclared_tools,
            skip_asks: parent.skip_asks,
            extra_dirs: parent.extra_dirs,
            safe_mode: parent.safe_mode,
            trust: parent.trust,
            from_model: parent.subtask.is_none_or(|typed| typed.prompt != task.prompt),
            ..PromptOptions::default()
        }
    }

    async fn follow(
        &self,
        child: &SessionId,
        prompt: Prompt,
        mut reservation: Option<Reservation>,
    ) -> Result<Outcome, Error> {
        let turn = prompt.message_id.clone();
        let mut events = self.services.sessions.watch::<ForParent>(child, None, Deltas::Apart).await?;
        let slot = reservation.as_mut().and_then(|reservation| reservation.slot.take());
        self.services.sessions.prompt_with_slot(child, prompt, slot).await?;
        drop(reservation);
        loop {
            let turn = turn.clone();
            let look = move |state: &State| {
                let asks = state.summary.asks.iter().map(|(_, ask)| ask.clone()).collect();
                (asks, (!state.is_pending(&turn)).then(|| outcome_of(state, &turn)))
            };
            let (asks, outcome) = self.services.sessions.read(child, look).await?;
            // A read is answered after the events before it have gone out. Pass those up first, and
            // read again, since there may be later ones among them.
            let mut quiet = true;
            while let Some(Some(batch)) = tokio::task::unconstrained(events.next()).now_or_never() {
                self.pass_up(batch?.output());
                quiet = false;
            }
            match outcome {
                Some(outcome) => return Ok(outcome),
                None if quiet => self.report(CallUpdate::SubagentAsks(asks)),
                None => continue,
            }
            match events.next().await {
                Some(batch) => self.pass_up(batch?.output()),
                None => events = self.services.sessions.watch::<ForParent>(child, None, Deltas::Apart).await?,
            }
        }
    }

    /// Passes up what the child spends in stopping: the request that is cut short has a cost.
    async fn stop_child(&self, child: &SessionId, turn: &MessageId) {
        let sessions = &self.services.sessions;
        let events = sessions.watch::<ForParent>(child, None, Deltas::Apart).await;
        let _ = sessions.cancel(child, turn).await;
        let Ok(mut events) = events else { return };
        // A read is answered after the events before it have gone out.
        let _ = sessions.read(child, |_| ()).await;
        while let Some(Some(Ok(batch))) = tokio::task::unconstrained(events.next()).now_or_never() {
            for (usage, cost) in batch.output().iter().filter_map(Event::spent) {
                self.report(CallUpdate::SubagentSpent(usage, cost));
            }
        }
    }

    fn pass_up(&self, events: &[Event]) {
        for event in events {
            if let Some((usage, cost)) = event.spent() {
                self.report(CallUpdate::SubagentSpent(usage, cost));
            } else if let Some((ask, answer)) = event.answer() {
                self.report(CallUpdate::SubagentAnswered(ask.clone(), answer.clone()));
            }
        }
    }
}

fn not_started(error: Error) -> Outcome {
    Outcome::failed(format!("The subagent could not start: {error}"))
}

fn outcome_of(state: &State, turn: &MessageId) -> Outcome {
    let Some(last) = state.steps().rfind(|step| step.turn_id == *turn) else {
        return Outcome::failed("The subagent was stopped before it began.");
    };
    match &state.last_failure {
        Some((failed, failure)) if failed == turn && failure.kind == FailureKind::Cancelled => {
            Outcome::failed("The user stopped the subagent.")
        }
        Some((failed, failure)) if failed == turn => Outcome::failed(format!("The subagent failed: {failure}")),
        _ if last.finish == Some(Finish::Refusal) => Outcome::failed("The subagent's model refused to answer."),
        _ => Outcome::completed(last.text()),
    }
}
