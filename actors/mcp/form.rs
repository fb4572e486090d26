//! The fields of a server's form as questions, and their answers as the values that it wants.

use serde_json::{Number, Value};
use tidecode_core::reveal;
use tidecode_core::session::{Choice, Question, QuestionAnswer};

const TEXT_CHARS_MAX: usize = 2000;
const OPTIONS_MAX: usize = 256;
const DEFAULT: &str = "default";
const EMPTY: &str = "empty";

pub struct FormField<'a> {
    pub name: &'a str,
    schema: &'a Value,
    is_required: bool,
    /// The values to choose from, each with its label. Without any, the value is typed.
    options: Vec<(Value, String)>,
}

/// A server's text, fit for a screen.
pub fn shown(text: &Value) -> Option<String> {
    let text = text.as_str().map(str::trim).filter(|text| !text.is_empty())?;
    let mut characters = text.chars();
    let mut start: String = characters.by_ref().take(TEXT_CHARS_MAX).collect();
    start.extend(characters.next().map(|_| '…'));
    Some(reveal::text(&start).to_string())
}

pub fn choice(id: &str, label: &str, description: Option<&str>) -> Choice {
    Choice { id: id.into(), label: reveal::line(label), description: description.map(str::to_owned) }
}

fn label(value: &Value) -> String {
    shown(value).unwrap_or_else(|| value.to_string())
}

fn options(schema: &Value) -> Vec<(Value, String)> {
    if schema["type"] == "boolean" {
        return vec![(true.into(), "Yes".into()), (false.into(), "No".into())];
    }
    let schema = schema.get("items").unwrap_or(schema);
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let plain = list("enum").enumerate().map(|(at, value)| (value, &schema["enumNames"][at]));
    let titled = list("oneOf").chain(list("anyOf")).map(|option| (&option["const"], &option["title"]));
    let labelled =
        plain.chain(titled).map(|(value, title)| (value.clone(), shown(title).unwrap_or_else(|| label(value))));
    labelled.take(OPTIONS_MAX).collect()
}

impl<'a> FormField<'a> {
    pub fn all(form: &'a Value) -> Vec<Self> {
        let is_required = |name: &str| form["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let properties = form["properties"].as_object().into_iter().flatten();
        properties
            .map(|(name, schema)| Self { name, schema, is_required: is_required(name), options: options(schema) })
            .collect()
    }

    fn takes_several(&self) -> bool {
        self.schema["type"] == "array"
    }

    fn default(&self) -> Option<&Value> {
        self.schema.get("default").filter(|default| !default.is_null())
    }

    /// `fault` is what was wrong with the last answer.
    pub fn question(&self, fault: Option<&str>) -> Question {
        let mut text = shown(&self.schema["title"]).unwrap_or_else(|| label(&self.name.into()));
        text.extend(shown(&self.schema["description"]).map(|description| format!(": {description}")));
        text.extend(shown(&self.schema["format"]).map(|format| format!(" ({format})")));
        text.extend(fault.map(|fault| format!("\nThat did not fit: {fault}.")));
        let is_default = |value: &Value| {
            self.default().is_some_and(|it| it == value || it.as_array().is_some_and(|all| all.contains(value)))
        };
        let listed = self.options.iter().enumerate();
        let mut options: Vec<_> = listed
            .map(|(at, (value, label))| choice(&at.to_string(), label, is_default(value).then_some("The default")))
            .collect();
        // As options, these also work where a question cannot be skipped, or nothing can be typed.
        match self.default() {
            Some(default) if options.is_empty() => options.push(choice(DEFAULT, &label(default), Some("The default"))),
            None if !self.is_required && !self.takes_several() => options.push(choice(EMPTY, "Leave empty", None)),
            _ => {}
        }
        Question {
            id: self.name.into(),
            question: text,
            header: String::new(),
            question_type: Some(if self.takes_several() { "multi_select" } else { "single_select" }.into()),
            allow_free_form: Some(self.options.is_empty()),
            options,
        }
    }

    /// A skipped question gives the default, if there is one. An error says what does not fit.
    pub fn value(&self, answers: &[QuestionAnswer]) -> Result<Option<Value>, String> {
        let answer = answers.iter().find(|answer| answer.question_id == self.name);
        let typed = answer.and_then(|answer| answer.custom_answer.as_deref()).filter(|text| !text.trim().is_empty());
        let ids = answer.into_iter().flat_map(|answer| &answer.selected_option_ids);
        let mut chosen: Vec<_> =
            ids.filter_map(|id| Some(self.options.get(id.parse::<usize>().ok()?)?.0.clone())).collect();
        if let Some(text) = typed {
            return self.parse(text.trim()).map(Some);
        }
        if chosen.is_empty() && (self.default().is_some() || !self.is_required) {
            return Ok(self.default().cloned());
        }
        if self.takes_several() {
            self.check_range(chosen.len() as f64, ["minItems", "maxItems"], " choices")?;
            return Ok(Some(chosen.into()));
        }
        chosen.pop().map(Some).ok_or_else(|| "it needs an answer".into())
    }

    fn parse(&self, text: &str) -> Result<Value, String> {
        let number = match self.schema["type"].as_str() {
            Some("integer") => text.parse::<i64>().map(Number::from).map_err(|_| "it must be a whole number")?,
            Some("number") => text.parse::<Number>().map_err(|_| "it must be a number")?,
            _ => {
                self.check_range(text.chars().count() as f64, ["minLength", "maxLength"], " characters")?;
                return Ok(text.into());
            }
        };
        self.check_range(number.as_f64().unwrap_or_default(), ["minimum", "maximum"], "")?;
        Ok(number.into())
    }

    fn check_range(&self, amount: f64, [least, most]: [&str; 2], unit: &str) -> Result<(), String> {
        match (self.schema[least].as_f64(), self.schema[most].as_f64()) {
            (Some(least), _) if amount < least => Err(format!("it must be at least {least}{unit}")),
            (_, Some(most)) if amount > most => Err(format!("it must be at most {most}{unit}")),
            _ => Ok(()),
        }
    }
}
