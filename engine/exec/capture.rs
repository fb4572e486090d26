//! Output of any length, held and shown within limits: its head and its tail.

use memchr::{memchr_iter, memrchr_iter};

/// How much is gathered beyond what is kept before the middle is dropped, so that few bytes are moved twice.
const SLACK_BYTES: usize = 256 * 1024;
/// How much of a command's output is kept for the user when the model gets less.
const WHOLE_BYTES_MAX: usize = 1024 * 1024;

/// How much of a tool's output the model gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputLimits {
    pub lines: usize,
    pub bytes: usize,
}

impl OutputLimits {
    /// `text`, with a marked cut in its middle if it is too long.
    pub fn clip(self, text: &str) -> String {
        self.render(text.as_bytes(), 0).0
    }

    /// The limits of what is kept for the user.
    pub(crate) fn whole(self) -> Self {
        Self { lines: usize::MAX, bytes: self.bytes.max(WHOLE_BYTES_MAX) }
    }

    pub(crate) fn half(self) -> Self {
        Self { lines: self.lines / 2, bytes: self.bytes / 2 }
    }

    /// What is left after `text`.
    pub(crate) fn less(self, text: &str) -> Self {
        Self { lines: self.lines.saturating_sub(text.lines().count()), bytes: self.bytes.saturating_sub(text.len()) }
    }

    /// The text, and whether it was cut. `dropped` bytes are already missing from the middle.
    fn render(self, bytes: &[u8], dropped: u64) -> (String, bool) {
        let body = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        if dropped == 0 && bytes.len() <= self.bytes && memchr_iter(b'\n', body).count() < self.lines.max(1) {
            return (String::from_utf8_lossy(bytes).into_owned(), false);
        }
        let Self { lines, bytes: room } = self.half();
        let starts_char = |at: &usize| bytes.get(*at).is_none_or(|byte| byte & 0xC0 != 0x80);
        let nth = lines.saturating_sub(1);
        let head = memchr_iter(b'\n', body).nth(nth).map_or(bytes.len(), |at| at + 1).min(room);
        let head = (head.saturating_sub(3)..=head).rfind(starts_char).unwrap_or(head);
        let tail = memrchr_iter(b'\n', body).nth(nth).map_or(0, |at| at + 1).max(bytes.len().saturating_sub(room));
        let tail = (tail..tail + 4).find(starts_char).unwrap_or(tail).max(head);
        let cut = dropped + (tail - head) as u64;
        let head = String::from_utf8_lossy(&bytes[..head]);
        let tail = String::from_utf8_lossy(&bytes[tail..]);
        (format!("{}\n[{cut} bytes cut]\n{tail}", head.strip_suffix('\n').unwrap_or(&head)), true)
    }
}

/// The start and the end of a stream.
pub struct Capture {
    bytes: Vec<u8>,
    /// How many bytes are kept at each end.
    keep: usize,
    dropped: u64,
    dropped_lines: usize,
}

impl Capture {
    pub fn new(limits: OutputLimits) -> Self {
        Self { bytes: Vec::new(), keep: limits.bytes / 2 + 4, dropped: 0, dropped_lines: 0 }
    }

    /// The buffer to append the next read to, with room for it.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.bytes.len() > 2 * self.keep + SLACK_BYTES.max(self.keep) {
            let middle = self.keep..self.bytes.len() - self.keep;
            self.dropped_lines += memchr_iter(b'\n', &self.bytes[middle.clone()]).count();
            self.dropped += self.bytes.drain(middle).len() as u64;
        }
        self.bytes.reserve(1024);
        &mut self.bytes
    }

    /// How many bytes there were in all.
    pub fn total(&self) -> u64 {
        self.dropped + self.bytes.len() as u64
    }

    /// How many lines there were in all.
    pub fn lines(&self) -> usize {
        let unended = self.bytes.last().is_some_and(|byte| *byte != b'\n');
        self.dropped_lines + memchr_iter(b'\n', &self.bytes).count() + usize::from(unended)
    }

    pub fn clear(&mut self) {
        self.bytes = Vec::new();
        self.dropped = 0;
        self.dropped_lines = 0;
    }

    /// The text within `limits`, and whether it was cut.
    pub fn render(&self, limits: OutputLimits) -> (String, bool) {
        limits.render(&self.bytes, self.dropped)
    }

    /// The last lines.
    pub fn tail(&self, limits: OutputLimits) -> String {
        let end = self.bytes[self.bytes.len().saturating_sub(limits.bytes)..].trim_ascii_end();
        let start = memrchr_iter(b'\n', end).nth(limits.lines.saturating_sub(1)).map_or(0, |at| at + 1);
        String::from_utf8_lossy(&end[start..]).into_owned()
    }
}
