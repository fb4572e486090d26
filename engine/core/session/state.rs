//! The fold of a journal: everything that is known about a session.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::undo::SideEffect;
use super::{
    Ask, AskId, CallId, Failure, InBlob, Message, MessageId, Millis, Prompt, PromptOptions, Seq, SessionFiles,
    SessionId, Step, Summary, Todo, UserMessage,
};
use crate::model::{ModelKey, Usage};
use crate::permission::Rule;
use crate::preamble::RequestFacts;
use crate::tool::SeenFiles;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub summary: Summary,
    /// The last event applied.
    pub seq: Seq,
    pub time: Millis,
    /// Roughly the size of all its events.
    pub bytes: usize,
    /// Oldest first. A prompt joins when it leaves the queue.
    pub messages: Vec<Message>,
    pub queue: VecDeque<Queued>,
    pub turn: Option<Turn>,
    /// The latest turn that failed or was cancelled, and why. Its last step may not say.
    pub last_failure: Option<(MessageId, Failure)>,
    pub todos: Vec<Todo>,
    pub grants: Vec<Rule>,
    pub seen: Arc<SeenFiles>,
    pub view: ContextView,
    /// How the latest request was set up.
    pub request: Option<Box<RequestFacts>>,
    pub files: SessionFiles,
    /// Oldest first, each with the message that had it.
    pub(super) side_effects: Vec<(MessageId, SideEffect)>,
    /// The next change of mode comes from a step or from an undo, and not from the user.
    pub(super) expects_mode: bool,
    /// Its directory is not the one that it started in.
    pub(super) has_moved: bool,
    /// The model may believe that it is in plan mode.
    pub(super) planning: bool,
    /// Some providers number their calls from 0 in every reply, and others refuse an id used twice.
    pub(super) call_ids: HashSet<CallId>,
    /// Every prompt ever accepted, so that a retried one is accepted once.
    pub(super) prompt_ids: HashSet<MessageId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    pub prompt: Box<Prompt>,
    pub time: Millis,
    pub process: String,
    pub resumable: bool,
    pub in_blob: Option<InBlob>,
}

impl Queued {
    /// The prompt as the history shows it.
    pub fn message(&self) -> UserMessage {
        UserMessage {
            id: self.prompt.message_id.clone(),
            time: self.time,
            content: self.prompt.content.clone(),
            own_parts: self.prompt.content.len(),
            agent: self.prompt.options.agent.clone().unwrap_or_default(),
            model: self.prompt.options.model.clone().unwrap_or_default(),
            hidden: false,
            kind: self.prompt.options.kind,
            in_blobs: self.in_blob.iter().cloned().collect(),
            environment: None,
        }
    }
}

/// The turn under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub id: MessageId,
    pub options: PromptOptions,
    pub resumable: bool,
    pub model: ModelKey,
    pub agent: String,
    pub steps: u32,
    pub started: Millis,
    /// The index of its prompt in the messages.
    pub first: usize,
    /// The index of its latest step in the messages.
    pub step: Option<usize>,
    pub usage: Usage,
    pub cost: f64,
    /// Whether a summary is being written, and if so whether it is automatic.
    pub compacting: Option<bool>,
    /// Steps in a row that a crash cut, and the summaries among them that failed.
    pub crashes: u32,
    /// The session's size when it started.
    pub bytes_before: usize,
    /// It ends with this once its calls have stopped.
    pub stopping: Option<Box<Failure>>,
}

