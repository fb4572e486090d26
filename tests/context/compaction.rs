//! Conversations that outgrow the model's context.

use serde_json::{Value, json};
use tidecode_core::session::{MessageId, Prompt, PromptKind, PromptOptions};
use tidecode_sys::Generate;

use crate::support::{Reply, Role, Sandbox, ScriptedModel, ScriptedProtocol, assert_contains, wants_summary};

const RULE: &str = "Always wear a hat.";
const TASK: &str = "Read all the pages";
const SUMMARY: &str = "So far the pages were dull.";

fn overflow() -> Reply {
    let error = json!({"code": 400, "message": "request exceeds the available context size", "type": "exceed_context_size_error"});
    Reply::status(400, json!({"error": error}).to_string())
}

fn summaries(sandbox: &Sandbox) -> usize {
    sandbox.model.requests().iter().filter(|request| wants_summary(request)).count()
}

fn set_context(sandbox: &Sandbox, context: usize) {
    sandbox.configure(
        json!({"provider": {"mock": {"models": {"scripted": {"limit": {"context": context, "output": null}}}}}}),
    );
}

/// A model that counts tokens and refuses what does not fit. It reads `steps` pages, and says `chatter` bytes before each.
fn reader(context: usize, bytes_per_token: usize, steps: usize, chatter: usize) -> Sandbox {
    let mut step = 0;
    let sandbox = Sandbox::script(move |request| {
        let tokens = request.body.len() / bytes_per_token;
        let reply = if tokens > context {
            return overflow();
        } else if wants_summary(request) {
            Reply::text(SUMMARY)
        } else if step == steps {
            Reply::text("finished")
        } else {
            step += 1;
            let call = Reply::call("read", json!({"file_path": "book.txt", "offset": step, "limit": 12}));
            Reply::text("la ".repeat(chatter / 3)).then(call)
        };
        reply.usage(tokens as u64, 20)
    });
    set_context(&sandbox, context);
    sandbox.write("AGENTS.md", RULE);
    sandbox.write(
        "book.txt",
        (0..400).map(|line| format!("line {line} of a rather long and dull book\n")).collect::<String>(),
    );
    sandbox
}

#[track_caller]
fn read_to_the_end(sandbox: &Sandbox) {
    let output = sandbox.run(&["run", "--max-iterations", "1000", TASK]);
    assert!(output.success().ends_with("finished\n"));
    assert!(summaries(sandbox) > 0);
    let last = sandbox.model.requests().pop().unwrap();
    assert!(last.contains(SUMMARY) && last.contains(TASK) && last.system().contains(RULE));
}

#[test]
fn a_turn_of_300_steps_completes_on_an_8k_context() {
    let sandbox = reader(8192, 4, 300, 30);
    read_to_the_end(&sandbox);
    for request in sandbox.model.requests().iter().filter(|request| !wants_summary(request)) {
        assert!(request.body.len() / 4 <= 8192, "request {} overflowed", request.index);
        assert!(request.contains(TASK) && request.contains(RULE), "request {}", request.index);
        let messages = request.json()["messages"].as_array().unwrap();
        let calls =
            messages.iter().filter_map(|message| message["tool_calls"].as_array()).flatten().map(|call| &call["id"]);
        let results = messages.iter().filter_map(|message| message.get("tool_call_id"));
        assert!(calls.eq(results), "request {} parts a call from its result", request.index);
    }
    assert!(summaries(&sandbox) < 60, "{} summaries", summaries(&sandbox));

    let server = sandbox.serve();
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
    let history = server.get(&format!("/session/{session}/message"));
    let parts = history.as_array().unwrap().iter().flat_map(|message| message["parts"].as_array().unwrap());
    let outputs: Vec<_> = parts.filter_map(|part| part["state"]["output"].as_str()).collect();
    assert_eq!(outputs.len(), 300);
    assert!(outputs.iter().all(|output| output.contains("dull book")), "the stored history keeps every output");
}

#[test]
fn compaction_works_on_a_4k_context_in_each_protocol() {
    for protocol in ScriptedProtocol::ALL {
        let sandbox = reader(4096, 4, 25, 300);
        sandbox.speak(protocol);
        read_to_the_end(&sandbox);
    }
}

