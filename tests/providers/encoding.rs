//! Requests, in the shapes that each maker's SDK declares.

use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_config::Config;
use tidecode_core::model::{Effort, ModelKey, ModelMessage, Usage};
use tidecode_core::permission::Permission;
use tidecode_core::session::{Call, Content, Part, Prose};
use tidecode_core::tool::{self, Outcome, Spec};
use tidecode_provider::{Model, Preamble, Protocol, RequestEncoder, Tuning};

use super::{PROTOCOLS, model, model_of};

fn preamble(tuning: Tuning) -> Arc<Preamble> {
    let tool = Spec {
        name: "read".into(),
        description: "Reads".into(),
        parameters: json!({"type": "object", "default": null}),
        aliases: &[],
        permission: Permission::Read,
        label: None,
        accepts: None,
        renamed: Vec::new(),
    };
    Arc::new(Preamble::new("Be brief".into(), vec![tool], tuning))
}

fn check(model: &Model, tuning: Tuning, entries: &[ModelMessage]) -> Value {
    let body = RequestEncoder::default().body(model, &preamble(tuning), 0, entries.iter().copied());
    serde_json::from_slice(&body.pieces.concat()).unwrap()
}

fn text(text: &str) -> Content {
    Content::Text { text: text.into() }
}

fn image() -> Content {
    Content::Image { mime: "image/png".into(), data: "PIXELS".into(), filename: None }
}

fn prose(text: &str, thought_signature: Option<Value>) -> Prose {
    Prose { text: text.into(), thought_signature, ..Prose::default() }
}

fn call(id: &str, thought_signature: Option<Value>, outcome: Outcome) -> Part {
    let call = Call {
        id: id.into(),
        tool: "read".into(),
        arguments: r#"{"p":1}"#.into(),
        thought_signature,
        outcome: Some(outcome),
        ..Call::default()
    };
    Part::Call(Box::new(call))
}

fn reply<'a>(model: &'a ModelKey, parts: &'a [Part]) -> ModelMessage<'a> {
    ModelMessage::Reply { model, parts, masked: false, images: true }
}

/// A prompt with an image, then signed reasoning, text, and a call whose result has an image.
fn conversation(protocol: Protocol, thought_signature: Option<Value>, call_thought_signature: Option<Value>) -> Value {
    let model = model(protocol, "m");
    let outcome = Outcome { images: vec![image()], ..Outcome::completed("done") };
    let parts = [
        Part::Reasoning(prose("hm", thought_signature)),
        Part::Text(prose("On it", None)),
        call("c1", call_thought_signature, outcome),
    ];
    check(
        &model,
        Tuning::default(),
        &[ModelMessage::User { content: &[text("Look"), image()], images: true }, reply(&model.key, &parts)],
    )
}

const IMAGES_NOTE: &str = "The images from those tool results:";
const DATA_URL: &str = "data:image/png;base64,PIXELS";

#[test]
fn a_chat_completions_request() {
    let image = json!({"type": "image_url", "image_url": {"url": DATA_URL}});
    let expected = json!({
        "model": "m", "stream": true, "stream_options": {"include_usage": true},
        "tools": [{"type": "function", "function": {"name": "read", "description": "Reads", "parameters": {"type": "object", "default": null}}}],
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
            {"role": "assistant", "content": "On it", "reasoning_content": "hm",
             "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{\"p\":1}"}}]},
            {"role": "tool", "tool_call_id": "c1", "content": "done"},
            {"role": "user", "content": [{"type": "text", "text": IMAGES_NOTE}, image]},
        ],
    });
    assert_eq!(conversation(Protocol::Chat, None, None), expected);
}

#[test]
fn a_messages_request() {
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "PIXELS"}});
    let expected = json!({
        "model": "m", "stream": true, "max_tokens": 32_000, "cache_control": {"type": "ephemeral"},
        "tools": [{"name": "read", "description": "Reads", "input_schema": {"type": "object", "default": null}}],
        "system": [{"type": "text", "text": "Be brief", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Look"}, image]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "hm", "signature": "sig"},
                {"type": "text", "text": "On it"},
                {"type": "tool_use", "id": "c1", "name": "read", "input": {"p": 1}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "done"}, image]}]},
        ],
    });
    assert_eq!(conversation(Protocol::Messages, Some(json!({"signature": "sig"})), None), expected);
}

