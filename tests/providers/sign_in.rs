//! `provider login`, and the tokens that it stores. The scripted model stands in for the sign-in servers too.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tidecode_provider::{KeyStore, TokenSet, TokenStore, Vault};
use tidecode_store::Database;
use tidecode_store::postgres::PostgresUrl;
use url::Url;

use crate::support::{
    Gate, Output, Postgres, Process, Reply, Request, Sandbox, ScriptedModel, Server, Signal, assert_contains, bash,
    http, wait_for, wait_until,
};

const TOKEN_PATH: &str = "/api/accounts/oauth/token";
const CLIENT: &str = "oaiapp_1";
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";

type Fields = HashMap<String, String>;

/// `provider` is at the scripted model's address, on a machine with no keychain and no browser.
fn machine(provider: &str, script: impl FnMut(&Request) -> Reply + Send + 'static) -> Sandbox {
    let mut sandbox = Sandbox::unconfigured(ScriptedModel::new(script));
    let url = sandbox.model.url();
    sandbox.remove_env("TIDECODE_KEYCHAIN_MOCK").set_env("TIDECODE_SIGN_IN_URL", url).set_env("BROWSER", "false");
    let options = json!({"baseURL": sandbox.model.base_url(), "retryDelayMs": 5});
    sandbox.configure(json!({"model": format!("{provider}/gpt-6-sol"), "provider": {provider: {"options": options}}}));
    sandbox
}

fn signed_in(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Sandbox {
    let sandbox = machine("openai", script);
    Login::start(&sandbox, "openai").granting(&sandbox, 1).by_browser().success();
    sandbox
}

fn tokens(number: u32) -> Value {
    json!({"access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}"), "expires_in": 3600})
}

fn sent_to(sandbox: &Sandbox, path: &str) -> Vec<Arc<Request>> {
    sandbox.model.other_requests().into_iter().filter(|request| request.path == path).collect()
}

fn forms(sandbox: &Sandbox, path: &str) -> Vec<Fields> {
    let form = |request: &Arc<Request>| url::form_urlencoded::parse(&request.body).into_owned().collect();
    sent_to(sandbox, path).iter().map(form).collect()
}

fn refreshes(sandbox: &Sandbox) -> Vec<String> {
    forms(sandbox, TOKEN_PATH).into_iter().filter_map(|mut form| form.remove("refresh_token")).collect()
}

fn expire(sandbox: &Sandbox) {
    let path = sandbox.data.join("credentials.json");
    let mut stored: Value = serde_json::from_str(&sandbox.read(&path)).unwrap();
    let slot = &mut stored["sign-in/openai"]["key"];
    let mut tokens: Value = serde_json::from_str(slot.as_str().unwrap()).unwrap();
    tokens["expires_at"] = json!(1);
    *slot = json!(tokens.to_string());
    fs::write(path, stored.to_string()).unwrap();
}

#[track_caller]
fn bearer_of_a_run(sandbox: &Sandbox) -> String {
    sandbox.run(&["run", "Hi"]).success();
    sandbox.model.requests().pop().unwrap().header("authorization").unwrap_or("none").replace("Bearer ", "")
}

/// A `provider login` that waits for the browser.
struct Login {
    process: Process,
    query: Fields,
}

impl Login {
    fn start(sandbox: &Sandbox, provider: &str) -> Self {
        let process = sandbox.spawn(&["provider", "login", provider]);
        process.wait_for_stderr("Paste that page's address");
        let page = process.stderr().lines().find_map(|line| Url::parse(line.trim()).ok().filter(Url::has_host));
        Self { query: page.unwrap().query_pairs().into_owned().collect(), process }
    }

    fn answer(&self, sandbox: &Sandbox, number: u32) -> Value {
        let claims = json!({"iss": sandbox.model.url(), "aud": [CLIENT], "exp": u32::MAX, "nonce": self.query["nonce"],
                            "email": "ada@example.invalid"});
        let mut answer = tokens(number);
        answer["id_token"] = json!(format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string())));
        answer["scope"] = json!(self.query["scope"]);
        answer
    }

    fn granting(self, sandbox: &Sandbox, number: u32) -> Self {
        sandbox.model.route(TOKEN_PATH, Reply::json(self.answer(sandbox, number)));
        self
    }

    fn redirect(&self) -> String {
        format!("{}?code=the-code&client_id={CLIENT}&state={}", self.query["redirect_uri"], self.query["state"])
    }

    fn by_browser(mut self) -> Output {
        self.process.close_stdin();
        assert_eq!(http().get(self.redirect()).send().unwrap().status(), 200);
        self.process.wait()
    }

    fn by_pasting(mut self, line: &str) -> Output {
        self.process.send(line);
        self.process.wait()
    }
}

