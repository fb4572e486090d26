//! Every built-in tool, in every setting that a session can have.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::*;

const PLAN: &str = "First measure the tide at the harbour, then write the times into the table.";
const CHILD_PROMPT: &str = "Report.";

/// A tool, its arguments, and a part of its result. Paths start with `base`. `JOB` stands for the last job's id.
fn table(base: &str, site: &str) -> Vec<(&'static str, Value, String)> {
    let seed = format!("{base}src/seed.txt");
    let new = format!("{base}src/new.txt");
    let directory = format!("{base}src");
    let patch = format!("*** Update File: {seed}\n@@\n-mid tide\n+high tide\n");
    let question = json!({ "id": "q", "question": "Which port?", "options": [{ "id": "a", "label": "Whitby" }] });
    vec![
        ("read", json!({ "file_path": seed }), "1→low tide\n".into()),
        ("write", json!({ "file_path": new, "content": "new tide\n" }), format!("Created {new} (+1 -0)")),
        ("edit", json!({ "file_path": seed, "old_string": "low", "new_string": "mid" }), format!("Changed {seed}")),
        ("apply_patch", json!({ "patch": patch }), format!("Changed {seed} (+1 -1)")),
        ("grep", json!({ "pattern": "tide$", "path": base }), format!("{new}:1:new tide\n{seed}:1:high tide\n")),
        ("glob", json!({ "pattern": format!("{base}**/seed.*") }), format!("{seed}\n")),
        ("bash", json!({ "command": "cat seed.txt new.txt", "workdir": directory }), "high tide\nnew tide\n".into()),
        ("bash", json!({ "command": format!("cat {new}"), "background": true }), "[started as job ".into()),
        ("job", json!({ "id": "JOB", "wait": 50_000 }), "new tide\n[ended with exit code 0]".into()),
        ("webfetch", json!({ "url": format!("{site}/page") }), "Spring tide".into()),
        ("websearch", json!({ "query": "tides" }), "Tide tables\nhttps://tides.example/".into()),
        ("skill", json!({ "name": "tides" }), "Read the gauge.".into()),
        ("todowrite", json!({ "todos": [{ "content": "Measure", "status": "pending" }] }), "The list is saved.".into()),
        ("task", json!({ "description": "Look", "prompt": CHILD_PROMPT }), "The child's report.".into()),
        ("question", json!({ "questions": [question] }), "Which port? Whitby".into()),
        ("call_tool", json!({ "name": "gauge" }), "`gauge` cannot be called this way".into()),
        ("plan_enter", json!({}), "Plan mode".into()),
        ("plan_exit", json!({ "title": "Tides", "plan": PLAN }), "accepted".into()),
    ]
}

/// A repository, and a model that makes the table's calls when its prompt is "Go".
struct Trial {
    sandbox: Sandbox,
    site: ScriptedModel,
    base: String,
}

impl Trial {
    fn new() -> Self {
        let site = ScriptedModel::replies([]);
        site.route("/page", Reply::status(200, "Spring tide"));
        site.route(
            "/search",
            Reply::json(json!({ "results": [{ "title": "Tide tables", "url": "https://tides.example/" }] })),
        );
        let sandbox = Sandbox::replies([]);
        sandbox.configure(json!({
            // Not `*`: a call that leaves the project must still ask, and so fail the trial.
            "permission": { "allow": ["edit", "bash", "webfetch", "websearch"] },
            "subagent_depth": 2,
            "webfetch": { "private_hosts": ["127.0.0.1"] },
            "web_search": { "provider": "searxng", "searxng_base_url": site.url() },
        }));
        sandbox.write(sandbox.config.join("skills/tides/SKILL.md"), "---\ndescription: Tides\n---\nRead the gauge.");
        let mut trial = Self { sandbox, site, base: String::new() };
        trial.seed(&trial.sandbox.project);
        trial.start_paths_with(String::new());
        trial
    }

