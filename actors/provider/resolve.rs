//! From a model's name, or none, to a model that can be called.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use reqwest::header::HeaderMap;
use tidecode_config::Config;
use tidecode_core::model::ModelKey;
use tidecode_core::session::{Failure, FailureKind};
use tidecode_provider::{
    ApiKey, Endpoint, KeyOrigin, ListError, Model, ModelInfo, Provider, ProviderKind, list_models, setup_failure,
};

use super::Providers;
use super::local::not_running;

const LOCAL_LIST_AGE_MAX: Duration = Duration::from_secs(30);
const REMOTE_LIST_AGE_MAX: Duration = Duration::from_secs(600);
/// A server that was not there may be started any moment.
const ABSENCE_AGE_MAX: Duration = Duration::from_secs(1);
/// A busy server may miss a probe. This many in a row, and its models are forgotten.
const MISSES_MAX: u32 = 3;

const NO_MODEL: &str = "no model is set up. Any one of these gives you one:
  - a key: set ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY, XAI_API_KEY, OPENROUTER_API_KEY or DEEPSEEK_API_KEY,
    or store one with `tidecode provider set-key PROVIDER`; `tidecode providers` lists over twenty
  - a sign-in: `tidecode provider login openai` for a ChatGPT plan, or `tidecode provider login openrouter`
  - a cloud account: `-m amazon-bedrock`, `-m google-vertex` or `-m azure`
  - a running Ollama, llama.cpp, LM Studio or vLLM server, which is found by itself
  - `-m local`, which downloads a small model and runs it with llama.cpp
To watch a whole turn with no model at all, run `tidecode demo`";

pub(super) type Listed = Result<Arc<[ModelInfo]>, ListError>;

/// What a provider last said its models were.
#[derive(Default)]
pub(super) struct ModelListCache {
    answer: Option<(Listed, Instant)>,
    /// Another key may see other models.
    asked_with: HeaderMap,
    misses: u32,
    /// Why the last question got no list, even while an older list stands in.
    miss: Option<ListError>,
}

/// Who wants a model.
#[derive(Clone, Copy)]
pub struct ModelUser<'a> {
    /// Where a relative path to a model's file starts.
    pub directory: &'a Path,
    /// Gets a line now and then while a model is downloaded and loaded.
    pub report: &'a (dyn Fn(String) + Sync),
}

impl Providers {
    /// With no key, the model in config, or else the first that is available.
    pub async fn resolve(
        &self,
        caller: ModelUser<'_>,
        config: &Config,
        key: Option<&ModelKey>,
    ) -> Result<Arc<Model>, Failure> {
        let key = match key.or(config.model.as_ref()) {
            Some(key) => key,
            None => &self.first_available(config).await?,
        };
        let key = &self.with_provider(config, key).await?;
        let provider = Provider::find(config, &key.provider)?;
        if !provider.enabled {
            let id = provider.id;
            return Err(setup_failure(format!(
                "{id} is turned off by disabled_providers or enabled_providers in the config"
            )));
        }
        let name = Some(key.model.as_str()).filter(|name| !name.is_empty()).or(provider.default_model());
        if let (ProviderKind::Launched, Some(name)) = (provider.kind(), name) {
            return self.launch(caller, provider, name).await.map(Arc::new);
        }
        let endpoint = self.locate(provider).await?;
        let known = name.map(|name| provider.facts(name, &[])).filter(|facts| facts.context.is_some());
        let facts = match known {
            Some(facts) => facts,
            None => look_up(provider, &endpoint, name, self.list(provider.kind(), &endpoint).await)?,
        };
        if provider.kind().is_discovered() {
            return self.served_model(caller, provider, facts, endpoint).await.map(Arc::new);
        }
        self.with_access(provider, provider.model(facts, endpoint)).await.map(Arc::new)
    }

