//! `demo` and `loadtest`, with tiny counts.

use std::fs;

use serde_json::{Value, json};
use tidecode_loadtest::workload::script;

use crate::support::{Method, Reply, Sandbox, ScriptedModel, ScriptedProtocol, Signal, assert_contains, wait_until};

const TINY: [&str; 9] = ["--json", "--sessions", "3", "--turns", "2", "--seconds", "0", "--requests", "4"];

fn loadtest<'a>(args: &[&'a str]) -> Vec<&'a str> {
    [&["loadtest"], args, &TINY].concat()
}

#[track_caller]
fn assert_passed(report: &Value, workload: &str, turns: usize) {
    let summary = json!([report["workload"], report["passed"], report["failed"], report["errors"]]);
    assert_eq!(summary, json!([workload, turns, 0, {}]), "{report}");
}

#[track_caller]
fn assert_no_scratch_dir_is_left(sandbox: &Sandbox) {
    assert_eq!(fs::read_dir(sandbox.root.join("tmp")).unwrap().count(), 0);
}

#[test]
fn demo_fixes_its_test_with_no_model_and_leaves_nothing_behind() {
    let sandbox = Sandbox::bare();
    // The user's own config plays no part.
    sandbox.write(sandbox.config.join("config.json"), "{ broken");
    let output = sandbox.run(&["demo"]);
    assert_contains(output.success(), "The model in this demo is scripted");
    assert_contains(&output.stdout, "the test passes");
    assert!(!sandbox.data.exists());
    assert_eq!(fs::read_dir(&sandbox.project).unwrap().count(), 0);
    assert_no_scratch_dir_is_left(&sandbox);
}

#[test]
fn every_workload_runs_on_a_server_of_its_own() {
    let sandbox = Sandbox::bare();
    let output = sandbox.run(&loadtest(&["turn", "streams", "long", "parked"]));
    output.success();
    let reports = output.json_lines();
    let expected = [
        ("turn", 6, "turns_per_second"),
        ("streams", 3, "deltas_per_second"),
        ("long", 1, "last_gap_ms"),
        ("parked", 3, "parked_per_second"),
    ];
    assert_eq!(reports.len(), expected.len());
    for (report, (workload, turns, figure)) in reports.iter().zip(expected) {
        assert_passed(report, workload, turns);
        assert!(report["figures"][figure].as_f64().is_some_and(|value| value > 0.0), "{report}");
    }
    let long = &reports[2]["figures"];
    assert!(long["last_request_kb"].as_f64().unwrap() > long["first_request_kb"].as_f64().unwrap() + 12.0, "{long}");
    if cfg!(target_os = "linux") {
        assert!(reports[0]["figures"]["peak_memory_mb"].as_f64().unwrap() > 1.0);
    }
    assert!(!sandbox.data.exists());
    assert_no_scratch_dir_is_left(&sandbox);
}

#[test]
fn overload_and_flood_check_their_turns_and_give_their_times() {
    let output = Sandbox::bare().run(&loadtest(&["overload", "flood"]));
    output.success();
    let [overload, flood] = &output.json_lines()[..] else { panic!("{}", output.stdout) };
    assert_passed(overload, "overload", 2);
    assert_passed(flood, "flood", 9);
    assert!(overload["figures"]["health_at_worst_ms"].is_number(), "{overload}");
    assert!(flood["figures"]["delay_beside_output_p99_ms"].is_number(), "{flood}");
}

/// Runs a workload's small form, which must have no error, and gives the figures of each report.
#[track_caller]
fn run_small(args: &[&str]) -> Vec<Value> {
    let sandbox = Sandbox::bare();
    let output = sandbox.run(&[&["loadtest", "--small", "--json"], args].concat());
    output.success();
    assert_no_scratch_dir_is_left(&sandbox);
    output.json_lines()
}

/// `counted` is the figure that shows the neighbour at work.
#[track_caller]
fn check_neighbour(case: &str, counted: &str, flags: &[&str]) -> Value {
    let report = run_small(&[&["neighbours", "--case", case], flags].concat()).remove(0);
    // One turn alone, four beside the neighbour and four beside plain load.
    assert_passed(&report, &format!("neighbours/{case}"), 9);
    let figures = report["figures"].clone();
    for figure in [counted, "beside_the_neighbour_p99_ms", "beside_plain_load_p99_ms", "p99_ratio"] {
        assert!(figures[figure].as_f64().is_some_and(|value| value > 0.0), "{figure} in {report}");
    }
    figures
}

