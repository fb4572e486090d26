//! `provider test`, and which providers are called ready.

use serde_json::{Value, json};

use super::{KEY, sse};
use crate::support::{Reply, Request, Sandbox, ScriptedProtocol, assert_contains};

/// The scripted provider's line in `tidecode providers`.
fn state(sandbox: &Sandbox) -> String {
    sandbox.run(&["providers"]).success().lines().find(|line| line.starts_with("mock ")).unwrap().to_owned()
}

fn is_ready(sandbox: &Sandbox) -> bool {
    state(sandbox).contains("ready, 1 model")
}

fn results(report: &Value) -> Vec<&str> {
    report["checks"].as_array().unwrap().iter().map(|check| check["result"].as_str().unwrap()).collect()
}

fn capable(request: &Request) -> Reply {
    if request.contains("What colour") {
        Reply::text("Green")
    } else if request.contains("walrus") {
        Reply::text("walrus")
    } else {
        Reply::reasoning("11 + 13 + 17 + 19 + 23 + 29").then(Reply::call("open_locker", json!({"number": 112})))
    }
}

#[test]
fn a_provider_whose_list_refuses_or_fails_is_not_ready() {
    let sandbox = Sandbox::replies([]);
    assert!(is_ready(&sandbox), "a provider need not list its models");
    let cases = [
        (Reply::error(401, "no"), "it refused access. The key is provider.mock.options.apiKey"),
        (Reply::error(400, "API key not valid"), "it refused access"),
        (Reply::error(403, "no"), "403 Forbidden. Try `tidecode provider test mock`"),
        (Reply::error(503, "busy"), "503"),
    ];
    for (reply, cause) in cases {
        sandbox.model.route("/v1/models", reply);
        assert_contains(&state(&sandbox), cause);
        assert_contains(sandbox.run(&["models"]).success(), "mock/scripted");
    }
    assert_contains(&state(sandbox.provider_options(json!({"baseURL": sandbox.dead_url}))), "cannot be reached");
}

#[test]
fn a_server_remembers_a_refusal_for_lists_that_ask_no_provider() {
    let sandbox = Sandbox::replies([]);
    sandbox.model.route("/v1/models", Reply::error(401, "no"));
    let server = sandbox.serve();
    let is_refused = || server.get("/setup/providers")["providers"][0]["is_key_refused"] == true;
    assert!(!is_refused());
    server.get("/provider");
    assert!(is_refused());
}

#[test]
fn a_failed_request_counts_in_every_process_until_one_works_or_the_key_changes() {
    let sandbox = Sandbox::replies([]);
    let answer = |reply: Reply| {
        sandbox.model.set_script(move |_| reply.clone());
        sandbox.run(&["run", "Hi"])
    };
    for (status, cause) in [(401, "it refused access"), (402, "the account's credit"), (500, "last request failed")] {
        answer(Reply::error(status, "no")).failure();
        assert_contains(&state(&sandbox), cause);
        let listed = sandbox.run(&["provider", "list", "--output-format", "json"]).json();
        assert_contains(listed["providers"][0]["obstacle"].as_str().unwrap(), cause);
        assert_eq!(listed["providers"][0]["may_recover"], status != 401);
        answer(Reply::text("ok")).success();
        assert!(is_ready(&sandbox));
    }
    answer(Reply::error(400, "this one request is wrong")).failure();
    assert!(is_ready(&sandbox));
    answer(Reply::error(401, "no")).failure();
    assert!(is_ready(sandbox.provider_options(json!({"apiKey": KEY}))));
}

#[test]
fn a_provider_that_fails_a_request_of_the_test_is_not_ready_until_one_works() {
    for status in [404, 400] {
        let sandbox = Sandbox::script(move |_| Reply::error(status, "no"));
        assert_eq!(sandbox.run(&["provider", "test", "mock"]).code, Some(1));
        assert_contains(&state(&sandbox), "last request failed");
        sandbox.model.set_script(|_| Reply::text("ok"));
        sandbox.run(&["run", "Hi"]).success();
        assert!(is_ready(&sandbox));
    }
}

