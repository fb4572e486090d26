//! Endurance: sessions come and go while the provider and the clients misbehave. Every turn must end as planned, and
//! the server must hold on to nothing.

mod levels;
mod plan;
mod session;
mod story;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join, join_all};
use indicatif::ProgressBar;
use reqwest::Method;
use serde_json::Value;
use tidecode_sys::process::usage;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::agent::Nodes;
use crate::workload::{Rig, alongside, progress_bar};
use crate::{Better, ProcessTree, Report};
use levels::Levels;
pub use levels::{Bound, ServerUnderTest, levels_off};
use plan::TurnPlan;
pub use plan::{Moment, PlannedEnd};
use session::AuditedSession;
pub use story::{Story, prompt_id};

const SAMPLES: u32 = 90;
const SAMPLE_INTERVAL_MIN: Duration = Duration::from_millis(200);
/// Long enough to fill a socket's buffers, and for the server to give up on it.
const READER_STALL: Duration = Duration::from_secs(60);
/// How long the commands of the last turns may take to be gone.
const EXIT_MAX: Duration = Duration::from_secs(20);
/// At the end all sessions are audited together.
const AUDITS_AT_ONCE: usize = 16;
const FAILURES_NAMED: usize = 20;

#[derive(Clone, Copy)]
pub struct Endure {
    pub sessions: usize,
    /// After so many a session is audited, and a new one takes its place.
    pub turns: usize,
    /// Turns a second, over all sessions, if turns took no time.
    pub rate: usize,
    pub duration: Duration,
    pub seed: u64,
}

impl fmt::Display for Endure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "endure, {} sessions for {:?}, seed {}", self.sessions, self.duration, self.seed)
    }
}

/// One run, on these servers.
pub struct Trial<'a> {
    endure: Endure,
    nodes: &'a Nodes,
    subject: ServerUnderTest,
    /// Keeps this run's ledgers apart from any other's.
    name: u32,
    /// The sessions that are yet to be audited.
    open: RefCell<BTreeSet<String>>,
    audits: Semaphore,
    tally: RefCell<Tally>,
}

struct Tally {
    report: Report,
    aborted: usize,
    refused: usize,
    retries: usize,
    takeovers: Vec<Duration>,
    readers_dropped: usize,
}

impl<'a> Trial<'a> {
    pub fn new(endure: Endure, nodes: &'a Nodes, subject: ServerUnderTest) -> Self {
        let report = Report::new("endure");
        let tally = Tally { report, aborted: 0, refused: 0, retries: 0, takeovers: Vec::new(), readers_dropped: 0 };
        Self {
            endure,
            nodes,
            subject,
            name: fastrand::u32(..),
            open: RefCell::default(),
            audits: Semaphore::new(AUDITS_AT_ONCE),
            tally: tally.into(),
        }
    }

    pub async fn run(&self, rig: &Rig) -> Result<Report> {
        let Endure { seed, turns, duration, sessions, .. } = self.endure;
        let name = self.name;
        self.nodes.check().await?;
        rig.model.set_script(plan::script(seed, move |task| ledger(name, task / turns)));
        let tree = self.subject.tree;
        let processes = tree.and_then(ProcessTree::processes);
        let cpu = [tree.and_then(ProcessTree::cpu), usage::own_cpu()];

        let began = Instant::now();
        let bar = progress_bar("endure")?;
        let slots = join_all((0..sessions).map(|slot| self.run_sessions(slot, began + duration)));
        let (_, levels) = alongside(join(slots, self.sample(began, &bar)), self.stalled_reader()).await;
        let elapsed = began.elapsed().as_secs_f64();
        let has_leftovers = || tree.and_then(ProcessTree::processes) > processes;
        let ended = Instant::now();
        while has_leftovers() && ended.elapsed() < EXIT_MAX {
            sleep(SAMPLE_INTERVAL_MIN).await;
        }
        bar.finish_and_clear();

        let tally = &mut *self.tally.borrow_mut();
        let mut report = std::mem::replace(&mut tally.report, Report::new("endure"));
        if has_leftovers() {
            report.error("processes outlived their turns".into());
        }
        for fault in self.nodes.take_faults() {
            report.error(fault);
        }
        report.add("turns per second", "", Some(report.passed as f64 / elapsed), Better::Neither);
        for (name, count) in [
            ("turns aborted", tally.aborted),
            ("turns refused by the model", tally.refused),
            ("model requests retried", tally.retries),
            ("requests sent again", self.nodes.resent()),
            ("deaf readers dropped", tally.readers_dropped),
            ("replies taken over", tally.takeovers.len()),
        ] {
            report.add(name, "", Some(count as f64), Better::Neither);
        }
        report.add_time("longest takeover", tally.takeovers.iter().max().copied(), Better::Lower);
        levels.report(duration, &mut report);
        let after = [tree.and_then(ProcessTree::cpu), usage::own_cpu()];
        for ((name, before), after) in ["server load", "generator load"].into_iter().zip(cpu).zip(after) {
            let cores = before.zip(after).map(|(before, after)| after.saturating_sub(before).as_secs_f64() / elapsed);
            report.add(name, "cores", cores, Better::Neither);
        }
        Ok(report)
    }

