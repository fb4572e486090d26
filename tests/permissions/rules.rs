//! Rules, modes, grants and searches.

use std::path::Path;

use serde_json::json;
use tidecode_core::permission::{GrantScope, Mode, Rights, Verdict, forbids};

use super::{Case, ROOT, config, with};

#[test]
fn by_default_reads_pass_and_the_rest_asks() {
    with(json!({}))
        .check("allow", &["read src/a.rs", "read .env.example", "grep .", "task general"])
        .check("ask edit: src/a.rs", &["edit src/a.rs"])
        .check("ask bash: make", &["bash make"])
        .check("ask secret-read: a/.env.local", &["read a/.env.local"])
        .check("ask external_directory: /tidecode-test/project2/a", &["read /tidecode-test/project2/a"])
        .check("ask", &["read id.PEM", "read a.key", "webfetch https://example.com", "mcp__docs__find *"]);
}

#[test]
fn patterns() {
    let allow = ["edit src/*.rs", "edit ?.md", "edit ~/notes/*", "external_directory $HOME/notes/*", "bash ls ~/notes"];
    with(json!({"allow": allow, "ask": ["read private/*"], "deny": ["read id_rsa", "mcp__prod__*"]}))
        .check("allow", &["edit src/a/b.rs", "edit é.md", "edit /tidecode-test/home/notes/a", "bash ls ~/notes"])
        .check("ask", &["edit src/a.rsx", "edit ab.md", "edit /tidecode-test/home/a", "read private/a", "grep private"])
        .check("deny", &["read id_rsa", "read keys/id_rsa", "bash cat keys/id_rsa", "mcp__prod__drop *"]);
}

#[test]
fn the_last_match_in_a_map_answers_but_no_layer_lifts_a_deny() {
    let map = json!({"bash": {"*": "deny", "git diff": "allow"}});
    with(map.clone()).check("allow", &["bash git diff"]).check("deny", &["bash git log", "bash git diff; ls"]);
    with(json!([map, {"allow": ["*"]}])).check("deny", &["bash git log"]);
    with(json!([{"allow": ["bash"]}, {"ask": ["bash ls *"]}])).check("ask", &["bash ls"]).check("allow", &["bash pwd"]);
}

#[test]
fn modes_settle_what_the_rules_leave() {
    let inside = ["edit a", "edit src/a"];
    let guarded =
        ["edit .git/hooks/pre-commit", "edit tidecode.json", "edit a/.tidecode/agents/b.md", "edit .mcp.json"];
    let others = ["edit /tidecode-test/a", "bash make", "webfetch https://example.com"];
    let case = |mode| with(json!({})).mode(mode);
    case(Mode::Auto).check("allow", &inside).check("ask", &guarded).check("ask", &others);
    case(Mode::Allow).check("allow", &inside).check("allow", &guarded).check("allow", &others);
    let mut plan = case(Mode::Plan);
    plan.rights.skip_asks = true;
    plan.check("deny", &inside).check("deny", &others).check("allow", &["read a", "task explore"]);
    let mut added = case(Mode::Auto);
    added.rights.extra_dirs = vec!["/tidecode-test/lib".into()];
    added.check("allow", &["read /tidecode-test/lib/a", "edit /tidecode-test/lib/a"]);
    added.check("ask", &["read /tidecode-test/library"]);
}

#[test]
fn a_subagent_has_at_most_its_parents_rights() {
    let child_of = |parent| {
        let mut child = with(json!({})).mode(Mode::Allow);
        child.rights.agent = config(json!({"allow": ["*"]})).permission.clone();
        child.rights.parent = Some(Rights { parent: Some(std::sync::Arc::new(parent)), ..child.rights.clone() }.into());
        child
    };
    child_of(Rights { mode: Mode::Plan, ..Rights::default() }).check("deny", &["edit a"]).check("allow", &["read a"]);
    child_of(Rights::default()).check("ask", &["edit a"]);
    let agent = config(json!({"deny": ["read a"]})).permission.clone();
    child_of(Rights { agent, ..Rights::default() }).check("deny", &["read a"]);
}

