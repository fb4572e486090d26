//! The bill: what a provider would charge each agent for the same actions.

mod saved;
mod tables;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use tidecode_loadtest::bill::{Bill, Shape};

use crate::peers::{self, Kind, Peer};
use crate::support::{Options, block_on};
use saved::Saved;

const AGENTS: [Kind; 4] = [Kind::Tidecode, Kind::Pi, Kind::Codex, Kind::Opencode2];
const QUICK_STEPS: usize = 12;

// A value follows `=`, so that its flag is one argument when the subject is run again in a namespace.
#[derive(Clone, Args)]
#[command(next_help_heading = "Options of bill")]
pub struct BillOptions {
    /// The shapes to run; all of them if none is named
    #[arg(long, require_equals = true, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(Shape::ALL.map(|shape| shape.name)))]
    shapes: Vec<String>,

    /// The agents to run; all that are installed if none is named
    #[arg(long, require_equals = true, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(AGENTS.map(Kind::name)))]
    agents: Vec<String>,

    /// Save each bill in this file, and show from it those of the agents that do not run
    #[arg(long, require_equals = true, value_name = "FILE")]
    results: Option<PathBuf>,

    /// Picks the actions
    #[arg(long, require_equals = true, default_value_t = 0)]
    seed: u64,
}

enum Outcome {
    Measured(Bill),
    /// From an earlier run.
    Saved(Bill),
    Failed(anyhow::Error),
    Absent,
}

struct Row {
    shape: Shape,
    /// In the order of [`AGENTS`].
    outcomes: Vec<Outcome>,
}

fn is_chosen(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|chosen| chosen == name)
}

pub fn run(options: &Options) -> Result<()> {
    let kinds: Vec<Kind> = AGENTS.into_iter().filter(|kind| is_chosen(&options.bill.agents, kind.name())).collect();
    peers::isolated("bill", options, &kinds, |installed| {
        let tidecode = Peer::tidecode();
        let agents: Vec<&Peer> =
            installed.iter().chain([&tidecode]).filter(|peer| kinds.contains(&peer.kind)).collect();
        for name in &options.bill.agents {
            ensure!(agents.iter().any(|agent| agent.kind.name() == name), "{name} cannot run; see docs/loadtest.md");
        }
        let mut saved = Saved::open(options.bill.results.clone())?;
        let shapes = Shape::ALL.into_iter().filter(|shape| is_chosen(&options.bill.shapes, shape.name));
        let rows = shapes.map(|shape| measure(shape, &agents, &mut saved, options)).collect::<Result<Vec<_>>>()?;
        tables::print(&rows);
        ensure!(!rows.iter().any(|row| matches!(row.outcomes[0], Outcome::Failed(_))), "tidecode had errors");
        Ok(())
    })
}

fn measure(shape: Shape, agents: &[&Peer], saved: &mut Saved, options: &Options) -> Result<Row> {
    let plan = Shape { steps: options.size(shape.steps, QUICK_STEPS), ..shape }.plan(options.bill.seed);
    let mut outcomes = Vec::new();
    for kind in AGENTS {
        let key = saved::key(&shape, &plan, kind);
        let Some(agent) = agents.iter().find(|agent| agent.kind == kind) else {
            outcomes.push(saved.get(&key).map_or(Outcome::Absent, Outcome::Saved));
            continue;
        };
        let start = Instant::now();
        let bill = block_on(agent.bill(&plan, options));
        eprintln!("bill: {} took {} s for {}", kind.name(), start.elapsed().as_secs(), shape.name);
        saved.set(key, bill.as_ref().ok())?;
        outcomes.push(bill.map_or_else(Outcome::Failed, Outcome::Measured));
    }
    Ok(Row { shape, outcomes })
}
