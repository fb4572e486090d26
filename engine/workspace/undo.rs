//! Taking recorded changes back, making them again, and showing them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tidecode_core::session::{BlobId, FileKind, FileVersion, IgnoredFile, PathChange};
use tidecode_core::tool::FileDiff;
use tidecode_sys as sys;

use crate::file::{self, FileChange, Target};
use crate::{PathContent, sqlite};

/// Files beyond so many bytes are listed without their patch.
const DIFF_BYTES_MAX: usize = 32 << 20;

pub type LoadBlob<'a> = &'a dyn Fn(&BlobId) -> io::Result<Vec<u8>>;

fn by_path(changes: &[PathChange]) -> BTreeMap<&Path, Vec<&PathChange>> {
    let mut paths: BTreeMap<&Path, Vec<&PathChange>> = BTreeMap::new();
    for change in changes {
        paths.entry(change.path_bytes.as_deref().map_or(&change.path, sys::fs::path_of)).or_default().push(change);
    }
    paths
}

struct Move<'a> {
    path: &'a Path,
    from: Option<FileVersion>,
    to: Option<FileVersion>,
}

/// Makes each change whose file is as the change found it. Returns the paths that did not get to their last
/// version: someone else has changed them, or no copy was kept. Doing it twice does no harm.
pub fn replay(changes: &[PathChange], directory: &Path, load: LoadBlob) -> Vec<PathBuf> {
    let mut moves = Vec::new();
    let mut left = BTreeSet::new();
    let chains = by_path(changes);
    for (&path, chain) in &chains {
        let goal = &chain[chain.len() - 1].after;
        let Ok(from) = version_at(path) else {
            left.insert(path);
            continue;
        };
        let is_lost = |version: &Option<FileVersion>| version.as_ref().is_some_and(FileVersion::is_lost);
        let step = |now, change: &&PathChange| {
            if change.before == now && !is_lost(&change.after) { change.after.clone() } else { now }
        };
        let to = if from == *goal { from.clone() } else { chain.iter().fold(from.clone(), step) };
        if to != *goal {
            left.insert(path);
        }
        if to != from {
            moves.push(Move { path, from, to });
        }
    }
    spare(&mut moves, &mut left, &chains);
    // A directory goes after what is in it, comes before it, and gets its mode last, as that may forbid writing.
    for change in moves.iter().rev() {
        if change.clear().is_err() {
            left.insert(change.path);
        }
    }
    for change in &moves {
        if change.fill(directory, load).is_err() {
            left.insert(change.path);
        }
    }
    for Move { path, to, .. } in moves.iter().rev() {
        if let Some(dir) = to.as_ref().filter(|to| to.kind().is_dir())
            && version_at(path).is_ok_and(|now| now.is_some_and(|now| now.kind().is_dir()))
            && fs::set_permissions(path, sys::fs::permissions(dir.mode)).is_err()
        {
            left.insert(*path);
        }
    }
    left.into_iter().map(|path| path.to_string_lossy().into_owned().into()).collect()
}

/// Gives up the moves that would do harm, now that other files are `left`.
fn spare<'a>(moves: &mut Vec<Move<'a>>, left: &mut BTreeSet<&'a Path>, chains: &BTreeMap<&Path, Vec<&PathChange>>) {
    let empty = BlobId::of(b"");
    loop {
        // What a file that is left should have held. A move or a backup may have the only copy of it.
        let goals = left.iter().filter_map(|path| chains[path].last()?.after.as_ref()?.blob.as_ref());
        let owed: BTreeSet<&BlobId> = goals.filter(|blob| **blob != empty).collect();
        let is_harmful = |change: &mut Move| {
            let held = change.from.as_ref().and_then(|from| from.blob.as_ref());
            held.is_some_and(|blob| owed.contains(blob)) || sqlite::would_corrupt(change.path, left)
        };
        let spared: Vec<&Path> = moves.extract_if(.., is_harmful).map(|change| change.path).collect();
        if spared.is_empty() {
            return;
        }
        left.extend(spared);
    }
}

/// Behind a symlink there is nothing: what it leads to is another path.
fn version_at(path: &Path) -> io::Result<Option<FileVersion>> {
    Ok(if is_direct(path) { PathContent::at(path)?.map(|item| item.version()) } else { None })
}

