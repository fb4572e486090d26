//! Raising asks and acting on their answers.

use std::fmt::Write;

use super::{Tick, TurnEffect, refusals};
use crate::permission::{Approval, Mode};
use crate::session::{
    Answer, Ask, AskId, BUILD_AGENT, CallId, Event, PLAN_AGENT, Question, QuestionAnswer, Refuser, Scope,
    SessionAction, Settings, Subject, notes,
};
use crate::tool::{Detail, Outcome};

impl Tick<'_> {
    pub(super) fn raise(&mut self, call_id: CallId, subject: Subject) {
        self.record_ask(Ask { id: AskId::derive(self.state.id(), self.state.seq + 1), call_id, subject });
    }

    fn record_ask(&mut self, ask: Ask) {
        self.emit(match ask.subject {
            Subject::Approval(_) => Event::ApprovalRequired { ask },
            Subject::Plan(_) => Event::PlanProposed { ask },
            Subject::Questions(_) => Event::UserQuestionsAsked { ask },
        });
    }

    pub(super) fn record_answer(&mut self, id: &AskId, answer: Answer) {
        let Some(ask) = self.state.ask(id) else { return };
        let ask_id = id.clone();
        let call_id = ask.call_id.clone();
        self.emit(match ask.subject {
            Subject::Approval(_) => Event::ApprovalDecided { ask_id, call_id, answer },
            Subject::Plan(_) => Event::PlanDecided { ask_id, call_id, answer },
            Subject::Questions(_) => Event::UserQuestionsAnswered { ask_id, call_id, answer },
        });
    }

    /// Closes asks that no longer need an answer.
    pub(super) fn drop_asks(&mut self, chosen: impl Fn(&Ask) -> bool) {
        for id in self.ask_ids(chosen) {
            self.record_answer(&id, Answer::reject(None));
        }
    }

    fn ask_ids(&self, chosen: impl Fn(&Ask) -> bool) -> Vec<AskId> {
        self.state.summary.asks.iter().filter(|(_, ask)| chosen(ask)).map(|(_, ask)| ask.id.clone()).collect()
    }

    /// Makes this session show just these asks for the subagent of `call_id`.
    pub(super) fn relay_asks(&mut self, call_id: &CallId, asks: Vec<Ask>) {
        self.drop_asks(|shown| shown.call_id == *call_id && !asks.iter().any(|ask| ask.id == shown.id));
        for ask in asks {
            if self.state.ask(&ask.id).is_none() {
                self.record_ask(Ask { call_id: call_id.clone(), ..ask });
            }
        }
    }

    pub(super) fn answer(&mut self, id: &AskId, answer: Answer) {
        let Some(ask) = self.state.ask(id).cloned() else { return };
        let is_running = self.work.calls.contains(&ask.call_id);
        self.apply_answer(id, answer.clone());
        let (false, Subject::Approval(approval)) = (is_running, &ask.subject) else { return };
        match &answer {
            Answer::Approve { scope: Scope::Reply } => {
                let was_shown = |ask: &Ask, waiting: &Approval| {
                    approval.others.iter().any(|it| it.call_id == ask.call_id && it.approval.asks_the_same_as(waiting))
                };
                for other in self.waiting_approvals(was_shown) {
                    self.apply_answer(&other.id, Answer::Approve { scope: Scope::Once });
                }
            }
            Answer::Reject { reason, by } if *by != Refuser::Rules => {
                for other in self.waiting_approvals(|_, _| true) {
                    self.record_answer(&other.id, answer.clone());
                    let output = refusals::of_other_call(&other.subject, *by, reason.as_deref());
                    self.complete(other.call_id, Outcome::stopped(Detail::Rejected, output));
                }
            }
            _ => {}
        }
    }

    /// Those of this session's own calls that have not started.
    fn waiting_approvals(&self, chosen: impl Fn(&Ask, &Approval) -> bool) -> Vec<Ask> {
        let is_waiting = |ask: &&Ask| {
            ask.id.session().as_ref() == Some(self.state.id())
                && !self.work.calls.contains(&ask.call_id)
                && matches!(&ask.subject, Subject::Approval(approval) if chosen(ask, approval))
        };
        self.state.summary.asks.iter().map(|(_, ask)| ask).filter(is_waiting).cloned().collect()
    }

    fn apply_answer(&mut self, id: &AskId, answer: Answer) {
        let Some(ask) = self.state.ask(id).cloned() else { return };
        let planner = self.state.turn.as_ref().is_some_and(|turn| turn.agent == PLAN_AGENT);
        self.record_answer(id, answer.clone());
        if let (Subject::Approval(approval), Answer::Approve { scope }) = (&ask.subject, &answer) {
            if *scope == Scope::Auto {
                self.emit(Event::SessionUpdated {
                    settings: Settings { mode: Some(Mode::Auto), ..Settings::default() },
                });
            }
            let saved = approval.new_rules(scope).unwrap_or_default().saved;
            if !saved.is_empty() {
                self.effect(TurnEffect::Remember(saved));
            }
            // The denies are checked again, against config as it is now.
            self.discard_turn_config();
        }
        let outcome = match (ask.subject, answer) {
            (Subject::Questions(_) | Subject::Approval(_), answer) if self.work.calls.contains(&ask.call_id) => {
                return self.effect(TurnEffect::AnswerCall { id: ask.call_id, answer });
            }
            (subject, Answer::Reject { reason, by }) => {
                Outcome::stopped(Detail::Rejected, refusals::of_ask(&subject, by, reason.as_deref()))
            }
            (Subject::Approval(_), _) => return,
            (Subject::Questions(questions), Answer::Reply { answers }) => {
                Outcome::completed(replies(&questions, &answers))
            }
            (_, answer) => {
                let mode = if let Answer::AcceptPlan { mode: Some(mode) } = answer { mode } else { Mode::Auto };
                self.switch_mode(mode, planner.then_some(BUILD_AGENT));
                self.discard_turn_config();
                Outcome::completed(format!("The user accepted the plan. {} Carry it out.", notes::PLAN_OFF))
            }
        };
        self.complete(ask.call_id, outcome);
    }

    /// The turn is prepared again before it goes on.
    fn discard_turn_config(&mut self) {
        self.work.turn_config = None;
        self.work.preparing = None;
    }

    pub(super) fn act(&mut self, call_id: CallId, action: SessionAction) {
        let output = match action {
            SessionAction::AskQuestions(questions) => return self.raise(call_id, Subject::Questions(questions)),
            SessionAction::ProposePlan(plan) => return self.raise(call_id, Subject::Plan(plan)),
            SessionAction::SetTodos(todos) => {
                self.emit(Event::ToolCallRunning { call_id: call_id.clone() });
                self.emit(Event::TaskPlanUpdated { todos });
                "The list is saved."
            }
            SessionAction::EnterPlan => {
                self.emit(Event::ToolCallRunning { call_id: call_id.clone() });
                self.switch_mode(Mode::Plan, None);
                notes::PLAN_ON
            }
        };
        self.complete(call_id, Outcome::completed(output));
    }

    /// `agent` takes over from the plan agent.
    fn switch_mode(&mut self, mode: Mode, agent: Option<&str>) {
        let now = &self.state.summary.settings;
        let before = Settings {
            mode: Some(now.mode.unwrap_or_default()),
            agent: agent.map(|_| now.agent.clone().unwrap_or_else(|| PLAN_AGENT.to_owned())),
            ..Settings::default()
        };
        let after = Settings { mode: Some(mode), agent: agent.map(str::to_owned), ..Settings::default() };
        self.emit(Event::ModeSwitched { before: Box::new(before), after: Box::new(after.clone()) });
        self.emit(Event::SessionUpdated { settings: after });
    }
}

fn replies(questions: &[Question], answers: &[QuestionAnswer]) -> String {
    let mut text = "The user answered:".to_owned();
    for question in questions {
        let mut said = Vec::new();
        for answer in answers.iter().filter(|answer| answer.question_id == question.id) {
            let chosen = question.options.iter().filter(|option| answer.selected_option_ids.contains(&option.id));
            said.extend(chosen.map(|option| option.label.as_str()).chain(answer.custom_answer.as_deref()));
        }
        let said = if said.is_empty() { "(skipped)".to_owned() } else { said.join("; ") };
        let _ = write!(text, "\n- {} {said}", question.question);
    }
    text
}
