//! A whole command: start, one read, 100 deltas, exit.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tidecode_loadtest::model::{Gate, Reply};
use tidecode_loadtest::workload::Rig;
use tidecode_loadtest::workload::script::{self, ScriptedTask};
use tidecode_loadtest::{Better, ProcessTree, Report, ServerProcess};
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;

use crate::peers::{self, Kind, Peer};
use crate::support::{Options, median_time};

const DELTAS: usize = 100;
const NOTE: &str = "The tide turns twice a day.";
const RUN_MAX: Duration = Duration::from_secs(60);
/// Time for the agent to take in the deltas before its memory is read.
const SETTLE: Duration = Duration::from_millis(200);

pub fn run(options: &Options) -> Result<()> {
    peers::isolated("oneshot", options, &[Kind::Codex, Kind::Opencode, Kind::Crush], |installed| {
        peers::compare("oneshot", installed, async |peer: &Peer| measure(peer, options).await)
    })
}

pub async fn measure(peer: &Peer, options: &Options) -> Result<Report> {
    let rig = peer.rig(options)?;
    let mut report = Report::new("oneshot");
    set_script(&rig, Reply::empty(), Arc::default())?;
    let runs = options.size(if peer.kind == Kind::Opencode { 3 } else { 15 }, 1);
    let time = median_time(runs, async || {
        report.count(script::check(0, DELTAS, &once(peer, &rig, async |_| {}).await?));
        Ok(())
    });
    let time = time.await?;
    report.add_time("time", Some(time), Better::Lower);

    // Sampling would miss so short a life, so one more run is held just before its reply ends.
    let (gate, answering, mut memory) = (Gate::new(), Arc::new(Notify::new()), None);
    set_script(&rig, Reply::hold(&gate), Arc::clone(&answering))?;
    let reply = once(peer, &rig, async |tree: ProcessTree| {
        answering.notified().await;
        tokio::time::sleep(SETTLE).await;
        memory = tree.memory();
        gate.open();
    });
    report.count(script::check(0, DELTAS, &reply.await?));
    report.add_memory("memory", memory);
    Ok(report)
}

fn set_script(rig: &Rig, ending: Reply, answering: Arc<Notify>) -> Result<()> {
    let notes = rig.scratch.write("notes.txt", NOTE)?;
    rig.model.set_script(move |request| match ScriptedTask::of(request).filter(|_| !request.tools().is_empty()) {
        None => Reply::text("A title"),
        Some(task) if task.results.is_empty() => script::read(request, &notes),
        Some(task) => {
            answering.notify_one();
            task.wrong_read(NOTE).unwrap_or_else(|| task.answer(DELTAS)).then(ending.clone())
        }
    });
    Ok(())
}

/// Runs the command to its end, with `meanwhile` beside it, and gives its stdout.
async fn once(peer: &Peer, rig: &Rig, meanwhile: impl AsyncFnOnce(ProcessTree)) -> Result<String> {
    let (mut child, mut stdout) =
        ServerProcess::spawn(peer.oneshot(rig, &script::prompt(0)), Stdio::null(), &rig.scratch)?;
    let (tree, mut reply) = (child.tree, String::new());
    let finish = async {
        stdout.read_to_string(&mut reply).await?;
        child.process.wait().await
    };
    let ended = tokio::select! {
        status = finish => Some(status?),
        _ = tokio::time::timeout(RUN_MAX, async { meanwhile(tree).await; std::future::pending::<()>().await }) => None,
    };
    if ended.is_some_and(|status| status.success()) { Ok(reply) } else { Err(child.failure("the command failed")) }
}
