//! The routes behind the setup commands for providers, models and roles.

use actix_web::web::Path;
use futures::future::try_join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tidecode_actors::provider::Offer;
use tidecode_api::setup::{
    KeyRemoved, KeyStored, ModelList, ModelRow, ProviderList, ProviderRow, Role, RoleList, RoleRow, Selection,
};
use tidecode_config::Config;
use tidecode_core::model::ModelKey;
use tidecode_provider::{KeyOrigin, Provider};

use super::provider_test;
use super::providers::{find, forget_key};
use super::settings::NewKey;
use crate::api::{Api, ApiError, ApiResult, Body, Json, Query, RequestDirectory, Routes};
use crate::tidebreak::wire_key;

pub fn routes(api: &mut Routes) {
    api.get("/setup/providers", providers, "List the providers, and where each one's key comes from");
    api.put("/setup/providers/{provider}/key", set_key, "Store a provider's key, and say where it went");
    api.delete("/setup/providers/{provider}/key", remove_key, "Remove a provider's stored key");
    api.post("/setup/providers/{provider}/test", provider_test::test, "Make a few live requests, and say what worked");
    api.get("/setup/models", models, "List the models, usable or not");
    api.get("/setup/roles", roles, "Get the model of each role");
    api.put("/setup/roles/{role}", select, "Save a role's model for all projects");
}

#[derive(Deserialize, JsonSchema)]
struct ProvidersQuery {
    /// Also ask each provider whether it is there.
    #[serde(default)]
    probe: bool,
}

async fn providers(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(query): Query<ProvidersQuery>,
) -> ApiResult<ProviderList> {
    let config = &app.engine.project(&directory, false).await?.config;
    let providers = app.engine.providers();
    let offers = if query.probe {
        providers.offers(config).await?
    } else {
        try_join_all(Provider::all(config).into_iter().map(|provider| providers.remembered_offer(provider))).await?
    };
    Ok(Json(ProviderList { providers: offers.iter().map(provider_row).collect() }))
}

async fn set_key(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    id: Path<String>,
    Body(new): Body<NewKey>,
) -> ApiResult<KeyStored> {
    let project = app.engine.project(&directory, false).await?;
    let provider = find(&project.config, &id)?;
    let stored_in = app.engine.providers().set_key(provider, new.key.into()).await?;
    let offer = app.engine.providers().known_offer(provider).await?;
    Ok(Json(KeyStored { provider: provider_row(&offer), models: model_rows(&offer).collect(), stored_in }))
}

async fn remove_key(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    id: Path<String>,
) -> ApiResult<KeyRemoved> {
    let project = app.engine.project(&directory, false).await?;
    let removed = forget_key(&app, &project.config, &id).await?;
    let (kind, credential_source) = match find(&project.config, &id) {
        Ok(provider) => (provider.id.to_owned(), source(&app.engine.providers().known_offer(provider).await?)),
        Err(_) => (id.into_inner(), None),
    };
    Ok(Json(KeyRemoved { kind, has_credential: credential_source.is_some(), credential_source, removed }))
}

#[derive(Deserialize, JsonSchema)]
struct ModelsQuery {
    provider: Option<String>,
}

async fn models(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Query(query): Query<ModelsQuery>,
) -> ApiResult<ModelList> {
    let config = &app.engine.project(&directory, false).await?.config;
    let providers = app.engine.providers();
    let offers = match query.provider {
        Some(id) => vec![providers.offer(find(config, &id)?).await?],
        None => providers.offers(config).await?,
    };
    Ok(Json(ModelList { models: offers.iter().flat_map(model_rows).collect() }))
}

async fn roles(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<RoleList> {
    let config = &app.engine.project(&directory, false).await?.config;
    Ok(Json(RoleList {
        roles: vec![role_row(&app, config, Role::Chat).await, role_row(&app, config, Role::Utility).await],
    }))
}

async fn select(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    role: Path<String>,
    Body(input): Body<Selection>,
) -> ApiResult<RoleRow> {
    let (role, setting) = match role.as_str() {
        "chat" => (Role::Chat, "model"),
        "utility" => (Role::Utility, "small_model"),
        other => return Err(ApiError::not_found(format!("there is no role `{other}`, only chat and utility"))),
    };
    let mut chosen: Option<ModelKey> =
        input.selection.map(|key| key.parse()).transpose().map_err(ApiError::bad_request)?;
    let mut doubt = None;
    if let Some(key) = &mut chosen {
        let project = app.engine.project(&directory, false).await?;
        let provider = Provider::find(&project.config, &key.provider).map_err(ApiError::bad_request)?;
        provider.id.clone_into(&mut key.provider);
        let offer = app.engine.providers().offer(provider).await?;
        let is_listed = key.model.is_empty() || offer.models.iter().any(|model| model.facts.id == key.model);
        doubt = match offer.obstacle {
            Some(obstacle) => Some(format!("{} cannot be used yet: {obstacle}.", offer.id)),
            None => {
                (!is_listed).then(|| format!("`tidecode models` does not list {key}; it will be tried as written."))
            }
        };
    }
    app.engine.save_config(json!({setting: chosen.as_ref().map(ModelKey::to_string)})).await?;
    let row = role_row(&app, &app.engine.project(&directory, false).await?.config, role).await;
    let overruled = (row.selection != chosen.as_ref().map(wire_key))
        .then(|| format!("A config file, a variable or a flag also sets `{setting}`, and that is what counts here."));
    Ok(Json(RoleRow { notice: overruled.or(doubt), ..row }))
}

async fn role_row(app: &Api, config: &Config, role: Role) -> RoleRow {
    let chat = app.options.model.as_ref().or(config.model.as_ref());
    let selection = if role == Role::Chat { chat } else { config.small_model.as_ref() };
    let resolved = app.engine.providers().would_use(config, selection.or(chat)).await;
    RoleRow { role, selection: selection.map(wire_key), resolved_key: resolved.as_ref().map(wire_key), notice: None }
}

fn source(offer: &Offer) -> Option<String> {
    offer.key_origin.as_ref().map(|origin| match origin {
        KeyOrigin::Config => "config".to_owned(),
        KeyOrigin::Stored => "stored".to_owned(),
        KeyOrigin::Variable(name) => name.clone(),
        KeyOrigin::SignIn => "sign-in".to_owned(),
        KeyOrigin::Cloud => "cloud".to_owned(),
    })
}

fn provider_row(offer: &Offer) -> ProviderRow {
    ProviderRow {
        kind: offer.id.clone(),
        enabled: offer.enabled,
        has_credential: offer.key_origin.is_some(),
        auth_mode: (offer.needs_key || offer.key_origin.is_some()).then(|| "api_key".to_owned()),
        base_url: offer.address.clone(),
        credential_source: source(offer),
        obstacle: offer.why_not_ready().map(str::to_owned),
        may_recover: offer.obstacle.is_none() && offer.trouble.as_ref().is_some_and(|trouble| !trouble.is_key_refused),
        is_key_refused: offer.trouble.as_ref().is_some_and(|trouble| trouble.is_key_refused),
        model_count: offer.models.len(),
    }
}

fn model_rows(offer: &Offer) -> impl Iterator<Item = ModelRow> {
    offer.models.iter().map(|model| ModelRow {
        key: wire_key(&ModelKey { provider: offer.id.clone(), model: model.facts.id.clone() }),
        id: model.facts.id.clone(),
        display_name: model.name().to_owned(),
        provider: offer.id.clone(),
        available: offer.obstacle.is_none(),
        context_window: model.limits.context,
        reasoning_efforts: model.thinking.efforts.clone(),
        tools: model.facts.tools,
    })
}