    fn seed(&self, directory: &Path) {
        self.sandbox.write(directory.join("src/seed.txt"), "low tide\n");
        self.sandbox
            .shell(&format!("cd '{}'; git init -q; git add -A; git commit -qm first", directory.display()))
            .success();
    }

    fn start_paths_with(&mut self, base: String) {
        let table = table(&base, &self.site.url());
        self.base = base;
        self.sandbox.model.set_script(move |request| {
            let results = request.results();
            match (request.prompt().lines().next().unwrap_or_default(), table.get(results.len())) {
                (CHILD_PROMPT, _) => Reply::text("The child's report."),
                ("Delegate", _) if results.is_empty() => Reply::call("task", json!({ "prompt": "Go" })),
                ("Go", Some((tool, arguments, _))) => {
                    let job: String =
                        results.last().into_iter().flat_map(|it| it.chars()).filter(char::is_ascii_digit).collect();
                    Reply::raw_call(tool, arguments.to_string().replace("\"JOB\"", &job))
                }
                _ => Reply::text("Done."),
            }
        });
    }

    /// Runs a turn over HTTP, and gives the session's directory.
    fn over_http(&self, server: &Server, settings: Value, prompt: &str) -> PathBuf {
        let session = server.post("/session", settings);
        let id = session["id"].as_str().unwrap();
        let mut events = server.events(&format!("/session/{id}/event"));
        server.prompt_async(id, prompt);
        let mut answered = BTreeSet::new();
        for Event { data, .. } in &mut events {
            let properties = &data["properties"];
            match data["type"].as_str().unwrap() {
                "permission.asked" => panic!("a call needed approval: {properties}"),
                "question.asked" if answered.insert(properties["id"].to_string()) => {
                    let first = &properties["questions"][0]["options"][0]["label"];
                    let route = format!("/question/{}/reply", properties["id"].as_str().unwrap());
                    server.post(&route, json!({ "answers": [[first]] }));
                }
                "session.idle" if properties["sessionID"] == id => break,
                _ => {}
            }
        }
        session["directory"].as_str().unwrap().into()
    }

    /// Checks each result, and the files in `directory`. The setting does not offer the `withheld` tools.
    #[track_caller]
    fn check(&self, directory: &Path, withheld: &[&str]) {
        let table = table(&self.base, &self.site.url());
        let requests = self.sandbox.model.requests();
        let last = requests.iter().rfind(|request| request.prompt().starts_with("Go")).expect("the turn ran");
        let results = last.results();
        assert_eq!(results.len(), table.len(), "{results:#?}");
        for ((tool, _, expected), result) in table.iter().zip(results) {
            let refusal = format!("`{tool}`");
            let expected = if withheld.contains(tool) { &refusal } else { expected };
            assert!(result.contains(expected), "{tool}: expected {expected:?} in {result:?}");
        }
        let offered: BTreeSet<&str> =
            last.tools().into_iter().chain(withheld.iter().copied()).chain(["apply_patch"]).collect();
        assert_eq!(offered, table.iter().map(|row| row.0).collect(), "the table must have every built-in tool");
        let files = ["src/seed.txt", "src/new.txt"].map(|name| self.sandbox.read(directory.join(name)));
        assert_eq!(files, ["high tide\n", "new tide\n"]);
    }

    #[track_caller]
    fn check_undo(&self, server: &Server, directory: &Path) {
        let sessions = server.get("/session?all=true&roots=true");
        let undone = server.post(&format!("/session/{}/revert", sessions[0]["id"].as_str().unwrap()), json!({}));
        assert_eq!(undone["left"], json!([]));
        assert_eq!(self.sandbox.read(directory.join("src/seed.txt")), "low tide\n");
        assert!(!directory.join("src/new.txt").exists());
    }
}

#[test]
fn every_tool_works_in_a_plain_session() {
    let trial = Trial::new();
    let server = trial.sandbox.serve();
    trial.over_http(&server, json!({}), "Go");
    trial.check(&trial.sandbox.project, &[]);
    trial.check_undo(&server, &trial.sandbox.project);
}