#[test]
fn always_covers_only_the_scope_shown() {
    let after_always = |call| Case { always: with(json!({})).approval(call).always, ..with(json!({})) };
    after_always("edit src/a.rs")
        .check("allow", &["edit src/a.rs"])
        .check("ask", &["edit src/b.rs", "edit a/src/a.rs"]);
    after_always("bash ls && rm a")
        .check("allow", &["bash ls && rm a", "bash rm a"])
        .check("ask", &["bash rm b", "bash rm a b", "bash rm -rf a", "bash ls && rm a > b"]);
    after_always("bash rm *").check("allow", &["bash rm *"]).check("ask", &["bash rm a", "bash rm"]);
    after_always("bash rm '*' a?")
        .check("allow", &["bash rm '*' a?"])
        .check("ask", &["bash rm * a?", "bash rm '*' ab"]);
    after_always("bash rm a b").check("ask", &["bash rm 'a b'"]);
    after_always("edit *").check("allow", &["edit *"]).check("ask", &["edit a"]);
    after_always("bash $cmd a").check("ask", &["bash $cmd a"]);
    let denied_later = Case { config: config(json!({"deny": ["bash rm *"]})), ..after_always("bash rm a") };
    denied_later.check("deny", &["bash rm a"]);
}

#[test]
fn grants_reach_as_far_as_their_rung() {
    let rungs = |call| with(json!({})).approval(call).grants.iter().map(|grant| grant.scope).collect::<Vec<_>>();
    let (prefix, path) =
        (|tokens| GrantScope::CommandPrefix { tokens }, |segments| GrantScope::PathPrefix { segments });
    assert_eq!(rungs("bash cargo test --all"), [GrantScope::ExactAction, prefix(2), prefix(1), GrantScope::WholeTool]);
    assert_eq!(rungs("bash rm -rf a"), [GrantScope::ExactAction]);
    assert_eq!(rungs("edit src/a.rs"), [path(2), path(1), GrantScope::WholeTool]);
    assert_eq!(rungs("edit a.rs"), [path(1), GrantScope::WholeTool]);
    assert_eq!(rungs("webfetch https://example.com"), [GrantScope::ExactAction, GrantScope::WholeTool]);
    assert_eq!(rungs("mcp__docs__find *"), []);

    let granted = |call, rung| {
        let mut case = with(json!({}));
        case.rights.grants = case.approval(call).grants.into_iter().find(|grant| grant.scope == rung).unwrap().rules;
        case
    };
    granted("bash cargo test --all", prefix(2))
        .check("allow", &["bash cargo test", "bash cargo test a"])
        .check("ask", &["bash cargo tests", "bash cargo run", "bash cargo test; make"]);
    granted("bash id", GrantScope::WholeTool).check("allow", &["bash make"]).check("ask", &["bash rm -rf a", "edit a"]);
    granted("edit src/a.rs", path(1)).check("allow", &["edit src/b/c.rs"]).check("ask", &["edit src2/a.rs", "edit a"]);
}

#[test]
fn a_search_leaves_out_secret_and_denied_files() {
    let readable = |case: Case, search: &str| {
        let Verdict::Allow(tidecode_core::permission::Clearance { readable: filter, .. }) = case.decide(search) else {
            panic!("{search} is not allowed")
        };
        let files = ["a.rs", ".env", "tls/a.pem", "private/a", "drafts/a"];
        files.into_iter().filter(|file| (filter.allows)(&Path::new(ROOT).join(file))).collect::<Vec<_>>()
    };
    let rules = json!({"deny": ["read private/*"], "ask": ["read drafts/*"]});
    assert_eq!(readable(with(rules.clone()), "grep ."), ["a.rs"]);
    assert_eq!(readable(with(rules.clone()).mode(Mode::Allow), "grep .env"), ["a.rs", ".env", "drafts/a"]);
    assert_eq!(readable(with(json!([rules, {"allow": ["secret-read *.pem"]}])), "grep ."), ["a.rs", "tls/a.pem"]);
}

#[test]
fn a_wholly_denied_tool_is_not_offered() {
    let config = config(json!({"*": "deny", "read": "allow", "bash": {"git *": "ask"}}));
    use tidecode_core::permission::Permission::*;
    let tools = [
        ("read", Read),
        ("grep", Read),
        ("bash", Bash),
        ("write", Edit),
        ("edit", Edit),
        ("webfetch", WebFetch),
        ("mcp__a__b", Mcp),
    ];
    assert_eq!(
        tools
            .into_iter()
            .filter(|(tool, permission)| !forbids(&config.permission, &[], tool, *permission))
            .collect::<Vec<_>>(),
        tools[..3]
    );
}

