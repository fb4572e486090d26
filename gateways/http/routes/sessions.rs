//! Creating, listing, changing and deleting sessions. The `summary` routes use the engine's own types, not opencode's.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_actors::NewSession;
use tidecode_core::session::{Activity, Hit, MessageId, SessionId, Settings, Summary, Todo};
use tidecode_store::SessionQuery;
use tidecode_sys::now;

use crate::api::{Api, ApiError, ApiResult, Body, Json, Query, RequestDirectory, Routes, SessionPath};
use crate::wire::session::{SessionChange, SessionInfo};

const PAGE_DEFAULT: usize = 100;
const PAGE_MAX: usize = 1000;

pub fn routes(api: &mut Routes) {
    api.post("/session", create, "Create a session");
    api.get("/session", list, "List sessions, the most recently updated first");
    api.get("/session/status", statuses, "The status of each session that is not idle");
    api.get("/session/search", search, "Find the sessions, of any directory, in which some text was written");
    api.get("/session/{id}", get, "Get a session");
    api.patch("/session/{id}", update, "Change a session");
    api.delete("/session/{id}", delete, "Abort a session and delete it");
    api.post("/session/{id}/archive", archive, "Leave a session out of lists");
    api.post("/session/{id}/unarchive", unarchive, "Bring an archived session back");
    api.post("/session/{id}/fork", fork, "Copy a session, up to a message");
    api.post("/session/{id}/move", relocate, "Point an idle session and its subagents at another directory");
    api.get("/session/{id}/children", children, "List a session's children");
    api.get("/session/{id}/todo", todos, "Get a session's task list");

    api.post("/session/summary", create_summary, "Create a session from settings");
    api.get("/session/summary", summaries, "List sessions with their settings, status and pending asks");
    api.get("/session/{id}/summary", summary, "Get a session's settings, status and pending asks");
    api.patch("/session/{id}/summary", update_summary, "Change a session's settings");
    api.delete("/session/{id}/summary", delete_with_notices, "Delete a session, and say which worktrees stay");
}

#[derive(Deserialize, JsonSchema)]
struct Create {
    #[serde(rename = "parentID")]
    parent_id: Option<SessionId>,
    #[serde(flatten)]
    change: SessionChange,
}

async fn create(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(input): Body<Create>,
) -> ApiResult<SessionInfo> {
    Ok(Json(open(&app, directory, input.parent_id, input.change.settings()?).await?.into()))
}

async fn create_summary(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(settings): Body<Settings>,
) -> ApiResult<Summary> {
    open(&app, directory, None, settings).await.map(Json)
}

