//! The `grep` and `glob` tools, and the walk that they share.

mod document;
mod glob;
mod grep;
mod pattern;
mod utf8;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tidecode_core::permission::Intent;
use tidecode_core::tool::{self, Outcome, Preview, add_note};
use tidecode_exec::CallControl;
use tidecode_workspace::file::Target;
use tidecode_workspace::walk::{Visit, VisitKind, Walk};
use tidecode_workspace::{Skip, Skipped, Tally};

use crate::document::Document;
use crate::likely_path::{PathSearch, Wanted};
use crate::{Context, Environment, Job, Prepared};
pub(super) use glob::GLOB;
pub(super) use grep::GREP;
use pattern::Pattern;

/// The files under a root that git does not ignore, and that a pattern picks.
struct FileSearch {
    root: Target,
    pattern: Option<Pattern>,
    /// A pattern with a `/` may start at the session's directory as well as at the root.
    starts_at_either: bool,
    directory: PathBuf,
    environment: Arc<Environment>,
    skipped: Skipped,
    /// Some file has matched the pattern.
    picked_any: AtomicBool,
    /// Set if the root names a document, until the call is made.
    document: Option<Document>,
    /// That document's name, while its copy is searched.
    shown_as: Option<String>,
}

/// A search's output, and whether it found nothing.
struct SearchOutput {
    output: String,
    is_empty: bool,
}

impl FileSearch {
    fn new(
        root: &str,
        pattern: Option<Pattern>,
        environment: &Arc<Environment>,
        context: &Context,
    ) -> Result<Self, String> {
        Ok(Self {
            root: environment.locate(root, context)?,
            pattern,
            starts_at_either: true,
            directory: context.directory.clone(),
            environment: Arc::clone(environment),
            skipped: Skipped::default(),
            picked_any: AtomicBool::new(false),
            document: Document::named(root, context),
            shown_as: None,
        })
    }

    /// The call of `tool`, whose output `search` makes.
    fn into_call(
        mut self,
        tool: &str,
        title: String,
        search: impl FnOnce(&Self, &CallControl) -> SearchOutput + Send + 'static,
    ) -> Prepared {
        if let Some(document) = self.document.take() {
            return self.into_document_call(document, tool, title, search);
        }
        let path = self.root.path.clone();
        let intent = Intent { tool: tool.into(), needs: self.root.needs_to_read(), preview: Preview::Path { path } };
        let job = Job::blocking(move |run| {
            match std::fs::metadata(&self.root.path) {
                Ok(metadata) if metadata.is_dir() || metadata.is_file() => {}
                Ok(_) => return Outcome { title, ..Outcome::failed(self.root.error("not a regular file")) },
                Err(error) => {
                    let paths = PathSearch::new(&self.environment, &self.directory, Wanted::FileOrDirectory);
                    return Outcome { title, ..Outcome::failed(paths.explain(&self.root, &error, &run)) };
                }
            }
            let SearchOutput { mut output, is_empty } = search(&self, &run);
            for (why, tally) in self.skipped.tallies() {
                // These are skipped in nearly every search, and matter only if it finds nothing.
                if is_empty || !matches!(why, Skip::Ignored | Skip::Binary | Skip::Symlink) {
                    add_note(&mut output, self.describe(why, &tally, &run));
                }
            }
            if run.cancel.is_cancelled() {
                add_note(&mut output, "interrupted");
                return Outcome { title, ..Outcome::stopped(tool::Detail::Interrupted, output) };
            }
            Outcome { title, ..Outcome::completed(output) }
        });
        Prepared { intent, job }
    }

    fn describe(&self, why: Skip, tally: &Tally, run: &CallControl) -> String {
        let (what, advice) = match why {
            Skip::Forbidden => ("file(s) that you may not read", ""),
            Skip::Unreadable => ("path(s) that could not be read", ""),
            Skip::TooLarge => ("file(s) too large to search", ""),
            Skip::Ignored => ("path(s) that git ignores", "; give one as path to search it"),
            Skip::Binary => ("large binary file(s)", ""),
            Skip::Symlink => ("symlink(s)", "; give one as path to follow it"),
        };
        let examples: Vec<_> =
            tally.examples().filter(|path| (run.readable.allows)(path)).map(|it| self.label(it)).collect();
        let more = if examples.len() < tally.count { ", ..." } else { "" };
        let examples = if examples.is_empty() { String::new() } else { format!(": {}{more}", examples.join(", ")) };
        format!("skipped {} {what}{examples}{advice}", tally.count)
    }

    fn label(&self, path: &Path) -> String {
        self.shown_as.clone().unwrap_or_else(|| tidecode_core::path::label(path, &self.directory))
    }

    /// Shows each file and symlink to a visitor, which may say that it skipped it. Every thread makes its own.
    fn visit<V: FnMut(&Visit) -> Result<(), Skip>>(&self, run: &CallControl, visitor: impl Fn() -> V + Sync) {
        let Environment { jail, secret_dir, .. } = &*self.environment;
        let enters = |directory: &Path| directory != secret_dir;
        let walk = Walk { root: &self.root.path, base: &self.directory, jail: jail.as_ref(), enters: &enters };
        let cancel = &run.cancel;
        let readable = &*run.readable.allows;
        walk.in_parallel(|| {
            let mut visitor = visitor();
            move |visit: Visit| {
                if cancel.is_cancelled() {
                    return ControlFlow::Break(());
                }
                if let Err(why) = self.offer(&visit, readable, &mut visitor) {
                    self.skipped.add(why, &visit.path);
                }
                ControlFlow::Continue(())
            }
        });
    }

    fn offer(
        &self,
        visit: &Visit,
        readable: &dyn Fn(&Path) -> bool,
        visitor: &mut impl FnMut(&Visit) -> Result<(), Skip>,
    ) -> Result<(), Skip> {
        // A file that the call names itself has been judged already.
        let is_named = visit.path.as_os_str() == self.root.path;
        match visit.kind {
            VisitKind::IgnoredDirectory => Err(Skip::Ignored),
            VisitKind::UnreadableDirectory => Err(Skip::Unreadable),
            _ if !is_named && !self.picks(&visit.path) => Ok(()),
            VisitKind::IgnoredFile => Err(Skip::Ignored),
            VisitKind::File | VisitKind::Symlink => {
                if !self.picked_any.load(Relaxed) {
                    self.picked_any.store(true, Relaxed);
                }
                if is_named || readable(&visit.path) { visitor(visit) } else { Err(Skip::Forbidden) }
            }
        }
    }

    fn picks(&self, path: &Path) -> bool {
        let starts = [self.root.path.as_path(), &self.directory];
        let starts = if self.starts_at_either { &starts[..] } else { &starts[..1] };
        self.pattern.as_ref().is_none_or(|pattern| pattern.matches(path, starts))
    }

    /// As many of `lines` as the limits allow, and how many that is.
    fn fit(&self, lines: impl Iterator<Item = String>) -> (String, usize) {
        let limits = self.environment.limits();
        let mut text = String::new();
        let mut count = 0;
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
