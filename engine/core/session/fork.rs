//! A new journal from the start of another.

use std::collections::{HashMap, HashSet};

use super::{Event, MessageId, Millis, Record, SessionId, Settings, State};
use crate::Error;

/// The journal of session `id`: the messages of `source` before `before`, or all its finished ones.
/// It holds no removed or undone message, no work under way, and none of the source's asks, grants or processes.
pub fn fork(
    source: Vec<Record>,
    before: Option<&MessageId>,
    id: SessionId,
    now: Millis,
) -> Result<(State, Vec<Record>), Error> {
    let (old, cut) = find_cut(&source, before)?;
    let not_undone: HashSet<&MessageId> = old.messages[..old.not_undone()].iter().map(|message| message.id()).collect();
    let dequeued: HashSet<MessageId> =
        source[..cut].iter().filter_map(|it| dequeues(it.event.inner())).cloned().collect();

    let mut fork = ForkJournal { state: State::new(id), records: Vec::new() };
    fork.append(now, created_from(&old, &not_undone));
    for (at, record) in source.into_iter().enumerate() {
        // The fork works where its source does now, so the paths that it takes over follow later moves too.
        let is_move = matches!(record.event, Event::SessionMoved { .. });
        if is_move || (at < cut && is_copied(record.event.inner(), &dequeued)) {
            let is_removed = message_of(record.event.inner(), &fork.state).is_some_and(|id| !not_undone.contains(id));
            let event = if is_removed { without_content(record.event.inner()) } else { Some(record.event) };
            // An undo's to-do list only repeats that of a step, which may have been removed.
            let repeats = |event: &Event| matches!(event, Event::TaskPlanUpdated { .. }) && fork.state.turn.is_none();
            // The source forgets a step's mode switch once the user has chosen a mode.
            let is_forgotten = |event: &Event| {
                matches!(event, Event::ModeSwitched { .. })
                    && !fork.state.step().is_some_and(|step| old.has_mode_switch(&step.id))
            };
            if let Some(event) = event.filter(|event| !repeats(event) && !is_forgotten(event)) {
                fork.append(record.time, event);
            }
        }
    }
    if let Some(turn) = &fork.state.turn {
        fork.append(now, Event::TurnCancelled { usage: turn.usage, cost: turn.cost });
    }
    // The source may have removed a message after the cut.
    let copied = fork.state.messages.iter().map(|message| message.id());
    let message_ids: Vec<_> = copied.filter(|id| !not_undone.contains(id)).cloned().collect();
    if !message_ids.is_empty() {
        fork.append(now, Event::MessagesRemoved { message_ids });
    }
    if let Some(todos) = fork.state.todos_at(fork.state.messages.len()) {
        fork.append(now, Event::TaskPlanUpdated { todos });
    }
    fork.append(now, Event::Forked);
    // A copied mode switch still expects its update, and would take the user's next choice of mode for that.
    let mode = fork.state.summary.settings.mode.filter(|_| fork.state.expects_mode);
    fork.append(now, Event::SessionUpdated { settings: Settings { mode, ..Settings::default() } });
    Ok((fork.state, fork.records))
}

struct ForkJournal {
    state: State,
    records: Vec<Record>,
}

impl ForkJournal {
    fn append(&mut self, time: Millis, event: Event) {
        let record = Record { seq: self.state.seq + 1, time, event };
        self.state.apply(&record);
        self.records.push(record);
    }
}

/// The source's state, and how many of its records lead up to the first message that the fork does not get.
fn find_cut(source: &[Record], before: Option<&MessageId>) -> Result<(State, usize), Error> {
    let mut state = State::default();
    let mut step_start = 0;
    let mut cuts = HashMap::new();
    let whole_steps = |state: &State, step_start, end| {
        if state.step().is_some_and(|step| step.ended.is_none()) { step_start } else { end }
    };
    for (at, record) in source.iter().enumerate() {
        let count = state.messages.len();
        state.apply(record);
        if matches!(record.event, Event::StepStarted { .. }) {
            step_start = at;
        }
        if let Some(added) = state.messages.get(count) {
            cuts.insert(added.id().clone(), whole_steps(&state, step_start, at));
        }
    }
    if let Some(missing) = before.filter(|id| state.position(id).is_none() && state.queued(id).is_none()) {
        return Err(Error::NotFound(format!("the session has no message {missing}")));
    }
    let first_left_out = state.messages.get(state.not_undone_before(before).min(state.not_undone()));
    let cut = first_left_out.and_then(|message| cuts.get(message.id()).copied());
    let cut = cut.unwrap_or_else(|| whole_steps(&state, step_start, source.len()));
    Ok((state, cut))
}

