//! Few approvals, safely: grants, mode `auto` and its sandbox, and pipelines.

mod grants;
mod jobs;
mod modes;
mod network;
mod pipelines;
mod sandbox;

use serde_json::{Value, json};

use crate::support::{Method, Reply, Response, Sandbox, Server, assert_contains, obedient, results, wait_for};
use crate::workspace::{bash, write};

/// A session of a server, and a person who answers its asks.
struct Desk<'a> {
    server: &'a Server,
    id: String,
}

impl<'a> Desk<'a> {
    fn new(server: &'a Server, settings: Value) -> Self {
        Self { server, id: server.post("/session/summary", settings)["id"].as_str().unwrap().to_owned() }
    }

    fn auto(server: &'a Server) -> Self {
        Self::new(server, json!({ "mode": "auto" }))
    }

    fn route(&self, rest: &str) -> String {
        format!("/session/{}{rest}", self.id)
    }

    fn summary(&self) -> Value {
        self.server.get(&self.route("/summary"))
    }

    fn start(&self, calls: &[Value]) -> &Self {
        self.server.prompt_async(&self.id, &json!(calls).to_string());
        self
    }

    /// The oldest ask, or `None` once the turn has ended.
    #[track_caller]
    fn next_ask(&self) -> Option<Value> {
        wait_for("an ask or the turn's end", || {
            let summary = self.summary();
            let ask = summary["asks"].get(0).map(|ask| ask[1].clone());
            (ask.is_some() || summary["status"]["type"] == "idle").then_some(ask)
        })
    }

    #[track_caller]
    fn approval(&self) -> Value {
        self.next_ask().expect("an ask")["subject"]["approval"].take()
    }

    #[track_caller]
    fn try_answer(&self, answer: Value) -> Response {
        let ask = self.next_ask().expect("an ask");
        let response =
            self.server.send(Method::POST, &self.route(&format!("/ask/{}", ask["id"].as_str().unwrap())), answer);
        if response.status == 200 {
            wait_for("the ask to go", || (self.summary()["asks"][0][1]["id"] != ask["id"]).then_some(()));
        }
        response
    }

    #[track_caller]
    fn approve(&self, scope: Value) -> &Self {
        self.try_answer(json!({ "type": "approve", "scope": scope })).success();
        self
    }

    #[track_caller]
    fn reject(&self) -> &Self {
        self.try_answer(json!({ "type": "reject" })).success();
        self
    }

    #[track_caller]
    fn choices(&self) -> Vec<Value> {
        let id = self.next_ask().expect("an ask")["id"].take();
        self.server.get(&self.route(&format!("/ask/{}/choices", id.as_str().unwrap()))).as_array().unwrap().clone()
    }

    /// Takes the first choice of this lifetime, and gives what it covers.
    #[track_caller]
    fn choose(&self, lifetime: &str) -> String {
        let choice = self.choices().into_iter().find(|choice| choice["lifetime"] == lifetime).expect("such a choice");
        self.approve(choice["scope"].clone());
        choice["covers"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn finishes_unasked(&self) {
        assert_eq!(self.next_ask(), None);
    }

    /// What a command printed, which must need no approval.
    #[track_caller]
    fn run(&self, sandbox: &Sandbox, command: &str) -> String {
        self.start(&[bash(command)]).finishes_unasked();
        results(sandbox).remove(0)
    }
}

/// Its model makes all of a prompt's calls in one reply.
fn hasty() -> Sandbox {
    Sandbox::script(|request| match serde_json::from_str::<Vec<(String, Value)>>(&request.prompt()) {
        Ok(calls) if request.results().is_empty() => {
            calls.into_iter().map(|(tool, arguments)| Reply::call(&tool, arguments)).fold(Reply::empty(), Reply::then)
        }
        _ => Reply::text("Done."),
    })
}

fn edit(path: &str, old: &str, new: &str) -> Value {
    json!(["edit", { "file_path": path, "old_string": old, "new_string": new }])
}

fn in_background(command: &str) -> Value {
    json!(["bash", { "command": command, "background": true }])
}

/// Serves the working directory, and makes the file `port` once it listens.
const DEV_SERVER: &str = "import http.server as h, os\ns = h.HTTPServer(('127.0.0.1', 0), h.SimpleHTTPRequestHandler)\n\
    open('/tmp/p', 'w').write(str(s.server_port)); os.rename('/tmp/p', '/tmp/port'); s.serve_forever()\n";
/// Prints a file that the server has.
const QUERY: &str = "until [ -e /tmp/port ]; do sleep 0.05; done; curl -sS localhost:$(cat /tmp/port)/page\n";

fn add_dev_server(sandbox: &Sandbox) {
    sandbox.write("serve.py", DEV_SERVER);
    sandbox.write("query.sh", QUERY);
    sandbox.write("page", "high tide\n");
}
