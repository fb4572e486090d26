//! Reading git's objects, loose and packed, as gitformat-pack(5) describes them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flate2::bufread::ZlibDecoder;
use ring::digest;

const ID_BYTES_MAX: usize = 32;
/// Git itself makes no chain longer.
const DELTAS_MAX: usize = 4096;
/// What reading an object may unpack on the way: this much, and this many times its size.
const UNPACKED_MAX: (u64, u64) = (64 << 20, 64);
const LOOSE_HEADER_BYTES_MAX: u64 = 32;
/// Where the sorted ids start in a pack's index: after its header and 256 running counts.
const IDS: u64 = 8 + 256 * 4;
const OFFSET_DELTA: u8 = 6;
const ID_DELTA: u8 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ObjectId([u8; ID_BYTES_MAX], u8);

impl ObjectId {
    pub fn new(bytes: &[u8]) -> Self {
        let mut id = [0; ID_BYTES_MAX];
        id[..bytes.len()].copy_from_slice(bytes);
        Self(id, bytes.len() as u8)
    }

    fn bytes(&self) -> &[u8] {
        &self.0[..self.1.into()]
    }

    fn names(&self, blob: &[u8]) -> bool {
        let is_sha256 = self.bytes().len() == ID_BYTES_MAX;
        let mut hash =
            digest::Context::new(if is_sha256 { &digest::SHA256 } else { &digest::SHA1_FOR_LEGACY_USE_ONLY });
        hash.update(format!("blob {}\0", blob.len()).as_bytes());
        hash.update(blob);
        hash.finish().as_ref() == self.bytes()
    }
}

#[derive(Default)]
pub struct Objects {
    folders: Vec<PathBuf>,
    packs: Vec<Pack>,
}

impl Objects {
    pub fn open(folder: &Path) -> Self {
        let alternates = fs::read_to_string(folder.join("info/alternates")).unwrap_or_default();
        let folders: Vec<_> = alternates.lines().map(|line| folder.join(line)).chain([folder.to_owned()]).collect();
        let files = folders.iter().flat_map(|folder| fs::read_dir(folder.join("pack"))).flatten().flatten();
        let indexes = files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "idx"));
        Self { packs: indexes.filter_map(|path| Pack::open(&path)).collect(), folders }
    }

    /// A file of this size. What is damaged must not be written over the user's, so it is checked against its id.
    pub fn read(&self, id: ObjectId, size: u64) -> Option<Vec<u8>> {
        let bytes = match self.packed(id) {
            Some((pack, offset)) => pack.read(offset, id.bytes().len(), UNPACKED_MAX.0 + UNPACKED_MAX.1 * size),
            None => take(self.loose(id)?.1, size),
        };
        bytes.filter(|bytes| bytes.len() as u64 == size && id.names(bytes))
    }

    pub fn size(&self, id: ObjectId) -> Option<u64> {
        let Some((pack, offset)) = self.packed(id) else { return Some(self.loose(id)?.0) };
        let mut entry = pack.entry(offset, id.bytes().len())?;
        match entry.base {
            // A delta starts with the sizes of its base and of its result.
            Some(_) => size_number(&mut entry.content).and_then(|_| size_number(&mut entry.content)),
            None => Some(entry.size),
        }
    }

    fn packed(&self, id: ObjectId) -> Option<(&Pack, u64)> {
        self.packs.iter().find_map(|pack| Some((pack, pack.find(id.bytes())?)))
    }

    fn loose(&self, id: ObjectId) -> Option<(u64, impl Read + use<>)> {
        let hex = crate::hex::encode(id.bytes());
        let file = self.folders.iter().find_map(|folder| File::open(folder.join(&hex[..2]).join(&hex[2..])).ok())?;
        let mut content = BufReader::with_capacity(64, ZlibDecoder::new(BufReader::new(file)));
        let mut header = Vec::new();
        (&mut content).take(LOOSE_HEADER_BYTES_MAX).read_until(0, &mut header).ok()?;
        Some((str::from_utf8(&header).ok()?.strip_prefix("blob ")?.strip_suffix('\0')?.parse().ok()?, content))
    }
}

struct Pack {
    index: File,
    data: File,
    /// How many ids start with each byte or a lower one.
    counts: Vec<u64>,
}

struct Entry<'a> {
    size: u64,
    /// Where the entry is that this one is a delta of.
    base: Option<u64>,
    content: ZlibDecoder<BufReader<Cursor<'a>>>,
}

