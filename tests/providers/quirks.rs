//! What each model is asked, by its family and its host.

use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_config::Config;
use tidecode_core::model::ModelMessage;
use tidecode_core::permission::Permission;
use tidecode_core::session::{Call, Content, Part};
use tidecode_core::tool::{Outcome, Spec};
use tidecode_provider::{Preamble, Protocol, Provider, RequestEncoder, Tuning};

use super::model_of;

/// A turn's request, after a call whose result has an image. The provider `gateway` speaks Messages.
fn request(key: &str, effort: Option<&str>, schema: Value) -> Value {
    let custom = |npm, base| json!({"npm": npm, "options": {"baseURL": base}});
    let providers = json!({
        "gateway": custom("@ai-sdk/anthropic", "http://models.invalid/v1"),
        "any": custom("@ai-sdk/openai-compatible", "http://models.invalid/v1"),
        "by-address": custom("@ai-sdk/openai-compatible", "https://api.z.ai/api/paas/v4"),
        "look-alike": custom("@ai-sdk/openai-compatible", "https://quiz.ai/v1"),
    });
    let config: Config = serde_json::from_value(json!({"provider": providers})).unwrap();
    let (provider, name) = key.split_once('/').unwrap();
    let model = model_of(&config, provider, name);
    let tool = Spec::foreign(Permission::Mcp, ["a", "b"], String::new(), schema.as_object().unwrap().clone());
    let tuning = Tuning { effort: serde_json::from_value(json!(effort)).unwrap(), reasons: true, ..Tuning::default() };
    let image = Content::Image { mime: "image/png".into(), data: "PIXELS".into(), filename: None };
    let outcome = Some(Outcome { images: vec![image], ..Outcome::completed("done") });
    let call = Call { id: "c1".into(), tool: "read".into(), arguments: "{}".into(), outcome, ..Call::default() };
    let reply =
        ModelMessage::Reply { model: &model.key, parts: &[Part::Call(call.into())], masked: false, images: true };
    let preamble = Arc::new(Preamble::new("Be brief".into(), vec![tool], tuning));
    let body = RequestEncoder::default().body(&model, &preamble, 0, [reply].into_iter());
    serde_json::from_slice(&body.pieces.concat()).unwrap()
}

#[track_caller]
fn check(key: &str, effort: Option<&str>, pointer: &str, expected: Value) {
    let request = request(key, effort, json!({}));
    assert_eq!(request.pointer(pointer).unwrap_or(&Value::Null), &expected, "{key}: {request}");
}

const GEMINI: &str = "/generationConfig/thinkingConfig";

#[test]
fn reasoning_is_on_and_shown_when_no_effort_is_set() {
    check("anthropic/claude-opus-5-6", None, "/thinking", json!({"type": "adaptive", "display": "summarized"}));
    check("anthropic/claude-opus-5-6", None, "/output_config", Value::Null);
    check("anthropic/claude-sonnet-4-6", None, "/output_config/effort", json!("medium"));
    check("anthropic/claude-haiku-4-5", None, "/thinking", json!({"type": "enabled", "budget_tokens": 8192}));
    check("openai/gpt-6.2-sol", None, "/reasoning", json!({"summary": "auto"}));
    check("openai/gpt-5.4-mini", None, "/reasoning", json!({"effort": "medium", "summary": "auto"}));
    check("openai/gpt-6.9-sol", None, "/reasoning", json!({"summary": "auto"}));
    check("gemini/gemini-4-argon", None, GEMINI, json!({"includeThoughts": true}));
    check("gemini/gemini-2.5-flash-lite", None, GEMINI, json!({"includeThoughts": true, "thinkingBudget": 8192}));
    check("deepseek/deepseek-v4-pro", None, "/thinking", json!({"type": "enabled"}));
    check("zai/glm-5.3", None, "/thinking", json!({"type": "enabled", "clear_thinking": false}));
    check("qwen-token-plan/qwen3.8-max", None, "/enable_thinking", json!(true));
    check("together/moonshotai/Kimi-K3", None, "/reasoning", json!({"enabled": true}));
    check("openrouter/anthropic/claude-opus-5.6", None, "/reasoning", json!({"enabled": true}));
    check("mistral/mistral-medium-latest", None, "/reasoning_effort", json!("high"));
    check("minimax/MiniMax-M3", None, "/thinking", json!({"type": "enabled", "budget_tokens": 8192}));
}

#[test]
fn a_model_that_may_not_reason_is_not_asked_to() {
    check("openai/gpt-4.1", None, "/reasoning", Value::Null);
    check("openai/unheard-of", None, "/reasoning", Value::Null);
    check("gateway/unheard-of", None, "/thinking", Value::Null);
    check("any/gpt-5.4", None, "/reasoning_effort", Value::Null);
    check("mistral/codestral-latest", Some("high"), "/reasoning_effort", Value::Null);
}

