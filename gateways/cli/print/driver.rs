//! The lines that `-p` and its driver exchange, beside the journal's frames.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidecode_core::permission::{GrantScope, Mode};
use tidecode_core::session::{Answer, Ask, CallId, Question, QuestionAnswer, Refuser, Scope, Subject};
use tidecode_http::tidebreak::ApprovalFields;

use crate::cli::headless::{Halt, HaltReason, Offers};

/// The version tag tells these lines from the journal's frames.
#[derive(Serialize)]
pub struct Tagged<'a> {
    tidebreak: &'static str,
    #[serde(flatten)]
    line: DriverLine<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum DriverLine<'a> {
    ApprovalRequest {
        call_id: &'a CallId,
        #[serde(flatten)]
        fields: ApprovalFields<'a>,
        #[serde(flatten)]
        offers: Box<Offers>,
    },
    PlanProposal {
        call_id: &'a CallId,
        title: &'a str,
        plan: &'a str,
    },
    QuestionsAsked {
        call_id: &'a CallId,
        questions: Vec<Question>,
    },
    /// The final answer, under `--output-schema`.
    Output {
        value: &'a RawValue,
    },
    Error {
        message: &'a str,
    },
    Halted {
        reason: &'static str,
        exit_code: u8,
        call_id: Option<&'a CallId>,
        message: &'a str,
    },
}

impl<'a> DriverLine<'a> {
    pub fn tagged(self) -> Tagged<'a> {
        Tagged { tidebreak: "v1", line: self }
    }

    pub fn request(Ask { call_id, subject, .. }: &'a Ask, directory: &Path) -> Self {
        let in_full = |question: &Question| Question {
            question_type: question.question_type.clone().or_else(|| Some("single_select".into())),
            allow_free_form: Some(question.takes_free_form()),
            ..question.clone()
        };
        match subject {
            Subject::Approval(approval) => Self::ApprovalRequest {
                call_id,
                fields: ApprovalFields::new(approval, directory),
                offers: Box::new(Offers::of(approval, directory)),
            },
            Subject::Plan(plan) => Self::PlanProposal { call_id, title: &plan.title, plan: &plan.plan },
            Subject::Questions(asked) => {
                Self::QuestionsAsked { call_id, questions: asked.iter().map(in_full).collect() }
            }
        }
    }

    pub fn halted(halt: &'a Halt) -> Self {
        let reason = match halt.reason {
            HaltReason::UnansweredPlan => "plan_undriven",
            HaltReason::UnansweredQuestions => "questions_undriven",
            HaltReason::AnswerRefused => "decision_failed",
            HaltReason::FolderAnswerRefused => "folder_decline_failed",
            HaltReason::AskLookupFailed => "pending_lookup_failed",
            HaltReason::Signal(_) => "interrupted",
            HaltReason::Timeout => "timeout",
            HaltReason::OutputClosed => "output_closed",
        };
        Self::Halted { reason, exit_code: halt.exit_code(), call_id: halt.call_id.as_ref(), message: &halt.message }
    }
}

#[derive(Deserialize)]
struct Incoming {
    call_id: Option<CallId>,
    #[serde(flatten)]
    decision: Decision,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Decision {
    Approval { decision: ApprovalVerdict, grant: Option<GrantScope>, scope: Option<Scope>, reason: Option<String> },
    Plan { decision: PlanVerdict, permission_mode: Option<Mode>, feedback: Option<String> },
    Questions { answers: Vec<QuestionAnswer> },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ApprovalVerdict {
    Approve,
    Reject,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PlanVerdict {
    Accept,
    Reject,
}

/// The driver's answer to `ask`, or why the line is none.
pub fn answer(line: &str, ask: &Ask) -> Result<Answer, String> {
    let Incoming { call_id, decision } =
        serde_json::from_str(line).map_err(|error| format!("not a decision: {error}"))?;
    let (given, article) = match decision {
        Decision::Approval { .. } => ("approval", "an"),
        Decision::Plan { .. } => ("plan", "a"),
        Decision::Questions { .. } => ("questions", "a"),
    };
    let pending = match ask.subject {
        Subject::Approval(_) => "approval",
        Subject::Plan(_) => "plan",
        Subject::Questions(_) => "questions",
    };
    if given != pending {
        return Err(format!("{article} {given} decision does not answer the pending {pending} request"));
    }
    if let Some(named) = call_id.filter(|named| *named != ask.call_id) {
        return Err(format!("the decision names the call {named}, but the pending one is {}", ask.call_id));
    }
    Ok(match decision {
        Decision::Approval { decision: ApprovalVerdict::Approve, grant, scope, .. } => {
            Answer::Approve { scope: scope.or(grant.map(Scope::Grant)).unwrap_or_default() }
        }
        Decision::Plan { decision: PlanVerdict::Accept, permission_mode: mode, .. } => Answer::AcceptPlan { mode },
        Decision::Approval { decision: ApprovalVerdict::Reject, reason, .. }
        | Decision::Plan { decision: PlanVerdict::Reject, feedback: reason, .. } => {
            Answer::Reject { reason, by: Refuser::Driver }
        }
        Decision::Questions { answers } => Answer::Reply { answers },
    })
}