fn challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(ring::digest::digest(&ring::digest::SHA256, verifier.as_bytes()))
}

#[test]
fn a_chatgpt_plan_pays_for_turns_from_login_to_logout() {
    let mut sandbox = machine("openai", |_| Reply::text("ok"));
    sandbox.set_env("OPENAI_API_KEY", "from-variable").configure(json!({"max_tokens": 500}));
    let login = Login::start(&sandbox, "openai").granting(&sandbox, 1);
    let first = login.query.clone();
    assert_eq!([&first["client_id"], &first["agent_name_hint"]], ["dynamic_agent_client", "tidecode"]);
    assert!(first["ext_agent_host_id"].starts_with("urn:uuid:") && first["scope"].ends_with(PLAN_SCOPE));
    let stray = format!("{}?code=another&state=guessed", first["redirect_uri"]);
    assert_eq!(http().get(stray).send().unwrap().status(), 404);
    assert_contains(login.by_browser().success(), "Signed in to openai as ada@example.invalid");
    let exchange = &forms(&sandbox, TOKEN_PATH)[0];
    assert_eq!([&exchange["code"], &exchange["client_id"]], ["the-code", CLIENT]);
    assert_eq!(challenge(&exchange["code_verifier"]), first["code_challenge"]);
    assert_eq!(exchange["redirect_uri"], first["redirect_uri"]);

    assert_eq!(bearer_of_a_run(&sandbox), "access-1");
    let request = sandbox.model.request(0);
    assert_eq!(request.json()["input"][0]["role"], "developer");
    assert_eq!((request.json().get("max_output_tokens"), &request.json()["store"]), (None, &json!(false)));
    assert_contains(sandbox.run(&["provider", "list"]).success(), "credential: sign-in");

    // As over SSH.
    let mut login = Login::start(&sandbox, "openai").granting(&sandbox, 2);
    assert_eq!((login.query["client_id"].as_str(), login.query.get("agent_name_hint")), (CLIENT, None));
    assert_eq!(login.query["ext_agent_host_id"], first["ext_agent_host_id"]);
    login.process.send(format!("{}?code=old&state={}", first["redirect_uri"], first["state"]));
    login.process.wait_for_stderr("not from this sign-in");
    let redirect = login.redirect();
    login.by_pasting(&redirect).success();
    assert_eq!(bearer_of_a_run(&sandbox), "access-2");

    sandbox.model.route("/api/accounts/oauth/revoke", Reply::json(json!({})));
    assert_eq!(sandbox.run(&["provider", "logout", "openai"]).success(), "Signed out of openai.\n");
    assert_eq!(forms(&sandbox, "/api/accounts/oauth/revoke")[0]["token"], "refresh-2");
    assert_contains(sandbox.run(&["provider", "logout", "openai"]).success(), "were not signed in");
    assert_eq!(bearer_of_a_run(&sandbox), "from-variable");
}

#[test]
fn a_failed_sign_in_leaves_the_old_one_working() {
    let sandbox = signed_in(|_| Reply::text("ok"));
    let check = |output: Output, cause: &str| {
        assert_contains(output.failure(), cause);
        assert_contains(output.failure(), "run `tidecode provider login openai`");
        assert_eq!(bearer_of_a_run(&sandbox), "access-1");
    };
    let login = Login::start(&sandbox, "openai");
    let denied = format!("{}?error=access_denied&state={}", login.query["redirect_uri"], login.query["state"]);
    check(login.by_pasting(&denied), "access_denied");

    let refusal = json!({"error": "invalid_grant", "error_description": "the-code was used"});
    sandbox.model.route(TOKEN_PATH, Reply::status(400, refusal.to_string()));
    check(Login::start(&sandbox, "openai").by_browser(), "invalid_grant: [hidden] was used");

    let earlier = Login::start(&sandbox, "openai").granting(&sandbox, 2);
    drop(earlier);
    check(Login::start(&sandbox, "openai").by_browser(), "the ID token is not from this sign-in");

    let login = Login::start(&sandbox, "openai");
    let mut answer = login.answer(&sandbox, 2);
    answer["scope"] = json!("openid email");
    sandbox.model.route(TOKEN_PATH, Reply::json(answer));
    check(login.by_browser(), "did not let tidecode use its ChatGPT plan");
}

