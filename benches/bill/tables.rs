//! The bills side by side, and what each is made of.

use tidecode_loadtest::bill::Bill;

use super::{AGENTS, Outcome, Row};
use crate::peers::Kind;
use crate::support::print_table;

const READ_AGAIN_PERCENT_MAX: f64 = 5.0;

impl Outcome {
    fn bill(&self) -> Option<&Bill> {
        match self {
            Self::Measured(bill) | Self::Saved(bill) => Some(bill),
            Self::Failed(_) | Self::Absent => None,
        }
    }

    fn cell(&self) -> String {
        match self {
            Self::Measured(bill) => dollars(bill),
            Self::Saved(bill) => dollars(bill) + "*",
            Self::Failed(_) => "error".to_owned(),
            Self::Absent => "-".to_owned(),
        }
    }
}

pub fn print(rows: &[Row]) {
    let outcomes = || rows.iter().flat_map(|row| row.outcomes.iter().zip(AGENTS).map(|pair| (row.shape.name, pair)));

    let head = ["", "requests", "summaries", "refreshes", "cache reads", "other input", "output", "largest request"];
    let head = head.into_iter().chain(["files read again", "repeated reads"]).map(str::to_owned).collect();
    let parts = outcomes().filter_map(|(shape, (outcome, agent))| Some(parts(shape, agent, outcome.bill()?)));
    print_table("bill, in requests and tokens", [head].into_iter().chain(parts));

    let head = [""].into_iter().chain(AGENTS.map(Kind::name)).chain(["to the best", "target", "files read again", ""]);
    let head = head.map(str::to_owned).collect();
    print_table("bill, in dollars", [head].into_iter().chain(rows.iter().map(comparison)));

    if outcomes().any(|(_, (outcome, _))| matches!(outcome, Outcome::Saved(_))) {
        println!("  * from an earlier run");
    }
    for (shape, (outcome, agent)) in outcomes() {
        if let Outcome::Failed(error) = outcome {
            println!("  {shape}: {}: {error:#}", agent.name());
        }
        if outcome.bill().is_some_and(|bill| bill.delegated_inline) {
            println!("  {shape}: {} has no subagents, and took their actions itself", agent.name());
        }
    }
}

fn comparison(row: &Row) -> Vec<String> {
    let mut cells = vec![row.shape.name.to_owned()];
    cells.extend(row.outcomes.iter().map(Outcome::cell));
    let Some(ours) = row.outcomes[0].bill() else { return cells };
    let best = row.outcomes[1..].iter().filter_map(Outcome::bill).map(|bill| bill.dollars).reduce(f64::min);
    let ratio = best.map(|best| ours.dollars / best);
    let verdict = match ratio {
        _ if percent_read_again(ours) > READ_AGAIN_PERCENT_MAX => "missed",
        Some(ratio) if ratio > row.shape.target => "missed",
        // The agent that has no bill may be the cheapest.
        Some(_) if row.outcomes.iter().any(|outcome| outcome.bill().is_none()) => "incomplete",
        Some(_) => "met",
        None => "",
    };
    cells.extend([
        ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.3}")),
        format!("{:.2}", row.shape.target),
        format!("{:.1}%", percent_read_again(ours)),
        verdict.to_owned(),
    ]);
    cells
}

fn parts(shape: &str, agent: Kind, bill: &Bill) -> Vec<String> {
    vec![
        format!("{shape}, {}", agent.name()),
        bill.requests.to_string(),
        bill.summaries.to_string(),
        bill.refreshes.to_string(),
        bill.tokens_read.to_string(),
        bill.tokens_missed.to_string(),
        bill.tokens_output.to_string(),
        bill.largest_request_tokens.to_string(),
        format!("{:.1}%", percent_read_again(bill)),
        bill.repeated_reads.to_string(),
    ]
}

fn dollars(bill: &Bill) -> String {
    let decimals = if bill.dollars < 1.0 { 3 } else { 2 };
    format!("{:.decimals$}", bill.dollars)
}

fn percent_read_again(bill: &Bill) -> f64 {
    100.0 * bill.files_read_again as f64 / bill.files as f64
}
