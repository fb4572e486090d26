//! The journal's events. This is the storage format: add to it, and change nothing.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::prompt::is_default;
use super::{
    Answer, Ask, AskId, Attachment, BlobId, CallId, Content, Failure, MessageId, Millis, PathChange, ProcessId, Prompt,
    Publication, RecipeChange, Relocation, Seq, SessionId, Settings, Todo, UserName,
};
use crate::billing::{Billing, UsageCause};
use crate::model::{Finish, ModelKey, Usage};
use crate::preamble::RequestFacts;
use crate::tool::{Label, Outcome};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    pub time: Millis,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// Always first.
    SessionCreated {
        directory: PathBuf,
        parent: Option<SessionId>,
        #[serde(default, skip_serializing_if = "is_default")]
        user: Option<UserName>,
        settings: Settings,
    },
    SessionUpdated {
        settings: Settings,
    },
    /// The session works in another directory from now on.
    SessionMoved {
        relocation: Relocation,
    },
    /// What a model's title has cost. The title itself comes as an update.
    TitleWritten {
        usage: Usage,
        cost: f64,
        #[serde(default, skip_serializing_if = "is_default")]
        billing: Billing,
    },
    /// All before this was copied from another session, which has paid for it.
    Forked,
    /// Shown to watchers, never stored: the journal goes with its session.
    SessionDeleted,

    /// The prompt waits for its turn, which runs in the `process` that accepted it. `resumable` says
    /// that this was a server, so that the next server may take its place.
    PromptQueued {
        prompt: Box<Prompt>,
        process: String,
        resumable: bool,
    },
    /// It gets no turn. Its text stays in the history, out of the model's sight.
    PromptWithdrawn {
        message_id: MessageId,
    },
    /// It joined the history without a turn.
    PromptNoted {
        message_id: MessageId,
    },
    /// It joined the running turn. `notes` join its content.
    UserSteered {
        message_id: MessageId,
        text: String,
        #[serde(default, skip_serializing_if = "is_default")]
        notes: Vec<Content>,
    },
    /// The engine told the model something between two steps.
    NoteAdded {
        message_id: MessageId,
        text: String,
    },

    /// `notes` join the prompt's content.
    TurnStarted {
        turn_id: MessageId,
        model: ModelKey,
        agent: String,
        #[serde(default, skip_serializing_if = "is_default")]
        notes: Vec<Content>,
        /// One of the notes tells the model that it is in plan mode.
        #[serde(default, skip_serializing_if = "is_default")]
        plans: bool,
        /// Set if the last note tells the model its environment: a hash of the facts that would outdate that note.
        #[serde(default, skip_serializing_if = "is_default")]
        environment: Option<String>,
    },
    /// `iteration` counts the turn's steps from 1. `request` is left out where it is as it was.
    StepStarted {
        message_id: MessageId,
        model: ModelKey,
        iteration: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        preamble: Option<RecipeChange>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        request: Option<Box<RequestFacts>>,
    },

    TextDelta {
        text: String,
    },
    ReasoningDelta {
        text: String,
    },
    #[serde(rename = "reasoning_sealed")]
    ReasoningSigned {
        #[serde(rename = "seal")]
        thought_signature: Value,
    },
    ToolCallStarted {
        call_id: CallId,
        tool: String,
        /// Left out for the tools that every version knows.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        label: Option<Box<Label>>,
    },
    /// Comes once, with all the arguments as the model wrote them.
    ToolCallArgsDelta {
        call_id: CallId,
        arguments: String,
        #[serde(default, skip_serializing_if = "is_default", rename = "seal")]
        thought_signature: Option<Value>,
        /// If the model made the call through `call_tool`: the arguments that it gave that tool.
        #[serde(default, skip_serializing_if = "is_default")]
        wrapped: Option<String>,
    },
    /// The reply so far does not count, and its last `discarded` parts are removed. After a crash they stay
    /// on show until the step is tried again.
    StreamInterrupted {
        discarded: u32,
    },
    /// The request will be sent again at the time `next`.
    RetryScheduled {
        attempt: u32,
        message: String,
        next: Millis,
    },
    /// The model's reply is whole. Its calls come next.
    ReplyFinished {
        finish: Finish,
        usage: Usage,
        cost: f64,
        #[serde(default, skip_serializing_if = "is_default")]
        billing: Billing,
    },

    ApprovalRequired {
        ask: Ask,
    },
    PlanProposed {
        ask: Ask,
    },
    UserQuestionsAsked {
        ask: Ask,
    },
    ApprovalDecided {
        ask_id: AskId,
        call_id: CallId,
        answer: Answer,
    },
    PlanDecided {
        ask_id: AskId,
        call_id: CallId,
        answer: Answer,
    },
    UserQuestionsAnswered {
        ask_id: AskId,
        call_id: CallId,
        answer: Answer,
    },

    /// From here on the call may have had effects, and is never started again.
    ToolCallRunning {
        call_id: CallId,
    },
    CommandSpawned {
        call_id: CallId,
        process: ProcessId,
    },
    /// The latest lines of a running command. Each replaces the one before.
    CommandOutput {
        call_id: CallId,
        tail: String,
    },
    SubagentStarted {
        call_id: CallId,
        session: SessionId,
    },
    /// A cost that belongs to no reply. Format 1 gave no `cause`.
    UsageAdded {
        usage: Usage,
        cost: f64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cause: Option<UsageCause>,
        #[serde(default, skip_serializing_if = "is_default")]
        billing: Billing,
    },
    ToolCallCompleted {
        call_id: CallId,
        #[serde(flatten)]
        outcome: Box<Outcome>,
    },
    TaskPlanUpdated {
        todos: Vec<Todo>,
    },
    /// The step has changed the mode, and perhaps the agent. Kept for undo: the change itself comes as an update.
    ModeSwitched {
        before: Box<Settings>,
        after: Box<Settings>,
    },
    /// Every call of the step has its outcome.
    StepFinished {
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
    },

    Warning {
        message: String,
    },
    /// From now on the model sees a note in place of each tool output before this message, but for the `spared` ones.
    ContextTruncated {
        before: MessageId,
        #[serde(default, skip_serializing_if = "is_default")]
        spared: Vec<CallId>,
        /// These later ones are masked too, since they were fetched again.
        #[serde(default, skip_serializing_if = "is_default")]
        superseded: Vec<CallId>,
        /// Set while more results than usual are to stay.
        #[serde(default, skip_serializing_if = "is_default")]
        window_tokens: Option<u64>,
        /// It brings masked results back.
        #[serde(default, skip_serializing_if = "is_default")]
        restores: bool,
    },
    /// It never sees these results of the latest step, which did not fit its context together.
    ResultsDropped {
        call_ids: Vec<CallId>,
    },
    /// From now on it sees a note in place of each image so far.
    ImagesDropped,
    /// From now on it gets none of its reasoning so far back.
    ReasoningDropped,
    CompactionStarted {
        auto: bool,
    },
    /// With a summary, the model sees that in place of all that comes before `kept_from`.
    CompactionFinished {
        compacted: bool,
        summary: Option<Box<Compaction>>,
        usage: Usage,
        cost: f64,
        #[serde(default, skip_serializing_if = "is_default")]
        billing: Billing,
    },
    /// The messages leave the history.
    MessagesRemoved {
        message_ids: Vec<MessageId>,
    },

    /// What the call did to files, kept for undo.
    FilesChanged {
        call_id: CallId,
        changes: Vec<PathChange>,
        /// What it may have done besides, which undo cannot take back.
        #[serde(default, skip_serializing_if = "is_default")]
        uncovered: Vec<String>,
    },
    /// From now on this message and all later ones are undone, or else none is. The files in `left` were not restored.
    Reverted {
        message_id: Option<MessageId>,
        #[serde(default, skip_serializing_if = "is_default")]
        left: Vec<PathBuf>,
    },
    OutputPublished {
        publication: Publication,
    },
    Attached {
        attachment: Attachment,
    },

    /// Stored, and never shown: a large event with its texts cut. `blob` holds the whole, which has `bytes`.
    Abridged {
        event: Box<Event>,
        blob: BlobId,
        bytes: usize,
    },

    /// The turn ends with this once its calls have stopped, whichever process has it by then.
    TurnStopping {
        failure: Failure,
    },
    TurnCompleted {
        usage: Usage,
        cost: f64,
    },
    TurnCancelled {
        usage: Usage,
        cost: f64,
    },
    TurnRefused {
        usage: Usage,
        cost: f64,
    },
    TurnFailed {
        failure: Failure,
        usage: Usage,
        cost: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compaction {
    pub message_id: MessageId,
    pub text: String,
    /// `None` keeps nothing.
    pub kept_from: Option<MessageId>,
    /// Counts the session's compactions from 1.
    pub number: u32,
    pub messages_before: usize,
    pub messages_after: usize,
    pub auto: bool,
    /// Format 1 carries only the request that is being answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried: Option<Carried>,
}

/// What goes with a summary, taken from the journal so that it does not depend on the summariser.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Carried {
    /// Earlier messages that stay, each with how many of its parts.
    pub messages: Vec<(MessageId, usize)>,
    /// The changed files, the to-do list and the running jobs.
    pub facts: String,
}

