//! Overload: prompts arrive five times as fast as the server can serve them, whatever it answers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::future::join;
use futures::stream::FuturesUnordered;
use reqwest::Method;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::turn::{self, DELTAS};
use super::{POLL, Run, SETUP_AT_ONCE};
use crate::agent::{AgentUnderTest, Overloaded, Requests, loopback_client};
use crate::{Better, Report, percentile};

const FACTOR: f64 = 5.0;
const CALIBRATION_MAX: Duration = Duration::from_secs(2);
const ARRIVAL_TICK: Duration = Duration::from_millis(5);

/// Needs the script that the warm-up set.
pub async fn run(
    run: &Run<'_, impl AgentUnderTest>,
    sessions: usize,
    duration: Duration,
    report: &mut Report,
) -> Result<()> {
    let mut calm = Report::new(report.workload);
    turn::run(run, SETUP_AT_ONCE.min(sessions), 4, duration.min(CALIBRATION_MAX), &mut calm).await?;
    for error in calm.errors.keys() {
        report.error(format!("before the overload: {error}"));
    }
    let capacity = calm.figure("turns per second").context("no turn was served")?.value;
    let idle = RefCell::new(VecDeque::from(run.create_sessions(sessions).await?));
    let latecomer = run.agent.create_session().await?;

    let total = ((capacity * FACTOR * duration.as_secs_f64()) as usize).max(1);
    run.stage("overloading", total);
    let (watching, stop) = oneshot::channel();
    let health = watch_health(run.requests()?, stop);
    let offer = async |session: String| {
        let sent = Instant::now();
        let outcome = async { run.offer(&session, DELTAS).await?.await }.await;
        idle.borrow_mut().push_back(session);
        run.bar.inc(1);
        (outcome, sent.elapsed())
    };
    let began = Instant::now();
    let mut offered = 0;
    let mut pending = FuturesUnordered::new();
    let mut outcomes = Vec::new();
    let mut ticks = tokio::time::interval(ARRIVAL_TICK);
    while offered == 0 || began.elapsed() < duration {
        tokio::select! {
            Some(outcome) = pending.next() => outcomes.push(outcome),
            _ = ticks.tick() => {
                let due = (capacity * FACTOR * began.elapsed().as_secs_f64()) as usize;
                while offered <= due && let Some(session) = idle.borrow_mut().pop_front() {
                    pending.push(offer(session));
                    offered += 1;
                }
            }
        }
    }
    let offering = began.elapsed();
    let memory = run.memory();
    let stopped = Instant::now();
    let drain = async {
        outcomes.extend(pending.collect::<Vec<_>>().await);
        stopped.elapsed()
    };
    let recover = async { (run.turn(&latecomer, DELTAS).await, stopped.elapsed()) };
    let (drained, (late, recovered)) = join(drain, recover).await;
    drop(watching);
    let mut health = health.await?.context("the server failed a health check")?;

    report.count(late);
    let mut refusals = Vec::new();
    let mut turns = Vec::new();
    for (outcome, time) in outcomes {
        match outcome {
            Err(error) if error.is::<Overloaded>() => refusals.push(time),
            outcome => report.count(outcome.map(|()| turns.push(time))),
        }
    }
    let rate = |count: usize, time: Duration| Some(count as f64 / time.as_secs_f64());
    report.add("capacity per second", "", Some(capacity), Better::Higher);
    report.add("offered per second", "", rate(offered, offering), Better::Neither);
    report.add("served per second", "", rate(turns.len(), offering + drained), Better::Higher);
    report.add("prompts refused", "", Some(refusals.len() as f64), Better::Neither);
    report.add_time("refusal p50", percentile(&mut refusals, 50), Better::Lower);
    report.add_time("refusal p99", percentile(&mut refusals, 99), Better::Lower);
    report.add_time("turn p99", percentile(&mut turns, 99), Better::Lower);
    report.add_time("health p99", percentile(&mut health, 99), Better::Lower);
    report.add_time("health at worst", percentile(&mut health, 100), Better::Lower);
    report.add_time("new turn done after", Some(recovered), Better::Lower);
    report.add_time("backlog done after", Some(drained), Better::Lower);
    report.add_memory("memory", memory);
    Ok(())
}

/// Times the server's health route until the sender of `stop` is dropped. It has a thread of its own, so that the
/// generator's backlog is not in the times.
fn watch_health(requests: Requests, mut stop: oneshot::Receiver<()>) -> JoinHandle<Result<Vec<Duration>>> {
    let ask = async move {
        let client = loopback_client()?;
        let mut times = Vec::new();
        loop {
            let request = requests(Method::GET, "/global/health").build()?;
            let sent = Instant::now();
            client.execute(request).await?.error_for_status()?.bytes().await?;
            times.push(sent.elapsed());
            if tokio::time::timeout(POLL, &mut stop).await.is_ok() {
                return Ok(times);
            }
        }
    };
    tokio::task::spawn_blocking(|| tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(ask))
}
