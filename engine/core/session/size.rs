//! How many bytes a session and a turn hold, and their limits.

use super::{Content, Event, Failure, FailureKind, Prompt, Settings, State, Subject};
use crate::tool::{Detail, FileDiff, Outcome, Preview};

/// About what an event takes besides its texts.
const EVENT_BYTES: usize = 100;
/// A path and two hashes.
const CHANGE_BYTES: usize = 250;

#[derive(Clone, Copy, Debug)]
pub struct SizeLimits {
    pub turn_bytes: usize,
    pub session_bytes: usize,
}

impl SizeLimits {
    /// Why the session may not grow by `more` bytes, if it may not.
    pub fn check_session(&self, state: &State, more: usize) -> Result<(), String> {
        if state.bytes + more <= self.session_bytes {
            return Ok(());
        }
        let fix = if more > self.session_bytes { "send less" } else { "start a new one" };
        Err(format!("a session may hold {} MiB; {fix}, or raise TIDECODE_MAX_SESSION_MB", self.session_bytes >> 20))
    }

    /// Why the running turn may start no more work, if it may not.
    pub(super) fn check_turn(&self, state: &State) -> Result<(), Failure> {
        let limit = |message| Failure::new(FailureKind::Limit, message);
        self.check_session(state, 0).map_err(limit)?;
        if state.turn.as_ref().is_some_and(|turn| state.bytes - turn.bytes_before > self.turn_bytes) {
            return Err(limit(format!(
                "a turn's replies and results may hold {} MiB; send a prompt to go on, or raise TIDECODE_MAX_TURN_MB",
                self.turn_bytes >> 20
            )));
        }
        Ok(())
    }
}

impl Event {
    /// Roughly how much it adds to its session. Only what can be large is measured.
    pub fn bytes(&self) -> usize {
        let texts = match self {
            Self::TextDelta { text } | Self::ReasoningDelta { text } => return text.len(),
            Self::Abridged { bytes, .. } => return *bytes,
            Self::PromptQueued { prompt, .. } => prompt.bytes(),
            Self::UserSteered { text, notes, .. } => text.len() + content_bytes(notes),
            Self::TurnStarted { notes, .. } => content_bytes(notes),
            Self::ToolCallArgsDelta { arguments, wrapped, .. } => {
                arguments.len() + wrapped.as_ref().map_or(0, String::len)
            }
            Self::CommandOutput { tail, .. } => tail.len(),
            Self::ToolCallCompleted { outcome, .. } => outcome_bytes(outcome),
            Self::FilesChanged { changes, .. } => changes.len() * CHANGE_BYTES,
            Self::CompactionFinished { summary: Some(summary), .. } => {
                summary.text.len() + summary.carried.as_ref().map_or(0, |carried| carried.facts.len())
            }
            Self::Attached { attachment } => u32::try_from(attachment.size).unwrap_or(u32::MAX) as usize,
            Self::SessionUpdated { settings } => settings.rule_bytes(),
            Self::ApprovalRequired { ask } => match &ask.subject {
                Subject::Approval(approval) => {
                    let others = approval.others.iter().map(|other| &other.approval.preview);
                    others.chain([&approval.preview]).map(preview_bytes).sum()
                }
                Subject::Plan(_) | Subject::Questions(_) => 0,
            },
            _ => 0,
        };
        EVENT_BYTES + texts
    }
}

impl Prompt {
    pub fn bytes(&self) -> usize {
        let system = self.options.system.as_ref().map_or(0, String::len);
        let subtask = self.options.subtask.as_ref().map_or(0, |task| task.description.len() + task.prompt.len());
        content_bytes(&self.content) + system + subtask
    }
}

impl Settings {
    pub fn rule_bytes(&self) -> usize {
        self.rules.iter().flatten().map(|rule| rule.permission.len() + rule.pattern.len()).sum()
    }
}

pub fn content_bytes(content: &[Content]) -> usize {
    let bytes = |part: &Content| match part {
        Content::Text { text } | Content::Note { text } => text.len(),
        Content::Image { data, .. } => data.len(),
    };
    content.iter().map(bytes).sum()
}

fn outcome_bytes(outcome: &Outcome) -> usize {
    let patches = if let Some(Detail::Edit { files }) = &outcome.detail { patch_bytes(files) } else { 0 };
    outcome.output.len() + content_bytes(&outcome.images) + patches
}

fn preview_bytes(preview: &Preview) -> usize {
    match preview {
        Preview::Command { command, .. } => command.len(),
        Preview::Edit { files } => patch_bytes(files),
        Preview::Path { .. } | Preview::Arguments { .. } => 0,
    }
}

fn patch_bytes(files: &[FileDiff]) -> usize {
    files.iter().map(|file| file.patch.len()).sum()
}
