//! The branch and the commit that a checkout is on.

use std::path::Path;

use gix_hash::{Kind, ObjectId};
use gix_object::bstr::ByteSlice;
use gix_ref::file::loose::Reference;
use gix_ref::{FullName, Target, packed};
use tidecode_sys::jail::Jail;

use super::{Repository, read};

const REF_BYTES_MAX: u64 = 4096;
const PACKED_REFS_BYTES_MAX: u64 = 4 << 20;

pub enum Head {
    Branch(FullName),
    Detached(ObjectId),
    /// As where the references are in a reftable.
    Unknown,
}

impl Head {
    pub(super) fn read(git_directory: &Path, hash: Kind, jail: Option<&Jail>) -> Self {
        let bytes = read(&git_directory.join("HEAD"), REF_BYTES_MAX, jail).unwrap_or_default();
        match FullName::try_from("HEAD").ok().and_then(|name| target(name, &bytes, hash)) {
            Some(Target::Symbolic(branch)) => Self::Branch(branch),
            Some(Target::Object(commit)) => Self::Detached(commit),
            None => Self::Unknown,
        }
    }
}

fn target(name: FullName, bytes: &[u8], hash: Kind) -> Option<Target> {
    Some(Reference::try_from_path(name, bytes, hash).ok()?.target)
}

impl Repository {
    pub fn head(&self) -> Head {
        Head::read(&self.directories.own, self.config.hash, self.jail.as_ref())
    }

    /// `None` if it cannot be told, and `Some(None)` before the first commit.
    pub(super) fn commit_of(&self, head: &Head) -> Option<Option<ObjectId>> {
        let branch = match head {
            Head::Branch(branch) => branch,
            Head::Detached(commit) => return Some(Some(*commit)),
            Head::Unknown => return None,
        };
        let common = &self.directories.common;
        let hash = self.config.hash;
        if let Some(loose) = read(&common.join(branch.as_bstr().to_path_lossy()), REF_BYTES_MAX, self.jail.as_ref()) {
            return Some(Some(target(branch.clone(), &loose, hash)?.try_id()?.to_owned()));
        }
        let path = common.join("packed-refs");
        if !path.exists() {
            return Some(None);
        }
        let all = packed::Buffer::from_bytes(&read(&path, PACKED_REFS_BYTES_MAX, self.jail.as_ref())?, hash).ok()?;
        Some(all.try_find(branch.as_ref()).ok()?.map(|found| found.target()))
    }
}
