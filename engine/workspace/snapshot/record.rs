//! From the differences between two snapshots to the changes that undo can take back.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tidecode_core::session::IgnoredFile;

use super::changes::read_content;
use super::compare::{Comparison, Difference, Side};
use super::copies::bulks;
use super::tree::{GitStatus, SavedContent};
use super::{FILE_BYTES_MAX, Tracker};
use crate::repository::Objects;
use crate::{Changes, PathContent};

pub const PATHS_MAX: usize = 50_000;
/// Files of less bulk count as source, and never wait for data to get room.
const SOURCE_BULK_MAX: u64 = 16 << 20;
/// File times come from a clock that may be a tick behind.
const CLOCK_LAG: Duration = Duration::from_millis(50);

/// A path with its two versions.
struct Loaded<'a> {
    difference: Difference<'a>,
    before: Option<PathContent>,
    after: Option<PathContent>,
}

/// `began` is when the first snapshot was taken, and `moved` is what the command was to move, where that is known.
pub fn record(tracker: &Tracker, comparison: Comparison, began: SystemTime, moved: &[Option<PathBuf>]) -> Changes {
    let Comparison { differences, mut lost } = comparison;
    let mut changes = Changes::default();
    let mut differences = source_first(&tracker.top, differences);
    if differences.len() > PATHS_MAX {
        let count = differences.len();
        changes.warning = Some(format!("the command changed {count} files; undo covers {PATHS_MAX} of them"));
        differences.truncate(PATHS_MAX);
        changes.note_lost(&tracker.top);
    }
    // An only copy has room apart, so that it neither crowds out source nor is crowded out by what git has.
    let mut loaders = [(); 2].map(|()| Loader::new(tracker));
    let mut loaded: Vec<_> =
        differences.into_iter().map(|it| loaders[usize::from(was_only_copy(&it))].load(it)).collect();
    if loaders.iter().any(|loader| loader.is_full) {
        let most = tracker.copies.reserve() >> 20;
        changes.warning.get_or_insert(format!("the command changed over {most} MiB; undo covers the smaller files"));
    }
    keep_secrets(&mut loaded);
    spare_only_copies(&mut loaded, &lost, began, moved);
    loaded.sort_by(|one, other| one.difference.path.cmp(&other.difference.path));
    for Loaded { difference, before, after } in loaded {
        changes.note(&difference.path, before, after);
    }
    // A directory stands for all that is in it.
    lost.sort();
    lost.dedup_by(|path, earlier| path.starts_with(earlier));
    for path in lost.iter().take(PATHS_MAX) {
        changes.note_lost(path);
    }
    changes
}

/// The order in which changes get room. Of data, what is new or what git has matters less than an only copy.
fn source_first<'a>(top: &Path, differences: Vec<Difference<'a>>) -> Vec<Difference<'a>> {
    let size = |it: &Difference| it.before.or(it.after).map_or(0, |side| side.stamp().size);
    let bulks = bulks(top, differences.iter().map(|it| (it.path.as_path(), size(it))));
    let mut ranked: Vec<_> = bulks.into_iter().zip(differences).collect();
    ranked.sort_by_key(|(bulk, it)| (!was_only_copy(it) && *bulk > SOURCE_BULK_MAX, *bulk, size(it)));
    ranked.into_iter().map(|(_, difference)| difference).collect()
}

fn was_only_copy(difference: &Difference) -> bool {
    match difference.before {
        Some(Side::File(file, _)) => file.status != GitStatus::Clean,
        before => before.is_some(),
    }
}

struct Loader<'a> {
    tracker: &'a Tracker,
    objects: Objects,
    room: u64,
    /// Some file's bytes did not fit.
    is_full: bool,
}

impl<'t> Loader<'t> {
    fn new(tracker: &'t Tracker) -> Self {
        Self { tracker, objects: Objects::default(), room: tracker.copies.reserve(), is_full: false }
    }

    fn load<'a>(&mut self, difference: Difference<'a>) -> Loaded<'a> {
        let before = difference.before.map(|side| self.item(&difference.path, side));
        let after = difference.after.map(|side| self.item(&difference.path, side));
        Loaded { difference, before, after }
    }

    fn item(&mut self, path: &Path, side: Side) -> PathContent {
        let stamp = side.stamp();
        let bytes = match side {
            _ if stamp.kind().is_dir() || stamp.size > FILE_BYTES_MAX => None,
            _ if stamp.size > self.room => {
                self.is_full = true;
                None
            }
            Side::OnDisk(_) => read_content(path, stamp).ok(),
            Side::File(file, repository) => match file.content {
                SavedContent::Git(id) => self.objects.read(repository, id, stamp.size),
                SavedContent::Copy { offset, .. } => self.tracker.copies.read(offset, stamp.size),
                SavedContent::Lost => None,
            },
        };
        if bytes.is_some() {
            self.room -= stamp.size;
        }
        PathContent {
            mode: stamp.mode,
            bytes,
            ignored: side.is_ignored().then_some(IgnoredFile { modified_ns: stamp.mtime }),
        }
    }
}

/// An ignored file that was moved is as secret under its new name.
fn keep_secrets(loaded: &mut [Loaded]) {
    let identity = |side: Side| (side.stamp().inode, side.stamp().mtime);
    let ignored: HashSet<_> =
        loaded.iter().filter_map(|it| it.difference.before).filter(Side::is_ignored).map(identity).collect();
    for Loaded { difference, after, .. } in loaded {
        if let Some((side, item)) = difference.after.zip(after.as_mut())
            && ignored.contains(&identity(side))
        {
            item.ignored = Some(IgnoredFile { modified_ns: side.stamp().mtime });
        }
    }
}

/// An old file that appears from nowhere was moved here from where nothing was kept. Undo would delete its only copy,
/// so it is recorded without its bytes, which makes undo name it and leave it.
fn spare_only_copies(loaded: &mut [Loaded], lost: &[PathBuf], began: SystemTime, moved: &[Option<PathBuf>]) {
    let is_kept = |it: &&Loaded| it.before.as_ref().is_some_and(|item| !item.is_lost());
    let kept: HashSet<u64> =
        loaded.iter().filter(is_kept).filter_map(|it| Some(it.difference.before?.stamp().inode)).collect();
    let is_old =
        |path: &Path| path.symlink_metadata().and_then(|it| it.created()).is_ok_and(|born| born + CLOCK_LAG < began);

    // Rewritten on its way, as by `sed -i`, such a file looks new. Then any file that looks new may be the only copy.
    let is_gone = |path: &Path| path.symlink_metadata().is_err();
    let went_unkept =
        |path: &PathBuf| is_gone(path) && !loaded.iter().filter(is_kept).any(|it| it.difference.path == *path);
    let any_was_moved = moved.iter().any(|path| path.as_ref().is_none_or(went_unkept));
    let is_unkept_and_gone = |it: &Loaded| it.after.is_none() && !is_kept(&it);
    let mut ignored = loaded.iter().filter(|it| it.difference.before.is_some_and(|side| side.is_ignored()));
    let any_is_gone = lost.iter().any(|path| is_gone(path)) || ignored.any(is_unkept_and_gone);

    for Loaded { difference, before, after } in loaded {
        if let Some((side, item)) = difference.after.zip(after.as_mut())
            && !kept.contains(&side.stamp().inode)
            && (any_was_moved || (any_is_gone && before.is_none()) || is_old(&difference.path))
        {
            item.bytes = None;
        }
    }
}