#[test]
fn a_responses_request() {
    let image = json!({"type": "input_image", "image_url": DATA_URL, "detail": "auto"});
    let expected = json!({
        "model": "m", "stream": true, "store": false, "include": ["reasoning.encrypted_content"],
        "tools": [{"type": "function", "name": "read", "description": "Reads", "parameters": {"type": "object", "default": null}, "strict": false}],
        "input": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "input_text", "text": "Look"}, image]},
            {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "sig"},
            {"role": "assistant", "content": "On it"},
            {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{\"p\":1}"},
            {"type": "function_call_output", "call_id": "c1", "output": "done"},
            {"role": "user", "content": [{"type": "input_text", "text": IMAGES_NOTE}, image]},
        ],
    });
    assert_eq!(
        conversation(Protocol::Responses, Some(json!({"id": "rs_1", "encrypted_content": "sig"})), None),
        expected
    );
}

#[test]
fn a_gemini_request() {
    let image = json!({"inlineData": {"mimeType": "image/png", "data": "PIXELS"}});
    let expected = json!({
        "generationConfig": {},
        "tools": [{"functionDeclarations": [{"name": "read", "description": "Reads", "parametersJsonSchema": {"type": "object", "default": null}}]}],
        "systemInstruction": {"parts": [{"text": "Be brief"}]},
        "contents": [
            {"role": "user", "parts": [{"text": "Look"}, image]},
            {"role": "model", "parts": [{"text": "On it"}, {"functionCall": {"id": "c1", "name": "read", "args": {"p": 1}}, "thoughtSignature": "sig"}]},
            {"role": "user", "parts": [{"functionResponse": {"id": "c1", "name": "read", "response": {"output": "done"}}}]},
            {"role": "user", "parts": [{"text": IMAGES_NOTE}, image]},
        ],
    });
    assert_eq!(conversation(Protocol::Gemini, None, Some(json!({"thoughtSignature": "sig"}))), expected);
    let url = model(Protocol::Gemini, "models/g-1").url();
    assert_eq!(url.as_str(), "http://models.invalid/v1/models/g-1:streamGenerateContent?alt=sse");
}

#[test]
fn another_model_gets_no_reasoning_no_signature_and_only_ids_that_it_takes() {
    let thought_signature = json!({"signature": "SEALED", "encrypted_content": "SEALED", "thoughtSignature": "SEALED",
        "details": [{"data": "SEALED"}], "extra_content": "SEALED"});
    let long_id = "x".repeat(80);
    let calls =
        ["functions.read:0", &long_id].map(|id| call(id, Some(thought_signature.clone()), Outcome::completed("done")));
    let parts = [&[Part::Reasoning(prose("THOUGHT", Some(thought_signature)))], &calls[..]].concat();
    for protocol in PROTOCOLS {
        let (own, other) = (model(protocol, "m"), model(protocol, "other"));
        assert!(check(&own, Tuning::default(), &[reply(&own.key, &parts)]).to_string().contains("SEALED"));
        let request = check(&other, Tuning::default(), &[reply(&own.key, &parts)]).to_string();
        for private in ["SEALED", "THOUGHT", "functions.read:0", &long_id] {
            assert!(!request.contains(private), "{private} in {request}");
        }
        assert_eq!(
            request.matches("skip_thought_signature_validator").count(),
            usize::from(protocol == Protocol::Gemini)
        );
    }
}

#[test]
fn nothing_blank_is_sent() {
    for protocol in PROTOCOLS {
        let model = model(protocol, "m");
        let parts = [Part::Reasoning(prose("hm", Some(json!({"signature": "s"})))), Part::Text(prose("\n", None))];
        let entries = [ModelMessage::User { content: &[text(" ")], images: true }, reply(&model.key, &parts)];
        assert_eq!(check(&model, Tuning::default(), &entries), check(&model, Tuning::default(), &[]));
    }
}

