//! Who can open a saved output, and for how long.

use serde_json::{Value, json};

use super::{Chat, bash, obedient, read, results};
use crate::support::{Sandbox, wait_until};

/// It fails in the middle, on stderr.
pub const NOISY: &str = "seq 9999 | sed 's/^/ok /'; echo FAILED >&2; seq 10000";

/// The path that a result's marker names.
#[track_caller]
pub fn saved_path(result: &str) -> String {
    let rest = result.split_once("on the path ").expect(result).1;
    rest.split([']', ';']).next().unwrap().to_owned()
}

pub fn find_failure(path: &str) -> Value {
    json!(["grep", { "pattern": "FAILED", "path": path }])
}

fn task(calls: &[Value]) -> Value {
    json!(["task", { "description": "A job", "prompt": json!(calls).to_string() }])
}

/// Runs the noisy command, and gives the path of its output.
fn save(sandbox: &Sandbox, chat: &Chat) -> String {
    chat.turn(&[bash(NOISY)]);
    saved_path(&results(sandbox)[0])
}

#[track_caller]
fn assert_opens(sandbox: &Sandbox, chat: &Chat, path: &str) {
    chat.turn(&[find_failure(path), json!(["read", { "file_path": path, "offset": 10_000, "limit": 1 }])]);
    let results = results(sandbox);
    assert_eq!(results[0], format!("{path}:10000:FAILED\n"));
    assert!(results[1].starts_with("10000→FAILED\n"), "{}", results[1]);
}

#[test]
fn it_opens_unasked_in_its_session_and_forks_after_a_restart_and_in_no_other() {
    let sandbox = obedient();
    sandbox.configure(json!({ "permission": { "bash": "allow", "read": "ask" } }));
    let mut server = sandbox.serve();
    let id = server.create_session();
    let path = save(&sandbox, &Chat { server: &server, id: id.clone() });
    server.stop();

    let server = sandbox.serve();
    let chat = Chat { server: &server, id };
    assert_opens(&sandbox, &chat, &path);
    Chat::new(&server).turn(&[find_failure(&path), read(&path)]);
    assert_eq!(results(&sandbox), [0, 1].map(|_| format!("{path}: this session has no such document")));

    let fork = server.post(&chat.route("/fork"), json!({}));
    let fork = Chat { server: &server, id: fork["id"].as_str().unwrap().to_owned() };
    server.delete(&chat.route(""));
    assert_opens(&sandbox, &fork, &path);

    server.delete(&fork.route(""));
    let holds_it = |entry: std::fs::DirEntry| {
        std::fs::read(entry.path()).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("ok 7777\n"))
    };
    wait_until("its erasure", || !std::fs::read_dir(&sandbox.data).unwrap().flatten().any(holds_it));
}

#[test]
fn a_subagent_its_parent_and_its_siblings_open_each_others() {
    let sandbox = obedient();
    sandbox.allow_all();
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let path = save(&sandbox, &chat);
    let last_of_subagent = || sandbox.model.requests().iter().rev().nth(1).unwrap().results().remove(0);
    chat.turn(&[task(&[find_failure(&path)])]);
    assert_eq!(last_of_subagent(), format!("{path}:10000:FAILED\n"));

    chat.turn(&[task(&[bash(&format!("{NOISY}; echo more"))])]);
    let path = saved_path(&last_of_subagent());
    assert_opens(&sandbox, &chat, &path);
    chat.turn(&[task(&[find_failure(&path)])]);
    assert_eq!(last_of_subagent(), format!("{path}:10000:FAILED\n"));
}

/// The streams keep their order with this session's back end, and the output opens.
pub(super) fn check_back_end(sandbox: &Sandbox, chat: &Chat) {
    assert_opens(sandbox, chat, &save(sandbox, chat));
}
