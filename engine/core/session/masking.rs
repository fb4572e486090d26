//! Which results a note may stand in for, and what that note says.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Call;
use crate::tool::{Detail, Outcome, Status, ToolKind};

/// Masking a shorter result would save next to nothing.
const RESULT_BYTES_MIN: usize = 200;
const TITLE_BYTES_MAX: usize = 120;

/// Whether a result follows its step in being masked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CallMasking {
    #[default]
    WithStep,
    /// The work still needs it.
    Never,
    /// A later call has fetched the same.
    Always,
    /// It did not fit the context, and never comes back.
    Dropped,
}

impl Call {
    /// Whether the model sees a note in place of the result.
    pub fn is_masked(&self, is_step_masked: bool) -> bool {
        match self.masking {
            CallMasking::WithStep => is_step_masked && self.is_maskable(),
            CallMasking::Never => false,
            CallMasking::Always | CallMasking::Dropped => true,
        }
    }

    /// What a person said, and what cannot simply be fetched again, is never masked.
    pub(super) fn is_maskable(&self) -> bool {
        let Some(outcome) = &self.outcome else { return false };
        let is_large = outcome.output.len() >= RESULT_BYTES_MIN || !outcome.images.is_empty();
        is_large
            && !matches!(outcome.detail, Some(Detail::Rejected | Detail::Denied))
            && !matches!(self.kind(), ToolKind::Skill | ToolKind::Question | ToolKind::SwitchMode | ToolKind::Delegate)
    }

    /// Names the directory whose instructions its result ends with.
    pub(super) fn instructions_key(&self) -> Option<&Path> {
        let (key, _) = self.outcome.as_ref().filter(|outcome| outcome.has_instructions)?.seen.last()?;
        Some(key)
    }

    /// It uses nothing that an abridged result lacks, so that every process sends the same bytes.
    pub fn mask_note(&self) -> String {
        let Some(Outcome { status, title, detail, saved, .. }) = &self.outcome else { return String::new() };
        let title = &title[..title.floor_char_boundary(TITLE_BYTES_MAX)];
        let tool = &self.tool;
        let what = match (detail, self.kind()) {
            _ if self.masking == CallMasking::Dropped => {
                "The call ran, but this step's results do not fit the context together. Ask for less at once".to_owned()
            }
            // Format 1 did not count lines.
            (Some(Detail::Command { exit_code: Some(code), lines: 0, .. }), _) => {
                format!("Old output left out: exit code {code}")
            }
            (Some(Detail::Command { exit_code: Some(code), lines, .. }), _) => {
                format!("Old output left out: {lines} lines, exit code {code}")
            }
            _ if *status == Status::Failed => format!("Old error left out. What {tool} did until then stands"),
            (_, ToolKind::Read) if !title.is_empty() => format!("Old text of {title} left out"),
            (_, ToolKind::Read | ToolKind::Search | ToolKind::Fetch | ToolKind::WebSearch) => {
                format!("Old result of {tool} left out")
            }
            _ => format!("Old result of {tool} left out. Its effects stand"),
        };
        match saved.as_ref().filter(|saved| !saved.is_for_user) {
            Some(saved) => format!("[{what}. It is at {}]", saved.name()),
            None => format!("[{what}]"),
        }
    }
}
