//! What a summary carries whatever the summariser writes, and how it is asked for.

use serde_json::json;

use super::*;
use crate::support::{Role, ScriptedProtocol, Server, assert_contains, wait_for};

fn compact(server: &Server, session: &str) {
    server.post(&format!("/session/{session}/summarize"), json!({}));
}

#[test]
fn after_ten_summaries_of_nonsense_the_request_has_the_instructions_and_every_changed_path() {
    let todos = json!({"todos": [{"id": "1", "content": "Feed the heron", "status": "pending", "priority": "high"}]});
    let mut calls = vec![Some(("todowrite", todos))];
    for round in 0..10 {
        calls.push(Some(("write", json!({"file_path": format!("src/written-{round}.rs"), "content": "x"}))));
        calls.push(Some(("bash", json!({"command": format!("touch touched-$(({round} + 100))")}))));
        calls.push(None);
    }
    let sandbox = worker(0, calls);
    sandbox.shell("git init -q").success();
    sandbox.configure(json!({"compaction": {"preserve_recent_tokens": 1}}));
    let long = format!("{} NEVER PUSH {}", "word ".repeat(2_000), "word ".repeat(2_000));
    let prompts: Vec<_> =
        [long].into_iter().chain((1..10).map(|round| format!("Rule {round}: \"é\"\tholds"))).collect();
    let mut server = sandbox.serve();
    let session = server.create_session();
    for (round, prompt) in prompts.iter().enumerate() {
        server.prompt(&session, prompt);
        compact(&server, &session);
        if round % 4 == 0 {
            server.stop();
            server = sandbox.serve();
        }
    }
    let fork = server.post(&format!("/session/{session}/fork"), json!({}))["id"].as_str().unwrap().to_owned();
    for session in [session, fork] {
        server.prompt(&session, "Go on");
        let request = latest(&sandbox);
        let said = request.texts(Role::User).join("\n");
        let places: Vec<_> = prompts.iter().map(|prompt| said.find(prompt).expect(prompt)).collect();
        assert!(places.is_sorted());
        assert_eq!(said.matches(SUMMARY).count(), 1);
        for round in 0..10 {
            assert_contains(&said, &format!("\n- src/written-{round}.rs"));
            assert_contains(&said, &format!("\n- touched-{}", round + 100));
        }
        assert_contains(&said, "Feed the heron (pending)");
    }
}

#[test]
fn a_summary_names_the_jobs_that_still_run() {
    let job = |command: &str| Some(("bash", json!({"command": command, "background": true})));
    let wait = Some(("bash", json!({"command": "until [ -s pid ] && ! kill -0 $(cat pid); do :; done"})));
    let sandbox = worker(0, vec![job("sleep 600 # serves"), job("echo $$ > pid"), wait]);
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "Go");
    compact(&server, &session);
    server.prompt(&session, "Go on");
    let said = latest(&sandbox).texts(Role::User).join("\n");
    assert!(said.contains(": sleep 600 # serves") && !said.contains("echo $$"), "{said}");
}

#[test]
fn a_message_that_is_deleted_is_carried_no_more() {
    let sandbox = worker(0, Vec::new());
    let server = sandbox.serve();
    let session = server.create_session();
    let first = server.prompt(&session, "My password is hunter2")["info"]["parentID"].clone();
    server.prompt(&session, "Keep it tidy");
    compact(&server, &session);
    server.delete(&format!("/session/{session}/message/{}", first.as_str().unwrap()));
    server.prompt(&session, "Go on");
    assert!(latest(&sandbox).contains("Keep it tidy") && !latest(&sandbox).contains("hunter2"));
}

#[test]
fn on_a_small_context_a_pasted_log_does_not_push_out_the_instructions() {
    let sandbox = worker(0, Vec::new());
    set_model(&sandbox, json!({"limit": {"context": 16_000, "output": null}}));
    let server = sandbox.serve();
    let session = server.create_session();
    for prompt in ["Never push", &"PASTED ".repeat(3_000), "Use tabs"] {
        server.prompt(&session, prompt);
    }
    compact(&server, &session);
    server.prompt(&session, "Go on");
    let request = latest(&sandbox);
    assert!(request.contains("Never push") && request.contains("Use tabs") && !request.contains("PASTED"));
    assert!(request.contains("did not fit"));
}

