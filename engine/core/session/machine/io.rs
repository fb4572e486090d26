//! What goes into the machine and what comes out.

use std::any::Any;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::Error;
use crate::billing::{Charge, PartialReply, Rates};
use crate::model::{ModelKey, StreamEvent, Usage};
use crate::permission::{Approval, Rule};
use crate::preamble::PreambleFacts;
use crate::session::{
    Answer, Ask, AskId, CallId, Command, Content, Failure, MessageId, Millis, PathChange, ProcessId, Publication,
    RecipeChange, Record, SessionAction, SessionId, SizeLimits, State, Subject, Wholes,
};
use crate::tool::{Outcome, Progress, Spec, Traits};

/// The process that the machine runs in.
#[derive(Clone, Debug)]
pub struct Identity {
    pub process: Arc<str>,
    /// A server goes on with the turns that an earlier server accepted.
    pub server: bool,
    /// It is one of the nodes of a cluster.
    pub is_node: bool,
}

impl Identity {
    /// Whether the turn of a prompt that `process` accepted is this one's to run.
    pub fn runs(&self, process: &str, resumable: bool) -> bool {
        *self.process == *process || (self.server && resumable)
    }
}

/// Numbers the machine's requests for work, so that a late answer to one that it gave up is ignored.
pub type Ticket = u64;

pub enum TurnInput {
    Command(Command),
    /// The answer to `Effect::Prepare`.
    Prepared(Ticket, Result<Box<TurnConfig>, Failure>),
    /// Progress of a preparation that takes long, such as a model's download.
    Preparing(Ticket, String),
    Stream(Ticket, StreamUpdate),
    /// Follows `Effect::Summarise`: the session's background jobs that are running, each with its id and command.
    RunningJobs(Vec<(u32, String)>),
    /// The answer to `Effect::WakeForCache`.
    CacheDue(Ticket),
    /// The answer to `Effect::RefreshCache`.
    CacheRefreshed(Ticket, CacheRefresh),
    /// The answer to `Effect::RestoreFiles`.
    Restored(Result<RestoredFiles, Error>),
    Call(CallId, CallUpdate),
    Warning(String),
    /// The process that was to answer this queued prompt is gone.
    Orphaned(MessageId),
    /// The claim has just been taken: settle whatever its last holder left.
    Recover {
        draining: bool,
    },
    /// Finish the step, and start no other.
    Drain,
    /// The time for draining is over.
    Cut,
}

#[derive(Debug)]
pub enum StreamUpdate {
    /// What one read brought, or several in quick succession. The last of these ends with `Finished`.
    Events(Vec<StreamEvent>),
    /// Comes now and then once the provider has begun to answer, and just before that try fails.
    Partial(Box<PartialReply>),
    /// The request is sent again, so the events so far are discarded.
    Retry {
        attempt: u32,
        message: String,
        delay: Duration,
    },
    Failed(Failure),
}

#[derive(Debug)]
pub enum CacheRefresh {
    Counted(Charge),
    /// The connection was closed as the model began to answer.
    HungUp(Box<PartialReply>),
    /// With what the provider had answered by then.
    Failed(Option<Box<PartialReply>>),
}

#[derive(Debug, Default)]
pub struct RestoredFiles {
    /// The paths that could not be restored.
    pub left: Vec<PathBuf>,
    /// A new revision of each output that was restored.
    pub publications: Vec<Publication>,
}

/// What an executor reports.
pub enum CallUpdate {
    /// The call is allowed, and about to run.
    Cleared,
    Ask(Box<Approval>),
    Action(SessionAction),
    Progress(Progress),
    /// The call goes on running while this waits, and gets its answer by `TurnEffect::AnswerCall`.
    AskWhileRunning(Subject),
    /// The call waits for no answer any more.
    CloseAsk,
    SubagentStarted(SessionId),
    /// Every ask that waits in the subagent now.
    SubagentAsks(Vec<Ask>),
    SubagentAnswered(AskId, Answer),
    SubagentSpent(Usage, f64),
    /// The whole turn is to end.
    StopTurn(Failure),
    /// The blobs that these name are stored.
    Files(FilesUpdate),
    Finished(Box<Outcome>),
}

impl CallUpdate {
    pub fn is_last(&self) -> bool {
        matches!(self, Self::Ask(_) | Self::Action(_) | Self::Finished(_))
    }
}

