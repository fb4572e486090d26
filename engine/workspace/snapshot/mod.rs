//! Finding what a call did to files: a baseline before it, and the changes after it. No process is started.

mod changes;
mod compare;
mod copies;
mod edits;
mod ignored;
mod record;
mod scan;
mod tree;
mod uncovered;
mod warned;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use tidecode_core::session::{Millis, SessionId};
use tidecode_sys::fs;
use tidecode_sys::jail::Jail;
use tidecode_sys::sync::lock;

use crate::file::Buffers;
use changes::USUAL_MODE;
pub use changes::{Changes, PathContent};
use compare::Comparison;
use copies::Copies;
use edits::RecentEdits;
use ignored::IgnoredFiles;
use scan::{Unscanned, scan};
use tree::{SnapshotTree, TreeNode, Unwatched};
use uncovered::Uncovered;
use warned::Warned;

/// What a command does to a larger file cannot be undone.
const FILE_BYTES_MAX: u64 = 32 << 20;
/// How many work trees are remembered.
const TRACKERS_MAX: usize = 32;

/// Of one work tree.
#[derive(Clone, Copy)]
pub struct SnapshotLimits {
    /// Half of them may be in one untracked directory.
    pub files: usize,
    /// Of copies. A quarter as much is kept of one command's changes.
    pub bytes: u64,
}

impl Default for SnapshotLimits {
    fn default() -> Self {
        Self { files: 500_000, bytes: 1 << 30 }
    }
}

/// The latest snapshot of each work tree in use, which all its sessions share.
#[derive(Default)]
pub struct Snapshots {
    limits: SnapshotLimits,
    trackers: Mutex<Vec<Arc<Tracker>>>,
    edits: RecentEdits,
    warned: Warned,
}

struct Tracker {
    top: PathBuf,
    jail: Option<Jail>,
    limits: SnapshotLimits,
    copies: Copies,
    /// The size of the copies after the first scan, or `None` if the tree is too large.
    first: OnceLock<Option<u64>>,
    latest: Mutex<Option<Arc<SnapshotTree>>>,
}

impl Tracker {
    fn scan(&self) -> Option<Arc<SnapshotTree>> {
        let mut latest = lock(&self.latest);
        if self.first.get() == Some(&None) {
            return None;
        }
        let tree = scan(self, latest.as_ref());
        if !matches!(tree, Err(Unscanned::Unreadable)) {
            self.first.get_or_init(|| tree.is_ok().then(|| self.copies.size()));
        }
        *latest = tree.ok();
        latest.clone()
    }

    /// Copies are only ever added, so in time many are of no use and it is better to start again.
    fn is_bloated(&self) -> bool {
        self.first.get().copied().flatten().is_some_and(|first| self.copies.size() > first + self.copies.reserve())
    }
}

impl Snapshots {
    pub fn with_limits(limits: SnapshotLimits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Before a command in the project at `top`. Outside a git repository there is no baseline.
    pub fn baseline(&self, top: &Path, data: &Path, jail: Option<&Jail>) -> Option<Baseline> {
        top.join(".git").symlink_metadata().ok()?;
        let tracker = self.tracker(top, jail.map_or(data, Jail::copies), jail);
        let began = SystemTime::now();
        let tree = tracker.scan();
        let mut ignored = Vec::new();
        let mut uncovered = Uncovered::default();
        if let Some(tree) = &tree {
            tree.visit_leaves(top, &mut |directory, name, node| match node {
                TreeNode::Unwatched(Unwatched::IgnoredDirectory) => ignored.push(directory.join(name)),
                _ => uncovered.add(node, || tidecode_core::path::label(&directory.join(name), top)),
            });
        }
        let ignored = IgnoredFiles::in_directories(ignored);
        let project = Project { tracker, tree, began, moved: Vec::new(), goes_outside: false, ignored, uncovered };
        Some(Baseline(Kind::Project(project)))
    }

    /// What undo will not cover of a call with this baseline, unless the session has been told already.
    pub fn warning(&self, baseline: Option<&Baseline>, top: &Path, session: &SessionId) -> Option<String> {
        let top = top.display();
        let (extent, warning) = match baseline.map(|baseline| &baseline.0) {
            Some(Kind::Paths { .. }) => return None,
            Some(Kind::Project(Project { tree: Some(_), uncovered, tracker, .. })) => {
                uncovered.describe(tracker.copies.reserve())?
            }
            Some(Kind::Project(_)) => {
                let most = self.limits.files;
                (warned::Extent::ALL, format!("commands: {top} cannot be read, or has more than {most} files"))
            }
            None => (warned::Extent::ALL, format!("commands: {top} is not in a git repository")),
        };
        self.warned.raise(session, extent).then(|| format!("undo does not cover {warning}"))
    }

    /// What a call has changed since its baseline, which was taken at the time `began`.
    pub fn changes(&self, baseline: Baseline, began: Millis) -> Changes {
        let is_edit = matches!(baseline.0, Kind::Paths { .. });
        let mut changes = baseline.changes();
        if is_edit {
            self.edits.add(&changes.files);
        } else {
            self.edits.subtract(&mut changes.files, began);
        }
        changes
    }

    fn tracker(&self, top: &Path, data: &Path, jail: Option<&Jail>) -> Arc<Tracker> {
        let mut trackers = lock(&self.trackers);
        let known = trackers.iter().position(|tracker| tracker.top == top).map(|at| trackers.remove(at));
        let tracker = match known {
            Some(known) if !known.is_bloated() => known,
            _ => Arc::new(Tracker {
                top: top.to_owned(),
                jail: jail.cloned(),
                limits: self.limits,
                copies: Copies::new(data.canonicalize().unwrap_or_else(|_| data.to_owned()), self.limits.bytes),
                first: OnceLock::new(),
                latest: Mutex::default(),
            }),
        };
        trackers.insert(0, Arc::clone(&tracker));
        trackers.truncate(TRACKERS_MAX);
        tracker
    }
}

pub struct Baseline(Kind);

enum Kind {
    Paths { before: Vec<(PathBuf, Option<PathContent>)>, editor: Option<Arc<Buffers>> },
    Project(Project),
}

struct Project {
    tracker: Arc<Tracker>,
    /// `None` if it is too large, or cannot be read.
    tree: Option<Arc<SnapshotTree>>,
    began: SystemTime,
    moved: Vec<Option<PathBuf>>,
    /// The command line shows that it may change files outside the project.
    goes_outside: bool,
    ignored: IgnoredFiles,
    uncovered: Uncovered,
}

impl Baseline {
    /// Before a change to these files, which may make directories above them.
    pub fn of_files(files: &[PathBuf], editor: Option<Arc<Buffers>>) -> Self {
        let missing = files.iter().flat_map(|file| file.ancestors().take_while(|path| !path.exists()));
        let paths: BTreeSet<&Path> = files.iter().map(PathBuf::as_path).chain(missing).collect();
        let before =
            paths.into_iter().filter_map(|path| Some((path.to_owned(), PathContent::at(path).ok()?))).collect();
        Self(Kind::Paths { before, editor })
    }

