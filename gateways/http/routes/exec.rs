//! Choosing where commands run.

use std::path::Path as FilePath;

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tidecode_actors::{E2B_KEY, Error};
use tidecode_api::settings::{Credential, Credentials, Selection, Service};
use tidecode_config::ExecProvider;
use tidecode_tools::COMMAND_TIMEOUT_DEFAULT_MS;

use super::settings::NewKey;
use crate::api::{Api, ApiError, ApiResult, Body, Json, RequestDirectory, Routes};

pub fn routes(api: &mut Routes) {
    api.put("/setup/settings/exec", select, "Select where commands run");
    api.put("/setup/settings/exec/keys/{provider}", set_key, "Store an exec back end's key");
    api.delete("/setup/settings/exec/keys/{provider}", remove_key, "Remove an exec back end's key");
}

pub async fn service(app: &Api, directory: &FilePath) -> Result<Service, Error> {
    let project = app.engine.project(directory, false).await?;
    let has_key = app.engine.providers().keys(|keys| keys.names()).await?.iter().any(|name| name == E2B_KEY);
    let selected = project.config.exec.provider;
    let backend = app.engine.backend(&project);
    let unavailable_reason = backend.check().await.err();
    let name = |provider: ExecProvider| (provider != ExecProvider::Off).then(|| provider.name().to_owned());
    let config = Selection {
        provider: name(selected),
        timeout_ms: COMMAND_TIMEOUT_DEFAULT_MS,
        available: unavailable_reason.is_none(),
        has_credential: has_key && selected == ExecProvider::E2b,
        mode: None,
        unavailable_reason,
        providers: Some(ExecProvider::ALL.into_iter().filter_map(name).collect()),
    };
    Ok(Service { config, credentials: Credentials { credentials: vec![credential(has_key)] } })
}

fn credential(has_credential: bool) -> Credential {
    Credential { provider: ExecProvider::E2b.name().into(), has_credential, stored_in: None }
}

#[derive(Deserialize, JsonSchema)]
struct ExecChoice {
    /// `local`, `sandbox`, `docker`, `e2b` or `off`.
    provider: String,
    /// Refused, since E2B's two addresses are config.
    #[schemars(skip)]
    base_url: Option<String>,
}

async fn select(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    Body(choice): Body<ExecChoice>,
) -> ApiResult<Selection> {
    let provider = ExecProvider::try_from(choice.provider).map_err(ApiError::bad_request)?;
    if choice.base_url.is_some() {
        return Err(ApiError::bad_request(
            "e2b has two addresses; set exec.e2b_api_url and exec.e2b_sandbox_url in config",
        ));
    }
    app.engine.save_config(json!({ "exec": { "provider": provider.name() } })).await?;
    Ok(Json(service(&app, &directory).await?.config))
}

/// The name is not repeated: it may be the key itself, given by mistake.
fn check_keyed(name: Path<String>) -> Result<(), ApiError> {
    match ExecProvider::try_from(name.into_inner()) {
        Ok(ExecProvider::E2b) => Ok(()),
        _ => Err(ApiError::bad_request("that back end takes no key; only e2b does")),
    }
}

async fn set_key(app: Api, name: Path<String>, Body(NewKey { key }): Body<NewKey>) -> ApiResult<Credential> {
    check_keyed(name)?;
    let stored = app.engine.providers().keys(move |keys| keys.set(E2B_KEY, &key.into())).await.map_err(Error::from)?;
    Ok(Json(Credential { stored_in: Some(stored), ..credential(true) }))
}

async fn remove_key(app: Api, name: Path<String>) -> ApiResult<Credential> {
    check_keyed(name)?;
    app.engine.providers().keys(|keys| keys.remove(E2B_KEY)).await.map_err(Error::from)?;
    Ok(Json(credential(false)))
}
