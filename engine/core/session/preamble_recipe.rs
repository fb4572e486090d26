//! Which system prompt and tools a session's requests start with. It keeps them when its agent or its tools change, so
//! that the provider's cache still hits, and tells the model of the change in a note.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::prompt::is_default;
use super::undo::SideEffect;
use super::{MessageId, State};
use crate::tool::is_mcp_name;

/// Models make fewer mistakes with a declared tool, so one that is used this often is worth a cache miss.
const WRAPPED_CALLS_MAX: usize = 3;

/// With the project's files, it is enough to make a system prompt and a list of tools again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PreambleRecipe {
    pub agent: String,
    pub tools: Vec<DeclaredTool>,
    /// What the system prompt says of MCP servers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp_text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DeclaredTool {
    BuiltIn(String),
    /// `parameters` is a JSON Schema.
    Other {
        name: String,
        description: String,
        parameters: String,
    },
}

impl DeclaredTool {
    pub fn name(&self) -> &str {
        let (Self::BuiltIn(name) | Self::Other { name, .. }) = self;
        name
    }
}

/// The recipe that is in force from a step on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecipeChange {
    pub recipe: Arc<PreambleRecipe>,
    /// Requests still start with an earlier one, and a note has told the model what differs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_by_note: bool,
}

impl State {
    pub fn recipe_in_force(&self) -> Option<&RecipeChange> {
        self.recipe_changes().next().map(|(_, change)| change)
    }

    /// The one that requests start with. `None` once there is no reason to keep it: a summary has lost the cache, or the
    /// model keeps using tools that only a note has defined.
    pub fn recipe_sent(&self) -> Option<&Arc<PreambleRecipe>> {
        let (message, latest) = self.recipe_changes().next()?;
        if latest.is_by_note {
            let note = self.position(message);
            let calls = self.steps_from(note.unwrap_or_default()).flat_map(|(_, step)| step.calls());
            let wrapped = calls.filter(|call| call.wrapped.is_some() && !is_mcp_name(&call.tool));
            if note < self.view.summary || wrapped.count() >= WRAPPED_CALLS_MAX {
                return None;
            }
        }
        self.recipe_changes().find(|(_, change)| !change.is_by_note).map(|(_, change)| &change.recipe)
    }

    /// Newest first.
    fn recipe_changes(&self) -> impl Iterator<Item = (&MessageId, &RecipeChange)> {
        self.side_effects.iter().rev().filter_map(|(message, effect)| match effect {
            SideEffect::Recipe(change) => Some((message, change)),
            SideEffect::Todos(_) | SideEffect::Mode(_) | SideEffect::LeftPlanMode => None,
        })
    }
}
