//! Nodes on PostgreSQL: their throughput beside SQLite's, a watcher on another node, and takeovers.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use rustix::process::{Pid, Signal, kill_process};
use tidecode_loadtest::agent::{AgentUnderTest, Api, Requests};
use tidecode_loadtest::model::{Reply, ScriptedProtocol};
use tidecode_loadtest::workload::{Rig, Workload};
use tidecode_loadtest::{Better, Postgres, ProcessTree, Report, TestServer};

use crate::support::{Options, binary, block_on, milliseconds, print_table};

const TAKEOVER_MAX: Duration = Duration::from_secs(60);

pub fn run(options: &Options) -> Result<()> {
    let (sessions, turns, at_least) = options.size((32, 4, Duration::from_secs(5)), (2, 2, Duration::ZERO));
    let turn = Workload::Turn { sessions, turns, at_least };
    let (sessions, seconds) = options.size((200, 10), (2, 1));
    let streams = Workload::Streams { sessions, duration: Duration::from_secs(seconds) };
    block_on(async {
        let reports = [
            ("SQLite", on_sqlite(turn).await?),
            ("PostgreSQL", Cluster::start("local", 1).await?.measure(turn).await?),
            ("and the sandbox", Cluster::start("sandbox", 1).await?.measure(turn).await?),
        ];
        print(&turn.to_string(), &reports)?;
        let reports = [
            ("watched on its node", Cluster::start("local", 1).await?.measure(streams).await?),
            ("on another", Cluster::start("local", 2).await?.measure(streams).await?),
        ];
        print(&streams.to_string(), &reports)?;
        let mut rows = Vec::new();
        for (name, signal) in [("kill", Signal::KILL), ("freeze", Signal::STOP)] {
            let time = Cluster::start("local", 2).await?.take_over(signal, sessions).await?;
            rows.push([name.to_owned(), milliseconds(time)]);
        }
        print_table(&format!("until another node has sent the requests of all {sessions} turns again"), rows);
        Ok(())
    })
}

/// Commands run as `exec` says, on either database.
fn rig(exec: &str) -> Result<Rig> {
    let rig = Rig::new()?;
    let mut config = rig.config(ScriptedProtocol::Chat);
    (config["snapshot"], config["exec"]["provider"]) = (false.into(), exec.into());
    rig.scratch.configure(&config)?;
    Ok(rig)
}

async fn on_sqlite(workload: Workload) -> Result<Report> {
    let rig = rig("local")?;
    let server = TestServer::tidecode(&binary(), &rig.scratch).await?;
    workload.run(&rig, &Api::of(&server).await?, Some(server.child.tree)).await
}

struct Cluster {
    nodes: Vec<TestServer>,
    postgres: Postgres,
    rig: Rig,
}

impl Cluster {
    async fn start(exec: &str, count: usize) -> Result<Self> {
        let (mut rig, postgres, mut nodes) = (rig(exec)?, Postgres::start()?, Vec::new());
        postgres.adopt(&mut rig.scratch)?;
        rig.scratch.env.insert("TIDECODE_MAX_USER_TURNS".into(), "10000".into());
        for _ in 0..count {
            nodes.push(TestServer::node(&binary(), &rig.scratch, &postgres).await?);
        }
        Ok(Self { nodes, postgres, rig })
    }

    /// The first node runs the turns, and the last is watched.
    async fn measure(&self, workload: Workload) -> Result<Report> {
        let (first, last) = (&self.nodes[0], &self.nodes[self.nodes.len() - 1]);
        let (run, watch) = (first.requests()?, last.requests()?);
        let requests: Requests =
            Arc::new(move |method, path| if path == "/event" { watch(method, path) } else { run(method, path) });
        let trees = [first.child.tree, last.child.tree, self.postgres.tree()];
        let (before, bytes) = (trees.map(ProcessTree::cpu), self.stored_bytes()?);
        let mut report = workload.run(&self.rig, &Api::connect(requests).await?, Some(first.child.tree)).await?;
        let turns = report.passed.max(1) as u32;
        let names = ["all CPU per turn: running node", "watched node", "PostgreSQL"];
        for ((name, tree), before) in names.into_iter().zip(trees).zip(before) {
            report.add_time(
                name,
                tree.cpu().zip(before).map(|(after, before)| (after - before) / turns),
                Better::Lower,
            );
        }
        let after = self.stored_bytes()?;
        for (at, name) in ["stored per turn", "write-ahead log per turn"].into_iter().enumerate() {
            report.add(name, "KB", Some((after[at] - bytes[at]) / 1e3 / f64::from(turns)), Better::Lower);
        }
        Ok(report)
    }

    /// The size of the database, and how much has been logged.
    fn stored_bytes(&self) -> Result<Vec<f64>> {
        let query = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'";
        let output =
            Command::new("psql").args([&self.postgres.url, "-XAtc", query]).output().context("cannot run psql")?;
        ensure!(output.status.success(), "psql failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout)?.trim().split('|').map(|number| Ok(number.parse()?)).collect()
    }

    async fn take_over(&self, signal: Signal, sessions: usize) -> Result<Duration> {
        let (sent, mut requests) = futures::channel::mpsc::unbounded();
        self.rig.model.set_script(move |_| {
            let _ = sent.unbounded_send(());
            Reply::text("x").then(Reply::stall())
        });
        let api = Api::of(&self.nodes[0]).await?;
        for _ in 0..sessions {
            api.prompt(&api.create_session().await?, "go").await?;
        }
        let mut all_requests = async || {
            let all = requests.by_ref().take(sessions).count();
            tokio::time::timeout(TAKEOVER_MAX, all).await.context("the model got too few requests")
        };
        all_requests().await?;
        let start = Instant::now();
        kill_process(Pid::from_raw(self.nodes[0].child.tree.0.cast_signed()).context("no process")?, signal)?;
        all_requests().await?;
        Ok(start.elapsed())
    }
}

fn print(title: &str, reports: &[(&str, Report)]) -> Result<()> {
    let (_, last) = reports.last().context("nothing was measured")?;
    let heading = [String::new()].into_iter().chain(reports.iter().map(|(name, _)| name.to_string())).collect();
    let rows = last.figures.iter().map(|figure| {
        let cells = reports.iter().map(|(_, report)| report.figure(figure.name).map_or("-".into(), |it| it.text()));
        [figure.name.to_owned()].into_iter().chain(cells).collect::<Vec<_>>()
    });
    print_table(title, [heading].into_iter().chain(rows));
    reports.iter().try_for_each(|(name, report)| {
        ensure!(report.errors.is_empty(), "{name}: {:?}", report.errors);
        Ok(())
    })
}
