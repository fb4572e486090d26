//! The text in the prompt. A long paste or an image stands in it as one character, a chip, so it moves and goes as a whole.

use std::borrow::Cow;
use std::ops::Range;

use tidecode_core::session::Content;
use unicode_segmentation::UnicodeSegmentation;

use crate::input::{ALT, CTRL, Code, Key, NONE, SHIFT, TerminalInput};
use crate::text::{self, ACCENT, Line, PLAIN};

/// Chips are the characters of Unicode's last private plane, in order.
const FIRST_CHIP: u32 = 0x10_0000;

/// A paste with more of either becomes a chip.
const INLINE_LINES_MAX: usize = 5;
const INLINE_BYTES_MAX: usize = 800;

#[derive(Default)]
pub struct Draft {
    text: String,
    cursor: usize,
    chips: Vec<Content>,
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Without what its chips hold.
    pub fn typed(&self) -> &str {
        &self.text
    }

    /// The word that ends at the cursor, and where it starts.
    pub fn word(&self) -> (usize, &str) {
        let word = self.text[..self.cursor].rsplit(char::is_whitespace).next().unwrap_or_default();
        (self.cursor - word.len(), word)
    }

    pub fn replace_word(&mut self, text: &str) {
        self.erase(self.word().0..self.cursor);
        self.insert(text);
    }

    pub fn insert(&mut self, text: &str) {
        let text = text.replace(|character| character as u32 >= FIRST_CHIP, "\u{fffd}");
        self.text.insert_str(self.cursor, &text);
        self.cursor += text.len();
    }

    pub fn paste(&mut self, text: &str) {
        if text.len() > INLINE_BYTES_MAX || text.lines().count() > INLINE_LINES_MAX {
            self.attach(Content::Text { text: text.to_owned() });
        } else {
            self.insert(text);
        }
    }

    pub fn attach(&mut self, content: Content) {
        let Some(chip) = char::from_u32(FIRST_CHIP + self.chips.len() as u32) else { return };
        self.chips.push(content);
        self.text.insert(self.cursor, chip);
        self.cursor += chip.len_utf8();
    }

    /// Puts back a prompt that was sent, before whatever has been typed since.
    pub fn restore(&mut self, content: &[Content]) {
        let typed = self.text.len();
        self.cursor = 0;
        for part in content {
            match part {
                Content::Text { text } => self.paste(text),
                Content::Image { .. } => self.attach(part.clone()),
                Content::Note { .. } => {}
            }
        }
        if typed > 0 && self.cursor > 0 {
            self.insert("\n");
        }
        self.cursor = self.text.len();
    }

    fn chip(&self, character: char) -> Option<&Content> {
        self.chips.get((character as u32).checked_sub(FIRST_CHIP)? as usize)
    }

    /// With each paste in its place.
    pub fn text(&self) -> String {
        let mut whole = String::new();
        for character in self.text.chars() {
            match self.chip(character) {
                Some(Content::Text { text }) => whole.push_str(text),
                Some(_) => {}
                None => whole.push(character),
            }
        }
        whole
    }

    fn images(&self) -> impl Iterator<Item = &Content> {
        self.text
            .chars()
            .filter_map(|character| self.chip(character))
            .filter(|chip| matches!(chip, Content::Image { .. }))
    }

    pub fn has_images(&self) -> bool {
        self.images().next().is_some()
    }

    pub fn has_paste(&self) -> bool {
        self.text.chars().any(|character| matches!(self.chip(character), Some(Content::Text { .. })))
    }

    pub fn content(&self) -> Vec<Content> {
        let text = self.text();
        let text = (!text.trim().is_empty()).then(|| Content::Text { text: text.trim_end().to_owned() });
        text.into_iter().chain(self.images().cloned()).collect()
    }

    /// Replaces all but the images.
    pub fn rewrite(&mut self, text: &str) {
        let old = std::mem::take(self);
        self.insert(text);
        for image in old.images() {
            self.attach(image.clone());
        }
    }

    pub fn edit(&mut self, key: Key) {
        let (before, after) = self.text.split_at(self.cursor);
        let at = self.cursor;
        let left = at - before.graphemes(true).next_back().map_or(0, str::len);
        let right = at + after.graphemes(true).next().map_or(0, str::len);
        let word_start = before.trim_end().trim_end_matches(|c: char| !c.is_whitespace()).len();
        let word_end = self.text.len() - after.trim_start().trim_start_matches(|c: char| !c.is_whitespace()).len();
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        let line_end = at + after.find('\n').unwrap_or(after.len());
        match key {
            Key(NONE, Code::Char(character)) => self.insert(character.encode_utf8(&mut [0; 4])),
            Key(SHIFT | ALT, Code::Enter) | Key(CTRL, Code::Char('j')) => self.insert("\n"),
            Key(NONE, Code::Left) | Key(CTRL, Code::Char('b')) => self.cursor = left,
            Key(NONE, Code::Right) | Key(CTRL, Code::Char('f')) => self.cursor = right,
            Key(CTRL | ALT, Code::Left) | Key(ALT, Code::Char('b')) => self.cursor = word_start,
            Key(CTRL | ALT, Code::Right) | Key(ALT, Code::Char('f')) => self.cursor = word_end,
            Key(NONE, Code::Home) | Key(CTRL, Code::Char('a')) => self.cursor = line_start,
            Key(NONE, Code::End) | Key(CTRL, Code::Char('e')) => self.cursor = line_end,
            Key(NONE | SHIFT, Code::Backspace) => self.erase(left..at),
            Key(NONE, Code::Delete) => self.erase(at..right),
            Key(CTRL | ALT, Code::Backspace) | Key(CTRL, Code::Char('w')) => self.erase(word_start..at),
            Key(ALT, Code::Char('d')) => self.erase(at..word_end),
            Key(CTRL, Code::Char('u')) => self.erase(line_start..at),
            Key(CTRL, Code::Char('k')) => self.erase(at..line_end.max(right)),
            _ => {}
        }
    }

