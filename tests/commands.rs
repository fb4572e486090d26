//! The commands that look after sessions and the installation.

use serde_json::{Value, json};

use crate::support::{Output, Reply, Sandbox, assert_contains, echo};

#[track_caller]
fn json_of(sandbox: &Sandbox, args: &[&str]) -> Value {
    let output = sandbox.run(&[args, &["--output-format", "json"]].concat());
    assert_eq!(output.success().lines().count(), 1);
    output.json()
}

fn ids(sandbox: &Sandbox) -> Vec<String> {
    let list = sandbox.run(&["session", "list", "--all"]);
    list.success().lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

#[test]
fn commands_about_the_program_open_nothing() {
    let sandbox = Sandbox::bare();
    assert_eq!(sandbox.run(&["version"]).success(), sandbox.run(&["--version"]).success());
    assert_contains(sandbox.run(&["completions", "bash"]).success(), "--older-than");
    assert_eq!(json_of(&sandbox, &["debug", "paths"])["data"], json!(sandbox.data));
    assert_eq!(json_of(&sandbox, &["status"])["server"], "not running");
    assert!(!sandbox.data.exists());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = Sandbox::bare();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = sandbox.command(&["completions", "zsh"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &b""[..]));
}

#[test]
fn chats_are_created_and_listed() {
    let sandbox = echo();
    assert_eq!(sandbox.run(&["chat", "list"]).success(), "");
    let first = sandbox.run(&["chat", "create"]).success().trim().to_owned();
    let second = json_of(&sandbox, &["chat", "create", "-m", "mock/scripted"])["id"].as_str().unwrap().to_owned();
    sandbox.run(&["-p", "Hello", "--chat", &second]).success();
    let list = format!("{second}  Hello       mock::scripted\n{first}  (untitled)  -\n");
    assert_eq!(sandbox.run(&["chat", "list"]).success(), list);

    let mut chat = json_of(&sandbox, &["chat", "list"])["chats"][1].take();
    assert!(chat["created_at"].take().as_str().unwrap().parse::<jiff::Timestamp>().is_ok());
    assert_eq!(
        chat,
        json!({ "id": first, "title": null, "model": null, "permission_mode": "ask", "created_at": null })
    );
}

#[test]
fn sessions_are_listed_searched_exported_and_deleted() {
    let sandbox = echo();
    assert_contains(sandbox.run(&["export"]).failure(), "no session");
    sandbox.run(&["run", "--title", "Red \u{1b}[31m\nalert", "Where is the 100% Walrus?"]).success();
    sandbox.run(&["run", "Something else"]).success();
    let [other, walrus] = <[String; 2]>::try_from(ids(&sandbox)).unwrap();
    assert!(!sandbox.run(&["session", "list"]).success().contains('\u{1b}'));
    assert_eq!(sandbox.run(&["session", "list", "--limit", "1"]).success().lines().count(), 1);
    assert_eq!(Output::of(sandbox.command(&["session", "list"]).current_dir(&sandbox.home)).success(), "");

    let found = sandbox.run(&["session", "search", "100% walrus"]);
    assert!(found.success().starts_with(&walrus) && found.stdout.lines().count() == 1, "{found:?}");
    assert_contains(&found.stdout, "100% Walrus");
    assert_eq!(sandbox.run(&["session", "search", "seal"]).success(), "");

    let export = sandbox.run(&["export"]).json();
    assert_eq!(
        (&export["session"]["id"], &export["messages"][1]["parts"][1]["text"]),
        (&json!(other), &json!("re: Something else"))
    );
    assert_eq!(sandbox.run(&["export", &walrus]).json()["session"]["id"], walrus);

    assert_contains(sandbox.run(&["session", "delete", &walrus, "ses_typo"]).failure(), "ses_typo");
    assert_eq!(ids(&sandbox).len(), 2);
    sandbox.run(&["session", "delete", &walrus]).success();
    assert_eq!(ids(&sandbox), [other]);
}

#[test]
fn prune_spares_what_is_new_busy_elsewhere_or_has_a_busy_child() {
    let sandbox = Sandbox::script(|_| Reply::stall());
    sandbox.write("other/file", "");
    let server = sandbox.serve();
    let [idle, busy, parent] = [(); 3].map(|()| server.create_session());
    let child = server.post("/session", json!({ "parentID": parent }));
    let away = server.post("/session?directory=other", Value::Null)["id"].clone();
    server.prompt_async(&busy, "Go");
    server.prompt_async(child["id"].as_str().unwrap(), "Go");

    let prune =
        |args: &[&str]| json_of(&sandbox, &[&["session", "prune", "--older-than"], args].concat())["deleted"].take();
    assert_eq!(prune(&["1h"]), json!([]));
    assert_eq!(prune(&["0s", "--dry-run", "--all"]), json!([away, idle]));
    assert_eq!(prune(&["0s"]), json!([idle]));
    assert_eq!(ids(&sandbox).len(), 3);
    for age in ["--older-than=30", "--older-than=-1d", "--older-than=soon"] {
        assert_eq!(sandbox.run(&["session", "prune", age]).code, Some(2));
    }
}

#[test]
fn a_backup_of_a_running_server_can_be_restored() {
    let mut sandbox = echo();
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "Keep this");
    let restored = sandbox.root.join("restored");
    std::fs::create_dir(&restored).unwrap();
    assert_contains(sandbox.run(&["backup", "../restored/tidecode.db"]).success(), "bytes");
    sandbox.run(&["--attach", "backup", "it's here.db"]).success();
    assert!(sandbox.path("it's here.db").exists());

    sandbox.write("precious", "mine");
    assert_contains(sandbox.run(&["backup", "precious"]).failure(), "exists");
    assert_eq!(sandbox.read("precious"), "mine");
    assert_contains(sandbox.run(&["backup", "no/such/folder"]).failure(), "no/such/folder");

    let export = sandbox.run(&["export"]).json();
    assert_eq!(sandbox.set_env("TIDECODE_DATA_DIR", restored).run(&["export", &session]).json(), export);
}