/// Which of the messages the model sees, and how. Each bound is an index into the messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ContextView {
    /// Changes whenever something that the model saw before now looks different.
    pub epoch: u64,
    pub summary: Option<usize>,
    pub from: usize,
    /// The earlier messages that the summary carries, oldest first, each with how many of its parts.
    pub carried: Vec<(usize, usize)>,
    pub masked_before: usize,
    /// Where the masked part ended before it last grew.
    pub masked_earlier: usize,
    /// How many tokens of the newest results stay, where that is more than usual.
    pub window_tokens: Option<u64>,
    /// Messages were removed since results were last masked, so too few may be left.
    pub is_shortened: bool,
    pub images_from: usize,
    pub reasoning_from: usize,
    /// The first message whose token counts measured the view as it is now.
    pub measured_from: usize,
    pub compactions: u32,
    /// How many messages there were when a summary last failed.
    pub failed_summary: Option<usize>,
    /// Changes whenever the model may have lost sight of a directory's instructions.
    pub instructions_epoch: u64,
}

impl State {
    pub fn new(id: SessionId) -> Self {
        Self { summary: Summary { id, ..Summary::default() }, ..Self::default() }
    }

    pub fn id(&self) -> &SessionId {
        &self.summary.id
    }

    /// Whether a server accepted any of the work that is left.
    pub fn is_resumable(&self) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.resumable) || self.queue.iter().any(|queued| queued.resumable)
    }

    /// Whether the prompt is queued or being answered.
    pub fn is_pending(&self, id: &MessageId) -> bool {
        // A prompt that is withdrawn during a turn stands among its messages, but is no part of it.
        let is_it = |message: &Message| message.id() == id && !matches!(message, Message::User(user) if user.hidden);
        let joined_turn = |turn: &Turn| turn.id == *id || self.messages[turn.first..].iter().any(is_it);
        self.queued(id).is_some() || self.turn.as_ref().is_some_and(joined_turn)
    }

    pub fn ask(&self, id: &AskId) -> Option<&Ask> {
        self.summary.asks.iter().map(|(_, ask)| ask).find(|ask| ask.id == *id)
    }

    /// Whether the `task` call that sent `prompt` to a subagent still waits for it. `None` if no call sent it.
    pub fn waits_for_task(&self, prompt: &MessageId) -> Option<bool> {
        let call = self.steps().rev().find_map(|step| {
            step.calls().find(|call| call.subagent.is_some() && MessageId::of_task(&step.id, &call.id) == *prompt)
        })?;
        Some(call.outcome.is_none() && self.turn.as_ref().is_some_and(|turn| turn.stopping.is_none()))
    }

    /// Whether a `task` call sent `prompt` to a subagent, and has since been undone or removed.
    pub fn has_dropped_task(&self, prompt: &MessageId) -> bool {
        let sent = |call: &CallId| prompt.as_str().strip_suffix(call.as_str()).is_some_and(|step| step.ends_with('_'));
        self.waits_for_task(prompt).is_none() && self.call_ids.iter().any(sent)
    }

    /// The hash of the latest note on the environment that the model still sees.
    pub fn known_environment(&self) -> Option<&str> {
        self.messages[self.view.from..].iter().rev().find_map(|message| match message {
            Message::User(user) => user.environment.as_deref(),
            Message::Step(_) | Message::Summary(_) => None,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.turn.is_some() || !self.queue.is_empty()
    }

    /// The running turn's latest step, finished or not.
    pub fn step(&self) -> Option<&Step> {
        self.messages.get(self.turn.as_ref()?.step?)?.as_step()
    }

    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> {
        self.messages.iter().filter_map(Message::as_step)
    }

    /// The steps from the place `start` in the messages on, each with its place.
    pub(super) fn steps_from(&self, start: usize) -> impl DoubleEndedIterator<Item = (usize, &Step)> {
        self.messages.iter().enumerate().skip(start).filter_map(|(at, message)| Some((at, message.as_step()?)))
    }

    pub fn position(&self, id: &MessageId) -> Option<usize> {
        self.messages.iter().rposition(|message| message.id() == id)
    }

    pub fn message(&self, id: &MessageId) -> Option<&Message> {
        self.position(id).map(|at| &self.messages[at])
    }

    pub fn queued(&self, id: &MessageId) -> Option<&Queued> {
        self.queue.iter().find(|queued| queued.prompt.message_id == *id)
    }
}
