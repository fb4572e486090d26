//! The commands and routes for providers, keys and models.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use super::KEY;
use crate::support::{Method, Reply, Sandbox, ScriptedModel, assert_contains, bash};

/// Anthropic, at the scripted model's address, on a machine with no keychain.
fn anthropic(replies: impl IntoIterator<Item = Reply>) -> Sandbox {
    let mut sandbox = Sandbox::unconfigured(ScriptedModel::replies(replies));
    sandbox.remove_env("TIDECODE_KEYCHAIN_MOCK");
    sandbox.configure(json!({"provider": {"anthropic": {"options": {"baseURL": sandbox.model.base_url()}}}}));
    sandbox
}

#[track_caller]
fn json(sandbox: &Sandbox, args: &[&str]) -> Value {
    sandbox.run(&[args, &["--output-format", "json"]].concat()).json()
}

#[track_caller]
fn row<'a>(rows: &'a Value, field: &str, value: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row[field] == value).unwrap_or_else(|| panic!("no {value} in {rows}"))
}

#[test]
fn a_stored_key_comes_between_the_config_s_and_the_variable_s() {
    let mut sandbox = anthropic((0..4).map(|_| Reply::text("ok")));
    sandbox.set_env("ANTHROPIC_API_KEY", "from-variable");
    let key_sent = || {
        sandbox.run(&["run", "Hi"]).success();
        sandbox.model.requests().pop().unwrap().header("x-api-key").unwrap().to_owned()
    };
    assert_eq!(key_sent(), "from-variable");
    let stored = sandbox.run_with_stdin(&["provider", "set-key", "Anthropic"], format!("\u{feff}{KEY}\r\n\r\n"));
    assert_contains(stored.success(), "credentials.json, which only you can read");
    assert_eq!(fs::metadata(sandbox.data.join("credentials.json")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(key_sent(), KEY);
    assert_contains(sandbox.run(&["rehome-secrets"]).success(), "provider/anthropic  left in its file");

    sandbox.configure(json!({"provider": {"anthropic": {"options": {"apiKey": "from-config"}}}}));
    assert_eq!(key_sent(), "from-config");
    sandbox.configure(json!({"provider": {"anthropic": {"options": {"apiKey": null}}}}));
    assert_contains(
        sandbox.run(&["provider", "remove-key", "anthropic"]).success(),
        "still has a key from ANTHROPIC_API_KEY",
    );
    assert_eq!(key_sent(), "from-variable");
}

#[test]
fn storing_a_key_makes_its_models_available() {
    let mut sandbox = Sandbox::bare();
    let dead = sandbox.dead_url.clone();
    sandbox.set_env("HTTPS_PROXY", dead);
    sandbox.remove_env("TIDECODE_KEYCHAIN_MOCK").set_env("MY_KEY", KEY);
    let dead = sandbox.dead_url.clone();
    sandbox.set_env("HTTPS_PROXY", dead);
    let available =
        || row(&json(&sandbox, &["model", "list"])["models"], "key", "openai::gpt-5.6-sol")["available"].clone();
    assert_eq!(available(), false);
    assert_eq!(
        json(&sandbox, &["model", "roles"])["roles"][0],
        json!({"role": "chat", "selection": null, "resolved_key": null})
    );

    let stored = json(&sandbox, &["provider", "set-key", "openai", "--from-env", "MY_KEY"]);
    assert_eq!(
        (&stored["kind"], &stored["has_credential"], &stored["models"][0]["id"]),
        (&json!("openai"), &json!(true), &json!("gpt-6.2-sol"))
    );
    assert_eq!(available(), true);
    let listed = sandbox.run(&["provider", "list"]);
    let line = listed.success().lines().find(|line| line.starts_with("openai ")).unwrap();
    assert!(
        line.split_whitespace().eq(["openai", "enabled", "credential:", "stored", "https://api.openai.com/v1"]),
        "{line}"
    );
    assert_contains(sandbox.run(&["model", "roles"]).success(), "automatic  resolves to openai::gpt-6.2-sol");
    assert_contains(sandbox.run(&["models", "openai"]).success(), "openai/gpt-5.4-nano");
    assert_contains(sandbox.run(&["providers"]).success(), "it cannot be reached");

    assert_eq!(json(&sandbox, &["provider", "remove-key", "openai"])["has_credential"], false);
    assert_eq!(available(), false);
}

#[test]
fn a_key_that_is_given_wrongly_is_neither_stored_nor_repeated() {
    let sandbox = anthropic([]);
    let attempts = [
        (&["provider", "set-key", "anthropic", KEY][..], String::new(), "never an argument"),
        (&["provider", "set-key", "anthropic", "--from-env", KEY], String::new(), "is not set"),
        (&["provider", "set-key", KEY], KEY.to_owned(), "no such provider"),
        (&["provider", "set-key", "anthropic"], " \n".to_owned(), "empty"),
        (&["provider", "set-key", "anthropic"], format!("export KEY={KEY}"), "the key alone"),
    ];
    for (args, stdin, reason) in attempts {
        let output = sandbox.run_with_stdin(args, stdin);
        assert_contains(output.failure(), reason);
        assert!(!output.stderr.contains(KEY), "{output:?}");
    }
    assert!(!sandbox.data.join("credentials.json").exists());
}

#[test]
fn a_damaged_key_file_is_named_and_left_as_it_is() {
    let sandbox = anthropic([]);
    let damaged = format!(r#"{{"provider/xai": "{KEY}"}}"#);
    let path = sandbox.write(sandbox.data.join("credentials.json"), &damaged);
    let output = sandbox.run_with_stdin(&["provider", "set-key", "anthropic"], "another-key");
    assert_contains(output.failure(), "credentials.json: line 1 is damaged");
    assert!(!output.stderr.contains(KEY));
    assert_eq!(sandbox.read(path), damaged);
}

#[test]
fn a_selected_model_is_used_until_it_is_set_to_auto() {
    let sandbox = anthropic([Reply::text("ok"), Reply::text("ok")]);
    let model_used = || {
        sandbox.run(&["run", "Hi"]).success();
        sandbox.model.requests().pop().unwrap().json()["model"].clone()
    };
    let sonnet = "anthropic::claude-sonnet-5";
    assert_eq!(
        json(&sandbox, &["model", "select", sonnet]),
        json!({"role": "chat", "selection": sonnet, "resolved_key": sonnet})
    );
    assert_eq!(model_used(), "claude-sonnet-5");
    assert_contains(sandbox.run(&["model", "select", "nope/m"]).failure(), "there is no provider `nope`");
    assert_contains(
        sandbox.run(&["model", "select", "anthropic/typo", "--role", "utility"]).success(),
        "does not list",
    );
    assert_eq!(json(&sandbox, &["model", "roles"])["roles"][1]["selection"], "anthropic::typo");
    for role in ["chat", "utility"] {
        assert_eq!(json(&sandbox, &["model", "select", "auto", "--role", role])["selection"], Value::Null);
    }
    assert_eq!(model_used(), "claude-opus-5-6");
}

#[test]
fn a_running_server_uses_a_key_from_the_moment_it_is_put() {
    let sandbox = Sandbox::script(|request| Reply::text(request.header("authorization").unwrap_or("none")));
    let server = sandbox.provider_options(json!({"apiKey": null})).serve();
    let session = server.create_session();
    let key_sent = || {
        server.prompt(&session, "Hi");
        sandbox.model.requests().pop().unwrap().header("authorization").map(str::to_owned)
    };
    assert_eq!(key_sent(), None);
    assert_eq!(server.put("/auth/mock", json!({"type": "api", "key": KEY})), true);
    assert_eq!(key_sent(), Some(format!("Bearer {KEY}")));
    assert_eq!(server.get("/provider/mock")["source"], "api");
    assert_eq!(server.delete("/auth/mock"), true);
    assert_eq!(key_sent(), None);
    assert_eq!(server.send(Method::PUT, "/auth/mock", json!({"type": "oauth"})).status, 400);
    assert_eq!(server.send(Method::PUT, "/auth/nope", json!({"type": "api", "key": KEY})).status, 404);
}

#[test]
fn the_routes_list_providers_and_their_models() {
    let sandbox = Sandbox::replies([]);
    let server = sandbox.configure(json!({"disabled_providers": ["local"]})).serve();
    let all = server.get("/provider");
    assert_eq!((&all["connected"], &all["default"]["anthropic"]), (&json!(["mock"]), &json!("claude-opus-5-6")));
    let opus = &row(&all["all"], "id", "anthropic")["models"]["claude-opus-5"];
    assert_eq!(opus["cost"], json!({"input": 5.0, "output": 25.0, "cache": {"read": 0.5, "write": 6.25}}));
    assert_eq!(server.get("/provider/anthropic/model/claude-opus-5"), *opus);
    assert_eq!(row(&server.get("/provider/anthropic/model"), "id", "claude-opus-5"), opus);
    assert_eq!(
        server.get("/config/providers"),
        json!({"providers": [server.get("/provider/mock")], "default": {"mock": "scripted"}})
    );
    assert_eq!(server.get("/provider/auth"), json!({}));
    for missing in ["/provider/nope", "/provider/mock/model/nope"] {
        assert_eq!(server.send(Method::GET, missing, Value::Null).status, 404);
    }
}

#[test]
fn a_key_in_the_wrong_place_of_the_config_is_not_quoted() {
    let sandbox = Sandbox::replies([]);
    let output = sandbox.provider_options(json!({"headers": format!("Bearer {KEY}")})).run(&["run", "Hi"]);
    assert_contains(output.failure(), "`provider.mock.options.headers`: invalid type: string, expected a map");
    assert!(!output.stderr.contains(KEY) && files_that_hold(&sandbox.data, KEY).is_empty());
}

fn files_that_hold(dir: &Path, text: &str) -> Vec<String> {
    let holds = |entry: fs::DirEntry| match fs::read(entry.path()) {
        Ok(bytes) if String::from_utf8_lossy(&bytes).contains(text) => vec![entry.file_name().into_string().unwrap()],
        Ok(_) => Vec::new(),
        Err(_) => files_that_hold(&entry.path(), text),
    };
    fs::read_dir(dir).into_iter().flatten().flatten().flat_map(holds).collect()
}

#[test]
fn no_key_shows_in_any_output_file_or_child_process() {
    let secrets = [KEY, "variable-secret-1", "own-variable-secret", "header-secret-1", "query-secret-1"];
    let quoting = format!("bad: {KEY} header-secret-1 query-secret-1");
    let look_around = bash("env; cat /proc/$PPID/cmdline; echo looked");
    let mut sandbox = anthropic([look_around, Reply::error(500, &quoting), Reply::error(401, &quoting)]);
    sandbox.set_env("ANTHROPIC_API_KEY", secrets[1]).set_env("ACME_PASS", secrets[2]);
    let options = json!({
        "baseURL": format!("{}?key={}", sandbox.model.base_url(), secrets[4]),
        "headers": {"x-team": format!("Bearer {}", secrets[3])},
        "retryDelayMs": 1,
    });
    sandbox
        .allow_all()
        .configure(json!({"logLevel": "trace", "provider": {"anthropic": {"env": ["ACME_PASS"], "options": options}}}));

    let mut shown = vec![format!("{:?}", sandbox.run_with_stdin(&["provider", "set-key", "anthropic"], KEY))];
    let run = sandbox.run(&["run", "--format", "json", "Go"]);
    assert_contains(&run.stdout, "[hidden]");
    assert_contains(&sandbox.model.request(1).results()[0], "looked");
    shown.push(format!("{run:?}"));
    for args in
        [&["provider", "list"][..], &["providers"], &["model", "list"], &["export"], &["debug", "config"], &["doctor"]]
    {
        let output = sandbox.run(args);
        assert!(!output.stdout.is_empty(), "{args:?}: {output:?}");
        shown.push(format!("{output:?}"));
    }
    let mut server = sandbox.serve();
    shown.extend(
        ["/provider", "/config", "/config/providers", "/config/origins"].map(|path| server.get(path).to_string()),
    );
    shown.push(format!("{:?}", server.stop()));
    for secret in secrets {
        assert_eq!(shown.iter().find(|text| text.contains(secret)), None, "{secret}");
        let expected: &[&str] = if secret == KEY { &["credentials.json"] } else { &[] };
        assert_eq!(files_that_hold(&sandbox.data, secret), expected, "{secret}");
    }
}
