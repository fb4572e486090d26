//! One permission decision against 1,000 rules, the parsing of the command line included.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;
use tidecode_core::permission::{Intent, Need, Places, Policy, Verdict};
use tidecode_core::tool::Preview;
use tidecode_permission::parse_call;

use crate::support::{Options, block_on, median_time, print_table};

const RULES: usize = 1000;

/// Each line, and whether the rules allow it.
const LINES: [(&str, bool); 4] = [
    ("git status", true),
    ("cargo test --workspace -- --nocapture", true),
    ("git log --oneline -20 | grep -c fix && cargo check 2>&1", true),
    ("npm install --save-dev typescript", false),
];

pub fn run(options: &Options) -> Result<()> {
    // The rules that match stand first, so that each decision reads past all the others.
    let mut allow = vec!["bash git *".to_owned(), "bash cargo *".into(), "bash grep *".into()];
    let mut deny = Vec::new();
    for index in allow.len()..RULES {
        let program = ["git", "cargo", "npm run", "make", "docker", "python -m"][index % 6];
        match index % 10 {
            0 | 1 => allow.push(format!("edit src/module{index}/*")),
            2 => deny.push(format!("bash {program} secret{index} *")),
            _ => allow.push(format!("bash {program} task{index} *")),
        }
    }
    let config: tidecode_config::Config =
        serde_json::from_value(json!({"permission": {"allow": allow, "deny": deny}}))?;
    let policy = Policy { project: Arc::new(config.rules()), rights: Arc::default(), always: Arc::default() };
    let project = tempfile::tempdir()?;
    let root = project.path().canonicalize()?;
    let (config, data) = (root.join(".config"), root.join(".data"));
    let places = Places { directory: root.clone(), home: root.display().to_string(), root, config, data };

    let mut rows = Vec::new();
    for (line, allowed) in LINES {
        let (command, cwd) = (line.to_owned(), places.root.clone());
        let needs = vec![Need::Command { line: command.clone(), cwd: cwd.clone(), outside: None }];
        let intent = Intent { tool: "bash".into(), needs, preview: Preview::Command { command, cwd } };
        let time = block_on(median_time(options.size(10_000, 10), async || {
            let verdict = policy.clone().decide(parse_call(&policy, intent.clone(), places.clone(), None));
            ensure!(
                matches!((verdict, allowed), (Verdict::Allow(_), true) | (Verdict::Ask(_), false)),
                "misjudged: {line}"
            );
            Ok(())
        }))?;
        rows.push([line.to_owned(), format!("{:.1} µs", time.as_secs_f64() * 1e6)]);
    }
    print_table(&format!("A permission decision against {RULES} rules (median)"), rows);
    Ok(())
}
