//! Asks as permission requests and questions. A proposed plan is a question with two options.

use std::borrow::Cow;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecode_core::session::{
    Answer, Ask, AskId, CallId, MessageId, Plan, Question, QuestionAnswer, Scope, SessionId, Subject,
};
use tidecode_core::tool::Preview;

use super::part::patch;
use crate::api::ApiError;

const ACCEPT: &str = "Accept";
const REJECT: &str = "Reject";

#[derive(Serialize, JsonSchema)]
pub struct PermissionRequest<'a> {
    #[serde(flatten)]
    origin: Origin<'a>,
    permission: &'a str,
    patterns: &'a [String],
    always: Vec<&'a str>,
    metadata: PermissionMetadata<'a>,
}

#[derive(Serialize, JsonSchema)]
pub struct QuestionRequest<'a> {
    #[serde(flatten)]
    origin: Origin<'a>,
    questions: Vec<QuestionInfo<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Origin<'a> {
    id: &'a AskId,
    #[serde(rename = "sessionID")]
    session_id: &'a SessionId,
    tool: CallRef<'a>,
}

#[derive(Serialize, JsonSchema)]
struct CallRef<'a> {
    #[serde(rename = "messageID")]
    message_id: &'a MessageId,
    #[serde(rename = "callID")]
    call_id: &'a CallId,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum PermissionMetadata<'a> {
    Command { command: &'a str, cwd: &'a Path },
    Edit { filepath: Option<&'a Path>, diff: Cow<'a, str> },
    Path { filepath: &'a Path },
    Arguments { input: &'a Value },
}

#[derive(Serialize, JsonSchema)]
struct QuestionInfo<'a> {
    question: &'a str,
    header: &'a str,
    options: Vec<QuestionOption<'a>>,
    multiple: bool,
    custom: bool,
}

#[derive(Serialize, JsonSchema)]
struct QuestionOption<'a> {
    label: &'a str,
    description: &'a str,
}

pub enum AskRequest<'a> {
    Permission(PermissionRequest<'a>),
    Question(QuestionRequest<'a>),
}

impl<'a> AskRequest<'a> {
    /// `step` raised the ask.
    pub fn new(session: &'a SessionId, step: &'a MessageId, ask: &'a Ask) -> Self {
        let origin =
            Origin { id: &ask.id, session_id: session, tool: CallRef { message_id: step, call_id: &ask.call_id } };
        match &ask.subject {
            Subject::Approval(approval) => Self::Permission(PermissionRequest {
                origin,
                permission: &approval.permission,
                patterns: &approval.patterns,
                always: approval.always.iter().map(|rule| rule.pattern.as_str()).collect(),
                metadata: metadata(&approval.preview),
            }),
            Subject::Plan(plan) => Self::Question(QuestionRequest { origin, questions: vec![plan_question(plan)] }),
            Subject::Questions(all) => {
                Self::Question(QuestionRequest { origin, questions: all.iter().map(question).collect() })
            }
        }
    }
}

fn metadata(preview: &Preview) -> PermissionMetadata<'_> {
    match preview {
        Preview::Command { command, cwd } => PermissionMetadata::Command { command, cwd },
        Preview::Edit { files } => {
            PermissionMetadata::Edit { filepath: files.first().map(|file| file.path.as_path()), diff: patch(files) }
        }
        Preview::Path { path } => PermissionMetadata::Path { filepath: path },
        Preview::Arguments { arguments } => PermissionMetadata::Arguments { input: arguments },
    }
}

fn question(question: &Question) -> QuestionInfo<'_> {
    let options = question.options.iter();
    QuestionInfo {
        question: &question.question,
        header: &question.header,
        options: options
            .map(|choice| QuestionOption {
                label: &choice.label,
                description: choice.description.as_deref().unwrap_or_default(),
            })
            .collect(),
        multiple: question.takes_several(),
        custom: question.takes_free_form(),
    }
}

