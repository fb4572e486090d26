//! Requests that cost something and gave no reply.

use serde_json::{Value, json};

use super::{cached, pick, priced};
use crate::support::{Reply, Sandbox, ScriptedProtocol, Server, assert_contains, journal, until, wait_for};

/// The report's sums for failed tries, if there were any.
fn failed_tries(server: &Server) -> Option<Value> {
    server.get("/usage")["purposes"].as_array().unwrap().iter().find(|it| it["purpose"] == "failed_try").cloned()
}

fn counts(tries: &Value) -> [u64; 4] {
    ["input_tokens", "cache_read_tokens", "output_tokens", "estimated_requests"].map(|it| tries[it].as_u64().unwrap())
}

/// A thousand tokens.
fn long_text() -> Reply {
    Reply::text("word".repeat(1000))
}

#[test]
fn a_broken_try_costs_what_was_reported_and_an_estimate_of_what_was_written() {
    let sandbox =
        priced(Sandbox::replies([long_text().then(Reply::cut()).usage(3000, 0), Reply::text("ok").usage(500, 250)]));
    let server = sandbox.speak(ScriptedProtocol::Messages).serve();
    let session = server.create_session();
    let mut events = journal(&server, &session);

    server.prompt(&session, "go");

    let added = json!([until(&mut events, "usage_added").pop().unwrap()]);
    let billing = json!({ "model": { "provider": "mock", "model": "scripted" }, "estimated": true });
    assert_eq!(pick(&added, &["/cause", "/cost", "/billing"]), json!([["failed_try", 5.0, billing]]));
    assert_eq!(counts(&failed_tries(&server).unwrap()), [3000, 0, 1000, 1]);
    for (path, pointer) in
        [(&*format!("/session/{session}"), "/cost"), ("/global/status", "/cost"), ("/usage", "/total/cost")]
    {
        assert_eq!(server.get(path).pointer(pointer).unwrap(), 6.0, "{path}");
    }
    assert_contains(sandbox.run(&["usage"]).success(), "~$6.00");
}

#[test]
fn an_aborted_try_is_taken_to_have_read_the_cache_that_the_last_one_left() {
    let sandbox = priced(Sandbox::replies([cached(50_000, 40_000), long_text().then(Reply::stall())]));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "one");
    let mut events = journal(&server, &session);
    server.prompt_async(&session, "two");
    events.until(|frame| frame["event"]["text"].as_str().is_some_and(|text| text.len() == 4000));

    server.post(&format!("/session/{session}/abort"), json!({}));

    let [input, read, output, estimated] = counts(&failed_tries(&server).unwrap());
    assert!((1..100).contains(&input), "{input}");
    assert_eq!([read, output, estimated], [50_000, 1000, 1]);
}

#[test]
fn a_broken_summary_is_taken_to_have_read_the_cache() {
    let replies = [cached(50_000, 40_000), long_text().then(Reply::cut()), Reply::text("summary")];
    let sandbox = priced(Sandbox::replies(replies));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "go");

    server.post(&format!("/session/{session}/summarize"), json!({}));
    server.wait_until_idle(&session);

    assert_eq!(failed_tries(&server).unwrap()["cache_read_tokens"], 50_000);
}

#[test]
fn a_broken_try_after_a_long_wait_is_taken_to_have_read_the_cache_that_was_refreshed() {
    let mut after_wait = [Reply::text("half").then(Reply::cut()), Reply::text("ok")].into_iter();
    let sandbox = priced(Sandbox::script(move |request| match request.results().is_empty() {
        true => Reply::call("bash", json!({ "command": "sleep 6.1" })).usage(50_000, 0).cached(40_000, 0),
        false => after_wait.next().unwrap(),
    }));
    sandbox.provider_options(json!({ "cacheLifetimeMs": 6000 }));
    sandbox.allow_all();
    sandbox.run(&["run", "go"]).success();

    assert_eq!(failed_tries(&sandbox.serve()).unwrap()["cache_read_tokens"], 50_000);
}

