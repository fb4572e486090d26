//! What fills a session's context, and why its cache missed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use tidecode_core::session::{CacheMisses, MissCause, Record};

use super::{cached, fork, pick, priced, prompt_model};
use crate::support::{Reply, Role, Sandbox, Server, prompt};

fn context(server: &Server, session: &str) -> Value {
    server.get(&format!("/session/{session}/context"))
}

fn tokens(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn summarise(server: &Server, session: &str) {
    server.post(&format!("/session/{session}/summarize"), json!({}));
    server.wait_until_idle(session);
}

/// Its model reads the file that a prompt names, and counts four bytes of a request as a token.
fn reader() -> Sandbox {
    let sandbox = Sandbox::script(|request| {
        let size = request.body.len() as u64 / 4;
        match request.prompt() {
            file if file.len() < 20 && request.results().is_empty() => {
                Reply::call("read", json!({ "file_path": file })).usage(size, 1)
            }
            _ => cached(size, 100),
        }
    });
    sandbox.write("AGENTS.md", "Be kind.\n".repeat(900));
    sandbox.write("large", format!("{}\n", "x".repeat(99)).repeat(400));
    sandbox.write("small", format!("{}\n", "x".repeat(99)).repeat(40));
    sandbox
}

#[test]
fn the_parts_add_up_and_are_the_same_after_a_restart() {
    let sandbox = reader();
    let mut server = sandbox.serve();
    let session = server.create_session();
    assert_eq!(context(&server, &session)["tokens"], 0);
    server.prompt(&session, "small");
    server.prompt(&session, "large");

    let report = context(&server, &session);

    let parts = &report["parts"];
    assert_eq!(parts.as_object().unwrap().values().map(tokens).sum::<u64>(), tokens(&report["tokens"]));
    for (part, expected) in [
        ("instructions", 1_900..2_500),
        ("results", 11_000..13_500),
        ("system_prompt", 100..1_000),
        ("tools", 500..5_000),
        ("user_messages", 1..500),
        ("replies", 1..500),
        ("mcp", 0..1),
    ] {
        assert!(expected.contains(&tokens(&parts[part])), "{part} in {parts}");
    }
    assert_eq!(pick(&report["largest_results"], &["/tool", "/title"]), json!([["read", "large"], ["read", "small"]]));
    assert_eq!(report["window"], 1_000_000);
    server.stop();
    let server = sandbox.serve();
    assert_eq!(context(&server, &session), report);

    server.post(&format!("/session/{session}/revert"), json!({}));
    assert_eq!(pick(&context(&server, &session)["largest_results"], &["/title"]), json!([["small"]]));
}

#[test]
fn just_after_a_compaction_it_is_the_size_of_the_next_request() {
    let sandbox = reader();
    sandbox.configure(json!({ "compaction": { "preserve_recent_tokens": 1 } }));
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "large");
    summarise(&server, &session);

    let report = context(&server, &session);

    assert!(tokens(&report["parts"]["summary"]) > 0 && report["parts"]["results"] == 0, "{report}");
    server.prompt(&session, "a prompt that names no file");
    let next = sandbox.model.requests().last().unwrap().body.len() as u64 / 4;
    assert!(tokens(&report["tokens"]).abs_diff(next) < next / 5, "{report} for {next}");
}

#[test]
fn masked_results_are_counted_apart() {
    let sandbox = reader();
    let models = json!({ "scripted": { "limit": { "context": 60_000, "output": 1000 } } });
    let server = sandbox.configure(json!({ "provider": { "mock": { "models": models } } })).serve();
    let session = server.create_session();
    let report = (0..20).find_map(|number| {
        let file = format!("file{number}");
        sandbox.write(&file, format!("{}\n", "x".repeat(99)).repeat(160));
        server.prompt(&session, &file);
        Some(context(&server, &session)).filter(|report| report["masked_count"] != 0)
    });

    let report = report.expect("no result was masked");
    let per_result = tokens(&report["parts"]["masked_results"]) / tokens(&report["masked_count"]);
    assert!((1..100).contains(&per_result), "{report}");
    assert!(tokens(&report["parts"]["results"]) < 25_000, "{report}");
    assert!(report["misses"].as_array().unwrap().iter().any(|miss| miss["cause"] == "results_masked"), "{report}");
}

/// A session whose requests have 10,000 tokens, of which its model reads `read` from the cache.
struct Cached {
    server: Server,
    sandbox: Sandbox,
    session: String,
    read: Arc<AtomicU64>,
}

impl Cached {
    fn new() -> Self {
        let read = Arc::new(AtomicU64::new(9_900));
        let shared = Arc::clone(&read);
        let sandbox = priced(Sandbox::script(move |_| cached(10_000, shared.load(Ordering::Relaxed))));
        let server = sandbox.serve();
        let session = server.create_session();
        for text in ["one", "two"] {
            server.prompt(&session, text);
        }
        assert_eq!(context(&server, &session)["miss_count"], 0);
        read.store(2_000, Ordering::Relaxed);
        Self { server, sandbox, session, read }
    }

    fn path(&self, rest: &str) -> String {
        format!("/session/{}{rest}", self.session)
    }

    fn go(&self) {
        self.server.prompt(&self.session, "go");
    }

    fn go_with(&self, field: &str, value: Value) {
        let mut body = prompt("go");
        body[field] = value;
        self.server.post(&self.path("/message"), body);
    }

