//! What a terminal would show of a stream: carriage returns, backspaces, erasures and cursor movements take effect,
//! and other escape sequences, such as colours, are dropped. No line wraps, and every character is one column wide.

use std::ops::Range;

use anstyle_parse::state::{Action, State, state_change};
use memchr::{memchr, memchr_iter, memchr3, memrchr};

const BACKSPACE: u8 = 0x08;
const ESCAPE: u8 = 0x1b;
/// Only this much at the end can be redrawn, which bounds the cost of each edit.
pub const REDRAWN_BYTES_MAX: usize = 32 * 1024;
/// Nor can a longer line.
const LINE_BYTES_MAX: usize = 4096;
/// How far one sequence moves the cursor. Programs ask for column 9999 to find the right edge.
const MOVE_MAX: usize = 500;

#[derive(Default)]
pub struct Screen {
    bytes: Vec<u8>,
    /// An index into `bytes`.
    cursor: usize,
    /// How many columns the cursor is past the end of its line.
    overhang: usize,
    /// The cursor never goes before this index.
    floor: usize,
    /// A carriage return waits for the next byte, since with a line feed it only ends the line.
    is_returning: bool,
    /// It was a bare carriage return that last moved the cursor.
    has_returned: bool,
    has_overwritten: bool,
    saved: Option<SavedCursor>,
    sequence: Sequence,
}

#[derive(Clone, Copy)]
struct SavedCursor {
    /// How many rows the cursor has moved down since.
    rows_down: isize,
    column: usize,
}

/// The escape sequence that is being read.
#[derive(Clone, Copy, Default)]
struct Sequence {
    state: State,
    /// Its first parameter. Nothing here needs a second.
    number: usize,
    is_number_over: bool,
    /// It has a private marker or an intermediate byte, and so is none of those that move the cursor.
    is_other: bool,
}

impl Screen {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether a bare carriage return has made text replace other text.
    pub fn has_overwritten(&self) -> bool {
        self.has_overwritten
    }

    pub fn feed(&mut self, mut input: &[u8]) {
        while let Some(&byte) = input.first() {
            // A stray escape must not swallow the rest of the output, so no sequence outlasts its line.
            if byte == b'\n' {
                self.sequence = Sequence::default();
                self.is_returning = false;
            }
            let mut used = 1;
            match byte {
                _ if self.sequence.state != State::Ground || byte == ESCAPE => self.advance_sequence(byte),
                b'\r' => self.is_returning = true,
                BACKSPACE => self.control(b'D', 1),
                _ => {
                    used = memchr3(b'\r', BACKSPACE, ESCAPE, input).unwrap_or(input.len());
                    self.finish_return();
                    self.print(&input[..used]);
                }
            }
            input = &input[used..];
        }
    }

    /// Gives all the text and starts afresh. An unfinished escape sequence goes on.
    pub fn take(&mut self) -> Vec<u8> {
        self.finish_return();
        // What a progress display leaves when it clears itself.
        if self.bytes[self.cursor..].trim_ascii().is_empty() {
            self.bytes.truncate(self.cursor);
        }
        std::mem::replace(self, Self { sequence: self.sequence, ..Self::default() }).bytes
    }

    /// Removes bytes that lie too far back to be redrawn.
    pub fn forget(&mut self, middle: Range<usize>) {
        self.bytes.drain(middle.clone());
        self.floor = middle.start;
        self.cursor = if self.cursor < middle.end { self.bytes.len() } else { self.cursor - middle.len() };
    }

    fn advance_sequence(&mut self, byte: u8) {
        let (next, action) = state_change(self.sequence.state, byte);
        let sequence = &mut self.sequence;
        match action {
            Action::Param if byte.is_ascii_digit() && !sequence.is_number_over => {
                sequence.number = (sequence.number * 10 + usize::from(byte - b'0')).min(MOVE_MAX);
            }
            Action::Param => sequence.is_number_over = true,
            Action::Collect => sequence.is_other = true,
            Action::CsiDispatch if !sequence.is_other => self.control(byte, self.sequence.number),
            Action::EscDispatch if !sequence.is_other => match byte {
                b'7' => self.control(b's', 0),
                b'8' => self.control(b'u', 0),
                b'M' => self.control(b'A', 1),
                _ => {}
            },
            _ => {}
        }
        match next {
            State::Anywhere => {}
            State::Ground | State::Escape => self.sequence = Sequence { state: next, ..Sequence::default() },
            _ => self.sequence.state = next,
        }
    }

    /// Carries out a control sequence of ECMA-48, given by its final byte.
    fn control(&mut self, function: u8, number: usize) {
        if function == b'm' {
            return;
        }
        self.finish_return();
        self.has_returned = false;
        let count = number.max(1);
        let rows = count.cast_signed();
        match function {
            b'A' => self.move_to(-rows, self.column()),
            b'B' => self.move_to(rows, self.column()),
            b'C' => self.move_to(0, self.column() + count),
            b'D' => self.move_left(count),
            b'E' => self.move_to(rows, 0),
            b'F' => self.move_to(-rows, 0),
            b'G' => self.move_to(0, count - 1),
            // These address a window of unknown height. What came before stays, as in a terminal's scrollback.
            b'H' | b'f' => self.start_new_line(),
            b'J' if number == 0 => self.bytes.truncate(self.cursor),
            b'K' => self.erase_in_line(number),
            b's' => self.saved = Some(SavedCursor { rows_down: 0, column: self.column() }),
            b'u' => {
                if let Some(SavedCursor { rows_down, column }) = self.saved {
                    self.move_to(-rows_down, column);
                }
            }
            _ => {}
        }
    }

