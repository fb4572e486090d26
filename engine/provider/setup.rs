//! A provider as the catalog, the config and the environment describe it together.

mod models;

use std::time::Duration;

use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use tidecode_config::{Config, ProviderConfig, ProviderOptions, SelfHost};
use tidecode_core::model::ModelKey;
use tidecode_core::session::{Failure, FailureKind};
use tidecode_sys::env;

use crate::catalog::{self, Builtin};
use crate::protocol::AZURE_PACKAGE;
use crate::sign_in::{chatgpt, openrouter};
use crate::{Cloud, Endpoint, Model, ModelInfo, Platform, Price, Protocol, ProviderKind, Quirk, TokenStore};

const IDLE_TIMEOUT_MS: u64 = 300_000;
const RETRY_DELAY_MS: u64 = 2000;
/// llama.cpp's default port, and the one that older versions and its container images use.
const LLAMA_CPP_BASES: [&str; 2] = ["http://127.0.0.1:9931/v1", "http://127.0.0.1:8080/v1"];
/// What is assumed of a model that nobody describes.
const REMOTE_CONTEXT: u64 = 128_000;
const LOCAL_CONTEXT: u64 = 8192;
const OUTPUT: u64 = 32_000;
/// Room for a reply is kept free in the context, so a model's own limit is not used beyond this.
const OUTPUT_MAX: u64 = 64_000;

#[derive(Clone, Copy)]
pub struct Provider<'a> {
    pub id: &'a str,
    pub enabled: bool,
    /// Whether config chooses one of its models.
    is_chosen: bool,
    builtin: Option<&'static Builtin>,
    config: Option<&'a ProviderConfig>,
}

#[derive(Clone)]
pub struct ApiKey {
    pub key: SecretString,
    pub origin: KeyOrigin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyOrigin {
    Config,
    Stored,
    Variable(String),
    /// No key, but the tokens of `tidecode provider login`.
    SignIn,
    /// No key, but whatever the cloud's own tools have set up. That is looked for only when a request needs it.
    Cloud,
}

/// A model's limits, with the gaps filled.
pub struct TokenLimits {
    pub context: u64,
    pub output: u64,
}

pub fn setup_failure(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Setup, message)
}

impl<'a> Provider<'a> {
    /// In the order in which one is picked: those whose models config names, custom ones, then the catalog's.
    pub fn all(config: &'a Config) -> Vec<Self> {
        let named = config.provider.iter().filter(|(_, own)| !own.models.is_empty()).map(|(id, _)| id);
        let own = config.provider.keys().filter(|id| !catalog::builtins().iter().any(|builtin| builtin.id == **id));
        let mut all: Vec<Self> = Vec::new();
        for id in named.chain(own).chain(catalog::builtins().iter().map(|builtin| &builtin.id)) {
            if !all.iter().any(|provider| provider.id == id) {
                all.push(Self::new(config, id));
            }
        }
        all
    }

    pub fn find(config: &'a Config, id: &str) -> Result<Self, Failure> {
        let all = Self::all(config);
        let exact = all.iter().find(|provider| provider.id == id);
        exact.or_else(|| all.iter().find(|provider| provider.id.eq_ignore_ascii_case(id))).copied().ok_or_else(|| {
            let ids: Vec<_> = all.iter().map(|provider| provider.id).collect();
            setup_failure(format!(
                "there is no provider `{id}`. Write a model as provider/model with one of {}, \
                 or describe the provider under `provider` in the config",
                ids.join(", ")
            ))
        })
    }

    fn new(config: &'a Config, id: &'a str) -> Self {
        let names = |ids: &[String]| ids.iter().any(|other| other == id);
        let mut chosen = config.model.iter().chain(&config.small_model).chain(&config.fallback_models);
        Self {
            id,
            is_chosen: chosen.any(|key| key.provider == id),
            enabled: !names(&config.disabled_providers) && config.enabled_providers.as_deref().is_none_or(names),
            builtin: catalog::builtins().iter().find(|builtin| builtin.id == id),
            config: config.provider.get(id),
        }
    }