#[test]
fn login_replaces_a_damaged_sign_in() {
    let sandbox = signed_in(|_| Reply::text("ok"));
    let damaged = json!({"sign-in/openai": {"key": "{ cut short"}});
    fs::write(sandbox.data.join("credentials.json"), damaged.to_string()).unwrap();
    let advice = "is damaged. Sign in again: run `tidecode provider login openai`";
    assert_contains(sandbox.run(&["run", "Hi"]).failure(), advice);
    Login::start(&sandbox, "openai").granting(&sandbox, 2).by_browser().success();
    assert_eq!(bearer_of_a_run(&sandbox), "access-2");
}

#[test]
fn a_hundred_sessions_in_two_processes_refresh_an_expired_token_once() {
    let sandbox = signed_in(|_| Reply::text("ok"));
    let servers = [sandbox.serve(), Server::start(&mut sandbox.command(&["web", "--no-open"]))];
    for round in [1, 2] {
        expire(&sandbox);
        let gate = Gate::new();
        sandbox.model.route(TOKEN_PATH, Reply::hold(&gate).then(Reply::raw([tokens(round + 1).to_string()])));
        let sessions: Vec<_> = servers.iter().cycle().take(100).map(|it| (it, it.create_session())).collect();
        for (server, session) in &sessions {
            server.prompt_async(session, "Hi");
        }
        wait_until("a refresh", || refreshes(&sandbox).len() >= round as usize);
        gate.open();
        for (server, session) in &sessions {
            server.wait_until_idle(session);
        }
        let bearer = format!("Bearer access-{}", round + 1);
        let requests = sandbox.model.requests();
        assert_eq!(requests.iter().filter(|request| request.header("authorization") == Some(&bearer)).count(), 100);
    }
    assert_eq!(refreshes(&sandbox), ["refresh-1", "refresh-2"]);
}

#[test]
fn a_run_that_is_interrupted_during_a_refresh_still_stores_the_new_token() {
    let sandbox = signed_in(|_| Reply::text("ok"));
    expire(&sandbox);
    let gate = Gate::new();
    let slow = Reply::hold(&gate).then(Reply::pause(Duration::from_secs(1)));
    sandbox.model.route(TOKEN_PATH, slow.then(Reply::raw([tokens(2).to_string()])));
    let mut run = sandbox.spawn(&["run", "Hi"]);
    run.close_stdin();
    wait_until("a refresh", || !refreshes(&sandbox).is_empty());
    run.signal(Signal::INT);
    gate.open();
    run.wait();
    assert_eq!(bearer_of_a_run(&sandbox), "access-2");
    assert_eq!(refreshes(&sandbox), ["refresh-1"]);
}

#[test]
fn a_token_that_is_refused_before_its_time_is_refreshed_and_the_request_sent_again() {
    let sandbox = signed_in(|request| match request.header("authorization") {
        Some("Bearer access-1") => Reply::error(401, "token revoked"),
        _ => Reply::text("ok"),
    });
    sandbox.model.route(TOKEN_PATH, Reply::json(tokens(2)));
    assert_eq!([bearer_of_a_run(&sandbox), bearer_of_a_run(&sandbox)], ["access-2", "access-2"]);
    assert_eq!(refreshes(&sandbox), ["refresh-1"]);
    assert_eq!(sandbox.model.request(0).body, sandbox.model.request(1).body);
}

