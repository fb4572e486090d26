//! Turns a conversation into a request. Each message is encoded once, and keeps its bytes.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use serde_json::Value;
use tidecode_config::layer::drop_nulls;
use tidecode_core::model::{Effort, ModelMessage};
use tidecode_core::preamble::PreambleFacts;
use tidecode_core::tool::Spec;
use tidecode_sys::sync::lock;

use crate::entry::{PastReply, Piece, ReplyView, pieces};
use crate::protocol::chat;
use crate::{Model, Protocol, Quirk, cache};

/// History is kept in blocks of about this size, which requests share. Only the unfinished one is copied.
const BLOCK_BYTES: usize = 32 << 10;
/// The lowest limit on a reply that OpenAI takes.
const REFRESH_TOKENS: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tuning {
    pub effort: Option<Effort>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub max_tokens: Option<u64>,
    /// Whether to ask for reasoning, and for its text, even if no effort is set.
    pub reasons: bool,
}

impl Tuning {
    /// Cut down to what `model` takes. `reasons` then says whether the request asks for reasoning.
    fn for_model(self, model: &Model) -> Self {
        let thinking = &model.thinking;
        let temperature = self.temperature.filter(|_| !thinking.fixed_sampling);
        let top_p = self.top_p.filter(|_| !thinking.fixed_sampling);
        // These protocols refuse sampling settings beside reasoning, and what the user has set wins over a default.
        let is_exclusive = matches!(model.endpoint.protocol, Protocol::Messages | Protocol::Responses);
        let is_ruled_out = is_exclusive && temperature.or(top_p).is_some();
        let by_default = self.reasons && thinking.is_known && !is_ruled_out;
        let effort = self.effort.or(thinking.default.filter(|_| by_default)).and_then(|it| thinking.nearest(it));
        let reasons = effort.map_or(by_default, |effort| effort != Effort::None);
        Self { effort, temperature, top_p, reasons, ..self }
    }
}

/// All of a request but its messages. Sessions share one, and with it its encoding.
#[derive(Debug)]
pub struct Preamble {
    pub(crate) system: String,
    pub(crate) tools: Arc<[Spec]>,
    /// What a reply may call: `tools`, and any that are not declared.
    callable: Arc<[Spec]>,
    tuning: Tuning,
    facts: PreambleFacts,
    heads: Mutex<Vec<(u64, Bytes)>>,
}

impl Preamble {
    pub fn new(system: String, tools: Vec<Spec>, tuning: Tuning) -> Self {
        let mut facts = PreambleFacts { effort: tuning.effort, ..PreambleFacts::default() };
        facts.system.add(&system);
        for tool in &tools {
            // By name, since a kept preamble does not know its tools' permissions.
            let part = if tool.name.starts_with("mcp_") { &mut facts.mcp } else { &mut facts.tools };
            for text in [&tool.name, &tool.description, &tool.parameters.to_string()] {
                part.add(text);
            }
        }
        let tools: Arc<[Spec]> = tools.into();
        Self { system, callable: Arc::clone(&tools), tools, tuning, facts, heads: Mutex::default() }
    }

    pub fn with_callable(self, callable: Vec<Spec>) -> Self {
        Self { callable: callable.into(), ..self }
    }

    /// Says which texts of the system prompt are the project's instructions, and which come from MCP servers.
    pub fn with_sections(mut self, instructions: &str, mcp: &str) -> Self {
        self.facts.instructions.add(instructions);
        self.facts.mcp.add(mcp);
        self.facts.system.bytes = self.facts.system.bytes.saturating_sub(instructions.len() + mcp.len());
        self
    }

    /// Roughly how much of a request this is.
    pub fn bytes(&self) -> usize {
        self.facts.bytes()
    }

    pub fn facts(&self) -> PreambleFacts {
        self.facts
    }

    /// The same with another system prompt and other declarations.
    pub fn with_texts(&self, system: String, tools: Vec<Spec>) -> Self {
        Self { callable: Arc::clone(&self.callable), ..Self::new(system, tools, self.tuning) }
    }

    /// The same for a request that only renews the cache. `None` if a lower limit on the reply would change how the
    /// model is asked to reason, which is part of what is cached.
    pub fn for_refresh(&self, model: &Model) -> Option<Self> {
        if model.thinking.budget && self.tuning.for_model(model).reasons {
            return None;
        }
        let max_tokens = Some(if model.endpoint.protocol == Protocol::Messages { 1 } else { REFRESH_TOKENS });
        Some(Self::new(self.system.clone(), self.tools.to_vec(), Tuning { max_tokens, ..self.tuning }))
    }

    /// The request up to where the conversation starts, inside the array that holds it.
    fn head(&self, model: &Model, shape: u64) -> Bytes {
        let mut heads = lock(&self.heads);
        if let Some((_, head)) = heads.iter().find(|(known, _)| *known == shape) {
            return head.clone();
        }
        let mut request = model.endpoint.protocol.request(model, self, self.tuning.for_model(model));
        model.endpoint.platform.adapt(&mut request);
        // Settings that are unset are left out. Tool schemas lie in an array, and so stay as they are.
        drop_nulls(&mut request);
        let mut head = request.to_string();
        head.truncate(head.len() - CLOSE.len());
        let head = Bytes::from(head);
        heads.push((shape, head.clone()));
        head
    }
}

/// Ends the array of messages, which each protocol puts last, and the request.
const CLOSE: &str = "]}";

/// A request's bytes, in pieces that are cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct RequestBody {
    pub pieces: Vec<Bytes>,
    pub has_images: bool,
    /// The tools that its reply may call.
    pub tools: Arc<[Spec]>,
    /// Names the conversation to the provider, which sends its requests to where they are cached.
    pub cache_key: Option<Arc<str>>,
}

