//! MCP servers: their status, and the set that the user has saved.

use std::collections::BTreeMap;

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::Serialize;
use tidecode_actors::mcp::{McpAuthorization, McpServer, ServerStatus, Source, TIMEOUT_DEFAULT_MS, redact};
use tidecode_api::mcp::{
    McpLoginCode, McpLoginFinished, McpLoginRequest, McpLoginSettings, McpLoginStarted, McpLogout, ServerList,
    ServerRow,
};
use tidecode_config::{CommandLine, McpDefinition};
use tidecode_core::tool::server::Health;
use tidecode_extension::redact_arguments;

use crate::api::{Api, ApiResult, Body, Json, RequestDirectory, Routes};

pub fn routes(api: &mut Routes) {
    api.get("/mcp", status, "How each MCP server stands");
    api.get("/mcp/status", status, "How each MCP server stands");
    api.post("/mcp/{name}/reconnect", reconnect, "Restart an MCP server");
    api.get("/setup/mcp-servers", list, "List MCP servers with their definitions");
    api.post("/setup/mcp-servers", add, "Connect to an MCP server and save it");
    api.delete("/setup/mcp-servers/{name}", remove, "Remove a saved MCP server");
    api.get("/setup/mcp-servers/{name}/login", login_settings, "What a sign-in to an MCP server needs");
    api.post("/setup/mcp-servers/{name}/login", start_login, "Start signing in to an MCP server");
    api.put("/setup/mcp-servers/{name}/login", finish_login, "Finish signing in to an MCP server");
    api.delete("/setup/mcp-servers/{name}/login", logout, "Forget the sign-in to an MCP server");
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct McpStatus {
    name: String,
    #[serde(flatten)]
    state: McpState,
    tool_count: usize,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "status", rename_all = "snake_case")]
enum McpState {
    Connected,
    Disabled,
    Failed { error: String },
}

fn server_row(
    ServerStatus { server: McpServer { name, config, source }, health, tool_count, diagnostic }: ServerStatus,
) -> ServerRow {
    let words = config.command.map(|command| match command {
        CommandLine::Text(text) => vec![text],
        CommandLine::Words(words) => words,
    });
    let mut words: Vec<_> = words.into_iter().flatten().chain(config.args).collect();
    redact_arguments(&mut words);
    let mut words = words.into_iter().map(|word| redact(&word, &[]));
    let url = config.url.and_then(|url| reqwest::Url::parse(&url).ok());
    let mut url = url.map(|url| redact(&(url.origin().ascii_serialization() + url.path()), &[]));
    redact_arguments(url.as_mut_slice());
    ServerRow {
        name,
        command: words.next(),
        args: words.collect(),
        cwd: config.cwd,
        env: config.env.into_keys().collect(),
        env_from: config.env_from,
        url,
        bearer_token_env: config.bearer_token_env,
        gateway_endpoint: config.gateway_endpoint,
        request_timeout_ms: config.timeout.unwrap_or(TIMEOUT_DEFAULT_MS),
        enabled: health != Health::Disabled,
        health,
        tool_count,
        diagnostic,
        plugin: if let Source::Plugin(plugin) = source { Some(plugin) } else { None },
    }
}

async fn status(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<BTreeMap<String, McpStatus>> {
    let statuses = app.engine.mcp_statuses(&directory).await?.into_iter().map(|status| {
        let state = match status.health {
            Health::Healthy => McpState::Connected,
            Health::Disabled => McpState::Disabled,
            _ => McpState::Failed { error: status.diagnostic.unwrap_or("it is still starting".into()) },
        };
        let name = status.server.name;
        (name.clone(), McpStatus { name, state, tool_count: status.tool_count })
    });
    Ok(Json(statuses.collect()))
}

async fn reconnect(app: Api, RequestDirectory(directory): RequestDirectory, name: Path<String>) -> ApiResult<bool> {
    app.engine.reconnect_mcp_server(&directory, &name).await?;
    Ok(Json(true))
}

async fn list(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<ServerList> {
    let servers = app.engine.mcp_statuses(&directory).await?.into_iter().map(server_row).collect();
    Ok(Json(ServerList { servers }))
}

async fn add(app: Api, directory: RequestDirectory, Body(definition): Body<McpDefinition>) -> ApiResult<ServerList> {
    app.engine.add_mcp_server(&directory.0, definition).await?;
    list(app, directory).await
}

async fn remove(app: Api, directory: RequestDirectory, name: Path<String>) -> ApiResult<ServerList> {
    app.engine.remove_mcp_server(&directory.0, &name).await?;
    list(app, directory).await
}

async fn login_settings(app: Api, directory: RequestDirectory, name: Path<String>) -> ApiResult<McpLoginSettings> {
    Ok(Json(McpLoginSettings { callback_port: app.engine.mcp_callback_port(&directory.0, &name).await? }))
}

async fn start_login(
    app: Api,
    directory: RequestDirectory,
    name: Path<String>,
    Body(request): Body<McpLoginRequest>,
) -> ApiResult<McpLoginStarted> {
    let page = app.engine.start_mcp_login(&directory.0, &name, &request.redirect_uri, request.scopes).await?;
    Ok(Json(McpLoginStarted { url: page.url, state: page.state }))
}

async fn finish_login(
    app: Api,
    directory: RequestDirectory,
    name: Path<String>,
    Body(McpLoginCode { code, state, iss }): Body<McpLoginCode>,
) -> ApiResult<McpLoginFinished> {
    let authorization = McpAuthorization { code: code.into(), state, issuer: iss };
    let stored = app.engine.finish_mcp_login(&directory.0, &name, authorization).await?;
    Ok(Json(McpLoginFinished { stored, server: server_row(app.engine.mcp_status(&directory.0, &name).await?) }))
}

async fn logout(app: Api, directory: RequestDirectory, name: Path<String>) -> ApiResult<McpLogout> {
    Ok(Json(McpLogout { was_signed_in: app.engine.forget_mcp_login(&directory.0, &name).await? }))
}
