//! `tidecode permissions`: the rules that answers to approvals have saved.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use tidecode_core::permission::Rule;

use super::output::{OutputArgs, columns};
use super::{Global, connect};

/// List and remove the rules that approvals have saved
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode permissions list")]
pub struct PermissionsCommand {
    #[command(subcommand)]
    action: Option<Action>,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// List those of this project, and those for all projects
    #[command(after_help = "Example:\n  tidecode permissions list --output-format json")]
    List,

    /// Remove one
    #[command(
        after_help = "Examples:\n  tidecode permissions remove 2\n  tidecode permissions remove 'bash cargo test *'"
    )]
    Remove {
        /// The rule as it is listed, or its number
        rule: String,
    },
}

impl PermissionsCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let saved = client.saved_rules().await?;
        let Some(Action::Remove { rule: named }) = self.action else {
            return self.output.print(&saved, || list(&saved));
        };
        let found = (1..).zip(&saved).find(|(number, rule)| [number.to_string(), rule.to_string()].contains(&named));
        let (_, rule) =
            found.with_context(|| format!("no rule `{named}` is saved; see `tidecode permissions list`"))?;
        client.remove_saved_rule(rule).await?;
        self.output.print(rule, || format!("Removed `{rule}`."))
    }
}

fn list(rules: &[Rule]) -> String {
    if rules.is_empty() {
        return "No rule is saved.".into();
    }
    columns(
        (1..).zip(rules).map(|(number, rule): (usize, _)| {
            [number.to_string(), rule.lifetime().words().to_owned(), rule.to_string()]
        }),
    )
}