    fn erase(&mut self, range: Range<usize>) {
        self.cursor = range.start;
        self.text.replace_range(range, "");
    }

    fn shown<'a>(&self, cluster: &'a str) -> Cow<'a, str> {
        match cluster.chars().next().and_then(|character| self.chip(character)) {
            Some(Content::Text { text }) => match text.lines().count() {
                1 => format!("[Pasted {} characters]", text.chars().count()).into(),
                lines => format!("[Pasted {lines} lines]").into(),
            },
            Some(Content::Image { filename, .. }) => image_label(filename.as_deref()).into(),
            _ => text::visible(cluster),
        }
    }

    /// The bytes of each row on the screen.
    fn rows(&self, columns: usize) -> Vec<Range<usize>> {
        let mut rows = Vec::new();
        let mut start = 0;
        for line in self.text.split('\n') {
            let clusters: Vec<_> = line.grapheme_indices(true).collect();
            let cells = clusters.iter().map(|(_, cluster)| (text::width(&self.shown(cluster)), *cluster == " "));
            let offset = |at: usize| start + clusters.get(at).map_or(line.len(), |(offset, _)| *offset);
            rows.extend(text::rows(cells, columns).into_iter().map(|row| offset(row.start)..offset(row.end)));
            start += line.len() + 1;
        }
        rows
    }

    fn line(&self, bytes: Range<usize>) -> Line {
        self.text[bytes].graphemes(true).fold(Line::default(), |line, cluster| {
            let is_chip = cluster.starts_with(|character| self.chip(character).is_some());
            line.and(self.shown(cluster), if is_chip { ACCENT } else { PLAIN })
        })
    }

    /// The cursor's column and row.
    fn place(&self, rows: &[Range<usize>]) -> (usize, usize) {
        let row = rows.iter().rposition(|row| row.start <= self.cursor).unwrap_or(0);
        (self.line(rows[row].start..self.cursor).width(), row)
    }

    /// At most `height` rows around the cursor, and its place in them.
    pub fn window(&self, columns: usize, height: usize) -> (Vec<Line>, (usize, usize)) {
        let rows = self.rows(columns);
        let (column, row) = self.place(&rows);
        let top = row.saturating_sub(height / 2).min(rows.len().saturating_sub(height));
        (rows.into_iter().skip(top).take(height).map(|row| self.line(row)).collect(), (column, row - top))
    }

    /// Moves the cursor up or down, unless it is on the first or last row.
    pub fn move_vertically(&mut self, by: isize, columns: usize) -> bool {
        let rows = self.rows(columns);
        let (column, row) = self.place(&rows);
        let Some(row) = row.checked_add_signed(by).filter(|row| *row < rows.len()) else { return false };
        let next_start = rows.get(row + 1).map(|next| next.start);
        let mut used = 0;
        let start = rows[row].start;
        self.cursor = start;
        for cluster in self.text[rows[row].clone()].graphemes(true) {
            used += text::width(&self.shown(cluster));
            if used > column || Some(self.cursor + cluster.len()) == next_start {
                break;
            }
            self.cursor += cluster.len();
        }
        true
    }
}

pub fn image_label(filename: Option<&str>) -> String {
    filename.map_or_else(|| "[Image]".to_owned(), |name| format!("[Image {}]", text::visible(name)))
}

/// Edits a field of one line, at its end.
pub fn edit_field(field: &mut String, input: &TerminalInput) {
    match input {
        TerminalInput::Key(Key(NONE, Code::Char(character))) => field.push(*character),
        TerminalInput::Key(Key(_, Code::Backspace)) => {
            field.truncate(field.grapheme_indices(true).next_back().map_or(0, |(at, _)| at));
        }
        TerminalInput::Key(Key(CTRL, Code::Char('u' | 'w'))) => field.clear(),
        TerminalInput::Paste(text) => field.push_str(&text.trim().replace('\n', " ")),
        TerminalInput::Key(_) | TerminalInput::Wheel(_) => {}
    }
}
