//! Plain load: the neighbour runs ordinary turns, at whatever rate makes the server as busy as its worst did.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{interval, sleep};

use super::{CpuMeter, PhaseResult};
use crate::agent::Api;
use crate::hosted::host::HostedServer;
use crate::workload::{Run, turn};

const TICK: Duration = Duration::from_millis(5);
const STEER_INTERVAL: Duration = Duration::from_millis(500);
/// How much of the gap to the target each correction closes. All of it would overshoot.
const GAIN: f64 = 0.5;
/// Enough to keep the cores busy. More would only queue, and flatter the neighbour by comparison.
const AT_ONCE_PER_CORE: usize = 4;
/// A turn costs at least this many seconds of CPU, whatever a short measurement says.
const TURN_COST_MIN: f64 = 0.001;

pub struct PlainLoad<'a> {
    host: &'a HostedServer,
    api: Api,
    target_cores: f64,
    /// Seconds of CPU.
    turn_cost: f64,
    /// Turns a second.
    rate: Cell<f64>,
}

impl<'a> PlainLoad<'a> {
    pub async fn start(host: &'a HostedServer, alone: &PhaseResult, target_cores: f64) -> Result<Self> {
        let turn_cost = (alone.cores / alone.turns_per_second).max(TURN_COST_MIN);
        let rate = Cell::new((target_cores - alone.cores).max(0.0) / turn_cost);
        Ok(Self { host, api: Api::connect(host.neighbour()?.requests).await?, target_cores, turn_cost, rate })
    }

    /// Gives the turns a second that it came to.
    pub async fn run_for(&self, duration: Duration) -> Result<f64> {
        let run = Run::new(&self.host.rig, &self.api, None, "plain load")?.hidden();
        tokio::select! {
            turns = run.watched(self.offer(&run, duration)) => Ok(turns? as f64 / duration.as_secs_f64()),
            Err(error) = self.steer() => Err(error),
        }
    }

    async fn offer(&self, run: &Run<'_, Api>, duration: Duration) -> Result<usize> {
        let at_once = AT_ONCE_PER_CORE * std::thread::available_parallelism()?.get();
        let began = Instant::now();
        let mut ticks = interval(TICK);
        let mut running = FuturesUnordered::new();
        let mut due = 0.0;
        let mut started = 0;
        while began.elapsed() < duration {
            tokio::select! {
                Some(outcome) = running.next() => outcome?,
                _ = ticks.tick() => due = f64::min(due + self.rate.get() * TICK.as_secs_f64(), at_once as f64),
            }
            while due >= 1.0 && running.len() < at_once {
                running.push(turn::in_new_session(run));
                due -= 1.0;
                started += 1;
            }
        }
        while let Some(outcome) = running.next().await {
            outcome?;
        }
        Ok(started)
    }

    /// A turn gets cheaper under load, so the first estimate of the rate is corrected as it goes.
    async fn steer(&self) -> Result<Infallible> {
        loop {
            let meter = CpuMeter::start(self.host).await?;
            sleep(STEER_INTERVAL).await;
            let missing = self.target_cores - meter.cores().await?;
            self.rate.set((self.rate.get() + GAIN * missing / self.turn_cost).max(0.0));
        }
    }
}
