//! A slip of an MCP server costs no more than the part that it is in.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use tidecode_core::permission::Permission;
use tidecode_core::tool::Spec;

use super::mcp_client::{SCRIPT, server};
use super::*;

const ODD_RESULT: &str = r#"{"content":[{"type":"text","text":"cut \ud83d"}],"structuredContent":{"size":1e999}}"#;
const ODD_OUTPUT: &str = "cut \u{fffd}\n{\"size\":\"1e999\"}";

/// Its server answers `tools/list` and `tools/call` with the files `list.json` and `result.json`.
fn canned(list: Value) -> Agent {
    let agent = Agent::with(json!({ "mcp": { "a": server(&["canned"]) } }));
    agent.write("list.json", list.to_string());
    agent
}

fn one_tool() -> Value {
    json!({ "tools": [{ "name": "find", "inputSchema": { "type": "object" } }] })
}

#[test]
fn all_that_a_result_holds_reaches_the_model_once() {
    let agent = canned(one_tool());
    let cases = [
        (vec!["Found one"], json!({ "id": "T-77" }), "Found one\n{\"id\":\"T-77\"}"),
        (vec!["{ \"id\": \"T-77\" }"], json!({ "id": "T-77" }), "{ \"id\": \"T-77\" }"),
        (vec![], json!({ "id": "T-77" }), "{\"id\":\"T-77\"}"),
        (vec!["T-77"], json!({ "result": "T-77" }), "T-77"),
        (vec!["1", "2"], json!({ "result": [1, 2] }), "1\n2"),
    ];
    for (texts, structured, expected) in cases {
        let content: Vec<_> = texts.iter().map(|text| json!({ "type": "text", "text": text })).collect();
        agent.write("result.json", json!({ "content": content, "structuredContent": structured }).to_string());
        assert_eq!(agent.call("mcp__a__find", json!({})), expected);
    }
    agent.write("result.json", ODD_RESULT);
    assert_eq!(agent.call("mcp__a__find", json!({})), ODD_OUTPUT);
}

#[test]
fn a_cursor_that_leads_nowhere_or_a_faulty_tool_leaves_the_other_tools() {
    for cursor in [json!(""), json!("same"), json!(0)] {
        let tools = json!([{ "name": "good", "inputSchema": {} }, { "description": "no name" }, { "name": "bare" }]);
        let offered = canned(json!({ "tools": tools, "nextCursor": cursor })).offered();
        let own: Vec<_> = offered.iter().filter(|name| name.starts_with("mcp__")).collect();
        assert_eq!(own, ["mcp__a__good", "mcp__a__bare"], "{cursor}");
    }
}

#[test]
fn instructions_are_sent_with_the_servers_tools_and_only_then() {
    let agent = canned(one_tool());
    agent.offered();
    assert_contains(&agent.model.request(0).system(), "The MCP server a says of its tools:\nSearch before you file.");
    let mut body = prompt("hello");
    body["tools"] = json!({ "mcp__a__find": false });
    agent.server.post(&format!("/session/{}/message", agent.server.create_session()), body);
    assert!(!agent.model.request(1).contains("Search before"));
}

#[test]
fn a_schema_becomes_one_that_providers_take() {
    let check = |given: Value, expected: Value| {
        let schema = json!({ "$schema": "http://json-schema.org/draft-04/schema#", "properties": { "p": given } });
        let spec = Spec::foreign(Permission::Mcp, ["a", "b"], String::new(), schema.as_object().unwrap().clone());
        assert_eq!(spec.parameters, json!({ "type": "object", "properties": { "p": expected } }));
    };
    let list = json!({ "type": "array", "items": {} });
    check(json!({ "type": "array" }), list.clone());
    check(json!({ "type": ["array", "null"], "items": null }), json!({ "type": ["array", "null"], "items": {} }));
    check(json!({ "anyOf": [{ "items": { "type": "Array" } }] }), json!({ "anyOf": [{ "items": list }] }));
    check(json!({ "items": [{ "type": "array" }] }), json!({ "items": {}, "prefixItems": [list] }));
    check(json!("string"), json!({ "type": "string" }));
    check(json!({ "type": "any", "enum": [], "description": null, "$ref": "#/gone" }), json!({}));
    check(json!({ "minimum": 0, "exclusiveMinimum": true }), json!({ "exclusiveMinimum": 0 }));
    check(json!({ "pattern": r"^\p{L}+$" }), json!({}));
    check(
        json!({ "properties": { "type": { "required": true } } }),
        json!({ "properties": { "type": {} }, "required": ["type"] }),
    );
    let sound = json!({ "type": "object", "default": { "type": "array" }, "additionalProperties": false });
    check(sound.clone(), sound);
}

