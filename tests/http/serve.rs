//! Starting and stopping a server, attaching to it, and its log.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::texts;
use crate::support::{
    BINARY, Gate, Method, Output, Reply, Response, Sandbox, Server, Signal, assert_contains, bash, is_running,
    own_port, wait_until,
};

fn log(sandbox: &Sandbox) -> String {
    fs::read_to_string(sandbox.data.join("logs/tidecode.log")).unwrap_or_default()
}

#[test]
fn serve_says_where_it_listens_and_cleans_up_however_it_is_stopped() {
    let sandbox = Sandbox::bare();
    let listen = sandbox.data.join("listen.json");
    let stops: [fn(&Server); 3] = [
        |server| server.process.signal(Signal::TERM),
        |server| server.process.signal(Signal::INT),
        |server| assert_eq!(server.post("/global/dispose", Value::Null), true),
    ];
    for stop in stops {
        // With no arguments, and no terminal.
        let mut server = Server::start(&mut sandbox.command(&[]));
        let (url, token) = (server.url.clone(), server.token.clone());
        assert_eq!(
            serde_json::from_str::<Value>(&sandbox.read(&listen)).unwrap(),
            json!({ "base_url": url, "token": token })
        );
        assert_eq!(fs::metadata(&listen).unwrap().permissions().mode() & 0o777, 0o600);
        let _stream = server.events("/event");
        stop(&server);
        let banner = format!(
            "tidecode: listening on {url}\ntidecode: token {token}\ntidecode: console {url}/?auth_token={token}\n"
        );
        assert_eq!(server.process.wait().success(), banner);
        assert!(!listen.exists());
    }
}

#[test]
fn a_step_under_way_gets_its_grace_period() {
    let gate = Gate::new();
    let sandbox = Sandbox::replies([Reply::hold(&gate).then(Reply::text("In time"))]);
    let mut server = Server::start(&mut sandbox.command(&["serve", "--grace", "600"]));
    let session = server.create_session();
    server.prompt_async(&session, "Go");
    sandbox.model.request(0);
    server.process.signal(Signal::TERM);
    wait_until("the shutdown to begin", || log(&sandbox).contains("shutting down"));
    gate.open();
    server.process.wait().success();
    assert_eq!(texts(&sandbox.serve(), &session), ["Go", "In time"]);
}

#[test]
fn a_request_that_waits_for_a_turn_is_told_of_the_shutdown_and_can_be_sent_again() {
    let sandbox = Sandbox::replies([Reply::stall(), Reply::text("At last")]);
    let mut server = Server::start(&mut sandbox.command(&["serve", "--grace", "0"]));
    let path = format!("/session/{}/message", server.create_session());
    let body = json!({ "messageID": "msg_mine", "parts": [{ "type": "text", "text": "Go" }] });
    let request = server.request(Method::POST, &path).json(&body);
    let waiting = std::thread::spawn(|| Response::of(request));
    sandbox.model.request(0);
    server.stop().success();
    let answer = waiting.join().unwrap();
    assert_eq!((answer.status, &answer.json()["name"]), (503, &json!("UnavailableError")));
    assert_contains(&answer.text, "msg_mine");
    assert_eq!(super::text_of(&sandbox.serve().post(&path, body)), "At last");
}

#[test]
fn a_second_signal_cuts_the_grace_period_short_and_still_ends_commands() {
    let sandbox = Sandbox::replies([bash("echo $$ > pid; sleep 600")]);
    let mut server = Server::start(&mut sandbox.allow_all().command(&["serve", "--grace", "600"]));
    server.prompt_async(&server.create_session(), "Go");
    let command = sandbox.process_id("pid");
    server.process.signal(Signal::INT);
    wait_until("the shutdown to begin", || log(&sandbox).contains("shutting down"));
    server.stop().success();
    wait_until("the command to end", || !is_running(command));
}

#[test]
fn a_supplied_token_reaches_no_output_log_or_command() {
    let mut sandbox = Sandbox::replies([bash("env"), Reply::text("Done")]);
    sandbox.set_env("TIDECODE_AUTH_TOKEN", "my-own-secret").set_env("TIDECODE_LOG_LEVEL", "TRACE");
    let mut server = sandbox.allow_all().serve();
    server.get("/session?auth_token=my-own-secret");
    server.prompt(&server.create_session(), "Go");
    let output = server.stop();
    assert_contains(&log(&sandbox), "path=\"/session\"");
    assert_contains(&sandbox.model.request(1).results()[0], "HOME=");
    for text in [output.stdout, output.stderr, log(&sandbox), sandbox.model.request(1).results().concat()] {
        assert!(!text.contains("my-own-secret"), "{text}");
    }
}