#[test]
fn each_request_starts_with_the_bytes_of_the_last() {
    let steps: Vec<_> =
        (0..40).map(|n| [call(&format!("c{n}"), None, Outcome::completed("é".repeat(n * 300)))]).collect();
    for protocol in PROTOCOLS {
        let (model, preamble) = (model(protocol, "m"), preamble(Tuning::default()));
        let body = |encoder: &mut RequestEncoder, epoch, steps: &[[Part; 1]]| {
            encoder.body(&model, &preamble, epoch, steps.iter().map(|parts| reply(&model.key, parts))).pieces.concat()
        };
        let (mut encoder, mut last) = (RequestEncoder::default(), b"{]}".to_vec());
        for count in 0..=steps.len() {
            let next = body(&mut encoder, 0, &steps[..count]);
            assert!(next.starts_with(&last[..last.len() - 2]), "step {count}");
            last = next;
        }
        assert!(last == body(&mut RequestEncoder::default(), 0, &steps));
        serde_json::from_slice::<Value>(&last).unwrap();
        assert!(body(&mut encoder, 1, &steps[38..]) == body(&mut RequestEncoder::default(), 0, &steps[38..]));
    }
}

#[test]
fn effort_is_mapped_to_what_each_model_takes() {
    let thinking_config = "/generationConfig/thinkingConfig";
    let cases = [
        ("anthropic", "claude-opus-5", Effort::Max, "/output_config", json!({"effort": "max"})),
        ("anthropic", "claude-opus-5", Effort::None, "/output_config", json!({"effort": "low"})),
        ("anthropic", "claude-opus-9", Effort::High, "/thinking", json!({"type": "adaptive", "display": "summarized"})),
        (
            "anthropic",
            "claude-haiku-4-5",
            Effort::Medium,
            "/thinking",
            json!({"type": "enabled", "budget_tokens": 8192}),
        ),
        ("anthropic", "claude-haiku-4-5", Effort::None, "/thinking", Value::Null),
        ("openai", "gpt-5.6-sol", Effort::Max, "/reasoning", json!({"effort": "max", "summary": "auto"})),
        ("openai", "gpt-5.6-sol", Effort::None, "/reasoning", json!({"effort": "none"})),
        ("openai", "gpt-4o", Effort::High, "/reasoning", Value::Null),
        ("openai", "gpt-4o", Effort::High, "/include", Value::Null),
        (
            "gemini",
            "gemini-3.6-flash",
            Effort::Max,
            thinking_config,
            json!({"includeThoughts": true, "thinkingLevel": "HIGH"}),
        ),
        (
            "gemini",
            "gemini-2.5-flash",
            Effort::None,
            thinking_config,
            json!({"includeThoughts": false, "thinkingBudget": 0}),
        ),
        ("openrouter", "z-ai/glm", Effort::Low, "/reasoning", json!({"effort": "low"})),
        ("together", "openai/gpt-oss-120b", Effort::Max, "/reasoning_effort", json!("high")),
    ];
    for (provider, name, effort, pointer, expected) in cases {
        let request = check(
            &model_of(&Config::default(), provider, name),
            Tuning { effort: Some(effort), ..Tuning::default() },
            &[],
        );
        assert_eq!(request.pointer(pointer).unwrap_or(&Value::Null), &expected, "{name}: {request}");
    }
}

#[test]
fn a_temperature_goes_only_to_models_that_take_one() {
    let tuning = Tuning { temperature: Some(0.5), reasons: true, ..Tuning::default() };
    let sent = |name| check(&model_of(&Config::default(), "anthropic", name), tuning, &[])["temperature"].clone();
    assert_eq!((sent("claude-haiku-4-5"), sent("claude-opus-5")), (json!(0.5), Value::Null));
}

