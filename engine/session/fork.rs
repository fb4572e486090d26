//! A new journal from the start of another.

use std::collections::HashSet;

use super::{Event, MessageId, Millis, Record, Refusal, SessionId, Settings, State};

/// The journal of session `id`: the messages of `source` before `before`, or all its finished ones.
/// It holds no work under way, and none of the source's asks, grants or processes.
pub fn fork(
    source: Vec<Record>,
    before: Option<&MessageId>,
    id: SessionId,
    now: Millis,
) -> Result<(State, Vec<Record>), Refusal> {
    let mut old = State::default();
    let mut cut = None;
    let mut step_start = 0;
    for (at, record) in source.iter().enumerate() {
        old.apply(record);
        if matches!(record.event, Event::StepStarted { .. }) {
            step_start = at;
        }
        if cut.is_none() && before.is_some() && old.messages.last().map(|last| last.id()) == before {
            cut = Some(end_of_whole_steps(&old, step_start, at));
        }
    }
    let cut = match (cut, before) {
        (Some(cut), _) => cut,
        (None, Some(before)) if old.queued(before).is_none() => {
            return Err(Refusal::NotFound(format!("the session has no message {before}")));
        }
        (None, _) => end_of_whole_steps(&old, step_start, source.len()),
    };

    let title = old.summary.settings.title.as_ref().map(|title| format!("{title} (fork)"));
    let settings = Settings { title, archived: None, ..old.summary.settings };
    let created =
        Event::SessionCreated { directory: old.summary.directory, parent: None, user: old.summary.user, settings };
    let dequeued: HashSet<MessageId> = source[..cut].iter().filter_map(|it| dequeues(&it.event)).cloned().collect();
    let copied = source.into_iter().take(cut).filter(|record| match &record.event {
        Event::PromptQueued { prompt, .. } => dequeued.contains(&prompt.message_id),
        Event::SessionCreated { .. }
        | Event::SessionUpdated { .. }
        | Event::CommandSpawned { .. }
        | Event::CommandOutput { .. } => false,
        event => event.ask().is_none() && event.answer().is_none(),
    });

    let mut state = State::new(id);
    let mut records = Vec::new();
    let mut append = |state: &mut State, time, event| {
        let record = Record { seq: state.seq + 1, time, event };
        state.apply(&record);
        records.push(record);
    };
    append(&mut state, now, created);
    copied.for_each(|record| append(&mut state, record.time, record.event));
    if let Some(turn) = &state.turn {
        let end = Event::TurnCancelled { usage: turn.usage, cost: turn.cost };
        append(&mut state, now, end);
    }
    append(&mut state, now, Event::SessionUpdated { settings: Settings::default() });
    Ok((state, records))
}

fn end_of_whole_steps(state: &State, step_start: usize, end: usize) -> usize {
    if state.step().is_some_and(|step| step.ended.is_none()) { step_start } else { end }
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