#[test]
fn a_try_that_times_out_or_ends_the_turn_counts_too() {
    let refusal = r#"data: {"error":{"message":"no","type":"invalid_request_error","code":400}}"#;
    let refused = Reply::text("half").then(Reply::raw([format!("{refusal}\n\n")]));
    let sandbox = priced(Sandbox::replies([Reply::text("half").then(Reply::stall()), refused]));
    sandbox.provider_options(json!({ "idleTimeoutMs": 1000 }));
    sandbox.run(&["run", "go"]).failure();

    let tries = failed_tries(&sandbox.serve()).unwrap();

    assert_eq!((&tries["requests"], &tries["estimated_requests"]), (&json!(2), &json!(2)));
    let request_tokens = sandbox.model.request(0).body.len() as u64 / 4;
    let estimate = tries["input_tokens"].as_u64().unwrap() / 2;
    assert!(estimate.abs_diff(request_tokens) < request_tokens / 5, "{estimate} for {request_tokens}");
}

#[test]
fn a_request_that_is_refused_or_never_answered_costs_nothing() {
    let replies = [Reply::error(500, "down"), Reply::overloaded(), Reply::eof(), Reply::text("ok"), Reply::stall()];
    let sandbox = priced(Sandbox::replies(replies));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "one");
    server.prompt_async(&session, "two");
    sandbox.model.request(4);
    server.post(&format!("/session/{session}/abort"), json!({}));

    assert_eq!(server.get("/usage")["total"]["requests"], 1);
}

#[test]
fn failed_tries_use_up_a_budget() {
    let sandbox = priced(Sandbox::script(|_| Reply::text("half").then(Reply::cut()).usage(1000, 0)));
    let run = sandbox.speak(ScriptedProtocol::Messages).run(&["run", "--max-cost", "1.5", "go"]);
    assert_contains(run.failure(), "cost budget");
    assert_eq!(sandbox.model.requests().len(), 2);
}

#[test]
fn a_subagents_failed_try_reaches_its_parent_and_is_counted_once() {
    let task = Reply::call("task", json!({ "description": "d", "prompt": "help" })).usage(1000, 0);
    let ok = Reply::text("ok").usage(1000, 0);
    let broken = Reply::text("half").then(Reply::cut()).usage(1000, 0);
    let sandbox = priced(Sandbox::replies([task, broken, ok.clone(), ok]));
    let server = sandbox.speak(ScriptedProtocol::Messages).serve();
    let session = server.create_session();
    server.prompt(&session, "go");

    let total = &server.get("/usage")["total"];
    assert_eq!((&total["requests"], &total["input_tokens"]), (&json!(4), &json!(4000)));
    assert_eq!(server.get(&format!("/session/{session}/summary"))["usage"]["input_tokens"], 4000);
}

#[test]
fn a_subagents_try_that_an_abort_cuts_reaches_its_parent() {
    let task = Reply::call("task", json!({ "description": "d", "prompt": "help" })).usage(1000, 0);
    let sandbox = priced(Sandbox::replies([task, long_text().then(Reply::stall()).usage(3000, 0)]));
    let server = sandbox.speak(ScriptedProtocol::Messages).serve();
    let session = server.create_session();
    let mut events = journal(&server, &session);
    server.prompt_async(&session, "go");
    let child = until(&mut events, "subagent_started").pop().unwrap()["session"].as_str().unwrap().to_owned();
    journal(&server, &child).until(|frame| frame["event"]["text"].as_str().is_some_and(|text| text.len() == 4000));

    server.post(&format!("/session/{session}/abort"), json!({}));

    assert_eq!(server.get("/usage")["total"]["input_tokens"], 4000);
    assert_eq!(server.get(&format!("/session/{session}/summary"))["usage"]["input_tokens"], 4000);
}

#[test]
fn a_title_that_breaks_off_is_paid_for() {
    let sandbox = priced(Sandbox::script(|request| match request.json()["model"] == "small" {
        true => long_text().then(Reply::cut()),
        false => Reply::text("ok"),
    }));
    let server = sandbox.configure(json!({ "small_model": "mock/small" })).serve();
    server.prompt(&server.create_session(), "go");

    let title = wait_for("the title's cost", || server.get("/usage")["purposes"].get(1).cloned());

    assert_eq!(
        pick(&json!([title]), &["/purpose", "/output_tokens", "/estimated_requests"]),
        json!([["title", 1000, 1]])
    );
}
