//! What a server holds on to, sampled through a run.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::{Better, ProcessTree, Report};

/// In a shorter run, the middle third is still warming up.
const TREND_NEEDS: Duration = Duration::from_secs(120);
/// How far the last third may stand above the middle one, besides a gauge's own slack.
const GROWTH_MAX: f64 = 1.05;

/// The server under test, as far as it is known.
#[derive(Default)]
pub struct ServerUnderTest {
    pub tree: Option<ProcessTree>,
    pub data: Option<PathBuf>,
}

struct Gauge {
    /// For the middle third and the last.
    names: [&'static str; 2],
    unit: &'static str,
    read: fn(&ServerUnderTest) -> Option<f64>,
    bound: Bound,
}

#[derive(Clone, Copy)]
pub enum Bound {
    /// It stops rising, give or take this much.
    Level(f64),
    /// It fills up to this.
    Ceiling(f64),
}

const GAUGES: [Gauge; 5] = [
    Gauge {
        names: ["midway memory", "final memory"],
        unit: "MB",
        read: |subject| Some(subject.tree?.memory()? as f64 / 1e6),
        bound: Bound::Level(2.0),
    },
    Gauge {
        names: ["midway descriptors", "final descriptors"],
        unit: "",
        read: |subject| Some(subject.tree?.descriptors()? as f64),
        bound: Bound::Level(16.0),
    },
    Gauge {
        names: ["midway processes", "final processes"],
        unit: "",
        read: |subject| Some(subject.tree?.processes()? as f64),
        bound: Bound::Level(4.0),
    },
    Gauge {
        names: ["midway WAL", "final WAL"],
        unit: "MB",
        read: |subject| megabytes(&subject.data.as_ref()?.join("tidecode.db-wal")),
        // A checkpoint cuts it back to 8 MiB.
        bound: Bound::Ceiling(9.0),
    },
    Gauge {
        names: ["midway logs", "final logs"],
        unit: "MB",
        read: |subject| {
            let files = fs::read_dir(subject.data.as_ref()?.join("logs")).ok()?;
            Some(files.flatten().filter_map(|file| megabytes(&file.path())).sum())
        },
        // Four files of 8 MiB.
        bound: Bound::Ceiling(34.0),
    },
];

fn megabytes(file: &Path) -> Option<f64> {
    Some(fs::metadata(file).ok()?.len() as f64 / 1e6)
}

#[derive(Default)]
pub struct Levels([Vec<f64>; GAUGES.len()]);

impl Levels {
    pub fn sample(&mut self, subject: &ServerUnderTest) {
        for (gauge, samples) in GAUGES.iter().zip(&mut self.0) {
            samples.extend((gauge.read)(subject));
        }
    }

    pub fn report(&self, duration: Duration, report: &mut Report) {
        for (gauge, samples) in GAUGES.iter().zip(&self.0) {
            let Some(levels) = thirds(samples) else { continue };
            for (name, level) in gauge.names.into_iter().zip(levels) {
                report.add(name, gauge.unit, Some(level), Better::Lower);
            }
            let is_judged = duration >= TREND_NEEDS || matches!(gauge.bound, Bound::Ceiling(_));
            if is_judged && !levels_off(samples, gauge.bound) {
                let [_, name] = gauge.names;
                let [midway, last] = levels;
                report.error(format!("{name} did not level off: {last:.1} after {midway:.1} {}", gauge.unit));
            }
        }
    }
}

/// Judges by medians, so a burst does not count.
pub fn levels_off(samples: &[f64], bound: Bound) -> bool {
    thirds(samples).is_some_and(|[midway, last]| match bound {
        Bound::Level(slack) => last <= midway * GROWTH_MAX + slack,
        Bound::Ceiling(ceiling) => last <= ceiling,
    })
}

/// The medians of the middle third and the last.
fn thirds(samples: &[f64]) -> Option<[f64; 2]> {
    let median = |third: usize| {
        let mut part = samples[samples.len() * third / 3..samples.len() * (third + 1) / 3].to_vec();
        part.sort_by(f64::total_cmp);
        part.get(part.len() / 2).copied()
    };
    Some([median(1)?, median(2)?])
}