    /// A key that starts with no provider is a model's own name, and goes to the first provider that has it.
    pub(super) async fn with_provider(&self, config: &Config, key: &ModelKey) -> Result<ModelKey, Failure> {
        let Err(unknown) = Provider::find(config, &key.provider) else { return Ok(key.clone()) };
        let name = key.to_string();
        let at = |provider: &Provider| ModelKey { provider: provider.id.into(), model: name.clone() };
        let is_in = |models: &[ModelInfo]| {
            models.iter().any(|facts| facts.id == name || facts.id.strip_suffix(":latest") == Some(&name))
        };
        let all = candidates(config);
        let mut usable = Vec::new();
        for provider in &all {
            if !provider.needs_key() || self.key_origin(*provider).await?.is_some() {
                usable.push(*provider);
            }
        }
        if let Some(provider) = usable.iter().find(|provider| is_in(&provider.models(&[]))) {
            return Ok(at(provider));
        }
        let probes = usable.iter().map(async |provider| {
            let listed = self.list(provider.kind(), &self.locate(*provider).await.ok()?).await.ok()?;
            is_in(&listed).then(|| at(provider))
        });
        let mut answers: FuturesOrdered<_> = probes.collect();
        while let Some(answer) = answers.next().await {
            if let Some(key) = answer {
                return Ok(key);
            }
        }
        // The turn then fails with advice on that provider's key.
        if let Some(provider) = all.iter().find(|provider| is_in(&provider.models(&[]))) {
            return Ok(at(provider));
        }
        // Lists lag behind providers, but among several a guess could send the conversation to the wrong one.
        let set_up: Vec<_> = usable.iter().filter(|it| it.is_configured() || it.needs_key()).collect();
        match set_up[..] {
            _ if !key.model.is_empty() => Err(unknown),
            [only] => Ok(at(only)),
            _ => Err(setup_failure(format!("no provider lists a model `{name}`, and {}", unknown.message))),
        }
    }

    /// Local servers are asked only when no key and no config gives a model, and then all at once.
    pub(super) async fn first_available(&self, config: &Config) -> Result<ModelKey, Failure> {
        let providers = candidates(config);
        let key = |provider: &Provider, model: &str| ModelKey { provider: provider.id.into(), model: model.into() };
        for provider in &providers {
            // A cloud that only `small_model` or `fallback_models` names is not meant for the main model.
            let is_meant = |origin: KeyOrigin| origin != KeyOrigin::Cloud || provider.is_configured();
            if let Some(model) = provider.default_model()
                && (!provider.needs_key() || self.key_origin(*provider).await?.is_some_and(is_meant))
            {
                return Ok(key(provider, model));
            }
        }
        let probes = providers.iter().filter(|provider| !provider.needs_key()).map(async |provider| {
            let listed = self.list(provider.kind(), &self.locate(*provider).await.ok()?).await.ok()?;
            Some(key(provider, &listed.first()?.id))
        });
        let mut answers: FuturesOrdered<_> = probes.collect();
        while let Some(answer) = answers.next().await {
            if let Some(key) = answer {
                return Ok(key);
            }
        }
        Err(setup_failure(NO_MODEL))
    }

    /// Where the provider's key would come from. Never waits for the keychain.
    pub(super) async fn key_origin(&self, provider: Provider<'_>) -> Result<Option<KeyOrigin>, Failure> {
        if provider.configured_credential().is_some() {
            return Ok(Some(KeyOrigin::Config));
        }
        let stored = self.keys(|keys| keys.names()).await.map_err(|error| setup_failure(error.to_string()))?;
        if self.is_signed_in(provider).await {
            return Ok(Some(KeyOrigin::SignIn));
        }
        let stored = stored.contains(&key_name(provider.id)).then_some(KeyOrigin::Stored);
        let key = stored.or_else(|| Some(provider.variable_credential()?.origin));
        Ok(key.or_else(|| provider.expects_cloud_credentials().then_some(KeyOrigin::Cloud)))
    }

