//! llama.cpp's two ports, and servers that know a model's context only once they have loaded it.

use serde_json::json;
use tidecode_config::Config;
use tidecode_provider::Provider;

use super::sse;
use super::stand_in::{Answer, StandIn};
use crate::support::{Reply, Sandbox, ScriptedModel, assert_contains};

fn ok() -> Answer {
    Answer::new(200, sse(&[json!({"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]})]))
}

#[test]
fn llama_cpp_has_two_default_ports() {
    let config = Config::default();
    let bases = Provider::find(&config, "llamacpp").unwrap().bases().unwrap();
    assert_eq!(bases.iter().map(|base| base.port().unwrap()).collect::<Vec<_>>(), [9931, 8080]);
}

#[test]
fn of_several_addresses_the_one_with_models_is_used() {
    let mut sandbox = Sandbox::unconfigured(ScriptedModel::new(|_| Reply::text("ok")));
    sandbox.model.route("/v1/models", Reply::json(json!({"data": [{"id": "m", "meta": {"n_ctx": 20_000}}]})));
    let web_app = StandIn::start(|_| Answer::new(200, "<html>"));
    let real = sandbox.model.url();
    let dead = sandbox.dead_url.clone();
    for hosts in [[&real, &dead], [&dead, &real], [&web_app.url(), &real]] {
        sandbox.set_env("TIDECODE_LLAMACPP_HOST", format!("{},{}", hosts[0], hosts[1]));
        assert_eq!(sandbox.run(&["run", "Hi"]).success(), "ok\n");
        assert_eq!(sandbox.run(&["run", "-m", "llamacpp/m", "Hi"]).success(), "ok\n");
        assert_contains(sandbox.run(&["providers"]).success(), &real);
    }
    sandbox.set_env("TIDECODE_LLAMACPP_HOST", format!("{dead},{dead}/other"));
    assert_contains(sandbox.run(&["run", "-m", "llamacpp", "Hi"]).failure(), &format!("{dead}/v1 or {dead}/other/v1"));
}

#[test]
fn lm_studio_loads_the_model_and_then_says_its_context() {
    let mut model = json!({"id": "m", "type": "llm", "state": "not-loaded", "max_context_length": 262_144});
    let server = StandIn::start(move |asked| {
        if asked.path == "/api/v0/models" {
            return Answer::new(200, json!({"data": [model]}));
        }
        model["state"] = json!("loaded");
        model["loaded_context_length"] = json!(4096);
        if asked.body["stream"] == true { ok() } else { Answer::new(200, json!({"choices": []})) }
    });
    let mut sandbox = Sandbox::bare();
    sandbox.set_env("TIDECODE_LMSTUDIO_HOST", server.url());
    for is_cold in [true, false] {
        let output = sandbox.run(&["run", "Hi"]);
        assert_eq!((output.success(), output.stderr.contains("loading lmstudio/m")), ("ok\n", is_cold));
        assert_contains(&output.stderr, "a context of only 4096 tokens");
        assert_contains(&output.stderr, "`lms load m --context-length 32768`");
    }
    assert_eq!(server.asked().iter().filter(|asked| asked.body["max_tokens"] == 1).count(), 1);
}

#[test]
fn llama_cpp_s_router_is_asked_about_the_chosen_model_alone() {
    let server = StandIn::start(|asked| match asked.path.as_str() {
        "/v1/models" => Answer::new(200, json!({"data": [{"id": "a"}, {"id": "b"}]})),
        "/props?model=b" => Answer::new(200, json!({"default_generation_settings": {"n_ctx": 6000}})),
        _ => ok(),
    });
    let mut sandbox = Sandbox::bare();
    let output = sandbox.set_env("TIDECODE_LLAMACPP_HOST", server.url()).run(&["run", "-m", "llamacpp/b", "Hi"]);
    assert_contains(&output.stderr, "a context of only 6000 tokens");
    assert_eq!((output.success(), server.asked().len()), ("ok\n", 3));
}