impl Pack {
    fn open(path: &Path) -> Option<Self> {
        let (index, data) = (File::open(path).ok()?, File::open(path.with_extension("pack")).ok()?);
        let head: [u8; IDS as usize] = read_at(&index, 0)?;
        let counts = head.strip_prefix(b"\xfftOc\0\0\0\x02")?.as_chunks().0.iter();
        Some(Self { counts: counts.map(|count| u32::from_be_bytes(*count).into()).collect(), index, data })
    }

    fn find(&self, id: &[u8]) -> Option<u64> {
        let (first, width, total) = (usize::from(id[0]), id.len() as u64, self.counts[255]);
        let (mut low, mut high) = (first.checked_sub(1).map_or(0, |before| self.counts[before]), self.counts[first]);
        let at = loop {
            let middle = (low < high).then_some(low.midpoint(high))?;
            match read_at::<ID_BYTES_MAX>(&self.index, IDS + middle * width)?[..id.len()].cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => break middle,
            }
        };
        // After the ids come their checksums, their offsets, and the offsets that need more than 31 bits.
        let offsets = IDS + total * (width + 4);
        let offset = u64::from(u32::from_be_bytes(read_at(&self.index, offsets + at * 4)?));
        match offset.checked_sub(1 << 31) {
            Some(large) => read_at(&self.index, offsets + total * 4 + large * 8).map(u64::from_be_bytes),
            None => Some(offset),
        }
    }

    fn entry(&self, offset: u64, id_bytes: usize) -> Option<Entry<'_>> {
        let mut reader = BufReader::with_capacity(1024, Cursor(&self.data, offset));
        let first = byte(&mut reader)?;
        let high = if first & 0x80 == 0 { 0 } else { size_number(&mut reader)? };
        let base = match first >> 4 & 7 {
            OFFSET_DELTA => Some(offset.checked_sub(offset_number(&mut reader)?)?),
            ID_DELTA => Some(self.find(&take(&mut reader, id_bytes as u64)?)?),
            _ => None,
        };
        Some(Entry { size: high << 4 | u64::from(first & 15), base, content: ZlibDecoder::new(reader) })
    }

    fn read(&self, mut offset: u64, id_bytes: usize, mut room: u64) -> Option<Vec<u8>> {
        let mut deltas: Vec<Vec<u8>> = Vec::new();
        while deltas.len() <= DELTAS_MAX {
            let Entry { size, base, content } = self.entry(offset, id_bytes)?;
            room = room.checked_sub(size)?;
            let bytes = take(content, size)?;
            let Some(base) = base else {
                return deltas.iter().try_rfold(bytes, |base, delta| patch(&base, delta, &mut room));
            };
            deltas.push(bytes);
            offset = base;
        }
        None
    }
}

/// A delta is a list of instructions: copy a part of the base, or insert the bytes that follow.
fn patch(base: &[u8], mut delta: &[u8], room: &mut u64) -> Option<Vec<u8>> {
    let (_, size) = (size_number(&mut delta)?, size_number(&mut delta)? as usize);
    *room = room.checked_sub(size as u64)?;
    let mut result = Vec::new();
    while let Some(instruction) = byte(&mut delta).filter(|_| result.len() < size) {
        if instruction & 0x80 == 0 {
            result.extend(delta.split_off(..instruction.into())?);
            continue;
        }
        // Each bit says whether one byte of the offset or the length follows.
        let mut fields = [0; 8];
        for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
            fields[bit] = byte(&mut delta)?;
        }
        let fields = u64::from_le_bytes(fields);
        let length = Some((fields >> 32) as usize).filter(|&length| length > 0).unwrap_or(0x10000);
        result.extend(base.get(fields as u32 as usize..)?.get(..length)?);
    }
    (result.len() == size).then_some(result)
}

/// Seven bits a byte, the lowest first.
fn size_number(reader: &mut impl Read) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = byte(reader)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

/// Seven bits a byte, the highest first, with one added at each byte after the first.
pub fn offset_number(reader: &mut impl Read) -> Option<u64> {
    let mut number = 0u64;
    loop {
        let byte = byte(reader)?;
        number |= u64::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(128)?;
    }
}

fn byte(reader: &mut impl Read) -> Option<u8> {
    let mut byte = [0];
    reader.read_exact(&mut byte).ok().map(|()| byte[0])
}

fn take(reader: impl Read, size: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    (reader.take(size).read_to_end(&mut bytes).ok()? as u64 == size).then_some(bytes)
}

fn read_at<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// A place in a file that other threads read too.
struct Cursor<'a>(&'a File, u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}
