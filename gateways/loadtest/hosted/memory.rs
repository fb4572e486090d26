//! Whether the memory that a large session and its watchers took is given back.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use reqwest::Method;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::bulk::{self, Filling};
use super::host::HostedServer;
use super::user::{TestUser, wait_until};
use crate::agent::{read_fields, send};
use crate::model::Reply;
use crate::workload::alongside;
use crate::{Better, Report};

const WATCHERS: usize = 12;
const KEPT_MEGABYTES_MAX: f64 = 20.0;
const LAST_WORDS: &str = "Here the session ends.";
const REPLAY_MAX: Duration = Duration::from_secs(300);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

pub async fn run(host: &HostedServer, filling: Filling, rest: Duration, report: &mut Report) -> Result<()> {
    let user = host.ordinary()?;
    let memory = || host.server.child.tree.resident().context("cannot read the server's memory in /proc");
    // What the server loads for its first turn is not the session's.
    last_turn(host, &user, &user.create_session("Warm-up").await?).await?;
    wait_until_unloaded(&user).await?;
    let before = memory()?;

    let peak = Cell::new(before);
    let sample = async {
        loop {
            peak.set(peak.get().max(memory().unwrap_or(0)));
            sleep(SAMPLE_INTERVAL).await;
        }
    };
    // Even the small form passes the model's context, and is compacted.
    let megabytes = host.size.pick(50, 5);
    let replayed = alongside(grow_and_watch(host, &user, filling, megabytes), sample).await?;
    report.passed = megabytes + 1;
    wait_until_unloaded(&user).await?;
    let unloaded = memory()?;
    sleep(rest).await;
    let after = memory()?;

    report.add("replayed to all watchers", "MB", Some(replayed as f64 / 1e6), Better::Neither);
    report.add_memory("memory before", Some(before));
    report.add_memory("peak memory", Some(peak.get()));
    report.add_memory("memory when unloaded", Some(unloaded));
    report.add_memory("memory after the rest", Some(after));
    report.add_memory("memory kept", Some(after.saturating_sub(before)));
    host.size.check_target(report, "memory kept", KEPT_MEGABYTES_MAX);
    Ok(())
}

/// Gives the bytes that the watchers read.
async fn grow_and_watch(host: &HostedServer, user: &TestUser, filling: Filling, megabytes: usize) -> Result<usize> {
    let session = user.create_session("Large").await?;
    let history = send((user.requests)(Method::GET, &format!("/session/{session}/message"))).await?;
    let start = history.headers().get("last-event-id").context("the history has no Last-Event-ID")?.as_bytes();
    bulk::grow(host, user, &session, filling, megabytes).await?;
    last_turn(host, user, &session).await?;

    let streams = [(format!("/session/{session}/event"), start), (format!("/session/{session}/journal"), b"0")];
    let watchers = streams.iter().cycle().take(WATCHERS).map(|(path, start)| watch(user, path, start));
    let read = timeout(REPLAY_MAX, try_join_all(watchers)).await.context("a watcher never got the session's end")??;
    Ok(read.into_iter().sum())
}

async fn last_turn(host: &HostedServer, user: &TestUser, session: &str) -> Result<()> {
    host.bulk_model.set_script(bulk::compacting(|_| Reply::text(LAST_WORDS)));
    user.turn(session, "Finish.").await
}

/// Reads a stream up to the last turn, and resumes if it is dropped for being slow. Gives the bytes read.
async fn watch(user: &TestUser, path: &str, start: &[u8]) -> Result<usize> {
    let mut id = Vec::new();
    let mut last_id = start.to_vec();
    let mut bytes = 0;
    let ended = Notify::new();
    loop {
        let resumed_from = last_id.clone();
        let stream = send((user.requests)(Method::GET, path).header("last-event-id", &resumed_from[..])).await?;
        let read = read_fields(stream, |name, value| match name {
            b"id" => value.clone_into(&mut id),
            b"data" if !id.is_empty() => {
                last_id.clone_from(&id);
                bytes += value.len();
                if memchr::memmem::find(value, LAST_WORDS.as_bytes()).is_some() {
                    ended.notify_one();
                }
            }
            _ => {}
        });
        tokio::select! {
            biased;
            () = ended.notified() => return Ok(bytes),
            _ = read => ensure!(last_id != resumed_from, "a watcher's stream ended before its first event"),
        }
    }
}

async fn wait_until_unloaded(user: &TestUser) -> Result<()> {
    wait_until("the server to unload its sessions", async || {
        sleep(SAMPLE_INTERVAL).await;
        let metrics = send((user.requests)(Method::GET, "/metrics")).await?.text().await?;
        Ok(metrics.lines().any(|line| line == "tidecode_sessions_open 0"))
    })
    .await
}
