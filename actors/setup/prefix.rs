//! Keeping the start of a session's requests when its agent or its tools change, so that the provider's cache hits.

use std::sync::Arc;

use tidecode_core::model::ModelKey;
use tidecode_core::permission::Permission;
use tidecode_core::session::machine::ModelLimits;
use tidecode_core::session::{DeclaredTool, Millis, PreambleRecipe, RecipeChange, State};
use tidecode_core::tool::{Spec, is_mcp_name};
use tidecode_extension::Project;
use tidecode_provider::Preamble;
use tidecode_sys::now;

use super::tool_set::ToolSet;
use crate::mcp::MCP_FIND;

const CHANGE_LEAD: &str = "Your setup has changed. This replaces any earlier note on that.";
const AS_WRITTEN: &str =
    "Your setup has changed: the system prompt and the list of tools now hold as they are written.";

/// What a session's requests have started with so far.
pub(super) struct PastPrefix {
    sent: Option<Arc<PreambleRecipe>>,
    in_force: Option<RecipeChange>,
    /// The model of the latest request, and when its cache was last known to be in use.
    last_use: Option<(ModelKey, Millis)>,
}

pub(super) struct Prefix {
    pub preamble: Arc<Preamble>,
    pub change: Option<(RecipeChange, Option<String>)>,
}

impl PastPrefix {
    pub fn of(state: &State) -> Self {
        let latest = state.steps().rev().find(|step| step.model != ModelKey::default());
        // A turn keeps its cache alive while it waits.
        let used = |started| if state.turn.is_some() { now() } else { started };
        Self {
            sent: state.recipe_sent().cloned(),
            in_force: state.recipe_in_force().cloned(),
            last_use: latest.map(|step| (step.model.clone(), used(step.started))),
        }
    }

    pub fn next(self, project: &Project, tool_set: &ToolSet, model: Option<&ModelLimits>) -> Prefix {
        let is_cached = self
            .last_use
            .zip(model)
            .is_some_and(|((last_model, used), model)| last_model == model.key && model.may_have_cached(used, now()));
        let sent = self.sent.filter(|sent| is_cached && *sent != tool_set.recipe && !tool_set.cache_key.safe_mode);
        let kept = sent.and_then(|sent| keep(project, tool_set, &sent));
        let change = RecipeChange { recipe: Arc::clone(&tool_set.recipe), is_by_note: kept.is_some() };
        let (preamble, note) = kept.unzip();
        let was_by_note = self.in_force.as_ref().is_some_and(|earlier| earlier.is_by_note);
        let note = note.or_else(|| was_by_note.then(|| AS_WRITTEN.to_owned()));
        Prefix {
            preamble: preamble.map_or_else(|| Arc::clone(&tool_set.preamble), Arc::new),
            change: (self.in_force.as_ref() != Some(&change)).then_some((change, note)),
        }
    }
}

/// The preamble that was `sent`, and a note on how the present one differs. `None` if they are the same, or if a note
/// will not do: a tool that is not declared can be called only if it is an MCP server's.
fn keep(project: &Project, tool_set: &ToolSet, sent: &PreambleRecipe) -> Option<(Preamble, String)> {
    let wanted = &tool_set.recipe;
    let can_find = sent.tools.iter().any(|tool| tool.name() == MCP_FIND);
    let added: Vec<_> = wanted.tools.iter().filter(|tool| !sent.tools.contains(tool)).map(DeclaredTool::name).collect();
    if !added.iter().all(|name| can_find && is_mcp_name(name)) {
        return None;
    }
    let gone: Vec<_> =
        sent.tools.iter().map(DeclaredTool::name).filter(|name| !tool_set.traits.contains_key(*name)).collect();
    let sent_agent = project.agent(Some(&sent.agent), false).ok()?;
    let agent = project.agent(Some(&wanted.agent), false).ok()?;

    let mut lines = Vec::new();
    if agent.opening() != sent_agent.opening() {
        let lead = format!("You are now the agent `{}`. This stands in for the system prompt's opening:", agent.name);
        lines.push(format!("{lead}\n{}", agent.opening()));
    }
    if !gone.is_empty() {
        lines.push(format!("These tools can no longer be called: {}.", gone.join(", ")));
    }
    if !added.is_empty() {
        lines.push(format!("These MCP tools are new or have changed; see {MCP_FIND}: {}.", added.join(", ")));
    }
    if wanted.mcp_text != sent.mcp_text {
        lines.push(format!("What the system prompt says of MCP servers no longer holds.{}", wanted.mcp_text));
    }
    if lines.is_empty() {
        return None;
    }
    let tools: Option<Vec<_>> = sent.tools.iter().map(|tool| spec_of(tool, tool_set)).collect();
    let system = tool_set.cache_key.system_prompt(project, sent_agent, &sent.mcp_text);
    let instructions = project.instruction_text(sent_agent, tool_set.cache_key.context);
    let preamble = tool_set.preamble.with_texts(system, tools?).with_sections(&instructions, &sent.mcp_text);
    Some((preamble, format!("{CHANGE_LEAD}\n\n{}", lines.join("\n\n"))))
}

pub(super) fn declaration(spec: &Spec) -> DeclaredTool {
    let Spec { name, description, parameters, .. } = spec;
    // These come and go with servers, plugins and config, so their text cannot be looked up later.
    if spec.accepts.is_none() || spec.permission == Permission::Mcp {
        let parameters = parameters.to_string();
        return DeclaredTool::Other { name: name.clone(), description: description.clone(), parameters };
    }
    DeclaredTool::BuiltIn(name.clone())
}

fn spec_of(tool: &DeclaredTool, tool_set: &ToolSet) -> Option<Spec> {
    match tool {
        DeclaredTool::BuiltIn(name) => tool_set.built_in.iter().find(|spec| spec.name == *name).cloned(),
        DeclaredTool::Other { name, description, parameters } => Some(Spec {
            name: name.clone(),
            aliases: &[],
            description: description.clone(),
            permission: Permission::Mcp,
            label: None,
            parameters: serde_json::from_str(parameters).ok()?,
            accepts: None,
            renamed: Vec::new(),
        }),
    }
}
