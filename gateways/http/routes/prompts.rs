//! Sending prompts, and taking them back.

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_actors::Error;
use tidecode_core::session::{
    Content, Message, MessageId, Prompt, PromptKind, PromptOptions, Seq, SessionId, State, Step,
};
use tidecode_sys::Generate;

use crate::api::{Api, ApiError, ApiResult, Body, Encoded, Json, NoContent, Query, Routes, SessionPath};
use crate::wire::message::{Info, Msg};
use crate::wire::part::Part;
use crate::wire::prompt::PromptInput;
use crate::wire::session::{ModelFields, ModelInput};

pub fn routes(api: &mut Routes) {
    api.post("/session/{id}/message", prompt, "Send a prompt, and wait for its turn's last message");
    api.post("/session/{id}/prompt_async", prompt_async, "Send a prompt, and return once it is stored");
    api.post("/session/{id}/shell", shell, "Run a command, and add it to the history without calling the model");
    api.post("/session/{id}/summarize", summarize, "Compact the conversation");
    api.post("/session/{id}/abort", abort, "Cancel one prompt, or else the running turn and all queued ones");

    api.post("/session/{id}/queue", enqueue, "Send a prompt with any of the engine's options");
    api.get("/session/{id}/queue", queue, "List the prompts that wait for their turn");
    api.delete("/session/{id}/queue/{messageID}", withdraw, "Withdraw a queued prompt");
}

/// A message, with the two fields that tinycode's clients look for.
#[derive(Serialize, JsonSchema)]
pub struct TurnAnswer<'a> {
    info: Info<'a>,
    parts: Vec<Part<'a>>,
    /// The message has no `error`, and its prompt was not withdrawn.
    ok: bool,
    #[serde(rename = "sessionID")]
    session_id: &'a SessionId,
}

pub type Answered = Result<Encoded<TurnAnswer<'static>>, ApiError>;

/// Sends a prompt, and waits until its turn has ended.
async fn finish_turn(app: &Api, session: &SessionId, prompt: Prompt) -> Result<(), ApiError> {
    let id = prompt.message_id.clone();
    let mut stopping = app.stopping.subscribe();
    app.engine.prompt(session, prompt).await?;
    tokio::select! {
        biased;
        ended = app.engine.wait(session, &id) => ended?,
        _ = stopping.wait_for(|stopping| *stopping) => {
            let message = format!(
                "tidecode is shutting down. The prompt is stored, and its turn goes on when a server starts again; \
                 to wait for it then, post it again with the messageID {id}"
            );
            return Err(Error::Unavailable(message).into());
        }
    }
    Ok(())
}

/// Sends a prompt and answers with its turn's last step, or with the prompt itself if it got no turn.
pub async fn run_turn(app: &Api, session: &SessionId, prompt: Prompt) -> Answered {
    let id = prompt.message_id.clone();
    finish_turn(app, session, prompt).await?;
    let choose = move |state: &State| {
        let removed = || Error::NotFound("the prompt has been removed from the history".into());
        let at = state.position(&id).ok_or_else(removed)?;
        let at = last_step(state, at).unwrap_or(at);
        Ok(at..at + 1)
    };
    let encode = |state: &State, messages: &[Message]| {
        let ok = match &messages[0] {
            Message::User(prompt) => !prompt.hidden,
            other => other.as_step().is_none_or(|step| step.failure.is_none()),
        };
        let Msg { info, parts } = Msg::new(state, &messages[0]);
        Encoded::new(&TurnAnswer { info, parts, ok, session_id: state.id() })
    };
    Ok(app.engine.read_messages(session, choose, encode).await?)
}

