//! The commands that list models and choose among them.

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use tidecode_api::setup::{ModelList, ModelRow, Role, RoleList, RoleRow, Selection};
use tidecode_client::escape;
use tidecode_config::Paths;
use tidecode_core::model::ModelKey;
use tidecode_provider::{CatalogUpdate, refresh_catalog};

use super::output::{OutputArgs, columns, notify};
use super::{BadUsage, Global, connect, waiting};

/// List models, and choose the default ones
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode model select anthropic/claude-opus-5-6")]
pub struct ModelCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List every known model, and whether it can be used now
    #[command(after_help = "Example:\n  tidecode model list --output-format json")]
    List,

    /// Show which model each role has
    #[command(after_help = "Example:\n  tidecode model roles")]
    Roles,

    /// Choose a role's model for all projects
    #[command(after_help = "Example:\n  tidecode model select auto --role utility")]
    Select {
        /// provider/model, or `auto` to forget the choice
        key: String,

        /// `chat` answers prompts; `utility` writes titles and summaries
        #[arg(long, default_value = "chat", value_parser = ["chat", "utility"])]
        role: String,
    },
}

impl ModelCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        match self.action {
            Action::List => {
                let list = models(global, "").await?;
                let rows = list.models.iter().map(|row| {
                    [row.key.as_str(), if row.available { "available" } else { "unavailable" }, &row.display_name]
                });
                self.output.print(&list, || columns(rows))
            }
            Action::Roles => {
                let list: RoleList = connect(global).await?.get("/setup/roles").await?;
                self.output.print(&list, || columns(list.roles.iter().map(cells)))
            }
            Action::Select { key, role } => {
                let chosen = (key != "auto").then(|| key.parse::<ModelKey>()).transpose().map_err(BadUsage::error)?;
                let selection = Selection { selection: chosen.as_ref().map(|_| key) };
                let row: RoleRow = connect(global).await?.put(&format!("/setup/roles/{role}"), &selection).await?;
                let [_, selection, resolved] = cells(&row);
                let notice = row.notice.as_ref().map(|notice| format!("\n{notice}")).unwrap_or_default();
                self.output.print(&row, || format!("The {role} role is now {selection}, and {resolved}.{notice}"))
            }
        }
    }
}

async fn models(global: &Global, query: &str) -> Result<ModelList> {
    let client = connect(global).await?;
    Ok(waiting("asking the providers", client.get(&format!("/setup/models{query}"))).await?)
}

fn cells(row: &RoleRow) -> [String; 3] {
    [
        if row.role == Role::Chat { "chat" } else { "utility" }.into(),
        row.selection.clone().unwrap_or_else(|| "automatic".into()),
        format!("resolves to {}", row.resolved_key.as_deref().unwrap_or("no available model")),
    ]
}

/// List the models that can be used now
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode models ollama")]
pub struct Models {
    /// Only this provider's
    provider: Option<String>,

    /// Download the latest limits and prices of all providers' models, in place of listing any
    #[arg(long, conflicts_with = "provider")]
    refresh: bool,

    #[command(flatten)]
    output: OutputArgs,
}

impl Models {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        if self.refresh {
            return self.refresh(global).await;
        }
        let query = self.provider.as_ref().map(|id| format!("?provider={}", escape(id))).unwrap_or_default();
        let mut list = models(global, &query).await?;
        list.models.retain(|row| row.available);
        if list.models.is_empty() {
            notify("no model can be used now; `tidecode providers` says what each provider lacks");
        }
        let cells = |row: &ModelRow| {
            let tools = if row.tools == Some(false) { "cannot call tools" } else { "" };
            [format!("{}/{}", row.provider, row.id), format!("{} tokens", row.context_window), tools.to_owned()]
        };
        self.output.print(&list, || columns(list.models.iter().map(cells)))
    }

    async fn refresh(self, global: &Global) -> Result<ExitCode> {
        if global.server.is_some() {
            return Err(BadUsage::error(
                "--refresh writes to this machine's data directory: run it where the server runs",
            ));
        }
        let paths = Paths::from_env()?;
        paths.create_data()?;
        let refreshed = waiting("downloading the catalog", refresh_catalog(&paths.data)).await;
        let update = refreshed.map_err(|cause| anyhow!("the catalog is unchanged: {cause}"))?;
        self.output.print(&update, || {
            let CatalogUpdate { source, generated, providers, models, is_newer } = &update;
            let day = generated.split('T').next().unwrap_or_default();
            let state = if *is_newer { "The catalog now has" } else { "The built-in catalog is as new as these" };
            format!("{state} {models} models of {providers} providers, from {source} of {day}.")
        })
    }
}
