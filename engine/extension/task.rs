//! The `task` tool. Its session runs the child.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::agent::AgentMode;
use tidecode_core::permission::{Intent, Need, Permission};
use tidecode_core::session::Task;
use tidecode_core::tool::{Class, Label, Parameters, Spec, ToolKind, agreed, parse_arguments};
use tidecode_tools::{Context, Job, Prepared, Tool};

use crate::{Agent, Project};

pub(crate) const DEFAULT_SUBAGENT: &str = "general";
const SUMMARY: &str = "Run a subagent.";
const ADVICE: &str = " It sees only your prompt. task_id resumes one. worktree gives it a git branch.";

const LABEL: Label = Label::new(ToolKind::Delegate, "Subagent:", ["Delegate", "Delegated"], "description");

struct TaskTool {
    spec: Spec,
    project: Arc<Project>,
    safe_mode: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    #[schemars(required)]
    description: Option<String>,
    prompt: String,
    subagent_type: Option<String>,
    #[schemars(extend("aliases" = ["resume"]))]
    task_id: Option<String>,
    worktree: Option<bool>,
    #[schemars(extend("unlisted" = true, "enum" = ["worktree"]))]
    isolation: Option<String>,
}

impl Project {
    pub fn task_tool(self: &Arc<Self>, safe_mode: bool, small_context: bool) -> Arc<dyn Tool> {
        let line = |agent: &Agent| match small_context && agent.built_in {
            true => format!("\n- {}", agent.name),
            false => format!("\n- {}: {}", agent.name, agent.description),
        };
        let offered = self.agents(safe_mode).filter(|agent| agent.mode != AgentMode::Primary && !agent.hidden);
        let advice = if small_context { "" } else { ADVICE };
        let description = format!("{SUMMARY}{advice} subagent_type:{}", offered.map(line).collect::<String>());
        let parameters = Parameters::of::<Arguments>();
        let parameters = if small_context { parameters.unlisting("worktree") } else { parameters };
        Arc::new(TaskTool {
            spec: Spec::new("task", description, parameters, Permission::Task, LABEL),
            project: Arc::clone(self),
            safe_mode,
        })
    }
}

impl Tool for TaskTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::Delegate
    }

    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let Arguments { description, prompt, subagent_type, task_id, worktree, isolation } =
            parse_arguments(arguments.clone())?;
        let worktree = agreed(["worktree", "isolation"], worktree, isolation.map(|_| true))?;
        if prompt.trim().is_empty() {
            return Err("The prompt is empty.".into());
        }
        // Models fill an optional argument with "" as often as they leave it out.
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let agent = given(subagent_type).unwrap_or_else(|| DEFAULT_SUBAGENT.into());
        self.project.agent(Some(&agent), self.safe_mode)?;
        let mut intent = Intent::of_use("task", Permission::Task, agent.clone(), arguments);
        let worktree = worktree == Some(true);
        intent.needs.extend(worktree.then(|| Need::Use { permission: Permission::Worktree, pattern: agent.clone() }));
        let description = given(description).unwrap_or_else(|| agent.clone());
        let task = Task { description, prompt, agent, worktree, resume: given(task_id).map(|id| id.trim().into()) };
        Ok(Prepared { intent, job: Job::Delegate(task) })
    }
}
