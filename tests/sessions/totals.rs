//! The limits on a tree of subagents, on a turn and on a session.

use serde_json::json;

use super::*;
use crate::support::{Method, Request, Sandbox, assert_contains, wait_until};

fn repeated(count: usize, reply: impl Fn(usize) -> Reply) -> Reply {
    (0..count).map(reply).reduce(Reply::then).unwrap()
}

fn tasks(count: usize, prompt: &str) -> Reply {
    repeated(count, |_| {
        Reply::call("task", json!({ "description": "d", "prompt": prompt, "subagent_type": "general" }))
    })
}

fn sessions(server: &Server) -> Vec<Value> {
    server.get("/session/summary?all=true&limit=1000").as_array().unwrap().clone()
}

#[test]
fn a_model_that_always_delegates_fills_its_tree_and_no_more() {
    let mut sandbox = Sandbox::script(|request| match request.results().is_empty() {
        true => tasks(16, "delegate"),
        false => Reply::text(request.results().concat()),
    });
    let server = sandbox.set_env("TIDECODE_MAX_TREE", "40").serve();
    let root = server.create_session();
    assert_contains(&server.prompt(&root, "go").to_string(), "TIDECODE_MAX_TREE");
    let count = sessions(&server).len();
    assert!((17..=40).contains(&count), "{count} sessions");
    assert_eq!(server.get("/session/status"), json!({}));

    // Children that a client makes count too, and another tree has room of its own.
    let add_child = |parent: &str| server.send(Method::POST, "/session", json!({ "parentID": parent })).status;
    let statuses: Vec<_> = (count..=40).map(|_| add_child(&root)).collect();
    assert_eq!(statuses, [vec![200; 40 - count], vec![400]].concat());
    assert_eq!(add_child(&server.create_session()), 200);
}

#[test]
fn no_session_is_made_for_a_subagent_that_would_get_no_turn() {
    let mut sandbox =
        Sandbox::script(|request| if request.prompt() == "go" { tasks(20, "hold") } else { Reply::stall() });
    let server = sandbox.set_env("TIDECODE_MAX_TURNS", "1").serve();
    let root = server.create_session();
    let mut events = journal(&server, &root);
    server.prompt_async(&root, "go");
    for _ in 1..20 {
        let refusal = until(&mut events, "tool_call_completed").pop().unwrap();
        assert_contains(refusal["output"].as_str().unwrap(), "TIDECODE_MAX_TURNS");
    }
    sandbox.model.request(1);
    assert_eq!(sessions(&server).len(), 2);
}

/// Three levels of three subagents. The last level waits for its model, or runs a command that outlasts a cancel.
fn tree(leaf: Reply) -> Sandbox {
    let script = move |request: &Request| match &*request.prompt() {
        "go" => tasks(3, "middle"),
        "middle" => tasks(3, "leaf"),
        _ => leaf.clone(),
    };
    let sandbox = Sandbox::script(script);
    sandbox.allow_all();
    sandbox
}

#[test]
fn an_abort_returns_once_the_whole_tree_has_stopped() {
    let sandbox = tree(Reply::stall());
    let server = sandbox.serve();
    let root = server.create_session();
    server.prompt_async(&root, "go");
    sandbox.model.request(12);
    server.post(&format!("/session/{root}/abort"), Value::Null);
    assert_eq!(server.get("/session/status"), json!({}));
    assert_eq!(sandbox.model.requests().len(), 13);
}

#[test]
fn a_tree_that_was_being_aborted_is_not_revived_by_a_restart() {
    let sandbox = tree(bash("trap '' TERM INT; echo $$ >> running; exec sleep 600"));
    let mut server = sandbox.serve();
    let root = server.create_session();
    let mut events = journal(&server, &root);
    server.prompt_async(&root, "go");
    let running = || std::fs::read_to_string(sandbox.path("running")).unwrap_or_default().lines().count();
    wait_until("every leaf to run", || running() == 9);

    let abort = server.request(Method::POST, &format!("/session/{root}/abort"));
    let aborting = std::thread::spawn(|| abort.send());
    until(&mut events, "turn_stopping");
    server.process.kill();
    let _ = aborting.join().unwrap();

    let server = sandbox.serve();
    wait_until("the tree to be idle", || server.get("/session/status") == json!({}));
    until(&mut journal(&server, &root), "turn_cancelled");
    assert_eq!((sandbox.model.requests().len(), running()), (13, 9));
}

