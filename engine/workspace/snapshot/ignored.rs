//! Noticing what a command does inside ignored directories, where that is cheap. Undo can only name those files.

use std::fs;
use std::path::{Path, PathBuf};

use tidecode_sys::fs::Stamp;

/// A larger directory is skipped.
const ENTRIES_PER_DIRECTORY_MAX: usize = 100;
const ENTRIES_MAX: usize = 1000;
const WORDS_MAX: usize = 500;

/// Files as they were before the command.
pub struct IgnoredFiles {
    files: Vec<(PathBuf, Stamp)>,
    /// Those in which the command line has a glob.
    directories: Vec<(PathBuf, Stamp)>,
}

impl IgnoredFiles {
    /// Looks at the small ones among these directories, from the top down.
    pub fn in_directories(mut directories: Vec<PathBuf>) -> Self {
        directories.sort_by_cached_key(|directory| directory.components().count());
        let mut room = ENTRIES_MAX;
        let mut paths = Vec::new();
        for directory in &directories {
            let share = room.min(ENTRIES_PER_DIRECTORY_MAX);
            let mut unused = share;
            paths.extend(list(directory, &mut unused).unwrap_or_default());
            room -= share - unused;
        }
        Self { files: paths.into_iter().filter_map(stamped).collect(), directories: Vec::new() }
    }

    /// Also looks at the files that a command line seems to name. A wrong guess costs one `stat`.
    pub fn add_named(&mut self, line: &str, directory: &Path, is_unwatched: impl Fn(&Path) -> bool) {
        let words = line.split(|character: char| character.is_whitespace() || "\"'<>|&;()=".contains(character));
        for word in words.filter(|word| !word.is_empty()).take(WORDS_MAX) {
            let path: PathBuf = directory.join(word).components().collect();
            if word.contains("..") || !is_unwatched(&path) {
                continue;
            }
            if word.contains('*') {
                let plain = path.iter().take_while(|name| !name.as_encoded_bytes().contains(&b'*'));
                self.directories.extend(stamped(plain.collect()));
            } else {
                self.files.extend(stamped(path));
            }
        }
    }

    /// Those that have been changed or removed.
    pub fn changed(self) -> impl Iterator<Item = PathBuf> {
        let content = |stamp: &Stamp| (stamp.mode, stamp.size, stamp.inode, stamp.mtime);
        let has_changed = move |(path, then): &(PathBuf, Stamp)| match Stamp::at(path) {
            Ok(Some(now)) => !now.kind().is_dir() && content(&now) != content(then),
            _ => true,
        };
        let has_other_entries =
            |(path, then): &(PathBuf, Stamp)| Stamp::at(path).ok().flatten().is_none_or(|now| now.mtime != then.mtime);
        let directories = self.directories.into_iter().filter(has_other_entries);
        self.files.into_iter().filter(has_changed).chain(directories).map(|(path, _)| path)
    }
}

fn stamped(path: PathBuf) -> Option<(PathBuf, Stamp)> {
    let stamp = Stamp::at(&path).ok()??;
    Some((path, stamp))
}

/// The files at any depth, or `None` if there are too many. Caches hold nothing of value, and a checkout, such as
/// another session's worktree, changes for reasons of its own.
fn list(directory: &Path, room: &mut usize) -> Option<Vec<PathBuf>> {
    if *room == 0 || directory.ends_with("__pycache__") {
        return None;
    }
    *room -= 1;
    if ["CACHEDIR.TAG", ".git"].iter().any(|name| directory.join(name).exists()) {
        return None;
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(directory).ok()?.flatten() {
        *room = room.checked_sub(1)?;
        match entry.file_type().ok()?.is_dir() {
            true => files.extend(list(&entry.path(), room)?),
            false => files.push(entry.path()),
        }
    }
    Some(files)
}
