//! The report of tokens and cost.

use std::path::Path;

use serde_json::{Value, json};

use super::{cached, fork, pick, priced, prompt_model};
use crate::support::{Method, Reply, Sandbox, assert_contains, wait_until};

type On = fn(Sandbox) -> Sandbox;

crate::on_both_databases!(
    a_fork_and_a_subagent_are_counted_once,
    what_is_undone_or_deleted_still_costs,
    days_are_those_of_the_time_zone,
    reports_made_at_once_count_each_request_once,
    a_missing_price_is_not_a_cost_of_nothing,
    absurd_counts_and_a_damaged_event_spoil_no_report,
);

/// Each reply costs $1.
fn a_dollar_each() -> Sandbox {
    priced(Sandbox::script(|request| match (&*request.prompt(), request.results().len()) {
        ("delegate", 0) => Reply::call("task", json!({ "description": "d", "prompt": "help" })).usage(1000, 0),
        _ => Reply::text("ok").usage(1000, 0),
    }))
}

fn a_fork_and_a_subagent_are_counted_once(on: On) {
    let sandbox = on(a_dollar_each());
    let server = sandbox.serve();
    let source = server.create_session();
    server.prompt(&source, "delegate");
    let copy = fork(&server, &source);
    server.prompt(&copy, "more");
    let copy_of_copy = fork(&server, &copy);

    let report = server.get("/usage?by=session");

    let rows = pick(&report["rows"], &["/session/id", "/session/title", "/requests", "/cost"]);
    assert_eq!(rows, json!([[source, "delegate", 3, 3.0], [copy, "delegate (fork)", 1, 1.0]]));
    assert_eq!(sandbox.model.requests().len(), 4);
    let own_cost = |id: &String| server.get(&format!("/session/{id}"))["cost"].clone();
    assert_eq!([&source, &copy, &copy_of_copy].map(own_cost), [3.0, 1.0, 0.0]);
    assert_eq!([&report["total"]["cost"], &server.get("/global/status")["cost"]], [4.0, 4.0]);
}

fn what_is_undone_or_deleted_still_costs(on: On) {
    let sandbox = on(a_dollar_each());
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "walrus");
    assert_eq!(server.get("/usage")["total"]["cost"], 1.0);
    server.post(&format!("/session/{session}/revert"), json!({}));
    server.prompt(&session, "delegate");

    server.delete(&format!("/session/{session}"));

    let report = server.get("/usage?by=session");
    assert_eq!(pick(&report["rows"], &["/session", "/cost"]), json!([[{ "id": session, "title": null }, 4.0]]));
    assert_eq!(sandbox.count(&["events"]), 0);
}

fn days_are_those_of_the_time_zone(on: On) {
    let sandbox = on(a_dollar_each());
    let server = sandbox.serve();
    // 18:14 and 18:15 UTC on 1 March 2026, when a day ends in Nepal, and a day later.
    for time in [1_772_388_840_000_u64, 1_772_388_900_000, 1_772_475_300_000] {
        let session = server.create_session();
        server.prompt(&session, "go");
        sandbox.execute(&format!("UPDATE events SET time = {time} WHERE session = '{session}'"));
    }
    let days = |query: &str| pick(&server.get(&format!("/usage?{query}"))["rows"], &["/day", "/cost"]);

    assert_eq!(days("zone=UTC"), json!([["2026-03-01", 2.0], ["2026-03-02", 1.0]]));
    assert_eq!(days("zone=%2B05:45"), json!([["2026-03-01", 1.0], ["2026-03-02", 1.0], ["2026-03-03", 1.0]]));
    assert_eq!(days("zone=%2B05:45&since=2026-03-02&until=2026-03-02"), json!([["2026-03-02", 1.0]]));
    assert_eq!(days("zone=UTC&since=0001-01-01&until=9999-12-31&limit=1"), json!([["2026-03-02", 1.0]]));
    let cut = server.get("/usage?zone=UTC&limit=1");
    assert_eq!((&cut["omitted_rows"], &cut["total"]["cost"]), (&json!(1), &json!(3.0)));
}

