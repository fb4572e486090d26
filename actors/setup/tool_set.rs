//! The tools and the system prompt that sessions share.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tidecode_core::model::Effort;
use tidecode_core::permission;
use tidecode_core::session::PreambleRecipe;
use tidecode_core::tool::{Spec, Traits};
use tidecode_extension::{Agent, Project};
use tidecode_provider::{Preamble, Tuning};
use tidecode_sys::sync::lock;
use tidecode_tools::{self as tools, Environment, Tool, Toolbox};

use super::{Preparer, prefix};
use crate::extension::PluginSet;
use crate::{mcp, web};

/// Up to this, a context gets the short prompt, short tool descriptions and short outputs.
const SMALL_CONTEXT_TOKENS: u64 = 16_384;
const TOOL_SETS_MAX: usize = 16;

/// The tools and the start of every request. Sessions that are set up alike share one.
pub struct ToolSet {
    pub(super) cache_key: ToolSetKey,
    pub toolbox: Toolbox,
    pub(super) preamble: Arc<Preamble>,
    pub(super) recipe: Arc<PreambleRecipe>,
    /// Whether offered or not, since an earlier request may have declared any of them.
    pub(super) built_in: Vec<Spec>,
    pub traits: Arc<HashMap<String, Traits>>,
    /// The tools that are not offered, since the rules deny every call.
    pub denied: Vec<Spec>,
}

/// All that a tool set depends on, besides its project.
#[derive(PartialEq)]
pub(super) struct ToolSetKey {
    pub agent: String,
    pub context: u64,
    pub effort: Option<Effort>,
    /// The model was trained on the `*** Begin Patch` form.
    pub begin_patch: bool,
    /// A cache miss costs money.
    pub has_dear_misses: bool,
    pub system: Option<String>,
    pub switches: BTreeMap<String, bool>,
    pub undeclared: Vec<String>,
    pub safe_mode: bool,
    pub plugins: PluginSet,
    pub mcp: mcp::Tools,
}

impl ToolSetKey {
    pub fn system_prompt(&self, project: &Project, agent: &Agent, mcp_text: &str) -> String {
        let mut system = project.system_prompt(agent, self.context) + mcp_text;
        system.extend(self.system.iter().flat_map(|extra| ["\n\n", extra]));
        system
    }
}

/// The tool sets lately made for one project, newest last.
#[derive(Default)]
pub struct ToolSets(Mutex<Vec<Arc<ToolSet>>>);

impl ToolSets {
    pub(super) fn get(&self, cache_key: ToolSetKey, make: impl FnOnce(ToolSetKey) -> ToolSet) -> Arc<ToolSet> {
        let mut tool_sets = lock(&self.0);
        let known =
            tool_sets.iter().position(|tool_set| tool_set.cache_key == cache_key).map(|at| tool_sets.remove(at));
        let tool_set = known.unwrap_or_else(|| Arc::new(make(cache_key)));
        if tool_sets.len() >= TOOL_SETS_MAX {
            tool_sets.remove(0);
        }
        tool_sets.push(Arc::clone(&tool_set));
        tool_set
    }
}

impl ToolSet {
    pub(super) fn new(preparer: &Preparer, project: &Arc<Project>, agent: &Agent, cache_key: ToolSetKey) -> Self {
        let config = &project.config;
        let mut toolbox = Toolbox::new(Environment {
            shell: config.shell_program().to_owned(),
            max_lines: config.tool_output.max_lines,
            max_bytes: config.tool_output.max_bytes,
            hidden_env: project.secret_variables(),
            jobs: preparer.jobs.clone(),
            backend: preparer.backends.of(project),
            auto_sandbox: preparer.backends.for_auto(project),
            secret_dir: preparer.paths.data.clone(),
            jail: project.jail.clone(),
            small_context: cache_key.context <= SMALL_CONTEXT_TOKENS,
        });
        toolbox.choose_edit_tools(cache_key.begin_patch, &cache_key.switches, config.tools_on());
        for tool in tools::ask::tools().into_iter().chain(project.skill_tool()) {
            toolbox.add(tool);
        }
        let limits = toolbox.environment().limits();
        let web = web::tools(&preparer.providers, config, limits);
        let foreign = cache_key.mcp.within(limits).chain(cache_key.plugins.tools(limits));
        for tool in web.into_iter().chain(preparer.tools.iter().cloned()).chain(foreign) {
            toolbox.add(tool);
        }
        toolbox.add(project.task_tool(cache_key.safe_mode, cache_key.context <= SMALL_CONTEXT_TOKENS));
        let built_in = toolbox.tools().map(|tool| tool.spec()).filter(|spec| spec.accepts.is_some()).cloned().collect();
        let is_denied =
            |spec: &Spec| permission::forbids(&config.permission, &agent.permission, &spec.name, spec.permission);
        let denied = toolbox.tools().map(|tool| tool.spec()).filter(|spec| is_denied(spec)).cloned().collect();
        let is_offered = |spec: &Spec| cache_key.switches.get(&spec.name) != Some(&false) && !is_denied(spec);
        toolbox.retain(is_offered);
        for name in &cache_key.undeclared {
            toolbox.undeclare(name);
        }
        // Through this, a tool that is added later costs no cache miss.
        let call_tool = mcp::CallTool::without_servers(limits);
        let is_worth_it = cache_key.has_dear_misses && cache_key.context > SMALL_CONTEXT_TOKENS;
        if is_worth_it && toolbox.declared().next().is_some() && is_offered(call_tool.spec()) {
            toolbox.add(Arc::new(call_tool));
        }
        cache_key.mcp.fit_budget(&mut toolbox, config.mcp_tool_budget, cache_key.context);

        let mcp_text = cache_key.mcp.instructions(&toolbox);
        let system = cache_key.system_prompt(project, agent, &mcp_text);
        let tools = toolbox.declared().map(prefix::declaration).collect();
        let recipe = Arc::new(PreambleRecipe { agent: agent.name.clone(), tools, mcp_text });
        let tuning = Tuning {
            effort: cache_key.effort,
            temperature: agent.temperature.or(config.temperature),
            top_p: agent.top_p.or(config.top_p),
            max_tokens: config.max_tokens,
            reasons: true,
        };
        let traits = |tool: &Arc<dyn Tool>| {
            (tool.spec().name.clone(), Traits { class: tool.class(), label: tool.spec().label.clone() })
        };
        let traits = Arc::new(toolbox.tools().map(traits).collect());
        let declared = toolbox.declared().cloned().collect();
        let instructions = project.instruction_text(agent, cache_key.context);
        let preamble = Preamble::new(system, declared, tuning).with_sections(&instructions, &recipe.mcp_text);
        let preamble = Arc::new(preamble.with_callable(toolbox.specs()));
        Self { cache_key, toolbox, preamble, recipe, built_in, traits, denied }
    }
}
