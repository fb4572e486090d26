//! Messages cut down to what a model may be sent, whatever its protocol.

use std::borrow::Cow;

use serde_json::Value;
use tidecode_core::session::{Call, Content, Part};
use tidecode_core::tool::Status;

use crate::{Model, Protocol, Quirk};

/// The least that any protocol allows.
const CALL_ID_BYTES_MAX: usize = 40;
const TOOL_NAME_BYTES_MAX: usize = 64;
const SHORT_CALL_ID_BYTES: usize = 9;

const IMAGE_NOTE: &str = "[An image was here. It is left out because the model could not take it.]";

/// A piece of what a user or a tool gave the model. Text is never blank, which providers refuse.
#[derive(Clone, Copy)]
pub(crate) enum Piece<'a> {
    Text(&'a str),
    Image { mime: &'a str, data: &'a str },
}

impl Piece<'_> {
    pub fn is_image(&self) -> bool {
        matches!(self, Self::Image { .. })
    }
}

pub(crate) fn pieces(content: &[Content], images: bool) -> Vec<Piece<'_>> {
    let pieces = content.iter().filter_map(|content| match content {
        Content::Text { text } | Content::Note { text } => (!text.trim().is_empty()).then_some(Piece::Text(text)),
        Content::Image { mime, data, .. } if images => Some(Piece::Image { mime, data }),
        Content::Image { .. } => Some(Piece::Text(IMAGE_NOTE)),
    });
    pieces.collect()
}

/// How the model is to see an earlier reply.
#[derive(Clone, Copy)]
pub(crate) struct ReplyView {
    pub own: bool,
    pub masked: bool,
    pub images: bool,
}

/// An earlier reply, cut down to what this model may be sent. Another model's has no reasoning and no signatures.
pub(crate) struct PastReply<'a> {
    /// The model that it is sent to.
    pub reader: &'a Model,
    pub own: bool,
    pub blocks: Vec<Block<'a>>,
}

pub(crate) enum Block<'a> {
    Text(&'a str),
    Reasoning { text: &'a str, thought_signature: &'a Value },
    Call(SettledCall<'a>),
}

pub(crate) struct SettledCall<'a> {
    pub id: Cow<'a, str>,
    pub tool: Cow<'a, str>,
    pub arguments: &'a str,
    pub thought_signature: &'a Value,
    pub output: Cow<'a, str>,
    pub failed: bool,
    pub images: Vec<Piece<'a>>,
}

impl<'a> PastReply<'a> {
    pub fn new(parts: &'a [Part], view: ReplyView, reader: &'a Model) -> Self {
        let blocks = parts.iter().filter_map(|part| match part {
            Part::Text(prose) => (!prose.text.trim().is_empty()).then_some(Block::Text(&prose.text)),
            Part::Reasoning(prose) => view.own.then(|| Block::Reasoning {
                text: &prose.text,
                thought_signature: prose.thought_signature.as_ref().unwrap_or(&Value::Null),
            }),
            Part::Call(call) => Some(Block::Call(SettledCall::new(call, view, reader))),
        });
        Self { reader, own: view.own, blocks: blocks.flat_map(crate::think_tags::restore).collect() }
    }

    pub fn calls(&self) -> impl Iterator<Item = &SettledCall<'a>> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            Block::Text(_) | Block::Reasoning { .. } => None,
        })
    }

    /// The blocks up to the last that says or does something. Providers refuse reasoning that leads nowhere.
    pub fn spoken(&self) -> &[Block<'a>] {
        let last = self.blocks.iter().rposition(|block| !matches!(block, Block::Reasoning { .. }));
        &self.blocks[..last.map_or(0, |last| last + 1)]
    }

    /// The calls' images as a user's message, for protocols whose tool results are text.
    pub fn images(&self) -> Vec<Piece<'a>> {
        let mut images: Vec<_> = self.calls().flat_map(|call| call.images.iter().copied()).collect();
        if !images.is_empty() {
            images.insert(0, Piece::Text("The images from those tool results:"));
        }
        images
    }
}

impl<'a> SettledCall<'a> {
    fn new(call: &'a Call, view: ReplyView, reader: &Model) -> Self {
        let outcome = call.outcome.as_ref();
        let output = outcome.map(|outcome| outcome.output.as_str()).filter(|output| !output.trim().is_empty());
        let output = output.unwrap_or("(no output)");
        let is_masked = call.is_masked(view.masked);
        let shown = outcome.filter(|_| !is_masked);
        let failed = outcome.is_none_or(|outcome| outcome.status == Status::Failed);
        let (tool, arguments) = call.as_written();
        Self {
            id: call_id(call.id.as_str(), view, reader),
            tool: if is_plain(tool, TOOL_NAME_BYTES_MAX) { tool.into() } else { substitute("unknown", tool) },
            arguments,
            thought_signature: call.thought_signature.as_ref().filter(|_| view.own).unwrap_or(&Value::Null),
            output: if is_masked { call.mask_note().into() } else { output.into() },
            failed,
            images: shown.map(|outcome| pieces(&outcome.images, view.images)).unwrap_or_default(),
        }
    }

    pub fn input(&self) -> Value {
        serde_json::from_str(self.arguments).unwrap_or_else(|_| Value::Object(serde_json::Map::new()))
    }
}

/// The id itself if `reader` takes it, or else one made from it, which is the same in every request.
fn call_id<'a>(id: &'a str, view: ReplyView, reader: &Model) -> Cow<'a, str> {
    if reader.has(Quirk::ShortCallIds) {
        let is_short = id.len() == SHORT_CALL_ID_BYTES && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        return if is_short { id.into() } else { short_id(id).into() };
    }
    // A model knows its own ids best: some expect their own pattern back.
    let is_kept = is_plain(id, CALL_ID_BYTES_MAX) || (view.own && reader.endpoint.protocol != Protocol::Messages);
    if is_kept { id.into() } else { substitute("call", id) }
}

/// The id's hash in base 36.
fn short_id(id: &str) -> String {
    let hashes = std::iter::successors(Some(xxhash_rust::xxh3::xxh3_64(id.as_bytes())), |rest| Some(rest / 36));
    hashes.take(SHORT_CALL_ID_BYTES).filter_map(|rest| char::from_digit((rest % 36) as u32, 36)).collect()
}

/// Whether every protocol takes this as a name or an id.
fn is_plain(name: &str, bytes_max: usize) -> bool {
    (1..=bytes_max).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn substitute(prefix: &str, name: &str) -> Cow<'static, str> {
    format!("{prefix}_{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes())).into()
}
