//! One replacement, and where in a text it goes.

use std::ops::Range;

use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_core::tool::agreed;
use tidecode_workspace::file::{self, FILE_BYTES_MAX, lines, lookalike};

use super::loose;
use crate::matching::{PLACES_NAMED_MAX, count_newlines, line_list, nearest_text, quotes_invalid_bytes};

#[derive(Deserialize, JsonSchema)]
pub struct Replacement {
    #[schemars(extend("aliases" = ["old_text", "old_str"]))]
    old_string: String,
    #[schemars(extend("aliases" = ["new_text", "new_str"]))]
    new_string: String,
    #[schemars(extend("aliases" = ["allow_multiple"]))]
    replace_all: Option<bool>,
    #[schemars(extend("unlisted" = true))]
    expected_replacements: Option<usize>,
}

/// A range of the text, and what takes its place.
pub type Splice = (Range<usize>, Vec<u8>);

/// Where a replacement goes.
pub struct Matches<'a> {
    pub splices: Box<dyn Iterator<Item = Splice> + 'a>,
    /// For the model, if the text was not quite as it was quoted.
    pub note: Option<&'static str>,
}

/// Why a replacement has no place in a text.
pub enum Mismatch {
    /// `old_string` is empty, and the text is not.
    Empty,
    NotFound,
    /// The lines are there, but nested in another way.
    Nesting,
    /// How often it occurs, and the offsets of the first places.
    Count(usize, Vec<usize>),
}

impl Replacement {
    pub fn check(&self) -> Result<(), String> {
        if self.old_string == self.new_string {
            return Err("old_string and new_string are the same.".into());
        }
        let several = self.expected_replacements.filter(|&count| count > 1).map(|_| true);
        agreed(["replace_all", "expected_replacements"], self.replace_all, several).map(drop)
    }

    pub fn creates_file(&self) -> bool {
        self.old_string.is_empty()
    }

    pub fn find<'a>(&self, text: &'a [u8]) -> Result<Matches<'a>, Mismatch> {
        let [old, new] = [&self.old_string, &self.new_string].map(|string| plain(string));
        if old.is_empty() {
            let splices = Box::new(std::iter::once((0..0, new)));
            return if text.is_empty() { Ok(Matches { splices, note: None }) } else { Err(Mismatch::Empty) };
        }
        if let Some(first) = memmem::find(text, &old) {
            // From the next byte on, because two matches that overlap are just as ambiguous.
            let next = first + if self.expected_replacements.unwrap_or(1) == 1 { 1 } else { old.len() };
            let others = memmem::find_iter(&text[next..], &old).map(|at| next + at);
            self.check_count(std::iter::once(first).chain(others))?;
            let length = old.len();
            let splices = starts(text, &old).map(move |at| (at..at + length, new.clone()));
            return Ok(Matches { splices: Box::new(splices), note: None });
        }
        let loose = loose::matches(text, &old);
        if !loose.is_empty() {
            self.check_count(loose.iter().map(|at| at.start))?;
            if !loose.iter().all(|at| loose::nests_alike(&lines(&old), &lines(&text[at.clone()]))) {
                return Err(Mismatch::Nesting);
            }
            let splice = move |at: Range<usize>| (at.clone(), loose::reindent(&new, &lines(&old), &lines(&text[at])));
            let note = "loose match: old_string differed in whitespace, and the file's indentation was kept";
            return Ok(Matches { splices: Box::new(loose.into_iter().map(splice)), note: Some(note) });
        }
        if text.is_ascii() && old.is_ascii() {
            return Err(Mismatch::NotFound);
        }
        let whole = str::from_utf8(text).unwrap_or_default();
        let [old, new] = [old, new].map(|bytes| String::from_utf8(bytes).unwrap_or_default());
        let alike = lookalike::find(whole, &old);
        self.check_count(alike.iter().map(|at| at.start))?;
        let splice = move |at: Range<usize>| (at.clone(), lookalike::merge(&whole[at], &old, &new).into_bytes());
        let note = "loose match: the file has other characters that look alike, and keeps them";
        Ok(Matches { splices: Box::new(alike.into_iter().map(splice)), note: Some(note) })
    }

    /// At how many places of `text` it would go, if any number were allowed.
    pub fn count(&self, text: &[u8]) -> usize {
        match self.find(text) {
            Ok(Matches { splices, .. }) => splices.count(),
            Err(Mismatch::Count(count, _)) => count,
            Err(_) => 0,
        }
    }

    fn check_count(&self, mut offsets: impl Iterator<Item = usize>) -> Result<(), Mismatch> {
        let first: Vec<usize> = offsets.by_ref().take(PLACES_NAMED_MAX + 1).collect();
        let count = first.len() + offsets.count();
        match self.expected_replacements {
            _ if count == 0 => Err(Mismatch::NotFound),
            Some(expected) if expected != count => Err(Mismatch::Count(count, first)),
            None if count > 1 && self.replace_all != Some(true) => Err(Mismatch::Count(count, first)),
            _ => Ok(()),
        }
    }

    /// What the model is told of a mismatch in `text`.
    pub fn explain(&self, mismatch: Mismatch, text: &[u8]) -> String {
        let old = plain(&self.old_string);
        let lead = || nearest_text(text, &old).unwrap_or_else(|| "Read the file and copy the text exactly.".into());
        match mismatch {
            Mismatch::Empty => "old_string is empty, but the file is not. Quote the text to replace.".into(),
            Mismatch::NotFound if quotes_invalid_bytes(text, &[self.old_string.as_str()]) => file::NOT_UTF8.into(),
            Mismatch::NotFound => format!("old_string was not found. {}", lead()),
            Mismatch::Nesting => format!("old_string differs from the file in relative indentation. {}", lead()),
            Mismatch::Count(count, offsets) => {
                let places = line_list(offsets.into_iter().map(|at| 1 + count_newlines(&text[..at])));
                match self.expected_replacements {
                    Some(expected) => format!("old_string occurs {count} time(s), not {expected}, at {places}."),
                    None => format!("old_string occurs {count} times, at {places}. Quote more, or set replace_all."),
                }
            }
        }
    }
}

fn plain(string: &str) -> Vec<u8> {
    file::with_lf(string.trim_start_matches('\u{feff}').as_bytes())
}

/// The offsets of `needle` in `text`, without overlaps.
fn starts<'a>(text: &'a [u8], needle: &[u8]) -> impl Iterator<Item = usize> + use<'a> {
    let finder = memmem::Finder::new(needle).into_owned();
    let mut from = 0;
    std::iter::from_fn(move || {
        let at = from + finder.find(&text[from..])?;
        from = at + finder.needle().len();
        Some(at)
    })
}

/// `splices` are in order. One that overlaps the one before it is left out.
pub fn splice(text: &[u8], splices: impl Iterator<Item = Splice>) -> Result<Vec<u8>, String> {
    let mut changed = Vec::with_capacity(text.len());
    let mut from = 0;
    for (range, replacement) in splices {
        if range.start >= from {
            changed.extend_from_slice(&text[from..range.start]);
            changed.extend(replacement);
            from = range.end;
        }
        if changed.len() as u64 > FILE_BYTES_MAX {
            return Err(format!("the result would pass the limit of {FILE_BYTES_MAX} bytes."));
        }
    }
    changed.extend_from_slice(&text[from..]);
    Ok(changed)
}
