//! A project's files, and what git says of them.

use std::path::PathBuf;

use actix_web::body::BoxBody;
use actix_web::{HttpRequest, HttpResponse, Responder};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::tool::{Change, FileDiff};
use tidecode_workspace::{Base, Dir, Found, FoundEntry, Skip, Skipped, as_text};

use crate::api::{Api, ApiError, ApiResult, Describe, Json, Operation, PlainText, Query, RequestDirectory, Routes};
use crate::wire::diff::Diff;

const FOUND_DEFAULT: usize = 50;
const FOUND_MAX: usize = 1000;

pub fn routes(api: &mut Routes) {
    api.get("/file", list, "List a directory");
    api.get("/file/content", content, "Read a file");
    api.get("/file/status", status, "List the files that differ from the last commit");
    api.get("/find", find_text, "Find the lines that match a regular expression");
    api.get("/find/file", find_files, "Find files by a fuzzy match of their path");
    api.get("/vcs", vcs, "Get the current branch");
    api.get("/vcs/status", vcs_status, "List the changes since the last commit");
    api.get("/vcs/diff", vcs_diff, "List the changes, each with its patch");
    api.get("/vcs/diff/raw", vcs_patch, "Get the changes as one patch");
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct PathQuery {
    /// Inside the directory.
    path: PathBuf,
}

#[derive(Serialize, JsonSchema)]
struct FileNode {
    name: String,
    path: String,
    absolute: String,
    /// `file` or `directory`.
    r#type: &'static str,
    ignored: bool,
}

async fn list(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(place): Query<PathQuery>,
) -> ApiResult<Vec<FileNode>> {
    let entries = app.in_dir(directory.clone(), move |dir| dir.list(&place.path)).await?;
    let node = |FoundEntry { path, is_directory, ignored }| FileNode {
        name: path.file_name().unwrap_or_default().display().to_string(),
        absolute: directory.join(&path).display().to_string(),
        path: path.display().to_string(),
        r#type: if is_directory { "directory" } else { "file" },
        ignored,
    };
    Ok(Json(entries.into_iter().map(node).collect()))
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
enum FileContent {
    Text { content: String },
    Binary { content: String, encoding: &'static str },
}

async fn content(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(place): Query<PathQuery>,
) -> ApiResult<FileContent> {
    let read = move |dir: &Dir| {
        let bytes = dir.read(&place.path)?;
        Ok(match as_text(&bytes) {
            Some(text) => FileContent::Text { content: text.to_owned() },
            None => FileContent::Binary { content: BASE64_STANDARD.encode(bytes), encoding: "base64" },
        })
    };
    app.in_dir(directory, read).await.map(Json)
}

#[derive(Deserialize, JsonSchema)]
struct PatternQuery {
    /// Also accepted as `q`.
    #[serde(alias = "q")]
    pattern: String,
}

/// As in ripgrep's JSON output.
#[derive(Serialize, JsonSchema)]
struct TextMatch {
    path: Data,
    lines: Data,
    line_number: u64,
    absolute_offset: u64,
    submatches: Vec<Submatch>,
}

#[derive(Serialize, JsonSchema)]
struct Submatch {
    r#match: Data,
    start: usize,
    end: usize,
}

#[derive(Serialize, JsonSchema)]
struct Data {
    text: String,
}

impl From<Found> for TextMatch {
    fn from(Found { path, line, line_number, offset, matches }: Found) -> Self {
        let submatches = matches.into_iter().map(|place| {
            let text = String::from_utf8_lossy(&line.as_bytes()[place.clone()]).into_owned();
            Submatch { r#match: Data { text }, start: place.start, end: place.end }
        });
        let submatches = submatches.collect();
        Self { path: Data { text: path }, lines: Data { text: line }, line_number, absolute_offset: offset, submatches }
    }
}

async fn find_text(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(search): Query<PatternQuery>,
) -> Result<SearchResults<TextMatch>, ApiError> {
    let find = move |dir: &Dir| {
        let skipped = Skipped::default();
        let found = dir.find_text(&search.pattern, &skipped)?.into_iter().map(TextMatch::from).collect();
        Ok(SearchResults { found, skipped })
    };
    app.in_dir(directory, find).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct NameQuery {
    /// Also accepted as `q`.
    #[serde(alias = "q")]
    query: String,
    /// 50 by default, and at most 1000.
    limit: Option<usize>,
}

async fn find_files(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(name): Query<NameQuery>,
) -> Result<SearchResults<String>, ApiError> {
    let limit = name.limit.unwrap_or(FOUND_DEFAULT).min(FOUND_MAX);
    let find = move |dir: &Dir| {
        let skipped = Skipped::default();
        Ok(SearchResults { found: dir.find_files(&name.query, limit, &skipped)?, skipped })
    };
    app.in_dir(directory, find).await
}

/// The body is a plain list, so what the search skipped is told in a header.
struct SearchResults<T> {
    found: Vec<T>,
    skipped: Skipped,
}

impl<T: Serialize> Responder for SearchResults<T> {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        let name = |why| match why {
            Skip::Forbidden => "forbidden",
            Skip::Unreadable => "unreadable",
            Skip::TooLarge => "too-large",
            Skip::Ignored => "ignored",
            Skip::Binary => "binary",
            Skip::Symlink => "symlink",
        };
        let counts: Vec<_> =
            self.skipped.tallies().into_iter().map(|(why, tally)| format!("{}={}", name(why), tally.count)).collect();
        let mut response = HttpResponse::Ok();
        if !counts.is_empty() {
            response.insert_header(("x-tidecode-skipped", counts.join(", ")));
        }
        response.json(self.found)
    }
}

impl<T: JsonSchema> Describe for SearchResults<T> {
    fn describe(operation: &mut Operation<'_>) {
        Json::<Vec<T>>::describe(operation);
    }
}

#[derive(Serialize, JsonSchema)]
struct Vcs {
    #[serde(skip_serializing_if = "Option::is_none")]
    branch: Option<String>,
}

async fn vcs(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vcs> {
    app.in_dir(directory, |dir| Ok(Vcs { branch: dir.branch() })).await.map(Json)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct DiffQuery {
    mode: DiffMode,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DiffMode {
    /// Since the last commit.
    #[default]
    Git,
    /// Since this branch left the default branch.
    Branch,
}

async fn changes(
    app: &Api,
    directory: PathBuf,
    mode: DiffMode,
) -> Result<impl Iterator<Item = FileDiff> + use<>, ApiError> {
    let base = match mode {
        DiffMode::Git => Base::Head,
        DiffMode::Branch => Base::Branch,
    };
    Ok(app.in_dir(directory, move |dir| dir.changes(base)).await?.into_iter())
}

async fn vcs_diff(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(query): Query<DiffQuery>,
) -> ApiResult<Vec<Diff>> {
    Ok(Json(changes(&app, directory, query.mode).await?.map(Diff::from).collect()))
}

async fn vcs_status(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<Diff>> {
    Ok(Json(changes(&app, directory, DiffMode::Git).await?.map(|diff| Diff { patch: None, ..diff.into() }).collect()))
}

async fn vcs_patch(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(query): Query<DiffQuery>,
) -> Result<PlainText, ApiError> {
    Ok(PlainText(changes(&app, directory, query.mode).await?.map(|diff| diff.patch).collect()))
}

#[derive(Serialize, JsonSchema)]
struct FileStatus {
    path: PathBuf,
    added: usize,
    removed: usize,
    status: Change,
}

async fn status(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<FileStatus>> {
    let status = |diff: FileDiff| FileStatus {
        path: diff.path,
        added: diff.additions,
        removed: diff.deletions,
        status: diff.change,
    };
    Ok(Json(changes(&app, directory, DiffMode::Git).await?.map(status).collect()))
}
