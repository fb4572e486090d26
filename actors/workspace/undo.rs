//! Undo, redo, and what a session has done to files.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use tidecode_core::session::{Call, Command, Message, MessageId, PathChange, SessionId, State, Summary, changes_of};
use tidecode_core::tool::{FileDiff, ToolKind, Unrecorded};
use tidecode_extension::Project;
use tidecode_workspace::undo;

use crate::{Engine, Error, blocking};

/// A session after an undo or a redo, and the files that were left as they are.
pub struct Reverted {
    pub summary: Summary,
    pub left: Vec<PathBuf>,
    /// What the undone calls may have done that is not taken back.
    pub uncovered: Vec<String>,
}

impl Engine {
    /// Puts files and conversation back to before a message, or else to before the last turn that still stands.
    pub async fn revert(&self, id: &SessionId, to: Option<MessageId>) -> Result<Reverted, Error> {
        let find =
            |state: &State| to.or_else(|| state.turn.as_ref().map(|turn| &turn.id).or(state.last_turn()).cloned());
        let to = self.read(id, find).await?.ok_or_else(|| Error::Invalid("there is no turn to undo".into()))?;
        self.move_to(id, Some(to)).await
    }

    /// Brings back all that was undone.
    pub async fn unrevert(&self, id: &SessionId) -> Result<Reverted, Error> {
        self.move_to(id, None).await
    }

    async fn move_to(&self, id: &SessionId, to: Option<MessageId>) -> Result<Reverted, Error> {
        let (stood, directory) = self.read(id, |state| (state.not_undone(), state.summary.directory.clone())).await?;
        let project = self.project(&directory, false).await.ok();
        let before = self.command(id, Command::Revert { to }).await?;
        let look = move |state: &State| {
            let undone = state.messages.get(state.not_undone()..stood).unwrap_or_default();
            let calls = undone.iter().filter_map(Message::as_step).flat_map(|step| step.calls());
            Reverted {
                summary: state.summary.clone(),
                left: if state.seq > before { state.files.left.clone() } else { Vec::new() },
                uncovered: project.map(|project| uncovered(calls, &project)).unwrap_or_default(),
            }
        };
        self.read(id, look).await
    }

    /// What the session has done to files and not undone, or what the turn of one message did.
    pub async fn diff(&self, id: &SessionId, message: Option<MessageId>) -> Result<Vec<FileDiff>, Error> {
        let gather = move |state: &State| {
            let changes = match message.map(|id| state.message(&id).ok_or(id)) {
                None => changes_in_force(state),
                Some(Ok(message)) => {
                    let turn = message.as_step().map_or(message.id(), |step| &step.turn_id);
                    changes_of(state.steps().filter(|step| step.turn_id == *turn))
                }
                Some(Err(id)) => return Err(Error::NotFound(format!("the session has no message {id}"))),
            };
            Ok((changes, state.summary.directory.clone()))
        };
        let (changes, directory) = self.read(id, gather).await??;
        let storage = self.storage.clone();
        let diffs = blocking(move || undo::diff(&changes, &directory, &|id| storage.read_blob(id))).await?;
        diffs.map_err(Error::unavailable)
    }
}

/// The changes that are not undone, and those that an undo had to leave.
fn changes_in_force(state: &State) -> Vec<PathChange> {
    let (kept, undone) = state.messages.split_at(state.not_undone());
    let not_undone: HashSet<&PathBuf> = state.files.not_undone.iter().collect();
    let mut changes = changes_of(kept.iter().filter_map(Message::as_step));
    let undone = changes_of(undone.iter().filter_map(Message::as_step));
    changes.extend(undone.into_iter().filter(|change| not_undone.contains(&change.path)));
    changes
}

/// What these calls may have done to files that no record holds, and that undo therefore leaves.
pub fn uncovered<'a>(calls: impl Iterator<Item = &'a Call>, project: &Project) -> Vec<String> {
    let gap = |call: &Call| {
        // A tool without a label is a server's or a plugin's, which may do anything.
        let runs = call.label().is_none_or(|label| label.kind == ToolKind::Execute);
        let edits = call.kind() == ToolKind::Edit || call.subagent.is_some();
        let gaps = [
            (!project.config.snapshot, "no file is taken back, because `snapshot` is off in config"),
            (runs && !project.in_git, "what commands did is not taken back outside a git repository"),
            (
                runs && call.unrecorded() == Some(Unrecorded::Job),
                "what a background job did between calls is not taken back",
            ),
            (
                call.unrecorded() == Some(Unrecorded::CutShort),
                "a call was cut short before its changes were recorded, so they stay",
            ),
        ];
        let ran = (runs || edits) && (call.started.is_some() || call.subagent.is_some());
        gaps.into_iter().find_map(|(holds, gap)| (ran && holds).then_some(gap))
    };
    let gaps: BTreeSet<&str> =
        calls.flat_map(|call| call.uncovered.iter().map(String::as_str).chain(gap(call))).collect();
    gaps.into_iter().map(str::to_owned).collect()
}
