//! Search finds what a session's history holds now.

use serde_json::{Value, json};

use crate::support::{Reply, Sandbox, Server, bash, wait_until};

type On = fn(Sandbox) -> Sandbox;

crate::on_both_databases!(
    words_are_found_apart_in_any_case_and_inside_longer_ones,
    search_follows_removal_undo_redo_and_retries,
    commands_plans_questions_and_answers_are_found,
);

fn search(server: &Server, text: &str) -> Vec<Value> {
    server.get(&format!("/session/search?text={}", tidecode_client::escape(text))).as_array().unwrap().clone()
}

fn found(server: &Server, text: &str) -> Vec<String> {
    search(server, text).iter().map(|hit| hit["session"]["id"].as_str().unwrap().to_owned()).collect()
}

fn words_are_found_apart_in_any_case_and_inside_longer_ones(on: On) {
    let replies = [Reply::deltas(["Call getWal", "rusName.\nΟΔΟΣ 今天的潮汐表"]), Reply::text("Nothing.")];
    let sandbox = on(Sandbox::replies(replies));
    let server = sandbox.serve();
    let [older, newer] = [(); 2].map(|()| server.create_session());
    server.prompt(&older, "Is 100% of the \"tide\" in?");
    let padding = "and so on ".repeat(3_000);
    server.prompt(&newer, &format!("The tide is out {padding} limpet {padding}"));
    assert_eq!(found(&server, "limpet"), [newer.as_str()]);

    for text in ["WALRUS", "walrus 100%", "οδος", "潮汐", "\"tide\"", "%", "name. of\0tide"] {
        assert_eq!(found(&server, text), [older.as_str()], "{text}");
    }
    for text in ["walrus out", "汐潮", "tide*", "tide OR walrus NOT", "zq"] {
        assert_eq!(found(&server, text), [""; 0], "{text}");
    }
    assert_eq!(found(&server, "tide"), [newer.as_str(), &older]);
    assert!(search(&server, "οδος")[0]["excerpt"].as_str().unwrap().contains("getWalrusName. ΟΔΟΣ 今天"));
    server.patch(&format!("/session/{older}"), json!({ "title": "Almanac" }));
    assert_eq!(found(&server, "almanac"), [older.as_str()]);
    assert_eq!(found(&server, "tide"), [older.as_str(), &newer]);
}

fn search_follows_removal_undo_redo_and_retries(on: On) {
    let cut = Reply::text("discarded").then(Reply::cut());
    let sandbox = on(Sandbox::replies([
        cut,
        Reply::text("kept"),
        Reply::text("removed"),
        Reply::text("undone"),
        Reply::text("last"),
    ]));
    let server = sandbox.serve();
    let session = server.create_session();
    let route = |rest: &str| format!("/session/{session}/{rest}");
    let holds = |text| !found(&server, text).is_empty();
    server.prompt(&session, "one");
    let reply = server.prompt(&session, "two")["info"]["id"].as_str().unwrap().to_owned();
    server.prompt(&session, "three");
    assert_eq!(["discarded", "kept", "removed", "undone"].map(holds), [false, true, true, true]);

    server.delete(&route(&format!("message/{reply}")));
    assert_eq!(["removed", "two"].map(holds), [false, true]);
    server.post(&route("revert"), json!({}));
    assert_eq!(["undone", "three", "kept"].map(holds), [false, false, true]);
    server.post(&route("unrevert"), json!({}));
    assert_eq!(["undone", "three"].map(holds), [true, true]);
    server.post(&route("revert"), json!({}));
    server.prompt(&session, "four");
    assert_eq!(["undone", "last"].map(holds), [false, true]);
    server.delete(&format!("/session/{session}"));
    assert!(!holds("kept"));
}

fn commands_plans_questions_and_answers_are_found(on: On) {
    let question = Reply::call("question", json!({ "questions": [{ "id": "q", "question": "Which harbour?" }] }));
    let plan = Reply::call("plan_exit", json!({ "title": "Dredging", "plan": "Deepen the channel. ".repeat(3) }));
    let sandbox = on(Sandbox::replies([bash("ls --almost-all"), question, plan]));
    let server = sandbox.allow_all().serve();
    let session = server.post("/session/summary", json!({ "mode": "plan" }))["id"].as_str().unwrap().to_owned();
    server.prompt_async(&session, "go");
    wait_until("the question", || server.get("/question") != json!([]));
    let ask = server.get("/question")[0]["id"].as_str().unwrap().to_owned();
    server.post(&format!("/question/{ask}/reply"), json!({ "answers": [["Falmouth"]] }));
    wait_until("the plan", || server.get("/question").to_string().contains("channel"));

    assert_eq!(found(&server, "--almost-all harbour falmouth dredging channel"), [session]);
}

#[test]
fn a_server_indexes_quiet_sessions_before_anybody_searches() {
    use diesel::RunQueryDsl;

    let sandbox = Sandbox::replies([Reply::text("walrus")]);
    sandbox.run(&["run", "go"]).success();
    sandbox.execute("UPDATE sessions SET updated = updated - 60000");
    let _server = sandbox.serve();

    let mut connection = sandbox.sqlite();
    let count = diesel::dsl::sql::<diesel::sql_types::BigInt>("(SELECT count(*) FROM search_entries)");
    wait_until("the index", || diesel::select(count.clone()).get_result(&mut connection) == Ok(1_i64));
}

#[test]
fn a_long_session_is_searched_as_it_is_while_its_turns_go_on() {
    let long: String = (0..120_000).map(|number| format!("word{number} ")).collect();
    let sandbox = Sandbox::script(move |request| Reply::text(if request.prompt() == "long" { &long } else { "ok" }));
    sandbox.configure(serde_json::json!({ "compaction": { "auto": false } }));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "long");
    server.prompt(&session, "narwhal");
    std::thread::scope(|scope| {
        let search = scope.spawn(|| server.get("/session/search?text=narwhal+word7"));
        while !search.is_finished() {
            server.prompt(&session, "again");
        }
        assert_eq!(search.join().unwrap()[0]["session"]["id"], session);
    });
}
