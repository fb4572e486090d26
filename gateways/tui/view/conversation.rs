//! The window on the conversation. Only the blocks on screen are laid out, so a long session costs no more than a new one.

use std::collections::HashMap;

use tidecode_core::session::{Message, Part, SessionId};

use super::blocks;
use crate::app::session::OpenSession;
use crate::app::{App, Folds, Scroll};
use crate::text::Line;
use crate::text::markdown::StreamingMarkdown;

/// A message's number, and the number of one of its blocks. A step has one for each part, and one for how it ended.
type Block = (usize, usize);

/// A block, and one of its lines.
type Place = (Block, usize);

#[derive(Default)]
pub struct Conversation {
    /// All that every block's lines depend on.
    basis: (SessionId, u64, usize, Folds),
    /// The first line shown, or `None` to follow the end.
    top: Option<Place>,
    cache: HashMap<Block, Cached>,
    frame: u64,
}

#[derive(Default)]
struct Cached {
    text: StreamingMarkdown,
    version: Option<Version>,
    /// The last frame that needed it.
    used: u64,
}

/// A block is laid out again when this changes.
#[derive(Clone, Copy, PartialEq)]
enum Version {
    Settled,
    /// The reply's attempt, and the bytes of its text.
    Streaming(u32, usize),
    /// It may change in any frame.
    Frame(u64),
}

impl Conversation {
    /// The lines to show, and whether there are more below.
    pub fn window(
        &mut self,
        app: &App,
        open: &OpenSession,
        size: (usize, usize),
        scroll: &Scroll,
    ) -> (Vec<Line>, bool) {
        let (columns, height) = size;
        let basis = (open.state.id().clone(), open.removals, columns, app.folds);
        if scroll.to_end || (&basis.0, basis.1) != (&self.basis.0, self.basis.1) {
            self.top = None;
        }
        if basis != self.basis {
            self.cache.clear();
            self.basis = basis;
        }
        self.frame += 1;
        let mut walk = Walk { app, open, columns, frame: self.frame, cache: &mut self.cache };
        let end = walk.up(((open.messages().len(), 0), 0), height);
        let by = scroll.lines + scroll.pages * height.saturating_sub(2).max(1).cast_signed();
        let from = self.top.map_or(end, |top| top.min(end));
        let top = if by < 0 { walk.up(from, by.unsigned_abs()) } else { walk.down(from, by.unsigned_abs(), |_| ()) };
        self.top = (top < end).then_some(top);
        let mut lines = Vec::new();
        walk.down(top.min(end), height, |more| lines.extend_from_slice(more));
        self.cache.retain(|_, cached| cached.used == self.frame);
        (lines, self.top.is_some())
    }
}

struct Walk<'a> {
    app: &'a App,
    open: &'a OpenSession,
    columns: usize,
    frame: u64,
    cache: &'a mut HashMap<Block, Cached>,
}

impl Walk<'_> {
    fn last_block(&self, message: usize) -> usize {
        self.open.state.messages[message].as_step().map_or(0, |step| step.parts.len())
    }

    fn up(&mut self, (mut block, mut line): Place, mut by: usize) -> Place {
        while by > line {
            by -= line;
            block = match block {
                (0, 0) => return (block, 0),
                (message, 0) => (message - 1, self.last_block(message - 1)),
                (message, part) => (message, part - 1),
            };
            line = self.lines(block).len();
        }
        (block, line - by)
    }

    /// Gives the lines that it passes to `visit`.
    fn down(&mut self, (mut block, mut line): Place, mut by: usize, mut visit: impl FnMut(&[Line])) -> Place {
        while block.0 < self.open.messages().len() {
            let rest = self.lines(block).get(line..).unwrap_or_default();
            visit(&rest[..by.min(rest.len())]);
            if by < rest.len() {
                return (block, line + by);
            }
            by -= rest.len();
            block = if block.1 < self.last_block(block.0) { (block.0, block.1 + 1) } else { (block.0 + 1, 0) };
            line = 0;
        }
        (block, 0)
    }

    fn lines(&mut self, block: Block) -> &[Line] {
        let message = &self.open.state.messages[block.0];
        let streaming = match message {
            Message::Step(step) if step.ended.is_none() => match step.parts.get(block.1) {
                Some(Part::Text(prose)) if prose.ended.is_none() && !self.app.folds.code_concealed => {
                    Some((step.discarded, &prose.text))
                }
                _ => None,
            },
            _ => None,
        };
        let version = match (message, streaming) {
            (_, Some((attempt, text))) => Version::Streaming(attempt, text.len()),
            (Message::Step(step), _) if !blocks::is_settled(step, block.1) => Version::Frame(self.frame),
            _ => Version::Settled,
        };
        let cached = self.cache.entry(block).or_default();
        cached.used = self.frame;
        match (cached.version.replace(version), streaming) {
            (Some(old), _) if old == version => {}
            (Some(Version::Streaming(old, _)), Some((attempt, text))) if old == attempt => {
                cached.text.extend(text, self.columns);
            }
            (_, Some((_, text))) => {
                cached.text = StreamingMarkdown::default();
                cached.text.extend(text, self.columns);
            }
            (_, None) => cached.text.lines = blocks::render(self.app, self.open, block, self.columns),
        }
        &cached.text.lines
    }
}