#[test]
fn the_older_name_of_the_token_still_works() {
    let mut sandbox = Sandbox::bare();
    let mut server = sandbox.set_env("TINYCODE_SERVER_PASSWORD", "older").spawn(&["serve"]);
    let url = server.line().rsplit(' ').next().unwrap().to_owned();
    server.wait_for_stderr("deprecated");
    Output::of(sandbox.command(&["--server", &url, "chat", "list"]).env("TIDECODE_SERVER_TOKEN", "older")).success();
}

#[test]
fn a_second_server_is_refused_until_the_first_dies_and_commands_run_beside_it() {
    let sandbox = Sandbox::bare();
    let mut server = sandbox.serve();
    let listen = sandbox.read(sandbox.data.join("listen.json"));
    assert_contains(sandbox.run(&["serve"]).failure(), "--attach");
    let chat = sandbox.run(&["chat", "create"]).success().trim().to_owned();
    assert_eq!(server.get("/session")[0]["id"], chat);
    assert_eq!(sandbox.read(sandbox.data.join("listen.json")), listen);

    server.process.kill();
    assert_eq!(sandbox.serve().get("/session")[0]["id"], chat);
}

#[test]
fn a_port_that_was_asked_for_and_is_taken_is_an_error() {
    let sandbox = Sandbox::bare();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    assert_contains(
        Output::of(sandbox.command(&["serve"]).env("TIDECODE_PORT", &port)).failure(),
        &format!("127.0.0.1:{port}"),
    );
    assert_contains(Output::of(sandbox.command(&["serve"]).env("TIDECODE_PORT", "http")).failure(), "TIDECODE_PORT");
    assert!(!sandbox.data.join("listen.json").exists());
}

#[test]
fn the_default_port_gives_way_when_it_is_taken() {
    let held = std::net::TcpListener::bind("127.0.0.1:4096");
    let mut sandbox = Sandbox::bare();
    let server = sandbox.remove_env("TIDECODE_PORT").serve();
    assert!(held.is_err() || !server.url.ends_with(":4096"), "{}", server.url);
    assert_eq!(server.get("/global/health")["healthy"], true);
}

#[test]
fn the_server_s_model_goes_to_new_sessions_and_an_unknown_provider_is_named_at_the_start() {
    let sandbox = Sandbox::replies([Reply::text("Hi")]);
    let mut server = Server::start(&mut sandbox.command(&["serve", "-m", "mock/other"]));
    server.prompt(&server.create_session(), "Go");
    assert_eq!(sandbox.model.request(0).json()["model"], "other");
    server.stop().success();
    let mut server = Server::start(&mut sandbox.command(&["serve", "-m", "mokc/other"]));
    assert_contains(&server.stop().stderr, "there is no provider `mokc`");
}

#[test]
fn the_descriptor_limit_is_raised() {
    let sandbox = Sandbox::bare();
    let server = Server::start(sandbox.program("bash").args(["-c", "ulimit -Sn 100 && exec \"$0\" serve", BINARY]));
    let streams: Vec<_> = (0..150).map(|_| server.events("/event")).collect();
    let session = server.create_session();
    for mut stream in streams {
        assert_eq!(stream.find_type("session.created")["properties"]["sessionID"], session);
    }
    wait_until("the connections to close", || super::metric(&server, "tidecode_http_connections") < 5.0);
}

