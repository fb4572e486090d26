//! Servers that share one database, of which any may be dead, frozen or refusing for a while.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{Requests, send};

/// A node that takes longer may be frozen, so the request goes to another.
pub const SILENCE_MAX: Duration = Duration::from_secs(5);
/// How long one request is sent again and again.
const OUTAGE_MAX: Duration = Duration::from_secs(120);
const RESEND_DELAY: Duration = Duration::from_millis(250);
/// How long the other nodes are preferred to one that failed.
const AVOIDED_FOR: Duration = Duration::from_secs(2);

pub struct Nodes {
    /// Each with the time until which it is avoided.
    nodes: Vec<(Requests, Cell<Instant>)>,
    resent: Cell<usize>,
    faults: RefCell<Vec<String>>,
}

pub(crate) struct Answer<T> {
    pub status: StatusCode,
    pub body: T,
    /// An earlier copy of the request may have been carried out, or may yet be.
    pub resent: bool,
}

impl Nodes {
    /// There must be at least one.
    pub fn new(nodes: impl IntoIterator<Item = Requests>) -> Self {
        let nodes = nodes.into_iter().map(|requests| (requests, Cell::new(Instant::now()))).collect();
        Self { nodes, resent: Cell::new(0), faults: RefCell::default() }
    }

    fn pick(&self) -> &(Requests, Cell<Instant>) {
        let now = Instant::now();
        let healthy: Vec<_> = self.nodes.iter().filter(|(_, avoided_until)| avoided_until.get() <= now).collect();
        fastrand::choice(healthy).unwrap_or_else(|| &self.nodes[fastrand::usize(..self.nodes.len())])
    }

    /// A request to any one node.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.pick().0(method, path)
    }

    /// Sends a request until some node gives a whole answer. A null body is not sent.
    pub(crate) async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Answer<Value>> {
        let read = async |response: Response| Ok(serde_json::from_slice(&response.bytes().await?).unwrap_or_default());
        self.retry(method, path, body, read).await
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, &Value::Null).await?.success()
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send(Method::POST, path, body).await?.success()
    }

    pub(crate) async fn stream(&self, path: &str) -> Result<Response> {
        let answer = self.retry(Method::GET, path, &Value::Null, async |response| Ok(response)).await?;
        answer.body.error_for_status().map_err(reqwest::Error::without_url).context("cannot open a stream")
    }

    async fn retry<T>(
        &self,
        method: Method,
        path: &str,
        body: &Value,
        read: impl AsyncFn(Response) -> reqwest::Result<T>,
    ) -> Result<Answer<T>> {
        let began = Instant::now();
        let mut resent = false;
        loop {
            let (requests, avoided_until) = self.pick();
            let request = requests(method.clone(), path);
            let attempt = async {
                let request = if body.is_null() { request } else { request.json(body) };
                let response = request.send().await.map_err(reqwest::Error::without_url)?;
                let status = response.status();
                if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() {
                    let refusal = refusal(status, &response.json().await.unwrap_or_default());
                    if status == StatusCode::INTERNAL_SERVER_ERROR {
                        self.faults.borrow_mut().push(refusal.clone());
                    }
                    bail!(refusal);
                }
                Ok(Answer { status, body: read(response).await.map_err(reqwest::Error::without_url)?, resent })
            };
            match timeout(SILENCE_MAX, attempt).await.unwrap_or_else(|_| Err(anyhow!("it timed out"))) {
                Ok(answer) => return Ok(answer),
                Err(error) if began.elapsed() > OUTAGE_MAX => {
                    return Err(error.context(format!("a request got no answer for {} s", OUTAGE_MAX.as_secs())));
                }
                Err(_) => resent = true,
            }
            avoided_until.set(Instant::now() + AVOIDED_FOR);
            self.resent.update(|count| count + 1);
            sleep(RESEND_DELAY).await;
        }
    }

    /// Fails unless every node takes the token.
    pub(crate) async fn check(&self) -> Result<()> {
        for (requests, _) in &self.nodes {
            send(requests(Method::GET, "/session?limit=1")).await?;
        }
        Ok(())
    }

    pub(crate) fn resent(&self) -> usize {
        self.resent.get()
    }

    /// The answers with status 500. They are retried, but count as errors even during an outage.
    pub(crate) fn take_faults(&self) -> Vec<String> {
        self.faults.take()
    }
}

impl Answer<Value> {
    pub fn success(self) -> Result<Value> {
        if self.status.is_success() { Ok(self.body) } else { Err(anyhow!(refusal(self.status, &self.body))) }
    }

    /// `None` for a 404.
    pub fn found(self) -> Result<Option<Value>> {
        if self.status == StatusCode::NOT_FOUND { Ok(None) } else { self.success().map(Some) }
    }
}

pub(super) fn refusal(status: StatusCode, body: &Value) -> String {
    format!("the server answered {status}: {}", body["data"]["message"].as_str().unwrap_or("no reason given"))
}
