//! What the model is told of a no: who said it, why, and what still works.

use crate::session::{Refuser, Subject};

const OTHERS_WORK: &str = "Other calls still work.";

pub(super) fn of_ask(subject: &Subject, by: Refuser, reason: Option<&str>) -> String {
    let (lead, advice) = match (subject, name(by)) {
        (Subject::Approval(_), _) if by == Refuser::Rules => {
            ("Not run: the rules changed while this call waited".into(), OTHERS_WORK)
        }
        (Subject::Approval(_), Some(who)) => (format!("{who} rejected this call, so it did not run"), OTHERS_WORK),
        (Subject::Approval(_), None) => (
            "Not run: this call needs approval, and nobody can give it".into(),
            "Calls that need none still work; by default, those that read or search the project. Do what you can, \
             and say what is left.",
        ),
        (Subject::Plan(_), Some(who)) => (format!("{who} rejected the plan, so keep planning"), "Reading still works."),
        (Subject::Plan(_), None) => {
            ("Nobody could review the plan".into(), "Plan mode stays on, so give the plan in your reply.")
        }
        (Subject::Questions(_), Some(who)) => (format!("{who} did not answer"), OTHERS_WORK),
        (Subject::Questions(_), None) => ("Nobody could be asked".into(), OTHERS_WORK),
    };
    with_reason(&lead, reason, advice)
}

/// For a call that was waiting for its own approval when another was rejected.
pub(super) fn of_other_call(subject: &Subject, by: Refuser, reason: Option<&str>) -> String {
    let Some(who) = name(by) else { return of_ask(subject, by, reason) };
    let lead = format!("{who} rejected another call of this step, so this one did not run either");
    with_reason(&lead, reason, "Make it again if it is still wanted.")
}

fn name(by: Refuser) -> Option<&'static str> {
    match by {
        Refuser::User => Some("The user"),
        Refuser::Driver => Some("The program that drives this session"),
        Refuser::Nobody | Refuser::Rules => None,
    }
}

fn with_reason(lead: &str, reason: Option<&str>, advice: &str) -> String {
    match reason.filter(|reason| !reason.trim().is_empty()) {
        Some(reason) => format!("{lead}: {reason}\n{advice}"),
        None => format!("{lead}. {advice}"),
    }
}
