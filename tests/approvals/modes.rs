//! Where a session's mode comes from.

use super::*;

#[test]
fn the_first_approval_offers_auto_and_the_project_keeps_it() {
    let sandbox = obedient();
    let server = sandbox.serve();
    let desk = Desk::new(&server, json!({}));
    assert_eq!(desk.start(&[write("a", "a"), write("b", "b")]).choices().last().unwrap()["scope"], "auto");
    desk.approve(json!("auto")).finishes_unasked();
    assert_eq!(desk.summary()["settings"]["mode"], "auto");
    assert_eq!(Desk::new(&server, json!({})).summary()["settings"]["mode"], "auto");
    assert_eq!(Desk::new(&server, json!({ "mode": "ask" })).summary()["settings"]["mode"], "ask");

    let output = sandbox.run(&["run", &json!([write("c", "c")]).to_string()]);
    assert_contains(&output.stderr, "this session starts in permission mode auto");
    assert!(sandbox.path("c").exists());

    sandbox.run(&["permissions", "remove", "mode auto"]).success();
    assert_eq!(Desk::new(&server, json!({})).summary()["settings"]["mode"], Value::Null);
}

#[test]
fn config_sets_the_mode_and_a_project_needs_trust_for_that() {
    let sandbox = obedient();
    let writes = |name: &str, flags: &[&str]| {
        sandbox.run(&[&["run", &json!([write(name, "x")]).to_string()], flags].concat()).success();
        sandbox.path(name).exists()
    };
    sandbox.write("tidecode.json", r#"{"permission_mode": "allow"}"#);
    assert!(!writes("a", &[]));
    assert!(writes("b", &["--trust"]));
    sandbox.configure(json!({ "permission_mode": "auto" }));
    assert!(writes("c", &[]));
    assert!(!writes("d", &["--permission-mode", "ask"]));
    sandbox.configure(json!({ "permission_mode": "always" }));
    assert_contains(sandbox.run(&["run", "go"]).failure(), "permission_mode");
}

#[test]
fn the_flag_works_on_every_command_that_starts_a_session() {
    let sandbox = obedient();
    let id = sandbox.run(&["chat", "create", "--permission-mode", "plan"]).success().trim().to_owned();
    let server = Server::start(&mut sandbox.command(&["serve", "--permission-mode", "allow"]));
    assert_eq!(Desk { server: &server, id }.summary()["settings"]["mode"], "plan");
    assert_eq!(Desk::new(&server, json!({})).summary()["settings"]["mode"], "allow");

    let mut editor = sandbox.spawn(&["acp", "--permission-mode", "auto"]);
    let call = |id, method, params| json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
    editor.send(call(1, "initialize", json!({ "protocolVersion": 1 })));
    editor.json_line();
    editor.send(call(2, "session/new", json!({ "cwd": sandbox.project, "mcpServers": [] })));
    assert_eq!(editor.json_until(|line| line["id"] == 2).pop().unwrap()["result"]["modes"]["currentModeId"], "auto");

    assert_contains(sandbox.run(&["--add-dir", "."]).failure(), "these flags are for a single turn");
    assert_contains(sandbox.run(&["--effort", "high"]).failure(), "the terminal UI needs a terminal");
}

#[test]
fn auto_asks_and_names_the_cause_where_no_probe_has_seen_commands_confined() {
    let mut sandbox = obedient();
    let asks = |sandbox: &Sandbox| {
        let output = sandbox.run(&["run", "--permission-mode", "auto", &json!([bash(": > ran")]).to_string()]);
        assert!(!sandbox.path("ran").exists());
        output.stderr
    };
    let programs = sandbox.root.join("programs");
    sandbox.set_env("PATH", &programs).configure(json!({ "shell": "/bin/sh" }));
    let calls = json!([bash("/bin/touch ran")]).to_string();
    let rejected = |sandbox: &Sandbox| sandbox.run(&["run", "--permission-mode", "auto", &calls]).stderr;
    assert_contains(&rejected(&sandbox), "install the package `bubblewrap`");

    // It starts what it is given, and confines nothing.
    let impostor = sandbox
        .write(programs.join("bwrap"), "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\"\n");
    std::fs::set_permissions(impostor, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert_contains(&rejected(&sandbox), "a probe could write outside the project");
    assert_contains(sandbox.run(&["doctor"]).success(), "a probe could write outside the project");

    sandbox.configure(json!({ "exec": { "network": true } }));
    let hint = asks(&sandbox);
    assert_contains(&hint, "exec.network is on");
    assert!(!hint.contains("pass --permission-mode auto"), "{hint}");
}
