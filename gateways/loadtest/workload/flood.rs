//! Fairness: the delay of ordinary streams, alone and beside a session that floods the server.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::script::{self, ScriptedTask, word};
use super::{Run, alongside};
use crate::agent::{AgentUnderTest, Requests, id_of, prompt_body, send, stamp};
use crate::model::Reply;
use crate::{Better, Report, percentile};

const INTERVAL: Duration = Duration::from_millis(20);
/// The flood's sessions work here, so that their events are not in the stream that the others are read from.
const DIR: &str = "flood";
const DELTA_FLOOD: &str = "Flood with deltas.";
const OUTPUT_FLOOD: &str = "Flood with output.";
const FLOOD_DELTAS: usize = 50_000;
const FLOOD_COMMAND: &str = "seq 10000000";

pub async fn run(
    run: &Run<'_, impl AgentUnderTest>,
    sessions: usize,
    duration: Duration,
    report: &mut Report,
) -> Result<()> {
    let deltas = (duration.div_duration_f64(INTERVAL) as usize).max(1);
    run.rig.scratch.write(format!("{DIR}/notes.txt"), "")?;
    run.rig.model.set_script(move |request| match ScriptedTask::of(request) {
        Some(ScriptedTask { number, .. }) => Reply::paced(deltas, INTERVAL, move |index| stamp(&word(number, index))),
        None if request.contains(DELTA_FLOOD) => Reply::deltas((0..FLOOD_DELTAS).map(|_| "flood ")),
        None if request.results().is_empty() => script::shell(request, FLOOD_COMMAND),
        None => Reply::text("Done."),
    });
    let sessions = run.create_sessions(sessions).await?;
    let requests = run.requests()?;
    for (prompt, [median, tail]) in [
        (None, ["delay alone p50", "delay alone p99"]),
        (Some(DELTA_FLOOD), ["delay beside deltas p50", "delay beside deltas p99"]),
        (Some(OUTPUT_FLOOD), ["delay beside output p50", "delay beside output p99"]),
    ] {
        run.stage("streaming", sessions.len());
        let failure = Cell::new(None);
        let flood = async {
            if let Some(prompt) = prompt {
                let Err(error) = flood(&requests, prompt).await;
                failure.set(Some(error));
            }
            std::future::pending().await
        };
        let outcomes = alongside(join_all(sessions.iter().map(|session| run.turn(session, deltas))), flood).await;
        for outcome in outcomes {
            report.count(outcome);
        }
        if let Some(error) = failure.take() {
            report.error(format!("the flood failed: {error:#}"));
        }
        delete_floods(&requests).await?;
        let mut delays = run.agent.turns().take_delays();
        report.add_time(median, percentile(&mut delays, 50), Better::Lower);
        report.add_time(tail, percentile(&mut delays, 99), Better::Lower);
    }
    Ok(())
}

/// One flooding turn after another, each in a new session.
async fn flood(requests: &Requests, prompt: &str) -> Result<Infallible> {
    loop {
        let create = requests(Method::POST, &format!("/session?directory={DIR}")).json(&json!({}));
        let session: Value = send(create).await?.json().await?;
        let path = format!("/session/{}/message", id_of(&session)?);
        let answer: Value = send(requests(Method::POST, &path).json(&prompt_body(prompt))).await?.json().await?;
        ensure!(answer["info"]["error"].is_null(), "{}", answer["info"]["error"]);
    }
}

/// This also ends the turn that is under way.
async fn delete_floods(requests: &Requests) -> Result<()> {
    let list = requests(Method::GET, &format!("/session?directory={DIR}"));
    let sessions: Vec<Value> = send(list).await?.json().await?;
    for id in sessions.iter().filter_map(|session| session["id"].as_str()) {
        send(requests(Method::DELETE, &format!("/session/{id}"))).await?;
    }
    Ok(())
}
