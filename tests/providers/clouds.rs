//! Bedrock, Vertex and Azure with a key. `tests/clouds/` has their own credentials, and the makers' SDKs.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::KEY;
use crate::support::{Reply, Sandbox, ScriptedModel, assert_contains};

const CLOUDS: [&str; 3] = ["amazon-bedrock", "google-vertex", "azure"];
const INVOKE: &str = "/model/us.anthropic.claude-opus-5/invoke-with-response-stream";

/// Each cloud is at the scripted model's address.
fn with_keys() -> Sandbox {
    let mut sandbox = Sandbox::unconfigured(ScriptedModel::new(|_| Reply::text("ok")));
    for variable in ["AWS_BEARER_TOKEN_BEDROCK", "GOOGLE_VERTEX_API_KEY", "AZURE_OPENAI_API_KEY"] {
        sandbox.set_env(variable, KEY);
    }
    let options = json!({"baseURL": sandbox.model.url(), "retryDelayMs": 1});
    for cloud in CLOUDS {
        sandbox.configure(json!({"provider": {cloud: {"options": options}}}));
    }
    sandbox
}

#[test]
fn each_model_goes_to_its_own_route_with_the_cloud_s_header() {
    let sandbox = with_keys();
    let check = |model: &str, path: &str, header: &str| {
        assert_eq!(sandbox.run(&["run", "-m", model, "Hi"]).success(), "ok\n");
        let request = sandbox.model.requests().pop().unwrap();
        assert_eq!(request.path, path);
        let holders = request.headers.iter().filter(|(_, value)| value.ends_with(KEY)).map(|(name, _)| name);
        assert_eq!(holders.collect::<Vec<_>>(), [header]);
    };
    check("amazon-bedrock/anthropic.claude-opus-5", "/anthropic/v1/messages", "authorization");
    check("amazon-bedrock/openai.gpt-5.6-sol", "/openai/v1/responses", "authorization");
    check("amazon-bedrock/openai.gpt-oss-120b", "/v1/chat/completions", "authorization");
    check("amazon-bedrock/openai.gpt-oss-120b-1:0", "/openai/v1/chat/completions", "authorization");
    let express = "/v1beta1/publishers/google/models/gemini-3.6-flash:streamGenerateContent";
    check("google-vertex/gemini-3.6-flash", express, "x-goog-api-key");
    check("azure/my-deployment", "/openai/v1/responses", "api-key");
    check("azure/deepseek-v4-pro", "/openai/v1/chat/completions", "api-key");
    for path in ["/openai/responses", "/openai/v1/chat/completions", "/openai/deployments/mine/chat/completions"] {
        let from_portal = format!("{}{path}?api-version=2025-04-01-preview", sandbox.model.url());
        sandbox.configure(json!({"provider": {"azure": {"options": {"baseURL": from_portal}}}}));
        check("azure/mine", path, "api-key");
    }

    let older = format!("{}/openai/deployments/mine?api-version=2024-10-21", sandbox.model.url());
    sandbox.configure(json!({"provider": {"azure": {"options": {"baseURL": older}}}}));
    check("azure/mine", "/openai/deployments/mine/chat/completions", "api-key");
    assert!(sandbox.model.other_requests().is_empty(), "a cloud was asked for a list");

    let compatible = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": sandbox.model.base_url()}});
    sandbox.configure(json!({"provider": {"azure": compatible}}));
    check("azure/mine", "/v1/chat/completions", "authorization");
}

#[test]
fn a_model_reasons_by_default_in_another_protocol_than_its_cloud_s_usual_one() {
    let sandbox = with_keys();
    sandbox.run(&["run", "-m", "amazon-bedrock/openai.gpt-5.6-sol", "Hi"]).success();
    let request = sandbox.model.requests().pop().unwrap();
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!(body["reasoning"]["summary"], "auto");
}

#[test]
fn gpt_on_azure_reasons_unless_told_not_to() {
    let sandbox = with_keys();
    sandbox.configure(json!({"provider": {"azure": {"models": {"prod": {"family": "gpt-5.1"}}}}}));
    let effort = |arguments: &[&str]| {
        sandbox.run(&[&["run", "Hi", "-m"][..], arguments].concat()).success();
        sandbox.model.requests().pop().unwrap().json()["reasoning"]["effort"].clone()
    };
    assert_eq!(effort(&["azure/gpt-5.4-mini"]), "medium");
    assert_eq!(effort(&["azure/prod"]), "medium");
    assert_eq!(effort(&["azure/gpt-5.4-mini", "--effort", "none"]), "none");
    assert_eq!(effort(&["azure/gpt-5.5-pro", "--effort", "none"]), "medium");
}

