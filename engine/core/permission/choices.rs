//! The ways to say yes to an approval, which every interface offers.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use super::approval::prefix_rule;
use super::{Approval, AutoOffer, Grant, GrantScope, Permission, Rule, matches};
use crate::reveal;
use crate::session::Scope;

/// A yes that reaches beyond the call.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ApprovalChoice {
    pub scope: Scope,
    pub lifetime: Lifetime,
    /// What it allows, safe to show on one line.
    pub covers: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Lifetime {
    Reply,
    Session,
    Project,
    AllProjects,
}

/// What an answer adds to the rules.
#[derive(Default)]
pub struct NewRules {
    pub for_session: Vec<Rule>,
    pub saved: Vec<Rule>,
}

impl Lifetime {
    pub fn words(self) -> &'static str {
        match self {
            Self::Reply => "in this reply",
            Self::Session => "in this session",
            Self::Project => "in this project",
            Self::AllProjects => "in all projects",
        }
    }
}

impl Approval {
    /// In the order of [`Lifetime`], with mode `auto` last. Of the grants, the proposed one comes first, and the others
    /// go from narrow to wide. Paths are shown from `directory`.
    pub fn choices(&self, directory: &Path) -> Vec<ApprovalChoice> {
        let choice = |scope, lifetime, covers: &str| ApprovalChoice { scope, lifetime, covers: reveal::line(covers) };
        let of_rules = |scope, lifetime, rules: &[Rule]| {
            let rules: Vec<_> = rules.iter().map(|rule| describe(rule, directory)).collect();
            choice(scope, lifetime, &rules.join(", "))
        };
        let mut choices = Vec::new();
        if !self.others.is_empty() {
            choices.push(choice(
                Scope::Reply,
                Lifetime::Reply,
                &format!("all {} calls of this reply", self.others.len() + 1),
            ));
        }
        let (proposed, rest): (Vec<_>, Vec<_>) = self.grants.iter().partition(|it| Some(it.scope) == self.proposed);
        let for_session = |grant: &&Grant| of_rules(Scope::Grant(grant.scope), Lifetime::Session, &grant.rules);
        choices.extend(proposed.iter().chain(&rest).map(for_session));

        let saved = |grant: &&Grant| {
            self.may_save(grant).then(|| of_rules(Scope::Save(grant.scope), Lifetime::Project, &grant.rules))
        };
        let always = self.always.first().map(|rule| of_rules(Scope::Always, rule.lifetime(), &self.always));
        choices.extend(proposed.iter().filter_map(saved).chain(always).chain(rest.iter().filter_map(saved)));

        choices.extend(self.auto.map(|offer| {
            let covers = match offer {
                AutoOffer::Edits => "mode auto, which edits without asking",
                AutoOffer::EditsAndCommands => "mode auto, which edits and runs sandboxed commands without asking",
            };
            choice(Scope::Auto, Lifetime::Project, covers)
        }));
        choices
    }

    /// "Always" already saves the exact rules, and any command at all is too much to save with one key.
    fn may_save(&self, grant: &Grant) -> bool {
        grant.rules != self.always && !(grant.scope == GrantScope::WholeTool && self.permission == Permission::Bash)
    }

    /// An error says why the approval cannot be answered so.
    pub fn new_rules(&self, scope: &Scope) -> Result<NewRules, String> {
        let not_offered = || "that grant is not among those that the approval offers".to_owned();
        let grant = |scope: &GrantScope| self.grants.iter().find(|grant| grant.scope == *scope);
        let (rules, is_saved) = match scope {
            Scope::Once | Scope::Reply | Scope::Covered => return Ok(NewRules::default()),
            Scope::Always => (self.always.clone(), true),
            Scope::Grant(scope) => (grant(scope).ok_or_else(not_offered)?.rules.clone(), false),
            Scope::Save(scope) => {
                (grant(scope).filter(|grant| self.may_save(grant)).ok_or_else(not_offered)?.rules.clone(), true)
            }
            Scope::Prefix { prefix, save } => (vec![self.edited_prefix(prefix)?], *save),
            Scope::Auto if self.auto.is_some() => (vec![Rule::auto_mode()], true),
            Scope::Auto => return Err("this approval does not offer mode auto".into()),
        };
        let empty = NewRules::default();
        Ok(if is_saved { NewRules { saved: rules, ..empty } } else { NewRules { for_session: rules, ..empty } })
    }

    fn edited_prefix(&self, typed: &str) -> Result<Rule, String> {
        if self.prefix.is_none() {
            return Err("this approval takes no prefix".into());
        }
        let rule = prefix_rule(typed.trim().trim_end_matches(" *").trim_end());
        if self.patterns.iter().any(|command| matches(&rule.pattern, command, "")) {
            return Ok(rule);
        }
        Err("a prefix must be the first whole words of a command that is asked about".into())
    }
}

fn describe(Rule { permission, pattern, .. }: &Rule, directory: &Path) -> String {
    match Permission::named(permission) {
        Some(Permission::Bash) if pattern == "*" => "run any command".to_owned(),
        Some(Permission::Bash) => format!("run `{pattern}`"),
        Some(Permission::Network) => format!("connect to {pattern}"),
        Some(Permission::Edit) if Path::new(pattern) == directory.join("*") => "all edits".to_owned(),
        Some(Permission::Read | Permission::Edit) => {
            format!("{permission} {}", crate::path::label(pattern.as_ref(), directory))
        }
        _ => format!("{permission} {pattern}"),
    }
}
