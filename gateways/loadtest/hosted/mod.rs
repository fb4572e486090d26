//! The workloads that measure tidecode alone, on either database. Each starts a server of its own.

mod bulk;
mod host;
mod memory;
mod neighbours;
mod prose;
mod search;
mod user;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

pub use bulk::Filling;
pub use host::DatabaseKind;
pub use neighbours::Case;

use crate::Report;
use crate::model::ScriptedProtocol;

#[derive(Clone, Copy)]
pub enum Hosted {
    /// Ordinary turns, `rate` a second for `duration`, beside a neighbour and beside plain load of the same CPU.
    Neighbours { case: Case, rate: usize, duration: Duration },
    /// The memory that a large, watched session leaves behind, `rest` after it is unloaded.
    Memory { filling: Filling, rest: Duration },
    /// The time of a search among this many sessions.
    Search { sessions: usize },
}

/// What a [`Hosted`] workload runs on.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub binary: &'a Path,
    pub database: DatabaseKind,
    pub protocol: ScriptedProtocol,
    pub size: Size,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    Full,
    /// Checks outcomes only.
    Small,
}

impl Size {
    pub fn pick<T>(self, full: T, small: T) -> T {
        if self == Self::Full { full } else { small }
    }

    /// At full size, a figure above its target is an error.
    fn check_target(self, report: &mut Report, name: &str, target: f64) {
        let missed = report.figure(name).filter(|figure| self == Self::Full && figure.value > target);
        if let Some(figure) = missed {
            report.error(format!("{name} is {}, above the target of {target}", figure.text()));
        }
    }
}

impl Hosted {
    pub fn name(self) -> &'static str {
        match self {
            Self::Neighbours { case, .. } => case.workload(),
            Self::Memory { filling: Filling::Results, .. } => "memory/results",
            Self::Memory { filling: Filling::Talk, .. } => "memory/talk",
            Self::Search { .. } => "search",
        }
    }

    /// What the server does wrong is in the report. An error means that it could not be started.
    pub async fn run(self, setup: Setup<'_>) -> Result<Report> {
        let env = match self {
            Self::Neighbours { case, .. } => case.env(),
            _ => &[],
        };
        let host = host::HostedServer::start(setup, env).await?;
        let mut report = Report::new(self.name());
        let outcome = match self {
            Self::Neighbours { case, rate, duration } => {
                neighbours::run(&host, case, rate, duration, &mut report).await
            }
            Self::Memory { filling, rest } => memory::run(&host, filling, rest, &mut report).await,
            Self::Search { sessions } => search::run(&host, sessions, &mut report).await,
        };
        if let Err(error) = outcome {
            report.error(format!("{error:#}"));
        }
        Ok(report)
    }
}
