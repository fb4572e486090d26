//! Memory: many turns that wait on an approval.

use std::time::Instant;

use anyhow::Result;
use futures::{StreamExt, stream};

use super::script::{self, for_tasks};
use super::{POLL, Run, SETTLE, SETUP_AT_ONCE, kilobytes_each};
use crate::agent::AgentUnderTest;
use crate::{Better, Report};

const DELTAS: usize = 10;
/// How many turns may be on their way to an ask, or from it to their end. A server refuses too many running turns.
const RUNNING_MAX: usize = 256;

pub async fn run(run: &Run<'_, impl AgentUnderTest>, sessions: usize, report: &mut Report) -> Result<()> {
    run.rig.model.set_script(for_tasks(|request, task| match task.results.len() {
        0 => script::shell(request, &format!("printf task-%s. {}", task.number)),
        _ => task.wrong_output(&format!("task-{}.", task.number)).unwrap_or_else(|| task.answer(DELTAS)),
    }));
    let turns = run.agent.turns();
    let idle = run.memory();
    let sessions = run.create_sessions(sessions).await?;

    run.stage("parking turns", sessions.len());
    let began = Instant::now();
    let start = async |session: &String| {
        while turns.in_flight() >= turns.asks_seen() + RUNNING_MAX {
            tokio::time::sleep(POLL).await;
        }
        run.bar.set_position(turns.asks_seen() as u64);
        run.start(session, DELTAS).await
    };
    let started: Vec<_> = stream::iter(&sessions).map(start).buffer_unordered(SETUP_AT_ONCE).collect().await;
    run.wait(|| turns.asks_seen(), || turns.in_flight()).await;
    let parking = began.elapsed();
    tokio::time::sleep(SETTLE).await;
    let memory = run.memory();

    let asks = turns.take_asks();
    let parked = asks.len();
    if parked < sessions.len() {
        report.error(format!("only {parked} of {} turns waited on an approval", sessions.len()));
    }
    run.stage("approving", parked);
    let began = Instant::now();
    let approve = async |(approved, ask): (usize, &String)| {
        while turns.in_flight() >= parked - approved + RUNNING_MAX {
            tokio::time::sleep(POLL).await;
        }
        if let Err(error) = run.agent.approve(ask).await {
            turns.broken(&format!("an approval failed: {error:#}"));
        }
        run.bar.inc(1);
    };
    stream::iter(asks.iter().enumerate()).for_each_concurrent(SETUP_AT_ONCE, approve).await;
    for turn in started {
        report.count(async { turn?.await }.await);
    }

    report.add_memory("memory", memory);
    report.add("memory per turn", "KB", kilobytes_each(idle, memory, parked), Better::Lower);
    report.add("parked per second", "", Some(parked as f64 / parking.as_secs_f64()), Better::Higher);
    report.add("resumed per second", "", Some(report.passed as f64 / began.elapsed().as_secs_f64()), Better::Higher);
    Ok(())
}
