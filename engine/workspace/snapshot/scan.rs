//! Taking a snapshot of a work tree. After the first, that costs one `stat` a file.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::{SystemTime, UNIX_EPOCH};

use tidecode_core::session::FileKind;
use tidecode_sys::fs::{Directory, Stamp};
use tidecode_sys::threads;

use super::tree::{File, GitStatus, SavedContent, SnapshotTree, TreeNode, Unwatched};
use super::{FILE_BYTES_MAX, Tracker};
use crate::IgnoreScope;
use crate::listing::{Entry, IgnoreStatus, Listing};
use crate::repository::{Attributes, Index, Objects};
use crate::walk::THREADS;

/// Logs and databases change at every command, and each change is stored whole.
const IGNORED_FILE_BYTES_MAX: u64 = 1 << 20;
/// A directory with more holds data or build products, and looking at them would slow every command.
const IGNORED_FILES_PER_DIRECTORY_MAX: usize = 1000;
/// A repository this small is simply copied, so that undo does not depend on `.git` at all.
const SMALL_REPOSITORY_FILES: usize = 1000;
const SMALL_REPOSITORY_BYTES: u64 = 8 << 20;
const DEPTH_MAX: usize = 128;
/// Fewer files are not worth a thread.
const FILES_PER_THREAD: usize = 2_000;

pub enum Unscanned {
    TooLarge,
    /// Perhaps only for now, as when no descriptor is left.
    Unreadable,
}

struct Scan<'a> {
    tracker: &'a Tracker,
    objects: Objects,
    started: i64,
    /// How many entries have been listed, but for those in untracked directories that are not finished.
    entries: AtomicUsize,
    /// How many threads are at work besides the first.
    helpers: AtomicUsize,
}

/// What holds in a directory of the scan.
#[derive(Clone, Copy)]
struct Place<'a> {
    path: &'a Path,
    depth: usize,
    /// How many of its entries git ignores.
    ignored: usize,
    index: &'a Index,
    attributes: &'a Attributes<'a>,
    /// Whether git's objects count as copies.
    uses_objects: bool,
    /// Inside an untracked directory, how many entries that has so far.
    untracked: Option<&'a AtomicUsize>,
}

pub fn scan(tracker: &Tracker, old: Option<&Arc<SnapshotTree>>) -> Result<Arc<SnapshotTree>, Unscanned> {
    let scan = Scan {
        tracker,
        objects: Objects::default(),
        started: SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64),
        entries: AtomicUsize::new(0),
        helpers: AtomicUsize::new(0),
    };
    let scope = IgnoreScope::of_checkout(&tracker.top, tracker.jail.as_ref(), old.map(|old| &old.listing.scope));
    let tree = scan.directory(&tracker.top, scope, None, old);
    if scan.is_full(None) {
        return Err(Unscanned::TooLarge);
    }
    let mut tree = tree.ok_or(Unscanned::Unreadable)?;
    tracker.copies.fill(&tracker.top, &mut tree);
    Ok(tree)
}

