//! A change of mode, agent or tools keeps the start of the request.

use serde_json::{Value, json};

use super::*;
use crate::support::{Role, Server, assert_contains, prompt};

const REVIEWER: &str = "You review, and praise nothing.";

fn with_reviewer(calls: Vec<Option<(&'static str, Value)>>) -> Sandbox {
    let sandbox = worker(0, calls);
    let agent = json!({"prompt": REVIEWER, "mode": "primary", "permission": {"bash": "deny"}});
    sandbox.configure(json!({"agents": {"reviewer": agent}}));
    sandbox
}

fn say(server: &Server, session: &str, text: &str, mut options: Value) {
    options["parts"] = prompt(text)["parts"].take();
    server.post(&format!("/session/{session}/message"), options);
}

fn said(request: &Request) -> String {
    request.texts(Role::User).join("\n")
}

#[test]
fn another_agent_is_told_in_a_note_across_processes_and_its_denies_hold() {
    let sandbox = with_reviewer(vec![None, Some(("bash", json!({"command": "touch made"})))]);
    work(&sandbox, &["Build"]);
    work(&sandbox, &["-c", "--agent", "reviewer", "Review"]);
    assert!(latest(&sandbox).results()[0].starts_with("Denied") && !sandbox.path("made").exists());
    work(&sandbox, &["-c", "--agent", "reviewer", "Again"]);
    let told = said(&latest(&sandbox));
    assert_eq!(told.matches(REVIEWER).count(), 1);
    assert_contains(&told, "can no longer be called: bash");

    work(&sandbox, &["-c", "--agent", "build", "Build on"]);
    assert_contains(&latest(&sandbox).prompt(), "now hold as they are written");
    work(&sandbox, &["-c", "--agent", "plan", "Plan"]);
    assert!(!latest(&sandbox).prompt().contains("setup has changed"));
    assert_eq!(cache_misses(&sandbox), 0);
}

#[test]
fn a_tool_that_is_switched_off_stays_declared_and_does_not_run() {
    let sandbox = worker(0, vec![None, Some(("write", json!({"file_path": "made", "content": ""})))]);
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "First");
    say(&server, &session, "Second", json!({"tools": {"write": false}}));
    assert_contains(&said(&latest(&sandbox)), "can no longer be called: write");
    assert!(!sandbox.path("made").exists());
    assert_eq!(cache_misses(&sandbox), 0);
}

#[test]
fn a_built_in_tool_that_is_added_is_declared() {
    let sandbox = with_reviewer(Vec::new());
    work(&sandbox, &["--agent", "reviewer", "Review"]);
    assert!(!latest(&sandbox).tools().contains(&"bash"));
    work(&sandbox, &["-c", "--agent", "build", "Build"]);
    assert!(latest(&sandbox).tools().contains(&"bash") && !latest(&sandbox).contains(REVIEWER));
}

#[test]
fn the_agent_gets_its_own_system_prompt_once_the_cache_is_lost_anyway() {
    for is_by_summary in [true, false] {
        let sandbox = with_reviewer(Vec::new());
        sandbox.provider_options(json!({"cacheLifetimeMs": if is_by_summary { 300_000 } else { 1 }}));
        let server = sandbox.serve();
        let session = server.create_session();
        server.prompt(&session, "Build");
        if is_by_summary {
            say(&server, &session, "Review", json!({"agent": "reviewer"}));
            server.post(&format!("/session/{session}/summarize"), json!({}));
        }
        say(&server, &session, "Review on", json!({"agent": "reviewer"}));
        let request = latest(&sandbox);
        assert!(request.system().starts_with(REVIEWER) && !request.tools().contains(&"bash"));
    }
}

#[test]
fn a_note_that_is_undone_is_given_again() {
    let sandbox = with_reviewer(Vec::new());
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "Build");
    say(&server, &session, "Review", json!({"agent": "reviewer"}));
    let second = server.get(&format!("/session/{session}/message"))[2]["info"]["id"].clone();
    server.post(&format!("/session/{session}/revert"), json!({"messageID": second}));
    say(&server, &session, "Review otherwise", json!({"agent": "reviewer"}));
    assert_eq!(said(&latest(&sandbox)).matches(REVIEWER).count(), 1);
    assert!(continues(&sandbox.model.request(0), &latest(&sandbox)));
}

#[test]
fn mcp_servers_that_come_and_go_keep_the_prefix() {
    let server = crate::tools::mcp_client::server(&[]);
    let sandbox = worker(0, Vec::new());
    sandbox.configure(json!({"mcp": {"first": server}}));
    work(&sandbox, &["One"]);
    sandbox.configure(json!({"mcp": {"first": null, "second": server}}));
    work(&sandbox, &["-c", "Two"]);
    let told = latest(&sandbox).prompt();
    assert_contains(&told, "no longer be called: mcp__first__");
    assert_contains(&told, "see mcp_find: mcp__second__");
    assert_eq!(cache_misses(&sandbox), 0);
}