    fn finish_return(&mut self) {
        if std::mem::take(&mut self.is_returning) {
            self.has_returned = true;
            match self.line_start(self.cursor) {
                Some(_) => self.move_to(0, 0),
                None => self.start_new_line(),
            }
        }
    }

    /// Of the control characters that move the cursor, `text` has only line feeds.
    fn print(&mut self, mut text: &[u8]) {
        while self.cursor < self.bytes.len() || self.overhang > 0 {
            let Some(end) = memchr(b'\n', text) else { return self.overwrite(text) };
            self.overwrite(&text[..end]);
            self.line_feed();
            text = &text[end + 1..];
        }
        self.bytes.extend_from_slice(text);
        self.cursor = self.bytes.len();
        if let Some(saved) = &mut self.saved {
            saved.rows_down += memchr_iter(b'\n', text).count().cast_signed();
        }
    }

    fn overwrite(&mut self, text: &[u8]) {
        if text.is_empty() {
            return;
        }
        let padding = std::mem::take(&mut self.overhang).min(MOVE_MAX);
        self.replace(self.cursor..self.cursor, &b" ".repeat(padding));
        let (end, _) = self.after_columns(self.cursor, columns(text));
        let old = &self.bytes[self.cursor..end];
        self.has_overwritten |= self.has_returned && !text.starts_with(old) && !old.trim_ascii().is_empty();
        self.replace(self.cursor..end, text);
    }

    /// Leaves the cursor after the new text.
    fn replace(&mut self, old: Range<usize>, new: &[u8]) {
        self.cursor = old.start + new.len();
        if old.len() == new.len() {
            self.bytes[old].copy_from_slice(new);
        } else {
            self.bytes.splice(old, new.iter().copied());
        }
    }

    fn line_feed(&mut self) {
        self.has_returned = false;
        // Programs print blanks to rub out the rest of a longer line.
        let rest = self.cursor..self.line_end(self.cursor);
        if self.bytes[rest.clone()].trim_ascii().is_empty() {
            self.bytes.drain(rest);
        }
        if self.line_end(self.cursor) == self.bytes.len() {
            self.bytes.push(b'\n');
        }
        self.move_to(1, 0);
    }

    fn start_new_line(&mut self) {
        if self.bytes.last().is_some_and(|last| *last != b'\n') {
            self.bytes.push(b'\n');
        }
        self.cursor = self.bytes.len();
        self.overhang = 0;
    }

    /// 0 erases from the cursor on, 1 up to the cursor, and 2 all of the line.
    fn erase_in_line(&mut self, part: usize) {
        let end = self.line_end(self.cursor);
        let Some(start) = self.line_start(self.cursor).filter(|_| part > 0) else {
            self.bytes.drain(self.cursor..end);
            return;
        };
        let column = self.column();
        match self.after_columns(self.cursor, 1) {
            (next, _) if part == 1 && next < end => self.replace(start..next, &b" ".repeat(column + 1)),
            _ => self.replace(start..end, b""),
        }
        self.move_to(0, column);
    }

    fn move_left(&mut self, count: usize) {
        for _ in 0..count {
            if self.overhang > 0 {
                self.overhang -= 1;
                continue;
            }
            let first = self.first_redrawn().min(self.cursor);
            match (first..self.cursor).rev().take(4).find(|at| starts_character(self.bytes[*at])) {
                Some(at) if self.bytes[at] != b'\n' => self.cursor = at,
                _ => return,
            }
        }
    }

    /// Stops at the last line, and at the first that can be redrawn.
    fn move_to(&mut self, rows_down: isize, column: usize) {
        let mut start = self.line_start(self.cursor);
        let mut moved = 0;
        while moved > rows_down
            && let Some(above) = start.filter(|at| *at > self.floor).and_then(|at| self.line_start(at - 1))
        {
            start = Some(above);
            moved -= 1;
        }
        while moved < rows_down {
            let end = self.line_end(start.unwrap_or(self.cursor));
            if end == self.bytes.len() {
                break;
            }
            start = Some(end + 1);
            moved += 1;
        }
        let Some(start) = start else { return };
        (self.cursor, self.overhang) = self.after_columns(start, column);
        if let Some(saved) = &mut self.saved {
            saved.rows_down += moved;
        }
    }

    fn column(&self) -> usize {
        self.line_start(self.cursor).map_or(0, |start| columns(&self.bytes[start..self.cursor])) + self.overhang
    }

    fn first_redrawn(&self) -> usize {
        self.bytes.len().saturating_sub(REDRAWN_BYTES_MAX).max(self.floor)
    }

    /// `None` if that is too far back to be redrawn.
    fn line_start(&self, at: usize) -> Option<usize> {
        let first = self.first_redrawn().max(at.saturating_sub(LINE_BYTES_MAX));
        let found = memrchr(b'\n', self.bytes.get(first..at)?).map(|before| first + before + 1);
        found.or((first == 0).then_some(0))
    }

    fn line_end(&self, at: usize) -> usize {
        memchr(b'\n', &self.bytes[at..]).map_or(self.bytes.len(), |end| at + end)
    }

    /// The index `count` columns after `at`, or else the line's end and how many columns are missing.
    fn after_columns(&self, at: usize, mut count: usize) -> (usize, usize) {
        for (index, &byte) in (at..).zip(&self.bytes[at..]) {
            if byte == b'\n' || (count == 0 && starts_character(byte)) {
                return (index, count);
            }
            count -= usize::from(starts_character(byte));
        }
        (self.bytes.len(), count)
    }
}

pub fn starts_character(byte: u8) -> bool {
    byte & 0xC0 != 0x80
}

fn columns(text: &[u8]) -> usize {
    text.iter().filter(|byte| starts_character(**byte)).count()
}
