use std::fs;

use serde_json::{Value, json};

use super::{answering, bash, calling, read, said};
use crate::support::{BINARY, Method, Reply, Sandbox, assert_contains, is_running, wait_until};
use crate::workspace::saved_output::saved_path;

impl Sandbox {
    /// Installs a bash script as a plugin, and lists it in config.
    pub(super) fn install_plugin(&self, name: &str, script: &str) {
        let file = self.write(self.root.join("plugin"), format!("#!/usr/bin/env bash\n{script}\n"));
        self.run(&["plugin", "install", name, "--from", file.to_str().unwrap()]).success();
        self.configure(json!({ "plugins": [name] }));
    }

    /// Plugin `p`, which logs what it hears. `cases` match each request, and call `result` or `error`.
    fn plugin(&self, manifest: Value, cases: &str) {
        let script = format!(
            r#"echo $$ >> pids; echo 'a stray print'
            result() {{ echo "{{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}}"; }}
            error() {{ echo "{{\"jsonrpc\":\"2.0\",\"id\":$id,\"error\":{{\"code\":1,\"message\":\"$1\"}}}}"; }}
            while read -r line; do
                echo "$line" >> heard; id=${{line#*\"id\":}}; id=${{id%%,*}}
                case $line in *'"initialize"'*) result '{manifest}';; {cases} *) result '{{}}';; esac
            done"#
        );
        self.install_plugin("p", &script);
    }

    fn heard(&self) -> Vec<Value> {
        self.read("heard").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["params"].take()).collect()
    }

    fn plugin_pids(&self) -> Vec<u32> {
        self.read("pids").lines().map(|line| line.parse().unwrap()).collect()
    }
}

fn with_tool() -> Value {
    json!({ "id": "the-id", "hooks": null, "tools": [{ "name": "greet", "description": "Greets", "inputSchema": { "type": "object" } }] })
}

fn greet(who: &str) -> (&'static str, Value) {
    ("plugin__p__greet", json!({ "who": who }))
}

#[test]
fn its_tools_are_offered_and_called_with_permission() {
    let mut sandbox = calling([greet("you"), greet("nobody")]);
    sandbox.set_env("SOME_API_KEY", "hunter2");
    let cases = r#"*nobody*) result '{"content":"who?","isError":true}';; *tool/call*) result "{\"content\":\"hello$SOME_API_KEY\"}";;"#;
    sandbox.plugin(with_tool(), cases);
    sandbox.configure(json!({ "plugins": [["p", { "loud": true }]] }));
    sandbox.converse(&["go"]);
    assert_eq!(
        sandbox.heard(),
        [json!({ "version": "1.0", "directory": sandbox.project, "options": { "loud": true } })]
    );

    sandbox.configure(json!({ "permission": { "plugin": "allow" } }));
    let (output, request) = sandbox.converse(&["--format", "json", "go"]);
    assert_eq!(request.results(), ["hello", "who?"]);
    let lines = output.json_lines();
    let errors: Vec<_> = lines.iter().filter(|line| line["type"] == "tool_end").map(|line| &line["isError"]).collect();
    assert_eq!(errors, [false, true]);
    let context = json!({ "sessionId": lines[0]["sessionID"], "directory": sandbox.project });
    assert_eq!(sandbox.heard()[2], json!({ "name": "greet", "args": { "who": "you" }, "context": context }));
    assert!(!sandbox.plugin_pids().into_iter().any(is_running));
}

