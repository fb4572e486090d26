//! The `grep` and `glob` tools, and the walk that they share.

mod glob;
mod grep;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) use glob::GLOB;
use globset::{GlobBuilder, GlobMatcher};
pub(super) use grep::GREP;
use ignore::{DirEntry, WalkBuilder, WalkState};

use super::file::{self, Target};
use super::{Context, Environment, Job, Outcome, Prepared, Preview, Run, add_note};
use crate::permission::Intent;

/// A tree of up to this many entries is searched on the calling thread: starting others would cost more.
const SMALL_TREE_ENTRIES: usize = 200;

/// A glob over files. Without a `/` it matches names at any depth, and with one, paths from the search's root.
struct Pattern {
    glob: GlobMatcher,
    by_name: bool,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let glob = GlobBuilder::new(text.trim_start_matches("./")).literal_separator(true).build();
        let glob = glob.map_err(|error| format!("Invalid glob: {error}."))?.compile_matcher();
        Ok(Self { glob, by_name: !text.contains('/') })
    }

    fn matches(&self, path: &Path, root: &Path) -> bool {
        let part = if self.by_name { path.file_name().map(Path::new) } else { path.strip_prefix(root).ok() };
        part.is_some_and(|part| self.glob.is_match(part))
    }
}

/// The regular files under a root that are not ignored. Links are not followed, so every path is real.
struct Walk {
    root: Target,
    pattern: Option<Pattern>,
    directory: PathBuf,
    environment: Arc<Environment>,
    forbidden: AtomicUsize,
    unreadable: AtomicUsize,
}

impl Walk {
    fn new(
        root: &str,
        pattern: Option<Pattern>,
        environment: &Arc<Environment>,
        context: &Context,
    ) -> Result<Self, String> {
        Ok(Self {
            root: Target::locate(root, environment, context)?,
            pattern,
            directory: context.directory.clone(),
            environment: Arc::clone(environment),
            forbidden: AtomicUsize::new(0),
            unreadable: AtomicUsize::new(0),
        })
    }

    /// The call of `tool`, whose output `search` makes.
    fn into_call(
        self,
        tool: &str,
        title: String,
        search: impl FnOnce(&Self, &Run) -> String + Send + 'static,
    ) -> Prepared {
        let path = self.root.path.clone();
        let intent = Intent { tool: tool.into(), needs: self.root.needs_to_read(), preview: Preview::Path { path } };
        let job = Job::blocking(move |run| {
            match std::fs::metadata(&self.root.path) {
                Ok(metadata) if metadata.is_dir() || metadata.is_file() => {}
                Ok(_) => return Outcome { title, ..Outcome::failed(self.root.error("not a regular file")) },
                Err(error) => return Outcome { title, ..Outcome::failed(self.root.error(error)) },
            }
            let mut output = search(&self, &run);
            for (count, why) in [(&self.forbidden, "you may not read"), (&self.unreadable, "could not be read")] {
                if let count @ 1.. = count.load(Relaxed) {
                    add_note(&mut output, format_args!("skipped {count} file(s) that {why}"));
                }
            }
            if run.cancel.is_cancelled() {
                add_note(&mut output, "interrupted");
                return Outcome { title, ..Outcome::stopped(super::Detail::Interrupted, output) };
            }
            Outcome { title, ..Outcome::completed(output) }
        });
        Prepared { intent, job }
    }

    fn label(&self, path: &Path) -> String {
        file::label(path, &self.directory)
    }

    /// Shows each file to a visitor. Every thread makes its own.
    fn visit<V: FnMut(&DirEntry) -> std::io::Result<WalkState> + Send>(&self, run: &Run, visitor: impl Fn() -> V) {
        let mut builder = WalkBuilder::new(&self.root.path);
        let environment = Arc::clone(&self.environment);
        builder.hidden(false).require_git(false).current_dir(&self.directory).filter_entry(move |entry| {
            let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
            !is_folder || (entry.file_name() != ".git" && entry.path() != environment.secret_dir)
        });
        let (cancel, readable) = (&run.cancel, &run.readable.0);
        let step = |entry: Result<DirEntry, ignore::Error>, visitor: &mut V| {
            let skip = |counter: &AtomicUsize| {
                counter.fetch_add(1, Relaxed);
                WalkState::Continue
            };
            let Ok(entry) = entry else { return skip(&self.unreadable) };
            // A file that the call names itself has been judged already.
            let named = entry.depth() == 0;
            let wanted = || self.pattern.as_ref().is_none_or(|pattern| pattern.matches(entry.path(), &self.root.path));
            if cancel.is_cancelled() {
                WalkState::Quit
            } else if !entry.file_type().is_some_and(|kind| kind.is_file()) || !(named || wanted()) {
                WalkState::Continue
            } else if named || readable(entry.path()) {
                visitor(&entry).unwrap_or_else(|_| skip(&self.unreadable))
            } else {
                skip(&self.forbidden)
            }
        };

        let mut first: Vec<_> = builder.build().take(SMALL_TREE_ENTRIES + 1).collect();
        if first.len() <= SMALL_TREE_ENTRIES {
            first.sort_by(|a, b| a.as_ref().ok().map(DirEntry::path).cmp(&b.as_ref().ok().map(DirEntry::path)));
            let mut visitor = visitor();
            first.into_iter().any(|entry| step(entry, &mut visitor) == WalkState::Quit);
        } else {
            builder.build_parallel().run(|| {
                let mut visitor = visitor();
                Box::new(move |entry| step(entry, &mut visitor))
            });
        }
    }

    /// As many of `lines` as the limits allow, and how many that is.
    fn fit(&self, lines: impl Iterator<Item = String>) -> (String, usize) {
        let limits = self.environment.limits();
        let (mut text, mut count) = (String::new(), 0);
        for line in lines.take(limits.lines) {
            if count > 0 && text.len() + line.len() >= limits.bytes {
                break;
            }
            text.extend([&line, "\n"]);
            count += 1;
        }
        (text, count)
    }
}
