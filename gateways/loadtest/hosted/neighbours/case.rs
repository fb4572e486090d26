//! The kinds of neighbour.

use super::commands;
use crate::hosted::DatabaseKind;

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    /// Its request can never fit the provider's tokens per minute.
    TooLarge,
    /// Its request always gets a plain 429.
    Throttled,
    /// Its model delegates 64 tasks at every level.
    Tree,
    /// Its model asks for 500 large reads in every reply.
    Reads,
    /// It forks a session of 200 MB.
    Fork,
    /// It runs eight searches at once.
    Searches,
    /// Its model asks to run a command line of 200,000 brackets.
    Brackets,
    /// Its command starts more processes than it may.
    Processes,
    /// Its command takes more memory than it may.
    Memory,
}

impl Case {
    pub const ALL: [Self; 9] = [
        Self::TooLarge,
        Self::Throttled,
        Self::Tree,
        Self::Reads,
        Self::Fork,
        Self::Searches,
        Self::Brackets,
        Self::Processes,
        Self::Memory,
    ];

    pub fn name(self) -> &'static str {
        self.workload().trim_start_matches("neighbours/")
    }

    pub(in crate::hosted) fn workload(self) -> &'static str {
        match self {
            Self::TooLarge => "neighbours/too-large",
            Self::Throttled => "neighbours/throttled",
            Self::Tree => "neighbours/tree",
            Self::Reads => "neighbours/reads",
            Self::Fork => "neighbours/fork",
            Self::Searches => "neighbours/searches",
            Self::Brackets => "neighbours/brackets",
            Self::Processes => "neighbours/processes",
            Self::Memory => "neighbours/memory",
        }
    }

    /// Commands have limits only under self_host.
    pub fn runs_on(self, database: DatabaseKind) -> bool {
        database == DatabaseKind::Postgres || !matches!(self, Self::Processes | Self::Memory)
    }

    /// The server's environment.
    pub(in crate::hosted) fn env(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Processes => &[commands::PROCESS_CAP],
            Self::Memory => &[commands::MEMORY_CAP],
            _ => &[],
        }
    }

    /// The figure that shows how much of its work the neighbour did.
    pub(super) fn counted(self) -> &'static str {
        match self {
            Self::TooLarge | Self::Throttled => "requests given a 429",
            Self::Tree => "subagents run",
            Self::Reads => "replies full of reads",
            Self::Fork => "forks made",
            Self::Searches => "searches answered",
            Self::Brackets => "command lines sent",
            Self::Processes | Self::Memory => "commands stopped at their cap",
        }
    }
}
