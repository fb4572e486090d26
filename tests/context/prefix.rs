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

fn through_call_tool(name: &str, arguments: Value) -> Option<(&'static str, Value)> {
    Some(("call_tool", json!({"name": name, "arguments": arguments.to_string()})))
}

#[test]
fn a_built_in_tool_that_is_added_keeps_the_prefix_until_the_model_relies_on_it() {
    let touch = |name: &str| through_call_tool("bash", json!({"cmd": format!("touch {name}")}));
    let sandbox = with_reviewer(vec![touch("early"), None, touch("a"), None, touch("b"), touch("c")]);
    sandbox.configure(json!({"hooks": {"tool.execute.before": "cat >> seen"}}));
    work(&sandbox, &["--agent", "reviewer", "Review"]);
    assert_contains(&latest(&sandbox).results()[0], "`bash` cannot be called this way");

    work(&sandbox, &["-c", "--agent", "build", "Build"]);
    assert_contains(&said(&latest(&sandbox)), "Use call_tool for them.\n\nbash: ");
    assert!(sandbox.path("a").exists() && !sandbox.path("early").exists());
    assert_contains(&sandbox.read("seen"), r#"{\"command\":\"touch a\"}"#);
    assert_eq!(cache_misses(&sandbox), 0);

    work(&sandbox, &["-c", "--agent", "build", "Build on"]);
    assert!(sandbox.path("c").exists());
    assert!(latest(&sandbox).tools().contains(&"bash") && !latest(&sandbox).contains(REVIEWER));
    assert_eq!(cache_misses(&sandbox), 1);
}

#[test]
fn a_run_that_goes_on_under_a_server_with_its_first_mcp_server_keeps_the_prefix() {
    let find = through_call_tool("mcp_find", json!({"query": "first"}));
    let sandbox = worker(0, vec![None, find]);
    work(&sandbox, &["One"]);
    sandbox.configure(json!({"mcp": {"first": crate::tools::mcp_client::server(&[])}}));
    let server = sandbox.serve();
    server.prompt(server.get("/session")[0]["id"].as_str().unwrap(), "Two");
    assert_contains(&said(&latest(&sandbox)), "\n\nquestion: ");
    assert_contains(&latest(&sandbox).results()[0], "mcp__first__");
    assert_eq!(cache_misses(&sandbox), 0);
}

#[test]
fn a_free_model_is_given_an_added_tool_at_once() {
    let sandbox = with_reviewer(Vec::new());
    set_model(&sandbox, json!({"cost": {"input": 0, "output": 0, "cache_read": 0, "cache_write": 0}}));
    work(&sandbox, &["--agent", "reviewer", "Review"]);
    assert!(!latest(&sandbox).tools().contains(&"call_tool"));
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
