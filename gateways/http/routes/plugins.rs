//! Listing, loading and calling plugins.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecode_core::session::SessionId;
use tidecode_extension::plugin;

use crate::api::{Api, ApiError, ApiResult, Body, Json, NoContent, RequestDirectory, Routes, blocking};

pub fn routes(api: &mut Routes) {
    api.get("/plugin", loaded, "List the plugins that are loaded");
    api.get("/plugin/registry", installed, "List the plugins that are installed");
    api.post("/plugin/load", load, "Load an installed plugin until the server stops");
    api.post("/plugin/unload", unload, "Unload a plugin until the server stops");
    api.post("/plugin/event", event, "Call a hook by its name");
}

#[derive(Serialize, JsonSchema)]
struct LoadedPlugin {
    id: String,
    name: String,
}

async fn loaded(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<LoadedPlugin>> {
    let plugins = app.engine.loaded_plugins(&directory).await?;
    Ok(Json(plugins.iter().map(|plugin| LoadedPlugin { id: plugin.id.clone(), name: plugin.name.clone() }).collect()))
}

#[derive(Serialize, JsonSchema)]
struct InstalledPlugin {
    name: String,
    path: PathBuf,
}

async fn installed(app: Api) -> ApiResult<Vec<InstalledPlugin>> {
    let paths = app.engine.paths().clone();
    let found = blocking(move || Ok(plugin::installed(&paths))).await?;
    Ok(Json(found.into_iter().map(|(name, path)| InstalledPlugin { name, path }).collect()))
}

#[derive(Deserialize, JsonSchema)]
struct PluginLoad {
    name: String,
    options: Option<Value>,
}

#[derive(Serialize, JsonSchema)]
struct PluginStatus {
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
}

async fn load(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(input): Body<PluginLoad>,
) -> ApiResult<PluginStatus> {
    app.engine.load_plugin(&directory, &input.name, input.options).await?;
    Ok(Json(PluginStatus { status: "loaded", name: Some(input.name) }))
}

#[derive(Deserialize, JsonSchema)]
struct PluginUnload {
    id: String,
}

async fn unload(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(input): Body<PluginUnload>,
) -> Result<NoContent, ApiError> {
    app.engine.unload_plugin(&directory, &input.id).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
struct PluginEvent {
    event: String,
    #[serde(rename = "sessionID")]
    session: SessionId,
    #[serde(default)]
    data: Value,
}

async fn event(app: Api, Body(input): Body<PluginEvent>) -> ApiResult<PluginStatus> {
    app.engine.send_hook(&input.session, &input.event, input.data).await?;
    Ok(Json(PluginStatus { status: "ok", name: None }))
}