impl RequestBody {
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }
}

/// One session's conversation as its model reads it.
#[derive(Clone, Debug, Default)]
pub struct RequestEncoder {
    cache_key: Option<Arc<str>>,
    /// The epoch and the model that the bytes are for.
    version: (u64, u64),
    entries: usize,
    marked: [Option<usize>; 2],
    /// Each message has a comma before it.
    blocks: Vec<Bytes>,
    open: Vec<u8>,
    /// The last message, while the next may have to join it or it may get a cache marker.
    last: Option<Value>,
    after_results: bool,
    has_images: bool,
}

impl RequestEncoder {
    pub fn with_cache_key(cache_key: &str) -> Self {
        Self { cache_key: Some(cache_key.into()), ..Self::default() }
    }

    /// These entries get a cache marker as they are encoded, so that a change after one loses the cache only from there.
    pub fn mark_entries(&mut self, entries: [Option<usize>; 2]) {
        self.marked = entries;
    }

    /// Within one epoch `entries` may only grow, so only the new ones are looked at.
    pub fn body<'a>(
        &mut self,
        model: &Model,
        preamble: &Arc<Preamble>,
        epoch: u64,
        entries: impl Iterator<Item = ModelMessage<'a>>,
    ) -> RequestBody {
        let version = (epoch, shape(model));
        if self.version != version {
            *self = Self { cache_key: self.cache_key.take(), version, marked: self.marked, ..Self::default() };
        }
        for entry in entries.skip(self.entries) {
            self.append(model, entry);
        }
        let head = preamble.head(model, version.1);
        let first = head.ends_with(b"[");
        let mut pieces = Vec::with_capacity(self.blocks.len() + 2);
        pieces.push(head);
        pieces.extend_from_slice(&self.blocks);
        pieces.push(self.end(model).into());
        if first && pieces[1].starts_with(b",") {
            pieces[1] = pieces[1].slice(1..);
        }
        let cache_key = self.cache_key.clone();
        RequestBody { pieces, has_images: self.has_images, tools: Arc::clone(&preamble.callable), cache_key }
    }

    /// What follows the finished blocks. The cache key comes last, since sessions share the request's start.
    fn end(&self, model: &Model) -> Vec<u8> {
        let mut end = self.open.clone();
        if let Some(message) = &self.last {
            let mut message = Cow::Borrowed(message);
            if marks_last_message(model) {
                cache::mark(message.to_mut());
            }
            write(&mut end, &message);
        }
        match self.cache_key.as_deref().filter(|_| model.takes_cache_key()) {
            Some(key) => end.extend(format!(r#"],"prompt_cache_key":{}}}"#, Value::from(key)).into_bytes()),
            None => end.extend_from_slice(CLOSE.as_bytes()),
        }
        end
    }

    fn append(&mut self, model: &Model, entry: ModelMessage) {
        let protocol = model.endpoint.protocol;
        let takes_images = !model.has(Quirk::TextOnly);
        let mut messages = match entry {
            ModelMessage::User { content, images } => {
                let pieces = pieces(content, images && takes_images);
                self.has_images |= pieces.iter().any(Piece::is_image);
                Vec::from_iter(protocol.user(&pieces))
            }
            ModelMessage::Reply { model: author, parts, masked, images } => {
                let view = ReplyView { own: *author == model.key, masked, images: images && takes_images };
                let reply = PastReply::new(parts, view, model);
                self.has_images |= reply.calls().any(|call| call.images.iter().any(Piece::is_image));
                protocol.reply(&reply)
            }
        };
        if let Some(message) = messages.last_mut()
            && self.marked.contains(&Some(self.entries))
            && model.takes_cache_markers()
        {
            cache::mark(message);
        }
        for message in messages {
            self.push(model, message);
        }
        if self.open.len() >= BLOCK_BYTES {
            self.blocks.push(std::mem::take(&mut self.open).into_boxed_slice().into());
        }
        self.entries += 1;
    }

    /// The chat templates of many local models refuse a conversation whose speakers do not take turns.
    fn push(&mut self, model: &Model, message: Value) {
        let is_chat_user = model.endpoint.protocol == Protocol::Chat && message["role"] == "user";
        if let Some(user) = self.last.as_mut().filter(|last| is_chat_user && last["role"] == "user") {
            return chat::join(user, message);
        }
        if let Some(last) = self.last.take() {
            write(&mut self.open, &last);
        }
        if let Some(reply) = chat::filler_reply(model).filter(|_| is_chat_user && self.after_results) {
            write(&mut self.open, &reply);
        }
        self.after_results = message["role"] == "tool";
        if is_chat_user || marks_last_message(model) {
            self.last = Some(message);
        } else {
            write(&mut self.open, &message);
        }
    }
}

fn marks_last_message(model: &Model) -> bool {
    model.takes_cache_markers() && !model.takes_top_level_marker()
}

fn write(bytes: &mut Vec<u8>, message: &Value) {
    bytes.push(b',');
    serde_json::to_writer(bytes, message).expect("a value can be written to memory");
}

/// A hash of everything about a model that a request's bytes depend on.
fn shape(model: &Model) -> u64 {
    let mut hasher = DefaultHasher::new();
    (model.output, model.is_output_known, &model.quirks).hash(&mut hasher);
    (&model.key, &model.thinking, model.endpoint.protocol, &model.endpoint.base).hash(&mut hasher);
    model.endpoint.platform.hash(&mut hasher);
    model.context.hash(&mut hasher);
    hasher.finish()
}
