//! The streams through which events leave the engine.

use std::marker::PhantomData;
use std::ops::{Deref, RangeInclusive};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tidecode_core::session::{AnyProjection, Batch, Frame, Projection, Seq, SessionId, State, Watcher};
use tidecode_store::{self as store, Row, checkpoints};
use tokio::sync::mpsc;

use crate::storage::Storage;
use crate::{Error, blocking};

/// A reader that falls this far behind loses its queue, and resumes from the journal. So no reader puts
/// backpressure on a turn.
const QUEUE_BYTES_MAX: usize = 8 << 20;
const PAGE_ROWS: i64 = 256;
const PAGE_BYTES: usize = 1 << 20;

/// How a replay gives the deltas that are stored as one run.
#[derive(Clone, Copy)]
pub enum Deltas {
    /// Each as it was streamed.
    Apart,
    /// As one, with the number of the last.
    Joined,
}

/// What the projection `P` made of some records of one session. All its watchers share it.
pub struct Projected<P>(Arc<Batch>, PhantomData<fn() -> P>);

impl<P: Projection> Projected<P> {
    /// For [`Records`](tidecode_core::session::Records), the records in order.
    pub fn output(&self) -> &P::Output {
        self.0.output_of::<P>()
    }
}

impl<P> Deref for Projected<P> {
    type Target = Batch;

    fn deref(&self) -> &Batch {
        &self.0
    }
}

type Item = Result<Arc<Batch>, Error>;

/// A queue that is bounded by the bytes in it.
pub(crate) fn queue() -> (Sender, Receiver) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let queued = Arc::<AtomicUsize>::default();
    (Sender { sender, queued: Arc::clone(&queued) }, Receiver { receiver, queued })
}

pub(crate) struct Sender {
    sender: mpsc::UnboundedSender<Item>,
    queued: Arc<AtomicUsize>,
}

impl Watcher for Sender {
    fn send(&self, batch: &Arc<Batch>) -> bool {
        self.queued.fetch_add(batch.bytes, Ordering::Relaxed) < QUEUE_BYTES_MAX
            && self.sender.send(Ok(Arc::clone(batch))).is_ok()
    }

    fn fail(&self, error: Error) {
        let _ = self.sender.send(Err(error));
    }

    fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }
}

pub(crate) struct Receiver {
    receiver: mpsc::UnboundedReceiver<Item>,
    queued: Arc<AtomicUsize>,
}

impl Stream for Receiver {
    type Item = Item;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let item = ready!(self.receiver.poll_recv(cx));
        if let Some(Ok(batch)) = &item {
            self.queued.fetch_sub(batch.bytes, Ordering::Relaxed);
        }
        Poll::Ready(item)
    }
}

/// One session's events: those asked for from the journal, then the live ones. It ends when its reader is
/// too slow, who may then resume, or when the session is deleted. An error means that the store failed.
pub struct Watch<P> {
    /// The session's last event when the watch began.
    pub head: Seq,
    batches: BoxStream<'static, Item>,
    projection: PhantomData<fn() -> P>,
}

impl<P> Watch<P> {
    pub(crate) fn new(head: Seq, replay: Option<BoxStream<'static, Item>>, live: Receiver) -> Self {
        let batches = match replay {
            Some(replay) => replay.chain(live).boxed(),
            None => live.boxed(),
        };
        Self { head, batches, projection: PhantomData }
    }
}

impl<P> Stream for Watch<P> {
    type Item = Result<Projected<P>, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(cx).map_ok(|batch| Projected(batch, PhantomData))
    }
}

/// The events of many sessions. It ends when its reader is too slow.
pub struct Broadcast<P> {
    /// The event to resume from is no longer among the recent ones.
    pub gap: bool,
    pub(crate) missed: std::vec::IntoIter<Arc<Batch>>,
    pub(crate) live: Receiver,
    pub(crate) _following: Option<Arc<()>>,
    pub(crate) projection: PhantomData<fn() -> P>,
}

impl<P> Stream for Broadcast<P> {
    type Item = Projected<P>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Projected<P>>> {
        let next = match self.missed.next() {
            Some(batch) => Some(batch),
            None => ready!(self.live.poll_next_unpin(cx)).and_then(Result::ok),
        };
        Poll::Ready(next.map(|batch| Projected(batch, PhantomData)))
    }
}

/// Reads the `missed` records a page at a time. Projections need the state, so the fold starts at the
/// session's checkpoint, or else at 1.
struct Replay {
    storage: Storage,
    state: State,
    projection: Box<dyn AnyProjection>,
    deltas: Deltas,
    missed: RangeInclusive<Seq>,
    is_done: bool,
}

pub(crate) fn replay<P: Projection>(
    storage: Storage,
    id: SessionId,
    deltas: Deltas,
    missed: RangeInclusive<Seq>,
) -> BoxStream<'static, Item> {
    let projection = Box::new(P::default());
    let replay = Replay { storage, state: State::new(id), projection, deltas, missed, is_done: false };
    let pages = stream::try_unfold(replay, async |mut replay| {
        if replay.is_done {
            return Ok(None);
        }
        // In a task of its own, since a stream that a slow reader no longer polls would keep the permit.
        let page = tokio::spawn(async move {
            let _permit = Arc::clone(&replay.storage.readers).acquire_owned().await;
            blocking(move || match replay.page() {
                Ok(batch) => Ok(Some((batch, replay))),
                Err(error) => Err(Error::from(error.in_session(replay.state.id()))),
            })
            .await?
        });
        page.await.map_err(Error::lost)?
    });
    pages.try_filter_map(async |batch| Ok(batch)).boxed()
}

impl Replay {
    /// Blocks.
    fn page(&mut self) -> Result<Option<Arc<Batch>>, store::Error> {
        let Self { storage: Storage { database, .. }, state, projection, missed, .. } = self;
        if state.seq == 0
            && let Some(checkpoint) = database.with(|it| checkpoints::get(it, state.id(), missed.start() - 1))?
        {
            *state = checkpoint;
        }
        let rows = database.with(|connection| store::journal::read(connection, state.id(), state.seq, PAGE_ROWS))?;
        let first = (state.seq + 1).max(*missed.start());
        let head = *missed.end();
        let unseen = Row::fold_through(&rows, missed.start() - 1, state)?;
        let records = match self.deltas {
            Deltas::Apart => Row::decode(unseen, state.seq)?,
            Deltas::Joined => Row::join(unseen, first..=head)?,
        };
        self.is_done = rows.is_empty() || records.last().is_some_and(|last| last.seq >= head);
        let mut bytes = 0;
        for mut record in records.into_iter().take_while(|record| record.seq <= head) {
            let is_missed = missed.contains(&record.seq);
            if is_missed && record.event.blob().is_some() {
                if bytes >= PAGE_BYTES {
                    self.is_done = false;
                    break;
                }
                database.with(|connection| store::wholes::expand(connection, &mut record))?;
            }
            state.apply(&record);
            if is_missed {
                bytes += record.event.bytes();
                projection.push(Frame { record: &record, state, replayed: true });
            }
        }
        state.forget_texts();
        Ok(projection.take_batch(state, &state.summary.directory.as_path().into(), first, state.seq))
    }
}
