//! The task that follows one session for the editor, whichever process runs its turns.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    AvailableCommandsUpdate, ConfigOptionUpdate, Cost, CurrentModeUpdate, SessionNotification, SessionUpdate,
    StopReason, UsageUpdate,
};
use futures::StreamExt;
use tidecode_actors::mcp::McpCommand;
use tidecode_actors::{Deltas, Error};
use tidecode_core::model::ModelKey;
use tidecode_core::session::{Answer, Ask, AskId, Message, MessageId, Seq, Settings, State};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::asks::{Asking, Unanswered};
use crate::dialect::{self, AcpItem, AcpProjection, EditorEvent, Spent, TurnEnding, wire_id};
use crate::session::AcpSession;
use crate::{error, history, options};

/// Nothing waits for the prompts of MCP servers, so a slow one gets this long to start.
const MCP_START_WAIT: Duration = Duration::from_secs(30);

fn offer_commands(session: &AcpSession, prompts: Vec<McpCommand>) {
    let commands = SessionUpdate::AvailableCommandsUpdate(AvailableCommandsUpdate::new(session.menu.commands(prompts)));
    // This fails only on a connection that is ending.
    let _ = session.client.link.send_notification(SessionNotification::new(wire_id(&session.id), commands));
}

async fn offer_mcp_prompts(session: Rc<AcpSession>) {
    let listing = session.engine.mcp_commands(&session.menu.project.directory, Some(&session.id), MCP_START_WAIT);
    if let Some(Ok(prompts)) = session.unfollowed.run_until_cancelled(listing).await
        && !prompts.is_empty()
    {
        offer_commands(&session, prompts);
    }
}

pub struct Follower {
    session: Rc<AcpSession>,
    /// The editor has everything up to this event.
    seq: Seq,
    turn: Option<MessageId>,
    settings: Settings,
    /// Those that were waiting when the editor opened the session.
    earlier_asks: Vec<Ask>,
    /// What is on the user's screen. Dropping a guard withdraws its ask.
    asking: HashMap<AskId, DropGuard>,
    /// What there is to say of the project's config, kept for the first turn.
    notices: Vec<String>,
    context_size: Option<(ModelKey, u64)>,
}

impl Follower {
    /// Goes on from `state`.
    pub fn new(session: Rc<AcpSession>, state: &State) -> Self {
        Self {
            seq: state.seq,
            turn: state.turn.as_ref().map(|turn| turn.id.clone()),
            settings: state.summary.settings.clone(),
            earlier_asks: state.summary.asks.iter().map(|(_, ask)| ask.clone()).collect(),
            asking: HashMap::new(),
            notices: session.menu.project.notices.clone(),
            context_size: None,
            session,
        }
    }

    /// Shows all that led to `state`.
    pub async fn replay(&mut self, state: &State) {
        for message in &state.messages[..state.not_undone()] {
            self.send(history::replay(message, state)).await;
        }
        self.send((!state.todos.is_empty()).then(|| dialect::plan(&state.todos))).await;
        if let Some(spent) = Spent::of(state) {
            self.show_usage(spent).await;
        }
    }

    /// For once the response that opens the session is given: an editor ignores what comes before.
    pub fn start(mut self) {
        let session = Rc::clone(&self.session);
        offer_commands(&session, Vec::new());
        actix::spawn(offer_mcp_prompts(Rc::clone(&session)));
        actix::spawn(async move {
            let _unfollowed = session.unfollowed.drop_guard_ref();
            if let Some(error) = session.unfollowed.run_until_cancelled(self.follow()).await {
                session.prompts.fail_all(&error);
            }
        });
    }

    /// Ends when the session is deleted or cannot be read.
    async fn follow(&mut self) -> Error {
        for ask in std::mem::take(&mut self.earlier_asks) {
            self.ask(ask).await;
        }
        let mut after = Some(self.seq);
        // A watch ends when the editor falls too far behind. The next one catches up from the journal.
        loop {
            let mut watch =
                match self.session.engine.watch::<AcpProjection>(&self.session.id, after, Deltas::Apart).await {
                    Ok(watch) => watch,
                    Err(error) => return error,
                };
            after = after.or(Some(watch.head));
            while let Some(batch) = watch.next().await {
                match batch {
                    Ok(batch) => {
                        after = Some(batch.last);
                        self.pass_on(batch.output()).await;
                    }
                    // The store failed, and what it did not take is gone.
                    Err(error) => {
                        self.session.prompts.fail_all(&error);
                        self.asking.clear();
                        after = None;
                        break;
                    }
                }
            }
        }
    }

