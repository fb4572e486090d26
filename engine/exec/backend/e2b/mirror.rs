//! Keeping a sandbox's copy of the project in step with the real one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use ignore::{DirEntry, WalkBuilder};
use tidecode_core::permission::{GUARDED_NAMES, ReadFilter};
use tidecode_core::tool;
use tidecode_sys::fs;
use tidecode_sys::sync::lock;
use tidecode_workspace::file::{self, FileChange, Target};
use tidecode_workspace::{IgnoreScope, outputs};

use super::api::RemoteSandbox;
use crate::backend::mounts::private_paths;
use crate::backend::{BackendSettings, blocking};

const HOME: &str = "/home/user";
pub const WORKSPACE: &str = "/home/user/workspace";
const FILES_MAX: usize = 20_000;
const FILE_BYTES_MAX: u64 = 32 << 20;
const TRANSFERS_AT_ONCE: usize = 8;
/// Prints each file's mode, size, time of change and name.
const LIST: &str = r"find . -name .git -prune -o -type d ! -readable -prune -o -type f -printf '%m %s %C@ %P\0'";

/// A file's hash and permissions.
type FileDigest = (String, u32);
/// For each file in the sandbox, what `LIST` says of it.
pub type RemoteFiles = HashMap<String, String>;

/// Which of the project's files take part.
pub struct MirrorScope {
    root: PathBuf,
    /// It goes both ways even if git ignores it.
    outputs: PathBuf,
    private: Vec<PathBuf>,
    readable: ReadFilter,
}

impl MirrorScope {
    /// Blocks.
    pub fn new(site: &BackendSettings, directory: &Path, readable: ReadFilter) -> Self {
        Self { root: site.root.clone(), outputs: directory.join(outputs::DIR), private: private_paths(site), readable }
    }

    fn shows(&self, path: &Path) -> bool {
        !self.private.iter().any(|private| path.starts_with(private)) && (self.readable.allows)(path)
    }

    fn digests(self: Arc<Self>) -> io::Result<BTreeMap<String, FileDigest>> {
        let walk = |top: &Path, use_ignore_files: bool| {
            let scope = Arc::clone(&self);
            let lists = Mutex::default();
            let is_sent = move |entry: &DirEntry| {
                let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
                let is_ignored = use_ignore_files && scope.is_ignored(entry.path(), is_directory, &mut lock(&lists));
                !is_ignored && entry.file_name() != ".git" && scope.shows(entry.path())
            };
            // The walker's own reader of ignore files would wait for ever on a named pipe.
            WalkBuilder::new(top).standard_filters(false).filter_entry(is_sent).build().flatten()
        };
        let mut digests = BTreeMap::new();
        for entry in walk(&self.root, true).chain(walk(&self.outputs, false).filter(|_| !self.outputs.is_symlink())) {
            let name = entry.path().strip_prefix(&self.root).ok().and_then(Path::to_str);
            if let (Some(name), Ok(Some((_, digest)))) = (name, read(entry.path())) {
                digests.insert(name.to_owned(), digest);
            }
            if digests.len() > FILES_MAX {
                return Err(io::Error::other(format!(
                    "the project has more than {FILES_MAX} files that git does not ignore"
                )));
            }
        }
        Ok(digests)
    }

    /// The sandbox is not trusted: it may name any path.
    fn may_change(&self, name: &str) -> bool {
        let is_plain = |part| matches!(part, Component::Normal(part) if !GUARDED_NAMES.iter().any(|it| part.eq_ignore_ascii_case(it)));
        let path = self.root.join(name);
        Path::new(name).components().all(is_plain)
            && self.shows(&path)
            && fs::real_path(&path).is_ok_and(|real| real == path)
    }

    fn ignores(&self, name: &str, lists: &mut HashMap<PathBuf, IgnoreScope>) -> bool {
        let path = self.root.join(name);
        self.is_ignored(&path, false, lists) && !path.starts_with(&self.outputs)
    }

    /// `lists` caches the ignore rules of each directory.
    fn is_ignored(&self, path: &Path, is_directory: bool, lists: &mut HashMap<PathBuf, IgnoreScope>) -> bool {
        let directory = path.parent().unwrap_or(&self.root);
        let read = || IgnoreScope::above(directory, &self.root, None).with_ignore_file(directory, None);
        lists.entry(directory.to_owned()).or_insert_with(read).ignores(path, is_directory)
    }
}

fn read(path: &Path) -> io::Result<Option<(Vec<u8>, FileDigest)>> {
    match fs::load(path, FILE_BYTES_MAX) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => {
            let bytes = bytes?;
            let mode = fs::mode(&path.metadata()?) & 0o777;
            let digest = (tool::hash(&bytes), mode);
            Ok(Some((bytes, digest)))
        }
    }
}

/// The files that exist both here and in the sandbox, as they were when last in sync. `None` is one that has to be
/// sent again or removed.
#[derive(Default)]
pub struct Mirror(BTreeMap<String, Option<FileDigest>>);

