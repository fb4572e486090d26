//! `tidecode web`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Args;
use secrecy::{ExposeSecret, SecretString};
use tidecode_http::WebApp;
use tidecode_sys::env;

use super::serve::{Front, Serve};
use super::{Global, browser};

/// Run the server, and open the web app in a browser
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode web --port 8080 --no-open")]
pub struct Web {
    #[command(flatten)]
    serve: Serve,

    /// Only print the app's address
    #[arg(long)]
    no_open: bool,
}

impl Web {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        global.refuse_attaching("`web` is a server itself")?;
        let ticket = tidecode_http::random_token();
        let app = WebApp::new(env::var("WEB_DIR").map(PathBuf::from), ticket.clone())
            .map_err(|error| anyhow!("TIDECODE_WEB_DIR: {error}; build the app there, or unset the variable"))?;
        self.serve.serve(global, Front::App { app, open_with: (!self.no_open).then_some(ticket) }).await
    }
}

pub fn open_browser(url: &str, ticket: &SecretString) {
    browser::open(&format!("{url}/?auth_token={}", ticket.expose_secret()));
}
