//! Several users on one server. Tests that need PostgreSQL, and some bubblewrap too, are ignored by default.

mod admin;
mod files;
mod keys;
mod limits;
mod moved;
mod operator;
mod quotas;
mod ranks;
mod removal;
mod saved_output;
mod scope;
mod special_files;
mod tokens;
mod usage;

use std::path::PathBuf;

use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};

use crate::support::{Events, Method, Response, Sandbox, Server, http, obedient, prompt, results};

/// Its model makes the calls that a prompt lists.
fn shared() -> Sandbox {
    let mut sandbox = obedient();
    sandbox.self_host();
    sandbox
}

fn write_tokens(sandbox: &Sandbox, text: &str) {
    sandbox.write(sandbox.root.join("tokens"), text);
}

/// Every method and path of the route table.
fn routes(user: &User) -> Vec<(Method, String)> {
    let document = user.get("/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    let routes = paths.flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(|method| (method.to_uppercase().parse().unwrap(), path.clone()))
    });
    routes.collect()
}

/// Somebody with a token, at one node.
struct User<'a> {
    sandbox: &'a Sandbox,
    client: reqwest::blocking::Client,
    url: String,
    token: &'a str,
    dir: PathBuf,
}

impl<'a> User<'a> {
    fn new(sandbox: &'a Sandbox, server: &Server, (name, token): (&str, &'a str)) -> Self {
        let dir = sandbox.data.join("workspaces").join(name);
        Self { sandbox, client: http(), url: server.url.clone(), token, dir }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(self.token)
    }

    fn send(&self, method: Method, path: &str, body: Value) -> Response {
        Response::of(self.request(method, path).json(&body))
    }

    fn fetch(&self, path: &str) -> Response {
        Response::of(self.request(Method::GET, path))
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.fetch(path).success()
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body).success()
    }

    #[track_caller]
    fn events(&self, path: &str) -> Events {
        Events::open(self.request(Method::GET, path))
    }

    fn write(&self, path: &str, content: &str) -> PathBuf {
        self.sandbox.write(self.dir.join(path), content)
    }

    /// A session in which nothing asks. `directory` starts at the user's directory.
    #[track_caller]
    fn session(&self, directory: &str) -> String {
        let created = self.post(&format!("/session/summary?directory={directory}"), json!({ "mode": "allow" }));
        created["id"].as_str().unwrap().to_owned()
    }

    /// Runs a turn of these calls, and gives what they told the model.
    #[track_caller]
    fn turn(&self, session: &str, calls: &[Value]) -> Vec<String> {
        let last = self.post(&format!("/session/{session}/message"), prompt(&json!(calls).to_string()));
        assert!(last["info"]["error"].is_null(), "{last}");
        results(self.sandbox)
    }

    fn start(&self, session: &str, text: &str) -> Response {
        self.send(Method::POST, &format!("/session/{session}/prompt_async"), prompt(text))
    }
}
