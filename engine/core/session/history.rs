//! Steps that a summary has replaced keep only their outline in memory and in a checkpoint. Their texts are read from
//! the journal again for whoever needs them.

use super::abridged::abridge_outcome;
use super::{Ask, Message, Part, Record, State, Step, Subject, Turn};
use crate::tool::Preview;

/// History is unloaded once this share of all messages is due, so that a long session's checkpoints get rarer.
const DUE_ONE_IN: usize = 8;

impl State {
    /// Drops the texts of the steps that the model no longer sees. False if too few are due. All events must be stored.
    pub fn unload_history(&mut self) -> bool {
        // The latest step stays, since it is the session's result.
        let latest_step = self.messages.iter().rposition(|message| message.as_step().is_some());
        let end = self.view.from.min(latest_step.unwrap_or_default());
        let is_loaded = |step: &Step| !step.is_unloaded && !step.span.is_empty();
        let is_due = |at: &usize| self.messages[*at].as_step().is_some_and(is_loaded) && !self.is_carried(*at);
        let due: Vec<usize> = (0..end).filter(is_due).collect();
        if self.is_busy() || due.is_empty() || due.len() * DUE_ONE_IN < self.messages.len() {
            return false;
        }
        for at in due {
            if let Message::Step(step) = &mut self.messages[at] {
                step.unload();
            }
        }
        true
    }
}

impl Step {
    /// Folds the records of a step's span.
    pub fn from_records(records: &[Record]) -> Option<Self> {
        let mut state = State { turn: Some(Turn::default()), ..State::default() };
        for record in records {
            state.apply(record);
        }
        state.step().cloned()
    }

    fn unload(&mut self) {
        self.is_unloaded = true;
        for part in &mut self.parts {
            match part {
                Part::Text(prose) | Part::Reasoning(prose) => {
                    prose.text = String::new();
                    prose.thought_signature = None;
                }
                Part::Call(call) => {
                    let unrecorded = call.unrecorded();
                    call.arguments = "{}".into();
                    call.wrapped = None;
                    call.thought_signature = None;
                    // Nothing shows an approval's diff once it is answered.
                    if let Some(Ask { subject: Subject::Approval(approval), .. }) = &mut call.ask
                        && let Preview::Edit { files } = &mut approval.preview
                    {
                        *files = Vec::new();
                    }
                    if let Some(outcome) = &mut call.outcome {
                        outcome.unrecorded = unrecorded;
                        abridge_outcome(outcome, 0);
                    }
                }
            }
        }
    }

    /// Takes back from `stored` what [`Self::unload`] dropped.
    pub(super) fn load(&mut self, stored: &Self) {
        self.is_unloaded = false;
        for (part, stored) in self.parts.iter_mut().zip(&stored.parts) {
            match (part, stored) {
                (Part::Call(call), Part::Call(stored)) => {
                    call.arguments.clone_from(&stored.arguments);
                    call.wrapped.clone_from(&stored.wrapped);
                    call.thought_signature.clone_from(&stored.thought_signature);
                    if let Some(outcome) = &stored.outcome {
                        call.load_outcome(outcome);
                    }
                }
                (part, stored) => part.clone_from(stored),
            }
        }
    }
}
