//! The `paths` of a file in `.claude/rules/`: the files that it applies to.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::Deserialize;
use serde_json::Value;
use tidecode_sys::SetupError;

use crate::markdown::{self, Markdown};

#[derive(Debug)]
pub(super) struct InstructionScope {
    globs: GlobSet,
    /// Where the patterns start.
    bases: Vec<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RuleFrontMatter {
    paths: Value,
}

impl InstructionScope {
    /// A rule file's scope, if it has one, and its body.
    pub fn parse<'a>(file: &Path, text: &'a str, bases: &[&Path]) -> Result<(Option<Self>, &'a str), SetupError> {
        let Markdown { front: RuleFrontMatter { paths }, body, .. } = markdown::parse(file, text)?;
        let patterns: Vec<&str> = match &paths {
            Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
            Value::String(list) => split(list),
            _ => Vec::new(),
        };
        if patterns.is_empty() {
            return Ok((None, body));
        }
        let invalid = |error| SetupError::file(file, format!("`paths`: {error}"));
        let mut globs = GlobSetBuilder::new();
        for pattern in patterns {
            let pattern = pattern.trim_start_matches("./").trim_matches('/');
            // A directory stands for all that is in it.
            for pattern in [pattern, &format!("{pattern}/**")] {
                globs.add(GlobBuilder::new(pattern).literal_separator(true).build().map_err(invalid)?);
            }
        }
        let bases = bases.iter().map(PathBuf::from).collect();
        Ok((Some(Self { globs: globs.build().map_err(invalid)?, bases }), body))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.bases.iter().any(|base| path.strip_prefix(base).is_ok_and(|below| self.globs.is_match(below)))
    }
}

/// Patterns with commas between them, or a list that was not valid YAML, as one with a bare `**/*.ts` is not.
fn split(list: &str) -> Vec<&str> {
    let list = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list);
    let mut in_braces = false;
    let patterns = list.split(|c: char| {
        in_braces = c == '{' || in_braces && c != '}';
        c == '\n' || c == ',' && !in_braces
    });
    let patterns = patterns.map(|item| item.split(" #").next().unwrap_or(item).trim().trim_start_matches("- "));
    patterns.map(|item| item.trim().trim_matches(['"', '\''])).filter(|item| !item.is_empty()).collect()
}
