//! The part of a file that is most like a text that it does not have.
//!
//! A misquoted text still has pieces that are right. A few of those serve as anchors, and only the places where one
//! occurs are compared with the whole text.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt::Write;
use std::ops::Range;

use memchr::{memchr_iter, memmem, memrchr_iter};
use tidecode_workspace::file::lines;

use super::count_newlines;
use crate::numbering::{AFTER_NUMBER, leading_digits};

/// How many lines, and how many words, give anchors. Each anchor costs a pass over the file.
const ANCHOR_SOURCES_MAX: usize = 6;
const ANCHOR_BYTES_MIN: usize = 3;
const PLACES_PER_ANCHOR_MAX: usize = 200;
/// A long text is compared at fewer places.
const COMPARED_BYTES_PER_ANCHOR: usize = 64 << 10;
/// A text that is less alike would mislead.
const SIMILARITY_MIN: f64 = 0.4;
const SHOWN_LINES_MAX: usize = 12;
const SHOWN_LINE_BYTES_MAX: usize = 300;
const LINES_BEFORE_DIFFERENCE: usize = 2;

/// An anchor's offset in the wanted text, and in the file.
#[derive(Clone, Copy)]
struct Alignment {
    in_wanted: usize,
    in_text: usize,
}

/// A sentence, then the numbered lines of `text` that are most like `wanted`. It ends with a newline.
pub fn nearest_text(text: &[u8], wanted: &[u8]) -> Option<String> {
    let Alignment { in_wanted, in_text } = best_alignment(text, wanted)?;
    let newline_before = memrchr_iter(b'\n', &text[..in_text]).nth(count_newlines(&wanted[..in_wanted]));
    let start = newline_before.map_or(0, |at| at + 1);
    let first_number = 1 + count_newlines(&text[..start]);
    let wanted = lines(wanted);
    let found: Vec<Range<usize>> = line_ranges(text, start).take(wanted.len()).collect();

    // The first and the last wanted line may be parts of lines.
    let differs =
        |(found, wanted): (&Range<usize>, &&[u8])| memmem::find(&text[found.clone()], wanted.trim_ascii()).is_none();
    let difference = found.iter().zip(&wanted).position(differs);
    let mut shown = match difference.filter(|_| found.len() > 1) {
        Some(index) => format!("The nearest text, which first differs at line {}:\n", first_number + index),
        None => "The nearest text:\n".to_owned(),
    };
    // The lines below are numbered too, so such a line would look the same as the file's.
    if difference.is_some_and(|index| leading_digits(&String::from_utf8_lossy(wanted[index])).is_some()) {
        shown.insert_str(0, "Leave out line numbers and the arrow after each. ");
    }
    let skipped = difference.unwrap_or(0).saturating_sub(LINES_BEFORE_DIFFERENCE);
    let skipped = skipped.min(found.len().saturating_sub(SHOWN_LINES_MAX));
    for (number, line) in (first_number..).zip(found).skip(skipped).take(SHOWN_LINES_MAX) {
        let _ = writeln!(shown, "{number}{AFTER_NUMBER}{}", excerpt(text, line, in_text));
    }
    Some(shown)
}

fn best_alignment(text: &[u8], wanted: &[u8]) -> Option<Alignment> {
    let wanted_trigrams = trigrams(wanted);
    let places_max = (COMPARED_BYTES_PER_ANCHOR / wanted.len().max(1)).clamp(1, PLACES_PER_ANCHOR_MAX);
    let mut compared = HashSet::new();
    let mut best = None;
    let mut best_similarity = SIMILARITY_MIN;
    for anchor in anchors(wanted) {
        for in_text in memmem::find_iter(text, &wanted[anchor.clone()]).take(places_max) {
            let start = in_text.saturating_sub(anchor.start);
            if !compared.insert(start) {
                continue;
            }
            let found = trigrams(&text[start..text.len().min(start + wanted.len())]);
            // The Dice coefficient.
            let common = found.intersection(&wanted_trigrams).count();
            let similarity = (2 * common) as f64 / (found.len() + wanted_trigrams.len()).max(1) as f64;
            if similarity > best_similarity {
                best_similarity = similarity;
                best = Some(Alignment { in_wanted: anchor.start, in_text });
            }
        }
    }
    best
}

/// Both halves of the longest lines, since one mistake spoils only one, and the longest words.
fn anchors(wanted: &[u8]) -> Vec<Range<usize>> {
    let lines = longest(wanted, |byte| *byte == b'\n');
    let halves =
        lines.into_iter().flat_map(|Range { start, end }| [start..start.midpoint(end), start.midpoint(end)..end]);
    let words = longest(wanted, |byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && *byte != b'_');
    halves.chain(words).filter(|anchor| anchor.len() >= ANCHOR_BYTES_MIN).collect()
}

/// The longest pieces between separators, without the whitespace around them.
fn longest(text: &[u8], is_separator: impl Fn(&u8) -> bool) -> Vec<Range<usize>> {
    let mut pieces = Vec::new();
    let mut offset = 0;
    for piece in text.split(is_separator) {
        let start = offset + piece.len() - piece.trim_ascii_start().len();
        pieces.push(start..start + piece.trim_ascii().len());
        offset += piece.len() + 1;
    }
    pieces.sort_by_key(|piece| Reverse(piece.len()));
    pieces.truncate(ANCHOR_SOURCES_MAX);
    pieces
}

fn trigrams(text: &[u8]) -> HashSet<[u8; 3]> {
    let visible: Vec<u8> = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    visible.windows(3).map(|bytes| [bytes[0], bytes[1], bytes[2]]).collect()
}

/// The lines from offset `start` on, without their newlines.
fn line_ranges(text: &[u8], start: usize) -> impl Iterator<Item = Range<usize>> {
    let unended = (!text.ends_with(b"\n")).then_some(text.len());
    let ends = memchr_iter(b'\n', &text[start..]).map(move |at| start + at).chain(unended);
    ends.scan(start, |next, end| Some(std::mem::replace(next, end + 1)..end))
}

/// Of a long line, the part around `focus` if that is in it, or else its start.
fn excerpt(text: &[u8], line: Range<usize>, focus: usize) -> String {
    let is_shifted = line.len() > SHOWN_LINE_BYTES_MAX && line.contains(&focus);
    let start = if is_shifted { focus.saturating_sub(SHOWN_LINE_BYTES_MAX / 2).max(line.start) } else { line.start };
    let end = line.end.min(start + SHOWN_LINE_BYTES_MAX);
    let mark = |is_cut| if is_cut { "[cut]" } else { "" };
    format!("{}{}{}", mark(start > line.start), String::from_utf8_lossy(&text[start..end]), mark(end < line.end))
}
