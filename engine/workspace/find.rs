//! Listing a directory, and finding files by name or by content.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, ErrorKind};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use grep_matcher::Matcher as _;
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use tidecode_sys::jail::within;
use tidecode_sys::sync::lock;
use tidecode_sys::{fs, threads};

use crate::dir::{FILE_BYTES_MAX, error};
use crate::listing::{IgnoreStatus, Listing};
use crate::walk::{THREADS, Visit, VisitKind, Walk};
use crate::{Dir, IgnoreScope, Skip, Skipped};

const MATCHES_MAX: usize = 500;

/// A search stops once its matching lines hold this much.
const MATCH_BYTES_MAX: usize = 4 << 20;

/// A search looks at no more files than this.
const FILES_MAX: usize = 500_000;

const FILES_PER_BATCH: usize = 64;

pub struct FoundEntry {
    /// From the root.
    pub path: PathBuf,
    pub is_directory: bool,
    pub ignored: bool,
}

/// A line that matches.
pub struct Found {
    /// From the root.
    pub path: String,
    /// With its line break.
    pub line: String,
    pub line_number: u64,
    /// Of the line, in the file.
    pub offset: u64,
    /// Byte ranges of the line.
    pub matches: Vec<Range<usize>>,
}

impl Dir {
    /// Directories first, then by name.
    pub fn list(&self, path: &Path) -> io::Result<Vec<FoundEntry>> {
        within(self.jail.as_ref(), || self.entries(path))?
    }

    fn entries(&self, path: &Path) -> io::Result<Vec<FoundEntry>> {
        let real = self.resolve(path)?;
        let scope = IgnoreScope::above(&real, &self.root, self.jail.as_ref());
        let listing = Listing::read(&real, scope, None).map_err(|cause| error(cause.kind(), path, cause))?;
        let mut entries = Vec::new();
        for entry in &listing.entries {
            let path = real.join(&entry.name);
            if entry.status != IgnoreStatus::Git && self.shows(&path) {
                let ignored = entry.status == IgnoreStatus::Ignored;
                entries.push(FoundEntry { is_directory: path.is_dir(), ignored, path: self.label(&path).into() });
            }
        }
        entries.sort_by(|a, b| (!a.is_directory, &a.path).cmp(&(!b.is_directory, &b.path)));
        Ok(entries)
    }

    /// The paths that hold the query's characters in order, the best fit first.
    pub fn find_files(&self, query: &str, limit: usize, skipped: &Skipped) -> io::Result<Vec<String>> {
        within(self.jail.as_ref(), || self.walk(|walk| self.best_paths(walk, query, limit, skipped)))
    }

