//! A long text on the whole screen, with search.

use tidecode_core::session::BlobId;

use super::draft::edit_field;
use super::{App, Overlay};
use crate::input::{CTRL, Code, Key, NONE, TerminalInput};
use crate::text::Line;

type Source = Box<dyn Fn(usize) -> Vec<Line>>;

pub struct Pager {
    pub title: String,
    /// Makes the lines for a number of columns.
    source: Source,
    pub lines: Vec<Line>,
    pub top: usize,
    pub height: usize,
    pub query: String,
    pub typing: bool,
    /// The line of the current match.
    pub found: Option<usize>,
    /// It shows the ask that waits, and closes when that goes.
    pub shows_ask: bool,
    /// For a call's output, how many later ones there are.
    pub output: Option<usize>,
    /// The blob that is to replace a cut output, and the notes that follow it.
    pub awaited: Option<(BlobId, String)>,
}

impl Pager {
    pub fn lay_out(&mut self, (columns, rows): (usize, usize)) {
        let before = self.lines.len().max(1);
        self.lines = (self.source)(columns.saturating_sub(4));
        self.height = rows.saturating_sub(2);
        self.found = None;
        self.go(self.top * self.lines.len() / before);
    }

    /// Shows another text, and repeats in it the search that was typed meanwhile.
    pub(super) fn replace(&mut self, source: impl Fn(usize) -> Vec<Line> + 'static, size: (usize, usize)) {
        let top = self.top;
        self.source = Box::new(source);
        self.lay_out(size);
        self.go(top);
        self.find(0, 0..self.lines.len());
    }

    fn go(&mut self, top: usize) {
        self.top = top.min(self.lines.len().saturating_sub(self.height));
    }

    fn scroll(&mut self, by: isize) {
        self.go(self.top.saturating_add_signed(by));
    }

    /// Goes to the first match in `order`, which counts on from the line `from` and wraps around.
    fn find(&mut self, from: usize, order: impl Iterator<Item = usize>) {
        let query = self.query.to_lowercase();
        let mut places = order.map(|step| (from + step) % self.lines.len());
        self.found = places.find(|at| !query.is_empty() && self.lines[*at].text().to_lowercase().contains(&query));
        if let Some(at) = self.found {
            self.go(at.saturating_sub(self.height / 3));
        }
    }
}

impl App {
    pub(super) fn page(&mut self, title: impl Into<String>, source: impl Fn(usize) -> Vec<Line> + 'static) {
        let mut pager = Pager {
            title: title.into(),
            source: Box::new(source),
            lines: Vec::new(),
            top: 0,
            height: 0,
            query: String::new(),
            typing: false,
            found: None,
            shows_ask: false,
            output: None,
            awaited: None,
        };
        pager.lay_out(self.size);
        self.overlay = Some(Overlay::Pager(pager));
    }

    pub(super) fn pager_input(&mut self, input: &TerminalInput) {
        let Some(Overlay::Pager(pager)) = &mut self.overlay else { return };
        let page = pager.height.saturating_sub(1).cast_signed();
        let length = pager.lines.len();
        let from = pager.found.unwrap_or(pager.top);
        let key = match input {
            TerminalInput::Wheel(lines) => return pager.scroll(*lines),
            TerminalInput::Key(Key(NONE, Code::Enter | Code::Esc)) if pager.typing => return pager.typing = false,
            input if pager.typing => {
                edit_field(&mut pager.query, input);
                return pager.find(from, 0..length);
            }
            TerminalInput::Paste(_) => return,
            TerminalInput::Key(key) => *key,
        };
        match (key, pager.output) {
            (Key(NONE, Code::Esc | Code::Char('q')) | Key(CTRL, Code::Char('c' | 't')), _) => self.overlay = None,
            (Key(NONE, Code::Up | Code::Char('k')), _) => pager.scroll(-1),
            (Key(NONE, Code::Down | Code::Char('j')), _) => pager.scroll(1),
            (Key(NONE, Code::PageUp | Code::Char('b')), _) => pager.scroll(-page),
            (Key(NONE, Code::PageDown | Code::Char(' ')), _) => pager.scroll(page),
            (Key(NONE, Code::Home | Code::Char('g')), _) => pager.go(0),
            (Key(NONE, Code::End | Code::Char('G')), _) => pager.go(length),
            (Key(NONE, Code::Char('/')), _) => {
                pager.query.clear();
                pager.typing = true;
                pager.found = None;
            }
            (Key(NONE, Code::Char('n')), _) => pager.find(from + 1, 0..length),
            (Key(NONE, Code::Char('N')), _) => pager.find(from, (0..length).rev()),
            (Key(NONE, Code::Left), Some(later)) => self.show_output(later + 1),
            (Key(NONE, Code::Right), Some(later @ 1..)) => self.show_output(later - 1),
            _ => {}
        }
    }
}
