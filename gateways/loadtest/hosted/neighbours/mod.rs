//! Isolation: ordinary turns beside a neighbour that does its worst, and beside plain load of the same CPU.

mod case;
mod commands;
mod neighbour;
mod plain;
mod tree;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::{join, join_all};
use tokio::time::{sleep, sleep_until};

pub use case::Case;
use neighbour::Neighbour;

use super::host::HostedServer;
use crate::agent::Api;
use crate::workload::{Run, turn};
use crate::{Better, Report, percentile};

const RATIO_MAX: f64 = 3.0;
const TURNS_PER_SESSION: usize = 4;
/// The phase without a neighbour only gives a baseline, so it is this many times shorter.
const ALONE_DIVISOR: u32 = 4;
/// Below this many cores over `CALM_WINDOW`, the server has finished what the neighbour left it.
const CALM_CORES: f64 = 0.1;
const CALM_WINDOW: Duration = Duration::from_millis(250);
const CALM_WINDOWS_MAX: usize = 60;

pub async fn run(host: &HostedServer, case: Case, rate: usize, duration: Duration, report: &mut Report) -> Result<()> {
    let neighbour = Neighbour::prepare(host, case).await.context("cannot set the neighbour up")?;
    let user = host.ordinary()?;
    for directory in [&user.directory, &neighbour.user.directory] {
        turn::write_notes(directory)?;
    }
    host.rig.model.set_script(neighbour.shared_script(turn::script(turn::NOTES.into())));
    let api = Api::connect(user.requests).await?;
    let ordinary = Ordinary { host, run: Run::new(&host.rig, &api, None, report.workload)?, rate };
    ordinary.run.watched(turn::in_new_session(&ordinary.run)).await.context("the first turn failed")?;

    calm_down(host).await?;
    let alone = ordinary.prepare("alone", duration / ALONE_DIVISOR).await?;
    let alone = ordinary.measure(alone, report).await?;
    alone.add_to(report, ["alone p50", "alone p99", "alone CPU"]);

    let beside = ordinary.prepare("beside the neighbour", duration).await?;
    let (beside, outcome) = join(ordinary.measure(beside, report), neighbour.act_for(duration)).await;
    let beside = beside?;
    beside.add_to(report, ["beside the neighbour p50", "beside the neighbour p99", "beside the neighbour CPU"]);
    outcome.context("the neighbour failed")?;

    calm_down(host).await?;
    let plain = ordinary.prepare("beside plain load", duration).await?;
    let load = plain::PlainLoad::start(host, &alone, beside.cores).await?;
    let (plain, outcome) = join(ordinary.measure(plain, report), load.run_for(duration)).await;
    let plain = plain?;
    plain.add_to(report, ["beside plain load p50", "beside plain load p99", "beside plain load CPU"]);
    report.add("plain load per second", "", Some(outcome.context("the plain load failed")?), Better::Neither);

    let ratio = beside.p99.zip(plain.p99).map(|(beside, plain)| beside.div_duration_f64(plain));
    report.add("p99 ratio", "", ratio, Better::Lower);
    host.size.check_target(report, "p99 ratio", RATIO_MAX);
    neighbour.add_to(report);
    if case == Case::Tree {
        tree::measure_abort(host, report).await?;
    }
    Ok(())
}

struct Ordinary<'a> {
    host: &'a HostedServer,
    run: Run<'a, Api>,
    rate: usize,
}

/// A phase whose sessions are made, so that making them is not measured.
struct PhasePlan {
    name: &'static str,
    sessions: Vec<String>,
    turns: usize,
}

struct PhaseResult {
    p50: Option<Duration>,
    p99: Option<Duration>,
    /// CPU time over the phase's length.
    cores: f64,
    turns_per_second: f64,
}

impl Ordinary<'_> {
    async fn prepare(&self, name: &'static str, duration: Duration) -> Result<PhasePlan> {
        let turns = ((duration.as_secs_f64() * self.rate as f64) as usize).max(1);
        Ok(PhasePlan { name, sessions: self.run.create_sessions(turns.div_ceil(TURNS_PER_SESSION)).await?, turns })
    }

    /// A turn is timed from when it was due, so a server that stalls is charged for every turn that it held up.
    async fn measure(&self, plan: PhasePlan, report: &mut Report) -> Result<PhaseResult> {
        self.run.stage(plan.name, plan.turns);
        let interval = Duration::from_secs(1).div_f64(self.rate as f64);
        let meter = CpuMeter::start(self.host).await?;
        let began = tokio::time::Instant::now();
        let converse = async |(first, session): (usize, &String)| {
            let mut outcomes = Vec::new();
            for number in (first..plan.turns).step_by(plan.sessions.len()) {
                let due = began + interval.mul_f64(number as f64);
                sleep_until(due).await;
                outcomes.push(self.run.turn(session, turn::DELTAS).await.map(|()| due.elapsed()));
                self.run.bar.inc(1);
            }
            outcomes
        };
        let cores = async {
            sleep(interval.mul_f64(plan.turns as f64)).await;
            meter.cores().await
        };
        let turns = self.run.watched(join_all(plan.sessions.iter().enumerate().map(converse)));
        let (outcomes, cores) = join(turns, cores).await;
        self.run.bar.finish_and_clear();
        let mut times = Vec::new();
        for outcome in outcomes.into_iter().flatten() {
            report.count(outcome.map(|time| times.push(time)).context(plan.name));
        }
        let p50 = percentile(&mut times, 50);
        let p99 = percentile(&mut times, 99);
        Ok(PhaseResult { p50, p99, cores: cores?, turns_per_second: self.rate as f64 })
    }
}

impl PhaseResult {
    fn add_to(&self, report: &mut Report, [p50, p99, cpu]: [&'static str; 3]) {
        report.add_time(p50, self.p50, Better::Lower);
        report.add_time(p99, self.p99, Better::Lower);
        report.add(cpu, "cores", Some(self.cores), Better::Neither);
    }
}

/// How many cores the server has kept busy since the start.
struct CpuMeter<'a> {
    host: &'a HostedServer,
    cpu: Duration,
    began: Instant,
}

impl<'a> CpuMeter<'a> {
    async fn start(host: &'a HostedServer) -> Result<Self> {
        Ok(Self { host, cpu: host.cpu().await?, began: Instant::now() })
    }

    async fn cores(&self) -> Result<f64> {
        Ok(self.host.cpu().await?.saturating_sub(self.cpu).div_duration_f64(self.began.elapsed()))
    }
}

/// So that work left over from one phase does not slow the next.
async fn calm_down(host: &HostedServer) -> Result<()> {
    for _ in 0..CALM_WINDOWS_MAX {
        let meter = CpuMeter::start(host).await?;
        sleep(CALM_WINDOW).await;
        if meter.cores().await? < CALM_CORES {
            break;
        }
    }
    Ok(())
}
