//! Noticing a model that goes round in circles, says nothing, or writes its calls as text.

use super::Tick;
use crate::session::{Call, Event, Failure, FailureKind, Message, Step, notes};
use crate::tool::{Class, Status, is_written_call};

const CYCLE_STEPS_MAX: usize = 4;
const FAILING_STEPS_MAX: usize = 10;
const EMPTY_REPLIES_MAX: usize = 3;
const WRITTEN_CALLS_MAX: usize = 3;

impl Tick<'_> {
    /// Before a request, looks back from the step that has just finished. True if that stops the turn.
    pub(super) fn guard_against_loops(&mut self) -> bool {
        let (Some(turn), Some(turn_config)) = (&self.state.turn, &self.work.turn_config) else { return false };
        // A message after the step, such as the warning, shows that the step has been looked at.
        let last = self.state.messages.iter().rfind(|message| !matches!(message, Message::User(user) if user.hidden));
        if last.and_then(Message::as_step).is_none_or(|step| step.failure.is_some()) {
            return false;
        }
        let warn_at = turn_config.repeats_max.max(2);
        let stop_at = warn_at + 2;
        let steps = self.state.messages[turn.first..].iter().rev().filter_map(Message::as_step);
        let window = FAILING_STEPS_MAX.max(CYCLE_STEPS_MAX * stop_at);
        let recent: Vec<&Step> = steps.filter(|step| step.failure.is_none()).take(window).collect();
        let counts = |call: &Call| turn_config.tools.get(&call.tool).is_none_or(|tool| tool.class != Class::Wait);
        // How many steps, counting back from the last, follow a cycle of each length.
        let runs = (1..=CYCLE_STEPS_MAX).map(|length| {
            let repeats =
                recent.iter().zip(recent.iter().skip(length)).take_while(|(a, b)| same_calls(a, b, &counts)).count();
            (length, length + repeats)
        });
        let (length, run) = runs.rev().max_by_key(|(length, run)| run / length).unwrap_or((1, 0));
        let all_fail = |step: &Step| step.calls().next().is_some() && step.calls().all(has_failed);

        let names = || {
            let calls = recent.iter().take(length).rev().flat_map(|step| step.calls());
            calls.map(|call| call.tool.as_str()).collect::<Vec<_>>().join(", ")
        };
        if run >= length * stop_at {
            let message = format!(
                "stopped a loop: the model repeated {} {stop_at} times with the same result; tell it another way, or use another model",
                names()
            );
            self.stop(Failure::new(FailureKind::Limit, message));
        } else if recent.iter().take_while(|step| all_fail(step)).count() >= FAILING_STEPS_MAX {
            let message = format!(
                "stopped: every tool call failed for {FAILING_STEPS_MAX} steps in a row; mend what their errors name, or use another model"
            );
            self.stop(Failure::new(FailureKind::Limit, message));
        } else if run == length * warn_at {
            let message = format!("possible loop: the model repeated {} {warn_at} times with the same result", names());
            self.emit(Event::Warning { message });
            self.emit(Event::NoteAdded { message_id: self.message_id(), text: notes::REPEATING.to_owned() });
        }
        self.work.stopping.is_some()
    }

    /// The same request would often get another empty reply, so a note is added.
    pub(super) fn retry_empty_reply(&mut self) {
        let Some(turn) = &self.state.turn else { return };
        let replies = self.state.steps().rev().filter(|step| step.finish.is_some());
        let empty = replies.take_while(|step| step.turn_id == turn.id && step.is_empty()).count();
        if empty >= EMPTY_REPLIES_MAX {
            let message = format!(
                "{} sent an empty reply {empty} times in a row; send a prompt to go on, or use another model",
                turn.model
            );
            return self.stop(Failure::new(FailureKind::Provider, message));
        }
        self.emit(Event::Warning { message: "the model's reply was empty, so it is asked again".to_owned() });
        self.emit(Event::NoteAdded { message_id: self.message_id(), text: notes::EMPTY_REPLY.to_owned() });
    }

    /// Whether the step made no call, but has one in its text.
    pub(super) fn wrote_call(&self, step: &Step) -> bool {
        let Some(tools) = self.work.turn_config.as_ref().map(|turn_config| &turn_config.tools) else { return false };
        let is_tool = |name: &str| tools.keys().any(|tool| tool.eq_ignore_ascii_case(name));
        !tools.is_empty() && step.calls().next().is_none() && is_written_call(&step.text(), is_tool)
    }

    pub(super) fn retry_written_call(&mut self) {
        let Some(turn) = &self.state.turn else { return };
        let replies = self.state.steps().rev().filter(|step| step.finish.is_some() && !step.is_empty());
        let written = replies.take_while(|step| step.turn_id == turn.id && self.wrote_call(step)).count();
        if written >= WRITTEN_CALLS_MAX {
            let message = format!(
                "{} wrote a tool call as text {written} times in a row, and none was run. Its server does not parse \
                 this model's calls: turn on its parser (llama.cpp: --jinja; vLLM: --enable-auto-tool-choice \
                 --tool-call-parser), or use another model",
                turn.model
            );
            return self.stop(Failure::new(FailureKind::Provider, message));
        }
        let message = "the model wrote a tool call as text, so nothing was run and it is asked again".to_owned();
        self.emit(Event::Warning { message });
        self.emit(Event::NoteAdded { message_id: self.message_id(), text: notes::WRITTEN_CALL.to_owned() });
    }
}

fn has_failed(call: &Call) -> bool {
    call.outcome.as_ref().is_some_and(|outcome| outcome.status == Status::Failed)
}

/// Compares the calls for which `counts` holds.
fn same_calls<'a>(a: &'a Step, b: &'a Step, counts: &dyn Fn(&Call) -> bool) -> bool {
    let compared = |step: &'a Step| {
        let calls = step.calls().filter(|call| counts(call));
        calls.map(|call| (&call.tool, &call.arguments, call.outcome.as_ref().map(|outcome| &outcome.output)))
    };
    compared(a).next().is_some() && compared(a).eq(compared(b))
}
