//! How a session's events reach its watchers, as typed values.

use std::any::{Any, TypeId};
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use super::{Event, Record, Seq, SessionId, State, UserName};
use crate::Error;

/// Turns records into what a watcher wants. It runs once per record, however many watch through it.
pub trait Projection: Default + Send + 'static {
    type Output: Send + Sync + 'static;

    fn push(&mut self, frame: Frame<'_>);

    /// What has gathered since the last call, if anything, and about how many bytes that takes.
    fn take(&mut self) -> Option<(Self::Output, usize)>;
}

/// A record with its context.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub record: &'a Record,
    /// The session just after the record.
    pub state: &'a State,
    /// The record comes from the journal, for a watcher that is catching up.
    pub replayed: bool,
}

/// The projection that gives the records as they are.
#[derive(Default)]
pub struct Records(Vec<Record>);

impl Projection for Records {
    type Output = Vec<Record>;

    fn push(&mut self, frame: Frame<'_>) {
        self.0.push(frame.record.clone());
    }

    fn take(&mut self) -> Option<(Vec<Record>, usize)> {
        let bytes = self.0.iter().map(|record| size_of::<Record>() + record.event.bytes()).sum();
        (bytes > 0).then(|| (std::mem::take(&mut self.0), bytes))
    }
}

/// What a projection made of the records `first..=last` of one session.
pub struct Batch<T: ?Sized = dyn Any + Send + Sync> {
    pub session: SessionId,
    pub user: Option<UserName>,
    pub directory: Arc<Path>,
    pub first: Seq,
    pub last: Seq,
    pub projection: TypeId,
    /// About how much memory it takes.
    pub bytes: usize,
    pub output: T,
}

impl Batch {
    /// Panics if another projection made it.
    pub fn output_of<P: Projection>(&self) -> &P::Output {
        self.output.downcast_ref().expect("a watcher gets only the batches of its projection")
    }
}

/// A projection whose type is known only at run time.
pub trait AnyProjection: Send {
    fn push(&mut self, frame: Frame<'_>);

    fn take_batch(&mut self, state: &State, directory: &Arc<Path>, first: Seq, last: Seq) -> Option<Arc<Batch>>;
}

impl<P: Projection> AnyProjection for P {
    fn push(&mut self, frame: Frame<'_>) {
        Projection::push(self, frame);
    }

    fn take_batch(&mut self, state: &State, directory: &Arc<Path>, first: Seq, last: Seq) -> Option<Arc<Batch>> {
        let (output, bytes) = self.take()?;
        Some(Arc::new(Batch {
            session: state.id().clone(),
            user: state.summary.user.clone(),
            directory: Arc::clone(directory),
            first,
            last,
            projection: TypeId::of::<P>(),
            bytes: bytes + size_of::<Batch<P::Output>>(),
            output,
        }))
    }
}

/// Names a projection, and makes one.
#[derive(Clone, Copy)]
pub struct ProjectionKind {
    pub id: TypeId,
    pub new: fn() -> Box<dyn AnyProjection>,
}

impl ProjectionKind {
    pub fn of<P: Projection>() -> Self {
        Self { id: TypeId::of::<P>(), new: || Box::new(P::default()) }
    }
}

/// The sending end of a watcher's queue.
pub trait Watcher: Send {
    /// False if the reader is gone or too slow.
    fn send(&self, batch: &Arc<Batch>) -> bool;

    fn fail(&self, error: Error);

