//! What goes wrong with processes. The store and the model have faults of their own.

use super::World;
use super::process::SimulatedClient;
use crate::session::Millis;
use crate::session::ownership::{Input, SessionRequest};

const LEASE_MS: Millis = 5_000;
const GRACE_MS: Millis = 700;

impl World {
    pub fn inject_fault(&mut self) {
        if self.is_calm {
            return;
        }
        let process = self.any_process();
        match self.random.u8(..4) {
            0 => {
                self.count("crash");
                self.crash(process);
            }
            1 => self.freeze(process),
            2 if self.is_cluster => self.lose_lease(process),
            _ => self.shut_down(process),
        }
        let delay = self.random.u64(500..5_000);
        self.after(delay, Self::inject_fault);
    }

    pub fn any_process(&mut self) -> usize {
        let alive: Vec<usize> = (0..self.processes.len()).filter(|number| self.processes[*number].is_alive).collect();
        self.random.choice(alive).unwrap_or_default()
    }

    /// One machine has one server at most.
    pub fn ensure_server(&mut self) {
        if !self.processes.iter().any(|process| process.is_alive && process.me.server) {
            self.start_process(true);
        }
    }

    fn crash(&mut self, number: usize) {
        let process = &mut self.processes[number];
        if !std::mem::replace(&mut process.is_alive, false) {
            return;
        }
        process.actors.clear();
        let was_server = process.me.server;
        if self.is_cluster {
            self.after(LEASE_MS, move |world| world.end_lease(number));
        }
        let downtime = self.random.u64(..2_500);
        self.after(downtime, move |world| match was_server && !world.is_cluster {
            true => world.ensure_server(),
            false => world.start_process(was_server),
        });
    }

    fn freeze(&mut self, process: usize) {
        self.count("freeze");
        let duration = self.random.u64(..2 * LEASE_MS);
        self.processes[process].frozen_until = self.processes[process].frozen_until.max(self.now + duration);
        if self.is_cluster && duration > LEASE_MS {
            self.after(LEASE_MS, move |world| world.lose_lease(process));
        }
    }

    /// The others take a live node for dead. It finds out later, joins again, and looks at all its sessions.
    fn lose_lease(&mut self, process: usize) {
        self.count("lost lease");
        self.end_lease(process);
        let delay = self.processes[process].frozen_until.saturating_sub(self.now) + self.random.u64(..1_000);
        self.after(delay, move |world| {
            world.processes[process].has_lease = world.processes[process].is_alive;
            for session in world.processes[process].actors.keys().cloned().collect::<Vec<_>>() {
                world.route(process, &session, Input::wake());
            }
        });
    }

    fn end_lease(&mut self, process: usize) {
        self.processes[process].has_lease = false;
        for stored in self.store.sessions.values_mut() {
            stored.owner.take_if(|owner| *owner == process);
        }
    }

    /// A server drains first. Then every process cuts its turns, and exits.
    fn shut_down(&mut self, process: usize) {
        self.count("shutdown");
        self.processes[process].is_closing = true;
        let grace = if self.processes[process].me.server { GRACE_MS } else { 0 };
        if grace > 0 {
            self.tell_every_session(process, || SessionRequest::Drain);
        }
        self.after(grace, move |world| world.tell_every_session(process, || SessionRequest::Cut));
        self.after(grace + GRACE_MS, move |world| world.crash(process));
    }

    fn tell_every_session(&mut self, process: usize, request: fn() -> SessionRequest) {
        for session in self.processes[process].actors.keys().cloned().collect::<Vec<_>>() {
            self.route(process, &session, Input::Request(request(), SimulatedClient::new(|_, _| ())));
        }
    }
}
