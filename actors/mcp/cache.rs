//! What servers offered in earlier runs. It only saves a wait, so any failure is ignored. Every method blocks.

use std::cmp::Reverse;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::launch::{McpLaunch, Transport};
use super::listing::ToolListing;

const FILES_MAX: usize = 256;
/// A file is written at each connection, so its age is the time since its server was last used.
const AGE_MAX: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone)]
pub struct ListingCache(PathBuf);

impl ListingCache {
    /// A session's own server has none.
    pub fn of(launch: &McpLaunch, dir: &Path) -> Option<Self> {
        // Without the secrets, which change while the tools stay.
        let mut hasher = DefaultHasher::new();
        match &launch.transport {
            Transport::Stdio { argv, cwd, .. } => (argv, cwd).hash(&mut hasher),
            Transport::Http { url, .. } => url.hash(&mut hasher),
        }
        launch.owner.is_none().then(|| Self(dir.join(format!("{:016x}.json", hasher.finish()))))
    }

    pub fn read(&self) -> Option<ToolListing> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write(&self, json: &[u8]) {
        let Some(dir) = self.0.parent() else { return };
        let is_new = !self.0.exists();
        let _ = fs::create_dir(dir);
        let _ = fs::write(&self.0, json);
        if is_new {
            prune(dir);
        }
    }
}

fn prune(dir: &Path) {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut files: Vec<_> =
        entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    files.sort_by_key(|(written, _)| Reverse(*written));
    for (newer, (written, path)) in files.into_iter().enumerate() {
        if newer >= FILES_MAX || written.elapsed().is_ok_and(|age| age > AGE_MAX) {
            let _ = fs::remove_file(path);
        }
    }
}