fn reader() -> Sandbox {
    let sandbox = Sandbox::script(|request| {
        repeated(10, |at| Reply::call("read", json!({ "file_path": "big.txt", "offset": 1 + request.index * 10 + at })))
    });
    sandbox.write("big.txt", format!("{}\n", "word ".repeat(20)).repeat(2_000));
    sandbox.configure(json!({ "compaction": { "auto": false } }));
    sandbox
}

#[test]
fn a_turn_stops_at_its_size_and_the_next_starts_afresh() {
    let mut sandbox = reader();
    sandbox.set_env("TIDECODE_MAX_TURN_MB", "1");
    assert_contains(sandbox.run(&["run", "go"]).failure(), "TIDECODE_MAX_TURN_MB");
    let first = sandbox.model.requests().len();
    assert!((2..=4).contains(&first), "{first} requests");
    assert_contains(sandbox.run(&["run", "-c", "go on"]).failure(), "TIDECODE_MAX_TURN_MB");
    assert_eq!(sandbox.model.requests().len(), 2 * first);
}

#[test]
fn a_full_session_takes_no_prompt_and_can_still_be_read_and_deleted() {
    let mut sandbox = reader();
    sandbox.set_env("TIDECODE_MAX_SESSION_MB", "1");
    assert_contains(sandbox.run(&["run", "go"]).failure(), "TIDECODE_MAX_SESSION_MB");
    let requests = sandbox.model.requests().len();

    let server = sandbox.serve();
    let session = format!("/session/{}", sessions(&server)[0]["id"].as_str().unwrap());
    let refused = server.send(Method::POST, &format!("{session}/message"), prompt("more"));
    assert_eq!((refused.status, sandbox.model.requests().len()), (400, requests));
    assert_contains(&refused.text, "TIDECODE_MAX_SESSION_MB");
    assert_eq!(server.get(&format!("{session}/message")).as_array().unwrap().len(), 1 + requests);
    server.delete(&session);
}

#[test]
fn attachments_and_rules_count_towards_a_sessions_size() {
    let mut sandbox = Sandbox::replies([]);
    let server = sandbox.set_env("TIDECODE_MAX_SESSION_MB", "1").serve();
    let session = server.create_session();
    let statuses = (0..6).map(|number| {
        let rule = json!({ "permission": "bash", "pattern": number.to_string().repeat(200_000), "action": "deny" });
        server.send(Method::PATCH, &format!("/session/{session}"), json!({ "permission": [rule] })).status
    });
    assert_eq!(statuses.collect::<Vec<_>>(), [200, 200, 200, 200, 200, 400]);

    let session = server.create_session();
    sandbox.write("notes.txt", "tide ".repeat(150_000));
    sandbox.run(&["attach", &session, "notes.txt"]).success();
    assert_contains(sandbox.run(&["attach", &session, "notes.txt"]).failure(), "TIDECODE_MAX_SESSION_MB");
}

#[test]
fn an_abort_also_stops_a_child_that_a_client_prompted() {
    let sandbox = Sandbox::script(|_| Reply::stall());
    let server = sandbox.serve();
    let root = server.create_session();
    let add_child = |parent: &str| server.post("/session", json!({ "parentID": parent }))["id"].clone();
    let grandchild = add_child(add_child(&root).as_str().unwrap());
    server.prompt_async(grandchild.as_str().unwrap(), "go");
    server.post(&format!("/session/{root}/abort"), json!({}));
    assert_eq!(server.get("/session/status"), json!({}));
}