    fn best_paths(&self, walk: Walk, query: &str, limit: usize, skipped: &Skipped) -> Vec<String> {
        let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
        // The worst of the best so far is on top.
        let best = Mutex::new(BinaryHeap::new());
        let seen = AtomicUsize::new(0);
        walk.in_parallel(|| {
            let mut matcher = Matcher::new(Config::DEFAULT.match_paths());
            let mut characters = Vec::new();
            let pattern = &pattern;
            let best = &best;
            let seen = &seen;
            move |visit: Visit| {
                let is_file = visit.kind == VisitKind::File
                    || (visit.kind == VisitKind::Symlink && self.leads_to_file(&visit.path));
                if !is_file {
                    skipped.add_visit(&visit);
                    return ControlFlow::Continue(());
                }
                let path = self.label(&visit.path);
                if let Some(score) = pattern.score(Utf32Str::new(&path, &mut characters), &mut matcher) {
                    let mut best = lock(best);
                    best.push((Reverse(score), path.len(), path));
                    if best.len() > limit {
                        best.pop();
                    }
                }
                if seen.fetch_add(1, Relaxed) < FILES_MAX { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            }
        });
        std::mem::take(&mut *lock(&best)).into_sorted_vec().into_iter().map(|(.., path)| path).collect()
    }

    fn leads_to_file(&self, symlink: &Path) -> bool {
        self.resolve(symlink).is_ok_and(|real| real.is_file())
    }

    /// The first lines that match a regular expression.
    pub fn find_text(&self, pattern: &str, skipped: &Skipped) -> io::Result<Vec<Found>> {
        let matcher =
            RegexMatcher::new_line_matcher(pattern).map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
        within(self.jail.as_ref(), || self.walk(|walk| self.matching_lines(walk, &matcher, skipped)))
    }

    fn matching_lines(&self, walk: Walk, matcher: &RegexMatcher, skipped: &Skipped) -> Vec<Found> {
        let visits = Mutex::new(walk.in_order().take(FILES_MAX).enumerate());
        let found = Mutex::new(BTreeMap::new());
        let total = Mutex::new(MatchCount::default());
        // Files are taken in order and searched to their end, so the first lines are among those found.
        let search = || {
            let matcher = matcher.clone();
            let mut searcher = SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
            while !lock(&total).is_full() {
                let batch: Vec<_> = lock(&visits).by_ref().take(FILES_PER_BATCH).collect();
                let Some(&(number, _)) = batch.first() else { break };
                let mut lines = Lines {
                    matcher: &matcher,
                    path: String::new(),
                    is_binary: false,
                    found: Vec::new(),
                    tally: MatchCount::default(),
                };
                for (_, visit) in batch {
                    if visit.kind != VisitKind::File {
                        skipped.add_visit(&visit);
                    } else if let Err(why) = lines.search(&mut searcher, &visit.path, self.label(&visit.path)) {
                        skipped.add(why, &visit.path);
                    }
                }
                for line in &lines.found {
                    lock(&total).admit(line);
                }
                lock(&found).insert(number, lines.found);
            }
        };
        thread::scope(|scope| {
            for _ in 1..*THREADS {
                // Without helpers this thread does it all.
                let _ = threads::spawn(scope, search);
            }
            search();
        });
        let found = std::mem::take(&mut *lock(&found));
        let mut tally = MatchCount::default();
        found.into_values().flatten().take_while(|line| tally.admit(line)).collect()
    }

    fn walk<T>(&self, work: impl FnOnce(Walk) -> T) -> T {
        work(Walk { root: &self.root, base: &self.root, jail: self.jail.as_ref(), enters: &|path| self.shows(path) })
    }

    fn label(&self, path: &Path) -> String {
        self.relative(path).to_string_lossy().into_owned()
    }

    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }
}

#[derive(Default)]
struct MatchCount {
    lines: usize,
    bytes: usize,
}

impl MatchCount {
    fn is_full(&self) -> bool {
        self.lines >= MATCHES_MAX || self.bytes >= MATCH_BYTES_MAX
    }

    /// Counts a line, and says whether there was room for it.
    fn admit(&mut self, found: &Found) -> bool {
        let had_room = !self.is_full();
        self.lines += 1;
        self.bytes += found.line.len();
        had_room
    }
}

struct Lines<'a> {
    matcher: &'a RegexMatcher,
    /// Of the file that is being searched.
    path: String,
    is_binary: bool,
    found: Vec<Found>,
    tally: MatchCount,
}

impl Lines<'_> {
    fn search(&mut self, searcher: &mut Searcher, path: &Path, label: String) -> Result<(), Skip> {
        if self.tally.is_full() {
            return Ok(());
        }
        let (file, metadata) = fs::open(path).map_err(|_| Skip::Unreadable)?;
        if metadata.len() > FILE_BYTES_MAX {
            return Err(Skip::TooLarge);
        }
        self.path = label;
        self.is_binary = false;
        searcher.search_file(self.matcher, &file, &mut *self).map_err(|_| Skip::Unreadable)?;
        if self.is_binary { Err(Skip::Binary) } else { Ok(()) }
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.is_binary = true;
        Ok(true)
    }

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        let line = String::from_utf8_lossy(hit.bytes()).into_owned();
        let mut matches = Vec::new();
        self.matcher.find_iter(line.as_bytes(), |place| {
            matches.push(place.start()..place.end());
            matches.len() < MATCHES_MAX
        })?;
        let line_number = hit.line_number().unwrap_or_default();
        let offset = hit.absolute_byte_offset();
        let found = Found { path: self.path.clone(), line, line_number, offset, matches };
        self.tally.admit(&found);
        self.found.push(found);
        Ok(!self.tally.is_full())
    }
}