impl Mirror {
    /// Sends what has changed here, and makes the directory `cwd`.
    pub async fn push(
        &mut self,
        sandbox: &RemoteSandbox,
        scope: &Arc<MirrorScope>,
        cwd: &str,
    ) -> Result<RemoteFiles, String> {
        let shared = Arc::clone(scope);
        let digests = blocking(move || shared.digests()).await?;
        let gone: Vec<&str> = self.0.keys().filter(|name| !digests.contains_key(*name)).map(String::as_str).collect();
        let prepare = r#"mkdir -p workspace && cd workspace && rm -rf -- "$@""#;
        let is_new = |name: &String, digest: &FileDigest| self.0.get(name).and_then(Option::as_ref) != Some(digest);
        let changed: Vec<(&String, &FileDigest)> =
            digests.iter().filter(|(name, digest)| is_new(name, digest)).collect();
        // A file that is replaced goes first too, since it may be read-only or have become a directory.
        let replaced = changed.iter().map(|(name, _)| name.as_str()).filter(|_| !self.0.is_empty());
        let arguments: Vec<&str> = gone.into_iter().chain(replaced).collect();
        sandbox.script(prepare, HOME, &arguments).await?;

        let upload = async |(name, _): &(&String, &FileDigest)| {
            let path = scope.root.join(name);
            let bytes = blocking(move || fs::load(&path, FILE_BYTES_MAX)).await?;
            sandbox.upload(&format!("{WORKSPACE}/{name}"), &bytes).await
        };
        stream::iter(&changed).map(upload).buffer_unordered(TRANSFERS_AT_ONCE).try_collect::<()>().await?;
        let unusual = changed.iter().filter(|(_, (_, mode))| *mode != 0o644);
        let modes: Vec<String> =
            unusual.flat_map(|(name, (_, mode))| [format!("{mode:o}"), format!("./{name}")]).collect();
        let finish = format!(r#"mkdir -p "./$1"; shift; while (($#)); do chmod "$1" "$2"; shift 2; done; {LIST}"#);
        let arguments: Vec<&str> = [cwd].into_iter().chain(modes.iter().map(String::as_str)).collect();
        let listing = parse(&sandbox.script(&finish, WORKSPACE, &arguments).await?);
        self.0 = digests.into_iter().map(|(name, digest)| (name, Some(digest))).collect();
        Ok(listing)
    }

    /// Brings back what has changed in the sandbox since `before`. Returns why any file was not.
    pub async fn pull(
        &mut self,
        sandbox: &RemoteSandbox,
        scope: &Arc<MirrorScope>,
        before: &RemoteFiles,
    ) -> Result<Vec<String>, String> {
        let after = parse(&sandbox.script(LIST, WORKSPACE, &[]).await?);
        let differs = |name: &&String| before.get(*name) != after.get(*name);
        // Removals come first, to make way for a directory of the same name.
        let names: BTreeSet<(bool, bool, String)> = before
            .keys()
            .chain(after.keys())
            .filter(differs)
            .map(|name| (after.contains_key(name), self.0.contains_key(name), name.clone()))
            .collect();
        let shared = Arc::clone(scope);
        let mut lists = HashMap::new();
        let wanted = blocking(move || {
            let is_inside = |name: &str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            let wanted = names.into_iter().filter(|(exists, known, name)| {
                *known || *exists && is_inside(name) && !shared.ignores(name, &mut lists)
            });
            Ok(wanted.map(|(_, _, name)| (shared.may_change(&name), name)).collect::<Vec<_>>())
        });
        let wanted = wanted.await?;
        if wanted.len() > FILES_MAX {
            return Err(format!("the command changed more than {FILES_MAX} files that git does not ignore"));
        }
        let fetch = async |(allowed, name): &(bool, String)| {
            let mode = after.get(name).map(|facts| u32::from_str_radix(facts.split(' ').next().unwrap_or_default(), 8));
            match mode {
                _ if !allowed => Err("commands may not change it".to_owned()),
                None => Ok(None),
                Some(mode) => Ok(Some((
                    sandbox.download(&format!("{WORKSPACE}/{name}"), FILE_BYTES_MAX).await?,
                    mode.unwrap_or(0o644) & 0o777,
                ))),
            }
        };
        let mut fetched = stream::iter(&wanted).map(fetch).buffered(TRANSFERS_AT_ONCE).zip(stream::iter(&wanted));
        let mut notes = Vec::new();
        while let Some((content, (_, name))) = fetched.next().await {
            let path = scope.root.join(name);
            let known = self.0.insert(name.clone(), None).flatten();
            let root = scope.root.clone();
            let replaced = match content {
                Ok(content) => blocking(move || replace(&root, path, known, content)).await,
                Err(reason) => Err(reason),
            };
            match replaced {
                Ok(digest) => drop(self.0.insert(name.clone(), digest)),
                Err(reason) => notes.push(format!("{name} was not brought back: {reason}")),
            }
        }
        Ok(notes)
    }
}

fn replace(
    root: &Path,
    path: PathBuf,
    known: Option<FileDigest>,
    content: Option<(Vec<u8>, u32)>,
) -> io::Result<Option<FileDigest>> {
    let (before, now) = read(&path)?.unzip();
    if now != known {
        return Err(io::Error::other("the file here has other changes"));
    }
    let digest = content.as_ref().map(|(bytes, mode)| (tool::hash(bytes), *mode));
    let (after, mode) = content.unzip();
    if digest != now {
        let target = Target::new(path, "the file here".into(), root);
        file::commit(&[FileChange { target, before, after, mode }]).map_err(io::Error::other)?;
    }
    Ok(digest)
}

fn parse(listing: &[u8]) -> RemoteFiles {
    let entry = |line: &[u8]| {
        let line = str::from_utf8(line).ok()?;
        let (facts, name) = line.split_at(line.match_indices(' ').nth(2)?.0 + 1);
        Some((name.to_owned(), facts.to_owned()))
    };
    listing.split(|byte| *byte == 0).filter_map(entry).collect()
}
