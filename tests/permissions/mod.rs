//! The permission decision, through the engine's API. The `headless` tests meet it through the binary.

mod commands;
mod fuzz;
mod properties;
mod reach;
mod read_only;
mod rules;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_config::Config;
use tidecode_core::permission::{
    Approval, Intent, Mode, Need, ParsedCall, Permission, Places, Policy, Rights, Rule, Verdict,
};
use tidecode_core::tool::Preview;
use tidecode_permission::parse_call;

/// No such directory exists, so no link leads out of it.
const ROOT: &str = "/tidecode-test/project";
const HOME: &str = "/tidecode-test/home";

/// Everything that bears on a decision.
#[derive(Clone)]
struct Case {
    root: PathBuf,
    config: Arc<Config>,
    rights: Rights,
    always: Vec<Rule>,
}

/// `permission` as a config file has it.
fn config(permission: Value) -> Arc<Config> {
    Arc::new(serde_json::from_value(json!({ "permission": permission })).unwrap())
}

fn with(permission: Value) -> Case {
    Case { root: ROOT.into(), config: config(permission), rights: Rights::default(), always: Vec::new() }
}

impl Case {
    fn mode(mut self, mode: Mode) -> Self {
        self.rights.mode = mode;
        self
    }

    /// A call is a tool's name and its command, path or pattern.
    fn parts(&self, call: &str) -> (Policy, ParsedCall) {
        let (tool, subject) = call.split_once(' ').unwrap();
        let need = match tool {
            "bash" => Need::Command { line: subject.into(), cwd: self.root.clone(), outside: None },
            "read" | "grep" => Need::Read(self.root.join(subject).components().collect()),
            "edit" => Need::Edit(self.root.join(subject)),
            _ => {
                let permission = ["webfetch", "task", "mcp"].into_iter().find(|name| tool.starts_with(name)).unwrap();
                Need::Use { permission: Permission::named(permission).unwrap(), pattern: subject.into() }
            }
        };
        let intent = Intent { tool: tool.into(), needs: vec![need], preview: Preview::Path { path: subject.into() } };
        let places = Places {
            root: self.root.clone(),
            directory: self.root.clone(),
            home: HOME.into(),
            config: Path::new(HOME).join(".config/tidecode"),
            data: Path::new(HOME).join(".local/share/tidecode"),
        };
        let policy = Policy {
            project: Arc::new(self.config.rules()),
            rights: self.rights.clone().into(),
            always: self.always.clone().into(),
        };
        let request = parse_call(&policy, intent, places, None);
        (policy, request)
    }

    fn decide(&self, call: &str) -> Verdict {
        let (policy, request) = self.parts(call);
        policy.decide(request)
    }

    /// `allow`, `deny`, or the approval's permission and patterns.
    fn outcome(&self, call: &str) -> String {
        match self.decide(call) {
            Verdict::Allow(_) => "allow".into(),
            Verdict::Deny(_) => "deny".into(),
            Verdict::Ask(approval) => format!("ask {}: {}", approval.permission, approval.patterns.join(" | ")),
        }
    }

    #[track_caller]
    fn approval(&self, call: &str) -> Approval {
        let Verdict::Ask(approval) = self.decide(call) else { panic!("{call}: {}", self.outcome(call)) };
        *approval
    }

    /// A bare `ask` stands for any approval.
    #[track_caller]
    fn check(&self, expected: &str, calls: &[&str]) -> &Self {
        let fits = |outcome: &str| outcome == expected || expected == "ask" && outcome.starts_with("ask ");
        let wrong: Vec<_> = calls.iter().map(|call| (call, self.outcome(call))).filter(|(_, got)| !fits(got)).collect();
        assert!(wrong.is_empty(), "expected `{expected}`, but: {wrong:#?}");
        self
    }
}
