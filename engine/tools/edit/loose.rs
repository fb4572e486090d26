//! Replacing lines that the model quoted with other whitespace.

use std::ops::Range;

use tidecode_workspace::file::lines;

use crate::matching::runs;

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

/// `new`, moved from the indentation of the lines that the model `wrote` to that of the lines `found`.
pub fn reindent(new: &[u8], wrote: &[&[u8]], found: &[&[u8]]) -> Vec<u8> {
    fn indent(line: &[u8]) -> &[u8] {
        &line[..line.len() - line.trim_ascii_start().len()]
    }
    let pairs = wrote.iter().zip(found).filter(|(line, _)| !line.trim_ascii().is_empty());
    let levels: Vec<(&[u8], &[u8])> = pairs.map(|(wrote, found)| (indent(wrote), indent(found))).collect();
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
