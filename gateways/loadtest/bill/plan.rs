//! The shapes of work, and the seeded actions that each stands for.

use std::time::Duration;

use fastrand::Rng;

use super::project::{EDIT_LINES, FILE_LINES};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Hash)]
pub enum Action {
    /// Reads a file for the first time.
    Read(usize),
    /// Runs the check with this number, which prints 2 KB.
    Check(usize),
    /// Runs a tiny command for which the model needs this file's text.
    Use(usize),
    /// Changes a few lines, for which the model needs the file's text.
    Edit { file: usize, line: usize },
    /// Runs a command that takes this long on the provider's clock.
    Wait(Duration),
    /// Has a subagent take these actions.
    Delegate(Vec<Action>),
}

#[derive(Clone, Debug, Hash)]
pub struct Turn {
    /// How long the user stays away before it, on the provider's clock.
    pub pause: Duration,
    pub actions: Vec<Action>,
}

/// One session's work. It is the same for every agent.
#[derive(Clone, Debug, Hash)]
pub struct Plan {
    pub turns: Vec<Turn>,
    pub files: usize,
    pub checks: usize,
    pub context_tokens: u64,
    /// How many tools an MCP server offers. None is called.
    pub mcp_tools: usize,
}

impl Plan {
    /// Whether the provider's clock ever runs.
    pub fn takes_time(&self) -> bool {
        let waits = |turn: &Turn| turn.actions.iter().any(|action| matches!(action, Action::Wait(_)));
        self.turns.iter().any(|turn| !turn.pause.is_zero() || waits(turn))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Work {
    Ordinary,
    Edits,
    /// Edits of few files, with more checks between them.
    Refactoring,
    /// Turns of three steps.
    ShortTurns,
    /// Five subagents, one after another, take most of the steps.
    Subagents,
    /// This many files are read first, and then needed again and again.
    WorkingSet(usize),
    /// Three commands of ten minutes, among ordinary steps.
    Waits,
    /// Five turns, with pauses of 2 to 10 minutes between them.
    Pauses,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub name: &'static str,
    pub work: Work,
    pub steps: usize,
    pub context_tokens: u64,
    pub mcp_tools: usize,
    /// The most that tidecode should cost, as a multiple of the cheapest other agent.
    pub target: f64,
}

impl Shape {
    pub const ALL: [Self; 15] = [
        Self::new("15", Work::Ordinary, 15),
        Self { target: 1.0, ..Self::new("80", Work::Ordinary, 80) },
        Self { target: 0.5, ..Self::new("300", Work::Ordinary, 300) },
        Self { target: 0.5, ..Self::new("600", Work::Ordinary, 600) },
        Self { target: 0.7, context_tokens: 200_000, ..Self::new("small-context", Work::Ordinary, 300) },
        Self { mcp_tools: 100, ..Self::new("mcp", Work::Ordinary, 30) },
        Self::new("edits", Work::Edits, 200),
        Self::new("turns", Work::ShortTurns, 120),
        Self::new("subagents", Work::Subagents, 180),
        Self::new("working-set", Work::WorkingSet(36), 240),
        Self::new("waits", Work::Waits, 60),
        Self::new("pauses", Work::Pauses, 80),
        Self::new("refactoring", Work::Refactoring, 400),
        Self::new("small-set", Work::WorkingSet(12), 320),
        Self::new("large-set", Work::WorkingSet(64), 280),
    ];

    pub const fn new(name: &'static str, work: Work, steps: usize) -> Self {
        Self { name, work, steps, context_tokens: 1_000_000, mcp_tools: 0, target: 1.05 }
    }

    pub fn plan(&self, seed: u64) -> Plan {
        let mut dealer = Dealer { rng: Rng::with_seed(seed), files: 0, checks: 0 };
        let turns = dealer.turns(self.work, self.steps);
        let Self { context_tokens, mcp_tools, .. } = *self;
        Plan { turns, files: dealer.files, checks: dealer.checks, context_tokens, mcp_tools }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Card {
    Read,
    Check,
    UseEarlier,
    EditEarlier,
    UseWorkingSet,
}

/// How many of every ten steps are of each kind.
type Mix = [(Card, usize); 3];

const ORDINARY: Mix = [(Card::Read, 5), (Card::Check, 3), (Card::UseEarlier, 2)];
const EDITS: Mix = [(Card::Read, 2), (Card::Check, 2), (Card::EditEarlier, 6)];
const REFACTORING: Mix = [(Card::Read, 1), (Card::Check, 4), (Card::EditEarlier, 5)];
const WORKING_SET: Mix = [(Card::Read, 1), (Card::Check, 3), (Card::UseWorkingSet, 6)];

struct Dealer {
    rng: Rng,
    files: usize,
    checks: usize,
}

impl Dealer {
    fn turns(&mut self, work: Work, steps: usize) -> Vec<Turn> {
        let at_once = |actions: Vec<Action>| Turn { pause: Duration::ZERO, actions };
        let actions = match work {
            Work::Ordinary => self.deal(ORDINARY, steps, Vec::new()),
            Work::Edits => self.deal(EDITS, steps, Vec::new()),
            Work::Refactoring => self.deal(REFACTORING, steps, Vec::new()),
            Work::WorkingSet(files) => {
                let set: Vec<usize> = (0..files.min(steps / 2)).map(|_| self.new_file()).collect();
                let reads = set.iter().copied().map(Action::Read);
                reads.chain(self.deal(WORKING_SET, steps - set.len(), set.clone())).collect()
            }
            Work::Subagents => {
                let share = steps.div_ceil(6);
                let own = self.deal(ORDINARY, share, Vec::new());
                interleave(&own, 5, || Action::Delegate(self.deal(ORDINARY, share, Vec::new())))
            }
            Work::Waits => interleave(&self.deal(ORDINARY, steps, Vec::new()), 3, || Action::Wait(10 * MINUTE)),
            Work::ShortTurns => {
                return self.deal(ORDINARY, steps, Vec::new()).chunks(3).map(|turn| at_once(turn.to_vec())).collect();
            }
            Work::Pauses => {
                let actions = self.deal(ORDINARY, steps, Vec::new());
                let turns = actions.chunks(steps.div_ceil(5)).zip([0, 2, 10, 4, 7]);
                return turns.map(|(turn, minutes)| Turn { pause: minutes * MINUTE, actions: turn.to_vec() }).collect();
            }
        };
        vec![at_once(actions)]
    }

    /// Each ten steps are a shuffled deck, so that short sessions have the mix too. `known` was read before.
    fn deal(&mut self, mix: Mix, steps: usize, mut known: Vec<usize>) -> Vec<Action> {
        let mut cards = Vec::new();
        while cards.len() < steps {
            let mut deck: Vec<Card> = mix.iter().flat_map(|(card, count)| vec![*card; *count]).collect();
            self.rng.shuffle(&mut deck);
            cards.extend(deck);
        }
        // No step can need an earlier file before one is read.
        if let Some(first_read) = cards.iter().position(|card| *card == Card::Read) {
            cards.swap(0, first_read);
        }
        let working_set = known.len();
        let play = |card: Card| match card {
            Card::Read => {
                let file = self.new_file();
                known.push(file);
                Action::Read(file)
            }
            Card::Check => {
                self.checks += 1;
                Action::Check(self.checks - 1)
            }
            Card::UseEarlier => Action::Use(self.earlier(&known)),
            Card::EditEarlier => {
                Action::Edit { file: self.earlier(&known), line: self.rng.usize(..=FILE_LINES - EDIT_LINES) }
            }
            Card::UseWorkingSet => Action::Use(known[self.rng.usize(..working_set)]),
        };
        cards.into_iter().take(steps).map(play).collect()
    }

    fn new_file(&mut self) -> usize {
        self.files += 1;
        self.files - 1
    }

    fn earlier(&mut self, known: &[usize]) -> usize {
        let newest = match self.rng.u8(..10) {
            0..7 => 5,
            7..9 => 20,
            _ => known.len(),
        };
        known[self.rng.usize(known.len().saturating_sub(newest)..known.len())]
    }
}

/// Puts `count` more actions between the others, evenly spaced.
fn interleave(actions: &[Action], count: usize, mut make: impl FnMut() -> Action) -> Vec<Action> {
    let mut all = Vec::new();
    for part in 0..=count {
        if part > 0 {
            all.push(make());
        }
        let edge = |part: usize| part * actions.len() / (count + 1);
        all.extend_from_slice(&actions[edge(part)..edge(part + 1)]);
    }
    all
}
