//! A large database: how long the server takes to start, to list a page, and to open a long session.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde::de::IgnoredAny;
use tidecode_client::Client;
use tidecode_core::session::{SessionId, Settings};
use tidecode_loadtest::model::{Reply, ScriptedModel, ScriptedProtocol};
use tidecode_loadtest::{Scratch, percentile};

use crate::served::{Served, prompt};
use crate::support::{Options, block_on, milliseconds, print_table};

const PAGE: usize = 100;

/// Enough requests at once for the journal to commit them in groups.
const CREATORS: usize = 128;

pub fn run(options: &Options) -> Result<()> {
    block_on(measure(options.size(100_000, 1000), options.size(2000, 40), options.size(15, 1)))
}

async fn measure(sessions: usize, messages: usize, runs: usize) -> Result<()> {
    let scratch = Scratch::new()?;
    let long = fill(&scratch, sessions, messages).await?;
    let history = Client::session_path(&long, "/message");
    let cases = [
        ("the first page of the list".to_owned(), "/session".to_owned(), PAGE),
        ("a page in the middle".to_owned(), format!("/session?offset={}", sessions / 2), PAGE),
        (format!("open a session of {messages} messages"), history.clone(), messages),
        ("the same, once it is open".to_owned(), history, messages),
    ];
    // Each run has a new process, so nothing is cached but by the operating system.
    let mut times = vec![Vec::new(); 1 + cases.len()];
    for _ in 0..runs {
        let started = Instant::now();
        let Served { server: _server, client } = Served::start(&scratch).await?;
        client.get::<IgnoredAny>("/session/status").await?;
        times[0].push(started.elapsed());
        for ((_, path, count), times) in cases.iter().zip(&mut times[1..]) {
            times.push(fetch(&client, path, *count).await?);
        }
    }
    let names = ["start, to the first answer"].into_iter().chain(cases.iter().map(|(name, ..)| name.as_str()));
    let rows = names
        .zip(&mut times)
        .map(|(name, times)| [name.to_owned(), percentile(times, 50).map(milliseconds).unwrap_or_default()]);
    print_table(&format!("stored: {sessions} sessions, median of {runs}"), rows);
    Ok(())
}

/// Gives the session that has the messages. Each of its replies is a hundred deltas.
pub async fn fill(scratch: &Scratch, sessions: usize, messages: usize) -> Result<SessionId> {
    let reply = Reply::deltas((0..100).map(|word| format!("word{word} ")));
    let model = ScriptedModel::unrecorded(move |_| reply.clone())?;
    scratch.configure(&model.config(ScriptedProtocol::Chat))?;
    let served = Served::start(scratch).await?;
    let client = &served.client;
    let create = async |number| {
        client.create_session(&Settings { title: Some(format!("Session {number}")), ..Settings::default() }).await
    };
    let created = stream::iter(0..sessions).map(create).buffer_unordered(CREATORS);
    let long =
        created.try_fold(None, async |_, summary| Ok(Some(summary.id))).await?.context("no session was created")?;
    for turn in 0..messages / 2 {
        let body = prompt(&format!("Question {turn}"));
        client.post::<IgnoredAny>(&Client::session_path(&long, "/message"), &body).await?;
    }
    served.stop().await?;
    Ok(long)
}

/// The time until the whole of a list has arrived. It must have `count` items.
async fn fetch(client: &Client, path: &str, count: usize) -> Result<Duration> {
    let started = Instant::now();
    let body = client.send(client.request(Method::GET, path)).await?.bytes().await?;
    let time = started.elapsed();
    let items = serde_json::from_slice::<Vec<IgnoredAny>>(&body)?.len();
    ensure!(items == count, "{path} gave {items} items, not {count}");
    Ok(time)
}
