//! Whole sessions against servers that refuse what the real hosts refuse.

use std::sync::Arc;

use serde_json::{Value, json};
use tidecode_loadtest::model::StandIn;

use super::images::png;
use super::{KEY, sse};
use crate::support::{
    Reply, Request, Sandbox, ScriptedModel, ScriptedProtocol, Server, assert_contains, bash, wants_summary,
};

/// Looks at an image, adds a file, runs a subagent and answers, reasoning before each.
pub fn busy_model() -> impl FnMut(&Request) -> Reply + Send {
    let mut steps = 0;
    move |request| {
        if wants_summary(request) || request.prompt().starts_with("Delegated") {
            return Reply::text("Short.");
        }
        let patch = format!("*** Begin Patch\n*** Add File: made-{steps}\n+\"quoted\"\n*** End Patch");
        let is_freeform = request.declarations().any(|tool| tool["type"] == "custom");
        let action = match steps % 4 {
            0 => Reply::call("read", json!({"file_path": "shot.png"})),
            1 if is_freeform => Reply::freeform_call("apply_patch", patch),
            1 => Reply::call("apply_patch", json!({"patch": patch})),
            2 => Reply::call("task", json!({"description": "Look", "prompt": "Delegated", "subagent_type": "explore"})),
            _ => Reply::text("Done."),
        };
        steps += 1;
        Reply::reasoning("Let me see.").then(action)
    }
}

/// Its own model makes a call with no reasoning. `provider` is at `host`.
fn sandbox_with(provider: &str, host: &ScriptedModel) -> Sandbox {
    let sandbox =
        Sandbox::script(|request| if request.results().is_empty() { bash("true") } else { Reply::text("ok") });
    let options = json!({"baseURL": host.base_url(), "apiKey": KEY, "retryDelayMs": 1});
    sandbox.allow_all().configure(json!({"provider": {provider: {"options": options}}}));
    sandbox.write("shot.png", png(4, 4));
    sandbox
}

fn turn(server: &Server, session: &str, key: &str) -> Value {
    let (provider, model) = key.split_once('/').unwrap_or((key, ""));
    let prompt =
        json!({"parts": [{"type": "text", "text": "Go"}], "model": {"providerID": provider, "modelID": model}});
    server.post(&format!("/session/{session}/message"), prompt)["info"].take()
}

/// What `host` gets in a session with another model's steps, a shell command, a restart, a fork and a summary.
pub fn eventful_session(key: &str, host: &ScriptedModel, config: Value) -> Vec<Arc<Request>> {
    let sandbox = sandbox_with(key.split('/').next().unwrap(), host);
    let mut server = sandbox.configure(config).serve();
    let succeed = |server: &Server, session: &str, key: &str| {
        let info = turn(server, session, key);
        assert_eq!((&info["error"], &info["finish"]), (&Value::Null, &json!("stop")), "{key}");
    };
    let session = server.create_session();
    succeed(&server, &session, "mock/scripted");
    succeed(&server, &session, key);
    server.post(&format!("/session/{session}/shell"), json!({"agent": "build", "command": "echo hello"}));
    server.stop();

    let server = sandbox.serve();
    let fork = server.post(&format!("/session/{session}/fork"), json!({}))["id"].as_str().unwrap().to_owned();
    succeed(&server, &fork, key);
    let (provider, model) = key.split_once('/').unwrap();
    server.post(&format!("/session/{fork}/summarize"), json!({"providerID": provider, "modelID": model}));
    succeed(&server, &fork, key);
    assert_eq!([1, 5, 9].map(|step| sandbox.read(format!("made-{step}"))), ["\"quoted\"\n"; 3]);
    host.requests()
}

#[track_caller]
fn check(stand_in: StandIn, key: &str, config: Value) -> Vec<Arc<Request>> {
    let requests = eventful_session(key, &stand_in.serve(busy_model()), config);
    for request in &requests {
        assert!(stand_in.objection(request.json()).is_none(), "{key} had to send again: {}", request.json());
    }
    requests
}

