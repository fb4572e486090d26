//! What a server offers besides tools, and what is remembered of it.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::mcp_client::server;
use super::*;

#[test]
fn prompts_and_an_empty_list_of_resources_add_nothing_to_a_request() {
    let tools_with = |faults: &[&str]| Agent::with(json!({ "mcp": { "a": server(faults) } })).offered();
    let plain = tools_with(&[]);
    assert!(plain.contains(&"mcp__a__echo".into()) && !plain.iter().any(|name| name.contains("resource")));
    assert_eq!(tools_with(&["prompts"]), plain);
}

#[test]
fn a_denied_server_s_prompts_are_neither_listed_nor_fetched() {
    let sandbox = obedient();
    sandbox.configure(json!({ "mcp": { "a": server(&["prompts"]) }, "permission": { "deny": ["mcp__a__*"] } }));
    assert!(!sandbox.serve().get("/command").to_string().contains("a:greet"));
    assert_contains(&sandbox.run(&["run", "/a:greet Ada"]).stderr, "the rules deny MCP server a");
    assert!(!sandbox.path("mcp.pids").exists());
}

#[test]
fn remembered_tools_are_pruned_by_age_and_by_count() {
    let agent = Agent::with(json!({ "mcp": { "a": server(&[]) } }));
    let dir = agent.data.join("mcp-tools");
    fs::create_dir(&dir).unwrap();
    let leave = |name: String, hours: u64| {
        let file = File::create(dir.join(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600)).unwrap();
    };
    leave("old.json".into(), 31 * 24);
    leave("recent.json".into(), 1);
    agent.offered();
    wait_until("the old file to go", || !dir.join("old.json").exists());
    assert!(dir.join("recent.json").exists());

    for hours in 2..300 {
        leave(format!("{hours}.json"), hours);
    }
    agent.configure(json!({ "mcp": { "b": server(&["tool:more"]) } }));
    agent.offered();
    wait_until("the oldest files to go", || fs::read_dir(&dir).unwrap().count() == 256);
    assert!(dir.join("recent.json").exists() && !dir.join("299.json").exists());
}
