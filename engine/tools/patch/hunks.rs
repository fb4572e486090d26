//! Applying one file's hunks to its text.

use std::borrow::Cow;

use tidecode_workspace::file::lookalike::fold;
use tidecode_workspace::file::{NOT_UTF8, lines};

use super::parse::{Hunk, LineKind};
use crate::matching::{line_list, nearest_text, quotes_invalid_bytes, runs};

pub fn apply(text: &[u8], hunks: &[Hunk], notes: &mut Vec<String>) -> Result<Vec<u8>, String> {
    let old = lines(text);
    let mut result = Vec::with_capacity(text.len());
    let mut push = |line: &[u8], newline: &[u8]| {
        // The old last line may lack its newline, and no longer be last.
        if result.last().is_some_and(|&last| last != b'\n') {
            result.push(b'\n');
        }
        result.extend_from_slice(line);
        result.extend_from_slice(newline);
    };
    let mut next = 0;
    // How far from its stated line the last hunk was found.
    let mut drift = 0;
    for (number, hunk) in (1..).zip(hunks) {
        let start = locate(&old, next, hunk, &mut drift, as_written).or_else(|_| {
            notes.push(format!("loose match: at hunk {number} the file has other characters that look alike"));
            locate(&old, next, hunk, &mut drift, as_it_looks)
        });
        let Place { start, is_first_of_several } = start.map_err(|misfit| match misfit {
            Misfit::NoAnchor if quotes_invalid_bytes(text, hunk.anchor.as_slice()) => NOT_UTF8.to_owned(),
            Misfit::NoMatch if quotes_invalid_bytes(text, &quoted(hunk)) => NOT_UTF8.to_owned(),
            _ => format!("hunk {number} {}", misfit.explain(text, &old, hunk)),
        })?;
        if is_first_of_several {
            notes.push(format!("hunk {number} fits in several places, and went to the first, at line {}", start + 1));
        }
        for line in &old[next..start] {
            push(line, b"");
        }
        next = start;
        for line in &hunk.lines {
            match line.kind {
                LineKind::Context => push(old[next], b""),
                LineKind::Added => push(line.text.as_bytes(), if line.newline { b"\n" } else { b"" }),
                LineKind::Removed => {}
            }
            next += usize::from(line.kind != LineKind::Added);
        }
    }
    for line in &old[next..] {
        push(line, b"");
    }
    Ok(result)
}

/// What of a line counts when it is compared.
type LineKey = fn(&[u8]) -> Cow<'_, [u8]>;

fn as_written(line: &[u8]) -> Cow<'_, [u8]> {
    line.trim_ascii_end().into()
}

fn as_it_looks(line: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(line) {
        Ok(text) if !text.is_ascii() => fold(text).trim_ascii_end().as_bytes().to_vec().into(),
        _ => as_written(line),
    }
}

/// The lines that the hunk expects in the file.
fn quoted<'a>(hunk: &Hunk<'a>) -> Vec<&'a str> {
    hunk.lines.iter().filter(|line| line.kind != LineKind::Added).map(|line| line.text).collect()
}

struct Place {
    /// The index of the hunk's first line.
    start: usize,
    is_first_of_several: bool,
}

/// Why a hunk has no place.
enum Misfit {
    NoAnchor,
    NoMatch,
    /// With a list of their lines.
    Several(String),
}

impl Misfit {
    fn explain(self, text: &[u8], old: &[&[u8]], hunk: &Hunk) -> String {
        let lead = |wanted: &str| nearest_text(text, wanted.as_bytes()).unwrap_or("Read it again.".into());
        match self {
            Self::NoAnchor => {
                let lead = lead(hunk.anchor.unwrap_or_default());
                format!("names a line after `@@` that is not in the file, or is above the hunk before it. {lead}")
            }
            Self::NoMatch => {
                let quoted = quoted(hunk);
                let wanted: Vec<_> = quoted.iter().map(|line| as_it_looks(line.as_bytes())).collect();
                match runs(old.iter().map(|line| as_it_looks(line)), &wanted).next() {
                    Some(start) => format!(
                        "fits at line {}, which is above its `@@` line or the end of the hunk before it. Keep hunks \
                         in order, and do not let them overlap.",
                        start + 1
                    ),
                    None => format!("does not match the file. {}", lead(&quoted.join("\n"))),
                }
            }
            Self::Several(places) => format!("fits in several places, at {places}. Add context lines."),
        }
    }
}

/// Where in `old`, from line index `first` on, the hunk belongs: where it says, or else the one place that it fits.
/// The `*** Begin Patch` form has no line numbers, and means the first place.
fn locate(old: &[&[u8]], mut first: usize, hunk: &Hunk, drift: &mut isize, key: LineKey) -> Result<Place, Misfit> {
    let wanted: Vec<_> = quoted(hunk).into_iter().map(|line| key(line.as_bytes())).collect();
    if let Some(anchor) = hunk.anchor {
        let found = old[first..].iter().position(|line| line.trim_ascii().starts_with(anchor.as_bytes()));
        first += found.ok_or(Misfit::NoAnchor)?;
    }
    if wanted.is_empty() {
        let after = hunk.line.map(|line| line.saturating_add_signed(*drift)).or(hunk.anchor.map(|_| first + 1));
        let start = after.filter(|_| !hunk.ends_file).unwrap_or(old.len()).clamp(first, old.len());
        return Ok(Place { start, is_first_of_several: false });
    }
    let fits = |&start: &usize| {
        let found = old.get(start..).and_then(|rest| rest.get(..wanted.len()));
        start >= first
            && found.is_some_and(|found| found.iter().zip(&wanted).all(|(found, wanted)| key(found) == *wanted))
    };
    let stated = hunk.line.map(|line| line.saturating_sub(1));
    let at_end = old.len().checked_sub(wanted.len()).filter(|_| hunk.ends_file);
    let mut is_first_of_several = false;
    let start = match at_end.or(stated.map(|stated| stated.saturating_add_signed(*drift))).filter(fits) {
        Some(start) => start,
        None => {
            let mut places = runs(old[first..].iter().map(|line| key(line)), &wanted).map(|at| first + at).peekable();
            let start = places.next().ok_or(Misfit::NoMatch)?;
            is_first_of_several = hunk.anchor.is_none() && places.peek().is_some();
            if is_first_of_several && (!hunk.takes_first_fit || hunk.ends_file) {
                return Err(Misfit::Several(line_list(std::iter::once(start).chain(places).map(|index| index + 1))));
            }
            start
        }
    };
    *drift = stated.map_or(*drift, |stated| start.wrapping_sub(stated).cast_signed());
    Ok(Place { start, is_first_of_several })
}
