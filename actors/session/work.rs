//! Performing the turn machine's effects.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use actix::fut::wrap_future;
use actix::{ActorFutureExt, AsyncContext, SpawnHandle};
use tidecode_core::session::machine::{self as turn, Resources, StreamUpdate, SummarySource, Ticket, TurnEffect};
use tidecode_core::session::ownership::Input;
use tidecode_core::session::{CallId, MessageId, SessionId, State};
use tidecode_provider::{Model, Preamble, RequestBody, RequestEncoder};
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
pub struct TurnWork {
    encoder: RequestEncoder,
    /// What the latest request was made with. A turn that waits on an ask has let go of its resources.
    last_request: Option<(Arc<Model>, Arc<Preamble>)>,
    cache_timer: Option<SpawnHandle>,
    /// Those of the latest turn, which also hear of its end.
    pub hooks: Option<Hooks>,
    preparation: Option<DropGuard>,
    stream: Option<StreamGuard>,
    calls: HashMap<CallId, CallGuard>,
}

impl TurnWork {
    pub fn new(session: &SessionId) -> Self {
        Self {
            encoder: RequestEncoder::with_cache_key(session.as_str()),
            last_request: None,
            cache_timer: None,
            hooks: None,
            preparation: None,
            stream: None,
            calls: HashMap::new(),
        }
    }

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
        if matches!(effect, TurnEffect::Request { .. } | TurnEffect::Summarise { .. }) {
            work.encoder.mark_entries(state.masked_ends());
        }
        match effect {
            TurnEffect::Prepare { ticket, prompt, fallback_index } => {
                self.prepare(state, ticket, &prompt, fallback_index)
            }
            TurnEffect::Request { ticket, resources } => {
                let setup = setup_of(resources);
                let model = setup.model.clone().expect("only a shell command runs without a model");
                let body = work.encoder.body(&model, &setup.preamble, state.view.epoch, state.entries());
                work.last_request = Some((Arc::clone(&model), Arc::clone(&setup.preamble)));
                self.request(state, ticket, (model, body));
            }
            TurnEffect::Summarise { ticket, resources, source } => {
                self.summarise(state, ticket, &setup_of(resources), source)
            }
            TurnEffect::WakeForCache { ticket, after_ms } => {
                let wake = move |session: &mut Session, context: &mut _| {
                    session.feed(Input::Turn(turn::TurnInput::CacheDue(ticket)), context);
                };
                let timer = self.context.run_later(Duration::from_millis(after_ms), wake);
                if let Some(earlier) = work.cache_timer.replace(timer) {
                    self.context.cancel_future(earlier);
                }
            }
            TurnEffect::RefreshCache(ticket) => self.refresh_cache(state, ticket),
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

    fn summarise(&mut self, state: &State, ticket: Ticket, setup: &TurnResources, source: SummarySource) {
        let jobs = turn::TurnInput::RunningJobs(self.runtime.services.jobs.running(state.id()));
        self.spawn(std::future::ready(Input::Turn(jobs)));
        let request = match source {
            SummarySource::Conversation(text) => setup.summary_request(state, self.runtime.work.encoder.clone(), &text),
            SummarySource::Text(text) => setup.side_request(setup::SUMMARISER, text),
        };
        match request {
            Ok(request) => self.request(state, ticket, request),
            Err(error) => {
                let failed = turn::TurnInput::Stream(ticket, StreamUpdate::Failed(setup::unusable(error)));
                self.spawn(std::future::ready(Input::Turn(failed)));
            }
        }
    }

    /// The step that waits is not yet among the entries, so they are still those of its request.
    fn refresh_cache(&mut self, state: &State, ticket: Ticket) {
        let work = &mut self.runtime.work;
        let Some((model, preamble)) = work.last_request.clone() else { return };
        let limited = preamble.for_refresh(&model).map(Arc::new);
        let body = work.encoder.body(&model, limited.as_ref().unwrap_or(&preamble), state.view.epoch, state.entries());
        let providers = &self.runtime.services.preparer.providers;
        let refresh = providers.refresh_cache(&state.summary, (model, body), limited.is_some());
        self.spawn(async move { Input::Turn(turn::TurnInput::CacheRefreshed(ticket, refresh.await)) });
    }

    fn request(&mut self, state: &State, ticket: Ticket, request: (Arc<Model>, RequestBody)) {
        let providers = &self.runtime.services.preparer.providers;
        let updates = self.context.address().recipient();
        self.runtime.work.stream = Some(providers.stream(&state.summary, request, updates, ticket));
    }
}
