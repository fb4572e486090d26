//! The services that tools use, each with a selected provider and its keys.

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tidecode_actors::{Error, search_key_name};
use tidecode_api::settings::{AllSettings, Credential, Credentials, General, Selection, Service};
use tidecode_config::{SearchChoice, SearchProvider, WebSearchConfig};
use tidecode_provider::Provider;

use crate::api::{Api, ApiError, ApiResult, Body, Json, RequestDirectory, Routes};

pub fn routes(api: &mut Routes) {
    api.get("/setup/settings", show, "The model, each service's provider, and which keys are stored");
    api.put("/setup/settings/web-search", select_search, "Select the search provider");
    api.put("/setup/settings/web-search/keys/{provider}", set_search_key, "Store a search provider's key");
    api.delete("/setup/settings/web-search/keys/{provider}", remove_search_key, "Remove a search provider's key");
}

#[derive(Deserialize, JsonSchema)]
struct Choice {
    /// A provider, or `off`.
    provider: String,
    base_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct NewKey {
    pub key: String,
}

async fn show(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<AllSettings> {
    let config = &app.engine.project(&directory, false).await?.config;
    let mut has_api_key = false;
    for provider in Provider::all(config) {
        has_api_key |= app.engine.providers().has_key(provider).await?;
    }
    let [model, small_model] = [&config.model, &config.small_model].map(|key| key.as_ref().map(ToString::to_string));
    let web_search = search(&app, &config.web_search).await?;
    let code_execution = super::exec::service(&app, &directory).await?;
    Ok(Json(AllSettings { settings: General { model, small_model, has_api_key }, web_search, code_execution }))
}

async fn search(app: &Api, config: &WebSearchConfig) -> Result<Service, Error> {
    let stored = app.engine.providers().keys(|keys| keys.names()).await?;
    let has_key = |provider| stored.contains(&search_key_name(provider));
    let selected = config.provider.0;
    let unavailable_reason = selected.and_then(|provider| match config.base_url(provider) {
        None => Some("it has no address".to_owned()),
        Some(_) => (provider.needs_key() && !has_key(provider)).then(|| "it has no key".to_owned()),
    });
    let config = Selection {
        provider: selected.map(|provider| provider.name().into()),
        timeout_ms: config.timeout_ms,
        available: selected.is_some() && unavailable_reason.is_none(),
        has_credential: selected.is_some_and(has_key),
        mode: Some(if selected.is_some() { "provider" } else { "off" }.into()),
        unavailable_reason,
        providers: None,
    };
    let keyed = SearchProvider::ALL.into_iter().filter(|provider| provider.needs_key());
    let credentials = keyed.map(|provider| credential(provider, has_key(provider))).collect();
    Ok(Service { config, credentials: Credentials { credentials } })
}

fn credential(provider: SearchProvider, has_credential: bool) -> Credential {
    Credential { provider: provider.name().into(), has_credential, stored_in: None }
}

async fn select_search(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(choice): Body<Choice>,
) -> ApiResult<Selection> {
    let SearchChoice(provider) = choice.provider.try_into().map_err(ApiError::bad_request)?;
    let mut patch = json!({ "provider": provider.map_or("off", SearchProvider::name) });
    let known = app.engine.project(&directory, false).await?;
    let is_web = |url: &str| reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    match (provider, choice.base_url) {
        (Some(provider), Some(url)) if is_web(&url) => patch[format!("{}_base_url", provider.name())] = url.into(),
        (_, Some(_)) => {
            return Err(ApiError::bad_request("a base URL needs a provider, and starts with http:// or https://"));
        }
        (Some(provider), None) if known.config.web_search.base_url(provider).is_none() => {
            return Err(ApiError::bad_request(format!("{} needs its address: give --base-url", provider.name())));
        }
        _ => {}
    }
    app.engine.save_config(json!({ "web_search": patch })).await?;
    let project = app.engine.project(&directory, false).await?;
    Ok(Json(search(&app, &project.config.web_search).await?.config))
}

fn keyed_provider(name: Path<String>) -> Result<SearchProvider, ApiError> {
    // The name is not repeated: it may be the key itself, given by mistake.
    let provider = SearchChoice::try_from(name.into_inner()).ok().and_then(|choice| choice.0);
    let provider = provider.filter(|provider| provider.needs_key());
    provider.ok_or_else(|| ApiError::bad_request("that provider takes no key; exa, tavily and brave do"))
}

async fn set_search_key(app: Api, name: Path<String>, Body(NewKey { key }): Body<NewKey>) -> ApiResult<Credential> {
    let provider = keyed_provider(name)?;
    let stored = app.engine.providers().keys(move |keys| keys.set(&search_key_name(provider), &key.into()));
    Ok(Json(Credential { stored_in: Some(stored.await.map_err(Error::from)?), ..credential(provider, true) }))
}

async fn remove_search_key(app: Api, name: Path<String>) -> ApiResult<Credential> {
    let provider = keyed_provider(name)?;
    app.engine.providers().keys(move |keys| keys.remove(&search_key_name(provider))).await.map_err(Error::from)?;
    Ok(Json(credential(provider, false)))
}
