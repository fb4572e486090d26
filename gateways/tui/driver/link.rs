//! The connection to the server: requests in flight, the journals being followed, and reconnecting.

use std::collections::{HashMap, VecDeque};
use std::mem::{Discriminant, discriminant};
use std::path::PathBuf;
use std::time::Duration;

use futures::future::{AbortHandle, LocalBoxFuture, OptionFuture};
use futures::stream::{self, FuturesUnordered, LocalBoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use tidecode_client::{Client, Error, JournalFrame};
use tidecode_core::session::{Seq, SessionId, State};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::requests;
use crate::app::{Read, UiMessage, Write};

const RECONNECT_DELAY: Duration = Duration::from_millis(500);

/// Keys are looked at between batches.
const RECORDS_PER_BATCH: usize = 128;

/// Asks for a new client. A server that has restarted may have another port and token.
pub type Finder = mpsc::Sender<oneshot::Sender<Client>>;

type Batch = (SessionId, Vec<Result<JournalFrame, Error>>);

pub struct Link {
    client: Client,
    finder: Finder,
    /// Where the app has moved to.
    directory: Option<PathBuf>,
    changes: LocalBoxStream<'static, LinkEvent>,
    is_lost: bool,
    journals: SelectAll<LocalBoxStream<'static, Batch>>,
    /// Each with the last record that the app was given.
    followed: HashMap<SessionId, (Seq, AbortHandle)>,
    reading: FuturesUnordered<LocalBoxFuture<'static, (Discriminant<Read>, Option<UiMessage>)>>,
    /// For each kind under way, the one to make next.
    next_reads: HashMap<Discriminant<Read>, Option<Read>>,
    writes: VecDeque<Write>,
    writing: Option<LocalBoxFuture<'static, Option<UiMessage>>>,
}

enum LinkEvent {
    SessionsChanged,
    Lost,
    Found(Option<Client>),
}

impl Link {
    pub fn new(client: Client, finder: Finder) -> Self {
        Self {
            changes: changes(&client),
            client,
            finder,
            directory: None,
            is_lost: false,
            journals: SelectAll::new(),
            followed: HashMap::new(),
            reading: FuturesUnordered::new(),
            next_reads: HashMap::new(),
            writes: VecDeque::new(),
            writing: None,
        }
    }

    pub fn move_to(&mut self, directory: PathBuf) {
        self.directory = Some(directory);
        self.use_client(self.client.clone());
    }

    fn use_client(&mut self, client: Client) {
        self.client = self.directory.clone().map_or_else(|| client.clone(), |directory| client.in_directory(directory));
        self.changes = changes(&self.client);
    }

    pub fn read(&mut self, read: Read) {
        let kind = discriminant(&read);
        let client = self.client.clone();
        if let Some(next) = self.next_reads.get_mut(&kind) {
            return *next = Some(read);
        }
        self.next_reads.insert(kind, None);
        self.reading.push(async move { (kind, requests::read(&client, read).await) }.boxed_local());
    }

    pub fn write(&mut self, write: Write) {
        self.writes.push_back(write);
    }

    /// Follows exactly these sessions.
    pub fn follow<'a>(&mut self, states: impl Iterator<Item = &'a State>) {
        let states: Vec<_> = states.filter(|_| !self.is_lost).collect();
        let unwanted =
            self.followed.extract_if(|id, (seq, _)| !states.iter().any(|it| it.id() == id && it.seq == *seq));
        for (_, (_, journal)) in unwanted {
            journal.abort();
        }
        for state in states {
            self.followed.entry(state.id().clone()).or_insert_with_key(|id| {
                let batches = self.client.journal(id).after(state.seq).ready_chunks(RECORDS_PER_BATCH);
                let id = id.clone();
                let (batches, handle) = stream::abortable(batches.map(move |frames| (id.clone(), frames)));
                self.journals.push(batches.boxed_local());
                (state.seq, handle)
            });
        }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Option<UiMessage> {
        self.start_writing();
        tokio::select! {
            Some(msg) = OptionFuture::from(self.writing.as_mut()) => {
                self.writing = None;
                msg
            }
            Some((kind, msg)) = self.reading.next() => {
                if let Some(next) = self.next_reads.remove(&kind).flatten() {
                    self.read(next);
                }
                msg
            }
            Some(batch) = self.journals.next() => Some(self.batch(batch)),
            change = self.changes.next() => self.change(change.unwrap_or(LinkEvent::Lost)),
        }
    }

    fn start_writing(&mut self) {
        if self.writing.is_none() {
            let client = self.client.clone();
            self.writing =
                self.writes.pop_front().map(|it| async move { requests::write(&client, it).await }.boxed_local());
        }
    }

    pub async fn flush(&mut self) {
        self.start_writing();
        while let Some(writing) = self.writing.take() {
            writing.await;
            self.start_writing();
        }
    }

    /// After an error the records before it are dropped too: the journal is read again from what the app has.
    fn batch(&mut self, (id, frames): Batch) -> UiMessage {
        match frames.into_iter().map(|frame| frame.map(|frame| frame.record)).collect::<Result<Vec<_>, _>>() {
            Ok(records) => {
                if let (Some((seq, _)), Some(last)) = (self.followed.get_mut(&id), records.last()) {
                    *seq = last.seq;
                }
                UiMessage::Records(id, records)
            }
            Err(error) if error.status() == Some(404) => UiMessage::Gone(id),
            // Reconnecting would only fail again.
            Err(error @ tidecode_client::Error::Damaged(_)) => UiMessage::Failed(error.to_string()),
            Err(error) => {
                self.lose();
                UiMessage::Failed(error.to_string())
            }
        }
    }

    fn change(&mut self, change: LinkEvent) -> Option<UiMessage> {
        match change {
            LinkEvent::SessionsChanged if std::mem::take(&mut self.is_lost) => Some(UiMessage::Online(true)),
            LinkEvent::SessionsChanged => Some(UiMessage::SessionsChanged),
            LinkEvent::Found(Some(client)) => {
                self.use_client(client);
                None
            }
            LinkEvent::Lost | LinkEvent::Found(None) => {
                self.lose();
                Some(UiMessage::Online(false))
            }
        }
    }

    fn lose(&mut self) {
        self.is_lost = true;
        let finder = self.finder.clone();
        let found = async move {
            sleep(RECONNECT_DELAY).await;
            let (found, finding) = oneshot::channel();
            finder.send(found).await.ok()?;
            finding.await.ok()
        };
        self.changes = stream::once(found.map(LinkEvent::Found)).boxed_local();
    }
}

fn changes(client: &Client) -> LocalBoxStream<'static, LinkEvent> {
    client.changes().map(|change| change.map_or(LinkEvent::Lost, |()| LinkEvent::SessionsChanged)).boxed_local()
}
