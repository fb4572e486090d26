//! Throughput: ordinary turns in many sessions at once.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;

use super::script::{self, for_tasks};
use super::{Cost, Run, SETTLE, alongside};
use crate::agent::AgentUnderTest;
use crate::model::{Reply, Request};
use crate::{Better, Report, percentile};

pub const DELTAS: usize = 200;
pub const NOTES: &str = "notes.txt";
const NOTE: &str = "The tide turns twice a day.";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// Sets the script, and runs one turn so that what the agent loads lazily is not measured.
pub async fn warm_up(run: &Run<'_, impl AgentUnderTest>) -> Result<()> {
    run.rig.model.set_script(script(write_notes(&run.rig.scratch.project)?));
    run.stage("warming up", 1);
    in_new_session(run).await
}

/// The file that each turn reads.
pub fn write_notes(directory: &Path) -> Result<PathBuf> {
    let path = directory.join(NOTES);
    std::fs::write(&path, format!("{NOTE}\n"))?;
    Ok(path)
}

pub fn script(notes: PathBuf) -> impl FnMut(&Request) -> Reply {
    for_tasks(move |request, task| match task.results.len() {
        0 => script::read(request, &notes),
        1 => task.wrong_read(NOTE).unwrap_or_else(|| script::shell(request, &format!("echo task {}.", task.number))),
        _ => task.wrong_output(&format!("task {}.", task.number)).unwrap_or_else(|| task.answer(DELTAS)),
    })
}

pub async fn in_new_session(run: &Run<'_, impl AgentUnderTest>) -> Result<()> {
    run.turn(&run.agent.create_session().await?, DELTAS).await
}

pub async fn run(
    run: &Run<'_, impl AgentUnderTest>,
    sessions: usize,
    turns: usize,
    at_least: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut elapsed = Duration::ZERO;
    let mut cost = Cost::ZERO;
    let mut times = Vec::new();
    let peak = Cell::new(None);
    loop {
        let sessions = run.create_sessions(sessions).await?;
        run.stage("running turns", sessions.len() * turns);
        let sample = async {
            loop {
                tokio::time::sleep(SAMPLE_INTERVAL).await;
                peak.set(peak.get().max(run.memory()));
            }
        };
        let before = run.cost();
        let start = Instant::now();
        let outcomes = alongside(join_all(sessions.iter().map(|session| converse(run, session, turns))), sample).await;
        elapsed += start.elapsed();
        peak.set(peak.get().max(run.memory()));
        for outcome in outcomes.into_iter().flatten() {
            report.count(outcome.map(|time| times.push(time)));
        }
        let last = elapsed >= at_least || report.failed > 0;
        if last {
            tokio::time::sleep(SETTLE).await;
        }
        cost = cost.plus(run.cost().since(before));
        if last {
            break;
        }
    }
    let cost = cost.per(report.passed);
    report.add("turns per second", "", Some(report.passed as f64 / elapsed.as_secs_f64()), Better::Higher);
    report.add_time("CPU per turn", cost.agent, Better::Lower);
    for (name, percent) in [("turn p50", 50), ("turn p95", 95), ("turn p99", 99)] {
        report.add_time(name, percentile(&mut times, percent), Better::Lower);
    }
    report.add_memory("peak memory", peak.get());
    report.add_time("generator CPU per turn", cost.generator, Better::Neither);
    Ok(())
}

/// How long each turn took. A session stops at its first failure, after which its state is unknown.
async fn converse(run: &Run<'_, impl AgentUnderTest>, session: &str, turns: usize) -> Vec<Result<Duration>> {
    let mut outcomes = Vec::new();
    while outcomes.len() < turns && outcomes.last().is_none_or(Result::is_ok) {
        let start = Instant::now();
        outcomes.push(run.turn(session, DELTAS).await.map(|()| start.elapsed()));
        run.bar.inc(1);
    }
    outcomes
}
