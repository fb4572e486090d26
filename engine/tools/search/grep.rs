//! The `grep` tool.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{
    BinaryDetection, Encoding, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch,
};
use ignore::types::{Types, TypesBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, ToolKind, add_note, agreed, invalid, parse_arguments};
use tidecode_exec::CallControl;
use tidecode_sys::fs;
use tidecode_sys::sync::lock;
use tidecode_workspace::Skip;
use tidecode_workspace::file::{Text, line_end};
use tidecode_workspace::walk::{self, Visit};

use super::pattern::Pattern;
use super::{FileSearch, SearchOutput, utf8};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};

const MATCHES_MAX: usize = 500;
/// The rows before an offset are held in memory.
const OFFSET_MAX: usize = 100_000;
/// How much of a long line is shown, around its first match.
const EXCERPT_BYTES: usize = 300;
/// A file with a longer line is skipped.
const LINE_BYTES_MAX: usize = 128 * 1024 * 1024;
/// As for git, a NUL further on does not make a file binary.
const BINARY_SNIFF_BYTES: u64 = 8000;
/// A larger binary file is skipped.
const BINARY_BYTES_MAX: u64 = 4 << 20;

pub const GREP: Definition = Definition {
    name: "grep",
    summary: "Search files by regex.",
    advice: "(?i) ignores case. include is a glob. offset skips.",
    aliases: &[],
    permission: Permission::Read,
    label: Label::new(ToolKind::Search, "Search for", ["Search", "Searched"], "pattern"),
    parameters: Parameters::of::<Arguments>,
    class: Class::ReadOnly,
    prepare,
};

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description"]))]
struct Arguments {
    pattern: String,
    #[schemars(extend("aliases" = ["file_path", "dir_path"]))]
    path: Option<String>,
    #[schemars(extend("aliases" = ["glob", "include_pattern"]))]
    include: Option<String>,
    #[schemars(extend("aliases" = ["limit", "total_max_matches"]))]
    max_count: Option<usize>,
    #[schemars(extend("unlisted" = true))]
    max_matches_per_file: Option<usize>,
    #[schemars(extend("unlisted" = true))]
    r#type: Option<String>,
    #[schemars(extend("unlisted" = true, "aliases" = ["-i", "case_insensitive"]))]
    ignore_case: Option<bool>,
    #[schemars(extend("unlisted" = true))]
    case_sensitive: Option<bool>,
    #[serde(default)]
    #[schemars(extend("unlisted" = true, "aliases" = ["-F", "fixed_strings"]))]
    literal: bool,
    #[serde(default)]
    #[schemars(extend("unlisted" = true))]
    multiline: bool,
    #[serde(default)]
    #[schemars(extend("aliases" = ["-C"]))]
    context: usize,
    #[schemars(extend("unlisted" = true, "aliases" = ["-B"]))]
    before: Option<usize>,
    #[schemars(extend("unlisted" = true, "aliases" = ["-A"]))]
    after: Option<usize>,
    #[schemars(extend("unlisted" = true, "aliases" = ["-n"]))]
    line_numbers: Option<bool>,
    #[schemars(extend("unlisted" = true))]
    output_mode: Option<OutputMode>,
    #[serde(default)]
    #[schemars(extend("aliases" = ["-l", "files_only"]))]
    names_only: bool,
    #[schemars(extend("unlisted" = true))]
    head_limit: Option<usize>,
    #[serde(default)]
    #[schemars(range(max = OFFSET_MAX))]
    offset: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    #[default]
    Content,
    FilesWithMatches,
    Count,
}

struct GrepQuery {
    matcher: RegexMatcher,
    searcher: SearcherBuilder,
    types: Option<Types>,
    mode: OutputMode,
    /// A file that is not UTF-8 is searched again, as `read` shows it.
    decodes: bool,
    has_context: bool,
    line_numbers: bool,
    /// How many rows of output are skipped.
    offset: usize,
    rows_max: usize,
    matches_max: usize,
    matches_per_file_max: usize,
}

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let arguments: Arguments = parse_arguments(arguments)?;
    let query = GrepQuery::new(&arguments, environment.limits().lines)?;
    let include = arguments.include.filter(|glob| !glob.is_empty()).map(|glob| Pattern::new(&glob)).transpose()?;
    let search = FileSearch::new(arguments.path.as_deref().unwrap_or("."), include, environment, context)?;
    Ok(search.into_call(GREP.name, arguments.pattern, move |search, run| find(search, &query, run)))
}

