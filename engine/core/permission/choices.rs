//! The ways to say yes to an approval, which every interface offers.

use std::path::Path;

use super::{Approval, Permission, Rule};
use crate::reveal;
use crate::session::Scope;

/// A yes that lasts beyond the call.
pub struct ApprovalChoice {
    pub scope: Scope,
    /// What it allows from then on, safe to show on one line.
    pub covers: String,
}

impl Approval {
    /// "Always" first, then the grants for the session from narrow to wide. Paths are shown from `directory`.
    pub fn choices(&self, directory: &Path) -> Vec<ApprovalChoice> {
        let always = (Scope::Always, &self.always);
        let grants = self.grants.iter().map(|grant| (Scope::Grant(grant.scope), &grant.rules));
        let choice = |(scope, rules): (Scope, &Vec<Rule>)| {
            let rules: Vec<_> = rules.iter().map(|rule| describe(rule, directory)).collect();
            ApprovalChoice { scope, covers: reveal::line(&rules.join(", ")).to_string() }
        };
        [always].into_iter().chain(grants).filter(|(_, rules)| !rules.is_empty()).map(choice).collect()
    }
}

fn describe(Rule { permission, pattern, .. }: &Rule, directory: &Path) -> String {
    match Permission::named(permission) {
        Some(Permission::Bash) if pattern == "*" => "run any command".to_owned(),
        Some(Permission::Bash) => format!("run `{pattern}`"),
        Some(Permission::Read | Permission::Edit) => {
            format!("{permission} {}", crate::path::label(pattern.as_ref(), directory))
        }
        _ => format!("{permission} {pattern}"),
    }
}
