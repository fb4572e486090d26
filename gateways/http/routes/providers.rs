//! Providers and their models in the SDK's shapes, and their keys.

use std::collections::BTreeMap;

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_actors::provider::{Offer, OfferedModel};
use tidecode_config::Config;
use tidecode_provider::{self as provider, KeyOrigin};

use crate::api::{Api, ApiError, ApiResult, Body, Json, RequestDirectory, Routes};

pub fn routes(api: &mut Routes) {
    api.get("/provider", list, "List all providers with their models");
    api.get("/config/providers", usable, "List the providers that can be used now");
    api.get("/provider/auth", sign_in_methods, "List the ways to sign in besides a key; there are none");
    api.post("/provider/retry", retry_now, "Send again, now, the model requests that wait for a retry");
    api.get("/provider/{provider}", one, "Get a provider");
    api.get("/provider/{provider}/model", models, "List a provider's models");
    api.get("/provider/{provider}/model/{model}", model, "Get a model; write a slash in its id as %2F");
    api.put("/auth/{provider}", set_key, "Store a provider's key");
    api.delete("/auth/{provider}", remove_key, "Remove a provider's stored key");
}

#[derive(Serialize, JsonSchema)]
struct Provider {
    id: String,
    name: String,
    source: Source,
    env: Vec<String>,
    options: Nothing,
    models: BTreeMap<String, Model>,
}

/// Options and headers may hold keys, so none are shown.
#[derive(Serialize, JsonSchema)]
struct Nothing {}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ProviderSource")]
enum Source {
    Env,
    Config,
    Custom,
    Api,
}

#[derive(Serialize, JsonSchema)]
struct Model {
    id: String,
    #[serde(rename = "providerID")]
    provider_id: String,
    name: String,
    api: ModelApi,
    limit: ModelLimit,
    /// US dollars for a million tokens; 0 where no price is known.
    cost: ModelCost,
    status: &'static str,
    options: Nothing,
    headers: Nothing,
    /// Not known, so empty.
    release_date: &'static str,
    capabilities: Capabilities,
}

#[derive(Serialize, JsonSchema)]
struct ModelApi {
    id: String,
    url: String,
    npm: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct ModelLimit {
    context: u64,
    output: u64,
}

#[derive(Serialize, JsonSchema)]
struct ModelCost {
    input: f64,
    output: f64,
    cache: CacheCost,
}

#[derive(Serialize, JsonSchema)]
struct CacheCost {
    read: f64,
    write: f64,
}

/// What tidecode will send to the model. An image that the model refuses is replaced by a note.
#[derive(Serialize, JsonSchema)]
struct Capabilities {
    temperature: bool,
    reasoning: bool,
    attachment: bool,
    toolcall: bool,
    interleaved: bool,
    input: Media,
    output: Media,
}

#[derive(Default, Serialize, JsonSchema)]
struct Media {
    text: bool,
    audio: bool,
    image: bool,
    video: bool,
    pdf: bool,
}

impl Provider {
    fn of(offer: &Offer) -> Self {
        let source = match offer.key_origin {
            Some(KeyOrigin::Variable(_)) => Source::Env,
            Some(KeyOrigin::Stored | KeyOrigin::SignIn) => Source::Api,
            _ if offer.configured => Source::Config,
            _ => Source::Custom,
        };
        let models = offer.models.iter().map(|model| (model.facts.id.clone(), Model::of(offer, model))).collect();
        Self {
            id: offer.id.clone(),
            name: offer.name.clone(),
            source,
            env: offer.variables.clone(),
            options: Nothing {},
            models,
        }
    }
}

impl Model {
    fn of(offer: &Offer, model: &OfferedModel) -> Self {
        let id = &model.facts.id;
        let price = model.facts.price.clone().unwrap_or_default();
        let cache = CacheCost {
            read: price.cache_read.unwrap_or(price.input),
            write: price.cache_write.unwrap_or(price.input),
        };
        Self {
            id: id.clone(),
            provider_id: offer.id.clone(),
            name: model.name().to_owned(),
            api: ModelApi {
                id: id.clone(),
                url: offer.address.clone().unwrap_or_default(),
                npm: model.facts.protocol.unwrap_or(offer.protocol).package(),
            },
            limit: ModelLimit { context: model.limits.context, output: model.limits.output },
            cost: ModelCost { input: price.input, output: price.output, cache },
            status: "active",
            options: Nothing {},
            headers: Nothing {},
            release_date: "",
            capabilities: Capabilities {
                temperature: !model.thinking.fixed_sampling,
                reasoning: !model.thinking.efforts.is_empty(),
                attachment: true,
                toolcall: model.facts.tools != Some(false),
                interleaved: false,
                input: Media { text: true, image: true, ..Media::default() },
                output: Media { text: true, ..Media::default() },
            },
        }
    }
}

pub(super) fn find<'a>(config: &'a Config, id: &str) -> Result<provider::Provider<'a>, ApiError> {
    provider::Provider::find(config, id).map_err(|_| {
        let ids: Vec<_> = provider::Provider::all(config).iter().map(|provider| provider.id).collect();
        ApiError::not_found(format!("there is no such provider; there are {}", ids.join(", ")))
    })
}

