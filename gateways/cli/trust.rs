//! `tidecode trust`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use super::output::printable;
use super::{Global, connect};

/// Let this project's config allow calls and start programs, until it changes
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode trust")]
pub struct TrustCommand {
    /// Stop trusting it
    #[arg(long)]
    revoke: bool,
}

impl TrustCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        // A project whose files do not parse as they would be used is not trusted.
        let shown = client.trust(!self.revoke).await?;
        if self.revoke {
            client.set_trust(false).await?;
        } else {
            client.accept_trust(&shown).await?;
        }
        let files = shown.files;
        let report = match (self.revoke, files.is_empty()) {
            (true, _) => "This project's config is not trusted. Its deny rules still apply.".to_owned(),
            (false, true) => "This project has no config that needs trust.".to_owned(),
            (false, false) => format!("Trusted, until what they allow or launch changes:\n  {}", files.join("\n  ")),
        };
        writeln!(io::stdout(), "{}", printable(&report))?;
        Ok(ExitCode::SUCCESS)
    }
}
