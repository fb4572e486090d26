//! Output of any length, as a terminal would show it, in bounded memory: its start and its end.

use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};

use crate::OutputLimits;
use crate::screen::{REDRAWN_BYTES_MAX, Screen, starts_character};

/// How much further the middle is dropped, so that no line is split.
const LINE_SEARCH_BYTES: usize = 4096;
const BELL: u8 = 0x07;

pub struct Capture {
    screen: Screen,
    /// How many bytes are kept at each end.
    keep: usize,
    /// How many bytes were printed in all.
    total: u64,
    gap: Option<Gap>,
}

/// The middle that was dropped.
#[derive(Clone, Copy)]
struct Gap {
    at: usize,
    bytes: u64,
    lines: usize,
}

/// What a [`Capture`] held.
pub struct Captured {
    pub text: String,
    /// How many lines there were, dropped ones included.
    pub lines: usize,
    /// A line in the text says how much was dropped there.
    pub has_gap: bool,
    /// A bare carriage return made text replace other text.
    pub has_overwritten: bool,
    /// Control bytes were dropped, other than the bell.
    pub has_controls: bool,
}

impl Capture {
    pub fn new(bytes_max: usize) -> Self {
        let keep = (bytes_max / 2).max(REDRAWN_BYTES_MAX + LINE_SEARCH_BYTES);
        Self { screen: Screen::default(), keep, total: 0, gap: None }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        self.screen.feed(bytes);
        // It gathers half as much again as it keeps, so that few bytes are moved twice.
        if self.screen.bytes().len() / 3 > self.keep {
            self.drop_middle();
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Gives what was printed since the last call.
    pub fn take(&mut self) -> Captured {
        if self.screen.bytes().len() > 2 * self.keep {
            self.drop_middle();
        }
        let has_overwritten = self.screen.has_overwritten();
        let mut bytes = self.screen.take();
        let is_unended = bytes.last().is_some_and(|byte| *byte != b'\n');
        let mut lines = memchr_iter(b'\n', &bytes).count() + usize::from(is_unended);
        let gap = self.gap.take();
        if let Some(gap) = gap {
            lines += gap.lines;
            let line_end = if bytes[..gap.at].ends_with(b"\n") { "" } else { "\n" };
            bytes.splice(gap.at..gap.at, format!("{line_end}{}", gap_line(gap.bytes)).into_bytes());
        }
        let has_controls = bytes.iter().any(|byte| is_unseen(*byte) && *byte != BELL);
        Captured { text: text_of(&bytes), lines, has_gap: gap.is_some(), has_overwritten, has_controls }
    }

    /// The last lines.
    pub fn tail(&self, limits: OutputLimits) -> String {
        let bytes = self.screen.bytes();
        let end = bytes[bytes.len().saturating_sub(limits.bytes)..].trim_ascii_end();
        let start = memrchr_iter(b'\n', end).nth(limits.lines.saturating_sub(1)).map_or(0, |at| at + 1);
        text_of(&end[start..])
    }

    fn drop_middle(&mut self) {
        let bytes = self.screen.bytes();
        let character = |from: usize| (from..from + 4).find(|at| starts_character(bytes[*at])).unwrap_or(from);
        let gap = self.gap.get_or_insert_with(|| {
            let from = self.keep - LINE_SEARCH_BYTES;
            let at = memrchr(b'\n', &bytes[from..self.keep]).map_or_else(|| character(from), |at| from + at + 1);
            Gap { at, bytes: 0, lines: 0 }
        });
        let from = bytes.len() - self.keep;
        let end = memchr(b'\n', &bytes[from..from + LINE_SEARCH_BYTES]);
        let middle = gap.at..end.map_or_else(|| character(from), |at| from + at + 1);
        gap.bytes += middle.len() as u64;
        gap.lines += memchr_iter(b'\n', &bytes[middle.clone()]).count();
        self.screen.forget(middle);
    }
}

pub(crate) fn gap_line(bytes: u64) -> String {
    format!("[{bytes} bytes were not saved]\n")
}

fn text_of(bytes: &[u8]) -> String {
    let seen: Vec<u8> = bytes.iter().copied().filter(|byte| !is_unseen(*byte)).collect();
    String::from_utf8(seen).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// A terminal shows nothing for it.
fn is_unseen(byte: u8) -> bool {
    byte.is_ascii_control() && !byte.is_ascii_whitespace()
}
