//! `tidecode loadtest`: measures a server against the scripted model.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use serde_json::Value;
use tidecode_client::Client;
use tidecode_loadtest::agent::{Api, Nodes, Requests};
use tidecode_loadtest::endure::{Endure, ServerUnderTest, Trial};
use tidecode_loadtest::hosted::{Case, DatabaseKind, Filling, Hosted, Setup, Size};
use tidecode_loadtest::model::{PROVIDER, ScriptedProtocol};
use tidecode_loadtest::workload::{Rig, Workload};
use tidecode_loadtest::{ProcessTree, Report, TestServer};

use super::headless::Stop;
use super::output::columns;
use super::{BadUsage, Global, connect};

const SESSIONS_MAX: u64 = 100_000;
const TURNS_MAX: u64 = 1000;
/// As many as a turn may make by default.
const REQUESTS_MAX: u64 = 200;
const SECONDS_MAX: f64 = 3600.0;
const RATE_MAX: u64 = 10_000;
const ERRORS_SHOWN: usize = 10;

/// Measure a server under load, with a scripted model
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tidecode loadtest\n  tidecode loadtest streams --sessions 1000 --json\n  tidecode loadtest turn --attach\n  tidecode loadtest endure --sessions 500 --seconds 1800\n  tidecode loadtest neighbours --postgres --case tree,fork"
)]
pub struct Loadtest {
    /// The workloads to run
    #[arg(value_enum, value_name = "WORKLOAD", default_values = ["turn", "streams", "long"])]
    workloads: Vec<Kind>,

    /// Sessions at once [default: 32 for turn, 200 for streams, 1000 for parked, 5000 for overload, 20 for flood, 100 for endure, 100000 for search]
    #[arg(long, value_name = "N", value_parser = count(1, SESSIONS_MAX))]
    sessions: Option<usize>,

    /// Turns in each session of turn and endure
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = count(1, TURNS_MAX))]
    turns: usize,

    /// How long each stream lasts, how long turn, overload, endure and a phase of neighbours go on, and how long memory rests [default: 5, but 8 for neighbours and 60 for memory]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,

    /// Model requests in the long turn
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = count(2, REQUESTS_MAX))]
    requests: usize,

    /// Turns a second that endure and neighbours aim for [default: 20 for endure, 25 for neighbours]
    #[arg(long, value_name = "N", value_parser = count(1, RATE_MAX))]
    rate: Option<usize>,

    /// The cases of neighbours to run [default: all that the database allows]
    #[arg(long = "case", value_name = "CASE", value_delimiter = ',', value_parser = case())]
    cases: Vec<Case>,

    /// Run neighbours, memory and search under self_host, on a scratch PostgreSQL server
    #[arg(long)]
    postgres: bool,

    /// Run neighbours, memory and search at small sizes, checking outcomes but no time or memory
    #[arg(long)]
    small: bool,

    /// Picks the faults of endure
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Run endure on this node of a cluster, with the token in TIDECODE_SERVER_TOKEN; repeat for each node
    #[arg(long = "node", value_name = "URL", requires = "model_port")]
    nodes: Vec<String>,

    /// The scripted model's port on 127.0.0.1, which the config of each --node must name [default: any]
    #[arg(long, value_name = "PORT")]
    model_port: Option<u16>,

    /// The protocol between the server and the model
    #[arg(long, default_value = "chat", value_parser = protocol())]
    protocol: ScriptedProtocol,

    /// The process of the server that --attach or --server names, to report its CPU and memory
    #[arg(long)]
    pid: Option<u32>,

    /// Print one line of JSON for each workload
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// Turns of a read, a command and 200 deltas: throughput and CPU
    Turn,
    /// Replies of 50 deltas a second: delay, CPU and memory
    Streams,
    /// One turn whose history grows to 1 MB: the gap between requests
    Long,
    /// Turns that wait on an approval: memory
    Parked,
    /// Five times the turns that the server can serve: refusals, health and recovery
    Overload,
    /// Streams beside a session that floods the server: delay
    Flood,
    /// Turns amid faults of the provider and the clients: right endings, and no leaks
    Endure,
    /// Ordinary turns beside a session that does its worst: failures and p99
    Neighbours,
    /// A session of 50 MB with twelve watchers: the memory that is kept after it
    Memory,
    /// Searches among 100,000 sessions: time
    Search,
}

impl Kind {
    fn is_hosted(self) -> bool {
        matches!(self, Self::Neighbours | Self::Memory | Self::Search)
    }
}

/// What gives one report.
enum Step {
    /// Runs on the server that the flags choose.
    Job(Job),
    Hosted(Hosted),
}

/// A workload that drives one server, or the one that drives any number.
#[derive(Clone, Copy)]
enum Job {
    Measure(Workload),
    Endure(Endure),
}

fn count(min: u64, max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min..=max)
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (0.0..=SECONDS_MAX).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("give a number from 0 to {SECONDS_MAX}"))
}

