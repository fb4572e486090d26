//! The event streams, and how a client resumes one.

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix_web::http::header;
use actix_web::{HttpRequest, web};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidecode_actors::{Deltas, Projected};
use tidecode_core::session::Seq;

use crate::api::{Api, ApiError, Query, RequestDirectory, Routes, SessionPath};
use crate::journal::JournalProjection;
use crate::stream::{EventStream, Messages, SseEncoder, until_error};
use crate::wire::dialect::{EncodedEvents, EventProjection};
use crate::wire::diff::Diff;
use crate::wire::event::{Event, EventId};

pub fn routes(api: &mut Routes) {
    api.get("/event", of_directory, "Follow the events of a directory's sessions");
    api.get("/global/event", of_all, "Follow the events of all sessions");
    api.get("/session/{id}/event", of_session, "Follow a session's events");
    api.get("/session/{id}/journal", journal, "Replay a session's journal, then follow it, as SSE or a WebSocket");
}

fn last_event_id(request: &HttpRequest) -> Option<String> {
    let id = request.headers().get("last-event-id").filter(|id| !id.is_empty())?;
    Some(String::from_utf8_lossy(id.as_bytes()).into_owned())
}

/// A connection's first messages. `lost` is a `Last-Event-ID` from which it cannot resume.
fn greeting(lost: Option<&str>) -> Messages {
    let gap = lost.map(|last_seen| Event::Gap { last_seen });
    let mut encoder = SseEncoder::default();
    for event in [Event::Connected {}].into_iter().chain(gap) {
        event.encode_local(&mut encoder);
    }
    encoder.take()
}

/// The batch's messages, without those up to `seen` at the start of a resumed stream.
fn unseen(
    app: &Api,
    batch: &Projected<EventProjection>,
    seen: &mut Option<EventId>,
) -> impl Future<Output = Messages> + Unpin + use<> {
    let EncodedEvents { messages, diff } = batch.output();
    let start = seen.as_ref().filter(|last| last.session == batch.session).map_or(0, |last| {
        let is_seen = |id: &str| EventId::parse(id).is_some_and(|id| id <= *last);
        messages.iter().take_while(|message| message.id.is_some_and(is_seen)).map(|message| message.bytes).sum()
    });
    let messages = Messages(messages.0.slice(start..));
    if !messages.0.is_empty() {
        *seen = None;
    }
    let Some((at, diff)) = diff.as_ref().and_then(|(at, diff)| Some((at.checked_sub(start)?, Arc::clone(diff)))) else {
        return ready(messages).left_future();
    };
    // No projection can make `session.diff`, since the files' bytes are not in the journal.
    let engine = app.engine.clone();
    let session = batch.session.clone();
    let encode = async move || {
        let mut encoder = SseEncoder::default();
        // The session may have been deleted since.
        if let Ok(files) = engine.diff(&session, None).await {
            let diff = files.into_iter().map(|file| Diff { patch: None, ..file.into() }).collect();
            Event::Diff { session_id: &session, diff }.encode_local(&mut encoder);
        }
        encoder.take()
    };
    let with_diff = async move {
        let diff = diff.get_or_init(encode).await;
        Messages([&messages.0[..at], &diff.0, &messages.0[at..]].concat().into())
    };
    with_diff.boxed_local().right_future()
}

async fn of_session(app: Api, SessionPath(id): SessionPath, request: HttpRequest) -> Result<EventStream, ApiError> {
    let last = last_event_id(&request);
    let mut seen = last.as_deref().and_then(EventId::parse).filter(|seen| seen.session == id);
    // The client may have seen only the first events of its last record, unless the id came with the history.
    let after = seen.as_ref().map(|seen| seen.seq - Seq::from(seen.number < u32::MAX));
    let mut watch = app.engine.watch(&id, after, Deltas::Apart).await?;
    if seen.take_if(|seen| seen.seq > watch.head).is_some() {
        watch = app.engine.watch(&id, None, Deltas::Apart).await?;
    }
    let greeting = greeting(last.as_deref().filter(|_| seen.is_none()));
    let messages = watch.and_then(move |batch| unseen(&app, &batch, &mut seen).map(Ok));
    Ok(EventStream::sse(stream::iter([greeting]).chain(until_error(messages))))
}

/// The greeting, then the messages of many sessions, each with its session's directory.
async fn broadcast(
    app: Api,
    directory: Option<PathBuf>,
    request: &HttpRequest,
) -> Result<(Messages, impl Stream<Item = (Arc<Path>, Messages)> + Unpin + use<>), ApiError> {
    let last = last_event_id(request);
    let seen = last.as_deref().and_then(EventId::parse);
    let batches = app.engine.watch_all(directory, seen.as_ref().map(|seen| (seen.session.clone(), seen.seq))).await?;
    let mut seen = seen.filter(|_| !batches.gap);
    let greeting = greeting(last.as_deref().filter(|_| seen.is_none()));
    let messages = batches.then(move |batch| {
        unseen(&app, &batch, &mut seen).map(move |messages| (Arc::clone(&batch.directory), messages))
    });
    Ok((greeting, messages))
}

async fn of_directory(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    request: HttpRequest,
) -> Result<EventStream, ApiError> {
    let (greeting, batches) = broadcast(app, Some(directory), &request).await?;
    Ok(EventStream::sse(stream::iter([greeting]).chain(batches.map(|(_, messages)| messages))))
}

async fn of_all(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
    request: HttpRequest,
) -> Result<EventStream, ApiError> {
    let (greeting, batches) = broadcast(app, None, &request).await?;
    let batches = stream::iter([(directory.into(), greeting)]).chain(batches);
    Ok(EventStream::sse(batches.map(|(directory, messages)| with_directory(&directory, &messages))))
}

fn with_directory(directory: &Path, messages: &Messages) -> Messages {
    #[derive(Serialize)]
    struct GlobalEvent<'a> {
        directory: &'a str,
        payload: &'a RawValue,
    }
    let directory = &directory.to_string_lossy();
    let mut encoder = SseEncoder::default();
    for message in messages.iter() {
        let payload = serde_json::from_str(message.json).expect("the encoder writes JSON");
        encoder.push(message.id, &GlobalEvent { directory, payload });
    }
    encoder.take()
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct JournalQuery {
    /// The last `seq` that the client has. `Last-Event-ID` overrides it.
    after: Seq,
    /// Replay nothing: start with the next event. `Last-Event-ID` overrides it.
    live: bool,
    /// Replay the deltas that are stored together as one, with the `seq` of the last.
    joined: bool,
}

async fn journal(
    app: Api,
    SessionPath(id): SessionPath,
    Query(JournalQuery { after, live, joined }): Query<JournalQuery>,
    request: HttpRequest,
    incoming: web::Payload,
) -> Result<EventStream, ApiError> {
    let resumed = last_event_id(&request).map(|seq| seq.parse()).transpose();
    let after =
        resumed.map_err(|_| ApiError::bad_request("Last-Event-ID must be a frame's seq"))?.or((!live).then_some(after));
    let deltas = if joined { Deltas::Joined } else { Deltas::Apart };
    let watch = app.engine.watch::<JournalProjection>(&id, after, deltas).await?;
    let messages = until_error(watch.map_ok(|batch| batch.output().clone()));
    let upgrade = request.headers().get(header::UPGRADE);
    if upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        EventStream::websocket(&request, incoming, messages)
    } else {
        Ok(EventStream::sse(messages))
    }
}