#[test]
fn a_long_result_gives_an_excerpt_and_can_be_searched() {
    let sandbox = Sandbox::script(|request| match &request.results()[..] {
        [] => Reply::call("plugin__p__greet", json!({})),
        [excerpt] => Reply::call("grep", json!({ "pattern": "^2500$", "path": saved_path(excerpt) })),
        _ => Reply::text("Done."),
    });
    let lines: String = (1..=5000).map(|number| format!("{number}\n")).collect();
    sandbox.write("result.json", json!({ "content": lines }).to_string());
    sandbox.plugin(with_tool(), r#"*tool/call*) result "$(cat result.json)";;"#);
    sandbox.allow_all();
    let results = sandbox.converse(&["go"]).1.results();
    assert_contains(&results[0], "20\n[lines 21 to 4940 of 5000 cut");
    assert_eq!(results[1], format!("{}:2500:2500\n", saved_path(&results[0])));
}

#[test]
fn every_hook_is_called_in_order_and_obeyed() {
    let sandbox = calling([bash("echo $GREETING secret"), bash("touch refused"), read("stopped")]);
    let hooks =
        "session.start permission.ask tool.execute.before shell.env tool.execute.after turn.end session.end dispose";
    sandbox.plugin(
        json!({ "hooks": hooks.split(' ').collect::<Vec<_>>() }),
        r#"*session.start*) result '{"output":{"additionalContext":["It is Friday."]}}';;
        *permission.ask*refused*) result '{"output":{"allowed":false,"reason":"not on Fridays"}}';;
        *before*stopped*) error 'hands off';;
        *shell.env*) result '{"output":{"env":{"GREETING":"hello"}}}';;
        *after*'hello secret'*) result '{"output":{"output":"hello ***"}}';;"#,
    );
    let (_, request) = sandbox.converse(&["--dangerously-skip-permissions", "go"]);
    assert_contains(&said(&request), "It is Friday.");
    assert_eq!(
        request.results(),
        [
            "hello ***",
            "Denied by plugin p: not on Fridays\nOther calls may still work.",
            "Denied by plugin p: hands off\nOther calls may still work."
        ]
    );
    assert!(!sandbox.path("refused").exists());
    let heard = sandbox.heard();
    let names: Vec<_> = heard[1..].iter().map(|params| params["name"].as_str().unwrap()).collect();
    assert_eq!(names.join(" "), hooks.replace("turn.end", "permission.ask tool.execute.before turn.end"));
    let input = &heard[2]["input"];
    assert_eq!((&input["toolName"], &input["permission"]), (&json!("bash"), &json!("bash")));
    assert_eq!(input["toolArgs"], r#"{"command":"echo $GREETING secret"}"#);
}

