//! Finding a model with little or no config.

use serde_json::{Value, json};

use super::KEY;
use crate::support::{Reply, Sandbox, ScriptedModel, ScriptedProtocol, assert_contains};

/// No config, and one local server, which answers these routes.
fn local(server: &str, routes: &[(&str, Value)]) -> Sandbox {
    let mut sandbox =
        Sandbox::unconfigured(ScriptedModel::new(|request| Reply::text(request.json()["model"].as_str().unwrap())));
    for (path, body) in routes {
        sandbox.model.route(path, Reply::json(body.clone()));
    }
    let host = sandbox.model.url().replace("http://", "");
    sandbox.set_env(&format!("TIDECODE_{server}_HOST"), host);
    sandbox
}

/// The model that a turn picks is the first that `models` lists, with this context.
#[track_caller]
fn check(sandbox: &Sandbox, key: &str, context: u64) {
    assert_eq!(sandbox.run(&["run", "Hi"]).success().trim(), key.split_once("::").unwrap().1);
    let listed = sandbox.run(&["models", "--output-format", "json"]).json();
    let model = listed["models"].as_array().unwrap().iter().find(|model| model["provider"] != "local").unwrap();
    assert_eq!((&model["key"], &model["context_window"]), (&json!(key), &json!(context)));
}

#[test]
fn with_no_model_anywhere_the_ways_to_get_one_are_named() {
    let output = Sandbox::bare().run(&["run", "Hi"]);
    for way in ["ANTHROPIC_API_KEY", "tidecode provider set-key", "Ollama", "-m local", "tidecode demo"] {
        assert_contains(output.failure(), way);
    }
}

#[test]
fn ollama_is_found_with_the_context_it_really_uses() {
    let check = |sandbox: &Sandbox, name: &str, context: u64| {
        let reply = json!({"message": {"content": "ok"}, "done": true});
        sandbox.model.route("/api/chat", Reply::json(reply));
        assert_eq!(sandbox.run(&["run", "Hi"]).success(), "ok\n");
        let request = sandbox.model.other_requests().pop().unwrap();
        assert_eq!((&request.json()["model"], &request.json()["options"]["num_ctx"]), (&json!(name), &json!(context)));
        let listed = &sandbox.run(&["models", "ollama", "--output-format", "json"]).json()["models"][0];
        assert_eq!((&listed["id"], &listed["context_window"]), (&json!(name), &json!(context)));
    };
    let tags = ("/api/tags", json!({"models": [{"name": "idle:latest"}, {"name": "qwen3:8b"}]}));
    let running = ("/api/ps", json!({"models": [{"name": "qwen3:8b", "context_length": 65_536}]}));
    let shown =
        ("/api/show", json!({"parameters": "stop  \"x\"\nnum_ctx    12000", "capabilities": ["completion", "tools"]}));
    check(&local("OLLAMA", &[tags.clone(), running]), "qwen3:8b", 65_536);
    check(&local("OLLAMA", &[tags.clone(), shown]), "idle:latest", 12_000);
    let mut sandbox = local("OLLAMA", &[tags]);
    let url = sandbox.model.url();
    check(sandbox.remove_env("TIDECODE_OLLAMA_HOST").set_env("OLLAMA_HOST", url), "idle:latest", 32_768);
}

#[test]
fn vllm_and_lm_studio_are_found_with_their_context() {
    check(
        &local("VLLM", &[("/v1/models", json!({"data": [{"id": "org/m", "max_model_len": 20_000}]}))]),
        "vllm::org/m",
        20_000,
    );
    let models = json!({"data": [
        {"id": "nomic", "type": "embeddings", "state": "loaded"},
        {"id": "cold", "type": "llm", "state": "not-loaded", "max_context_length": 131_072},
        {"id": "warm", "type": "llm", "state": "loaded", "max_context_length": 131_072, "loaded_context_length": 6000},
    ]});
    check(&local("LMSTUDIO", &[("/api/v0/models", models)]), "lmstudio::warm", 6000);
    check(&local("LMSTUDIO", &[("/v1/models", json!({"data": [{"id": "m"}]}))]), "lmstudio::m", 8192);
}

#[test]
fn a_llama_cpp_server_that_drops_tools_is_named() {
    let props =
        json!({"default_generation_settings": {"n_ctx": 4096}, "chat_template_caps": {"supports_tools": false}});
    let sandbox = local(
        "LLAMACPP",
        &[("/v1/models", json!({"data": [{"id": "smol", "meta": {"n_ctx_train": 8192}}]})), ("/props", props)],
    );
    check(&sandbox, "llamacpp::smol", 4096);
    assert_contains(&sandbox.run(&["run", "-m", "llamacpp/any-name", "Hi"]).stderr, "drops them silently");
    assert_contains(sandbox.run(&["models"]).success(), "cannot call tools");
    sandbox.configure(json!({"provider": {"llamacpp": {"models": {"smol": {"limit": {"context": 5000}}}}}}));
    check(&sandbox, "llamacpp::smol", 5000);
}

#[test]
fn a_web_app_on_a_model_server_s_port_is_passed_over() {
    let sandbox = local("VLLM", &[]);
    sandbox.model.route("/v1/models", Reply::status(200, "<html>"));
    assert_contains(sandbox.run(&["run", "Hi"]).failure(), "no model is set up");
}

#[test]
fn a_known_model_asks_no_local_server() {
    let ollama = ScriptedModel::replies([]);
    let mut sandbox = Sandbox::script(|_| Reply::text("ok"));
    sandbox.set_env("TIDECODE_OLLAMA_HOST", ollama.url());
    sandbox.run(&["run", "Hi"]).success();
    sandbox.configure(json!({"model": null})).run(&["run", "Hi"]).success();
    assert!(ollama.other_requests().is_empty());
}