#[test]
fn every_tool_works_in_a_worktree() {
    let trial = Trial::new();
    let server = trial.sandbox.serve();
    let worktree = trial.over_http(&server, json!({ "worktree": true }), "Go");
    trial.check(&worktree, &[]);
    assert_eq!(trial.sandbox.shell("git status --porcelain").success(), "");
    trial.check_undo(&server, &worktree);
}

#[test]
fn every_tool_works_in_a_subagent() {
    let trial = Trial::new();
    let server = trial.sandbox.serve();
    trial.over_http(&server, json!({}), "Delegate");
    trial.check(&trial.sandbox.project, &["todowrite", "plan_enter", "plan_exit"]);
    trial.check_undo(&server, &trial.sandbox.project);
}

#[test]
#[ignore = "needs bubblewrap"]
fn every_tool_works_in_the_sandbox() {
    for settings in [json!({}), json!({ "worktree": true })] {
        let trial = Trial::new();
        trial.sandbox.configure(json!({ "exec": { "provider": "sandbox" } }));
        let server = trial.sandbox.serve();
        let directory = trial.over_http(&server, settings, "Go");
        trial.check(&directory, &[]);
        trial.check_undo(&server, &directory);
    }
}

#[test]
fn every_tool_works_in_an_added_directory() {
    let mut trial = Trial::new();
    let added = trial.sandbox.root.join("library");
    trial.seed(&added);
    trial.start_paths_with(format!("{}/", added.display()));
    let mut run = trial.sandbox.spawn(&["-p", "Go", "--output-format", "json", "--add-dir", "../library"]);
    run.send(json!({ "type": "questions", "answers": [{ "question_id": "q", "selected_option_ids": ["a"] }] }));
    run.send(json!({ "type": "plan", "decision": "accept" }));
    run.finish().success();
    trial.check(&added, &[]);
    trial.check_undo(&trial.sandbox.serve(), &added);
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn every_tool_works_when_self_hosted() {
    let mut trial = Trial::new();
    trial.sandbox.self_host();
    let server = trial.sandbox.serve();
    let directory = trial.sandbox.data.join("workspaces").join(ADMIN.0);
    trial.seed(&directory);
    trial.over_http(&server, json!({}), "Go");
    trial.check(&directory, &[]);
    trial.check_undo(&server, &directory);
}

#[test]
fn every_tool_works_through_an_editor() {
    let trial = Trial::new();
    let mut agent = trial.sandbox.spawn(&["acp"]);
    let mut writes = 0;
    // The editor saves what it is given, and picks the first option of each ask.
    let mut call = |method: &str, params: Value| {
        agent.send(json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params }));
        loop {
            let message = agent.json_line();
            let params = &message["params"];
            let path = params["path"].as_str().unwrap_or_default();
            let result = match message["method"].as_str() {
                None => break message["result"].clone(),
                Some("fs/read_text_file") => json!({ "content": std::fs::read_to_string(path).unwrap_or_default() }),
                Some("fs/write_text_file") => {
                    trial.sandbox.write(path, params["content"].as_str().unwrap());
                    writes += 1;
                    Value::Null
                }
                Some("session/request_permission") => {
                    assert_ne!(params["options"][0]["optionId"], "once", "a call needed approval: {params}");
                    json!({ "outcome": { "outcome": "selected", "optionId": params["options"][0]["optionId"] } })
                }
                Some(_) => continue,
            };
            agent.send(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }));
        }
    };
    let capabilities = json!({ "fs": { "readTextFile": true, "writeTextFile": true } });
    call("initialize", json!({ "protocolVersion": 1, "clientCapabilities": capabilities }));
    let session = call("session/new", json!({ "cwd": trial.sandbox.project, "mcpServers": [] }));
    let prompt = json!({ "sessionId": session["sessionId"], "prompt": [{ "type": "text", "text": "Go" }] });
    assert_eq!(call("session/prompt", prompt)["stopReason"], "end_turn");
    trial.check(&trial.sandbox.project, &[]);
    assert_eq!(writes, 3);
    trial.check_undo(&trial.sandbox.serve(), &trial.sandbox.project);
}
