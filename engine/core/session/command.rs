//! What can be asked of a session. Commands wait in its inbox while another process has the session.

use serde::{Deserialize, Serialize};

use super::{
    Answer, AskId, Attachment, Content, MessageId, Prompt, PromptKind, Publication, Question, QuestionAnswer,
    Relocation, Settings, State, Subject,
};
use crate::Error;
use crate::billing::Billing;
use crate::model::{ModelKey, Usage};
use crate::permission::{Mode, spelling};

const MESSAGE_ID_BYTES_MAX: usize = 256;

/// Every list carries the title, the names of the agent and the model, and the rules.
const TITLE_CHARS_MAX: usize = 1_000;
const NAME_BYTES_MAX: usize = 1_024;
const RULES_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Prompt {
        prompt: Box<Prompt>,
        process: String,
        resumable: bool,
    },
    Withdraw(MessageId),
    /// Stops the running turn, whichever it is, and withdraws every queued prompt.
    Abort,
    /// An abort that is not the user's own. It also ends the background jobs, and tells the user why.
    Stop {
        reason: String,
    },
    /// Withdraws this prompt, or stops the turn that answers it. Other prompts go on.
    Cancel(MessageId),
    Answer(AskId, Answer),
    Update(Settings),
    Relocate(Relocation),
    /// A model has written a title, to replace the one that the first prompt gave. Any other is the user's, and stays.
    Retitle {
        from: Option<String>,
        to: Option<String>,
        usage: Usage,
        cost: f64,
        #[serde(default)]
        billing: Billing,
    },
    Remove(Removal),
    /// Undoes the messages from `to` on, or else none.
    Revert {
        to: Option<MessageId>,
    },
    Attach(Attachment),
    Publish(Publication),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removal {
    One(MessageId),
    /// Every message after this one.
    After(MessageId),
}

impl Command {
    pub fn check(&self, state: &State) -> Result<(), Error> {
        match self {
            Self::Prompt { prompt, .. } => {
                let blank = |part: &Content| matches!(part, Content::Text { text } if text.trim().is_empty());
                if prompt.options.kind != PromptKind::Compact && prompt.content.iter().all(blank) {
                    return Err(Error::Invalid("the prompt is empty".into()));
                }
                let id = &prompt.message_id;
                if !(1..=MESSAGE_ID_BYTES_MAX).contains(&id.as_str().len()) {
                    return Err(Error::Invalid(format!("a message's id must have 1 to {MESSAGE_ID_BYTES_MAX} bytes")));
                }
                if !self.is_done(state) && state.position(id).is_some() {
                    return Err(Error::Invalid(format!("{id} is the id of a reply; give the prompt a new one")));
                }
                check_names(prompt.options.agent.as_deref(), prompt.options.model.as_ref())?;
                check_attachments(prompt, state)?;
                if prompt.options.kind == PromptKind::Compact && state.summary.revert.is_some() && !self.is_done(state)
                {
                    return Err(Error::Invalid(
                        "compacting would drop what is undone for good; redo it, or send a prompt first".into(),
                    ));
                }
                if prompt.options.kind == PromptKind::Shell && !self.is_done(state) {
                    state.check_idle()?;
                }
                Ok(())
            }
            Self::Withdraw(id) if state.queued(id).is_none() => {
                Err(Error::NotFound(format!("no prompt {id} is queued; its turn may have started")))
            }
            Self::Answer(id, answer) => {
                let ask = state.ask(id).ok_or_else(|| settled(id))?;
                check_answer(&ask.subject, answer).map_err(Error::Invalid)
            }
            Self::Revert { to: None, .. } | Self::Relocate(_) => state.check_idle(),
            Self::Update(change) if change.worktree => {
                Err(Error::Invalid("only a new session can be given a worktree".into()))
            }
            Self::Remove(Removal::One(id) | Removal::After(id)) | Self::Revert { to: Some(id), .. } => {
                state.check_idle()?;
                let missing =
                    || Error::NotFound(format!("the session has no message {id}; `tidecode export` shows their ids"));
                state.position(id).map(drop).ok_or_else(missing)
            }
            Self::Update(change) => change.check(),
            Self::Withdraw(_)
            | Self::Abort
            | Self::Stop { .. }
            | Self::Cancel(_)
            | Self::Retitle { .. }
            | Self::Attach(_)
            | Self::Publish(_) => Ok(()),
        }
    }

    /// Whether it shows that the user has given up on a turn that a dead server left.
    pub(super) fn moves_on(&self) -> bool {
        matches!(self, Self::Prompt { .. } | Self::Abort | Self::Stop { .. } | Self::Cancel(_) | Self::Remove(_))
    }

