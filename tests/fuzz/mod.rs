//! Seeded fuzzing of the parsers. Each test damages valid inputs, and checks what must hold for any input.
//!
//! `TIDECODE_FUZZ_SCALE` multiplies the number of cases, `TIDECODE_SEED` picks others, and `TIDECODE_FUZZ_CASE` runs
//! one alone. The decoders' and the permissions' tests stand beside their subjects.

mod files;
mod git;
mod input;
mod journal;
mod mutate;
mod patches;

use std::fs;
use std::sync::mpsc::{RecvTimeoutError, channel};

use rustix::process::{Resource, Rlimit, setrlimit};

pub use mutate::Mutator;

use crate::support::{DEADLINE, Sandbox};

/// Set in the process that runs the cases.
const INSIDE: &str = "TIDECODE_FUZZ_INSIDE";
/// Inputs have at most a megabyte.
const MEMORY_BYTES_MAX: u64 = 1 << 30;
const SHOWN_CHARS_MAX: usize = 3_000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().expect("a whole number"))
}

/// Runs the calling test again in a process of its own, where a hang, an overflow of the stack or a lack of memory ends
/// only that test. There `set_up` runs once, and what it returns runs for each case.
pub fn fuzz<Case: FnMut(&mut Mutator)>(cases: u64, set_up: impl FnOnce() -> Case) {
    if std::env::var_os(INSIDE).is_some() {
        return run_cases(cases, set_up());
    }
    let (sandbox, thread) = (Sandbox::bare(), std::thread::current());
    let mut command = sandbox.program(std::env::current_exe().unwrap());
    command.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(INSIDE, "1");
    command.envs(std::env::vars().filter(|(name, _)| name.starts_with("TIDECODE_FUZZ_") || name == "TIDECODE_SEED"));
    let output = command.output().unwrap();
    let show = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(SHOWN_CHARS_MAX).collect::<String>();
    let [case, input] = ["case", "input"].map(|name| fs::read(sandbox.path(name)).unwrap_or_default());
    assert!(
        output.status.success() && !case.is_empty(),
        "TIDECODE_FUZZ_CASE={} ended with {}:\n{}\nIts last input had {} bytes: {:?}",
        show(&case),
        output.status,
        show(&output.stderr),
        input.len(),
        show(&input),
    );
}

fn run_cases(cases: u64, mut case: impl FnMut(&mut Mutator)) {
    // Not every system has this limit.
    let _ = setrlimit(Resource::Data, Rlimit { current: Some(MEMORY_BYTES_MAX), maximum: Some(MEMORY_BYTES_MAX) });
    let (progress, watched) = channel();
    std::thread::spawn(move || {
        if std::iter::repeat_with(|| watched.recv_timeout(DEADLINE)).find_map(Result::err)
            == Some(RecvTimeoutError::Timeout)
        {
            eprintln!("the case hangs");
            std::process::exit(1);
        }
    });
    let all = 0..cases * setting("TIDECODE_FUZZ_SCALE").unwrap_or(1);
    let seed = setting("TIDECODE_SEED").unwrap_or(0);
    for number in setting("TIDECODE_FUZZ_CASE").map_or(all, |number| number..number + 1) {
        fs::write("case", number.to_string()).unwrap();
        progress.send(()).unwrap();
        // The first cases stay small, so that the short run is quick.
        case(&mut Mutator::new(seed << 32 | number, if number < cases { 8 << 10 } else { 1 << 20 }));
    }
}

/// Keeps an input, to be shown if the case fails.
fn keep(input: &[u8]) {
    fs::write("input", input).unwrap();
}
