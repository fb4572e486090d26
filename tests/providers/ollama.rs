//! Ollama's own API, against a stand-in that loads models, and truncates, as Ollama does.
//! `tests/ollama/run` has the real one.

use std::collections::VecDeque;

use base64::Engine;
use serde_json::{Value, json};
use tidecode_config::Config;
use tidecode_core::model::{Finish, Usage};
use tidecode_core::session::FailureKind;
use tidecode_core::tool::Spec;
use tidecode_provider::{Preamble, Protocol, RequestEncoder, Tuning};

use super::stand_in::{Answer, StandIn};
use super::{decode, model_of};
use crate::support::{Process, Sandbox, assert_contains, http, wait_for};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==";

/// A server with one model, `m`.
struct Ollama {
    default_context: u64,
    trained: u64,
    /// The largest context that fits in memory.
    fits: u64,
    loaded: Option<u64>,
    capabilities: &'static [&'static str],
    /// More of the answer to `/api/show`.
    shown: Value,
    /// Messages. After them it says "ok".
    replies: VecDeque<Value>,
}

impl Default for Ollama {
    fn default() -> Self {
        Self {
            default_context: 4096,
            trained: 131_072,
            fits: u64::MAX,
            loaded: None,
            capabilities: &["completion", "tools"],
            shown: json!({}),
            replies: VecDeque::new(),
        }
    }
}

impl Ollama {
    fn start(mut self) -> (Sandbox, StandIn) {
        let server = StandIn::start(move |asked| self.answer(&asked.path, &asked.body));
        let mut sandbox = Sandbox::bare();
        sandbox.set_env("TIDECODE_OLLAMA_HOST", server.url());
        (sandbox, server)
    }

    fn answer(&mut self, path: &str, body: &Value) -> Answer {
        let loaded = self.loaded.map(|context| json!({"name": "m:latest", "context_length": context}));
        match path {
            "/api/tags" => Answer::new(200, json!({"models": [{"name": "m:latest"}]})),
            "/api/ps" => Answer::new(200, json!({"models": Vec::from_iter(loaded)})),
            _ if body["model"] != "m" && body["model"] != "m:latest" => error(404, "model not found"),
            "/api/show" => {
                let mut shown = self.shown.clone();
                shown["capabilities"] = json!(self.capabilities);
                shown["model_info"] = json!({"general.architecture": "qwen3", "qwen3.context_length": self.trained});
                Answer::new(200, shown)
            }
            "/api/chat" => self.chat(body),
            _ => error(404, "page not found"),
        }
    }

    fn chat(&mut self, body: &Value) -> Answer {
        if body.get("think").is_some_and(|think| think != false) && !self.capabilities.contains(&"thinking") {
            return error(400, "\"m\" does not support thinking");
        }
        let context = body["options"]["num_ctx"].as_u64().unwrap_or(self.default_context).min(self.trained);
        if context > self.fits {
            return error(500, "model requires more system memory than is available");
        }
        self.loaded = Some(context);
        if body["messages"] == json!([]) {
            return Answer::new(200, json!({"done": true, "done_reason": "load"}));
        }
        let tokens = body["messages"].to_string().len() as u64 / 4;
        if tokens > context && body["truncate"] == false {
            return error(400, "the input length exceeds the context length");
        }
        let message = self.replies.pop_front().unwrap_or(json!({"content": "ok"}));
        let (reason, written) = if message["content"] == "endless" { ("length", context) } else { ("stop", 1) };
        let read = tokens.min(context);
        let end = json!({"done": true, "done_reason": reason, "prompt_eval_count": read, "eval_count": written});
        Answer::new(200, format!("{}\n{end}\n", json!({"message": message, "done": false})))
    }
}

fn error(status: u16, message: &str) -> Answer {
    Answer::new(status, json!({ "error": message }))
}

/// The requests that only load the model, and those for a reply.
fn chats(server: &StandIn) -> (Vec<Value>, Vec<Value>) {
    let bodies = server.asked().into_iter().filter(|asked| asked.path == "/api/chat").map(|asked| asked.body);
    bodies.partition(|body| body["messages"] == json!([]))
}

