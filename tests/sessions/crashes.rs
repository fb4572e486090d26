//! `kill -9`, signals and panics: what is kept, and what goes on.

use serde_json::json;
use tidecode_actors::{Engine, NewSession, ProcessRole};
use tidecode_config::Paths;
use tidecode_core::session::{Content, MessageId, Prompt, PromptOptions};
use tidecode_sys::Generate;

use super::*;
use crate::support::{Gate, Role, Sandbox, Signal, assert_contains, is_running, wait_for, wait_until};

/// Waits until the journal on disk, which another process reads, holds `text`.
fn wait_until_stored(sandbox: &Sandbox, session: &str, text: &str) {
    wait_until("the text to be stored", || sandbox.run(&["export", session]).success().contains(text));
}

#[test]
fn after_a_kill_the_cut_reply_is_replaced_and_the_turn_goes_on() {
    let cut = Reply::deltas((0..101).map(|number| format!("w{number} "))).then(Reply::stall());
    let sandbox = Sandbox::replies([cut, Reply::text("whole"), Reply::text("queued too")]);
    let mut server = sandbox.serve();
    let session = server.create_session();
    server.prompt_async(&session, "go");
    server.prompt_async(&session, "then this");
    wait_until_stored(&sandbox, &session, "w100 ");
    server.process.kill();

    let server = sandbox.serve();
    // Nobody touches the session: the server finds the turn by itself.
    assert_eq!(sandbox.model.request(2).texts(Role::Assistant), ["whole"]);
    server.wait_until_idle(&session);

    assert_eq!(
        history(&server, &session),
        ["user: go", "assistant: whole", "user: then this", "assistant: queued too"]
    );
    assert!(server.get(&format!("/session/{session}/message"))[1]["info"]["error"].is_null());
    let frames = journal(&server, &session).until(|frame| frame["event"]["type"] == "stream_interrupted");
    let [.., last_stored, skip] = &frames[..] else { panic!("{frames:?}") };
    assert!(skip.data["seq"].as_u64().unwrap() > last_stored.data["seq"].as_u64().unwrap() + 65_536);
}

#[test]
fn after_a_kill_a_pending_approval_is_still_answerable() {
    let sandbox = Sandbox::replies([bash("echo ran >> log"), Reply::text("done")]);
    let mut server = sandbox.serve();
    let session = server.create_session();
    server.prompt_async(&session, "go");
    let ask = wait_for("the ask", || server.get("/permission").get(0).cloned());
    // More often than a running turn may be cut: a parked one makes no progress, and loses nothing.
    for _ in 0..4 {
        server.process.kill();
        server = sandbox.serve();
        assert_eq!(server.get(&format!("/session/{session}/message")).as_array().unwrap().len(), 2);
    }

    assert_eq!(server.get("/permission"), json!([ask]));
    server.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), json!({ "reply": "once" }));
    until(&mut journal(&server, &session), "turn_completed");
    assert_eq!(sandbox.read("log"), "ran\n");
}

#[test]
fn a_kill_in_the_second_of_three_calls_ends_its_children_and_reruns_nothing() {
    for served in [true, false] {
        // By the time that it shows a line of output, the journal knows its process.
        let second = bash(&format!("echo two >> log; echo started; {HANG}"));
        let calls = bash("echo one >> log").then(second).then(bash("echo three >> log"));
        let sandbox = Sandbox::replies([calls, Reply::text("going on")]);
        let mut server = sandbox.allow_all().serve();
        let session = server.create_session();
        let mut events = journal(&server, &session);
        let mut run = (!served).then(|| sandbox.spawn(&["run", "--no-stdin", "-s", &session, "go"]));
        if served {
            server.prompt_async(&session, "go");
        }
        until(&mut events, "command_output");
        let child = sandbox.process_id("pid");
        server.process.kill();
        run.iter_mut().for_each(|run| run.kill());
        assert!(is_running(child));

        let _server = served.then(|| sandbox.serve());
        if !served {
            assert_eq!(sandbox.run(&["run", "-s", &session, "next"]).success(), "going on\n");
        }

        let request = sandbox.model.request(1);
        assert_eq!(request.prompt(), if served { "go" } else { "next" });
        let interrupted: Vec<_> = request.texts(Role::Tool).iter().map(|it| it.starts_with("Interrupted")).collect();
        assert_eq!(interrupted, [false, true, true]);
        wait_until("the child to end", || !is_running(child));
        assert_eq!(sandbox.read("log"), "one\ntwo\n");
    }
}

