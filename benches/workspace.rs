//! What snapshots and the sandbox add to a turn: the same turn on one server, with each off and on.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidecode_client::Client;
use tidecode_core::session::Settings;
use tidecode_loadtest::Scratch;
use tidecode_loadtest::model::{Reply, ScriptedModel, ScriptedProtocol};

use crate::served::{Served, prompt};
use crate::support::{Options, block_on, median_time, milliseconds, print_table};

const SMALL: usize = 100;
const FILES_PER_DIR: usize = 20;

pub fn run(options: &Options) -> Result<()> {
    block_on(measure(options.size(50_000, 5_000), options.size(41, 3)))
}

async fn measure(large: usize, runs: usize) -> Result<()> {
    // The prompt names the tool, and each call writes other bytes.
    let model = ScriptedModel::unrecorded(|request| match (request.prompt().as_str(), request.results().pop()) {
        (_, Some(result)) => Reply::text(result),
        ("read", None) => Reply::call("read", json!({ "file_path": "changed" })),
        ("write", None) => {
            Reply::call("write", json!({ "file_path": "changed", "content": request.index.to_string() }))
        }
        (_, None) => {
            Reply::call("bash", json!({ "command": format!("echo {} > changed; echo Changed", request.index) }))
        }
    })?;
    let snapshots = || json!({ "snapshot": true });
    let sandbox = || json!({ "exec": { "provider": "sandbox" } });
    let cases = [
        (
            SMALL,
            vec![
                ("snapshots", "write", snapshots()),
                ("snapshots", "bash", snapshots()),
                ("sandbox", "bash", sandbox()),
            ],
        ),
        (large, vec![("snapshots", "bash", snapshots()), ("sandbox", "bash", sandbox())]),
    ];
    let mut rows = vec![["a turn of one call", "off", "on", "added", "first turn"].map(String::from)];
    for (files, cases) in cases {
        let scratch = repository(files)?;
        for (feature, tool, change) in cases {
            let mut config = model.config(ScriptedProtocol::Chat);
            (config["permission"], config["snapshot"]) = (json!({ "allow": ["*"] }), false.into());
            let (_, off) = time_turns(&scratch, &config, tool, runs).await?;
            config
                .as_object_mut()
                .context("config is an object")?
                .extend(change.as_object().cloned().unwrap_or_default());
            let name = format!("{feature}, {tool}, {files} files");
            match time_turns(&scratch, &config, tool, runs).await {
                Ok((first, on)) => {
                    let [off, on, added, first] = [off, on, on.saturating_sub(off), first].map(milliseconds);
                    rows.push([name, off, on, added, first]);
                }
                Err(error) if feature == "sandbox" => eprintln!("{name}: skipped: {error}"),
                Err(error) => return Err(error),
            }
        }
    }
    print_table(&format!("workspace: median of {runs}"), rows);
    Ok(())
}

fn repository(files: usize) -> Result<Scratch> {
    let scratch = Scratch::new()?;
    for n in 0..files {
        let dir = n / FILES_PER_DIR;
        scratch.write(format!("m{}/p{dir}/f{n}.rs", dir % 40), format!("fn item_{n}() {{}}\n"))?;
    }
    scratch.write("changed", "")?;
    let commit = "git init -q && git add -A && git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.invalid commit -qm first";
    ensure!(scratch.command("sh").args(["-c", commit]).status()?.success(), "git could not make the repository");
    Ok(scratch)
}

/// The time of a new server's first turn, and the median of the later ones.
async fn time_turns(scratch: &Scratch, config: &Value, tool: &str, runs: usize) -> Result<(Duration, Duration)> {
    scratch.configure(config)?;
    let Served { server: _server, client } = Served::start(scratch).await?;
    let session = client.create_session(&Settings::default()).await?.id;
    // Only a file that the session has read can be replaced.
    let _: Value = client.post(&Client::session_path(&session, "/message"), &prompt("read")).await?;
    let turn = async || {
        let answer: Value = client.post(&Client::session_path(&session, "/message"), &prompt(tool)).await?;
        ensure!(answer["parts"].to_string().contains("Changed"), "the call failed: {}", answer["parts"]);
        Ok(())
    };
    let started = Instant::now();
    turn().await?;
    let times = (started.elapsed(), median_time(runs, turn).await?);
    let diff: Vec<Value> = client.get(&Client::session_path(&session, "/diff")).await?;
    ensure!(diff.len() == usize::from(config["snapshot"] == true), "the session's diff is wrong: {diff:?}");
    Ok(times)
}
