//! The files that a session publishes from `output/`.

use std::fs;
use std::path::Path;

use tidecode_core::permission::ReadFilter;
use tidecode_core::session::{
    BlobId, Blobs, FileKind, Millis, Producer, Publication, PublishedFile, Revision, RevisionId,
};
use tidecode_sys::fs::Stamp;
use tidecode_sys::{self as sys, Generate, now};

use crate::file::{self, FileChange, Target};

pub const DIR: &str = "output";
const FILES_MAX: usize = 64;
const REVISIONS_MAX: usize = 100;
const TEXT_BYTES_MAX: u64 = 512 << 10;
const BYTES_MAX: u64 = 16 << 20;

const TEXT_TYPES: [(&str, &str); 5] = [
    ("md", "text/markdown"),
    ("txt", "text/plain"),
    ("csv", "text/csv"),
    ("json", "application/json"),
    ("html", "text/html"),
];
const OTHER_TYPES: [(&str, &str); 11] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("svg", "image/svg+xml"),
    ("pdf", "application/pdf"),
    ("zip", "application/zip"),
    ("docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ("xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ("pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
];

fn type_among(types: &[(&str, &'static str)], filename: &str) -> Option<&'static str> {
    let (_, extension) = filename.rsplit_once('.')?;
    types.iter().find(|(known, _)| known.eq_ignore_ascii_case(extension)).map(|(_, mime)| *mime)
}

pub(crate) fn text_type(filename: &str) -> Option<&'static str> {
    type_among(&TEXT_TYPES, filename)
}

/// By its extension.
pub fn media_type(filename: &str) -> &'static str {
    text_type(filename).or_else(|| type_among(&OTHER_TYPES, filename)).unwrap_or("application/octet-stream")
}

/// What a look at `output/` found.
#[derive(Default)]
pub struct ScannedOutputs {
    pub publications: Vec<Publication>,
    /// Why files that have changed are not published.
    pub refusals: Vec<String>,
}

pub struct OutputScan<'a> {
    pub directory: &'a Path,
    pub known: &'a [PublishedFile],
    pub readable: &'a ReadFilter,
    pub producer: Producer,
    /// When the call began. An older file that cannot be published has been mentioned before.
    pub since: Millis,
}

impl OutputScan<'_> {
    /// A new revision for each file whose bytes are not those of its current one.
    pub fn publish(&self, blobs: &mut Blobs) -> ScannedOutputs {
        let dir = self.directory.join(DIR);
        let time = now();
        let mut found = ScannedOutputs::default();
        let entries = fs::read_dir(&dir).into_iter().filter(|_| !dir.is_symlink()).flatten().flatten();
        let mut files: Vec<(String, Stamp)> = entries
            .filter_map(|entry| Some((entry.file_name().into_string().ok()?, Stamp::at(&entry.path()).ok()??)))
            .filter(|(name, stamp): &(String, Stamp)| !name.starts_with('.') && stamp.kind() == FileKind::File)
            .filter(|(name, _)| (self.readable.allows)(&dir.join(name)))
            .collect();
        let is_older = |stamp: &Stamp, time: Millis| stamp.is_older_than(time as i64 * 1_000_000);
        // Among too many, those that this call wrote come first.
        files.sort_by_cached_key(|(name, stamp)| (is_older(stamp, self.since), name.clone()));
        if files.get(FILES_MAX).is_some_and(|(_, stamp)| !is_older(stamp, self.since)) {
            found.refusals.push(format!("only {FILES_MAX} files of {DIR}/ are published at a time"));
        }
        for (filename, stamp) in files.into_iter().take(FILES_MAX) {
            let known = self.known.iter().find(|output| output.filename == filename);
            if known
                .map(PublishedFile::current)
                .is_some_and(|it| it.size == stamp.size && is_older(&stamp, it.time) && self.is_quiet(&dir, it.time))
            {
                continue;
            }
            match revise(&dir.join(&filename), &filename, known) {
                Ok(Some(bytes)) => {
                    let id = RevisionId::generate();
                    let size = bytes.len() as u64;
                    let revision = Revision { id, size, blob: blobs.add(bytes), producer: self.producer, time };
                    found.publications.push(Publication { filename, revision });
                }
                Err(reason) if !is_older(&stamp, self.since) => {
                    found.refusals.push(format!("{DIR}/{filename} is not published: {reason}"));
                }
                Ok(None) | Err(_) => {}
            }
        }
        found
    }

    /// Whether the directory is the one that was there at `time`, and not another moved in with its old files.
    fn is_quiet(&self, dir: &Path, time: Millis) -> bool {
        Stamp::at(dir).ok().flatten().is_some_and(|stamp| stamp.is_older_than(time.max(self.since) as i64 * 1_000_000))
    }
}

fn revise(path: &Path, filename: &str, known: Option<&PublishedFile>) -> Result<Option<Vec<u8>>, String> {
    let limit = if text_type(filename).is_some() { TEXT_BYTES_MAX } else { BYTES_MAX };
    let bytes = sys::fs::load(path, limit).map_err(|error| format!("it {error}"))?;
    match known {
        Some(known) if known.current().blob == BlobId::of(&bytes) => Ok(None),
        Some(known) => check_room(known).map(|()| Some(bytes)),
        None => Ok(Some(bytes)),
    }
}

fn check_room(output: &PublishedFile) -> Result<(), String> {
    match output.revisions.len() {
        REVISIONS_MAX.. => Err(format!("it has {REVISIONS_MAX} revisions, which is the limit; use another file name")),
        _ => Ok(()),
    }
}

/// Writes an earlier revision's bytes back to `output/`, and gives the revision that says so.
pub fn restore(directory: &Path, output: &PublishedFile, bytes: Vec<u8>) -> Result<Publication, String> {
    let label = format!("{DIR}/{}", output.filename);
    let target = Target::new(directory.join(&label), label, directory);
    check_room(output).map_err(|reason| target.error(reason))?;
    let before = file::load_existing(&target.path).map_err(|error| target.error(error))?;
    if before.as_deref().map(BlobId::of).is_some_and(|now| output.revisions.iter().all(|it| it.blob != now)) {
        return Err(target.error("it has changes that no revision holds; move it away, then restore again"));
    }
    let blob = BlobId::of(&bytes);
    let size = bytes.len() as u64;
    file::commit(&[FileChange { target, before, after: Some(bytes), mode: None }])?;
    let revision = Revision { id: RevisionId::generate(), blob, size, producer: Producer::User, time: now() };
    Ok(Publication { filename: output.filename.clone(), revision })
}
