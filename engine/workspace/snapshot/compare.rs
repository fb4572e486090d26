//! What differs between two pictures of a work tree.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::repository::Repository;
use super::scan::{Content, Copies, File, Tree};
use super::{Changes, Item, Stamp};

/// The most bytes, before and after together, that are kept of one command's changes.
const KEPT_BYTES_MAX: u64 = 256 << 20;
const PATHS_MAX: usize = 50_000;
/// File times come from a clock that may be a tick behind.
const CLOCK_LAG: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Side<'a> {
    File(&'a File, &'a Repository),
    Folder(&'a Stamp),
}

struct Difference<'a> {
    path: PathBuf,
    before: Option<Side<'a>>,
    after: Option<Side<'a>>,
}

impl Side<'_> {
    fn stamp(&self) -> &Stamp {
        match self {
            Self::File(file, _) => &file.stamp,
            Self::Folder(stamp) => stamp,
        }
    }

    fn load(self, copies: &Copies, room: &mut u64) -> Item {
        let Self::File(File { stamp, content, .. }, repository) = self else {
            return Item { mode: self.stamp().mode, bytes: None };
        };
        let bytes = match *content {
            _ if stamp.size > *room => None,
            Content::Git(id) => repository.read(id, stamp.size),
            Content::Copy { offset, .. } => copies.read(offset, stamp.size),
            Content::Lost => None,
        };
        *room -= bytes.as_ref().map_or(0, |_| stamp.size);
        Item { mode: stamp.mode, bytes }
    }
}

#[derive(Default)]
struct Found<'a> {
    differences: Vec<Difference<'a>>,
    /// Ignored files that are no longer where they were.
    lost_ignored: Vec<PathBuf>,
}

/// `began` is when the first picture was taken, and `moved` is what the command was to move, where that is known.
pub fn compare(
    top: &Path,
    [before, after]: [&Arc<Tree>; 2],
    copies: &Copies,
    began: SystemTime,
    moved: &[Option<PathBuf>],
) -> Changes {
    let mut found = Found::default();
    walk(top, Some(before), Some(after), &mut found);
    let Found { mut differences, lost_ignored } = found;

    // An old file that appears from nowhere was moved here from where nothing is watched. Undo would delete its
    // only copy, so it is recorded without its bytes, which makes undo name it and leave it.
    let watched: HashSet<u64> = differences.iter().filter_map(|it| Some(it.before?.stamp().inode)).collect();
    let is_old =
        |path: &Path| path.symlink_metadata().and_then(|it| it.created()).is_ok_and(|born| born + CLOCK_LAG < began);
    // Rewritten on its way, as by `sed -i`, such a file looks new. Then any new file may be the only copy.
    let went_unseen = |path: &PathBuf| !path.exists() && !differences.iter().any(|it| it.path == *path);
    let any_may_be_old = !lost_ignored.is_empty() || moved.iter().any(|path| path.as_ref().is_none_or(went_unseen));

    // If not everything fits, what was overwritten matters more than what is new.
    differences.sort_by_key(|difference| difference.before.is_none());
    let (mut changes, mut room) = (Changes::default(), KEPT_BYTES_MAX);
    if differences.len() > PATHS_MAX {
        let count = differences.len();
        changes.warning = Some(format!("the command changed {count} files; undo covers {PATHS_MAX} of them"));
    }
    // With no new file that it could have become, an ignored file is gone. Undo has no copy of it, and must say so.
    let is_new = |it: &Difference| matches!(it.after, Some(Side::File(..)));
    if !differences.iter().any(is_new) {
        let gone = || Some(Item { mode: 0o100_644, bytes: None });
        lost_ignored.iter().take(PATHS_MAX).for_each(|path| changes.note(path, gone(), None));
    }
    for Difference { path, before, after } in differences.into_iter().take(PATHS_MAX) {
        let before = before.map(|side| side.load(copies, &mut room));
        let after = after.map(|side| match side {
            Side::File(File { stamp, .. }, _)
                if !watched.contains(&stamp.inode) && (any_may_be_old || is_old(&path)) =>
            {
                Item { mode: stamp.mode, bytes: None }
            }
            _ => side.load(copies, &mut room),
        });
        changes.note(&path, before, after);
    }
    changes
}

fn walk<'a>(path: &Path, before: Option<&'a Arc<Tree>>, after: Option<&'a Arc<Tree>>, found: &mut Found<'a>) {
    if before.map(Arc::as_ptr) == after.map(Arc::as_ptr) {
        return;
    }
    if before.map(|tree| Arc::as_ptr(&tree.listing)) != after.map(|tree| Arc::as_ptr(&tree.listing)) {
        let ignored = before.iter().flat_map(|tree| &tree.listing.ignored).map(|name| path.join(name));
        found.lost_ignored.extend(ignored.filter(|path| path.symlink_metadata().is_err()));
    }
    let trees = || before.into_iter().chain(after).map(|tree| &tree.listing);
    let names: BTreeSet<&OsString> =
        trees().flat_map(|listing| listing.files.iter().chain(listing.folders.iter().map(|(name, _)| name))).collect();
    // A file has not come or gone just because the rules for ignoring it have changed.
    for name in names.into_iter().filter(|name| trees().all(|listing| listing.ignored.binary_search(name).is_err())) {
        let side = |tree: Option<&'a Arc<Tree>>| {
            let tree = tree?;
            let file = tree.file(name).map(|file| Side::File(file, &tree.listing.rules.repository));
            file.or_else(|| tree.folder(name).map(|folder| Side::Folder(&folder.stamp)))
        };
        let (old, new) = (side(before), side(after));
        let same = match (old, new) {
            (Some(Side::File(old, _)), Some(Side::File(new, _))) if old.content == Content::Lost => {
                old.stamp == new.stamp
            }
            (Some(Side::File(old, _)), Some(Side::File(new, _))) => {
                (old.stamp.mode, old.content) == (new.stamp.mode, new.content)
            }
            (Some(Side::Folder(old)), Some(Side::Folder(new))) => old.mode == new.mode,
            (old, new) => old.is_none() && new.is_none(),
        };
        if !same {
            found.differences.push(Difference { path: path.join(name), before: old, after: new });
        }
        if [old, new].iter().any(|side| matches!(side, Some(Side::Folder(_)))) {
            walk(&path.join(name), before.and_then(|it| it.folder(name)), after.and_then(|it| it.folder(name)), found);
        }
    }
}
