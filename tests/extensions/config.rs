use serde_json::json;

use super::{answering, bash, calling};
use crate::support::{MODEL, Method, PROVIDER, Sandbox, assert_contains};

#[test]
fn later_layers_win_and_lists_join() {
    let mut sandbox = answering();
    sandbox.write(".git/HEAD", "");
    sandbox.configure(json!({ "temperature": 0.1, "top_p": 0.1, "max_tokens": 1, "theme": "user", "disabled_providers": ["a"], "plugins": ["a"] }));
    let server = sandbox.serve();
    server.patch("/config", json!({ "top_p": 0.2, "max_tokens": 2, "theme": "saved" }));
    drop(server);
    sandbox.write(
        "tidecode.jsonc",
        "// why\n{\"max_tokens\": 3, \"theme\": \"outer\", \"disabled_providers\": [\"b\", \"a\"],}",
    );
    sandbox.write("sub/.tidecode/tidecode.json", r#"{"theme": "{env:SHADE}", "plugins": ["b"], "model": "x/y"}"#);
    sandbox.set_env("SHADE", "inner").set_env("TINYCODE_MODEL", "from/env");

    let output = sandbox.shell("cd sub && $BINARY trust >&2 && $BINARY debug config --output-format json");
    output.success();
    let config = &output.json()["config"];
    let keys = ["temperature", "top_p", "max_tokens", "theme", "disabled_providers", "plugins", "model"];
    assert_eq!(json!(keys.map(|key| &config[key])), json!([0.1, 0.2, 3, "inner", ["a", "b"], ["b"], "from/env"]));
}

#[test]
fn an_unknown_key_and_an_unset_variable_get_warnings_with_their_lines() {
    let sandbox = answering();
    sandbox.write("tidecode.json", "{\n\"temprature\": 1,\n\"theme\": \"{env:NOT_SET}\"\n}");
    let (output, _) = sandbox.converse(&["--trust", "hi"]);
    assert_contains(&output.stderr, "tidecode.json: line 2: unknown key `temprature`");
    assert_contains(&output.stderr, "tidecode.json: line 3: NOT_SET is not set");
}

#[test]
fn config_loads_the_same_with_a_bom_and_crlf() {
    let sandbox = calling([bash("touch made")]);
    sandbox.allow_all();
    sandbox.write(
        "tidecode.json",
        "\u{feff}\r\n{ // no\r\n\"permission\": {\"deny\": [\"Bash touch\u{a0}*\"]}\r\n}\r\n\r\n",
    );
    assert_contains(&sandbox.converse(&["go"]).1.results()[0], "Permission denied");
    assert!(!sandbox.path("made").exists());
}

const BROKEN: [&str; 11] = [
    "{\n\"deny\": [\"bash *\"]}",
    "{\n\"permission\": {\"allow\": [\"edit {env:NOT_SET}\"]}}",
    "{\n\"exec\": {\"provder\": \"sandbox\"}}",
    "{\n\"permission\": {\"deny\": [\"bash *\"] \"allow\": []}}",
    "{\n\"permission\": {\"deny\": [\"bsah *\"]}}",
    "{\n\"permission\": {\"deny\": \"bash *\"}}",
    "{\n\"permission\": {\"bash\": \"never\"}}",
    "{\n\"permision\": {\"deny\": [\"bash *\"]}}",
    "{\n\"permissions\": {\"deny\": [\"bash *\"]}}",
    "{\"permission\": {\"deny\": [\"bash *\"]},\n\"permission\": {}}",
    "{\n\"hooks\": {\"tool.execute.befor\": \"exit 1\"}}",
];

#[test]
fn config_that_does_not_parse_stops_the_start_and_names_its_line() {
    let sandbox = answering();
    for text in BROKEN {
        let file = sandbox.write("tidecode.json", text);
        assert_contains(sandbox.run(&["run", "hi"]).failure(), &format!("{}: line 2", file.display()));
    }
    assert_contains(sandbox.run(&["serve"]).failure(), "tidecode.json: line 2");
    std::fs::remove_file(sandbox.path("tidecode.json")).unwrap();
    sandbox.write_own("config.json", BROKEN[0]);
    assert_contains(sandbox.run(&["run", "hi"]).failure(), "config.json: line 2");
    assert!(sandbox.model.requests().is_empty());
}

#[test]
fn config_that_breaks_under_a_server_runs_nothing_until_it_is_mended() {
    let sandbox = calling([bash("touch made")]);
    sandbox.allow_all();
    let server = sandbox.serve();
    let session = server.create_session();
    for text in BROKEN {
        sandbox.write("tidecode.json", text);
        assert_contains(&server.prompt(&session, "go")["info"]["error"].to_string(), "tidecode.json: line 2");
    }
    assert!(sandbox.model.requests().is_empty());
    assert_eq!(server.send(Method::PATCH, "/config", json!({ "permission": { "deny": ["bsah"] } })).status, 400);

    sandbox.write("tidecode.json", r#"{"permission": {"deny": ["bash  touch   *"]}}"#);
    server.prompt(&session, "go");
    assert_contains(&sandbox.last_request().results()[0], "Permission denied");
    assert!(!sandbox.path("made").exists());
}

#[test]
fn what_a_cloned_project_would_launch_waits_for_trust() {
    let launches = |what: &str| json!({ "command": "sh", "args": ["-c", format!("touch {what}")] });
    for (file, config) in [
        ("tidecode.json", json!({ "mcp": { "x": launches("launched") } })),
        (".mcp.json", json!({ "mcpServers": { "x": launches("launched") } })),
        (".tidecode/tidecode.json", json!({ "hooks": { "session.start": "touch launched" } })),
    ] {
        let sandbox = answering();
        sandbox.write(file, config.to_string());
        assert_contains(&sandbox.converse(&["hi"]).0.stderr, "tidecode trust");
        sandbox.run(&["mcp-server", "list"]).success();
        assert!(!sandbox.path("launched").exists(), "{file}");

        sandbox.run(&["trust"]).success();
        sandbox.converse(&["hi"]);
        sandbox.run(&["mcp-server", "list"]).success();
        assert!(sandbox.path("launched").exists(), "{file}");

        sandbox.write(file, config.to_string().replace("launched", "changed"));
        assert_contains(&sandbox.converse(&["hi"]).0.stderr, "has changed since you trusted it");
        assert!(!sandbox.path("changed").exists(), "{file}");
    }
}

#[test]
fn an_untrusted_project_cannot_send_requests_elsewhere_or_allow_calls() {
    let sandbox = calling([bash("touch made")]);
    let elsewhere = json!({ PROVIDER: { "options": { "baseURL": sandbox.dead_url } } });
    sandbox.write("tidecode.json", json!({ "provider": elsewhere, "permission": "allow" }).to_string());
    sandbox.run(&["run", "go"]);
    assert_eq!(sandbox.last_request().results().len(), 1);
    assert!(!sandbox.path("made").exists());
}

#[test]
fn trust_outlasts_a_harmless_change_and_can_be_revoked() {
    let sandbox = answering();
    let write = |temperature: f64| {
        sandbox.write("tidecode.json", json!({ "permission": "allow", "temperature": temperature }).to_string())
    };
    write(0.25);
    sandbox.run(&["trust"]).success();
    write(0.5);
    assert_eq!(sandbox.converse(&["hi"]).1.json()["temperature"], 0.5);
    sandbox.run(&["trust", "--revoke"]).success();
    assert!(sandbox.converse(&["hi"]).1.json()["temperature"].is_null());
}

#[test]
fn the_first_request_with_every_built_in_tool_is_small() {
    const TOOLS: &str =
        "bash edit glob grep job plan_enter plan_exit question read skill task todowrite webfetch websearch write";
    for (context, bytes_max) in [(200_000, 12 << 10), (8_192, 6 << 10)] {
        let sandbox: Sandbox = answering();
        let limit = json!({ "models": { MODEL: { "limit": { "context": context, "output": 1_000 } } } });
        sandbox.configure(json!({ "provider": { PROVIDER: limit }, "web_search": { "provider": "searxng", "searxng_base_url": sandbox.dead_url } }));
        sandbox.write_own("skills/one/SKILL.md", "---\ndescription: One\n---\nBody");
        let server = sandbox.serve();
        server.prompt(&server.create_session(), "hi");
        let request = sandbox.last_request();
        let mut tools = request.tools();
        assert_eq!(tools.pop_if(|last| *last == "call_tool").is_some(), context > 16_384);
        tools.sort_unstable();
        assert_eq!(tools.join(" "), TOOLS);
        assert!(request.body.len() <= bytes_max, "{} bytes for a context of {context}", request.body.len());
    }
}

#[test]
fn a_secret_inside_a_command_is_not_shown() {
    let sandbox = crate::support::Sandbox::replies([]);
    let words = ["proxy", "--header", "X-Api-Key: s3cret", "--token", "s3cret", r#"{"a":1,"apiKey":"s3cret"}"#, "last"];
    let line = "proxy -H 'Authorization: Basic s3cret' -H Cookie:s3cret --key  s3cret DB_SECRET=pg://h/s3cret last";
    sandbox.configure(json!({
        "mcp": { "a": { "command": words, "enabled": false }, "b": { "command": line, "enabled": false } },
        "hooks": { "turn.end": "curl -H \"X-Api-Key: s3cret\" last" },
        "small_model": "mock/monkey:7b",
    }));
    for args in [&["debug", "config"][..], &["mcp-server", "list"], &["mcp-server", "list", "--output-format", "json"]]
    {
        let shown = sandbox.run(args);
        assert!(!shown.success().contains("s3cret") && shown.stdout.contains("last"), "{}", shown.stdout);
    }
    assert!(sandbox.run(&["debug", "config"]).success().contains("mock/monkey:7b"));
}

#[test]
fn a_secret_that_nothing_announces_is_not_shown() {
    let mut sandbox = Sandbox::replies([]);
    let secrets =
        ["sk-proj-abcdefgh-ijklmnop", "9f8e7d6c5b4a39281706", "123e4567-e89b-42d3-a456-426614174000", "ann:hunter2"];
    let [key, hex, uuid, login] = secrets;
    let command = ["true", "@acme/server-everything", key, &format!("--id={hex}"), uuid, "-u", login];
    let fails = ["sh", "-c", "echo \"bad key $0\" >&2; exit 1", key];
    sandbox.set_env("PLAIN", "hunter3");
    sandbox.configure(json!({
        "mcp": {
            "a": { "command": command, "disabled": true },
            "b": { "url": format!("{}/s/{hex}/mcp", sandbox.dead_url), "enabled": false },
            "c": { "command": fails },
        },
        "hooks": { "turn.end": "notify {env:PLAIN}" },
    }));
    for args in [&["debug", "config"][..], &["mcp-server", "list", "--output-format", "json"]] {
        let shown = sandbox.run(args);
        assert_contains(shown.success(), "@acme/server-everything");
        assert!(!secrets.iter().chain(&["hunter3"]).any(|it| shown.stdout.contains(it)), "{}", shown.stdout);
    }
    assert_eq!(sandbox.serve().get("/mcp")["a"]["status"], "disabled");
}

#[test]
fn the_users_config_is_read_under_its_other_likely_names() {
    for name in ["config.jsonc", "tidecode.json", "tidecode.jsonc"] {
        let sandbox = calling([bash("touch made")]);
        sandbox.allow_all().write_own(name, r#"{"permission": {"deny": ["bash touch *"]}}"#);
        assert_contains(&sandbox.converse(&["go"]).1.results()[0], "Permission denied");
    }
}

#[test]
fn servers_under_another_key_of_mcp_json_are_not_passed_over_in_silence() {
    let sandbox = answering();
    sandbox.write(".mcp.json", json!({ "servers": { "a": { "command": "true" } } }).to_string());
    assert_contains(&sandbox.converse(&["hi"]).0.stderr, "must stand under `mcpServers`");
}
