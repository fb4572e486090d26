//! Recognises a call that a model wrote as text, as happens where its server has no parser for calls.
//!
//! Such a call is never run: text may quote a file or a web page, and cannot be told from the model's own will.

use serde_json::{Deserializer, Value};

use super::unfenced;

/// How the chat templates of open models start a call.
const OPENINGS: [&str; 10] = [
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "<|tool_call",
    "<|python_tag|>",
    "<｜tool▁call",
    "<｜DSML｜",
    "[TOOL_CALLS]",
];

/// Whether `text` is nothing but calls in JSON, or ends with a call in a template's markup.
pub fn is_written_call(text: &str, is_tool: impl Fn(&str) -> bool) -> bool {
    ends_with_markup(text.trim()) || is_only_json_calls(unfenced(text.trim()), &is_tool)
}

/// Markup in a code block, within a line or before more prose is a quotation.
fn ends_with_markup(text: &str) -> bool {
    if !text.ends_with(['>', '}', ']']) {
        return false;
    }
    let mut is_fenced = false;
    for line in text.lines().map(str::trim_start) {
        is_fenced ^= line.starts_with("```");
        if !is_fenced && OPENINGS.iter().any(|opening| line.starts_with(opening)) {
            return true;
        }
    }
    false
}

fn is_only_json_calls(text: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let mut values = Deserializer::from_str(text).into_iter::<Value>();
    text.starts_with(['{', '[']) && values.all(|value| value.is_ok_and(|value| is_call(&value, is_tool)))
}

fn is_call(value: &Value, is_tool: &dyn Fn(&str) -> bool) -> bool {
    if let Some(calls) = value.get("tool_calls").unwrap_or(value).as_array() {
        return !calls.is_empty() && calls.iter().all(|call| is_call(call, is_tool));
    }
    let call = value.get("function").unwrap_or(value);
    let has_arguments = ["arguments", "parameters"].iter().any(|field| call.get(field).is_some());
    has_arguments && call["name"].as_str().is_some_and(is_tool)
}