    /// After a run that was stopped.
    pub async fn delete_open_sessions(&self) -> Result<()> {
        let open = self.open.take();
        join_all(open.iter().map(|id| self.delete(id))).await.into_iter().collect()
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.nodes.send(Method::DELETE, &format!("/session/{id}"), &Value::Null).await?.found().map(drop)
    }

    /// One session after another, until the end or a failure.
    async fn run_sessions(&self, slot: usize, end: Instant) {
        for number in (slot..).step_by(self.endure.sessions) {
            let mut id = String::new();
            let outcome = self.run_session(number, end, &mut id).await;
            self.open.borrow_mut().remove(&id);
            if let Err(error) = outcome {
                return self.fail(&id, error);
            }
            if Instant::now() >= end {
                return;
            }
        }
    }

    /// The life of a session. One in which anything went wrong is left as it is.
    async fn run_session(&self, number: usize, end: Instant, id: &mut String) -> Result<()> {
        let Endure { sessions, turns, rate, seed, .. } = self.endure;
        let mut session = AuditedSession::create(self.nodes).await.context("cannot create a session")?;
        id.clone_from(&session.id);
        self.open.borrow_mut().insert(id.clone());
        for task in number * turns..(number + 1) * turns {
            let pause = Duration::from_secs_f64(fastrand::f64() * 2.0 * sessions as f64 / rate as f64);
            sleep_until(end.min(Instant::now() + pause)).await;
            // However short the run, each of the first sessions has a turn.
            let is_first = number < sessions && task == number * turns;
            if session.is_spent || (Instant::now() >= end && !is_first) {
                break;
            }
            let plan = TurnPlan::of(seed, task);
            session.turn(task, plan).await?;
            let tally = &mut *self.tally.borrow_mut();
            tally.aborted += usize::from(matches!(plan.ending, PlannedEnd::Aborted(_)));
            tally.refused += usize::from(matches!(plan.ending, PlannedEnd::Failed(_)));
        }
        let ledger = ledger(self.name, number);
        let _audit = self.audits.acquire().await;
        let (verdicts, story) = session.audit(&ledger).await?;
        self.tally.borrow_mut().retries += story.retries;
        self.tally.borrow_mut().takeovers.extend(story.takeovers);
        let is_right = verdicts.iter().all(Result::is_ok);
        for verdict in verdicts {
            match verdict {
                Ok(()) => self.tally.borrow_mut().report.count(Ok(())),
                Err(error) => self.fail(id, error),
            }
        }
        if is_right {
            session.remove_ledger(&ledger).await.context("cannot remove a ledger")?;
        }
        // A scratch server keeps every other one: a session that is merely left must cost no memory either.
        if is_right && (self.subject.data.is_none() || number.is_multiple_of(2)) {
            self.delete(id).await.context("cannot delete a session")?;
        }
        Ok(())
    }

    fn fail(&self, session: &str, error: anyhow::Error) {
        let report = &mut self.tally.borrow_mut().report;
        if report.failed < FAILURES_NAMED && !session.is_empty() {
            eprintln!("{session}: {error:#}");
        }
        report.count(Err(error));
    }

    async fn sample(&self, began: Instant, bar: &ProgressBar) -> Levels {
        let mut levels = Levels::default();
        let duration = self.endure.duration;
        bar.set_length(duration.as_secs());
        while began.elapsed() < duration {
            levels.sample(&self.subject);
            bar.set_position(began.elapsed().as_secs());
            let report = format!("{} turns audited", self.tally.borrow().report.passed);
            bar.set_message(report);
            sleep((duration / SAMPLES).max(SAMPLE_INTERVAL_MIN)).await;
        }
        levels
    }

    /// A client that asks for every session's events, and reads none.
    async fn stalled_reader(&self) -> Infallible {
        loop {
            let response = self.nodes.stream("/event").await;
            sleep(READER_STALL).await;
            if let Ok(mut response) = response {
                let drain = async { while let Ok(Some(_)) = response.chunk().await {} };
                let has_ended = timeout(Duration::from_secs(1), drain).await.is_ok();
                self.tally.borrow_mut().readers_dropped += usize::from(has_ended);
            }
        }
    }
}

/// The file, in the session's directory, to which the commands of the session with this number add a line.
fn ledger(run: u32, number: usize) -> String {
    format!("loadtest-{run:08x}-{number}.txt")
}
