//! The check-up behind `tidecode doctor`.

use schemars::JsonSchema;
use serde::Serialize;
use tidecode_actors::Error;
use tidecode_config::ExecProvider;
use tidecode_extension::{Project, plugin};
use tidecode_store::{self as store, Connection, sqlite};

use crate::api::{Api, ApiError, Json, RequestDirectory, Routes, blocking};

pub fn routes(api: &mut Routes) {
    api.get("/global/doctor", doctor, "Check config, the database, providers, commands, agents, plugins and skills");
}

#[derive(Serialize, JsonSchema)]
pub struct Check {
    pub name: &'static str,
    pub status: Verdict,
    pub detail: String,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    /// Something is missing or ignored, but nothing is broken.
    Warn,
    Fail,
}

impl Check {
    fn new(name: &'static str, result: Result<String, impl ToString>) -> Self {
        match result {
            Ok(detail) => Self { name, status: Verdict::Ok, detail },
            Err(cause) => Self { name, status: Verdict::Fail, detail: cause.to_string() },
        }
    }

    fn warn(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Verdict::Warn, detail: detail.into() }
    }

    fn list(name: &'static str, items: impl Iterator<Item = impl ToString>) -> Self {
        let items: Vec<_> = items.map(|item| item.to_string()).collect();
        Self { name, status: Verdict::Ok, detail: if items.is_empty() { "none".into() } else { items.join(", ") } }
    }
}

pub async fn doctor(app: Api, RequestDirectory(directory): RequestDirectory) -> Json<Vec<Check>> {
    let mut checks = check_database(&app).await.unwrap_or_else(|cause| vec![Check::new("database", Err(cause))]);

    let project = app.engine.project(&directory, false).await;
    checks.push(Check::new("config", project.as_ref().map(|_| format!("loads for {}", directory.display()))));
    let Ok(project) = project else { return Json(checks) };
    checks.extend(project.notices.iter().map(|notice| Check::warn("config", notice)));
    checks.extend(check_models(&app, &project).await);
    checks.push(check_commands(&app, &project).await);
    checks.extend(check_auto(&app, &project).await);
    checks.extend(check_limits(&app, &project));
    let agents = project.agents(false).filter(|agent| !agent.hidden).map(|agent| &agent.name);
    checks.push(match project.agent(None, false) {
        Ok(_) => Check::list("agents", agents),
        Err(cause) => Check::new("agents", Err(cause)),
    });
    checks.push(check_plugins(&app, &project).await.unwrap_or_else(|cause| Check::new("plugins", Err(cause))));
    checks.push(Check::list("skills", project.skills().map(|skill| &skill.name)));
    Json(checks)
}

/// One failed check for each fault, or else one with the number of sessions.
async fn check_database(app: &Api) -> Result<Vec<Check>, Error> {
    let mut faults = Vec::new();
    if let Err(fault) = app.engine.scan(store::check).await {
        faults.push(fault.to_string());
    }
    match app.engine.find_damage().await {
        Ok(found) => faults.extend(found),
        Err(fault) => faults.push(fault.to_string()),
    }
    if !faults.is_empty() {
        return Ok(faults.into_iter().map(|fault| Check::new("database", Err(fault))).collect());
    }

    let (count, _) = app.engine.count_sessions().await?;
    let detail = format!("{count} session(s) in {}", app.engine.paths().data.display());
    let mut checks = vec![Check { name: "database", status: Verdict::Ok, detail }];
    let is_erasable = |connection: &mut Connection| match connection {
        Connection::Sqlite(connection) => sqlite::is_erasable(connection),
        Connection::Postgres(_) => Ok(true),
    };
    if !app.engine.store(is_erasable).await? {
        let detail = "deleting sessions frees no disk space until the database has been rebuilt; \
                      that is done at the next start with twice its size free";
        checks.push(Check::warn("database", detail));
    }
    Ok(checks)
}

async fn check_commands(app: &Api, project: &Project) -> Check {
    let selected = project.config.exec.provider;
    match app.engine.backend(project).check().await {
        Err(reason) if selected == ExecProvider::Off => Check::warn("commands", reason),
        checked => Check::new("commands", checked.map(|()| selected.name().to_owned())),
    }
}

async fn check_auto(app: &Api, project: &Project) -> Option<Check> {
    if project.config.exec.provider == ExecProvider::Off {
        return None;
    }
    Some(match app.engine.check_confinement(project).await {
        Ok(()) => Check { name: "auto", status: Verdict::Ok, detail: "commands run confined, without asking".into() },
        Err(cause) => Check::warn("auto", format!("commands ask, since they cannot be confined: {cause}")),
    })
}

/// What keeps one user's commands from taking the whole machine.
fn check_limits(app: &Api, project: &Project) -> Option<Check> {
    let quotas = &app.engine.paths().workspaces.as_ref()?.quotas;
    Some(match project.config.exec.provider {
        ExecProvider::Off | ExecProvider::E2b => return None,
        ExecProvider::Local | ExecProvider::Docker => Check::warn("limits", "none: only the sandbox back end has them"),
        ExecProvider::Sandbox if quotas.has_cgroup() => Check::new("limits", Ok::<_, String>(quotas.describe())),
        ExecProvider::Sandbox => Check::warn("limits", quotas.describe()),
    })
}

/// Looks for each plugin that config lists, and starts none.
async fn check_plugins(app: &Api, project: &Project) -> Result<Check, ApiError> {
    let paths = app.engine.paths().clone();
    let names: Vec<_> = project.config.plugins.iter().map(|plugin| plugin.name().to_owned()).collect();
    blocking(move || {
        let missing: Vec<_> = names.iter().filter_map(|name| Some(plugin::find(&paths, name).err()?.0)).collect();
        Ok(if missing.is_empty() {
            Check::list("plugins", names.iter())
        } else {
            Check::new("plugins", Err(missing.join("; ")))
        })
    })
    .await
}

/// Asks providers for their lists, but calls no model and starts no server.
async fn check_models(app: &Api, project: &Project) -> Vec<Check> {
    let providers = app.engine.providers();
    let offers = match providers.offers(&project.config).await {
        Ok(offers) => offers,
        Err(cause) => return vec![Check::new("providers", Err(cause))],
    };
    let ready = offers.iter().filter(|offer| offer.why_not_ready().is_none());
    let mut checks =
        vec![Check::list("providers", ready.map(|offer| format!("{} ({} model(s))", offer.id, offer.models.len())))];
    let wanted = offers.iter().filter(|offer| offer.configured && offer.enabled || offer.trouble.is_some());
    checks.extend(
        wanted.filter_map(|offer| Some(Check::warn("providers", format!("{}: {}", offer.id, offer.why_not_ready()?)))),
    );

    let chosen = app.options.model.as_ref().or(project.config.model.as_ref());
    let key = providers.would_use(&project.config, chosen).await.or(chosen.cloned());
    checks.push(match key.map(|key| (offers.iter().find(|offer| offer.id.eq_ignore_ascii_case(&key.provider)), key)) {
        None => Check::warn("model", "none is set up: start a local model server, or run `tidecode provider set-key`"),
        Some((None, key)) => Check::new("model", Err(format!("{key}: there is no such provider"))),
        Some((Some(offer), key)) => Check::new(
            "model",
            offer.why_not_ready().map_or(Ok(key.to_string()), |fault| Err(format!("{key}: {fault}"))),
        ),
    });
    checks
}
