//! A Markdown file with YAML front matter.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::config::{Document, Error, plain_spaces};

const DESCRIPTION_BYTES_MAX: usize = 1024;
/// Keys whose values are prose, which people write without regard for YAML's punctuation.
const PROSE_KEYS: [&str; 4] = ["name", "description", "argument-hint", "color"];

/// The front matter, with all that precedes it so that lines keep their numbers, and the body.
pub(super) fn split<'a>(file: &Path, text: &'a str) -> Result<(&'a str, &'a str), Error> {
    let mut end = 0;
    let mut lines = text.split_inclusive('\n').map(|line| {
        end += line.len();
        (line.trim_end(), end - line.len(), end)
    });
    if lines.find(|(line, ..)| !line.is_empty()).is_none_or(|(line, ..)| line != "---") {
        return Ok(("", text.trim()));
    }
    match lines.find(|(line, ..)| *line == "---") {
        Some((_, start, end)) => Ok((&text[..start], text[end..].trim())),
        None => Err(Error::file(file, "line 1: the front matter never ends: close it with a line of `---`")),
    }
}

pub(super) struct Markdown<'a, T> {
    pub front: T,
    /// Keys that `T` does not know.
    pub foreign: Vec<String>,
    pub body: &'a str,
}

pub(super) fn parse<'a, T: DeserializeOwned>(file: &Path, text: &'a str) -> Result<Markdown<'a, T>, Error> {
    let (front, body) = split(file, text)?;
    let front = &plain_spaces(front);
    let yaml = |front: &str| Document::yaml(file.display(), front, &PROSE_KEYS);
    let mut document = yaml(front).or_else(|_| yaml(&quote_prose(front)))?;
    if let Some(keys) = document.value.as_object_mut() {
        let written = std::mem::take(keys).into_iter().filter(|(_, value)| !value.is_null());
        for (key, value) in written.map(|(key, value)| (key.to_ascii_lowercase(), value)) {
            let value = value.as_str().filter(|_| key == "mode").map(str::to_ascii_lowercase).map_or(value, Into::into);
            // `model: sonnet` and `model: inherit` are another program's shorthand, and name no provider.
            if key != "model" || value.as_str().is_none_or(|model| model.contains('/') || model.contains("::")) {
                keys.insert(if key == "permissions" { "permission".into() } else { key }, value);
            }
        }
    }
    let (front, foreign) = document.read()?;
    Ok(Markdown { front, foreign, body })
}

/// Makes `description: Use when: a test fails` valid, as other programs accept it.
fn quote_prose(front: &str) -> String {
    let quote = |line: &str| match line.split_once(": ") {
        Some((key, value)) if PROSE_KEYS.contains(&key) && !value.trim_start().starts_with(['"', '\'', '|', '>']) => {
            format!("{key}: '{}'\n", value.trim().replace('\'', "''"))
        }
        _ => format!("{line}\n"),
    };
    front.lines().map(quote).collect()
}

/// A description as it stands in a list.
pub(super) fn one_line(text: &str) -> String {
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(DESCRIPTION_BYTES_MAX));
    line
}
