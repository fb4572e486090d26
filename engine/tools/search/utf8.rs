//! Noticing bytes that are not UTF-8, which no `.` or negated class matches until they are decoded as U+FFFD.

use std::io::{self, Read};

/// Whether decoding may change what a regular expression finds. One that turns Unicode off means the bytes.
pub fn matters_to(pattern: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| pattern.contains(*part));
    has(&[".", "[^", r"\S", r"\W", r"\D", "\u{fffd}"]) && !has(&["-u)", "-u:"])
}

/// Passes on what it reads unchanged. To check is much faster than to decode, and few files need decoding.
pub struct Checked<R> {
    source: R,
    /// The start of a character that the last read ended in.
    cut: Vec<u8>,
    pub is_utf8: bool,
}

impl<R> Checked<R> {
    pub fn new(source: R) -> Self {
        Self { source, cut: Vec::new(), is_utf8: true }
    }

    fn check(&mut self, mut bytes: &[u8]) {
        if !self.cut.is_empty() {
            let continuing = bytes.iter().take(3).take_while(|&&byte| matches!(byte, 0x80..=0xbf)).count();
            self.cut.extend_from_slice(&bytes[..continuing]);
            self.is_utf8 &= str::from_utf8(&self.cut).is_ok();
            self.cut.clear();
            bytes = &bytes[continuing..];
        }
        match str::from_utf8(bytes) {
            Ok(_) => {}
            Err(error) if error.error_len().is_none() => self.cut.extend_from_slice(&bytes[error.valid_up_to()..]),
            Err(_) => self.is_utf8 = false,
        }
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        if self.is_utf8 {
            self.check(&buffer[..count]);
        }
        Ok(count)
    }
}
