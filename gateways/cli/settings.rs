//! `tidecode settings`: the services that tools use. Each has a provider to select and keys to keep.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use secrecy::ExposeSecret;
use serde_json::json;
use tidecode_api::settings::{AllSettings, Credential, Selection, Service};
use tidecode_client::escape;

use super::output::{OutputArgs, columns};
use super::providers::KeyInput;
use super::{Global, connect, waiting};

/// Show settings, and set up web search and where commands run
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode settings web-search select exa")]
pub struct SettingsCommand {
    #[command(subcommand)]
    subject: Subject,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Subject {
    /// Show the model, each service's provider, and which keys are stored
    #[command(after_help = "Example:\n  tidecode settings show --output-format json")]
    Show,

    /// Set up the websearch tool: exa, tavily, brave or searxng
    #[command(subcommand, after_help = "Example:\n  tidecode settings web-search select exa")]
    WebSearch(Change),

    /// Choose where commands run: local, sandbox, docker or e2b
    #[command(subcommand, after_help = "Example:\n  tidecode settings exec select sandbox")]
    Exec(Change),
}

#[derive(Subcommand)]
enum Change {
    /// Choose the provider, or turn the service off
    #[command(
        after_help = "Examples:\n  tidecode settings exec select sandbox\n  tidecode settings web-search select searxng --base-url http://localhost:8888"
    )]
    Select {
        /// A provider, or `off`
        provider: String,

        /// Where the provider is, if not at its usual address
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
    },

    /// Store a provider's key, from stdin or a variable
    #[command(
        after_help = "Examples:\n  tidecode settings exec set-key e2b < key.txt\n  tidecode settings web-search set-key exa --from-env EXA_KEY"
    )]
    SetKey {
        /// The provider that issued the key
        provider: String,

        #[command(flatten)]
        key: KeyInput,
    },

    /// Remove a provider's stored key
    #[command(
        after_help = "Examples:\n  tidecode settings exec remove-key e2b\n  tidecode settings web-search remove-key exa"
    )]
    RemoveKey {
        /// The provider that issued the key
        provider: String,
    },
}

impl SettingsCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        match self.subject {
            Subject::Show => {
                let all: AllSettings = connect(global).await?.get("/setup/settings").await?;
                self.output.print(&all, || show(&all))
            }
            Subject::Exec(change) => change.run("exec", global, self.output).await,
            Subject::WebSearch(change) => change.run("web-search", global, self.output).await,
        }
    }
}

impl Change {
    async fn run(self, service: &str, global: &Global, output: OutputArgs) -> Result<ExitCode> {
        let route = format!("/setup/settings/{service}");
        let key_route = |provider: &str| format!("{route}/keys/{}", escape(provider));
        match self {
            Self::Select { provider, base_url } => {
                let body = json!({ "provider": provider, "base_url": base_url });
                let client = connect(global).await?;
                let selection: Selection = waiting("checking that it works", client.put(&route, &body)).await?;
                output.print(&selection, || format!("{service} is now {}.", describe(&selection)))
            }
            Self::SetKey { provider, key } => {
                let body = json!({ "key": key.read()?.expose_secret() });
                let stored: Credential = connect(global).await?.put(&key_route(&provider), &body).await?;
                let place = stored.stored_in.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
                output.print(&stored, || format!("Stored the {} key{place}.", stored.provider))
            }
            Self::RemoveKey { provider } => {
                let removed: Credential = connect(global).await?.delete(&key_route(&provider)).await?;
                output.print(&removed, || format!("No {} key is stored now.", removed.provider))
            }
        }
    }
}

fn describe(selection: &Selection) -> String {
    match (&selection.provider, &selection.unavailable_reason) {
        (None, _) => "off".into(),
        (Some(provider), None) => provider.clone(),
        (Some(provider), Some(reason)) => format!("{provider} (unavailable: {reason})"),
    }
}

fn show(all: &AllSettings) -> String {
    let model = |model: &Option<String>| model.clone().unwrap_or("automatic".into());
    let mut rows = vec![
        ["model".to_owned(), model(&all.settings.model)],
        ["utility model".to_owned(), model(&all.settings.small_model)],
        ["provider key".to_owned(), if all.settings.has_api_key { "present" } else { "none" }.into()],
    ];
    rows.extend(service_rows("web search", &all.web_search));
    rows.extend(service_rows("exec", &all.code_execution));
    columns(rows)
}

fn service_rows(label: &str, service: &Service) -> [[String; 2]; 2] {
    let stored = service.credentials.credentials.iter().filter(|credential| credential.has_credential);
    let stored: Vec<_> = stored.map(|credential| credential.provider.as_str()).collect();
    let stored = if stored.is_empty() { "none".into() } else { stored.join(", ") };
    [[label.into(), describe(&service.config)], [format!("{label} keys"), stored]]
}