/// The same tests for each database.
macro_rules! hosted_tests {
    ($flags:expr $(, #[$ignore:meta])?) => {
        use super::*;

        #[test]
        $(#[$ignore])?
        fn turns_succeed_beside_a_request_that_always_gets_a_429() {
            check_neighbour("too-large", "requests_given_a_429", $flags);
            check_neighbour("throttled", "requests_given_a_429", $flags);
        }

        #[test]
        $(#[$ignore])?
        fn turns_succeed_beside_a_growing_tree_and_an_abort_stops_it() {
            let figures = check_neighbour("tree", "subagents_run", $flags);
            assert!(figures["sessions_in_the_aborted_tree"].as_f64().unwrap() > 4.0, "{figures}");
        }

        #[test]
        $(#[$ignore])?
        fn turns_succeed_beside_many_reads_and_beside_forks() {
            check_neighbour("reads", "replies_full_of_reads", $flags);
            check_neighbour("fork", "forks_made", $flags);
        }

        #[test]
        $(#[$ignore])?
        fn turns_succeed_beside_searches_and_beside_a_line_of_brackets() {
            check_neighbour("searches", "searches_answered", $flags);
            check_neighbour("brackets", "command_lines_sent", $flags);
        }

        #[test]
        $(#[$ignore])?
        fn a_large_session_is_replayed_to_its_watchers_and_unloaded() {
            let reports = run_small(&[&["memory"][..], $flags].concat());
            assert_eq!(reports.len(), 2);
            for (report, workload) in reports.iter().zip(["memory/results", "memory/talk"]) {
                assert_passed(report, workload, 6);
                // At least the six on the event stream get all of its 5 MB.
                assert!(report["figures"]["replayed_to_all_watchers_mb"].as_f64().unwrap() > 30.0, "{report}");
                assert!(report["figures"]["memory_kept_mb"].is_number(), "{report}");
            }
        }

        #[test]
        $(#[$ignore])?
        fn each_search_finds_the_sessions_that_have_its_words() {
            let report = run_small(&[&["search"][..], $flags].concat()).remove(0);
            assert_eq!(report["figures"]["sessions"], 150.0);
            assert!(report["figures"]["common_and_absent_p50_ms"].is_number(), "{report}");
        }
    };
}

#[cfg(target_os = "linux")]
mod sqlite {
    hosted_tests!(&[]);
}

#[cfg(target_os = "linux")]
mod self_host {
    hosted_tests!(&["--postgres"], #[ignore = "needs PostgreSQL"]);

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn turns_succeed_beside_commands_that_run_into_their_caps() {
        check_neighbour("processes", "commands_stopped_at_their_cap", &["--postgres"]);
        check_neighbour("memory", "commands_stopped_at_their_cap", &["--postgres"]);
    }
}

#[test]
fn every_protocol_passes_the_turn_workload() {
    let sandbox = Sandbox::bare();
    let runs = ScriptedProtocol::ALL.map(|protocol| sandbox.spawn(&loadtest(&["turn", "--protocol", protocol.name()])));
    for mut run in runs {
        let output = run.finish();
        output.success();
        assert_passed(&output.json(), "turn", 6);
    }
}

#[test]
fn an_attached_server_is_left_as_it_was_and_its_own_model_is_not_called() {
    let mut sandbox = Sandbox::replies([]);
    sandbox.configure(
        json!({ "model": "own/model", "provider": { "mock": null, "own": sandbox.model.provider(ScriptedProtocol::Chat) } }),
    );
    sandbox.set_env("TIDECODE_MODEL", "own/model");
    let server = sandbox.serve();
    let (own, config) = (server.create_session(), server.get("/config"));
    let mut events = server.events("/global/event");

    let output = sandbox.run(&loadtest(&["turn", "--attach"]));
    output.success();
    assert_passed(&output.json(), "turn", 6);

    let created = events.until(|event| event["payload"]["type"] == "session.created").pop().unwrap().data;
    let id = created["payload"]["properties"]["info"]["id"].as_str().unwrap();
    assert_eq!(server.send(Method::GET, &format!("/session/{id}"), Value::Null).status, 404);
    assert_eq!(server.get("/session")[0]["id"], own);
    assert_eq!(server.get("/config"), config);
    assert!(sandbox.model.requests().is_empty());
}

#[test]
fn a_wrong_tool_result_fails_the_run() {
    let sandbox = Sandbox::bare();
    sandbox.configure(json!({ "permission": { "deny": ["bash echo *"] } }));
    let _server = sandbox.serve();
    let output = sandbox.run(&["loadtest", "turn", "--attach"]);
    output.failure();
    assert_contains(&output.stdout, "1 x a tool gave the wrong result");
}

#[test]
fn a_wrong_reply_fails_the_run() {
    let event = |kind: &str, mut properties: Value| {
        properties["sessionID"] = "ses_1".into();
        format!("data: {}\n\n", json!({ "type": kind, "properties": properties }))
    };
    let server = ScriptedModel::replies([]);
    server.route("/session", Reply::json(json!({ "id": "ses_1" })));
    for path in ["/project/trust", "/session/ses_1/prompt_async", "/session/ses_1"] {
        server.route(path, Reply::json(json!(true)));
    }
    let turn = [
        event("session.status", json!({ "status": { "type": "busy" } })),
        event("message.part.delta", json!({ "delta": "0.0 0.1 " })),
        event("session.idle", json!({})),
    ];
    server.route("/event", Reply::raw([turn.concat()]));

    let output = Sandbox::bare().run(&loadtest(&["turn", "--server", &server.url()]));
    output.failure();
    assert_eq!(output.json()["errors"], json!({ "the reply is not what the model sent": 1 }));
}

#[test]
fn a_reply_must_hold_each_word_of_its_own_task_once_and_in_order() {
    let check = |reply| script::check(7, 3, reply).is_ok();
    assert!(check("7.0 7.1 7.2 "));
    for wrong in ["", "7.0 7.1 ", "7.0 7.1 7.1 7.2 ", "7.0 7.2 7.1 ", "8.0 8.1 8.2 ", "7.0 7.1 7.2 7.0 7.1 7.2 "] {
        assert!(!check(wrong), "{wrong:?}");
    }
}

#[test]
fn bad_flags_and_a_dead_server_are_named() {
    let sandbox = Sandbox::bare();
    let check = |args: &[&str], part| assert_contains(sandbox.run(args).failure(), part);
    check(&["loadtest", "--sessions", "0"], "--sessions");
    check(&["loadtest", "--seconds", "NaN"], "give a number");
    check(&["loadtest", "--pid", "1"], "need --attach or --server");
    check(&["loadtest", "-m", "a/b"], "scripted model");
    check(&["loadtest", "--server", &sandbox.dead_url], "cannot reach the server");
    check(&["loadtest", "endure", "--node", &sandbox.dead_url], "--model-port");
    check(&["loadtest", "--node", &sandbox.dead_url, "--model-port", "0"], "endure alone");
    check(&["loadtest", "endure", "--node", &sandbox.dead_url, "--model-port", "0"], "cannot reach the server");
    check(&["loadtest", "neighbours", "--attach"], "a server of their own");
    check(&["loadtest", "neighbours", "--case", "processes"], "needs --postgres");
    check(&["loadtest", "memory", "--case", "tree"], "--case goes with");
    check(&["loadtest", "turn", "--postgres"], "go only with");
    check(&["demo", "--attach"], "takes neither --attach");
}

#[test]
fn an_interrupted_run_removes_its_scratch_directory() {
    let sandbox = Sandbox::bare();
    let mut run = sandbox.spawn(&["loadtest", "streams", "--sessions", "1", "--seconds", "600"]);
    wait_until("the server to start", || {
        let mut dirs = fs::read_dir(sandbox.root.join("tmp")).unwrap().flatten();
        dirs.any(|dir| dir.path().join("home/.local/share/tidecode/listen.json").exists())
    });
    run.signal(Signal::INT);
    assert_eq!(run.finish().code, Some(130));
    assert_no_scratch_dir_is_left(&sandbox);
}
