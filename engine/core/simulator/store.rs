//! The database, in memory, with the same rules on claims as the real ones.

use std::collections::BTreeMap;

use super::World;
use super::process::{SimulatedAddress, SimulatedClient};
use crate::Error;
use crate::session::ownership::{Append, Effect, Epoch, Holder, InboxEntry, Input, Snapshot};
use crate::session::{Command, Millis, Record, Seq, SessionId, State};

#[derive(Default)]
pub struct Store {
    pub sessions: BTreeMap<SessionId, Stored>,
}

#[derive(Default)]
pub struct Stored {
    pub owner: Option<usize>,
    epoch: Epoch,
    pub records: Vec<Record>,
    pub inbox: Vec<InboxEntry>,
    /// What lists show. As in the real store, only an append with a summary changes it.
    pub is_listed_busy: bool,
    /// The fold of the records.
    pub state: State,
}

impl Stored {
    pub fn new(state: State, records: Vec<Record>) -> Self {
        Self { records, state, ..Self::default() }
    }

    fn is_held(&self, epoch: Epoch) -> bool {
        self.owner.is_some() && self.epoch == epoch
    }
}

impl World {
    /// Runs a database operation after a while, and answers after another.
    pub fn query(&mut self, address: SimulatedAddress, effect: Effect) {
        let delay = self.latency();
        self.after(delay, move |world| {
            // What a process sent before it died may still be committed, or not.
            if !world.processes[address.process].is_alive && (!world.is_cluster || world.chance(50)) {
                return;
            }
            let answer = world.execute(&address, effect);
            let delay = world.latency();
            world.deliver_after(delay, address, answer);
        });
    }

    fn execute(&mut self, address: &SimulatedAddress, effect: Effect) -> Input<SimulatedClient> {
        match effect {
            Effect::Load { after, since } => Input::Loaded(self.attempt(|world| world.load(address, after, since))),
            Effect::TakeClaim { after } => Input::Loaded(self.attempt(|world| world.take_claim(address, after))),
            Effect::Post(command) => Input::Written(self.attempt(|world| world.post(address, command))),
            Effect::Append(append) => Input::Appended(self.attempt(|world| world.append(address, append))),
            Effect::Release { epoch, drained, .. } => {
                Input::Released(self.attempt(|world| world.release(address, epoch, &drained)))
            }
            other => unreachable!("no client causes {other:?}"),
        }
    }

    /// A transaction may fail, or be committed and still be reported as failed.
    fn attempt<T>(&mut self, transaction: impl FnOnce(&mut Self) -> T) -> Result<T, Error> {
        if self.fault(1) {
            self.count("failed commit");
            return Err(Error::unavailable("the transaction failed"));
        }
        let value = transaction(self);
        if self.fault(1) {
            self.count("doubtful commit");
            return Err(Error::unavailable("the connection was lost"));
        }
        Ok(value)
    }

    fn stored(&mut self, address: &SimulatedAddress) -> &mut Stored {
        self.store.sessions.get_mut(&address.session).expect("no session is deleted")
    }

    fn load(&mut self, address: &SimulatedAddress, after: Seq, since: Millis) -> Option<Snapshot> {
        let stored = &self.store.sessions[&address.session];
        let mut records = stored.records.iter().filter(|record| record.seq > after).peekable();
        let mut base = (after == 0).then(|| Box::new(State::new(address.session.clone())));
        while let Some(state) = &mut base
            && let Some(record) = records.next_if(|record| record.time < since)
        {
            state.apply(record);
        }
        Some(Snapshot {
            base,
            records: records.cloned().collect(),
            inbox: stored.inbox.clone(),
            holder: match stored.owner {
                Some(owner) if owner == address.process => Holder::ThisProcess(stored.epoch),
                Some(owner) if self.counts_as_alive(owner) => Holder::AnotherProcess,
                _ => Holder::Nobody,
            },
        })
    }

    /// A node's claims hold until its lease is ended, which clears them.
    pub fn counts_as_alive(&self, process: usize) -> bool {
        self.is_cluster || self.processes[process].is_alive
    }

    fn take_claim(&mut self, address: &SimulatedAddress, after: Seq) -> Option<Snapshot> {
        let snapshot = self.load(address, after, 0)?;
        // A node without a lease can claim nothing.
        if snapshot.holder == Holder::AnotherProcess || !self.processes[address.process].has_lease {
            return Some(Snapshot { holder: Holder::AnotherProcess, base: None, ..snapshot });
        }
        let stored = self.stored(address);
        stored.owner = Some(address.process);
        stored.epoch += 1;
        Some(Snapshot { holder: Holder::ThisProcess(stored.epoch), base: None, ..snapshot })
    }

    fn post(&mut self, address: &SimulatedAddress, command: Command) {
        self.count("posted command");
        // After a lost connection the write is run again.
        for _ in 0..1 + usize::from(self.fault(3)) {
            let number = self.next_number() as i64;
            self.stored(address).inbox.push(InboxEntry { number, command: Ok(command.clone()) });
        }
        self.notify(address, None);
    }

    fn append(&mut self, address: &SimulatedAddress, append: Append) -> bool {
        if !self.stored(address).is_held(append.epoch) {
            self.count("fenced append");
            return false;
        }
        self.check_append(address, &append.records);
        let stored = self.stored(address);
        for record in append.records {
            stored.state.apply(&record);
            stored.records.push(record);
        }
        stored.inbox.retain(|entry| !append.drained.contains(&entry.number));
        if let Some(summary) = append.summary {
            stored.is_listed_busy = summary.status != Default::default();
        }
        assert_eq!(stored.is_listed_busy, stored.state.is_busy(), "the list is out of date");
        let seq = stored.state.seq;
        self.notify(address, Some(seq));
        true
    }

    fn release(&mut self, address: &SimulatedAddress, epoch: Epoch, drained: &[i64]) -> Vec<InboxEntry> {
        let stored = self.stored(address);
        if !stored.is_held(epoch) {
            return Vec::new();
        }
        stored.inbox.retain(|entry| !drained.contains(&entry.number));
        if stored.inbox.is_empty() {
            stored.owner = None;
        }
        stored.inbox.clone()
    }

    /// Tells the other processes that have the session open.
    fn notify(&mut self, writer: &SimulatedAddress, seq: Option<Seq>) {
        for process in (0..self.processes.len()).filter(|process| *process != writer.process) {
            let session = writer.session.clone();
            let delay = self.latency();
            self.after(delay, move |world| {
                if world.processes[process].actors.contains_key(&session) {
                    world.route(process, &session, Input::Wake { seq, since: Millis::MAX });
                }
            });
        }
    }
}