impl Scan<'_> {
    fn is_full(&self, untracked: Option<&AtomicUsize>) -> bool {
        let most = self.tracker.limits.files;
        self.entries.load(Relaxed) > most || untracked.is_some_and(|count| count.load(Relaxed) > most / 2)
    }

    fn directory(
        &self,
        path: &Path,
        scope: IgnoreScope,
        above: Option<Place>,
        old: Option<&Arc<SnapshotTree>>,
    ) -> Option<Arc<SnapshotTree>> {
        let handle = Directory::open(path).ok()?;
        let stamp = handle.stamp().ok()?;
        let same = old.filter(|old| old.settled && old.stamp == stamp && old.listing.still_holds(path, scope.clone()));
        let listing = match same {
            Some(same) => Arc::clone(&same.listing),
            None => Arc::new(Listing::read(path, scope, old.map(|old| &*old.listing)).ok()?),
        };
        let untracked = above.and_then(|above| above.untracked);
        let ignored = listing.entries.iter().filter(|entry| entry.status == IgnoreStatus::Ignored).count();
        untracked.unwrap_or(&self.entries).fetch_add(listing.entries.len() - ignored, Relaxed);
        if self.is_full(untracked) {
            return None;
        }

        let repository = &listing.scope.repository;
        let own_index;
        let inside = above.filter(|_| repository.top.as_os_str() != path.as_os_str());
        let index = match inside {
            Some(above) => above.index,
            None => {
                own_index = repository.index();
                &own_index
            }
        };
        let uses_objects = match above {
            Some(above) => inside.map_or(self.tracker.jail.is_none(), |_| above.uses_objects),
            // gix maps packs into memory, so a user who cut one short could end a shared server.
            None => self.tracker.jail.is_none() && !index.is_within(SMALL_REPOSITORY_FILES, SMALL_REPOSITORY_BYTES),
        };
        let attributes = Attributes::new(repository, index, path, inside.map(|above| above.attributes));
        let depth = above.map_or(0, |above| above.depth + 1);
        let place = Place { path, depth, ignored, index, attributes: &attributes, uses_objects, untracked };

        let nodes = self.nodes(place, &handle, &listing, old.map(|old| &**old));
        if let Some(same) = same.filter(|same| same.index == index.stamp && same.nodes == nodes) {
            return Some(Arc::clone(same));
        }
        let size = nodes.iter().map(weight).sum();
        let settled = stamp.is_older_than(self.started);
        Some(Arc::new(SnapshotTree { stamp, settled, index: index.stamp, listing: Arc::clone(&listing), nodes, size }))
    }

    fn nodes(
        &self,
        place: Place,
        handle: &Directory,
        listing: &Arc<Listing>,
        old: Option<&SnapshotTree>,
    ) -> Vec<TreeNode> {
        let known = |at: usize| match old? {
            old if Arc::ptr_eq(&old.listing, listing) => Some(&old.nodes[at]),
            old => old.node(&listing.entries[at].name),
        };
        let is_same_index = old.is_some_and(|old| {
            old.index == place.index.stamp && Arc::ptr_eq(&old.listing.scope.repository, &listing.scope.repository)
        });
        let look = |at: usize| {
            let entry = &listing.entries[at];
            if entry.kind.is_dir() {
                return self.subdirectory(place, listing, entry, known(at));
            }
            if entry.status == IgnoreStatus::Ignored && place.ignored > IGNORED_FILES_PER_DIRECTORY_MAX {
                return TreeNode::Unwatched(Unwatched::IgnoredFile);
            }
            let stamp = handle.stamp_of(&entry.name).ok();
            let Some(stamp) = stamp.filter(|it| matches!(it.kind(), FileKind::File | FileKind::Symlink)) else {
                return TreeNode::Other;
            };
            let known = if let Some(TreeNode::File(file)) = known(at) { Some(file) } else { None };
            let is_same = |known: &&File| {
                known.settled
                    && known.stamp == stamp
                    && (known.status == GitStatus::Ignored) == (entry.status == IgnoreStatus::Ignored)
                    && (is_same_index || is_still_stored(place, listing, entry, known))
            };
            TreeNode::File(
                known.filter(is_same).copied().unwrap_or_else(|| self.file(place, listing, entry, stamp, known)),
            )
        };
        self.map_in_parallel(0..listing.entries.len(), &|at| known(at).map_or(1, weight), &look)
    }

    fn subdirectory(&self, place: Place, listing: &Listing, entry: &Entry, known: Option<&TreeNode>) -> TreeNode {
        let path = place.path.join(&entry.name);
        match entry.status {
            _ if path.as_os_str() == self.tracker.copies.directory => return TreeNode::Other,
            IgnoreStatus::Git => return TreeNode::Unwatched(Unwatched::Git),
            IgnoreStatus::Ignored => return TreeNode::Unwatched(Unwatched::IgnoredDirectory),
            _ if place.depth >= DEPTH_MAX || self.is_full(place.untracked) => {
                return TreeNode::Unwatched(Unwatched::Unreadable);
            }
            IgnoreStatus::Visible | IgnoreStatus::Tracked => {}
        }
        let stamp = || Stamp::at(&path).ok().flatten();
        let old = match known {
            Some(TreeNode::Unwatched(crowded @ Unwatched::Crowded(then))) if stamp() == Some(*then) => {
                return TreeNode::Unwatched(*crowded);
            }
            Some(TreeNode::Directory(tree)) => Some(tree),
            _ => None,
        };
        // An untracked directory is counted apart, so that a data set cannot end the cover of everything else.
        let name = listing.scope.repository.name(&path);
        let counted_apart =
            place.untracked.is_none() && !place.index.has_files_in(name) && !place.index.has_submodule(name);
        let count = AtomicUsize::new(0);
        let untracked = if counted_apart { Some(&count) } else { place.untracked };
        let tree = self.directory(&path, listing.scope_of(entry), Some(Place { untracked, ..place }), old);
        if counted_apart && self.is_full(untracked) {
            return stamp().map_or(TreeNode::Other, |stamp| TreeNode::Unwatched(Unwatched::Crowded(stamp)));
        }
        self.entries.fetch_add(count.into_inner(), Relaxed);
        tree.map_or(TreeNode::Unwatched(Unwatched::Unreadable), TreeNode::Directory)
    }

    /// A file that is new, or has changed.
    fn file(&self, place: Place, listing: &Listing, entry: &Entry, stamp: Stamp, known: Option<&File>) -> File {
        let repository = &listing.scope.repository;
        let path = place.path.join(&entry.name);
        let id = place.index.clean(repository.name(&path), &stamp);
        let (status, is_wanted) = match entry.status {
            IgnoreStatus::Ignored => {
                (GitStatus::Ignored, stamp.size <= IGNORED_FILE_BYTES_MAX && holds_source(place, listing))
            }
            _ => (if id.is_some() { GitStatus::Clean } else { GitStatus::Dirty }, stamp.size <= FILE_BYTES_MAX),
        };
        let mut file = File {
            stamp,
            settled: stamp.is_older_than(self.started),
            status,
            content: SavedContent::Lost,
            wants_copy: is_wanted,
            has_no_room: false,
        };
        if !is_wanted {
            return file;
        }
        if let Some(id) = id.filter(|_| place.uses_objects)
            && self.objects.can_give(repository, id, &path, stamp.size, place.attributes.conversion(&path))
        {
            file.content = SavedContent::Git(id);
            // A command that removes a clone inside the project removes its objects too.
            file.wants_copy = repository.top.as_os_str() != self.tracker.top && repository.holds_its_objects();
        } else if let Some(File { content: earlier @ SavedContent::Copy { .. }, .. }) = known {
            file.content = *earlier;
        }
        file
    }

    /// Maps `items`, handing half of their weight to another thread where that pays.
    fn map_in_parallel(
        &self,
        items: Range<usize>,
        weight: &(dyn Fn(usize) -> usize + Sync),
        work: &(dyn Fn(usize) -> TreeNode + Sync),
    ) -> Vec<TreeNode> {
        let total: usize = items.clone().map(weight).sum();
        let add_one = |helpers: usize| (helpers + 1 < *THREADS).then_some(helpers + 1);
        if items.len() < 2
            || total < 2 * FILES_PER_THREAD
            || self.helpers.fetch_update(Relaxed, Relaxed, add_one).is_err()
        {
            return items.map(work).collect();
        }
        let mut sum = 0;
        let light = items.clone().map(weight).take_while(|weight| {
            sum += weight;
            sum <= total / 2
        });
        let middle = items.start + light.count().clamp(1, items.len() - 1);
        // Whichever half ends first frees its core for the other to split again.
        let done = Once::new();
        let half = |items| {
            let results = self.map_in_parallel(items, weight, work);
            done.call_once(|| _ = self.helpers.fetch_sub(1, Relaxed));
            results
        };
        std::thread::scope(|scope| {
            let helper = threads::spawn(scope, || half(middle..items.end));
            let mut results = half(items.start..middle);
            results.extend(helper.map_or_else(|_| half(middle..items.end), threads::join));
            results
        })
    }
}

fn weight(node: &TreeNode) -> usize {
    if let TreeNode::Directory(tree) = node { tree.size + 1 } else { 1 }
}

/// Git may prune an object that the index no longer names.
fn is_still_stored(place: Place, listing: &Listing, entry: &Entry, known: &File) -> bool {
    let SavedContent::Git(id) = known.content else { return true };
    let path = place.path.join(&entry.name);
    place.index.clean(listing.scope.repository.name(&path), &known.stamp) == Some(id)
}

/// Whether ignored files here lie among files that git sees, and not in something like `.venv`, which ignores itself.
fn holds_source(place: Place, listing: &Listing) -> bool {
    let name = listing.scope.repository.name(place.path);
    name.is_empty() || place.ignored < listing.entries.len() || place.index.has_files_in(name)
}
