//! The actor of one running call: it prepares the call, has it judged, and runs it.

mod extend;
mod files;
mod offers;
mod questions;
mod rights;
mod saved;
mod subagent;

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use futures::channel::mpsc;
use tidecode_config::Paths;
use tidecode_core::permission::{Approval, Clearance, Intent, Need, ReadFilter, Verdict};
use tidecode_core::session::machine::CallUpdate;
use tidecode_core::session::ownership::Input;
use tidecode_core::session::{
    Answer, CallId, Failure, FailureKind, MessageId, PublishedFile, Scope, SessionId, State, Subject,
};
use tidecode_core::tool::{Class, Detail, Outcome};
use tidecode_exec::{Asker, CallControl, CommandTerms, Placement};
use tidecode_extension::DirInstructions;
use tidecode_tools::{self as tools, Job, Prepared};
use tidecode_workspace::Snapshots;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use crate::editors::Editors;
use crate::exec::Backends;
use crate::factory::SessionFactory;
use crate::judge::{Consent, Judge};
use crate::load::Load;
use crate::session::{Requester, Session, WorkReport};
use crate::sessions::Sessions;
use crate::setup::TurnResources;
use crate::workspace::check_directory;
use offers::LaterCall;
pub use rights::SessionRights;

/// How long a cancelled job has to stop and hand in what it has.
pub const CANCEL_GRACE: Duration = Duration::from_secs(5);

/// What every executor of a process works with.
pub struct CallServices {
    pub paths: Paths,
    pub sessions: Sessions,
    pub factory: Arc<SessionFactory>,
    pub backends: Arc<Backends>,
    pub snapshots: Snapshots,
    pub editors: Arc<Editors>,
    pub load: Arc<Load>,
    pub closing: CancellationToken,
}

/// All that an executor needs to know of its call.
pub struct CallContext {
    services: Arc<CallServices>,
    setup: Arc<TurnResources>,
    session: Addr<Session>,
    step: MessageId,
    call: CallId,
    tool: String,
    arguments: String,
    /// What the user saw and said yes to.
    approved: Option<Approval>,
    /// The same, if the yes was to the whole reply. The call may have come to do something else since.
    approved_ahead: Option<Approval>,
    later_calls: Vec<LaterCall>,
    /// The call began before a restart, and this is its child session.
    subagent: Option<SessionId>,
    context: tools::Context,
    session_rights: SessionRights,
    /// The epoch of the model's view of the session.
    epoch: u64,
    /// The instructions of the directories above the file that the call reads or edits.
    instructions: Vec<DirInstructions>,
    outputs: Arc<Vec<PublishedFile>>,
    cancel: CancellationToken,
}

/// Dropping it cancels the call.
pub struct CallGuard(Addr<ToolExecutor>, mpsc::Sender<Answer>);

impl CallGuard {
    pub fn answer(&mut self, answer: Answer) {
        // A call has one ask open at a time, so this fails only if the call has ended.
        let _ = self.1.try_send(answer);
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.0.do_send(Cancel);
    }
}

struct ToolExecutor {
    session: Addr<Session>,
    call: CallId,
    cancel: CancellationToken,
    /// Sent when the actor ends, however it ends, so that the turn never waits in vain.
    final_update: Option<CallUpdate>,
}

impl Actor for ToolExecutor {
    type Context = Context<Self>;
}

