//! The open session: following its journal, and moving to another.

use std::collections::HashMap;

use tidecode_core::session::{
    Content, Event, Failure, FailureKind, Message, Millis, PromptKind, Record, SessionId, Settings, State, Summary,
    UserMessage,
};

use super::picker::List;
use super::prompt::{as_typed, with_mark};
use super::{App, Overlay, Read, UiEffect, Write, cycle};

pub struct OpenSession {
    pub state: State,
    /// When the session last changed before it was opened. Records up to then are history, and ring no bell.
    opened_at: Millis,
    /// The subagents that are at work for it.
    pub subagents: HashMap<SessionId, State>,
    /// Changes when messages that were drawn have gone.
    pub removals: u64,
}

impl OpenSession {
    pub fn is_loading(&self) -> bool {
        self.state.time < self.opened_at
    }

    /// The messages that have not been undone.
    pub fn messages(&self) -> &[Message] {
        &self.state.messages[..self.state.not_undone()]
    }

    fn follow_subagents(&mut self) {
        let calls = self.state.step().into_iter().flat_map(|step| step.calls());
        let working: Vec<_> =
            calls.filter(|call| call.outcome.is_none()).filter_map(|call| call.subagent.clone()).collect();
        self.subagents.retain(|id, _| working.contains(id));
        for id in working {
            self.subagents.entry(id.clone()).or_insert_with(|| State::new(id));
        }
    }
}

impl App {
    pub fn state(&self) -> Option<&State> {
        self.open.as_ref().filter(|open| !open.is_loading()).map(|open| &open.state)
    }

    pub fn session_id(&self) -> Option<SessionId> {
        self.open.as_ref().map(|open| open.state.id().clone())
    }

    pub fn is_busy(&self) -> bool {
        self.state().is_some_and(State::is_busy)
    }

    /// The sessions whose journals must be followed, each from its state's `seq`.
    pub fn followed(&self) -> impl Iterator<Item = &State> {
        self.open.iter().flat_map(|open| [&open.state].into_iter().chain(open.subagents.values()))
    }

    pub(super) fn open_session(&mut self, summary: Summary) {
        if self.session_id().as_ref() == Some(&summary.id) {
            return;
        }
        if summary.directory != self.directory {
            self.effects.push(UiEffect::Move(summary.directory));
            self.read(Read::Project);
        }
        self.settings = summary.settings;
        let state = State::new(summary.id);
        self.open = Some(OpenSession { state, opened_at: summary.updated, subagents: HashMap::new(), removals: 0 });
    }

    /// The agent and the model carry over. The permission mode does not.
    pub(super) fn new_session(&mut self) {
        let Settings { agent, model, effort, .. } = std::mem::take(&mut self.settings);
        let is_primary = |name: &String| self.primary_agents().any(|agent| agent.name == *name);
        self.settings = Settings { agent: agent.filter(is_primary), model, effort, ..Settings::default() };
        self.read(Read::StartingMode);
        self.open = None;
    }

    pub(super) fn created(&mut self, created: Result<Box<Summary>, String>) {
        let unsent = std::mem::take(&mut self.unsent);
        match created {
            Ok(summary) => {
                let id = summary.id.clone();
                let meanwhile = self.settings.clone();
                if self.open.is_none() {
                    self.open_session(*summary);
                    self.change(meanwhile);
                }
                for prompt in unsent {
                    self.send_to(id.clone(), prompt);
                }
            }
            Err(why) => {
                for prompt in unsent.iter().rev() {
                    self.draft.restore(&as_typed(prompt));
                }
                self.warn(why);
            }
        }
    }

    pub(super) fn change(&mut self, change: Settings) {
        let before = self.settings.clone();
        self.settings.merge(change.clone());
        if let Some(id) = self.session_id().filter(|_| self.settings != before) {
            self.write(Write::Update(id, change));
        }
    }

    pub(super) fn apply(&mut self, id: &SessionId, records: &[Record]) {
        for record in records {
            let Some(open) = &mut self.open else { return };
            if let Some(subagent) = open.subagents.get_mut(id) {
                subagent.apply(record);
            } else if open.state.id() == id {
                open.state.apply(record);
                if let Event::PromptQueued { prompt, .. } = &record.event {
                    self.in_flight.retain(|(_, sent)| *sent != prompt.message_id);
                }
                open.removals += u64::from(matches!(record.event, Event::MessagesRemoved { .. }));
                if record.time >= open.opened_at {
                    let is_news = record.time > open.opened_at;
                    self.react(&record.event, is_news);
                }
            }
        }
        if let Some(open) = &mut self.open {
            open.follow_subagents();
        }
    }

    fn react(&mut self, event: &Event, is_news: bool) {
        match event {
            Event::SessionUpdated { settings } => self.settings.merge(settings.clone()),
            _ if !is_news => {}
            Event::SessionDeleted => {
                if let Some(id) = self.session_id() {
                    self.lose(&id);
                }
            }
            Event::Warning { message } => self.warn(message),
            Event::CompactionFinished { compacted: false, .. } => self.tell("Nothing was compacted"),
            Event::TurnCancelled { .. } => {}
            event if event.ask().is_some() || (event.ends_turn() && !self.is_busy()) => {
                self.effects.push(UiEffect::Bell)
            }
            _ => {}
        }
        // A turn without a step has no place in the conversation for its failure.
        let last = self.state().and_then(|state| state.messages.last());
        if let Event::TurnFailed { failure, .. } = event
            && is_news
            && last.is_none_or(|message| message.as_step().is_none())
        {
            self.warn(failure_text(failure));
        }
    }

