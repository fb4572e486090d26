//! The ignore files as a search program such as ripgrep reads them. The `ignore` crate would do the same, but waits for
//! ever where one of them is a named pipe.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_glob::pattern::Case;
use tidecode_sys::fs;

use crate::ignore::{IGNORE_FILE, Rules};
use crate::repository::Repository;

const LIST_BYTES_MAX: u64 = 100 << 20;

/// Keeps the rules of each directory that it was asked about.
#[derive(Default)]
pub struct SearchFilter(HashMap<PathBuf, DirectoryRules>);

#[derive(Clone, Default)]
struct DirectoryRules {
    /// Those of `.ignore` and `.rgignore` files, which outrank git's.
    own: Option<Arc<Rules>>,
    /// `None` outside a repository.
    git: Option<Arc<Rules>>,
}

impl SearchFilter {
    /// Whether an absolute path is ignored, or is included again by a `!` pattern. `None` if no pattern matches it.
    pub fn ignores(&mut self, path: &Path, is_directory: bool) -> Option<bool> {
        let DirectoryRules { own, git } = self.rules(path.parent()?);
        [own, git].into_iter().flatten().find_map(|rules| rules.decide(path, is_directory, Case::Sensitive))
    }

    fn rules(&mut self, directory: &Path) -> DirectoryRules {
        if let Some(known) = self.0.get(directory) {
            return known.clone();
        }
        let DirectoryRules { own, mut git } = directory.parent().map(|parent| self.rules(parent)).unwrap_or_default();
        if Repository::is_at(directory) {
            git = Some(Arc::clone(&Repository::open(directory, None, None).excludes));
        }
        let with_file = |name: &str, above| {
            let list = directory.join(name).canonicalize().and_then(|real| fs::load(&real, LIST_BYTES_MAX));
            Rules::new(directory, vec![list.unwrap_or_default()], above, None)
        };
        let rules = DirectoryRules {
            own: Some(with_file(".rgignore", Some(with_file(".ignore", own)))),
            git: git.map(|above| with_file(IGNORE_FILE, Some(above))),
        };
        self.0.insert(directory.to_owned(), rules.clone());
        rules
    }
}
