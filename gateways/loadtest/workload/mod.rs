//! The workloads. Each scripts the model, drives the agent, checks every reply and reports what it cost.

mod flood;
mod long;
mod overload;
mod parked;
pub mod script;
mod streams;
pub(crate) mod turn;

use std::cell::Cell;
use std::convert::Infallible;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tidecode_sys::process::{self, usage};

use crate::agent::{AgentUnderTest, Overloaded, Requests};
use crate::model::{MODEL, PROVIDER, Reply, ScriptedModel, ScriptedProtocol};
use crate::{ProcessTree, Report, Scratch};
pub use streams::relayed;

/// With no sign of life for this long, the turns in flight have failed.
const STALL_MAX: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
const REFUSED_WAIT: Duration = Duration::from_millis(100);
/// How many sessions are set up at once, where that is not what is measured.
const SETUP_AT_ONCE: usize = 32;
/// Time for work that an agent defers, such as storing deltas, to be done and counted.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum Workload {
    /// Each session runs `turns` turns of a read, a command and 200 deltas. Fresh sessions repeat that until
    /// `at_least` has passed.
    Turn { sessions: usize, turns: usize, at_least: Duration },
    /// Every session streams 50 deltas a second.
    Streams { sessions: usize, duration: Duration },
    /// One turn of this many model requests, each 5 KB longer than the one before.
    Long { requests: usize },
    /// Every session waits on an approval, and then gets it.
    Parked { sessions: usize },
    /// Turns like those of `Turn`, offered five times as fast as they are served, to whichever sessions are idle.
    Overload { sessions: usize, duration: Duration },
    /// Streams like those of `Streams`, beside one session that sends all it can.
    Flood { sessions: usize, duration: Duration },
    /// The memory of a server that has run one turn.
    Idle,
}

/// The scripted model and the project that an agent is measured in.
pub struct Rig {
    pub model: ScriptedModel,
    pub scratch: Scratch,
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::on_port(0)
    }

    /// With the model on this port; 0 is any.
    pub fn on_port(port: u16) -> Result<Self> {
        // Each stream holds a socket or two. If the limit cannot be raised, the errors will say so.
        process::raise_descriptor_limit();
        let model = ScriptedModel::on_port(port, |_| Reply::empty()).context("cannot start the scripted model")?;
        Ok(Self { model, scratch: Scratch::new().context("cannot make a scratch directory; check TMPDIR")? })
    }

    /// Config that selects the scripted model, and says what the workloads' commands may do.
    pub fn config(&self, protocol: ScriptedProtocol) -> Value {
        let mut config = self.model.config(protocol);
        config["small_model"] = format!("{PROVIDER}/{MODEL}").into();
        config["enabled_providers"] = json!([PROVIDER]);
        let commands = json!({ "echo *": "allow", "seq *": "allow", "sleep *": "allow", "printf *": "ask" });
        config["permission"] = json!({ "read": "allow", "edit": { "loadtest-*": "allow" }, "bash": commands });
        config
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Turn { sessions, turns, .. } => write!(f, "{}, {sessions} sessions x {turns}", self.name()),
            Self::Streams { sessions, .. }
            | Self::Overload { sessions, .. }
            | Self::Flood { sessions, .. }
            | Self::Parked { sessions } => {
                write!(f, "{}, {sessions} sessions", self.name())
            }
            Self::Long { requests } => write!(f, "{}, {requests} requests", self.name()),
            Self::Idle => f.write_str(self.name()),
        }
    }
}

impl Workload {
    pub fn name(self) -> &'static str {
        match self {
            Self::Turn { .. } => "turn",
            Self::Streams { .. } => "streams",
            Self::Long { .. } => "long",
            Self::Parked { .. } => "parked",
            Self::Overload { .. } => "overload",
            Self::Flood { .. } => "flood",
            Self::Idle => "idle",
        }
    }

    /// Runs after one turn that is not measured. `tree` is the agent's process, if it is known. A turn that fails is
    /// counted in the report; an error means that the workload could not run.
    pub async fn run(self, rig: &Rig, agent: &impl AgentUnderTest, tree: Option<ProcessTree>) -> Result<Report> {
        let run = Run::new(rig, agent, tree, self.name())?;
        let work = async {
            let mut report = Report::new(self.name());
            let warm_up = turn::warm_up(&run).await;
            if warm_up.is_err() {
                report.count(warm_up);
                return Ok(report);
            }
            match self {
                Self::Turn { sessions, turns, at_least } => {
                    turn::run(&run, sessions, turns, at_least, &mut report).await?
                }
                Self::Streams { sessions, duration } => streams::run(&run, sessions, duration, &mut report).await?,
                Self::Long { requests } => long::run(&run, requests, &mut report).await?,
                Self::Parked { sessions } => parked::run(&run, sessions, &mut report).await?,
                Self::Overload { sessions, duration } => overload::run(&run, sessions, duration, &mut report).await?,
                Self::Flood { sessions, duration } => flood::run(&run, sessions, duration, &mut report).await?,
                Self::Idle => {
                    tokio::time::sleep(SETTLE).await;
                    report.count(warm_up);
                    report.add_memory("memory", run.memory());
                }
            }
            Ok(report)
        };
        let report = run.watched(work).await;
        run.bar.finish_and_clear();
        report
    }
}

pub(crate) fn progress_bar(name: &'static str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{prefix}: {msg} {wide_bar} {pos}/{len}")?;
    Ok(ProgressBar::new(0).with_prefix(name).with_style(style))
}

