//! What a session does with files: undo, outputs, attachments and worktrees.

use std::path::PathBuf;

use actix_web::web::Path;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_actors::Reverted;
use tidecode_engine::session::{
    Attachment, AttachmentId, BlobId, MessageId, Millis, Output, OutputId, Producer, RevisionId, SessionId,
};
use tidecode_engine::tool::file::is_binary;
use tidecode_engine::workspace::outputs::media_type;
use tidecode_engine::workspace::worktree::Worktree;

use crate::api::{ApiError, App, Body, Directory, Download, Json, Query, Reply, Routes, Session};
use crate::wire::diff::Diff;
use crate::wire::session::SessionInfo;

const LISTED_MAX: usize = 1000;
const PREVIEW_CHARS_MAX: usize = 100_000;

pub fn routes(api: &mut Routes) {
    api.post("/session/{id}/revert", revert, "Undo files and conversation, back to before a message");
    api.post("/session/{id}/unrevert", unrevert, "Bring back all that was undone");
    api.get("/session/{id}/diff", diff, "What the session, or one turn, did to files");
    api.get("/session/{id}/printed/{blobID}", printed, "What a command printed, if that was cut for the model");

    api.get("/session/{id}/output", outputs, "List a session's outputs, newest first");
    api.get("/session/{id}/output/{outputID}", preview, "The start of an output's text");
    api.get("/session/{id}/output/{outputID}/content", content, "An output's exact bytes");
    api.get("/session/{id}/output/{outputID}/revisions", revisions, "List an output's revisions, newest first");
    api.post("/session/{id}/output/{outputID}/restore", restore, "Add a revision with an earlier one's bytes");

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

fn reverted(Reverted { summary, left, uncovered }: Reverted) -> Reply<RevertedSession> {
    Ok(Json(RevertedSession { session: summary.into(), left, uncovered }))
}

async fn revert(app: App, Session(id): Session, Body(at): Body<AtMessage>) -> Reply<RevertedSession> {
    reverted(app.engine.revert(&id, at.message_id).await?)
}

async fn unrevert(app: App, Session(id): Session) -> Reply<RevertedSession> {
    reverted(app.engine.unrevert(&id).await?)
}

async fn diff(app: App, Session(id): Session, Query(at): Query<AtMessage>) -> Reply<Vec<Diff>> {
    Ok(Json(app.engine.diff(&id, at.message_id).await?.into_iter().map(Diff::from).collect()))
}

async fn printed(app: App, path: Path<(SessionId, BlobId)>) -> Result<Download, ApiError> {
    let (session, id) = path.into_inner();
    let found =
        app.engine.read(&session, move |state| state.printed().find(|it| **it == id).cloned().ok_or(id)).await?;
    let blob = found.map_err(|id| ApiError::not_found(format!("no command of the session has the blob {id}")))?;
    Ok(Download { bytes: app.engine.blob(blob).await?, media_type: "text/plain".into(), filename: "output.txt".into() })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Deliverables {
    pub deliverables: Vec<Deliverable>,
    pub truncated: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Deliverable {
    pub output_id: OutputId,
    pub filename: String,
    pub media_type: String,
    pub size_bytes: u64,
    pub revision_count: usize,
    pub updated_at: String,
}

/// RFC 3339.
fn time(time: Millis) -> String {
    jiff::Timestamp::from_millisecond(time as i64).unwrap_or_default().to_string()
}

async fn outputs(app: App, Session(id): Session) -> Reply<Deliverables> {
    let outputs = app.engine.outputs(&id).await?;
    let mut newest_first: Vec<&Output> = outputs.iter().collect();
    newest_first.sort_by_key(|output| std::cmp::Reverse(output.current().time));
    let row = |output: &Output| Deliverable {
        output_id: output.id.clone(),
        filename: output.filename.clone(),
        media_type: media_type(&output.filename).into(),
        size_bytes: output.current().size,
        revision_count: output.revisions.len(),
        updated_at: time(output.current().time),
    };
    let deliverables = newest_first.into_iter().take(LISTED_MAX).map(row).collect();
    Ok(Json(Deliverables { deliverables, truncated: outputs.len() > LISTED_MAX }))
}

#[derive(Deserialize, JsonSchema)]
struct AtRevision {
    /// By default, the current one.
    revision: Option<RevisionId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputPreview {
    pub filename: String,
    pub media_type: String,
    pub revision_id: RevisionId,
    pub content: String,
    pub truncated: bool,
}

type OutputPath = Path<(SessionId, OutputId)>;

async fn preview(app: App, path: OutputPath, Query(at): Query<AtRevision>) -> Reply<OutputPreview> {
    let (Output { filename, .. }, revision) = app.engine.output(&path.0, &path.1, at.revision.as_ref()).await?;
    let (bytes, media_type) = (app.engine.blob(revision.blob).await?, media_type(&filename));
    if is_binary(&bytes) || !media_type.starts_with("text/") && str::from_utf8(&bytes).is_err() {
        return Err(ApiError::bad_request(format!(
            "{filename} is not text; `tidecode output export` writes it to a file"
        )));
    }
    let text = String::from_utf8_lossy(&bytes);
    let content: String = text.chars().take(PREVIEW_CHARS_MAX).collect();
    let truncated = content.len() < text.len();
    Ok(Json(OutputPreview { filename, media_type: media_type.into(), revision_id: revision.id, content, truncated }))
}

async fn content(app: App, path: OutputPath, Query(at): Query<AtRevision>) -> Result<Download, ApiError> {
    let (Output { filename, .. }, revision) = app.engine.output(&path.0, &path.1, at.revision.as_ref()).await?;
    Ok(Download { bytes: app.engine.blob(revision.blob).await?, media_type: media_type(&filename).into(), filename })
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Revisions {
    pub revisions: Vec<RevisionInfo>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RevisionInfo {
    pub revision_id: RevisionId,
    pub ordinal: usize,
    pub size_bytes: u64,
    pub created_at: String,
    /// `agent`, `backgroundAgent` or `user`.
    pub produced_by: String,
    pub is_current: bool,
}

async fn revisions(app: App, path: OutputPath) -> Reply<Revisions> {
    let (output, current) = app.engine.output(&path.0, &path.1, None).await?;
    let rows = output.revisions.into_iter().enumerate().rev().map(|(at, revision)| RevisionInfo {
        is_current: revision.id == current.id,
        revision_id: revision.id,
        ordinal: at + 1,
        size_bytes: revision.size,
        created_at: time(revision.time),
        produced_by: String::from(match revision.producer {
            Producer::Agent => "agent",
            Producer::Subagent => "backgroundAgent",
            Producer::User => "user",
        }),
    });
    Ok(Json(Revisions { revisions: rows.collect() }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Restore {
    revision_id: RevisionId,
}

async fn restore(app: App, path: OutputPath, Body(input): Body<Restore>) -> Reply<Revisions> {
    app.engine.restore_output(&path.0, &path.1, &input.revision_id).await?;
    revisions(app, path).await
}

#[derive(Deserialize, JsonSchema)]
struct Upload {
    filename: String,
    /// Base64.
    data: String,
}

async fn attach(
    app: App,
    Session(id): Session,
    Body(Upload { filename, mut data }): Body<Upload>,
) -> Reply<Attachment> {
    // `base64` breaks its output into lines unless it is told not to.
    data.retain(|letter| !letter.is_ascii_whitespace());
    let bytes = BASE64_STANDARD
        .decode(data)
        .map_err(|error| ApiError::bad_request(format!("`data` is not base64: {error}")))?;
    Ok(Json(app.engine.attach(&id, filename, bytes).await?))
}

async fn attachments(app: App, Session(id): Session) -> Reply<Vec<Attachment>> {
    Ok(Json(app.engine.read(&id, |state| state.files.attachments.to_vec()).await?))
}

async fn attached(app: App, path: Path<(SessionId, AttachmentId)>) -> Result<Download, ApiError> {
    let (session, id) = path.into_inner();
    let find = move |state: &tidecode_engine::session::State| state.files.attachment(&id).cloned().ok_or(id);
    let found = app.engine.read(&session, find).await?;
    let Attachment { filename, mime, blob, .. } =
        found.map_err(|id| ApiError::not_found(format!("the session has no attachment {id}")))?;
    Ok(Download { bytes: app.engine.blob(blob).await?, media_type: mime, filename })
}

async fn worktrees(app: App, Directory(directory): Directory) -> Reply<Vec<Worktree>> {
    Ok(Json(app.engine.worktrees(directory).await?))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Removal {
    /// Even with unmerged work, which is then lost.
    force: bool,
}

async fn remove_worktree(
    app: App,
    Directory(directory): Directory,
    name: Path<String>,
    Query(removal): Query<Removal>,
) -> Reply<bool> {
    app.engine.remove_worktree(directory, &name, removal.force).await?;
    Ok(Json(true))
}