    fn is_open(&self) -> bool;
}

/// The watchers of one projection.
struct Audience {
    id: TypeId,
    projection: Box<dyn AnyProjection>,
    /// Each watcher has everything up to its number.
    watchers: Vec<(Seq, Box<dyn Watcher>)>,
    /// The highest of those numbers.
    joined: Seq,
    /// Passes batches on to those who watch many sessions. It keeps no session open.
    hub: Option<Box<dyn Watcher>>,
}

#[derive(Default)]
pub(super) struct Fanout {
    audiences: Vec<Audience>,
    /// The first and the last record that the projections hold.
    buffered: Option<(Seq, Seq)>,
    /// Each batch waits until the journal has committed that number.
    held: VecDeque<(Seq, Arc<Batch>)>,
    directory: Option<Arc<Path>>,
}

impl Fanout {
    fn audience(&mut self, kind: ProjectionKind) -> &mut Audience {
        let known = self.audiences.iter().position(|audience| audience.id == kind.id);
        let at = known.unwrap_or_else(|| {
            let projection = (kind.new)();
            self.audiences.reserve_exact(1);
            self.audiences.push(Audience { id: kind.id, projection, watchers: Vec::new(), joined: 0, hub: None });
            self.audiences.len() - 1
        });
        &mut self.audiences[at]
    }

    pub fn watch(&mut self, kind: ProjectionKind, after: Seq, watcher: Box<dyn Watcher>) {
        let audience = self.audience(kind);
        audience.joined = audience.joined.max(after);
        audience.watchers.retain(|(_, watcher)| watcher.is_open());
        audience.watchers.push((after, watcher));
    }

    pub fn broadcast(&mut self, kind: ProjectionKind, hub: Box<dyn Watcher>) {
        self.audience(kind).hub = Some(hub);
    }

    pub fn trim(&mut self) {
        self.held.shrink_to_fit();
    }

    pub fn is_broadcast(&self) -> bool {
        self.audiences.iter().any(|audience| audience.hub.is_some())
    }

    fn watchers(&self) -> impl Iterator<Item = &dyn Watcher> {
        self.audiences.iter().flat_map(|audience| &audience.watchers).map(|(_, watcher)| &**watcher)
    }

    pub fn is_watched(&self) -> bool {
        self.watchers().any(Watcher::is_open)
    }

    /// `gate` is the last event that must be committed before watchers are sent it.
    pub fn push(&mut self, state: &State, record: &Record, gate: Seq) {
        // A batch goes to a watcher whole or not at all, so one ends where a watcher joined.
        if let Some((first, _)) = self.buffered
            && self.audiences.iter().any(|audience| audience.joined >= first)
        {
            self.close_batch(state, gate);
        }
        if let Event::SessionMoved { .. } = record.event {
            self.directory = None;
        }
        for audience in &mut self.audiences {
            if audience.hub.is_some() || !audience.watchers.is_empty() {
                audience.projection.push(Frame { record, state, replayed: false });
            }
        }
        self.buffered = Some((self.buffered.map_or(record.seq, |(first, _)| first), record.seq));
    }

    fn close_batch(&mut self, state: &State, gate: Seq) {
        let Some((first, last)) = self.buffered.take() else { return };
        for audience in &mut self.audiences {
            let directory = self.directory.get_or_insert_with(|| state.summary.directory.as_path().into());
            self.held.extend(audience.projection.take_batch(state, directory, first, last).map(|batch| (gate, batch)));
        }
    }

    /// Sends the batches whose gate is committed. `stored` is the last committed event.
    pub fn deliver(&mut self, state: &State, gate: Seq, stored: Seq) {
        self.close_batch(state, gate);
        while let Some((_, batch)) = self.held.pop_front_if(|(gate, _)| *gate <= stored) {
            for audience in self.audiences.iter_mut().filter(|audience| audience.id == batch.projection) {
                audience.watchers.retain(|(after, watcher)| batch.last <= *after || watcher.send(&batch));
                if let Some(hub) = &audience.hub {
                    hub.send(&batch);
                }
            }
        }
    }

    /// Shows a last record, which is not stored, and ends every watch.
    pub fn close(&mut self, state: &State, record: &Record) {
        self.push(state, record, 0);
        self.deliver(state, 0, Seq::MAX);
        for audience in &mut self.audiences {
            audience.watchers.clear();
        }
    }

    pub fn fail(&self, error: &Error) {
        for watcher in self.watchers() {
            watcher.fail(error.clone());
        }
    }
}
