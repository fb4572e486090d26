//! MCP tools beyond the budget: what a request says of them, and how the model finds and calls them.

use super::mcp_client::server;
use super::*;

const VERBS: [&str; 5] = ["create", "list", "update", "delete", "get"];
const LAST: &str = "mcp__big__get_record499";

fn tool(number: usize) -> Value {
    let verb = VERBS[number % VERBS.len()];
    let filter = json!({ "type": "object", "properties": { "depth": { "type": "integer" } } });
    let properties = json!({ "id": { "type": "string", "description": "Which record" }, "filter": filter });
    json!({
        "name": format!("{verb}_record{number}"),
        "description": format!("Use this to {verb} a record of kind k{number}x. {}", "It is kept for ever. ".repeat(8)),
        "inputSchema": { "type": "object", "properties": properties, "required": ["id"] },
    })
}

/// Each of the servers has `count` tools. A call's request is left in `call.json`.
fn add_servers(sandbox: &Sandbox, names: &[String], count: usize) {
    sandbox.write("list.json", json!({ "tools": Vec::from_iter((0..count).map(tool)) }).to_string());
    sandbox.write("result.json", r#"{"content":[{"type":"text","text":"done"}]}"#);
    for name in names {
        sandbox.configure(json!({ "mcp": { name: server(&["canned"]) } }));
    }
    set_context(sandbox, 200_000);
}

fn set_context(sandbox: &Sandbox, context: u64) {
    let limit = json!({ "limit": { "context": context, "output": 1_000 } });
    sandbox.configure(json!({ "provider": { PROVIDER: { "models": { MODEL: limit } } } }));
}

/// Its server `big` has 500 tools.
fn big(config: Value) -> Agent {
    let sandbox = obedient();
    add_servers(&sandbox, &["big".into()], 500);
    sandbox.configure(config);
    Agent::in_sandbox(sandbox)
}

fn allowed() -> Value {
    json!({ "permission": { "allow": ["*"] } })
}

fn find(agent: &Agent, query: &str) -> String {
    agent.call("mcp_find", json!({ "query": query }))
}

fn dispatch(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "arguments": arguments })
}

fn received(sandbox: &Sandbox) -> Value {
    let request: Value = serde_json::from_str(&sandbox.read("call.json")).unwrap();
    json!([request["params"]["name"], request["params"]["arguments"]])
}

fn declared(agent: &Agent) -> Vec<String> {
    agent.offered().into_iter().filter(|name| name.starts_with("mcp") || name == "call_tool").collect()
}

#[test]
fn five_hundred_tools_add_under_a_thousand_tokens_however_they_are_spread() {
    for (servers, count, bytes_max) in
        [(1, 500, 1_400), (5, 20, 1_400), (25, 20, 1_400), (50, 3, 4_000), (125, 4, 4_000)]
    {
        let sandbox = obedient();
        add_servers(&sandbox, &[], count);
        sandbox.run(&["run", "hello"]).success();
        add_servers(&sandbox, &Vec::from_iter((0..servers).map(|number| format!("server{number}"))), count);
        sandbox.run(&["run", "hello"]).success();
        let request = sandbox.model.request(1);
        let added = request.body.len() - sandbox.model.request(0).body.len();
        println!("{servers} servers of {count} tools add {added} bytes");
        assert!(added < bytes_max, "{servers} servers of {count} tools add {added} bytes");
        assert_contains(&request.system(), &format!(" ({count}):"));
        assert_eq!(request.system().ends_with(" more servers"), servers >= 50, "{}", request.system());
    }
}

#[test]
fn the_budget_is_spent_on_small_servers_and_config_moves_it() {
    let agent = big(json!({ "mcp": { "small": server(&[]) } }));
    let names = declared(&agent);
    assert_eq!(names.len(), 7 + 2);
    assert_eq!([&names[0], &names[7], &names[8]], ["mcp__small__echo", "call_tool", "mcp_find"]);
    let system = agent.model.request(0).system();
    assert_contains(&system, "\nbig (500): create_record0 list_record1 ");
    assert!(system.ends_with(" ...") && !system.contains("Search before") && !system.contains("small ("), "{system}");

    let declared_with = |config: Value| {
        agent.configure(config);
        agent.call_in(&agent.server.create_session(), "mcp_find", json!({}));
        agent.model.requests().last().unwrap().tools().iter().filter(|name| name.starts_with("mcp__")).count()
    };
    set_context(&agent, 16_000);
    assert_eq!(declared_with(json!({ "mcp": { "small": server(&["tool:a", "tool:b"]) } })), 0);
    assert_eq!(declared_with(json!({ "mcp_tool_budget": 1_000_000 })), 509);
    assert_eq!(declared_with(json!({ "mcp_tool_budget": 0 })), 0);
    assert_eq!(declared_with(json!({ "mcp": { "small": { "always_load": true } } })), 9);
}