impl GrepQuery {
    fn new(arguments: &Arguments, lines_max: usize) -> Result<Self, String> {
        let ignores_case = arguments.case_sensitive.map(|sensitive| !sensitive);
        let ignores_case = agreed(["ignore_case", "case_sensitive"], arguments.ignore_case, ignores_case)?;
        let names_only = arguments.names_only.then_some(OutputMode::FilesWithMatches);
        let mode = agreed(["output_mode", "names_only"], arguments.output_mode, names_only)?.unwrap_or_default();
        if arguments.offset > OFFSET_MAX {
            return Err(invalid(format_args!("`offset` is at most {OFFSET_MAX}")));
        }
        let matcher = RegexMatcherBuilder::new()
            .multi_line(true)
            .crlf(true)
            .line_terminator((!arguments.multiline).then_some(b'\n'))
            .dot_matches_new_line(arguments.multiline)
            .case_insensitive(ignores_case == Some(true))
            .fixed_strings(arguments.literal)
            .build(&arguments.pattern)
            .map_err(|error| format!("Invalid regular expression: {error}"))?;
        let [before, after] = [arguments.before, arguments.after].map(|lines| match mode {
            OutputMode::Content => lines.unwrap_or(arguments.context).min(lines_max),
            OutputMode::FilesWithMatches | OutputMode::Count => 0,
        });
        let mut searcher = SearcherBuilder::new();
        searcher.heap_limit(Some(LINE_BYTES_MAX));
        searcher.multi_line(arguments.multiline).before_context(before).after_context(after);
        let limit = |given: Option<usize>| given.filter(|&count| count > 0).unwrap_or(usize::MAX);
        Ok(Self {
            matcher,
            searcher,
            types: arguments.r#type.as_deref().filter(|name| !name.is_empty()).map(file_type).transpose()?,
            mode,
            decodes: !arguments.literal && utf8::matters_to(&arguments.pattern),
            has_context: before > 0 || after > 0,
            line_numbers: arguments.line_numbers != Some(false),
            offset: arguments.offset,
            rows_max: limit(arguments.head_limit).min(lines_max),
            matches_max: limit(arguments.max_count).min(MATCHES_MAX),
            matches_per_file_max: limit(arguments.max_matches_per_file),
        })
    }

    /// One row more than is shown proves that there are more.
    fn rows_needed(&self) -> usize {
        let shown = if self.has_context { self.rows_max } else { self.rows_max.min(self.matches_max) };
        shown.saturating_add(self.offset + 1)
    }

    fn rows_of(&self, path: &Path, matcher: &RegexMatcher, searcher: &mut Searcher) -> Result<Vec<GrepRow>, Skip> {
        let mut sink = self.search(path, matcher, searcher, BinaryDetection::quit(0))?;
        let is_binary = sink.first_nul.is_some_and(|offset| offset < BINARY_SNIFF_BYTES);
        if is_binary && path.metadata().is_ok_and(|metadata| metadata.len() > BINARY_BYTES_MAX) {
            return Err(Skip::Binary);
        }
        if sink.first_nul.is_some() {
            sink = self.search(path, matcher, searcher, BinaryDetection::none())?;
        }
        if sink.needs_decoding && !is_binary {
            let mut decoding = self.searcher.clone().encoding(Encoding::new("utf-8").ok()).build();
            sink = self.search(path, matcher, &mut decoding, BinaryDetection::none())?;
        }
        Ok(match self.mode {
            _ if sink.matches == 0 => Vec::new(),
            OutputMode::Content if is_binary => vec![GrepRow::Binary],
            OutputMode::Content => sink.rows,
            OutputMode::FilesWithMatches => vec![GrepRow::Name],
            OutputMode::Count => vec![GrepRow::Count(sink.matches)],
        })
    }

