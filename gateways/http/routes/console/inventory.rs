//! The pages about what a directory's sessions can use.

use std::collections::BTreeSet;

use tidecode_actors::provider::Offer;
use tidecode_extension::plugin;

use super::page::{Page, badge, cell, code, number, prose, table};
use crate::api::{Api, ApiError, Json, RequestDirectory, blocking};
use crate::routes::doctor::{self, Check, Verdict};

fn page(directory: &RequestDirectory, content: maud::Markup) -> Page {
    Page { about: format!("For sessions in {}.", directory.0.display()), content, live: false }
}

async fn offers(app: &Api, RequestDirectory(directory): &RequestDirectory) -> Result<Vec<Offer>, ApiError> {
    let project = app.engine.project(directory, false).await?;
    Ok(app.engine.providers().offers(&project.config).await?)
}

pub async fn providers(app: Api, directory: RequestDirectory) -> Result<Page, ApiError> {
    let row = |offer: Offer| {
        let fault = offer.why_not_ready().map(str::to_owned);
        let state = if fault.is_none() { badge("good", "ready") } else { badge("", "unavailable") };
        [
            cell(offer.name),
            code(offer.id),
            state,
            cell(offer.models.len()),
            prose(fault.or(offer.address).unwrap_or_default()),
        ]
    };
    let rows = offers(&app, &directory).await?.into_iter().map(row);
    Ok(page(
        &directory,
        table(["Provider", "Id", "State", "Models", "Address, or what is missing"], rows, "There are none."),
    ))
}

pub async fn models(app: Api, directory: RequestDirectory) -> Result<Page, ApiError> {
    let offers = offers(&app, &directory).await?;
    let rows = offers.iter().filter(|offer| offer.obstacle.is_none()).flat_map(|offer| {
        offer.models.iter().map(|model| {
            let key = code(format!("{}/{}", offer.id, model.facts.id));
            [key, prose(model.name()), cell(number(model.limits.context)), cell(number(model.limits.output))]
        })
    });
    let none = "No provider is ready. The Providers page says what each one lacks.";
    Ok(page(&directory, table(["Model", "Name", "Context", "Output limit"], rows, none)))
}

pub async fn agents(app: Api, directory: RequestDirectory) -> Result<Page, ApiError> {
    let project = app.engine.project(&directory.0, false).await?;
    let rows = project.agents(false).filter(|agent| !agent.hidden).map(|agent| {
        let model = agent.model.as_ref().map_or_else(|| "the session's".into(), ToString::to_string);
        [
            code(&agent.name),
            badge("", &format!("{:?}", agent.mode).to_lowercase()),
            cell(model),
            prose(&agent.description),
        ]
    });
    Ok(page(&directory, table(["Agent", "Mode", "Model", "Description"], rows, "There are none.")))
}

pub async fn plugins(app: Api, directory: RequestDirectory) -> Result<Page, ApiError> {
    let project = app.engine.project(&directory.0, false).await?;
    let paths = app.engine.paths().clone();
    let installed = blocking(move || Ok(plugin::installed(&paths))).await?;
    let listed: BTreeSet<_> = project.config.plugins.iter().map(|plugin| plugin.name()).collect();
    let names: BTreeSet<_> = installed.keys().map(String::as_str).chain(listed.iter().copied()).collect();
    let rows = names.into_iter().map(|name| match installed.get(name) {
        Some(file) if listed.contains(name) => [code(name), badge("good", "in config"), prose(file.to_string_lossy())],
        Some(file) => [code(name), badge("", "not in config"), prose(file.to_string_lossy())],
        None => [code(name), badge("bad", "not installed"), prose("")],
    });
    Ok(page(&directory, table(["Plugin", "State", "File"], rows, "There are no plugins.")))
}

pub async fn doctor(app: Api, directory: RequestDirectory) -> Page {
    let Json(checks) = doctor::doctor(app, RequestDirectory(directory.0.clone())).await;
    let row = |Check { name, status, detail }| {
        let status = match status {
            Verdict::Ok => badge("good", "ok"),
            Verdict::Warn => badge("warn", "warning"),
            Verdict::Fail => badge("bad", "failed"),
        };
        [cell(name), status, prose(detail)]
    };
    page(&directory, table(["Check", "Result", "Detail"], checks.into_iter().map(row), ""))
}
