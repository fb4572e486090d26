//! What the subjects share. `tidecode_loadtest` has more: `Scratch`, `Server`, `Tree`, `Rig` and the scripted model.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use tidecode_loadtest::percentile;

#[derive(Clone, Parser)]
#[command(name = "cargo bench --", bin_name = "cargo bench --")]
pub struct Options {
    /// The benchmarks to run; all of them if none is named
    pub subjects: Vec<String>,

    /// Use tiny counts, to check that a benchmark works
    #[arg(long)]
    pub quick: bool,

    /// Measure tidecode alone, even where other agents are installed
    #[arg(long)]
    pub alone: bool,

    /// Leave snapshots as each agent has them by default, in every subject
    #[arg(long)]
    pub snapshots: bool,

    /// Be the relay that `floors` measures
    #[arg(long, hide = true)]
    pub relay_to: Option<SocketAddr>,

    /// Cargo passes this
    #[arg(long, hide = true)]
    pub bench: bool,

    #[command(flatten)]
    pub bill: crate::bill::BillOptions,
}

impl Options {
    /// `full`, or `quick` under `--quick`.
    pub fn size<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}

/// The tidecode to measure.
pub fn binary() -> PathBuf {
    let named = std::env::var_os("TIDECODE_BENCH_BINARY").and_then(|path| std::path::absolute(path).ok());
    named.unwrap_or_else(|| env!("CARGO_BIN_EXE_tidecode").into())
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    actix::System::new().block_on(work)
}

/// The median time of `runs` calls, after one that is not timed.
pub async fn median_time(runs: usize, mut work: impl AsyncFnMut() -> Result<()>) -> Result<Duration> {
    work().await?;
    let mut times = Vec::new();
    for _ in 0..runs {
        let start = Instant::now();
        work().await?;
        times.push(start.elapsed());
    }
    percentile(&mut times, 50).context("nothing was timed")
}

pub fn milliseconds(time: Duration) -> String {
    format!("{:.2} ms", time.as_secs_f64() * 1e3)
}

/// Prints a title, and rows whose first cell is a name and whose others are figures.
pub fn print_table<R: IntoIterator<Item: ToString>>(title: &str, rows: impl IntoIterator<Item = R>) {
    let rows: Vec<Vec<String>> =
        rows.into_iter().map(|row| row.into_iter().map(|cell| cell.to_string()).collect()).collect();
    let width = |column: usize| rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0);
    println!("\n{title}");
    for row in &rows {
        let pad = |(column, cell): (usize, &String)| match (column, width(column)) {
            (0, width) => format!("  {cell:width$}"),
            (_, width) => format!("   {cell:>width$}"),
        };
        println!("{}", row.iter().enumerate().map(pad).collect::<String>().trim_end());
    }
}
