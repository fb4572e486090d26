//! Several nodes on one PostgreSQL database.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::json;

use super::*;
use crate::support::{ADMIN, Events, Gate, Method, Output, Postgres, Process, Role, Sandbox, Signal, own_port};
use crate::support::{assert_contains, wait_for, wait_until};

/// Leaves a line in `log`, and ends once the test has made the file `go`.
const HELD: &str = "echo ran >> log; echo started; until [ -e go ]; do sleep 0.05; done; echo ended >> log";

fn cluster(postgres: Postgres, replies: impl IntoIterator<Item = Reply>) -> Sandbox {
    let mut sandbox = Sandbox::replies(replies);
    let root = sandbox.root.join("workspaces");
    sandbox.self_host_on(postgres).set_env("TIDECODE_WORKSPACE_ROOT", root);
    sandbox
}

/// They start at once, each with a data directory of its own.
fn nodes<const N: usize>(sandbox: &Sandbox) -> [Server; N] {
    let command = |number| {
        let mut command = sandbox.command(&["serve", "--port", &own_port()]);
        command.env("TIDECODE_DATA_DIR", sandbox.root.join(format!("node-{number}")));
        command
    };
    let threads = std::array::from_fn(command).map(|mut it| std::thread::spawn(move || Server::start(&mut it)));
    threads.map(|thread| thread.join().unwrap())
}

fn file(node: &Server, session: &str, name: &str) -> PathBuf {
    PathBuf::from(node.get(&format!("/session/{session}"))["directory"].as_str().unwrap()).join(name)
}

fn health(node: &Server) -> u16 {
    node.send(Method::GET, "/global/health", Value::Null).status
}

/// The process id of the node that holds a claim, which is a part of its name.
fn owner(sandbox: &Sandbox) -> String {
    sandbox.postgres().query("SELECT split_part(owner, '-', 2) FROM sessions")
}

