//! Undo, worktrees, outputs, attachments and confined commands.

mod attachments;
mod checkouts;
mod confined;
mod coverage;
mod e2b;
mod environment;
mod exact;
mod generated;
mod moved;
mod outputs;
mod random;
pub mod saved_output;
mod searches;
pub mod special_files;
mod undo;
mod worktrees;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Sandbox, Server, obedient, results};

/// A git repository, in which `script` has been run before the first commit, and in which every call is allowed.
fn repository(script: &str) -> Sandbox {
    let sandbox = obedient();
    sandbox.allow_all();
    sandbox.shell(&format!("set -e; git init -q -b main; {script}; git add -A; git commit -qm first")).success();
    sandbox
}

pub fn bash(command: &str) -> Value {
    json!(["bash", { "command": command }])
}

pub fn read(path: &str) -> Value {
    json!(["read", { "file_path": path }])
}

pub fn write(path: &str, content: &str) -> Value {
    json!(["write", { "file_path": path, "content": content }])
}

/// One session on a running server.
struct Chat<'a> {
    server: &'a Server,
    id: String,
}

impl<'a> Chat<'a> {
    fn new(server: &'a Server) -> Self {
        Self { server, id: server.create_session() }
    }

    fn route(&self, rest: &str) -> String {
        format!("/session/{}{rest}", self.id)
    }

    /// Runs a turn of these calls, and gives its prompt's id.
    #[track_caller]
    fn turn(&self, calls: &[Value]) -> String {
        let last = self.server.prompt(&self.id, &json!(calls).to_string());
        assert!(last["info"]["error"].is_null(), "{last}");
        last["info"]["parentID"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn get(&self, rest: &str) -> Value {
        self.server.get(&self.route(rest))
    }

    #[track_caller]
    fn undo(&self) -> Value {
        self.server.post(&self.route("/revert"), json!({}))
    }

    #[track_caller]
    fn redo(&self) -> Value {
        self.server.post(&self.route("/unrevert"), json!({}))
    }
}

/// The mode and the bytes of everything in the project but `.git`.
fn picture(sandbox: &Sandbox) -> BTreeMap<PathBuf, String> {
    fn add(dir: &Path, found: &mut BTreeMap<PathBuf, String>) {
        for entry in fs::read_dir(dir).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != ".git") {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let bytes = if metadata.is_dir() {
                add(&path, found);
                Vec::new()
            } else {
                fs::read_link(&path).map_or_else(|_| fs::read(&path).unwrap(), |to| to.into_os_string().into_vec())
            };
            found.insert(path, format!("{:o} {}", metadata.mode(), bytes.escape_ascii()));
        }
    }
    let mut found = BTreeMap::new();
    add(&sandbox.project, &mut found);
    found
}
