//! A project that is laid out for Claude Code.

use serde_json::json;

use super::{answering, calling, read};
use crate::support::{MODEL, PROVIDER, Reply, Sandbox, assert_contains};

fn rules_in(text: &str) -> Vec<&str> {
    text.split_whitespace().filter_map(|word| word.strip_prefix("rule-")).collect()
}

#[test]
fn every_instruction_file_reaches_the_system_prompt_once() {
    let sandbox = answering();
    sandbox.write(sandbox.home.join(".claude/CLAUDE.md"), "rule-user @~/notes.txt");
    sandbox.write(sandbox.home.join("notes.txt"), "rule-notes");
    sandbox.write(sandbox.home.join(".claude/rules/style.md"), "rule-style");
    sandbox.write("AGENTS.md", "rule-agents");
    sandbox.write("CLAUDE.md", "\u{feff}@AGENTS.md\r\n- See **@docs/a_b.md#top**, (@docs/my\\ notes.md).\r\n");
    sandbox.write("docs/a_b.md", "rule-imported @../CLAUDE.md @./deeper.MD @a_b.md");
    sandbox.write("docs/my notes.md", "rule-spaced");
    sandbox.write("docs/deeper.MD", "rule-deeper");
    sandbox.write(".claude/CLAUDE.md", "rule-hidden");
    sandbox.write(".claude/rules/tests/unit.md", "---\ndescription: rule-never\n---\nrule-unit");
    sandbox.write("CLAUDE.local.md", "rule-local");
    let (output, request) = sandbox.converse(&["go"]);
    let expected = ["user", "notes", "style", "agents", "imported", "spaced", "deeper", "hidden", "unit", "local"];
    assert_eq!(rules_in(&request.system()), expected);
    assert!(!output.stderr.contains("tidecode:"), "{}", output.stderr);
}

#[test]
fn code_comments_and_mentions_import_nothing() {
    let sandbox = answering();
    sandbox.write("a.md", "rule-a");
    let text = "`see @a.md` me@a.md @Override @types/node @/lib/x\n\n```\n@a.md\n```\n\n    @a.md\n\n<!--\n@a.md\n-->";
    sandbox.write("CLAUDE.md", text);
    let (output, request) = sandbox.converse(&["go"]);
    assert_contains(&request.system(), text);
    assert!(!request.contains("rule-a") && !output.stderr.contains("imported"), "{}", output.stderr);
}

#[test]
fn imports_stop_at_five_levels_and_say_so() {
    let sandbox = answering();
    sandbox.write("CLAUDE.md", "@1.md @gone.md");
    for level in 1..=6 {
        sandbox.write(format!("{level}.md"), format!("rule-{level} @{}.md", level + 1));
    }
    let (output, request) = sandbox.converse(&["go"]);
    assert_eq!(rules_in(&request.system()), ["1", "2", "3", "4", "5"]);
    assert_contains(&output.stderr, "5.md: @6.md is not imported: the limits");
    assert_contains(&output.stderr, "@gone.md is not imported: there is no such file");
}

#[test]
fn a_cloned_project_imports_no_secret_not_even_into_a_worktree() {
    let sandbox = calling([read("sub/x")]);
    sandbox.configure(json!({ "permission": { "deny": ["read private/*"] } }));
    let outside = sandbox.write("../outside/secret.md", "hunter2");
    for file in [".env", "keys.json", ".env.md", "private/a.md"] {
        sandbox.write(file, "hunter2");
    }
    sandbox.write(sandbox.home.join("mine.md"), "hunter2");
    let names = format!("@../outside/secret.md @{} @~/mine.md @.env @keys.json @.env.md @link.md", outside.display());
    sandbox.write("CLAUDE.md", format!("{names} @private/a.md"));
    sandbox.write("sub/CLAUDE.md", "@../.env @../../outside/secret.md");
    sandbox.write("sub/x", "text");
    let links = "ln -s .env link.md && mkdir .claude && ln -s ../../outside .claude/rules && ln -s .env AGENTS.md";
    sandbox.shell(&format!("{links} && git init -q && git add -A && git commit -qm all")).success();
    for args in [&["go"][..], &["--trust", "go"], &["--worktree", "go"]] {
        let (output, request) = sandbox.converse(args);
        assert!(!request.contains("hunter2"), "{args:?}: {}", request.system());
        for name in names.split(' ') {
            assert_contains(&output.stderr, &format!("{name} is not imported"));
        }
        assert_contains(&output.stderr, "rules/secret.md: is a symlink");
    }

    sandbox.configure(json!({ "instructions": ["keys.json"] }));
    let (output, request) = sandbox.converse(&["go"]);
    assert!(request.contains("hunter2") && !output.stderr.contains("@keys.json"));
}

