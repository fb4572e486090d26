//! A turn ends for the true reason, and a cancel ends only the turn that it names.

use serde_json::json;

use super::*;
use crate::support::{Gate, Role, Sandbox, ScriptedProtocol, Signal, assert_contains, wait_for};

#[test]
fn a_loop_of_rejected_calls_is_stopped_as_soon_as_one_of_allowed_calls() {
    let sandbox = Sandbox::script(|_| bash("touch x"));
    assert_contains(sandbox.run(&["run", "--no-stdin", "go"]).failure(), "stopped a loop");
    let requests = sandbox.model.requests();
    assert_eq!(requests.len(), 5);
    assert_eq!(requests[4].texts(Role::User).concat().matches("You have repeated").count(), 1);
}

#[test]
fn ten_steps_of_different_rejected_calls_end_the_turn() {
    let sandbox = Sandbox::script(|request| bash(&format!("touch x{}", request.index)));
    assert_contains(sandbox.run(&["run", "--no-stdin", "go"]).failure(), "every tool call failed for 10 steps");
    assert_eq!(sandbox.model.requests().len(), 10);
}

#[test]
fn an_empty_reply_is_asked_for_again_and_three_fail_the_turn() {
    for protocol in
        [ScriptedProtocol::Chat, ScriptedProtocol::Messages, ScriptedProtocol::Responses, ScriptedProtocol::Gemini]
    {
        let silence = || [Reply::empty(), Reply::reasoning("hm").then(Reply::text(" \n"))];
        let replies = silence().into_iter().chain([Reply::text("At last.")]).chain(silence()).chain([Reply::empty()]);
        let sandbox = Sandbox::replies(replies);
        sandbox.speak(protocol);
        assert_eq!(sandbox.run(&["run", "one"]).success().trim(), "At last.");
        assert!(sandbox.model.request(1).contains("Your reply was empty"));

        assert_contains(sandbox.run(&["run", "-c", "two"]).failure(), "sent an empty reply 3 times in a row");
        assert_eq!(sandbox.model.requests().len(), 6);
    }
}

#[test]
fn a_subagent_whose_model_refuses_has_failed() {
    let task = Reply::call("task", json!({ "description": "d", "prompt": "p", "subagent_type": "general" }));
    let refusal = Reply::raw([r#"data: {"choices":[{"finish_reason":"content_filter"}]}"#, "\n\ndata: [DONE]\n\n"]);
    let sandbox = Sandbox::replies([task, refusal, Reply::text("done")]);
    sandbox.allow_all().run(&["run", "go"]).success();
    assert_contains(&sandbox.model.request(2).results()[0], "refused to answer");
}

/// Its model never ends a reply to a prompt that ends with "slow".
fn slow_echo() -> Sandbox {
    Sandbox::script(|request| match request.prompt() {
        prompt if prompt.ends_with("slow") => Reply::text("thinking").then(Reply::stall()),
        prompt => Reply::text(format!("re: {prompt}")),
    })
}

fn send(server: &Server, session: &str, id: &str, text: &str) {
    let mut body = prompt(text);
    body["messageID"] = id.into();
    server.post(&format!("/session/{session}/prompt_async"), body);
}

#[test]
fn interrupting_a_run_leaves_the_prompts_that_others_have_queued() {
    let sandbox = slow_echo();
    let server = sandbox.serve();
    let session = server.create_session();
    let mut events = journal(&server, &session);
    let mut run = sandbox.spawn(&["run", "--no-stdin", "--attach", "-s", &session, "slow"]);
    until(&mut events, "text_delta");
    send(&server, &session, "msg_other", "mine");

    run.signal(Signal::INT);
    run.wait().failure();
    until(&mut events, "turn_cancelled");
    until(&mut events, "turn_completed");
    assert_eq!(sandbox.model.request(1).texts(Role::User).iter().filter(|text| text.contains("mine")).count(), 1);
    assert!(history(&server, &session).last().unwrap().starts_with("assistant: re: "));
}

#[test]
fn a_cancel_ends_the_prompt_that_it_names_and_does_nothing_the_second_time() {
    let sandbox = slow_echo();
    let server = sandbox.serve();
    let session = server.create_session();
    let cancel = |id: &str| server.post(&format!("/session/{session}/abort?messageID={id}"), Value::Null);
    let mut events = journal(&server, &session);
    for (id, text) in [("msg_1", "first slow"), ("msg_2", "unwanted"), ("msg_3", "second slow")] {
        send(&server, &session, id, text);
    }
    sandbox.model.request(0);

    cancel("msg_2");
    cancel("msg_1");
    assert!(sandbox.model.request(1).prompt().ends_with("second slow"));
    for id in ["msg_1", "msg_2", "msg_unknown"] {
        cancel(id);
    }
    assert_eq!(server.get("/session/status")[&session]["type"], "busy");
    assert!(!sandbox.model.request(1).contains("unwanted"));

    cancel("msg_3");
    let ends = [until(&mut events, "turn_cancelled"), until(&mut events, "turn_cancelled")].concat();
    assert_eq!(of_type(&ends, "prompt_withdrawn").count(), 1);
}

#[test]
fn a_cancel_reaches_a_turn_in_another_process() {
    let sandbox = slow_echo();
    let mut run = sandbox.spawn(&["run", "--no-stdin", "slow"]);
    sandbox.model.request(0);
    let server = sandbox.serve();
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
    let turn = server.get(&format!("/session/{session}/message"))[0]["info"]["id"].as_str().unwrap().to_owned();
    send(&server, &session, "msg_next", "next");

    server.post(&format!("/session/{session}/abort?messageID={turn}"), Value::Null);
    assert_contains(run.wait().failure(), "cancelled");
    assert!(sandbox.model.request(1).texts(Role::User).iter().any(|text| text.ends_with("next")));
}

#[test]
fn a_reply_that_a_shutdown_cuts_is_replaced_for_those_who_watch() {
    let gate = Gate::new();
    let retry = Reply::hold(&gate).then(Reply::text("whole"));
    let sandbox = Sandbox::replies([read("a.txt"), Reply::text("half").then(Reply::stall()), retry]);
    sandbox.write("a.txt", "a");
    let mut server = sandbox.serve();
    let session = server.create_session();
    let mut events = server.events("/event");
    server.prompt_async(&session, "go");
    let cut = events.find_type("message.part.delta")["properties"]["messageID"].clone();
    server.process.signal(Signal::TERM);
    server.process.signal(Signal::INT);
    server.process.wait();

    let server = sandbox.serve();
    let removed = until(&mut journal(&server, &session), "messages_removed").pop().unwrap();
    assert_eq!(removed["message_ids"], json!([cut]));
    gate.open();
    server.wait_until_idle(&session);
    assert_eq!(history(&server, &session), ["user: go", "assistant: whole"]);
    assert_eq!(sandbox.model.request(2).results().len(), 1);
}

#[test]
fn always_is_saved_with_its_answer_whatever_happens_to_the_turn() {
    let sandbox = Sandbox::script(|request| match request.results().len() {
        0 => bash("echo ran >> log"),
        _ => Reply::text("done"),
    });
    let mut server = sandbox.serve();
    server.prompt_async(&server.create_session(), "go");
    let ask = wait_for("the ask", || server.get("/permission").get(0).cloned());
    let config = sandbox.config.join("config.json");
    let good = sandbox.read(&config);
    sandbox.write(&config, "{ not json");
    server.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), json!({ "reply": "always" }));
    server.process.kill();

    sandbox.write(&config, good);
    sandbox.run(&["run", "--no-stdin", "again"]).success();
    assert_eq!(sandbox.read("log"), "ran\n");
}
