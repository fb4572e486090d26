//! Replacing lines that the model quoted with other whitespace.

use std::ops::Range;

use tidecode_workspace::file::lines;

use crate::matching::runs;

const TAB_WIDTHS: [u64; 3] = [4, 8, 2];

/// A line that equals any other with the same words.
struct Words<'a>(&'a [u8]);

impl PartialEq for Words<'_> {
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self.0, other.0].map(|line| line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
        ours.eq(theirs)
    }
}

/// The runs of whole lines that equal `old` but for whitespace.
pub fn matches(text: &[u8], old: &[u8]) -> Vec<Range<usize>> {
    if old.trim_ascii().is_empty() {
        return Vec::new();
    }
    let unended = (!text.ends_with(b"\n")).then_some(text.len());
    let ends = memchr::memchr_iter(b'\n', text).map(|at| at + 1).chain(unended);
    let bounds: Vec<usize> = std::iter::once(0).chain(ends).collect();
    let found = bounds.windows(2).map(|line| Words(&text[line[0]..line[1]]));
    let wanted: Vec<Words> = lines(old).into_iter().map(Words).collect();
    let range = |first: usize| {
        let end = bounds[first + wanted.len()];
        bounds[first]..end - usize::from(!old.ends_with(b"\n") && text[..end].ends_with(b"\n"))
    };
    runs(found, &wanted).map(range).collect()
}

fn indent(line: &[u8]) -> &[u8] {
    &line[..line.len() - line.trim_ascii_start().len()]
}

/// For each line that is not blank, its indentation as the model `wrote` it and as it was `found`.
fn levels<'a>(wrote: &[&'a [u8]], found: &[&'a [u8]]) -> Vec<(&'a [u8], &'a [u8])> {
    let pairs = wrote.iter().copied().zip(found.iter().copied()).filter(|(line, _)| !line.trim_ascii().is_empty());
    pairs.map(|(wrote, found)| (indent(wrote), indent(found))).collect()
}

/// Whether one shift and one scale take the indentation that the model `wrote` to the one `found`. If not, the model
/// has misread which block a line is in, and its new text would move that line.
pub fn nests_alike(wrote: &[&[u8]], found: &[&[u8]]) -> bool {
    let levels = levels(wrote, found);
    TAB_WIDTHS.into_iter().any(|tab| {
        let width = |indent: &[u8]| indent.iter().map(|&byte| if byte == b'\t' { tab } else { 1 }).sum::<u64>();
        let widths = || levels.iter().map(|&(wrote, found)| (width(wrote), width(found)));
        let (top, our_top) = widths().min().unwrap_or_default();
        let (deepest, our_deepest) = widths().max().unwrap_or_default();
        if top == deepest || our_deepest <= our_top {
            return (top, our_top) == (deepest, our_deepest);
        }
        let (from, to) = (deepest - top, our_deepest - our_top);
        widths().all(|(wrote, found)| found >= our_top && (wrote - top) * to == (found - our_top) * from)
    })
}

/// `new`, moved from the indentation of the lines that the model `wrote` to that of the lines `found`.
pub fn reindent(new: &[u8], wrote: &[&[u8]], found: &[&[u8]]) -> Vec<u8> {
    let levels = levels(wrote, found);
    // Scale the model's indentation to the file's by the shallowest and deepest lines, or else a tab is four spaces.
    let (top, our_top) = levels.iter().min_by_key(|(wrote, _)| wrote.len()).copied().unwrap_or_default();
    let (theirs, ours) = levels.iter().max_by_key(|(wrote, _)| wrote.len()).copied().unwrap_or_default();
    let scale = |width: usize| match (theirs.len() - top.len(), ours.len().saturating_sub(our_top.len())) {
        (from @ 1.., to @ 1..) => (width * to).div_ceil(from),
        _ if ours.contains(&b'\t') && !new.contains(&b'\t') => width.div_ceil(4),
        _ if ours.contains(&b' ') && theirs.contains(&b'\t') => width * 4,
        _ => width,
    };
    let mut result = Vec::with_capacity(new.len());
    for line in lines(new) {
        let (own, rest) = line.split_at(indent(line).len());
        // A line that was there before keeps its bytes.
        let kept = wrote.iter().position(|wrote| wrote.trim_ascii_end() == line.trim_ascii_end());
        let nearest = levels.iter().min_by_key(|(wrote, _)| wrote.len().abs_diff(own.len()));
        match (kept, nearest) {
            (Some(at), _) => {
                result.extend_from_slice(found[at].strip_suffix(b"\n").unwrap_or(found[at]));
                result.extend(line.last().filter(|&&last| last == b'\n'));
            }
            (None, Some((wrote, found))) if !rest.is_empty() => {
                let step = scale(own.len().abs_diff(wrote.len()));
                let width = if own.len() < wrote.len() { found.len().saturating_sub(step) } else { found.len() + step };
                let filler = ours.last().or(own.last()).unwrap_or(&b' ');
                result.extend(found.iter().chain(std::iter::repeat(filler)).take(width).chain(rest));
            }
            _ => result.extend_from_slice(line),
        }
    }
    result
}