fn read_call() -> Value {
    let call = json!({"id": "call_a", "function": {"name": "read", "arguments": {"file_path": "dot.png"}}});
    json!({"thinking": "Let me look.", "content": "", "tool_calls": [call]})
}

/// Two prompts, the first of which reads an image.
fn converse(capabilities: &'static [&'static str]) -> (Vec<Value>, Vec<Value>) {
    let (sandbox, server) = Ollama { capabilities, replies: [read_call()].into(), ..Ollama::default() }.start();
    sandbox.write("dot.png", base64::engine::general_purpose::STANDARD.decode(PNG).unwrap());
    sandbox.configure(json!({"effort": "high", "temperature": 0.5, "top_p": 0.25, "max_tokens": 900}));
    assert_eq!(sandbox.run(&["run", "Look"]).success(), "ok\n");
    assert_eq!(sandbox.run(&["run", "--continue", "Again"]).success(), "ok\n");
    chats(&server)
}

#[test]
fn the_context_is_the_largest_that_is_wanted_and_possible() {
    let usual = Ollama::default;
    let own = json!({"parameters": "stop  \"x\"\nnum_ctx    12000"});
    // The server, the context, how often the model is loaded, and the advice for a small context.
    let cases = [
        (usual(), 32_768, 2, None),
        (Ollama { default_context: 65_536, ..usual() }, 65_536, 1, None),
        (Ollama { loaded: Some(100_000), ..usual() }, 100_000, 0, None),
        (Ollama { loaded: Some(4096), ..usual() }, 32_768, 1, None),
        (Ollama { trained: 8192, ..usual() }, 8192, 2, Some("trained for no more")),
        (Ollama { fits: 20_000, ..usual() }, 16_384, 3, None),
        (Ollama { fits: 5000, ..usual() }, 4096, 4, Some("If memory allows")),
        (Ollama { shown: own, ..usual() }, 12_000, 0, Some("provider.ollama.models.m.limit.context")),
        (Ollama { shown: json!({"remote_host": "https://cloud.invalid"}), ..usual() }, 131_072, 0, None),
    ];
    for (ollama, context, load_count, advice) in cases {
        let (sandbox, server) = ollama.start();
        let output = sandbox.run(&["run", "-m", "ollama/m", "Hi"]);
        assert_eq!(output.success(), "ok\n");
        let (loads, replies) = chats(&server);
        assert_eq!((&replies[0]["options"], loads.len()), (&json!({"num_ctx": context}), load_count));
        assert_eq!(output.stderr.contains("a context of only"), advice.is_some(), "{}", output.stderr);
        assert_contains(&output.stderr, advice.unwrap_or_default());
    }
}

#[test]
fn a_configured_context_wins_whatever_the_provider_s_name_or_package() {
    for (id, package, path) in
        [("ollama", "@ai-sdk/openai-compatible", "v1"), ("attic", "ollama-ai-provider-v2", "api")]
    {
        let (sandbox, server) = Ollama::default().start();
        let options = json!({"baseURL": format!("{}/{path}", server.url())});
        let models = json!({"m": {"limit": {"context": 9000}}});
        sandbox.configure(json!({"provider": {id: {"npm": package, "options": options, "models": models}}}));
        let output = sandbox.run(&["run", "Hi"]);
        assert_eq!((output.success(), output.stderr.contains("context")), ("ok\n", false));
        assert_eq!(chats(&server).1[0]["options"]["num_ctx"], 9000);
    }
}

#[test]
fn sessions_that_start_together_load_the_model_for_one_of_them() {
    let (sandbox, ollama) = Ollama::default().start();
    let server = sandbox.serve();
    let prompt = json!({"parts": [{"type": "text", "text": "Hi"}]});
    std::thread::scope(|scope| {
        for _ in 0..5 {
            scope.spawn(|| server.post(&format!("/session/{}/message", server.create_session()), prompt.clone()));
        }
    });
    let (loads, replies) = chats(&ollama);
    assert_eq!((loads.len(), replies.len()), (2, 5));
}

