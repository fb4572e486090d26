//! No agent at all: the client reads the model's stream itself. This shows the delay that the generator causes.

use std::borrow::Cow;
use std::cell::Cell;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{AgentUnderTest, Turns, loopback_client, read_fields};

pub struct Direct {
    client: reqwest::Client,
    url: String,
    turns: Turns,
    sessions: Cell<usize>,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: [Choice<'a>; 1],
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Delta<'a>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Cow<'a, str>,
}

impl Direct {
    pub fn new(base_url: &str) -> Result<Self> {
        let url = format!("{base_url}/chat/completions");
        Ok(Self { client: loopback_client()?, url, turns: Turns::default(), sessions: Cell::new(0) })
    }
}

impl AgentUnderTest for Direct {
    fn turns(&self) -> &Turns {
        &self.turns
    }

    async fn create_session(&self) -> Result<String> {
        self.sessions.update(|count| count + 1);
        Ok(self.sessions.get().to_string())
    }

    async fn prompt(&self, session: &str, text: &str) -> Result<()> {
        let request = self.client.post(&self.url).json(&json!({ "messages": [{ "role": "user", "content": text }] }));
        let turns = self.turns.clone();
        let session = session.to_owned();
        turns.started(&session);
        tokio::spawn(async move {
            let each = |_: &[u8], data: &[u8]| {
                if let Ok(Chunk { choices: [choice] }) = serde_json::from_slice(data) {
                    turns.delta(&session, &choice.delta.content);
                }
            };
            match async { read_fields(request.send().await?, each).await }.await {
                Ok(()) => turns.finished(&session),
                Err(error) => turns.failed(&session, &error.to_string()),
            }
        });
        Ok(())
    }
}