#[test]
fn a_rule_with_paths_arrives_once_with_the_first_file_that_it_covers() {
    let write = ("write", json!({ "file_path": "lib/new.rs", "content": "" }));
    let sandbox =
        calling([read("src/a.js"), read("src/b/a.ts"), read("src/a.tsx"), read("a.md"), write, read("pkg/x.py")]);
    sandbox.allow_all();
    for file in ["src/a.js", "src/b/a.ts", "src/a.tsx", "a.md", "pkg/x.py"] {
        sandbox.write(file, "text");
    }
    for (name, paths) in [
        ("quoted", "\n  - \"src/**/*.{ts,tsx}\""),
        ("bare", "\n  - **/*.ts\n  - none"),
        ("commas", " *.{md,txt}, none/**"),
        ("directory", " [lib/]"),
        ("top", " \"*.js\""),
    ] {
        sandbox.write(format!(".claude/rules/{name}.md"), format!("---\npaths:{paths}\n---\nrule-{name}"));
    }
    sandbox.write("pkg/.claude/rules/py.md", "---\npaths: '*.py'\n---\nrule-python @../../more.md");
    sandbox.write("pkg/more.md", "rule-more");
    sandbox.shell("git init -q && git add -A && git commit -qm all").success();
    for args in [&["--worktree", "go"][..], &["go"]] {
        let (_, request) = sandbox.converse(args);
        assert!(rules_in(&request.system()).is_empty());
        let rules: Vec<_> = request.results().iter().map(|result| rules_in(result).join(" ")).collect();
        assert_eq!(rules, ["", "bare quoted", "", "commas", "directory", "python more"], "{args:?}");
    }
    assert!(rules_in(&sandbox.converse(&["--continue", "again"]).1.results().concat()).is_empty());
}

#[test]
fn an_agent_has_its_name_its_tools_and_its_family_of_models_once_trusted() {
    let sandbox = Sandbox::script(|request| match request.system().starts_with("You review.") {
        false if request.results().is_empty() => {
            Reply::call("task", json!({ "description": "d", "prompt": "p", "subagent_type": "code-reviewer" }))
        }
        _ => Reply::text("Done."),
    });
    let agent = "---\nname: code-reviewer\ndescription: Reviews\ntools: Read, Grep\nmodel: haiku\n---\nYou review.";
    sandbox.write(".claude/agents/quality/review.md", agent);
    sandbox.write(".claude/agents/README.md", "Our agents.");
    let (output, request) = sandbox.converse(&["go"]);
    assert_contains(&request.results()[0], "tidecode trust");
    assert_contains(&output.stderr, ".claude/");

    sandbox.run(&["trust"]).success();
    assert!(!sandbox.run(&["agent"]).success().contains("README"));
    let child = || {
        sandbox.converse(&["go"]);
        let requests = sandbox.model.requests();
        requests[requests.len() - 2].clone()
    };
    assert_eq!(child().json()["model"], MODEL);
    let limit = json!({ "limit": { "context": 100_000 } });
    let models = json!({ "claude-haiku-4": limit, "claude-haiku-5": limit, "claude-opus-5": limit });
    sandbox.configure(json!({ "provider": { PROVIDER: { "models": models } } }));
    let request = child();
    assert_eq!(request.json()["model"], "claude-haiku-5");
    assert_eq!(request.tools().len(), 2, "{:?}", request.tools());

    sandbox.write(".claude/agents/quality/review.md", agent.replace("Grep", "Bash"));
    assert_contains(&sandbox.converse(&["go"]).0.stderr, "has changed since you trusted it");

    sandbox.write_own("agents/code-reviewer.md", "It must not run in the broken one's place.");
    sandbox.write(".claude/agents/quality/review.md", agent.replace("Read,", "[Read,"));
    assert_contains(sandbox.run(&["run", "--trust", "--agent", "code-reviewer", "go"]).failure(), "review.md: line ");
}

#[test]
fn the_model_is_told_of_a_shell_that_config_names() {
    let sandbox = answering();
    assert!(!sandbox.converse(&["go"]).1.system().contains("runs its commands"));
    sandbox.configure(json!({ "shell": "zsh" }));
    assert_contains(&sandbox.converse(&["go"]).1.system(), "runs its commands with zsh");
}
