//! A running `serve`, and blocking HTTP and SSE.

use std::io::{BufRead, BufReader};
use std::process::Command;
use std::time::Instant;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{DEADLINE, Output, Process, Signal, parse, prompt, wait_until};

/// A client that sends no token, follows no redirect and uses no proxy.
pub fn http() -> Client {
    tidecode_loadtest::agent::install_cryptography();
    let builder = Client::builder().tls_certs_only([]).no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.timeout(DEADLINE).build().unwrap()
}

pub struct Server {
    pub url: String,
    /// Empty if auth is off.
    pub token: String,
    pub process: Process,
    client: Client,
}

impl Server {
    /// Starts a command that serves, and reads its address and token from stdout.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let var = |suffix: &str| {
            let (_, value) = command.get_envs().find(|(name, _)| name.to_string_lossy().ends_with(suffix))?;
            Some(value?.to_string_lossy().into_owned())
        };
        let supplied = var("_NO_AUTH").map(|_| String::new()).or(var("_AUTH_TOKEN"));
        let supplied = var("_AUTH_TOKENS_FILE").map(|_| super::ADMIN.1.to_owned()).or(supplied);
        let mut process = Process::spawn(command);
        let mut after = |prefix: &str| loop {
            if let Some(rest) = process.line().strip_prefix(prefix) {
                break rest.trim().to_owned();
            }
        };
        let url = after("tidecode: listening on ").trim_end_matches('/').to_owned();
        let token = supplied.unwrap_or_else(|| after("tidecode: token "));
        Self { url, token, process, client: http() }
    }

    /// A request with the token, to adjust and hand to [`Response::of`] or [`Events::open`].
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    /// Any status is returned. A null body is not sent.
    #[track_caller]
    pub fn send(&self, method: Method, path: &str, body: Value) -> Response {
        let request = self.request(method, path);
        Response::of(if body.is_null() { request } else { request.json(&body) })
    }

    /// Like `post`, `put`, `patch` and `delete`, this asserts success and gives the body.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, Value::Null).success()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).success()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Value {
        self.send(Method::PUT, path, body).success()
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: Value) -> Value {
        self.send(Method::PATCH, path, body).success()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.send(Method::DELETE, path, Value::Null).success()
    }

    #[track_caller]
    pub fn events(&self, path: &str) -> Events {
        Events::open(self.request(Method::GET, path))
    }

    /// The id of a new session in the server's directory.
    #[track_caller]
    pub fn create_session(&self) -> String {
        self.post("/session", json!({}))["id"].as_str().expect("a session has an id").to_owned()
    }

    /// Runs a turn and gives its last message.
    #[track_caller]
    pub fn prompt(&self, session: &str, text: &str) -> Value {
        self.post(&format!("/session/{session}/message"), prompt(text))
    }

    /// Returns once the prompt is stored.
    #[track_caller]
    pub fn prompt_async(&self, session: &str, text: &str) {
        self.post(&format!("/session/{session}/prompt_async"), prompt(text));
    }

    #[track_caller]
    pub fn wait_until_idle(&self, session: &str) {
        wait_until("the session to be idle", || {
            self.get("/session/status").get(session).is_none_or(|status| status["type"] == "idle")
        });
    }

    /// SIGTERM, then waits for the exit.
    #[track_caller]
    pub fn stop(&mut self) -> Output {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Response {
    #[track_caller]
    pub fn of(request: RequestBuilder) -> Self {
        let response = request.send().expect("the server answers");
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Self { status, headers, text: response.text().expect("the body arrives") }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body; null if it is empty.
    #[track_caller]
    pub fn json(&self) -> Value {
        if self.text.is_empty() { Value::Null } else { parse(&self.text) }
    }

    /// Asserts a 2xx status and gives the body.
    #[track_caller]
    pub fn success(&self) -> Value {
        assert!((200..300).contains(&self.status), "status {}: {}", self.status, self.text);
        self.json()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub id: Option<String>,
    /// The `event:` line.
    pub name: Option<String>,
    pub data: Value,
}

/// An SSE stream, read only as far as the test asks. As an iterator it runs until the server closes the stream.
pub struct Events {
    reader: BufReader<reqwest::blocking::Response>,
}

impl Events {
    #[track_caller]
    pub fn open(request: RequestBuilder) -> Self {
        let response = request.send().expect("the server answers");
        assert!(response.status().is_success(), "status {}: {:?}", response.status(), response.text());
        Self { reader: BufReader::new(response) }
    }

    /// Events up to and including the first whose data matches.
    #[track_caller]
    pub fn until(&mut self, mut matches: impl FnMut(&Value) -> bool) -> Vec<Event> {
        let deadline = Instant::now() + DEADLINE;
        let mut seen = Vec::new();
        while let Some(event) = self.read(deadline) {
            let found = matches(&event.data);
            seen.push(event);
            if found {
                return seen;
            }
        }
        let last: Vec<_> = seen[seen.len().saturating_sub(30)..].iter().map(|event| event.data.to_string()).collect();
        panic!("no event matched before the stream ended or time ran out; the last were:\n{}", last.join("\n"));
    }

    /// Events up to and including the first of this `type`.
    #[track_caller]
    pub fn until_type(&mut self, kind: &str) -> Vec<Event> {
        self.until(|data| data["type"] == kind)
    }

    /// Skips to the next event of this `type` and gives its data.
    #[track_caller]
    pub fn find_type(&mut self, kind: &str) -> Value {
        self.until_type(kind).pop().unwrap().data
    }

    fn read(&mut self, deadline: Instant) -> Option<Event> {
        let (mut id, mut name, mut data) = (None, None, Vec::new());
        while Instant::now() < deadline {
            let mut line = String::new();
            self.reader.read_line(&mut line).ok()?;
            let line = line.strip_suffix('\n')?.trim_end_matches('\r');
            if line.is_empty() && !data.is_empty() {
                return Some(Event { id, name, data: parse(&data.join("\n")) });
            }
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            let value = value.strip_prefix(' ').unwrap_or(value).to_owned();
            match field {
                "id" => id = Some(value),
                "event" => name = Some(value),
                "data" => data.push(value),
                _ => {}
            }
        }
        None
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let deadline = Instant::now() + DEADLINE;
        let event = self.read(deadline);
        assert!(event.is_some() || Instant::now() < deadline, "the stream sent no event and did not end");
        event
    }
}

pub fn journal(server: &Server, session: &str) -> Events {
    server.events(&format!("/session/{session}/journal?after=0"))
}

/// The journal's events up to and including the first of this type.
pub fn until(events: &mut Events, kind: &str) -> Vec<Value> {
    let frames = events.until(|frame| frame["event"]["type"] == kind);
    frames.into_iter().map(|frame| frame.data["event"].clone()).collect()
}
