//! `tidecode acp`: tidecode as an editor's agent.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use futures::FutureExt;
use tidecode_actors::ProcessRole;
use tidecode_config::Paths;
use tidecode_sys::signal::Signal;

use super::Global;
use super::connect::start_engine;

/// Be an editor's agent, over the Agent Client Protocol on stdio
#[derive(Args)]
#[command(
    after_help = "Example:\n  tidecode acp   # as the agent's command in the settings of Zed, JetBrains or Neovim"
)]
pub struct Acp {}

impl Acp {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        global.refuse_attaching("`acp` runs its turns itself")?;
        let model = global.model_key()?;
        let mode = global.permission_mode;
        let paths = Paths::from_env()?;
        let engine = async move {
            // Each session names its own directory. This one only says where config's log level comes from.
            let directory = std::env::current_dir().unwrap_or_else(|_| paths.home.clone());
            start_engine(paths, ProcessRole::Local, &directory, mode).await.map_err(|error| format!("{error:#}"))
        };
        let mut interrupt = Signal::Interrupt.listen()?;
        let mut terminate = Signal::Terminate.listen()?;
        let mut hangup = Signal::Hangup.listen()?;
        let stop = async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
        };
        let engine = engine.boxed_local();
        let stop = stop.boxed_local().shared();
        tidecode_acp::serve(tidecode_acp::AcpOptions { engine, model, stop }).await;
        Ok(ExitCode::SUCCESS)
    }
}
