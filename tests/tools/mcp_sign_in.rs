//! `mcp-server login`, and the advice that leads to it. `tests/interop/` has the flow against the official SDK.

use std::collections::HashMap;

use serde_json::{Value, json};
use url::Url;

use super::*;

/// The scripted model stands in for a server that refuses every request, and for its authorization server.
fn guarded(name: &str) -> Sandbox {
    let mut sandbox = obedient();
    sandbox.remove_env("TIDECODE_KEYCHAIN_MOCK").set_env("BROWSER", "false");
    let origin = sandbox.model.url();
    let address = format!("{origin}/mcp");
    let challenge = format!(r#"Bearer scope="read", resource_metadata="{origin}/about""#);
    let issuer = json!({
        "issuer": origin, "authorization_endpoint": format!("{origin}/page"),
        "token_endpoint": format!("{origin}/grant"), "code_challenge_methods_supported": ["S256"],
    });
    sandbox.model.route("/mcp", Reply::status(401, "").header("www-authenticate", &challenge));
    sandbox.model.route("/about", Reply::json(json!({ "resource": address, "authorization_servers": [origin] })));
    sandbox.model.route("/.well-known/oauth-authorization-server", Reply::json(issuer));
    sandbox.model.route("/grant", Reply::json(json!({ "access_token": "the-granted-token" })));
    sandbox.configure(json!({ "mcp": { name: { "url": address, "oauth": { "client_id": "ours" } } } }));
    sandbox
}

fn diagnostic(sandbox: &Sandbox) -> String {
    let listed = sandbox.run(&["mcp-server", "list", "--output-format", "json"]).json();
    listed["servers"][0]["diagnostic"].as_str().unwrap().to_owned()
}

/// Runs the command that the server's diagnostic quotes, as a shell would split it.
fn follow_advice(sandbox: &Sandbox) {
    let words = shlex::split(diagnostic(sandbox).split('`').nth(1).unwrap()).unwrap();
    let arguments: Vec<&str> = words[1..].iter().map(String::as_str).collect();
    let mut login = sandbox.spawn(&arguments);
    login.wait_for_stderr("Paste that page's address");
    let page = login.stderr().lines().find_map(|line| Url::parse(line.trim()).ok().filter(Url::has_host)).unwrap();
    let query: HashMap<String, String> = page.query_pairs().into_owned().collect();
    assert_eq!(query["scope"], "read");
    login.send(format!("{}?code=the-code&state={}", query["redirect_uri"], query["state"]));
    assert_contains(&login.wait().stdout, "Signed in to");
    assert_contains(&sandbox.read(sandbox.data.join("credentials.json")), "the-granted-token");
}

#[test]
fn login_replaces_a_damaged_token() {
    let sandbox = guarded("issues");
    follow_advice(&sandbox);
    let path = sandbox.data.join("credentials.json");
    let mut stored: Value = serde_json::from_str(&sandbox.read(&path)).unwrap();
    for slot in stored.as_object_mut().unwrap().values_mut() {
        slot["key"] = json!("{ cut short");
    }
    std::fs::write(&path, stored.to_string()).unwrap();
    assert_contains(&diagnostic(&sandbox), "is damaged");
    follow_advice(&sandbox);
}

#[test]
fn the_advised_command_works_for_any_name_and_says_where_to_run_it() {
    for name in ["-issues", "my docs;x", "-it's"] {
        let sandbox = guarded(name);
        assert_contains(&diagnostic(&sandbox), "on the machine that runs tidecode");
        follow_advice(&sandbox);
    }
}