fn created_from(source: &State, not_undone: &HashSet<&MessageId>) -> Event {
    let summary = source.summary.clone();
    let title = source.title_among(|id| not_undone.contains(id)).or(summary.settings.title.clone());
    let title = title.filter(|title| !title.is_empty()).map(|title| format!("{title} (fork)"));
    let settings = Settings { title, archived: None, ..summary.settings };
    Event::SessionCreated { directory: summary.directory, parent: None, user: summary.user, settings }
}

fn is_copied(event: &Event, dequeued: &HashSet<MessageId>) -> bool {
    match event {
        Event::PromptQueued { prompt, .. } => dequeued.contains(&prompt.message_id),
        Event::SessionCreated { .. }
        | Event::SessionUpdated { .. }
        | Event::Forked
        | Event::ApprovalRequired { .. }
        | Event::PlanProposed { .. }
        | Event::UserQuestionsAsked { .. }
        | Event::ApprovalDecided { .. }
        | Event::PlanDecided { .. }
        | Event::UserQuestionsAnswered { .. }
        | Event::CommandSpawned { .. }
        | Event::CommandOutput { .. }
        | Event::Reverted { .. } => false,
        Event::SessionMoved { .. }
        | Event::TitleWritten { .. }
        | Event::SessionDeleted
        | Event::PromptWithdrawn { .. }
        | Event::PromptNoted { .. }
        | Event::UserSteered { .. }
        | Event::NoteAdded { .. }
        | Event::TurnStarted { .. }
        | Event::StepStarted { .. }
        | Event::TextDelta { .. }
        | Event::ReasoningDelta { .. }
        | Event::ReasoningSigned { .. }
        | Event::ToolCallStarted { .. }
        | Event::ToolCallArgsDelta { .. }
        | Event::StreamInterrupted { .. }
        | Event::RetryScheduled { .. }
        | Event::ReplyFinished { .. }
        | Event::ToolCallRunning { .. }
        | Event::SubagentStarted { .. }
        | Event::UsageAdded { .. }
        | Event::ToolCallCompleted { .. }
        | Event::TaskPlanUpdated { .. }
        | Event::ModeSwitched { .. }
        | Event::StepFinished { .. }
        | Event::Warning { .. }
        | Event::ContextTruncated { .. }
        | Event::ResultsDropped { .. }
        | Event::ImagesDropped
        | Event::ReasoningDropped
        | Event::CompactionStarted { .. }
        | Event::CompactionFinished { .. }
        | Event::MessagesRemoved { .. }
        | Event::FilesChanged { .. }
        | Event::OutputPublished { .. }
        | Event::Attached { .. }
        | Event::Abridged { .. }
        | Event::TurnStopping { .. }
        | Event::TurnCompleted { .. }
        | Event::TurnCancelled { .. }
        | Event::TurnRefused { .. }
        | Event::TurnFailed { .. } => true,
    }
}

/// The message whose content the event carries.
fn message_of<'a>(event: &'a Event, state: &'a State) -> Option<&'a MessageId> {
    match event {
        Event::PromptQueued { prompt, .. } => Some(&prompt.message_id),
        Event::TurnStarted { turn_id: id, .. }
        | Event::UserSteered { message_id: id, .. }
        | Event::NoteAdded { message_id: id, .. } => Some(id),
        Event::CompactionFinished { summary, .. } => summary.as_ref().map(|summary| &summary.message_id),
        Event::ToolCallCompleted { .. }
        | Event::FilesChanged { .. }
        | Event::OutputPublished { .. }
        | Event::TaskPlanUpdated { .. } => state.step().map(|step| &step.id),
        event => state.step().filter(|_| event.is_streamed()).map(|step| &step.id),
    }
}

/// What the fold needs of an event of a removed message, if anything.
fn without_content(event: &Event) -> Option<Event> {
    let mut event = event.clone();
    match &mut event {
        Event::PromptQueued { prompt, .. } => {
            prompt.content.clear();
            prompt.options.subtask = None;
        }
        Event::TurnStarted { notes, .. } => notes.clear(),
        Event::UserSteered { text, notes, .. } => {
            text.clear();
            notes.clear();
        }
        Event::NoteAdded { text, .. } => text.clear(),
        Event::CompactionFinished { summary: Some(summary), .. } => {
            summary.text.clear();
            summary.carried = Some(Default::default());
        }
        _ => return None,
    }
    Some(event)
}

fn dequeues(event: &Event) -> Option<&MessageId> {
    match event {
        Event::TurnStarted { turn_id: id, .. }
        | Event::PromptNoted { message_id: id }
        | Event::PromptWithdrawn { message_id: id }
        | Event::UserSteered { message_id: id, .. } => Some(id),
        _ => None,
    }
}
