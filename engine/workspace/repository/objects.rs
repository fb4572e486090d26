//! Getting a file's bytes back from git's objects, or from those of Git LFS.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use gix_hash::ObjectId;
use gix_object::{Find, FindHeader, Kind};
use gix_odb::Store;
use gix_odb::store::init::Options;
use tidecode_core::session::BlobId;
use tidecode_sys::fs;
use tidecode_sys::sync::lock;

use super::{Conversion, Repository};

/// The largest object that is unpacked, which may be the base of a smaller one.
const OBJECT_BYTES_MAX: usize = 256 << 20;
const LFS_POINTER_BYTES_MAX: u64 = 1024;

type Handle = gix_odb::store::Handle<Arc<Store>>;

/// The object databases that one job has opened. It is dropped with the job, since it keeps packs mapped.
#[derive(Default)]
pub struct Objects(Mutex<HashMap<PathBuf, Option<Handle>>>);

impl Objects {
    /// Whether `read` will give the bytes of a file that the index has as `id`, and that has not changed since.
    pub fn can_give(&self, repository: &Repository, id: ObjectId, path: &Path, size: u64, how: Conversion) -> bool {
        if how == Conversion::None {
            return true;
        }
        let Some(stored) = self.look(repository, |handle| Some(handle.try_header(&id).ok()??.size)) else {
            return false;
        };
        if stored == size {
            return how == Conversion::LineEndings || fs::load(path, size).is_ok_and(|bytes| is_named(id, &bytes));
        }
        if how == Conversion::LineEndings || stored > LFS_POINTER_BYTES_MAX {
            return false;
        }
        let object = self.blob(repository, id).and_then(|blob| lfs_object(repository, &blob, size));
        object.is_some_and(|object| object.metadata().is_ok_and(|it| it.len() == size))
    }

    /// The bytes of the file of this size that git stored as `id`.
    pub fn read(&self, repository: &Repository, id: ObjectId, size: u64) -> Option<Vec<u8>> {
        let blob = self.blob(repository, id)?;
        let bytes = match lfs_object(repository, &blob, size) {
            Some(object) => fs::load(&object, size).ok().filter(|it| object.ends_with(BlobId::of(it).as_str()))?,
            None if blob.len() as u64 == size => blob,
            // It was checked out under a setting that is gone by now.
            None => with_crlf(&blob),
        };
        (bytes.len() as u64 == size).then_some(bytes)
    }

    /// The bytes of a commit or a tree.
    pub(super) fn object(&self, repository: &Repository, id: ObjectId) -> Option<Vec<u8>> {
        self.look(repository, |handle| Some(handle.try_find(&id, &mut Vec::new()).ok()??.data.to_vec()))
    }

    /// What is damaged must not be written over the user's file, so it is checked against its id.
    fn blob(&self, repository: &Repository, id: ObjectId) -> Option<Vec<u8>> {
        let bytes = self.object(repository, id)?;
        is_named(id, &bytes).then_some(bytes)
    }

    fn look<T>(&self, repository: &Repository, find: impl FnOnce(&Handle) -> Option<T>) -> Option<T> {
        let directory = repository.directories.common.join("objects");
        let mut handles = lock(&self.0);
        let handle = handles.entry(directory).or_insert_with_key(|directory| {
            // gix would wait for ever on a pipe here, or fill the memory from a device.
            if directory.join("info/alternates").metadata().is_ok_and(|it| !it.is_file()) {
                return None;
            }
            let options = Options {
                alloc_limit_bytes: Some(OBJECT_BYTES_MAX),
                current_dir: Some(repository.top.clone()),
                ..Default::default()
            };
            let store = Store::at_opts(directory.clone(), repository.config.hash, &mut std::iter::empty(), options);
            Some(Arc::new(store.ok()?).to_handle_arc())
        });
        // gix may panic on a damaged pack.
        catch_unwind(AssertUnwindSafe(|| find(handle.as_ref()?))).ok()?
    }
}

pub(super) fn is_named(id: ObjectId, bytes: &[u8]) -> bool {
    gix_object::compute_hash(id.kind(), Kind::Blob, bytes).is_ok_and(|hash| hash == id)
}

/// Where LFS keeps the content, if `blob` is a pointer to a file of this size.
fn lfs_object(repository: &Repository, blob: &[u8], size: u64) -> Option<PathBuf> {
    let fields = blob.strip_prefix(b"version https://git-lfs.github.com/spec/v1\noid sha256:")?;
    let hash = str::from_utf8(fields).ok()?.strip_suffix(&format!("\nsize {size}\n"))?;
    let is_hash = hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hash.then(|| repository.directories.common.join(format!("lfs/objects/{}/{}/{hash}", &hash[..2], &hash[2..4])))
}

fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut converted = Vec::with_capacity(text.len());
    for &byte in text {
        if byte == b'\n' && converted.last() != Some(&b'\r') {
            converted.push(b'\r');
        }
        converted.push(byte);
    }
    converted
}
