//! The branch and the commit that a checkout is on.

use gix_hash::ObjectId;

use super::{Repository, read};

const REF_BYTES_MAX: u64 = 4096;
const PACKED_REFS_BYTES_MAX: u64 = 4 << 20;
/// What `HEAD` names where the references are in a reftable.
const REFTABLE_BRANCH: &str = ".invalid";

pub enum Head {
    Branch(String),
    Detached(ObjectId),
    Unknown,
}

impl Repository {
    pub fn head(&self) -> Head {
        let head = read(&self.directories.own.join("HEAD"), REF_BYTES_MAX, self.jail.as_ref()).unwrap_or_default();
        match String::from_utf8_lossy(&head).trim_end().strip_prefix("ref: refs/heads/") {
            Some(REFTABLE_BRANCH) => Head::Unknown,
            Some(name) => Head::Branch(name.to_owned()),
            None => ObjectId::from_hex(head.trim_ascii_end()).map_or(Head::Unknown, Head::Detached),
        }
    }

    /// `None` if it cannot be told, and `Some(None)` before the first commit.
    pub(super) fn commit_of(&self, head: &Head) -> Option<Option<ObjectId>> {
        let name = match head {
            Head::Branch(name) => format!("refs/heads/{name}"),
            Head::Detached(commit) => return Some(Some(*commit)),
            Head::Unknown => return None,
        };
        let common = &self.directories.common;
        if let Some(loose) = read(&common.join(&name), REF_BYTES_MAX, self.jail.as_ref()) {
            return ObjectId::from_hex(loose.trim_ascii_end()).ok().map(Some);
        }
        let path = common.join("packed-refs");
        let packed = if path.exists() { read(&path, PACKED_REFS_BYTES_MAX, self.jail.as_ref())? } else { Vec::new() };
        let ending = format!(" {name}");
        match packed.split(|byte| *byte == b'\n').find_map(|line| line.strip_suffix(ending.as_bytes())) {
            Some(id) => ObjectId::from_hex(id).ok().map(Some),
            None => Some(None),
        }
    }
}