    /// Notes the files that the command line names, and which of them it is about to move.
    pub fn before_line(mut self, line: &str, paths: LinePaths, directory: &Path) -> Self {
        if let Kind::Project(Project { tracker, tree: Some(tree), moved, goes_outside, ignored, .. }) = &mut self.0 {
            let real = |path: PathBuf| Some(fs::real_path(path.parent()?).ok()?.join(path.file_name()?));
            let is_outside = |path: &Path| {
                fs::real_path(path).is_ok_and(|real| !real.starts_with(&tracker.top) && !real.starts_with("/dev"))
            };
            *goes_outside = is_outside(directory) || paths.changed.iter().any(|path| is_outside(&directory.join(path)));
            *moved = paths.moved.into_iter().map(|path| real(directory.join(path?))).collect();
            moved.retain(|path| path.as_ref().is_none_or(|path| path.exists()));
            let is_unwatched = |path: &Path| path.strip_prefix(&tracker.top).is_ok_and(|path| tree.is_unwatched(path));
            ignored.add_named(line, directory, is_unwatched);
        }
        self
    }

    /// What has changed since.
    pub fn changes(self) -> Changes {
        let mut changes = Changes::default();
        match self.0 {
            Kind::Paths { before, editor } => {
                for (path, before) in before {
                    if let Ok(after) = PathContent::at(&path) {
                        let [before, after] = as_in_editor(&path, [before, after], editor.as_deref());
                        changes.note(&path, before, after);
                    }
                }
            }
            Kind::Project(Project { tracker, tree, began, moved, goes_outside, ignored, .. }) => {
                match tree.zip(tracker.scan()) {
                    Some((before, after)) => {
                        let mut comparison = Comparison::of(&tracker.top, &before, &after);
                        comparison.lost.extend(ignored.changed());
                        changes = record::record(&tracker, comparison, began, &moved);
                        if goes_outside {
                            let top = tracker.top.display();
                            changes.uncovered.push(format!("what commands did outside {top} is not taken back"));
                        }
                    }
                    None => changes.note_lost(&tracker.top),
                }
            }
        }
        changes
    }
}

/// An edit through an editor builds on its buffer, unsaved typing included, and the editor may not save the result.
fn as_in_editor(path: &Path, on_disk: [Option<PathContent>; 2], editor: Option<&Buffers>) -> [Option<PathContent>; 2] {
    let Some(edit) = editor.and_then(|editor| editor.take_edit(path)) else { return on_disk };
    let [before, after] = on_disk;
    let mode = before.as_ref().or(after.as_ref()).map_or(USUAL_MODE, |item| item.mode);
    let item = |bytes| PathContent { mode, bytes: Some(bytes), ignored: None };
    let is_saved = before.as_ref().map(|item| &item.bytes) != after.as_ref().map(|item| &item.bytes);
    [edit.unsaved.map(item).or(before), edit.after.filter(|_| !is_saved).map(item).or(after)]
}

/// What a command line itself tells of the paths that it changes.
pub struct LinePaths {
    /// What its `mv` commands move. `None` stands for a path that only running the line will tell.
    pub moved: Vec<Option<String>>,
    /// The files that it writes or removes, and the directories that it enters.
    pub changed: Vec<String>,
}
