//! What there is to choose from, for lists and pickers, and the keys that make more available.

use futures::future::try_join_all;
use secrecy::SecretString;
use tidecode_config::Config;
use tidecode_core::key::KeyPlace;
use tidecode_core::model::ModelKey;
use tidecode_core::session::FailureKind;
use tidecode_provider::{
    Endpoint, KeyOrigin, ListError, ModelInfo, Protocol, Provider, ProviderKind, Thinking, TokenLimits,
};

use super::resolve::key_name;
use super::{Providers, launcher};
use crate::Error;

/// A provider's current state. Holds no key.
pub struct Offer {
    pub id: String,
    pub name: String,
    pub protocol: Protocol,
    pub address: Option<String>,
    pub variables: Vec<String>,
    pub enabled: bool,
    pub configured: bool,
    pub needs_key: bool,
    pub key_origin: Option<KeyOrigin>,
    /// Why no turn could use it now.
    pub obstacle: Option<String>,
    /// It has refused or failed. Its models stay on offer, since that may pass.
    pub trouble: Option<Trouble>,
    pub default_model: Option<String>,
    pub models: Vec<OfferedModel>,
}

pub struct Trouble {
    pub cause: String,
    pub is_key_refused: bool,
}

impl Offer {
    /// `None` means that it is ready.
    pub fn why_not_ready(&self) -> Option<&str> {
        self.obstacle.as_deref().or(self.trouble.as_ref().map(|trouble| trouble.cause.as_str()))
    }
}

impl Trouble {
    fn of_list(endpoint: &Endpoint, error: &ListError) -> Self {
        let cause = &error.cause;
        let cause = match error.status {
            _ if error.is_refusal => return Self::of_request(endpoint, FailureKind::Auth),
            None => format!("it cannot be reached: {cause}; check its baseURL and the network"),
            Some(_) => format!("it lists no models: {cause}. Try `tidecode provider test {}`", endpoint.provider),
        };
        Self { cause, is_key_refused: false }
    }

    fn of_request(endpoint: &Endpoint, kind: FailureKind) -> Self {
        let retry = format!("`tidecode provider test {}`", endpoint.provider);
        let cause = match kind {
            FailureKind::Auth => format!("it refused access. {}", endpoint.key_advice),
            FailureKind::RateLimited => {
                format!("its last request met a limit. Check the account's credit, then try {retry}")
            }
            _ => format!("its last request failed. Try {retry}"),
        };
        Self { cause, is_key_refused: kind == FailureKind::Auth }
    }
}

pub struct OfferedModel {
    pub facts: ModelInfo,
    pub limits: TokenLimits,
    pub thinking: Thinking,
}

impl OfferedModel {
    pub fn name(&self) -> &str {
        self.facts.name.as_deref().unwrap_or(&self.facts.id)
    }
}

impl Providers {
    /// Every provider, each with the models that it lists. Asks them all at once.
    pub async fn offers(&self, config: &Config) -> Result<Vec<Offer>, Error> {
        try_join_all(Provider::all(config).into_iter().map(|provider| self.offer(provider))).await
    }

    pub async fn offer(&self, provider: Provider<'_>) -> Result<Offer, Error> {
        let offer = self.known_offer(provider).await?;
        if offer.obstacle.is_some() || provider.kind() == ProviderKind::Launched {
            return Ok(offer);
        }
        let endpoint = match self.locate(provider).await {
            Ok(endpoint) => endpoint,
            Err(failure) => return Ok(Offer { obstacle: Some(failure.message), ..offer }),
        };
        let listed = self.list(provider.kind(), &endpoint).await;
        let offer =
            Offer { address: Some(endpoint.address()), trouble: self.trouble(provider, &endpoint).await, ..offer };
        Ok(match listed {
            Ok(listed) if listed.is_empty() && offer.models.is_empty() => {
                Offer { obstacle: Some("has no models".into()), ..offer }
            }
            Ok(listed) => Offer {
                default_model: offer.default_model.or_else(|| Some(listed.first()?.id.clone())),
                models: models(provider, &listed),
                ..offer
            },
            Err(unlisted) if unlisted.is_refusal && offer.models.is_empty() => {
                Offer { obstacle: Some(Trouble::of_list(&endpoint, &unlisted).cause), ..offer }
            }
            Err(_) if provider.kind().is_discovered() => Offer { obstacle: Some("not running".into()), ..offer },
            // Many endpoints serve models without listing them.
            Err(_) if !offer.models.is_empty() || provider.needs_key() => offer,
            Err(unlisted) => Offer { obstacle: Some(format!("lists no models: {}", unlisted.cause)), ..offer },
        })
    }

