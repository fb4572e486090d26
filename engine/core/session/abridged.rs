//! Images and other large prompts and results lie in blobs. The journal has an abridged event in their place, which
//! is enough to fold a session, so the whole is read only for those who need it.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{
    BlobId, Blobs, Call, Content, Event, Message, MessageId, Part, Seq, State, Step, UserMessage, content_bytes,
};
use crate::tool::{Detail, Outcome};

/// An event of this size goes into a blob.
const LARGE_BYTES: usize = 16 << 10;
/// How much of a large text the journal keeps. It is all that a summariser reads of a result.
pub(super) const EXCERPT_BYTES: usize = 2_000;

/// Something that a state has only an excerpt or an outline of.
#[derive(Clone, Debug)]
pub enum Unloaded {
    Event(BlobId),
    /// By its span.
    Step(Range<Seq>),
}

/// What was read for some [`Unloaded`].
#[derive(Clone, Debug, Default)]
pub struct Wholes {
    pub events: HashMap<BlobId, Event>,
    pub steps: HashMap<MessageId, Step>,
}

impl Wholes {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty() && self.steps.is_empty()
    }
}

/// Marks a result, or a run of a message's content, that a blob holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InBlob {
    blob: BlobId,
    /// The size of the whole event.
    bytes: usize,
    /// The run's place in the content.
    parts: Range<usize>,
    /// If not, the message has only an excerpt.
    is_loaded: bool,
}

impl InBlob {
    /// The same mark, for content that is copied after `others` other parts.
    pub(super) fn behind(&self, others: usize) -> Self {
        Self { parts: self.parts.start + others..self.parts.end + others, ..self.clone() }
    }
}

impl Event {
    /// What the journal stores in place of a large event, which is added to `blobs`. `None` for any other.
    pub fn abridge(&self, blobs: &mut Blobs) -> Option<Self> {
        let bytes = self.bytes();
        let is_large = match self {
            Self::PromptQueued { prompt, .. } => content_bytes(&prompt.content) >= LARGE_BYTES,
            Self::TurnStarted { .. } | Self::UserSteered { .. } | Self::ToolCallCompleted { .. } => {
                bytes >= LARGE_BYTES
            }
            _ => false,
        };
        if !is_large {
            return None;
        }
        let mut event = self.clone();
        match &mut event {
            Self::PromptQueued { prompt, .. } => abridge_content(&mut prompt.content),
            Self::TurnStarted { notes, .. } => abridge_content(notes),
            Self::UserSteered { text, notes, .. } => {
                *text = excerpt(text, EXCERPT_BYTES);
                abridge_content(notes);
            }
            Self::ToolCallCompleted { outcome, .. } => abridge_outcome(outcome, EXCERPT_BYTES),
            _ => {}
        }
        let blob = blobs.add(serde_json::to_vec(self).ok()?);
        Some(Self::Abridged { event: Box::new(event), blob, bytes })
    }

    /// The event inside an abridged one, or else itself.
    pub fn inner(&self) -> &Self {
        if let Self::Abridged { event, .. } = self { event } else { self }
    }

    /// The blob that holds the whole of an abridged event.
    pub fn blob(&self) -> Option<&BlobId> {
        if let Self::Abridged { blob, .. } = self { Some(blob) } else { None }
    }

    fn content(&self) -> &[Content] {
        match self {
            Self::PromptQueued { prompt, .. } => &prompt.content,
            Self::TurnStarted { notes, .. } | Self::UserSteered { notes, .. } => notes,
            _ => &[],
        }
    }
}

impl State {
    /// Notes that `blob` holds the event that was just applied, which was whole if `is_loaded`.
    pub(super) fn mark_in_blob(&mut self, event: &Event, (blob, bytes): (BlobId, usize), is_loaded: bool) {
        let mark = InBlob { blob, bytes, parts: 0..event.content().len(), is_loaded };
        match event {
            Event::PromptQueued { .. } => {
                if let Some(queued) = self.queue.back_mut() {
                    queued.in_blob = Some(mark);
                }
            }
            Event::TurnStarted { notes, .. } | Event::UserSteered { notes, .. } => {
                if let Some(Message::User(user)) = self.messages.last_mut() {
                    user.in_blobs.push(mark.behind(user.content.len().saturating_sub(notes.len())));
                }
            }
            Event::ToolCallCompleted { call_id, .. } => self.change_call(call_id, |call| call.in_blob = Some(mark)),
            _ => {}
        }
    }

