//! The route behind `provider test`.

use actix_web::web::Path;
use tidecode_actors::provider::ModelUser;
use tidecode_api::setup::ProviderTestRequest;
use tidecode_core::model::ModelKey;
use tidecode_core::provider_test::ProviderTestReport;

use super::providers::find;
use crate::api::{Api, ApiError, ApiResult, Body, Json, RequestDirectory};

pub async fn test(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    id: Path<String>,
    Body(request): Body<ProviderTestRequest>,
) -> ApiResult<ProviderTestReport> {
    let project = app.engine.project(&directory, false).await?;
    let config = &project.config;
    let provider = find(config, &id)?;
    let chosen = app.options.model.as_ref().or(config.model.as_ref()).filter(|key| key.provider == provider.id);
    let name = request.model.or(chosen.map(|key| key.model.clone())).unwrap_or_default();
    let key = ModelKey { provider: provider.id.to_owned(), model: name };
    let providers = app.engine.providers();
    let caller = ModelUser { directory: &project.directory, report: &|progress| tracing::info!("{progress}") };
    let model = providers.resolve(caller, config, Some(&key)).await.map_err(ApiError::bad_request)?;
    Ok(Json(providers.test(provider.kind(), model).await))
}
