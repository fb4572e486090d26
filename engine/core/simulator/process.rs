//! A process: its open sessions, and the host that their machines run in.

use std::collections::{BTreeMap, VecDeque};

use super::World;
use super::work::Executors;
use crate::Error;
use crate::session::machine::Identity;
use crate::session::ownership::{Effect, Host, Input, Ownership};
use crate::session::{Command, Millis, Record, Seq, SessionId, State};

const SWEEP_MS: Millis = 2_000;
const REBUILD_AFTER_MS: Millis = 500;

pub struct Process {
    pub me: Identity,
    pub is_alive: bool,
    pub has_lease: bool,
    pub is_closing: bool,
    pub frozen_until: Millis,
    pub actors: BTreeMap<SessionId, Actor>,
}

pub struct Actor {
    /// Tells it from earlier actors of its session.
    number: u64,
    pub machine: Ownership<SimulatedClient>,
    pub executors: Executors,
    mailbox: VecDeque<Input<SimulatedClient>>,
}

/// One actor. What is sent to it is lost once it has ended.
#[derive(Clone)]
pub struct SimulatedAddress {
    pub process: usize,
    pub session: SessionId,
    number: u64,
}

type Then = Box<dyn FnOnce(&mut World, Result<Seq, Error>)>;

/// What to do with an answer.
pub struct SimulatedClient(pub Then);

impl SimulatedClient {
    pub fn new(then: impl FnOnce(&mut World, Result<Seq, Error>) + 'static) -> Self {
        Self(Box::new(then))
    }
}

enum Output {
    Effect(Effect),
    Answer(SimulatedClient, Result<Seq, Error>),
}

struct SimulatedHost {
    outputs: Vec<Output>,
    is_closing: bool,
    alive: Vec<bool>,
}

impl Host<SimulatedClient> for SimulatedHost {
    fn perform(&mut self, _: &State, effect: Effect) {
        self.outputs.push(Output::Effect(effect));
    }

    fn show(&mut self, _: &mut SimulatedClient, _: &State) {}

    fn answer(&mut self, client: SimulatedClient, result: Result<Seq, Error>) {
        self.outputs.push(Output::Answer(client, result));
    }

    fn is_waiting(&self, _: &SimulatedClient) -> bool {
        true
    }

    fn observe(&mut self, _: &State, _: &Record) {}

    fn admit(&mut self, _: &mut SimulatedClient, state: &State, command: &Command) -> Result<(), Error> {
        match command {
            Command::Prompt { .. } if self.is_closing && !command.is_done(state) => Err(Error::unavailable("closing")),
            _ => Ok(()),
        }
    }

    fn is_closing(&self) -> bool {
        self.is_closing
    }

    fn is_alive(&self, process: &str) -> bool {
        self.alive[process.parse::<usize>().expect("a process is named by its number")]
    }

    fn has_jobs(&self, _: &State) -> bool {
        false
    }
}

impl World {
    pub fn start_process(&mut self, is_server: bool) {
        let number = self.processes.len();
        self.processes.push(Process {
            me: Identity { process: number.to_string().into(), server: is_server, is_node: self.is_cluster },
            is_alive: true,
            has_lease: true,
            is_closing: false,
            frozen_until: 0,
            actors: BTreeMap::new(),
        });
        if is_server {
            self.after(0, move |world| world.sweep(number));
        }
    }

    /// A server wakes the sessions that have work and no live process to do it.
    fn sweep(&mut self, process: usize) {
        if !self.processes[process].is_alive || self.processes[process].is_closing {
            return;
        }
        let abandoned = self.store.sessions.iter().filter(|(_, stored)| {
            let is_free = stored.owner.is_none_or(|owner| !self.counts_as_alive(owner));
            stored.is_listed_busy && is_free || !stored.inbox.is_empty()
        });
        for session in abandoned.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.route(process, &session, Input::wake());
        }
        self.after(SWEEP_MS, move |world| world.sweep(process));
    }

    /// Sends an input to the session's actor, which is started if there is none.
    pub fn route(&mut self, process: usize, session: &SessionId, input: Input<SimulatedClient>) {
        let number = self.next_number();
        let now = self.now;
        let Process { me, actors, is_alive: true, .. } = &mut self.processes[process] else { return };
        let actor = actors.entry(session.clone()).or_insert_with(|| Actor {
            number,
            machine: Ownership::new(session.clone(), me.clone(), now),
            executors: Executors::default(),
            mailbox: VecDeque::new(),
        });
        let address = SimulatedAddress { process, session: session.clone(), number: actor.number };
        self.deliver(address, input);
    }

    pub fn actor(&mut self, address: &SimulatedAddress) -> Option<&mut Actor> {
        self.processes[address.process].actors.get_mut(&address.session).filter(|actor| actor.number == address.number)
    }

    pub fn deliver_after(&mut self, delay: Millis, address: SimulatedAddress, input: Input<SimulatedClient>) {
        self.after(delay, move |world| world.deliver(address, input));
    }

    pub fn deliver(&mut self, address: SimulatedAddress, input: Input<SimulatedClient>) {
        let Some(actor) = self.actor(&address) else { return };
        actor.mailbox.push_back(input);
        self.after(0, move |world| world.handle_next(address));
    }

    fn handle_next(&mut self, address: SimulatedAddress) {
        let Process { frozen_until, is_closing, .. } = self.processes[address.process];
        if frozen_until > self.now {
            return self.after(frozen_until - self.now, move |world| world.handle_next(address));
        }
        let alive = (0..self.processes.len()).map(|process| self.counts_as_alive(process)).collect();
        let mut host = SimulatedHost { outputs: Vec::new(), is_closing, alive };
        let now = self.now;
        let Some(actor) = self.actor(&address) else { return };
        let input = actor.mailbox.pop_front().expect("each input is handled once");
        actor.machine.handle(input, now, &mut host);
        for output in host.outputs {
            match output {
                Output::Effect(effect) => self.perform(&address, effect),
                Output::Answer(client, result) => client.0(self, result),
            }
        }
    }

    fn perform(&mut self, address: &SimulatedAddress, effect: Effect) {
        if !matches!(effect, Effect::SetTimer { .. }) {
            self.trace(format_args!("{} {} {effect:?}", address.process, address.session));
        }
        let SimulatedAddress { process, session, .. } = address.clone();
        match effect {
            Effect::Turn(effect) => self.start_work(address.clone(), effect),
            Effect::SetTimer { timer, after_ms } => self.deliver_after(after_ms, address.clone(), Input::Timer(timer)),
            Effect::Idle => {
                if self.actor(address).is_some_and(|actor| actor.mailbox.is_empty()) {
                    self.count("unloaded session");
                    self.processes[process].actors.remove(&session);
                }
            }
            Effect::Stop(_) => {
                let actor = self.processes[process].actors.remove(&session).expect("it has just run");
                if actor.machine.has_claim() {
                    self.after(REBUILD_AFTER_MS, move |world| {
                        if !world.processes[process].is_closing {
                            world.route(process, &session, Input::wake());
                        }
                    });
                }
            }
            effect => self.query(address.clone(), effect),
        }
    }
}
