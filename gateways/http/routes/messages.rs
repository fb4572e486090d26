//! A session's history. Queued prompts stand at its end.

use actix_web::body::BoxBody;
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse, Responder};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_engine::session::{MessageId, Queued, Removal, SessionId, State};

use crate::api::{ApiError, App, Body, Describe, Encoded, Json, Operation, Query, Reply, Routes, Session};
use crate::wire::event::EventId;
use crate::wire::message::Msg;

pub fn routes(api: &mut Routes) {
    api.get("/session/{id}/message", list, "List a session's messages, oldest first");
    api.get("/session/{id}/message/{messageID}", get, "Get a message");
    api.delete("/session/{id}/message/{messageID}", delete, "Remove a message from the history");
    api.post("/session/{id}/rewind", rewind, "Remove the messages after one");
}

#[derive(Deserialize, JsonSchema)]
struct Window {
    /// Only the last so many.
    limit: Option<usize>,
    /// Only those before this message.
    before: Option<MessageId>,
}

/// Messages, and the id from which the session's event stream carries exactly what they lack.
struct History(Encoded<Vec<Msg<'static>>>, EventId);

impl Responder for History {
    type Body = BoxBody;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse {
        let response = self.0.customize().insert_header(("Last-Event-ID", self.1.text()));
        response.respond_to(request).map_into_boxed_body()
    }
}

impl Describe for History {
    fn describe(operation: &mut Operation<'_>) {
        Encoded::<Vec<Msg<'static>>>::describe(operation);
    }
}

async fn list(app: App, Session(id): Session, Query(window): Query<Window>) -> Result<History, ApiError> {
    let encode = move |state: &State| {
        let stored = state.messages.len();
        let end = match &window.before {
            None => stored + state.queue.len(),
            Some(id) => {
                let queued = || Some(stored + state.queue.iter().position(|queued| queued.prompt.message_id == *id)?);
                state.position(id).or_else(queued).ok_or_else(|| no_message(id))?
            }
        };
        let start = window.limit.map_or(0, |limit| end.saturating_sub(limit));
        let queued = state.queue.range(start.saturating_sub(stored)..end.saturating_sub(stored));
        let queued: Vec<_> = queued.map(Queued::message).collect();
        let stored = state.messages[start.min(stored)..end.min(stored)].iter().map(|message| Msg::new(state, message));
        let messages: Vec<_> = stored.chain(queued.iter().map(|user| Msg::user(state, user))).collect();
        let last = EventId { session: state.summary.id.clone(), seq: state.seq, number: u32::MAX };
        Ok(History(Encoded::new(&messages), last))
    };
    app.engine.read(&id, encode).await?
}

async fn get(app: App, path: Path<(SessionId, MessageId)>) -> Result<Encoded<Msg<'static>>, ApiError> {
    let (session, id) = path.into_inner();
    let encode = move |state: &State| match (state.message(&id), state.queued(&id)) {
        (Some(message), _) => Ok(Encoded::new(&Msg::new(state, message))),
        (None, Some(queued)) => Ok(Encoded::new(&Msg::user(state, &queued.message()))),
        (None, None) => Err(no_message(&id)),
    };
    app.engine.read(&session, encode).await?
}

fn no_message(id: &MessageId) -> ApiError {
    ApiError::not_found(format!("the session has no message {id}"))
}

async fn delete(app: App, path: Path<(SessionId, MessageId)>) -> Reply<bool> {
    let (session, id) = path.into_inner();
    app.engine.remove_messages(&session, Removal::One(id)).await?;
    Ok(Json(true))
}

#[derive(Deserialize, JsonSchema)]
struct Rewind {
    #[serde(rename = "messageID")]
    message_id: MessageId,
}

async fn rewind(app: App, Session(id): Session, Body(input): Body<Rewind>) -> Reply<bool> {
    app.engine.remove_messages(&id, Removal::After(input.message_id)).await?;
    Ok(Json(true))
}