#[test]
fn a_summary_that_saves_money_reads_the_sessions_cache_and_keeps_the_window() {
    let sandbox = worker(170, reads(0..170));
    work(&sandbox, &["Read them all"]);
    let requests = sandbox.model.requests();
    let summaries: Vec<_> = requests.iter().filter(|request| wants_summary(request)).collect();
    let [summary] = summaries[..] else { panic!("{} summaries", summaries.len()) };
    assert!(continues(&requests[summary.index - 1], summary));
    let after = &requests[summary.index + 1];
    assert!(after.contains(SUMMARY) && after.contains("Read them all") && !after.contains("f0.txt"));
    assert!((summary.index - 13..summary.index).all(|number| has_file(after, number)));
}

#[test]
fn a_model_that_calls_a_tool_instead_of_summarising_is_asked_without_tools() {
    let stray = Reply::text("Let me look.").then(Reply::call("write", json!({"file_path": "a", "content": "x"})));
    let sandbox = Sandbox::replies([Reply::text("Hello."), stray, Reply::text(SUMMARY), Reply::text("Done.")]);
    sandbox.allow_all();
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "First");
    compact(&server, &session);
    server.prompt(&session, "Second");
    assert!(sandbox.model.request(2).tools().is_empty() && !sandbox.path("a").exists());
    assert!(latest(&sandbox).contains(SUMMARY) && !latest(&sandbox).contains("Let me look"));
}

#[test]
fn a_turn_goes_on_when_a_summary_that_only_saves_money_fails() {
    let sandbox = worker(170, Vec::new());
    let mut calls = reads(0..170).into_iter().flatten();
    sandbox.model.set_script(move |request| match wants_summary(request) {
        true => Reply::error(400, "No summaries today"),
        false => {
            let reply = calls.next().map_or(Reply::text("Done."), |(tool, input)| Reply::call(tool, input));
            reply.usage(request.body.len() as u64 / 4, 20)
        }
    });
    let output = sandbox.run(&["run", "--max-iterations", "1000", "Go"]);
    assert_eq!(output.success(), "Done.\n");
    assert_contains(&output.stderr, "the turn goes on without a summary");
    assert_eq!(sandbox.model.requests().iter().filter(|request| wants_summary(request)).count(), 1);
    assert!(sandbox.model.requests().iter().all(|request| request.body.len() / 4 < 90_000));
}

#[test]
fn a_refusal_a_skill_and_an_edited_files_text_outlast_two_summaries_and_a_fork_in_each_protocol() {
    for protocol in ScriptedProtocol::ALL {
        let edit = json!({"file_path": "f0.txt", "old_string": "-0-", "new_string": "-zero-"});
        let calls = vec![
            Some(("skill", json!({"name": "tidy"}))),
            read(0),
            read(1),
            Some(("edit", edit)),
            Some(("bash", json!({"command": "git push"}))),
        ];
        let sandbox = worker(2, calls);
        sandbox
            .speak(protocol)
            .write(sandbox.config.join("skills/tidy/SKILL.md"), "---\ndescription: Tidies\n---\nTIDY-UP");
        sandbox.configure(
            json!({"permission": {"allow": ["edit", "skill"]}, "compaction": {"preserve_recent_tokens": 1}}),
        );
        let server = sandbox.serve();
        let session = server.create_session();
        server.prompt_async(&session, "First");
        let ask = wait_for("the ask", || server.get("/permission").get(0).cloned());
        let refusal = json!({"reply": "reject", "message": "NEVER-PUSH"});
        server.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), refusal);
        server.wait_until_idle(&session);
        compact(&server, &session);

        let fork = server.post(&format!("/session/{session}/fork"), json!({}))["id"].as_str().unwrap().to_owned();
        server.prompt(&fork, "Second");
        compact(&server, &fork);
        let first = server.get(&format!("/session/{fork}/message"))[0]["info"]["id"].as_str().unwrap().to_owned();
        server.delete(&format!("/session/{fork}/message/{first}"));
        server.prompt(&fork, "Third");
        let request = latest(&sandbox);
        assert!(request.contains("NEVER-PUSH") && request.contains("TIDY-UP"), "{protocol:?}");
        assert!(has_file(&request, 0) && !has_file(&request, 1), "{protocol:?}");
        assert_eq!(request.messages()[1].role, Role::User);
    }
}

#[test]
fn a_summary_does_not_bring_back_a_plan_mode_that_the_user_has_left() {
    let sandbox = worker(0, vec![Some(("plan_enter", json!({})))]);
    sandbox.configure(json!({"compaction": {"preserve_recent_tokens": 1}}));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "Think first");
    compact(&server, &session);
    assert!(latest(&sandbox).contains("Plan mode is on"));
    server.patch(&format!("/session/{session}/summary"), json!({"mode": "ask"}));
    server.prompt(&session, "Now do it");
    compact(&server, &session);
    server.prompt(&session, "Go on");
    assert!(!latest(&sandbox).contains("Plan mode is on"));
}
