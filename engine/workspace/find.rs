//! Listing a folder, and finding files by name or by content.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use grep_matcher::Matcher as _;
use grep_regex::RegexMatcher;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkMatch};
use ignore::{DirEntry, WalkBuilder, WalkState};
use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};

use super::folder::{FILE_BYTES_MAX, error};
use super::{Folder, within};
use crate::sync::lock;
use crate::tool::file;

const MATCHES_MAX: usize = 500;

/// A search stops once its matching lines hold this much.
const MATCH_BYTES_MAX: usize = 4 << 20;

/// A search looks at no more files than this.
const FILES_MAX: usize = 500_000;

const THREADS_MAX: usize = 8;
const FILES_PER_BATCH: usize = 64;

pub struct Entry {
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

impl Folder {
    /// Folders first, then by name.
    pub fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        within(self.fence.as_ref(), || self.entries(path))
    }

    fn entries(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let real = self.resolve(path)?;
        let children = real.read_dir().map_err(|cause| error(cause.kind(), path, cause))?;
        let kept: HashSet<_> =
            self.walk(&real).max_depth(Some(1)).build().flatten().map(|entry| entry.into_path()).collect();
        let shown =
            children.flatten().map(|child| child.path()).filter(|path| self.shows(path) && !path.ends_with(".git"));
        let entry = |path: PathBuf| Entry {
            is_directory: path.is_dir(),
            ignored: !kept.contains(&path),
            path: self.relative(&path).into(),
        };
        let mut entries: Vec<_> = shown.map(entry).collect();
        entries.sort_by(|a, b| (!a.is_directory, &a.path).cmp(&(!b.is_directory, &b.path)));
        Ok(entries)
    }

    /// The paths that hold the query's letters in order, the best fit first.
    pub fn find_files(&self, query: &str, limit: usize) -> Vec<String> {
        within(self.fence.as_ref(), || self.best_paths(query, limit))
    }

    fn best_paths(&self, query: &str, limit: usize) -> Vec<String> {
        let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
        // The worst of the best so far is on top.
        let (best, seen) = (Mutex::new(BinaryHeap::new()), AtomicUsize::new(0));
        self.walk(&self.root).build_parallel().run(|| {
            let (mut matcher, mut letters) = (Matcher::new(Config::DEFAULT.match_paths()), Vec::new());
            let (pattern, best, seen) = (&pattern, &best, &seen);
            Box::new(move |entry| {
                let Some(path) = self.file(entry) else { return WalkState::Continue };
                if let Some(score) = pattern.score(Utf32Str::new(&path, &mut letters), &mut matcher) {
                    let mut best = lock(best);
                    best.push((Reverse(score), path.len(), path));
                    if best.len() > limit {
                        best.pop();
                    }
                }
                if seen.fetch_add(1, Relaxed) < FILES_MAX { WalkState::Continue } else { WalkState::Quit }
            })
        });
        std::mem::take(&mut *lock(&best)).into_sorted_vec().into_iter().map(|(.., path)| path).collect()
    }

    /// The first lines that match a regular expression.
    pub fn find_text(&self, pattern: &str) -> io::Result<Vec<Found>> {
        within(self.fence.as_ref(), || self.matching_lines(pattern))
    }

    fn matching_lines(&self, pattern: &str) -> io::Result<Vec<Found>> {
        let matcher =
            RegexMatcher::new_line_matcher(pattern).map_err(|cause| io::Error::new(ErrorKind::InvalidInput, cause))?;
        let entries = self.walk(&self.root).sort_by_file_name(Ord::cmp).build();
        let files = Mutex::new(entries.filter_map(|entry| self.file(entry)).take(FILES_MAX).enumerate());
        let (found, total) = (Mutex::new(BTreeMap::new()), Mutex::new(Tally::default()));
        // Files are taken in order and searched to their end, so the first lines are among those found.
        let search = || {
            let matcher = matcher.clone();
            let mut searcher = SearcherBuilder::new().binary_detection(BinaryDetection::quit(0)).build();
            while !lock(&total).is_full() {
                let batch: Vec<_> = lock(&files).by_ref().take(FILES_PER_BATCH).collect();
                let Some(&(number, _)) = batch.first() else { break };
                let mut lines =
                    Lines { matcher: &matcher, path: String::new(), found: Vec::new(), tally: Tally::default() };
                for (_, path) in batch {
                    let opened = file::open(&self.root.join(&path)).ok();
                    // A file that cannot be read has no line to show.
                    if let Some((file, _)) =
                        opened.filter(|(_, about)| about.len() <= FILE_BYTES_MAX && !lines.tally.is_full())
                    {
                        lines.path = path;
                        let _ = searcher.search_file(&matcher, &file, &mut lines);
                    }
                }
                lines.found.iter().for_each(|line| _ = lock(&total).admit(line));
                lock(&found).insert(number, lines.found);
            }
        };
        thread::scope(|scope| {
            for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX) {
                scope.spawn(search);
            }
            search();
        });
        let (found, mut tally) = (std::mem::take(&mut *lock(&found)), Tally::default());
        Ok(found.into_values().flatten().take_while(|line| tally.admit(line)).collect())
    }

    /// The path of an entry that is a regular file.
    fn file(&self, entry: Result<DirEntry, ignore::Error>) -> Option<String> {
        let entry = entry.ok().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))?;
        Some(self.relative(entry.path()).to_string_lossy().into_owned())
    }

    /// Leaves out what is ignored. Links are not followed.
    fn walk(&self, from: &Path) -> WalkBuilder {
        let (mut walk, folder) = (WalkBuilder::new(from), self.clone());
        walk.hidden(false).require_git(false).current_dir(&self.root);
        walk.filter_entry(move |entry| entry.file_name() != ".git" && folder.shows(entry.path()));
        walk
    }

    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }
}

#[derive(Default)]
struct Tally {
    lines: usize,
    bytes: usize,
}

impl Tally {
    fn is_full(&self) -> bool {
        self.lines >= MATCHES_MAX || self.bytes >= MATCH_BYTES_MAX
    }

    /// Counts a line, and says whether there was room for it.
    fn admit(&mut self, found: &Found) -> bool {
        let had_room = !self.is_full();
        (self.lines, self.bytes) = (self.lines + 1, self.bytes + found.line.len());
        had_room
    }
}

struct Lines<'a> {
    matcher: &'a RegexMatcher,
    path: String,
    found: Vec<Found>,
    tally: Tally,
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        let line = String::from_utf8_lossy(hit.bytes()).into_owned();
        let mut matches = Vec::new();
        self.matcher.find_iter(line.as_bytes(), |place| {
            matches.push(place.start()..place.end());
            matches.len() < MATCHES_MAX
        })?;
        let (line_number, offset) = (hit.line_number().unwrap_or_default(), hit.absolute_byte_offset());
        let found = Found { path: self.path.clone(), line, line_number, offset, matches };
        self.tally.admit(&found);
        self.found.push(found);
        Ok(!self.tally.is_full())
    }
}