    pub(super) fn lose(&mut self, id: &SessionId) {
        if self.session_id().as_ref() == Some(id) {
            self.new_session();
            self.tell("The session was deleted");
        }
    }

    pub(super) fn list_sessions(&mut self) {
        let everywhere = matches!(&self.overlay, Some(Overlay::Picker(picker)) if picker.everywhere);
        self.read(Read::Sessions { everywhere });
    }

    /// Oldest first. The roots are the children of `None`.
    pub fn children(&self, parent: Option<&SessionId>) -> Vec<&Summary> {
        let is_child = |session: &&Summary| session.parent.as_ref() == parent && session.directory == self.directory;
        let mut children: Vec<_> = self.sessions.iter().filter(is_child).collect();
        children.sort_by_key(|session| &session.id);
        children
    }

    /// How many other sessions wait for an answer. A subagent's ask is its parent's too.
    pub fn waiting_elsewhere(&self) -> usize {
        let open = self.session_id();
        let waits = |session: &&Summary| !session.asks.is_empty() && Some(&session.id) != open.as_ref();
        self.children(None).into_iter().filter(waits).count()
    }

    pub(super) fn go_to_sibling(&mut self, by: isize) {
        let siblings = self.children(self.state().and_then(|state| state.summary.parent.as_ref()));
        let open = self.session_id();
        let next = match siblings.iter().position(|session| Some(&session.id) == open.as_ref()) {
            Some(at) => siblings.get(cycle(at, by, siblings.len())).filter(|_| siblings.len() > 1),
            None if by < 0 => siblings.last(),
            None => siblings.first(),
        };
        self.go(next.copied().cloned(), "There is no other session beside this one");
    }

    pub(super) fn go_to_child(&mut self) {
        let child = self.session_id().and_then(|id| self.children(Some(&id)).pop().cloned());
        self.go(child, "This session has no subagents");
    }

    pub(super) fn go_to_parent(&mut self) {
        let parent = self.state().and_then(|state| state.summary.parent.as_ref());
        let parent = self.sessions.iter().find(|session| Some(&session.id) == parent).cloned();
        self.go(parent, "This session has no parent");
    }

    fn go(&mut self, session: Option<Summary>, otherwise: &str) {
        match session {
            Some(session) => self.open_session(session),
            None => self.tell(otherwise),
        }
    }

    pub(super) fn rename(&mut self, title: &str) {
        match (title, self.session_id()) {
            (_, None) => self.tell("A session gets its title with its first prompt"),
            ("", Some(id)) => self.pick(List::Title(id)),
            (title, _) => self.change(Settings { title: Some(title.to_owned()), ..Settings::default() }),
        }
    }

    pub(super) fn undo(&mut self) {
        let typed = |message: &Message| match message {
            Message::User(user) if user.kind == PromptKind::Compact => Some((user.id.clone(), Vec::new())),
            Message::User(user) if is_shown(user) => {
                Some((user.id.clone(), with_mark((user.kind == PromptKind::Shell).then_some("!"), &user.content)))
            }
            _ => None,
        };
        let last = self.open.as_ref().and_then(|open| open.messages().iter().rev().find_map(typed));
        match self.session_id().zip(last) {
            Some(_) if self.is_busy() => self.tell("Stop the turn first, with esc"),
            Some((session, (id, content))) => self.write(Write::Undo(session, id, content)),
            None => self.tell("There is nothing to undo"),
        }
    }

    /// The undone prompt comes back to be edited, unless the user has written something else.
    pub(super) fn undone(&mut self, mut content: Vec<Content>) {
        content.retain(|part| !matches!(part, Content::Note { .. }));
        if self.draft.is_empty() || self.draft.content() == self.undone {
            self.draft = Default::default();
            self.draft.restore(&content);
        }
        self.undone = content;
    }

    pub(super) fn redo(&mut self) {
        match self.open.as_ref().filter(|open| open.messages().len() < open.state.messages.len()) {
            Some(open) => self.write(Write::Redo(open.state.id().clone())),
            None => self.tell("There is nothing to redo"),
        }
    }
}

/// Whether a person sent it, and did not take it back.
pub fn is_shown(user: &UserMessage) -> bool {
    !user.hidden && user.content.iter().any(|part| !matches!(part, Content::Note { .. }))
}

pub fn title(settings: &Settings) -> &str {
    settings.title.as_deref().unwrap_or("New session")
}

/// The engine's message, and the way out that only this interface has.
pub fn failure_text(failure: &Failure) -> String {
    match failure.kind {
        FailureKind::Auth => format!("{}. Here, /connect takes a key or another model", failure.message),
        _ => failure.message.clone(),
    }
}