/// The stand-in takes the request as it was sent, and not after this change.
#[track_caller]
fn assert_needed(stand_in: StandIn, request: &Request, sent: &str, changed: &str) {
    let body = String::from_utf8_lossy(&request.body);
    assert_contains(&body, sent);
    assert!(stand_in.objection(&serde_json::from_str(&body.replace(sent, changed)).unwrap()).is_some(), "{sent}");
}

#[test]
fn anthropic_takes_a_whole_session() {
    let requests = check(StandIn::Anthropic, "anthropic/claude-opus-5-6", json!({}));
    assert_eq!(requests[0].json()["thinking"], json!({"type": "adaptive", "display": "summarized"}));
    assert!(requests[0].declarations().all(|tool| tool["eager_input_streaming"] == true));
    assert_needed(StandIn::Anthropic, &requests[1], "\"max_tokens\"", "\"other\"");
    assert_needed(StandIn::Anthropic, &requests[1], "\"signature\"", "\"other\"");
    assert_needed(StandIn::Anthropic, &requests[1], "call_0_0", "functions.bash:0");
    check(StandIn::Anthropic, "anthropic/claude-haiku-4-5", json!({}));
}

#[test]
fn openai_takes_a_whole_session_with_patches_as_free_text() {
    let requests = check(StandIn::OpenAi, "openai/gpt-6.2-sol", json!({}));
    let tool = requests[0].declarations().find(|tool| tool["name"] == "apply_patch").unwrap();
    assert_eq!([&tool["type"], &tool["format"]["syntax"]], ["custom", "lark"]);
    assert_contains(tool["description"].as_str().unwrap(), "*** Begin Patch");
    let sent_back = requests[2].json()["input"].as_array().unwrap().iter().find(|it| it["type"] == "custom_tool_call");
    assert_eq!(sent_back.unwrap()["input"], "*** Begin Patch\n*** Add File: made-1\n+\"quoted\"\n*** End Patch");
    assert_needed(StandIn::OpenAi, &requests[2], "custom_tool_call_output", "function_call_output");
    assert_needed(StandIn::OpenAi, &requests[2], "\"encrypted_content\"", "\"other\"");
}

#[test]
fn a_deployment_on_azure_is_spoken_to_as_the_model_that_config_names() {
    let deployment = json!({"npm": "@ai-sdk/azure", "models": {"prod": {"family": "gpt-6.2-sol"}}});
    let requests = check(StandIn::OpenAi, "work/prod", json!({"effort": "max", "provider": {"work": deployment}}));
    assert_eq!(requests[0].protocol(), Some(ScriptedProtocol::Responses));
    assert_eq!([&requests[0].json()["model"], &requests[0].json()["reasoning"]["effort"]], ["prod", "max"]);
}

#[test]
fn gemini_takes_a_whole_session() {
    let requests = check(StandIn::Gemini, "gemini/gemini-4-argon", json!({}));
    assert_eq!(requests[0].json()["generationConfig"]["thinkingConfig"], json!({"includeThoughts": true}));
    assert_needed(StandIn::Gemini, &requests[1], "\"thoughtSignature\"", "\"other\"");
}

#[test]
fn deepseek_gets_reasoning_back_with_every_reply() {
    let requests = check(StandIn::DeepSeek, "deepseek/deepseek-v4-pro", json!({}));
    let is_answer = |message: &&Value| message["content"] == "Done.";
    let answer = requests.iter().find_map(|request| request.json()["messages"].as_array()?.iter().find(is_answer));
    assert_eq!(answer.unwrap()["reasoning_content"], "Let me see.");
    assert_needed(StandIn::DeepSeek, &requests[0], "\"reasoning_content\"", "\"other\"");
}

