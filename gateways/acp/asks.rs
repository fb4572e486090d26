//! Putting an ask to the editor's user: as a permission request, or as a form where the editor has forms.
//!
//! Some editors show only a request's title, and label and bind its options by kind, not by name. So those get no two
//! options of one kind, and a request's title says all that is being decided.
//!
//! Dropping one of these futures sends `$/cancel_request`, which takes the prompt off the screen.

use std::collections::BTreeMap;
use std::path::Path;

use agent_client_protocol::v1::schema::{
    CreateElicitationRequest, ElicitationAction, ElicitationContentValue as Filled, ElicitationFormMode,
    ElicitationSchema, ElicitationSessionScope, EnumOption, MultiSelectPropertySchema, PermissionOption,
    PermissionOptionId, PermissionOptionKind as Kind, RequestPermissionOutcome, RequestPermissionRequest,
    SessionUpdate, StringPropertySchema, ToolCall, ToolCallUpdate, ToolCallUpdateFields,
};
use agent_client_protocol::{Error, is_incoming_transport_closed};
use serde_json::json;
use tidecode_core::permission::{Approval, ApprovalChoice, Lifetime, Mode};
use tidecode_core::session::{Answer, Ask, AskId, Plan, Question, QuestionAnswer, Scope, SessionId, Subject};

use crate::client::EditorClient;
use crate::dialect::wire_id;
use crate::{approval, calls};

const NO_FORMS: &str = "this editor can only offer choices. Ask in your reply instead, and end your turn";
const OWN_PREFIX: &str = "prefix";
const NO: Answer = Answer::reject(None);

/// The ways to answer a plan.
const DECISIONS: [(&str, &str, Kind, Option<Mode>); 3] = [
    ("auto", "Accept, and edit without asking", Kind::AllowAlways, Some(Mode::Auto)),
    ("ask", "Accept, and ask before each edit", Kind::AllowOnce, Some(Mode::Ask)),
    ("reject", "Keep planning", Kind::RejectOnce, None),
];
const PLAN_KINDS: &str = "Accept once to be asked before each edit, or always to let edits run without asking.";

/// Why the user gave no answer.
pub enum Unanswered {
    /// They cancelled the turn.
    Cancelled,
    /// The editor has gone. Another process may still answer.
    Gone,
    Failed(String),
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        if is_incoming_transport_closed(&error) { Self::Gone } else { Self::Failed(error.to_string()) }
    }
}

/// Whether the ask is a subagent's, shown in this session for it.
pub fn is_relayed(ask: &AskId, session: &SessionId) -> bool {
    ask.session().as_ref() != Some(session)
}

pub struct Asking<'a> {
    client: &'a EditorClient,
    session: &'a SessionId,
    directory: &'a Path,
    ask: &'a Ask,
    call: ToolCall,
}

impl<'a> Asking<'a> {
    pub fn new(client: &'a EditorClient, session: &'a SessionId, directory: &'a Path, ask: &'a Ask) -> Self {
        let id = if is_relayed(&ask.id, session) { ask.id.as_str() } else { ask.call_id.as_str() };
        let call = match &ask.subject {
            Subject::Approval(approval) => approval::describe(id, approval, directory),
            Subject::Plan(plan) => calls::outline(id, "plan_exit", None, json!(plan), directory),
            Subject::Questions(questions) => {
                calls::outline(id, "question", None, json!({ "questions": questions }), directory)
            }
        };
        Self { client, session, directory, ask, call }
    }

    /// The update that shows a subagent's call, which the editor has not heard of.
    pub fn introduction(&self) -> Option<SessionUpdate> {
        is_relayed(&self.ask.id, self.session).then(|| SessionUpdate::ToolCall(self.call.clone()))
    }

    pub async fn put(&self) -> Result<Answer, Unanswered> {
        match &self.ask.subject {
            Subject::Approval(approval) => self.approval(approval).await,
            Subject::Plan(plan) if self.client.has_forms() => self.plan_form(plan).await,
            Subject::Plan(plan) => self.plan_choice(plan).await,
            Subject::Questions(questions) if self.client.has_forms() => self.question_form(questions).await,
            Subject::Questions(questions) => self.question_choices(questions).await,
        }
    }

    /// The id of the option that the user picked.
    async fn choose(&self, call: ToolCallUpdate, options: Vec<PermissionOption>) -> Result<String, Unanswered> {
        let request = RequestPermissionRequest::new(wire_id(self.session), call, options.clone());
        match self.client.link.send_request(request).block_task().await?.outcome {
            RequestPermissionOutcome::Selected(chosen) if options.iter().any(|it| it.option_id == chosen.option_id) => {
                Ok(chosen.option_id.to_string())
            }
            RequestPermissionOutcome::Cancelled => Err(Unanswered::Cancelled),
            _ => Err(Unanswered::Failed("it chose an option that was not offered".into())),
        }
    }