#[test]
fn a_cloud_that_has_refused_is_not_ready_until_its_address_changes() {
    let sandbox = with_keys();
    sandbox.model.set_script(|_| Reply::error(401, "no"));
    sandbox.run(&["run", "-m", "azure/my-deployment", "Hi"]).failure();
    let state = || {
        let listed = sandbox.run(&["providers"]);
        listed.success().lines().find(|line| line.starts_with("azure ")).unwrap().to_owned()
    };
    assert_contains(&state(), "it refused access");
    let corrected = format!("{}/corrected", sandbox.model.url());
    sandbox.configure(json!({"provider": {"azure": {"options": {"baseURL": corrected}}}}));
    assert_contains(&state(), "ready, ");
}

fn frame(headers: [(&str, &str); 2], payload: &Value) -> Vec<u8> {
    // A header that is no string: a timestamp.
    let mut head = [&[1, b't', 8][..], &[0; 8]].concat();
    for (name, value) in headers {
        head.extend([&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat());
    }
    let payload = payload.to_string();
    let mut frame = [16 + head.len() + payload.len(), head.len()].map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend([&head, payload.as_bytes()].concat());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

fn reply_frames() -> Vec<u8> {
    let events = [
        json!({}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Two\nlines"}}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ];
    let chunk = |event: &Value| {
        let payload = json!({"bytes": BASE64_STANDARD.encode(format!("{event:#}"))});
        frame([(":message-type", "event"), (":event-type", "chunk")], &payload)
    };
    events.iter().flat_map(chunk).collect()
}

#[test]
fn bedrock_s_event_stream_is_read_in_any_pieces_and_its_errors_keep_their_meaning() {
    let sandbox = with_keys();
    // Says how many requests it took.
    let run = |stream: &[u8], piece_bytes: usize| {
        let reply = Reply::raw(stream.chunks(piece_bytes)).header("content-type", "application/vnd.amazon.eventstream");
        sandbox.model.route(INVOKE, reply);
        let before = sandbox.model.other_requests().len();
        let output = sandbox.run(&["run", "-m", "amazon-bedrock/us.anthropic.claude-opus-5", "Hi"]);
        (output, sandbox.model.other_requests().len() - before)
    };
    for piece_bytes in [1, 13, 4096] {
        assert_eq!(run(&reply_frames(), piece_bytes).0.success(), "Two\nlines\n");
    }
    let check = |stream: &[u8], cause: &str, tries: usize| {
        let (output, requests) = run(stream, 4096);
        assert_contains(output.failure(), cause);
        assert_eq!(requests, tries, "{cause}");
    };
    let exception =
        |kind| frame([(":message-type", "exception"), (":exception-type", kind)], &json!({"message": "Not now"}));
    check(&exception("validationException"), "Not now", 1);
    check(&exception("modelStreamErrorException"), "Not now", 6);
    let whole = reply_frames();
    check(&whole[..whole.len() / 2], "closed the stream before the reply was whole", 6);
    for at in [1, 30] {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        check(&damaged, "event stream is damaged", 6);
    }
}

#[test]
fn a_cloud_that_is_named_only_for_other_roles_is_not_the_main_model() {
    let mut sandbox = Sandbox::bare();
    let dead = sandbox.dead_url.clone();
    sandbox.set_env("HTTPS_PROXY", dead);
    let (small, fallback) = ("google-vertex/gemini-3.6-flash", "amazon-bedrock/anthropic.claude-opus-5");
    sandbox.configure(json!({"small_model": small, "fallback_models": [fallback]}));
    assert_contains(sandbox.run(&["run", "Hi"]).failure(), "no model is set up");
}

#[test]
fn a_cloud_that_lacks_a_setting_names_it() {
    let mut sandbox = Sandbox::bare();
    let dead = sandbox.dead_url.clone();
    sandbox.set_env("HTTPS_PROXY", dead);
    let check = |sandbox: &Sandbox, model: &str, fix: &str| {
        assert_contains(sandbox.run(&["run", "-m", model, "Hi"]).failure(), fix);
    };
    check(&sandbox, "azure", "set provider.azure.options.resourceName in the config, or AZURE_RESOURCE_NAME");
    check(&sandbox, "google-vertex", "set provider.google-vertex.options.project in the config");
    #[cfg(not(feature = "clouds"))]
    check(&sandbox, "amazon-bedrock", "`--features clouds`. Or use a key. Set AWS_BEARER_TOKEN_BEDROCK");
    #[cfg(feature = "clouds")]
    check(&sandbox, "amazon-bedrock", "run `aws sso login`");
    sandbox.set_env("AWS_REGION", "example.invalid/");
    check(&sandbox, "amazon-bedrock", "region may have only letters, digits and hyphens");
}
