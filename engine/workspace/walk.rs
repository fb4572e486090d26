//! The files under a directory, as git sees them. Submodules and nested repositories are entered, under their own
//! rules. Symlinks are not followed, so every path is real.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};

use tidecode_sys::jail::Jail;
use tidecode_sys::sync::lock;
use tidecode_sys::threads;

use crate::IgnoreScope;
use crate::listing::{IgnoreStatus, Listing};

pub static THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(8));

/// So many entries are visited on the calling thread: for a small tree, starting others would cost more.
const SMALL_TREE_ENTRIES: usize = 200;
const ENTRIES_PER_TASK: usize = 64;

pub struct Walk<'a> {
    /// A real path. It is searched even if git ignores it.
    pub root: &'a Path,
    /// The session's directory. Any other root counts as named on purpose.
    pub base: &'a Path,
    pub jail: Option<&'a Jail>,
    /// Whether a directory may be entered.
    pub enters: &'a (dyn Fn(&Path) -> bool + Sync),
}

pub struct Visit {
    pub path: PathBuf,
    pub kind: VisitKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VisitKind {
    File,
    Symlink,
    IgnoredFile,
    IgnoredDirectory,
    UnreadableDirectory,
}

enum Task {
    List(PathBuf, IgnoreScope),
    Visit(Vec<Visit>),
}

/// What the threads of a walk share.
struct Queue {
    /// The next is last.
    tasks: Vec<Task>,
    /// How many threads are listing a directory, and so may add tasks.
    listing: usize,
    is_stopped: bool,
}

impl Walk<'_> {
    /// Everything, in the order of the paths.
    pub fn in_order(&self) -> impl Iterator<Item = Visit> + Send {
        let mut tasks = self.start();
        std::iter::from_fn(move || self.next_visits(&mut tasks)).flatten()
    }

    /// Shows everything to a visitor, until one breaks. Every thread makes its own.
    pub fn in_parallel<V: FnMut(Visit) -> ControlFlow<()>>(&self, visitor: impl Fn() -> V + Sync) {
        let mut tasks = self.start();
        let mut first = visitor();
        let mut count = 0;
        while count <= SMALL_TREE_ENTRIES {
            let Some(visits) = self.next_visits(&mut tasks) else { return };
            count += visits.len();
            if visits.into_iter().try_for_each(&mut first).is_break() {
                return;
            }
        }
        let queue = Mutex::new(Queue { tasks, listing: 0, is_stopped: false });
        let changed = Condvar::new();
        std::thread::scope(|scope| {
            for _ in 1..*THREADS {
                // Without helpers this thread does it all.
                let _ = threads::spawn(scope, || self.work(&queue, &changed, visitor()));
            }
            self.work(&queue, &changed, first);
        });
    }

    fn work(&self, queue: &Mutex<Queue>, changed: &Condvar, mut visitor: impl FnMut(Visit) -> ControlFlow<()>) {
        loop {
            let must_wait = |queue: &mut Queue| queue.tasks.is_empty() && queue.listing > 0;
            let mut locked = changed.wait_while(lock(queue), must_wait).unwrap_or_else(PoisonError::into_inner);
            match locked.tasks.pop().filter(|_| !locked.is_stopped) {
                None => return,
                Some(Task::Visit(visits)) => {
                    drop(locked);
                    if visits.into_iter().try_for_each(&mut visitor).is_break() {
                        lock(queue).is_stopped = true;
                    }
                }
                Some(Task::List(directory, scope)) => {
                    locked.listing += 1;
                    drop(locked);
                    let _listing = Listed { queue, changed };
                    let tasks = self.tasks(&directory, Listing::read(&directory, scope, None));
                    lock(queue).tasks.extend(tasks);
                }
            }
        }
    }

    fn start(&self) -> Vec<Task> {
        if !self.root.is_dir() {
            return vec![Task::Visit(vec![Visit { path: self.root.to_owned(), kind: VisitKind::File }])];
        }
        if !(self.enters)(self.root) {
            return Vec::new();
        }
        let scope = IgnoreScope::above(self.root, self.base, self.jail);
        self.tasks(self.root, Listing::read_root(self.root, scope, self.root != self.base))
    }

    fn next_visits(&self, tasks: &mut Vec<Task>) -> Option<Vec<Visit>> {
        loop {
            match tasks.pop()? {
                Task::Visit(visits) => return Some(visits),
                Task::List(directory, scope) => {
                    tasks.extend(self.tasks(&directory, Listing::read(&directory, scope, None)));
                }
            }
        }
    }

    /// The first is last.
    fn tasks(&self, directory: &Path, listing: std::io::Result<Listing>) -> Vec<Task> {
        let Ok(listing) = listing else {
            return vec![Task::Visit(vec![Visit { path: directory.to_owned(), kind: VisitKind::UnreadableDirectory }])];
        };
        let mut tasks = Vec::new();
        for entry in &listing.entries {
            let path = directory.join(&entry.name);
            let is_directory = entry.kind.is_dir();
            let kind = match entry.status {
                IgnoreStatus::Git => continue,
                _ if is_directory && !(self.enters)(&path) => continue,
                IgnoreStatus::Ignored if is_directory => VisitKind::IgnoredDirectory,
                IgnoreStatus::Ignored => VisitKind::IgnoredFile,
                _ if is_directory => {
                    tasks.push(Task::List(path, listing.scope_of(entry)));
                    continue;
                }
                _ if entry.kind.is_file() => VisitKind::File,
                _ if entry.kind.is_symlink() => VisitKind::Symlink,
                // Git sees no pipe, socket or device either.
                _ => continue,
            };
            match tasks.last_mut() {
                Some(Task::Visit(visits)) if visits.len() < ENTRIES_PER_TASK => visits.push(Visit { path, kind }),
                _ => tasks.push(Task::Visit(vec![Visit { path, kind }])),
            }
        }
        tasks.reverse();
        tasks
    }
}

/// Wakes the waiting threads when a listing ends, even by a panic.
struct Listed<'a> {
    queue: &'a Mutex<Queue>,
    changed: &'a Condvar,
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        lock(self.queue).listing -= 1;
        self.changed.notify_all();
    }
}