fn reports_made_at_once_count_each_request_once(on: On) {
    let sandbox = on(a_dollar_each());
    let server = sandbox.serve();
    let session = server.create_session();
    for turn in 1..=5 {
        server.prompt(&session, "go");
        let requests = [(); 3].map(|()| server.request(Method::GET, "/usage"));
        std::thread::scope(|scope| {
            for request in requests {
                let total = move || request.send().unwrap().json::<Value>().unwrap()["total"]["requests"].take();
                scope.spawn(move || assert_eq!(total(), turn));
            }
            // Another process, which no lock of the server's holds back.
            if sandbox.postgres.is_none() {
                assert_eq!(sandbox.run(&["usage", "--output-format", "json"]).json()["total"]["requests"], turn);
            }
        });
    }
}

fn a_missing_price_is_not_a_cost_of_nothing(on: On) {
    let sandbox = on(a_dollar_each());
    let server = sandbox.serve();
    let session = server.create_session();
    for model in ["scripted", "free", "unpriced"] {
        prompt_model(&server, &session, model);
    }

    let report = server.get("/usage?by=model");

    let rows = pick(&report["rows"], &["/model", "/cost", "/unpriced_requests"]);
    assert_eq!(rows, json!([["mock/scripted", 1.0, 0], ["mock/free", 0.0, 0], ["mock/unpriced", null, 1]]));
    assert_eq!(report["unpriced_models"], json!(["mock/unpriced"]));
}

