//! The files that a session has published, and their revisions.

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_api::outputs::{Deliverable, Deliverables, OutputPreview, RevisionInfo, Revisions};
use tidecode_core::session::{Millis, OutputId, Producer, PublishedFile, RevisionId, SessionId};
use tidecode_workspace::file::is_binary;
use tidecode_workspace::outputs::media_type;

use crate::api::{Api, ApiError, ApiResult, Body, Download, Json, Query, Routes, SessionPath};

const LISTED_MAX: usize = 1000;
const PREVIEW_CHARS_MAX: usize = 100_000;

pub fn routes(api: &mut Routes) {
    api.get("/session/{id}/output", outputs, "List a session's outputs, newest first");
    api.get("/session/{id}/output/{outputID}", preview, "The start of an output's text");
    api.get("/session/{id}/output/{outputID}/content", content, "An output's exact bytes");
    api.get("/session/{id}/output/{outputID}/revisions", revisions, "List an output's revisions, newest first");
    api.post("/session/{id}/output/{outputID}/restore", restore, "Add a revision with an earlier one's bytes");
}

/// RFC 3339.
fn time(time: Millis) -> String {
    jiff::Timestamp::from_millisecond(time as i64).unwrap_or_default().to_string()
}

async fn outputs(app: Api, SessionPath(id): SessionPath) -> ApiResult<Deliverables> {
    let outputs = app.engine.outputs(&id).await?;
    let mut newest_first: Vec<&PublishedFile> = outputs.iter().collect();
    newest_first.sort_by_key(|output| std::cmp::Reverse(output.current().time));
    let row = |output: &PublishedFile| Deliverable {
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

type OutputPath = Path<(SessionId, OutputId)>;

async fn preview(app: Api, path: OutputPath, Query(at): Query<AtRevision>) -> ApiResult<OutputPreview> {
    let (PublishedFile { filename, .. }, revision) = app.engine.output(&path.0, &path.1, at.revision.as_ref()).await?;
    let bytes = app.engine.blob(revision.blob).await?;
    let media_type = media_type(&filename);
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

async fn content(app: Api, path: OutputPath, Query(at): Query<AtRevision>) -> Result<Download, ApiError> {
    let (PublishedFile { filename, .. }, revision) = app.engine.output(&path.0, &path.1, at.revision.as_ref()).await?;
    Ok(Download { bytes: app.engine.blob(revision.blob).await?, media_type: media_type(&filename).into(), filename })
}

async fn revisions(app: Api, path: OutputPath) -> ApiResult<Revisions> {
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

async fn restore(app: Api, path: OutputPath, Body(input): Body<Restore>) -> ApiResult<Revisions> {
    app.engine.restore_output(&path.0, &path.1, &input.revision_id).await?;
    revisions(app, path).await
}
