use serde_json::{Value, json};

use super::*;

pub const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/mcp_server.sh");

pub fn server(faults: &[&str]) -> Value {
    json!({ "command": "bash", "args": ([&[SCRIPT], faults].concat()) })
}

fn echo(agent: &Agent, name: &str) -> String {
    agent.call(&format!("mcp__{name}__echo"), json!({ "text": "hi" }))
}

#[test]
fn sessions_share_one_connection_and_get_each_kind_of_result() {
    let agent = Agent::with(json!({ "mcp": { "a": server(&[]), "off": { "command": "x", "enabled": false } } }));
    assert!(!agent.path("mcp.pids").exists(), "a server was started before anything needed it");
    assert_eq!(echo(&agent, "a"), "hi");
    assert_contains(&agent.call_in(&agent.server.create_session(), "mcp__a__refuse", json!({})), "not today");
    agent.call("mcp__a__picture", json!({}));
    assert!(agent.model.requests().last().unwrap().contains("data:image/gif;base64,R0lGODlh"));
    assert_eq!(agent.read("mcp.pids").lines().count(), 1);
    let status = agent.server.get("/mcp");
    assert_eq!([&status["a"]["status"], &status["off"]["status"]], ["connected", "disabled"]);
    assert_eq!(agent.server.get("/mcp/status"), status);

    let first = agent.process_id("mcp.pids");
    assert_eq!(agent.server.post("/mcp/a/reconnect", Value::Null), true);
    assert!(!is_running(first) && is_running(agent.process_id("mcp.pids")));
    assert_eq!(agent.server.send(Method::POST, "/mcp/none/reconnect", Value::Null).status, 404);
}

#[test]
fn a_changed_tool_list_reaches_the_model() {
    let agent = Agent::with(json!({ "mcp": { "a": server(&[]) } }));
    agent.call("mcp__a__grow", json!({}));
    wait_until("the new tool", || {
        agent.offered();
        agent.model.requests().last().unwrap().contains("new or have changed; see mcp_find: mcp__a__grown")
    });
    assert_eq!(agent.call("mcp__a__grown", json!({})), "called grown");
}

#[test]
fn servers_that_hang_crash_or_flood_leave_other_tools_working() {
    let (mut hung, mut crashing) = (server(&["hang"]), server(&["crash"]));
    hung["timeout"] = json!(300);
    crashing["env"] = json!({ "LOGIN_TOKEN": "hunter2-hunter2" });
    let missing = json!({ "command": "no-such-program" });
    let agent = Agent::with(
        json!({ "mcp": { "hung": hung, "crash": crashing, "missing": missing, "loud": server(&["flood"]) } }),
    );
    assert_eq!(agent.bash("echo hi"), "hi\n");
    assert_eq!(echo(&agent, "loud"), "hi");
    let status = agent.server.get("/mcp");
    for (name, error) in [
        ("hung", "did not answer within 300 ms"),
        ("crash", "exited with code 3; its stderr ends with: cannot log in with [hidden]"),
        ("missing", "cannot start no-such-program"),
    ] {
        assert_eq!(status[name]["status"], "failed");
        assert_contains(status[name]["error"].as_str().unwrap(), error);
    }
    let output = agent.run(&["run", "hello"]);
    assert_contains(&output.stderr, "cannot start no-such-program");
    assert_eq!(output.success(), "no call\n");
    let running = || agent.read("mcp.pids").lines().filter(|pid| is_running(pid.parse().unwrap())).count();
    wait_until("all but the server's working one to end", || running() == 1);
}

#[test]
fn a_server_that_dies_in_a_call_fails_it_once_and_is_started_again() {
    let agent = Agent::with(json!({ "mcp": { "a": server(&[]) } }));
    assert_contains(&agent.call("mcp__a__die", json!({})), "broke during the call");
    assert_eq!(echo(&agent, "a"), "hi");
    assert_eq!(agent.read("mcp.pids").lines().count(), 2);
}

#[test]
fn a_call_that_times_out_or_is_cancelled_is_withdrawn_from_the_server() {
    let mut quick = server(&[]);
    quick["timeout"] = json!(3000);
    let agent = Agent::with(json!({ "mcp": { "quick": quick, "patient": server(&[]) } }));
    agent.start("mcp__patient__stall", json!({}));
    let patient = agent.process_id("stalled");
    agent.server.post(&format!("/session/{}/abort", agent.session), json!({}));
    assert_eq!(agent.process_id("cancelled"), patient);
    assert_contains(&agent.call("mcp__quick__stall", json!({})), "did not answer within 3000 ms");
    wait_until("the second withdrawal", || agent.process_id("cancelled") != patient);
    assert_eq!(echo(&agent, "quick"), "hi");
}