async fn offers(app: &Api, RequestDirectory(directory): RequestDirectory) -> Result<Vec<Offer>, ApiError> {
    let mut offers = app.engine.providers().offers(&app.engine.project(&directory, false).await?.config).await?;
    offers.retain(|offer| offer.enabled);
    Ok(offers)
}

async fn offer(app: &Api, RequestDirectory(directory): RequestDirectory, id: &str) -> Result<Offer, ApiError> {
    let project = app.engine.project(&directory, false).await?;
    Ok(app.engine.providers().offer(find(&project.config, id)?).await?)
}

fn defaults(offers: &[Offer]) -> BTreeMap<String, String> {
    offers.iter().filter_map(|offer| Some((offer.id.clone(), offer.default_model.clone()?))).collect()
}

#[derive(Serialize, JsonSchema)]
struct AllProviders {
    all: Vec<Provider>,
    default: BTreeMap<String, String>,
    connected: Vec<String>,
}

async fn list(app: Api, directory: RequestDirectory) -> ApiResult<AllProviders> {
    let offers = offers(&app, directory).await?;
    let connected = offers.iter().filter(|offer| offer.obstacle.is_none()).map(|offer| offer.id.clone()).collect();
    Ok(Json(AllProviders { all: offers.iter().map(Provider::of).collect(), default: defaults(&offers), connected }))
}

#[derive(Serialize, JsonSchema)]
struct UsableProviders {
    providers: Vec<Provider>,
    default: BTreeMap<String, String>,
}

async fn usable(app: Api, directory: RequestDirectory) -> ApiResult<UsableProviders> {
    let mut offers = offers(&app, directory).await?;
    offers.retain(|offer| offer.obstacle.is_none());
    Ok(Json(UsableProviders { providers: offers.iter().map(Provider::of).collect(), default: defaults(&offers) }))
}

async fn sign_in_methods() -> ApiResult<Nothing> {
    Ok(Json(Nothing {}))
}

async fn retry_now(app: Api) -> ApiResult<bool> {
    app.engine.providers().retry_now();
    Ok(Json(true))
}

async fn one(app: Api, directory: RequestDirectory, id: Path<String>) -> ApiResult<Provider> {
    Ok(Json(Provider::of(&offer(&app, directory, &id).await?)))
}

async fn models(app: Api, directory: RequestDirectory, id: Path<String>) -> ApiResult<Vec<Model>> {
    let offer = offer(&app, directory, &id).await?;
    Ok(Json(offer.models.iter().map(|model| Model::of(&offer, model)).collect()))
}

async fn model(app: Api, directory: RequestDirectory, ids: Path<(String, String)>) -> ApiResult<Model> {
    let (provider, id) = ids.into_inner();
    let offer = offer(&app, directory, &provider).await?;
    let model = offer.models.iter().find(|model| model.facts.id == id);
    let model = model.ok_or_else(|| ApiError::not_found(format!("{provider} lists no model `{id}`")))?;
    Ok(Json(Model::of(&offer, model)))
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Auth {
    Api { key: String },
}

async fn set_key(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    id: Path<String>,
    Body(auth): Body<Auth>,
) -> ApiResult<bool> {
    let Auth::Api { key } = auth;
    let project = app.engine.project(&directory, false).await?;
    app.engine.providers().set_key(find(&project.config, &id)?, key.into()).await?;
    Ok(Json(true))
}

async fn remove_key(app: Api, RequestDirectory(directory): RequestDirectory, id: Path<String>) -> ApiResult<bool> {
    forget_key(&app, &app.engine.project(&directory, false).await?.config, &id).await?;
    Ok(Json(true))
}

/// Returns whether a key was stored. One that has outlived its provider's config can be removed too.
pub(super) async fn forget_key(app: &Api, config: &Config, id: &str) -> Result<bool, ApiError> {
    let provider = find(config, id);
    let removed = app.engine.providers().remove_key(provider.as_ref().map_or(id, |provider| provider.id)).await?;
    if removed { Ok(true) } else { provider.map(|_| false) }
}
