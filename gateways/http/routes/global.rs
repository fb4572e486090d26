//! The server itself.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::api::{Api, ApiResult, Json, Routes};

pub fn routes(api: &mut Routes) {
    api.get("/global/health", health, "Whether the server can store what it is given");
    api.get("/global/version", version, "The server's version");
    api.post("/global/dispose", dispose, "Shut the server down");
    api.get("/openapi.json", openapi, "This document");
    api.get("/lsp", none, "List language servers; tidecode starts none");
    api.get("/formatter", none, "List formatters; tidecode runs none");
}

#[derive(Serialize, JsonSchema)]
struct Health {
    healthy: bool,
    version: &'static str,
}

async fn health(app: Api) -> ApiResult<Health> {
    app.engine.check_health()?;
    Ok(version(app).await)
}

async fn version(app: Api) -> Json<Health> {
    Json(Health { healthy: app.engine.check_health().is_ok(), version: app.options.version })
}

async fn dispose(app: Api) -> Json<bool> {
    // The worker writes this answer before it turns to a new task.
    actix_web::rt::spawn(async move { app.disposed.notify_one() });
    Json(true)
}

async fn openapi(app: Api) -> Json<Value> {
    Json(super::table().openapi(app.options.version))
}

async fn none() -> Json<[Value; 0]> {
    Json([])
}