impl Event {
    /// Part of a reply under way: watchers get it at once, and the journal a moment later.
    pub fn is_streamed(&self) -> bool {
        matches!(
            self,
            Self::TextDelta { .. }
                | Self::ReasoningDelta { .. }
                | Self::ReasoningSigned { .. }
                | Self::ToolCallStarted { .. }
                | Self::ToolCallArgsDelta { .. }
        )
    }

    pub fn ends_turn(&self) -> bool {
        matches!(
            self,
            Self::TurnCompleted { .. }
                | Self::TurnCancelled { .. }
                | Self::TurnRefused { .. }
                | Self::TurnFailed { .. }
        )
    }

    /// What it adds to its session's cost. The end of a turn only repeats the turn's total.
    pub fn spent(&self) -> Option<(Usage, f64)> {
        match self {
            Self::ReplyFinished { usage, cost, .. }
            | Self::UsageAdded { usage, cost, .. }
            | Self::TitleWritten { usage, cost, .. }
            | Self::CompactionFinished { usage, cost, .. } => Some((*usage, *cost)),
            _ => None,
        }
    }

    /// The ask that this event raises.
    pub fn ask(&self) -> Option<&Ask> {
        match self {
            Self::ApprovalRequired { ask } | Self::PlanProposed { ask } | Self::UserQuestionsAsked { ask } => Some(ask),
            _ => None,
        }
    }

    /// The ask that this event settles, and how.
    pub fn answer(&self) -> Option<(&AskId, &Answer)> {
        match self {
            Self::ApprovalDecided { ask_id, answer, .. }
            | Self::PlanDecided { ask_id, answer, .. }
            | Self::UserQuestionsAnswered { ask_id, answer, .. } => Some((ask_id, answer)),
            _ => None,
        }
    }
}