#[derive(Debug)]
pub enum TurnEffect {
    /// Work out the turn config for this prompt, queued or running, passing over the first `fallback_index` models.
    Prepare {
        ticket: Ticket,
        prompt: MessageId,
        fallback_index: usize,
    },
    /// Ask the model for the next reply to `State::entries`.
    Request {
        ticket: Ticket,
        resources: Resources,
    },
    Summarise {
        ticket: Ticket,
        resources: Resources,
        source: SummarySource,
    },
    /// Replaces any earlier one.
    WakeForCache {
        ticket: Ticket,
        after_ms: Millis,
    },
    /// Send the last request again for next to no output, so that the provider keeps it cached.
    RefreshCache(Ticket),
    StopRequest,
    /// Start an executor: it checks the call and, if it is allowed, runs it.
    StartCall {
        id: CallId,
        resources: Resources,
    },
    /// Hand a running call the answer to its ask.
    AnswerCall {
        id: CallId,
        answer: Answer,
    },
    /// Make each of these changes whose file is as the change found it.
    RestoreFiles(Vec<PathChange>),
    /// Each executor is to stop its call and report what it has.
    CancelCalls,
    /// Save these rules for the project, in the commit of the answer that chose them.
    Remember(Vec<Rule>),
    /// A dead process left this command behind.
    EndProcess(ProcessId),
    /// Kill the session's background jobs.
    EndJobs,
    CancelSubagent {
        session: SessionId,
        prompt: MessageId,
    },
    /// The next prompt is another process's to answer.
    HandOver {
        prompt: MessageId,
        process: String,
    },
}

#[derive(Debug)]
pub enum SummarySource {
    /// `State::entries` as the model has them, which its cache holds. The text is added to the request for a summary.
    Conversation(String),
    /// A request of its own with this text.
    Text(String),
}

/// Takes the machine's output, in order.
pub trait Sink {
    /// `state` is the session just after the record.
    fn record(&mut self, state: &mut State, record: Record);

    fn effect(&mut self, effect: TurnEffect);
}

/// What a turn runs with, such as its tools and its model's client. The machine only keeps it, and hands it back.
pub type Resources = Arc<dyn Any + Send + Sync>;

/// What the machine must know of config, the agent and the model to run a turn.
#[derive(Clone, Debug)]
pub struct TurnConfig {
    pub resources: Resources,
    /// What [`State::unloaded_for_turn`] asked for.
    pub wholes: Wholes,
    pub agent: String,
    /// A shell command needs none.
    pub model: Option<ModelLimits>,
    /// 0 for the first choice of model, and then the number of the fallback.
    pub fallback_index: usize,
    pub has_fallback: bool,
    /// The context of the model that writes summaries, if that is another one.
    pub summariser_context: Option<u64>,
    /// The size of the system prompt and the tools.
    pub preamble_bytes: usize,
    /// Recorded with the next request. Its note, if any, comes before that.
    pub preamble_change: Option<(RecipeChange, Option<String>)>,
    /// The tools that only a note has defined, and that the model reaches through `call_tool`.
    pub added_tools: Vec<Spec>,
    pub preamble_facts: PreambleFacts,
    pub tools: Arc<HashMap<String, Traits>>,
    pub max_steps: u32,
    /// This many repeats bring a warning, and two more end the turn.
    pub repeats_max: usize,
    pub sizes: SizeLimits,
    pub compaction: CompactionRules,
    /// Joins the prompt that the turn config was made for, as that starts its turn or steers one.
    pub notes: Vec<Content>,
    /// Shown at the same moment.
    pub warnings: Vec<String>,
    /// Ends the prompt that starts the turn.
    pub environment: Option<EnvironmentNote>,
}

#[derive(Clone, Debug)]
pub struct EnvironmentNote {
    pub text: String,
    /// Of the facts that would outdate it.
    pub hash: String,
}

impl TurnConfig {
    /// Takes the notes and the warnings, which are used once.
    pub(super) fn take_additions(&mut self) -> (Vec<Content>, Vec<String>) {
        (std::mem::take(&mut self.notes), std::mem::take(&mut self.warnings))
    }
}

#[derive(Clone, Debug)]
pub struct ModelLimits {
    pub key: ModelKey,
    pub context: u64,
    pub output: u64,
    /// Those of the lowest tier of its price, if that is known.
    pub rates: Option<Rates>,
    /// A request with more tokens costs more for each.
    pub tier_edge: Option<u64>,
    /// How long the provider keeps a prompt cached after its last use, if that is known.
    pub cache_lifetime_ms: Option<Millis>,
}

impl ModelLimits {
    /// Whether the provider may still have a prompt that was last `used` then.
    pub fn may_have_cached(&self, used: Millis, now: Millis) -> bool {
        const UNKNOWN_LIFETIME_MS: Millis = 60 * 60 * 1000;
        now.saturating_sub(used) < self.cache_lifetime_ms.unwrap_or(UNKNOWN_LIFETIME_MS)
    }

    /// Where the price is not known, only the proportions count, which are those of most hosted models.
    pub fn rates_or_usual(&self) -> Rates {
        self.rates.unwrap_or(Rates { input: 1.0, output: 5.0, cache_read: 0.1, cache_write: 1.0 })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CompactionRules {
    pub auto: bool,
    pub mask: bool,
    /// Nothing is masked or summarised to save money.
    pub keep_history: bool,
    pub keep_tokens: Option<u64>,
    /// 0 is no limit.
    pub max_messages: usize,
}

#[derive(Debug, Default)]
pub struct FilesUpdate {
    pub changes: Vec<PathChange>,
    /// What the call may have done besides, which undo cannot take back.
    pub uncovered: Vec<String>,
    pub publications: Vec<Publication>,
    pub warnings: Vec<String>,
}
