//! What happens to each turn. It follows from the seed and the turn's number, so the model and the client agree on it.

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;

use crate::model::{Reply, Request};
use crate::workload::script::{self, for_tasks, word};

/// The words of a turn's answer.
pub const WORDS: usize = 20;
/// Why the model fails a turn for good.
pub const REFUSAL: &str = "the script says no";
/// A server that waits longer than this for a silent model gets a cut stream.
const STALL: Duration = Duration::from_secs(3);

/// A turn is a command that adds its number to a ledger, and then an answer.
#[derive(Clone, Copy)]
pub struct TurnPlan {
    pub ending: PlannedEnd,
    pub client: Option<ClientFault>,
    provider: Option<ProviderFault>,
    /// The step that the provider's fault strikes: 0 is the call, 1 the answer.
    step: usize,
    needs_approval: bool,
    pace: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlannedEnd {
    Completed,
    /// The model answers with this status, however often it is asked.
    Failed(u16),
    /// The turn never ends by itself.
    Aborted(Moment),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    AtOnce,
    InCommand,
    InAnswer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientFault {
    /// Drops its stream again and again, and resumes it.
    Disconnects,
    ReadsSlowly,
    /// Leaves while it waits for the turn's answer, and sends the prompt again.
    HangsUp,
    SendsTwice,
}

/// Each strikes once, and a retry gets past it.
#[derive(Clone, Copy)]
enum ProviderFault {
    Status(u16),
    Overloaded,
    Stall,
    Cut,
    EarlyEnd,
}

impl TurnPlan {
    pub fn of(seed: u64, task: usize) -> Self {
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ task as u64).fork();
        Self {
            ending: match random.u8(..100) {
                0..2 => PlannedEnd::Failed(400),
                2..4 => PlannedEnd::Failed(500),
                4..8 => PlannedEnd::Aborted(Moment::AtOnce),
                8..12 => PlannedEnd::Aborted(Moment::InCommand),
                12..16 => PlannedEnd::Aborted(Moment::InAnswer),
                _ => PlannedEnd::Completed,
            },
            client: match random.u8(..100) {
                0..15 => Some(ClientFault::Disconnects),
                15..20 => Some(ClientFault::ReadsSlowly),
                20..25 => Some(ClientFault::HangsUp),
                25..30 => Some(ClientFault::SendsTwice),
                _ => None,
            },
            // A 429 holds up every session, so it is the rarest.
            provider: match random.u8(..100) {
                0 => Some(ProviderFault::Status(429)),
                1..8 => Some(ProviderFault::Status(500)),
                8..11 => Some(ProviderFault::Overloaded),
                11..15 => Some(ProviderFault::Stall),
                15..22 => Some(ProviderFault::Cut),
                22..25 => Some(ProviderFault::EarlyEnd),
                _ => None,
            },
            step: random.usize(..2),
            needs_approval: random.u8(..5) == 0,
            pace: Duration::from_millis([0, 5, 20, 100][random.usize(..4)]),
        }
    }

    fn command(&self, task: usize, ledger: &str) -> String {
        let program = if self.needs_approval { "printf '%s\\n'" } else { "echo" };
        let wait = if self.ending == PlannedEnd::Aborted(Moment::InCommand) { "; sleep 600" } else { "" };
        format!("{program} {task} >> {ledger}{wait}")
    }
}

/// `ledger` names the file for a task.
pub fn script(seed: u64, ledger: impl Fn(usize) -> String) -> impl FnMut(&Request) -> Reply {
    let mut struck = HashSet::new();
    for_tasks(move |request, task| {
        let number = task.number;
        let step = task.results.len().min(1);
        let plan = TurnPlan::of(seed, number);
        let words = |count, pace| Reply::paced(count, pace, move |index| word(number, index) + " ");
        // Whatever became of the command, the model never asks for it again.
        let call = || script::shell(request, &plan.command(number, &ledger(number)));
        let error = |status, message| Reply::error(status, message).header("retry-after-ms", "50");
        if let Some(fault) = plan.provider.filter(|_| step == plan.step && struck.insert(number)) {
            let start = if step == 0 { call() } else { words(WORDS / 2, plan.pace) };
            return match fault {
                ProviderFault::Status(status) => error(status, "try again"),
                ProviderFault::Overloaded => start.then(Reply::overloaded()),
                ProviderFault::Stall => start.then(Reply::pause(STALL)).then(Reply::cut()),
                ProviderFault::Cut => start.then(Reply::cut()),
                ProviderFault::EarlyEnd => start.then(Reply::eof()),
            };
        }
        match plan.ending {
            PlannedEnd::Failed(status) if step == plan.step => error(status, REFUSAL),
            _ if step == 0 => call(),
            PlannedEnd::Aborted(_) => words(usize::MAX, Duration::from_millis(100)),
            _ => words(WORDS, plan.pace),
        }
    })
}
