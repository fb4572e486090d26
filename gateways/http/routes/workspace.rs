//! What a session does with files: undo, attachments and worktrees.

use std::path::PathBuf;

use actix_web::web::Path;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_actors::Reverted;
use tidecode_core::session::{Attachment, AttachmentId, BlobId, MessageId, SessionId, State};
use tidecode_workspace::worktree::Worktree;

use crate::api::{Api, ApiError, ApiResult, Body, Download, Json, Query, RequestDirectory, Routes, SessionPath};
use crate::wire::diff::Diff;
use crate::wire::session::SessionInfo;

pub fn routes(api: &mut Routes) {
    api.post("/session/{id}/revert", revert, "Undo files and conversation, back to before a message");
    api.post("/session/{id}/unrevert", unrevert, "Bring back all that was undone");
    api.get("/session/{id}/diff", diff, "What the session, or one turn, did to files");
    api.get("/session/{id}/printed/{blobID}", printed, "What a command printed, if that was cut for the model");

    api.post("/session/{id}/attachment", attach, "Attach an image or a document for the next turn");
    api.get("/session/{id}/attachment", attachments, "List a session's attachments, oldest first");
    api.get("/session/{id}/attachment/{attachmentID}", attached, "An attachment's exact bytes");

    api.get("/worktree", worktrees, "List the worktrees that were made for sessions");
    api.delete("/worktree/{name}", remove_worktree, "Remove a worktree and its branch");
}

#[derive(Deserialize, JsonSchema)]
struct AtMessage {
    /// Without it, revert takes the last turn that still stands, and diff the whole session.
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
}

#[derive(Serialize, JsonSchema)]
struct RevertedSession {
    #[serde(flatten)]
    session: SessionInfo,
    /// The files that were left as they are: someone else has changed them, or no copy was kept.
    left: Vec<PathBuf>,
    /// What the undone calls may have done that is not taken back, in sentences.
    uncovered: Vec<String>,
}

fn reverted(Reverted { summary, left, uncovered }: Reverted) -> ApiResult<RevertedSession> {
    Ok(Json(RevertedSession { session: summary.into(), left, uncovered }))
}

async fn revert(app: Api, SessionPath(id): SessionPath, Body(at): Body<AtMessage>) -> ApiResult<RevertedSession> {
    reverted(app.engine.revert(&id, at.message_id).await?)
}

async fn unrevert(app: Api, SessionPath(id): SessionPath) -> ApiResult<RevertedSession> {
    reverted(app.engine.unrevert(&id).await?)
}

async fn diff(app: Api, SessionPath(id): SessionPath, Query(at): Query<AtMessage>) -> ApiResult<Vec<Diff>> {
    Ok(Json(app.engine.diff(&id, at.message_id).await?.into_iter().map(Diff::from).collect()))
}

async fn printed(app: Api, path: Path<(SessionId, BlobId)>) -> Result<Download, ApiError> {
    let (session, id) = path.into_inner();
    let found =
        app.engine.read(&session, move |state| state.printed().find(|it| **it == id).cloned().ok_or(id)).await?;
    let blob = found.map_err(|id| ApiError::not_found(format!("no command of the session has the blob {id}")))?;
    Ok(Download { bytes: app.engine.blob(blob).await?, media_type: "text/plain".into(), filename: "output.txt".into() })
}

#[derive(Deserialize, JsonSchema)]
struct Upload {
    filename: String,
    /// Base64.
    data: String,
}

async fn attach(
    app: Api,
    SessionPath(id): SessionPath,
    Body(Upload { filename, mut data }): Body<Upload>,
) -> ApiResult<Attachment> {
    // `base64` breaks its output into lines unless it is told not to.
    data.retain(|character| !character.is_ascii_whitespace());
    let bytes = BASE64_STANDARD
        .decode(data)
        .map_err(|error| ApiError::bad_request(format!("`data` is not base64: {error}")))?;
    Ok(Json(app.engine.attach(&id, filename, bytes).await?))
}

async fn attachments(app: Api, SessionPath(id): SessionPath) -> ApiResult<Vec<Attachment>> {
    Ok(Json(app.engine.read(&id, |state| state.files.attachments.to_vec()).await?))
}

async fn attached(app: Api, path: Path<(SessionId, AttachmentId)>) -> Result<Download, ApiError> {
    let (session, id) = path.into_inner();
    let find = move |state: &State| state.files.attachment(&id).cloned().ok_or(id);
    let found = app.engine.read(&session, find).await?;
    let Attachment { filename, mime, blob, .. } =
        found.map_err(|id| ApiError::not_found(format!("the session has no attachment {id}")))?;
    Ok(Download { bytes: app.engine.blob(blob).await?, media_type: mime, filename })
}

async fn worktrees(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<Worktree>> {
    Ok(Json(app.engine.worktrees(directory).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct RemoveWorktreeQuery {
    /// Even with unmerged work, which is then lost.
    force: bool,
}

async fn remove_worktree(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    name: Path<String>,
    Query(query): Query<RemoveWorktreeQuery>,
) -> ApiResult<bool> {
    app.engine.remove_worktree(directory, &name, query.force).await?;
    Ok(Json(true))
}
