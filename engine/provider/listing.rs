//! Asks a provider which models it has, and a local server how it has loaded them.

use std::time::Duration;

use reqwest::{RequestBuilder, Response, Url};
use serde_json::Value;
use tidecode_core::session::FailureKind;

use crate::local::list_ollama;
use crate::{Endpoint, Fault, ModelInfo, Price, Protocol, ProviderKind, http_client, read_some, root_cause};

const LOCAL_TIMEOUT: Duration = Duration::from_secs(2);
const REMOTE_TIMEOUT: Duration = Duration::from_secs(5);
const LIST_BYTES_MAX: usize = 16 << 20;
const ERROR_BYTES_MAX: usize = 64 << 10;
const QUOTE_CHARS_MAX: usize = 300;
/// Words in the names of models that do not chat, for lists that say no more.
const NOT_CHAT: &[&str] =
    &["embed", "rerank", "whisper", "tts", "transcribe", "dall-e", "moderation", "-image", "realtime", "sora"];

/// Why there is no list.
#[derive(Clone, Debug, Default)]
pub struct ListError {
    /// Nothing listens there.
    pub absent: bool,
    /// `None` if no answer came.
    pub status: Option<u16>,
    /// It does not accept the key.
    pub is_refusal: bool,
    pub cause: String,
}

impl ListError {
    fn unreadable(cause: &str) -> Self {
        Self { status: Some(200), cause: cause.into(), ..Self::default() }
    }

    /// Whether a turn would be likely to fail too. Many endpoints serve models without listing them.
    pub fn is_failure(&self) -> bool {
        self.is_refusal || matches!(self.status, None | Some(402 | 403 | 408 | 429 | 500 | 502..))
    }
}

/// The models that can chat, the best to start with first.
pub async fn list_models(kind: ProviderKind, endpoint: &Endpoint) -> Result<Vec<ModelInfo>, ListError> {
    if endpoint.platform != crate::Platform::Standard {
        return Ok(Vec::new());
    }
    let lister =
        ModelLister { endpoint, timeout: if kind == ProviderKind::Remote { REMOTE_TIMEOUT } else { LOCAL_TIMEOUT } };
    let mut models = match kind {
        ProviderKind::Ollama => list_ollama(&lister).await?,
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

pub(crate) struct ModelLister<'a> {
    pub endpoint: &'a Endpoint,
    pub timeout: Duration,
}

impl ModelLister<'_> {
    async fn standard(&self, kind: ProviderKind) -> Result<Vec<ModelInfo>, ListError> {
        let mut url = self.endpoint.url("models");
        match self.endpoint.protocol {
            Protocol::Messages => drop(url.query_pairs_mut().append_pair("limit", "1000")),
            Protocol::Gemini => drop(url.query_pairs_mut().append_pair("pageSize", "1000")),
            Protocol::Chat | Protocol::Responses | Protocol::Ollama => {}
        }
        let list = self.get(url).await?;
        let entries = [&list["data"], &list["models"], &list].into_iter().find_map(Value::as_array);
        let entries = entries.ok_or_else(|| ListError::unreadable("its answer is no list of models"))?;
        let mut models: Vec<_> = entries.iter().filter(|entry| chats(entry)).map(facts).collect();
        let llama_cpp = matches!(kind, ProviderKind::LlamaCpp | ProviderKind::Launched)
            || entries.iter().any(|entry| entry["owned_by"] == "llamacpp");
        if let ([only], true) = (&mut models[..], llama_cpp) {
            llama_cpp_props(&self.get_beside("props").await.unwrap_or_default(), only);
        }
        Ok(models)
    }

    async fn lm_studio(&self) -> Result<Vec<ModelInfo>, ListError> {
        let Ok(Value::Array(mut entries)) = self.get_beside("api/v0/models").await.map(|list| list["data"].clone())
        else {
            return self.standard(ProviderKind::LmStudio).await;
        };
        entries.sort_by_key(|entry| entry["state"] != "loaded");
        Ok(entries.iter().filter(|entry| chats(entry)).map(facts).collect())
    }

    pub async fn get_beside(&self, path: &str) -> Result<Value, ListError> {
        self.get(self.endpoint.beside(path)).await
    }

    pub async fn post(&self, url: Url, body: &Value) -> Result<Value, ListError> {
        self.ask(http_client(&url).post(url).json(body)).await
    }

    pub async fn get(&self, url: Url) -> Result<Value, ListError> {
        self.ask(http_client(&url).get(url)).await
    }

    async fn ask(&self, request: RequestBuilder) -> Result<Value, ListError> {
        let sent = request.headers(self.endpoint.headers.clone()).timeout(self.timeout).send().await;
        let response = sent.map_err(|error| ListError {
            absent: error.is_connect(),
            cause: root_cause(error),
            ..ListError::default()
        })?;
        if !response.status().is_success() {
            return Err(self.error_of(response).await);
        }
        serde_json::from_slice(&read_some(response, LIST_BYTES_MAX).await)
            .map_err(|_| ListError::unreadable("its answer is not JSON"))
    }

    async fn error_of(&self, response: Response) -> ListError {
        let status = response.status();
        let headers = response.headers().clone();
        let body = read_some(response, ERROR_BYTES_MAX).await;
        // A 403 may be for a key that can call models, but not list them.
        let is_refusal = status != 403 && Fault::answered(status.as_u16(), &headers, &body).kind == FailureKind::Auth;
        let mut cause = format!("it answered {status}");
        // Ollama's form. Hosted providers are not quoted, since they may repeat a part of the key.
        if let Some(said) = serde_json::from_slice::<Value>(&body).unwrap_or_default()["error"].as_str()
            && self.endpoint.protocol == Protocol::Ollama
        {
            cause += ": ";
            cause.extend(self.endpoint.redact(said).replace(char::is_control, " ").chars().take(QUOTE_CHARS_MAX));
        }
        ListError { absent: false, status: Some(status.as_u16()), is_refusal, cause }
    }
}

pub(crate) fn llama_cpp_props(props: &Value, facts: &mut ModelInfo) {
    facts.context = tokens(&[&props["default_generation_settings"]["n_ctx"]]).or(facts.context);
    facts.tools = props["chat_template_caps"]["supports_tools"].as_bool();
}

pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub(crate) fn tokens(places: &[&Value]) -> Option<u64> {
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