#[test]
fn each_model_gets_the_nearest_effort_that_it_takes() {
    check("anthropic/claude-opus-4-7", Some("xhigh"), "/output_config/effort", json!("xhigh"));
    check("anthropic/claude-opus-4-6", Some("xhigh"), "/output_config/effort", json!("max"));
    check("anthropic/claude-haiku-5-5", Some("none"), "/thinking", json!({"type": "disabled"}));
    check("openai/gpt-5.2", Some("max"), "/reasoning/effort", json!("xhigh"));
    check("openai/gpt-6-astra", Some("max"), "/reasoning/effort", json!("max"));
    check("xai/grok-4.7", Some("max"), "/reasoning/effort", json!("xhigh"));
    check("xai/grok-4.7", Some("medium"), "/reasoning/effort", json!("medium"));
    check("gemini/gemini-3.1-pro-preview", Some("medium"), &format!("{GEMINI}/thinkingLevel"), json!("MEDIUM"));
    check("gemini/gemini-4-neon", Some("max"), &format!("{GEMINI}/thinkingLevel"), json!("XHIGH"));
    for key in ["moonshotai/kimi-k3", "deepseek/deepseek-v4-pro", "zai/glm-5.3", "any/Kimi-K3"] {
        check(key, Some("max"), "/reasoning_effort", json!("max"));
    }
    check("moonshotai/kimi-k2.7-code", Some("max"), "/reasoning_effort", Value::Null);
    check("deepseek/deepseek-v4-pro", Some("none"), "/thinking", json!({"type": "disabled"}));
    check("deepseek/deepseek-v4-pro", Some("none"), "/reasoning_effort", Value::Null);
}

#[test]
fn a_cloud_s_name_for_a_model_finds_its_family() {
    for name in ["us.anthropic.claude-opus-7", "anthropic.claude-opus-5-v1:0", "claude-opus-5@20260724"] {
        check(&format!("gateway/{name}"), Some("xhigh"), "/output_config/effort", json!("xhigh"));
    }
    for name in ["eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-sonnet-4@20250514", "claude-opus-4.5"] {
        check(&format!("gateway/{name}"), None, "/thinking/type", json!("enabled"));
    }
}

#[test]
fn claude_4_with_no_minor_version_takes_a_budget() {
    check("gateway/claude-sonnet-4", None, "/thinking/type", json!("enabled"));
    check("gateway/anthropic/claude-opus-4", None, "/thinking/type", json!("enabled"));
    check("gateway/claude-opus-4-9", None, "/thinking/type", json!("adaptive"));
}

#[test]
fn a_host_is_known_by_its_address_too() {
    check("by-address/glm-5.3", None, "/tool_stream", json!(true));
    check("look-alike/glm-5.3", None, "/tool_stream", Value::Null);
}

#[test]
fn another_maker_s_messages_endpoint_gets_none_of_claude_s_newer_fields() {
    check("minimax/MiniMax-M4", None, "/thinking", json!({"type": "adaptive"}));
    check("minimax/MiniMax-M4", None, "/cache_control", Value::Null);
    check("gateway/kimi-k3", None, "/cache_control", Value::Null);
    check("gateway/claude-opus-5", None, "/tools/0/eager_input_streaming", Value::Null);
}

#[test]
fn claude_through_openrouter_shares_the_cache_of_its_system_prompt() {
    let marker = "/messages/0/content/0/cache_control";
    check("openrouter/anthropic/claude-opus-5.6", None, marker, json!({"type": "ephemeral"}));
    check("openrouter/moonshotai/kimi-k3", None, "/messages/0/content", json!("Be brief"));
}

#[test]
fn a_tool_s_image_goes_inside_its_result_where_the_model_takes_that() {
    check("openai/gpt-6.2-sol", None, "/input/2/output/1/type", json!("input_image"));
    check("openai/gpt-6.2-sol", None, "/input/3", Value::Null);
    let inside = "/contents/1/parts/0/functionResponse/parts/0/inlineData/data";
    check("gemini/gemini-4-argon", None, inside, json!("PIXELS"));
    check("gemini/gemini-4-argon", None, "/contents/2", Value::Null);
    check("gemini/gemini-2.5-pro", None, "/contents/2/parts/1/inlineData/data", json!("PIXELS"));
}

#[test]
fn gemini_gets_a_constant_as_an_enum() {
    let data = json!({"const": "data"});
    let schema =
        json!({"properties": {"const": {"const": "a"}, "default": {"anyOf": [{"const": 1}], "default": data}}});
    let request = request("gemini/gemini-4-argon", None, schema);
    assert_eq!(
        request["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]["properties"],
        json!({"const": {"enum": ["a"]}, "default": {"anyOf": [{"enum": [1]}], "default": data}})
    );
}

#[test]
fn azure_s_package_means_responses_but_never_openai_s_address() {
    let azure = |options| json!({"npm": "@ai-sdk/azure", "options": options});
    let providers = json!({
        "new": azure(json!({"baseURL": "https://a.invalid/openai/v1"})),
        "old": azure(json!({"baseURL": "https://a.invalid/openai/deployments/prod?api-version=2024-10-21"})),
        "nowhere": azure(json!({})),
    });
    let config: Config = serde_json::from_value(json!({"provider": providers})).unwrap();
    let find = |id| Provider::find(&config, id).unwrap();
    assert_eq!([find("new").protocol(), find("old").protocol()], [Protocol::Responses, Protocol::Chat]);
    assert!(find("nowhere").base().is_err());
}
