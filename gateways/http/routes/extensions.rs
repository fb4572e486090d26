//! Agents, skills and slash commands.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tidecode_actors::mcp::McpCommand;
use tidecode_core::agent::AgentMode;
use tidecode_core::model::ModelKey;
use tidecode_core::permission::Rule;
use tidecode_core::session::{Content, MessageId, Prompt, PromptOptions};
use tidecode_extension as extension;
use tidecode_sys::Generate;

use super::prompts::{Answered, run_turn};
use crate::api::{Api, ApiError, ApiResult, Body, Json, Query, RequestDirectory, Routes, SessionPath, blocking};
use crate::wire::session::{ModelFields, ModelInput};

pub fn routes(api: &mut Routes) {
    api.get("/agent", agents, "List the agents");
    api.get("/skill", skills, "List the skills");
    api.get("/command", commands, "List the slash commands, skills and MCP prompts included");
    api.post("/session/{id}/command", command, "Run a slash command, and wait for its turn's last message");
    api.post("/session/{id}/init", init, "Run /init, which writes AGENTS.md");
}

#[derive(Serialize, JsonSchema)]
struct Agent {
    name: String,
    description: String,
    mode: AgentMode,
    hidden: bool,
    /// It is built in.
    native: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    color: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<AgentModel>,
    permission: Vec<Rule>,
    /// Always empty.
    options: Map<String, Value>,
}

#[derive(Serialize, JsonSchema)]
struct AgentModel {
    #[serde(rename = "providerID")]
    provider: String,
    #[serde(rename = "modelID")]
    model: String,
}

async fn agents(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<Agent>> {
    let agent = |agent: extension::Agent| Agent {
        name: agent.name,
        description: agent.description,
        mode: agent.mode,
        hidden: agent.hidden,
        native: agent.built_in,
        color: agent.color,
        model: agent.model.map(|ModelKey { provider, model }| AgentModel { provider, model }),
        permission: agent.permission.into_iter().flat_map(|set| set.0).collect(),
        options: Map::new(),
    };
    Ok(Json(app.engine.project(&directory, false).await?.agents(false).cloned().map(agent).collect()))
}

#[derive(Serialize, JsonSchema)]
struct Skill {
    name: String,
    description: String,
    location: PathBuf,
    content: String,
}

async fn skills(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<Skill>> {
    let project = app.engine.project(&directory, false).await?;
    // One whose file has just gone is left out.
    let skill = |skill: &extension::Skill| {
        let extension::Skill { name, description, file, .. } = skill.clone();
        Some(Skill { name, description, location: file, content: skill.body().ok()? })
    };
    Ok(Json(blocking(move || Ok(project.skills().filter_map(skill).collect())).await?))
}

#[derive(Serialize, JsonSchema)]
struct Command {
    name: String,
    description: String,
    /// `command`, `skill` or `mcp`.
    source: &'static str,
    template: String,
    /// The placeholders in the template.
    hints: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subtask: Option<bool>,
}

impl From<&extension::SlashCommand> for Command {
    fn from(command: &extension::SlashCommand) -> Self {
        let hints = command.placeholders();
        let extension::SlashCommand { name, template, options, .. } = command.clone();
        let description = options.description.unwrap_or_default();
        Self { name, description, source: "command", template, hints, agent: options.agent, subtask: options.subtask }
    }
}

/// A menu is waiting, so the prompts of a slower server are left for the next request.
const MCP_START_WAIT: Duration = Duration::from_secs(2);

#[derive(Deserialize, JsonSchema)]
struct CommandQuery {
    /// `false` leaves out the prompts of MCP servers, and so starts none.
    mcp: Option<bool>,
}

async fn commands(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(query): Query<CommandQuery>,
) -> ApiResult<Vec<Command>> {
    let project = app.engine.project(&directory, false).await?;
    let list = move || {
        let mut commands: Vec<_> = project.commands().map(Command::from).collect();
        for skill in project.skills() {
            if commands.iter().all(|command| command.name != skill.name)
                && let Ok(template) = skill.body()
            {
                let hints = skill.placeholders(&template);
                let extension::Skill { name, description, .. } = skill.clone();
                commands.push(Command {
                    name,
                    description,
                    source: "skill",
                    template,
                    hints,
                    agent: None,
                    subtask: None,
                });
            }
        }
        Ok(commands)
    };
    let mut commands = blocking(list).await?;
    if query.mcp != Some(false) {
        for McpCommand { name, description, arguments: hints } in
            app.engine.mcp_commands(&directory, None, MCP_START_WAIT).await?
        {
            if commands.iter().all(|command| command.name != name) {
                let template = String::new();
                commands.push(Command {
                    name,
                    description,
                    source: "mcp",
                    template,
                    hints,
                    agent: None,
                    subtask: None,
                });
            }
        }
    }
    Ok(Json(commands))
}

#[derive(Deserialize, JsonSchema)]
struct CommandInput {
    command: String,
    arguments: Option<String>,
    agent: Option<String>,
    model: Option<ModelInput>,
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
}

async fn command(app: Api, SessionPath(id): SessionPath, Body(input): Body<CommandInput>) -> Answered {
    let name = input.command.strip_prefix('/').unwrap_or(&input.command);
    let project = app.engine.project(&app.engine.summary(&id).await?.directory, false).await?;
    if !app.engine.is_mcp_command(&project, &id, name).await? {
        project.require_command(name).map_err(ApiError::bad_request)?;
    }
    let model = input.model.map(ModelInput::key).transpose()?;
    let text = format!("/{name} {}", input.arguments.unwrap_or_default());
    run_turn(&app, &id, prompt(&text, input.message_id, input.agent, model)).await
}

fn prompt(text: &str, message_id: Option<MessageId>, agent: Option<String>, model: Option<ModelKey>) -> Prompt {
    Prompt {
        message_id: message_id.unwrap_or_else(MessageId::generate),
        content: vec![Content::Text { text: text.trim_end().to_owned() }],
        options: PromptOptions { agent, model, ..PromptOptions::default() },
    }
}

#[derive(Deserialize, JsonSchema)]
struct Init {
    #[serde(flatten)]
    model: ModelFields,
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
}

async fn init(app: Api, SessionPath(id): SessionPath, Body(input): Body<Init>) -> ApiResult<bool> {
    run_turn(&app, &id, prompt("/init", input.message_id, None, input.model.key())).await?;
    Ok(Json(true))
}