#[test]
fn a_plugin_cannot_allow_a_call_and_a_dead_one_refuses() {
    for (case, flag) in
        [(r#"result '{"output":{"allowed":true}}'"#, "--no-stdin"), ("exit 3", "--dangerously-skip-permissions")]
    {
        let sandbox = calling([bash("touch made")]);
        sandbox.plugin(json!({ "hooks": ["permission.ask"] }), &format!("*permission.ask*) {case};;"));
        assert_eq!(sandbox.converse(&[flag, "go"]).1.results().len(), 1);
        assert_eq!(sandbox.heard()[1]["name"], "permission.ask");
        assert!(!sandbox.path("made").exists());
    }
}

#[test]
fn one_that_cannot_start_fails_the_turn_and_says_why() {
    let sandbox = answering();
    sandbox.install_plugin("p", "echo 'no module named x' >&2; exit 4");
    sandbox.configure(json!({ "plugins": ["p", "absent", "../p"] }));
    let stderr = sandbox.run(&["run", "hi"]).failure().to_owned();
    assert!(sandbox.model.requests().is_empty());
    sandbox.run(&["run", "--safe-mode", "hi"]).success();
    for part in
        ["p did not start: it exited with code 4: no module named x", "plugin install absent", "is not a plugin's name"]
    {
        assert_contains(&stderr, part);
    }
}

#[test]
fn sessions_share_a_process_which_is_started_again_after_a_crash_and_dies_with_the_server() {
    let sandbox = calling([greet("you")]);
    sandbox.plugin(with_tool(), r#"*tool/call*) [ -e crash ] && exit 9; result '{"content":"hello"}';;"#);
    sandbox.allow_all();
    let mut server = sandbox.serve();
    let turn = || {
        server.prompt(&server.create_session(), "go");
        sandbox.last_request().results().concat()
    };
    assert_eq!([turn(), turn()], ["hello", "hello"]);
    sandbox.write("crash", "");
    assert_eq!(turn(), "Plugin p: it exited with code 9");
    assert_eq!(sandbox.plugin_pids().len(), 1);
    fs::remove_file(sandbox.path("crash")).unwrap();
    assert_eq!(turn(), "hello");
    server.process.kill();
    wait_until("the plugin to end", || !is_running(sandbox.plugin_pids()[1]));
}

#[test]
fn three_timeouts_in_a_row_kill_it() {
    let reads = ["a", "b", "c"].map(|file| Reply::call("read", json!({ "file_path": file })));
    let sandbox = Sandbox::replies([reads.into_iter().reduce(Reply::then).unwrap(), Reply::text("Done.")]);
    sandbox.plugin(json!({ "hooks": ["tool.execute.before"] }), "*before*) ;;");
    let server = sandbox.serve();
    server.prompt(&server.create_session(), "go");
    assert_eq!(
        sandbox.last_request().results(),
        ["Denied by plugin p: it did not answer within 5 s\nOther calls may still work."; 3]
    );
    wait_until("the plugin to end", || !is_running(sandbox.plugin_pids()[0]));
}

#[test]
fn install_list_and_uninstall() {
    let mut sandbox = answering();
    let on_path = sandbox.write(sandbox.root.join("bin/tidecode-plugin-found"), "");
    let path = format!("{}:{}", on_path.parent().unwrap().display(), std::env::var("PATH").unwrap());
    sandbox.set_env("PATH", path).install_plugin("p", "");
    sandbox.configure(json!({ "plugins": ["p", "absent"] }));
    let own = sandbox.config.join("plugins/p");
    let listed = json!({ "plugins": [
        { "name": "absent", "path": null, "configured": true },
        { "name": "found", "path": on_path, "configured": false },
        { "name": "p", "path": own, "configured": true },
    ] });
    assert_eq!(sandbox.run(&["plugin", "list", "--output-format", "json"]).json(), listed);
    assert_contains(sandbox.run(&["plugin", "list"]).success(), "not installed");

    sandbox.run(&["plugin", "uninstall", "p"]).success();
    assert!(!own.exists());
    for (args, cause) in [
        (&["uninstall", "p"][..], "no plugin `p`"),
        (&["uninstall", "found"], "is on PATH"),
        (&["uninstall", "../config.json"], "not a plugin's name"),
        (&["install", "q", "--from", "nowhere"], "nowhere"),
        (&["install", "q", "--from", "."], "not a file"),
    ] {
        assert_contains(sandbox.run(&[&["plugin"], args].concat()).failure(), cause);
    }
    assert!(on_path.exists() && sandbox.config.join("config.json").exists());
}

#[test]
fn the_routes_load_signal_and_unload() {
    let sandbox = answering();
    let mut manifest = with_tool();
    manifest["hooks"] = json!(["custom", "session.end"]);
    sandbox.plugin(manifest, "");
    sandbox.configure(json!({ "plugins": null }));
    let server = sandbox.serve();
    let session = server.create_session();
    let is_offered = || {
        !server.prompt(&server.create_session(), "hi").is_null()
            && sandbox.last_request().tools().contains(&"plugin__p__greet")
    };
    assert_eq!((server.get("/plugin"), &server.get("/plugin/registry")[0]["name"]), (json!([]), &json!("p")));
    assert_eq!(server.send(Method::POST, "/plugin/load", json!({ "name": "absent" })).status, 400);

    assert_eq!(server.post("/plugin/load", json!({ "name": "p" })), json!({ "status": "loaded", "name": "p" }));
    assert_eq!(server.get("/plugin"), json!([{ "id": "the-id", "name": "p" }]));
    assert!(is_offered());
    let event = json!({ "event": "custom", "sessionID": session, "data": 7 });
    assert_eq!(server.post("/plugin/event", event), json!({ "status": "ok" }));
    assert_eq!(sandbox.heard()[1]["input"]["data"], 7);
    server.delete(&format!("/session/{}", server.create_session()));
    wait_until("session.end", || sandbox.read("heard").contains("session.end"));

    assert_eq!(server.send(Method::POST, "/plugin/unload", json!({ "id": "the-id" })).status, 204);
    assert!(!is_offered() && !is_running(sandbox.plugin_pids()[0]));
    assert_eq!(server.send(Method::POST, "/plugin/unload", json!({ "id": "the-id" })).status, 404);
}

#[test]
fn an_mcp_server_that_it_brings_works_and_cannot_be_removed() {
    let sandbox = calling([("mcp__files__read_file", json!({ "path": "a.txt" }))]);
    sandbox.write("a.txt", "through the plugin");
    sandbox.plugin(json!({ "mcpServers": { "files": { "command": BINARY, "args": ["mcp", "."] } } }), "");
    sandbox.allow_all();
    assert_eq!(sandbox.run(&["mcp-server", "list", "--output-format", "json"]).json()["servers"][0]["plugin"], "p");
    assert_contains(sandbox.run(&["mcp-server", "remove", "files"]).failure(), "comes with the plugin p");
    assert_eq!(sandbox.converse(&["go"]).1.results(), ["through the plugin"]);
}

#[test]
#[ignore = "needs python3"]
fn the_example_works() {
    let sandbox = calling([("plugin__guard__count_words", json!({ "text": "a b c" })), bash("git push")]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/guard.py");
    sandbox.run(&["plugin", "install", "guard", "--from", example]).success();
    sandbox.allow_all().configure(json!({ "plugins": ["guard"] }));
    let (_, request) = sandbox.converse(&["go"]);
    assert_contains(&said(&request), "Leave these commands to the user: git push");
    assert_eq!(request.results(), ["3", "Denied by plugin guard: the user runs git push\nOther calls may still work."]);
}
