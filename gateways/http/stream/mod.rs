//! Streaming responses: messages of JSON, as server-sent events or over a WebSocket.

mod messages;
mod websocket;

use std::convert::Infallible;
use std::future::ready;
use std::task::Poll;
use std::time::Duration;

use actix_web::body::{self, BoxBody};
use actix_web::http::{Method, header};
use actix_web::{HttpRequest, HttpResponse, Responder};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use tidecode_actors::Error;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub use self::messages::{Messages, SseEncoder};
pub use self::websocket::revoked_goodbye;
use crate::api::{ApiError, Describe, Operation};

const HEARTBEAT: Duration = Duration::from_secs(10);
const JOINED_MAX: usize = 30;

/// If the store fails, the last message is an event named `error`.
pub fn until_error(watch: impl Stream<Item = Result<Messages, Error>> + Unpin) -> impl Stream<Item = Messages> + Unpin {
    let describe = |error: Error| {
        let mut encoder = SseEncoder::default();
        encoder.name("error");
        encoder.push(None, &ApiError::from(error).body());
        encoder.take()
    };
    watch.scan(false, move |has_failed, messages| {
        let is_over = std::mem::replace(has_failed, messages.is_err());
        ready((!is_over).then(|| messages.unwrap_or_else(describe)))
    })
}

/// An answer that goes on until its frames end or the client leaves. The server gathers all that is ready into one write.
pub struct EventStream(HttpResponse);

impl EventStream {
    pub fn sse(messages: impl Stream<Item = Messages> + Unpin + 'static) -> Self {
        let mut response = HttpResponse::Ok();
        response.content_type("text/event-stream").insert_header((header::CACHE_CONTROL, "no-cache"));
        // nginx would otherwise hold the frames back.
        response.insert_header(("x-accel-buffering", "no"));
        let frames = messages.filter(|batch| ready(!batch.0.is_empty())).ready_chunks(JOINED_MAX).map(join);
        Self(response.streaming(with_heartbeat(frames, Bytes::from_static(b": heartbeat\n\n"))))
    }
}

/// Joins batches into one HTTP chunk, since each chunk has a header that both ends must process.
fn join(mut batches: Vec<Messages>) -> Bytes {
    if batches.len() == 1 {
        return batches.remove(0).0;
    }
    batches.iter().map(|batch| &batch.0[..]).collect::<Vec<_>>().concat().into()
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

impl Responder for EventStream {
    type Body = BoxBody;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse {
        // The server would read the body to its end, which never comes, before the connection's next request.
        if request.method() == Method::HEAD { self.0.set_body(BoxBody::new(body::None::new())) } else { self.0 }
    }
}

impl Describe for EventStream {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<String>("text/event-stream");
    }
}
