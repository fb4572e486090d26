//! Carrying out what users ask of a session.

use std::collections::HashSet;

use super::{PendingRevert, RestoredFiles, Tick, TurnEffect};
use crate::Error;
use crate::session::{
    Command, Event, Failure, Message, MessageId, PathChange, PromptKind, Removal, Settings, changes_of, typed_text,
};

const TITLE_CHARS_MAX: usize = 60;

impl Tick<'_> {
    pub(super) fn command(&mut self, command: Command) -> Result<(), Error> {
        command.check(self.state)?;
        if command.is_done(self.state) {
            return Ok(());
        }
        if self.ends_redo(&command) {
            self.drop_undone();
        }
        match command {
            Command::Revert { to } => self.revert(to),
            Command::Attach(attachment) => self.emit(Event::Attached { attachment }),
            Command::Publish(publication) => self.emit(Event::OutputPublished { publication }),
            Command::Prompt { prompt, process, resumable } => {
                let untitled =
                    self.state.summary.settings.title.is_none() && prompt.options.kind != PromptKind::Compact;
                let title = untitled.then(|| title_from(&typed_text(&prompt.content))).flatten();
                self.emit(Event::PromptQueued { prompt, process, resumable });
                if title.is_some() {
                    self.emit(Event::SessionUpdated { settings: Settings { title, ..Settings::default() } });
                }
            }
            Command::Withdraw(id) => self.withdraw(id),
            Command::Abort => self.abort(),
            Command::Stop { reason } => {
                self.emit(Event::Warning { message: reason });
                self.abort();
                self.effect(TurnEffect::EndJobs);
            }
            Command::Cancel(id) => self.cancel(id),
            Command::Answer(id, answer) => self.answer(&id, answer),
            Command::Update(settings) => self.emit(Event::SessionUpdated { settings }),
            Command::Relocate(relocation) => self.emit(Event::SessionMoved { relocation }),
            Command::Retitle { from, to, usage, cost, billing } => {
                let title = to.filter(|_| self.state.summary.settings.title == from);
                self.emit(Event::TitleWritten { usage, cost, billing });
                self.emit(Event::SessionUpdated { settings: Settings { title, ..Settings::default() } });
            }
            Command::Remove(Removal::One(id)) => self.remove(vec![id]),
            Command::Remove(Removal::After(id)) => {
                let later = self.state.messages.iter().skip_while(|message| *message.id() != id).skip(1);
                self.remove(later.map(|it| it.id().clone()).collect());
            }
        }
        Ok(())
    }

    /// Files come first and the event second. After a crash between them, the same command finishes the job.
    fn revert(&mut self, to: Option<MessageId>) {
        let from = self.state.not_undone();
        let until = self.state.not_undone_before(to.as_ref());
        let between = &self.state.messages[from.min(until)..from.max(until)];
        let changes = changes_of(between.iter().filter_map(Message::as_step));
        let changes =
            if until < from { changes.into_iter().rev().map(PathChange::reversed).collect() } else { changes };
        self.work.reverting = Some(PendingRevert { to });
        self.effect(TurnEffect::RestoreFiles(changes));
    }

    pub(super) fn restored(&mut self, restored: Result<RestoredFiles, Error>) -> Result<(), Error> {
        let Some(PendingRevert { to }) = self.work.reverting.take() else { return Ok(()) };
        let RestoredFiles { left, publications } = restored?;
        for publication in publications {
            self.emit(Event::OutputPublished { publication });
        }
        let following = self.state.events_for_undo(self.state.not_undone_before(to.as_ref()));
        self.emit(Event::Reverted { message_id: to, left });
        for event in following {
            self.emit(event);
        }
        Ok(())
    }

    fn remove(&mut self, message_ids: Vec<MessageId>) {
        let removed: HashSet<&MessageId> = message_ids.iter().collect();
        let title = self.state.title_among(|id| !removed.contains(id));
        self.emit(Event::MessagesRemoved { message_ids });
        if title.is_some() {
            self.emit(Event::SessionUpdated { settings: Settings { title, ..Settings::default() } });
        }
        if let Some(todos) = self.state.todos_at(self.state.not_undone()) {
            self.emit(Event::TaskPlanUpdated { todos });
        }
    }

    /// Once the history moves on, there is no redo.
    fn ends_redo(&self, command: &Command) -> bool {
        match command {
            Command::Prompt { .. } | Command::Remove(Removal::After(_)) => true,
            Command::Remove(Removal::One(id)) => {
                self.state.position(id).is_some_and(|at| at >= self.state.not_undone())
            }
            _ => false,
        }
    }

    fn drop_undone(&mut self) {
        if self.state.summary.revert.is_some() {
            let undone = &self.state.messages[self.state.not_undone()..];
            self.remove(undone.iter().map(|it| it.id().clone()).collect());
            self.emit(Event::Reverted { message_id: None, left: Vec::new() });
        }
    }

    pub(super) fn withdraw(&mut self, message_id: MessageId) {
        self.work.preparing.take_if(|id| *id == message_id);
        self.emit(Event::PromptWithdrawn { message_id });
    }

    fn abort(&mut self) {
        if let Some(id) = self.work.preparing.clone() {
            self.cancel(id);
        }
        while let Some(queued) = self.state.queue.front() {
            self.withdraw(queued.prompt.message_id.clone());
        }
        self.stop(Failure::aborted());
    }

    fn cancel(&mut self, id: MessageId) {
        if self.state.turn.is_none() && self.work.preparing.as_ref() == Some(&id) {
            // To its user, a prompt that is being prepared has started: it ends as a cancelled turn.
            self.prepared(Err(Failure::aborted()));
        } else if self.state.queued(&id).is_some() {
            self.withdraw(id);
        } else {
            self.stop(Failure::aborted());
        }
    }
}

/// The start of the text's first line.
pub fn title_from(text: &str) -> Option<String> {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty())?;
    let mut characters = line.chars().map(|character| if character.is_control() { ' ' } else { character });
    let mut title: String = characters.by_ref().take(TITLE_CHARS_MAX).collect();
    title.extend(characters.next().map(|_| '…'));
    Some(title)
}
