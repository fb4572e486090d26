//! Ollama's models, and the context that each is run with.

use std::time::Duration;

use futures::future::{join, join_all};
use serde::Deserialize;
use serde_json::{Value, json};
use tidecode_core::model::Effort;

use super::{AGENT_CONTEXT, LOAD_TIMEOUT};
use crate::listing::{ModelLister, items, tokens};
use crate::protocol::ollama::ON_OR_OFF;
use crate::{Endpoint, ListError, ModelInfo};

/// Longer than a list may take: a turn waits for this answer anyway, and Ollama is slow while it loads a model.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(30);

/// What Ollama says of one model. An old Ollama, or a proxy before it, leaves gaps.
pub struct OllamaModel {
    name: String,
    /// The context that it was trained for, beyond which Ollama does not go.
    pub trained: Option<u64>,
    /// The `num_ctx` of its Modelfile.
    own_context: Option<u64>,
    /// Its context now, if it is in memory.
    loaded: Option<u64>,
    /// Whether the server tells which models are in memory.
    tells_loaded: bool,
    /// It runs in Ollama's cloud, always with its whole context.
    is_remote: bool,
    chats: bool,
    pub tools: Option<bool>,
    pub takes_images: bool,
    pub efforts: Vec<Effort>,
}

pub(crate) async fn list_ollama(server: &ModelLister<'_>) -> Result<Vec<ModelInfo>, ListError> {
    let (tags, running) = join(server.get_beside("api/tags"), server.get_beside("api/ps")).await;
    let tags = tags?;
    let running = running.ok();
    let names = items(&tags["models"]).filter_map(|model| model["name"].as_str());
    let described = names.map(async |name| {
        let shown = show(server, name).await.unwrap_or_default();
        OllamaModel::new(server.endpoint, name, &shown, running.as_ref())
    });
    let mut models = join_all(described).await;
    models.retain(|model| model.chats);
    models.sort_by_key(|model| model.loaded.is_none());
    let facts = |model: OllamaModel| ModelInfo {
        context: Some(model.planned_context(None)),
        tools: model.tools,
        id: model.name,
        ..ModelInfo::default()
    };
    Ok(models.into_iter().map(facts).collect())
}

/// Fails only if the server is not there.
pub async fn describe_ollama(endpoint: &Endpoint, name: &str) -> Result<OllamaModel, ListError> {
    let server = ModelLister { endpoint, timeout: DESCRIBE_TIMEOUT };
    match join(show(&server, name), server.get_beside("api/ps")).await {
        (Err(error), _) if error.absent => Err(error),
        (shown, running) => Ok(OllamaModel::new(endpoint, name, &shown.unwrap_or_default(), running.ok().as_ref())),
    }
}

async fn show(server: &ModelLister<'_>, name: &str) -> Result<Value, ListError> {
    server.post(server.endpoint.beside("api/show"), &json!({"model": name})).await
}

impl OllamaModel {
    fn new(endpoint: &Endpoint, name: &str, shown: &Value, running: Option<&Value>) -> Self {
        let can = |what: &str| shown["capabilities"].as_array().map(|all| all.iter().any(|one| one == what));
        let info = &shown["model_info"];
        let architecture = info["general.architecture"].as_str().unwrap_or_default();
        let mut parameters = shown["parameters"].as_str().unwrap_or_default().lines();
        let is_cloud_tag = name.ends_with(":cloud") || name.ends_with("-cloud");
        Self {
            name: name.to_owned(),
            trained: tokens(&[&info[format!("{architecture}.context_length")]]),
            own_context: parameters
                .find_map(|line| line.trim().strip_prefix("num_ctx")?.trim().parse().ok())
                .filter(|&tokens| tokens > 0),
            loaded: running.and_then(|running| loaded_context(running, name)),
            tells_loaded: running.is_some(),
            is_remote: shown["remote_host"].is_string() || is_cloud_tag || endpoint.is_at("ollama.com"),
            chats: can("completion") != Some(false),
            tools: can("tools"),
            takes_images: can("vision") != Some(false),
            efforts: if can("thinking") == Some(true) { efforts(shown, architecture) } else { Vec::new() },
        }
    }

    /// The context to ask for without loading anything. A size that the user has chosen is kept, however small.
    pub fn planned_context(&self, configured: Option<u64>) -> u64 {
        let whole = self.trained.filter(|_| self.is_remote);
        let roomy = AGENT_CONTEXT.max(self.loaded.unwrap_or(0));
        configured.or(whole).or(self.own_context).unwrap_or(roomy).min(self.trained.unwrap_or(u64::MAX))
    }

    /// Whether only loading it can tell its context: the server's default may be larger than ours, and memory may
    /// allow less.
    pub fn must_load(&self) -> bool {
        let is_roomy = self.loaded >= Some(self.planned_context(None));
        self.tells_loaded && !self.is_remote && self.own_context.is_none() && !is_roomy
    }

    /// Loads it with the server's default context and, if that is small, with the largest up to ours that fits.
    pub async fn load(&self, endpoint: &Endpoint) -> Result<u64, ListError> {
        let server = ModelLister { endpoint, timeout: LOAD_TIMEOUT };
        let mut wanted = self.planned_context(None);
        let default = match self.loaded {
            Some(loaded) => Some(loaded),
            None => self.load_with(&server, None).await?,
        };
        let Some(default) = default else { return Ok(wanted) };
        while wanted > default {
            match self.load_with(&server, Some(wanted)).await {
                Ok(loaded) => return Ok(loaded.unwrap_or(wanted)),
                // Ollama refuses a model that does not fit in memory with this status.
                Err(ListError { status: Some(500), .. }) => wanted /= 2,
                Err(error) => return Err(error),
            }
        }
        Ok(default)
    }

    async fn load_with(&self, server: &ModelLister<'_>, context: Option<u64>) -> Result<Option<u64>, ListError> {
        // A request with no messages only loads the model.
        let mut request = json!({"model": self.name, "messages": [], "stream": false, "shift": false});
        if let Some(context) = context {
            request["options"] = json!({"num_ctx": context});
        }
        server.post(server.endpoint.beside("api/chat"), &request).await?;
        Ok(loaded_context(&server.get_beside("api/ps").await?, &self.name))
    }
}

fn loaded_context(running: &Value, name: &str) -> Option<u64> {
    let is_meant = |listed: &str| {
        listed.eq_ignore_ascii_case(name)
            || listed.strip_suffix(":latest").is_some_and(|it| it.eq_ignore_ascii_case(name))
    };
    let model = items(&running["models"]).find(|model| model["name"].as_str().is_some_and(is_meant))?;
    tokens(&[&model["context_length"]])
}

/// Of a model that can think. Only newer servers list its levels.
fn efforts(shown: &Value, architecture: &str) -> Vec<Effort> {
    let values = &shown["thinking"]["values"];
    let mut levels: Vec<_> = items(values).filter_map(|value| Effort::deserialize(value).ok()).collect();
    if levels.is_empty() {
        return if architecture == "gptoss" {
            vec![Effort::Low, Effort::Medium, Effort::High]
        } else {
            ON_OR_OFF.into()
        };
    }
    if items(values).any(|value| value == false) {
        levels.push(Effort::None);
    }
    levels.sort();
    levels
}
