//! Throughput: ordinary turns in many sessions at once.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;

use super::script::{self, for_tasks};
use super::{Cost, Run, SETTLE, alongside};
use crate::agent::Agent;
use crate::{Better, Report, percentile};

pub const DELTAS: usize = 200;
const NOTE: &str = "The tide turns twice a day.";
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// Sets the script, and runs one turn so that what the agent loads lazily is not measured.
pub async fn warm_up(run: &Run<'_, impl Agent>) -> Result<()> {
    let notes = run.rig.scratch.write("notes.txt", format!("{NOTE}\n"))?;
    run.rig.model.set_script(for_tasks(move |request, task| match task.results.len() {
        0 => script::read(request, &notes),
        1 => task.wrong_read(NOTE).unwrap_or_else(|| script::shell(request, &format!("echo task {}.", task.number))),
        _ => task.wrong_output(&format!("task {}.", task.number)).unwrap_or_else(|| task.answer(DELTAS)),
    }));
    run.stage("warming up", 1);
    run.turn(&run.agent.create_session().await?, DELTAS).await
}

pub async fn run(
    run: &Run<'_, impl Agent>,
    sessions: usize,
    turns: usize,
    at_least: Duration,
    report: &mut Report,
) -> Result<()> {
    let (mut elapsed, mut cost, mut times) = (Duration::ZERO, Cost::ZERO, Vec::new());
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
        let (before, start) = (run.cost(), Instant::now());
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
async fn converse(run: &Run<'_, impl Agent>, session: &str, turns: usize) -> Vec<Result<Duration>> {
    let mut outcomes = Vec::new();
    while outcomes.len() < turns && outcomes.last().is_none_or(Result::is_ok) {
        let start = Instant::now();
        outcomes.push(run.turn(session, DELTAS).await.map(|()| start.elapsed()));
        run.bar.inc(1);
    }
    outcomes
}
