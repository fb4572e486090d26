//! A server's questions to the user, as an ask of the session whose call it is working on.

use serde_json::{Map, Value, json};
use tidecode_core::reveal;
use tidecode_core::session::{Answer, Question, QuestionAnswer, SessionId, Subject};
use tidecode_core::tool::Progress;
use tidecode_exec::CallControl;

use super::form::{FormField, choice, shown};

const FIELDS_MAX: usize = 32;
/// How often a field is asked for while its answer does not fit.
const TRIES_MAX: usize = 3;
const URL_BYTES_MAX: usize = 4096;
const CONFIRM: &str = "confirm";

/// Who follows a request. The default is nobody.
#[derive(Default)]
pub struct Audience {
    control: Option<CallControl>,
    pub session: Option<SessionId>,
    /// Why a question got no answer, for the model.
    pub unanswered: Option<String>,
}

enum NoAnswer {
    Declined,
    /// The user made no choice, for this reason.
    Cancelled(String),
}

impl Audience {
    pub fn of(session: SessionId, control: CallControl) -> Self {
        Self { control: Some(control), session: Some(session), unanswered: None }
    }

    pub fn show_progress(&self, line: String) {
        if let Some(control) = &self.control {
            (control.report)(Progress::Tail(line));
        }
    }

    pub fn has_refused(&self) -> bool {
        self.unanswered.is_some()
    }

    /// The result of `elicitation/create`.
    pub async fn elicit(&mut self, server: &str, params: &Value) -> Value {
        let lead = format!("MCP server {server} asks: {}", shown(&params["message"]).unwrap_or_default());
        let answered = match params["mode"].as_str() {
            Some("url") => self.visit(lead, &params["url"]).await.map(|()| json!({ "action": "accept" })),
            _ => {
                let content = self.fill(server, lead, &params["requestedSchema"]).await;
                content.map(|content| json!({ "action": "accept", "content": content }))
            }
        };
        answered.unwrap_or_else(|no| {
            let (action, reason) = match no {
                NoAnswer::Declined => ("decline", "the user declined".into()),
                NoAnswer::Cancelled(reason) => ("cancel", reason),
            };
            self.unanswered = Some(reason);
            json!({ "action": action })
        })
    }

    /// The page is never opened or fetched from here: the user sees its address, and decides.
    async fn visit(&mut self, lead: String, url: &Value) -> Result<(), NoAnswer> {
        let url = url.as_str().and_then(|url| reqwest::Url::parse(url).ok());
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https") && url.as_str().len() <= URL_BYTES_MAX);
        let url = url.ok_or_else(|| NoAnswer::Cancelled("it named no usable web address".into()))?;
        let host = url.host_str().unwrap_or_default();
        self.confirm(format!("{lead}\nIf you trust {host}, open this page in a browser:\n{url}"), "I have done so")
            .await
    }

    async fn confirm(&mut self, question: String, yes: &str) -> Result<(), NoAnswer> {
        let question = Question {
            id: CONFIRM.into(),
            question,
            header: String::new(),
            question_type: None,
            allow_free_form: Some(false),
            options: vec![choice(CONFIRM, yes, None)],
        };
        let answers = self.ask(vec![question]).await?;
        let is_confirmed = answers.iter().any(|answer| !answer.selected_option_ids.is_empty());
        if is_confirmed { Ok(()) } else { Err(NoAnswer::Declined) }
    }

    async fn fill(&mut self, server: &str, lead: String, schema: &Value) -> Result<Map<String, Value>, NoAnswer> {
        let fields = FormField::all(schema);
        let mut content = Map::new();
        if fields.is_empty() {
            return self.confirm(lead, "Yes").await.map(|()| content);
        }
        if fields.len() > FIELDS_MAX {
            return Err(NoAnswer::Cancelled(format!("its form has more than {FIELDS_MAX} fields")));
        }
        let mut open: Vec<(&FormField, Option<String>)> = fields.iter().map(|field| (field, None)).collect();
        for _ in 0..TRIES_MAX {
            let mut questions: Vec<_> = open.iter().map(|(field, fault)| field.question(fault.as_deref())).collect();
            questions[0].question = format!("{lead}\n{}", questions[0].question);
            for question in &mut questions {
                question.header = reveal::line(server);
            }
            let answers = self.ask(questions).await?;
            for (field, _) in std::mem::take(&mut open) {
                match field.value(&answers) {
                    Ok(value) => content.extend(value.map(|value| (field.name.to_owned(), value))),
                    Err(fault) => open.push((field, Some(fault))),
                }
            }
            if open.is_empty() {
                return Ok(content);
            }
        }
        Err(NoAnswer::Cancelled(format!("the answers did not fit its form in {TRIES_MAX} tries")))
    }

    async fn ask(&mut self, questions: Vec<Question>) -> Result<Vec<QuestionAnswer>, NoAnswer> {
        let nobody = || NoAnswer::Cancelled("nobody can be asked".into());
        let asker = &self.control.as_ref().ok_or_else(nobody)?.asker;
        match asker.ask(Subject::Questions(questions)).await.ok_or_else(nobody)? {
            Answer::Reply { answers } => Ok(answers),
            Answer::Reject { reason: Some(reason), .. } => Err(NoAnswer::Cancelled(reason)),
            _ => Err(NoAnswer::Declined),
        }
    }
}
