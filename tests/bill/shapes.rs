//! `cargo bench -- bill` in short: tidecode alone, and few steps.

use std::time::Duration;

use serde_json::json;
use tidecode_loadtest::bill::{self, Action, Bill, Plan, Shape, Turn, Work};
use tidecode_loadtest::workload::Rig;

use crate::support::{BINARY, MODEL, Meter, PROVIDER, Reply, Sandbox, ScriptedProtocol, assert_contains, bash};

fn run_with(plan: &Plan, protocol: ScriptedProtocol, denied: &[&str]) -> anyhow::Result<Bill> {
    let rig = Rig::new()?;
    let mut config = bill::tidecode_config(plan, &rig, protocol);
    for tool in denied {
        config["permission"][tool] = "deny".into();
    }
    rig.scratch.configure(&config)?;
    let command = |turn| {
        let mut command = rig.scratch.command(BINARY);
        command.args(bill::tidecode_arguments(turn));
        command
    };
    actix::System::new().block_on(bill::run(plan, &rig, command))
}

#[track_caller]
fn run(plan: &Plan) -> Bill {
    run_with(plan, ScriptedProtocol::Chat, &[]).unwrap()
}

fn plan_of(turns: Vec<Turn>, files: usize) -> Plan {
    Plan { turns, files, checks: 0, context_tokens: 1_000_000, mcp_tools: 0 }
}

#[test]
fn a_seed_gives_one_plan_with_the_stated_mix() {
    let shape = Shape::new("", Work::Ordinary, 300);
    assert_eq!(format!("{:?}", shape.plan(1)), format!("{:?}", shape.plan(1)));
    assert_ne!(format!("{:?}", shape.plan(1)), format!("{:?}", shape.plan(2)));
    for seed in 0..50 {
        let plan = shape.plan(seed);
        assert_eq!((plan.turns[0].actions.len(), plan.files, plan.checks), (300, 150, 90));
        assert!(Shape::ALL.iter().all(|shape| shape.plan(seed).files > 0));
    }
}

#[test]
fn short_sessions_of_each_kind_forget_nothing_and_keep_their_cache() {
    // One request for each step and each turn's end. A subagent adds its call and its report.
    for (name, requests) in
        [("15", 13), ("mcp", 13), ("edits", 13), ("turns", 16), ("subagents", 23), ("working-set", 13)]
    {
        let shape = Shape::ALL.into_iter().find(|shape| shape.name == name).unwrap();
        let bill = run(&Shape { steps: 12, ..shape }.plan(0));
        assert_eq!((bill.requests, bill.repeated_reads, bill.summaries), (requests, 0, 0), "{name}: {bill:?}");
        assert!(bill.tokens_read > bill.tokens_missed, "{name}: {bill:?}");
        assert!(!bill.delegated_inline);
    }
}

#[test]
fn no_input_is_paid_for_twice_on_any_protocol() {
    for protocol in ScriptedProtocol::ALL {
        let bill = run_with(&Shape::new("", Work::Edits, 10).plan(0), protocol, &[]).unwrap();
        assert_eq!(bill.tokens_missed, bill.largest_request_tokens, "{protocol:?}");
    }
}

#[test]
fn a_file_that_has_left_the_request_is_read_again() {
    let actions = (0..40).map(Action::Read).chain([Action::Use(39), Action::Use(0), Action::Use(0)]).collect();
    let plan = plan_of(vec![Turn { pause: Duration::ZERO, actions }], 40);
    let bill = run(&Plan { context_tokens: 64_000, ..plan });
    assert_eq!((bill.files_read_again, bill.repeated_reads), (1, 1), "{bill:?}");
}

#[test]
fn a_pause_longer_than_the_lifetime_loses_the_cache() {
    let turn = |seconds, file| Turn { pause: Duration::from_secs(seconds), actions: vec![Action::Read(file)] };
    let bill = run(&plan_of(vec![turn(0, 0), turn(300, 1)], 2));
    assert!(bill.tokens_missed > bill.largest_request_tokens * 3 / 2, "{bill:?}");
}

#[test]
fn an_action_that_has_no_effect_is_an_error_and_not_a_bill() {
    let actions = vec![Action::Read(0), Action::Wait(Duration::from_secs(1)), Action::Edit { file: 0, line: 0 }];
    let plan = plan_of(vec![Turn { pause: Duration::ZERO, actions }], 1);
    assert_eq!(run(&plan).requests, 4);
    for tool in ["bash", "edit"] {
        let error = run_with(&plan, ScriptedProtocol::Chat, &[tool]).unwrap_err();
        assert_contains(&format!("{error:#}"), "the last call did not have its effect");
    }
}

#[test]
fn tidecode_counts_the_cost_that_the_meter_does() {
    for protocol in ScriptedProtocol::ALL {
        let meter = Meter::new(bill::tariff());
        let script = meter.bill(|request| if request.index < 2 { bash("seq 500") } else { Reply::text("Done") });
        let sandbox = Sandbox::script(script);
        let model = bill::model_config(&plan_of(Vec::new(), 0));
        sandbox
            .speak(protocol)
            .allow_all()
            .configure(json!({ "provider": { PROVIDER: { "models": { MODEL: model } } } }));
        let server = sandbox.serve();
        let path = format!("/session/{}/message", server.create_session());
        server.post(&path, json!({ "parts": [{ "type": "text", "text": "go" }] }));
        let messages = server.get(&path);
        let counted: f64 =
            messages.as_array().unwrap().iter().filter_map(|message| message["info"]["cost"].as_f64()).sum();
        assert!(meter.charges()[2].tokens.read > 0);
        assert!((counted - meter.dollars()).abs() < 1e-9, "{protocol:?}: {counted}, not {}", meter.dollars());
    }
}
