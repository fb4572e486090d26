//! Events and summaries as stored JSON.

use std::io::{self, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::ser::Formatter;
use serde_json::{Serializer, Value};
use tidecode_core::json::{self, PARSER_DEPTH_MAX};
use tidecode_core::session::COST_MAX;

/// Fails on a value that [`decode`] could not read back. Only JSON that looks suspect is parsed to find out.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(value: &T) -> serde_json::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(128);
    let mut needs_check = false;
    let formatter = CheckingFormatter { depth: 0, needs_check: &mut needs_check };
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter))?;
    if needs_check {
        decode::<T>(&bytes)?;
    }
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<T> {
    json::parse(bytes).or_else(|error| {
        // Format 1 wrote a cost that had overflowed as `null`.
        let mut value: Value = json::parse(bytes)?;
        match value.get_mut("cost") {
            Some(cost @ Value::Null) => *cost = COST_MAX.into(),
            _ => return Err(error),
        }
        serde_json::from_value(value)
    })
}

/// Writes compact JSON, and notices what may not read back.
struct CheckingFormatter<'a> {
    depth: usize,
    needs_check: &'a mut bool,
}

impl CheckingFormatter<'_> {
    fn open(&mut self, writer: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth += 1;
        *self.needs_check |= self.depth > PARSER_DEPTH_MAX;
        writer.write_all(bracket)
    }

    fn close(&mut self, writer: &mut (impl Write + ?Sized), bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        writer.write_all(bracket)
    }
}

impl Formatter for CheckingFormatter<'_> {
    /// A number that is not finite is written as this too.
    fn write_null<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        *self.needs_check = true;
        writer.write_all(b"null")
    }

    /// serde_json gives keys that start like this a meaning of their own.
    fn write_string_fragment<W: Write + ?Sized>(&mut self, writer: &mut W, fragment: &str) -> io::Result<()> {
        *self.needs_check |= fragment.starts_with("$serde_json");
        writer.write_all(fragment.as_bytes())
    }

    fn begin_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn end_array<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }
}