#[test]
fn an_attached_command_is_only_a_client() {
    let sandbox = Sandbox::replies([Reply::text("From the server")]);
    let server = sandbox.serve();
    assert_eq!(sandbox.run(&["-p", "Hi", "--attach"]).success(), "From the server\n");
    let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();

    let elsewhere = sandbox.root.join("unused");
    let command = |args: &[&str], variables: &[(&str, &str)]| {
        Output::of(sandbox.command(args).env("TIDECODE_DATA_DIR", &elsewhere).envs(variables.iter().copied()))
    };
    let (url, token) = (server.url.as_str(), server.token.as_str());
    for output in [
        command(
            &["--server", url, "chat", "list"],
            &[("TIDECODE_SERVER_TOKEN", token), ("HTTP_PROXY", &sandbox.dead_url)],
        ),
        command(&["chat", "list"], &[("TIDEBREAK_SERVER_URL", &format!("{url}/")), ("TIDEBREAK_SERVER_TOKEN", token)]),
        command(
            &["chat", "list", "--server", url, "--server-token-env", "T"],
            &[("T", token), ("TIDECODE_SERVER_URL", &sandbox.dead_url)],
        ),
    ] {
        assert_contains(output.success(), &session);
    }
    assert_contains(command(&["--server", url, "chat", "list"], &[]).failure(), "TIDECODE_SERVER_TOKEN");
    assert_contains(command(&["--server", &sandbox.dead_url, "chat", "list"], &[]).failure(), "cannot reach");
    assert_contains(command(&["--server", "localhost:1", "chat", "list"], &[]).failure(), "http://HOST:PORT");
    assert_contains(command(&["--attach", "chat", "list"], &[]).failure(), "tidecode serve");
    assert!(!elsewhere.exists());

    let from_home =
        |args: &[&str]| Output::of(sandbox.command(args).args(["session", "list"]).current_dir(&sandbox.home));
    assert_eq!(from_home(&["--attach"]).success(), "");
    assert_contains(from_home(&["--attach", "--server-dir", "."]).success(), &session);
}

#[test]
fn flags_that_conflict_are_usage_errors() {
    let mut sandbox = Sandbox::bare();
    let url = sandbox.dead_url.clone();
    let check = |sandbox: &Sandbox, args: &[&str], cause| {
        let output = sandbox.run(args);
        assert_contains(output.failure(), cause);
        assert_eq!(output.code, Some(2), "{args:?}");
    };
    check(&sandbox, &["--attach", "chat", "list", "--server", &url], "conflicts with --server");
    check(&sandbox, &["--attach", "status", "--server-token-env", "T"], "needs --server");
    check(&sandbox, &["--server", &url, "--server-token-env", "UNSET", "status"], "is not set");
    check(&sandbox, &["serve", "--attach"], "is a server itself");
    check(&sandbox, &["serve", "--server", &url], "is a server itself");
    assert!(!sandbox.data.exists());

    sandbox.set_env("TIDECODE_SERVER_URL", &url);
    check(&sandbox, &["--attach", "chat", "list"], "conflicts with TIDECODE_SERVER_URL");
    assert_eq!(sandbox.serve().send(Method::GET, "/global/health", Value::Null).json()["healthy"], true);
}

#[test]
fn an_attached_command_outlives_a_crash_of_its_server() {
    let mut sandbox = Sandbox::replies([Reply::text("Lost").then(Reply::stall()), Reply::text("Whole")]);
    let port = own_port();
    let mut server = sandbox.set_env("TIDECODE_AUTH_TOKEN", "lasting").serve_on(&port);
    let mut run = sandbox.spawn(&["-p", "Go", "--attach", "--output-format", "json"]);
    run.json_until(|frame| frame["event"]["text"] == "Lost");
    server.process.kill();

    let _server = sandbox.serve_on(&port);
    assert_contains(run.wait().success(), "Whole");
}

#[test]
fn spans_go_to_a_rotated_file_or_to_stderr_as_json() {
    let mut sandbox = Sandbox::script(|request| match request.results().len() {
        0 => Reply::call("glob", json!({ "pattern": "*" })),
        _ => Reply::text("Done"),
    });
    let logs = sandbox.data.join("logs");
    sandbox.write(logs.join("tidecode.log"), vec![b'\n'; 8 << 20]);
    for age in 1..=3 {
        sandbox.write(logs.join(format!("tidecode.log.{age}")), age.to_string());
    }
    let mut server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "Go");
    server.stop().success();
    let text = log(&sandbox);
    let of_turn: Vec<_> = text.lines().filter(|line| line.contains(&session)).collect();
    let within = |span| of_turn.iter().filter(|line| line.contains(span) && line.contains(" ms=")).count();
    // One line each for the call, the two steps and the turn.
    assert_eq!((["call{", "step{", "turn{"].map(within), of_turn.len()), ([1, 3, 4], 4), "{text}");
    assert_eq!((fs::read_dir(&logs).unwrap().count(), sandbox.read(logs.join("tidecode.log.3")).as_str()), (4, "2"));

    fs::remove_dir_all(&logs).unwrap();
    let mut server = sandbox.set_env("TIDECODE_LOG", "stderr").serve();
    server.prompt(&server.create_session(), "Go");
    let lines: Vec<Value> = server.stop().stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["span"]["name"] == "turn"), "{lines:?}");
    assert!(!logs.exists());
}
