//! Google Vertex AI, where a model's address holds the project, the location and the model's publisher.

use std::path::PathBuf;

use reqwest::Url;
use serde_json::Value;
use tidecode_core::session::Failure;
use tidecode_sys::fs;

use super::{Account, CloudOption, has_key, https, variable};
use crate::{Endpoint, Platform, Protocol, Provider, setup_failure};

const FILE_BYTES_MAX: u64 = 1 << 20;
const PROJECT: CloudOption = CloudOption {
    name: "project",
    read: |options| &options.project,
    variables: &["GOOGLE_CLOUD_PROJECT", "GOOGLE_VERTEX_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID", "GCLOUD_PROJECT"],
};
const LOCATION: CloudOption = CloudOption {
    name: "location",
    read: |options| &options.location,
    variables: &["GOOGLE_CLOUD_LOCATION", "GOOGLE_VERTEX_LOCATION", "CLOUD_ML_REGION"],
};

fn location(provider: &Provider) -> Result<String, Failure> {
    LOCATION.label(provider, LOCATION.value(provider).unwrap_or_else(|| "global".into()))
}

pub(super) fn default_base(provider: &Provider) -> Result<Url, Failure> {
    https(&match location(provider)?.as_str() {
        "global" => "aiplatform.googleapis.com".into(),
        continent @ ("us" | "eu") => format!("aiplatform.{continent}.rep.googleapis.com"),
        region => format!("{region}-aiplatform.googleapis.com"),
    })
}

pub(super) async fn route(provider: &Provider<'_>, model: &str, endpoint: &mut Endpoint) -> Result<Account, Failure> {
    let (version, path, protocol) = match model {
        _ if model.starts_with("claude-") => ("v1", "publishers/anthropic", Protocol::Messages),
        _ if model.starts_with("gpt-") => ("v1", "publishers/openai/v1", Protocol::Responses),
        // Open-weight models are written with their publisher.
        _ if model.contains('/') => ("v1", "endpoints/openapi", Protocol::Chat),
        _ => ("v1beta1", "publishers/google", Protocol::Gemini),
    };
    let project = match PROJECT.value(provider) {
        None if !has_key(endpoint) => tokio::task::spawn_blocking(project_of_account).await.ok().flatten(),
        project => project,
    };
    // Older projects have a domain and a colon in their id.
    let is_id = |id: &str| id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
    let place = match project {
        Some(project) if is_id(&project) => format!("projects/{project}/locations/{}/", location(provider)?),
        // A key of Vertex's express mode stands for its project.
        None if has_key(endpoint) && protocol == Protocol::Gemini => String::new(),
        _ => return Err(setup_failure(format!("{} needs a project's id: {}", provider.id, PROJECT.advice(provider)))),
    };
    endpoint.base = endpoint.url(&format!("{version}/{place}{path}"));
    endpoint.protocol = protocol;
    if protocol == Protocol::Messages {
        endpoint.platform = Platform::VertexClaude;
    }
    Ok(Account::Google)
}

/// The project that the default credentials name, or else the one that `gcloud` is set to.
fn project_of_account() -> Option<String> {
    let gcloud = std::env::home_dir().unwrap_or_default().join(".config/gcloud");
    let read = |path: PathBuf| String::from_utf8(fs::load(&path.canonicalize().ok()?, FILE_BYTES_MAX).ok()?).ok();
    let named = variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from);
    let credentials = read(named.unwrap_or_else(|| gcloud.join("application_default_credentials.json")));
    let credentials: Value = serde_json::from_str(&credentials.unwrap_or_default()).unwrap_or_default();
    let of_gcloud = || {
        let active = read(gcloud.join("active_config")).unwrap_or_else(|| "default".into());
        let settings = read(gcloud.join(format!("configurations/config_{}", active.trim())))?;
        let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
        Some(pairs.find(|(name, _)| name.trim() == "project")?.1.trim().to_owned())
    };
    let field = |name: &str| credentials[name].as_str().map(str::to_owned);
    field("project_id").or_else(of_gcloud).or_else(|| field("quota_project_id"))
}