#[test]
fn no_server_outlives_tidecode_even_one_that_ignores_eof() {
    let mut agent = Agent::with(json!({ "mcp": { "a": server(&["linger"]) } }));
    assert_eq!(agent.run(&["run", &order("mcp__a__echo", json!({ "text": "hi" }))]).success(), "hi\n");
    wait_for_exit(agent.process_id("mcp.pids"));
    echo(&agent, "a");
    agent.server.process.kill();
    wait_for_exit(agent.process_id("mcp.pids"));
}

#[test]
fn every_tool_gets_a_valid_and_unique_name() {
    let long = "x".repeat(89);
    let own = ["a.b".to_owned(), "a/b".into(), "a_b".into(), format!("{long}1"), format!("{long}2"), "t__echo".into()];
    let faults = own.each_ref().map(|name| format!("tool:{name}"));
    let agent =
        Agent::with(json!({ "mcp": { "s": server(&faults.each_ref().map(String::as_str)), "s__t": server(&[]) } }));
    let names: Vec<_> = agent.offered().into_iter().filter(|name| name.starts_with("mcp__")).collect();
    assert_eq!(names.iter().collect::<std::collections::BTreeSet<_>>().len(), 7 + own.len() + 7);
    for name in &names {
        assert!(name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "{name}");
    }
    for (name, own) in names[7..].iter().zip(own) {
        assert_eq!(agent.call(name, json!({})), format!("called {own}"));
    }
}

#[test]
fn a_server_inherits_only_the_secrets_that_are_forwarded_by_name() {
    let mut sandbox = obedient();
    for name in ["OPENAI_API_KEY", "GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "TIDECODE_SERVER_TOKEN"] {
        sandbox.set_env(name, "secret-value");
    }
    let mut config = server(&[]);
    (config["env_from"], config["env"]) = (json!(["ACME_TOKEN"]), json!({ "SET_TOKEN": "given" }));
    sandbox.set_env("ACME_TOKEN", "forwarded").allow_all().configure(json!({ "mcp": { "a": config } }));
    let env = Agent::in_sandbox(sandbox).call("mcp__a__env", json!({}));
    assert!(
        env.contains("ACME_TOKEN=forwarded") && env.contains("SET_TOKEN=given") && !env.contains("secret-"),
        "{env}"
    );
}

#[test]
fn a_slow_server_whose_tools_are_known_delays_only_its_own_calls() {
    let sandbox = obedient();
    sandbox.allow_all().configure(json!({ "mcp": { "slow": server(&["gated"]) } }));
    let gate = sandbox.write("open", "");
    sandbox.run(&["run", "hello"]).success();
    std::fs::remove_file(gate).unwrap();

    let agent = Agent::in_sandbox(sandbox);
    assert!(agent.offered().contains(&"mcp__slow__echo".to_owned()));
    agent.start("mcp__slow__echo", json!({ "text": "late" }));
    agent.model.request(2);
    agent.write("open", "");
    assert_eq!(agent.result(), "late");
}

#[test]
fn a_projects_mcp_json_counts_once_trusted_and_never_in_safe_mode() {
    let sandbox = obedient();
    sandbox.write(".mcp.json", json!({ "mcpServers": { "a": { "command": format!("bash '{SCRIPT}'") } } }).to_string());
    for args in [&["run", "hello"][..], &["mcp-server", "list"], &["run", "--trust", "--safe-mode", "hello"]] {
        sandbox.run(args).success();
    }
    assert!(!sandbox.path("mcp.pids").exists());
    let call = order("mcp__a__echo", json!({ "text": "trusted" }));
    assert_eq!(sandbox.run(&["run", "--trust", "--dangerously-skip-permissions", &call]).success(), "trusted\n");
}

#[test]
fn sessions_that_come_and_go_leave_one_server_process() {
    let agent = Agent::with(json!({ "mcp": { "a": server(&[]) } }));
    for _ in 0..20 {
        let session = agent.server.create_session();
        assert_eq!(agent.call_in(&session, "mcp__a__echo", json!({ "text": "hi" })), "hi");
        agent.server.delete(&format!("/session/{session}"));
    }
    assert_eq!(agent.read("mcp.pids").lines().count(), 1);
}
