//! Turns through the real binary against providers that misbehave.

use std::time::Duration;

use serde_json::{Value, json};
use tidecode_loadtest::model::SIGNATURE;

use super::{KEY, sse};
use crate::support::{Reply, Role, Sandbox, ScriptedModel, ScriptedProtocol, Signal, assert_contains, bash};

fn read() -> Reply {
    Reply::call("read", json!({"file_path": "a.txt"}))
}

fn append() -> Reply {
    bash("echo ran >> log")
}

fn speaking(protocol: ScriptedProtocol, replies: impl IntoIterator<Item = Reply>) -> Sandbox {
    let sandbox = Sandbox::replies(replies);
    sandbox.speak(protocol).allow_all().write("a.txt", "alpha\n");
    sandbox
}

#[test]
fn a_turn_with_parallel_calls_in_each_protocol() {
    for protocol in ScriptedProtocol::ALL {
        let second = Reply::call("read", json!({"file_path": "b.txt"}));
        let sandbox =
            speaking(protocol, [Reply::reasoning("hm").then(read()).then(second), Reply::deltas(["Bo", "th"])]);
        sandbox.write("b.txt", "beta\n");
        assert_eq!(sandbox.run(&["run", "Read"]).success(), "Both\n");
        let request = sandbox.model.request(1);
        assert_contains(&request.results()[0], "alpha");
        assert_contains(&request.results()[1], "beta");
        let (header, value) = match protocol {
            ScriptedProtocol::Messages => ("x-api-key", "scripted-key"),
            ScriptedProtocol::Gemini => ("x-goog-api-key", "scripted-key"),
            ScriptedProtocol::Chat | ScriptedProtocol::Responses => ("authorization", "Bearer scripted-key"),
        };
        assert_eq!(request.header(header), Some(value));
        assert!(sandbox.model.other_requests().is_empty(), "a known model needs no list");
    }
}

#[test]
fn a_read_that_ends_inside_a_character() {
    let stream = sse(&[json!({"choices": [{"delta": {"content": "café"}, "finish_reason": "stop"}]})]);
    let stream = stream.replace("data: ", "data:").replace('\n', "\r\n");
    assert_eq!(Sandbox::replies([Reply::raw(stream.as_bytes().chunks(1))]).run(&["run", "Hi"]).success(), "café\n");
}

#[test]
fn calls_with_no_index_and_no_id_get_ids_of_their_own() {
    let call = |file: &str| json!({"function": {"name": "read", "arguments": json!({"file_path": file}).to_string()}});
    let chunk =
        json!({"choices": [{"delta": {"tool_calls": [call("a.txt"), call("b.txt")]}, "finish_reason": "tool_calls"}]});
    let sandbox = speaking(ScriptedProtocol::Chat, [Reply::raw([sse(&[chunk])]), Reply::text("ok")]);
    sandbox.write("b.txt", "beta\n");
    sandbox.run(&["run", "Read"]).success();
    let request = sandbox.model.request(1);
    let messages = &request.json()["messages"];
    let ids = [0, 1].map(|at| messages[2]["tool_calls"][at]["id"].as_str().unwrap());
    assert!(!ids[0].is_empty() && ids[0] != ids[1], "{ids:?}");
    assert_eq!([&messages[3]["tool_call_id"], &messages[4]["tool_call_id"]], ids);
    assert_contains(&request.results()[1], "beta");
}

#[test]
fn a_call_runs_though_the_reply_says_stop() {
    for protocol in ScriptedProtocol::ALL {
        let sandbox = speaking(protocol, [append().finish_stop(), Reply::text("done")]);
        assert_eq!(sandbox.run(&["run", "Go"]).success(), "done\n");
        assert_eq!(sandbox.read("log"), "ran\n");
    }
}

