//! Finding and answering asks.

use std::collections::HashSet;
use std::path::PathBuf;

use actix_web::web::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::permission::{ApprovalChoice, Rule};
use tidecode_core::session::{Answer, Ask, AskId, MessageId, SessionId, Subject, Summary};
use tidecode_store::SessionQuery;

use super::sessions::active;
use crate::api::{Api, ApiError, ApiResult, Body, Encoded, Json, RequestDirectory, Routes};
use crate::wire::ask::{AskRequest, PermissionReply, PermissionRequest, QuestionRequest, answer_of};

const NO_PERMISSION: &str = "PermissionNotFoundError";
const NO_QUESTION: &str = "QuestionNotFoundError";

pub fn routes(api: &mut Routes) {
    api.get("/permission", permissions, "List the calls that wait for approval");
    api.post("/permission/{requestID}/reply", reply, "Approve or reject a call");
    api.post("/session/{id}/permissions/{requestID}", respond, "Approve or reject a call, in the older form");
    api.get("/question", questions, "List the questions and plans that wait for an answer");
    api.post("/question/{requestID}/reply", answer_question, "Answer questions, or decide on a plan");
    api.post("/question/{requestID}/reject", reject_question, "Decline to answer");

    api.post("/session/{id}/ask/{askID}", answer, "Settle an ask of any kind");
    api.get("/session/{id}/ask/{askID}/choices", choices, "List the ways to approve that reach beyond the call");
    api.get("/permission/saved", saved_rules, "List the rules that answers have saved for the project");
    api.post("/permission/saved/remove", remove_saved_rule, "Remove one saved rule");
}

/// The sessions that wait for an answer. A subagent's ask is copied to its ancestors; only the root's is kept.
pub async fn waiting(app: &Api, directory: Option<PathBuf>) -> Result<Vec<Summary>, ApiError> {
    let mut sessions = app.engine.sessions(SessionQuery { waiting: true, ..active(directory) }).await?;
    sessions.sort_by(|a, b| a.id.cmp(&b.id));
    let mut seen = HashSet::new();
    for summary in &mut sessions {
        summary.asks.retain(|(_, ask)| seen.insert(ask.id.clone()));
    }
    Ok(sessions)
}

fn encode<'a, T: Serialize, U>(sessions: &'a [Summary], pick: impl Fn(AskRequest<'a>) -> Option<T>) -> Encoded<U> {
    let requests = sessions.iter().flat_map(|summary| {
        summary.asks.iter().map(|(step, ask): &(MessageId, Ask)| AskRequest::new(&summary.id, step, ask))
    });
    Encoded::new(&requests.filter_map(pick).collect::<Vec<_>>())
}

async fn permissions(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
) -> Result<Encoded<Vec<PermissionRequest<'static>>>, ApiError> {
    Ok(encode(&waiting(&app, Some(directory)).await?, |request| match request {
        AskRequest::Permission(request) => Some(request),
        AskRequest::Question(_) => None,
    }))
}

async fn questions(
    app: Api,
    RequestDirectory(directory): RequestDirectory,
) -> Result<Encoded<Vec<QuestionRequest<'static>>>, ApiError> {
    Ok(encode(&waiting(&app, Some(directory)).await?, |request| match request {
        AskRequest::Question(request) => Some(request),
        AskRequest::Permission(_) => None,
    }))
}

/// Answers a pending ask with what `decide` makes of its subject. `missing` names the error if there is none.
async fn settle(
    app: &Api,
    id: &AskId,
    missing: &'static str,
    decide: impl FnOnce(&Subject) -> Result<Answer, ApiError>,
) -> ApiResult<bool> {
    let settled = async {
        let unknown = || ApiError::not_found(format!("{id} is not pending: it was answered, or never asked"));
        let summary = app.engine.summary(&id.session().ok_or_else(unknown)?).await?;
        let (_, ask) = summary.asks.iter().find(|(_, ask)| ask.id == *id).ok_or_else(unknown)?;
        app.engine.answer(id, decide(&ask.subject)?).await?;
        Ok(Json(true))
    };
    settled.await.map_err(|error: ApiError| error.missing_as(missing))
}

#[derive(Deserialize, JsonSchema)]
struct Decision {
    reply: PermissionReply,
    /// Why the call is rejected. It reaches the model.
    message: Option<String>,
}

async fn reply(app: Api, id: Path<AskId>, Body(input): Body<Decision>) -> ApiResult<bool> {
    settle(&app, &id, NO_PERMISSION, |subject| match subject {
        Subject::Approval(_) => Ok(input.reply.answer(input.message)),
        Subject::Plan(_) | Subject::Questions(_) => {
            Err(ApiError::not_found("that is a question: answer it at /question/{id}/reply"))
        }
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct OlderDecision {
    response: PermissionReply,
}

async fn respond(app: Api, path: Path<(SessionId, AskId)>, Body(input): Body<OlderDecision>) -> ApiResult<bool> {
    let (session, id) = path.into_inner();
    app.engine.summary(&session).await?;
    reply(app, id.into(), Body(Decision { reply: input.response, message: None })).await
}

#[derive(Deserialize, JsonSchema)]
struct Labels {
    /// For each question, the labels chosen. Other text is an answer in the user's own words.
    answers: Vec<Vec<String>>,
}

async fn answer_question(app: Api, id: Path<AskId>, Body(input): Body<Labels>) -> ApiResult<bool> {
    settle(&app, &id, NO_QUESTION, |subject| answer_of(subject, input.answers)).await
}

async fn reject_question(app: Api, id: Path<AskId>) -> ApiResult<bool> {
    settle(&app, &id, NO_QUESTION, |subject| answer_of(subject, Vec::new()).map(|_| Answer::reject(None))).await
}

async fn answer(app: Api, path: Path<(SessionId, AskId)>, Body(answer): Body<Answer>) -> ApiResult<bool> {
    let (_, id) = path.into_inner();
    app.engine.answer(&id, answer).await?;
    Ok(Json(true))
}

async fn choices(app: Api, path: Path<(SessionId, AskId)>) -> ApiResult<Vec<ApprovalChoice>> {
    let (session, id) = path.into_inner();
    let summary = app.engine.summary(&session).await?;
    match summary.asks.iter().find(|(_, ask)| ask.id == id).map(|(_, ask)| &ask.subject) {
        Some(Subject::Approval(approval)) => Ok(Json(approval.choices(&summary.directory))),
        _ => Err(ApiError::not_found(format!("no approval {id} is waiting"))),
    }
}

async fn saved_rules(app: Api, RequestDirectory(directory): RequestDirectory) -> ApiResult<Vec<Rule>> {
    Ok(Json(app.engine.saved_rules(&directory).await?))
}

async fn remove_saved_rule(app: Api, directory: RequestDirectory, Body(rule): Body<Rule>) -> ApiResult<Vec<Rule>> {
    app.engine.remove_saved_rule(&directory.0, rule).await?;
    saved_rules(app, directory).await
}
