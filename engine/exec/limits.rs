//! How much of a text the model gets: all of it, or its head and its tail.

use std::ops::Range;

use memchr::{memchr, memchr_iter, memrchr, memrchr_iter};
use tidecode_core::tool::{Outcome, Whole};

use crate::capture::gap_line;

/// What the model gets of a text that it can read on in. The end of an output mostly says how things went.
const HEAD: OutputLimits = OutputLimits { lines: 20, bytes: 1024 };
const TAIL: OutputLimits = OutputLimits { lines: 60, bytes: 3 * 1024 };
/// How much of an output is saved for `read`, `grep` and the user.
const SAVED_BYTES_MAX: usize = 8 << 20;

/// How much of a tool's output the model gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub lines: usize,
    pub bytes: usize,
}

impl OutputLimits {
    /// `text`, with a marked cut in its middle if it is too long. What is cut is lost.
    pub fn clip(self, text: &str) -> String {
        if self.fits(text) { text.to_owned() } else { without(text, middle(text, self.half(), self.half())).0 }
    }

    /// The outcome of a call that gave `text`. One that is too long gets a short excerpt, and the whole to be saved.
    pub fn outcome(self, mut text: String) -> Outcome {
        let has_gap = text.len() > self.saved_bytes();
        if has_gap {
            let keep = self.saved_bytes() / 2;
            let gap = text.floor_char_boundary(keep)..text.ceil_char_boundary(text.len() - keep);
            text.replace_range(gap.clone(), &format!("\n{}", gap_line(gap.len() as u64)));
        }
        let (output, whole) = self.excerpt(text, has_gap);
        Outcome { whole, ..Outcome::completed(output) }
    }

    pub(crate) fn excerpt(self, text: String, has_gap: bool) -> (String, Option<Whole>) {
        if !has_gap && self.fits(&text) {
            return (text, None);
        }
        let cut = middle(&text, HEAD.min(self.half()), TAIL.min(self.half()));
        if cut.is_empty() && !has_gap {
            return (text, None);
        }
        let (excerpt, marker) = without(&text, cut.clone());
        (excerpt, Some(Whole { text, cut, marker, has_gap, is_for_user: false }))
    }

    /// Closes the whole of a long result to the model, which gets as long an excerpt as fits instead.
    pub fn withhold_whole(self, outcome: &mut Outcome) {
        let Some(whole) = outcome.whole.take() else { return };
        let short_bytes = whole.marker.end + "\n".len() + (whole.text.len() - whole.cut.end);
        let cut = middle(&whole.text, self.half(), self.half());
        let (excerpt, marker) = without(&whole.text, cut.clone());
        outcome.replace_in_excerpt(0..short_bytes, &excerpt);
        outcome.whole = Some(Whole { cut, marker, is_for_user: true, ..whole });
    }

    pub(crate) fn saved_bytes(self) -> usize {
        self.bytes.max(SAVED_BYTES_MAX)
    }

    fn fits(self, text: &str) -> bool {
        text.len() <= self.bytes && text.lines().count() <= self.lines.max(1)
    }

    fn half(self) -> Self {
        Self { lines: self.lines / 2, bytes: self.bytes / 2 }
    }

    fn min(self, other: Self) -> Self {
        Self { lines: self.lines.min(other.lines), bytes: self.bytes.min(other.bytes) }
    }
}

/// What lies between a head and a tail of these sizes. They are whole lines, unless that would waste half their room.
fn middle(text: &str, head: OutputLimits, tail: OutputLimits) -> Range<usize> {
    let first = &text.as_bytes()[..text.floor_char_boundary(head.bytes)];
    let line_end = memchr_iter(b'\n', first).nth(head.lines.saturating_sub(1));
    let line_end = line_end.or_else(|| memrchr(b'\n', first).filter(|at| *at >= first.len() / 2));
    let start = line_end.map_or(first.len(), |at| at + 1);

    let from = text.ceil_char_boundary(text.len().saturating_sub(tail.bytes)).max(start);
    let last = &text.as_bytes()[from..];
    let last = last.strip_suffix(b"\n").unwrap_or(last);
    let line_end = memrchr_iter(b'\n', last).nth(tail.lines.saturating_sub(1));
    let line_end = line_end.or_else(|| memchr(b'\n', last).filter(|at| *at < last.len() / 2));
    start..line_end.map_or(from, |at| from + at + 1)
}

/// The text with a marker on a line of its own in place of `cut`, and where that marker is.
fn without(text: &str, cut: Range<usize>) -> (String, Range<usize>) {
    let head = &text[..cut.start];
    let head = head.strip_suffix('\n').unwrap_or(head);
    let marker = format!("[{} bytes cut]", cut.len());
    (format!("{head}\n{marker}\n{}", &text[cut.end..]), head.len() + 1..head.len() + 1 + marker.len())
}
