//! The actor of one open session. It feeds the ownership machine and carries out what that decides.

mod database;
mod host;
mod restore;
mod trace;
mod work;

use std::collections::VecDeque;
use std::sync::Arc;

use actix::{Actor, ActorContext, Addr, Context, Handler, Message};
use tidecode_core::session::machine::{self as turn, CallUpdate};
use tidecode_core::session::ownership::{Input, Ownership};
use tidecode_core::session::{CallId, ProjectionKind, Seq, SessionId, State};
use tidecode_exec::Jobs;
use tidecode_sys::now;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::extension::HookNotice;
use crate::hub::{Hub, Publisher};
use crate::load::{Load, TurnSlot};
use crate::provider::Streamed;
use crate::registry::Failed;
use crate::sessions::Sessions;
use crate::setup::Preparer;
use host::ActorHost;
use trace::Trace;
use work::TurnWork;

/// What every Session of a process works with.
pub struct SessionServices {
    pub sessions: Sessions,
    pub hub: Addr<Hub>,
    pub preparer: Preparer,
    pub load: Arc<Load>,
    pub jobs: Jobs,
    pub closing: CancellationToken,
}

/// Whoever waits for a session's answer.
pub struct Requester {
    pub reply: oneshot::Sender<Result<Seq, Error>>,
    /// Set for a read.
    pub look: Option<Look>,
    /// Set for a prompt that has been admitted already.
    pub slot: Option<TurnSlot>,
}

type Look = Box<dyn FnOnce(&State) + Send>;

impl Requester {
    pub fn new() -> (Self, oneshot::Receiver<Result<Seq, Error>>) {
        let (reply, answer) = oneshot::channel();
        (Self { reply, look: None, slot: None }, answer)
    }
}

pub struct Session {
    machine: Ownership<Requester>,
    runtime: Runtime,
}

/// All that the machine's effects touch.
struct Runtime {
    services: Arc<SessionServices>,
    work: TurnWork,
    slot: Option<TurnSlot>,
    trace: Trace,
    /// For the hooks, each once its event is committed.
    notices: VecDeque<(Seq, HookNotice)>,
    /// How many messages have come from the Registry.
    received: u64,
    /// `None` while it runs, and after a panic.
    ending: Option<StopReason>,
}

#[derive(Clone, Copy, PartialEq)]
enum StopReason {
    Unloaded,
    Failed,
}

impl Actor for Session {
    type Context = Context<Self>;
}

impl Drop for Session {
    /// Also runs after a panic, which a supervisor would not notice.
    fn drop(&mut self) {
        let Runtime { services, ending, .. } = &self.runtime;
        if *ending != Some(StopReason::Unloaded) {
            let may_hold_claim = self.machine.has_claim() || *ending == Some(StopReason::Failed);
            services.sessions.registry.do_send(Failed { id: self.machine.state().id().clone(), may_hold_claim });
        }
    }
}

impl Session {
    pub fn new(services: Arc<SessionServices>, id: SessionId, broadcasts: &[ProjectionKind]) -> Self {
        let work = TurnWork::new(&id);
        let mut machine = Ownership::new(id, services.sessions.me.clone(), now());
        for projection in broadcasts {
            machine.broadcast(*projection, Box::new(Publisher(services.hub.clone())));
        }
        let runtime = Runtime {
            trace: Trace::new(Arc::clone(&services.load)),
            services,
            work,
            slot: None,
            notices: VecDeque::new(),
            received: 0,
            ending: None,
        };
        Self { machine, runtime }
    }

    fn feed(&mut self, input: Input<Requester>, context: &mut Context<Self>) {
        let Self { machine, runtime } = self;
        machine.handle(input, now(), &mut ActorHost { runtime, context });
        while let Some((_, notice)) = runtime.notices.pop_front_if(|(seq, _)| *seq <= machine.stored()) {
            notice.send();
        }
        if !machine.turn().is_working() {
            runtime.work.stop();
        }
        if !machine.turn().is_active() {
            runtime.slot = None;
        } else if runtime.slot.is_none() {
            runtime.slot = Some(runtime.services.load.slot(machine.state().summary.user.as_ref()));
        }
    }
}

/// What comes through the Registry.
#[derive(Message)]
#[rtype(result = "()")]
pub enum Routed {
    Input(Input<Requester>),
    /// Sends this projection's batches to the Hub from now on. Dropping the requester acknowledges that.
    Broadcast(ProjectionKind, Requester),
    Unload,
}

impl Handler<Routed> for Session {
    type Result = ();

    fn handle(&mut self, message: Routed, context: &mut Context<Self>) {
        self.runtime.received += 1;
        match message {
            Routed::Input(input) => self.feed(input, context),
            Routed::Broadcast(projection, _client) => {
                self.machine.broadcast(projection, Box::new(Publisher(self.runtime.services.hub.clone())));
            }
            Routed::Unload => {
                self.runtime.ending = Some(StopReason::Unloaded);
                context.stop();
            }
        }
    }
}

impl Handler<Streamed> for Session {
    type Result = ();

    fn handle(&mut self, Streamed { ticket, update }: Streamed, context: &mut Context<Self>) {
        self.feed(Input::Turn(turn::TurnInput::Stream(ticket, update)), context);
    }
}

/// What comes from the session's own work.
#[derive(Message)]
#[rtype(result = "()")]
pub struct WorkReport(pub Input<Requester>);

impl WorkReport {
    pub fn of_call(call: &CallId, update: CallUpdate) -> Self {
        Self(Input::Turn(turn::TurnInput::Call(call.clone(), update)))
    }
}

impl Handler<WorkReport> for Session {
    type Result = ();

    fn handle(&mut self, WorkReport(input): WorkReport, context: &mut Context<Self>) {
        if let Input::Turn(turn::TurnInput::Call(id, update)) = &input
            && update.is_last()
        {
            self.runtime.work.forget_call(id);
        }
        self.feed(input, context);
    }
}
