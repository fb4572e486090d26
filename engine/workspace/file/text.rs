//! Files as the model sees them, in UTF-8 with no byte order mark and with LF endings, and the way back.
//!
//! Everything works on bytes, so that what is not UTF-8 stays as it is.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use memchr::{memchr, memmem};
use regex::bytes::Regex;
use similar::{Algorithm, capture_diff_slices};

const BOM: &[u8] = "\u{feff}".as_bytes();
/// The escape that starts Japanese text in an encoding whose bytes are all ASCII.
const ISO_2022_JP: &[u8] = b"\x1b$B";

/// Why a change is refused in a file of an unknown encoding.
pub const NOT_UTF8: &str = "it is not UTF-8, and this would lose characters or mix two encodings. Edit only its ASCII \
                            text, or convert it first, as with iconv.";

/// Text that is not ASCII. In Shift JIS, GB 18030 and Big5 the second byte of a character can look like ASCII.
static NOT_ASCII: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)(?:[\x80-\xff][0-9@-~]?)+").expect("the pattern is valid"));

pub struct Text<'a> {
    /// In UTF-8, if it was in UTF-16.
    original: Cow<'a, [u8]>,
    wide: Option<&'static Encoding>,
    /// Without the byte order mark, and with LF for each line's ending.
    pub plain: Vec<u8>,
}

/// The UTF-16 that the bytes start with the mark of.
pub fn wide_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    Encoding::for_bom(bytes).map(|(encoding, _)| encoding).filter(|&encoding| encoding != UTF_8)
}

/// The bytes in UTF-8, if they are sound UTF-16 with its mark. Otherwise as they are.
pub fn narrowed(bytes: &[u8]) -> Cow<'_, [u8]> {
    let text = wide_encoding(bytes).and_then(|wide| wide.decode_without_bom_handling_and_without_replacement(bytes));
    text.map_or(bytes.into(), |text| text.into_owned().into_bytes().into())
}

/// The byte that ends each line: CR only where there is no LF.
pub fn line_end(bytes: &[u8]) -> u8 {
    if memchr(b'\n', bytes).is_none() && memchr(b'\r', bytes).is_some() { b'\r' } else { b'\n' }
}

/// With LF for CRLF.
pub fn with_lf(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(bytes.len());
    let mut from = 0;
    for at in memmem::find_iter(bytes, b"\r\n") {
        plain.extend_from_slice(&bytes[from..at]);
        from = at + 1;
    }
    plain.extend_from_slice(&bytes[from..]);
    plain
}

fn swapped(bytes: &[u8], from: u8, to: u8) -> Vec<u8> {
    bytes.iter().map(|&byte| if byte == from { to } else { byte }).collect()
}

impl<'a> Text<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let original = narrowed(bytes);
        let wide = wide_encoding(bytes).filter(|_| matches!(original, Cow::Owned(_)));
        let body = original.strip_prefix(BOM).unwrap_or(&original);
        let plain = if line_end(body) == b'\r' { swapped(body, b'\r', b'\n') } else { with_lf(body) };
        Self { original, wide, plain }
    }

    /// The file's bytes for a changed `plain`.
    pub fn restore(&self, changed: &[u8]) -> Vec<u8> {
        self.encode([self.mark(), &self.with_endings(changed)].concat())
    }

    /// The same for a change by the model, which is refused if it cannot be made in the file's encoding.
    pub fn change(&self, changed: &[u8]) -> Result<Vec<u8>, &'static str> {
        self.check_encoding(changed)?;
        Ok(self.restore(changed))
    }

    /// The file's bytes for a whole new content. Content that brings its own CRLF or byte order mark means them.
    pub fn rewrite(&self, content: &[u8]) -> Result<Vec<u8>, &'static str> {
        self.check_encoding(content)?;
        let (mark, body) = content.strip_prefix(BOM).map_or((self.mark(), content), |body| (BOM, body));
        Ok(self.encode(match memmem::find(body, b"\r\n") {
            Some(_) => [mark, body].concat(),
            None => [mark, &self.with_endings(body)].concat(),
        }))
    }

    /// Nothing tells Latin-1 from Shift JIS for sure, so in such a file only ASCII may change.
    fn check_encoding(&self, changed: &[u8]) -> Result<(), &'static str> {
        if str::from_utf8(&self.plain).is_ok() && memmem::find(&self.plain, ISO_2022_JP).is_none() {
            return Ok(());
        }
        let known: HashSet<&[u8]> = NOT_ASCII.find_iter(&self.plain).map(|run| run.as_bytes()).collect();
        if NOT_ASCII.find_iter(changed).all(|run| known.contains(run.as_bytes())) {
            return Ok(());
        }
        Err(NOT_UTF8)
    }

    fn mark(&self) -> &'static [u8] {
        if self.original.starts_with(BOM) { BOM } else { b"" }
    }

    fn encode(&self, bytes: Vec<u8>) -> Vec<u8> {
        let Some(wide) = self.wide else { return bytes };
        let order = if wide == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        String::from_utf8_lossy(&bytes).encode_utf16().flat_map(order).collect()
    }

    /// Lines that stay or are replaced keep their ending, and new ones take the file's usual one.
    fn with_endings(&self, changed: &[u8]) -> Vec<u8> {
        let body = &self.original[self.mark().len()..];
        if line_end(body) == b'\r' {
            return swapped(changed, b'\n', b'\r');
        }
        let crlfs = body.len() - self.plain.len();
        if crlfs == 0 {
            return changed.to_vec();
        }
        let old = lines(&self.plain);
        let new = lines(changed);
        let endings = memchr::memchr_iter(b'\n', body).count();
        let mut crlf = vec![crlfs * 2 >= endings; new.len()];
        if crlfs < endings {
            let originals = lines(body);
            for op in capture_diff_slices(Algorithm::Myers, &old, &new) {
                for (from, to) in op.old_range().zip(op.new_range()).filter(|&(from, _)| old[from].ends_with(b"\n")) {
                    crlf[to] = originals[from].ends_with(b"\r\n");
                }
            }
        }
        let mut bytes = Vec::with_capacity(changed.len());
        for (line, crlf) in new.into_iter().zip(crlf) {
            match line.strip_suffix(b"\n") {
                Some(content) if crlf => {
                    bytes.extend_from_slice(content);
                    bytes.extend_from_slice(b"\r\n");
                }
                _ => bytes.extend_from_slice(line),
            }
        }
        bytes
    }
}

/// Each line with its ending.
pub fn lines(bytes: &[u8]) -> Vec<&[u8]> {
    bytes.split_inclusive(|&byte| byte == b'\n').collect()
}