    pub fn name(&self) -> &'a str {
        let configured = self.config.and_then(|config| config.name.as_deref());
        configured.or(self.builtin.map(|builtin| builtin.name.as_str())).unwrap_or(self.id)
    }

    /// Config that gives `local` an address means a server of the user's own.
    pub fn kind(&self) -> ProviderKind {
        match self.builtin.map(|builtin| builtin.kind) {
            Some(ProviderKind::Launched) if self.configured_base().is_some() => ProviderKind::Remote,
            None if self.protocol() == Protocol::Ollama => ProviderKind::Ollama,
            kind => kind.unwrap_or_default(),
        }
    }

    pub fn is_configured(&self) -> bool {
        self.config.is_some()
    }

    pub fn protocol(&self) -> Protocol {
        let package = self.config.and_then(|config| config.npm.as_deref());
        // Whatever package the config names: Ollama's copies of other protocols cut a long conversation short.
        if self.builtin.is_some_and(|builtin| builtin.kind == ProviderKind::Ollama) {
            return Protocol::Ollama;
        }
        // Azure's older addresses name a deployment, and have no Responses under them.
        if package == Some(AZURE_PACKAGE) && self.configured_base().is_some_and(|base| base.contains("/deployments/")) {
            return Protocol::Chat;
        }
        package.map(Protocol::from_package).or(self.builtin.map(|builtin| builtin.protocol)).unwrap_or_default()
    }

    /// The variables that may hold its key.
    pub fn variables(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        let own = self.config.into_iter().flat_map(|config| &config.env);
        own.chain(self.builtin.into_iter().flat_map(|builtin| &builtin.env))
    }

    /// Whether it is a hosted service at its default address, which requires a key.
    pub fn needs_key(&self) -> bool {
        self.builtin.is_some_and(|builtin| !builtin.env.is_empty()) && self.configured_base().is_none()
    }

    pub fn configured_credential(&self) -> Option<ApiKey> {
        Some(ApiKey { key: self.config?.options.api_key.clone()?, origin: KeyOrigin::Config })
    }

    pub fn variable_credential(&self) -> Option<ApiKey> {
        self.variables().find_map(|name| {
            let key = std::env::var(name).ok().filter(|key| !key.trim().is_empty())?;
            Some(ApiKey { key: key.into(), origin: KeyOrigin::Variable(name.clone()) })
        })
    }

    pub fn cloud(&self) -> Option<Cloud> {
        Cloud::of(self.id, self.config.and_then(|config| config.npm.as_deref()))
    }

    /// Whether it is a cloud that config mentions, and so one whose own credentials the user is taken to have.
    pub fn expects_cloud_credentials(&self) -> bool {
        self.cloud().is_some() && (self.is_configured() || self.is_chosen)
    }

    pub(crate) fn options(&self) -> Option<&'a ProviderOptions> {
        Some(&self.config?.options)
    }

    pub fn configured_base(&self) -> Option<&'a str> {
        self.config?.options.base_url.as_deref()
    }

    /// Where it is. A provider that config names by its `npm` package alone is at that maker's address.
    pub fn base(&self) -> Result<Url, Failure> {
        if let (Some(cloud), None) = (self.cloud(), self.configured_base()) {
            return cloud.default_base(self);
        }
        let id = self.id;
        let protocol = self.protocol();
        let package = self.config.and_then(|config| config.npm.as_deref());
        let is_makers = protocol != Protocol::Chat && package == Some(protocol.package());
        let by_package = || catalog::builtins().iter().find(|it| is_makers && it.protocol == protocol);
        let default = self.builtin.or_else(by_package).and_then(|builtin| builtin.base.as_deref());
        if let (Some((name, host)), Some(default)) = (self.moved_to(), default) {
            let host = host.split(',').next().unwrap_or_default();
            return host_url(host, default).ok_or_else(|| setup_failure(format!("{name} is not a host or a URL")));
        }
        let Some(base) = self.configured_base().or(default) else {
            return Err(setup_failure(format!("{id} has no address: set provider.{id}.options.baseURL in the config")));
        };
        Url::parse(base.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
            setup_failure(format!("provider.{id}.options.baseURL is not a URL that starts with http:// or https://"))
        })
    }

    /// Every address at which a local server is looked for, the likeliest first.
    pub fn bases(&self) -> Result<Vec<Url>, Failure> {
        let first = self.base()?;
        let (Some(default), None) = (self.builtin.and_then(|it| it.base.as_deref()), self.configured_base()) else {
            return Ok(vec![first]);
        };
        let defaults = if self.kind() == ProviderKind::LlamaCpp { &LLAMA_CPP_BASES[..] } else { &[default] };
        let Some((name, hosts)) = self.moved_to() else {
            return Ok(defaults.iter().filter_map(|base| Url::parse(base).ok()).collect());
        };
        let urls = hosts.split(',').flat_map(|host| defaults.iter().map(move |default| host_url(host, default)));
        let urls: Option<Vec<_>> = urls.collect();
        let mut urls = urls.ok_or_else(|| setup_failure(format!("{name} is not a list of hosts or URLs")))?;
        urls.dedup();
        Ok(urls)
    }

    /// The variable that moves a local server, and its value.
    fn moved_to(&self) -> Option<(String, String)> {
        let name = format!("{}_HOST", self.id.to_uppercase());
        if !self.kind().is_discovered() || self.configured_base().is_some() {
            return None;
        }
        let own = env::var(&name).map(|host| (format!("TIDECODE_{name}"), host));
        let ollama =
            || std::env::var(&name).ok().filter(|host| self.kind() == ProviderKind::Ollama && !host.is_empty());
        own.or_else(|| Some((name.clone(), ollama()?)))
    }

    pub fn endpoint(&self, base: Url, credential: Option<&ApiKey>) -> Result<Endpoint, Failure> {
        let has_headers = self.options().is_some_and(|options| !options.headers.is_empty());
        if credential.is_none() && self.needs_key() && !has_headers && self.cloud().is_none() {
            return Err(Failure::new(FailureKind::Auth, format!("{} has no key. {}", self.id, self.key_advice(None))));
        }
        self.endpoint_with(base, credential)
    }

    /// The endpoint for a user who has signed in with ChatGPT.
    pub fn plan_endpoint(&self, base: Url, tokens: &TokenStore) -> Result<Endpoint, Failure> {
        Ok(Endpoint {
            protocol: Protocol::Responses,
            platform: Platform::ChatGptPlan,
            authorizer: Some(chatgpt::authorizer(tokens)),
            key_advice: chatgpt::ADVICE.to_owned(),
            ..self.endpoint_with(base, None)?
        })
    }

    fn endpoint_with(&self, base: Url, credential: Option<&ApiKey>) -> Result<Endpoint, Failure> {
        let id = self.id;
        let options = self.options();
        let key_advice = self.key_advice(credential.map(|credential| &credential.origin));
        let own_headers = options.into_iter().flat_map(|options| &options.headers);
        let key = credential.map(|credential| credential.key.expose_secret().trim());
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let (platform, key_headers) = match self.cloud() {
            Some(cloud) => (Platform::Cloud, Vec::from_iter(key.map(|key| cloud.key_header(key)))),
            None => (Platform::Standard, self.protocol().headers(key)),
        };
        for (name, value) in key_headers {
            let bad = || Failure::new(FailureKind::Auth, format!("{id}'s key is not one line of text. {key_advice}"));
            headers.insert(name, sensitive(&value).ok_or_else(bad)?);
        }
        for (name, value) in own_headers.clone() {
            let bad = || setup_failure(format!("provider.{id}.options.headers: `{name}` is not a valid header"));
            headers.insert(HeaderName::try_from(name).map_err(|_| bad())?, sensitive(value).ok_or_else(bad)?);
        }
        let in_headers = own_headers.filter_map(|(_, value)| value.split_whitespace().last());
        let in_query = base.query().into_iter().flat_map(|query| query.split('&'));
        let in_url = in_query.filter_map(|pair| Some(pair.split_once('=')?.1)).chain(base.password());
        let secrets = key.into_iter().chain(in_headers).chain(in_url).map(SecretString::from).collect();
        let millis = |set: Option<u64>, default| Duration::from_millis(set.unwrap_or(default).min(u32::MAX.into()));
        Ok(Endpoint {
            provider: id.to_owned(),
            protocol: self.protocol(),
            platform,
            headers,
            authorizer: None,
            secrets,
            key_advice,
            idle_timeout: millis(options.and_then(|own| own.idle_timeout_ms).filter(|&ms| ms > 0), IDLE_TIMEOUT_MS),
            retry_delay: millis(options.and_then(|own| own.retry_delay_ms), RETRY_DELAY_MS),
            max_concurrent: options.and_then(|own| own.max_concurrent).filter(|&limit| limit > 0),
            unrouted_base: base.clone(),
            base,
        })
    }

    /// Every interface shows the same words, perhaps on another machine, so they say where to act and who can.
    fn key_advice(&self, origin: Option<&KeyOrigin>) -> String {
        let id = self.id;
        let command = format!("`tidecode provider set-key {id}`");
        let fix = match (origin, self.variables().next()) {
            (Some(KeyOrigin::Config), _) => format!(
                "The key is provider.{id}.options.apiKey in the config: correct it, or remove it and run {command}"
            ),
            (Some(KeyOrigin::Stored), _) => format!("Replace the stored key with {command}"),
            (Some(KeyOrigin::Variable(name)), _) => format!("The key came from {name}: correct it, or run {command}"),
            (_, Some(name)) => format!("Set {name}, or run {command}"),
            (_, None) => format!("Store a key with {command}"),
        };
        // A shared server takes no sign-in.
        if matches!(SelfHost::is_selected(), Ok(true)) {
            return format!("{fix}. This server is shared: ask whoever runs it. An admin can run that with --server");
        }
        let offers_sign_in = match origin {
            None => [chatgpt::PROVIDER, openrouter::PROVIDER].contains(&id),
            // OpenRouter's sign-in ends in a stored key.
            Some(KeyOrigin::Stored) => id == openrouter::PROVIDER,
            Some(_) => false,
        };
        let sign_in =
            if offers_sign_in { format!(", or sign in with `tidecode provider login {id}`,") } else { String::new() };
        format!("{fix}{sign_in} in a terminal on the machine that runs tidecode")
    }

    /// The model that a bare provider name means, if that can be told without asking the provider.
    pub fn default_model(&self) -> Option<&'a str> {
        let configured = self.config.map(|config| &config.models).filter(|models| !models.is_empty());
        let builtin = self.builtin.filter(|builtin| builtin.kind == self.kind()).and_then(|own| own.chat.as_deref());
        match configured {
            Some(models) if !self.needs_key() || self.cloud().is_some() => models.keys().next().map(String::as_str),
            _ => builtin,
        }
    }

    /// The entry of a provider's list that answers to this name.
    pub fn among<'l>(&self, model: &str, listed: &'l [ModelInfo]) -> Option<&'l ModelInfo> {
        listed.iter().find(|facts| facts.id == model).or_else(|| match (self.kind(), listed) {
            (ProviderKind::Ollama, _) => listed.iter().find(|facts| facts.id.strip_suffix(":latest") == Some(model)),
            // A llama.cpp server with one model answers to any name.
            (ProviderKind::LlamaCpp | ProviderKind::Launched, [only]) => Some(only),
            _ => None,
        })
    }

    pub fn limits(&self, facts: &ModelInfo) -> TokenLimits {
        let context =
            facts.context.unwrap_or(if self.kind() == ProviderKind::Remote { REMOTE_CONTEXT } else { LOCAL_CONTEXT });
        let configured = self.config.and_then(|config| config.models.get(&facts.id)?.limit.output);
        let output = configured.filter(|&tokens| tokens > 0);
        TokenLimits {
            context,
            output: output.unwrap_or(facts.output.unwrap_or(OUTPUT).min(OUTPUT_MAX).min(context / 4)),
        }
    }

    pub fn model(&self, facts: ModelInfo, endpoint: Endpoint) -> Model {
        let quirks = self.quirks(&facts);
        let unknown_name = self.unknown_name(&facts.id);
        let TokenLimits { context, output } = self.limits(&facts);
        let thinking = self.thinking_in(endpoint.protocol, &facts);
        // A plan has no price by the token, and takes no limit on a reply.
        let cache_lifetime_ms =
            self.cache_lifetime_ms(&facts.id).filter(|_| endpoint.platform != Platform::ChatGptPlan);
        let key = ModelKey { provider: self.id.to_owned(), model: facts.id };
        let warning = (facts.tools == Some(false)).then(|| match self.kind() {
            ProviderKind::LlamaCpp | ProviderKind::Launched => format!(
                "{key} cannot call tools: its chat template has no place for them, so the server drops them silently \
                 and the model will invent its answers. Use a model or a template that supports tools"
            ),
            _ => format!("{key} cannot call tools, so it cannot read or change files. Use a model that supports tools"),
        });
        // A model on the user's own machine is free, which is a price.
        let price = facts.price.or_else(|| (self.kind() != ProviderKind::Remote).then(Price::default));
        let has_limit = facts.output.is_some() || quirks.contains(&Quirk::SmallDefaultOutput);
        let is_output_known = self.kind() == ProviderKind::Remote && has_limit;
        let warning = warning.or(unknown_name);
        Model { key, context, output, is_output_known, warning, price, cache_lifetime_ms, thinking, quirks, endpoint }
    }
}

fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// `host`, `host:port` or a URL, with what it leaves out taken from `default`.
fn host_url(host: &str, default: &str) -> Option<Url> {
    let host = host.trim().trim_end_matches('/').trim_end_matches("/v1");
    if host.contains("://") {
        return Url::parse(&format!("{host}/v1")).ok();
    }
    let default = Url::parse(default).ok()?;
    let host = if host.starts_with(':') { format!("127.0.0.1{host}") } else { host.to_owned() };
    let mut url = Url::parse(&format!("http://{host}/v1")).ok()?;
    if url.port().is_none() && !host.ends_with(":80") {
        url.set_port(default.port()).ok()?;
    }
    Some(url)
}