    fn causes(&self) -> Value {
        let report = context(&self.server, &self.session);
        report["misses"].as_array().unwrap().iter().map(|miss| miss["cause"].clone()).collect()
    }

    /// Makes all events so far this much older.
    fn wait(&self, minutes: u64) {
        self.sandbox.execute(&format!("UPDATE events SET time = time - {}", minutes * 60_000));
    }
}

#[track_caller]
fn check(cause: &str, act: impl FnOnce(&mut Cached)) {
    let mut cached = Cached::new();
    act(&mut cached);
    assert_eq!(cached.causes(), json!([cause]));
}

#[test]
fn a_miss_costs_what_a_hit_would_have_saved() {
    let cached = Cached::new();
    cached.go();
    cached.read.store(9_500, Ordering::Relaxed);
    cached.go();

    let report = context(&cached.server, &cached.session);

    assert_eq!(pick(&report["misses"], &["/cause", "/tokens"]), json!([["unknown", 8_000]]));
    assert!((report["miss_cost"].as_f64().unwrap() - 7.2).abs() < 1e-9, "{report}");
}

#[test]
fn a_change_of_the_setup_is_named() {
    check("model_changed", |it| prompt_model(&it.server, &it.session, "small"));
    check("system_prompt_changed", |it| it.go_with("system", json!("Be brief.")));
    check("instructions_changed", |it| {
        it.sandbox.write("AGENTS.md", "Be kind.");
        it.go();
    });
    check("tools_changed", |it| {
        // A tool that was added is declared once it is in regular use.
        it.sandbox.model.set_script(|request| match request.texts(Role::Tool).len() {
            step @ 0..3 => {
                let call = json!({ "name": "apply_patch", "arguments": { "patch": step.to_string() } });
                Reply::call("call_tool", call).usage(10_000, 0).cached(9_900, 0)
            }
            _ => cached(10_000, 2_000),
        });
        it.go_with("tools", json!({ "apply_patch": true }));
    });
    check("effort_changed", |it| {
        it.server.patch(&it.path("/summary"), json!({ "effort": "high" }));
        it.go();
    });
}

#[test]
fn a_change_of_the_history_is_named() {
    check("messages_removed", |it| {
        it.server.post(&it.path("/revert"), json!({}));
        it.go();
    });
    check("summary", |it| {
        summarise(&it.server, &it.session);
        it.go();
    });
    check("fork", |it| {
        it.go();
        it.session = fork(&it.server, &it.session);
        it.go();
    });
    for (cause, refusal) in [("reasoning_dropped", "invalid signature"), ("images_dropped", "invalid image")] {
        check(cause, |it| {
            let mut replies = [Reply::error(400, refusal), cached(10_000, 2_000)].into_iter();
            it.sandbox.model.set_script(move |_| replies.next().unwrap());
            let image = json!({ "type": "file", "mime": "image/gif", "url": GIF });
            it.go_with("parts", json!([{ "type": "text", "text": "go" }, image]));
        });
    }
}

const GIF: &str = "data:image/gif;base64,R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";

#[test]
fn a_cache_expires_after_five_idle_minutes() {
    let cached = Cached::new();
    for minutes in [4, 12] {
        cached.wait(minutes);
        cached.go();
    }
    assert_eq!(cached.causes(), json!(["unknown", "expired"]));
    assert_eq!(tokens(&context(&cached.server, &cached.session)["misses"][1]["idle_ms"]) / 60_000, 12);
}

#[test]
fn a_refresh_keeps_the_cache_from_expiring() {
    let usage = json!({ "cache_creation_input_tokens": 10_000 });
    let step = json!({ "type": "step_started", "message_id": "m", "model": { "provider": "a", "model": "b" }, "iteration": 1 });
    let reply = json!({ "type": "reply_finished", "finish": "stop", "usage": usage, "cost": 1 });
    let refresh = json!({ "type": "usage_added", "cause": "cache_refresh", "usage": {}, "cost": 0.1 });
    let mut misses = CacheMisses::default();
    for (minute, event) in [(1, &step), (1, &reply), (5, &refresh), (9, &step), (9, &reply), (17, &step), (17, &reply)]
    {
        misses.add(&Record { seq: 1, time: minute * 60_000, event: serde_json::from_value(event.clone()).unwrap() });
    }
    let causes: Vec<_> = misses.finish().iter().map(|miss| miss.cause).collect();
    assert_eq!(causes, [MissCause::Unknown, MissCause::Expired]);
}

#[test]
fn a_provider_that_reports_no_cache_has_no_misses() {
    let sandbox = Sandbox::script(|_| cached(10_000, 0));
    let server = sandbox.serve();
    let session = server.create_session();
    for text in ["one", "two"] {
        server.prompt(&session, text);
    }
    let report = context(&server, &session);
    assert_eq!((&report["is_cache_reported"], &report["miss_count"]), (&json!(false), &json!(0)));
}

#[test]
fn the_setup_is_journaled_only_when_it_changes() {
    let cached = Cached::new();
    cached.go_with("system", json!("Be brief."));
    let steps = "(SELECT 1 FROM events WHERE CAST(body AS TEXT) LIKE '%\"step_started\"%\"preamble\"%')";
    assert_eq!(cached.sandbox.count(&[steps]), 2);
}
