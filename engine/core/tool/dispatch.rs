//! A call of `call_tool`, which stands for a call of the tool that it names: an MCP server's, or one that was added
//! in mid-session.

use serde_json::Value;

use super::spelling::respelled;
use super::{Spec, find, repair_arguments};
use crate::json::{VALUE_DEPTH_MAX, too_deep_at};

pub const CALL_TOOL: &str = "call_tool";
/// How the name of every MCP tool starts.
const MCP_PREFIX: &str = "mcp__";

/// The first of each is in the schema. Models know the others from other agents.
const NAME_KEYS: [&str; 3] = ["name", "tool", "tool_name"];
const ARGUMENT_KEYS: [&str; 4] = ["arguments", "args", "input", "parameters"];

pub fn is_mcp_name(name: &str) -> bool {
    name.get(..MCP_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(MCP_PREFIX))
}

#[derive(Debug, PartialEq)]
pub struct Dispatch {
    pub tool: String,
    /// The tool's arguments, a JSON object.
    pub arguments: String,
    /// The arguments of `call_tool`, a JSON object.
    pub written: String,
}

impl Dispatch {
    /// `None` if these arguments of `call_tool` are wrong. That tool then says why.
    pub fn parse(text: &str, added: &[Spec]) -> Option<Self> {
        let written = repair_arguments(text).ok().filter(|it| too_deep_at(it.as_bytes(), VALUE_DEPTH_MAX).is_none())?;
        let given: Value = serde_json::from_str(&written).ok()?;
        let name = Self::tool_in(&given)?;
        let arguments = Self::arguments_in(&given).ok()?;
        let Some(spec) = find(added.iter(), name).map(|at| &added[at]) else {
            return is_mcp_name(name).then(|| Self { tool: name.to_owned(), arguments, written });
        };
        // Hooks and screens know one spelling of a built-in tool's arguments.
        let arguments = spec.accepts.as_ref().and_then(|accepts| respelled(accepts, &arguments)).unwrap_or(arguments);
        Some(Self { tool: spec.name.clone(), arguments, written })
    }

    pub fn tool_in(given: &Value) -> Option<&str> {
        NAME_KEYS.iter().find_map(|key| given[key].as_str()).map(str::trim)
    }

    /// They may be an object, or a string that holds one.
    pub fn arguments_in(given: &Value) -> Result<String, String> {
        let first_of = |keys: &[&'static str]| keys.iter().copied().find(|key| !given[key].is_null());
        let name_key = first_of(&NAME_KEYS);
        let argument_key = first_of(&ARGUMENT_KEYS);
        let is_read = |key: &str| [name_key, argument_key].contains(&Some(key));
        let mut fields = given.as_object().into_iter().flatten();
        if let Some((key, _)) = fields.find(|(key, value)| !value.is_null() && !is_read(key)) {
            return Err(format!("`{key}` is no argument of {CALL_TOOL}. The tool's own go inside `arguments`."));
        }
        match argument_key.map(|key| &given[key]) {
            None => Ok("{}".to_owned()),
            Some(Value::String(text)) => repair_arguments(text),
            Some(other) => repair_arguments(&other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_unwrapped_only_if_nothing_is_lost() {
        let check = |text: &str, expected: Option<&str>| {
            assert_eq!(Dispatch::parse(text, &[]).map(|dispatch| dispatch.arguments).as_deref(), expected, "{text}");
        };
        check(r#"{"name":"mcp__a__b","arguments":{"n": 1}}"#, Some(r#"{"n":1}"#));
        check(r#"{"name":"mcp__a__b","arguments":"{\"n\": 1,}"}"#, Some(r#"{"n": 1}"#));
        check(r#"{"tool":"mcp__a__b","args":{"n":1},"arguments":null}"#, Some(r#"{"n":1}"#));
        check(r#"{"name":"mcp__a__b"}"#, Some("{}"));
        check(r#"{"name":"mcp__a__b","arguments":""}"#, Some("{}"));
        check(r#"{"name":"mcp__a__b","n":1}"#, None);
        check(r#"{"name":"mcp__a__b","arguments":{},"args":{"n":1}}"#, None);
        check(r#"{"name":"mcp__a__b","arguments":[1]}"#, None);
        check(r#"{"name":"mcp__a__b","arguments":"{\"n\":"}"#, None);
        check(r#"{"name":"mcp__a__b","arguments":{"n":"#, None);
        check(r#"{"name":"bash","arguments":{"command":"ls"}}"#, None);
        check(r#"{"name":"call_tool"}"#, None);
        check(&format!(r#"{{"name":"mcp__a__b","arguments":{{"n":{}{}}}}}"#, "[".repeat(70), "]".repeat(70)), None);
    }
}
