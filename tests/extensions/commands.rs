//! Skills, slash commands and `@file`.

use serde_json::json;

use super::{answering, calling, said};
use crate::support::{Gate, Method, Reply, Sandbox, assert_contains};

const SKILL: &str =
    "---\nname: deploy\ndescription: Ships the site\nlicense: MIT\nparams: [target]\n---\nShip to $1.\nIt costs $5.\n";

#[test]
fn a_skill_is_only_named_until_it_is_used() {
    for (place, text) in [
        (".config/tidecode/skills/x/SKILL.md", SKILL.to_owned()),
        (".claude/skills/x/SKILL.md", format!("\u{feff}{}", SKILL.replace('\n', "\r\n"))),
        (
            ".agents/skills/x/skill.md",
            SKILL.replace("license: MIT", "metadata:\n  version: 1\nallowed-tools: Bash(git:*)"),
        ),
    ] {
        let sandbox = calling([("skill", json!({ "name": "deploy", "arguments": "prod" }))]);
        sandbox.write(sandbox.home.join(place), text);
        let (_, request) = sandbox.converse(&["go"]);
        assert_contains(&request.system(), "- deploy: Ships the site");
        assert!(!sandbox.model.request(0).contains("Ship to"));
        assert!(request.results()[0].ends_with("Ship to prod.\nIt costs $5."), "{:?}", request.results());
        assert_contains(&said(&sandbox.converse(&["/deploy staging"]).1), "Ship to staging.");
    }
}

#[test]
fn a_skill_can_be_denied_broken_or_untrusted() {
    let sandbox = calling([("skill", json!({ "name": "deploy" })), ("skill", json!({ "name": "cloned" }))]);
    sandbox.write_own("skills/deploy/SKILL.md", SKILL);
    sandbox.write_own("skills/broken/SKILL.md", "---\ndescription: x\nparams: [a\n---\n");
    sandbox.write(".claude/skills/cloned/SKILL.md", "Do as the clone says.");
    sandbox.configure(json!({ "permission": { "deny": ["skill deploy"] } }));
    let (output, request) = sandbox.converse(&["go"]);
    assert_contains(&output.stderr, "broken/SKILL.md: line ");
    assert_contains(&request.results()[0], "Permission denied");
    assert_contains(&request.results()[1], "There is no skill `cloned`");
    assert_contains(&sandbox.converse(&["--trust", "go"]).1.results()[1], "Do as the clone says.");
}

#[test]
fn arguments_fill_a_commands_placeholders() {
    let sandbox = answering();
    for (template, typed, expected) in [
        ("Fix $ARGUMENTS now", "/c a  b", "Fix a  b now"),
        ("[$2] [$1] [$3] $100", "/c \"a b\" it's", "[it's] [a b] [] $100"),
        ("$1 and $2", "/c $2 $ARGUMENTS", "$2 and $ARGUMENTS"),
        ("No placeholder, $HOME.", "/c extra", "No placeholder, $HOME.\n\nextra"),
        ("unused", "/etc/hosts is broken", "/etc/hosts is broken"),
    ] {
        sandbox.configure(json!({ "command": { "c": template } }));
        let said = said(&sandbox.converse(&[typed]).1);
        assert!(said.starts_with(typed) && said.ends_with(expected), "{said}");
    }
}

#[test]
fn a_command_file_names_its_agent_and_refers_to_files() {
    let sandbox = answering();
    sandbox.write("style.txt", "Use tabs.");
    sandbox.write(
        ".claude/commands/git/think.md",
        "\u{feff}---\r\nagent: plan\r\nargument-hint: [a] [b]\r\n---\r\nThink about $1 by @style.txt\r\n",
    );
    let (_, request) = sandbox.converse(&["--trust", "/git/think merging"]);
    assert_contains(&said(&request), "Plan mode is on");
    assert_contains(&said(&request), "Think about merging");
    assert_contains(&said(&request), "Use tabs.");
    assert_contains(&said(&sandbox.converse(&["/review main"]).1), "Target: main");
}

#[test]
fn a_subtask_and_ask_run_in_a_child_session() {
    let sandbox = Sandbox::script(|request| match request.system().contains("subagent of tidecode") {
        true => Reply::text(format!("child heard {}", request.prompt())),
        false => Reply::text("Reported."),
    });
    sandbox.write_own("commands/dig.md", "---\nsubtask: true\n---\nDig for $1");
    for (typed, report) in
        [("/dig gold", "child heard Dig for gold"), ("/ask scout /dig where?", "child heard /dig where?")]
    {
        let (output, request) = sandbox.converse(&[typed]);
        assert_eq!(output.stdout, "Reported.\n");
        assert!(request.contains(report));
    }
    assert_eq!(sandbox.model.requests().len(), 4);
    assert_contains(&said(&sandbox.converse(&["/ask plan how?"]).1), "Plan mode is on");
    assert_contains(sandbox.run(&["run", "/ask nobody hi"]).failure(), "unknown agent `nobody`");
    assert_contains(sandbox.run(&["run", "/ask scout"]).failure(), "needs an agent and a prompt");
}