#[test]
fn an_argument_whose_name_providers_refuse_reaches_the_server_under_that_name() {
    let schema = json!({ "type": "object", "properties": { "ids[]": { "type": "array" } }, "required": ["ids[]"] });
    let agent = canned(json!({ "tools": [{ "name": "find", "inputSchema": schema }] }));
    agent.write("result.json", r#"{"content":[]}"#);
    agent.offered();
    let request = agent.model.request(0);
    let tool = request.declarations().find(|tool| tool["name"] == "mcp__a__find").unwrap();
    let name = tool["parameters"]["required"][0].as_str().unwrap();
    assert!(name.starts_with("ids__") && tool["parameters"]["properties"][name]["items"].is_object(), "{tool}");
    agent.call("mcp__a__find", json!({ name: [7] }));
    assert_contains(&agent.read("call.json"), r#""arguments":{"ids[]":[7]}"#);
}

#[test]
fn a_program_is_looked_up_in_the_path_that_its_config_gives() {
    let sandbox = obedient();
    sandbox.write("own/my-server", format!("#!/bin/sh\nexec bash '{SCRIPT}'\n"));
    sandbox.shell("chmod +x own/my-server").success();
    let path = format!("{}:{}", sandbox.path("own").display(), std::env::var("PATH").unwrap());
    sandbox.allow_all().configure(json!({ "mcp": { "a": { "command": ["my-server"], "env": { "PATH": path } } } }));
    assert_eq!(Agent::in_sandbox(sandbox).call("mcp__a__echo", json!({ "text": "hi" })), "hi");
}

/// Answers one request. A call must bring the session and the key, and its `form` argument picks the answer's.
fn answer_over_http(mut stream: TcpStream) {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let answer = |result: &str| format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, request["id"]);
    let greeting =
        r#"{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"a","version":"1"}}"#;
    let is_known = header("mcp-session-id") == Some("one") && header("x-key") == Some("given");
    let (status, media_type, body) = match (request["method"].as_str(), request["params"]["arguments"]["form"].as_str())
    {
        (Some("initialize"), _) => (200, "application/json", answer(greeting)),
        (Some("tools/list"), _) => (200, "application/json", answer(&one_tool().to_string())),
        (_, Some("json")) if is_known => (200, "application/json", answer(ODD_RESULT)),
        (_, Some("events")) if is_known => (200, "text/event-stream", format!("data: {}\n\n", answer(ODD_RESULT))),
        (_, Some(_)) => (503, "text/plain", "closed for the tide".into()),
        (Some(_), None) => (202, "text/plain", String::new()),
        (None, None) => (405, "text/plain", String::new()),
    };
    let head = format!("HTTP/1.1 {status} \r\ncontent-type: {media_type}\r\nmcp-session-id: one\r\nconnection: close");
    let _ = write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
}

#[test]
fn a_result_with_a_lone_surrogate_arrives_over_http_too() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            answer_over_http(stream);
        }
    });
    let agent = Agent::with(json!({ "mcp": { "a": { "url": url, "headers": { "x-key": "given" } } } }));
    for form in ["json", "events"] {
        assert_eq!(agent.call("mcp__a__find", json!({ "form": form })), ODD_OUTPUT);
    }
    assert_contains(&agent.call("mcp__a__find", json!({ "form": "refusal" })), "closed for the tide");
}

#[test]
fn data_that_breaks_the_output_schema_is_passed_on_with_a_note() {
    let mut list = one_tool();
    list["tools"][0]["outputSchema"] = json!({ "type": "object", "properties": { "rows": { "type": "integer" } } });
    let agent = canned(list);
    let call = |rows: Value| {
        agent.write("result.json", json!({ "content": [], "structuredContent": { "rows": rows } }).to_string());
        agent.call("mcp__a__find", json!({}))
    };
    assert_eq!(call(json!(3)), r#"{"rows":3}"#);
    assert_contains(
        &call(json!("many")),
        "{\"rows\":\"many\"}\n[the data does not fit the tool's outputSchema: at '/rows'",
    );
}
