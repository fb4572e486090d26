//! Asks a provider which models it has, and a local server how it has loaded them.

use std::time::Duration;

use futures::future::{join, join_all};
use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use crate::{Endpoint, ModelInfo, Price, Protocol, ProviderKind, http_client, read_some, root_cause};

const LOCAL_TIMEOUT: Duration = Duration::from_secs(2);
const REMOTE_TIMEOUT: Duration = Duration::from_secs(5);
const LIST_BYTES_MAX: usize = 16 << 20;
/// Ollama loads a model with this context unless told otherwise, whatever the model could take.
const OLLAMA_CONTEXT: u64 = 4096;
/// Words in the names of models that do not chat, for lists that say no more.
const NOT_CHAT: &[&str] =
    &["embed", "rerank", "whisper", "tts", "transcribe", "dall-e", "moderation", "-image", "realtime", "sora"];

/// Why there is no list.
#[derive(Clone, Debug)]
pub struct ListError {
    /// Nothing listens there.
    pub absent: bool,
    pub cause: String,
}

/// The models that can chat, the best to start with first.
pub async fn list_models(kind: ProviderKind, endpoint: &Endpoint) -> Result<Vec<ModelInfo>, ListError> {
    let lister =
        ModelLister { endpoint, timeout: if kind == ProviderKind::Remote { REMOTE_TIMEOUT } else { LOCAL_TIMEOUT } };
    let mut models = match kind {
        ProviderKind::Ollama => lister.ollama().await?,
        ProviderKind::LmStudio => lister.lm_studio().await?,
        ProviderKind::Remote | ProviderKind::Vllm | ProviderKind::LlamaCpp | ProviderKind::Launched => {
            lister.standard(kind).await?
        }
    };
    // Names end up on terminals.
    let printable = |text: &String| !text.chars().any(char::is_control);
    models.retain(|facts| !facts.id.is_empty() && printable(&facts.id) && facts.name.iter().all(printable));
    models.sort_by_key(|facts| facts.tools == Some(false));
    Ok(models)
}

struct ModelLister<'a> {
    endpoint: &'a Endpoint,
    timeout: Duration,
}