    /// What went wrong when the provider was last asked for its list, or else with its last request.
    async fn trouble(&self, provider: Provider<'_>, endpoint: &Endpoint) -> Option<Trouble> {
        if let Some(miss) = self.list_miss(endpoint).await.filter(ListError::is_failure) {
            return Some(Trouble::of_list(endpoint, &miss));
        }
        let kind = self.0.failures.last(endpoint).await?;
        // A local server that answers again has been restarted.
        let is_over = kind == FailureKind::Transient && provider.kind().is_discovered();
        (!is_over).then(|| Trouble::of_request(endpoint, kind))
    }

    /// Like [`Self::known_offer`], with what has gone wrong so far. Only a provider that was used has its key read.
    pub async fn remembered_offer(&self, provider: Provider<'_>) -> Result<Offer, Error> {
        let mut offer = self.known_offer(provider).await?;
        if offer.obstacle.is_none()
            && provider.kind() == ProviderKind::Remote
            && (self.0.lists.has(provider.id) || self.0.failures.has_any(provider.id).await)
            && let Ok(endpoint) = self.endpoint(provider).await
        {
            offer.trouble = self.trouble(provider, &endpoint).await;
        }
        Ok(offer)
    }

    /// As far as can be told with no request and no keychain.
    pub async fn known_offer(&self, provider: Provider<'_>) -> Result<Offer, Error> {
        let key_origin = self.key_origin(provider).await.map_err(|failure| Error::Unavailable(failure.message))?;
        let base = provider.base();
        let obstacle = match &base {
            _ if !provider.enabled => Some("disabled in the config".to_owned()),
            _ if provider.kind() == ProviderKind::Launched => {
                launcher::program().err().map(|_| "no llama.cpp".to_owned())
            }
            _ if provider.cloud().is_some() && key_origin.is_none() => Some("not set up".to_owned()),
            Err(_)
                if !provider.is_configured()
                    && provider.cloud().is_none()
                    && provider.kind() == ProviderKind::Remote =>
            {
                Some("no baseURL".to_owned())
            }
            Err(failure) => Some(failure.message.clone()),
            Ok(_) => (provider.needs_key() && key_origin.is_none()).then(|| "no key".to_owned()),
        };
        Ok(Offer {
            id: provider.id.to_owned(),
            name: provider.name().to_owned(),
            protocol: provider.protocol(),
            address: base.ok().as_ref().map(Endpoint::shown),
            variables: provider.variables().cloned().collect(),
            enabled: provider.enabled,
            configured: provider.is_configured(),
            needs_key: provider.needs_key(),
            key_origin,
            obstacle,
            trouble: None,
            default_model: provider.default_model().map(str::to_owned),
            models: models(provider, &[]),
        })
    }

    /// The model that `chosen`, or no choice, comes to. Starts no server.
    pub async fn would_use(&self, config: &Config, chosen: Option<&ModelKey>) -> Option<ModelKey> {
        let mut key = match chosen.or(config.model.as_ref()) {
            Some(key) => self.with_provider(config, key).await.ok()?,
            None => self.first_available(config).await.ok()?,
        };
        let provider = Provider::find(config, &key.provider).ok()?;
        let offer = self.known_offer(provider).await.ok()?;
        // Choosing a cloud is all the setting up that it needs.
        if offer.obstacle.is_some() && !(provider.cloud().is_some() && offer.enabled && offer.address.is_some()) {
            return None;
        }
        if key.model.is_empty() {
            key.model = match offer.default_model {
                Some(model) => model,
                None => self.offer(provider).await.ok()?.default_model?,
            };
        }
        Some(ModelKey { provider: offer.id, model: key.model })
    }

    pub async fn set_key(&self, provider: Provider<'_>, key: SecretString) -> Result<KeyPlace, Error> {
        let name = key_name(provider.id);
        let place = self.keys(move |keys| keys.set(&name, &key)).await?;
        self.end_sign_in(provider).await?;
        Ok(place)
    }

    /// Takes any id, since a key may outlive its provider's config. Returns whether there was one.
    pub async fn remove_key(&self, provider: &str) -> Result<bool, Error> {
        let name = key_name(provider);
        Ok(self.keys(move |keys| keys.remove(&name)).await?)
    }
}

fn models(provider: Provider, listed: &[ModelInfo]) -> Vec<OfferedModel> {
    let describe = |facts| OfferedModel { limits: provider.limits(&facts), thinking: provider.thinking(&facts), facts };
    provider.models(listed).into_iter().map(describe).collect()
}
