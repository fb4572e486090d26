//! The calls that did not run for want of permission, so that a run which "succeeded" without them says so.

use std::collections::BTreeSet;
use std::fmt;

use tidecode_core::permission::{Approval, AutoOffer, GrantScope, Permission};
use tidecode_core::tool::Preview;
use tidecode_permission::{GitUse, git_use};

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
    /// Mode `auto` would not have let every one of them run.
    any_beyond_auto: bool,
    /// What the approvals said of their causes.
    notes: BTreeSet<String>,
    hosts: BTreeSet<String>,
}

/// The end of a run with `--fail-on-reject`.
#[derive(Debug)]
pub struct CallsRejected;

impl fmt::Display for CallsRejected {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the run fails, since calls were rejected and --fail-on-reject is set")
    }
}

impl std::error::Error for CallsRejected {}

impl Refusals {
    /// Its ask was answered with no.
    pub fn rejected(&mut self, approval: &Approval) {
        let is_listed = self.add(format!("{}: {}", approval.permission, approval.patterns.join(", ")));
        if approval.permission == Permission::Network {
            return self.hosts.extend(approval.patterns.iter().filter(|_| is_listed).cloned());
        }
        self.any_rejected = true;
        // Only an ordinary file of the project comes with a grant of all edits.
        let is_ordinary_edit =
            approval.permission == Permission::Edit && approval.proposed == Some(GrantScope::WholeTool);
        let is_confinable = match &approval.preview {
            Preview::Command { command, .. } => git_use(command) != GitUse::Writes && !approval.always.is_empty(),
            _ => false,
        };
        self.any_beyond_auto |= match approval.auto {
            Some(AutoOffer::EditsAndCommands) if is_confinable => false,
            Some(_) => !is_ordinary_edit || matches!(approval.preview, Preview::Command { .. }),
            None => true,
        };
        if is_listed {
            self.notes.extend(approval.note.clone());
            let short = approval.always.iter().filter(|rule| rule.pattern.len() <= LINE_CHARS_MAX);
            self.rules.extend(short.map(ToString::to_string));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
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
        let allow_flag = if self.any_beyond_auto { skin.allow_flag() } else { "--permission-mode auto" };
        match self.count {
            0 => return,
            1 => console.notice("1 call was rejected:"),
            count => console.notice(format_args!("{count} calls were rejected:")),
        }
        for line in &self.lines {
            console.status(format_args!("  {line}"));
        }
        for note in &self.notes {
            console.notice(note);
        }
        if !self.hosts.is_empty() {
            let config = serde_json::json!({"exec": {"allow_hosts": self.hosts}});
            console.notice(format_args!("to allow the hosts, add this to your config: {config}"));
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
