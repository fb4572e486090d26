//! Messages of JSON, encoded once as server-sent events. All who watch share those bytes.

use bytes::Bytes;
use serde::Serialize;

#[derive(Clone, Default)]
pub struct Messages(pub Bytes);

pub struct SseMessage<'a> {
    /// What a client resumes from. A message for one connection has none.
    pub id: Option<&'a str>,
    pub json: &'a str,
    /// Its length as a server-sent event.
    pub bytes: usize,
}

impl Messages {
    /// For a reader that cannot take the bytes as they are.
    pub fn iter(&self) -> impl Iterator<Item = SseMessage<'_>> {
        let text = str::from_utf8(&self.0).expect("the encoder writes UTF-8");
        text.split_inclusive("\n\n").map(|event| {
            let field = |name| event.lines().find_map(|line| line.strip_prefix(name));
            SseMessage { id: field("id: "), json: field("data: ").unwrap_or_default(), bytes: event.len() }
        })
    }
}

#[derive(Default)]
pub struct SseEncoder(Vec<u8>);

impl SseEncoder {
    /// Room for a delta, so that the commonest batch is allocated once.
    const BYTES_RESERVED: usize = 384;

    /// JSON as serde writes it has no line break, so it fits on one `data:` line.
    pub fn push(&mut self, id: Option<&str>, data: &impl Serialize) {
        self.0.reserve(Self::BYTES_RESERVED);
        if let Some(id) = id {
            self.field("id: ", id);
        }
        self.0.extend_from_slice(b"data: ");
        serde_json::to_writer(&mut self.0, data).expect("wire types are JSON");
        self.0.extend_from_slice(b"\n\n");
    }

    /// Names the next message's event.
    pub fn name(&mut self, name: &str) {
        self.field("event: ", name);
    }

    fn field(&mut self, name: &str, value: &str) {
        for part in [name, value, "\n"] {
            self.0.extend_from_slice(part.as_bytes());
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    pub fn take(&mut self) -> Messages {
        Messages(std::mem::take(&mut self.0).into_boxed_slice().into())
    }
}
