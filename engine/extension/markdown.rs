//! A Markdown file with YAML front matter.

use std::path::Path;

use serde::de::DeserializeOwned;
use tidecode_config::Document;
use tidecode_core::permission::spelling::plain_spaces;
use tidecode_sys::SetupError;

use crate::front_matter::{self, TEXT_KEYS};

const DESCRIPTION_BYTES_MAX: usize = 1024;

pub(crate) fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
}

/// The front matter, with all that precedes it so that lines keep their numbers, and the body.
pub(crate) fn split<'a>(file: &Path, text: &'a str) -> Result<(&'a str, &'a str), SetupError> {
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
        None => Err(SetupError::file(file, "line 1: the front matter never ends: close it with a line of `---`")),
    }
}

pub(crate) struct Markdown<'a, T> {
    pub front: T,
    /// Keys that `T` does not know, if they may have been meant for it.
    pub unknown_keys: Vec<String>,
    pub name: Option<String>,
    /// A `model` that names no provider, such as `sonnet`. It is not part of `front`.
    pub bare_model: Option<String>,
    pub body: &'a str,
}

pub(crate) fn parse<'a, T: DeserializeOwned>(file: &Path, text: &'a str) -> Result<Markdown<'a, T>, SetupError> {
    let (front, body) = split(file, text)?;
    let yaml =
        front_matter::to_yaml(&plain_spaces(front), |key| TEXT_KEYS.contains(&key) || Document::is_key_of::<T>(key));
    let mut document = Document::yaml(file.display(), &yaml, &TEXT_KEYS)?;
    let mut keys = serde_json::Map::new();
    for (written, value) in document.value.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let key = written.to_ascii_lowercase();
        let key = if key == "permissions" { "permission".to_owned() } else { key };
        // The value that would be dropped might hold deny rules.
        if keys.insert(key, value.clone()).is_some() {
            return Err(document.about(written, format!("`{written}` is given twice: keep one")));
        }
    }
    let text_of = |key: &str| keys.get(key)?.as_str().map(str::to_owned);
    // A name with a space in it could not follow a slash.
    let name = text_of("name").filter(|name| !name.is_empty() && !name.contains(char::is_whitespace));
    let bare_model = text_of("model").filter(|model| !model.contains('/') && !model.contains("::"));
    if bare_model.is_some() {
        keys.shift_remove("model");
    }
    document.value = keys.into();
    let (front, unknown_keys) = document.read()?;
    Ok(Markdown { front, unknown_keys, name, bare_model, body })
}

/// The `name` of a file whose front matter does not parse.
pub(crate) fn likely_name(text: &str) -> Option<&str> {
    let name = text.lines().find_map(|line| line.strip_prefix("name:"))?.trim().trim_matches(['"', '\'']);
    (!name.is_empty() && !name.contains(char::is_whitespace)).then_some(name)
}

/// A description as it stands in a list.
pub(crate) fn one_line(text: &str) -> String {
    let mut line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.truncate(line.floor_char_boundary(DESCRIPTION_BYTES_MAX));
    line
}