    /// `None` if the user put the form aside.
    async fn fill(&self, message: String, form: ElicitationSchema) -> Result<Option<Form>, Unanswered> {
        let scope = ElicitationSessionScope::new(wire_id(self.session)).tool_call_id(self.call.tool_call_id.clone());
        let request = CreateElicitationRequest::new(ElicitationFormMode::new(scope, form), message);
        Ok(match self.client.link.send_request(request).block_task().await?.action {
            ElicitationAction::Accept(accepted) => Some(Form(accepted.content.unwrap_or_default())),
            _ => None,
        })
    }

    async fn approval(&self, approval: &Approval) -> Result<Answer, Unanswered> {
        let (always, mut wider): (Vec<_>, Vec<_>) =
            approval.choices(self.directory).into_iter().partition(|choice| choice.scope == Scope::Always);
        wider.retain(|_| self.client.shows_option_names() && !always.is_empty());
        // An editor's key for "always" takes the first or the last of these, so neither may be a wide grant.
        let narrowest = approval.grants.first().map(|grant| Scope::Grant(grant.scope));
        wider.sort_by_key(|choice| Some(&choice.scope) == narrowest.as_ref());
        let mut answers = vec![(option("once", "Allow once", Kind::AllowOnce), Answer::Approve { scope: Scope::Once })];
        for (number, ApprovalChoice { scope, lifetime, covers }) in always.into_iter().chain(wider).enumerate() {
            let (id, verb) = match lifetime {
                _ if scope == Scope::Always => ("always".to_owned(), "Always allow"),
                Lifetime::Reply | Lifetime::Session => (format!("grant-{number}"), "Allow"),
                Lifetime::Project | Lifetime::AllProjects => (format!("grant-{number}"), "Always allow"),
            };
            let name = format!("{verb} {}: {covers}", lifetime.words());
            answers.push((option(&id, &name, Kind::AllowAlways), Answer::Approve { scope }));
        }
        answers.push((option("reject", "Reject", Kind::RejectOnce), NO));
        let mut options: Vec<_> = answers.iter().map(|(option, _)| option.clone()).collect();
        if approval.prefix.is_some() && self.client.shows_option_names() && self.client.has_forms() {
            options.insert(2, option(OWN_PREFIX, "Allow a prefix of your own…", Kind::AllowAlways));
        }
        loop {
            let chosen = self.choose(self.call.clone().into(), options.clone()).await?;
            if let Some((_, answer)) = answers.iter().find(|(option, _)| option.option_id.to_string() == chosen) {
                return Ok(answer.clone());
            }
            if let Some(scope) = self.own_prefix(approval).await? {
                return Ok(Answer::Approve { scope });
            }
        }
    }

    /// `None` if the user put the form aside.
    async fn own_prefix(&self, approval: &Approval) -> Result<Option<Scope>, Unanswered> {
        let mut message = "Allow every command that starts with these words.".to_owned();
        loop {
            let prefix = StringPropertySchema::new().title("Prefix").default_value(approval.prefix.clone());
            let lifetimes =
                vec![EnumOption::new("session", "In this session"), EnumOption::new("project", "In this project")];
            let lifetime = StringPropertySchema::new().title("Where").one_of(lifetimes);
            let form = ElicitationSchema::new().property("prefix", prefix, true).property("lifetime", lifetime, true);
            let Some(mut form) = self.fill(message, form).await? else { return Ok(None) };
            let prefix = form.take("prefix").pop().unwrap_or_default();
            let scope = Scope::Prefix { prefix, save: form.take("lifetime") == ["project"] };
            match approval.new_rules(&scope) {
                Ok(_) => return Ok(Some(scope)),
                Err(fault) => message = format!("That was not taken: {fault}."),
            }
        }
    }

    async fn plan_choice(&self, Plan { plan, .. }: &Plan) -> Result<Answer, Unanswered> {
        let options = DECISIONS.map(|(id, name, kind, _)| option(id, name, kind));
        let mut call = self.call.clone();
        call.title = format!("{}\n\n{plan}\n\n{PLAN_KINDS}", call.title);
        Ok(decide(Some(self.choose(call.into(), options.into()).await?), None))
    }

    async fn plan_form(&self, Plan { title, plan }: &Plan) -> Result<Answer, Unanswered> {
        let decisions = Vec::from(DECISIONS.map(|(id, name, ..)| EnumOption::new(id, name)));
        let form = ElicitationSchema::new()
            .property("decision", StringPropertySchema::new().title("Decision").one_of(decisions), true)
            .property("feedback", StringPropertySchema::new().title("What to change, if it keeps planning"), false);
        let form = self.fill(format!("{title}\n\n{plan}"), form).await?;
        Ok(form.map_or(NO, |mut form| decide(form.take("decision").pop(), form.take("feedback").pop())))
    }

