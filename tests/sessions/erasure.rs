//! In SQLite, what is deleted is gone from the disk, and a clean stop leaves one file.

use std::fs;
use std::path::Path;

use diesel::connection::SimpleConnection;
use serde_json::json;

use crate::support::{Reply, Sandbox, assert_contains, wait_until};

fn database_files(sandbox: &Sandbox) -> Vec<String> {
    let names = fs::read_dir(&sandbox.data).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("tidecode.db")).collect()
}

fn stored(sandbox: &Sandbox) -> Vec<u8> {
    database_files(sandbox).iter().flat_map(|name| fs::read(sandbox.data.join(name)).unwrap_or_default()).collect()
}

fn holds(sandbox: &Sandbox, word: &str) -> bool {
    String::from_utf8_lossy(&stored(sandbox)).contains(word)
}

fn term_bytes(sandbox: &Sandbox) -> i64 {
    let bytes = diesel::dsl::sql::<diesel::sql_types::BigInt>("(SELECT sum(length(block)) FROM search_terms_data)");
    diesel::RunQueryDsl::get_result(diesel::select(bytes), &mut sandbox.sqlite()).unwrap()
}

/// Repeats the prompt's first word as often as its second says, and writes that to a file too.
fn repeating() -> Sandbox {
    let sandbox = Sandbox::script(|request| {
        let prompt = request.prompt();
        let mut words = prompt.split_whitespace();
        let word = words.next().unwrap();
        let text: String = (0..words.next().unwrap().parse().unwrap()).map(|at: u32| format!("{word}{at} ")).collect();
        match request.results().is_empty() && words.next() == Some("file") {
            true => Reply::call("write", json!({ "file_path": format!("{word}.txt"), "content": text })),
            false => Reply::text(text),
        }
    });
    sandbox.allow_all();
    sandbox
}

#[test]
fn deleting_a_session_erases_its_text_and_gives_its_room_back() {
    let sandbox = repeating();
    let server = sandbox.serve();
    let [kept, deleted] = [(); 2].map(|()| server.create_session());
    server.prompt(&kept, "narwhal 10 file");
    server.get("/session/search?text=narwhal");
    let few_terms = term_bytes(&sandbox);
    server.prompt(&deleted, "walrus 200000 file");
    assert_eq!(server.get("/session/search?text=walrus199999")[0]["session"]["id"], deleted);
    assert!(stored(&sandbox).len() > 8 << 20 && term_bytes(&sandbox) > 10 * few_terms);

    server.delete(&format!("/session/{deleted}"));

    wait_until("the text to go", || !holds(&sandbox, "walrus"));
    wait_until("its terms to go", || term_bytes(&sandbox) < 2 * few_terms);
    wait_until("the files to shrink", || stored(&sandbox).len() < 300_000);
    assert_eq!(server.get("/session/search?text=narwhal9")[0]["session"]["id"], kept);
    server.post(&format!("/session/{kept}/revert"), json!({}));
    assert!(!sandbox.path("narwhal.txt").exists());
}

/// SQLite moves rows between pages as their neighbours go, and leaves copies that `secure_delete` misses.
#[test]
fn a_fork_keeps_no_text_of_a_message_that_was_removed() {
    let sandbox = repeating();
    let server = sandbox.serve();
    let source = server.create_session();
    server.prompt(&source, "narwhal 10");
    for prompt in ["walrus 10 file", "walrus 10000", &format!("walrus 1 {}", "long ".repeat(5000))] {
        server.prompt(&source, prompt);
    }
    server.post(
        &format!("/session/{source}/revert"),
        json!({ "messageID": server.get(&format!("/session/{source}/message"))[2]["info"]["id"] }),
    );
    server.prompt(&source, "orca 10");
    let fork = server.post(&format!("/session/{source}/fork"), json!({}));

    server.delete(&format!("/session/{source}"));

    wait_until("the text to go", || !holds(&sandbox, "walrus"));
    assert_eq!(super::history(&server, fork["id"].as_str().unwrap()).len(), 4);
}

#[test]
fn a_title_does_not_outlast_the_prompt_that_it_quotes() {
    let sandbox = repeating();
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "walrus 1");
    server.post(&format!("/session/{session}/revert"), json!({}));
    assert!(!server.post(&format!("/session/{session}/fork"), json!({})).to_string().contains("walrus"));
    server.prompt(&session, "orca 1");
    assert_eq!(server.get(&format!("/session/{session}"))["title"], "orca 1");
    assert_eq!(server.get("/session/search?text=walrus"), json!([]));
}