    /// Sends the editor's lines as they are, and acts on each signal in its place among them.
    async fn pass_on(&mut self, items: &[AcpItem]) {
        for item in items {
            match item {
                AcpItem::Lines(lines) => _ = self.session.client.output.send(lines.clone()).await,
                AcpItem::Signal(signal) => self.act(signal.clone()).await,
            }
        }
    }

    async fn act(&mut self, signal: EditorEvent) {
        let session = Rc::clone(&self.session);
        match signal {
            EditorEvent::TurnStarted(id) => {
                self.turn = Some(id.clone());
                self.show_prompt(id).await;
                for notice in std::mem::take(&mut self.notices) {
                    session.client.notice(&session.id, notice).await;
                }
            }
            EditorEvent::Joined(id) => self.show_prompt(id).await,
            EditorEvent::Withdrawn(id) => session.prompts.end(&id, Ok(StopReason::Cancelled)),
            EditorEvent::Asked(ask) => self.ask(ask).await,
            EditorEvent::Settled(id) => drop(self.asking.remove(&id)),
            EditorEvent::SettingsChanged(settings) => self.show_settings(settings).await,
            EditorEvent::Spent(spent) => self.show_usage(spent).await,
            EditorEvent::Notice(text) => session.client.notice(&session.id, text).await,
            EditorEvent::TurnEnded(ending) => self.end_turn(ending).await,
        }
    }

    async fn send(&self, updates: impl IntoIterator<Item = SessionUpdate>) {
        self.session.client.update(&self.session.id, updates).await;
    }

    /// The editor shows its own prompts itself.
    async fn show_prompt(&self, id: MessageId) {
        if !self.session.prompts.contains(&id) {
            let choose = move |state: &State| Ok(state.position(&id).map_or(0..0, |at| at..at + 1));
            let look = |state: &State, messages: &[Message]| {
                messages.iter().flat_map(|message| history::replay(message, state)).collect::<Vec<_>>()
            };
            self.send(self.session.engine.read_messages(&self.session.id, choose, look).await.unwrap_or_default())
                .await;
        }
    }

    async fn show_settings(&mut self, settings: Settings) {
        let mode = options::mode_id(&settings);
        let changed = mode != options::mode_id(&self.settings);
        let mode = changed.then(|| SessionUpdate::CurrentModeUpdate(CurrentModeUpdate::new(mode)));
        let options = ConfigOptionUpdate::new(self.session.menu.options(&settings));
        self.settings = settings;
        self.send(mode.into_iter().chain([SessionUpdate::ConfigOptionUpdate(options)])).await;
    }

    async fn show_usage(&mut self, Spent { model, context_tokens, cost }: Spent) {
        if self.context_size.as_ref().is_none_or(|(known, _)| *known != model) {
            let size = options::context_size(&self.session.engine, &self.session.menu.project.config, &model).await;
            self.context_size = size.map(|size| (model, size));
        }
        let Some((_, size)) = self.context_size else { return };
        let usage = UsageUpdate::new(context_tokens, size).cost((cost > 0.0).then(|| Cost::new(cost, "USD")));
        self.send([SessionUpdate::UsageUpdate(usage)]).await;
    }

    async fn end_turn(&mut self, ending: TurnEnding) {
        self.asking.clear();
        let result = match ending {
            TurnEnding::Completed => Ok(StopReason::EndTurn),
            TurnEnding::Refused => Ok(StopReason::Refusal),
            TurnEnding::Failed(failure) => error::stop_reason(failure),
        };
        let AcpSession { id, client, prompts, .. } = &*self.session;
        match (self.turn.take().filter(|turn| prompts.contains(turn)), result) {
            (Some(turn), result) => prompts.end(&turn, result),
            (None, Err(error)) => client.notice(id, format!("the turn failed: {}", error.message)).await,
            (None, Ok(_)) => {}
        }
    }

    async fn ask(&mut self, ask: Ask) {
        let session = Rc::clone(&self.session);
        let withdrawn = CancellationToken::new();
        let call = Asking::new(&session.client, &session.id, &session.menu.project.directory, &ask).introduction();
        self.send(call).await;
        self.asking.insert(ask.id.clone(), withdrawn.clone().drop_guard());
        actix::spawn(async move {
            let asking = Asking::new(&session.client, &session.id, &session.menu.project.directory, &ask);
            match withdrawn.run_until_cancelled(asking.put()).await {
                Some(Ok(answer)) => session.answer(&ask.id, answer).await,
                Some(Err(Unanswered::Failed(cause))) => {
                    session.answer(&ask.id, Answer::unattended(format!("the editor could not ask: {cause}"))).await;
                }
                Some(Err(Unanswered::Cancelled)) if !session.leaving.is_cancelled() => session.cancel_at(ask.id).await,
                Some(Err(Unanswered::Cancelled | Unanswered::Gone)) | None => {}
            }
        });
    }
}
