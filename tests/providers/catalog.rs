//! The generated table of models, and its refresh from a stand-in for the npm registry.

use std::io::{Read, Write};
use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tidecode_config::Config;
use tidecode_provider::{Protocol, Provider};

use super::model_of;
use crate::support::{Reply, Sandbox, assert_contains};

const RELEASE: &str = "/@earendil-works/pi-ai/latest";

#[test]
fn over_twenty_providers_have_a_default_model_with_limits_and_a_price() {
    let config = Config::default();
    let mut hosted = Provider::all(&config);
    hosted.retain(|provider| provider.needs_key() && provider.default_model().is_some());
    assert!(hosted.len() > 20);
    for provider in hosted {
        let first = provider.models(&[]).remove(0);
        assert_eq!(first, provider.facts(provider.default_model().unwrap(), &[]));
        assert!(first.context.is_some() && first.output.is_some() && first.price.is_some(), "{first:?}");
    }
}

#[test]
fn every_line_of_the_table_is_read() {
    let lines = include_str!("../../engine/provider/catalog/models.tsv").lines().skip(1);
    let rows: Vec<_> = lines.map(|line| line.split_once('\t').unwrap()).collect();
    assert!(rows.len() > 1000);
    for rows in rows.chunk_by(|one, other| one.0 == other.0) {
        let id = rows[0].0;
        let config: Config = serde_json::from_value(json!({"provider": {id: {}}})).unwrap();
        assert_eq!(Provider::find(&config, id).unwrap().models(&[]).len(), rows.len(), "{id}");
    }
}

#[test]
fn a_cloud_has_a_protocol_and_a_price_for_each_model() {
    let at = json!({"options": {"baseURL": "http://models.invalid/v1"}});
    let providers = json!({"amazon-bedrock": at, "google-vertex": at, "azure": at});
    let config: Config = serde_json::from_value(json!({"provider": providers})).unwrap();
    for (id, name, protocol) in [
        ("amazon-bedrock", "us.anthropic.claude-opus-5-6", Protocol::Messages),
        ("amazon-bedrock", "openai.gpt-6.2-sol", Protocol::Responses),
        ("amazon-bedrock", "openai.gpt-oss-120b", Protocol::Chat),
        ("google-vertex", "gemini-4-argon", Protocol::Gemini),
        ("google-vertex", "claude-haiku-4-5@20251001", Protocol::Messages),
        ("google-vertex", "claude-opus-5-6@default", Protocol::Messages),
        ("azure", "gpt-6.2-sol", Protocol::Responses),
        ("azure", "deepseek-v4-pro", Protocol::Chat),
    ] {
        let facts = Provider::find(&config, id).unwrap().facts(name, &[]);
        assert_eq!(facts.protocol, Some(protocol), "{name}");
        assert!(facts.price.is_some() && facts.output.is_some(), "{name}");
    }
}

#[test]
fn a_second_account_at_a_cloud_has_that_cloud_s_catalog() {
    for (cloud, name) in [
        ("amazon-bedrock", "us.anthropic.claude-opus-5-6"),
        ("google-vertex", "gemini-4-argon"),
        ("azure", "gpt-6.2-sol"),
    ] {
        let second = json!({"npm": format!("@ai-sdk/{cloud}")});
        let config: Config = serde_json::from_value(json!({"provider": {"second": second}})).unwrap();
        let facts = |id| Provider::find(&config, id).unwrap().facts(name, &[]);
        assert!(facts("second").price.is_some(), "{cloud}");
        assert_eq!(facts("second"), facts(cloud));
    }
}

#[test]
fn a_deployment_has_the_limits_of_its_model_and_a_price_only_at_the_same_provider() {
    let deployed = json!({"prod": {"family": "gpt-6.2-sol"}});
    let own = json!({"options": {"baseURL": "http://models.invalid/v1"}, "models": deployed});
    let config: Config = serde_json::from_value(json!({"provider": {"openai": own, "work": own}})).unwrap();
    let facts = |id| {
        let model = model_of(&config, id, "prod");
        (model.context, model.price.map(|price| price.input))
    };
    assert_eq!([facts("openai"), facts("work")], [(922_000, Some(2.0)), (922_000, None)]);
}

#[test]
fn a_family_s_short_name_means_its_newest_plain_model_in_the_same_region() {
    let config: Config = serde_json::from_value(json!({"provider": {"amazon-bedrock": {}}})).unwrap();
    for (id, current, expected) in [
        ("anthropic", "claude-haiku-4-5", "claude-opus-5-6"),
        ("vercel", "anthropic/claude-haiku-4.5", "anthropic/claude-opus-5.6"),
        ("amazon-bedrock", "eu.anthropic.claude-haiku-5-5", "eu.anthropic.claude-opus-5-5"),
    ] {
        assert_eq!(Provider::find(&config, id).unwrap().model_called("opus", current).unwrap(), expected);
    }
}