async fn open(
    app: &Api,
    directory: PathBuf,
    parent: Option<SessionId>,
    mut settings: Settings,
) -> Result<Summary, ApiError> {
    settings.model = settings.model.or_else(|| app.options.model.clone());
    Ok(app.engine.create_session(NewSession { directory, parent, settings }).await?)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct PageQuery {
    /// 100 by default, and at most 1000.
    limit: Option<usize>,
    offset: usize,
}

impl PageQuery {
    fn query(&self) -> Result<SessionQuery, ApiError> {
        Ok(SessionQuery { limit: Some(page_size(self.limit)?), offset: self.offset, ..SessionQuery::default() })
    }
}

pub fn page_size(limit: Option<usize>) -> Result<usize, ApiError> {
    match limit.unwrap_or(PAGE_DEFAULT) {
        size @ ..=PAGE_MAX => Ok(size),
        _ => Err(ApiError::bad_request(format!("`limit` may be at most {PAGE_MAX}"))),
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ListQuery {
    /// Only those with this in their title.
    search: Option<String>,
    /// Only those without a parent.
    roots: bool,
    include_archived: bool,
    /// Those of every directory.
    all: bool,
    /// Only those with a pending ask.
    waiting: bool,
}

async fn summaries(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(page): Query<PageQuery>,
    Query(filter): Query<ListQuery>,
) -> ApiResult<Vec<Summary>> {
    let ListQuery { search, roots, include_archived: archived, all, waiting } = filter;
    let query =
        SessionQuery { directory: (!all).then_some(directory), search, roots, archived, waiting, ..page.query()? };
    Ok(Json(app.engine.sessions(query).await?))
}

async fn list(
    app: Api,
    directory: RequestDirectory,
    page: Query<PageQuery>,
    filter: Query<ListQuery>,
) -> ApiResult<Vec<SessionInfo>> {
    let Json(summaries) = summaries(app, directory, page, filter).await?;
    Ok(Json(summaries.into_iter().map(SessionInfo::from).collect()))
}

#[derive(Deserialize, JsonSchema)]
struct SearchQuery {
    /// Each word must be there, in any letter case, whole or as a part of a longer one.
    text: String,
    /// 100 by default, and at most 1000.
    limit: Option<usize>,
}

async fn search(app: Api, Query(SearchQuery { text, limit }): Query<SearchQuery>) -> ApiResult<Vec<Hit>> {
    Ok(Json(app.engine.search(text, page_size(limit)?).await?))
}

async fn children(
    app: Api,
    SessionPath(id): SessionPath,
    Query(page): Query<PageQuery>,
) -> ApiResult<Vec<SessionInfo>> {
    app.engine.summary(&id).await?;
    let children = app.engine.sessions(SessionQuery { parent: Some(id), archived: true, ..page.query()? }).await?;
    Ok(Json(children.into_iter().map(SessionInfo::from).collect()))
}

/// All the sessions that have work under way. Admission limits bound their number, so they need no pages.
pub fn active(directory: Option<PathBuf>) -> SessionQuery {
    SessionQuery { directory, busy: true, archived: true, ..SessionQuery::default() }
}

async fn statuses(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<BTreeMap<SessionId, Activity>> {
    let busy = app.engine.sessions(active(Some(directory))).await?;
    Ok(Json(busy.into_iter().map(|summary| (summary.id, summary.status)).collect()))
}

async fn summary(app: Api, SessionPath(id): SessionPath) -> ApiResult<Summary> {
    Ok(Json(app.engine.summary(&id).await?))
}

async fn get(app: Api, SessionPath(id): SessionPath) -> ApiResult<SessionInfo> {
    Ok(Json(app.engine.summary(&id).await?.into()))
}

async fn update_summary(app: Api, SessionPath(id): SessionPath, Body(change): Body<Settings>) -> ApiResult<Summary> {
    Ok(Json(app.engine.update(&id, change).await?))
}

async fn update(app: Api, SessionPath(id): SessionPath, Body(change): Body<SessionChange>) -> ApiResult<SessionInfo> {
    Ok(Json(app.engine.update(&id, change.settings()?).await?.into()))
}

async fn archive(app: Api, SessionPath(id): SessionPath) -> ApiResult<SessionInfo> {
    Ok(Json(app.engine.update(&id, Settings { archived: Some(now()), ..Settings::default() }).await?.into()))
}

async fn unarchive(app: Api, SessionPath(id): SessionPath) -> ApiResult<SessionInfo> {
    Ok(Json(app.engine.update(&id, Settings { archived: Some(0), ..Settings::default() }).await?.into()))
}

async fn delete(app: Api, SessionPath(id): SessionPath) -> ApiResult<bool> {
    app.engine.delete(&id).await?;
    Ok(Json(true))
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    /// One for each worktree that is kept, because it holds unmerged work.
    notices: Vec<String>,
}

async fn delete_with_notices(app: Api, SessionPath(id): SessionPath) -> ApiResult<Deleted> {
    Ok(Json(Deleted { notices: app.engine.delete(&id).await? }))
}

#[derive(Deserialize, JsonSchema)]
struct Fork {
    /// The copy holds the messages before this one; by default, all.
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
}

async fn fork(app: Api, SessionPath(id): SessionPath, Body(input): Body<Fork>) -> ApiResult<SessionInfo> {
    Ok(Json(app.engine.fork(&id, input.message_id).await?.into()))
}

#[derive(Deserialize, JsonSchema)]
struct Move {
    /// Absolute, or from the request's directory.
    directory: PathBuf,
}

async fn relocate(
    app: Api,
    SessionPath(id): SessionPath,
    RequestDirectory(base): RequestDirectory,
    Body(input): Body<Move>,
) -> ApiResult<SessionInfo> {
    let directory = RequestDirectory::existing(&app, base.join(input.directory)).await?;
    Ok(Json(app.engine.relocate(&id, directory).await?.into()))
}

async fn todos(app: Api, SessionPath(id): SessionPath) -> ApiResult<Vec<Todo>> {
    Ok(Json(app.engine.read(&id, |state| state.todos.clone()).await?))
}