/// The place of the last step of the turn that the prompt at `at` started or steered.
fn last_step(state: &State, at: usize) -> Option<usize> {
    let (before, from) = state.messages.split_at(at);
    let Message::User(prompt) = &from[0] else { return None };
    let next = from.iter().find_map(Message::as_step).filter(|_| !prompt.hidden)?;
    let is_same_turn = |step: &Step| step.turn_id == next.turn_id;
    let steered = before.iter().rev().find_map(Message::as_step).is_some_and(is_same_turn);
    let last = from.iter().rposition(|message| message.as_step().is_some_and(is_same_turn))?;
    (next.turn_id == prompt.id || steered).then_some(at + last)
}

async fn prompt(app: Api, SessionPath(id): SessionPath, Body(input): Body<PromptInput>) -> Answered {
    run_turn(&app, &id, input.prompt(&app, &id).await?).await
}

async fn prompt_async(
    app: Api,
    SessionPath(id): SessionPath,
    Body(input): Body<PromptInput>,
) -> Result<NoContent, ApiError> {
    app.engine.prompt(&id, input.prompt(&app, &id).await?).await?;
    Ok(NoContent)
}

#[derive(Deserialize, JsonSchema)]
struct Shell {
    command: String,
    agent: Option<String>,
    model: Option<ModelInput>,
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
}

async fn shell(app: Api, SessionPath(id): SessionPath, Body(input): Body<Shell>) -> Answered {
    let model = input.model.map(ModelInput::key).transpose()?;
    let options = PromptOptions { kind: PromptKind::Shell, agent: input.agent, model, ..PromptOptions::default() };
    let message_id = input.message_id.unwrap_or_else(MessageId::generate);
    run_turn(&app, &id, Prompt { message_id, content: vec![Content::Text { text: input.command }], options }).await
}

#[derive(Deserialize, JsonSchema)]
struct Summarize {
    #[serde(flatten)]
    model: ModelFields,
    /// What the summary should keep.
    instructions: Option<String>,
}

/// Answers whether a summary was made. If it failed, `session.error` has said why.
async fn summarize(app: Api, SessionPath(id): SessionPath, Body(input): Body<Summarize>) -> ApiResult<bool> {
    let content = input.instructions.map(|text| Content::Text { text }).into_iter().collect();
    let options = PromptOptions { kind: PromptKind::Compact, model: input.model.key(), ..PromptOptions::default() };
    let prompt = Prompt::new(MessageId::generate(), content, options);
    let turn = prompt.message_id.clone();
    let is_summary = move |message: &Message| matches!(message, Message::Summary(summary) if summary.turn_id == turn);
    finish_turn(&app, &id, prompt).await?;
    Ok(Json(app.engine.read(&id, |state| state.messages.iter().rev().any(is_summary)).await?))
}

#[derive(Deserialize, JsonSchema)]
struct AbortQuery {
    /// The one prompt to cancel.
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
}

async fn abort(app: Api, SessionPath(id): SessionPath, Query(input): Query<AbortQuery>) -> ApiResult<bool> {
    match input.message_id {
        Some(prompt) => app.engine.cancel(&id, &prompt).await?,
        None => app.engine.abort(&id).await?,
    }
    Ok(Json(true))
}

#[derive(Serialize, JsonSchema)]
struct Accepted {
    /// The journal after this number holds all of the prompt.
    after: Seq,
}

async fn enqueue(app: Api, SessionPath(id): SessionPath, Body(prompt): Body<Prompt>) -> ApiResult<Accepted> {
    Ok(Json(Accepted { after: app.engine.prompt(&id, prompt).await? }))
}

async fn queue(app: Api, SessionPath(id): SessionPath) -> ApiResult<Vec<Prompt>> {
    Ok(Json(app.engine.read(&id, |state| state.queue.iter().map(|queued| (*queued.prompt).clone()).collect()).await?))
}

async fn withdraw(app: Api, path: Path<(SessionId, MessageId)>) -> ApiResult<bool> {
    let (id, prompt) = path.into_inner();
    app.engine.withdraw(&id, &prompt).await?;
    Ok(Json(true))
}
