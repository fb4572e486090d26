//! The other agents that tidecode is measured beside, and the table that compares them.

mod billed;
mod codex;
mod rpc;
mod setup;

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
pub use rpc::Rpc;
use tidecode_loadtest::model::ScriptedProtocol;
use tidecode_loadtest::{Better, Figure, Report};

use crate::support::{Options, binary, block_on, print_table};

/// Set once the benchmark runs inside its network namespace.
const ISOLATED: &str = "TIDECODE_BENCH_ISOLATED";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Tidecode,
    Codex,
    Opencode,
    Opencode2,
    Crush,
    Pi,
}

pub struct Peer {
    pub kind: Kind,
    program: PathBuf,
    /// What tidecode speaks to the model. The others have their own.
    protocol: ScriptedProtocol,
}

impl Peer {
    pub fn tidecode() -> Self {
        Self { kind: Kind::Tidecode, program: binary(), protocol: ScriptedProtocol::Chat }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tidecode => "tidecode",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            Self::Opencode2 => "opencode2",
            Self::Crush => "crush",
            Self::Pi => "pi",
        }
    }

    /// From `TIDECODE_BENCH_NAME`, where an empty value leaves it out, or else from PATH.
    fn find(self) -> Option<Peer> {
        let program = match env::var_os(format!("TIDECODE_BENCH_{}", self.name().to_uppercase())) {
            Some(named) => named.into(),
            None => {
                env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(self.name())).find(|path| path.is_file())?
            }
        };
        Some(Peer { kind: self, program: std::path::absolute(program).ok()?, protocol: ScriptedProtocol::Chat })
    }
}

/// Calls `work` with those of `kinds` that are installed. Other agents reach for the network as they start, so if
/// there are any, the subject is run again in a namespace that has only loopback.
pub fn isolated(
    subject: &str,
    options: &Options,
    kinds: &[Kind],
    work: impl FnOnce(&[Peer]) -> Result<()>,
) -> Result<()> {
    let wanted = kinds.iter().copied().filter(|kind| !options.alone && *kind != Kind::Tidecode);
    let installed: Vec<Peer> = wanted.filter_map(Kind::find).collect();
    if installed.is_empty() || env::var_os(ISOLATED).is_some() {
        return work(&installed);
    }
    let namespace = || {
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--net",
            "sh",
            "-c",
            r#"PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@""#,
            "sh",
        ]);
        command
    };
    if !namespace().arg("true").stderr(Stdio::null()).status().is_ok_and(|status| status.success()) {
        eprintln!("{subject}: leaving out the other agents, which need `unshare`, `ip` and user namespaces");
        return work(&[]);
    }
    let flags = env::args().filter(|argument| argument.starts_with("--"));
    let status = namespace().arg(env::current_exe()?).arg(subject).args(flags).env(ISOLATED, "1").status()?;
    ensure!(status.success(), "see above");
    Ok(())
}

/// Measures tidecode and then each peer, and prints them side by side. Only tidecode's errors fail the benchmark.
pub fn compare<'a>(
    title: &str,
    peers: impl IntoIterator<Item = &'a Peer>,
    measure: impl AsyncFn(&Peer) -> Result<Report>,
) -> Result<()> {
    let report_of = |peer: &Peer| {
        let report = block_on(measure(peer)).unwrap_or_else(|error| {
            let mut report = Report::new("");
            report.error(format!("{error:#}"));
            report
        });
        (peer.kind.name(), report)
    };
    let mut reports = vec![report_of(&Peer::tidecode())];
    reports.extend(peers.into_iter().map(report_of));

    let row = |name: &str, cell: &dyn Fn(&str, &Report) -> String| -> Vec<String> {
        [name.to_owned()].into_iter().chain(reports.iter().map(|(agent, report)| cell(agent, report))).collect()
    };
    let mut rows = vec![row("", &|agent, _| agent.to_owned())];
    rows[0].extend((reports.len() > 1).then(|| "advantage over the best".to_owned()));
    rows.push(row("turns passed, failed", &|_, report| format!("{}, {}", report.passed, report.failed)));
    for figure in reports.iter().flat_map(|(_, report)| &report.figures) {
        if rows.iter().all(|row| row[0] != figure.name) {
            let mut cells = row(figure.name, &|_, report| report.figure(figure.name).map_or("-".into(), Figure::text));
            cells.extend(advantage(figure.name, &reports).map(|ratio| format!("{ratio:.1}x")));
            rows.push(cells);
        }
    }
    print_table(title, rows);
    for (agent, report) in &reports {
        report.errors.iter().for_each(|(error, count)| println!("  {agent}: {count} x {error}"));
    }
    ensure!(reports[0].1.errors.is_empty(), "tidecode had errors");
    Ok(())
}

/// How many times better the first report's figure is than the best of the others.
fn advantage(name: &str, reports: &[(&str, Report)]) -> Option<f64> {
    let ((_, ours), others) = reports.split_first()?;
    let ours = ours.figure(name)?;
    let theirs = others.iter().filter_map(|(_, report)| report.figure(name)).map(|figure| figure.value);
    let ratio = match ours.better {
        Better::Lower => theirs.reduce(f64::min)? / ours.value,
        Better::Higher => ours.value / theirs.reduce(f64::max)?,
        Better::Neither => return None,
    };
    ratio.is_finite().then_some(ratio)
}
