//! AWS's binary event stream, in which Bedrock wraps each event of Claude's reply.
//!
//! A frame is its length, the length of its headers, a checksum of those two, the headers, the payload, and a checksum
//! of all that.

use std::error::Error;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BytesMut};
use futures::StreamExt;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Response};
use serde_json::{Value, json};

const MEDIA_TYPE: &[u8] = b"application/vnd.amazon.eventstream";
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const FRAME_BYTES_MAX: usize = 32 << 20;
const DAMAGED: &str = "a frame of its event stream is damaged";

/// The same events as server-sent ones. A response of any other type stays as it is.
pub fn as_server_sent_events(response: Response) -> Response {
    if !response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(MEDIA_TYPE)) {
        return response;
    }
    let mut unread = BytesMut::new();
    let events = response.bytes_stream().map(move |bytes| -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        unread.extend_from_slice(&bytes?);
        let mut events = Vec::new();
        while let Some(frame) = next_frame(&mut unread)? {
            events.extend(event(&frame).ok_or(DAMAGED)?);
        }
        Ok(events)
    });
    http::Response::new(Body::wrap_stream(events)).into()
}

/// A whole frame whose checksums are right, without the last of them.
fn next_frame(unread: &mut BytesMut) -> Result<Option<BytesMut>, &'static str> {
    let Some(mut prelude) = unread.get(..PRELUDE_BYTES) else { return Ok(None) };
    let length = prelude.get_u32() as usize;
    if !has_checksum(&unread[..PRELUDE_BYTES]) || !(PRELUDE_BYTES + CHECKSUM_BYTES..=FRAME_BYTES_MAX).contains(&length)
    {
        return Err(DAMAGED);
    }
    if unread.len() < length {
        return Ok(None);
    }
    let mut frame = unread.split_to(length);
    if !has_checksum(&frame) {
        return Err(DAMAGED);
    }
    frame.truncate(length - CHECKSUM_BYTES);
    Ok(Some(frame))
}

fn has_checksum(bytes: &[u8]) -> bool {
    bytes.split_last_chunk().is_some_and(|(body, checksum)| crc32fast::hash(body) == u32::from_be_bytes(*checksum))
}

/// A frame as a server-sent event, which is empty for one that says nothing of the reply.
fn event(frame: &[u8]) -> Option<Vec<u8>> {
    let headers_length = (&frame[4..]).get_u32() as usize;
    let (headers, payload) = frame[PRELUDE_BYTES..].split_at_checked(headers_length)?;
    let headers = parse_headers(headers)?;
    let header = |name: &str| str::from_utf8(headers.iter().find(|(key, _)| *key == name.as_bytes())?.1).ok();
    let payload: Value = serde_json::from_slice(payload).unwrap_or_default();
    let mut data = match (header(":message-type")?, header(":event-type")) {
        ("event", Some("chunk")) => BASE64_STANDARD.decode(payload["bytes"].as_str()?).ok()?,
        ("event", _) => return Some(Vec::new()),
        _ => {
            let kind = header(":exception-type").or(header(":error-code")).unwrap_or_default();
            let message = payload["message"].as_str().or(header(":error-message")).unwrap_or(kind);
            let error = json!({"type": kind, "message": message, "code": status_of(kind)});
            json!({"type": "error", "error": error}).to_string().into_bytes()
        }
    };
    // Gateways send chunks with no type to keep the connection alive.
    if memchr::memmem::find(&data, br#""type""#).is_none() {
        return Some(Vec::new());
    }
    // In JSON a raw line break is only space, but it would end the event's line.
    data.retain(|byte| !b"\r\n".contains(byte));
    Some([b"data: ", &data[..], b"\n\n"].concat())
}

/// Each header is a name after its length, a type, and a value whose length the type gives.
fn parse_headers(mut bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let mut headers = Vec::new();
    while let Ok(name_length) = bytes.try_get_u8() {
        let name = bytes.split_off(..usize::from(name_length))?;
        let value_length = match bytes.try_get_u8().ok()? {
            0 | 1 => 0,
            2 => 1,
            3 => 2,
            4 => 4,
            5 | 8 => 8,
            6 | 7 => usize::from(bytes.try_get_u16().ok()?),
            9 => 16,
            _ => return None,
        };
        headers.push((name, bytes.split_off(..value_length)?));
    }
    Some(headers)
}

/// The status that Bedrock answers with when the same error comes before the stream.
fn status_of(exception: &str) -> u16 {
    match exception {
        "validationException" => 400,
        "throttlingException" => 429,
        _ => 500,
    }
}
