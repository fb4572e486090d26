//! Deciding on a sandbox's connections, and asking about hosts that are not listed.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tidecode_core::permission::{Destination, HostRuling, Policy};
use tidecode_core::session::{Answer, Subject};
use tidecode_sys::sync::lock;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::address::{is_public, resolve};
use crate::CallControl;

/// A command cannot wear the user out with one host after another.
const ASKS_PER_CALL_MAX: usize = 16;
const NOTES_MAX: usize = 8;
/// How long a job's connection waits for the next call, during which the user can be asked.
const UNATTENDED_MAX: Duration = Duration::from_secs(30);

type HostRequest = (Destination, oneshot::Sender<bool>);

/// One for each session, whatever becomes of its sandboxes.
#[derive(Default)]
pub struct Gate {
    state: Mutex<GateState>,
    is_asking: AtomicBool,
    /// Leads to the call that is running. Between calls, nobody can be asked.
    attendant: watch::Sender<Option<mpsc::UnboundedSender<HostRequest>>>,
}

#[derive(Default)]
struct GateState {
    /// That of the latest command.
    policy: Option<Policy>,
    private_hosts: Vec<String>,
    /// Why connections were refused since the last call ended.
    notes: BTreeSet<String>,
}

impl Gate {
    pub(crate) fn set_rules(&self, policy: Option<Policy>, private_hosts: &[String]) {
        let mut state = lock(&self.state);
        state.policy = policy;
        private_hosts.clone_into(&mut state.private_hosts);
    }

    pub(crate) fn is_asking(&self) -> bool {
        self.is_asking.load(Ordering::Relaxed)
    }

    fn ruling(&self, destination: &Destination) -> HostRuling {
        lock(&self.state).policy.as_ref().map_or(HostRuling::Refuse, |policy| policy.on_host(destination))
    }

    /// The addresses to connect to, or why there is to be no connection.
    pub(super) async fn admit(&self, destination: &Destination) -> Result<Vec<SocketAddr>, String> {
        let admitted = self.check(destination).await;
        let mut state = lock(&self.state);
        if let Err(reason) = &admitted
            && state.notes.len() < NOTES_MAX
        {
            state.notes.insert(format!("the sandbox refused a connection to {destination}: {reason}"));
        }
        admitted
    }

    /// A name is looked up only once it is allowed, since the look-up alone can carry data away.
    async fn check(&self, destination: &Destination) -> Result<Vec<SocketAddr>, String> {
        let Destination { host, port } = destination;
        let mut private_hosts = lock(&self.state).private_hosts.clone();
        let ruling = self.ruling(destination);
        // Whoever allows an address as such knows where it leads, which is not so for a name.
        if destination.is_loopback() || ruling == HostRuling::Allow && destination.address().is_some() {
            private_hosts.push(host.clone());
        }
        if destination.address().is_some_and(|address| !is_public(address)) {
            resolve(host, *port, &private_hosts).await?;
        }
        match ruling {
            HostRuling::Allow => {}
            HostRuling::Ask if self.ask(destination).await => {}
            HostRuling::Ask => return Err("it is not in exec.allow_hosts, and was not approved".into()),
            HostRuling::Refuse => return Err("it is not in exec.allow_hosts".into()),
        }
        resolve(host, *port, &private_hosts).await
    }

    async fn ask(&self, destination: &Destination) -> bool {
        let (reply, answer) = oneshot::channel();
        let mut attendants = self.attendant.subscribe();
        let attendant = timeout(UNATTENDED_MAX, attendants.wait_for(Option::is_some)).await;
        let attendant = attendant.ok().and_then(|found| found.ok()?.clone());
        attendant.is_some_and(|attendant| attendant.send((destination.clone(), reply)).is_ok())
            && answer.await == Ok(true)
    }

    /// Does a call's `work`, and meanwhile asks the user about hosts. Also gives the notes for the model.
    pub async fn attend<T>(&self, line: &str, run: &CallControl, work: impl Future<Output = T>) -> (T, Vec<String>) {
        let (attendant, mut requests) = mpsc::unbounded_channel();
        self.attendant.send_replace(Some(attendant));
        let mut work = pin!(work);
        let mut done = None;
        let mut answers = HashMap::new();
        let mut notes = Vec::new();
        let result = loop {
            if let Some(result) = done.take() {
                break result;
            }
            let (destination, reply): HostRequest = tokio::select! {
                result = &mut work => break result,
                Some(request) = requests.recv() => request,
            };
            if !answers.contains_key(&destination) && answers.len() < ASKS_PER_CALL_MAX {
                let ask = run.asker.ask(Subject::Approval(Box::new(destination.approval(line))));
                let mut ask = pin!(run.cancel.run_until_cancelled(ask));
                self.is_asking.store(true, Ordering::Relaxed);
                // A command that gives up waiting does not take the ask away: its next try will need the answer.
                let answer = loop {
                    tokio::select! {
                        result = &mut work, if done.is_none() => done = Some(result),
                        answer = &mut ask => break answer.flatten(),
                    }
                };
                self.is_asking.store(false, Ordering::Relaxed);
                let is_allowed = matches!(answer, Some(Answer::Approve { .. }));
                notes.extend(note_on(&destination, answer, done.is_some()));
                answers.insert(destination.clone(), is_allowed);
            }
            let _ = reply.send(answers.get(&destination) == Some(&true));
        };
        self.attendant.send_replace(None);
        notes.extend(std::mem::take(&mut lock(&self.state).notes));
        (result, notes)
    }
}

fn note_on(destination: &Destination, answer: Option<Answer>, has_ended: bool) -> Option<String> {
    match answer? {
        Answer::Approve { .. } if has_ended => {
            Some(format!("the user allowed {destination} only after the command had ended; run it again"))
        }
        Answer::Reject { reason: Some(reason), .. } => Some(format!("{destination} was rejected: {reason}")),
        Answer::Reject { .. } if has_ended => Some(format!("{destination} was rejected")),
        _ => None,
    }
}
