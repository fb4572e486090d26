//! Large prompts and results lie in blobs, and are whole for everyone who is shown them.

use serde_json::json;
use tidecode_core::session::SessionId;
use tidecode_store::{self as store, Database};

use super::*;
use crate::support::{Role, Sandbox, assert_contains, wait_for, wants_summary};

/// 40 KB, with `mark` where no excerpt reaches.
fn large(mark: &str) -> String {
    let filler = format!("{}\n", "tide ".repeat(19)).repeat(200);
    format!("{filler}{mark}\n{filler}")
}

/// Its model reads `big.txt` once for each prompt.
fn reader() -> Sandbox {
    let sandbox = Sandbox::script(|request| match request.messages().last().unwrap().role {
        _ if wants_summary(request) => Reply::text("A summary."),
        Role::Tool => Reply::text("done"),
        _ => read("big.txt"),
    });
    sandbox.write("big.txt", large("IN-RESULT"));
    sandbox.write("named.txt", large("IN-NAMED-FILE"));
    sandbox
}

const MARKS: [&str; 3] = ["IN-PROMPT", "IN-NAMED-FILE", "IN-RESULT"];

fn large_turn(server: &Server) -> String {
    let session = server.create_session();
    server.prompt(&session, &format!("see @named.txt {}", large("IN-PROMPT")));
    session
}

#[track_caller]
fn assert_whole(text: impl ToString) {
    let text = text.to_string();
    for mark in MARKS {
        assert!(text.contains(mark), "{mark} is missing");
    }
    assert!(!text.contains("[…]") && !text.contains("abridged"));
}

#[test]
fn the_journal_has_excerpts_and_every_reader_gets_the_whole_after_a_restart() {
    let sandbox = reader();
    let mut server = sandbox.serve();
    let session = large_turn(&server);
    let messages = server.get(&format!("/session/{session}/message"));
    let before = sandbox.model.request(1).messages().into_iter().map(|it| it.text).collect::<Vec<_>>();
    server.stop();

    let (_, mut connection) = Database::open(&sandbox.data).unwrap();
    let rows = store::journal::read(&mut connection, &SessionId::from(session.as_str()), 0, i64::MAX).unwrap();
    assert!(rows.iter().map(|row| row.body.len()).sum::<usize>() < 12_000);

    let server = sandbox.serve();
    assert_whole(&messages);
    assert_eq!(server.get(&format!("/session/{session}/message")), messages);
    for message in messages.as_array().unwrap() {
        let id = message["info"]["id"].as_str().unwrap();
        assert_eq!(server.get(&format!("/session/{session}/message/{id}")), *message);
    }
    assert_whole(json!(until(&mut journal(&server, &session), "turn_completed")));
    assert_whole(sandbox.run(&["export", &session]).success());

    server.prompt(&session, "again");
    let after = sandbox.model.request(2).messages().into_iter().map(|it| it.text).collect::<Vec<_>>();
    assert_eq!(after[..before.len()], before);
}

#[test]
fn a_fork_keeps_them_when_its_source_is_deleted() {
    let sandbox = reader();
    let server = sandbox.serve();
    let source = large_turn(&server);
    let fork = server.post(&format!("/session/{source}/fork"), json!({}))["id"].as_str().unwrap().to_owned();
    server.delete(&format!("/session/{source}"));
    server.prompt(&fork, "again");
    assert_whole(sandbox.model.request(2).json());
}

#[test]
fn what_a_summary_replaced_is_whole_for_readers_and_again_for_the_model_after_an_undo() {
    let sandbox = reader();
    sandbox.configure(json!({ "compaction": { "preserve_recent_tokens": 1 } }));
    let server = sandbox.serve();
    let session = large_turn(&server);
    // A watcher keeps the session open throughout.
    let _events = journal(&server, &session);
    assert_eq!(server.post(&format!("/session/{session}/summarize"), json!({})), true);
    assert!(sandbox.model.request(2).contains("IN-PROMPT"));
    assert_whole(server.get(&format!("/session/{session}/message")));

    server.post(&format!("/session/{session}/revert"), json!({}));
    server.prompt(&session, "again");
    assert_whole(sandbox.model.request(3).json());
}

#[test]
fn a_large_prompt_that_waits_through_a_crash_reaches_the_model_whole() {
    let sandbox = Sandbox::replies([bash("touch a"), Reply::text("one"), Reply::text("two")]);
    let mut server = sandbox.serve();
    let session = server.create_session();
    server.prompt_async(&session, &large("RUNNING"));
    server.prompt_async(&session, &large("QUEUED"));
    let ask = wait_for("the ask", || server.get("/permission").get(0).cloned());
    server.process.kill();

    let server = sandbox.serve();
    assert_contains(&server.get(&format!("/session/{session}/queue")).to_string(), "QUEUED");
    server.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), json!({ "reply": "once" }));
    assert_eq!(sandbox.model.request(2).texts(Role::User), [large("RUNNING"), large("QUEUED")]);
}

#[test]
fn a_watcher_in_another_process_gets_them_whole_and_each_event_once() {
    let sandbox = reader();
    let server = sandbox.configure(json!({ "compaction": { "auto": false } })).serve();
    let session = server.create_session();
    let mut live = journal(&server, &session);
    for _ in 0..15 {
        sandbox.run(&["run", "-s", &session, &format!("see @named.txt {}", large("IN-PROMPT"))]).success();
    }
    // More than one page of a replay holds.
    let mut replayed = journal(&server, &session);
    for _ in 0..15 {
        let turn = until(&mut live, "turn_completed");
        assert_whole(json!(turn));
        assert_eq!(until(&mut replayed, "turn_completed"), turn);
    }
}

crate::on_both_databases!(a_large_fork_is_whole_and_outlives_its_source);

fn a_large_fork_is_whole_and_outlives_its_source(prepare: fn(Sandbox) -> Sandbox) {
    let sandbox = prepare(Sandbox::script(|_| Reply::text("wave ".repeat(80_000))));
    sandbox.configure(json!({ "compaction": { "auto": false } }));
    let server = sandbox.serve();
    let source = server.create_session();
    for number in 0..3 {
        server.prompt(&source, &format!("{number}{}", " tide".repeat(300_000)));
    }
    let before = history(&server, &source);
    assert_eq!(before.len(), 6);

    let fork = server.post(&format!("/session/{source}/fork"), json!({}))["id"].as_str().unwrap().to_owned();
    server.delete(&format!("/session/{source}"));

    assert!(history(&server, &fork) == before);
    server.delete(&format!("/session/{fork}"));
    assert_eq!(sandbox.count(&["events", "blobs", "blob_chunks", "blob_uses", "deleted_sessions"]), 0);
}