#[test]
fn a_long_request_costs_the_higher_price() {
    let price = model_of(&Config::default(), "openai", "gpt-5.6-sol").price.unwrap();
    let usage = |input_tokens| Usage {
        input_tokens,
        cache_read_input_tokens: 100_000,
        output_tokens: 1000,
        ..Usage::default()
    };
    assert_eq!((price.cost(&usage(100_000)), price.cost(&usage(200_000))), (0.58, 2.145));
}

#[test]
fn in_chat_completions_the_speakers_take_turns() {
    let (first, second, with_image) = ([text("one")], [text("two")], [image()]);
    let user = |content| ModelMessage::User { content, images: true };
    let parts = [call("c1", None, Outcome::completed("done"))];
    for (name, roles) in
        [("m", "system user assistant tool user"), ("Devstral-2", "system user assistant tool assistant user")]
    {
        let model = model(Protocol::Chat, name);
        let entries = [user(&first), user(&second), reply(&model.key, &parts), user(&first), user(&with_image)];
        let request = check(&model, Tuning::default(), &entries);
        let messages = request["messages"].as_array().unwrap();
        assert_eq!(messages.iter().map(|it| it["role"].as_str().unwrap()).collect::<Vec<_>>().join(" "), roles);
        assert_eq!(messages[1]["content"], "one\n\n* * *\n\ntwo");
        let last = &messages.last().unwrap()["content"];
        assert_eq!([&last[0]["text"], &last[2]["image_url"]["url"]], ["one", DATA_URL]);

        let (mut encoder, preamble) = (RequestEncoder::default(), preamble(Tuning::default()));
        let bodies =
            (1..=entries.len()).map(|count| encoder.body(&model, &preamble, 0, entries[..count].iter().copied()));
        let grown = bodies.collect::<Vec<_>>().pop().unwrap().pieces.concat();
        assert_eq!(serde_json::from_slice::<Value>(&grown).unwrap(), request);
    }
}

#[test]
fn a_foreign_tools_schema_has_no_alternatives_at_its_top() {
    let (open, close) = (json!({"const": "open"}), json!({"const": "close"}));
    let defs = json!({"Close": {"properties": {"action": close, "id": {"type": "integer"}}}});
    let schema = json!({"$defs": defs, "oneOf": [{"properties": {"action": open}}, {"$ref": "#/$defs/Close"}]});
    let spec = Spec::foreign(Permission::Mcp, ["a", "b"], String::new(), schema.as_object().unwrap().clone());
    let properties = json!({"action": {"anyOf": [open, close]}, "id": {"type": "integer"}});
    assert_eq!(spec.parameters, json!({"$defs": defs, "type": "object", "properties": properties}));
}

#[test]
fn chat_completions_asks_for_the_output_limit_only_where_a_remote_host_is_known_to_have_it() {
    let limited = json!({"limit": {"context": 100_000, "output": 9_000}});
    let host = json!({"options": {"baseURL": "http://models.invalid/v1"}, "models": {"known": limited}});
    let config: Config = serde_json::from_value(json!({"provider": {"acme": host, "vllm": host}})).unwrap();
    let limit = |provider, name| check(&model_of(&config, provider, name), Tuning::default(), &[])["max_tokens"].take();
    assert_eq!(
        [limit("acme", "known"), limit("acme", "other"), limit("vllm", "known")],
        [json!(9_000), Value::Null, Value::Null]
    );
}

#[test]
fn a_masked_result_says_what_it_was_and_a_refusal_is_never_masked() {
    let model = model(Protocol::Chat, "m");
    let long = "x".repeat(500);
    let refused = Outcome::stopped(tool::Detail::Rejected, &long);
    let parts = [
        call("c1", None, Outcome::completed(&long)),
        call("c2", None, refused),
        call("c3", None, Outcome::failed(&long)),
    ];
    let entry = ModelMessage::Reply { model: &model.key, parts: &parts, masked: true, images: true };
    let request = check(&model, Tuning::default(), &[entry]);
    let note = request["messages"][2]["content"].as_str().unwrap();
    assert!(note.starts_with("[Old ") && !note.contains("again"), "{note}");
    assert_eq!(request["messages"][3]["content"], long);
    assert!(request["messages"][4]["content"].as_str().unwrap().contains("Old error"));
}
