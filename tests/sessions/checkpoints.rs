//! A summarised session opens from its checkpoint, and its older steps are read only for those who need them.

use serde_json::{Value, json};

use crate::support::{Method, Reply, Role, Sandbox, Server, assert_contains, bash, journal, until, wants_summary};

type On = fn(Sandbox) -> Sandbox;

crate::on_both_databases!(
    summarised_steps_are_whole_for_readers_forks_and_the_model_after_an_undo,
    opening_and_resuming_read_no_summarised_step,
    a_damaged_checkpoint_is_ignored,
);

/// Each prompt is reasoned about, echoed by a command, and answered.
fn echoing(on: On) -> Sandbox {
    let sandbox = on(Sandbox::script(|request| {
        let prompt = request.prompt();
        match request.messages().last().unwrap().role {
            _ if wants_summary(request) => Reply::text("A summary."),
            Role::Tool => Reply::deltas(["said ".to_owned(), prompt]),
            _ => Reply::reasoning(format!("thought {prompt}")).then(bash(&format!("echo ran-{prompt}"))),
        }
    }));
    sandbox.allow_all().configure(json!({ "compaction": { "preserve_recent_tokens": 1 } }));
    sandbox
}

/// Gives the session, and its messages before the summary.
fn summarised(server: &Server) -> (String, Vec<Value>) {
    let session = server.create_session();
    for prompt in ["first", "second", "third"] {
        server.prompt(&session, prompt);
    }
    let before = messages(server, &session);
    assert_eq!(server.post(&format!("/session/{session}/summarize"), json!({})), true);
    (session, before)
}

fn messages(server: &Server, session: &str) -> Vec<Value> {
    server.get(&format!("/session/{session}/message")).as_array().unwrap().clone()
}

fn summarised_steps_are_whole_for_readers_forks_and_the_model_after_an_undo(on: On) {
    let sandbox = echoing(on);
    let mut server = sandbox.serve();
    let (session, before) = summarised(&server);
    assert_eq!(messages(&server, &session)[..before.len()], before);
    server.stop();

    let server = sandbox.serve();
    assert_eq!(messages(&server, &session)[..before.len()], before);
    let id = before[1]["info"]["id"].as_str().unwrap();
    assert_eq!(server.get(&format!("/session/{session}/message/{id}")), before[1]);
    let fork = server.post(&format!("/session/{session}/fork"), json!({}));
    assert_contains(&json!(messages(&server, fork["id"].as_str().unwrap())).to_string(), "said first");
    assert_contains(&json!(until(&mut journal(&server, &session), "turn_completed")).to_string(), "ran-first");

    server.post(&format!("/session/{session}/revert"), json!({}));
    server.prompt(&session, "fourth");
    let [earlier, later] = [5, 7].map(|number| sandbox.model.request(number).json()["messages"].clone());
    let earlier = earlier.as_array().unwrap();
    assert_eq!(later.as_array().unwrap()[..earlier.len()], earlier[..]);
}

/// Damage shows which rows are read.
fn opening_and_resuming_read_no_summarised_step(on: On) {
    let sandbox = echoing(on);
    let mut server = sandbox.serve();
    let (session, before) = summarised(&server);
    server.stop();
    sandbox.execute("UPDATE events SET body = 'damaged' WHERE deltas IS NULL AND seq < 8");

    let server = sandbox.serve();
    server.get(&format!("/session/{session}/message?limit=2"));
    let message = json!({ "message_id": "msg_fourth", "content": [{ "type": "text", "text": "fourth" }] });
    let after = server.post(&format!("/session/{session}/queue"), message)["after"].clone();
    let mut resumed = server.events(&format!("/session/{session}/journal?after={after}"));
    assert_contains(&json!(until(&mut resumed, "turn_completed")).to_string(), "ran-fourth");

    let id = before[1]["info"]["id"].as_str().unwrap();
    let old = server.send(Method::GET, &format!("/session/{session}/message/{id}"), Value::Null);
    assert_contains(&old.text, "cannot be read");
    assert_eq!(server.get("/session")[0]["damaged"], true);
}

fn a_damaged_checkpoint_is_ignored(on: On) {
    let sandbox = echoing(on);
    let mut server = sandbox.serve();
    let (session, _) = summarised(&server);
    let before = messages(&server, &session);
    server.stop();
    // It still parses.
    sandbox.execute(match sandbox.postgres {
        Some(_) => {
            "UPDATE checkpoints SET bytes = decode(replace(encode(bytes, 'escape'), 'first', 'worst'), 'escape')"
        }
        None => "UPDATE checkpoints SET bytes = CAST(replace(bytes, 'first', 'worst') AS BLOB)",
    });
    assert_eq!(messages(&sandbox.serve(), &session), before);
}
