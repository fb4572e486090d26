//! The commands that list providers and keep their keys.

use std::io::{self, IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{Args, Subcommand};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tidecode_api::setup::{KeyRemoved, KeyStored, ProviderList, ProviderRow};
use tidecode_client::escape;
use tidecode_config::Paths;
use tidecode_core::model::ModelKey;
use tidecode_provider::KeyStore;

use super::output::{OutputArgs, columns};
use super::sign_in::SignInArgs;
use super::{BadUsage, Global, connect, waiting};

/// More than any key, so that the server can say what is wrong with one that is too long.
const STDIN_BYTES_MAX: u64 = 64 << 10;

/// List providers, and store or remove their keys
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode provider set-key anthropic < key.txt")]
pub struct ProviderCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List every provider, and whether it has a key
    #[command(after_help = "Example:\n  tidecode provider list --output-format json")]
    List,

    /// Make a few cheap live requests, and say what worked
    #[command(after_help = "Example:\n  tidecode provider test anthropic\n  tidecode provider test ollama/qwen3:8b")]
    Test {
        /// A provider, or provider/model
        #[arg(value_name = "PROVIDER")]
        key: ModelKey,
    },

    /// Store a provider's key, from stdin or a variable
    #[command(after_help = "Example:\n  tidecode provider set-key anthropic --from-env ANTHROPIC_KEY")]
    SetKey {
        /// A provider from `tidecode provider list`
        #[arg(value_name = "PROVIDER")]
        kind: String,

        #[command(flatten)]
        key: KeyInput,
    },

    /// Sign in with a browser, instead of storing a key
    #[command(after_help = "Example:\n  tidecode provider login openai")]
    Login(SignInArgs),

    /// Forget a sign-in
    #[command(after_help = "Example:\n  tidecode provider logout openai")]
    Logout(SignInArgs),

    /// Remove a provider's stored key
    #[command(after_help = "Example:\n  tidecode provider remove-key anthropic")]
    RemoveKey {
        /// A provider from `tidecode provider list`
        #[arg(value_name = "PROVIDER")]
        kind: String,
    },
}

/// Where a command gets a key from. It is never an argument, which other users could see.
#[derive(Args)]
pub struct KeyInput {
    /// Read the key from this variable, not from stdin
    #[arg(long, value_name = "VAR")]
    from_env: Option<String>,

    /// Caught here so that the parser does not print it in an error.
    #[arg(hide = true)]
    stray: Vec<String>,
}

impl KeyInput {
    /// May block, so call it before `connect`.
    pub fn read(&self) -> Result<SecretString> {
        if !self.stray.is_empty() {
            return Err(BadUsage::error(
                "a key is never an argument: pipe it to stdin, or name its variable with --from-env",
            ));
        }
        let key = match &self.from_env {
            // The name is not repeated: it may be the key itself, given by mistake.
            Some(name) => std::env::var(name)
                .ok()
                .context("the variable that --from-env names is not set; export the key in it")?,
            None if io::stdin().is_terminal() => {
                let terminal = console::Term::stderr();
                terminal.write_str("Paste the key and press Enter (it is not shown): ")?;
                terminal.read_secure_line()?
            }
            None => io::read_to_string(io::stdin().take(STDIN_BYTES_MAX)).context("cannot read the key from stdin")?,
        };
        if key.trim().is_empty() {
            bail!("the key is empty: pipe it to stdin, or name a variable that holds it with --from-env");
        }
        Ok(key.into())
    }
}

impl ProviderCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let path = |kind: &str| format!("/setup/providers/{}/key", escape(kind));
        match self.action {
            Action::List => {
                let list: ProviderList = connect(global).await?.get("/setup/providers").await?;
                self.output.print(&list, || columns(list.providers.iter().map(cells)))
            }
            Action::Test { key } => super::provider_test::run(global, self.output, key).await,
            Action::SetKey { kind, key } => {
                let key = key.read()?;
                let stored: KeyStored =
                    connect(global).await?.put(&path(&kind), &json!({"key": key.expose_secret()})).await?;
                let row = &stored.provider;
                let place = &stored.stored_in;
                let caveat = match row.credential_source.as_deref() {
                    _ if !row.enabled => " The config disables this provider, so the key is not used yet.",
                    Some("config") => " The apiKey in the config still comes first.",
                    _ => "",
                };
                self.output.print(&stored, || format!("Stored the {} key in {place}.{caveat}", row.kind))
            }
            Action::Login(sign_in) => sign_in.login(global, self.output).await,
            Action::Logout(sign_in) => sign_in.logout(global, self.output).await,
            Action::RemoveKey { kind } => {
                let removed: KeyRemoved = connect(global).await?.delete(&path(&kind)).await?;
                let kind = &removed.kind;
                let done = if removed.removed {
                    format!("Removed the stored {kind} key.")
                } else {
                    format!("No {kind} key was stored.")
                };
                let left =
                    removed.credential_source.as_ref().map(|source| format!(" It still has a key from {source}."));
                self.output.print(&removed, || done + &left.unwrap_or_default())
            }
        }
    }
}

fn cells(row: &ProviderRow) -> [String; 4] {
    [
        row.kind.clone(),
        if row.enabled { "enabled" } else { "disabled" }.into(),
        row.credential_source.as_ref().map_or("no credential".into(), |source| format!("credential: {source}")),
        row.base_url.clone().unwrap_or_default(),
    ]
}

/// Show which providers can be used now, local servers included
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode providers")]
pub struct ProvidersCommand {
    #[command(flatten)]
    output: OutputArgs,
}

impl ProvidersCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let list: ProviderList = waiting("asking the providers", client.get("/setup/providers?probe=true")).await?;
        let cells = |row: &ProviderRow| {
            let ready = || format!("ready, {} model{}", row.model_count, if row.model_count == 1 { "" } else { "s" });
            // A failure's cause is a whole sentence, so it comes last.
            let (state, cause) = match row.obstacle.clone() {
                Some(cause) if row.may_recover || row.is_key_refused => ("failed".to_owned(), cause),
                obstacle => (obstacle.unwrap_or_else(ready), String::new()),
            };
            [row.kind.clone(), state, row.base_url.clone().unwrap_or_default(), cause]
        };
        self.output.print(&list, || columns(list.providers.iter().map(cells)))
    }
}

/// Rewrite each stored key in the OS keychain, so that it belongs to this build
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode rehome-secrets")]
pub struct RehomeSecrets {
    #[command(flatten)]
    output: OutputArgs,
}

impl RehomeSecrets {
    pub fn run(self, global: &Global) -> Result<ExitCode> {
        global.refuse_attaching("rehome-secrets rewrites this machine's keychain")?;
        let paths = Paths::from_env()?;
        paths.create_data()?;
        let keys = KeyStore::new(&paths.data, None);
        let mut rehomed = Vec::new();
        let mut in_file = Vec::new();
        let mut failures = Vec::new();
        for name in keys.names()? {
            match keys.rehome(&name) {
                Ok(true) => rehomed.push(name),
                Ok(false) => in_file.push(name),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let code = self.output.print(&json!({"rehomed": rehomed, "left_in_file": in_file}), || {
            let rehomed = rehomed.iter().map(|name| [name.as_str(), "rewritten in the OS keychain"]);
            let lines =
                columns(rehomed.chain(in_file.iter().map(|name| [name, "left in its file: no OS keychain took it"])));
            if lines.is_empty() && failures.is_empty() { "No keys are stored.".into() } else { lines }
        })?;
        if !failures.is_empty() {
            bail!(failures.join("\n"));
        }
        Ok(code)
    }
}
