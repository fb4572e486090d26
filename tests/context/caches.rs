//! Cache keys, affinity headers and markers.

use serde_json::json;

use super::*;
use crate::support::ScriptedProtocol;

/// Has `model` of the built-in provider `id` answered by the scripted model.
fn route(sandbox: &Sandbox, id: &str, protocol: ScriptedProtocol, model: &str) {
    let mut provider = sandbox.model.provider(protocol);
    provider["models"] = json!({model: {"limit": {"context": 1_000_000}}});
    sandbox.configure(json!({"model": format!("{id}/{model}"), "provider": {id: provider}}));
}

#[test]
fn each_session_sends_its_own_key_in_the_form_that_the_host_takes() {
    for (protocol, quirks, header, is_in_body) in [
        (ScriptedProtocol::Responses, json!({}), "x-session-affinity", true),
        (ScriptedProtocol::Responses, json!({"no_cache_key": true}), "x-session-affinity", false),
        (ScriptedProtocol::Chat, json!({}), "x-session-affinity", false),
        (ScriptedProtocol::Chat, json!({"cache_key": true, "affinity_header": true}), "x-affinity", true),
        (ScriptedProtocol::Messages, json!({"session_id_header": true}), "x-session-id", false),
    ] {
        let sandbox = worker(0, Vec::new());
        sandbox.speak(protocol).configure(json!({"provider": {"mock": {"quirks": quirks}}}));
        for arguments in [&["One"][..], &["-c", "Two"], &["Other"]] {
            work(&sandbox, arguments);
        }
        let requests = sandbox.model.requests();
        let keys: Vec<_> = requests.iter().map(|request| request.header(header).unwrap()).collect();
        assert!(keys[0] == keys[1] && keys[0] != keys[2], "{keys:?}");
        assert_eq!(requests[0].json()["prompt_cache_key"].as_str(), is_in_body.then_some(keys[0]));
    }
}

#[test]
fn a_header_that_the_user_sets_wins() {
    let sandbox = worker(0, Vec::new());
    sandbox.provider_options(json!({"headers": {"X-Session-Affinity": "mine"}}));
    work(&sandbox, &["Go"]);
    let request = latest(&sandbox);
    let values = request.headers.iter().filter(|(name, _)| name == "x-session-affinity").map(|(_, value)| value);
    assert_eq!(Vec::from_iter(values), ["mine"]);
}

#[test]
fn claude_is_marked_on_every_route_and_never_more_than_four_times() {
    for (protocol, model, quirks) in [
        (ScriptedProtocol::Messages, "claude-opus-5", json!({})),
        (ScriptedProtocol::Chat, "~anthropic/claude-opus-latest", json!({"reasoning_object": true})),
        (ScriptedProtocol::Chat, "bedrock/us.anthropic.claude-opus-5", json!({})),
    ] {
        let sandbox = worker(90, reads(0..90));
        route(&sandbox, "gateway", protocol, model);
        sandbox.configure(json!({"provider": {"gateway": {"quirks": quirks}}}));
        work(&sandbox, &["Go"]);
        let mut counts = Vec::new();
        for request in sandbox.model.requests() {
            let last = request.json()["messages"].as_array().unwrap().last().unwrap();
            assert!(request.json()["cache_control"].is_object() || last.to_string().contains("cache_control"));
            counts.push(request.json().to_string().matches("cache_control").count());
        }
        counts.dedup();
        assert_eq!(counts, [2, 3, 4], "{model}");
    }
}

#[test]
fn other_models_get_no_markers_in_chat_completions() {
    let sandbox = worker(45, reads(0..45));
    work(&sandbox, &["Go"]);
    assert!(sandbox.model.requests().iter().all(|request| !request.contains("cache_control")));
}