#[test]
#[ignore = "needs PostgreSQL"]
fn any_node_serves_any_request() {
    let asks = Reply::text("May I?").then(bash(HELD));
    let sandbox = cluster(Postgres::shared(), [asks, Reply::text("queued"), Reply::text("x").then(Reply::stall())]);
    let [a, b, c] = nodes(&sandbox);
    let mut everything = c.events("/event");
    everything.find_type("server.connected");
    let session = a.create_session();
    everything.find_type("session.created");
    let mut events = journal(&c, &session);

    b.prompt_async(&session, "go");
    assert_eq!(streamed_text(&until(&mut events, "approval_required")), "May I?");
    let ask = everything.find_type("permission.asked")["properties"]["id"].as_str().unwrap().to_owned();
    a.post(&format!("/permission/{ask}/reply"), json!({ "reply": "once" }));
    assert_eq!(c.send(Method::POST, &format!("/permission/{ask}/reply"), json!({ "reply": "reject" })).status, 404);
    until(&mut events, "command_output");
    c.prompt_async(&session, "then this");
    assert_eq!(owner(&sandbox), b.process.id().to_string());
    sandbox.write(file(&a, &session, "go"), "");
    sandbox.model.request(2);
    a.post(&format!("/session/{session}/abort"), json!({}));

    until(&mut events, "turn_cancelled");
    sandbox.model.wait_for_disconnect(2);
    assert_eq!(history(&a, &session)[..4], ["user: go", "assistant: May I?", "assistant: queued", "user: then this"]);
    let seen = everything.until_type("session.idle").pop().unwrap().id.unwrap();
    Events::open(b.request(Method::GET, "/event").header("last-event-id", seen)).find_type("stream.gap");
    b.delete(&format!("/session/{session}"));
    everything.find_type("session.deleted");
    assert_eq!(sandbox.postgres().query("SELECT count(*) FROM __diesel_schema_migrations"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn connections_do_not_grow_with_sessions() {
    let sandbox = cluster(Postgres::shared(), (0..60).map(|_| Reply::text("x").then(Reply::stall())));
    let [node] = nodes(&sandbox);
    (0..60).for_each(|_| node.prompt_async(&node.create_session(), "go"));
    sandbox.model.request(59);

    let count = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!((2..=10).contains(&sandbox.postgres().query(count).parse().unwrap()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_nodes_turn_is_taken_over_and_its_command_not_run_again() {
    let sandbox = cluster(Postgres::shared(), [bash(HELD), Reply::text("going on"), Reply::text("queued too")]);
    let [mut dead, heir] = nodes(sandbox.allow_all());
    let session = dead.create_session();
    let mut events = journal(&heir, &session);
    dead.prompt_async(&session, "go");
    until(&mut events, "command_output");

    dead.process.kill();
    heir.prompt_async(&session, "while nobody runs it");

    assert_eq!(streamed_text(&until(&mut events, "turn_completed")), "going on");
    assert_eq!(streamed_text(&until(&mut events, "turn_completed")), "queued too");
    assert_contains(&sandbox.model.request(1).texts(Role::Tool)[0], "Interrupted");
    assert_eq!(sandbox.read(file(&heir, &session, "log")), "ran\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_abort_stops_a_prompt_that_still_waits_for_a_silent_node() {
    let sandbox = cluster(Postgres::shared(), [Reply::stall()]);
    let ([node], postgres) = (nodes(&sandbox), sandbox.postgres());
    let session = node.create_session();
    postgres.query("INSERT INTO nodes VALUES ('silent', 'infinity'); UPDATE sessions SET owner = 'silent'");

    node.prompt_async(&session, "go");
    node.post(&format!("/session/{session}/abort"), json!({}));
    postgres.query("DELETE FROM nodes WHERE id = 'silent'");

    until(&mut journal(&node, &session), "turn_cancelled");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_frozen_node_writes_and_starts_nothing_once_its_claim_is_gone() {
    let gate = Gate::new();
    let late = Reply::hold(&gate).then(Reply::text("late")).then(bash("echo late >> log"));
    let sandbox = cluster(Postgres::shared(), [late, Reply::text("taken over"), Reply::text("back")]);
    let [frozen, heir] = nodes(sandbox.allow_all());
    let session = frozen.create_session();
    let mut events = journal(&heir, &session);
    frozen.prompt_async(&session, "go");
    until(&mut events, "step_started");
    sandbox.model.request(0);

    frozen.process.signal(Signal::STOP);
    gate.open();
    assert_eq!(streamed_text(&until(&mut events, "turn_completed")), "taken over");
    frozen.process.signal(Signal::CONT);

    let path = format!("/session/{session}/message");
    wait_until("the node to rejoin", || frozen.send(Method::GET, &path, Value::Null).status == 200);
    frozen.prompt(&session, "again");
    for node in [&frozen, &heir] {
        assert_eq!(history(node, &session), ["user: go", "assistant: taken over", "user: again", "assistant: back"]);
    }
    assert!(!file(&heir, &session, "log").exists());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_wakes_without_its_claim_leaves_the_subagent_alone() {
    let (gate, task) = (Gate::new(), Reply::call("task", json!({ "description": "A job", "prompt": "help" })));
    let helped = Reply::hold(&gate).then(Reply::text("helped"));
    let sandbox = cluster(Postgres::shared(), [task, Reply::stall(), helped, Reply::text("done")]);
    let [frozen, _heir] = nodes(sandbox.allow_all());
    let session = frozen.create_session();
    frozen.prompt_async(&session, "go");
    sandbox.model.request(1);
    frozen.process.signal(Signal::STOP);
    sandbox.model.request(2);

    frozen.process.signal(Signal::CONT);
    sandbox.model.wait_for_disconnect(1);
    let path = format!("/session/{session}/message");
    wait_until("the node to rejoin", || frozen.send(Method::GET, &path, Value::Null).status == 200);
    let mut events = journal(&frozen, &session);
    gate.open();

    until(&mut events, "turn_completed");
    assert_contains(&sandbox.model.request(3).texts(Role::Tool)[0], "helped");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_background_job_keeps_its_session_on_its_node_and_ends_with_it() {
    let job =
        Reply::call("bash", json!({ "command": "flock held sh -c 'touch started; sleep 600'", "background": true }));
    let sandbox = cluster(Postgres::shared(), [job, Reply::text("started"), Reply::text("still here")]);
    let [home, other] = nodes(sandbox.allow_all());
    let session = home.create_session();
    home.prompt(&session, "go");
    let held = file(&other, &session, "held");
    wait_until("the job to start", || held.with_file_name("started").exists());

    other.prompt(&session, "again");
    assert_eq!(owner(&sandbox), home.process.id().to_string());
    other.delete(&format!("/session/{session}"));

    wait_until("the job to end", || std::fs::File::open(&held).unwrap().try_lock().is_ok());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_frozen_in_a_transaction_blocks_no_one() {
    let gate = Gate::new();
    let sandbox = cluster(Postgres::shared(), [Reply::hold(&gate).then(Reply::text("x")), Reply::text("taken over")]);
    let ([frozen, heir], postgres) = (nodes(&sandbox), sandbox.postgres());
    let session = frozen.create_session();
    let mut events = journal(&heir, &session);
    frozen.prompt_async(&session, "go");
    until(&mut events, "step_started");
    // The next append stops here, with its session's row locked, until the test says so.
    postgres.query(
        "CREATE TABLE go (); CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM go) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL; END $$;
        CREATE TRIGGER hold AFTER INSERT ON events EXECUTE FUNCTION hold()",
    );
    gate.open();
    let held = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    wait_until("the append to be held", || postgres.query(held) == "1");

    frozen.process.signal(Signal::STOP);
    postgres.query("INSERT INTO go DEFAULT VALUES");

    assert_eq!(streamed_text(&until(&mut events, "turn_completed")), "taken over");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_draining_node_hands_over_its_turns_and_its_asks() {
    let gate = Gate::new();
    let replies =
        [bash("echo asked >> log"), Reply::hold(&gate).then(read("none")), Reply::text("a"), Reply::text("b")];
    let sandbox = cluster(Postgres::shared(), replies);
    let [mut leaving, heir] = nodes(&sandbox);
    let (parked, running) = (leaving.create_session(), leaving.create_session());
    leaving.prompt_async(&parked, "go");
    let ask = wait_for("the ask", || heir.get("/permission").get(0).cloned());
    leaving.prompt_async(&running, "go");
    sandbox.model.request(1);

    leaving.process.signal(Signal::TERM);
    let parked_owner = format!("SELECT split_part(owner, '-', 2) FROM sessions WHERE id = '{parked}'");
    wait_until("the ask to move", || sandbox.postgres().query(&parked_owner) == heir.process.id().to_string());
    gate.open();
    leaving.process.wait().success();

    let events = until(&mut journal(&heir, &running), "turn_completed");
    assert_eq!((streamed_text(&events).as_str(), of_type(&events, "stream_interrupted").count()), ("a", 0));
    heir.post(&format!("/permission/{}/reply", ask["id"].as_str().unwrap()), json!({ "reply": "once" }));
    until(&mut journal(&heir, &parked), "turn_completed");
    assert_eq!(sandbox.read(file(&heir, &parked, "log")), "asked\n");
    assert_eq!(sandbox.postgres().query("SELECT count(*) FROM nodes"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn turns_wait_for_a_database_that_is_away_and_nobody_takes_them_over() {
    let gate = Gate::new();
    let sandbox = cluster(Postgres::private(), [bash(HELD), Reply::hold(&gate).then(Reply::text("done"))]);
    let (other, postgres) = (sandbox.allow_all().serve(), sandbox.postgres());
    postgres.query("INSERT INTO nodes VALUES ('dead', now())");
    wait_until("the other node to be one that buries", || postgres.query("SELECT count(*) FROM nodes") == "1");
    let runner = sandbox.serve();
    let session = runner.create_session();
    let (mut events, log) = (journal(&other, &session), file(&other, &session, "log"));
    runner.prompt_async(&session, "go");
    until(&mut events, "command_output");
    postgres.query("CREATE TABLE seen AS SELECT epoch FROM sessions");

    postgres.stop("immediate");
    wait_until("requests to be refused", || health(&runner) == 503 && health(&other) == 503);
    let refused = other.send(Method::POST, &format!("/session/{session}/prompt_async"), prompt("refused"));
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    sandbox.write(log.with_file_name("go"), "");
    wait_until("the command to end", || sandbox.read(&log) == "ran\nended\n");
    // As after a long absence, every lease has run out, and the runner is the last to return.
    runner.process.signal(Signal::STOP);
    postgres.start();
    postgres.query("UPDATE nodes SET expires = now() - interval '1 hour'");
    wait_until("the other node to renew", || postgres.query("SELECT count(*) FROM nodes WHERE expires > now()") == "1");
    runner.process.signal(Signal::CONT);
    gate.open();

    let events = until(&mut events, "turn_completed");
    assert_eq!(of_type(&events, "tool_call_completed").next().unwrap()["status"], "completed");
    assert_eq!(history(&other, &session), ["user: go", "assistant: done"]);
    assert_eq!(postgres.query("SELECT count(*) FROM sessions JOIN seen USING (epoch)"), "1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_stops_while_its_database_is_away() {
    let sandbox = cluster(Postgres::private(), [Reply::text("x").then(Reply::stall())]);
    let mut node = Server::start(&mut sandbox.command(&["serve", "--grace", "0"]));
    node.prompt_async(&node.create_session(), "go");
    sandbox.model.request(0);
    sandbox.postgres().stop("fast");
    node.stop().success();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_that_cannot_be_used_is_refused_with_the_cause_and_without_its_password() {
    let sandbox = cluster(Postgres::shared(), []);
    let (url, dead) = (&sandbox.postgres().url, sandbox.dead_url.trim_start_matches("http://"));
    sandbox.serve().stop().success();
    sandbox.postgres().query("INSERT INTO __diesel_schema_migrations (version) VALUES ('0999')");

    for (url, cause) in [
        (url.clone(), "newer tidecode"),
        (url.replace("/test_", "/no_"), "does not exist"),
        (format!("postgres://u:hunter2@{dead}/d"), "that the server is up"),
        (format!("postgres://u:hunter2@x@{dead}/d"), "%40"),
        (format!("postgres://u:hunter2/x@{dead}/d"), "%2F"),
        (format!("postgres://u:hunter2?x@{dead}/d"), "%3F"),
        (format!("postgres://u:hunter2%zz@{dead}/d"), "percent-encode"),
        (format!("postgres://u:hunter2 x@{dead}/d"), "percent-encode"),
        (format!("mysql://u:hunter2@{dead}/d"), "must look like"),
        #[cfg(not(feature = "postgres-tls"))]
        (format!("postgres://u:hunter2@{dead}/d?sslmode=require"), "postgres-tls"),
    ] {
        let run = Output::of(sandbox.command(&["serve"]).env("TIDECODE_DATABASE_URL", url));
        assert_contains(run.failure(), cause);
        assert!(!run.failure().contains("hunter2"), "{}", run.failure());
    }
    assert_eq!(sandbox.postgres().query("SELECT count(*) FROM nodes"), "0");
}

/// `tests/soak/run` makes this go on for minutes, with the same three faults again and again.
#[test]
#[ignore = "needs PostgreSQL"]
fn three_nodes_under_load_lose_nothing_to_a_kill_a_freeze_and_a_restart_of_the_database() {
    const ROUND_SECONDS: u64 = 40;
    let setting = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (seconds, began) = (setting("TIDECODE_SOAK_SECONDS", ROUND_SECONDS), Instant::now());
    let sandbox = cluster(Postgres::private(), []);
    let port = own_port();
    sandbox.provider_options(json!({ "baseURL": format!("http://127.0.0.1:{port}/v1"), "retryDelayMs": 100 }));
    let (mut nodes, postgres) = (nodes::<3>(&sandbox), sandbox.postgres());
    let urls: String = nodes.iter().map(|node| format!(" --node {}", node.url)).collect();
    let (sessions, seed) = (setting("TIDECODE_SOAK_SESSIONS", 12), setting("TIDECODE_SEED", 0));
    let arguments =
        format!("loadtest endure --sessions {sessions} --seconds {seconds} --seed {seed} --model-port {port}{urls}");
    let mut command = sandbox.command(&arguments.split(' ').collect::<Vec<_>>());
    let mut load = Process::spawn(command.env("TIDECODE_SERVER_TOKEN", ADMIN.1));
    let wait_for_nodes =
        |count: &str| wait_until("the nodes' rows", || postgres.query("SELECT count(*) FROM nodes") == count);
    // So that there is always something to take over.
    let freeze_at_work = |node: &Server| {
        let claims =
            format!("SELECT count(*) FROM sessions WHERE busy AND owner LIKE 'tidecode-{}-%'", node.process.id());
        wait_until("the node to run a turn", || {
            node.process.signal(Signal::STOP);
            let is_at_work = postgres.query(&claims) != "0";
            if !is_at_work {
                node.process.signal(Signal::CONT);
            }
            is_at_work
        });
    };

    for round in (0..).take_while(|round| *round == 0 || began.elapsed().as_secs() + ROUND_SECONDS < seconds) {
        let (killed, frozen) = (round % 3, (round + 1) % 3);
        freeze_at_work(&nodes[killed]);
        nodes[killed].process.kill();
        wait_for_nodes("2");
        nodes[killed] = sandbox.serve_on(nodes[killed].url.rsplit(':').next().unwrap());
        freeze_at_work(&nodes[frozen]);
        wait_for_nodes("2");
        nodes[frozen].process.signal(Signal::CONT);
        wait_for_nodes("3");
        postgres.stop(["immediate", "fast"][round % 2]);
        wait_until("requests to be refused", || nodes.iter().all(|node| health(node) == 503));
        postgres.start();
        wait_until("the nodes to be back", || nodes.iter().all(|node| health(node) == 200));
    }

    println!("{}", load.wait().success());
    assert_eq!(postgres.query("SELECT count(*) FROM sessions WHERE busy"), "0");
}
