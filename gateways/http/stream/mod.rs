//! Long answers. Dialects write SSE frames, and a WebSocket carries the data of the same frames.

mod websocket;

use std::convert::Infallible;
use std::fmt::Display;
use std::future::ready;
use std::io::Write;
use std::task::Poll;
use std::time::Duration;

use actix_web::body::BoxBody;
use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, Responder};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use tidecode_actors::{Chunk, Error};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::websocket::revoked_goodbye;
use crate::api::{ApiError, Describe, Operation};

const HEARTBEAT: Duration = Duration::from_secs(10);
const JOINED_MAX: usize = 30;

/// Appends one frame. JSON as serde writes it has no line break, so it fits on one `data:` line.
pub fn write_frame(out: &mut Vec<u8>, id: impl Display, data: &impl Serialize) {
    writeln!(out, "id: {id}").expect("a vector takes every write");
    write_data(out, data);
}

/// Appends a frame that has no id.
pub fn write_data(out: &mut Vec<u8>, data: &impl Serialize) {
    out.extend_from_slice(b"data: ");
    serde_json::to_writer(&mut *out, data).expect("wire types are JSON");
    out.extend_from_slice(b"\n\n");
}

/// A session's frames. If the store fails, the last is an SSE event named `error`.
pub fn frames(watch: impl Stream<Item = Result<Chunk, Error>> + Unpin) -> impl Stream<Item = Bytes> + Unpin {
    watch.scan(false, |failed, chunk| {
        let last = std::mem::replace(failed, chunk.is_err());
        ready((!last).then(|| chunk.map_or_else(|error| error_frame(&error.into()), |chunk| chunk.bytes)))
    })
}

fn error_frame(error: &ApiError) -> Bytes {
    let mut out = b"event: error\n".to_vec();
    write_data(&mut out, &error.body());
    out.into()
}

/// An answer that goes on until its frames end or the client leaves. The server gathers all that is ready into one write.
pub struct Events(HttpResponse);

impl Events {
    pub fn sse(frames: impl Stream<Item = Bytes> + Unpin + 'static) -> Self {
        let mut response = HttpResponse::Ok();
        response.content_type("text/event-stream").insert_header((header::CACHE_CONTROL, "no-cache"));
        // nginx would otherwise hold the frames back.
        response.insert_header(("x-accel-buffering", "no"));
        let frames = frames.ready_chunks(JOINED_MAX).map(join);
        Self(response.streaming(with_heartbeat(frames, Bytes::from_static(b": heartbeat\n\n"))))
    }
}

/// Each piece of a body has a header of its own, which both ends pay for.
fn join(pieces: Vec<Bytes>) -> Bytes {
    <[Bytes; 1]>::try_from(pieces).map_or_else(|pieces| pieces.concat().into(), |[only]| only)
}

fn with_heartbeat(
    mut frames: impl Stream<Item = Bytes> + Unpin,
    beat: Bytes,
) -> impl Stream<Item = Result<Bytes, Infallible>> {
    let mut timer = interval_at(Instant::now() + HEARTBEAT, HEARTBEAT);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    stream::poll_fn(move |cx| match frames.poll_next_unpin(cx) {
        Poll::Ready(bytes) => Poll::Ready(bytes.map(Ok)),
        Poll::Pending => timer.poll_tick(cx).map(|_| Some(Ok(beat.clone()))),
    })
}

impl Responder for Events {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        self.0
    }
}

impl Describe for Events {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<String>("text/event-stream");
    }
}

/// The lines of whole frames, each with its line break.
pub fn lines(frames: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', frames).map(move |end| &frames[std::mem::replace(&mut start, end + 1)..=end])
}

/// The JSON of a `data:` line.
pub fn data(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"data: ")?.strip_suffix(b"\n")
}