impl Drop for ToolExecutor {
    fn drop(&mut self) {
        self.cancel.cancel();
        let update = self.final_update.take().unwrap_or_else(|| finished(crashed()));
        self.session.do_send(WorkReport::of_call(&self.call, update));
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Cancel;

impl Handler<Cancel> for ToolExecutor {
    type Result = ();

    fn handle(&mut self, _: Cancel, context: &mut Context<Self>) {
        self.cancel.cancel();
        context.run_later(CANCEL_GRACE, |executor, context| {
            executor.final_update = Some(finished(Outcome::cut_short()));
            context.stop();
        });
    }
}

fn finished(outcome: Outcome) -> CallUpdate {
    CallUpdate::Finished(Box::new(outcome))
}

fn interrupted(note: &str) -> Outcome {
    Outcome::stopped(Detail::Interrupted, note)
}

fn crashed() -> Outcome {
    Outcome::failed("The tool stopped unexpectedly. It may have had part of its effect.")
}

async fn unless_cancelled<T>(cancel: &CancellationToken, work: impl Future<Output = T>) -> Result<T, Outcome> {
    cancel.run_until_cancelled(work).await.ok_or_else(Outcome::not_run)
}

impl CallContext {
    pub fn new(setup: Arc<TurnResources>, state: &State, id: &CallId, session: Addr<Session>) -> Option<Self> {
        let step = state.step()?;
        let call = step.call(id)?;
        let approved = match (call.ask.as_ref().map(|ask| &ask.subject), &call.answer) {
            (Some(Subject::Approval(approval)), Some(Answer::Approve { scope })) if *scope != Scope::Covered => {
                Some(Approval::clone(approval))
            }
            _ => None,
        };
        let documents = setup.services.sessions.storage.documents(state);
        Some(Self {
            services: Arc::clone(&setup.services),
            setup,
            session,
            step: step.id.clone(),
            call: id.clone(),
            tool: call.tool.clone(),
            arguments: call.arguments.clone(),
            approved,
            approved_ahead: offers::approved_ahead(step, id),
            later_calls: offers::calls_after(step, id),
            subagent: call.subagent.clone(),
            context: tools::Context {
                session: state.id().clone(),
                directory: state.summary.directory.clone(),
                seen: Arc::clone(&state.seen),
                editor: None,
                documents,
            },
            session_rights: SessionRights::of(state),
            epoch: state.view.instructions_epoch,
            instructions: Vec::new(),
            outputs: Arc::clone(&state.files.outputs),
            cancel: CancellationToken::new(),
        })
    }

    pub fn start(self, step: &Span) -> CallGuard {
        let span = tracing::info_span!(parent: step, "call", tool = self.tool, id = %self.call);
        let (answer, answers) = mpsc::channel(1);
        let executor = ToolExecutor::create(|context| {
            let session = self.session.clone();
            let call = self.call.clone();
            let cancel = self.cancel.clone();
            let executor = ToolExecutor { session, call, cancel, final_update: None };
            let work = async move {
                let started = Instant::now();
                let final_update = self.execute(answers).await.unwrap_or_else(finished);
                let ms = started.elapsed().as_millis();
                match &final_update {
                    CallUpdate::Finished(outcome) => tracing::info!(ms, status = ?outcome.status, "call finished"),
                    _ => tracing::info!(ms, "call handed to its session"),
                }
                final_update
            };
            context.spawn(work.instrument(span).into_actor(&executor).map(|final_update, executor, context| {
                executor.final_update = Some(final_update);
                context.stop();
            }));
            executor
        });
        CallGuard(executor, answer)
    }

    /// An error is the outcome of a call that did not get to run.
    async fn execute(mut self, answers: mpsc::Receiver<Answer>) -> Result<CallUpdate, Outcome> {
        if self.stop_turn_if_directory_is_gone() {
            return Err(Outcome::not_run());
        }
        let cancel = self.cancel.clone();
        let (class, Prepared { intent, job }) = unless_cancelled(&cancel, self.prepare()).await??;
        let reservation = unless_cancelled(&cancel, self.reserve_child(&job)).await??;
        let is_command = intent.needs.iter().any(|need| matches!(need, Need::Command { .. }));
        let reach = files::Reach::of(&intent, class);
        let (verdict, placement) = unless_cancelled(&cancel, self.judge_with_hooks(intent)).await??;
        let (readable, terms) = match verdict {
            Verdict::Allow(Clearance { readable, policy, .. }) => {
                (readable, CommandTerms { placement, policy: Some(policy) })
            }
            Verdict::Ask(approval) => {
                self.warn_before_asking(reach).await;
                return Ok(CallUpdate::Ask(approval));
            }
            Verdict::Deny(reason) => return Err(Outcome::stopped(Detail::Denied, reason)),
        };
        let mut env = self.setup.project.config.exec.forwarded();
        env.extend(unless_cancelled(&cancel, self.hooks_before(is_command)).await??);
        let _permit = if is_command {
            Some(unless_cancelled(&cancel, self.services.load.commands.acquire()).await?)
        } else {
            None
        };
        let recording = self.start_recording(reach, &readable).await;
        let mut outcome = match job {
            Job::Delegate(task) => self.delegate(task, reservation).await?,
            Job::Session(action) => return Ok(CallUpdate::Action(action)),
            Job::Async(job) => {
                let run = self.begin_run(class, readable.clone(), env).await?;
                self.with_questions(answers, |asker| job(CallControl { asker, terms, ..run })).await
            }
            Job::Blocking(job) => {
                let run = self.begin_run(class, readable.clone(), env).await?;
                tokio::task::spawn_blocking(|| job(run)).await.map_err(|_| crashed())?
            }
        };
        if !outcome.images.is_empty() {
            outcome = tokio::task::spawn_blocking(|| with_fitting_images(outcome)).await.map_err(|_| crashed())?;
        }
        self.hooks_after(&mut outcome).await;
        self.save_whole(&mut outcome).await;
        self.add_instructions(&mut outcome, &readable);
        self.finish_recording(recording, &mut outcome).await;
        // The call has run, so its own outcome stands even if the turn ends here.
        self.stop_turn_if_directory_is_gone();
        Ok(finished(outcome))
    }

    /// Returns whether it is gone.
    fn stop_turn_if_directory_is_gone(&self) -> bool {
        // Moving a session moves its subagents too.
        let to_move = self.session_rights.parent.as_ref().unwrap_or(&self.context.session);
        let Err(error) = check_directory(&self.services.paths, to_move, &self.context.directory) else {
            return false;
        };
        self.report(CallUpdate::StopTurn(Failure::new(FailureKind::Setup, error.to_string())));
        true
    }

    async fn prepare(&mut self) -> Result<(Class, Prepared), Outcome> {
        let editor = self.services.editors.of(&self.services.sessions, &self.context.session).await;
        self.context.editor = editor.map_err(|_| Outcome::not_run())?;
        let toolbox = &self.setup.tool_set.toolbox;
        let tool = toolbox.get(&self.tool).cloned().ok_or_else(|| self.setup.no_such_tool(&self.tool))?;
        self.tool.clone_from(&tool.spec().name);
        if tool.class() == Class::ReadOnly {
            self.open_saved_outputs().await;
        }
        let arguments =
            if self.setup.hooks.is_some() { self.arguments.clone() } else { std::mem::take(&mut self.arguments) };
        let class = tool.class();
        let context = self.context.clone();
        let setup = Arc::clone(&self.setup);
        let epoch = self.epoch;
        // The map is copy-on-write: while it is held here, the session would copy it for each change.
        self.context.seen = Arc::default();
        let prepare = move || -> Result<_, String> {
            let prepared =
                tool.prepare(serde_json::from_str(&arguments).map_err(|error| error.to_string())?, &context)?;
            Ok((extend::instructions(&setup, &prepared.intent, &context, epoch), prepared))
        };
        let prepared;
        (self.instructions, prepared) =
            tokio::task::spawn_blocking(prepare).await.map_err(|_| crashed())?.map_err(Outcome::failed)?;
        if self.approved.as_ref().is_some_and(|approved| approved.preview != prepared.intent.preview) {
            return Err(Outcome::failed(
                "Not run: a file changed while the call waited for approval, so it would no longer do what was \
                 approved. Read the file again.",
            ));
        }
        Ok((class, prepared))
    }

    async fn judge(&self, intent: Intent) -> Result<(Verdict, Placement), Outcome> {
        let project = &self.setup.project;
        let rights = self.session_rights.rights(&self.services.sessions, &self.services.paths, project).await;
        let rights = Arc::new(rights.map_err(|reason| Outcome::stopped(Detail::Denied, reason))?);
        let backends = &self.services.backends;
        let judge = Judge { project, broker: &self.setup.broker, backends, directory: &self.context.directory, rights };
        let consent = match &self.approved {
            Some(approval) => Consent::to(approval),
            None if self.subagent.is_some() => Consent::Given,
            None => Consent::None,
        };
        let again = self.approved_ahead.as_ref().map(|shown| (shown, intent.clone()));
        let mut judged = judge.decide(intent, consent).await.map_err(|_| crashed())?;
        if let Verdict::Ask(approval) = &mut judged.0 {
            if let Some((shown, intent)) = again.filter(|(shown, _)| shown.asks_the_same_as(approval)) {
                return judge.decide(intent, Consent::to(shown)).await.map_err(|_| crashed());
            }
            self.add_offers(&judge, approval).await;
        }
        Ok(judged)
    }

    /// Tells the session that the call starts. A call with side effects waits until that is committed.
    async fn begin_run(
        &self,
        class: Class,
        readable: ReadFilter,
        env: Vec<(String, String)>,
    ) -> Result<CallControl, Outcome> {
        self.report_and_wait(CallUpdate::Cleared, class != Class::ReadOnly).await?;
        let session = self.session.clone();
        let call = self.call.clone();
        let report = move |progress| session.do_send(WorkReport::of_call(&call, CallUpdate::Progress(progress)));
        Ok(CallControl {
            cancel: self.cancel.clone(),
            readable,
            report: Box::new(report),
            env,
            asker: Asker::default(),
            terms: CommandTerms::default(),
        })
    }

    async fn report_and_wait(&self, update: CallUpdate, durable: bool) -> Result<(), Outcome> {
        let (client, go_ahead) = Requester::new();
        self.session.do_send(WorkReport(Input::Call { id: self.call.clone(), update, durable, client }));
        let may_run = go_ahead.await.is_ok_and(|stored| stored.is_ok()) && !self.cancel.is_cancelled();
        if may_run { Ok(()) } else { Err(Outcome::not_run()) }
    }

    fn report(&self, update: CallUpdate) {
        self.session.do_send(WorkReport::of_call(&self.call, update));
    }
}

fn with_fitting_images(mut outcome: Outcome) -> Outcome {
    for note in outcome.images.iter_mut().filter_map(tidecode_workspace::images::fit) {
        tidecode_core::tool::add_note(&mut outcome.output, note);
    }
    outcome
}
