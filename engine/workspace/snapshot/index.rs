//! Git's index, as gitformat-index(5) describes it. It tells which files git already has a copy of.

use super::Stamp;
use super::objects::{ObjectId, offset_number};

const EXTENDED: u16 = 0x4000;
/// Each entry may repeat the path before it, so without a limit a small index could fill the memory.
const PATH_BYTES_MAX: usize = 4096;
const NANOSECONDS: i64 = 1_000_000_000;

#[derive(Default)]
pub struct Index {
    /// Sorted by path.
    entries: Vec<Entry>,
    /// When it was written, in nanoseconds.
    written: i64,
}

struct Entry {
    path: Box<[u8]>,
    ctime: i64,
    mtime: i64,
    inode: u32,
    size: u32,
    id: ObjectId,
}

impl Index {
    /// `None` if it is damaged, or of a version that is not known.
    pub fn parse(mut bytes: &[u8], id_bytes: usize, written: i64) -> Option<Self> {
        let word = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at * 4..)?.first_chunk()?));
        let header = bytes.split_off(..12).filter(|header| header.starts_with(b"DIRC"))?;
        let version = word(header, 1).filter(|version| (2..=4).contains(version))?;
        let (mut entries, mut path) = (Vec::new(), Vec::new());
        for _ in 0..word(header, 2)? {
            let remaining = bytes.len();
            let (stat, id) = (bytes.split_off(..40)?, bytes.split_off(..id_bytes)?);
            if u16::from_be_bytes(*bytes.split_off(..2)?.first_chunk()?) & EXTENDED != 0 {
                bytes.split_off(..2)?;
            }
            // Version 4 writes a path as a change to the one before, and has no padding.
            let dropped = if version == 4 { offset_number(&mut bytes)? as usize } else { path.len() };
            path.truncate(path.len().checked_sub(dropped)?);
            path.extend(bytes.split_off(..memchr::memchr(0, bytes)?)?);
            (path.len() <= PATH_BYTES_MAX).then_some(())?;
            bytes.split_off(..if version == 4 { 1 } else { 8 - (remaining - bytes.len()) % 8 })?;
            let time = |at| Some(i64::from(word(stat, at)?) * NANOSECONDS + i64::from(word(stat, at + 1)?));
            let (ctime, mtime, inode, size) = (time(0)?, time(2)?, word(stat, 5)?, word(stat, 9)?);
            entries.push(Entry { path: path[..].into(), ctime, mtime, inode, size, id: ObjectId::new(id) });
        }
        Some(Self { entries, written })
    }

    fn first_from(&self, path: &[u8]) -> Option<&Entry> {
        self.entries.get(self.entries.partition_point(|entry| *entry.path < *path))
    }

    pub fn has_file(&self, path: &[u8]) -> bool {
        self.first_from(path).is_some_and(|entry| *entry.path == *path)
    }

    pub fn has_folder(&self, path: &[u8]) -> bool {
        let prefix = [path, b"/"].concat();
        self.first_from(&prefix).is_some_and(|entry| entry.path.starts_with(&prefix))
    }

    pub fn has_attributes(&self) -> bool {
        self.entries.iter().any(|entry| entry.path.ends_with(b".gitattributes"))
    }

    /// The file's object, if the file is as git last saw it. One that is as young as the index may have changed
    /// since, within the same tick of the clock.
    pub fn clean(&self, path: &[u8], now: &Stamp) -> Option<ObjectId> {
        let entry = self.first_from(path).filter(|entry| *entry.path == *path && entry.ctime < self.written)?;
        let then = (entry.ctime, entry.mtime, entry.inode, u64::from(entry.size));
        (then == (now.ctime, now.mtime, now.inode as u32, now.size)).then_some(entry.id)
    }
}
