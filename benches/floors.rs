//! What the machine charges for the least that any agent must do in the headline workloads.

use std::fs::File;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tidecode_loadtest::workload::{Rig, relayed};
use tidecode_loadtest::{ProcessTree, Scratch, TestServer};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::{Options, block_on, milliseconds, print_table};

/// A one-shot must store its prompt and its end.
const ONESHOT_COMMITS: u32 = 2;
/// A turn must also store that its command starts.
const TURN_COMMITS: u32 = 3;
const RELAY_BUFFER_BYTES: usize = 1_024;

pub fn run(options: &Options) -> Result<()> {
    let (scratch, runs) = (Scratch::new()?, options.size(500, 2));
    let start = mean(runs, || succeed(&mut scratch.command("true")))?;
    let shell = mean(runs, || succeed(scratch.command("bash").args(["-c", "echo floor"])))?;
    let mut log = File::create(scratch.root.join("log"))?;
    let commit = mean(runs, || Ok(log.write_all(&[1; 4096]).and_then(|()| log.sync_all())?))?;
    let row =
        |name: &str, Cost { time, cpu }| [name.to_owned(), milliseconds(time), cpu.map_or("-".into(), milliseconds)];
    let rows = [
        ["", "time", "CPU"].map(str::to_owned),
        row("an empty program, start to exit", start),
        row("a shell that runs `echo`", shell),
        row("a page written and synced", commit),
        row("one-shot: the program and 2 syncs", start.plus(ONESHOT_COMMITS, commit)),
        row("turn: the shell and 3 syncs", shell.plus(TURN_COMMITS, commit)),
    ];
    print_table("floors", rows);
    options.size([200, 1000], [2, 3]).into_iter().try_for_each(|sessions| block_on(streams(options, sessions)))
}

#[derive(Clone, Copy)]
struct Cost {
    time: Duration,
    cpu: Option<Duration>,
}

impl Cost {
    fn plus(self, count: u32, other: Self) -> Self {
        Self {
            time: self.time + other.time * count,
            cpu: self.cpu.zip(other.cpu).map(|(own, other)| own + other * count),
        }
    }
}

fn mean(runs: u32, mut work: impl FnMut() -> Result<()>) -> Result<Cost> {
    let own = ProcessTree(std::process::id());
    let (before, start) = (own.cpu(), Instant::now());
    (0..runs).try_for_each(|_| work())?;
    let time = start.elapsed() / runs;
    Ok(Cost { time, cpu: own.cpu().zip(before).map(|(after, before)| after.saturating_sub(before) / runs) })
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.output()?.status;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

async fn streams(options: &Options, sessions: usize) -> Result<()> {
    let rig = Rig::new()?;
    let model = reqwest::Url::parse(&rig.model.base_url())?;
    let mut command = rig.scratch.command(std::env::current_exe()?);
    command.args(["--relay-to", model.authority()]);
    let relay = TestServer::start(command, &rig.scratch).await?;
    let (url, duration) = (format!("{}{}", relay.url, model.path()), Duration::from_millis(options.size(5000, 200)));
    let report = relayed(&rig, &url, relay.child.tree, sessions, duration).await?;
    let rows = report.figures.iter().map(|figure| [figure.name.to_owned(), figure.text()]);
    print_table(&format!("floors: {sessions} streams through a bare socket relay"), rows);
    ensure!(report.errors.is_empty(), "{:?}", report.errors);
    Ok(())
}

/// Copies the bytes of each connection to one of its own to `model`, and back: a read and a write for each delta.
pub async fn relay(model: SocketAddr) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(4096)?;
    println!("listening on http://{}", listener.local_addr()?);
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut model = TcpStream::connect(model).await.context("cannot reach the model")?;
        client.set_nodelay(true)?;
        tokio::spawn(async move {
            tokio::io::copy_bidirectional_with_sizes(&mut client, &mut model, RELAY_BUFFER_BYTES, RELAY_BUFFER_BYTES)
                .await
        });
    }
}
