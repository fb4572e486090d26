//! The calls that did not run for want of permission, so that a run which "succeeded" without them says so.

use std::collections::BTreeSet;

use tidecode_core::permission::{Approval, Permission};

use super::{Console, Skin};

const LISTED_MAX: usize = 20;
const LINE_CHARS_MAX: usize = 300;

#[derive(Default)]
pub struct Refusals {
    count: usize,
    lines: Vec<String>,
    /// The rules that would have allowed the rejected calls.
    rules: BTreeSet<String>,
    any_rejected: bool,
    any_denied: bool,
    any_but_edits: bool,
}

impl Refusals {
    /// Its ask was answered with no.
    pub fn rejected(&mut self, approval: &Approval) {
        self.any_rejected = true;
        self.any_but_edits |= approval.permission != Permission::Edit;
        if self.add(format!("{}: {}", approval.permission, approval.patterns.join(", "))) {
            let short = approval.always.iter().filter(|rule| rule.pattern.len() <= LINE_CHARS_MAX);
            self.rules.extend(short.map(|rule| format!("{} {}", rule.permission, rule.pattern)));
        }
    }

    /// A rule, a hook or plan mode refused it. The last of several lines is advice for the model.
    pub fn denied(&mut self, refusal: &str) {
        self.any_denied = true;
        self.add(refusal.rsplit_once('\n').map_or(refusal, |(reason, _)| reason).to_owned());
    }

    fn add(&mut self, line: String) -> bool {
        self.count += 1;
        let line: String = line.replace('\n', " ").chars().take(LINE_CHARS_MAX).collect();
        let listed = self.lines.len() < LISTED_MAX && !self.lines.contains(&line);
        if listed {
            self.lines.push(line);
        }
        listed
    }

    pub fn report(self, skin: &dyn Skin, console: &mut Console) {
        let allow_flag = skin.edit_flag().filter(|_| !self.any_but_edits).unwrap_or(skin.allow_flag());
        match self.count {
            0 => return,
            1 => console.notice("1 call was rejected:"),
            count => console.notice(format_args!("{count} calls were rejected:")),
        }
        for line in &self.lines {
            console.status(format_args!("  {line}"));
        }
        if self.any_denied {
            let denied = if self.any_rejected { "such a call" } else { "them" };
            console.notice(format_args!(
                "no flag passes a deny rule, a hook or plan mode; change the one that is named to allow {denied}"
            ));
        }
        if !self.any_rejected {
            return;
        }
        let asked = if self.any_denied { "those that needed approval" } else { "them" };
        if self.rules.is_empty() {
            console.notice(format_args!("to allow {asked}, pass {allow_flag}"));
        } else {
            let config = serde_json::json!({"permission": {"allow": self.rules}});
            console.notice(format_args!("to allow {asked}, pass {allow_flag}, or add this to your config: {config}"));
        }
    }
}