    fn search<'a>(
        &'a self,
        path: &Path,
        matcher: &'a RegexMatcher,
        searcher: &mut Searcher,
        detection: BinaryDetection,
    ) -> Result<FileRows<'a>, Skip> {
        // The searcher's only error of its own is that it ran out of room.
        let why = |error: io::Error| if error.raw_os_error().is_some() { Skip::Unreadable } else { Skip::TooLarge };
        let mut sink = FileRows {
            query: self,
            matcher,
            rows: Vec::new(),
            matches: 0,
            first_nul: None,
            needs_decoding: false,
            with_lf: None,
        };
        searcher.set_binary_detection(detection);
        if searcher.multi_line() {
            // `\n` in the pattern must match every kind of line ending.
            let text = Text::new(&fs::load(path, LINE_BYTES_MAX as u64).map_err(why)?).plain;
            sink.needs_decoding = self.decodes && str::from_utf8(&text).is_err();
            sink.with_lf = Some(text);
        } else if self.decodes {
            let mut file = utf8::Checked::new(File::open(path).map_err(why)?);
            searcher.search_reader(matcher, &mut file, &mut sink).map_err(why)?;
            sink.needs_decoding = !file.is_utf8;
        } else {
            searcher.search_path(matcher, path, &mut sink).map_err(why)?;
        }
        if let Some(text) = sink.with_lf.take() {
            searcher.search_slice(matcher, &text, &mut sink).map_err(why)?;
        }
        Ok(sink)
    }

    fn render(&self, name: &str, row: &GrepRow) -> String {
        let line = |mark, number, text| match self.line_numbers {
            true => format!("{name}{mark}{number}{mark}{text}"),
            false => format!("{name}{mark}{text}"),
        };
        match row {
            GrepRow::Match(number, text) => line(':', number, text),
            GrepRow::Before(number, text) | GrepRow::After(number, text) => line('-', number, text),
            GrepRow::Binary => format!("{name}: binary file matches"),
            GrepRow::Name => name.to_owned(),
            GrepRow::Count(count) => format!("{name}:{count}"),
        }
    }
}

/// One of ripgrep's named types, such as `rust` or `py`.
fn file_type(name: &str) -> Result<Types, String> {
    let types = TypesBuilder::new().add_defaults().select(name).build();
    types.map_err(|error| invalid(format_args!("{error}; give a glob as `include` instead")))
}

/// A line of output, without its file's name.
enum GrepRow {
    Match(u64, String),
    Before(u64, String),
    After(u64, String),
    Binary,
    Name,
    Count(usize),
}

impl GrepRow {
    fn number(&self) -> Option<u64> {
        match self {
            Self::Match(number, _) | Self::Before(number, _) | Self::After(number, _) => Some(*number),
            Self::Binary | Self::Name | Self::Count(_) => None,
        }
    }
}

/// The first rows in the order of their paths, so that a search that is cut gives the same answer each time.
#[derive(Default)]
struct FirstRows {
    files: BTreeMap<PathBuf, Vec<GrepRow>>,
    rows: usize,
}

impl FirstRows {
    fn wants(&self, path: &Path, needed: usize) -> bool {
        self.rows < needed || self.files.last_key_value().is_some_and(|(last, _)| path < last.as_path())
    }

    fn add(&mut self, path: &Path, rows: Vec<GrepRow>, needed: usize) {
        self.rows += rows.len();
        self.files.insert(path.to_owned(), rows);
        while let Some(last) = self.files.last_entry().filter(|last| self.rows - last.get().len() >= needed) {
            self.rows -= last.remove().len();
        }
    }
}

fn find(search: &FileSearch, query: &GrepQuery, run: &CallControl) -> SearchOutput {
    let found = Mutex::<FirstRows>::default();
    let needed = query.rows_needed();
    search.visit(run, || {
        // A matcher of its own spares each thread from contending for the regex's scratch space.
        let matcher = query.matcher.clone();
        let mut searcher = query.searcher.build();
        let found = &found;
        move |Visit { path, kind }: &Visit| {
            if *kind == walk::VisitKind::Symlink {
                return Err(Skip::Symlink);
            }
            let is_of_type = query.types.as_ref().is_none_or(|types| types.matched(path, false).is_whitelist());
            if is_of_type && lock(found).wants(path, needed) {
                let rows = query.rows_of(path, &matcher, &mut searcher)?;
                if !rows.is_empty() {
                    lock(found).add(path, rows, needed);
                }
            }
            Ok(())
        }
    });
    report(search, query, &found.into_inner().unwrap_or_else(PoisonError::into_inner))
}

/// What a page holds up to one of its lines.
#[derive(Clone, Copy, Default)]
struct Progress {
    rows: usize,
    matches: usize,
    /// The line belongs to a match below it.
    leads: bool,
}