#[test]
fn the_two_tools_are_the_same_whenever_there_is_any_mcp_tool() {
    let pair = |agent: Agent| {
        agent.offered();
        let request = agent.model.request(0);
        let is_ours = |tool: &&Value| tool["name"] == "mcp_find" || tool["name"] == "call_tool";
        request.declarations().filter(is_ours).cloned().collect::<Vec<_>>()
    };
    let small = Agent::with(json!({ "mcp": { "a": server(&[]) } }));
    assert_contains(&find(&small, "echo"), "mcp__a__echo: ");
    assert_eq!(small.call("call_tool", dispatch("mcp__a__echo", json!({ "text": "hi" }))), "hi");
    assert!(!small.model.request(0).contains("More MCP tools"));
    let with_few = pair(small);
    assert_eq!(with_few.len(), 2);
    assert_eq!(pair(big(json!({}))), with_few);
    assert_eq!(pair(Agent::new()), with_few[..1]);
    assert_eq!(pair(big(json!({ "permission": { "deny": ["mcp__big__*"] } }))), with_few[..1]);
}

#[test]
fn a_tool_is_found_by_words_or_name_without_an_approval() {
    let agent = big(json!({}));
    let schema = tool(499)["inputSchema"].to_string();
    for query in [LAST, "get_record499", "k499x"] {
        let found = find(&agent, query);
        assert!(found.starts_with("The MCP server big says of its tools:\nSearch before you file.\n\n"), "{found}");
        assert!(found.ends_with(&schema) && found.matches("mcp__").count() == 1, "{found}");
    }
    assert_eq!(find(&agent, &format!("{LAST}, list_record1")).matches("\nSchema: ").count(), 2);

    let first = find(&agent, "delete k13x");
    assert_contains(&first, "file.\n\nmcp__big__delete_record13: Use this to delete");
    assert!(first.ends_with("[95 more; go on with offset 5]"), "{first}");
    let last = agent.call("mcp_find", json!({ "query": "delete k13x", "offset": 98 }));
    assert!(last.starts_with("mcp__big__delete_record493") && last.ends_with(&schema), "{last}");
    assert_contains(&agent.call("mcp_find", json!({ "query": "delete", "offset": 100 })), "there are 100 tools");
    assert_contains(&find(&agent, "weather"), "No MCP tool matches");
    assert_contains(&find(&agent, "weather"), "come with the next prompt");

    let pages = [0, 200, 400].map(|offset| agent.call("mcp_find", json!({ "query": "big", "offset": offset })));
    assert!(pages[0].ends_with("[300 more; go on with offset 200]") && pages[2].ends_with(LAST));
    assert_eq!(pages.concat().matches("mcp__big__").count(), 500);
}

#[test]
fn every_one_of_five_hundred_tools_can_be_called() {
    let name = |number| tool(number)["name"].as_str().unwrap().to_owned();
    let call = |number| Reply::call("call_tool", dispatch(&format!("mcp__s__{}", name(number)), json!({})));
    let sandbox = Sandbox::replies([(0..500).map(call).fold(Reply::empty(), Reply::then), Reply::text("ok")]);
    let tools: Vec<String> = (0..500).map(|number| format!("tool:{}", name(number))).collect();
    let faults: Vec<&str> = tools.iter().map(String::as_str).collect();
    add_servers(&sandbox, &[], 0);
    sandbox.allow_all().configure(json!({ "mcp": { "s": server(&faults) }, "snapshot": false }));
    sandbox.run(&["run", "go"]).success();
    let expected: Vec<String> = (0..500).map(|number| format!("called {}", name(number))).collect();
    assert_eq!(sandbox.model.request(1).results(), expected);
}