#[test]
fn no_copy_stays_in_the_pages_of_other_sessions() {
    let sandbox = repeating();
    let mut server = sandbox.serve();
    let sessions: Vec<_> = (0..30).map(|number| (server.create_session(), format!("walrus{number}x"))).collect();
    server.stop();
    let mut random = fastrand::Rng::with_seed(0);
    let mut statements = "PRAGMA secure_delete = ON; BEGIN;".to_owned();
    for seq in 2..3_000 {
        let (session, word) = random.choice(&sessions).unwrap();
        let event = json!({ "type": "warning", "message": word.repeat(random.choice([1, 3, 10, 30, 100]).unwrap()) });
        statements += &format!("INSERT INTO events VALUES ('{session}', {seq}, 1, 0, CAST('{event}' AS BLOB), NULL);");
    }
    sandbox.execute(&(statements + "COMMIT"));

    for (session, word) in &sessions {
        assert!(holds(&sandbox, word));
        sandbox.run(&["session", "delete", session]).success();
        assert!(!holds(&sandbox, word), "{word} is still there");
    }
}

#[test]
fn the_log_is_emptied_once_another_programs_reader_is_done() {
    let sandbox = repeating();
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "walrus 10");
    let mut reader = sandbox.sqlite();
    reader.batch_execute("BEGIN; SELECT count(*) FROM events").unwrap();

    server.delete(&format!("/session/{session}"));
    server.prompt(&server.create_session(), "narwhal 1");
    reader.batch_execute("COMMIT").unwrap();

    wait_until("the text to go", || !holds(&sandbox, "walrus"));
}

#[test]
fn an_erasure_that_a_crash_cut_is_finished_by_the_next_command() {
    let sandbox = repeating();
    sandbox.run(&["run", "walrus 1000 file"]).success();
    sandbox.execute("PRAGMA secure_delete = ON; DELETE FROM sessions");
    assert!(holds(&sandbox, "walrus"));

    sandbox.run(&["session", "list"]).success();

    assert!(!holds(&sandbox, "walrus"));
}

#[test]
fn a_database_of_format_1_loses_old_deletions_and_shrinks_too() {
    let sandbox = repeating();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/sqlite.db");
    sandbox.write(sandbox.data.join("tidecode.db"), fs::read(fixture).unwrap());
    sandbox.execute(
        "PRAGMA journal_mode = WAL;
        INSERT INTO blobs VALUES ('old', replace(hex(zeroblob(200000)), '00', 'narwhal'));
        DELETE FROM blobs WHERE id = 'old'",
    );
    assert!(holds(&sandbox, "narwhal") && holds(&sandbox, "naïvely"));

    assert_contains(sandbox.run(&["session", "search", "naïvely"]).success(), "Done");
    assert!(!holds(&sandbox, "narwhal"));
    sandbox.run(&["run", "walrus 100000"]).success();
    let list = sandbox.run(&["session", "list", "--all", "--archived", "--output-format", "json"]).json();
    for session in list["sessions"].as_array().unwrap() {
        sandbox.run(&["session", "delete", session["id"].as_str().unwrap()]).success();
    }

    assert!(!["walrus", "naïvely", "High water", "ebb tide"].iter().any(|word| holds(&sandbox, word)));
    assert!(stored(&sandbox).len() < 200_000);
}

#[test]
fn a_clean_stop_leaves_one_whole_file() {
    let sandbox = repeating();
    let check = |word| {
        assert_eq!(database_files(&sandbox), ["tidecode.db"]);
        let copy = Sandbox::replies([]);
        copy.write(copy.data.join("tidecode.db"), stored(&sandbox));
        assert_contains(copy.run(&["session", "search", word]).success(), word);
    };

    sandbox.run(&["run", "walrus 1"]).success();
    check("walrus0");

    let mut server = sandbox.serve();
    server.prompt(&server.create_session(), "narwhal 1");
    sandbox.run(&["run", "beside 1"]).success();
    server.stop();
    check("narwhal0");
    check("beside0");

    let mut editor = sandbox.spawn(&["acp"]);
    let mut request = |id: u8, method: &str, params| {
        editor.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        editor.json_until(|line| line["id"] == id).pop().unwrap()["result"].take()
    };
    request(1, "initialize", json!({ "protocolVersion": 1 }));
    let session = request(2, "session/new", json!({ "cwd": sandbox.project, "mcpServers": [] }))["sessionId"].take();
    request(3, "session/prompt", json!({ "sessionId": session, "prompt": [{ "type": "text", "text": "beluga 1" }] }));
    editor.finish();
    check("beluga0");
}

#[test]
fn deleting_a_session_erases_its_checkpoint() {
    let sandbox = Sandbox::script(|_| Reply::text("Noted."));
    sandbox.configure(json!({ "compaction": { "preserve_recent_tokens": 1 } }));
    let server = sandbox.serve();
    let session = server.create_session();
    for prompt in ["walrus", "again", "and again"] {
        server.prompt(&session, prompt);
    }
    server.post(&format!("/session/{session}/summarize"), json!({}));
    wait_until("the checkpoint", || holds(&sandbox, "is_unloaded"));
    server.delete(&format!("/session/{session}"));
    wait_until("the text to go", || !holds(&sandbox, "walrus"));
}