/// The rows from the offset on, as far as the limits allow.
fn page(search: &FileSearch, query: &GrepQuery, found: &FirstRows) -> (String, Progress) {
    let rows = found.files.iter().flat_map(|(path, rows)| rows.iter().map(move |row| (path, row)));
    let mut lines: Vec<(String, Progress)> = Vec::new();
    let mut progress = Progress::default();
    let mut adjacent: Option<(&PathBuf, Option<u64>)> = None;
    for (path, row) in rows.skip(query.offset).take(query.rows_max) {
        if query.has_context && adjacent.is_some_and(|adjacent| adjacent != (path, row.number())) {
            lines.push(("--".to_owned(), Progress { leads: true, ..progress }));
        }
        adjacent = Some((path, row.number().map(|number| number + 1)));
        progress.rows += 1;
        progress.matches += usize::from(!matches!(row, GrepRow::Before(..) | GrepRow::After(..)));
        progress.leads = matches!(row, GrepRow::Before(..));
        if progress.matches > query.matches_max {
            break;
        }
        lines.push((query.render(&search.label(path), row), progress));
    }
    let (_, fitting) = search.fit(lines.iter().map(|(line, _)| line.clone()));
    // Leading context goes to the next page with its match, unless that leaves this one empty.
    let end = lines[..fitting].iter().rposition(|(_, progress)| !progress.leads).map_or(fitting, |last| last + 1);
    lines.truncate(end);
    let shown = lines.last().map(|(_, progress)| *progress).unwrap_or_default();
    (search.fit(lines.into_iter().map(|(line, _)| line)).0, shown)
}

fn report(search: &FileSearch, query: &GrepQuery, found: &FirstRows) -> SearchOutput {
    let (mut output, Progress { rows: shown, matches: count, .. }) = page(search, query, found);
    let next = query.offset + shown;
    if search.pattern.is_some() && !search.picked_any.load(Relaxed) {
        add_note(&mut output, "no matches: include matches no file");
    } else if found.rows == 0 {
        add_note(&mut output, "no matches");
    } else if shown == 0 {
        add_note(&mut output, format_args!("offset {next} is past the end: there are {} lines of results", found.rows));
    } else if next < found.rows {
        let units = if query.mode == OutputMode::Content { ["match", "matches"] } else { ["file", "files"] };
        let unit = units[usize::from(count != 1)];
        add_note(
            &mut output,
            format_args!("stopped at {count} {unit}; narrow the search, or go on with offset {next}"),
        );
    }
    SearchOutput { output, is_empty: found.rows == 0 }
}

/// Gathers the rows of one file.
struct FileRows<'a> {
    query: &'a GrepQuery,
    matcher: &'a RegexMatcher,
    rows: Vec<GrepRow>,
    matches: usize,
    first_nul: Option<u64>,
    needs_decoding: bool,
    /// The file's text, if its lines end in CR alone. The searcher takes that for one line, so it is searched again.
    with_lf: Option<Vec<u8>>,
}

impl Sink for FileRows<'_> {
    type Error = io::Error;

    fn binary_data(&mut self, _: &Searcher, offset: u64) -> io::Result<bool> {
        self.first_nul.get_or_insert(offset);
        Ok(true)
    }

    fn matched(&mut self, _: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        let first = found.line_number().unwrap_or_default();
        if first == 1 && line_end(found.bytes()) == b'\r' {
            self.with_lf = Some(Text::new(found.bytes()).plain);
            return Ok(false);
        }
        if self.matches == self.query.matches_per_file_max {
            return Ok(false);
        }
        self.matches += 1;
        if self.query.mode != OutputMode::Content {
            return Ok(self.query.mode == OutputMode::Count);
        }
        let needed = self.query.rows_needed();
        for (number, line) in (first..).zip(found.lines()).take(needed) {
            self.rows.push(GrepRow::Match(number, excerpt(line, self.matcher)));
        }
        Ok(self.rows.len() < needed)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        let leads = *line.kind() == SinkContextKind::Before;
        let leads_to_unwanted = leads && self.matches == self.query.matches_per_file_max;
        if !leads_to_unwanted {
            let (number, text) = (line.line_number().unwrap_or_default(), excerpt(line.bytes(), self.matcher));
            self.rows.push(if leads { GrepRow::Before(number, text) } else { GrepRow::After(number, text) });
        }
        Ok(!leads_to_unwanted)
    }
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
