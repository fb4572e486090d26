//! Other programs' `tools` and `disallowedTools` keys, as rules. A list only ever takes away.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tidecode_core::permission::{Action, Permission, Rule, RuleSet, spelling};

/// An entry such as `Read` or `Bash(git diff:*)`, as a permission and a pattern. `None` for a tool that is not here.
fn meaning(entry: &str) -> Option<(String, &str)> {
    let (name, pattern) = entry.trim().strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((entry, "*"));
    let name = match name.trim().to_ascii_lowercase().as_str() {
        "multiedit" | "notebookedit" => "edit",
        "ls" => "list",
        "agent" => "task",
        "askuserquestion" => "question",
        "enterplanmode" => "plan_enter",
        "exitplanmode" => "plan_exit",
        _ => name,
    };
    Some((spelling::permission(name).ok()?, pattern))
}

/// Denies every tool but these. Part of a tool, such as one command, is left to ask.
pub fn only_tools(entries: &[impl AsRef<str>]) -> Result<Vec<RuleSet>, String> {
    let listed: Vec<_> = entries.iter().filter_map(|entry| meaning(entry.as_ref())).collect();
    let has = |names: &[&str]| listed.iter().any(|(name, _)| names.contains(&name.as_str()));
    let mut sets = Vec::new();
    for family in Permission::OF_TOOLS.map(Permission::name).into_iter().chain(["grep", "glob", "skill"]) {
        let is_member = |name: &str| name.strip_prefix(family).is_some_and(|it| it.is_empty() || it.starts_with("__"));
        let members = || listed.iter().filter(|(name, _)| is_member(name));
        let is_implied = match family {
            "read" => members().next().is_none() && has(&["grep", "glob", "list", "skill", "edit", "bash"]),
            "worktree" => has(&["task"]),
            _ => false,
        };
        if !is_implied && !has(&["*"]) && !members().any(|(name, pattern)| name == family && *pattern == "*") {
            let mut rules = spelling::rules(family, "*", Action::Deny)?;
            for (name, pattern) in members() {
                rules.extend(spelling::rules(name, pattern, Action::Ask)?);
            }
            sets.push(RuleSet(rules));
        }
    }
    Ok(sets)
}

fn except(entries: &[String]) -> Result<Vec<RuleSet>, String> {
    let deny = |entry: &String| match meaning(entry) {
        Some((name, pattern)) => spelling::rules(&name, pattern, Action::Deny),
        // opencode calls an MCP tool SERVER_TOOL.
        None => {
            let permission = format!("mcp__{}", entry.trim().replacen('_', "*_", 1));
            Ok(vec![Rule { permission, pattern: "*".into(), action: Action::Deny }])
        }
    };
    entries.iter().map(|entry| deny(entry).map(RuleSet)).collect()
}

/// A list, or one text with commas or spaces between its entries.
fn entries(value: Value) -> Result<Vec<String>, String> {
    let Value::String(text) = value else {
        return serde_json::from_value(value).map_err(|_| "expected the names of tools".into());
    };
    let mut inside = false;
    let entries = text.split(|c: char| {
        inside = c == '(' || inside && c != ')';
        !inside && (c == ',' || c.is_whitespace())
    });
    Ok(entries.filter(|entry| !entry.is_empty()).map(str::to_owned).collect())
}

/// The key `tools`: a list of the only tools, or a map of tool to whether it is on.
#[derive(Clone, Debug, Default)]
pub(crate) struct ToolList {
    pub rules: Vec<RuleSet>,
    /// The tools that a map sets to `true`.
    pub on: Vec<String>,
}

impl<'de> Deserialize<'de> for ToolList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let list = match Value::deserialize(deserializer)? {
            Value::Object(switches) if switches.values().all(Value::is_boolean) => {
                let (on, mut off): (Vec<_>, Vec<_>) = switches.keys().cloned().partition(|name| switches[name] == true);
                let rest = if off.iter().any(|name| name == "*") { only_tools(&on) } else { Ok(Vec::new()) };
                off.retain(|name| name != "*");
                rest.and_then(|rest| Ok(Self { rules: [rest, except(&off)?].concat(), on }))
            }
            Value::Object(_) => Err("each tool must be true or false".into()),
            list => entries(list).and_then(|entries| Ok(Self { rules: only_tools(&entries)?, on: Vec::new() })),
        };
        list.map_err(D::Error::custom)
    }
}

pub(crate) fn disallowed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RuleSet>, D::Error> {
    entries(Value::deserialize(deserializer)?).and_then(|entries| except(&entries)).map_err(D::Error::custom)
}
