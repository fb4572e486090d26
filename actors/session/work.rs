//! Performing the turn machine's effects.

use std::collections::HashMap;
use std::sync::Arc;

use actix::fut::wrap_future;
use actix::{ActorFutureExt, AsyncContext};
use tidecode_core::session::machine::{self as turn, Resources, StreamUpdate, Ticket, TurnEffect};
use tidecode_core::session::ownership::Input;
use tidecode_core::session::{CallId, MessageId, State};
use tidecode_provider::{Model, RequestBody, RequestEncoder};
use tidecode_sys::process;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::host::ActorHost;
use super::restore::Restore;
use super::{Session, WorkReport};
use crate::executor::{CallContext, CallGuard};
use crate::extension::Hooks;
use crate::provider::StreamGuard;
use crate::setup::{self, TurnRequest, TurnResources};
use crate::title;

/// What runs on the session's behalf. Dropping it stops it all.
#[derive(Default)]
pub struct TurnWork {
    encoder: RequestEncoder,
    /// Those of the latest turn, which also hear of its end.
    pub hooks: Option<Hooks>,
    preparation: Option<DropGuard>,
    stream: Option<StreamGuard>,
    calls: HashMap<CallId, CallGuard>,
}

impl TurnWork {
    pub fn stop(&mut self) {
        self.preparation = None;
        self.stream = None;
        self.calls = HashMap::new();
    }

    pub fn forget_call(&mut self, id: &CallId) {
        self.calls.remove(id);
    }
}

fn setup_of(resources: Resources) -> Arc<TurnResources> {
    resources.downcast().expect("the machine hands back what the preparer gave it")
}

impl ActorHost<'_> {
    pub(super) fn start_work(&mut self, state: &State, effect: TurnEffect) {
        let services = &self.runtime.services;
        let work = &mut self.runtime.work;
        match effect {
            TurnEffect::Prepare { ticket, prompt, fallback_index } => {
                self.prepare(state, ticket, &prompt, fallback_index)
            }
            TurnEffect::Request { ticket, resources } => {
                let setup = setup_of(resources);
                let model = setup.model.clone().expect("only a shell command runs without a model");
                let body = work.encoder.body(&model, &setup.tool_set.preamble, state.view.epoch, state.entries());
                self.request(state, ticket, (model, body));
            }
            TurnEffect::Summarise { ticket, resources, text } => {
                match setup_of(resources).side_request(setup::SUMMARISER, text) {
                    Ok(request) => self.request(state, ticket, request),
                    Err(error) => {
                        let failed = turn::TurnInput::Stream(ticket, StreamUpdate::Failed(setup::unusable(error)));
                        self.spawn(std::future::ready(Input::Turn(failed)));
                    }
                }
            }
            TurnEffect::StopRequest => work.stream = None,
            TurnEffect::StartCall { id, resources } => {
                if let Some(call) = CallContext::new(setup_of(resources), state, &id, self.context.address()) {
                    work.calls.insert(id, call.start(self.runtime.trace.step_span()));
                }
            }
            TurnEffect::AnswerCall { id, answer } => {
                if let Some(call) = work.calls.get_mut(&id) {
                    call.answer(answer);
                }
            }
            TurnEffect::CancelCalls => work.calls.clear(),
            TurnEffect::RestoreFiles(changes) => {
                let restore = Restore::new(services, state, changes);
                self.spawn(async move { Input::Turn(turn::TurnInput::Restored(restore.run().await)) });
            }
            TurnEffect::EndProcess(leader) => process::end_group(&leader),
            TurnEffect::EndJobs => services.jobs.end_session(state.id()),
            TurnEffect::CancelSubagent { session, prompt } => {
                let sessions = services.sessions.clone();
                actix::spawn(async move { sessions.cancel(&session, &prompt).await });
            }
            // The ownership machine deals with these.
            TurnEffect::Remember(_) | TurnEffect::HandOver { .. } => {}
        }
    }

    fn prepare(&mut self, state: &State, ticket: Ticket, prompt: &MessageId, fallback_index: usize) {
        let Some(wanted) = TurnRequest::of(state, prompt, fallback_index) else { return };
        let services = Arc::clone(&self.runtime.services);
        let session = self.context.address();
        let report =
            move |message| session.do_send(WorkReport(Input::Turn(turn::TurnInput::Preparing(ticket, message))));
        let given_up = CancellationToken::new();
        self.runtime.work.preparation = Some(given_up.clone().drop_guard());
        let prepared = Box::pin(async move { services.preparer.prepare(wanted, &report, &given_up).await });
        self.context.spawn(wrap_future(prepared).map(move |prepared, session: &mut Session, context| {
            if let Some(turn_config) = prepared.as_ref().ok().filter(|_| session.machine.turn().awaits(ticket)) {
                let setup = setup_of(Arc::clone(&turn_config.resources));
                let services = &session.runtime.services;
                title::improve(&services.preparer.providers, &services.sessions, &setup, session.machine.state());
                session.runtime.work.hooks.clone_from(&setup.hooks);
            }
            session.feed(Input::Turn(turn::TurnInput::Prepared(ticket, prepared)), context);
        }));
    }

    fn request(&mut self, state: &State, ticket: Ticket, request: (Arc<Model>, RequestBody)) {
        let providers = &self.runtime.services.preparer.providers;
        let updates = self.context.address().recipient();
        self.runtime.work.stream = Some(providers.stream(&state.summary, request, updates, ticket));
    }
}