#[test]
fn cut_arguments_are_not_run_and_never_sent_back() {
    // Gemini's arguments are an object on the wire, so they cannot be cut.
    for protocol in [ScriptedProtocol::Chat, ScriptedProtocol::Messages, ScriptedProtocol::Responses] {
        let cut = Reply::raw_call("write", r#"{"file_path":"a.txt","content":"HALF"#).finish_length();
        let sandbox = speaking(protocol, [Reply::raw_call("write", "{"), cut, Reply::text("sorry")]);
        assert_eq!(sandbox.run(&["run", "Write"]).success(), "sorry\n");
        assert_eq!(sandbox.read("a.txt"), "alpha\n");
        let request = sandbox.model.request(2);
        assert_contains(&request.results()[0], "JSON");
        assert_contains(&request.results()[1], "output limit");
        assert!(!request.contains("HALF") && !String::from_utf8_lossy(&request.body).contains(r#""arguments":"{""#));
    }
}

#[test]
fn a_broken_stream_is_retried_and_nothing_happens_twice() {
    for protocol in ScriptedProtocol::ALL {
        let broken = |end: Reply| Reply::text("Running").then(append()).then(end);
        let tries = [broken(Reply::eof()), broken(Reply::cut()), broken(Reply::overloaded()), broken(Reply::empty())];
        let sandbox = speaking(protocol, tries.into_iter().chain([Reply::text("done")]));
        let output = sandbox.run(&["run", "Go"]);
        assert_eq!(output.success().matches("Running").count(), 1, "{output:?}");
        assert_eq!(sandbox.read("log"), "ran\n");
        assert_eq!(sandbox.model.request(4).texts(Role::Assistant), ["Running"]);
    }
}

#[test]
fn retries_run_out() {
    let sandbox = Sandbox::script(|_| Reply::text("Half").then(Reply::eof()));
    assert_contains(sandbox.run(&["run", "Go"]).failure(), "gave up after 5 retries");
    assert_eq!(sandbox.model.requests().len(), 6);
}

#[test]
fn a_dead_provider_is_named_with_its_address() {
    let sandbox = Sandbox::replies([]);
    sandbox.provider_options(json!({"baseURL": sandbox.dead_url}));
    assert_contains(sandbox.run(&["run", "Go"]).failure(), &format!("mock cannot be reached at {}", sandbox.dead_url));
}

#[test]
fn silence_and_keep_alives_time_out() {
    let mut silences =
        [Reply::stall(), Reply::keep_alive(), Reply::text("a").then(Reply::keep_alive())].into_iter().cycle();
    let sandbox = Sandbox::script(move |_| silences.next().unwrap());
    sandbox.provider_options(json!({"idleTimeoutMs": 150}));
    let output = sandbox.run(&["run", "Go"]);
    assert_contains(output.failure(), "provider.mock.options.idleTimeoutMs");
    assert_contains(output.failure(), "gave up after 5 retries");
}

#[test]
fn a_slow_stream_outlasts_the_idle_timeout() {
    let sandbox = Sandbox::replies([Reply::paced(60, Duration::from_millis(50), |_| "x".into())]);
    sandbox.provider_options(json!({"idleTimeoutMs": 2000}));
    assert_eq!(sandbox.run(&["run", "Go"]).success().trim(), "x".repeat(60));
}

#[test]
fn a_rate_limit_is_waited_out_in_plain_sight() {
    let sandbox = Sandbox::replies([Reply::error(429, "Slow down").header("retry-after", "2"), Reply::text("done")]);
    let output = sandbox.run(&["run", "Go"]);
    assert_eq!(output.success(), "done\n");
    assert_contains(&output.stderr, "Slow down");
    assert!(sandbox.model.request(1).received - sandbox.model.request(0).received >= Duration::from_secs(2));
}

#[test]
fn the_wait_can_be_cancelled() {
    let sandbox = Sandbox::replies([Reply::error(429, "Slow down").header("retry-after", "200")]);
    let mut run = sandbox.spawn(&["run", "--no-stdin", "Go"]);
    run.wait_for_stderr("Slow down");
    run.signal(Signal::INT);
    assert_eq!((run.wait().code, sandbox.model.requests().len()), (Some(130), 1));
}

#[test]
fn the_waits_are_counted() {
    let sandbox = Sandbox::script(|_| Reply::error(429, "Slow down").header("retry-after", "0"));
    assert_contains(sandbox.run(&["run", "Go"]).failure(), "Slow down");
    assert_eq!(sandbox.model.requests().len(), 6);
}

#[test]
fn a_wrong_key_and_a_spent_quota_fail_at_once() {
    let refusals = [
        (Reply::error(401, &format!("Incorrect key {KEY}")), "`tidecode provider set-key mock`"),
        (Reply::error(429, "Limit reached").header("retry-after", "259200"), "3 days"),
    ];
    for (refusal, reason) in refusals {
        let sandbox = Sandbox::replies([refusal]);
        sandbox.provider_options(json!({"apiKey": KEY}));
        let output = sandbox.run(&["run", "Go"]);
        assert_contains(output.failure(), reason);
        assert!(!output.stderr.contains(KEY));
        assert_eq!(sandbox.model.requests().len(), 1);
    }
}

#[test]
fn a_redirect_does_not_carry_the_key_away() {
    let elsewhere = ScriptedModel::replies([Reply::text("got it")]);
    let moved = Reply::status(302, "").header("location", &format!("{}/messages", elsewhere.base_url()));
    assert_contains(speaking(ScriptedProtocol::Messages, [moved]).run(&["run", "Go"]).failure(), "302");
    assert!(elsewhere.requests().is_empty() && elsewhere.other_requests().is_empty());
}

#[test]
fn a_conversation_passes_through_every_protocol() {
    let sandbox = Sandbox::script(|request| match request.results().len() {
        0 => Reply::reasoning("THOUGHT").then(read()),
        _ => Reply::text(format!("answer {}", request.index / 2)),
    });
    sandbox.write("a.txt", "alpha\n");
    let order = [
        ScriptedProtocol::Messages,
        ScriptedProtocol::Gemini,
        ScriptedProtocol::Responses,
        ScriptedProtocol::Chat,
        ScriptedProtocol::Messages,
    ];
    for (turn, protocol) in order.into_iter().enumerate() {
        let provider = format!("{protocol:?}").to_lowercase();
        sandbox.configure(json!({"provider": {&provider: sandbox.model.provider(protocol)}}));
        let model = format!("{provider}/scripted");
        let resume = if turn == 0 { "--no-stdin" } else { "-c" };
        assert_eq!(sandbox.run(&["run", resume, "-m", &model, "Read"]).success(), format!("answer {turn}\n"));

        let request = sandbox.model.request(2 * turn + 1);
        assert_eq!((request.protocol(), request.texts(Role::Tool).len()), (Some(protocol), turn + 1));
        // Each model gets back what it thought itself, in this turn or an earlier one, and nothing of the others.
        let own = order[..=turn].iter().filter(|&&earlier| earlier == protocol).count();
        let body = String::from_utf8_lossy(&request.body);
        let counts = [body.matches("THOUGHT").count(), body.matches(SIGNATURE).count()];
        let expected = match protocol {
            ScriptedProtocol::Chat => [own, 0],
            ScriptedProtocol::Gemini => [0, own],
            ScriptedProtocol::Messages | ScriptedProtocol::Responses => [own, own],
        };
        assert_eq!(counts, expected, "{body}");
    }
}

#[test]
fn reasoning_that_its_provider_no_longer_takes_is_left_out() {
    let refusals = [
        (
            ScriptedProtocol::Messages,
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
        ),
        (ScriptedProtocol::Responses, "The encrypted content for item rs_1 could not be verified."),
        (ScriptedProtocol::Gemini, "Corrupted thought signature."),
    ];
    for (protocol, refusal) in refusals {
        let thought = || Reply::reasoning("hm").then(read());
        let sandbox = speaking(protocol, [thought(), Reply::error(400, refusal), thought(), Reply::text("done")]);
        assert_eq!(sandbox.run(&["run", "Read"]).success(), "done\n");
        let thought_signatures =
            |index| String::from_utf8_lossy(&sandbox.model.request(index).body).matches(SIGNATURE).count();
        assert_eq!([1, 2, 3].map(thought_signatures), [1, 0, 1]);
        assert_eq!(sandbox.model.request(3).results().len(), 2);
    }
}

#[test]
fn a_message_s_phase_goes_back_with_it() {
    let message = json!({"type": "message", "phase": "final_answer", "content": [{"text": "Hello"}]});
    let stream =
        sse(&[json!({"type": "response.output_item.done", "item": message}), json!({"type": "response.completed"})]);
    let sandbox = speaking(ScriptedProtocol::Responses, [Reply::raw([stream]), Reply::text("ok")]);
    assert_eq!(sandbox.run(&["run", "Hi"]).success(), "Hello\n");
    sandbox.run(&["run", "-c", "Again"]).success();
    assert_eq!(
        sandbox.model.request(1).json()["input"][2],
        json!({"role": "assistant", "content": "Hello", "phase": "final_answer"})
    );
}

#[test]
fn a_note_replaces_an_image_that_is_refused() {
    const PNG: &str =
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    for protocol in ScriptedProtocol::ALL {
        let sandbox = Sandbox::script(|request| match request.contains(PNG) {
            true => Reply::error(400, "Could not process image"),
            false => Reply::text("fine"),
        });
        let server = sandbox.speak(protocol).serve();
        let session = server.create_session();
        let image = json!({"type": "file", "mime": "image/png", "url": format!("data:image/png;base64,{PNG}")});
        let first = server
            .post(&format!("/session/{session}/message"), json!({"parts": [{"type": "text", "text": "Look"}, image]}));
        for answer in [first, server.prompt(&session, "And now?")] {
            assert_eq!(answer["info"]["error"], Value::Null, "{answer}");
        }
        assert_eq!(sandbox.model.requests().len(), 3);
        assert!(sandbox.model.request(2).contains("An image was here"));
    }
}

/// `mock` is down for good. `broken` cannot even be resolved, and `spare` answers.
fn with_fallbacks() -> (Sandbox, ScriptedModel) {
    let sandbox = Sandbox::script(|_| Reply::error(503, "down"));
    let spare = ScriptedModel::new(|_| Reply::text("from the spare"));
    sandbox.configure(json!({
        "fallback_models": ["broken/model", "spare/scripted"],
        "provider": {"spare": spare.provider(ScriptedProtocol::Messages)},
    }));
    (sandbox, spare)
}

#[test]
fn a_fallback_is_announced_once_retries_run_out() {
    let (sandbox, spare) = with_fallbacks();
    let output = sandbox.run(&["run", "Go"]);
    assert_eq!(output.success(), "from the spare\n");
    assert_contains(&output.stderr, "falling back to spare/scripted");
    assert_eq!((sandbox.model.requests().len(), spare.requests().len()), (6, 1));
}

#[test]
fn a_pinned_model_has_no_fallback() {
    let (sandbox, spare) = with_fallbacks();
    for args in [
        &["run", "-m", "mock/scripted", "Go"][..],
        &["-m", "mock/scripted", "run", "Go"],
        &["-p", "Go", "--model", "mock::scripted"],
    ] {
        assert_contains(sandbox.run(args).failure(), "down");
    }
    assert!(spare.requests().is_empty());
}

#[test]
fn a_local_server_that_is_not_running_has_a_fallback() {
    let (sandbox, _spare) = with_fallbacks();
    let output = sandbox.configure(json!({"model": "ollama/qwen"})).run(&["run", "Go"]);
    assert_eq!(output.success(), "from the spare\n");
    assert_contains(&output.stderr, "ollama is not running");
}

fn counting() -> Sandbox {
    let sandbox = Sandbox::script(|request| {
        Reply::call("bash", json!({"command": format!("echo {}", request.index)})).usage(1000, 500)
    });
    sandbox.allow_all();
    sandbox
}

#[test]
fn max_cost_ends_the_turn_at_the_step_that_passes_it() {
    let sandbox = counting();
    // Each step costs $0.02.
    sandbox.configure(json!({"provider": {"mock": {"models": {"scripted": {"cost": {"input": 10, "output": 20}}}}}}));
    assert_contains(sandbox.run(&["run", "--max-cost", "0.05", "Go"]).failure(), "$0.0600");
    assert_eq!(sandbox.model.requests().len(), 3);
}

#[test]
fn max_cost_is_refused_for_a_model_with_no_price() {
    let sandbox = counting();
    assert_contains(sandbox.run(&["run", "--max-cost", "0.05", "Go"]).failure(), "provider.mock.models.scripted.cost");
    assert!(sandbox.model.requests().len() <= 1);
}
