//! One user's requests in one directory.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::host::BULK_PROVIDER;
use crate::agent::{Requests, id_of, prompt_body, send};

pub const POLL: Duration = Duration::from_millis(20);
const WAIT_MAX: Duration = Duration::from_secs(120);

pub struct TestUser {
    pub requests: Requests,
    pub directory: PathBuf,
    /// The same requests without the `directory` parameter.
    bare: Requests,
}

/// A message without its parts, which may be large.
#[derive(Deserialize)]
struct Answer {
    info: Value,
}

impl TestUser {
    pub fn new(bare: Requests, directory: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&directory)?;
        let query = [("directory", directory.to_string_lossy().into_owned())];
        let inner = Arc::clone(&bare);
        let requests: Requests = Arc::new(move |method, path| inner(method, path).query(&query));
        Ok(Self { requests, directory, bare })
    }

    pub fn in_subdirectory(&self, name: &str) -> Result<Self> {
        Self::new(Arc::clone(&self.bare), self.directory.join(name))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read((self.requests)(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        read((self.requests)(Method::POST, path).json(body)).await
    }

    pub async fn create_session(&self, title: &str) -> Result<String> {
        id_of(&self.post("/session", &json!({ "title": title })).await?)
    }

    pub async fn delete(&self, session: &str) -> Result<()> {
        send((self.requests)(Method::DELETE, &format!("/session/{session}"))).await.map(drop)
    }

    pub async fn abort(&self, session: &str) -> Result<()> {
        self.post::<IgnoredAny>(&format!("/session/{session}/abort"), &json!({})).await.map(drop)
    }

    /// Returns once the prompt is stored.
    pub async fn prompt(&self, session: &str, provider: &str, text: &str) -> Result<()> {
        let request = (self.requests)(Method::POST, &format!("/session/{session}/prompt_async"));
        send(request.json(&prompt(provider, text))).await.map(drop)
    }

    /// Runs a turn on the bulk model. It must succeed.
    pub async fn turn(&self, session: &str, text: &str) -> Result<()> {
        let Answer { info } = self.post(&format!("/session/{session}/message"), &prompt(BULK_PROVIDER, text)).await?;
        if let Some(error) = info.get("error").filter(|error| !error.is_null()) {
            bail!("a turn failed: {}", error["data"]["message"]);
        }
        Ok(())
    }

    /// Stores a prompt that gets no turn.
    pub async fn say(&self, session: &str, text: &str) -> Result<()> {
        let mut body = prompt(BULK_PROVIDER, text);
        body["noReply"] = true.into();
        self.post::<IgnoredAny>(&format!("/session/{session}/message"), &body).await.map(drop)
    }

    /// Whether no session of the directory has a turn.
    pub async fn is_idle(&self) -> Result<bool> {
        Ok(self.get::<serde_json::Map<String, Value>>("/session/status").await?.is_empty())
    }

    /// How many sessions a search finds, up to the size of a page.
    pub async fn search(&self, text: &str) -> Result<usize> {
        let request = (self.requests)(Method::GET, "/session/search").query(&[("text", text)]);
        Ok(read::<Vec<IgnoredAny>>(request).await?.len())
    }
}

pub async fn wait_until(what: &str, mut is_done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_done().await? {
        ensure!(began.elapsed() < WAIT_MAX, "waited {} s in vain for {what}", WAIT_MAX.as_secs());
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

fn prompt(provider: &str, text: &str) -> Value {
    let mut body = prompt_body(text);
    body["model"]["providerID"] = provider.into();
    body
}

async fn read<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    Ok(send(request).await?.json().await.map_err(reqwest::Error::without_url)?)
}
