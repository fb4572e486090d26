//! Delay and memory: many replies streaming at once, at a model's pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::{StreamExt, stream};

use super::script::{for_tasks, word};
use super::{Cost, Rig, Run, SETTLE, SETUP_AT_ONCE, kilobytes_each};
use crate::agent::{AgentUnderTest, Direct, stamp};
use crate::model::{Gate, Reply};
use crate::{Better, ProcessTree, Report, percentile};

const INTERVAL_MS: usize = 20;
const BASELINE_MAX: Duration = Duration::from_secs(2);

pub async fn run(
    run: &Run<'_, impl AgentUnderTest>,
    sessions: usize,
    duration: Duration,
    report: &mut Report,
) -> Result<()> {
    let direct = Direct::new(&run.rig.model.base_url())?;
    let baseline = Run { bar: run.bar.clone(), ..Run::new(run.rig, &direct, None, report.workload)? };
    let mut baseline_report = Report::new(report.workload);
    let mut floor =
        baseline.watched(stream_all(&baseline, sessions, duration.min(BASELINE_MAX), &mut baseline_report)).await?;
    for error in baseline_report.errors.keys() {
        report.error(format!("with no agent: {error}"));
    }

    let idle = run.memory();
    let mut measured = stream_all(run, sessions, duration, report).await?;
    let deltas = measured.delays.len();
    let cost = measured.cost.per(deltas);
    let micros = |time: Option<Duration>| time.map(|time| time.as_secs_f64() * 1e6);
    report.add("deltas per second", "", Some(deltas as f64 / measured.elapsed.as_secs_f64()), Better::Neither);
    report.add("CPU per delta", "us", micros(cost.agent), Better::Lower);
    for (name, percent) in [("added delay p50", 50), ("added delay p99", 99)] {
        let both = percentile(&mut measured.delays, percent).zip(percentile(&mut floor.delays, percent));
        report.add_time(name, both.map(|(with, without)| with.saturating_sub(without)), Better::Lower);
    }
    report.add("memory per session", "KB", kilobytes_each(idle, measured.memory, sessions), Better::Lower);
    report.add_memory("memory", measured.memory);
    report.add_time("generator delay p99", percentile(&mut floor.delays, 99), Better::Neither);
    report.add("generator CPU per delta", "us", micros(cost.generator), Better::Neither);
    Ok(())
}

/// The same streams through `relay`, a process that passes the bytes at `base_url` on to the model and back.
pub async fn relayed(
    rig: &Rig,
    base_url: &str,
    relay: ProcessTree,
    sessions: usize,
    duration: Duration,
) -> Result<Report> {
    let agent = Direct::new(base_url)?;
    let mut report = Report::new("streams");
    let through = Run::new(rig, &agent, Some(relay), report.workload)?.hidden();
    through.watched(run(&through, sessions, duration, &mut report)).await?;
    Ok(report)
}

struct Measured {
    delays: Vec<Duration>,
    elapsed: Duration,
    cost: Cost,
    memory: Option<u64>,
}

/// The model starts once it has every request, and ends no reply until the figures are read. So the streams are all
/// live together, and the cost of starting and ending a turn stays out of the cost of a delta.
async fn stream_all(
    run: &Run<'_, impl AgentUnderTest>,
    sessions: usize,
    duration: Duration,
    report: &mut Report,
) -> Result<Measured> {
    let deltas = (duration.as_millis() as usize / INTERVAL_MS).max(1);
    let start = Gate::new();
    let end = Gate::new();
    let requests = Arc::new(AtomicUsize::new(0));
    run.rig.model.set_script(for_tasks({
        let start = start.clone();
        let end = end.clone();
        let requests = Arc::clone(&requests);
        move |_, task| {
            // Real streams do not tick together.
            let offset = requests.fetch_add(1, Ordering::Relaxed) % INTERVAL_MS;
            let [offset, interval] = [offset, INTERVAL_MS].map(|ms| Duration::from_millis(ms as u64));
            let words = Reply::paced(deltas, interval, move |index| stamp(&word(task.number, index)));
            Reply::hold(&start).then(Reply::pause(offset)).then(words).then(Reply::hold(&end))
        }
    }));
    let turns = run.agent.turns();
    let sessions = run.create_sessions(sessions).await?;
    run.stage("starting streams", sessions.len());
    let started = stream::iter(&sessions).map(|session| run.start(session, deltas)).buffer_unordered(SETUP_AT_ONCE);
    let started: Vec<_> = started.inspect(|_| run.bar.inc(1)).collect().await;
    run.wait(|| requests.load(Ordering::Relaxed), || turns.in_flight()).await;
    tokio::time::sleep(SETTLE).await;

    run.stage("streaming", sessions.len() * deltas);
    let before = run.cost();
    let began = Instant::now();
    start.open();
    run.wait(|| turns.stamps_seen(), || turns.in_flight() * deltas).await;
    let elapsed = began.elapsed();
    tokio::time::sleep(SETTLE).await;
    let cost = run.cost().since(before);
    let memory = run.memory();

    end.open();
    for turn in started {
        report.count(async { turn?.await }.await);
    }
    Ok(Measured { delays: turns.take_delays(), elapsed, cost, memory })
}