#[test]
fn a_turn_is_given_up_after_three_crashes_without_progress() {
    let sandbox = Sandbox::script(|_| Reply::text("x").then(Reply::stall()));
    let mut server = sandbox.serve();
    let session = server.create_session();
    server.prompt_async(&session, "go");
    for crash in 1..=3 {
        let mut steps = 0;
        journal(&server, &session).until(|frame| {
            steps += usize::from(frame["event"]["type"] == "step_started");
            steps == crash
        });
        server.process.kill();
        server = sandbox.serve();
    }

    let failed = until(&mut journal(&server, &session), "turn_failed").pop().unwrap();
    assert_contains(failed["failure"]["message"].as_str().unwrap(), "three times");
}

#[test]
fn a_signal_lets_the_step_finish_and_leaves_the_turn_to_the_next_server() {
    for signal in [Signal::TERM, Signal::INT] {
        let gate = Gate::new();
        let sandbox = Sandbox::replies([Reply::hold(&gate).then(bash("echo ran >> log")), Reply::text("done")]);
        let mut server = sandbox.allow_all().serve();
        let session = server.create_session();
        server.prompt_async(&session, "go");
        sandbox.model.request(0);

        server.process.signal(signal);
        let path = format!("/session/{session}/prompt_async");
        let mut noted = prompt("too late");
        noted["noReply"] = true.into();
        let intake = || server.request(crate::support::Method::POST, &path).json(&noted).send();
        wait_until("intake to stop", || !intake().is_ok_and(|response| response.status().is_success()));
        gate.open();

        server.process.wait().success();
        assert_eq!((sandbox.read("log").as_str(), sandbox.model.requests().len()), ("ran\n", 1));
        let server = sandbox.serve();
        let events = until(&mut journal(&server, &session), "turn_completed");
        assert_eq!((streamed_text(&events).as_str(), of_type(&events, "stream_interrupted").count()), ("done", 0));
        assert_eq!(sandbox.read("log"), "ran\n");
    }
}

#[test]
fn a_command_that_outlasts_the_grace_is_ended_and_the_turn_still_goes_on() {
    let sandbox = Sandbox::replies([bash(HANG), Reply::text("done")]);
    let mut server = crate::support::Server::start(&mut sandbox.allow_all().command(&["serve", "--grace", "1"]));
    let session = server.create_session();
    server.prompt_async(&session, "go");
    let child = sandbox.process_id("pid");

    server.stop().success();

    wait_until("the child to end", || !is_running(child));
    let server = sandbox.serve();
    let events = until(&mut journal(&server, &session), "turn_completed");
    assert_eq!(of_type(&events, "tool_call_completed").next().unwrap()["status"], "failed");
}

/// No request makes a session panic, so this one holds the engine itself.
#[test]
fn a_panic_in_one_session_harms_no_other_and_its_turn_goes_on() {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::script(move |request| Reply::hold(&held).then(Reply::text(request.prompt())));
    let paths = Paths {
        home: sandbox.home.clone(),
        config: sandbox.config.clone(),
        data: sandbox.data.clone(),
        workspaces: None,
    };
    actix::System::new().block_on(async {
        let engine = Engine::builder(paths).role(ProcessRole::Server).start().await.unwrap();
        let mut turns = Vec::new();
        // More sessions than cores, so that some share the arbiter of the one that panics.
        for number in 0..=std::thread::available_parallelism().unwrap().get() {
            let new = NewSession { directory: sandbox.project.clone(), ..NewSession::default() };
            let id = engine.create_session(new).await.unwrap().id;
            let prompt = Prompt::new(
                MessageId::generate(),
                vec![Content::Text { text: number.to_string() }],
                PromptOptions::default(),
            );
            engine.prompt(&id, prompt.clone()).await.unwrap();
            while engine.read(&id, |state| state.step().is_none()).await.unwrap() {}
            turns.push((id, prompt.message_id));
        }

        assert!(engine.read(&turns[0].0, |_| panic!("a panic on purpose")).await.is_err());
        gate.open();

        for (number, (id, turn)) in turns.iter().enumerate() {
            engine.wait(id, turn).await.unwrap();
            let texts: Vec<_> = engine.read(id, |state| state.steps().map(|it| it.text()).collect()).await.unwrap();
            assert_eq!(texts, [number.to_string()]);
        }
        engine.shutdown(std::time::Duration::ZERO).await;
    });
}