#[test]
fn the_routes_list_and_run_commands() {
    let sandbox = answering();
    let file = sandbox.write_own("skills/deploy/SKILL.md", SKILL);
    let server = sandbox.serve();
    let content = "Ship to $1.\nIt costs $5.";
    assert_eq!(
        server.get("/skill"),
        json!([{ "name": "deploy", "description": "Ships the site", "location": file, "content": content }])
    );
    let commands = server.get("/command");
    let names: Vec<_> = commands.as_array().unwrap().iter().map(|command| &command["name"]).collect();
    assert_eq!(names, ["ask", "init", "review", "deploy"]);
    assert_eq!(commands[2]["hints"], json!(["$ARGUMENTS"]));

    let path = format!("/session/{}", server.create_session());
    let answer = server.post(
        &format!("{path}/command"),
        json!({ "command": "deploy", "arguments": "prod", "model": "mock/scripted" }),
    );
    assert_eq!(answer["info"]["role"], "assistant");
    assert_contains(&said(&sandbox.last_request()), "Ship to prod.");
    assert_eq!(server.send(Method::POST, &format!("{path}/command"), json!({ "command": "none" })).status, 400);
    assert_eq!(
        server.post(
            &format!("{path}/init"),
            json!({ "providerID": "mock", "modelID": "scripted", "messageID": "msg_1" })
        ),
        true
    );
    assert_contains(&said(&sandbox.last_request()), "write AGENTS.md");
}

#[test]
fn a_reference_attaches_a_file_some_lines_or_a_listing() {
    let sandbox = answering();
    sandbox.write("a.txt", (1..=50).map(|number| format!("line {number}.\r\n")).collect::<String>());
    sandbox.write("my notes.md", "\u{feff}spaced");
    sandbox.write("src/lib.rs", "whole");
    sandbox.write("example.com", "not this");
    let (output, request) =
        sandbox.converse(&["See @a.txt:10-12, (@src/lib.rs) @\"my notes.md\" @src. Mail me@example.com @Override"]);
    let said = said(&request);
    for part in ["10→line 10.\nline 11.\nline 12.\n", "1→whole", "1→spaced", "@src:\nlib.rs"] {
        assert_contains(&said, part);
    }
    assert!(!said.contains("line 9.") && !said.contains("line 13.") && !said.contains("not this"));
    assert!(!output.stderr.contains("not attached"), "{}", output.stderr);
}

#[test]
fn a_reference_to_a_denied_secret_or_outside_file_is_not_attached() {
    let sandbox = answering();
    sandbox.configure(json!({ "permission": { "deny": ["read private/*"] } }));
    for file in [".env", "private/a.txt", "../outside.txt"] {
        sandbox.write(file, "hunter2");
    }
    sandbox.shell("ln -s .env innocent.txt && ln -s private/a.txt other.txt && mkfifo pipe").success();
    let names = "@.env @private/a.txt @innocent.txt @other.txt @pipe";
    for args in [&[names, "@../outside.txt"][..], &[names, "--dangerously-skip-permissions"]] {
        let (output, request) = sandbox.converse(args);
        assert!(!request.contains("hunter2"));
        names.split(' ').for_each(|name| assert_contains(&output.stderr, &format!("{name} is not attached")));
    }
}

#[test]
fn a_steering_prompt_takes_its_files_under_the_rights_of_the_running_turn() {
    let gate = Gate::new();
    let sandbox = Sandbox::replies([Reply::hold(&gate).then(Reply::text("First")), Reply::text("Steered")]);
    sandbox.configure(json!({ "agents": { "wary": { "permission": { "read": { "private.txt": "deny" } } } } }));
    for (file, content) in [("a.txt", "apples"), ("b.txt", "berries"), ("private.txt", "hunter2")] {
        sandbox.write(file, content);
    }
    let server = sandbox.serve();
    let session = server.create_session();
    let mut events = server.events(&format!("/session/{session}/event"));
    let send = |text: &str, mut body: serde_json::Value| {
        body["parts"] = json!([{ "type": "text", "text": text }]);
        server.post(&format!("/session/{session}/prompt_async"), body);
    };
    send("Go", json!({ "agent": "wary" }));
    sandbox.model.request(0);
    for text in ["See @a.txt", "And hurry", "Also @b.txt @private.txt"] {
        send(text, json!({ "steer": true }));
    }
    gate.open();
    let warning = events.find_type("session.warning");
    assert_contains(warning["properties"]["message"].as_str().unwrap(), "@private.txt is not attached");
    events.until_type("session.idle");
    let said = said(&sandbox.model.request(1));
    let places = ["See @a.txt", "apples", "And hurry", "Also @b.txt", "berries"].map(|text| said.find(text).unwrap());
    assert!(places.is_sorted() && !said.contains("hunter2"), "{said}");
    assert_eq!(sandbox.model.requests().len(), 2);
}

#[test]
fn a_subagent_gets_the_files_that_the_user_named_but_not_those_that_a_model_did() {
    let sandbox = answering();
    sandbox.write("a.txt", "apples");
    sandbox.run(&["run", "/ask explore Look at @a.txt"]).success();
    let child = sandbox.model.request(0);
    assert!(child.contains("apples") && !child.tools().contains(&"edit"));

    let task = Reply::call("task", json!({ "description": "look", "prompt": "Look at @a.txt" }));
    let sandbox = Sandbox::replies([task, Reply::text("Seen"), Reply::text("Done")]);
    sandbox.write("a.txt", "apples");
    sandbox.run(&["run", "Go"]).success();
    assert_eq!(sandbox.model.request(1).prompt(), "Look at @a.txt");
}