    /// Each question has a field for its options, a field for the user's own words, or both.
    async fn question_form(&self, questions: &[Question]) -> Result<Answer, Unanswered> {
        let mut form = ElicitationSchema::new();
        for (number, question) in (1..).zip(questions) {
            let title = question.question.as_str();
            let name = format!("q{number}");
            let choices = question.options.iter();
            let choices = choices.map(|it| EnumOption::new(&it.id, &it.label).description(it.description.clone()));
            let choices: Vec<_> = choices.collect();
            let words =
                StringPropertySchema::new().title(if choices.is_empty() { title } else { "Or your own answer" });
            form = match (choices.is_empty(), question.takes_several()) {
                (true, _) => form,
                (_, true) => form.property(&name, MultiSelectPropertySchema::titled(choices).title(title), false),
                (_, false) => form.property(&name, StringPropertySchema::new().title(title).one_of(choices), false),
            };
            if question.takes_free_form() {
                form = form.property(format!("{name}_text"), words, false);
            }
        }
        let texts: Vec<_> = questions.iter().map(|question| question.question.as_str()).collect();
        let message = format!("{}\n\nA question that you leave empty is skipped.", texts.join("\n"));
        let Some(mut form) = self.fill(message, form).await? else { return Ok(NO) };
        let answers = (1..).zip(questions).map(|(number, question)| QuestionAnswer {
            question_id: question.id.clone(),
            selected_option_ids: form.take(&format!("q{number}")),
            custom_answer: form.take(&format!("q{number}_text")).pop(),
        });
        Ok(Answer::Reply { answers: answers.collect() })
    }

    async fn question_choices(&self, questions: &[Question]) -> Result<Answer, Unanswered> {
        if questions.iter().any(|question| question.options.is_empty()) {
            return Ok(Answer::unattended(NO_FORMS));
        }
        let mut answers = Vec::new();
        for question in questions {
            let selected_option_ids = self.offer_in_turn(question).await?;
            answers.push(QuestionAnswer { question_id: question.id.clone(), selected_option_ids, custom_answer: None });
        }
        Ok(Answer::Reply { answers })
    }

    /// One permission request for each option, to take it or leave it. Returns the ids of those taken.
    async fn offer_in_turn(&self, question: &Question) -> Result<Vec<String>, Unanswered> {
        let mut taken = Vec::new();
        for (at, choice) in question.options.iter().enumerate() {
            let id = format!("option:{}", choice.id);
            let options = vec![
                option(&id, &choice.label, Kind::AllowOnce),
                option("skip", &format!("Not {}", choice.label), Kind::RejectOnce),
            ];
            let text = offer(question, at);
            let fields = ToolCallUpdateFields::new().title(text.clone()).content(vec![text.into()]);
            if self.choose(ToolCallUpdate::new(self.call.tool_call_id.clone(), fields), options).await? == id {
                taken.push(choice.id.clone());
                if !question.takes_several() {
                    break;
                }
            }
        }
        Ok(taken)
    }
}

/// For the option at `at`: a first line that asks for a yes or a no, and then all that can be chosen.
fn offer(question: &Question, at: usize) -> String {
    let count = question.options.len();
    let mut text =
        format!("{} Answer \"{}\"? ({} of {count})\n", question.question, question.options[at].label, at + 1);
    for (number, choice) in (1..).zip(&question.options) {
        let description = choice.description.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
        text.push_str(&format!("\n{number}. {}{description}", choice.label));
    }
    text + match (question.takes_several(), at + 1 == count) {
        (true, _) => "\n\nAccept each one that applies. Rejecting them all skips the question.",
        (false, false) => "\n\nRejecting this one offers the next.",
        (false, true) => "\n\nRejecting this one skips the question.",
    }
}

fn option(id: &str, name: &str, kind: Kind) -> PermissionOption {
    PermissionOption::new(PermissionOptionId::new(id), name, kind)
}

fn decide(decision: Option<String>, reason: Option<String>) -> Answer {
    match DECISIONS.iter().find(|(id, ..)| decision.as_deref() == Some(id)) {
        Some(&(.., mode @ Some(_))) => Answer::AcceptPlan { mode },
        _ => Answer::reject(reason),
    }
}

/// What the user filled in.
struct Form(BTreeMap<String, Filled>);

impl Form {
    /// The field's values that are not blank.
    fn take(&mut self, field: &str) -> Vec<String> {
        let mut values = match self.0.remove(field) {
            Some(Filled::String(value)) => vec![value],
            Some(Filled::StringArray(values)) => values,
            _ => Vec::new(),
        };
        values.retain(|value| !value.trim().is_empty());
        values
    }
}
