//! A plugin that has started: what it offers, and its tools as the model sees them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use actix::ArbiterHandle;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidecode_config::{Hook, Paths};
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::tool::{Class, Outcome, Spec, Status};
use tidecode_exec::OutputLimits;
use tidecode_extension::{Project, plugin};
use tidecode_sys::process::ProcessCommand;
use tidecode_tools::{Context, Job, Prepared, Tool};

use super::process::ProcessHandle;
use crate::mcp::Servers;

const PROTOCOL_VERSION: &str = "1.0";
const START_WAIT: Duration = Duration::from_secs(10);
const TOOL_WAIT: Duration = Duration::from_secs(30);
const HOOK_WAIT: Duration = Duration::from_secs(5);

pub struct Plugin {
    pub name: String,
    /// What it calls itself.
    pub id: String,
    pub(crate) servers: Servers,
    /// It may name hooks that this version does not have.
    hooks: Vec<String>,
    /// Each with the name that the plugin knows it by.
    tools: Vec<(String, Spec)>,
    pub(super) link: ProcessHandle,
    /// Each lease on the plugin holds a strong reference.
    pub(super) in_use: Weak<()>,
}

/// The answer to `initialize`. Each list may be null, as an empty one is in some languages.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    id: Option<String>,
    hooks: Option<Vec<String>>,
    tools: Option<Vec<ToolManifest>>,
    mcp_servers: Option<Servers>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolManifest {
    name: String,
    description: Option<String>,
    input_schema: Option<Map<String, Value>>,
}

impl Plugin {
    pub(super) async fn start(
        arbiter: ArbiterHandle,
        paths: Paths,
        project: Arc<Project>,
        name: String,
        options: Value,
        in_use: Weak<()>,
    ) -> Result<Arc<Self>, String> {
        let wanted = name.clone();
        let found = tokio::task::spawn_blocking(move || plugin::find(&paths, &wanted)).await;
        let file = found.map_err(|error| error.to_string())?.map_err(|error| error.0)?;
        let command =
            ProcessCommand::new([file], project.start_dir(&project.directory).into(), &project.secret_variables());
        let link = ProcessHandle::start(&arbiter, command);
        let params = json!({ "version": PROTOCOL_VERSION, "directory": project.directory, "options": options });
        let manifest = link.request("initialize", params, START_WAIT).await.and_then(|answer| {
            Manifest::deserialize(answer).map_err(|error| format!("its answer to `initialize` is wrong: {error}"))
        });
        if manifest.is_err() {
            link.stop().await;
        }
        let Manifest { id, hooks, tools, mcp_servers } = manifest?;
        let tools = tools.into_iter().flatten().map(|tool| {
            let description = tool.description.unwrap_or_default();
            let schema = tool.input_schema.unwrap_or_default();
            let spec = Spec::foreign(Permission::Plugin, [&name, &tool.name], description, schema);
            (tool.name, spec)
        });
        let tools = tools.collect();
        let id = id.filter(|id| !id.is_empty()).unwrap_or_else(|| name.clone());
        let hooks = hooks.unwrap_or_default();
        let servers = mcp_servers.unwrap_or_default();
        Ok(Arc::new(Self { name, id, servers, hooks, tools, link, in_use }))
    }

    pub(super) fn has_hook(&self, name: &str) -> bool {
        self.hooks.iter().any(|hook| hook == name)
    }

    /// Returns the hook's output.
    pub(super) async fn invoke(&self, hook: &str, input: &Value) -> Result<Value, String> {
        let answer = self.link.request("hook/invoke", json!({ "name": hook, "input": input }), HOOK_WAIT).await;
        answer
            .map(|mut answer| answer.get_mut("output").map(Value::take).unwrap_or_default())
            .map_err(|cause| format!("plugin {}: {cause}", self.name))
    }

    /// Lets it clean up, and ends it.
    pub(super) async fn dispose(&self) {
        let hook = Hook::Dispose.name();
        if self.has_hook(&hook) {
            let _ = self.invoke(&hook, &json!({})).await;
        }
        self.link.stop().await;
    }

    pub(super) fn tools(self: &Arc<Self>, limits: OutputLimits) -> impl Iterator<Item = Arc<dyn Tool>> {
        (0..self.tools.len()).map(move |at| Arc::new(PluginTool { plugin: Arc::clone(self), at, limits }) as _)
    }
}

struct PluginTool {
    plugin: Arc<Plugin>,
    at: usize,
    limits: OutputLimits,
}

impl Tool for PluginTool {
    fn spec(&self) -> &Spec {
        &self.plugin.tools[self.at].1
    }

    fn class(&self) -> Class {
        Class::Effect
    }

    fn prepare(&self, arguments: Value, context: &Context) -> Result<Prepared, String> {
        let plugin = Arc::clone(&self.plugin);
        let limits = self.limits;
        let (own_name, spec) = &self.plugin.tools[self.at];
        let context = json!({ "sessionId": context.session, "directory": context.directory });
        let params = json!({ "name": own_name, "args": spec.original_arguments(&arguments)?, "context": context });
        let job = Job::until_cancelled(format!("{}: {own_name}", plugin.name), async move {
            let answer = plugin.link.request("tool/call", params, TOOL_WAIT).await;
            let answer = answer.map_err(|cause| limits.clip(&format!("Plugin {}: {cause}", plugin.name)))?;
            let output = match &answer["content"] {
                Value::Null => "[no output]".to_owned(),
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            let status = if answer["isError"] == true { Status::Failed } else { Status::Completed };
            Ok(Outcome { status, ..limits.outcome(output) })
        });
        Ok(Prepared { intent: Intent::of_use(&spec.name, Permission::Plugin, spec.name.clone(), arguments), job })
    }
}