    /// Whether the state already is as the command would leave it. This makes commands idempotent.
    pub fn is_done(&self, state: &State) -> bool {
        match self {
            Self::Prompt { prompt, .. } => state.prompt_ids.contains(&prompt.message_id),
            Self::Withdraw(id) => state.queued(id).is_none(),
            Self::Abort => !state.is_busy(),
            Self::Cancel(id) => !state.is_pending(id),
            Self::Answer(id, _) => state.ask(id).is_none(),
            Self::Update(change) => {
                let mut changed = state.summary.settings.clone();
                changed.merge(change.clone());
                changed == state.summary.settings
            }
            Self::Retitle { .. } | Self::Stop { .. } => false,
            Self::Relocate(relocation) => state.summary.directory == relocation.directory,
            Self::Revert { to, .. } => state.summary.revert == *to,
            Self::Attach(attachment) => state.files.attachment(&attachment.id).is_some(),
            Self::Publish(Publication { filename, revision }) => {
                state.files.output(filename).is_some_and(|output| output.revisions.contains(revision))
            }
            Self::Remove(Removal::One(id)) => state.position(id).is_none(),
            Self::Remove(Removal::After(id)) => state.messages.last().is_some_and(|last| last.id() == id),
        }
    }

    /// For a command that went through the inbox and is done: did another answer get there first?
    pub fn check_won(&self, state: &State) -> Result<(), Error> {
        let Self::Answer(id, answer) = self else { return Ok(()) };
        let mut calls = state.steps().rev().flat_map(|step| step.calls());
        match calls.find(|call| call.ask.as_ref().is_some_and(|ask| ask.id == *id)) {
            Some(call) if call.answer.as_ref() != Some(answer) => Err(settled(id)),
            _ => Ok(()),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), Error> {
        if self.title.as_ref().is_some_and(|title| title.chars().nth(TITLE_CHARS_MAX).is_some()) {
            return Err(Error::Invalid(format!("a title may have at most {TITLE_CHARS_MAX} characters")));
        }
        check_names(self.agent.as_deref(), self.model.as_ref())?;
        let rules = self.rules.as_deref().unwrap_or_default();
        if self.rule_bytes() > RULES_BYTES_MAX {
            return Err(Error::Invalid(format!("a session's rules may have at most {} KiB", RULES_BYTES_MAX >> 10)));
        }
        spelling::spell_out(rules).map(drop).map_err(Error::Invalid)
    }
}

fn check_names(agent: Option<&str>, model: Option<&ModelKey>) -> Result<(), Error> {
    let names = [
        ("an agent", agent),
        ("a provider", model.map(|key| key.provider.as_str())),
        ("a model", model.map(|key| key.model.as_str())),
    ];
    for (what, name) in names {
        if name.is_some_and(|name| name.len() > NAME_BYTES_MAX) {
            return Err(Error::Invalid(format!("the name of {what} may have at most {NAME_BYTES_MAX} bytes")));
        }
    }
    Ok(())
}

fn settled(id: &AskId) -> Error {
    Error::NotFound(format!("no ask {id} is waiting; it may have been answered already"))
}

fn check_attachments(prompt: &Prompt, state: &State) -> Result<(), Error> {
    let cited = prompt.options.attachments.as_deref().unwrap_or_default();
    if !cited.is_empty() && prompt.options.kind != PromptKind::Turn {
        return Err(Error::Invalid("only a prompt that gets a turn of its own can cite attachments".into()));
    }
    if let Some(id) = cited.iter().find(|id| state.files.attachment(id).is_none()) {
        return Err(Error::NotFound(format!("the session has no attachment {id}")));
    }
    Ok(())
}

impl State {
    pub fn check_idle(&self) -> Result<(), Error> {
        if self.is_busy() {
            return Err(Error::Busy("the session is busy: wait for its turn to end, or abort it".into()));
        }
        Ok(())
    }
}

fn check_answer(subject: &Subject, answer: &Answer) -> Result<(), String> {
    match (subject, answer) {
        (Subject::Approval(approval), Answer::Approve { scope }) => approval.new_rules(scope).map(drop),
        (Subject::Plan(_), Answer::AcceptPlan { mode: Some(Mode::Plan) }) => {
            Err("an accepted plan runs in mode ask, auto or allow, not plan".into())
        }
        (Subject::Questions(questions), Answer::Reply { answers }) => {
            answers.iter().try_for_each(|answer| check_reply(questions, answer))
        }
        (_, Answer::Reject { .. }) | (Subject::Plan(_), Answer::AcceptPlan { .. }) => Ok(()),
        (Subject::Approval(_), _) => Err("this ask is an approval: approve or reject it".into()),
        (Subject::Plan(_), _) => Err("this ask is a plan: accept or reject it".into()),
        (Subject::Questions(_), _) => Err("this ask has questions: answer or reject them".into()),
    }
}

fn check_reply(questions: &[Question], answer: &QuestionAnswer) -> Result<(), String> {
    let id = &answer.question_id;
    let question = questions.iter().find(|it| it.id == *id).ok_or_else(|| format!("no question `{id}` was asked"))?;
    let chosen = &answer.selected_option_ids;
    if let Some(unknown) = chosen.iter().find(|&chosen| !question.options.iter().any(|option| option.id == *chosen)) {
        return Err(format!("question `{id}` has no option `{unknown}`"));
    }
    if chosen.len() > 1 && !question.takes_several() {
        return Err(format!("question `{id}` takes one option"));
    }
    if answer.custom_answer.is_some() && !question.takes_free_form() {
        return Err(format!("question `{id}` takes only its options"));
    }
    Ok(())
}
