//! The one directory that the server shows.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tidecode_config::Paths;
use tidecode_core::permission::{Intent, Places, Policy, ReadFilter, Verdict};
use tidecode_core::tool::{Preview, add_note};
use tidecode_extension::{Project, Sources};
use tidecode_permission::parse_call;
use tidecode_sys::fs;
use tidecode_workspace::file::{self, Target};

const FILE_BYTES_MAX: u64 = 64 * 1024;
const ENTRIES_MAX: usize = 4096;

pub struct Workspace {
    root: PathBuf,
    secret_dir: PathBuf,
    paths: Paths,
}

impl Workspace {
    /// The data directory stays closed even if it is inside `root`.
    pub fn open(root: &Path, paths: Paths) -> io::Result<Self> {
        std::fs::read_dir(root)?;
        Ok(Self { root: fs::real_path(root)?, secret_dir: fs::real_path(&paths.data)?, paths })
    }

    fn locate(&self, name: &str) -> Result<Target, String> {
        let target = Target::at(name, &self.root.join(name), &self.root, &self.secret_dir)?;
        if Path::new(name).is_absolute() || !target.path.starts_with(&self.root) {
            return Err(format!("{name}: a path must be relative, and stay inside the workspace"));
        }
        Ok(target)
    }

    /// Nobody can be asked here, so only what the config's permission rules allow is shown.
    fn judge(&self, tool: &str, target: &Target) -> Result<ReadFilter, String> {
        let Self { root: directory, paths, .. } = self;
        let sources = Sources { paths, directory, saved: &Value::Null, trusted: None, trust_now: false };
        let project = Project::load(sources).map_err(|error| error.0)?;
        let preview = Preview::Path { path: target.path.clone() };
        let intent = Intent { tool: tool.into(), needs: target.needs_to_read(), preview };
        let places = Places { directory: directory.clone(), ..paths.places(project.root) };
        let policy = Policy { project: project.rules, rights: Arc::default(), always: Arc::default() };
        let call = parse_call(&policy, intent, places, None);
        match policy.decide(call) {
            Verdict::Allow(clearance) => Ok(clearance.readable),
            Verdict::Ask(ask) => Err(target.error(format!("it needs a rule that allows `{}`", ask.permission))),
            Verdict::Deny(reason) => Err(reason),
        }
    }

    pub(crate) fn read_file(&self, name: &str) -> Result<String, String> {
        let target = self.locate(name)?;
        self.judge("read", &target)?;
        let bytes = fs::load(&target.path, FILE_BYTES_MAX).map_err(|error| target.error(error))?;
        String::from_utf8(bytes).map_err(|_| target.error("not UTF-8 text"))
    }

    pub(crate) fn list_dir(&self, name: &str) -> Result<String, String> {
        let target = self.locate(name)?;
        let names =
            file::list(&target.path, &*self.judge("list", &target)?.allows).map_err(|error| target.error(error))?;
        let shown = if names.len() > ENTRIES_MAX { ENTRIES_MAX - 1 } else { names.len() };
        let mut text = names[..shown].join("\n");
        if shown < names.len() {
            add_note(&mut text, format_args!("{} more", names.len() - shown));
        }
        Ok(text)
    }
}