impl ModelLister<'_> {
    async fn standard(&self, kind: ProviderKind) -> Result<Vec<ModelInfo>, ListError> {
        let mut url = self.endpoint.url("models");
        match self.endpoint.protocol {
            Protocol::Messages => drop(url.query_pairs_mut().append_pair("limit", "1000")),
            Protocol::Gemini => drop(url.query_pairs_mut().append_pair("pageSize", "1000")),
            Protocol::Chat | Protocol::Responses => {}
        }
        let list = self.get(url).await?;
        let entries = [&list["data"], &list["models"], &list].into_iter().find_map(Value::as_array);
        let entries =
            entries.ok_or_else(|| ListError { absent: false, cause: "its answer is no list of models".into() })?;
        let mut models: Vec<_> = entries.iter().filter(|entry| chats(entry)).map(facts).collect();
        let llama_cpp = matches!(kind, ProviderKind::LlamaCpp | ProviderKind::Launched)
            || entries.iter().any(|entry| entry["owned_by"] == "llamacpp");
        if let ([only], true) = (&mut models[..], llama_cpp) {
            let props = self.get(self.beside("props")).await.unwrap_or_default();
            only.context = tokens(&[&props["default_generation_settings"]["n_ctx"]]).or(only.context);
            only.tools = props["chat_template_caps"]["supports_tools"].as_bool();
        }
        Ok(models)
    }

    async fn lm_studio(&self) -> Result<Vec<ModelInfo>, ListError> {
        let Ok(Value::Array(mut entries)) =
            self.get(self.beside("api/v0/models")).await.map(|list| list["data"].clone())
        else {
            return self.standard(ProviderKind::LmStudio).await;
        };
        entries.sort_by_key(|entry| entry["state"] != "loaded");
        Ok(entries.iter().filter(|entry| chats(entry)).map(facts).collect())
    }

    async fn ollama(&self) -> Result<Vec<ModelInfo>, ListError> {
        let (tags, running) = join(self.get(self.beside("api/tags")), self.get(self.beside("api/ps"))).await;
        let tags = tags?;
        let running = running.unwrap_or_default();
        let loaded = |name: &str| items(&running["models"]).find(|model| model["name"] == name);
        let mut names: Vec<_> = items(&tags["models"]).filter_map(|model| model["name"].as_str()).collect();
        names.sort_by_key(|name| loaded(name).is_none());
        let models = join_all(names.into_iter().map(async |name| {
            let url = self.beside("api/show");
            let shown = self.ask(http_client(&url).post(url).json(&json!({"model": name}))).await.unwrap_or_default();
            let can = |what: &str| shown["capabilities"].as_array().map(|all| all.iter().any(|one| one == what));
            let set = shown["parameters"].as_str().unwrap_or_default().lines();
            let set = set.filter_map(|line| line.trim().strip_prefix("num_ctx")).find_map(|n| n.trim().parse().ok());
            let context = loaded(name).and_then(|model| tokens(&[&model["context_length"]])).or(set);
            (can("completion") != Some(false)).then(|| ModelInfo {
                id: name.to_owned(),
                context: context.or(Some(OLLAMA_CONTEXT)),
                tools: can("tools"),
                ..ModelInfo::default()
            })
        }));
        Ok(models.await.into_iter().flatten().collect())
    }

    /// A server's own routes lie beside `/v1`, not under it.
    fn beside(&self, path: &str) -> Url {
        let mut url = self.endpoint.base.clone();
        url.set_path(&format!("{}/{path}", self.endpoint.base.path().trim_end_matches('/').trim_end_matches("/v1")));
        url
    }

    async fn get(&self, url: Url) -> Result<Value, ListError> {
        self.ask(http_client(&url).get(url)).await
    }

    async fn ask(&self, request: RequestBuilder) -> Result<Value, ListError> {
        let sent = request.headers(self.endpoint.headers.clone()).timeout(self.timeout).send().await;
        let response = sent.map_err(|error| ListError { absent: error.is_connect(), cause: root_cause(error) })?;
        let unlisted = |cause| ListError { absent: false, cause };
        if !response.status().is_success() {
            return Err(unlisted(format!("it answered {}", response.status())));
        }
        serde_json::from_slice(&read_some(response, LIST_BYTES_MAX).await)
            .map_err(|_| unlisted("its answer is not JSON".into()))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn tokens(places: &[&Value]) -> Option<u64> {
    places.iter().filter_map(|place| place.as_u64()).find(|&tokens| tokens > 0)
}

fn id(entry: &Value) -> &str {
    let gemini = || entry["name"].as_str().map(|name| name.trim_start_matches("models/"));
    entry["id"].as_str().or_else(gemini).unwrap_or_default()
}

fn chats(entry: &Value) -> bool {
    let name = id(entry).to_lowercase();
    let methods = entry["supportedGenerationMethods"].as_array();
    !NOT_CHAT.iter().any(|word| name.contains(word))
        && entry["type"].as_str().is_none_or(|kind| ["model", "chat", "llm", "vlm"].contains(&kind))
        && methods.is_none_or(|methods| methods.iter().any(|method| method == "generateContent"))
        && entry["supports_chat"] != false
}

/// Every provider has its own names for the same few things.
fn facts(entry: &Value) -> ModelInfo {
    let name = ["display_name", "displayName", "name"].into_iter().find_map(|field| entry[field].as_str());
    let context = [
        "max_model_len",
        "loaded_context_length",
        "context_length",
        "context_window",
        "max_input_tokens",
        "inputTokenLimit",
    ];
    let abilities = [&entry["supported_parameters"], &entry["capabilities"]].into_iter().find_map(Value::as_array);
    let tools = abilities.map(|all| all.iter().any(|one| one == "tools" || one == "tool_use"));
    ModelInfo {
        id: id(entry).to_owned(),
        name: name.map(str::to_owned),
        context: tokens(&context.map(|field| &entry[field])).or(tokens(&[&entry["meta"]["n_ctx"]])),
        output: tokens(&[
            &entry["max_tokens"],
            &entry["outputTokenLimit"],
            &entry["top_provider"]["max_completion_tokens"],
        ]),
        price: price(&entry["pricing"]),
        tools: entry["supports_tools"].as_bool().or(tools),
        ..ModelInfo::default()
    }
}

/// OpenRouter gives dollars a token in strings, and Together dollars a million in numbers.
fn price(pricing: &Value) -> Option<Price> {
    let each = |field: &str| {
        let per_million = pricing[field].as_str()?.parse::<f64>().ok()? * 1e6;
        Some(per_million).filter(|price| price.is_finite() && *price >= 0.0)
    };
    Some(Price {
        input: each("prompt").or(pricing["input"].as_f64())?,
        output: each("completion").or(pricing["output"].as_f64())?,
        cache_read: each("input_cache_read"),
        cache_write: each("input_cache_write"),
        above: None,
    })
}
