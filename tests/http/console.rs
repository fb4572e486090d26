//! The ops console and the metrics.

use serde_json::{Value, json};

use super::{each, metric};
use crate::support::{Method, Reply, Response, Sandbox, Server, assert_contains, bash};

#[track_caller]
fn page(server: &Server, path: &str) -> String {
    let response = server.send(Method::GET, path, Value::Null);
    assert_eq!(
        (response.status, response.header("content-type")),
        (200, Some("text/html; charset=utf-8")),
        "{}",
        response.text
    );
    response.text
}

#[test]
fn a_title_or_a_command_full_of_html_shows_as_text() {
    let sandbox = Sandbox::replies([bash("touch '<img src=x>'")]);
    let server = sandbox.serve();
    let session = server.post("/session", json!({ "title": "<script>alert(\"&\")</script>" }));
    let mut events = server.events("/event");
    server.prompt_async(session["id"].as_str().unwrap(), "Go");
    events.until_type("permission.asked");
    for path in ["/", "/sessions"] {
        let html = page(&server, path);
        assert_contains(&html, "&lt;script&gt;alert(&quot;&amp;&quot;)&lt;/script&gt;");
        assert_contains(&html, ">waiting<");
        assert!(!html.contains("<script>") && !html.contains("<img"), "{html}");
    }
    assert_contains(&page(&server, "/"), "&lt;img src=x&gt;");
    server.create_session();
    let counts = ["sessions", "sessions_busy", "asks_pending"].map(|name| metric(&server, &format!("tidecode_{name}")));
    assert_eq!(counts, [2.0, 1.0, 1.0]);
}

#[test]
fn each_page_shows_its_subject() {
    let sandbox = Sandbox::replies([Reply::text("Hi").usage(1200, 34)]);
    let server = sandbox.serve();
    server.prompt(&server.create_session(), "Greet me");
    let version = server.get("/global/version")["version"].as_str().unwrap().to_owned();
    let pages = [
        ("/", "1,234 tokens"),
        ("/", &version),
        ("/", sandbox.project.to_str().unwrap()),
        ("/sessions", "Greet me"),
        ("/status", sandbox.data.to_str().unwrap()),
        ("/providers", &sandbox.model.url()),
        ("/models", "mock/scripted"),
        ("/agents", "explore"),
        ("/plugins", "no plugins"),
        ("/doctor", "1 session(s)"),
    ];
    for (path, text) in pages {
        assert_contains(&page(&server, path), text);
    }
}

#[test]
fn a_session_is_deleted_only_when_confirmed() {
    let sandbox = Sandbox::bare();
    let server = sandbox.serve();
    let session = server.create_session();
    let send = |form: &'static str| {
        let request = server.request(Method::POST, &format!("/sessions/{session}/delete"));
        Response::of(request.header("content-type", "application/x-www-form-urlencoded").body(form))
    };
    assert_eq!([send("").status, send("confirm=no").status], [400, 400]);
    assert_eq!(each(&server.get("/session"), "id"), [session.as_str()]);
    let response = send("confirm=delete");
    assert_eq!((response.status, response.header("location")), (303, Some("/sessions")));
    assert_eq!(server.get("/session"), json!([]));
}

#[test]
fn metrics_count_turns_tokens_and_answers() {
    let sandbox = Sandbox::replies([Reply::text("Hi").usage(7, 3), Reply::error(400, "no")]);
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "One");
    server.prompt(&session, "Two");
    server.send(Method::GET, "/nothing", Value::Null);
    let expected = [
        ("sessions", 1.0),
        ("turns_running", 0.0),
        ("turns_total{outcome=\"completed\"}", 1.0),
        ("turns_total{outcome=\"failed\"}", 1.0),
        ("tokens_total{kind=\"input\"}", 7.0),
        ("turn_seconds_bucket{le=\"600\"}", 2.0),
        ("turn_seconds_bucket{le=\"+Inf\"}", 2.0),
        ("http_responses_total{status=\"4xx\"}", 1.0),
    ];
    for (name, value) in expected {
        assert_eq!(metric(&server, &format!("tidecode_{name}")), value, "{name}");
    }
}