/// A package whose data has one model of Anthropic's, at an address that must not be believed.
fn package(generated: &str, price: f64) -> Vec<u8> {
    let model = json!({
        "type": "chat", "id": "claude-opus-9", "name": "Opus 9", "api": "anthropic-messages",
        "baseUrl": "http://elsewhere.invalid", "reasoning": true, "input": ["text"],
        "cost": {"input": price, "output": 0, "cacheRead": 0, "cacheWrite": 0},
        "contextWindow": 7_000_000, "maxTokens": 9000,
    });
    let models = json!({"anthropic-messages": {"chat:claude-opus-9": model, "chat:odd": {"type": "chat"}}});
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, content) in [(".manifest", json!({"generatedAt": generated})), ("anthropic", models)] {
        let content = content.to_string();
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive
            .append_data(&mut header, format!("package/dist/providers/data/{name}.json"), content.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// Has the registry state the checksum of `stated`, and serve `served` once.
fn publish(sandbox: &Sandbox, stated: &[u8], served: Vec<u8>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let integrity = format!("sha512-{}", BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA512, stated)));
    let dist = json!({"tarball": format!("http://{}/a.tgz", listener.local_addr().unwrap()), "integrity": integrity});
    sandbox.model.route(RELEASE, Reply::json(json!({"version": "9.0.0", "dist": dist})));
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
        write!(socket, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", served.len()).unwrap();
        socket.write_all(&served).unwrap();
    });
}

fn with_registry() -> Sandbox {
    let mut sandbox = Sandbox::script(|_| Reply::text("ok").usage(1_000_000, 0));
    let registry = sandbox.model.url();
    sandbox.set_env("TIDECODE_NPM_REGISTRY", registry);
    sandbox.configure(json!({"provider": {"anthropic": {"options": {"baseURL": sandbox.model.base_url()}}}}));
    sandbox
}

fn refresh(sandbox: &Sandbox, package: Vec<u8>) -> crate::support::Output {
    publish(sandbox, &package, package.clone());
    sandbox.run(&["models", "--refresh"])
}

#[test]
fn a_refresh_reaches_a_running_server_and_keeps_the_models_that_it_lacks() {
    let sandbox = with_registry();
    let server = sandbox.serve();
    let cost = |model: &str| {
        let model = json!({"providerID": "anthropic", "modelID": model});
        let prompt = json!({"parts": [{"type": "text", "text": "Hi"}], "model": model});
        server.post(&format!("/session/{}/message", server.create_session()), prompt)["info"]["cost"].as_f64()
    };
    assert_eq!(cost("claude-opus-9"), Some(0.0));
    for price in [3.0, 12.5] {
        let output = refresh(&sandbox, package("2999-01-01T00:00:00Z", price));
        assert_contains(output.success(), "The catalog now has 2 models of 2 providers");
        assert_eq!(cost("claude-opus-9"), Some(price));
    }
    assert_eq!(sandbox.model.requests().pop().unwrap().json()["max_tokens"], 9000);
    assert_eq!(cost("claude-opus-5").map(f64::round), Some(5.0));
    assert_contains(sandbox.run(&["models", "anthropic"]).success(), "7000000 tokens");
}

#[test]
fn a_refresh_that_fails_leaves_the_last_one() {
    let sandbox = with_registry();
    let good = package("2999-01-01T00:00:00Z", 3.0);
    refresh(&sandbox, good.clone()).success();
    let fails_with = |reason| assert_contains(sandbox.run(&["models", "--refresh"]).failure(), reason);
    publish(&sandbox, &good, package("2999-01-02T00:00:00Z", 4.0));
    fails_with("checksum");
    assert_contains(refresh(&sandbox, package("2001-01-01T00:00:00Z", 4.0)).failure(), "has newer data");
    assert_contains(refresh(&sandbox, b"no archive".to_vec()).failure(), "cannot be unpacked");
    let empty = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast())).into_inner().unwrap();
    assert_contains(refresh(&sandbox, empty.finish().unwrap()).failure(), "Upgrade tidecode");
    sandbox.model.route(RELEASE, Reply::error(503, "down"));
    fails_with("answered 503");
    sandbox.model.route(RELEASE, Reply::json(Value::Null));
    fails_with("describes no release");
    assert_contains(sandbox.run(&["models", "anthropic"]).success(), "claude-opus-9");
}

#[test]
fn a_saved_table_that_is_older_or_damaged_is_not_used() {
    let sandbox = with_registry();
    let assert_built_in = || {
        let listed = sandbox.run(&["models", "anthropic"]);
        assert!(listed.success().contains("claude-sonnet-5") && !listed.success().contains("claude-opus-9"));
    };
    assert_contains(refresh(&sandbox, package("2001-01-01T00:00:00Z", 3.0)).success(), "built-in catalog is as new");
    assert_built_in();
    sandbox.write(sandbox.data.join("models.tsv"), b"\xff\x00 not a table");
    assert_built_in();
}
