//! For admins: listing, aborting and pruning the sessions of every user.

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_actors::Pruned;
use tidecode_core::session::{Millis, UserName};
use tidecode_store::admin::{Work, WorkQuery};

use super::sessions::page_size;
use crate::api::{Api, ApiResult, Body, Json, Query, Routes, SessionPath};

pub fn routes(api: &mut Routes) {
    api.get("/admin/session", list, "List every user's sessions, without their titles or content");
    api.post("/admin/session/{id}/abort", abort_session, "Stop any user's session, its subagents and their jobs");
    api.post("/admin/user/{user}/abort", abort_user, "Stop all of a user's turns and background jobs");
    api.post("/admin/prune", prune, "Delete idle sessions, of one user or of all, that have not changed lately");
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct AdminListQuery {
    user: Option<UserName>,
    /// Idle ones too.
    all: bool,
    /// 100 by default, and at most 1000.
    limit: Option<usize>,
    offset: usize,
}

async fn list(
    app: Api,
    Query(AdminListQuery { user, all, limit, offset }): Query<AdminListQuery>,
) -> ApiResult<Vec<Work>> {
    let query = WorkQuery { user, active: !all, limit: Some(page_size(limit)?), offset, ..WorkQuery::default() };
    Ok(Json(app.engine.admin()?.list(query).await?))
}

async fn abort_session(app: Api, SessionPath(id): SessionPath) -> ApiResult<Vec<Work>> {
    Ok(Json(app.engine.admin()?.abort_session(&id).await?))
}

async fn abort_user(app: Api, user: Path<String>) -> ApiResult<Vec<Work>> {
    Ok(Json(app.engine.admin()?.abort_user(user.as_str().into()).await?))
}

/// A misspelt `user` or `dry_run` would delete more than was meant, so unknown fields are refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Prune {
    /// Sessions that have changed since this time stay.
    before: Millis,
    /// By default, every user's.
    user: Option<UserName>,
    /// Only list what would be deleted.
    #[serde(default)]
    dry_run: bool,
}

async fn prune(app: Api, Body(Prune { before, user, dry_run }): Body<Prune>) -> ApiResult<Pruned> {
    Ok(Json(app.engine.admin()?.prune(user, before, dry_run).await?))
}