fn is_direct(path: &Path) -> bool {
    path.parent().is_some_and(|parent| sys::fs::real_path(parent).is_ok_and(|real| real == parent))
}

impl Move<'_> {
    /// Whether what is there can be changed where it stands, keeping its owner and its other names.
    fn stays(&self) -> bool {
        self.from
            .as_ref()
            .zip(self.to.as_ref())
            .is_some_and(|(from, to)| from.kind() == to.kind() && from.kind() != FileKind::Symlink)
    }

    fn clear(&self) -> io::Result<()> {
        match self.from.as_ref().filter(|_| !self.stays()) {
            None => Ok(()),
            Some(_) if version_at(self.path)? != self.from => Err(ErrorKind::AlreadyExists.into()),
            Some(from) if !from.kind().is_dir() => fs::remove_file(self.path),
            Some(_) => match fs::remove_dir(self.path) {
                // It holds what is ignored, or what someone else has put there.
                Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty && self.to.is_none() => Ok(()),
                removed => removed,
            },
        }
    }

    fn fill(&self, directory: &Path, load: LoadBlob) -> io::Result<()> {
        let (Some(to), path) = (&self.to, self.path) else { return Ok(()) };
        let found = if is_direct(path) { PathContent::at(path)? } else { return Err(ErrorKind::NotADirectory.into()) };
        if found.as_ref().map(PathContent::version).as_ref() != self.from.as_ref().filter(|_| self.stays()) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let Some(blob) = &to.blob else { return file::create_directories(path, directory, &mut Vec::new()) };
        let target = Target::new(path.to_owned(), String::new(), directory);
        let bytes = load(blob)?;
        if to.kind() == FileKind::Symlink {
            target.create_parents(&mut Vec::new())?;
            return sys::fs::symlink(sys::fs::path_of(&bytes), path);
        }
        if let Some(locked) = found.as_ref().filter(|found| found.mode & 0o200 == 0) {
            fs::set_permissions(path, sys::fs::permissions(locked.mode | 0o200))?;
        }
        let change =
            FileChange { target, before: found.and_then(|it| it.bytes), after: Some(bytes), mode: Some(to.mode) };
        file::commit(&[change]).map_err(io::Error::other)?;
        // With a new time, `make` would take an old build product for fresh.
        if let Some(IgnoredFile { modified_ns }) = to.ignored {
            let modified = UNIX_EPOCH + Duration::from_nanos(modified_ns.try_into().unwrap_or(0));
            // Only the file's owner may set it, and the bytes are back either way.
            let _ = sys::fs::open(path).and_then(|(file, _)| file.set_modified(modified));
        }
        Ok(())
    }
}

/// What the changes come to, file by file. Paths start at `directory`.
pub fn diff(changes: &[PathChange], directory: &Path, load: LoadBlob) -> io::Result<Vec<FileDiff>> {
    let mut diffs = Vec::new();
    let mut room = DIFF_BYTES_MAX;
    for (path, chain) in by_path(changes) {
        let ends =
            [&chain[0].before, &chain[chain.len() - 1].after].map(|end| end.as_ref().filter(|it| !it.kind().is_dir()));
        let lost = ends.iter().flatten().any(|end| end.is_lost());
        if ends[0] == ends[1] && !lost {
            continue;
        }
        // What git ignores is where secrets are kept.
        let mut versions = chain.iter().flat_map(|change| change.before.iter().chain(&change.after));
        let shown = !lost && room > 0 && versions.all(|version| version.ignored.is_none());
        let [before, after] =
            ends.map(|end| end.map(|end| end.blob.as_ref().filter(|_| shown).map_or(Ok(Vec::new()), load)));
        let mut sides = [before.transpose()?, after.transpose()?];
        room = room.saturating_sub(sides.iter().flatten().map(Vec::len).sum());
        if sides.iter().flatten().any(|bytes| file::is_binary(bytes)) {
            sides.iter_mut().flatten().for_each(Vec::clear);
        }
        let label = tidecode_core::path::label(path, directory);
        diffs.push(file::diff(Path::new(&label), &label, sides[0].as_deref(), sides[1].as_deref()));
    }
    Ok(diffs)
}
