//! Provider keys in the database.

use serde_json::{Value, json};

use super::shared;
use crate::support::{Method, Reply, Sandbox, Server, assert_contains};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

/// Its provider takes a stored key, or else the variable `MOCK_KEY`.
fn keyless() -> Sandbox {
    let sandbox = shared();
    sandbox.configure(json!({ "provider": { "mock": { "env": ["MOCK_KEY"], "options": { "apiKey": null } } } }));
    sandbox
}

/// The key that a turn sends, or else why it failed.
fn key_sent(sandbox: &Sandbox, server: &Server) -> String {
    let session = server.create_session();
    let mut events = server.events(&format!("/session/{session}/event"));
    server.prompt_async(&session, "hello");
    match events.until_type("session.idle").into_iter().find(|event| event.data["type"] == "session.error") {
        Some(failed) => failed.data.to_string(),
        None => sandbox.model.requests().last().unwrap().header("authorization").unwrap_or("none").to_owned(),
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stored_key_is_encrypted_and_serves_on_every_node_that_has_the_secret() {
    let mut sandbox = keyless();
    let here = sandbox.set_env("TIDECODE_SECRET_KEY", SECRET).serve();
    let there = sandbox.serve();
    let stored = here.put("/setup/providers/mock/key", json!({ "key": "the-stored-key" }));
    assert_eq!(stored["stored_in"]["kind"], "database");
    assert_eq!(key_sent(&sandbox, &there), "Bearer the-stored-key");
    let row = sandbox
        .postgres()
        .query("SELECT name, encode(decode(value, 'base64'), 'escape') FROM settings WHERE name LIKE 'key:%'");
    assert!(row.starts_with("key:provider/mock|") && !row.contains("stored-key"), "{row}");
    assert!(!sandbox.data.join("credentials.json").exists());

    let mistaken = sandbox.set_env("TIDECODE_SECRET_KEY", SECRET.to_uppercase()).serve();
    assert_contains(&key_sent(&sandbox, &mistaken), "cannot be decrypted: give every node the TIDECODE_SECRET_KEY");

    here.put("/setup/settings/web-search/keys/exa", json!({ "key": "another-key" }));
    let other = "(SELECT value FROM settings WHERE name = 'key:web-search/exa')";
    sandbox.postgres().query(&format!("UPDATE settings SET value = {other} WHERE name LIKE 'key:%'"));
    assert_contains(&key_sent(&sandbox, &here), "cannot be decrypted");

    assert_eq!(there.delete("/setup/providers/mock/key")["removed"], true);
    assert_eq!(here.send(Method::DELETE, "/setup/providers/mock/key", Value::Null).success()["removed"], false);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_the_secret_no_key_is_stored_and_the_environments_serves() {
    let mut sandbox = keyless();
    let server = sandbox.set_env("MOCK_KEY", "from-the-environment").serve();
    let refused = server.send(Method::PUT, "/setup/providers/mock/key", json!({ "key": "the-stored-key" }));
    assert_eq!(refused.status, 400);
    assert_contains(&refused.text, "TIDECODE_SECRET_KEY is not set");
    assert_eq!(key_sent(&sandbox, &server), "Bearer from-the-environment");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_refused_key_says_who_can_replace_it() {
    let sandbox = shared();
    sandbox.model.route("/v1/chat/completions", Reply::error(401, "expired"));
    let server = sandbox.serve();
    assert_contains(&key_sent(&sandbox, &server), "ask whoever runs it. An admin can run that with --server");
}
