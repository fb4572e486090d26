//! A git repository, read without running git and never written.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::Stamp;
use super::index::Index;
use super::objects::{ObjectId, Objects};
use crate::sync::lock;
use crate::tool::file;
use crate::workspace::GitFolders;

pub struct Repository {
    top: PathBuf,
    folders: GitFolders,
    /// The user's own list of files to ignore.
    excludes: Option<PathBuf>,
    tracked: Mutex<Option<(Stamp, Arc<Tracked>)>>,
    objects: Mutex<Arc<Objects>>,
}

/// The index at one moment.
#[derive(Default)]
pub struct Tracked {
    pub index: Index,
    /// Git may store other bytes than a file has, as with line endings or large file storage.
    converts: bool,
    /// A filter may store other bytes of the same length, so no object can be believed.
    filters: bool,
}

impl Repository {
    pub fn new(top: &Path) -> Self {
        Self {
            top: top.to_owned(),
            folders: GitFolders::of(top),
            excludes: ignore::gitignore::gitconfig_excludes_path(),
            tracked: Mutex::default(),
            objects: Mutex::default(),
        }
    }

    /// The lists that apply before the top folder's `.gitignore`.
    pub fn ignore_files(&self) -> impl Iterator<Item = PathBuf> {
        self.excludes.clone().into_iter().chain([self.folders.common.join("info/exclude")])
    }

    /// Whether it is a clone inside `top`, whose objects go when its folder is removed.
    pub fn is_nested_in(&self, top: &Path) -> bool {
        self.top != top && self.folders.common.starts_with(&self.top)
    }

    /// A path as the index spells it.
    pub fn name<'a>(&self, path: &'a Path) -> &'a [u8] {
        path.strip_prefix(&self.top).unwrap_or(path).as_os_str().as_bytes()
    }

    pub fn tracked(&self) -> Arc<Tracked> {
        let path = self.folders.own.join("index");
        let Ok(stamp) = rustix::fs::stat(&path).map(Stamp::from) else { return Arc::default() };
        let mut known = lock(&self.tracked);
        known.take_if(|(then, _)| *then != stamp);
        Arc::clone(&known.get_or_insert_with(|| (stamp, Arc::new(self.read_index(&path, stamp.mtime)))).1)
    }

    fn read_index(&self, path: &Path, written: i64) -> Tracked {
        let text = |path: &Path| fs::read_to_string(path).unwrap_or_default().to_lowercase();
        let own = text(&self.folders.common.join("config"));
        let is_sha256 = own.lines().any(|line| line.contains("objectformat") && line.contains("sha256"));
        let bytes = file::load(path, u64::MAX).unwrap_or_default();
        let index = Index::parse(&bytes, if is_sha256 { 32 } else { 20 }, written).unwrap_or_default();

        let home = std::env::home_dir().unwrap_or_default();
        let user = std::env::var_os("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from).join("git");
        let configs = [home.join(".gitconfig"), user.join("config"), "/etc/gitconfig".into()].map(|path| text(&path));
        let may_convert =
            |config: &String| ["autocrlf", "attributesfile", "[include"].iter().any(|key| config.contains(key));
        let attributes =
            [self.folders.common.join("info/attributes"), user.join("attributes"), self.top.join(".gitattributes")];
        let converts = index.has_attributes()
            || attributes.iter().any(|path| path.exists())
            || configs.iter().chain([&own]).any(may_convert);
        // What large file storage keeps is a pointer, which its size gives away.
        let is_filter = |line: &str| line.trim_start().starts_with("[filter") && !line.contains("\"lfs\"");
        let filters = converts && configs.iter().chain([&own]).any(|config| config.lines().any(is_filter));
        Tracked { index, converts, filters }
    }

    /// The object that has this very file's bytes, if there is one.
    pub fn copy_of(&self, tracked: &Tracked, path: &Path, stamp: &Stamp) -> Option<ObjectId> {
        let id = tracked.index.clean(self.name(path), stamp).filter(|_| !tracked.filters)?;
        (!tracked.converts || self.look(|objects| objects.size(id)) == Some(stamp.size)).then_some(id)
    }

    pub fn read(&self, id: ObjectId, size: u64) -> Option<Vec<u8>> {
        self.look(|objects| objects.read(id, size))
    }

    /// Looks again after a miss, since git may have made new packs.
    fn look<T>(&self, find: impl Fn(&Objects) -> Option<T>) -> Option<T> {
        let known = Arc::clone(&lock(&self.objects));
        find(&known).or_else(|| {
            let fresh = Arc::new(Objects::open(&self.folders.common.join("objects")));
            *lock(&self.objects) = Arc::clone(&fresh);
            find(&fresh)
        })
    }
}
