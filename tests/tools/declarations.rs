//! What each model is told of the tools, and what that costs.

use serde_json::json;

use super::*;

fn of_family(family: &str) -> Value {
    json!({ "provider": { PROVIDER: { "models": { MODEL: { "family": family } } } } })
}

/// The edit tools that are declared for a prompt with these switches.
fn edit_tools(agent: &Agent, switches: Value) -> String {
    let session = agent.server.create_session();
    let prompt = json!({ "parts": [{ "type": "text", "text": "hello" }], "tools": switches });
    agent.server.post(&format!("/session/{session}/message"), prompt);
    let request = agent.model.requests().pop().unwrap();
    let mut tools = request.tools();
    tools.retain(|tool| ["write", "edit", "apply_patch"].contains(tool));
    tools.join(" ")
}

#[test]
fn each_family_gets_its_own_edit_tools_unless_a_switch_says_otherwise() {
    let claude = Agent::with(of_family("claude"));
    let gpt = Agent::with(of_family("gpt"));
    for (agent, switches, expected) in [
        (&claude, json!({}), "write edit"),
        (&claude, json!({ "apply_patch": true, "write": false }), "edit apply_patch"),
        (&gpt, json!({}), "apply_patch"),
        (&gpt, json!({ "write": true }), "write apply_patch"),
        (&gpt, json!({ "apply_patch": false }), "write edit"),
    ] {
        assert_eq!(edit_tools(agent, switches.clone()), expected, "{switches}");
    }
    for (config, expected) in [
        (json!({ "tools": { "apply_patch": true } }), "write edit apply_patch"),
        (json!({ "provider": { PROVIDER: { "quirks": { "begin_patch": true } } } }), "apply_patch"),
        (json!({ "tools": { "apply_patch": true, "edit": false } }), ""),
    ] {
        assert_eq!(edit_tools(&Agent::with(config.clone()), json!({})), expected, "{config}");
    }
}

#[test]
fn an_edit_tool_that_is_not_declared_runs_under_its_own_name_and_the_same_rules() {
    let sandbox = obedient();
    sandbox
        .configure(of_family("gpt"))
        .configure(json!({ "permission": { "edit": { "*": "allow", "kept": "deny" } } }));
    let agent = Agent::in_sandbox(sandbox);
    agent.write("f", "old\n");
    agent.write("kept", "old\n");
    let result = agent.call("Edit", json!({ "filePath": "f", "oldString": "old", "newString": "new" }));
    assert_eq!(result, "Changed f (+1 -1)");
    let messages = agent.server.get(&format!("/session/{}/message", agent.session));
    let call = messages[1]["parts"].as_array().unwrap().iter().find(|part| part["type"] == "tool").unwrap();
    assert_eq!([&call["tool"], &call["state"]["input"]["old_string"]], ["edit", "old"]);
    assert_contains(&agent.edit("kept", "old", "new"), "denied");

    let result = agent.call("rewrite", json!({}));
    assert!(result.contains(" apply_patch,") && !result.contains(" edit,") && !result.contains(" write"), "{result}");
}

#[test]
fn the_schemas_tell_of_lists_of_edits_of_greps_forms_and_of_limits() {
    let agent = Agent::new();
    agent.offered();
    let request = agent.model.request(0);
    let schema = |name: &str| &request.declarations().find(|tool| tool["name"] == name).unwrap()["parameters"];
    let names =
        |schema: &Value| schema["properties"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!(schema("edit")["required"], json!(["file_path", "edits"]));
    assert_eq!(names(schema("edit")), "file_path edits");
    assert_eq!(names(&schema("edit")["properties"]["edits"]["items"]), "old_string new_string replace_all");
    assert_eq!(names(schema("grep")), "pattern path include max_count context names_only offset");
    assert_eq!(schema("grep")["properties"]["offset"]["maximum"], 100_000);
    assert_eq!(schema("todowrite")["properties"]["todos"]["maxItems"], 200);
    let questions = &schema("question")["properties"]["questions"];
    assert_eq!([&questions["maxItems"], &questions["items"]["properties"]["options"]["maxItems"]], [3, 5]);
}

#[test]
fn the_system_prompt_and_the_declarations_are_small() {
    let agent = Agent::new();
    agent.offered();
    let request = agent.model.request(0);
    let bytes = json!(request.system()).to_string().len() + request.json()["tools"].to_string().len();
    eprintln!("the fixed part has {bytes} bytes");
    assert!(bytes <= 5_500, "{bytes} bytes: {}", request.json());
}
