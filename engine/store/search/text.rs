//! What a search can find in a session.

use serde_json::Value;
use tidecode_core::session::{Answer, Call, Message, Part, State, typed_text};
use tidecode_core::tool::ToolKind;

/// A search reads a session a part at a time, until it has found every word.
const PART_BYTES: usize = 16 << 10;

/// The messages that are not undone, the queued prompts and the title. The title is last, so that the earlier
/// parts stay as they are while the session grows.
pub(super) fn parts(state: &State) -> Vec<String> {
    let mut text = String::new();
    for message in &state.messages[..state.not_undone()] {
        match message {
            Message::User(user) => add(&mut text, &typed_text(&user.content)),
            Message::Step(step) => {
                for part in &step.parts {
                    match part {
                        Part::Text(prose) => add(&mut text, &prose.text),
                        Part::Call(call) => add_call(&mut text, call),
                        Part::Reasoning(_) => {}
                    }
                }
            }
            // It may quote messages that were removed since.
            Message::Summary(_) => {}
        }
    }
    for queued in &state.queue {
        add(&mut text, &typed_text(&queued.prompt.content));
    }
    add(&mut text, state.summary.settings.title.as_deref().unwrap_or_default());
    split(&text)
}

/// Commands, plans, questions and to-do lists are all arguments.
fn add_call(text: &mut String, call: &Call) {
    // The arguments of an edit are the contents of files, which were not said to anybody.
    if call.kind() == ToolKind::Edit {
        add(text, call.outcome.as_ref().map_or("", |outcome| &outcome.title));
    } else if let Ok(arguments) = serde_json::from_str(&call.arguments) {
        add_strings(text, &arguments);
    }
    match &call.answer {
        Some(Answer::Reject { reason: Some(reason), .. }) => add(text, reason),
        Some(Answer::Reply { answers }) => {
            for typed in answers.iter().filter_map(|answer| answer.custom_answer.as_ref()) {
                add(text, typed);
            }
        }
        _ => {}
    }
}

fn add_strings(text: &mut String, value: &Value) {
    match value {
        Value::String(string) => add(text, string),
        Value::Array(items) => {
            for item in items {
                add_strings(text, item);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                add_strings(text, field);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn add(text: &mut String, piece: &str) {
    for word in words(piece) {
        text.push_str(word);
        text.push(' ');
    }
}

/// NUL counts as a space, since PostgreSQL's text cannot hold it.
pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| character.is_whitespace() || character == '\0').filter(|word| !word.is_empty())
}

/// Cuts after spaces only, so that no word lies across two parts. An empty text has one part too.
fn split(mut text: &str) -> Vec<String> {
    let mut parts = Vec::new();
    while parts.is_empty() || !text.is_empty() {
        let least = text.floor_char_boundary(PART_BYTES);
        let end = text[least..].find(' ').map_or(text.len(), |space| least + space + 1);
        parts.push(text[..end].to_owned());
        text = &text[end..];
    }
    parts
}