#[test]
fn compaction_works_on_larger_contexts_up_to_a_million() {
    for context in [32_768, 200_000, 1_000_000] {
        // Each step takes a sixth of the context.
        read_to_the_end(&reader(context, 4, 8, context * 4 / 6));
    }
}

#[test]
fn compaction_keeps_up_with_text_that_is_denser_than_estimated() {
    read_to_the_end(&reader(8192, 2, 40, 300));
}

#[test]
fn a_context_that_is_smaller_than_configured_is_survived() {
    let sandbox = reader(8192, 4, 80, 300);
    set_context(&sandbox, 128_000);
    read_to_the_end(&sandbox);
}

/// A session with one long exchange behind it, and then these replies.
fn after_a_turn(replies: impl IntoIterator<Item = Reply>) -> Sandbox {
    let sandbox = Sandbox::replies([Reply::text("EARLIER ".repeat(500))].into_iter().chain(replies));
    sandbox.run(&["run", "First"]).success();
    sandbox
}

#[test]
fn an_overflow_is_compacted_and_retried_once() {
    let wordy = Reply::error(500, "This model's maximum context length is 8192 tokens");
    for refusal in [overflow(), wordy] {
        let sandbox = after_a_turn([refusal, Reply::text(SUMMARY), Reply::text("done")]);
        assert_eq!(sandbox.run(&["run", "-c", "Second"]).success(), "done\n");
        let retry = sandbox.model.request(3);
        assert!(retry.contains(SUMMARY) && !retry.contains("EARLIER"));
        assert_eq!(retry.prompt(), "Second");
    }
}

#[test]
fn a_failed_or_empty_summary_leaves_the_history() {
    for summary in
        [Reply::error(400, "No summaries today"), Reply::empty(), Reply::reasoning("hm").then(Reply::text(" \n"))]
    {
        let sandbox = after_a_turn([overflow(), summary, Reply::text("done")]);
        assert_contains(sandbox.run(&["run", "-c", "Second"]).failure(), "compaction failed");
        sandbox.run(&["run", "-c", "Third"]).success();
        let request = sandbox.model.request(3);
        assert_eq!(request.texts(Role::User), ["First", "Second", "Third"]);
        assert!(request.contains("EARLIER"));
    }
}

#[test]
fn a_summary_that_is_cut_off_is_asked_for_once_more_and_replaces_nothing() {
    let cut = || Reply::text("HALF").finish_length();
    let sandbox = after_a_turn([overflow(), cut(), Reply::text(SUMMARY), Reply::text("done")]);
    sandbox.run(&["run", "-c", "Second"]).success();
    assert!(sandbox.model.request(3).contains("Write at most 200 words"));
    assert!(sandbox.model.request(4).contains(SUMMARY) && !sandbox.model.request(4).contains("HALF"));

    let sandbox = after_a_turn([overflow(), cut(), cut(), Reply::text("done")]);
    assert_contains(sandbox.run(&["run", "-c", "Second"]).failure(), "the summary was cut off twice");
    sandbox.run(&["run", "-c", "Third"]).success();
    assert!(sandbox.model.request(4).contains("EARLIER") && !sandbox.model.request(4).contains("HALF"));
}

#[test]
fn the_summariser_gets_the_users_instructions_and_the_model_does_not() {
    let sandbox = after_a_turn([Reply::text(SUMMARY), Reply::text("done")]);
    let server = sandbox.serve();
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
    server.post(&format!("/session/{session}/summarize"), json!({"instructions": "keep the lint findings"}));
    server.prompt(&session, "Second");
    assert!(sandbox.model.request(1).contains("keep the lint findings"));
    assert!(!sandbox.model.request(2).contains("lint findings"));
}

#[test]
fn a_large_prompt_stays_whole_through_every_summary_of_its_turn() {
    let sandbox = reader(30_000, 4, 30, 9_000);
    let filler = "word ".repeat(2_000);
    sandbox.run(&["run", &format!("{filler} MIDDLE {filler}")]).success();
    assert!(summaries(&sandbox) >= 2);
    assert!(sandbox.model.requests().iter().all(|request| wants_summary(request) || request.contains("MIDDLE")));
}

