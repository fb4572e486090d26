//! A session's journal as one stream, across lost connections and restarts of the server.

use std::future::ready;
use std::io;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use reqwest::Method;
use sse_stream::{Sse, SseByteStream};
use tidecode_core::json;
use tidecode_core::session::{Event, Record, Seq, SessionId};

use crate::{Client, Error};

/// With these, a server has about half a minute to come back.
const RECONNECTS_MAX: u32 = 20;
const RECONNECT_DELAY_FIRST: Duration = Duration::from_millis(25);
const RECONNECT_DELAY_MAX: Duration = Duration::from_secs(2);

/// The server sends a comment every ten seconds, so a connection this silent is dead.
const SILENCE_MAX: Duration = Duration::from_secs(45);

#[derive(Clone, Debug)]
pub struct JournalFrame {
    pub record: Record,
    /// The frame as the server wrote it, on one line.
    pub json: String,
}

/// A reader of a session's journal. It connects, and reconnects, as needed.
pub struct JournalReader {
    client: Client,
    session: SessionId,
    after: Seq,
    /// Whether a replay may give several deltas as one.
    joined: bool,
    frames: Option<BoxStream<'static, io::Result<Sse>>>,
    deleted: bool,
}

impl Client {
    /// A reader that replays the past with its deltas joined, which is enough to rebuild the state.
    pub fn journal(&self, id: &SessionId) -> JournalReader {
        JournalReader {
            client: self.clone(),
            session: id.clone(),
            after: 0,
            joined: true,
            frames: None,
            deleted: false,
        }
    }

    /// Connects now, before the caller sends its prompt. That spares the server a replay, for which it would read
    /// the whole session.
    pub async fn live_journal(&self, id: &SessionId) -> JournalReader {
        // After a failure, the first read connects.
        let frames = self.events(&Self::session_path(id, "/journal?live=true")).await.ok();
        JournalReader { joined: false, frames, ..self.journal(id) }
    }

    /// One connection's events, without its comments.
    pub(crate) async fn events(&self, path: &str) -> Result<BoxStream<'static, io::Result<Sse>>, Error> {
        let response = self.send(self.request(Method::GET, path)).await?;
        let bytes = stream::try_unfold(response, async |mut response| {
            let chunk = tokio::time::timeout(SILENCE_MAX, response.chunk()).await?.map_err(io::Error::other)?;
            Ok::<_, io::Error>(chunk.map(|chunk| (chunk, response)))
        });
        let events = SseByteStream::new(bytes).map_err(io::Error::other);
        Ok(events.try_filter(|event| ready(event.data.is_some())).boxed())
    }
}

impl JournalReader {
    /// Every record after `after`, once and in order, then each new one. Ends after an error, or with the session.
    pub fn after(self, after: Seq) -> BoxStream<'static, Result<JournalFrame, Error>> {
        let next = async |mut journal: Self| {
            if journal.deleted { Ok(None) } else { Ok(Some((journal.next().await?, journal))) }
        };
        let is_new = move |frame: &JournalFrame| ready(frame.record.seq > after);
        stream::try_unfold(Self { after, ..self }, next).try_filter(is_new).boxed()
    }

    async fn next(&mut self) -> Result<JournalFrame, Error> {
        let mut failures = 0;
        let json = loop {
            match self.read().await {
                Ok(Sse { event: None, data, .. }) => break data.unwrap_or_default(),
                Ok(Sse { data, .. }) => return Err(Error::in_stream(&data.unwrap_or_default())),
                Err(error @ Error::Damaged(_)) => return Err(error),
                Err(error) if failures < RECONNECTS_MAX && matches!(error.status(), None | Some(429 | 500..)) => {
                    tokio::time::sleep((RECONNECT_DELAY_FIRST * (1 << failures)).min(RECONNECT_DELAY_MAX)).await;
                    failures += 1;
                }
                Err(error) => return Err(error),
            }
        };
        let record: Record = json::parse(json.as_bytes())?;
        self.after = self.after.max(record.seq);
        self.deleted = record.event == Event::SessionDeleted;
        Ok(JournalFrame { record, json })
    }

    /// The next frame. After an error there is no connection, and the next call makes one.
    async fn read(&mut self) -> Result<Sse, Error> {
        let mut frames = match self.frames.take() {
            Some(frames) => frames,
            None => self.connect().await?,
        };
        let frame = frames.next().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()));
        let frame = frame.map_err(|error| Error::unreachable(self.client.base_url(), error))?;
        self.frames = Some(frames);
        Ok(frame)
    }

    async fn connect(&mut self) -> Result<BoxStream<'static, io::Result<Sse>>, Error> {
        let path =
            Client::session_path(&self.session, format_args!("/journal?after={}&joined={}", self.after, self.joined));
        self.client.events(&path).await
    }
}
