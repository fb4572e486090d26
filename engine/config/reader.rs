//! Reads the files that a project is made of, and notices when one of them changes.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use tidecode_core::session::FileKind;
use tidecode_sys::SetupError;
use tidecode_sys::fs::{Stamp, is_out_of_descriptors, open_for_reading};
use tidecode_sys::jail::{Jail, within};

const FILE_BYTES_MAX: u64 = 4 << 20;
/// Of all the files that one reader reads.
const TOTAL_BYTES_MAX: usize = 64 << 20;

/// Every path that was read or looked for, with its metadata at the time.
#[derive(Debug)]
pub struct Stamps {
    /// Checked before every turn.
    eager: Vec<(PathBuf, Option<Stamp>)>,
    /// Too many to check before every turn, so checked once a second at most.
    lazy: Vec<(PathBuf, Option<Stamp>)>,
    taken: Instant,
    lazy_unchanged_at_second: AtomicU64,
}

impl Stamps {
    pub fn changed(&self) -> bool {
        let differs = |(path, stamp): &(PathBuf, Option<Stamp>)| Stamp::of_target(path).ok() != *stamp;
        if self.eager.iter().any(differs) {
            return true;
        }
        let second = self.taken.elapsed().as_secs();
        if self.lazy_unchanged_at_second.load(Ordering::Relaxed) < second {
            if self.lazy.iter().any(differs) {
                return true;
            }
            self.lazy_unchanged_at_second.store(second, Ordering::Relaxed);
        }
        false
    }
}

pub struct ConfigReader {
    pub stamps: Stamps,
    pub notices: Vec<String>,
    /// A file or directory could not be opened for lack of descriptors. No stamp would tell when that has passed.
    pub transient_error: Option<SetupError>,
    /// Whether a change to what is read now may take a second to be noticed.
    pub is_lazy: bool,
    /// A path inside it must not resolve to one outside.
    pub jail: Option<Jail>,
    bytes_read: usize,
}

impl Default for ConfigReader {
    fn default() -> Self {
        let stamps =
            Stamps { eager: Vec::new(), lazy: Vec::new(), taken: Instant::now(), lazy_unchanged_at_second: 0.into() };
        Self { stamps, notices: Vec::new(), transient_error: None, is_lazy: false, jail: None, bytes_read: 0 }
    }
}

impl ConfigReader {
    pub fn jail_around(&self, path: &Path) -> Option<&Jail> {
        self.jail.as_ref().filter(|jail| path.starts_with(&jail.dir))
    }

    /// `None` if nothing is there.
    fn look(&mut self, path: &Path) -> Result<Option<Stamp>, SetupError> {
        let found = Stamp::of_target(path);
        let list = if self.is_lazy { &mut self.stamps.lazy } else { &mut self.stamps.eager };
        list.push((path.to_owned(), found.as_ref().ok().copied()));
        if let Some(jail) = self.jail_around(path) {
            jail.resolve(path).map_err(|error| SetupError::file(path, error))?;
        }
        match found {
            Ok(stamp) => Ok(Some(stamp)),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            Err(error) => Err(SetupError::file(path, error)),
        }
    }

    pub fn is_dir(&mut self, path: &Path) -> bool {
        self.look(path).is_ok_and(|found| found.is_some_and(|stamp| stamp.kind().is_dir()))
    }

    /// `None` if there is no such file.
    pub fn text(&mut self, path: &Path) -> Result<Option<String>, SetupError> {
        let Some(stamp) = self.look(path)? else { return Ok(None) };
        if self.bytes_read > TOTAL_BYTES_MAX {
            let most = TOTAL_BYTES_MAX >> 20;
            return Err(SetupError::file(path, format!("is not read: the project's config has over {most} MiB")));
        }
        let text = within(self.jail_around(path), || decode(path, stamp)).flatten();
        self.bytes_read += text.as_ref().map_or(0, String::len);
        text.map(Some).map_err(|error| self.unopened(path, error))
    }

    fn unopened(&mut self, path: &Path, error: io::Error) -> SetupError {
        let is_starved = is_out_of_descriptors(&error) || error.kind() == ErrorKind::WouldBlock;
        let error = SetupError::file(path, error);
        if is_starved {
            self.transient_error = Some(error.clone());
        }
        error
    }

    /// A directory's entries in order of name, hidden ones aside.
    pub fn list(&mut self, dir: &Path) -> Vec<PathBuf> {
        if !self.is_dir(dir) {
            return Vec::new();
        }
        let entries = fs::read_dir(dir).map_err(|error| self.unopened(dir, error));
        let entries = self.or_notice(entries);
        let mut names: Vec<_> = entries.into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
        names.sort_unstable();
        names.into_iter().map(|name| dir.join(name)).collect()
    }

    /// For a fault that the program can go on without.
    pub fn or_notice<T>(&mut self, result: Result<T, SetupError>) -> Option<T> {
        result.map_err(|SetupError(message)| self.notices.push(message)).ok()
    }
}

/// A regular file's text, with no byte order mark and with `\n` for each line ending.
pub fn read_text(path: &Path) -> io::Result<String> {
    decode(path, Stamp::of_target(path)?)
}

fn decode(path: &Path, stamp: Stamp) -> io::Result<String> {
    if stamp.kind() != FileKind::File {
        return Err(io::Error::other("is not a regular file"));
    }
    if stamp.size > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("is larger than {} MiB", FILE_BYTES_MAX >> 20)));
    }
    let mut bytes = Vec::with_capacity(stamp.size as usize);
    // A named pipe may have taken the file's place since it was checked.
    open_for_reading(path)?.take(stamp.size).read_to_end(&mut bytes)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}
