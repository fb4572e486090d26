//! Server-sent events from bytes that may be split anywhere, with no allocation per event.

use crate::Fault;

const EVENT_BYTES_MAX: usize = 32 << 20;
const STRAY_BYTES_MAX: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct SseParser {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
    /// Each line is an event, with no field name before it. Ollama streams this way.
    is_json_lines: bool,
    /// Lines that are no part of an event: often an error in plain JSON, or a web page.
    pub stray: Vec<u8>,
}

type EventHandler<'a> = dyn FnMut(&[u8]) -> Result<(), Fault> + 'a;

impl SseParser {
    pub fn json_lines() -> Self {
        Self { is_json_lines: true, ..Self::default() }
    }

    /// Hands over the data of each event that `bytes` completes.
    pub fn feed(&mut self, mut bytes: &[u8], handle: &mut EventHandler) -> Result<(), Fault> {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            let ends_crlf = self.after_cr && end == 0 && bytes[0] == b'\n';
            self.after_cr = bytes[end] == b'\r';
            if !self.line.is_empty() {
                let mut line = std::mem::take(&mut self.line);
                line.extend_from_slice(&bytes[..end]);
                self.take_line(&line, handle)?;
            } else if !ends_crlf {
                self.take_line(&bytes[..end], handle)?;
            }
            bytes = &bytes[end + 1..];
        }
        self.after_cr &= bytes.is_empty();
        self.line.extend_from_slice(bytes);
        if self.line.len() + self.data.len() > EVENT_BYTES_MAX {
            return Err(Fault::refused(format!("sent an event of more than {} MB", EVENT_BYTES_MAX >> 20)));
        }
        Ok(())
    }

    fn take_line(&mut self, line: &[u8], handle: &mut EventHandler) -> Result<(), Fault> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if self.is_json_lines && line.starts_with(b"{") {
            handle(line)?;
        } else if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if line.is_empty() {
            let data = self.data.trim_ascii();
            if !data.is_empty() {
                handle(data)?;
            }
            self.data.clear();
        } else if let Some(error) = line.strip_prefix(b"error:") {
            // Older llama.cpp servers report an error under a field of their own.
            return Err(Fault::in_stream(error));
        } else if ![":", "event:", "id:", "retry:"].iter().any(|field| line.starts_with(field.as_bytes())) {
            let room = STRAY_BYTES_MAX.saturating_sub(self.stray.len());
            self.stray.extend_from_slice(&line[..line.len().min(room)]);
        }
        Ok(())
    }
}
