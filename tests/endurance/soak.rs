//! `loadtest endure`, and that its checks can fail.

use std::fs;

use serde_json::{Value, json};
use tidecode_loadtest::endure::{Bound, Moment, PlannedEnd, Story, levels_off, prompt_id};

use crate::support::{Output, Sandbox, assert_contains, own_port, wait_until};

#[track_caller]
fn figures(output: &Output) -> Value {
    output.success();
    let report = output.json();
    assert_eq!(json!([report["failed"], report["errors"]]), json!([0, {}]));
    report["figures"].clone()
}

#[test]
fn every_turn_ends_as_planned_amid_faults_of_the_provider_and_the_clients() {
    // Each session has at least one turn, and the seed decides what befalls it.
    let args = ["loadtest", "endure", "--json", "--sessions", "60", "--seconds", "2", "--rate", "60", "--seed", "1"];
    let figures = figures(&Sandbox::bare().run(&args));
    for figure in ["turns_aborted", "turns_refused_by_the_model", "model_requests_retried"] {
        assert!(figures[figure].as_f64().unwrap() > 0.0, "{figures}");
    }
}

#[test]
fn a_run_on_nodes_rides_out_a_kill_and_leaves_no_file() {
    let mut sandbox = Sandbox::replies([]);
    let [port, model_port] = [own_port(), own_port()];
    sandbox.provider_options(json!({ "baseURL": format!("http://127.0.0.1:{model_port}/v1") }));
    sandbox.set_env("TIDECODE_AUTH_TOKEN", "the-token-of-the-nodes");
    sandbox.set_env("TIDECODE_SERVER_TOKEN", "the-token-of-the-nodes");
    let mut server = sandbox.serve_on(&port);
    let url = server.url.clone();
    let nodes = ["--node", &url, "--node", &url, "--model-port", &model_port];
    let args = ["loadtest", "endure", "--json", "--sessions", "10", "--seconds", "3", "--rate", "100"];
    let mut run = sandbox.spawn(&[&args[..], &nodes].concat());

    let has_ledger = || fs::read_dir(&sandbox.project).unwrap().next().is_some();
    wait_until("a command to run", has_ledger);
    server.process.kill();
    let _server = sandbox.serve_on(&port);

    assert!(figures(&run.finish())["turns_per_second"].as_f64().unwrap() > 0.0);
    assert!(!has_ledger());
}

/// The journal of a right turn of task 7, changed by `change`.
fn verdict(ending: PlannedEnd, runs: usize, change: impl FnOnce(&mut Vec<Value>)) -> String {
    let text: String = (0..20).map(|index| format!("7.{index} ")).collect();
    let mut events = vec![
        json!({ "type": "prompt_queued", "prompt": { "message_id": prompt_id(7) } }),
        json!({ "type": "turn_started", "turn_id": prompt_id(7) }),
        json!({ "type": "tool_call_running" }),
        json!({ "type": "tool_call_completed", "output": "denied" }),
        json!({ "type": "text_delta", "text": "7.0 " }),
        json!({ "type": "stream_interrupted" }),
        json!({ "type": "text_delta", "text": text }),
        json!({ "type": "reply_finished" }),
        json!({ "type": "turn_completed" }),
    ];
    change(&mut events);
    let mut story = Story::default();
    let told = (1..).zip(events).try_for_each(|(seq, event): (u64, Value)| {
        story.apply(&json!({ "seq": event["seq"].as_u64().unwrap_or(seq), "time": 0, "event": event }))
    });
    told.and_then(|()| story.check(7, ending, runs)).map_or_else(|error| error.to_string(), |()| "right".into())
}

#[test]
fn the_audit_names_each_way_in_which_a_turn_can_go_wrong() {
    let check = |runs, change: fn(&mut Vec<Value>), expected| {
        assert_contains(&verdict(PlannedEnd::Completed, runs, change), expected);
    };
    check(1, |_| (), "right");
    check(0, |events| events[3]["detail"] = json!({ "kind": "interrupted" }), "right");
    check(2, |_| (), "a command ran twice");
    check(0, |_| (), "a command did not run: denied");
    check(1, |events| drop(events.remove(2)), "before its start was stored");
    check(1, |events| events.clear(), "not in the journal");
    check(1, |events| events.push(events[0].clone()), "taken twice");
    check(1, |events| drop(events.remove(5)), "not what the model sent");
    check(1, |events| drop(events.pop()), "ended 0 times");
    check(1, |events| events[8]["type"] = "turn_cancelled".into(), "ended with turn_cancelled");
    check(1, |events| events[8]["seq"] = 8.into(), "came twice");
    check(1, |events| events[8]["seq"] = 10.into(), "left out");
    assert_contains(&verdict(PlannedEnd::Aborted(Moment::InAnswer), 1, |_| ()), "ended with turn_completed");
    assert_contains(&verdict(PlannedEnd::Failed(500), 1, |_| ()), "ended with turn_completed");
}

#[test]
fn a_slow_leak_does_not_level_off_but_a_warm_up_and_a_burst_do() {
    let check =
        |level: fn(f64) -> f64, bound| levels_off(&(0..90).map(f64::from).map(level).collect::<Vec<_>>(), bound);
    assert!(check(|time| 50.0 + time.min(30.0), Bound::Level(2.0)));
    assert!(check(|time| if time > 85.0 { 500.0 } else { 50.0 }, Bound::Level(2.0)));
    assert!(!check(|time| 50.0 + time / 4.0, Bound::Level(2.0)));
    assert!(check(|time| time / 4.0, Bound::Ceiling(34.0)));
    assert!(!check(|time| time, Bound::Ceiling(34.0)));
}