    /// What a turn needs and is not loaded: of all that the model sees, and of queued prompts.
    pub fn unloaded_for_turn(&self) -> Vec<Unloaded> {
        let seen = self.messages.iter().enumerate().filter(|(at, _)| self.is_seen_whole(*at));
        let mut unloaded = self.unloaded_events(seen.map(|(_, message)| message));
        let carried = self.view.carried.iter().map(|(at, _)| &self.messages[*at]);
        unloaded.extend(carried.chain(&self.messages[self.view.from..]).filter_map(Message::unloaded_step));
        unloaded
    }

    pub fn unloaded(&self) -> Vec<Unloaded> {
        let mut unloaded = self.unloaded_events(self.messages.iter());
        unloaded.extend(self.messages.iter().filter_map(Message::unloaded_step));
        unloaded
    }

    pub fn unloaded_prompts(&self) -> Vec<Unloaded> {
        self.unloaded_events(self.messages.iter().filter(|message| matches!(message, Message::User(_))))
    }

    /// Those of these messages, and of the queued prompts.
    fn unloaded_events<'a>(&'a self, messages: impl Iterator<Item = &'a Message>) -> Vec<Unloaded> {
        let queued = self.queue.iter().filter_map(|queued| queued.in_blob.as_ref());
        let marks = messages.flat_map(Message::marks).chain(queued);
        marks.filter(|mark| !mark.is_loaded).map(|mark| Unloaded::Event(mark.blob.clone())).collect()
    }

    /// Puts the whole in place of each excerpt for which `wholes` has it.
    pub fn load(&mut self, wholes: &Wholes) {
        if wholes.is_empty() {
            return;
        }
        for queued in &mut self.queue {
            load_content(&mut queued.prompt.content, queued.in_blob.as_mut_slice(), wholes);
        }
        for message in &mut self.messages {
            message.load(wholes);
        }
    }

    /// Keeps only excerpts of what the model no longer sees, so that memory follows the context and not the history.
    pub(super) fn unload_unseen(&mut self) {
        for at in 0..self.messages.len() {
            if !self.is_seen_whole(at) {
                self.messages[at].unload();
            }
        }
    }

    /// For a replay, which shows no event twice: frees the texts of the messages before the latest step.
    pub fn forget_texts(&mut self) {
        let latest_step = self.messages.iter().rposition(|message| message.as_step().is_some());
        for message in &mut self.messages[..latest_step.unwrap_or_default()] {
            match message {
                Message::User(user) => user.content = Vec::new(),
                Message::Step(step) => {
                    // The end of a turn tells whether it changed files.
                    step.parts.retain(|part| matches!(part, Part::Call(call) if !call.changes.is_empty()));
                }
                Message::Summary(summary) => summary.content = Vec::new(),
            }
        }
    }

    fn is_seen_whole(&self, at: usize) -> bool {
        match &self.messages[at] {
            _ if self.is_carried(at) => true,
            // Each summary carries the prompt of the running turn.
            Message::User(_) => at >= self.view.from || self.turn.as_ref().is_some_and(|turn| turn.first == at),
            Message::Step(step) => {
                let has_shown_blob = || step.calls().any(|call| call.in_blob.is_some() && !call.is_masked(true));
                at >= self.view.from && (at >= self.view.masked_before || has_shown_blob())
            }
            Message::Summary(_) => self.view.summary == Some(at),
        }
    }
}

impl Message {
    /// Whether it has all of its content and results.
    pub fn is_loaded(&self) -> bool {
        self.marks().all(|mark| mark.is_loaded) && self.unloaded_step().is_none()
    }

    fn unloaded_step(&self) -> Option<Unloaded> {
        self.as_step().filter(|step| step.is_unloaded).map(|step| Unloaded::Step(step.span.clone()))
    }

    fn marks(&self) -> impl Iterator<Item = &InBlob> {
        let of_content = match self {
            Self::User(user) => &user.in_blobs[..],
            Self::Summary(summary) => &summary.in_blobs,
            Self::Step(_) => &[],
        };
        let calls = self.as_step().into_iter().flat_map(|step| step.calls());
        of_content.iter().chain(calls.filter_map(|call| call.in_blob.as_ref()))
    }

