//! The inbox, through which other processes reach the holder of the claim.

use super::{Effect, Host, InboxEntry, Operation, Ownership};
use crate::Error;
use crate::session::machine as turn;
use crate::session::{Command, MessageId, Millis, Seq, State};

/// A posted command is stored, so after this long it is acknowledged even if the owner has not acted on it.
const OWNER_TIMEOUT_MS: Millis = 3_000;

pub(super) struct Inbox<C> {
    /// The entries that this machine has carried out, and that were still stored at the last load.
    pub executed: Vec<i64>,
    /// Those of them that the next commit removes.
    pub drained: Vec<i64>,
    /// What waited at the last load, for another process.
    pub waiting: Vec<InboxEntry>,
    posted: Vec<Posted<C>>,
    /// The store failed while the session may have had work for this process, or its claim.
    pub must_retry: bool,
}

struct Posted<C> {
    command: Command,
    before: Seq,
    time: Millis,
    client: C,
}

impl<C> Default for Inbox<C> {
    fn default() -> Self {
        Self { executed: Vec::new(), drained: Vec::new(), waiting: Vec::new(), posted: Vec::new(), must_retry: false }
    }
}

impl<C> Inbox<C> {
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.waiting.iter().filter_map(|entry| entry.command.as_ref().ok())
    }

    pub fn holds(&self, id: &MessageId) -> bool {
        self.commands().any(|command| matches!(command, Command::Prompt { prompt, .. } if prompt.message_id == *id))
    }

    /// Answers for the commands that the owner has dealt with.
    pub fn answer_posted(&mut self, state: &State, now: Millis, host: &mut dyn Host<C>) {
        let is_settled = |Posted { command, before, time, .. }: &mut Posted<C>| {
            // The state says nothing of jobs, so a stop shows only in that the owner has written something.
            let has_stopped = matches!(command, Command::Stop { .. }) && state.seq > *before && !state.is_busy();
            has_stopped || command.is_done(state) || now.saturating_sub(*time) >= OWNER_TIMEOUT_MS
        };
        for Posted { command, before, client, .. } in self.posted.extract_if(.., is_settled) {
            let won = if command.is_done(state) { command.check_won(state) } else { Ok(()) };
            host.answer(client, won.map(|()| before));
        }
    }
}

impl<C> Ownership<C> {
    /// Whether this process has left a command with another, or has a prompt queued behind another's turn.
    pub(super) fn awaits_other_process(&self) -> bool {
        self.claim.is_none() && (!self.inbox.posted.is_empty() || self.has_own_prompt() || self.inbox.must_retry)
    }

    pub(super) fn has_own_prompt(&self) -> bool {
        let me = &*self.me.process;
        let is_own = |command: &Command| matches!(command, Command::Prompt { process, .. } if process == me);
        self.state().queue.iter().any(|queued| queued.process == me) || self.inbox.commands().any(is_own)
    }

    /// Leaves a command for the process that has the claim, or will have it.
    pub(super) fn post(&mut self, command: Command, mut client: C, host: &mut dyn Host<C>) {
        let state = self.state();
        if let Err(error) = command.check(state).and_then(|()| host.admit(&mut client, state, &command)) {
            return host.answer(client, Err(error));
        }
        // An undo moves files, and only its caller could be told which stayed.
        let is_revert = matches!(command, Command::Revert { .. });
        // An abort has nothing to stop in the journal while the prompt is still in the inbox.
        if command.is_done(state) && (self.inbox.waiting.is_empty() || is_revert) {
            return host.answer(client, Ok(state.seq));
        }
        if is_revert {
            return host.answer(client, Err(Error::Busy("another process has the session; try again".into())));
        }
        self.begin(Operation::Post { command: command.clone(), client }, Effect::Post(command), host);
    }

    pub(super) fn posted(&mut self, written: Result<(), Error>, command: Command, client: C, host: &mut dyn Host<C>) {
        match written {
            Ok(()) => self.inbox.posted.push(Posted { command, before: self.state().seq, time: self.now, client }),
            Err(error) => host.answer(client, Err(error)),
        }
        // The owner may have released the claim in the meantime.
        self.catch_up(None, Millis::MAX, host);
    }

    pub(super) fn drain_inbox(&mut self, entries: Vec<InboxEntry>, host: &mut dyn Host<C>) {
        let stored = entries.iter().map(|entry| entry.number).collect();
        let executed = std::mem::replace(&mut self.inbox.executed, stored);
        for InboxEntry { number, command } in entries {
            if executed.contains(&number) {
                continue;
            }
            self.inbox.drained.push(number);
            let unreadable = |cause| {
                turn::TurnInput::Warning(format!("another process left a command that this one cannot read: {cause}"))
            };
            self.feed(command.map_or_else(unreadable, turn::TurnInput::Command), host);
        }
    }
}