#[test]
fn each_key_alone_reaches_its_provider_through_the_proxy() {
    let hosts = [
        ("ANTHROPIC", "api.anthropic.com"),
        ("OPENAI", "api.openai.com"),
        ("XAI", "api.x.ai"),
        ("GEMINI", "generativelanguage.googleapis.com"),
        ("FIREWORKS", "api.fireworks.ai"),
        ("TOGETHER", "api.together.ai"),
        ("OPENROUTER", "openrouter.ai"),
    ];
    for (name, host) in hosts {
        // The proxy is the scripted server, which refuses to open the tunnel.
        let mut sandbox = Sandbox::bare();
        let proxy = sandbox.model.url();
        sandbox.set_env("HTTPS_PROXY", proxy).set_env(&format!("{name}_API_KEY"), KEY);
        let run = sandbox.spawn(&["run", "--no-stdin", "Hi"]);
        run.wait_for_stderr(&format!("{} cannot be reached", name.to_lowercase()));
        let tunnel = &sandbox.model.other_requests()[0];
        assert_eq!((tunnel.method.as_str(), &tunnel.path), ("CONNECT", &format!("{host}:443")));
    }
}

#[test]
fn a_proxy_that_fails_is_blamed_and_its_password_is_not_shown() {
    let mut sandbox = Sandbox::replies([]);
    sandbox.provider_options(json!({"baseURL": "https://model.test/v1"}));
    let dead = sandbox.dead_url.clone();
    for scheme in ["http", "socks5h"] {
        sandbox.set_env("ALL_PROXY", dead.replace("http://", &format!("{scheme}://me:proxy-secret@")));
        let output = sandbox.run(&["run", "Hi"]);
        let error = output.failure();
        assert_contains(error, "through the proxy");
        assert_eq!((error.contains("retry"), error.contains("proxy-secret")), (true, false), "{error}");
    }
}

#[test]
fn loopback_never_goes_through_a_proxy() {
    let mut sandbox = Sandbox::replies([Reply::text("direct")]);
    let dead = sandbox.dead_url.clone();
    sandbox.set_env("HTTP_PROXY", &dead).set_env("ALL_PROXY", &dead);
    assert_eq!(sandbox.run(&["run", "Hi"]).success(), "direct\n");
}

#[test]
fn a_model_that_no_catalog_has_is_described_by_its_provider_or_just_tried() {
    let mut sandbox = Sandbox::unconfigured(ScriptedModel::new(|_| Reply::text("ok").usage(1_000_000, 0)));
    sandbox.set_env("OPENROUTER_API_KEY", KEY);
    sandbox.configure(json!({"provider": {"openrouter": {"options": {"baseURL": sandbox.model.base_url()}}}}));
    let listed = json!({"id": "acme/new", "name": "New", "context_length": 9_000_000, "pricing": {"prompt": "0.000002", "completion": "0"}});
    sandbox.model.route("/v1/models", Reply::json(json!({"data": [listed]})));
    let server = sandbox.serve();
    assert_eq!(server.get("/provider/openrouter/model/acme%2Fnew")["limit"]["context"], 9_000_000);
    for (model, cost) in [("acme/new", 2.0), ("acme/unheard-of", 0.0)] {
        let prompt =
            json!({"parts": [{"type": "text", "text": "Hi"}], "model": {"providerID": "openrouter", "modelID": model}});
        let answer = server.post(&format!("/session/{}/message", server.create_session()), prompt);
        assert_eq!((&answer["info"]["finish"], answer["info"]["cost"].as_f64()), (&json!("stop"), Some(cost)));
    }
    assert_eq!(sandbox.model.other_requests().len(), 1, "the list is asked for once");
}

#[test]
fn a_wrong_name_says_what_to_do() {
    let sandbox = Sandbox::replies([Reply::error(404, "model not found")]);
    sandbox.configure(
        json!({"disabled_providers": ["xai"], "provider": {"odd": {"options": {"baseURL": "localhost:1"}}}}),
    );
    let cases = [
        ("mock/nope", "`tidecode models`"),
        ("nope/m", "there is no provider `nope`"),
        ("anthropic/claude-opus-5", "Set ANTHROPIC_API_KEY, or run `tidecode provider set-key anthropic`"),
        ("xai/grok-4.5", "disabled_providers"),
        ("ollama/qwen", "ollama is not running"),
        ("openai_compatible/m", "provider.openai_compatible.options.baseURL"),
        ("odd/m", "http://"),
    ];
    for (model, advice) in cases {
        assert_contains(sandbox.run(&["run", "-m", model, "Hi"]).failure(), advice);
    }
}

#[test]
fn the_flag_beats_the_variable_which_beats_the_config() {
    let mut sandbox = Sandbox::script(|request| Reply::text(request.json()["model"].as_str().unwrap()));
    sandbox.speak(ScriptedProtocol::Responses);
    assert_eq!(sandbox.run(&["run", "--effort", "low", "Hi"]).success(), "scripted\n");
    assert_eq!(sandbox.model.request(0).json()["reasoning"]["effort"], "low");
    assert_eq!(sandbox.set_env("TIDECODE_MODEL", "mock::variable").run(&["run", "Hi"]).success(), "variable\n");
    assert_eq!(sandbox.run(&["-m", "Mock/flag", "run", "Hi"]).success(), "flag\n");
}
