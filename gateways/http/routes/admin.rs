//! What an operator asks of a server: its status, and backups.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::session::Summary;
use tidecode_store as store;
use tidecode_sys::now;

use super::asks;
use crate::api::{Api, ApiError, ApiResult, Body, Json, RequestDirectory, Routes};

pub fn routes(api: &mut Routes) {
    api.get("/global/status", status, "Get the server's version, place and counts");
    api.post("/global/backup", backup, "Copy the database to a new file on the server's machine");
}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    pub version: &'static str,
    pub pid: u32,
    pub uptime_seconds: u64,
    pub directory: String,
    pub data: String,
    pub sessions: u64,
    /// In any process that uses the database.
    pub busy_sessions: u64,
    pub pending_asks: usize,
    /// In US dollars, since the server started.
    pub cost: f64,
}

pub async fn status(app: Api) -> ApiResult<Status> {
    Ok(Json(status_with(&app, &asks::waiting(&app, None).await?).await?))
}

pub async fn status_with(app: &Api, waiting: &[Summary]) -> Result<Status, ApiError> {
    let (sessions, busy_sessions) = app.engine.count_sessions().await?;
    Ok(Status {
        version: app.options.version,
        pid: std::process::id(),
        uptime_seconds: now().saturating_sub(app.started) / 1000,
        directory: app.directory().display().to_string(),
        data: app.engine.paths().data.display().to_string(),
        sessions,
        busy_sessions,
        pending_asks: waiting.iter().map(|summary| summary.asks.len()).sum(),
        cost: app.engine.stats().cost,
    })
}

#[derive(Deserialize, JsonSchema)]
struct Destination {
    /// Absolute, or from the request's directory. It must not exist.
    path: PathBuf,
}

#[derive(Serialize, JsonSchema)]
struct Backup {
    path: PathBuf,
    bytes: u64,
}

async fn backup(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(destination): Body<Destination>,
) -> ApiResult<Backup> {
    let path = directory.join(destination.path);
    let copy = move |connection: &mut store::Connection| {
        let size = || path.metadata().map_or(0, |file| file.len());
        Ok(store::backup(connection, &path).map(|()| Backup { bytes: size(), path: path.clone() }))
    };
    app.engine
        .store(copy)
        .await?
        .map(Json)
        .map_err(|cause| ApiError::bad_request(format!("no backup was made: {cause}")))
}
