//! What an approval shows, and the wider answers that it offers.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;

use super::{Action, Approval, Grant, GrantScope, Need, ParsedCall, Permission, Rule, RuleCheck, Uncertainty, escape};

/// An approval is named after the first of these that it asks for.
const BY_SEVERITY: &[Permission] =
    &[Permission::ExternalDirectory, Permission::SecretRead, Permission::SecretShell, Permission::DestructiveShell];

/// `open` are the checks that the rules and the mode left to ask.
pub fn build(call: &ParsedCall, open: &[&RuleCheck]) -> Approval {
    let severe = BY_SEVERITY
        .iter()
        .find(|severe| open.iter().any(|check| check.permission == **severe && check.uncertainty == Uncertainty::None));
    // A line that was not fully parsed may do something else next time, so no rule is offered for it.
    let understood = open.iter().all(|check| check.uncertainty == Uncertainty::None);
    let always = if understood { unique(open.iter().map(|check| exactly(check))) } else { Vec::new() };
    let exact = Grant { scope: GrantScope::ExactAction, rules: always.clone() };
    let whole = |permission| Grant { scope: GrantScope::WholeTool, rules: vec![allow(permission, "*".to_owned())] };
    let grants = match &call.intent.needs[..] {
        _ if !understood => Vec::new(),
        [Need::Read(path) | Need::Edit(path)] | [Need::Read(path) | Need::Edit(path), Need::Symlink { .. }] => {
            path_grants(call, path, open)
        }
        [Need::Command { .. }] if open.iter().all(|check| check.permission == Permission::Bash) => {
            let prefixes = (1..=call.prefix.len()).rev().map(|tokens| {
                let pattern = format!("{} *", escape(&call.prefix[..tokens].join(" ")));
                Grant { scope: GrantScope::CommandPrefix { tokens }, rules: vec![allow(Permission::Bash, pattern)] }
            });
            [exact].into_iter().chain(prefixes).chain([whole(Permission::Bash)]).collect()
        }
        [Need::Use { permission: Permission::Mcp | Permission::Plugin, .. }] => Vec::new(),
        [Need::Use { permission: Permission::Task, .. }] => vec![whole(Permission::Task)],
        [Need::Use { permission, .. }] => vec![exact, whole(*permission)],
        _ => vec![exact],
    };
    Approval {
        tool: call.intent.tool.clone(),
        permission: severe.unwrap_or(&open[0].permission).to_string(),
        patterns: unique(open.iter().map(|check| check.names[0].clone())),
        always,
        grants,
        preview: call.intent.preview.clone(),
    }
}

/// The file, and its directory unless that is the project, the home directory or above them.
fn path_grants(call: &ParsedCall, path: &Path, open: &[&RuleCheck]) -> Vec<Grant> {
    let places = &call.places;
    let segments = path.strip_prefix(&places.root).map_or(path.iter().count() - 1, |inside| inside.iter().count());
    let file =
        Grant { scope: GrantScope::PathPrefix { segments }, rules: open.iter().map(|check| exactly(check)).collect() };
    let narrow = |dir: &&Path| !places.root.starts_with(dir) && !Path::new(&places.home).starts_with(dir);
    let secret = open.iter().any(|check| check.permission == Permission::SecretRead);
    let dir = path.parent().filter(narrow).filter(|_| !secret).map(|dir| {
        let pattern = format!("{}/*", escape(&dir.to_string_lossy()));
        let rules = open.iter().map(|check| allow(check.permission, pattern.clone())).collect();
        Grant { scope: GrantScope::PathPrefix { segments: segments - 1 }, rules }
    });
    [file].into_iter().chain(dir).collect()
}

fn exactly(check: &RuleCheck) -> Rule {
    let name = check.path.as_ref().map_or(check.names[0].as_str().into(), |path| path.to_string_lossy());
    allow(check.permission, escape(&name))
}

fn allow(permission: Permission, pattern: String) -> Rule {
    Rule { permission: permission.to_string(), pattern, action: Action::Allow }
}

fn unique<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
