//! The tools that speak to the user or keep the session's own state. Their session carries them out.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::session::{Choice, Plan, Question, SessionAction, Todo};
use tidecode_core::tool::{Class, Label, Parameters, Spec, ToolKind, agreed, invalid, parse_arguments};

use crate::{Context, Job, Prepared, Tool};

const TODOS_MAX: usize = 200;
const QUESTIONS_MAX: usize = 3;
const OPTIONS_MAX: usize = 5;

/// The tools that are of no use where nobody can answer.
pub const NEED_A_PERSON: [&str; 3] = ["question", "plan_enter", "plan_exit"];

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["reason"]))]
struct PlanEnterArguments {}

type ParseAction = fn(Value) -> Result<SessionAction, String>;

struct SessionTool {
    spec: Spec,
    parse: ParseAction,
}

impl Tool for SessionTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::Effect
    }

    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let job = Job::Session((self.parse)(arguments.clone())?);
        Ok(Prepared { intent: Intent::of_use(&self.spec.name, self.spec.permission, "*".into(), arguments), job })
    }
}

/// todowrite, question, plan_enter and plan_exit.
pub fn tools() -> Vec<Arc<dyn Tool>> {
    static TOOLS: LazyLock<Vec<Arc<dyn Tool>>> = LazyLock::new(|| {
        vec![
            tool::<TodoArguments>(
                Permission::TodoWrite,
                "Replace your to-do list, for multi-step work.",
                Label::new(ToolKind::Think, "Update the to-do list", ["Update the tasks", "Updated the tasks"], ""),
                todos,
            ),
            tool::<QuestionArguments>(
                Permission::Question,
                "Ask the user.",
                Label::new(ToolKind::Question, "Ask you", ["Question", "Question"], ""),
                questions,
            ),
            tool::<PlanEnterArguments>(
                Permission::PlanEnter,
                "Enter read-only plan mode, for a large or unclear task.",
                Label::new(ToolKind::SwitchMode, "Enter plan mode", ["Start planning", "Started planning"], ""),
                |arguments| parse_arguments(arguments).map(|PlanEnterArguments {}| SessionAction::EnterPlan),
            ),
            tool::<Plan>(
                Permission::PlanExit,
                "Propose a Markdown plan, to leave plan mode.",
                Label::new(ToolKind::SwitchMode, "Plan:", ["Propose a plan", "Proposed a plan"], "title"),
                plan,
            ),
        ]
    });
    TOOLS.clone()
}

/// Each of these tools is named after its permission.
fn tool<T: JsonSchema + 'static>(
    permission: Permission,
    description: &str,
    label: Label,
    parse: ParseAction,
) -> Arc<dyn Tool> {
    Arc::new(SessionTool {
        spec: Spec::new(permission.name(), description, Parameters::of::<T>(), permission, label),
        parse,
    })
}

fn require(holds: bool, rule: impl std::fmt::Display) -> Result<(), String> {
    if holds { Ok(()) } else { Err(invalid(rule)) }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["explanation"]))]
struct TodoArguments {
    #[schemars(length(max = TODOS_MAX), extend("aliases" = ["plan"]))]
    todos: Vec<GivenTodo>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["id", "active_form"]))]
struct GivenTodo {
    #[schemars(extend("aliases" = ["step", "description"]))]
    content: String,
    #[schemars(extend("enum" = ["pending", "in_progress", "completed", "cancelled"]))]
    status: String,
    #[schemars(extend("unlisted" = true, "enum" = ["high", "medium", "low"]))]
    priority: Option<String>,
}

fn todos(arguments: Value) -> Result<SessionAction, String> {
    let TodoArguments { todos } = parse_arguments(arguments)?;
    require(todos.len() <= TODOS_MAX, format_args!("the list holds at most {TODOS_MAX} items"))?;
    let todo = |GivenTodo { content, status, priority }| Todo {
        content,
        status,
        priority: priority.unwrap_or("medium".into()),
    };
    Ok(SessionAction::SetTodos(todos.into_iter().map(todo).collect()))
}

#[derive(Deserialize, JsonSchema)]
struct GivenQuestion {
    #[schemars(extend("unlisted" = true))]
    id: Option<String>,
    #[serde(default)]
    #[schemars(extend("unlisted" = true))]
    header: String,
    question: String,
    #[schemars(extend("unlisted" = true))]
    question_type: Option<String>,
    #[schemars(extend("aliases" = ["multiple"]))]
    multi_select: Option<bool>,
    #[schemars(extend("unlisted" = true, "aliases" = ["custom"]))]
    allow_free_form: Option<bool>,
    #[serde(default)]
    #[schemars(length(max = OPTIONS_MAX))]
    options: Vec<GivenOption>,
}

#[derive(Deserialize, JsonSchema)]
struct GivenOption {
    #[schemars(extend("unlisted" = true))]
    id: Option<String>,
    label: String,
    description: Option<String>,
}

impl GivenQuestion {
    /// Ids may be left out. Its number stands in for a question's, and its label for an option's.
    fn complete(self, number: usize) -> Result<Question, String> {
        let Self { id, question, header, question_type, multi_select, allow_free_form, options } = self;
        let by_type = match question_type.as_deref() {
            None => None,
            Some("single" | "single_select") => Some(false),
            Some("multi_select") => Some(true),
            Some(_) => return Err(invalid("`question_type` is single_select or multi_select")),
        };
        let takes_several = agreed(["question_type", "multi_select"], by_type, multi_select)? == Some(true);
        let question_type = if takes_several { Some("multi_select".to_owned()) } else { question_type };
        let choice =
            |GivenOption { id, label, description }| Choice { id: id.unwrap_or(label.clone()), label, description };
        let options: Vec<Choice> = options.into_iter().map(choice).collect();
        require(!question.trim().is_empty(), "a `question` is empty")?;
        require(options.len() <= OPTIONS_MAX, format_args!("a question has at most {OPTIONS_MAX} options"))?;
        require(are_distinct(options.iter().map(|option| &option.id)), "each option needs an `id` of its own")?;
        let id = id.unwrap_or_else(|| format!("q{number}"));
        Ok(Question { id, question, header, question_type, allow_free_form, options })
    }
}

#[derive(Deserialize, JsonSchema)]
struct QuestionArguments {
    #[schemars(length(max = QUESTIONS_MAX))]
    questions: Vec<GivenQuestion>,
}

fn questions(arguments: Value) -> Result<SessionAction, String> {
    let QuestionArguments { questions } = parse_arguments(arguments)?;
    require((1..=QUESTIONS_MAX).contains(&questions.len()), format_args!("ask 1 to {QUESTIONS_MAX} questions"))?;
    let questions = (1..).zip(questions).map(|(number, given)| given.complete(number));
    let questions: Vec<Question> = questions.collect::<Result<_, _>>()?;
    require(are_distinct(questions.iter().map(|question| &question.id)), "each question needs an `id` of its own")?;
    Ok(SessionAction::AskQuestions(questions))
}

fn are_distinct<'a>(mut ids: impl Iterator<Item = &'a String>) -> bool {
    let mut seen = HashSet::new();
    ids.all(|id| !id.is_empty() && seen.insert(id))
}

fn plan(arguments: Value) -> Result<SessionAction, String> {
    let plan: Plan = parse_arguments(arguments)?;
    for (name, text) in [("title", &plan.title), ("plan", &plan.plan)] {
        require(!text.trim().is_empty(), format_args!("`{name}` is empty"))?;
    }
    Ok(SessionAction::ProposePlan(plan))
}
