//! What needs an admin.

use serde_json::json;

use super::{User, routes, shared, write_tokens};
use crate::support::{ADMIN, Method, SECOND, assert_contains};

const ALWAYS_FOR_ADMINS: [&str; 23] = [
    "DELETE /setup/mcp-servers/{name}",
    "DELETE /setup/mcp-servers/{name}/login",
    "DELETE /setup/settings/exec/keys/{provider}",
    "GET /admin/session",
    "GET /metrics",
    "GET /users",
    "POST /admin/prune",
    "POST /admin/session/{id}/abort",
    "POST /admin/user/{user}/abort",
    "POST /global/backup",
    "POST /global/dispose",
    "POST /mcp/{name}/reconnect",
    "POST /plugin/event",
    "POST /plugin/load",
    "POST /plugin/unload",
    "POST /setup/mcp-servers",
    "POST /setup/mcp-servers/{name}/login",
    "POST /users/abort",
    "POST /users/prune",
    "PUT /project/trust",
    "PUT /setup/mcp-servers/{name}/login",
    "PUT /setup/settings/exec",
    "PUT /setup/settings/exec/keys/{provider}",
];

const SETTINGS: [&str; 11] = [
    "DELETE /auth/{provider}",
    "DELETE /setup/providers/{provider}/key",
    "DELETE /setup/settings/web-search/keys/{provider}",
    "PATCH /config",
    "PATCH /global/config",
    "POST /setup/providers/{provider}/test",
    "PUT /auth/{provider}",
    "PUT /setup/providers/{provider}/key",
    "PUT /setup/roles/{role}",
    "PUT /setup/settings/web-search",
    "PUT /setup/settings/web-search/keys/{provider}",
];

fn forbidden_routes(user: &User) -> Vec<String> {
    let is_forbidden = |(method, path): &(Method, String)| {
        user.request(method.clone(), &path.replace(['{', '}'], "")).send().unwrap().status() == 403
    };
    let mut found: Vec<_> =
        routes(user).into_iter().filter(is_forbidden).map(|(verb, path)| format!("{verb} {path}")).collect();
    found.sort();
    found
}

#[test]
#[ignore = "needs PostgreSQL"]
fn with_an_admin_line_only_admins_change_settings() {
    let sandbox = shared();
    let mut server = sandbox.serve();
    let second = User::new(&sandbox, &server, SECOND);
    let mut expected = [&ALWAYS_FOR_ADMINS[..], &SETTINGS].concat();
    expected.sort_unstable();
    assert_eq!(forbidden_routes(&second), expected);
    assert_eq!(second.send(Method::POST, "/global/%64ispose", json!({})).status, 403);

    second.turn(&second.session(""), &[]);
    assert_contains(&User::new(&sandbox, &server, ADMIN).fetch("/metrics").text, "{outcome=\"completed\"} 1\n");
    server.patch("/config", json!({ "exec": { "network": true } }));
    assert_eq!(second.get("/config")["exec"], json!({ "provider": "sandbox", "network": true }));
    server.post("/global/dispose", json!({}));
    server.process.wait().success();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn without_one_everybody_does_but_no_road_leads_to_what_needs_an_admin() {
    let sandbox = shared();
    write_tokens(&sandbox, &format!("{} {}\n", SECOND.0, SECOND.1));
    let server = sandbox.serve();
    let user = User::new(&sandbox, &server, SECOND);
    assert_eq!(forbidden_routes(&user), ALWAYS_FOR_ADMINS);
    let ordinary = json!({ "effort": "high", "web_search": { "provider": "exa" } });
    assert_eq!(user.send(Method::PATCH, "/config", ordinary).success()["effort"], "high");

    let (before, elsewhere) = (user.get("/config"), &sandbox.dead_url);
    for patch in [
        json!({ "mcp": { "a": { "command": "true" } } }),
        json!({ "plugins": ["a"] }),
        json!({ "hooks": { "turn.end": "true" } }),
        json!({ "shell": "true" }),
        json!({ "exec": { "provider": "local" } }),
        json!({ "exec": null }),
        json!({ "provider": { "mock": { "options": { "baseURL": elsewhere } } } }),
        json!({ "web_search": { "exa_base_url": elsewhere } }),
        json!({ "web_search": null }),
        json!({ "webfetch": { "private_hosts": ["localhost"] } }),
        json!({ "instructions": [sandbox.root.join("tokens")] }),
        json!({ "skills": { "paths": [sandbox.home] } }),
        json!({ "agents": { "build": { "prompt": "{env:TIDECODE_DATABASE_URL}" } } }),
    ] {
        assert_eq!(user.send(Method::PATCH, "/config", patch.clone()).status, 403, "{patch}");
    }
    let search = json!({ "provider": "exa", "base_url": elsewhere });
    assert_eq!(user.send(Method::PUT, "/setup/settings/web-search", search).status, 403);
    assert_eq!(user.get("/config"), before);

    let trusting =
        json!({ "message_id": "msg_1", "content": [{ "type": "text", "text": "a" }], "options": { "trust": true } });
    let refused = user.send(Method::POST, &format!("/session/{}/queue", user.session("")), trusting);
    assert_eq!([refused.status, user.fetch("/project/trust?assume=true").status], [403, 403]);
    assert_contains(&refused.text, "trusting a project needs a token that has `admin`");
}