fn protocol() -> impl TypedValueParser<Value = ScriptedProtocol> {
    let named =
        |name: String| ScriptedProtocol::ALL.into_iter().find(|protocol| protocol.name() == name).ok_or("unknown");
    PossibleValuesParser::new(ScriptedProtocol::ALL.map(ScriptedProtocol::name)).try_map(named)
}

fn case() -> impl TypedValueParser<Value = Case> {
    let named = |name: String| Case::ALL.into_iter().find(|case| case.name() == name).ok_or("unknown");
    PossibleValuesParser::new(Case::ALL.map(Case::name)).try_map(named)
}

impl Loadtest {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        self.check(global)?;
        let mut stop = Stop::new(None)?;
        let mut failed = false;
        for step in self.workloads.iter().flat_map(|kind| self.steps(*kind)) {
            let name = match step {
                Step::Job(Job::Measure(workload)) => workload.to_string(),
                Step::Job(Job::Endure(endure)) => endure.to_string(),
                Step::Hosted(hosted) => hosted.name().to_owned(),
            };
            writeln!(io::stderr(), "Running {name}, with a scripted model")?;
            let report = match step {
                Step::Job(job) => self.run_job(global, job, &mut stop).await?,
                Step::Hosted(hosted) => stop.guard(self.run_hosted(hosted)).await?,
            };
            failed |= !report.errors.is_empty();
            writeln!(io::stdout(), "{}", if self.json { serde_json::to_string(&report)? } else { table(&report) })?;
        }
        Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }

    fn check(&self, global: &Global) -> Result<()> {
        if global.model.is_some() {
            return Err(BadUsage::error("loadtest uses only its scripted model, so it takes no --model"));
        }
        if !self.nodes.is_empty() && (self.workloads != [Kind::Endure] || global.attach || global.server.is_some()) {
            return Err(BadUsage::error(
                "--node goes with the workload endure alone, and without --attach or --server",
            ));
        }
        if global.is_attached() && self.workloads.iter().any(|kind| *kind == Kind::Flood || kind.is_hosted()) {
            return Err(BadUsage::error(
                "flood, neighbours, memory and search each start a server of their own; drop --attach or --server",
            ));
        }
        if (self.postgres || self.small) && !self.workloads.iter().all(|kind| kind.is_hosted()) {
            return Err(BadUsage::error("--postgres and --small go only with neighbours, memory and search"));
        }
        if !self.cases.is_empty() && !self.workloads.contains(&Kind::Neighbours) {
            return Err(BadUsage::error("--case goes with the workload neighbours"));
        }
        if let Some(case) = self.cases.iter().find(|case| !case.runs_on(self.database())) {
            return Err(BadUsage::error(format!(
                "the case {} needs --postgres, since only self_host limits commands",
                case.name()
            )));
        }
        if !global.is_attached() && self.nodes.is_empty() && (self.pid.is_some() || global.server_token_env.is_some()) {
            return Err(BadUsage::error("--pid and --server-token-env need --attach or --server"));
        }
        if let Some(pid) = self.pid.filter(|pid| ProcessTree(*pid).memory().is_none()) {
            bail!("cannot read process {pid} in /proc; check --pid, and run as the server's user");
        }
        Ok(())
    }

    fn database(&self) -> DatabaseKind {
        if self.postgres { DatabaseKind::Postgres } else { DatabaseKind::Sqlite }
    }

    fn size(&self) -> Size {
        if self.small { Size::Small } else { Size::Full }
    }

    fn steps(&self, kind: Kind) -> Vec<Step> {
        let sessions = |default| self.sessions.unwrap_or(default);
        let seconds = |default| self.seconds.unwrap_or(Duration::from_secs(default));
        let Self { turns, seed, .. } = *self;
        let duration = seconds(5);
        let size = self.size();
        let measure = |workload| vec![Step::Job(Job::Measure(workload))];
        match kind {
            Kind::Turn => measure(Workload::Turn { sessions: sessions(32), turns, at_least: duration }),
            Kind::Streams => measure(Workload::Streams { sessions: sessions(200), duration }),
            Kind::Long => measure(Workload::Long { requests: self.requests }),
            Kind::Parked => measure(Workload::Parked { sessions: sessions(1000) }),
            Kind::Overload => measure(Workload::Overload { sessions: sessions(5000), duration }),
            Kind::Flood => measure(Workload::Flood { sessions: sessions(20), duration }),
            Kind::Endure => {
                let rate = self.rate.unwrap_or(20);
                vec![Step::Job(Job::Endure(Endure { sessions: sessions(100), turns, rate, duration, seed }))]
            }
            Kind::Neighbours => {
                let rate = self.rate.unwrap_or(size.pick(25, 4));
                let duration = seconds(size.pick(8, 1));
                let chosen = if self.cases.is_empty() { &Case::ALL[..] } else { &self.cases };
                let cases = chosen.iter().copied().filter(|case| case.runs_on(self.database()));
                cases.map(|case| Step::Hosted(Hosted::Neighbours { case, rate, duration })).collect()
            }
            Kind::Memory => {
                let rest = seconds(size.pick(60, 0));
                [Filling::Results, Filling::Talk].map(|filling| Step::Hosted(Hosted::Memory { filling, rest })).into()
            }
            Kind::Search => vec![Step::Hosted(Hosted::Search { sessions: sessions(size.pick(100_000, 150)) })],
        }
    }

    async fn run_job(&self, global: &Global, job: Job, stop: &mut Stop) -> Result<Report> {
        let rig = Rig::on_port(self.model_port.unwrap_or(0))?;
        match job {
            Job::Endure(endure) if !self.nodes.is_empty() => self.on_nodes(global, endure, &rig, stop).await,
            _ if global.is_attached() => self.on_attached_server(global, job, &rig, stop).await,
            _ => stop.guard(self.on_own_server(job, &rig)).await,
        }
    }

    async fn run_hosted(&self, hosted: Hosted) -> Result<Report> {
        let binary = &std::env::current_exe()?;
        hosted.run(Setup { binary, database: self.database(), protocol: self.protocol, size: self.size() }).await
    }

    fn config(&self, job: Job, rig: &Rig) -> Value {
        let mut config = rig.config(self.protocol);
        if let Job::Endure(_) = job {
            // Short enough that the server is the one to give up on a model that stalls.
            let options = &mut config["provider"][PROVIDER]["options"];
            options["idleTimeoutMs"] = 2000.into();
            options["retryDelayMs"] = 100.into();
        }
        config
    }

    /// Each workload gets a fresh server, so that none inherits another's memory.
    async fn on_own_server(&self, job: Job, rig: &Rig) -> Result<Report> {
        rig.scratch.configure(&self.config(job, rig))?;
        let server = TestServer::tidecode(&std::env::current_exe()?, &rig.scratch).await?;
        let tree = Some(server.child.tree);
        match job {
            Job::Measure(workload) => workload.run(rig, &Api::of(&server).await?, tree).await,
            Job::Endure(endure) => {
                let subject = ServerUnderTest { tree, data: Some(rig.scratch.data.clone()) };
                Trial::new(endure, &Nodes::new([server.requests()?]), subject).run(rig).await
            }
        }
    }

    /// The scratch project's own config brings the model, so none of the server's settings change.
    async fn on_attached_server(&self, global: &Global, job: Job, rig: &Rig, stop: &mut Stop) -> Result<Report> {
        let client = connect(global).await?;
        if client.directory().is_none() {
            bail!("the server must share this machine's files and loopback; run loadtest where the server runs");
        }
        let client = client.in_directory(rig.scratch.project.clone());
        rig.scratch.write("tidecode.json", self.config(job, rig).to_string())?;
        client.set_trust(true).await.context("the server cannot use the scratch project")?;
        let run = async {
            match job {
                Job::Endure(endure) => self.endure(endure, Nodes::new([requests(client.clone())]), rig, stop).await,
                Job::Measure(workload) => {
                    let api = Api::connect(requests(client.clone())).await?;
                    let report = stop.guard(workload.run(rig, &api, self.pid.map(ProcessTree))).await;
                    warn_of_sessions(api.delete_sessions().await)?;
                    report
                }
            }
        };
        let report = run.await;
        if let Err(error) = client.set_trust(false).await {
            writeln!(io::stderr(), "tidecode: the server still trusts the scratch project: {error}")?;
        }
        report
    }

    /// The nodes' own config brings the model, and the sessions work in the nodes' own directory.
    async fn on_nodes(&self, global: &Global, endure: Endure, rig: &Rig, stop: &mut Stop) -> Result<Report> {
        let mut nodes = Vec::new();
        for url in &self.nodes {
            let server_dir = Some(global.server_dir.clone().unwrap_or_default());
            nodes.push(requests(connect(&Global { server: Some(url.clone()), server_dir, ..global.clone() }).await?));
        }
        self.endure(endure, Nodes::new(nodes), rig, stop).await
    }

    async fn endure(&self, endure: Endure, nodes: Nodes, rig: &Rig, stop: &mut Stop) -> Result<Report> {
        let trial = Trial::new(endure, &nodes, ServerUnderTest { tree: self.pid.map(ProcessTree), data: None });
        let report = stop.guard(trial.run(rig)).await;
        warn_of_sessions(trial.delete_open_sessions().await)?;
        report
    }
}

fn requests(client: Client) -> Requests {
    Arc::new(move |method, path| client.request(method, path))
}

fn warn_of_sessions(deleted: Result<()>) -> io::Result<()> {
    let warn =
        |error| writeln!(io::stderr(), "tidecode: sessions titled \"Load test\" may remain on the server: {error}");
    deleted.or_else(warn)
}

fn table(report: &Report) -> String {
    let counts = [("turns passed", report.passed), ("turns failed", report.failed)];
    let counts = counts.map(|(name, count)| [format!("  {name}"), count.to_string()]);
    let figures = report.figures.iter().map(|figure| [format!("  {}", figure.name), figure.text()]);
    let errors =
        report.errors.iter().take(ERRORS_SHOWN).map(|(error, count)| ["  error".into(), format!("{count} x {error}")]);
    format!("{}\n{}", report.workload, columns(counts.into_iter().chain(figures).chain(errors)))
}
