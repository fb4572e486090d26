//! The actor that fans events out to watchers of many sessions.

use std::any::TypeId;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, MessageResult, WrapFuture};
use tidecode_core::session::{Batch, Seq, SessionId, UserName, Watcher};

use crate::Error;
use crate::watch::{self, Receiver, Sender};

/// How much a watcher may miss and still resume exactly.
const WINDOW_BYTES_MAX: usize = 4 << 20;
/// Batches that come in quick succession are left in the mailbox for this long, so that one wake-up and one
/// write serve many sessions. A lone stream at a model's pace is never held up.
const COALESCE_FOR: Duration = Duration::from_millis(3);

#[derive(Default)]
pub struct Hub {
    watchers: Vec<(SessionFilter, Sender)>,
    window: VecDeque<Arc<Batch>>,
    window_bytes: usize,
    /// Batches have come since the mailbox was last empty, which was at `emptied`.
    flowing: bool,
    emptied: Option<Instant>,
}

impl Actor for Hub {
    type Context = Context<Self>;
}

/// The sessions that a watcher follows.
pub struct SessionFilter {
    pub projection: TypeId,
    pub user: Option<UserName>,
    pub directory: Option<PathBuf>,
}

impl SessionFilter {
    fn may_see(&self, batch: &Batch) -> bool {
        self.projection == batch.projection && (self.user.is_none() || self.user == batch.user)
    }

    fn covers(&self, batch: &Batch) -> bool {
        self.may_see(batch) && self.directory.as_ref().is_none_or(|it| it.as_os_str() == batch.directory.as_os_str())
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Publish(Arc<Batch>);

impl Handler<Publish> for Hub {
    type Result = ();

    fn handle(&mut self, Publish(batch): Publish, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.flowing, true) {
            // A context empties its mailbox before it runs a notification.
            context.notify(Emptied);
        }
        self.watchers.retain(|(scope, queue)| if scope.covers(&batch) { queue.send(&batch) } else { queue.is_open() });
        self.window_bytes += batch.bytes;
        self.window.push_back(batch);
        while self.window_bytes > WINDOW_BYTES_MAX {
            self.window_bytes -= self.window.pop_front().map_or(0, |oldest| oldest.bytes);
        }
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Emptied;

impl Handler<Emptied> for Hub {
    type Result = ();

    fn handle(&mut self, _: Emptied, context: &mut Context<Self>) {
        self.flowing = false;
        // Twice the pause, so that a gap which the pause itself caused still counts as busy.
        if self.emptied.replace(Instant::now()).is_some_and(|last| last.elapsed() < 2 * COALESCE_FOR) {
            context.wait(tokio::time::sleep(COALESCE_FOR).into_actor(self));
        }
    }
}

/// This process may have missed events. Watchers are dropped, and told of the gap when they return.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Forget;

impl Handler<Forget> for Hub {
    type Result = ();

    fn handle(&mut self, _: Forget, _: &mut Context<Self>) {
        *self = Self::default();
    }
}

#[derive(Message)]
#[rtype(result = "Subscription")]
pub struct Subscribe {
    pub scope: SessionFilter,
    pub since: Option<(SessionId, Seq)>,
}

impl Handler<Subscribe> for Hub {
    type Result = MessageResult<Subscribe>;

    fn handle(&mut self, Subscribe { scope, since }: Subscribe, _: &mut Context<Self>) -> Self::Result {
        let start = since.as_ref().and_then(|(session, seq)| {
            let holds = |batch: &Arc<Batch>| batch.session == *session && (batch.first..=batch.last).contains(seq);
            self.window.iter().rposition(|batch| holds(batch) && scope.may_see(batch))
        });
        let missed = self.window.range(start.unwrap_or(self.window.len())..);
        let missed: Vec<_> = missed.filter(|batch| scope.covers(batch)).cloned().collect();
        let (queue, live) = watch::queue();
        self.watchers.retain(|(_, queue)| queue.is_open());
        self.watchers.push((scope, queue));
        MessageResult(Subscription { gap: since.is_some() && start.is_none(), missed, live })
    }
}

pub struct Subscription {
    pub gap: bool,
    pub missed: Vec<Arc<Batch>>,
    pub live: Receiver,
}

/// The Hub, as one of a session's watchers.
pub struct Publisher(pub Addr<Hub>);

impl Watcher for Publisher {
    fn send(&self, batch: &Arc<Batch>) -> bool {
        self.0.do_send(Publish(Arc::clone(batch)));
        true
    }

    fn fail(&self, _: Error) {}

    fn is_open(&self) -> bool {
        true
    }
}
