//! Drives a server through the HTTP API that tidecode and opencode share.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::nodes::refusal;
use super::{AgentUnderTest, Requests, Turns, read_fields};
use crate::TestServer;
use crate::model::{MODEL, PROVIDER};

const ANSWER_MAX: Duration = Duration::from_secs(120);
const RECONNECT_DELAY: Duration = Duration::from_millis(10);
const DELETES_AT_ONCE: usize = 16;

/// The server answered 429.
#[derive(Debug)]
pub struct Overloaded(String);

impl std::fmt::Display for Overloaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Api {
    requests: Requests,
    turns: Turns,
    sessions: RefCell<Vec<String>>,
    follower: JoinHandle<()>,
}

impl Api {
    pub async fn connect(requests: Requests) -> Result<Self> {
        let events = send(requests(Method::GET, "/event")).await?;
        let turns = Turns::default();
        let follower = tokio::spawn(follow(events, Arc::clone(&requests), turns.clone()));
        Ok(Self { requests, turns, sessions: RefCell::default(), follower })
    }

    /// Works in the directory where the server started.
    pub async fn of(server: &TestServer) -> Result<Self> {
        Self::connect(server.requests()?).await
    }

    /// Deletes the sessions that this driver created.
    pub async fn delete_sessions(&self) -> Result<()> {
        let delete = |session| send((self.requests)(Method::DELETE, &format!("/session/{session}")));
        let deletes = stream::iter(self.sessions.take()).map(delete).buffer_unordered(DELETES_AT_ONCE);
        deletes.map(|answer| answer.map(drop)).collect::<Vec<_>>().await.into_iter().collect()
    }

    async fn post(&self, path: &str, body: Value) -> Result<bytes::Bytes> {
        Ok(send((self.requests)(Method::POST, path).json(&body)).await?.bytes().await?)
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.follower.abort();
    }
}

impl AgentUnderTest for Api {
    fn turns(&self) -> &Turns {
        &self.turns
    }

    async fn create_session(&self) -> Result<String> {
        let id = id_of(&serde_json::from_slice(&self.post("/session", json!({ "title": "Load test" })).await?)?)?;
        self.sessions.borrow_mut().push(id.clone());
        Ok(id)
    }

    async fn prompt(&self, session: &str, text: &str) -> Result<()> {
        self.post(&format!("/session/{session}/prompt_async"), prompt_body(text)).await.map(drop)
    }

    async fn approve(&self, ask: &str) -> Result<()> {
        self.post(&format!("/permission/{ask}/reply"), json!({ "reply": "once" })).await.map(drop)
    }

    fn requests(&self) -> Option<Requests> {
        Some(Arc::clone(&self.requests))
    }
}

pub fn id_of(session: &Value) -> Result<String> {
    Ok(session["id"].as_str().context("the new session has no id")?.to_owned())
}

/// The model is named, so that no setting of the server can send the load to a real one.
pub fn prompt_body(text: &str) -> Value {
    json!({ "model": { "providerID": PROVIDER, "modelID": MODEL }, "parts": [{ "type": "text", "text": text }] })
}

/// Errors leave out the URL, so that the same fault in many sessions is counted as one kind.
pub async fn send(request: RequestBuilder) -> Result<Response> {
    let response = tokio::time::timeout(ANSWER_MAX, request.send()).await.context("the server does not answer")?;
    let response = response.map_err(reqwest::Error::without_url).context("cannot reach the server")?;
    let status = response.status();
    if !status.is_success() {
        let refusal = refusal(status, &response.json().await.unwrap_or_default());
        if status == StatusCode::TOO_MANY_REQUESTS {
            bail!(Overloaded(refusal));
        }
        bail!(refusal);
    }
    Ok(response)
}

/// Reads `/event`, and resumes it if the server drops this reader for being slow.
async fn follow(mut events: Response, requests: Requests, turns: Turns) {
    let mut id = Vec::new();
    let mut last_id = Vec::new();
    loop {
        let _ = read_fields(events, |name, value| match name {
            b"id" => value.clone_into(&mut id),
            b"data" => {
                last_id.clone_from(&id);
                route(value, &turns);
            }
            _ => {}
        })
        .await;
        tokio::time::sleep(RECONNECT_DELAY).await;
        let request = requests(Method::GET, "/event");
        match send(if last_id.is_empty() { request } else { request.header("last-event-id", &last_id[..]) }).await {
            Ok(resumed) => events = resumed,
            Err(error) => return turns.broken(&format!("the event stream ended: {error:#}")),
        }
    }
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    properties: Properties<'a>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Properties<'a> {
    #[serde(rename = "sessionID")]
    session: &'a str,
    id: &'a str,
    #[serde(borrow)]
    delta: Cow<'a, str>,
    status: Value,
    error: Value,
}

fn route(data: &[u8], turns: &Turns) {
    let Ok(Event { kind, properties }) = serde_json::from_slice(data) else { return };
    let Properties { session, id, delta, status, error } = properties;
    match kind {
        "message.part.delta" => turns.delta(session, &delta),
        "session.status" if status["type"] == "busy" => turns.started(session),
        "session.idle" => turns.finished(session),
        "session.error" => turns.failed(session, error["data"]["message"].as_str().unwrap_or("the turn failed")),
        "permission.asked" => turns.asked(session, id),
        "stream.gap" => turns.broken("the load generator fell behind the event stream and missed events"),
        _ => {}
    }
}