#[test]
fn a_subagent_and_a_summary_keep_the_context_so_that_the_model_is_not_loaded_again() {
    let arguments = json!({"description": "Look", "prompt": "Look around", "subagent_type": "explore"});
    let task = json!({"tool_calls": [{"function": {"name": "task", "arguments": arguments}}]});
    let (sandbox, ollama) = Ollama { replies: [task].into(), ..Ollama::default() }.start();
    let server = sandbox.allow_all().serve();
    let session = server.create_session();
    server.post(&format!("/session/{session}/message"), json!({"parts": [{"type": "text", "text": "Hi"}]}));
    assert_eq!(server.post(&format!("/session/{session}/summarize"), json!({})), true);
    let (loads, replies) = chats(&ollama);
    let contexts: Vec<_> = replies.iter().map(|request| request["options"]["num_ctx"].as_u64()).collect();
    assert_eq!((loads.len(), contexts), (2, vec![Some(32_768); 4]));
}

#[test]
fn calls_results_reasoning_and_images_go_back_in_ollama_s_own_form() {
    let (_, replies) = converse(&["completion", "tools", "thinking", "vision"]);
    let last = &replies[2];
    assert_eq!([&last["think"], &last["truncate"], &last["shift"]], [true, false, false]);
    assert_eq!(last["options"], json!({"num_ctx": 32_768, "num_predict": 900, "temperature": 0.5, "top_p": 0.25}));
    let call = json!({"id": "call_a", "function": {"index": 0, "name": "read", "arguments": {"file_path": "dot.png"}}});
    let messages = &last["messages"];
    assert_eq!(
        messages[2],
        json!({"role": "assistant", "content": "", "thinking": "Let me look.", "tool_calls": [call]})
    );
    assert_eq!([&messages[3]["tool_name"], &messages[3]["tool_call_id"]], ["read", "call_a"]);
    assert_eq!(messages[4]["images"], json!([PNG]));
}

#[test]
fn a_model_gets_no_effort_and_no_image_that_it_cannot_take() {
    let (_, replies) = converse(&["completion", "tools"]);
    assert_eq!((replies[1].get("think"), replies[1].to_string().contains(PNG)), (None, false));
    assert_contains(&replies[1].to_string(), "An image was here");
}

#[test]
fn an_effort_is_a_level_only_where_the_server_lists_levels() {
    let shown = json!({"thinking": {"values": [false, "low", "high"], "default": "high"}});
    let (sandbox, server) =
        Ollama { capabilities: &["completion", "tools", "thinking"], shown, ..Ollama::default() }.start();
    for (effort, think) in [("medium", json!("high")), ("none", json!(false))] {
        sandbox.run(&["run", "--effort", effort, "Hi"]).success();
        assert_eq!(chats(&server).1.pop().unwrap()["think"], think);
    }
}

#[test]
fn what_does_not_fit_is_said_and_never_dropped() {
    let (sandbox, _server) = Ollama { trained: 8192, ..Ollama::default() }.start();
    assert_contains(sandbox.run(&["run", &"word ".repeat(8000)]).failure(), "the request is too large");

    let replies = [json!({"content": "first"}), json!({"content": "endless"}), json!({"content": "summary"})].into();
    let (sandbox, server) = Ollama { replies, ..Ollama::default() }.start();
    sandbox.run(&["run", &"word ".repeat(1000)]).success();
    assert_eq!(sandbox.run(&["run", "--continue", "Go on"]).success(), "ok\n");
    assert_contains(&chats(&server).1.pop().unwrap()["messages"].to_string(), "This summary says what was done");
}

#[test]
fn a_model_that_is_missing_or_too_large_is_named_with_the_way_out() {
    let (sandbox, _server) = Ollama { fits: 0, ..Ollama::default() }.start();
    assert_contains(sandbox.run(&["run", "-m", "ollama/other", "Hi"]).failure(), "`ollama pull other`");
    assert_contains(sandbox.run(&["run", "-m", "ollama/m", "Hi"]).failure(), "requires more system memory");
}

#[test]
fn a_configured_context_that_does_not_fit_in_memory_fails_at_once() {
    let (sandbox, server) = Ollama { fits: 5000, ..Ollama::default() }.start();
    sandbox.configure(json!({"provider": {"ollama": {"models": {"m": {"limit": {"context": 90_000}}}}}}));
    assert_contains(sandbox.run(&["run", "-m", "ollama/m", "Hi"]).failure(), "provider.ollama.models.m.limit.context");
    assert_eq!(chats(&server).1.len(), 1);
}

