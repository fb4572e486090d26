//! What an approval shows, and the wider answers that it offers.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::Path;

use super::policy::is_guarded;
use super::{Approval, Grant, GrantScope, Intent, Need, ParsedCall, Permission, Rule, RuleCheck, Uncertainty, escape};
use crate::tool::{FileDiff, Preview};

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
    let whole = |permission| Grant { scope: GrantScope::WholeTool, rules: vec![Rule::allow(permission, "*".into())] };
    let mut proposed = None;
    let mut prefix = None;
    let mut grants = match &call.intent.needs[..] {
        _ if !understood => Vec::new(),
        [Need::Read(path) | Need::Edit(path)] | [Need::Read(path) | Need::Edit(path), Need::Symlink { .. }] => {
            path_grants(call, path, open)
        }
        [Need::Command { .. }] if open.iter().all(|check| check.permission == Permission::Bash) => {
            let proposal = proposed_prefixes(open);
            proposed = proposal.as_ref().map(|grant| grant.scope);
            prefix = Some(open[0].proposed_prefix.join(" ")).filter(|words| !words.is_empty());
            prefix.get_or_insert_with(|| open[0].names[0].lines().next().unwrap_or_default().to_owned());
            [exact].into_iter().chain(prefix_grants(call, proposal)).chain([whole(Permission::Bash)]).collect()
        }
        [Need::Use { permission: Permission::Mcp | Permission::Plugin, .. }] => Vec::new(),
        [Need::Use { permission: Permission::Task, .. }] => vec![whole(Permission::Task)],
        [Need::Use { permission, .. }] => vec![exact, whole(*permission)],
        _ => vec![exact],
    };
    if let Some(all_edits) = all_edits(call, open).filter(|_| understood) {
        proposed = Some(all_edits.scope);
        grants.push(all_edits);
    }
    let permission = *severe.unwrap_or(&open[0].permission);
    let patterns = unique(open.iter().map(|check| check.names[0].clone()));
    let plain = Approval::new(&call.intent.tool, permission, patterns, call.intent.preview.clone());
    Approval { always, grants, proposed, prefix, ..plain }
}

impl Approval {
    /// One that can be answered only for this once.
    pub fn new(tool: &str, permission: Permission, patterns: Vec<String>, preview: Preview) -> Self {
        Self {
            tool: tool.to_owned(),
            permission: permission.to_string(),
            patterns,
            always: Vec::new(),
            grants: Vec::new(),
            preview,
            note: None,
            is_unconfined: false,
            proposed: None,
            prefix: None,
            auto: None,
            others: Vec::new(),
        }
    }

    pub fn without_choices(self) -> Self {
        Self { always: Vec::new(), grants: Vec::new(), proposed: None, prefix: None, auto: None, ..self }
    }

    /// Whether a yes to one is a yes to the other. An earlier edit of the file may have moved an edit's lines.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let is_same_change = |(one, other): (&FileDiff, &FileDiff)| {
            one.path == other.path && one.change == other.change && changed_lines(one).eq(changed_lines(other))
        };
        let shows_the_same = match (&self.preview, &other.preview) {
            (Preview::Edit { files }, Preview::Edit { files: others }) => {
                files.len() == others.len() && files.iter().zip(others).all(is_same_change)
            }
            (one, other) => one == other,
        };
        shows_the_same
            && self.permission == other.permission
            && self.patterns == other.patterns
            && self.is_unconfined == other.is_unconfined
    }

    /// What the call intends, as far as the approval shows it. That is enough to tell whether it would still ask.
    pub fn shown_intent(&self) -> Option<Intent> {
        let needs = match &self.preview {
            Preview::Command { command, cwd } => {
                let outside = self.is_unconfined.then(String::new);
                vec![Need::Command { line: command.clone(), cwd: cwd.clone(), outside }]
            }
            Preview::Edit { files } => files.iter().map(|file| Need::Edit(file.path.clone())).collect(),
            Preview::Path { path } => vec![Need::Read(path.clone())],
            Preview::Arguments { .. } => {
                let permission = Permission::named(&self.permission).filter(|it| !it.is_on_paths())?;
                self.patterns.iter().map(|pattern| Need::Use { permission, pattern: pattern.clone() }).collect()
            }
        };
        Some(Intent { tool: self.tool.clone(), needs, preview: self.preview.clone() })
    }
}

fn changed_lines(file: &FileDiff) -> impl Iterator<Item = &str> {
    file.patch.lines().filter(|line| line.starts_with(['+', '-']))
}

pub(super) fn prefix_rule(prefix: &str) -> Rule {
    Rule::allow(Permission::Bash, format!("{} *", escape(prefix)))
}

/// One grant for the line: each command by its prefix or, if it has no sensible one, exactly.
fn proposed_prefixes(open: &[&RuleCheck]) -> Option<Grant> {
    let tokens = open.iter().map(|check| check.proposed_prefix.len()).max().filter(|&tokens| tokens > 0)?;
    let rule = |check: &&RuleCheck| match check.proposed_prefix.join(" ") {
        words if words.is_empty() => exactly(check),
        words => prefix_rule(&words),
    };
    Some(Grant { scope: GrantScope::CommandPrefix { tokens }, rules: unique(open.iter().map(rule)) })
}

/// From narrow to wide.
fn prefix_grants(call: &ParsedCall, proposal: Option<Grant>) -> Vec<Grant> {
    let of_first = |tokens| Grant {
        scope: GrantScope::CommandPrefix { tokens },
        rules: vec![prefix_rule(&call.prefix[..tokens].join(" "))],
    };
    let mut grants: Vec<_> = (1..=call.prefix.len()).rev().map(of_first).collect();
    if let Some(proposal) = proposal.filter(|proposal| grants.iter().all(|grant| grant.scope != proposal.scope)) {
        grants.insert(0, proposal);
    }
    grants
}

fn all_edits(call: &ParsedCall, open: &[&RuleCheck]) -> Option<Grant> {
    let root = &call.places.root;
    let is_ordinary = |check: &&RuleCheck| {
        let inside = check.path.as_deref().and_then(|path| path.strip_prefix(root).ok());
        check.permission == Permission::Edit && inside.is_some_and(|relative| !is_guarded(relative))
    };
    let is_narrow = !Path::new(&call.places.home).starts_with(root);
    (is_narrow && open.iter().all(is_ordinary))
        .then(|| Grant { scope: GrantScope::WholeTool, rules: vec![Rule::allow(Permission::Edit, below(root))] })
}

fn below(directory: &Path) -> String {
    format!("{}/*", escape(&directory.to_string_lossy()))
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
        let rules = open.iter().map(|check| Rule::allow(check.permission, below(dir))).collect();
        Grant { scope: GrantScope::PathPrefix { segments: segments - 1 }, rules }
    });
    [file].into_iter().chain(dir).collect()
}

fn exactly(check: &RuleCheck) -> Rule {
    let name = check.path.as_ref().map_or(check.names[0].as_str().into(), |path| path.to_string_lossy());
    Rule::allow(check.permission, escape(&name))
}

fn unique<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
