//! The `grep` tool.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, SearcherBuilder, sinks};
use ignore::{DirEntry, WalkState};
use serde::Deserialize;
use serde_json::Value;

use super::{Pattern, Walk};
use crate::sync::lock;
use crate::tool::arguments::quotable;
use crate::tool::file::line_end;
use crate::tool::toolbox::Definition;
use crate::tool::{Class, Context, Environment, Prepared, Run, add_note, parse_arguments};

const MATCHES_MAX: usize = 500;
/// How much of a long line is shown, around its first match.
const EXCERPT_BYTES: usize = 300;
/// A file with a longer line is skipped, and counted as unreadable.
const LINE_BYTES_MAX: usize = 128 * 1024 * 1024;

pub const GREP: Definition = Definition {
    name: "grep",
    summary: "Search file contents with a regular expression.",
    advice: "Prints path:line:text, and skips what git ignores. include is a glob such as *.rs. (?i) ignores case.",
    parameters: &[("pattern", "string"), ("path?", "string"), ("include?", "string"), ("max_count?", "integer")],
    class: Class::ReadOnly,
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(alias = "file_path")]
    path: Option<String>,
    #[serde(alias = "glob")]
    include: Option<String>,
    #[serde(default, deserialize_with = "quotable")]
    max_count: Option<usize>,
}

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { pattern, path, include, max_count } = parse_arguments(arguments)?;
    let matcher = RegexMatcherBuilder::new().multi_line(true).crlf(true).line_terminator(Some(b'\n')).build(&pattern);
    let matcher = matcher.map_err(|error| format!("Invalid regular expression: {error}"))?;
    let include = include.filter(|glob| !glob.is_empty()).map(|glob| Pattern::new(&glob)).transpose()?;
    let most = max_count.filter(|&count| count > 0).unwrap_or(MATCHES_MAX).min(MATCHES_MAX);
    let walk = Walk::new(path.as_deref().unwrap_or("."), include, environment, context)?;
    Ok(walk.into_call(GREP.name, pattern, move |walk, run| search(walk, &matcher, most, run)))
}

fn search(walk: &Walk, matcher: &RegexMatcher, most: usize, run: &Run) -> String {
    let found: Mutex<Vec<(PathBuf, u64, String)>> = Mutex::default();
    walk.visit(run, || {
        // A matcher of its own spares each thread from contending for the regex's scratch space.
        let (matcher, found) = (matcher.clone(), &found);
        let mut searcher =
            SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).heap_limit(Some(LINE_BYTES_MAX)).build();
        move |entry: &DirEntry| {
            // One match more than is shown proves that there are more.
            let mut wants_more = true;
            let sink = sinks::Bytes(|number, line| {
                // To the searcher, a file whose lines end in CR alone is one line.
                let end = if number == 1 { line_end(line) } else { b'\n' };
                let lines = (number..).zip(line.split_inclusive(|&byte| byte == end));
                let hits = lines.filter(|(_, line)| end == b'\n' || matcher.is_match(line).unwrap_or(false));
                let hit = |(number, line)| (entry.path().to_owned(), number, excerpt(line, &matcher));
                let hits: Vec<_> = hits.take(most + 1).map(hit).collect();
                let mut found = lock(found);
                found.extend(hits);
                wants_more = found.len() <= most;
                Ok(wants_more)
            });
            searcher.search_path(&matcher, entry.path(), sink)?;
            Ok(if wants_more { WalkState::Continue } else { WalkState::Quit })
        }
    });
    let mut found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
    found.sort_unstable();
    let lines = found.iter().take(most).map(|(path, number, text)| format!("{}:{number}:{text}", walk.label(path)));
    let (mut output, shown) = walk.fit(lines);
    if found.is_empty() {
        add_note(&mut output, "no matches");
    } else if shown < found.len() {
        add_note(&mut output, format_args!("stopped at {shown} matches; narrow the search to see the rest"));
    }
    output
}

fn excerpt(line: &[u8], matcher: &RegexMatcher) -> String {
    let line = line.trim_ascii_end();
    if line.len() <= EXCERPT_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    let start = matcher.find(line).ok().flatten().map_or(0, |found| found.start().saturating_sub(EXCERPT_BYTES / 3));
    let end = line.len().min(start + EXCERPT_BYTES);
    let mark = |cut| if cut { "[cut]" } else { "" };
    let text = String::from_utf8_lossy(&line[start..end]);
    format!("{}{}{}", mark(start > 0), text.trim_matches(char::REPLACEMENT_CHARACTER), mark(end < line.len()))
}