/// What the workloads share while one runs.
pub(crate) struct Run<'a, A> {
    rig: &'a Rig,
    agent: &'a A,
    tree: Option<ProcessTree>,
    pub bar: ProgressBar,
    prompts: Cell<usize>,
}

impl<'a, A: AgentUnderTest> Run<'a, A> {
    pub fn new(rig: &'a Rig, agent: &'a A, tree: Option<ProcessTree>, name: &'static str) -> Result<Self> {
        Ok(Self { rig, agent, tree, bar: progress_bar(name)?, prompts: Cell::new(0) })
    }

    /// For a run beside another, whose progress is the one shown.
    pub fn hidden(self) -> Self {
        Self { bar: ProgressBar::hidden(), ..self }
    }

    pub fn stage(&self, what: &'static str, total: usize) {
        self.bar.set_message(what);
        self.bar.set_length(total as u64);
        self.bar.set_position(0);
    }

    pub async fn create_sessions(&self, count: usize) -> Result<Vec<String>> {
        self.stage("creating sessions", count);
        let created = stream::iter(0..count).map(|_| self.agent.create_session()).buffer_unordered(SETUP_AT_ONCE);
        created.inspect(|_| self.bar.inc(1)).try_collect().await.context("cannot create a session")
    }

    /// Sends a prompt. What it returns waits for the turn's end, and checks that the reply has `deltas` right words.
    async fn offer(&self, session: &str, deltas: usize) -> Result<impl Future<Output = Result<()>> + use<A>> {
        let task = self.prompts.replace(self.prompts.get() + 1);
        let outcome = self.agent.turns().expect(session).map_err(|reason| anyhow!(reason))?;
        if let Err(error) = self.agent.prompt(session, &script::prompt(task)).await {
            self.agent.turns().failed(session, "refused");
            return Err(error);
        }
        Ok(async move { script::check(task, deltas, &outcome.await?.map_err(|reason| anyhow!(reason))?) })
    }

    /// Like [`Self::offer`], but waits for a server that is overloaded.
    async fn start(&self, session: &str, deltas: usize) -> Result<impl Future<Output = Result<()>> + use<A>> {
        let began = Instant::now();
        loop {
            match self.offer(session, deltas).await {
                Err(error) if error.is::<Overloaded>() && began.elapsed() < STALL_MAX => {
                    tokio::time::sleep(REFUSED_WAIT).await;
                }
                started => return started,
            }
        }
    }

    fn requests(&self) -> Result<Requests> {
        self.agent.requests().context("this workload needs the HTTP API")
    }

    pub async fn turn(&self, session: &str, deltas: usize) -> Result<()> {
        self.start(session, deltas).await?.await
    }

    /// Shows `count` as progress until it reaches `goal`, which may shrink as turns fail.
    async fn wait(&self, count: impl Fn() -> usize, goal: impl Fn() -> usize) {
        while count() < goal() {
            self.bar.set_position(count() as u64);
            tokio::time::sleep(POLL).await;
        }
    }

    /// Does the work, and fails its turns if the agent falls silent.
    pub async fn watched<T>(&self, work: impl Future<Output = T>) -> T {
        alongside(work, async {
            let progress = || (self.agent.turns().events(), self.bar.position());
            let mut last = (progress(), Instant::now());
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                if progress() != last.0 {
                    last = (progress(), Instant::now());
                } else if last.1.elapsed() > STALL_MAX {
                    self.agent.turns().broken(&format!("no progress for {} s", STALL_MAX.as_secs()));
                }
            }
        })
        .await
    }

    fn memory(&self) -> Option<u64> {
        self.tree?.memory()
    }

    fn cost(&self) -> Cost {
        Cost { agent: self.tree.and_then(ProcessTree::cpu), generator: usage::own_cpu() }
    }
}

/// Runs `background` until `work` is done.
pub(crate) async fn alongside<T>(work: impl Future<Output = T>, background: impl Future<Output = Infallible>) -> T {
    tokio::select! {
        result = work => result,
        never = background => match never {},
    }
}

/// CPU time, where it can be read. The generator's includes the scripted model's.
#[derive(Clone, Copy)]
struct Cost {
    agent: Option<Duration>,
    generator: Option<Duration>,
}

impl Cost {
    const ZERO: Self = Self { agent: Some(Duration::ZERO), generator: Some(Duration::ZERO) };

    fn plus(self, other: Self) -> Self {
        self.combine(other, Duration::saturating_add)
    }

    fn since(self, earlier: Self) -> Self {
        self.combine(earlier, Duration::saturating_sub)
    }

    fn per(self, count: usize) -> Self {
        let share = |time: Option<Duration>| time?.checked_div(count.try_into().ok()?);
        Self { agent: share(self.agent), generator: share(self.generator) }
    }

    fn combine(self, other: Self, operation: fn(Duration, Duration) -> Duration) -> Self {
        let both = |a: Option<Duration>, b: Option<Duration>| Some(operation(a?, b?));
        Self { agent: both(self.agent, other.agent), generator: both(self.generator, other.generator) }
    }
}

/// How many kilobytes each of `count` sessions added.
fn kilobytes_each(before: Option<u64>, after: Option<u64>, count: usize) -> Option<f64> {
    Some(after?.saturating_sub(before?) as f64 / 1e3 / count as f64)
}