#[test]
fn a_deny_on_a_directory_or_a_site_covers_what_it_holds() {
    let deny =
        ["read secrets", "edit docs/old/", "read ~/.ssh", "webfetch example.com", "webfetch https://example.org"];
    with(json!({"allow": ["*"], "deny": deny}))
        .check("deny", &["read secrets/a/b", "read a/secrets/b", "bash cat secrets/a", "edit docs/old/a"])
        .check(
            "deny",
            &["read /tidecode-test/home/.ssh/id", "webfetch http://example.com/a", "webfetch https://example.org/"],
        )
        .check("allow", &["read secrets2/a", "edit docs/older", "edit docs/a", "webfetch https://example.community/"]);
    with(json!({"allow": ["edit src"]})).check("ask", &["edit src/a"]);
}

#[test]
fn a_leading_dot_means_hidden_files() {
    with(json!({"allow": ["edit .*", "edit ./src/*"], "deny": ["read .*"]}))
        .check("allow", &["edit .gitignore", "edit src/a", "read a", "grep ."])
        .check("ask", &["edit a"])
        .check("deny", &["read .hidden", "read a/.hidden/b"]);
}

#[test]
fn a_later_key_of_a_map_lifts_no_deny_unless_it_is_narrower() {
    let case = with(json!({"read": {"*.txt": "deny"}, "grep": "allow"}));
    let Verdict::Allow(tidecode_core::permission::Clearance { readable: filter, .. }) = case.decide("grep .") else {
        panic!("the search is not allowed")
    };
    assert_eq!(["a.txt", "a.rs"].map(|file| (filter.allows)(&Path::new(ROOT).join(file))), [false, true]);
    with(json!({"write": "deny", "edit": "allow"})).check("deny", &["edit a"]);
    with(json!({"bash": {"*": "deny", "ls": "allow"}, "mcp": "deny", "mcp__docs__*": "allow", "*": "allow"}))
        .check("deny", &["bash pwd", "mcp__prod__drop *"])
        .check("allow", &["bash ls", "mcp__docs__find *", "edit a"]);
}

#[test]
fn a_deny_means_the_same_in_other_programs_spellings() {
    let cases = [
        ("bash", "touch:*", "bash touch a"),
        ("bash", "npm run test:*", "bash npm run test:unit"),
        ("Bash", "git\u{a0}push  *", "bash git push origin"),
        ("bash\u{200b}", " rm\u{202f}* ", "bash rm a"),
        ("read", "*.{pem,txt}", "read a/b.txt"),
        ("read", "src/**/*.rs", "read src/a.rs"),
        ("read", "\"my notes\"", "read my notes"),
        ("read", "a\u{202f}PM.png", "read a\u{202f}PM.png"),
        ("read", "${HOME}/a", "read /tidecode-test/home/a"),
        ("webfetch", "domain:Example.com", "webfetch https://www.example.com/a"),
        ("mcp__prod", "*", "mcp__prod__drop mcp__prod__drop"),
        ("MCP__prod.eu__*", "*", "mcp__prod_eu__drop_0a1b2c3d mcp__prod_eu__drop_0a1b2c3d"),
        ("mcp", "prod", "mcp__prod__drop mcp__prod__drop"),
    ];
    for (name, pattern, call) in cases {
        for deny in [json!({"deny": [format!("{name} {pattern}")]}), json!({name: {pattern: "deny"}})] {
            with(deny)
                .mode(Mode::Allow)
                .check("deny", &[call])
                .check("allow", &["bash touchy", "read b", "mcp__a__b *"]);
        }
    }
    with(json!({"allow": ["webfetch domain:example.com"]}))
        .check("allow", &["webfetch https://example.com/a"])
        .check("ask", &["webfetch https://example.com.invalid/", "webfetch https://a.invalid/example.com/"]);
    for rule in ["Bash(rm:*)", "bash:*", "github_*", "bash curl * | sh"] {
        let config = json!({"permission": {"deny": [rule]}});
        assert!(serde_json::from_value::<tidecode_config::Config>(config).is_err(), "{rule}");
    }
}
