//! `apply_patch` as a custom tool of Responses: the model writes the patch as it is, with no JSON around it.
//!
//! Everywhere else such a call has the usual arguments, so a session can change to a model that lacks this.

use serde_json::{Value, json};
use tidecode_core::tool::Spec;

use crate::entry::SettledCall;
use crate::{Model, Quirk};

const TOOL: &str = "apply_patch";
const ARGUMENT: &str = "patch";
/// The arguments of a call that has not ended. They are cut JSON, so half a patch is never applied.
pub const UNFINISHED: &str = r#"{"patch":""#;
const LAST_LINE: &str = "*** End Patch";

/// The `*** Begin Patch` form in Lark, to which the provider holds the model.
const GRAMMAR: &str = r#"start: "*** Begin Patch" LF file+ "*** End Patch" LF?
file: added | deleted | updated
added: "*** Add File: " TEXT LF ("+" TEXT? LF)*
deleted: "*** Delete File: " TEXT LF
updated: "*** Update File: " TEXT LF ("*** Move to: " TEXT LF)? line* ("*** End of File" LF)?
line: ("@@" | " " | "-" | "+") TEXT? LF
TEXT: /[^\n]+/
%import common.LF
"#;

pub fn applies(model: &Model, tool: &str) -> bool {
    tool == TOOL && model.has(Quirk::BeginPatch) && model.has(Quirk::CustomTools)
}

pub fn declaration(tool: &Spec) -> Value {
    json!({
        "type": "custom",
        "name": tool.name,
        "description": format!("{} The input is the patch itself, not JSON.", tool.description),
        "format": {"type": "grammar", "syntax": "lark", "definition": GRAMMAR},
    })
}

pub fn call(call: &SettledCall) -> Value {
    let arguments = call.input();
    let input = arguments[ARGUMENT].as_str().unwrap_or_default();
    json!({"type": "custom_tool_call", "call_id": call.id, "name": call.tool, "input": input})
}

/// The usual arguments for a call's input, unless that was cut off.
pub fn arguments(input: &str, status: Option<&str>) -> Option<String> {
    let is_whole = status == Some("completed") || input.trim_end().ends_with(LAST_LINE);
    is_whole.then(|| json!({ARGUMENT: input}).to_string())
}
