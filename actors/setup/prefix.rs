//! Keeping the start of a session's requests when its agent or its tools change, so that the provider's cache hits.

use std::sync::Arc;

use tidecode_core::model::ModelKey;
use tidecode_core::permission::Permission;
use tidecode_core::session::machine::ModelLimits;
use tidecode_core::session::{DeclaredTool, Millis, PreambleRecipe, RecipeChange, State};
use tidecode_core::tool::{CALL_TOOL, Spec, is_mcp_name};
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
    /// Those that the preamble lacks.
    pub added_tools: Vec<Spec>,
}

/// An earlier preamble, and how the present one differs.
struct Kept {
    preamble: Preamble,
    note: String,
    added_tools: Vec<Spec>,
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
        let was_by_note = self.in_force.as_ref().is_some_and(|earlier| earlier.is_by_note);
        let (preamble, note, added_tools) = match kept {
            Some(Kept { preamble, note, added_tools }) => (Arc::new(preamble), Some(note), added_tools),
            None => (Arc::clone(&tool_set.preamble), was_by_note.then(|| AS_WRITTEN.to_owned()), Vec::new()),
        };
        Prefix { preamble, change: (self.in_force.as_ref() != Some(&change)).then_some((change, note)), added_tools }
    }
}

/// `None` if the preamble that was `sent` is the present one, or if it gives no way to call a tool that was added.
fn keep(project: &Project, tool_set: &ToolSet, sent: &PreambleRecipe) -> Option<Kept> {
    let wanted = &tool_set.recipe;
    let was_sent = |name: &str| sent.tools.iter().any(|tool| tool.name() == name);
    let added_tools: Vec<Spec> =
        tool_set.toolbox.declared().filter(|spec| !sent.tools.contains(&declaration(spec))).cloned().collect();
    if !(added_tools.is_empty() || was_sent(CALL_TOOL) && tool_set.traits.contains_key(CALL_TOOL)) {
        return None;
    }
    let is_gone =
        |name: &&str| !tool_set.traits.contains_key(*name) || tool_set.cache_key.undeclared.iter().any(|it| it == name);
    let gone: Vec<_> = sent.tools.iter().map(DeclaredTool::name).filter(is_gone).collect();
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
    let (found, defined): (Vec<_>, Vec<_>) =
        added_tools.iter().partition(|spec| is_mcp_name(&spec.name) && was_sent(MCP_FIND));
    if !found.is_empty() {
        let names: Vec<_> = found.iter().map(|spec| spec.name.as_str()).collect();
        lines.push(format!("These MCP tools are new or have changed; see {MCP_FIND}: {}.", names.join(", ")));
    }
    if !defined.is_empty() {
        lines.push(format!("These tools are new or have changed. Use {CALL_TOOL} for them."));
        lines.extend(defined.iter().map(|it| format!("{}: {}\nSchema: {}", it.name, it.description, it.parameters)));
    }
    if wanted.mcp_text != sent.mcp_text {
        lines.push(format!("This replaces anything that the system prompt says of MCP servers.{}", wanted.mcp_text));
    }
    if lines.is_empty() {
        return None;
    }
    let tools: Option<Vec<_>> = sent.tools.iter().map(|tool| spec_of(tool, tool_set)).collect();
    let system = tool_set.cache_key.system_prompt(project, sent_agent, &sent.mcp_text);
    let instructions = project.instruction_text(sent_agent, tool_set.cache_key.context);
    let preamble = tool_set.preamble.with_texts(system, tools?).with_sections(&instructions, &sent.mcp_text);
    Some(Kept { preamble, note: format!("{CHANGE_LEAD}\n\n{}", lines.join("\n\n")), added_tools })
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