fn plan_question(plan: &Plan) -> QuestionInfo<'_> {
    let options = vec![
        QuestionOption { label: ACCEPT, description: "Leave plan mode and carry out the plan" },
        QuestionOption { label: REJECT, description: "Stay in plan mode" },
    ];
    QuestionInfo { question: &plan.plan, header: &plan.title, options, multiple: false, custom: true }
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PermissionReply {
    Once,
    Always,
    Reject,
}

impl PermissionReply {
    pub fn answer(self, reason: Option<String>) -> Answer {
        match self {
            Self::Once => Answer::Approve { scope: Scope::Once },
            Self::Always => Answer::Approve { scope: Scope::Always },
            Self::Reject => Answer::reject(reason),
        }
    }

    pub fn of(answer: &Answer) -> Self {
        match answer {
            Answer::Approve { scope: Scope::Once | Scope::Reply | Scope::Auto | Scope::Covered } => Self::Once,
            Answer::Approve { scope: Scope::Always | Scope::Grant(_) | Scope::Save(_) | Scope::Prefix { .. } } => {
                Self::Always
            }
            Answer::AcceptPlan { .. } | Answer::Reply { .. } | Answer::Reject { .. } => Self::Reject,
        }
    }
}

/// The answer that the labels chosen for each question stand for. Text that is no label is the user's own.
pub fn answer_of(subject: &Subject, labels: Vec<Vec<String>>) -> Result<Answer, ApiError> {
    match subject {
        Subject::Approval(_) => {
            Err(ApiError::not_found("that is a permission request: answer it at /permission/{id}/reply"))
        }
        Subject::Plan(_) => Ok(match labels.concat().join("\n").trim() {
            label if label.eq_ignore_ascii_case(ACCEPT) => Answer::AcceptPlan { mode: None },
            label if label.is_empty() || label.eq_ignore_ascii_case(REJECT) => Answer::reject(None),
            feedback => Answer::reject(Some(feedback.to_owned())),
        }),
        Subject::Questions(questions) if labels.len() > questions.len() => {
            Err(ApiError::bad_request(format!("there are {} answers to {} questions", labels.len(), questions.len())))
        }
        Subject::Questions(questions) => {
            let answered = questions.iter().zip(labels).filter(|(_, labels)| !labels.is_empty());
            Ok(Answer::Reply { answers: answered.map(|(question, labels)| choose(question, labels)).collect() })
        }
    }
}

fn choose(question: &Question, labels: Vec<String>) -> QuestionAnswer {
    let mut selected_option_ids = Vec::new();
    let mut own = Vec::new();
    for label in labels {
        match question.options.iter().find(|choice| choice.label == label) {
            Some(choice) => selected_option_ids.push(choice.id.clone()),
            None => own.push(label),
        }
    }
    let custom_answer = (!own.is_empty()).then(|| own.join("\n"));
    QuestionAnswer { question_id: question.id.clone(), selected_option_ids, custom_answer }
}

/// The labels of an answer, for each question; `None` for a rejection. A parent keeps no copy of a subagent's settled
/// questions, so without a `subject` the ids stand in for the labels.
pub fn labels_of<'a>(subject: Option<&'a Subject>, answer: &'a Answer) -> Option<Vec<Vec<&'a str>>> {
    let labels = |answer: &'a QuestionAnswer, question: Option<&'a Question>| {
        let label = |id: &'a String| {
            let choice = question.and_then(|question| question.options.iter().find(|choice| choice.id == *id));
            choice.map_or(id, |choice| &choice.label)
        };
        answer.selected_option_ids.iter().map(label).chain(&answer.custom_answer).map(String::as_str).collect()
    };
    match (answer, subject) {
        (Answer::Reply { answers }, Some(Subject::Questions(questions))) => {
            let of = |question: &'a Question| {
                let answer = answers.iter().find(|answer| answer.question_id == question.id);
                answer.map(|answer| labels(answer, Some(question))).unwrap_or_default()
            };
            Some(questions.iter().map(of).collect())
        }
        (Answer::Reply { answers }, _) => Some(answers.iter().map(|answer| labels(answer, None)).collect()),
        (Answer::AcceptPlan { .. }, _) => Some(vec![vec![ACCEPT]]),
        (Answer::Approve { .. } | Answer::Reject { .. }, _) => None,
    }
}
