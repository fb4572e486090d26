//! The benchmarks: `cargo bench` runs them all, and `cargo bench -- NAME...` some. A subject is a module and a line in
//! [`SUBJECTS`]; [`support`] has what they share.

mod acp;
mod bill;
mod cluster;
mod extensions;
mod floors;
mod growth;
mod interfaces;
mod large;
mod oneshot;
mod peers;
mod permission;
mod protocols;
#[path = "../tests/support/pty.rs"]
pub mod pty;
mod search;
mod served;
mod stored;
pub mod support;
mod terminal;
mod usage;
mod web;
mod workloads;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

use support::Options;

type Subject = fn(&Options) -> anyhow::Result<()>;

const SUBJECTS: &[(&str, Subject)] = &[
    ("oneshot", oneshot::run),
    ("acp", acp::run),
    ("search", search::run),
    ("subagents", extensions::subagents),
    ("skills", extensions::skills),
    ("stored", stored::run),
    ("usage", usage::run),
    ("large", large::run),
    ("interfaces", interfaces::run),
    ("cluster", cluster::run),
    ("permission", permission::run),
    ("terminal", terminal::run),
    ("workspace", workspace::run),
    ("turn", workloads::turn),
    ("streams", workloads::streams),
    ("defaults", workloads::defaults),
    ("floors", floors::run),
    ("long", workloads::long),
    ("protocols", protocols::run),
    ("web", web::run),
    ("idle", workloads::idle),
    ("parked", workloads::parked),
    ("bill", bill::run),
];

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(model) = options.relay_to {
        eprintln!("the relay ended: {:?}", support::block_on(floors::relay(model)));
        return ExitCode::FAILURE;
    }
    let names: Vec<_> = SUBJECTS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = options.subjects.iter().find(|subject| !names.contains(&subject.as_str())) {
        eprintln!("no benchmark is called {unknown}; there are: {}", names.join(", "));
        return ExitCode::from(2);
    }
    let mut code = ExitCode::SUCCESS;
    for (name, subject) in SUBJECTS {
        let chosen = options.subjects.is_empty() || options.subjects.iter().any(|subject| subject == name);
        if chosen && let Err(error) = subject(&options) {
            eprintln!("{name} failed: {error:#}");
            code = ExitCode::FAILURE;
        }
    }
    code
}
