//! The load generator's workloads, on each agent that has a server.

use std::time::Duration;

use anyhow::Result;
use tidecode_loadtest::workload::Workload;

use crate::oneshot;
use crate::peers::{self, Kind, Peer};
use crate::support::Options;

const SERVERS: &[Kind] = &[Kind::Codex, Kind::Opencode];

pub fn turn(options: &Options) -> Result<()> {
    let at_least = Duration::from_secs(options.size(3, 0));
    let turn = |sessions, turns| Workload::Turn { sessions, turns, at_least };
    let (few, many, turns) = options.size((32, 200, 4), (2, 3, 2));
    // The last run differs from the first only in its sessions. The peers would take minutes over it.
    compare("turn", options, &[(turn(few, turns), SERVERS), (turn(many, 1), SERVERS), (turn(many, turns), &[])])
}

/// The one-shot and the turn again, with snapshots as each agent has them by default.
pub fn defaults(options: &Options) -> Result<()> {
    let options = &Options { snapshots: true, ..options.clone() };
    let (sessions, turns, seconds) = options.size((32, 4, 3), (2, 2, 0));
    let turn = Workload::Turn { sessions, turns, at_least: Duration::from_secs(seconds) };
    peers::isolated("defaults", options, SERVERS, |installed| {
        let once =
            peers::compare("oneshot, snapshots on", installed, async |peer| oneshot::measure(peer, options).await);
        let title = format!("{turn}, snapshots on");
        once.and(peers::compare(&title, installed, async |peer| peer.measure(turn, options).await))
    })
}

pub fn streams(options: &Options) -> Result<()> {
    let streams = |sessions| Workload::Streams { sessions, duration: Duration::from_millis(options.size(5000, 200)) };
    // The peers take minutes to start 1,000 streams.
    compare("streams", options, &[(streams(options.size(200, 2)), SERVERS), (streams(options.size(1000, 10)), &[])])
}

pub fn long(options: &Options) -> Result<()> {
    compare("long", options, &[(Workload::Long { requests: options.size(200, 4) }, SERVERS)])
}

pub fn idle(options: &Options) -> Result<()> {
    compare("idle", options, &[(Workload::Idle, SERVERS)])
}

pub fn parked(options: &Options) -> Result<()> {
    compare("parked", options, &[(Workload::Parked { sessions: options.size(10_000, 10) }, &[])])
}

fn compare(subject: &str, options: &Options, runs: &[(Workload, &[Kind])]) -> Result<()> {
    let kinds: Vec<Kind> = runs.iter().flat_map(|(_, kinds)| kinds.iter().copied()).collect();
    peers::isolated(subject, options, &kinds, |installed| {
        let outcomes = runs.iter().map(|(workload, kinds)| {
            let peers = installed.iter().filter(|peer| kinds.contains(&peer.kind));
            peers::compare(&workload.to_string(), peers, async |peer: &Peer| peer.measure(*workload, options).await)
        });
        // A failure does not keep the later runs from printing.
        outcomes.collect::<Vec<_>>().into_iter().collect()
    })
}