#[test]
fn mistral_gets_only_ids_of_nine_characters() {
    let requests = check(StandIn::Mistral, "mistral/mistral-medium-latest", json!({}));
    let id = requests[0].json()["messages"][2]["tool_calls"][0]["id"].as_str().unwrap();
    assert!(requests[1].contains(id), "an id changed between requests");
    assert_needed(StandIn::Mistral, &requests[0], id, "call_0_0");
    check(StandIn::Mistral, "mistral/deepseek-v4-1-flash-1017", json!({}));
}

#[test]
fn together_always_gets_an_output_limit() {
    for key in ["together/moonshotai/Kimi-K3", "together/acme/newer-than-the-catalog"] {
        let requests = check(StandIn::Together, key, json!({}));
        assert_needed(StandIn::Together, &requests[0], "\"max_tokens\"", "\"other\"");
    }
}

#[test]
fn a_refusal_that_points_to_a_family_says_how_to_name_one() {
    for (stand_in, family, more) in
        [(StandIn::DeepSeek, "deepseek", json!({})), (StandIn::Mistral, "mistral", json!({"no_stream_options": true}))]
    {
        let host = stand_in.serve(|_| Reply::text("fine"));
        let sandbox = sandbox_with("work", &host);
        sandbox.configure(json!({"provider": {"work": {"quirks": more}}})).run(&["run", "Go"]).success();
        let go_on = || sandbox.run(&["run", "-c", "-m", "work/prod", "On"]);
        assert_contains(go_on().failure(), "provider.work.models.prod.family");
        sandbox.configure(json!({"provider": {"work": {"models": {"prod": {"family": family}}}}}));
        assert_eq!(go_on().success(), "fine\n");
    }
}

#[test]
fn an_unknown_family_or_quirk_brings_a_warning() {
    let sandbox = Sandbox::script(|_| Reply::text("ok"));
    sandbox.configure(json!({"provider": {"mock": {"quirks": {"tool_streem": true}}}}));
    assert_contains(&sandbox.run(&["run", "Go"]).stderr, "provider.mock.quirks.tool_streem is ignored");
    sandbox.configure(json!({"provider": {"mock": {"models": {"scripted": {"family": "deepsek"}}}}}));
    assert_contains(&sandbox.run(&["run", "Go"]).stderr, "`deepsek` is neither a known model nor one of");
}

#[test]
fn a_patch_that_the_output_limit_cut_is_not_applied() {
    let cut = Reply::freeform_call("apply_patch", "*** Begin Patch\n*** Add File: half\n+one\n").finish_length();
    let host = ScriptedModel::replies([cut, Reply::text("sorry")]);
    let sandbox = sandbox_with("openai", &host);
    assert_eq!(sandbox.run(&["run", "-m", "openai", "Go"]).success(), "sorry\n");
    assert!(!sandbox.path("half").exists());
    assert_contains(&host.request(1).results()[0], "output limit");
}

#[test]
fn pings_extend_the_wait_for_a_reply_but_not_without_end() {
    let pinging = |count| {
        let beat = || Reply::ping().then(Reply::pause(std::time::Duration::from_millis(50)));
        (0..count).fold(Reply::empty(), |reply, _| reply.then(beat()))
    };
    let sandbox = Sandbox::replies([pinging(10_000), pinging(30).then(Reply::text("at last"))]);
    sandbox.speak(ScriptedProtocol::Messages).provider_options(json!({"idleTimeoutMs": 1000}));
    assert_eq!(sandbox.run(&["run", "Go"]).success(), "at last\n");
}

#[test]
fn a_refusal_comes_with_its_explanation() {
    let details = json!({"type": "refusal", "category": "cyber", "explanation": "It could do harm."});
    let end = json!({"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}});
    let sandbox = Sandbox::replies([Reply::raw([sse(&[end, json!({"type": "message_stop"})])])]);
    let output = sandbox.speak(ScriptedProtocol::Messages).run(&["run", "Go"]);
    assert_contains(&output.stderr, "refused");
    assert_contains(&output.stdout, "cyber: It could do harm.");
}
