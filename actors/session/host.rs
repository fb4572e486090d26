//! The actor as the ownership machine's host.

use std::time::Duration;

use actix::fut::wrap_future;
use actix::{ActorContext, ActorFutureExt, AsyncContext, Context};
use tidecode_core::session::ownership::{Effect, Host, Input};
use tidecode_core::session::{Command, Record, Seq, Settings, State};
use tidecode_store::claims::Claim;

use super::{Requester, Runtime, Session, StopReason, database};
use crate::Error;
use crate::registry::Idle;

pub(super) struct ActorHost<'a> {
    pub runtime: &'a mut Runtime,
    pub context: &'a mut Context<Session>,
}

impl ActorHost<'_> {
    /// Runs `work`, and feeds its result to the machine.
    pub fn spawn(&mut self, work: impl Future<Output = Input<Requester>> + 'static) {
        self.context.spawn(wrap_future(work).map(|input, session: &mut Session, context| session.feed(input, context)));
    }
}

impl Host<Requester> for ActorHost<'_> {
    fn perform(&mut self, state: &State, effect: Effect) {
        let services = &self.runtime.services;
        let storage = &services.sessions.storage;
        let id = state.id().clone();
        match effect {
            Effect::Turn(effect) => self.start_work(state, effect),
            Effect::Load { after, since } => self.spawn(database::load(storage.clone(), id, after, since)),
            Effect::TakeClaim { after } => self.spawn(database::take_claim(storage, id, after)),
            Effect::Post(command) => self.spawn(database::post(storage, id, command)),
            Effect::Append(append) => self.spawn(database::append(services, state, append)),
            Effect::Release { epoch, drained, checkpoint } => {
                let checkpoint = checkpoint.then(|| Box::new(state.clone()));
                self.spawn(database::release(storage, Claim { session: id, epoch }, drained, checkpoint));
            }
            Effect::Delete => self.spawn(database::delete(storage, id)),
            Effect::MarkDamaged => self.spawn(database::mark_damaged(storage, id)),
            Effect::SetTimer { timer, after_ms } => {
                let fire = move |session: &mut Session, context: &mut _| session.feed(Input::Timer(timer), context);
                self.context.run_later(Duration::from_millis(after_ms), fire);
            }
            Effect::Idle => services.sessions.registry.do_send(Idle(id, self.runtime.received)),
            Effect::Stop(error) => {
                if let Some(error) = error {
                    tracing::error!(session = %id, "{error}");
                }
                self.runtime.ending = Some(StopReason::Failed);
                self.context.terminate();
            }
        }
    }

    fn show(&mut self, client: &mut Requester, state: &State) {
        if let Some(look) = client.look.take() {
            look(state);
        }
    }

    fn answer(&mut self, client: Requester, result: Result<Seq, Error>) {
        let _ = client.reply.send(result);
    }

    fn is_waiting(&self, client: &Requester) -> bool {
        !client.reply.is_closed()
    }

    fn observe(&mut self, state: &State, record: &Record) {
        let Runtime { trace, work, notices, .. } = &mut *self.runtime;
        trace.note(state, record);
        let notice = work.hooks.as_ref().and_then(|hooks| hooks.notice(state, &record.event));
        notices.extend(notice.map(|notice| (record.seq, notice)));
    }

    fn admit(&mut self, client: &mut Requester, state: &State, command: &Command) -> Result<(), Error> {
        let load = &self.runtime.services.load;
        match command {
            Command::Update(change @ Settings { rules: Some(_), .. }) => {
                load.sizes.check_session(state, change.rule_bytes()).map_err(Error::Invalid)
            }
            Command::Prompt { prompt, .. } if !command.is_done(state) => {
                load.sizes.check_session(state, prompt.bytes()).map_err(Error::Invalid)?;
                if self.is_closing() {
                    return Err(Error::unavailable("tidecode is shutting down; send the prompt again once it is back"));
                }
                let ahead = state.queue.len() + usize::from(state.turn.is_some());
                let slot = match client.slot.take().filter(|_| ahead == 0) {
                    Some(reserved) => Some(reserved),
                    None => load.admit(ahead, state.summary.user.as_ref())?,
                };
                self.runtime.slot = self.runtime.slot.take().or(slot);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn is_closing(&self) -> bool {
        self.runtime.services.closing.is_cancelled()
    }

    fn is_alive(&self, process: &str) -> bool {
        self.runtime.services.sessions.storage.presence.is_alive(process)
    }

    fn has_jobs(&self, state: &State) -> bool {
        self.runtime.services.jobs.has_any(state.id())
    }
}