#[test]
fn a_call_takes_an_object_or_a_string_or_the_tool_s_own_name() {
    let agent = big(allowed());
    for (id, tool, arguments) in [
        ("1", "call_tool", dispatch(LAST, json!({ "id": "1" }))),
        ("2", "call_tool", dispatch(LAST, json!(r#"{"id": "2"}"#))),
        ("3", "Call_Tool", dispatch(&LAST.to_uppercase(), json!({ "id": "3" }))),
        ("4", LAST, json!({ "id": "4" })),
        ("5", &LAST.to_uppercase(), json!({ "id": "5" })),
    ] {
        let session = agent.server.create_session();
        assert_eq!(agent.call_in(&session, tool, arguments), "done");
        assert_eq!(received(&agent), json!(["get_record499", { "id": id }]));
        let messages = agent.server.get(&format!("/session/{session}/message"));
        let part = messages[1]["parts"].as_array().unwrap().iter().find(|part| part["type"] == "tool").unwrap();
        assert_eq!(json!([part["tool"], part["state"]["input"]]), json!([LAST, { "id": id }]));
    }
}

#[test]
fn wrong_arguments_get_the_schema_and_a_wrong_name_a_short_error() {
    let agent = big(allowed());
    let schema = tool(499)["inputSchema"].to_string();
    for (arguments, cause) in [
        (dispatch(LAST, json!({})), "`id` is missing"),
        (dispatch(LAST, json!({ "id": 7 })), "`id` must be of type"),
        (dispatch(LAST, json!({ "id": "7", "dry_run": true })), "`dry_run` is unknown"),
        (dispatch(LAST, json!("id=7")), "not valid JSON"),
        (json!({ "name": LAST, "id": "7" }), "go inside `arguments`"),
        (dispatch("get_record499", json!({ "id": "7" })), "must be a full name"),
    ] {
        let error = agent.call("call_tool", arguments);
        assert!(error.contains(cause) && error.ends_with(&schema), "{error}");
    }
    assert_contains(&agent.call("call_tool", json!({})), "`name` must be");
    let error_for = |name| agent.call("call_tool", dispatch(name, json!({ "command": "touch made" })));
    assert_contains(&error_for("mcp__big__nothing"), "There is no MCP tool `mcp__big__nothing`. Search for one");
    assert_contains(&error_for("bash"), "`bash` cannot be called this way");
    let error = agent.call("nothing", json!({}));
    assert!(error.contains("mcp_find") && !error.contains("mcp__"), "{error}");
    assert!(!agent.path("call.json").exists() && !agent.path("made").exists());

    agent.write("result.json", r#"{"content":[{"type":"text","text":"no"}],"isError":true}"#);
    let error = agent.call("call_tool", dispatch(LAST, json!({ "id": "7", "filter": { "depth": "deep" } })));
    assert!(error.starts_with("no\n[the arguments do not fit") && error.contains(&schema), "{error}");
    assert_eq!(agent.call("call_tool", dispatch(LAST, json!({ "id": "7" }))), "no");
}

#[test]
fn a_tool_that_is_denied_or_switched_off_is_neither_listed_nor_found_nor_run() {
    let agent = big(json!({ "permission": { "allow": ["*"], "deny": ["mcp__big__delete_*"] } }));
    assert_contains(&find(&agent, "delete"), "No MCP tool matches");
    assert!(!find(&agent, "").contains("delete_"));
    let system = agent.model.request(0).system();
    assert!(system.contains("big (400)") && !system.contains("delete_"), "{system}");
    assert_contains(&agent.call("call_tool", dispatch("mcp__big__delete_record3", json!({ "id": "1" }))), "Denied");
    assert!(!agent.call("call_tool", dispatch("mcp__big__delete_record3", json!("?"))).contains("schema"));

    let without_last = |tool: &str, arguments: Value| {
        let mut body = prompt(&order(tool, arguments));
        body["tools"] = json!({ LAST: false });
        agent.server.post(&format!("/session/{}/message", agent.server.create_session()), body);
        agent.model.requests().last().unwrap().results().pop().unwrap()
    };
    assert_contains(&without_last("mcp_find", json!({ "query": "k499x" })), "No MCP tool matches");
    assert_contains(&without_last("call_tool", dispatch(LAST, json!({ "id": "1" }))), "There is no MCP tool");
    assert!(!agent.path("call.json").exists());
}

#[test]
fn approvals_grants_and_hooks_see_the_real_tool() {
    let mut agent = big(json!({ "hooks": { "tool.execute.before": "cat > hook.json" } }));
    agent.start("call_tool", dispatch(LAST, json!(r#"{"id":"7"}"#)));
    let waiting = |agent: &Agent| wait_for("the ask", || agent.server.get("/permission").get(0).cloned());
    let ask = waiting(&agent);
    assert!(ask.to_string().contains(LAST) && !ask.to_string().contains("call_tool"), "{ask}");

    agent.server.process.kill();
    agent.server = agent.sandbox.serve();
    let id = waiting(&agent)["id"].as_str().unwrap().to_owned();
    agent.server.post(&format!("/permission/{id}/reply"), json!({ "reply": "always" }));
    assert_eq!(agent.result(), "done");
    let hook = agent.read("hook.json");
    assert!(hook.contains(&format!(r#""toolName":"{LAST}""#)) && !hook.contains("call_tool"), "{hook}");
    assert_eq!(agent.call(LAST, json!({ "id": "8" })), "done");

    agent.start("call_tool", dispatch("mcp__big__get_record4", json!({ "id": "9" })));
    assert_contains(&waiting(&agent).to_string(), "mcp__big__get_record4");
    assert_eq!(received(&agent), json!(["get_record499", { "id": "8" }]));
}

#[test]
fn plan_mode_lets_a_tool_be_found_and_not_run() {
    let find = Reply::call("mcp_find", json!({ "query": LAST }));
    let call = Reply::call("call_tool", dispatch(LAST, json!({ "id": "7" })));
    let sandbox = Sandbox::replies([find, call, Reply::text("ok")]);
    add_servers(sandbox.allow_all(), &["big".into()], 500);
    let server = sandbox.serve();
    let session = server.post("/session/summary", json!({ "mode": "plan" }));
    server.prompt(session["id"].as_str().unwrap(), "go");
    let results = sandbox.model.request(2).results();
    assert_contains(&results[0], "Schema: ");
    assert!(results[1].to_lowercase().contains("plan mode") && results[1].contains(LAST), "{results:?}");
    assert!(!sandbox.path("call.json").exists());
}

#[test]
fn the_loop_guard_sees_one_call_however_it_is_wrapped() {
    let sandbox = Sandbox::script(|request| match request.index % 2 {
        0 => Reply::call("call_tool", dispatch(LAST, json!({ "id": "7" }))),
        _ => Reply::call(LAST, json!({ "id": "7" })),
    });
    add_servers(sandbox.allow_all(), &["big".into()], 500);
    assert_contains(&sandbox.run(&["run", "go"]).stderr, &format!("the model repeated {LAST} 5 times"));
}

#[test]
fn history_has_the_call_as_it_was_written_in_every_protocol() {
    for protocol in ScriptedProtocol::ALL {
        let wrapped = |id: &str| Reply::call("call_tool", dispatch(LAST, json!(json!({ "id": id }).to_string())));
        let find = || Reply::call("mcp_find", json!({ "query": "weather" }));
        let sandbox = Sandbox::replies([
            wrapped("cut").then(Reply::cut()),
            Reply::reasoning("Hm").then(find()).then(wrapped("1")).then(find()).then(wrapped("2")),
            Reply::text("one"),
            Reply::text("two"),
            Reply::text("three"),
        ]);
        add_servers(sandbox.allow_all().speak(protocol), &["big".into()], 500);
        sandbox.run(&["run", "go"]).success();
        let results = sandbox.model.request(2).results();
        assert_eq!(Vec::from_iter(results.iter().map(|result| result == "done")), [false, true, false, true]);
        assert_eq!(received(&sandbox), json!(["get_record499", { "id": "2" }]));

        // Other processes read the session and its fork from the journal.
        sandbox.run(&["run", "--continue", "again"]).success();
        let server = sandbox.serve();
        let session = server.get("/session")[0]["id"].as_str().unwrap().to_owned();
        let fork = server.post(&format!("/session/{session}/fork"), json!({}));
        server.prompt(fork["id"].as_str().unwrap(), "once more");
        let calls_in = |index| {
            let mut calls = Vec::new();
            collect_calls(sandbox.model.request(index).json(), &mut calls);
            calls
        };
        let written = ["1", "2"].map(|id| dispatch(LAST, json!(json!({ "id": id }).to_string())));
        for index in 2..5 {
            assert_eq!(calls_in(index), written, "{} {index}", protocol.name());
        }
    }
}

/// The arguments of each call of `call_tool` in a request of any protocol.
fn collect_calls(value: &Value, calls: &mut Vec<Value>) {
    if value["name"] == "call_tool"
        && let Some(arguments) = ["arguments", "input", "args"].iter().find_map(|key| value.get(key))
    {
        return calls.push(arguments.as_str().map_or(arguments.clone(), |text| serde_json::from_str(text).unwrap()));
    }
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    for inner in fields.chain(value.as_array().into_iter().flatten()) {
        collect_calls(inner, calls);
    }
}
