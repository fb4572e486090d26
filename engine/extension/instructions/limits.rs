//! Instructions apply without trust, so a cloned project must not point a symlink or an import at the user's secrets.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecode_config::Config;
use tidecode_core::permission::{Intent, Need, Places, Policy, Verdict, is_secret_path};
use tidecode_core::tool::Preview;
use tidecode_permission::parse_call;

use crate::markdown::is_markdown;

#[derive(Debug)]
pub(super) struct ImportPolicy {
    pub places: Places,
    pub config: Arc<Config>,
    /// The directories whose files only the user writes.
    pub own: [PathBuf; 2],
    /// A user's directory on a shared server.
    pub jail: Option<PathBuf>,
}

impl ImportPolicy {
    /// The directory that `file` must stay in. `None` for the user's own files.
    pub fn boundary<'a>(&'a self, file: &'a Path) -> Option<&'a Path> {
        if self.own.iter().any(|own| file.starts_with(own)) {
            return None;
        }
        if file.starts_with(&self.places.root) {
            return Some(&self.places.root);
        }
        // Above the project there may be another repository, such as a worktree's main checkout.
        let top = self.jail.as_deref().filter(|jail| file.starts_with(jail)).unwrap_or(Path::new("/"));
        let mut above = file.ancestors().skip(1).take_while(|dir| dir.starts_with(top));
        Some(above.find(|dir| dir.join(".git").exists()).unwrap_or(top))
    }

    /// Why `file` may not lead to `target`, which is a real path.
    pub fn refusal(&self, file: &Path, target: &Path) -> Option<&'static str> {
        let boundary = self.boundary(file);
        if boundary.is_some_and(|boundary| !target.starts_with(boundary) || !is_markdown(target)) {
            Some("something other than a Markdown file of the project")
        } else if is_secret_path(target) {
            Some("a file that is named like a secret")
        } else if self.is_denied(target, boundary.unwrap_or(&self.places.root)) {
            Some("a file that the rules deny reading")
        } else {
            None
        }
    }

    /// Relative patterns start at `root`, so that a worktree's rules also hold for its main checkout.
    fn is_denied(&self, path: &Path, root: &Path) -> bool {
        let preview = Preview::Path { path: path.to_owned() };
        let intent = Intent { tool: "read".into(), needs: vec![Need::Read(path.to_owned())], preview };
        let policy = Policy { project: Arc::new(self.config.rules()), rights: Arc::default(), always: Arc::default() };
        let places = Places { root: root.to_owned(), directory: root.to_owned(), ..self.places.clone() };
        path.starts_with(root)
            && matches!(policy.clone().decide(parse_call(&policy, intent, places, None)), Verdict::Deny(_))
    }
}