    pub(super) async fn endpoint(&self, provider: Provider<'_>) -> Result<Endpoint, Failure> {
        let base = provider.base()?;
        if self.is_signed_in(provider).await {
            return provider.plan_endpoint(base, self.tokens());
        }
        let name = key_name(provider.id);
        let credential = match provider.configured_credential() {
            Some(configured) => Some(configured),
            None => match (self.keys(move |keys| keys.get(&name)).await, provider.variable_credential()) {
                (Ok(Some(key)), _) => Some(ApiKey { key, origin: KeyOrigin::Stored }),
                // The keychain is often out of reach over SSH or from cron, where a variable is the way in.
                (Ok(None), variable) | (Err(_), variable @ Some(_)) => variable,
                (Err(error), None) => return Err(Failure::new(FailureKind::Auth, error.to_string())),
            },
        };
        provider.endpoint(base, credential.as_ref())
    }

    /// However many sessions want a list at once, the provider is asked once.
    pub(super) async fn list(&self, kind: ProviderKind, endpoint: &Endpoint) -> Listed {
        let list = self.0.lists.get(endpoint, (), Arc::default);
        let mut list = list.lock().await;
        let previous = list.answer.clone().filter(|_| list.asked_with == endpoint.headers);
        if let Some((listed, _)) = previous.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return listed.clone();
        }
        let fresh = list_models(kind, endpoint).await.map(Arc::from);
        list.misses = if fresh.is_ok() { 0 } else { list.misses.saturating_add(1) };
        list.miss = fresh.as_ref().err().cloned();
        let age_max = match &fresh {
            Ok(_) if kind == ProviderKind::Remote => REMOTE_LIST_AGE_MAX,
            Err(ListError { absent: true, .. }) => ABSENCE_AGE_MAX,
            Ok(_) | Err(_) => LOCAL_LIST_AGE_MAX,
        };
        let listed = match previous {
            Some((old @ Ok(_), _)) if (1..MISSES_MAX).contains(&list.misses) => old,
            _ => fresh,
        };
        list.answer = Some((listed.clone(), Instant::now() + age_max));
        list.asked_with = endpoint.headers.clone();
        listed
    }

    /// Why the provider did not list its models when it was last asked.
    pub(super) async fn list_miss(&self, endpoint: &Endpoint) -> Option<ListError> {
        let list = self.0.lists.get(endpoint, (), Arc::default);
        let list = list.lock().await;
        list.miss.clone().filter(|_| list.asked_with == endpoint.headers)
    }
}

/// The providers that may be chosen without being named.
fn candidates(config: &Config) -> Vec<Provider<'_>> {
    let mut providers = Provider::all(config);
    providers
        .retain(|provider| provider.enabled && provider.kind() != ProviderKind::Launched && provider.base().is_ok());
    providers
}

/// A provider's name in the key store.
pub(super) fn key_name(provider: &str) -> String {
    format!("provider/{provider}")
}

/// A model that no list has is still tried: the provider has the last word on it.
fn look_up(provider: Provider, endpoint: &Endpoint, name: Option<&str>, listed: Listed) -> Result<ModelInfo, Failure> {
    let id = provider.id;
    let address = endpoint.address();
    match (name, listed) {
        (_, Err(ListError { absent: true, cause, .. })) if provider.kind().is_discovered() => {
            Err(not_running(provider, &cause))
        }
        (Some(name), listed) => Ok(provider.facts(name, listed.as_deref().unwrap_or_default())),
        (None, Ok(listed)) if !listed.is_empty() => Ok(provider.facts(&listed[0].id, &listed)),
        (None, listed) => {
            let cause = listed.err().map_or_else(|| "its list is empty".to_owned(), |unlisted| unlisted.cause);
            Err(setup_failure(format!("{id} at {address} offers no model: {cause}. Name one, as {id}/MODEL")))
        }
    }
}
