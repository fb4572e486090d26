//! The terminal UI, a client of the HTTP API.
//!
//! `app` holds the state and changes it without I/O, `view` turns it into lines, and `driver` connects both to the
//! terminal and the server.

mod app;
mod driver;
pub mod input;
mod text;
mod view;

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use tidecode_client::Client;
use tidecode_core::session::{SessionId, Settings, Summary};
use tokio::sync::{mpsc, oneshot};

pub struct TuiOptions {
    pub directory: PathBuf,
    /// Open on the list of sessions, if there are any.
    pub pick: bool,
    /// For the first session.
    pub settings: Settings,
    /// The file for the prompt history, recent models and pins.
    pub memory: Option<PathBuf>,
}

pub struct Start {
    pub client: Client,
    /// `None` for a new one.
    pub session: Option<Summary>,
}

pub struct Exit {
    /// The session that was open.
    pub session: Option<SessionId>,
    /// The signal that ended the UI. A closed terminal counts as SIGHUP.
    pub signal: Option<i32>,
}

/// Runs the UI on a thread of its own, so that a slow terminal never holds up a server on this one, and so that the first
/// frame does not wait for `start`. `reconnect` finds the server again after the connection was lost.
pub async fn run(
    options: TuiOptions,
    start: impl Future<Output = Result<Start>>,
    reconnect: impl AsyncFn() -> Result<Client>,
) -> Result<Exit> {
    let (started, starting) = oneshot::channel();
    let (finder, mut lost) = mpsc::channel::<oneshot::Sender<Client>>(1);
    let ui = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(driver::run(options, starting, finder))
    });
    let serve = async {
        // Each of these fails only if the UI has ended.
        let _ = started.send(start.await);
        while let Some(found) = lost.recv().await {
            if let Ok(client) = reconnect().await {
                let _ = found.send(client);
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        // Unwinding has restored the terminal, and with it wiped the panic's own report.
        ended = ui => ended.map_err(|panic| anyhow!("the terminal UI failed, and its sessions are saved: {panic}"))?,
        never = serve => never,
    }
}