#[test]
fn status_finds_the_running_server() {
    let sandbox = echo();
    let mut server = sandbox.serve();
    server.prompt(&server.create_session(), "Go");
    let status = json_of(&sandbox, &["status"]);
    assert_eq!(
        (&status["url"], &status["sessions"], &status["pid"]),
        (&json!(server.url), &json!(1), &json!(server.process.id()))
    );
    server.process.kill();
    assert_contains(sandbox.run(&["status"]).success(), "not running");
    assert_contains(sandbox.run(&["status", "--attach"]).failure(), "cannot reach");
}

#[test]
fn doctor_names_what_is_wrong() {
    let sandbox = echo();
    let report = sandbox.run(&["doctor"]);
    for subject in ["config", "database", "providers", "model", "commands", "agents", "plugins", "skills"] {
        assert!(report.success().lines().any(|line| line.split_whitespace().take(2).eq(["ok", subject])), "{report:?}");
    }

    let failed = |cause: &str| {
        let report = sandbox.run(&["doctor"]);
        assert!(
            report.code == Some(1)
                && report.stdout.lines().any(|line| line.starts_with("fail") && line.contains(cause)),
            "{report:?}"
        );
    };
    sandbox.provider_options(json!({ "baseURL": sandbox.dead_url }));
    failed("cannot be reached");
    sandbox.configure(json!({ "model": "nobody/none", "plugins": ["absent"] }));
    failed("nobody");
    failed("absent");
    sandbox.configure(json!({ "exec": { "provider": "e2b" } }));
    failed("e2b has no key");
    sandbox.write(sandbox.config.join("config.json"), "{\n  \"model\": }");
    failed("config.json: line 2");
}

#[test]
fn init_saves_only_once_confirmed_and_debug_config_shows_the_source() {
    let sandbox = echo();
    sandbox.configure(json!({ "model": null }));
    let model = || json_of(&sandbox, &["debug", "config"])["config"]["model"].take();
    for input in ["", "1\n", "1\nn\n"] {
        sandbox.run_with_stdin(&["init"], input).success();
    }
    assert_contains(sandbox.run_with_stdin(&["init"], "9\ny\n").failure(), "nothing was saved");
    assert_eq!(model(), Value::Null);

    assert_contains(sandbox.run_with_stdin(&["init"], "1\r\nY\r\n").success(), "1. mock/scripted");
    assert_eq!(model(), "mock/scripted");
    let shown = sandbox.run(&["debug", "config"]);
    assert_contains(shown.success(), "model = \"mock/scripted\"  (saved settings)");
    assert_contains(&shown.stdout, "config.json)");
    assert!(!shown.stdout.contains("scripted-key"));

    sandbox.shell("echo '#!/bin/sh' > notes && chmod +x notes && $BINARY plugin install notes --from notes").success();
    assert_contains(sandbox.run_with_stdin(&["init"], "\nother\ny\n").failure(), "no plugin `other`");
    assert_contains(sandbox.run_with_stdin(&["init"], "\n1\nyes\n").success(), "1. notes");
    assert_eq!(json_of(&sandbox, &["debug", "config"])["config"]["plugins"], json!(["notes"]));
    assert_eq!(model(), "mock/scripted");
}
