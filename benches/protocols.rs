//! The long turn in each protocol, beside the other agents.

use anyhow::Result;
use tidecode_loadtest::model::ScriptedProtocol;
use tidecode_loadtest::workload::Workload;

use crate::peers::{self, Kind, Peer};
use crate::support::Options;

pub fn run(options: &Options) -> Result<()> {
    let workload = Workload::Long { requests: options.size(200, 4) };
    peers::isolated("protocols", options, &[Kind::Codex, Kind::Opencode], |installed| {
        let outcomes = ScriptedProtocol::ALL.map(|protocol| {
            let title = format!("{workload}, tidecode speaking {}", protocol.name());
            peers::compare(&title, installed, async |peer: &Peer| {
                peer.speaking(protocol).measure(workload, options).await
            })
        });
        outcomes.into_iter().collect()
    })
}
