//! A session's history. Queued prompts stand at its end.

use actix_web::body::BoxBody;
use actix_web::web::Path;
use actix_web::{HttpRequest, HttpResponse, Responder};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_actors::Error;
use tidecode_core::session::{Message, MessageId, Removal, SessionId, State};

use crate::api::{Api, ApiError, ApiResult, Body, Describe, Encoded, Json, Operation, Query, Routes, SessionPath};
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

/// Messages, and the id from which to resume the session's event stream with no gap and no repeat.
struct MessageList(Encoded<Vec<Msg<'static>>>, EventId);

impl Responder for MessageList {
    type Body = BoxBody;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse {
        let response = self.0.customize().insert_header(("Last-Event-ID", self.1.text()));
        response.respond_to(request).map_into_boxed_body()
    }
}

impl Describe for MessageList {
    fn describe(operation: &mut Operation<'_>) {
        Encoded::<Vec<Msg<'static>>>::describe(operation);
    }
}

async fn list(app: Api, SessionPath(id): SessionPath, Query(window): Query<Window>) -> Result<MessageList, ApiError> {
    let choose = move |state: &State| {
        let end = match &window.before {
            None => state.messages.len() + state.queue.len(),
            Some(id) => index_of(state, id)?,
        };
        Ok(window.limit.map_or(0, |limit| end.saturating_sub(limit))..end)
    };
    let encode = |state: &State, messages: &[Message]| {
        let messages: Vec<_> = messages.iter().map(|message| Msg::new(state, message)).collect();
        let last = EventId { session: state.summary.id.clone(), seq: state.seq, number: u32::MAX };
        MessageList(Encoded::new(&messages), last)
    };
    Ok(app.engine.read_messages(&id, choose, encode).await?)
}

async fn get(app: Api, path: Path<(SessionId, MessageId)>) -> Result<Encoded<Msg<'static>>, ApiError> {
    let (session, id) = path.into_inner();
    let choose = move |state: &State| index_of(state, &id).map(|at| at..at + 1);
    let encode = |state: &State, messages: &[Message]| Encoded::new(&Msg::new(state, &messages[0]));
    Ok(app.engine.read_messages(&session, choose, encode).await?)
}

/// A message's index. Queued prompts come after the history.
fn index_of(state: &State, id: &MessageId) -> Result<usize, Error> {
    let queued = || Some(state.messages.len() + state.queue.iter().position(|it| it.prompt.message_id == *id)?);
    state.position(id).or_else(queued).ok_or_else(|| Error::NotFound(format!("the session has no message {id}")))
}

async fn delete(app: Api, path: Path<(SessionId, MessageId)>) -> ApiResult<bool> {
    let (session, id) = path.into_inner();
    app.engine.remove_messages(&session, Removal::One(id)).await?;
    Ok(Json(true))
}

#[derive(Deserialize, JsonSchema)]
struct Rewind {
    #[serde(rename = "messageID")]
    message_id: MessageId,
}

async fn rewind(app: Api, SessionPath(id): SessionPath, Body(input): Body<Rewind>) -> ApiResult<bool> {
    app.engine.remove_messages(&id, Removal::After(input.message_id)).await?;
    Ok(Json(true))
}
