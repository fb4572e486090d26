//! What a call did to files, in the form that the journal keeps.

use std::io;
use std::path::Path;

use tidecode_core::session::{BlobId, Blobs, FileKind, FileVersion, IgnoredFile, PathChange};
use tidecode_sys::fs::{self, Stamp};
use tidecode_sys::now;

use crate::file;

/// That of a regular file.
pub const USUAL_MODE: u32 = 0o100_644;

#[derive(Default)]
pub struct Changes {
    pub files: Vec<PathChange>,
    pub blobs: Blobs,
    pub warning: Option<String>,
    /// What the call may have done besides, which undo cannot take back.
    pub uncovered: Vec<String>,
}

impl Changes {
    pub(super) fn note(&mut self, path: &Path, before: Option<PathContent>, after: Option<PathContent>) {
        if let (Some(before), Some(after)) = (&before, &after) {
            if before.mode == after.mode && before.bytes == after.bytes && !before.is_lost() {
                return;
            }
        } else if before.is_none() && after.is_none() {
            return;
        }
        let [before, after] = [before, after].map(|item| {
            let PathContent { mode, bytes, ignored } = item?;
            Some(FileVersion { mode, blob: bytes.map(|bytes| self.blobs.add(bytes)), ignored })
        });
        self.files.push(PathChange {
            path: path.to_string_lossy().into_owned().into(),
            path_bytes: path.to_str().is_none().then(|| path.as_os_str().as_encoded_bytes().to_owned()),
            before,
            after,
            time: now(),
        });
    }

    /// Notes a change of which nothing was kept, so that undo names the path and leaves it.
    pub(super) fn note_lost(&mut self, path: &Path) {
        let lost = || PathContent { mode: USUAL_MODE, bytes: None, ignored: None };
        self.note(path, Some(lost()), path.symlink_metadata().is_ok().then(lost));
    }
}

/// A version with its bytes.
pub struct PathContent {
    pub mode: u32,
    pub bytes: Option<Vec<u8>>,
    pub ignored: Option<IgnoredFile>,
}

impl PathContent {
    /// What stands at `path` now. A symlink there is not followed.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some(stamp) = Stamp::at(path)? else { return Ok(None) };
        let bytes = if stamp.kind().is_dir() { None } else { Some(read_content(path, &stamp)?) };
        Ok(Some(Self { mode: stamp.mode, bytes, ignored: None }))
    }

    pub fn version(&self) -> FileVersion {
        FileVersion { mode: self.mode, blob: self.bytes.as_deref().map(BlobId::of), ignored: self.ignored }
    }

    pub fn is_lost(&self) -> bool {
        self.bytes.is_none() && !FileKind::of_mode(self.mode).is_dir()
    }
}

pub fn read_content(path: &Path, stamp: &Stamp) -> io::Result<Vec<u8>> {
    match stamp.kind() {
        FileKind::Symlink => Ok(std::fs::read_link(path)?.into_os_string().into_encoded_bytes()),
        _ => fs::load(path, file::FILE_BYTES_MAX),
    }
}