#[test]
fn a_stream_is_read_however_it_is_split_and_only_when_whole() {
    let start = format!("{}\n{}\n", json!({"message": {"content": "café"}}), json!({"message": read_call()}));
    let end = json!({"done": true, "prompt_eval_count": 30, "prompt_eval_cached_count": 20, "eval_count": 5});
    let reply = decode(Protocol::Ollama, format!("{start}{end}").as_bytes().chunks(1)).unwrap();
    assert_eq!((reply.text.as_str(), reply.reasoning.as_str()), ("café", "Let me look."));
    assert_eq!(reply.calls, [["call_a", "read", r#"{"file_path":"dot.png"}"#]]);
    let usage = Usage { input_tokens: 10, cache_read_input_tokens: 20, output_tokens: 5, ..Usage::default() };
    assert_eq!((reply.finish, reply.usage), (Some(Finish::ToolCalls), usage));
    for rest in ["", "{\"error\":\"the runner stopped\"}\n"] {
        let fault = decode(Protocol::Ollama, [start.as_bytes(), rest.as_bytes()]).unwrap_err();
        assert_eq!((fault.kind, fault.retry), (FailureKind::Transient, true));
    }
}

/// A request with a tool whose schema is valid, but does not fit Ollama's types.
fn request_with_odd_schema() -> Value {
    let properties = json!({"any": true, "old": {"type": "string", "required": true}, "either": {"anyOf": [true]}});
    let tool = Spec {
        name: "odd".into(),
        aliases: &[],
        description: "Odd".into(),
        permission: Default::default(),
        label: None,
        parameters: json!({"type": "object", "properties": properties}),
        accepts: None,
        renamed: Vec::new(),
    };
    let preamble = Preamble::new("Be brief".into(), vec![tool], Tuning::default()).into();
    let body =
        RequestEncoder::default().body(&model_of(&Config::default(), "ollama", "m"), &preamble, 0, [].into_iter());
    serde_json::from_slice(&body.pieces.concat()).unwrap()
}

#[test]
fn a_schema_that_ollama_would_refuse_is_simplified() {
    let properties = json!({"any": {}, "old": {"type": "string"}, "either": {"anyOf": [{}]}});
    assert_eq!(request_with_odd_schema()["tools"][0]["function"]["parameters"]["properties"], properties);
}

/// The JSON pointer of every value in a request that Ollama has a type for. It takes the others as they come.
fn typed_fields(value: &Value, pointer: String) -> Vec<String> {
    match value {
        _ if ["/options", "/arguments", "/parameters"].iter().any(|free| pointer.ends_with(free)) => vec![pointer],
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, value)| typed_fields(value, format!("{pointer}/{name}"))).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, value)| typed_fields(value, format!("{pointer}/{at}"))).collect()
        }
        _ => vec![pointer],
    }
}

/// Ollama reads a request into its types before it looks for the model, so 404 means that the request fits them.
/// It passes over fields that it does not know; one that it refuses with a wrong value is one that it knows.
#[test]
#[ignore = "needs Ollama"]
fn every_field_of_our_requests_is_one_of_ollama_s_own_and_has_its_type() {
    let mut sandbox = Sandbox::bare();
    sandbox.set_env("OLLAMA_HOST", "127.0.0.1:0").set_env("OLLAMA_NO_CLOUD", "1");
    let ollama = Process::spawn(sandbox.program("ollama").arg("serve"));
    let address =
        wait_for("Ollama", || Some(ollama.stderr().split_once("Listening on ")?.1.split_once(' ')?.0.to_owned()));
    let client = http();
    let status =
        |request: &Value| client.post(format!("http://{address}/api/chat")).json(request).send().unwrap().status();

    let (loads, replies) = converse(&["completion", "tools", "thinking", "vision"]);
    for request in [loads, replies, vec![request_with_odd_schema()]].concat() {
        assert_eq!(status(&request), 404, "{request}");
        for pointer in typed_fields(&request, String::new()) {
            let mut wrong = request.clone();
            *wrong.pointer_mut(&pointer).unwrap() = json!(0.5);
            assert_eq!(status(&wrong), 400, "Ollama does not know {pointer}");
        }
    }
    assert_eq!(status(&json!({"model": "m", "unknown": 0.5})), 404);
}
