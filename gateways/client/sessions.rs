//! The calls on sessions.

use std::fmt::Display;

use reqwest::Method;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tidecode_core::session::{Answer, AskId, MessageId, Prompt, Seq, SessionId, Settings, Summary};

use crate::{Client, Error, escape};

/// Which sessions to list. The default is the first page of the client's directory, without the archived.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ListFilter {
    /// Those of every directory.
    pub all: bool,
    /// Only those without a parent.
    pub roots: bool,
    pub include_archived: bool,
    pub limit: Option<usize>,
    pub offset: usize,
}

impl Client {
    /// `/session/ID` with `rest` after it.
    pub fn session_path(id: &SessionId, rest: impl Display) -> String {
        format!("/session/{}{rest}", escape(id.as_str()))
    }

    pub async fn create_session(&self, settings: &Settings) -> Result<Summary, Error> {
        self.post("/session/summary", settings).await
    }

    /// The most recently updated come first.
    pub async fn sessions(&self, filter: &ListFilter) -> Result<Vec<Summary>, Error> {
        self.json(self.request(Method::GET, "/session/summary").query(filter)).await
    }

    /// The directory's most recently updated session that is not a subagent's.
    pub async fn latest_session(&self) -> Result<Option<Summary>, Error> {
        Ok(self.sessions(&ListFilter { roots: true, limit: Some(1), ..ListFilter::default() }).await?.pop())
    }

    pub async fn summary(&self, id: &SessionId) -> Result<Summary, Error> {
        self.get(&Self::session_path(id, "/summary")).await
    }

    pub async fn update(&self, id: &SessionId, change: &Settings) -> Result<Summary, Error> {
        self.patch(&Self::session_path(id, "/summary"), change).await
    }

    /// Gives a notice for each worktree that stays.
    pub async fn delete_session(&self, id: &SessionId) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Deleted {
            notices: Vec<String>,
        }

        self.delete(&Self::session_path(id, "/summary")).await.map(|Deleted { notices }| notices)
    }

    /// Returns once the prompt is stored. The journal after the returned number holds all of it.
    pub async fn prompt(&self, id: &SessionId, prompt: &Prompt) -> Result<Seq, Error> {
        #[derive(Deserialize)]
        struct Accepted {
            after: Seq,
        }

        self.post(&Self::session_path(id, "/queue"), prompt).await.map(|Accepted { after }| after)
    }

    pub async fn withdraw(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        let path = Self::session_path(id, format_args!("/queue/{}", escape(prompt.as_str())));
        self.delete(&path).await.map(|IgnoredAny| ())
    }

    pub async fn answer(&self, ask: &AskId, answer: &Answer) -> Result<(), Error> {
        let path =
            Self::session_path(&ask.session().unwrap_or_default(), format_args!("/ask/{}", escape(ask.as_str())));
        self.post(&path, answer).await.map(|IgnoredAny| ())
    }

    /// Withdraws one prompt or stops its turn. Other prompts go on.
    pub async fn cancel(&self, id: &SessionId, prompt: &MessageId) -> Result<(), Error> {
        let request = self.request(Method::POST, &Self::session_path(id, "/abort")).query(&[("messageID", prompt)]);
        self.json(request).await.map(|IgnoredAny| ())
    }

    /// Stops the running turn, and withdraws every queued prompt.
    pub async fn abort(&self, id: &SessionId) -> Result<(), Error> {
        self.json(self.request(Method::POST, &Self::session_path(id, "/abort"))).await.map(|IgnoredAny| ())
    }
}