fn absurd_counts_and_a_damaged_event_spoil_no_report(on: On) {
    let sandbox = on(priced(Sandbox::script(|_| cached(u64::MAX, 0))));
    sandbox.configure(json!({ "compaction": { "auto": false } }));
    let server = sandbox.serve();
    let sessions = [(); 3].map(|()| server.create_session());
    for session in &sessions {
        server.prompt(session, "go");
    }
    server.get(&format!("/session/{}/context", sessions[0]));
    sandbox.replace_in_events(&sessions[2], r#""finish":"stop""#, r#""finish":7"#);

    let total = &server.get("/usage?by=day,project,model,session")["total"];

    assert_eq!((&total["requests"], &total["cost"]), (&json!(2), &json!(1e12)));
}

#[test]
fn the_table_shows_tokens_hits_and_cost_and_marks_what_is_not_known() {
    let cut = Reply::text("half").then(Reply::cut()).usage(2000, 0);
    let sandbox =
        priced(Sandbox::replies([cached(10_000, 8_000), cached(500, 0), cut, Reply::text("ok").usage(0, 500)]));
    assert_eq!(sandbox.run(&["usage"]).success(), "No requests were made in that time.\n");
    sandbox.run(&["run", "one"]).success();
    sandbox.run(&["run", "-m", "mock/unpriced", "two"]).success();
    sandbox.speak(crate::support::ScriptedProtocol::Messages).run(&["run", "three"]).success();
    sandbox.execute(
        r#"UPDATE events SET body = CAST(replace(CAST(body AS TEXT), '"failed_try"', '"cache_refresh"') AS BLOB)"#,
    );

    let expected = "\
Model              Requests  Input  Cache read  Cache write  Output  Cache hits      Cost
mock/scripted             3  4,000       8,000            0     501         67%     $5.80
mock/unpriced             1    500           0            0       0          0%  no price
Total                     4  4,500       8,000            0     501         64%    $5.80+
  cache refreshes         1  2,000           0            0       1          0%     $2.00

+ Requests with no price, which the cost leaves out: 1 (mock/unpriced).
";
    assert_eq!(sandbox.run(&["usage", "--by", "model", "--since", "2d"]).success(), expected);
}

#[test]
fn the_command_uses_its_own_time_zone_with_a_server_in_another() {
    let mut sandbox = a_dollar_each();
    sandbox.run(&["run", "go"]).success();
    // 23:00 UTC on 1 March 2026.
    sandbox.execute("UPDATE events SET time = 1772406000000");
    let _server = sandbox.set_env("TZ", "UTC").serve();

    assert_contains(sandbox.set_env("TZ", "JST-9").run(&["usage", "--attach"]).success(), "2026-03-02");
    assert_contains(sandbox.run(&["usage", "--attach", "--zone", "-08:00"]).success(), "2026-03-01");
}

#[test]
fn titles_and_summaries_count_under_the_model_that_wrote_them() {
    let mut summaries = 0;
    let sandbox = priced(Sandbox::script(move |request| {
        let reply = Reply::text("ok").usage(1000, 0);
        summaries += u32::from(request.contains("[user]"));
        if request.contains("[user]") && summaries == 1 { reply.finish_length() } else { reply }
    }));
    let server = sandbox.configure(json!({ "small_model": "mock/small" })).serve();
    let session = server.create_session();
    server.prompt(&session, "go");
    server.post(&format!("/session/{session}/summarize"), json!({}));
    server.wait_until_idle(&session);
    wait_until("the title", || server.get(&format!("/session/{session}"))["title"] == "ok");

    let report = server.get("/usage?by=model");

    assert_eq!(pick(&report["rows"], &["/model", "/cost"]), json!([["mock/small", 1.5], ["mock/scripted", 1.0]]));
    let purposes = pick(&report["purposes"], &["/purpose", "/requests"]);
    assert_eq!(purposes, json!([["reply", 1], ["summary", 2], ["title", 1]]));
    assert_eq!(server.get("/global/status")["cost"], 2.5);
}

#[test]
fn a_worktree_counts_towards_its_project_and_a_move_takes_the_cost_along() {
    let sandbox = a_dollar_each();
    sandbox.shell("git init -q && echo a > a && git add a && git commit -qm a && mkdir other").success();
    let server = sandbox.serve();
    let in_worktree = server.post("/session", json!({ "worktree": true }));
    server.prompt(in_worktree["id"].as_str().unwrap(), "go");
    let plain = server.create_session();
    server.prompt(&plain, "delegate");
    let projects = || pick(&server.get("/usage?by=project")["rows"], &["/project", "/cost"]);
    assert_eq!(projects(), json!([[sandbox.project, 4.0]]));

    server.post(&format!("/session/{plain}/move"), json!({ "directory": sandbox.path("other") }));

    assert_eq!(projects(), json!([[sandbox.path("other"), 3.0], [sandbox.project, 1.0]]));
}

#[test]
fn sessions_of_format_1_are_counted_without_their_fork_and_with_their_subagent_once() {
    let sandbox = Sandbox::replies([]);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1/sqlite.db");
    sandbox.write(sandbox.data.join("tidecode.db"), std::fs::read(fixture).unwrap());

    let report = sandbox.run(&["usage", "--by", "session,model", "--output-format", "json"]).json();

    let rows = pick(&report["rows"], &["/session/title", "/model", "/input_tokens", "/cost"]);
    let expected = json!([
        ["work", "mock/scripted", 400, null],
        ["ask", "mock/scripted", 100, null],
        ["work", "unknown", 100, null]
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn a_command_of_the_users_own_is_no_request() {
    let sandbox = a_dollar_each();
    let server = sandbox.serve();
    let session = server.create_session();
    server.post(&format!("/session/{session}/shell"), json!({ "command": "true" }));
    assert_eq!(server.get("/usage")["total"]["requests"], 0);
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let sandbox = Sandbox::bare();
    let server = sandbox.serve();
    for (query, cause) in [
        ("by=week", "day, project, model or session"),
        ("since=yesterday", "YYYY-MM-DD"),
        ("zone=Mars/Olympus", "no time zone"),
        ("since=2026-02-02&until=2026-02-01", "comes after"),
    ] {
        let refusal = server.send(Method::GET, &format!("/usage?{query}"), Value::Null);
        assert_eq!(refusal.status, 400);
        assert_contains(&refusal.text, cause);
    }
    assert_contains(sandbox.run(&["usage", "--since", "soon"]).stderr.as_str(), "YYYY-MM-DD");
}