#[test]
fn still_too_large_after_compaction_is_an_error_and_no_loop() {
    let sandbox = after_a_turn([overflow(), Reply::text(SUMMARY), overflow()]);
    assert_contains(sandbox.run(&["run", "-c", "Second"]).failure(), "still too large after compaction");
    assert_eq!(sandbox.model.requests().len(), 4);
}

#[test]
fn a_prompt_that_can_never_fit_does_not_end_the_session() {
    let sandbox = reader(4096, 4, 0, 0);
    assert_contains(sandbox.run(&["run", &"word ".repeat(8000)]).failure(), "too large");
    assert_eq!(sandbox.model.requests().len(), 1);
    assert_eq!(sandbox.run(&["run", "-c", "Something short"]).success(), "finished\n");
}

#[test]
fn compaction_on_demand_keeps_the_stored_history() {
    let sandbox = after_a_turn([Reply::text(SUMMARY), Reply::text("done")]);
    let server = sandbox.serve();
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(server.post(&format!("/session/{session}/summarize"), json!({})), Value::Bool(true));
    server.prompt(&session, "Second");
    let request = sandbox.model.request(2);
    assert!(request.contains(SUMMARY) && !request.contains("EARLIER"));
    assert_contains(&server.get(&format!("/session/{session}/message")).to_string(), "EARLIER");
}

#[test]
fn a_fallback_writes_the_summary_when_the_model_is_down() {
    let down = (0..6).map(|_| Reply::error(503, "down"));
    let sandbox = after_a_turn([overflow()].into_iter().chain(down));
    let spare = ScriptedModel::new(|request| match wants_summary(request) {
        true => Reply::text(SUMMARY),
        false if request.contains("EARLIER") => overflow(),
        false => Reply::text("done"),
    });
    sandbox.configure(json!({
        "small_model": "mock/scripted",
        "fallback_models": ["spare/scripted"],
        "provider": {"spare": spare.provider(ScriptedProtocol::Chat)},
    }));
    let output = sandbox.run(&["run", "-c", "Second"]);
    assert_eq!(output.success(), "done\n");
    assert_contains(&output.stderr, "falling back to spare/scripted: mock answered 503");
    assert!(spare.requests().pop().unwrap().contains(SUMMARY));
}

#[test]
fn a_summary_that_a_crash_cuts_is_written_again_but_not_for_ever() {
    for (crashes, summarised) in [(1, true), (3, false)] {
        let cut = (0..crashes).map(|_| Reply::text("HALF").then(Reply::stall()));
        let sandbox = after_a_turn(cut.chain([Reply::text(SUMMARY)]));
        let mut server = sandbox.serve();
        let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
        let compact = Prompt::new(
            MessageId::generate(),
            Vec::new(),
            PromptOptions { kind: PromptKind::Compact, ..PromptOptions::default() },
        );
        server.post(&format!("/session/{session}/queue"), json!(compact));
        for crash in 1..=crashes {
            sandbox.model.request(crash);
            // A commit of the session's stores all that came before it.
            server.patch(&format!("/session/{session}"), json!({"title": format!("Crash {crash}")}));
            server.process.kill();
            server = sandbox.serve();
        }
        server.wait_until_idle(&session);
        let history = server.get(&format!("/session/{session}/message")).to_string();
        assert!(history.contains("EARLIER") && !history.contains("HALF"), "{history}");
        assert_eq!(history.contains(SUMMARY), summarised, "after {crashes} crashes");
    }
}

#[test]
fn of_results_that_fill_the_context_together_the_model_gets_those_that_fit_and_is_told() {
    let read = |number| Reply::call("read", json!({"file_path": format!("{number}.txt")}));
    let sandbox = Sandbox::replies([(1..4).map(read).fold(read(0), Reply::then), Reply::text("done")]);
    set_context(&sandbox, 32_000);
    for number in 0..4 {
        sandbox.write(format!("{number}.txt"), "a line of a rather long and dull book\n".repeat(900));
    }
    assert_eq!(sandbox.run(&["run", TASK]).success(), "done\n");
    let results = sandbox.model.request(1).results();
    assert_contains(&results[0], "900→a line");
    assert!(results.len() == 4 && results[1..].iter().all(|result| result.contains("Ask for less at once")));
}