#[test]
fn a_sign_in_that_has_ended_names_the_way_out_and_a_running_server_takes_the_next() {
    let sandbox = signed_in(|_| Reply::text("ok"));
    let server = sandbox.serve();
    let session = server.create_session();
    expire(&sandbox);
    sandbox.model.route(TOKEN_PATH, Reply::status(400, r#"{"error": "invalid_grant"}"#));
    let mut events = server.events(&format!("/session/{session}/event"));
    server.prompt_async(&session, "Hi");
    let error = events.find_type("session.error").to_string();
    assert_contains(&error, "invalid_grant");
    assert_contains(&error, "run `tidecode provider login openai` in a terminal");
    assert_eq!(refreshes(&sandbox).len(), 1);
    server.wait_until_idle(&session);

    Login::start(&sandbox, "openai").granting(&sandbox, 2).by_browser().success();
    server.prompt(&session, "Again");
    assert_eq!(sandbox.model.request(0).header("authorization"), Some("Bearer access-2"));

    server.put("/setup/providers/openai/key", json!({"key": "a-newer-key"}));
    server.prompt(&session, "With a key");
    let request = sandbox.model.request(1);
    assert_eq!(request.header("authorization"), Some("Bearer a-newer-key"));
    assert_eq!(request.json()["input"][0]["role"], "system");
}

#[test]
fn a_plan_that_is_used_up_is_not_asked_again() {
    let error = json!({"error": {"code": "subscription_sharing_usage_limit_exceeded", "message": "Limit reached"}});
    let sandbox = signed_in(move |_| Reply::status(429, error.to_string()));
    assert_contains(sandbox.run(&["run", "Hi"]).failure(), "Limit reached");
    assert_eq!(sandbox.model.requests().len(), 1);
}

#[test]
fn tokens_reach_no_log_error_child_or_gateway() {
    let mut sandbox = signed_in(|request| match request.index {
        0 => bash("env"),
        _ => Reply::error(400, &format!("bad request from {}", request.header("authorization").unwrap_or("nobody"))),
    });
    sandbox.set_env("TIDECODE_LOG_LEVEL", "trace").allow_all();
    expire(&sandbox);
    sandbox.model.route(TOKEN_PATH, Reply::json(tokens(2)));
    assert_contains(sandbox.run(&["run", "Hi"]).failure(), "bad request from Bearer [hidden]");
    assert!(!sandbox.model.request(1).contains("access-2"));
    let holders = sandbox.shell("grep -rlE 'access-[12]|refresh-[12]' \"$HOME\" .");
    assert_eq!(holders.success().trim(), sandbox.data.join("credentials.json").to_str().unwrap());

    let gateway = ScriptedModel::replies([Reply::text("ok")]);
    sandbox.configure(json!({"provider": {"openai": {"options": {"baseURL": gateway.base_url()}}}}));
    sandbox.run(&["run", "Hi"]).success();
    assert_eq!(gateway.request(0).header("authorization"), None);
}

#[test]
fn a_sign_in_is_refused_for_a_server_that_others_may_use() {
    let mut sandbox = machine("openai", |_| Reply::text("ok"));
    let elsewhere = sandbox.run(&["provider", "login", "openai", "--server", &sandbox.dead_url]);
    assert_contains(elsewhere.failure(), "a sign-in is for your own machine");
    sandbox.set_env("TIDECODE_PROFILE", "self_host");
    assert_contains(sandbox.run(&["provider", "login", "openai"]).failure(), "tidecode provider set-key");
}

#[test]
fn a_refused_key_from_openrouter_s_sign_in_leads_back_to_the_sign_in() {
    let sandbox = machine("openrouter", |_| Reply::error(401, "revoked"));
    sandbox.model.route("/api/v1/auth/keys", Reply::json(json!({"key": "sk-or-first"})));
    Login::start(&sandbox, "openrouter").by_pasting("by-hand").success();
    let advice = "`tidecode provider login openrouter`, in a terminal on the machine that runs tidecode";
    assert_contains(sandbox.run(&["run", "Hi"]).failure(), advice);
}

#[test]
fn openrouter_issues_a_key_for_the_browser_s_code_or_a_pasted_one() {
    let mut sandbox = machine("openrouter", |_| Reply::text("ok"));
    let browser = sandbox.write("browser", "#!/bin/sh\necho \"$1 ${OTHER_API_KEY:-withheld}\" > opened\n");
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.set_env("BROWSER", browser).set_env("OTHER_API_KEY", "a-secret");
    let issue = |key: &str| sandbox.model.route("/api/v1/auth/keys", Reply::json(json!({"key": key})));

    issue("sk-or-first");
    let mut login = Login::start(&sandbox, "openrouter");
    let opened =
        wait_for("the browser", || fs::read_to_string(sandbox.path("opened")).ok().filter(|it| !it.is_empty()));
    assert!(opened.starts_with(&format!("{}/auth?", sandbox.model.url())) && opened.ends_with(" withheld\n"));
    http().get(format!("{}?code=by-browser", login.query["callback_url"])).send().unwrap();
    assert_contains(login.process.wait().success(), "Signed in to openrouter");
    let exchange = sent_to(&sandbox, "/api/v1/auth/keys")[0].json().clone();
    assert_eq!(exchange["code"], "by-browser");
    assert_eq!(challenge(exchange["code_verifier"].as_str().unwrap()), login.query["code_challenge"]);
    assert_eq!(bearer_of_a_run(&sandbox), "sk-or-first");

    issue("sk-or-second");
    Login::start(&sandbox, "openrouter").by_pasting("  by-hand ").success();
    assert_eq!(sent_to(&sandbox, "/api/v1/auth/keys")[1].json()["code"], "by-hand");
    assert_eq!(bearer_of_a_run(&sandbox), "sk-or-second");

    sandbox.run(&["provider", "logout", "openrouter"]).success();
    assert_eq!(bearer_of_a_run(&sandbox), "none");
}

#[test]
fn a_key_that_was_set_by_hand_outlives_a_logout_and_is_replaced_only_with_a_warning() {
    let mut sandbox = machine("openrouter", |_| Reply::text("ok"));
    sandbox.set_env("MY_KEY", "sk-or-by-hand");
    sandbox.model.route("/api/v1/auth/keys", Reply::json(json!({"key": "sk-or-issued"})));
    // The second time, the key takes the place of a sign-in's.
    for _ in 0..2 {
        sandbox.run(&["provider", "set-key", "openrouter", "--from-env", "MY_KEY"]).success();
        assert_contains(sandbox.run(&["provider", "logout", "openrouter"]).success(), "remove-key openrouter");
        assert_eq!(bearer_of_a_run(&sandbox), "sk-or-by-hand");
        let login = Login::start(&sandbox, "openrouter");
        assert_contains(&login.process.stderr(), "replaces the key that is stored");
        login.by_pasting("the-code").success();
        assert_eq!(bearer_of_a_run(&sandbox), "sk-or-issued");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn self_host_nodes_refresh_a_token_once_even_if_the_first_caller_leaves() {
    let postgres = Postgres::shared();
    let nodes = ["one", "other"].map(|node| {
        let url = PostgresUrl::new(&postgres.url.as_str().into(), node).unwrap();
        let vault = Vault::new(Arc::new(Database::open_postgres(url).unwrap().0), Some(&"the nodes' secret".into()));
        TokenStore::new(Arc::new(KeyStore::new(Path::new("/no-files"), Some(vault))))
    });
    let count = Arc::new(AtomicUsize::new(0));
    let (release, released) = tokio::sync::watch::channel(false);
    let started = Arc::new(tokio::sync::Notify::new());
    let refresh = {
        let count = Arc::clone(&count);
        let started = Arc::clone(&started);
        move |_| async move {
            count.fetch_add(1, Ordering::SeqCst);
            started.notify_one();
            released.clone().wait_for(|&is_released| is_released).await.unwrap();
            Ok(TokenSet::new("new".into(), None))
        }
    };
    actix::System::new().block_on(async {
        let old = TokenSet { refresh: Some("kept".into()), ..TokenSet::new("old".into(), Some(Duration::ZERO)) };
        nodes[0].set("tokens", old).await.unwrap();
        tokio::select! {
            _ = nodes[0].fresh("tokens", None, refresh.clone()) => unreachable!("the refresh is held"),
            () = started.notified() => {}
        }
        let others = nodes.iter().cycle().take(20).map(|node| node.fresh("tokens", None, refresh.clone()));
        let release = async {
            // Long enough for the other node to ask for the lease several times.
            tokio::time::sleep(Duration::from_millis(200)).await;
            release.send(true).unwrap();
        };
        for tokens in tokio::join!(futures::future::join_all(others), release).0 {
            let tokens = tokens.unwrap().unwrap();
            assert_eq!((tokens.access.expose_secret(), tokens.refresh.unwrap().expose_secret()), ("new", "kept"));
        }
    });
    assert_eq!(count.load(Ordering::SeqCst), 1);
}
