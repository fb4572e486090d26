use serde_json::{Value, json};

use super::*;

fn request(process: &mut Process, method: &str, params: Value) -> Value {
    process.send(json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }));
    process.json_line()
}

fn hello() -> Value {
    json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } })
}

const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

#[test]
fn tools_are_served_only_after_the_handshake() {
    let sandbox = Sandbox::bare();
    let mut server = sandbox.spawn(&["mcp", "."]);
    server.send(INITIALIZED);
    assert_eq!(request(&mut server, "tools/list", json!({}))["error"]["code"], -32600);
    assert_eq!(request(&mut server, "initialize", hello())["result"]["protocolVersion"], "2025-06-18");
    assert_eq!(request(&mut server, "tools/call", json!({ "name": "list_dir" }))["error"]["code"], -32600);
    server.send(INITIALIZED);
    let tools = request(&mut server, "tools/list", json!({}))["result"]["tools"].take();
    assert_eq!([&tools[0]["name"], &tools[1]["name"]], ["read_file", "list_dir"]);

    // A request is answered even if stdin ends right after it.
    sandbox.write("last", "");
    server.send(json!({ "jsonrpc": "2.0", "id": 8, "method": "tools/call", "params": { "name": "list_dir" } }));
    assert_contains(server.finish().success(), r#""text":"last""#);
    assert!(!sandbox.data.exists());
    assert_contains(sandbox.run(&["mcp", "last"]).failure(), "cannot serve last");
    assert_contains(sandbox.run(&["mcp", ".", "--attach"]).failure(), "--attach");
}

#[test]
fn reading_is_confined_to_the_workspace() {
    let sandbox = Sandbox::bare();
    let outside = sandbox.write("../outside", "secret");
    sandbox.write("d/a.txt", "héllo\r\n");
    sandbox.write("big", "x".repeat(64 * 1024 + 1));
    sandbox.write("latin", b"\xe9");
    sandbox.shell("ln -s .. up; mkfifo pipe; mkdir many; cd many; touch {1..4100}").success();
    let mut server = sandbox.spawn(&["mcp", "."]);
    request(&mut server, "initialize", hello());
    server.send(INITIALIZED);
    let mut call =
        |name: &str, arguments| request(&mut server, "tools/call", json!({ "name": name, "arguments": arguments }));
    let text = |answer: Value| answer["result"]["content"][0]["text"].as_str().unwrap().to_owned();

    assert_eq!(text(call("read_file", json!({ "path": "d/a.txt" }))), "héllo\r\n");
    assert_eq!(text(call("list_dir", json!({}))), "big\nd/\nlatin\nmany/\npipe\nup");
    assert_eq!(text(call("list_dir", json!({ "path": "many" }))).lines().count(), 4096);
    for path in ["../outside", "up/outside", outside.to_str().unwrap(), "big", "latin", "pipe", "d", "none"] {
        assert_eq!(call("read_file", json!({ "path": path }))["result"]["isError"], true, "{path}");
    }
    assert_eq!(call("list_dir", json!({ "path": "up" }))["result"]["isError"], true);
    for (name, arguments) in [
        ("read_file", json!({})),
        ("read_file", json!({ "path": 1 })),
        ("list_dir", json!({ "x": 1 })),
        ("write", json!({})),
    ] {
        assert_eq!(call(name, arguments)["error"]["code"], -32602);
    }
}

#[test]
fn secret_and_denied_files_are_not_served() {
    let sandbox = Sandbox::bare();
    sandbox.configure(json!({ "permission": { "deny": ["read vault"] } }));
    for file in [".env", "vault/a", "open"] {
        sandbox.write(file, "text");
    }
    let mut server = sandbox.spawn(&["mcp", "."]);
    request(&mut server, "initialize", hello());
    server.send(INITIALIZED);
    for (path, refused) in [(".env", true), ("vault/a", true), ("open", false)] {
        let answer = request(&mut server, "tools/call", json!({ "name": "read_file", "arguments": { "path": path } }));
        assert_eq!(answer["result"]["content"][0]["text"] != "text", refused, "{answer}");
    }
}
