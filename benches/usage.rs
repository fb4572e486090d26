//! How long a report of usage takes, over many sessions of one turn each.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde::de::IgnoredAny;
use tidecode_api::usage::UsageReport;
use tidecode_client::Client;
use tidecode_core::session::Settings;
use tidecode_loadtest::Scratch;
use tidecode_loadtest::model::{Reply, ScriptedModel, ScriptedProtocol};

use crate::served::{Served, prompt};
use crate::support::{Options, block_on, median_time, milliseconds, print_table};

/// Enough requests at once for the journal to commit them in groups.
const SENDERS: usize = 64;

pub fn run(options: &Options) -> Result<()> {
    block_on(measure(options.size(100_000, 200), options.size(9, 1)))
}

async fn measure(sessions: usize, runs: usize) -> Result<()> {
    let scratch = Scratch::new()?;
    let model = ScriptedModel::unrecorded(|_| Reply::text("ok"))?;
    scratch.configure(&model.config(ScriptedProtocol::Chat))?;
    let served = Served::start(&scratch).await?;
    let client = &served.client;
    let turn = async |_| {
        let session = client.create_session(&Settings::default()).await?;
        client.post::<IgnoredAny>(&Client::session_path(&session.id, "/message"), &prompt("Hello")).await.map(drop)
    };
    stream::iter(0..sessions).map(turn).buffer_unordered(SENDERS).try_collect::<()>().await?;

    let report = async |by: &str| {
        let report: UsageReport = client.get(&format!("/usage?by={by}&limit=100")).await?;
        ensure!(report.total.requests == sessions as u64, "{} requests were counted", report.total.requests);
        Ok(())
    };
    let started = Instant::now();
    report("day").await?;
    let mut times: Vec<(String, Duration)> = vec![("the first, which reads the journals".into(), started.elapsed())];
    for by in ["day", "project", "model", "session"] {
        times.push((format!("by {by}"), median_time(runs, async || report(by).await).await?));
    }
    let rows = times.into_iter().map(|(name, time)| [name, milliseconds(time)]);
    print_table(&format!("usage: {sessions} sessions, median of {runs}"), rows);
    Ok(())
}