#[test]
fn the_test_holds_a_whole_conversation_in_each_protocol() {
    for protocol in ScriptedProtocol::ALL {
        let sandbox = Sandbox::script(capable);
        let report = sandbox.speak(protocol).run(&["provider", "test", "mock", "--output-format", "json"]).json();
        assert_eq!(results(&report), ["passed", "passed", "passed", "passed", "not_seen", "passed"], "{report}");
        assert_eq!((&report["model"], &report["requests"]), (&json!("mock/scripted"), &json!(4)));
        let requests = sandbox.model.requests();
        assert!(requests[1].contains("11 + 13") || requests[1].contains("c2NyaXB0ZWQ="), "{protocol:?}");
        assert!(requests[0].system().len() > 20_000 && requests[0].system() == requests[2].system());
        assert!(requests[3].contains("iVBORw0KGgo") && requests[3].body.len() < 2000);
    }
}

#[test]
fn the_test_reports_cached_tokens_and_a_model_without_reasoning_or_images() {
    let usage = json!({"prompt_tokens": 5000, "prompt_tokens_details": {"cached_tokens": 4096}});
    let cached = json!({"choices": [{"delta": {"content": "walrus"}, "finish_reason": "stop"}], "usage": usage});
    let sandbox = Sandbox::replies([
        Reply::call("open_locker", json!({"number": 112})),
        Reply::raw([sse(&[cached])]),
        Reply::text("walrus"),
        Reply::error(400, "image input is not supported"),
    ]);
    let output = sandbox.run(&["provider", "test", "mock/scripted"]);
    let expected = "\
mock/scripted
tool call      passed    the model called the tool
tool result    passed    the model read the result
second prompt  passed    the provider took the whole conversation back
reasoning      not seen  the model showed no reasoning
cache          passed    4096 tokens were read from the cache
image          not seen  mock answered 400: image input is not supported
4 requests, 5220 tokens, no known price
";
    assert_eq!(output.success(), expected);
}

#[test]
fn the_test_fails_with_the_cause_and_shows_no_key() {
    let sandbox = Sandbox::replies([]);
    sandbox.provider_options(json!({"apiKey": KEY}));
    let call = Reply::reasoning("hm").then(Reply::call("open_locker", json!({"number": 1})));
    // The first reply, every later one, what the report says, and how many requests are sent.
    let cases = [
        (Reply::text(r#"{"name":"open_locker","arguments":{}}"#), Reply::text("?"), "the call came as text", 3),
        (call.clone(), Reply::text("otter"), "lacks the word in the result: \"otter\"", 4),
        (call, Reply::error(400, "invalid signature"), "refused the model's own reasoning", 2),
        (Reply::error(401, &format!("{KEY} is wrong")), Reply::empty(), "[hidden] is wrong", 1),
        (Reply::error(503, "busy"), Reply::error(503, "busy"), "answered 503", 2),
    ];
    for (first, later, cause, requests) in cases {
        let before = sandbox.model.requests().len();
        sandbox.model.set_script(move |request| if request.index == before { first.clone() } else { later.clone() });
        sandbox.provider_options(json!({"retryDelayMs": 1000}));
        let output = sandbox.run(&["provider", "test", "mock"]);
        assert_contains(&output.stdout, cause);
        assert_eq!((output.code, sandbox.model.requests().len() - before), (Some(1), requests), "{cause}");
    }
    assert!(!is_ready(&sandbox));
    sandbox.model.set_script(capable);
    sandbox.run(&["provider", "test", "mock"]).success();
    assert!(is_ready(&sandbox));
    assert_contains(sandbox.run(&["provider", "test", "anthropic"]).failure(), "Set ANTHROPIC_API_KEY");
    assert_contains(sandbox.run(&["provider", "test", "nobody"]).failure(), "there is no such provider");
}
