//! What users do. Each request goes to any process.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use super::World;
use super::process::SimulatedClient;
use super::store::Stored;
use crate::Error;
use crate::session::ownership::{Input, SessionRequest};
use crate::session::{
    Answer, Batch, Command, Content, Event, MessageId, ProjectionKind, Prompt, PromptKind, PromptOptions, Record,
    Records, Scope, SessionId, Settings, State, Watcher, fork,
};

const SESSIONS_MAX: usize = 4;
const POLL_MS: u64 = 400;

/// A client that follows one session, and resumes whenever its connection ends.
pub struct SimulatedWatch {
    pub session: SessionId,
    pub seen: Vec<Record>,
    /// Counts its connections.
    attempt: u64,
    live: Option<Receiver<Arc<Batch>>>,
}

impl Watcher for Sender<Arc<Batch>> {
    fn send(&self, batch: &Arc<Batch>) -> bool {
        Sender::send(self, Arc::clone(batch)).is_ok()
    }

    fn fail(&self, _: Error) {}

    fn is_open(&self) -> bool {
        true
    }
}

impl World {
    pub fn create_session(&mut self) {
        let id = self.new_session_id();
        let event =
            Event::SessionCreated { directory: "/".into(), parent: None, user: None, settings: Settings::default() };
        let record = Record { seq: 1, time: self.now, event };
        let mut state = State::new(id.clone());
        state.apply(&record);
        self.store.sessions.insert(id, Stored::new(state, vec![record]));
    }

    fn new_session_id(&self) -> SessionId {
        format!("ses_{:04}", self.store.sessions.len()).as_str().into()
    }

    pub fn act_as_client(&mut self) {
        if self.is_calm {
            return;
        }
        let session = self.any_session();
        let state = &self.store.sessions[&session].state;
        let last_turn = state.last_turn().cloned();
        let newest = self.history.prompts.keys().rfind(|(of, _)| *of == session).map(|(_, id)| id.clone());
        match self.random.u8(..20) {
            0..7 => {
                let id = format!("msg_{:06}", self.next_number()).as_str().into();
                self.prompt(session, id);
            }
            7..12 => self.answer_asks(&session),
            12 => self.command(session, Command::Abort),
            13 => {
                if let Some(id) = newest {
                    self.command(session, Command::Cancel(id));
                }
            }
            14 => self.command(session, Command::Revert { to: last_turn }),
            15 => self.command(session, Command::Revert { to: None }),
            16 => self.fork(&session),
            17 => self.request(&session, SessionRequest::Read, SimulatedClient::new(|_, _| ())),
            _ => self.watch(session),
        }
        // Pauses let sessions be released and unloaded.
        let most = if self.chance(4) { 8_000 } else { 500 };
        let delay = self.random.u64(..most);
        self.after(delay, Self::act_as_client);
    }

    fn request(&mut self, session: &SessionId, request: SessionRequest, client: SimulatedClient) {
        let process = self.any_process();
        self.route(process, session, Input::Request(request, client));
    }

    /// An impatient client sends it again under the same id, whether or not it was accepted.
    fn prompt(&mut self, session: SessionId, id: MessageId) {
        let process = self.any_process();
        let me = &self.processes[process].me;
        let kind = if self.random.u8(..5) == 0 { PromptKind::Steer } else { PromptKind::Turn };
        let content = vec![Content::Text { text: id.to_string() }];
        let prompt = Box::new(Prompt::new(id.clone(), content, PromptOptions { kind, ..PromptOptions::default() }));
        let command = Command::Prompt { prompt, process: me.process.to_string(), resumable: me.server };
        let key = (session.clone(), id.clone());
        self.history.prompts.entry(key.clone()).or_default();
        let client = SimulatedClient::new(move |world, answer| {
            if answer.is_ok() {
                world.check_acknowledged(&key.0, &key.1);
                world.history.prompts.insert(key, true);
            }
        });
        self.route(process, &session, Input::Request(SessionRequest::Command(command), client));
        if self.fault(25) {
            let delay = self.random.u64(..1_500);
            self.after(delay, move |world| world.prompt(session, id));
        }
    }

    fn command(&mut self, session: SessionId, command: Command) {
        self.trace(format_args!("client {session} {command:?}"));
        if matches!(command, Command::Abort | Command::Cancel(_)) {
            self.count("cancel");
            self.history.cancelled.insert(session.clone());
        }
        self.request(&session, SessionRequest::Command(command), SimulatedClient::new(|_, _| ()));
    }

    fn answer_asks(&mut self, session: &SessionId) {
        for (_, ask) in self.store.sessions[session].state.summary.asks.clone() {
            let answer = match self.random.u8(..3) {
                0 => Answer::reject(None),
                1 => Answer::Approve { scope: Scope::Always },
                _ => Answer::Approve { scope: Scope::Once },
            };
            self.command(session.clone(), Command::Answer(ask.id, answer));
        }
    }

    pub fn answer_every_ask(&mut self) {
        for session in self.store.sessions.keys().cloned().collect::<Vec<_>>() {
            self.answer_asks(&session);
        }
    }

    fn fork(&mut self, source: &SessionId) {
        if self.store.sessions.len() == SESSIONS_MAX {
            return;
        }
        self.count("fork");
        let id = self.new_session_id();
        let (state, records) = fork(self.store.sessions[source].records.clone(), None, id.clone(), self.now).unwrap();
        assert!(!state.is_busy() && state.summary.asks.is_empty(), "a fork has work under way");
        self.store.sessions.insert(id, Stored::new(state, records));
    }

    fn watch(&mut self, session: SessionId) {
        self.watches.push(SimulatedWatch { session, seen: Vec::new(), attempt: 0, live: None });
        self.poll(self.watches.len() - 1);
    }

    fn poll(&mut self, number: usize) {
        self.read_live(number);
        if self.watches[number].live.is_none() {
            self.connect(number);
        }
        self.after(POLL_MS, move |world| world.poll(number));
    }

    fn read_live(&mut self, number: usize) {
        let watch = &mut self.watches[number];
        while let Some(live) = &watch.live {
            match live.try_recv() {
                Ok(batch) => watch.seen.extend_from_slice(batch.output_of::<Records>()),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => watch.live = None,
            }
        }
    }

    fn connect(&mut self, number: usize) {
        let (sender, receiver) = mpsc::channel();
        let watch = &mut self.watches[number];
        watch.attempt += 1;
        let session = watch.session.clone();
        let attempt = watch.attempt;
        let after = watch.seen.last().map_or(0, |record| record.seq);
        let client = SimulatedClient::new(move |world, head| {
            let watch = &mut world.watches[number];
            // A later attempt has taken this one's place.
            let Some(head) = head.ok().filter(|_| watch.attempt == attempt) else { return };
            let stored = world.store.sessions[&watch.session].records.iter();
            watch.seen.extend(stored.filter(|record| record.seq > after && record.seq <= head).cloned());
            watch.live = Some(receiver);
            if attempt > 1 {
                world.count("resumed watch");
            }
        });
        let projection = ProjectionKind::of::<Records>();
        self.request(
            &session,
            SessionRequest::Watch { after: Some(after), projection, watcher: Box::new(sender) },
            client,
        );
    }
}