    fn load(&mut self, wholes: &Wholes) {
        match self {
            Self::User(user) => load_content(&mut user.content, &mut user.in_blobs, wholes),
            Self::Summary(summary) => load_content(&mut summary.content, &mut summary.in_blobs, wholes),
            Self::Step(step) => {
                if let Some(stored) = wholes.steps.get(&step.id).filter(|_| step.is_unloaded) {
                    step.load(stored);
                }
                for part in &mut step.parts {
                    if let Part::Call(call) = part
                        && let Some(mark) = call.in_blob.as_mut().filter(|mark| !mark.is_loaded)
                        && let Some(Event::ToolCallCompleted { outcome, .. }) = wholes.events.get(&mark.blob)
                    {
                        mark.is_loaded = true;
                        call.load_outcome(outcome);
                    }
                }
            }
        }
    }

    fn unload(&mut self) {
        match self {
            Self::User(user) => unload_content(&mut user.content, &mut user.in_blobs),
            Self::Summary(summary) => unload_content(&mut summary.content, &mut summary.in_blobs),
            Self::Step(step) => {
                for part in &mut step.parts {
                    if let Part::Call(call) = part
                        && let Some(mark) = call.in_blob.as_mut().filter(|mark| mark.is_loaded)
                        && let Some(outcome) = &mut call.outcome
                    {
                        abridge_outcome(outcome, EXCERPT_BYTES);
                        mark.is_loaded = false;
                    }
                }
            }
        }
    }
}

impl UserMessage {
    /// Whether it has all that came with the prompt.
    pub(super) fn has_own_parts(&self) -> bool {
        self.in_blobs.iter().all(|mark| mark.is_loaded || mark.parts.start >= self.own_parts)
    }
}

impl Call {
    /// Roughly how much text its result has, where the state has only an excerpt.
    pub(super) fn unloaded_bytes(&self) -> Option<usize> {
        let is_text = self.outcome.as_ref()?.images.is_empty();
        self.in_blob.as_ref().filter(|mark| is_text && !mark.is_loaded).map(|mark| mark.bytes)
    }

    pub(super) fn load_outcome(&mut self, stored: &Outcome) {
        // The stored one has the paths from before any move of the session.
        let Outcome { seen, unread, .. } = self.outcome.take().unwrap_or_default();
        self.outcome = Some(Outcome { seen, unread, ..stored.clone() });
    }
}

fn load_content(content: &mut [Content], marks: &mut [InBlob], wholes: &Wholes) {
    for mark in marks.iter_mut().filter(|mark| !mark.is_loaded) {
        if let Some(whole) = wholes.events.get(&mark.blob) {
            for (part, whole) in content.iter_mut().skip(mark.parts.start).zip(whole.content()) {
                part.clone_from(whole);
            }
            mark.is_loaded = true;
        }
    }
}

fn unload_content(content: &mut [Content], marks: &mut [InBlob]) {
    for mark in marks.iter_mut().filter(|mark| mark.is_loaded) {
        abridge_content(content.get_mut(mark.parts.clone()).unwrap_or_default());
        mark.is_loaded = false;
    }
}

/// Each part keeps its place.
fn abridge_content(content: &mut [Content]) {
    for part in content {
        match part {
            Content::Text { text } | Content::Note { text } => *text = excerpt(text, EXCERPT_BYTES),
            Content::Image { data, .. } => *data = String::new(),
        }
    }
}

pub(super) fn abridge_outcome(outcome: &mut Outcome, excerpt_bytes: usize) {
    outcome.output = excerpt(&outcome.output, excerpt_bytes);
    abridge_content(&mut outcome.images);
    match &mut outcome.detail {
        Some(Detail::Command { stdout, stderr, .. }) => {
            *stdout = 0..outcome.output.len();
            *stderr = 0..0;
        }
        Some(Detail::Edit { files }) => {
            for file in files {
                file.patch = String::new();
            }
        }
        _ => {}
    }
}

/// The start and the end of a text that is too long.
pub(super) fn excerpt(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(bytes / 3)];
    let end = &text[text.ceil_char_boundary(text.len() - bytes / 3 * 2)..];
    format!("{start}\n[…]\n{end}")
}
