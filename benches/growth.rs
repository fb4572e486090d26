//! What a job costs at one size and at ten times that size.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tidecode_loadtest::{ProcessTree, Scratch};

use crate::support::{binary, print_table};

pub struct Cost {
    time: Duration,
    cpu: Option<Duration>,
    peak_bytes: Option<u64>,
}

impl Cost {
    /// Of a running process, as the mean of `runs`. Its peak memory starts afresh.
    pub async fn within(tree: ProcessTree, runs: u32, mut work: impl AsyncFnMut() -> Result<()>) -> Result<Self> {
        let _ = fs::write(format!("/proc/{}/clear_refs", tree.0), "5");
        let (before, started) = (tree.cpu(), Instant::now());
        for _ in 0..runs {
            work().await?;
        }
        let time = started.elapsed() / runs;
        let cpu = tree.cpu().zip(before).map(|(after, before)| after.saturating_sub(before) / runs);
        Ok(Self { time, cpu, peak_bytes: peak_bytes(tree) })
    }

    /// Of a running process, over its whole life.
    pub fn since(started: Instant, tree: ProcessTree) -> Self {
        Self { time: started.elapsed(), cpu: tree.cpu(), peak_bytes: peak_bytes(tree) }
    }

    /// Of a command, which must print `expected` on either stream.
    pub fn of_command(scratch: &Scratch, command: &mut Command, expected: &str) -> Result<Self> {
        let path = scratch.root.join("printed");
        let file = File::create(&path)?;
        let started = Instant::now();
        let mut child = command.stdin(Stdio::null()).stderr(file.try_clone()?).stdout(file).spawn()?;
        // A process that has ended still has its CPU time, but no figure for memory.
        let (tree, mut peak) = (ProcessTree(child.id()), None);
        while let Some(bytes) = peak_bytes(tree) {
            peak = Some(bytes);
            std::thread::sleep(Duration::from_millis(1));
        }
        let (ended, cpu) = (peak.map(|_| started.elapsed()), tree.cpu());
        child.wait()?;
        let time = ended.unwrap_or_else(|| started.elapsed());
        check(&fs::read(path)?, expected).with_context(|| format!("{:?}", command.get_args()))?;
        Ok(Self { time, cpu, peak_bytes: peak })
    }

    pub fn of_tidecode(scratch: &Scratch, args: &[&str], expected: &str) -> Result<Self> {
        Self::of_command(scratch, scratch.command(binary()).args(args), expected)
    }

    fn cells(&self) -> [String; 3] {
        let time = |time: Duration| format!("{:.1} ms", time.as_secs_f64() * 1e3);
        let memory = self.peak_bytes.map(|bytes| format!("{:.0} MB", bytes as f64 / 1e6));
        [Some(time(self.time)), self.cpu.map(time), memory].map(|cell| cell.unwrap_or("-".into()))
    }
}

fn peak_bytes(tree: ProcessTree) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", tree.0)).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

pub fn holds(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

pub fn check(bytes: &[u8], expected: &str) -> Result<()> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(2000)]);
    ensure!(holds(bytes, expected), "expected {expected:?}, and got: {start}");
    Ok(())
}

/// Each case, with its cost.
pub type Costs = Vec<(String, Cost)>;

/// Measures at a tenth of `large` and then at `large`, and prints a row for each case.
pub async fn compare(
    (title, unit): (&str, &str),
    large: usize,
    mut measure: impl AsyncFnMut(usize) -> Result<Costs>,
) -> Result<()> {
    let (few, many) = (measure(large / 10).await?, measure(large).await?);
    let head = ["", &format!("{} {unit}", large / 10), "CPU", "peak", &format!("{large} {unit}"), "CPU", "peak"];
    let mut rows = vec![head.into_iter().chain(["time grew", "peak grew"]).map(String::from).collect::<Vec<_>>()];
    for ((name, few), (_, many)) in few.into_iter().zip(many) {
        let memory = many.peak_bytes.zip(few.peak_bytes).map(|(many, few)| many as f64 / few as f64);
        let growth = [Some(many.time.div_duration_f64(few.time)), memory];
        let growth = growth.map(|times| times.map_or("-".into(), |times| format!("{times:.1}x")));
        rows.push([name].into_iter().chain(few.cells()).chain(many.cells()).chain(growth).collect());
    }
    print_table(title, rows);
    Ok(())
}
