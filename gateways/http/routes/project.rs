//! The project that a directory belongs to, and its config.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tidecode_api::trust::Trust;
use tidecode_core::session::Millis;
use tidecode_extension::Origin;

use crate::api::{Api, ApiResult, Body, Json, Query, RequestDirectory, Routes};
use crate::wire::session::project_id;

pub fn routes(api: &mut Routes) {
    for path in ["/config", "/global/config"] {
        api.get(path, config, "Get the config in force, without its secrets");
        api.patch(path, save_config, "Save keys for all projects, as a JSON merge patch");
    }
    api.get("/config/origins", origins, "Get each value of config with where it came from");
    api.get("/project", projects, "List the directory's project");
    api.get("/project/current", project, "Get the directory's project");
    api.get("/project/trust", trust_report, "Whether the project's config is trusted, and the notices on it");
    api.put("/project/trust", trust, "Trust the project's config as it now stands, or stop trusting it");
    api.get("/path", paths, "Get the server's directories");
}

async fn config(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Value> {
    Ok(Json(app.engine.project(&directory, false).await?.shown_config()))
}

async fn save_config(app: Api, directory: RequestDirectory, Body(patch): Body<Map<String, Value>>) -> ApiResult<Value> {
    app.engine.save_config(patch.into()).await?;
    config(app, directory).await
}

#[derive(Serialize, JsonSchema)]
struct Origins {
    origins: Vec<Origin>,
    /// Unknown keys, broken files, and files that await trust.
    notices: Vec<String>,
}

async fn origins(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Origins> {
    let project = app.engine.project(&directory, false).await?;
    Ok(Json(Origins { origins: project.origins(), notices: project.notices.clone() }))
}

#[derive(Serialize, JsonSchema)]
struct Project {
    id: String,
    worktree: PathBuf,
    time: ProjectTime,
    sandboxes: Vec<String>,
    trusted: bool,
}

/// Projects are not stored, so both are when the server started.
#[derive(Serialize, JsonSchema)]
struct ProjectTime {
    created: Millis,
    updated: Millis,
}

async fn project(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Project> {
    let project = app.engine.project(&directory, false).await?;
    Ok(Json(Project {
        id: project_id(&directory),
        worktree: project.root.clone(),
        time: ProjectTime { created: app.started, updated: app.started },
        sandboxes: Vec::new(),
        trusted: project.trusted,
    }))
}

async fn projects(app: Api, directory: RequestDirectory) -> ApiResult<Vec<Project>> {
    Ok(Json(vec![project(app, directory).await?.0]))
}

#[derive(Deserialize, JsonSchema)]
struct TrustQuery {
    /// Answer as for a run that trusts the project.
    #[serde(default)]
    assume: bool,
}

async fn trust_report(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(query): Query<TrustQuery>,
) -> ApiResult<Trust> {
    let project = app.engine.project(&directory, query.assume).await?;
    Ok(Json(Trust {
        trusted: project.trusted,
        files: project.needs_trust.clone(),
        notices: project.notices.clone(),
        trust_notice: project.trust_notice.clone(),
        fingerprint: project.fingerprint.clone(),
        permission_mode: match project.config.permission_mode.filter(|_| query.assume) {
            Some(mode) => mode,
            None => app.engine.starting_mode(&directory).await?,
        },
    }))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Trust")]
struct TrustInput {
    trusted: bool,
    /// Refuse unless the config still has this fingerprint.
    fingerprint: Option<String>,
}

async fn trust(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(input): Body<TrustInput>,
) -> ApiResult<bool> {
    app.engine.set_trust(&directory, input.trusted, input.fingerprint.as_deref()).await?;
    Ok(Json(true))
}

#[derive(Serialize, JsonSchema)]
struct Dirs {
    home: PathBuf,
    /// The data directory.
    state: PathBuf,
    config: PathBuf,
    worktree: PathBuf,
    directory: PathBuf,
}

async fn paths(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Dirs> {
    let worktree = app.engine.project(&directory, false).await?.root.clone();
    let paths = app.engine.paths().clone();
    let home = app.engine.user().map_or(paths.home, |user| user.dir.clone());
    Ok(Json(Dirs { home, state: paths.data, config: paths.config, worktree, directory }))
}
